"""Expressions, and what Clojure prints for them."""

import pytest

import ppc

READING = [
    ("[3. 1.25E2 -7 +4 0xff 010 36rZ 9N 2.5M 10/4]", "[3.0 125.0 -7 4 255 8 35 9 2.5 5/2]"),
    ("[2e7 9999999.0 0.00099 ##NaN -0.0]", "[2.0E7 9999999.0 9.9E-4 ##NaN -0.0]"),
    (r'[\z \tab \) \u00e9 \o101 "a\n\u00e9\101"]', r'[\z \tab \) \é \A "a\néA"]'),
    ("[::here #:a{:b 1 :c/d 2}]", "[:user/here {:a/b 1, :c/d 2}]"),
    ("[#?(:cljs 1 :clj 2) #?(:cljs 3) #?@(:default [4 5]) #_ #_ 6 7]", "[2 4 5]"),
    ("#!shebang\n(let [^{:a 1} x 1, y #^long x] y) ; done", "1"),
    ("(let [xs [1 2]] `[0 ~@xs {:k ~(count xs)}])", "[0 1 2 {:k 2}]"),
    ("(map #(list %2 %&) [1] [2] [3])", "((2 (3)))"),
]
FORMS = [
    ("(let [[a [b] & more :as all] [1 [2] 3]] [a b more all])", "[1 2 (3) [1 [2] 3]]"),
    ('(let [{:keys [a] :strs [b] c 0 :or {a 5}} {"b" 2 0 3}] [a b c])', "[5 2 3]"),
    ("(loop [[x & xs] [1 2 3] total x] (if xs (recur xs (+ total x)) total))", "4"),
    ("(loop [n 3] (if (zero? n) 1 (* n (recur (dec n)))))", "6"),
    ("((fn ([] 0) ([x & xs] (if xs (recur (+ x (first xs)) (next xs)) x))) 1 2 3)", "6"),
    ("(case :b (:a :b) (case 2 (1 3) :odd :even) :none)", ":even"),
    ("[(cond-> 1 true inc false dec) (some-> {:a 1} :b inc) (as-> 2 x (* x x)) (condp < 5 9 :big 1 :small)]", "[2 nil 4 :small]"),
    ("(for [x (range 9) :while (< x 4) :let [y (* x x)] :when (odd? y) z [0 1]] (+ y z))", "(1 2 9 10)"),
    ("(do (doseq [x [1 2]] (store :sum (+ x (or (retrieve :sum) 0)))) (dotimes [i 3] (store :i i)) (retrieve))", "{:sum 3, :i 2}"),
    ("(letfn [(up [n] (if (> n 5) n (down (* n 3)))) (down [n] (up (dec n)))] (up 1))", "14"),
    ("(let [when (fn [x] (* 2 x)) nth 1 [a] [4]] (when (+ a nth)))", "10"),
    ("(reductions (fn [a x] (if (> x 2) (reduced a) (+ a x))) 0 [1 2 3 4])", "(0 1 3 3)"),
    ("(reductions + (reduced 7) [1 2])", "(7)"),
    ("(catch :a (catch :b (map (fn [x] (throw :a x)) [7])) 0)", "7"),
    ("(let [f (mem (fn [] (sample (normal 0 1))))] (= (f) (f)))", "true"),
    ("(def a 1) (defn f [] a) (def b (f)) (def a 2) [a (f)]", "[2 2]"),
    ("(def unused (plot/show!)) (ns x (:require [clojure.core.matrix :as m])) (m/mmul [[1 2]] [3 4])", "[11.0]"),
    ("((fn down [n] (if (pos? n) (inc (down (dec n))) 0)) 50000)", "50000"),
]  # fmt: skip
FUNCTIONS = [
    ("[(/ 9 6) (/ 1.0 0) (mod -9 4) (rem -9 4) (quot 9.0 -4) (* 1/2 4) (max 2 1.0) (round -0.5)]", "[3/2 ##Inf 3 -1 -2.0 2 2 0]"),
    ("(quot 100000000000000000000001 10)", "10000000000000000000000"),
    ("[(= 2 2.0) (= [1 [2]] '(1 (2))) (get {1 :a} 1.0) (count #{1 1.0 true})]", "[false true nil 3]"),
    ("(let [v (vec (range 9)) a (conj v :a) b (conj v :b)] [(peek a) (peek b) (count v)])", "[:a :b 9]"),
    ("(let [s (range 9) a (cons :a (cons 0 s)) b (conj (rest a) :b)] [(first a) (first b) (nth b 2)])", "[:a :b 0]"),
    ("(let [m (zipmap (range 9) (range)) a (assoc m 0 :a) b (assoc m 0 :b)] [(m 0) (a 0) (b 0) (count b)])", "[0 :a :b 9]"),
    ("[(take 3 (iterate #(* % 3) 1)) (take-while #(< % 3) (range)) (nth (cycle [:a :b]) 5)]", "[(1 3 9) (0 1 2) :b]"),
    ("[(partition 2 2 [:pad] [1 2 3]) (partition-by odd? [1 3 2]) (dedupe [1 1 2])]", "[((1 2) (3 :pad)) ((1 3) (2)) (1 2)]"),
    ('[(sort-by count ["ccc" "a" "bb"]) (sort > [2 9 4]) (apply min-key abs [-3 2])]', '[("a" "bb" "ccc") (9 4 2) 2]'),
    ("[(update-in {} [:a :b] (fnil + 1) 2) (merge-with * {:a 2} {:a 3}) (get-in {:a [1]} [:a 3] :no)]", "[{:a {:b 3}} {:a 6} :no]"),
    ("[(mean [1 2]) (variance [1.0 3.0]) (sum [[1 2] [3 4]])]", "[3/2 1.0 [4 6]]"),
    ("[(inverse [[2 0] [0 4]]) (add [[1 2] [3 4]] [10 20]) (transpose [[1 2]]) (det [[0 1] [1 0]])]", "[[[0.5 0.0] [0.0 0.25]] [[11 22] [13 24]] [[1] [2]] -1.0]"),
    ("[(:sd (normal 0 2)) (observe* (poisson 0) 0) (observe* (normal 0 ##Inf) 1)]", "[2 0.0 ##-Inf]"),
    ("(exp (observe* (produce (reduce absorb (CRP 1) [0 0 1])) 0))", "0.5"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "printed"), READING + FORMS + FUNCTIONS)
def test_value(text, printed):
    assert ppc.evaluate(text) == printed


def test_syntax_without_a_meaning_still_reads():
    assert ppc.evaluate('(count \'(@a #\'b ~c #inst "2020" #"\\d" #=(+ 1)))') == "6"


def test_collections_grow_in_linear_time():
    text = "(let [n (range 60000)] (map count [(reduce conj [] n) (reduce conj () n) (reduce #(assoc %1 %2 0) {} n)]))"
    assert ppc.evaluate(text) == "(60000 60000 60000)"
