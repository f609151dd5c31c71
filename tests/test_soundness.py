"""An answer called exact is right: on a sample of the generated programs, and on programs at the edges of each method."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import stats
from soundness.checking import case_of, check
from soundness.paths import PATHS, forcing, watching
from soundness.writing import lisp
from support import ENGINES, assert_near, mostly_later, run

import ppc
from ppc.runtime.linear import triangular_factor

# Pivots that were chained, drowned by an offset, of no real slope, or lost; a draw put off; a memo inside another;
# singular covariances with a random scale.
ONCE_WRONG = [3451, 9328, 9471, 13610, 19887, 14797, 5387, 37954, 43021, 49611]
UNSOLVED = [151, 184, 324]  # a singular covariance, scaled by a gamma precision, has no closed form here


@pytest.mark.parametrize("seed", mostly_later([*range(400), *ONCE_WRONG], 60))
def test_generated_program(seed):
    assert bool(check(seed).answers) is (seed not in UNSOLVED)


@pytest.mark.parametrize("name", PATHS)
def test_forcing_a_path_makes_some_small_program_take_it(name):
    """So a threshold that is renamed or bypassed cannot leave its path untested."""

    forced = [other for other, path in PATHS.items() if other == name or not path.needs_llvm]

    def takes_it(case):
        with forcing(forced), watching() as taken, suppress(ppc.Error):
            ppc.compile(case.text, data=case.data).text()
            ppc.compile(case.text, data=case.data).run(method=case.method)
            if PATHS[name].needs_llvm and "mem" in case.text:
                ppc.compile(case.text, data=case.data, opt="none").explain()  # which traces a kernel
        return name in taken

    assert any(takes_it(case) for case in map(case_of, range(100)) if not case.is_large)


def both_ways(text, **options):
    """The answers of the source and of its compiled text."""
    text = text if text.startswith("(def") else f"(defquery q [] {text})"
    return [run(each, **options) for each in (text, ppc.compile(text).source)]


def moments(result):
    return [number for value in result.values.values() for number in (value.mean, value.sd)]


@pytest.mark.parametrize("days", [100, 365, 1_000])
def test_a_long_sum_that_a_second_result_uses(days):
    text = f"""(let [rent (sample (normal 100 10)) total (reduce + (repeatedly {days} #(sample (normal 5 1))))]
                 [total (- total rent)])"""
    for result in both_ways(text):
        assert moments(result) == pytest.approx([5 * days, days**0.5, 5 * days - 100, (days + 100) ** 0.5])


@pytest.mark.parametrize("size", [8, 9, 30])
def test_the_same_row_over_many_variables(size):
    text = f"""(let [xs (vec (repeatedly {size} #(sample (normal 0 2))))]
                 (dotimes [i {size}] (observe (normal (mean xs) 1) 1))
                 [(reduce + xs) (- (xs 1) (xs 2))])"""
    for result in both_ways(text):
        assert moments(result) == pytest.approx([0.8 * size, (0.8 * size) ** 0.5, 0, 8**0.5], abs=1e-9)


SMOOTH = "(for [a (range 6)] (for [b (range 6)] (* {} (exp (/ (* (- a b) (- a b)) -1e4)))))"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("opt", ["none", "dynamic", "auto"])
@pytest.mark.parametrize("covariance", [SMOOTH, "(for [a (range 6)] (for [b (range 6)] (* {} (min a b 1))))"])
def test_a_semidefinite_covariance_with_a_random_scale(covariance, opt, engine):
    text = f"""(let [scale (if (sample (flip 0.5)) 1.0 4.0) f (sample (mvn (repeat 6 0) {covariance.format("scale")}))]
                 (observe (normal (last f) 1) 1)
                 (last f))"""
    result, evidences = run(text, opt=opt, engine=engine), stats.norm.pdf(1, 0, [2**0.5, 5**0.5])
    assert_near(result["result"].mean, result["result"].mcse, evidences @ [0.5, 0.8] / evidences.sum())


def test_precise_readings_of_entries_that_a_randomly_scaled_covariance_ties():
    text = """(let [s (/ 1 (sample (gamma 2 2))) [a b] (sample (mvn [0 0] [[s s] [s s]]))]
                (observe (normal a 1e-5) 1)
                (observe (normal b 1e-5) 2)
                a)"""
    assert moments(run(text, particles=None)) == pytest.approx([1.5, 1e-5 / 2**0.5], rel=1e-3)


def test_a_covariance_of_rank_one_ties_its_entries_exactly():
    for result in both_ways("(let [[x y] (sample (mvn [0 1] [[1 2] [2 4]]))] [x (- y (* 2 x))])"):
        assert moments(result) == pytest.approx([0, 1, 1, 0], abs=1e-14)


@pytest.mark.parametrize("opt", ["none", "auto"])
@pytest.mark.parametrize("scale", ["1", "(sample (uniform-continuous 1 2))"])
def test_a_singular_covariance_has_no_density(scale, opt):
    with pytest.raises(ppc.Error, match="singular, so it gives no density"):
        run(f"(let [s {scale}] (observe (mvn [0 0] [[s s] [s s]]) [1 1]) s)", opt=opt)


@pytest.mark.parametrize(
    ("test", "chance"),
    [
        ("(> (sample (student-t 0.005)) 1e101)", stats.t.sf(1e101, 0.005)),
        ("(< (sample (normal 0 1e120)) -1e110)", 0.5),
        ("(< (sample (half-normal 1e-120)) 1e-110)", 1),
        ("(< (sample (gamma 0.001 1)) 1e-200)", stats.gamma.cdf(1e-200, 0.001)),
        ("(> (max 1e101 (sample (uniform-continuous 0 4e101))) 2e101)", 0.5),
        ("(> (sample (poisson 1e15)) 1e15)", 0.5),
        ("(pos? (exp (sample (normal -800 1))))", 0),
        ("(pos? (sample (gamma (if (sample (flip 0.5)) 0 2) 1)))", 0.5),
    ],
)
def test_no_presumed_bound_decides_a_comparison(test, chance):
    for text in (test, f"(do (observe (normal (if (sample (flip 0.5)) 1 0) 1) 0.5) {test})"):
        for result in both_ways(text):
            assert_near(result["result"].probabilities.get("true", 0), 0.5 / 20_000**0.5, chance)


def test_an_integer_that_a_compiled_loop_carries_has_no_bound():
    text = """(defquery q [ys]
                (let [x (sample (normal 0 1))]
                  (> (reduce (fn [n y] (observe (normal x 1) y) (* 10 n)) 1 ys) 1e20)))"""
    compiled = ppc.compile(text).source
    assert "loop" in compiled
    assert run(compiled, data={"ys": [0.5] * 30})["result"].probabilities["true"] == 1


def without_data(text, **data):
    return run(ppc.compile(text).source, data=data)


@pytest.mark.parametrize("iterations", [3, 60, 600])
def test_the_start_of_a_recurrence_with_no_noise(iterations):
    text = """(defquery q [ys]
                (let [start (sample (normal 0 1))]
                  (reduce (fn [x y] (observe (normal x 1) y) (+ 1 (* 0.5 x))) start ys)
                  start))"""
    slopes = 0.5 ** np.arange(iterations)
    variance = 1 / (1 + slopes @ slopes)
    expected = [variance * slopes @ (1 - 2 * (1 - slopes)), variance**0.5]
    assert "(loop" in ppc.compile(text).source
    assert moments(without_data(text, ys=[1] * iterations)) == pytest.approx(expected)


def test_the_start_of_a_recurrence_whose_noise_begins_late():
    text = """(defquery q [rows]
                (let [start (sample (normal 0 1))]
                  (reduce (fn [x [y is-noisy]]
                            (observe (normal x 1) y)
                            (if is-noisy (sample (normal x 1)) (+ 1 (* 0.5 x))))
                          start rows)
                  start))"""
    rows = [[1, at > 70] for at in range(80)]
    assert moments(without_data(text, rows=rows)) == pytest.approx([2 / 7, (3 / 7) ** 0.5])


def test_a_value_that_closes_in_on_another_with_no_noise():
    text = """(defquery q [ys]
                (let [[start room bias] (repeatedly 3 #(sample (normal 0 1)))]
                  (reduce (fn [x y] (observe (normal (+ x bias) 1) y) (+ 0.3 (* 0.4 x) (* 0.6 room))) start ys)
                  bias))"""
    left = 0.4 ** np.arange(80)
    design = np.column_stack([left, 1 - left, np.ones(80)])
    covariance = np.linalg.inv(np.eye(3) + design.T @ design)
    expected = [covariance[2] @ design.T @ (1 - 0.5 * (1 - left)), covariance[2, 2] ** 0.5]
    assert moments(without_data(text, ys=[1] * 80)) == pytest.approx(expected)


def test_a_compiled_loop_takes_remainders_of_huge_integers_exactly():
    text = """(defquery q [ys]
                (let [x (sample (normal 0 1))]
                  (reduce (fn [n y] (observe (normal x (if (zero? (mod n 3)) 1 5)) y) (* 3 n)) 3 ys)
                  x))"""
    assert moments(without_data(text, ys=[1] * 60)) == pytest.approx([60 / 61, 61**-0.5])


@pytest.mark.parametrize(("y", "mean"), [(1, 0.5), (-1, 0), (None, 0)])
def test_a_test_that_may_be_a_datum_or_a_boolean(y, mean):
    text = "(defquery q [y] (let [x (sample (normal 0 1))] (when (and y (> y 0)) (observe (normal x 1) y)) x))"
    assert without_data(text, y=y)["result"].mean == pytest.approx(mean)


def test_an_infinite_multiple_of_an_undrawn_value():
    result = run("(let [x (sample (normal 1 1))] (* (/ 1.0 0.0) x) x)")
    assert_near(result["result"].mean, result["result"].mcse, 1)


def test_a_compiled_coin_keeps_a_tiny_chance_of_false():
    for result in both_ways("(let [ok (sample (flip 0.5))] (observe (normal (if ok 0 9) 1) 0) (if ok 0 1e20))"):
        assert result["result"].mean == pytest.approx(1e20 * np.exp(-40.5))


def test_the_likeliest_value_may_be_listed_twice():
    result = run("(sample (categorical [[:x 3] [:y 4] [:x 3]]))", map=True, particles=None)
    assert result["result"].probabilities == {":x": 1}


ENUMERATED = "(count (set (repeatedly 5 #(sample (discrete [9 1 1 1])))))"  # a set of random size has no tables


@pytest.mark.parametrize(("rest", "chance"), [(0, 1), (ENUMERATED, 0.75**5)])
@pytest.mark.parametrize("listings", ["[a 3] [:y 4] [:x 3]", "[:x 0] [:x 3] [:y 4] [a 3]"])
def test_the_likeliest_value_may_be_listed_twice_in_some_runs(listings, rest, chance):
    text = f"(let [a (sample (categorical {{:x 9 :z 1}}))] [(sample (categorical [{listings}])) {rest}])"
    result = run(text, map=True, particles=None)
    assert result["result[0]"].probabilities == {":x": 1}
    assert result.log_evidence == pytest.approx(np.log(0.9 * 0.6 * chance))


def test_enumerating_values_that_coincide_in_some_runs():
    text = f"""(let [a (sample (categorical [[:a 1] [:b 1]]))]
                 [(sample (categorical [[a 1] [:a 1] [:c 1]])) {ENUMERATED}])"""
    for result in both_ways(text):
        assert result.exact
        assert result["result[0]"].probabilities == pytest.approx({":a": 1 / 2, ":b": 1 / 6, ":c": 1 / 3})
        assert result.log_evidence == pytest.approx(0)


def test_a_slope_that_all_but_cancels():
    text = """(let [a (sample (normal 0 1)) b (sample (normal a 1e-14))]
                (observe (normal (- (* (+ 1 (pow 2 -41)) a) b) 1e-13) (pow 2 -41))
                a)"""
    share = 2.0**-82 / (2.0**-82 + 1.01e-26)
    assert moments(run(text)) == pytest.approx([share, (1 - share) ** 0.5], rel=1e-3)


@pytest.mark.parametrize(
    ("sd", "datum", "mean"), [(1e6, "(+ 10 (* 0.01 (- (mod i 3) 1)))", 5), (1e4, "(* 0.02 i)", 7.495)]
)
def test_pooled_rows_say_nothing_of_the_difference_of_equal_columns(sd, datum, mean):
    text = f"""(let [a (sample (normal 0 {sd})) b (sample (normal 0 {sd}))]
                 (dotimes [i 1500] (observe (normal (+ a b) 0.01) {datum}))
                 a)"""
    for result in both_ways(text):
        assert moments(result) == pytest.approx([mean, sd / 2**0.5])


@pytest.mark.parametrize(
    ("sd", "rows"),
    [
        (1e6, "[[1.7e12 1700000000060 20] [1.7003e12 1700300000060 21] [1.7009e12 1700900000060 19]]"),
        (10, "[[1.7e15 1.7e15 0] [1700000000001000 1700000000001100 5] [1700000000003000 1700000000003200 10]]"),
    ],
)
def test_terms_that_cancel_past_the_digits_of_a_float_are_refused(sd, rows):
    text = f"""(defquery q [rows] (let [[a b c] (repeatedly 3 #(sample (normal 0 {sd})))]
                 (doseq [[x z y] rows] (observe (normal (+ a (* b x) (* c z)) 1) y)) [a b c]))"""
    for each in (text, ppc.compile(text).source):
        with pytest.raises(ppc.Error, match="rounding would decide"):
            ppc.compile(each, value=f"[{rows}]").run()


def test_a_walk_that_is_seen_far_from_its_prior():
    text = """(let [path (reductions (fn [x _] (sample (normal x 7))) 3e7 (range 20))]
                (observe (normal (last path) 1e-4) 0)
                (last path))"""
    result = run(text)
    assert result.exact
    assert result["result"].mean == pytest.approx(3e7 * 1e-8 / 980, abs=1e-10)


@pytest.mark.parametrize("rows", [3, 1500])
def test_rows_beyond_the_rank_are_zero(rows):
    """An age is far smaller than the years whose rounding it inherits. Timestamps are only nearly constant."""
    at = np.arange(rows)
    one, born, age = np.ones(rows), 1900 + at * 7 % 90, at % 2
    table = np.column_stack([one, 3 * one, born, born + age, age, 0 * one, 1.7e9 + at % 7, np.sin(at)]) / 0.03
    upper = triangular_factor(table)
    assert np.flatnonzero(upper.any(axis=1)).tolist() == [0, 1, 2, 3, 7][:rows]
    assert upper.T @ upper == pytest.approx(table.T @ table, rel=1e-9)


@pytest.mark.parametrize(("now", "later"), [(1, 3), (3, 1)])
def test_a_design_whose_first_columns_are_all_but_dependent(now, later):
    generator = np.random.default_rng(0)
    design = generator.normal(size=(100, 40)) @ (now * np.eye(40, 41) + later * np.eye(40, 41, 1))
    table = np.column_stack([design, generator.normal(size=(100, 2))])
    upper = triangular_factor(table)
    assert upper.any(axis=1).sum() == 42
    assert upper.T @ upper == pytest.approx(table.T @ table, abs=1e-9)


@pytest.mark.parametrize(("iterations", "size"), [(40, 150), pytest.param(70, 400, marks=pytest.mark.thorough)])
def test_a_regression_on_the_states_of_a_singular_chain(iterations, size):
    """The longer sums take aliases."""
    generator = np.random.default_rng(3)
    factors, moves = generator.normal(size=(3, 2)).round(1), np.outer(generator.normal(size=3), np.ones(3))
    moves *= 0.9 / np.linalg.norm(moves, 2)
    state, loads = np.zeros((3, 2 * iterations)), []
    for at in range(iterations):
        state = moves @ state + factors @ np.eye(2, 2 * iterations, 2 * at)
        loads.append(state[0])
    weights, ys = generator.normal(size=(size, iterations)), generator.normal(size=size)
    text = f"""(defquery q [moves noise rows]
                (let [step (fn [state _] (sample (mvn (mmul moves state) noise)))
                      xs (mapv first (rest (reductions step [0 0 0] (range {iterations}))))]
                  (doseq [[u y] rows] (observe (normal (reduce + (map * u xs)) 2) y))))"""
    rows = [[u, y] for u, y in zip(weights.tolist(), ys.tolist(), strict=True)]
    result, design = run(text, data={"moves": moves, "noise": factors @ factors.T, "rows": rows}), weights @ loads
    truth = stats.multivariate_normal(cov=design @ design.T + 4 * np.eye(size)).logpdf(ys)
    assert result.exact
    assert result.log_evidence == pytest.approx(truth, abs=1e-8)


def test_a_group_of_one_row_whose_reading_is_an_integer():
    groups, ys = [0, *(1 + np.arange(199) % 15).tolist()], [0, *np.sin(np.arange(1, 200)).tolist()]
    text = """(defquery q [groups ys]
                (let [noise (sample (categorical [[0.7 1]])) means (vec (repeatedly 16 #(sample (normal 0 1))))]
                  (doseq [[group y] (map vector groups ys)] (observe (normal (nth means group) noise) y))))"""
    covariance = np.equal.outer(groups, groups) + 0.49 * np.eye(200)
    result = run(text, data={"groups": groups, "ys": ys})
    assert result.log_evidence == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(ys))


@pytest.mark.parametrize("dice", [32, 33])
def test_many_memoised_dice(dice):
    text = f"""(let [die (mem (fn [i] (sample (uniform-discrete 1 7))))]
                 (observe (flip 1.0) (= {4 * dice} (reduce + (map die (range {dice})))))
                 (die 0))"""
    result = run(text)
    assert result.exact
    assert result["result"].mean == pytest.approx(4)


def test_a_summed_loop_whose_tables_have_a_state_and_its_successor():
    text = """(defquery q
                (let [coins (reduce (fn [made i] (assoc made i (sample (bernoulli 0.3)))) [0 0 0] (range 3))]
                  (observe (flip 1.0) (== (reduce + coins) 2))
                  (first coins)))"""
    for _ in range(5):  # a tie between two axes would be broken by their addresses
        with forcing(["rolled loops"]):
            compiled = ppc.compile(text).source
        assert run(compiled, opt="none", particles=10).log_evidence == pytest.approx(stats.binom.logpmf(2, 3, 0.3))


def test_many_groups_with_random_spreads_compile_to_a_short_text():
    """Drawing the results one by one would tie all the groups together, in millions of operations."""
    text = """(defquery q
                (let [[noise a b] (repeatedly 3 #(sample (half-normal 1)))
                      [level slope] (repeatedly 2 #(sample (normal 0 10)))
                      levels (vec (repeatedly 85 #(sample (normal level a))))
                      slopes (vec (repeatedly 85 #(sample (normal slope b))))]
                  (dotimes [i 400]
                    (observe (normal (+ (levels (mod i 85)) (* (slopes (mod i 85)) (mod i 2))) noise) (sin i)))
                  [level slope levels slopes]))"""
    assert len(ppc.compile(text).source) < 4 * len(text)


def _growing(step, iterations):
    """A state with no noise of its own, which `step` moves by an unknown drift and a known one."""
    text = f"""(defquery q [ys]
      (let [drift (sample (normal 0 1))]
        (reduce (fn [x y] (let [x (+ {step} drift 1)] (observe (normal x 1) y) x)) (sample (normal 0 1)) ys)))"""
    return text, {"ys": [float(iteration % 3) for iteration in range(iterations)]}


def _filtered(rate, ys):
    """The log evidence and the last mean, by a Kalman filter on the state and the drift."""
    move, mean, covariance, log_evidence = np.array([[rate, 1], [0, 1]]), np.zeros(2), np.eye(2), 0
    for y in ys:
        mean, covariance = move @ mean + [1, 0], move @ covariance @ move.T
        variance = covariance[0, 0] + 1
        log_evidence += stats.norm.logpdf(y, mean[0], variance**0.5)
        gain = covariance[0] / variance
        mean, covariance = mean + gain * (y - mean[0]), covariance - np.outer(gain, gain) * variance
    return log_evidence, mean[0]


@pytest.mark.parametrize("route", ["as written", "compiled", "compiled without data", "delayed"])
@pytest.mark.parametrize(
    ("step", "rate", "iterations", "is_exact"),
    [
        ("x", 1, 300, True),
        ("(* 0.5 x)", 0.5, 300, True),
        ("(* 2 x)", 2, 20, True),
        ("(* 2 x)", 2, 45, False),
        ("(+ x x)", 2, 100, False),
        ("(* 1.1 x)", 1.1, 400, False),
    ],
)
def test_a_state_that_explodes_is_answered_rightly_or_not_at_all(route, step, rate, iterations, is_exact):
    text, data = _growing(step, iterations)
    truth = _filtered(rate, data["ys"])
    if route == "compiled":
        text, data = ppc.compile(text, data=data).source, {}
    elif route == "compiled without data":
        text = ppc.compile(text).source
    model = ppc.compile(text, data=data, opt="dynamic" if route == "delayed" else "auto")
    try:
        result = (
            model.run(method="importance", particles=128, seed=1) if route == "delayed" else model.run(method="exact")
        )
    except ppc.Error as error:
        assert not is_exact
        assert isinstance(error, ppc.Unreliable) or "has no exact answer" in error.message
    else:
        assert (result.log_evidence, result["result"].mean) == pytest.approx(truth, abs=1e-6)


def test_an_explosive_walk_by_sums_keeps_its_digits():
    text = """(defquery q [ys]
      (reduce (fn [x y] (let [x (+ (* 2 x) 1 (sample (normal 0 1)))] (observe (normal x 1) y) x)) 0 ys))"""
    ys = [float(iteration % 3) for iteration in range(60)]
    mean = variance = 0
    for y in ys:
        mean, variance = 2 * mean + 1, 4 * variance + 1
        mean, variance = mean + variance / (variance + 1) * (y - mean), variance / (variance + 1)
    models = [ppc.compile(text, data={"ys": ys}), ppc.compile(ppc.compile(text).source, data={"ys": ys})]
    for model in [*models, ppc.compile(models[0].source)]:
        assert model.run(method="exact")["result"].mean == pytest.approx(mean, abs=1e-9)


def test_growth_by_a_finite_draw_or_a_late_datum_is_not_called_exact():
    text, data = _growing("(* rate x)", 60)
    by_draw = text.replace("(let [drift", "(let [rate (if (sample (flip 0.5)) 2.0 2.02) drift")
    with pytest.raises(ppc.Error, match="has no exact answer"):
        ppc.compile(by_draw, data=data).run(method="exact")
    by_datum = f"(def ys {lisp(data['ys'])})" + text.replace("[ys]", "[rate]")
    model = ppc.compile(ppc.compile(by_datum).source, data={"rate": 0.9})
    assert model.run(method="exact").log_evidence == pytest.approx(_filtered(0.9, data["ys"])[0])
    with pytest.raises(ppc.Error, match="has no exact answer"):
        ppc.compile(ppc.compile(by_datum).source, data={"rate": 2.0}).run(method="exact")
