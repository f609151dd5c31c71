"""What real Anglican files hold: namespaces, worksheets, macros, and their own distributions and inner queries."""

import math

import pytest
from scipy import stats
from support import assert_right, run

import ppc
from ppc.grammar.errors import Source
from ppc.grammar.reader import LARGE_FILE, read
from ppc.grammar.skimming import Unread, complete, skim
from ppc.grammar.text import pr_str

RECORDS = "(defprotocol P (area [s])) (defrecord R [w] P (area [_] w)) (defrecord A [w]) (defrecord B [w])"
VALUES = [
    ("(ns+ a (:like b) (:use clojure.string [clojure.set :only [union]])) [(join 1 [2 3]) (union #{1} #{2})]", '["213" #{1 2}]'),
    ("(require '(clojure.core.matrix [operators :as op] [linear :as l])) (op/+ (l/solve [[2]] [4]) 1)", "[3.0]"),
    ("(ns a (:require [clojure.core.matrix :refer [abs] :rename {abs size}])) (def b 1) [(size [-1]) a/b]", "[[1] 1]"),
    ("(defn f [] (max 1 2)) (def max 7) [(f) max]", "[2 7]"),
    ("(declare mean) (defn f [] (mean 1)) (defn mean [x] :own) (f)", ":own"),
    ("[(. Math abs -1) (. Math PI) (java.lang.Math/pow 2 3) (Double/isNaN 1.0)]", "[1 3.141592653589793 8.0 false]"),
    ("(defmacro twice [e] `(let [x# ~e] (list x# x#))) (let [x 1 list 2] (twice (twice (+ x list))))", "((3 3) (3 3))"),
    ("(defmacro any [x & xs] (if xs (let [v (gensym)] `(let [~v ~x] (if ~v ~v (any ~@xs)))) x)) (any nil false 3)", "3"),
    ("(defmacro pairs [] `(fn [[a#] [b#]] [a# b#])) ((pairs) [1] [2])", "[1 2]"),
    ("(defmacro defconst [name v] `(def ~name ~v)) (defconst a 4) (let [defconst inc] (defconst a))", "5"),
    ("(defdist d [a] [b (inc a)] (sample [_] b) (observe [_ b] (observe (flip a) b))) [(sample (assoc (d 1) :b 5)) (observe* (d 1) true)]", "[5 0.0]"),
    ("(defproc p [a] [n 0] (produce [this] [a n]) (absorb [this x] (p a (+ n x)))) (produce (reduce absorb (p :a) [1 2]))", "[:a 3]"),
    ("(defprotocol P (area [s] [s k])) (defrecord R [w] P (area [_] w) (area [_ k] (* k w))) [(area (->R 2)) (area (R. 2) 3) (area (map->R {:w 4}))]", "[2 6 4]"),
    ("(let [x 3] (sample (reify distribution (sample* [this] x))))", "3"),
    ("(defdist one [] (sample* [_] 1) (observe* [_ x] (if (= x 1) 0 ##-Inf))) (let [d (produce (absorb (DP 1 (one)) 2))] (exp (observe* d 1)))", "0.5"),
    ("(defquery gamma [x] (store :k 1) x) [(sample ((conditional gamma :lmh) 4)) (retrieve :k) (:shape (gamma 2 1))]", "[4 nil 2]"),
    ("(defquery q x (predict :p x) 2) (let [runs (take 2 (doquery :smc q 1))] [(collect-results runs) (get-predicts (first runs))])", "[{2 0.0} {:p 1}]"),
    ("(let [d (delay (rand))] [(= @d (force d)) (eval '(inc 1)) (read-string \"[1]\") (lazy-seq [1])])", "[true 2 [1] (1)]"),
    ('[(format "%d %.2f %s%%" 1 0.5 :a) (clojure.string/split "a, b," #", ?") (int-array 2) (char-array "a")]', r'["1 0.50 :a%" ["a" "b"] [0 0] [\a]]'),
    ("[(mean [[1 3] [5 7]] 1) (covariance [[0 0] [2 4]]) (kurtosis [0 2]) (skew [0 2]) (l2-norm [1 2] [1 5])]", "[[2 6] [[1 2] [2 4]] 1.0 0.0 9]"),
    ('[(identity-matrix :vectorz 1) (Double/parseDouble "1.5")]', "[[[1.0]] 1.5]"),
    ("(time (def k 2)) (defn times [x] (* k x)) (def unused (plot!)) ((eval (list 'fn '[x] '(times x))) 4)", "8"),
    ("[(gen-matrix + 2 2) (transform-sample (mvn [1 1] [[4 0] [0 9]]) [1 1]) (get-tag (tag :t (flip 1)))]", "[[[0 1] [1 2]] [3.0 4.0] :t]"),
    (f"{RECORDS} [(= (->R 1) (->R 1)) (= (->R 1) (->R 2)) (= (->A 1) (->B 1)) (= (->A 1) {{:w 1}}) (count (set [(->R 1) (->R 1) (->A 1)]))]", "[true false false false 2]"),
    (f"{RECORDS} (let [r (assoc (->R 1) :k 2)] [(count r) (keys r) (vals r) (into {{}} r) (merge {{}} r) (dissoc r :k) (dissoc r :w) (area (merge-with + r r))])", "[2 (:w :k) (1 2) {:w 1, :k 2} {:w 1, :k 2} #R{:w 1} {:k 2} 2]"),
    (f"{RECORDS} [(map #(satisfies? P %) [(->R 1) (->A 1) 1 (reify P)]) (satisfies? distribution (flip 1)) (satisfies? random-process (CRP 1))]", "[(true false false true) true true]"),
    ("(defdist d [m] (sample* [_] (sample* (normal m 1)))) (let [f (mem sample)] [(= (f (d 1)) (f (d 1))) (= (f (d 1)) (f (d 2)))])", "[true false]"),
    ("(defprotocol P (f [s n xs])) (defrecord R [k] P (f [_ n [a]] (if (pos? n) (recur (dec n) [(+ a k)]) a))) (f (->R 2) 3 [1])", "7"),
    ("(defdist d [observe] [b (inc observe)] (sample* [_] [observe b])) (defdist e [] [observe 5] (sample* [_] observe)) [(sample (d 1)) (sample (e))]", "[[1 2] 5]"),
    ("[(sample (gamma 0 1)) (sample (beta 2 0)) (sample (negative-binomial 0 0.5)) (map #(observe* (gamma 0 1) %) [0 0.0 1])]", "[0.0 1.0 0 (0.0 0.0 ##-Inf)]"),
    ("[(Math/floorMod -1 3) (Math/floorDiv -7 2) (map #(clojure.core.matrix.linear/norm [3 -4] %) [1 2 ##Inf])]", "[2 -4 (7.0 5.0 4.0)]"),
    ("(use 'clojure.core.matrix.operators) [(== [1 2] [1.0 2]) (== [1 2] [1 3]) (== [1] [1 1]) (== 1 1.0)]", "[true false false true]"),
    ("(let [w (collect-by :result [{:result 0 :log-weight 0} {:result 2 :log-weight 0}])] (map #(round (% w)) [empirical-mean empirical-std empirical-skew empirical-kurtosis]))", "(1 1 0 1)"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "printed"), VALUES)
def test_value(text, printed):
    assert ppc.evaluate(text) == printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(§java.util.Random. 1)", "no Java objects"),
        ("(§System/nanoTime)", "no Java objects"),
        ('(defn f [x] (if (pos? x) x (throw §(Exception. "too low")))) [(f 1) (f 0)]', "too low"),
        ("§(defmulti f :kind) (f 1)", "no multimethods"),
        ("(§ref 1)", "in place"),
        ('(§slurp "x")', "--data"),
        ("(ns a (:require [other :refer [mean]])) (§mean [1])", "from other"),
        ("(use 'mine) (§helper 1)", "may be from mine"),
        ("(defdist d [] (sample* [_] 1)) §(observe (d) 1)", r"\bd has no observe\* method"),
        ("(defdist d [] (observe* [_ x] 0)) §(sample (d))", r"no sample\* method"),
        ("(defmacro m [x] `(inc ~x)) (m §(first 1))", "a collection"),
        ("(defmacro m [] inc) §(m)", "must give code"),
        ("(defmacro m [] 1) (map §m [1])", "is a macro"),
        ("(defmacro m [] `(m)) §(m)", "nested"),
        ("§(observe ((conditional (query [] 1))) 1)", "not observed"),
    ],
)
def test_refusal(text, message):
    with pytest.raises(ppc.Error, match=message) as caught:
        ppc.evaluate(text.replace("§", ""), seed=1)
    assert caught.value.span.start == text.index("§")


WORKSHEET = """;; gorilla-repl.fileformat = 1
;; @@
(ns sheet (:require [gorilla-plot.core :as plot]) (:use [anglican core runtime emit]))
(def ^:dynamic y 1) #_(def y 0) '(def y 0) [\\( "(" \\;] ; )
(def unused [BULK])
(defquery other [] 0)
(with-primitive-procedures [inc] (def q (query [x] (+ x y))))
(def y 10)
(plot/histogram (map :result (take 9 (doquery :lmh q [1]))))
(def y 100)
;; @@
;; =>
;;; {"type":"html","content":"(("}
;; <=
"""


@pytest.mark.parametrize("size", [1, LARGE_FILE // 5])
def test_worksheet_sees_definitions_as_its_doquery_does(size):
    model = ppc.compile(WORKSHEET.replace("BULK", "[1 2] " * size), query="q", value="[y]")
    assert model.run()["result"].mean == 20


def test_skimming_finds_the_lists_without_reading_them():
    source = Source("sheet", WORKSHEET.replace("BULK", "[1 2] " * (LARGE_FILE // 5)))
    skimmed, whole = ([form for form in forms(source) if form.head] for forms in (skim, read))
    assert sum(isinstance(form, Unread) for form in skimmed) > 6
    assert [pr_str(complete(form).quoted()) for form in skimmed] == [pr_str(form.quoted()) for form in whole]
    with pytest.raises(ppc.Error, match="never closed"):
        ppc.compile(source.text + "(def z")


SHIFTED = """
(defdist shifted [by] [base (normal 0 1)]
  (sample* [this] (+ by (sample* base)))
  (observe* [this x] (observe* base (- x by))))
(defquery q [] (let [x (sample :x (shifted 1))] (doseq [y [2 3]] (observe (shifted x) y)) x))"""
NESTED = """
(defm guess [] (query [hint] (let [x (sample (flip 0.5))] (observe (flip (if x 0.9 0.3)) hint) x)))
(defquery q [] (let [hint (sample (flip 0.5))] (observe (flip (if (sample ((conditional (guess)) hint)) 1 0)) true) (if hint 1 0)))"""
EXPECTED = {
    SHIFTED: {"result": 2, "log_evidence": stats.multivariate_normal([1, 1], [[2, 1], [1, 2]]).logpdf([2, 3])},
    NESTED: {"result": 0.75 / 0.875, "log_evidence": math.log(0.875 / 2)},
}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SHIFTED, {}),
        (SHIFTED, {"opt": "dynamic", "method": "smc", "engine": "interpreter"}),
        (SHIFTED, {"opt": "none", "method": "importance", "engine": "native"}),
        (NESTED, {}),
        (NESTED, {"opt": "dynamic", "method": "smc"}),
    ],
    ids=range(5),
)
def test_posterior(text, options):
    assert_right(run(text, particles=4_000, **options), **EXPECTED[text])


@pytest.mark.parametrize("text", EXPECTED, ids=range(2))
@pytest.mark.parametrize("opt", ["none", "static"])
def test_printed_program_has_the_same_posterior(text, opt):
    printed = ppc.compile(text, query="q", opt=opt).source
    assert_right(run(printed, particles=4_000, method="importance", engine="interpreter"), **EXPECTED[text])


@pytest.mark.parametrize("opt", ["none", "static", "dynamic"])
def test_random_records_compare_by_type_and_fields(opt):
    choice = "((if (sample (flip 0.5)) ->A ->B) (sample (bernoulli 0.5)))"
    assert_right(run(f"{RECORDS} (defquery q [] (if (= {choice} (->A 1)) 1 0))", particles=4_000, opt=opt), result=0.25)


def test_an_endless_lazy_seq_is_named_as_the_cause():
    with pytest.raises(ppc.Error, match="lazy-seq is eager"):
        ppc.evaluate("(defn from [n] (lazy-seq (cons n (from (inc n))))) (first (from 0))")


def test_a_returned_record_reports_its_fields():
    assert list(run("(defdist d [a] (sample* [_] a)) (defquery q [] (d 1))").values) == ["a"]


def test_conditional_on_densities_above_one():
    inner = "(query [y] (let [x (sample (normal 0 0.2))] (observe (normal x 0.1) y) x))"
    result = run(f"(sample ((conditional {inner}) 0.1))", particles=500, method="importance", opt="none")
    assert_right(result, result=0.08)


def test_conditional_refuses_weights_that_it_cannot_bound():
    inner = "(query [] (let [x (sample (flip 0.0002))] (when x (factor 9)) x))"
    with pytest.raises(ppc.Error, match="too uneven"):
        run(f"(sample ((conditional {inner})))", particles=100_000, method="importance", opt="none")
