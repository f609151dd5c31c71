"""Posteriors that lie where draws from the prior do not go, or past draws that overflow. The references are sums and grids."""

import math
from dataclasses import replace

import numpy as np
import pytest
import support
from scipy import special, stats
from support import assert_near, assert_right

import ppc
from ppc.inference.comparison import Answer, better
from ppc.runtime.results.posterior import Estimate, Posterior

IDLE = (
    "(doseq [x (repeatedly 4 #(sample (laplace 0 1)))] (observe (laplace x 100) 0))"  # too many dimensions to integrate
)


def run(text, **options):
    return support.run(text, **{"particles": None, **options})


def lisp(numbers):
    return str(np.asarray(numbers).tolist()).replace(",", "").lower()


def on_a_grid(logs, *axes):
    weights = np.exp(logs - logs.max())
    cell = math.prod(axis[1] - axis[0] for axis in axes)
    means = [float((weights * each).sum() / weights.sum()) for each in np.meshgrid(*axes, indexing="ij")]
    return logs.max() + math.log(weights.sum() * cell), means


def test_a_count_far_out_in_its_prior():
    result = run("(let [k (sample (geometric 0.6))] (dotimes [_ 8] (observe (cauchy k 0.05) 25)) k)")
    counts = np.arange(200)
    logs = stats.geom.logpmf(counts + 1, 0.6) + 8 * stats.cauchy.logpdf(25, counts, 0.05)
    assert_near(result.log_evidence, result.log_evidence_se, special.logsumexp(logs))
    assert result["result"].mean == pytest.approx(special.softmax(logs) @ counts, abs=0.01)


@pytest.mark.parametrize(
    ("events", "mean"),
    [
        ("(if (and (sample (flip (* 0.004 (sample (beta 1 1))))) (sample (flip 0.002))) 1 0)", 4e-6),
        ("(if (< (sample (uniform-continuous 0 1)) 1e-6) 1 0)", 1e-6),
        ("(if (> (sample (normal 100 10)) (sample (normal 165 10))) 1 0)", stats.norm.sf(6.5 / 2**0.5)),
        ("(sample (poisson 1e-6))", 1e-6),
        ("(if (sample (flip (* 2e-6 (sample (beta 1 1))))) 1 0)", 1e-6),
        ("(count (filter true? (repeatedly 20 #(sample (flip (* 1e-7 (sample (beta 1 1))))))))", 1e-6),
    ],
)
def test_a_rare_loss_counts(events, mean):
    result = run(f"(let [cost (+ (* 1e7 {events}) (sample (laplace 5 1)))] {IDLE} cost)")
    assert_right(result, result=5 + 1e7 * mean)
    assert result["result"].mcse < 0.3 * 1e7 * mean


def test_a_precise_option_of_a_choice():
    result = run("""(let [precise (sample (flip 0.5))]
      (doseq [y [0.4 -0.2 0.1 0.7 -0.5]] (observe (normal (sample (laplace 0 1)) (if precise 0.01 6)) y))
      (if precise 1 0))""")
    assert result["result"].mean > 0.99


def test_a_narrow_part_of_a_mixture():
    result = run("""(let [xs (repeatedly 4 #(sample (normal 0 2)))
                          near (fn [centre sd] (reduce + (map #(observe* (normal centre sd) %) xs)))]
      (factor (log-sum-exp (near 0 1) (near 1 0.02))) (first xs))""")
    parts = [4 * stats.norm.logpdf(centre, 0, math.hypot(2, sd)) for centre, sd in ((0, 1), (1, 0.02))]
    assert_right(result, special.logsumexp(parts), result=special.softmax(parts)[1] * 4 / 4.0004)


def test_a_narrow_step_of_a_rounded_number():
    result = run("(let [t (sample (uniform-continuous 0 500))] (factor (if (== (floor t) 123) 12 0)) t)")
    assert result.method == "quadrature"
    assert result.log_evidence == pytest.approx(math.log((499 + math.exp(12)) / 500))


def test_a_period_among_hundreds():
    generator = np.random.default_rng(3)
    times = np.sort(generator.uniform(0, 400, 30)).round(2)
    ys = (2 * np.sin(2 * np.pi * times / 3.3 + 1) + generator.normal(size=30)).round(2)
    result = run(f"""(let [period (sample (uniform-continuous 1 200)) size (sample (exponential 0.3))
                           phase (sample (uniform-continuous 0 6.2832)) noise (sample (half-cauchy 2))]
      (doseq [[t y] (map vector {lisp(times)} {lisp(ys)})]
        (observe (normal (* size (sin (+ phase (/ (* 2 PI t) period)))) noise) y))
      period)""")
    assert result["result"].quantiles[0.5] == pytest.approx(3.3, abs=0.005)


@pytest.mark.parametrize("particles", [None, 4_000])
def test_a_peak_beside_a_plateau(particles):
    generator = np.random.default_rng(0)
    xs = generator.integers(100, 3000, 150)
    ys = generator.binomial(4, 0.6, 150) * (generator.random(150) < special.expit(3 - xs / 500))
    result = run(
        f"""(let [a (sample (normal 0 10)) b (sample (normal 0 10))] {IDLE}
      (doseq [[x y] (map vector {lisp(xs)} {lisp(ys)})]
        (observe (binomial 4 (if (sample (flip (/ 1 (+ 1 (exp (- (+ a (* b x)))))))) 0.6 0)) y))
      {{:a a :b b}})""",
        particles=particles,
    )
    a, b = np.linspace(-1, 9, 200), np.linspace(-0.006, 0.001, 200)
    there = special.expit(a[:, None, None] + b[:, None] * xs)
    logs = np.log(there * stats.binom.pmf(ys, 4, 0.6) + (1 - there) * (ys == 0)).sum(2)
    _, means = on_a_grid(logs + stats.norm.logpdf(a, 0, 10)[:, None], a, b)
    assert_right(result, a=means[0], b=means[1])


def test_exchangeable_parts_have_their_evidence():
    ys = np.repeat([-6.0, 0.0, 7.0], 12) + np.tile(np.linspace(-1, 1, 12), 3)
    result = run(f"""(let [ms (vec (repeatedly 3 #(sample (normal 0 10)))) s (sample (uniform-continuous 0.699 0.701))]
      (doseq [y {lisp(ys.round(6))}] (observe (normal (ms (sample (discrete [1 1 1]))) s) y)) (ms 0))""")
    each = [stats.multivariate_normal.logpdf(part, np.zeros(12), 100 + 0.49 * np.eye(12)) for part in ys.reshape(3, 12)]
    assert_right(result, sum(each) + math.log(6) - 36 * math.log(3), result=1 / 3 * 100 / (100 + 0.49 / 12))


def test_a_uniform_prior_that_stands_for_a_flat_one():
    result = run(
        """(let [m (sample (uniform-continuous -1e20 1e20))]
      (doseq [y [2.5 3.5]] (observe (laplace m 1) y)) m)""",
        method="tempered",
    )
    assert_right(result, math.log(2 * math.exp(-1) / 4 / 2e20), result=3)


RAGGED = (
    "(observe (laplace (reduce + (repeatedly (sample (poisson 1)) #(sample (laplace 0 1)))) 9) 0)"  # so no gradient
)


@pytest.mark.parametrize("rest", [IDLE, pytest.param(RAGGED, marks=pytest.mark.thorough)], ids=["smooth", "ragged"])
def test_overflow_far_from_the_posterior_rejects_the_draw(rest):
    path = [1.2, 1.45, 1.65, 1.8, 1.9]
    result = run(f"""(let [rate (sample (normal 0 30)) step (fn [x] (+ x (* rate x x) (* -0.02 x x x)))] {rest}
      (reduce (fn [x y] (let [x (nth (iterate step x) 8)] (observe (normal x 0.1) y) x)) 1.0 {lisp(path)})
      rate)""")
    rates, logs, x = np.linspace(0.03, 0.06, 2_000), 0, 1.0
    for y in path:
        for _ in range(8):
            x = x + rates * x * x - 0.02 * x**3
        logs = logs + stats.norm.logpdf(y, x, 0.1)
    assert_right(result, result=on_a_grid(logs, rates)[1][0])
    assert result.rejected and "line 2" in result.rejected_for and "line 2" in result.table()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(let [x (sample (normal 0 500))] (observe (laplace (- (exp x) (exp x)) 1) 0) x)", "NaN"),
        ("(let [x (sample (normal 0 10))] (observe (laplace (sqrt x) 0.01) 5) x)", "NaN"),
        ("(let [x (sample (normal 0 10))] (observe (laplace 0 x) 5) x)", "positive"),
    ],
)
def test_a_fault_with_real_weight_or_a_plain_mistake_is_not_rejected(text, message):
    with pytest.raises(ppc.Error, match=message):
        run(text)


@pytest.mark.thorough
def test_an_overflow_with_real_weight_is_not_rejected_by_moves_on_traces():
    with pytest.raises(ppc.Error, match="NaN"):
        run(f"(let [x (sample (normal 0 500))] {RAGGED} (observe (laplace (- (exp x) (exp x)) 1) 0) x)", effort=0.1)


def test_an_integral_does_not_step_over_a_fault_that_the_data_lead_to():
    with pytest.raises(ppc.Error, match="fails in some runs"):
        run(
            "(let [x (sample (normal 7 1))] (observe (laplace x 0.1) -1) (factor (log (+ x 0.0))) x)",
            method="quadrature",
        )


def test_a_forecast_overflows_only_at_draws_that_the_posterior_lacks():
    result = run(f"""(let [a (sample (normal 0 100))] {IDLE}
      (doseq [k [3 5 4]] (observe (poisson (exp a)) k)) (sample (poisson (exp a))))""")
    assert_right(result, result=4)


def test_a_rare_run_of_a_finite_inner_query():
    result = run("""(sample ((conditional (query []
      (let [x (sample (flip 1e-9)) k (sample (discrete [1 3]))] (factor (if x 20.723266 0)) (if x (+ 1 k) 0))))))""")
    assert_near(result["result"].mean, result["result"].mcse + 1e-7, 0.5 * 1.75)


@pytest.mark.parametrize(
    "text",
    [
        "(pow 1.9 ((fn go [] (if (sample (flip 0.5)) 0 (inc (go))))))",
        "(reduce (fn [x _] (* x (if (sample (flip 0.5)) 1.6 0.55))) 1.0 (range 90))",
    ],
)
def test_a_heavy_tail_with_few_distinct_values_is_reported(text):
    assert "tail" in " ".join(run(text).warnings)


def test_an_answer_with_less_evidence_than_another_is_not_reliable():
    high = Posterior("tempered", "native", {}, -10.0, 0.1, 1_000, 500)
    low = replace(high, method="importance", log_evidence=-20.0, ess=5_000)
    assert better(Answer(low, None), Answer(high, None)).posterior is high
    doubted = Answer(replace(high, warnings=["the chains disagree"]), None)
    assert not better(Answer(low, None), doubted).posterior.reliable


def test_chains_with_no_evidence_do_not_replace_a_sample_that_they_disagree_with():
    sample = Posterior("smc", "native", {"x": Estimate(0.0, 1.0, 0.1)}, -10.0, 0.1, 1_000, 150)
    for mean, method in ((0.1, "lmh"), (2.0, "smc")):
        chains = Posterior("lmh", "native", {"x": Estimate(mean, 1.0, 0.02)}, math.nan, math.nan, 1_000, 2_500)
        assert better(Answer(chains, None), Answer(sample, None)).posterior.method == method


def test_effort_multiplies_the_budget():
    text = "(do (observe (laplace (sample (laplace 0 1)) 1e-9) 0) 0)"
    sizes = [run(text, method="importance", effort=each).particles for each in (1e-3, 1e-2)]
    assert sizes[1] > 3 * sizes[0]
    with pytest.raises(ppc.Error, match="effort must be above 0"):
        run(text, effort=0)


def test_a_long_narrow_ridge_gets_more_draws():
    """The data fix only the ratio of a saturating curve's two constants, once both are large."""
    xs, ys = [0.1, 0.2, 0.4, 0.6, 0.8, 1.0], [0.1, 0.17, 0.3, 0.36, 0.46, 0.49]
    text = f"""(let [k (sample (normal 0 3)) v (sample (normal 0 3))]
                 (doseq [[x y] (map vector {lisp(xs)} {lisp(ys)})]
                   (observe (normal (/ (* (exp v) x) (+ (exp k) x)) 0.05) y))
                 v)"""
    axes = np.linspace(-5, 14, 500), np.linspace(-3, 14, 1_500)
    k, v = np.meshgrid(*axes, indexing="ij")
    logs = stats.norm.logpdf(k, 0, 3) + stats.norm.logpdf(v, 0, 3)
    for x, y in zip(xs, ys, strict=True):
        logs += stats.norm.logpdf(y, np.exp(v) * x / (np.exp(k) + x), 0.05)
    log_evidence, (_, mean) = on_a_grid(logs, *axes)
    result = run(text, method="tempered")
    assert_right(result, log_evidence, result=mean)
    assert result.ess > 8_000


def beside_sharp_readings(body, noise=0.002):
    """The readings are symmetric in a and b, so each has a mean of 1/2."""
    return f"""(let [[a b c d] (repeatedly 4 #(sample (laplace 0 1))) z (sample (normal 0 1))]
                 (observe (normal (+ a b) {noise}) 1)
                 (observe (normal (+ c d) {noise}) 1)
                 {body})"""


@pytest.mark.parametrize(("test", "chance"), [("(sample (flip 1e-7))", 1e-7), ("(> z 5)", stats.norm.sf(5))])
@pytest.mark.parametrize("particles", [None, pytest.param(20_000, marks=pytest.mark.thorough)])
def test_a_rare_loss_in_a_model_that_needs_moves(test, chance, particles):
    result = run(beside_sharp_readings(f"(if {test} 1e9 a)"), particles=particles)
    assert result.reliable
    assert result["result"].mean == pytest.approx(0.5 + 1e9 * chance, rel=0.25)


def test_moves_do_not_clear_a_doubt_about_a_rare_branch():
    """Nearly all of the evidence is in the branch."""
    branch = "(do (factor 26) (observe (normal (+ a c) 0.05) 1) (observe (normal (- b d) 0.1) 1))"
    result = run(beside_sharp_readings(f"(when (> (+ z (* 0.01 a)) 5.5) {branch}) z", noise=3), effort=0.05)
    assert not result.reliable or result["result"].mean > 5


@pytest.mark.thorough
def test_a_rare_branch_with_sharp_readings_of_its_own_is_not_passed_over():
    """Most of the evidence is in the branch, but hardly one run in a million that takes it fits."""
    branch = "(do (factor 22) (observe (normal (+ a c) 0.02) 1) (observe (normal (- b d) 0.1) 1))"
    result = run(beside_sharp_readings(f"(when (> (+ z (* 0.01 a)) 5.5) {branch}) z", noise=3))
    assert not result.reliable or result["result"].mean > 0.1


def test_a_rare_branch_in_a_program_that_fails_still_further_out():
    result = run(
        f"(let [z (sample (normal 0 1))] {IDLE} (observe (laplace 0 (sqrt (+ 6.5 z))) 0) (if (> (sinh z) 45) 1e7 0))"
    )
    z = np.linspace(-6.4, 9, 200_001)
    weights = stats.norm.pdf(z) / np.sqrt(6.5 + z)
    assert_right(result, result=1e7 * weights[np.sinh(z) > 45].sum() / weights.sum())


@pytest.mark.thorough
def test_a_rare_branch_after_many_draws():
    result = run("""(let [t (reduce (fn [s _] (+ (* 0.5 (sin s)) (sample (laplace 0 1)))) 0 (range 500))]
      (if (> (+ (sample (normal 0 1)) (* 1e-9 t)) 4.5) 1e7 t))""")
    assert_right(result, result=1e7 * stats.norm.sf(4.5))


@pytest.mark.parametrize(
    ("loss", "is_heavy"),
    [
        ("(sample (cauchy 0 1))", True),
        ("(exp (sample (exponential 0.9)))", True),
        ("(exp (sample (normal 0 1)))", False),
    ],
)
def test_a_heavy_tail_inside_a_rare_branch_is_reported(loss, is_heavy):
    result = run(f"(do {IDLE} (if (sample (flip 1e-5)) (* 1e7 {loss}) (sample (laplace 0 1))))")
    assert ("tail" in " ".join(result.warnings)) == is_heavy


def test_a_run_with_no_survivor_loses_to_a_poor_sample():
    poor = Answer(Posterior("importance", "native", {}, -12.0, 0.3, 10_000, 13.0, warnings=["few"]), None)
    dead = Answer(Posterior("tempered", "native", {}, -math.inf, math.inf, 1_024, 0.0), None)
    assert better(dead, poor) is poor
    assert better(poor, dead) is poor
