"""A file's top level means what it does in Clojure, or gets a located error."""

import pytest
from support import run

import ppc
from ppc.grammar.errors import Error, Source
from ppc.grammar.printer import print_query
from ppc.grammar.queries import select_query
from ppc.grammar.skimming import skim
from ppc.grammar.text import pr_str
from ppc.runtime.context import Context
from ppc.runtime.library.catalogue import standard_library

F = "(def a 1) (defn f [] a) "
P = "(defprotocol P (f [x]) (g [x] [x y])) (defrecord A [n]) (defrecord B [] P (f [_] :own)) "
Q = "(def a 1) (defquery q [] a) "


def query(text):
    source = Source("file", text)
    return select_query(source, skim(source), standard_library(), "q").query


def result(text, seed=0):
    return pr_str(Context().evaluate_once(query(text).body, seed))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (F + "(defn g [] (f)) (def b (g)) (def a 2) (defquery q [] [b (g)])", "[1 2]"),
        (F + "(def a (mapv #(+ % (f)) [1 2])) (defquery q [] a)", "[2 3]"),
        (F + "(def g (mem f)) (def h (let [k (f)] (fn [] [k a]))) (def b (h)) (def a 2) (defquery q [] [(g) (h) b])", "[2 [1 2] [1 1]]"),
        (Q + "(comment (doquery :lmh q nil)) (def z 1 ; (doquery :lmh q nil)\n) (def a 2) (c/doquery :lmh q nil) (def a 3)", "2"),
        (Q + "(defn run [] (doquery :lmh q nil)) (def a 2) (run) (def a 3)", "2"),
        (Q + "(defn run [q] (doquery :lmh q nil)) (run other) (def a 2) (run q) (def a 3)", "2"),
        (Q + "(def a 2) (->> nil (doquery :lmh q)) (def a 3)", "2"),
        ("(def a 1) (let [k 2] (def a k) (let [[j] [3]] (defn f [] (* j k)))) (defquery q [] [a (f)])", "[2 6]"),
        ("(let [r (rand)] (def a r) (def b r)) (defquery q [] (= a b))", "true"),
        ("(def a 1) (defn mk [n] `(def ~n 5)) (defmacro m [n] (mk n)) (do (m a)) (defquery q [] a)", "5"),
        ("(def a 1) (defmacro two [] '(do (def a 10) (def b (inc a)))) (two) (defquery q [] b)", "11"),
        ("(def a 1) (defmacro show [x] (.plot x)) (show a) (defn unused [] (def a 2)) (def) (defquery q [] a)", "1"),
        ("(def a (rand)) (def b a) (def a (rand)) (defquery q [] (= a b))", "false"),
        ("(ns a (:use [clojure.core.matrix.stats :exclude [variance]])) (defquery q [] (variance [1 3]))", "1"),
        ("(ns a) (def x 1) (defn f [] x) (ns b) (def x 2) (defquery q [] [a/x (a/f) x])", "[1 1 2]"),
        ("(defquery q [] 1) (def c (conditional q)) (defquery q [] 2) (defquery q [] (sample (c)))", "1"),
        (P + "(extend-type A P (f [a] (:n a))) (defquery q [] [(f (->A 3)) (map #(satisfies? P %) [(->A 1) (->B) {:n 1} nil])])", "[3 (true true false false)]"),
        (P + "(extend-protocol P Long (f [x] :long) nil (f [x] :nil) Number (f [x] :number) Object (f [x] :object)) (defquery q [] (map f [1 0.5 1/2 nil :k (->A 1) (->B)]))", "(:long :number :number :nil :object :object :own)"),
        (P + "(extend-type Object P (f [x] 1)) (defquery q [] (map (partial satisfies? P) [nil false inc]))", "(false true true)"),
        (P + "(let [k 2] (extend java.lang.String P {:f count :g (fn [s] k)})) (defquery q [] [(f \"abc\") (g \"\")])", "[3 2]"),
        (P + "(extend-type A P (g ([a] (g a 1)) ([{n :n} y] (+ n y)))) (defquery q [] (g (->A 2)))", "3"),
        (P + "(extend-type nil P (f [x] 1)) (def b [(f nil) (satisfies? P 0)]) (do (extend-protocol P nil (f [x] 2) Long)) (defquery q [] [b (f nil) (satisfies? P 0)])", "[[1 false] 2 true]"),
        (P + "(extend-protocol P Long (f [x] x) clojure.lang.IPersistentVector (f [v] (sum (map f v)))) (defquery q [] (f [1 [2 3]]))", "6"),
        (P + "(defmacro one [t] `(extend-type ~t P (~'f [x#] 1))) (one A) (defquery q [] (f (->A 0)))", "1"),
        (P + "(extend-type A render/Renderable (render [a] (plot a))) (extend-type File P) (defquery q [] (:n (->A 1)))", "1"),
        ("(ns a) (defprotocol P (f [x])) (ns b) (def k 4) (extend-type nil a/P (f [x] k)) (defquery q [] (a/f nil))", "4"),
        ("(def a 1) (defn extend [x y z] x) (defn h [] (extend 0 a 2)) (h) (defquery q [] a)", "1"),
    ],
)  # fmt: skip
def test_meaning_before_and_after_printing(text, expected):
    assert result(text) == result(print_query(query(text))) == expected


@pytest.mark.parametrize(
    "text", ["(def a (rand)) (def a (rand)) (defquery q [] a)", "(def a (delay (rand))) (defquery q [] @a)"]
)
def test_a_top_level_draw_is_the_same_in_every_run_and_after_printing(text):
    assert result(text, 1) == result(text, 2) == result(print_query(query(text)), 3)


@pytest.mark.parametrize(
    "text",
    [
        "(def a 1) §(when true (def a 3)) (defquery q [] a)",
        "(def a 1) §(alter-var-root #'a inc) (defquery q [] a)",
        "(def a 1) (defn reset [] (def a 3)) §(reset) (defquery q [] a)",
        "(def a 1) (defmacro m [n] `(def ~n ~(.length 1))) §(m a) (defquery q [] a)",
        "(def a 1) §(eval '(def a 2)) (defquery q [] a)",
        "(def a 1) §(.bindRoot #'a 2) (defquery q [] a)",
        "(def a (double-array [0 0])) §(dotimes [i 2] (aset a i 1.0)) (defquery q [] a)",
        "(def a (matrix [1 2])) §(m/mset! a 0 5) (defquery q [] a)",
        P + "§(defmethod print-method A [a w] (.write w 1)) (defquery q [] (pr-str (->A 1)))",
        P + "§(when true (extend-type A P)) (defquery q [] (satisfies? P (->A 1)))",
        P + "(defn later [] (extend-type A P)) §(later) (defquery q [] (satisfies? P (->A 1)))",
        P + "(extend-type §Integer P) (defquery q [] (satisfies? P 1))",
        P + "§(extend-type A distribution (sample* [a] 1)) (defquery q [] (satisfies? distribution (->A 1)))",
        "(derive ::a ::b) (defquery q [] (§isa? ::a ::b))",
        "§(defmulti mean count) (defquery q [] (mean [1 3]))",
        "(defquery q [] 1) §(when true (defquery q [] 2))",
        F + "§(def g (identity f)) (def a 2) (defquery q [] (g))",
        F + "§(def g (repeatedly f)) (def a 2) (defquery q [] (first g))",
        "§<<<<<<< HEAD\n(def a 1)\n=======\n(def a 2)\n>>>>>>> x\n(defquery q [] a)",
    ],
)
def test_what_cannot_be_followed_is_a_located_error(text):
    with pytest.raises(Error) as caught:
        result(text.replace("§", ""))
    assert caught.value.span.start == text.index("§")


@pytest.mark.parametrize(("opt", "engine"), [("none", "interpreter"), ("none", "native"), ("auto", "auto")])
def test_an_extension_is_chosen_in_each_particle(opt, engine):
    text = (
        P
        + """(extend-protocol P A (f [a] (:n a)) Long (f [x] 10) Double (f [x] 20) Ratio (f [x] 30) nil (f [x] 40))
        (defquery q [] (let [k (sample (uniform-discrete 0 5))]
          (- (f (nth [(->A k) k (sample (laplace 0 1)) (/ k 2) nil] k)) (* 10 k))))"""
    )
    assert run(text, opt=opt, engine=engine, particles=500)["result"].probabilities == {"0": pytest.approx(1)}


def test_a_method_that_a_type_lacks_is_not_taken_from_object():
    with pytest.raises(Error, match="A has no g method"):
        result(P + "(extend-protocol P Object (g [x] 1) A (f [x] 1)) (defquery q [] (g (->A 1)))")


@pytest.mark.parametrize(
    "form", ["(let [xs (double-array 3)] (aset xs 0 1.0))", "(defn scale! [v k] v) (def ys (scale! xs 2))"]
)
def test_what_only_looks_like_a_change_in_place_is_none(form):
    assert run(f"(def xs [1 2]) {form} (defquery q [] (first xs))")["result"].mean == 1


def test_eval_sees_an_extension():
    assert ppc.evaluate(P + "(extend-type nil P (f [x] 1)) (f nil)") == "1"


def test_eval_sees_definitions_in_a_let():
    assert ppc.evaluate("(let [k 2] (def a k)) a") == "2"
