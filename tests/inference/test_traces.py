"""Moves on traces, against enumeration, quadrature and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, special, stats
from support import assert_near

import ppc
from ppc.grammar.errors import Error
from ppc.inference.lmh import walkers
from ppc.inference.lmh.reparameterisation import Count, Finite, LogGamma
from ppc.inference.lmh.replay import Script
from ppc.inference.lmh.walkers import TraceTarget
from ppc.inference.request import Request
from ppc.inference.student_mixture import fitted
from ppc.inference.tempering.method import tempered
from ppc.runtime.delayed.machine import always, never
from ppc.runtime.distributions.discrete import binomial, poisson


@pytest.fixture(autouse=True)
def short_sweeps(monkeypatch):
    monkeypatch.setattr(walkers, "_MAX_RUNS_A_SWEEP", 3)
    monkeypatch.setattr(walkers, "_SURVEYORS", 384)


def target(text, delays=never):
    program = ppc.compile(text if text.startswith("(def") else f"(defquery q [] {text})", opt="none")
    return TraceTarget(program._query.body, program._context, delays)


def moved(text, delays=never, particles=1024):
    return tempered(target(text, delays), Request(seed=1, particles=particles))


def assert_enumerated(found, logs, **values):
    """`logs` is the joint density of each case, and `values` has what each case gives."""
    evidence = special.logsumexp(logs)
    assert_near(found.log_evidence, found.log_evidence_se, evidence, "evidence")
    for name, each in values.items():
        assert_near(found.values[name].mean, found.values[name].mcse, np.sum(np.exp(logs - evidence) * each), name)
    assert not found.warnings


def lisp(numbers):
    return f"[{' '.join(map(str, np.asarray(numbers).tolist()))}]"


def test_a_support_that_changes():
    found = moved(
        "(let [k (sample (uniform-discrete 1 11)) j (sample* (discrete (repeat k 1)))] (observe :y (normal j 0.7) 3.3) {:k k :j j})"
    )
    k, j = np.array([(k, j) for k in range(1, 11) for j in range(k)]).T
    assert_enumerated(found, stats.norm.logpdf(3.3, j, 0.7) - np.log(10 * k), k=k, j=j)


@pytest.mark.parametrize("delays", [never, always])
def test_a_polynomial_of_unknown_degree_keeps_its_rare_degrees(delays):
    xs = np.linspace(-1, 1, 6)
    ys = 1 + xs - 0.8 * xs**2
    rows = " ".join(map(lisp, np.vander(xs, 5, increasing=True)))
    found = moved(f"""(let [d (sample (uniform-discrete 0 5)) cs (mapv (fn [i] (if (<= i d) (sample (normal 0 3)) 0.0)) (range 5))]
                       (map (fn [x y] (observe (normal (dot cs x) 0.1) y)) [{rows}] {lisp(ys)}) {{:d d}})""", delays)  # fmt: skip
    covariances = [9 * np.vander(xs, d + 1) @ np.vander(xs, d + 1).T + 0.01 * np.eye(6) for d in range(5)]
    logs = np.array([stats.multivariate_normal.logpdf(ys, cov=each) for each in covariances]) - math.log(5)
    assert_enumerated(found, logs, d=np.arange(5))
    assert found.values["d"].probabilities["4"] > 0.5 * special.softmax(logs)[4]


def test_a_tight_posterior_behind_a_branch():
    found = moved("""(let [b (sample :b (bernoulli 0.5)) m (if (= b 1) (sample (normal 0 10)) (+ (sample (normal 0 2)) (sample (normal 0 2))))]
                       (observe (normal m 0.001) 3) {:b b})""")  # fmt: skip
    assert_enumerated(found, stats.norm.logpdf(3, 0, [math.sqrt(8), 10]) - math.log(2), b=np.arange(2))


def test_an_unknown_population_size():
    found = moved(
        "(let [n (sample (poisson (sample (gamma 3 0.05)))) p (sample (beta 2 2))] (observe (binomial n p) 30) {:n n})"
    )
    n = np.arange(30, 2000)
    assert_enumerated(found, stats.nbinom.logpmf(n, 3, 0.05 / 1.05) + stats.betabinom.logpmf(30, n, 2, 2), n=n)


def test_recursion_of_random_depth():
    found = moved("""(defm walk [] (if (sample (flip 0.5)) [0 0.0] (let [[n x] (walk)] [(inc n) (+ x (sample (normal 1 1)))])))
                     (defquery q [] (let [[n x] (walk)] (observe (normal x 1) 6) {:n n}))""")  # fmt: skip
    n = np.arange(80)
    assert_enumerated(found, (n + 1) * math.log(0.5) + stats.norm.logpdf(6, n, np.sqrt(n + 1)), n=n)


def test_a_hard_constraint():
    found = moved(
        "(let [a (sample (poisson 4)) b (sample (binomial 12 0.5))] (observe (flip (if (= (+ a b) 13) 1.0 0.0)) true) {:a a})"
    )
    a = np.arange(1, 14)
    assert_enumerated(found, stats.poisson.logpmf(a, 4) + stats.binom.logpmf(13 - a, 12, 0.5), a=a)


YS = np.array([-2.0, 2.2, -1.5, 1.9, 0.1, 2.6])


def clustered(labels):
    """The density of YS, with a mean of sd 3 for each label."""
    return stats.multivariate_normal.logpdf(YS, cov=9 * np.equal.outer(labels, labels) + np.eye(len(YS)))


@pytest.mark.parametrize("delays", [never, always])
def test_a_chinese_restaurant_mixture(delays):
    text = f"""(let [mean (mem (fn [k] (sample (normal 0 3))))]
                 (loop [ys {lisp(YS)} p (CRP 1.0) top 0]
                   (if (empty? ys) {{:top top}}
                     (let [z (sample (produce p))] (observe (normal (mean z) 1) (first ys)) (recur (rest ys) (absorb p z) (max top z))))))"""
    seatings = [(0,)]
    for _ in YS[1:]:
        seatings = [(*each, z) for each in seatings for z in range(max(each) + 2)]
    logs = np.array([special.gammaln(np.bincount(each)).sum() - math.lgamma(7) + clustered(each) for each in seatings])
    assert_enumerated(moved(text, delays), logs, top=np.max(seatings, axis=1))


@pytest.mark.parametrize(
    "labels", ["(fn [i] (sample (discrete w)))", "(vec (repeatedly 6 (fn [] (sample (discrete w)))))"]
)
def test_a_mixture_of_an_unknown_number_of_parts(labels):
    found = moved(f"""(let [k (sample (uniform-discrete 1 4)) w (sample (dirichlet (repeat k 1.0))) label {labels}
                            means (vec (repeatedly k (fn [] (sample (normal 0 3)))))]
                        (map-indexed (fn [i y] (observe (normal (nth means (label i)) 1) y)) {lisp(YS)}) {{:k k}})""", particles=1024)  # fmt: skip
    cases = [(k, each) for k in (1, 2, 3) for each in itertools.product(range(k), repeat=6)]
    priors = [math.lgamma(k) - math.lgamma(k + 6) + special.gammaln(np.bincount(z) + 1).sum() for k, z in cases]
    assert_enumerated(found, np.add(priors, [clustered(z) for _, z in cases]) - math.log(3), k=[k for k, _ in cases])


def test_change_points_in_a_loop_that_can_throw():
    counts = [1, 0, 2, 9, 7, 8, 2]
    found = moved(f"""(catch :done (loop [t 0 rate 0.0]
                        (let [is-new (or (= t 0) (sample (flip 0.2))) rate (if is-new (sample (gamma 2 0.5)) rate)]
                          (when is-new (store :k (inc (or (retrieve :k) 0))))
                          (when (= t 7) (throw :done {{:k (retrieve :k)}}))
                          (observe (poisson rate) (nth {lisp(counts)} t))
                          (recur (inc t) rate))))""", particles=1024)  # fmt: skip
    cases, logs = list(itertools.product([0, 1], repeat=6)), []
    for case in cases:
        parts = np.split(np.array(counts), np.flatnonzero(case) + 1)
        fits = [
            math.log(0.25) + math.lgamma(2 + sum(each)) - (2 + sum(each)) * math.log(0.5 + len(each)) for each in parts
        ]
        logs.append(sum(fits) + stats.bernoulli.logpmf(case, 0.2).sum() - special.gammaln(np.add(counts, 1)).sum())
    assert_enumerated(found, np.array(logs), k=np.sum(cases, axis=1) + 1.2)


def test_vectors_and_any_values():
    found = moved("""(let [[s f] (sample (categorical [[[1 (fn [x] x)] 1] [[2 (fn [x] (* 2 x))] 3]]))
                           [a b] (sample (mvn [0 0] [[s 0.5] [0.5 1]]))]
                       (observe (normal (+ (f a) b) 0.1) 2) {:s s :b b})""")  # fmt: skip
    s = np.array([1, 2])
    variances = s**3 + s + 1.01
    logs = np.log([0.25, 0.75]) + stats.norm.logpdf(2, 0, np.sqrt(variances))
    assert_enumerated(found, logs, s=s, b=2 * (0.5 * s + 1) / variances)


def test_a_child_whose_parent_moves_and_is_not_drawn_from_its_distribution():
    found = moved(
        "(let [s (sample (uniform-continuous 0 3)) x (sample (uniform-continuous 0 s))] (observe (normal x 0.01) 1) {:s s})",
        always,
    )
    assert_enumerated(found, np.log([math.log(3) / 3]), s=2 / math.log(3))


def test_a_variable_that_must_be_drawn_is_not_delayed():
    found = moved(
        "(let [x (sample (normal 0 1))] (observe (normal x 1) 1) (observe (normal (* x x) 0.5) 1) {:x x})", always
    )
    joint = lambda x: stats.norm.pdf(x) * stats.norm.pdf(1, x) * stats.norm.pdf(1, x * x, 0.5)
    evidence, moment = (integrate.quad(each, -5, 5)[0] for each in (joint, lambda x: x * joint(x)))
    assert_enumerated(found, np.log([evidence]), x=moment / evidence)


def test_a_fit_gives_a_narrow_peak_its_own_part_and_knows_its_own_density():
    generator = np.random.default_rng(0)
    points = np.hstack([generator.normal(1, 0.01, (2, 100)), generator.normal(0, 1, (2, 400))])
    fit = fitted(points, -np.abs(points - 1).sum(axis=0))
    draws = fit.draws(20_000, generator)
    assert (np.abs(draws - 1).max(axis=0) < 0.05).mean() > 0.1
    for centre, sd in ((1, 0.01), (0, 1)):
        weights = np.exp(stats.norm.logpdf(draws, centre, sd).sum(axis=0) - fit.log_density(draws)) * math.tau
        assert_near(weights.mean(), stats.sem(weights), 1)


def test_a_population_can_shrink():
    population = target("(let [x (sample (normal 0 1))] (observe (normal x 1) 2) x)").walkers(
        1024, np.random.default_rng(0), 1
    )
    population.select(np.arange(0, 1024, 4))
    for _ in range(12):
        population.move(1.0)
    (draws,) = population.draws(1)
    assert draws.place.size == len(population.log_likelihoods) == 256
    assert_near(population.traces.values[0].mean(), math.sqrt(0.5 / 256), 1)


def test_work_counts_the_inverses_of_tails():
    cheap, expensive = (
        target(f"(repeatedly 9 #(sample ({name} 2 3)))").work_per_walker for name in ("normal", "gamma")
    )
    assert expensive > 2 * cheap


def test_a_fault_rejects_only_its_own_proposal():
    found = moved("(let [x (sample (normal 0 1))] (normal 0 (- 5 x)) (observe (normal x 0.2) 5) {:x x})")
    centre, sd = 5 / 1.04, 0.2 / math.sqrt(1.04)
    cut = stats.truncnorm(-math.inf, (5 - centre) / sd, centre, sd)
    assert found.rejected > 0
    assert_near(found.values["x"].mean, found.values["x"].mcse, cut.mean())


def test_a_fault_in_the_first_run_is_the_users():
    with pytest.raises(Error, match="positive standard deviation"):
        moved("(observe (normal 0 (sample (normal 1 1))) 1)")


def test_a_proposal_cannot_hang_the_run(monkeypatch):
    monkeypatch.setattr(walkers, "_PATIENT_STEPS", 1_000)
    found = moved(
        "(let [x (sample (normal 0 1))] (observe (normal x 1) 5) (loop [] (if (> x 5) (recur) {:x x})))", particles=256
    )
    assert found.rejected > 0
    assert_near(found.values["x"].mean, found.values["x"].mcse, 2.5)


def test_a_choice_that_never_moves_is_named():
    population = target("(let [x (sample (normal 0 1))] x)").walkers(1024, np.random.default_rng(0), 1)
    population.logs[:] = 1e6  # as if each stood on a spike
    list(population.draws(3))
    assert "no move of the sample on line 1" in population.doubts()[0]


@pytest.mark.parametrize(
    "text",
    [
        "(let [t (sample (truncated (poisson 3) 1 5)) c (sample (multinomial (+ t (sample (geometric 0.3))) [1 2 3])) v (sample (multivariate-t 3 [0 0] (sample (wishart 3 [[1 0] [0 1]]))))] (observe (normal (+ (first c) (first v)) (sample (half-cauchy 1))) 4))",
        "(let [n (sample (produce (absorb (DP 1.0 (poisson 3)) 2)))] (observe (normal (reduce + (take n (repeatedly (fn [] (sample (normal 0 1)))))) 1) 2))",
        "(defm tree [] (if (sample (flip 0.7)) 1 (+ (tree) (tree)))) (defquery q [] (observe (poisson (tree)) 5))",
        "(let [s (mem (fn s [t] (if (= t 0) 0 (sample (discrete (nth [[9 1] [2 8]] (s (dec t)))))))) m (sample (normal 1 1))] (map (fn [t] (observe (normal (* m (s t)) 1) (mod t 3))) (range 8)))",
    ],
)
def test_a_trace_means_the_same_without_the_other_walkers(text):
    population = target(text, always).walkers(64, np.random.default_rng(1), 1)
    population.move(1.0)
    for some in (np.array([0]), np.array([5, 9, 40])):
        traces = population.traces.of(some)
        traces.marks[:] = 0
        machine = population._machine(Script(traces, np.zeros(len(some), bool)))
        with np.errstate(all="ignore"):
            machine.perform(population.target.body)
        assert machine.log_weights == pytest.approx(population.log_likelihoods[some])


def test_a_changed_choice_does_not_shift_the_others():
    population = target("(let [f (fn [] (sample (normal 0 1)))] (when (sample (flip 0.5)) (f)) (f))").walkers(
        64, np.random.default_rng(0), 1
    )
    assert population.traces.is_present[-1].all()


@pytest.mark.parametrize(
    ("family", "params", "reference"),
    [
        (poisson, [0.3], stats.poisson),
        (poisson, [1e5], stats.poisson),
        (binomial, [40, 0.9], stats.binom),
        (binomial, [5, 0.0], stats.binom),
    ],
)
def test_counts_follow_their_noise(family, params, reference):
    noise = np.linspace(-6, 6, 50)
    distribution = Count(np.repeat(np.array(params, float)[:, None], 50, axis=1), family)
    with np.errstate(all="ignore"):
        values = distribution.value(noise)
        assert values.tolist() == reference.ppf(special.ndtr(noise), *params).tolist()
        assert distribution.value(distribution.noise(values, np.full(50, 0.3))).tolist() == values.tolist()


def test_far_tails_are_reached():
    assert Finite(np.array([[1e-30] * 3, [1.0] * 3, [1e-30] * 3])).value(np.array([-12, 4, 12])).tolist() == [0, 1, 2]
    assert LogGamma(np.array([[1e-4]])).value(np.zeros(1)) == pytest.approx(stats.loggamma.median(1e-4))
