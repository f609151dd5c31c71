"""Loops that only look like those that a pass solves. Each must keep the answer of its source, run with no rewrite."""

import pytest
from support import assert_agree, sampled

import ppc

YS = [0.3, 1.9, -0.4, 1.1, 0.8, 2.2]
DATA = {"ys": YS, "ks": [0, 1, 1, 0, 1, 0], "gaps": [0.5, None, 1.5, None, 0.2, 0.9], "none": []}
M = "m (sample (normal 0 1))"
S = "s (sample (uniform-continuous 0.5 2))"
PAIR = "(vec (repeatedly 2 #(sample (normal 0 1))))"

BODIES = {
    "a range with a step": f"(let [{M}] (doseq [i (range 0 (count ys) 2)] (observe (normal m 1) (nth ys i))) m)",
    "a range with a step, by turns": f"""(let [{M}] (doseq [y ys] (observe (normal m 2) y))
        (reduce + (map (fn [i x] (* i x)) (range 1 (count ys) 2) (for [_ ys] (sample (normal m 1))))))""",
    "a range from two": f"""(let [{M}] (doseq [y ys] (observe (normal m 2) y))
        (reduce + (for [i (range 2 (count ys))] (sample (normal (* m i) 1)))))""",
    "two states that depend on each other": """(loop [a 0 b 0 left ys]
        (if (empty? left) a
          (let [a (sample (normal b 1)) b (sample (normal a 1))] (observe (normal a 2) (first left)) (recur a b (rest left)))))""",
    "a state through a variable that is not normal": """(reduce (fn [x y] (let [a (sample (normal x 1))]
        (observe (normal a 2) y) (sample (laplace a 0.5)))) 0 ys)""",
    "a noise that is nil where no row is seen": f"""(let [{M} {S}]
        (doseq [y ys] (observe (normal m 2) y))
        (doseq [y ys] (when (> y 10) (observe (normal m (* s (first none))) y))) m)""",
    "a scale that is drawn in a branch": f"""(let [{M}]
        (when (seq none) (let [{S}] (doseq [y ys] (observe (normal m s) y))))
        (doseq [y ys] (observe (normal m 2) y)) m)""",
    "an index that is a float": f"""(let [{M} xs (mapv (fn [i] (sample (normal (+ m i) 1))) (range 2))]
        (doseq [[k y] (map vector ks ys)] (observe (normal (nth xs (* 1.0 k)) 2) y)) (first xs))""",
    "a sum over fewer than all the coefficients": """(let [w (vec (repeatedly 3 #(sample (normal 0 1))))]
        (doseq [y ys] (observe (normal (reduce + (for [j (range (count (distinct ks)))] (* (inc j) (nth w j)))) 2) y)) w)""",
    "a sum over a row that is longer than the coefficients": f"""(let [w {PAIR}]
        (doseq [y ys] (observe (normal (reduce + (map * w ys)) 2) y)) w)""",
    "two indices into one plate": """(let [r (vec (repeatedly 2 #(sample (gamma 2 2))))]
        (doseq [k ks] (observe (poisson (* (nth r k) (nth r (- 1 k)))) k)) r)""",
    "an index that is also a number": """(let [r (vec (repeatedly 2 #(sample (gamma 2 2))))]
        (doseq [k ks] (observe (poisson (+ (nth r k) (/ k 2))) 1)) r)""",
    "a change point that compares a row with the one before": """(let [t (sample (uniform-discrete 1 6)) r (sample (gamma 2 1))]
        (dotimes [i (count ys)] (when (>= i t) (observe (exponential r) (abs (- (nth ys i) (nth ys (dec i))))))) [t r])""",
    "a rate that is infinite with no rows": """(let [t (sample (uniform-discrete 0 6)) r (sample (gamma 2 1))]
        (dotimes [i (count ks)] (when (< i t) (observe (poisson (* r (/ 1.0 t))) (nth ks i)))) [t r])""",
    "a condition that rules out a fault": """(let [k (sample (discrete [1 1 1]))]
        (observe (flip 1.0) (pos? k)) (doseq [y ys] (observe (normal 0 k) y)) k)""",
    "an outcome that is impossible and not valid": """(let [k (sample (discrete [0 1 1]))]
        (doseq [y ys] (observe (normal 0 k) y)) k)""",
    "a value that may be outside the support": """(let [r (sample (gamma 2 1)) x (sample (normal 1 1))]
        (doseq [y ys] (observe (exponential r) (+ x 1 y))) r)""",
    "a count that must equal a float": """(let [r (sample (gamma 2 1))]
        (doseq [k ks] (observe (flip 1.0) (= k (sample (poisson r))))) r)""",
    "draws of two kinds in the arms of a branch": """(let [xs (for [k ks] (if (zero? k) (sample (gamma 2 1)) (sample (normal 0 1))))
        m (sample (normal 0 1))] (doseq [y ys] (observe (normal m 2) y)) (reduce + (map #(sqrt (* % %)) xs)))""",
    "an endless sequence of draws": f"""(let [{M} xs (repeatedly #(sample (normal m 1)))]
        (doseq [y ys] (observe (normal m 2) y)) (reduce + (take 3 xs)))""",
    "the first of endless draws": """(let [w (take 2 (repeatedly #(sample (normal 0 1))))]
        (doseq [y ys] (observe (normal (+ (first w) (second w)) 2) y)) (first w))""",
    "a loop over a map": f"""(let [{M} {S}]
        (doseq [[k y] (zipmap (range) ys)] (observe (laplace (* k m) (* 3 s)) y)) (doseq [y ys] (observe (normal 0 s) y)) m)""",
    "a loop over a set": f"""(let [{M}] (doseq [y (set ys)] (observe (normal m 2) y))
        (reduce (fn [x k] (sample (normal (+ x k) 1))) m (set ks)))""",
    "a table with more keys than draws": f"""(let [t (zipmap [0 1 2] {PAIR})]
        (doseq [[k y] (map vector ks ys)] (observe (normal (get t k) 2) y)) (get t 1))""",
    "a table whose default is a draw": """(reduce (fn [t [k y]] (let [x (sample (normal 0 1)) seen (get t k x)]
        (observe (normal x 2) y) (assoc t k seen))) {} (map vector ks ys))""",
    "a memoised walk with keys below zero": """(let [x (mem (fn [t] (sample (normal t 1))))]
        (dotimes [i (count ys)] (observe (normal (x i) 3) (nth ys i))) (x -2))""",
    "a comparison of one number": f"(let [{M}] (dotimes [i (count ys)] (when (< i) (observe (normal m 2) (nth ys i)))) m)",
    "a power of one": f"(let [{M}] (doseq [y ys] (observe (normal m 2) y)) [m (float? (pow 1 (count ys))) (float? (sqrt 1))])",
    "a state that would fail after the last iteration": """(reduce (fn [x i] (let [k (sample (flip 0.5))]
        (observe (normal (if k x 0) 2) (nth ys i)) (if k (nth ys i) 0))) 0 (range (count ys)))""",
    "a constant key in a loop that sees no rows": f"""(let [{M} v (mem (fn [j] (sample (normal 0 1))))]
        (doseq [[k y] (map vector ks ys)] (when (> y 10) (observe (normal (+ m (- (v k) (v :base))) 1) y))) [m (map v ks)])""",
    "a float that counts up to its limit": """(let [p (sample (beta 1 1))]
        (loop [t 0.3] (when (<= t 2.3) (observe (flip p) true) (recur (+ t 1)))) p)""",
    "a float that counts up past its limit": """(let [p (sample (beta 1 1))]
        (loop [t 1.2] (when (< t 2.2) (observe (flip p) true) (recur (inc t)))) p)""",
    "a float that counts down": """(let [p (sample (beta 1 1))]
        (loop [t (last ys)] (when (pos? t) (observe (flip p) true) (recur (dec t)))) p)""",
    "a datum that only one part of a mixture can give": """(let [w (sample (beta 1 1))]
        [w (mapv (fn [y] (let [r (sample (gamma 1 1)) z (sample (flip w))]
          (if z (observe (exponential r) y) (observe (normal 0 3) y)) z)) [-5.0 1.0 2.0])])""",
    "a chain with no noise for a further step": f"""(let [{S} sds [1 2 1]
          xs (reductions (fn [x i] (sample (normal x (get sds i)))) (sample (normal 0 1)) (range 3))]
        (doseq [[x y] (map vector xs [1.0 0.5 0.0 1.0])] (observe (normal x s) y)) [s (last xs)])""",
    "a group with no rows and no valid chance": """(let [a (mapv (fn [m] (sample (uniform-continuous m (+ m 0.2)))) [0.5 -1 0.5])]
        (doseq [k ks] (observe (flip (nth a (* 2 k))) true)) (nth a 0))""",
    "a key that is never asked for": """(let [f (mem (fn [k] (sample (normal 0 (nth [1 1 0] k))))) k (sample (discrete [1 1 0]))]
        (doseq [y (take 2 ys)] (observe (normal (f k) 1) y)) k)""",
    "an sd that needs some rows": f"(let [{M}] (doseq [y none] (observe (normal m (/ 1 (count none))) y)) m)",
    "an exposure that needs some rows": """(let [r (sample (gamma 2 1))]
        (doseq [k none] (observe (gamma (/ 1 (count none)) r) k) (observe (poisson (* r (first none))) k)) r)""",
    "a change of level with no rows": f"""(let [{M} k (sample (uniform-discrete 0 2)) b (sample (normal 0 1))]
        (dotimes [t (count none)] (observe (normal (if (< t k) m b) 0) (nth none t))) [k m])""",
    "an sd of zero with no rows": f"(let [{M}] (doseq [y none] (observe (normal m 0) y)) m)",
    "a key that is minus zero": f"(let [{M}] (doseq [y ys] (observe (normal m 2) y)) (get {{0.0 m}} -0.0 7))",
    "missing rows": f"(let [{M} {S}] (doseq [y gaps] (when y (observe (normal m s) y))) [m s])",
}  # fmt: skip


def query(body):
    return f"(defquery q [ys ks gaps none] {body})"


@pytest.mark.parametrize("name", BODIES)
def test_an_odd_loop_keeps_its_answer(name):
    text = query(BODIES[name])
    wanted, model = sampled(text, DATA, 20_000), ppc.compile(text, data=DATA)
    assert_agree(model.run(method="importance", particles=20_000, seed=2, engine="interpreter", threads=1), wanted)
    assert_agree(sampled(model.source, particles=20_000), wanted)
    assert_agree(sampled(ppc.compile(text).source, DATA, 20_000), wanted)


@pytest.mark.parametrize(
    "body",
    [
        "(doseq [y gaps] (observe (normal (sample (discrete [1 1])) 1) y))",
        "(let [k (sample (discrete [1 1]))] (doseq [y gaps] (observe (laplace k 1) y)) k)",
        "(doseq [y gaps] (observe (binomial 3 (sample (beta 1 1))) (and y 1)))",
    ],
)
def test_nil_stays_an_error_in_text_that_was_compiled_without_data(body):
    with pytest.raises(ppc.Error, match="cannot observe nil"):
        ppc.compile(ppc.compile(query(body)).source, data=DATA).run(engine="interpreter")
