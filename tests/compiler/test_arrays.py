"""Linear-Gaussian programs solved with arrays, against dense algebra."""

import mpmath
import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE, run
from test_gaussian import linear_program

import ppc
from ppc.compiler.gaussian import recorder
from ppc.compiler.gaussian.method import solve
from ppc.compiler.gaussian.unrolling import record_iterations


def by_arrays(text, **data):
    model = ppc.compile(text, data=data)
    solved = solve(model._query, model._context, is_hasty=False)
    return solved and solved.posterior


def dense(loads, seen, noise, ys):
    """For results and readings that are `loads` and `seen` times standard normal noise."""
    spread = seen @ seen.T + noise * np.eye(len(seen))
    gain = loads @ seen.T @ np.linalg.inv(spread)
    return stats.multivariate_normal(cov=spread).logpdf(ys), gain @ ys, (loads - gain @ seen) @ loads.T


def check(result, evidence, means, covariance):
    assert result.exact
    assert result.log_evidence == pytest.approx(evidence, rel=1e-9, abs=1e-9)
    assert [value.mean for value in result.values.values()] == pytest.approx(means, abs=1e-8)
    assert [value.sd**2 for value in result.values.values()] == pytest.approx(covariance.diagonal(), abs=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_generated_programs(seed):
    text, *expected = linear_program(seed)
    check(by_arrays(text), *expected)


STEPS = {
    "mvn": "(sample (mvn (mmul a x) q))",
    "added noise": "(add (mmul x (transpose a)) (sample (mvn (zero-vector (count x)) q)))",
    "differences": "(sub (sample (mvn (mul 3 (mmul a x)) q)) (mmul a (add x x)))",
    "normals": "(mapv #(+ (dot %1 x) %2) a (mmul (ppc/cholesky q) (map (fn [_] (sample (normal 0 1))) x)))",
}
READINGS = ["(observe (mvn (mmul h x) (mul 0.25 (identity-matrix 2))) y)", "(map #(observe (normal (dot %1 x) 0.5) %2) h y)"]  # fmt: skip


def state_space(size, steps, is_steady=False):
    """Data with gaps, and the dense answer for all the states."""
    generator = np.random.default_rng(size)
    motions, sensors = generator.normal(0, 0.8 / size**0.5, (steps, size, size)), generator.normal(size=(2, size))
    motions = [motions[0]] * steps if is_steady else motions
    root, ys = np.tril(generator.normal(0, 0.1, (size, size))) + np.eye(size), generator.normal(size=(steps, 2))
    is_read = (generator.random(steps) < 0.8) | is_steady
    states = [np.zeros((size, size * steps))]
    for at, motion in enumerate(motions):
        states.append(motion @ states[-1] + root @ np.eye(size, size * steps, size * at))
    seen = np.vstack(sensors @ np.array(states[1:])[is_read])
    data = {"motions": motions, "h": sensors, "q": root @ root.T}
    data["ys"] = [y if read else None for y, read in zip(ys, is_read, strict=True)]
    return data, dense(np.vstack(states[1:]), seen, 0.25, ys[is_read].ravel())


def smoother(step, reading):
    return f"""(defquery q [motions h q ys]
                 (rest (reductions (fn [x [a y]] (let [x {step}] (when y {reading}) x))
                                   (zero-vector (count q)) (map vector motions ys))))"""


@pytest.mark.parametrize(("size", "steps"), [(2, 70), (17, 14)])
@pytest.mark.parametrize("form", STEPS)
def test_smoothers_with_changing_matrices_and_gaps(form, size, steps):
    data, expected = state_space(size, steps)
    text = smoother(STEPS[form].replace("(ppc/cholesky q)", "root"), READINGS[len(form) % 2])
    check(by_arrays(text.replace("ys]", "ys root]", 1), **data, root=np.linalg.cholesky(data["q"])), *expected)


def test_a_filter_that_becomes_steady():
    data, expected = state_space(5, 130, is_steady=True)
    step = "(sample (mvn (mmul (first motions) x) q))"
    check(by_arrays(smoother(step, READINGS[0]), **data), *expected)


def test_joint_draws():
    data, (_, means, covariance) = state_space(6, 30)
    draws = np.array(list(run(smoother(STEPS["mvn"], READINGS[0]), data=data).draws(2000).values()))
    scores = np.linalg.solve(np.linalg.cholesky(covariance), draws - means[:, None])
    assert stats.kstest(scores.ravel(), "norm").pvalue > FALSE_ALARM_RATE


@pytest.mark.parametrize(("rows", "columns"), [(60, 20), (8, 300)])
@pytest.mark.parametrize("mean", ["(dot row w)", "(reduce + (map * row w))"])
def test_regressions(mean, rows, columns):
    generator = np.random.default_rng(rows)
    design, ys = generator.normal(size=(rows, columns)), generator.normal(size=rows)
    text = f"""(defquery q [X ys] (let [w (repeatedly {columns} #(sample (normal 0 2)))]
                                    (doseq [[row y] (map vector X ys)] (observe (normal {mean} 1) y)) w))"""
    check(by_arrays(text, X=design, ys=ys), *dense(2 * np.eye(columns), 2 * design, 1, ys))


def test_a_large_program_is_printed_and_explained(monkeypatch):
    monkeypatch.setattr("ppc.compiler.static.optimiser._ALGEBRA_TO_PRINT", 0)
    data, expected = state_space(6, 8)
    model = ppc.compile(smoother(STEPS["mvn"], READINGS[0]), data=data)
    assert "solved by normal-normal" in model.explain()
    check(run(model.source), *expected)


def test_long_constant_operands():
    a, b = np.random.default_rng(0).normal(size=(2, 17, 17))
    result = run("(defquery q [a b] (mmul (div (sub a (first b)) 2) (add 1 b) (mul (last a) (last b))))", data={"a": a, "b": b})  # fmt: skip
    expected = (a - b[0]) / 2 @ (1 + b) @ (a[-1] * b[-1])
    assert [value.mean for value in result.values.values()] == pytest.approx(expected)


@pytest.mark.parametrize("sd", [1e2, 1e6, 1e12])
def test_a_vague_prior_loses_no_digits(sd):
    ys = np.random.default_rng(0).normal(size=120)
    text = f"""(defquery q [ys] (let [a (sample (normal 0 {sd})) b (sample (normal a 1))]
                                  (doseq [y ys] (observe (normal (+ (sample (normal b 1)) a) 1) y)) [(- b a) a]))"""
    with mpmath.workdps(60):
        precision = mpmath.matrix([[61, 120], [120, 240 + mpmath.mpf(sd) ** -2]]) ** -1
        means = precision * mpmath.matrix([ys.sum() / 2, ys.sum()])
    expected = [float(each) for at in (0, 1) for each in (means[at], precision[at, at] ** 0.5)]
    found = run(text, data={"ys": ys}).values.values()
    assert [each for value in found for each in (value.mean, value.sd)] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("use", ["(* x x)", "(inc (exp x))", "(observe (normal (exp x) 1) 1)", "(factor (exp x))", "(dot (repeat 6 (exp x)) (range 6))", "(if (> x 0) 1 2)", "(sample (normal 0 x))", "(observe (normal 0 1) x)", "(sample (flip 0.5))", "(sample (normal x -1))"])  # fmt: skip
def test_anything_else_is_left_alone(use):
    assert by_arrays(f"(defquery q (let [x (sample (normal 0 1))] [x {use}]))") is None


WALK = "(sample (normal x 1))"
ROLLED = {
    "trend": """(loop [ys ys x (sample (normal 0 9)) v (sample (normal 0 1)) xs []]
                  (if (empty? ys) xs
                      (do (observe (normal x 2) (first ys))
                          (recur (rest ys) (sample (normal (+ x v) 0.5)) (sample (normal v 0.1)) (conj xs x)))))""",
    "reductions": f"(reductions (fn [x y] (observe (normal (- 1 x) 2) y) {WALK}) 0.5 ys)",
    "next": f"(loop [[y & more] ys xs [0.0]] (if y (let [x (peek xs)] (observe (normal x 1) y) (recur more (conj xs {WALK}))) xs))",
    "sums": "(reductions (fn [x y] (observe (normal x 1) y) (+ (/ x 2) y (* 3 (sample (normal 0 1))))) 0.0 ys)",
    "gaps": f"(reduce (fn [xs {{:keys [y]}}] (let [x (peek xs) x {WALK}] (when y (observe (normal x 1) y)) (conj xs x))) [0.0] rows)",
    "uneven times": """(loop [rows rows before 0.0 x 0.0 xs []]
                         (if-let [{:keys [t g]} (first rows)]
                           (let [x (sample (normal (* x (exp (- before t))) (sqrt (- t before))))]
                             (observe (normal x 1) g)
                             (recur (rest rows) t x (conj xs {:t t :g g :x x :twice (* 2 x)})))
                           xs))""",
    "groups": """(let [m (sample (normal 0 1)) effects (vec (repeatedly 7 #(sample (normal m 1))))]
                   (mapv (fn [{:keys [t g]}] (let [e (sample (normal (+ (effects g) (* t m)) 1))] (observe (normal e 1) t) e)) rows))""",
    "resets": f"(reductions (fn [x y] (let [x (if (> y 1) 0.0 (if (< y 0) {WALK} x))] (observe (normal x 1) y) x)) 0.0 ys)",
    "second order": """(loop [i 0 a 0.0 b 0.0]
                         (if (= i 40) [a b]
                             (do (observe (normal a 1) (ys i)) (factor (- (ys i))) (predict :a a)
                                 (recur (inc i) (sample (normal (- a (* 0.5 b)) 1)) a))))""",
    "some kept": f"(loop [i 0 x 0.0 xs []] (if (< i 40) (let [x {WALK}] (observe (normal x 1) (ys i)) (recur (inc i) x (if (pos? (ys i)) (conj xs x) xs))) xs))",
    "pairs": "(reductions (fn [xs y] (let [xs (mapv #(sample (normal % 1)) xs)] (observe (normal (reduce + xs) 1) y) xs)) [0.0 1.0] ys)",
    "early end": f"(reduce (fn [x [i y]] (observe (normal x 1) y) (if (= i 33) (reduced x) {WALK})) 0.0 (map vector (range 99) ys))",
    "prior": "(repeatedly 40 #(sample (normal 1 2)))",
}  # fmt: skip
UNROLLED = {
    "a running float": f"(reduce (fn [[t x] y] (observe (normal x t) y) [(+ t 0.1) {WALK}]) [1.0 0.0] ys)",
    "mem": "(let [f (mem (fn f [i] (sample (normal (if (zero? i) 0 (f (dec i))) 1))))] (dotimes [i 40] (observe (normal (f i) 1) (ys i))) (f 9))",
    "exponentials": f"(loop [ys ys x 0.0 xs []] (if (empty? ys) xs (do (observe (normal x 1) (first ys)) (recur (rest ys) {WALK} (conj xs (exp x))))))",
    "a pick of new draws": "(mapv (fn [{:keys [g]}] (sample (normal (nth (repeatedly 7 #(sample (normal 0 1))) g) 1))) rows)",
    "a late square": f"(reduce (fn [x i] (if (= i 30) (sample (normal (* x x) 1)) {WALK})) 0.0 (range 40))",
    "a late fault": "(reduce (fn [x i] (sample (normal x (- 30 i)))) 0.0 (range 40))",
    "a late nil": f"(reduce (fn [x y] (observe (normal x 1) y) {WALK}) 0.0 (assoc ys 30 nil))",
    "a late NaN": "(reduce (fn [x i] (sample (normal (* x (sqrt (- 30 i))) 1))) 0.0 (range 40))",
}  # fmt: skip


@pytest.mark.parametrize("name", [*ROLLED, *UNROLLED])
def test_a_rolled_loop_records_what_its_iterations_would(name, monkeypatch):
    generator = np.random.default_rng(0)
    ys, times = generator.normal(size=40), generator.exponential(size=40).cumsum()
    rows = [{"t": t, "g": at * at % 7, "y": None if at % 3 == 1 else y} for at, (t, y) in enumerate(zip(times, ys, strict=True))]  # fmt: skip
    text, rests = f"(defquery q [ys rows] {(ROLLED | UNROLLED)[name]})", []
    expected = by_arrays(text, ys=ys, rows=rows)
    monkeypatch.setattr(recorder, "_ITERATIONS_WORTH_A_TRACE", 9)
    monkeypatch.setattr(
        recorder, "record_iterations", lambda *args: rests.append(record_iterations(*args)) or rests[-1]
    )
    found = by_arrays(text, ys=ys, rows=rows)
    assert bool(rests) == (name in ROLLED) and (found is None) == (expected is None) == name.startswith("a late")
    if expected:
        assert list(found.values) == list(expected.values)
        assert [each.probabilities for each in found.values.values()] == [each.probabilities for each in expected.values.values()]  # fmt: skip
        means, sds = np.array([(each.mean, each.sd) for each in expected.values.values()]).T
        check(found, expected.log_evidence, means, np.diag(sds**2))


def long_smoother(result):
    ys, loads = np.random.default_rng(0).normal(size=700), np.tri(700)
    text = f"""(defquery q [ys] (let [xs (rest (reductions (fn [x y] (let [x {WALK}] (observe (normal x 2) y) x)) 0 ys))]
                                  {result}))"""
    return by_arrays(text, ys=ys), *dense(loads, loads, 4, ys)


def test_a_long_smoother_and_sums_of_its_states():
    found, evidence, means, covariance = long_smoother("[xs (mean xs) (- (mean (take 400 xs)) (mean (drop 300 xs)))]")  # fmt: skip
    sums = np.vstack([np.eye(700), np.full(700, 1 / 700), (np.arange(700) < 400) / 400 - (np.arange(700) >= 300) / 400])
    check(found, evidence, sums @ means, sums @ covariance @ sums.T)


def test_exponentials_of_smoothed_states():
    found, _, means, covariance = long_smoother("(mapv exp xs)")
    distributions = stats.lognorm(covariance.diagonal() ** 0.5, scale=np.exp(means))
    summaries = np.array([(each.mean, each.sd, each.quantiles[0.05]) for each in found.values.values()])
    assert pytest.approx(np.array([distributions.mean(), distributions.std(), distributions.ppf(0.05)])) == summaries.T
    distribution = stats.lognorm(covariance[500, 500] ** 0.5, scale=np.exp(means[500]))
    assert stats.kstest(found.draws(300)["result[500]"], distribution.cdf).pvalue > FALSE_ALARM_RATE
