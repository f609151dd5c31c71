"""The functions that compiled text calls, against dense algebra, enumeration and mpmath."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from support import assert_right

import ppc


def lisp(value):
    return str(np.asarray(value).tolist()).replace("True", "true").replace("False", "false")


def number(code):
    return float(ppc.evaluate(code).replace("##", ""))


def exact(body):
    """By the specialiser, which runs the function's own code."""
    result = ppc.compile(f"(defquery q [] {body})").run(method="exact")
    return result, np.array([[value.mean, value.sd] for value in result.values.values()])


def assert_gaussian(body, mean, covariance, design, noise, ys):
    """The body returns x, where x ~ N(mean, covariance) and ys ~ N(design x, diag(noise ** 2))."""
    result, moments = exact(body)
    total = design @ covariance @ design.T + np.diag(noise**2)
    gain = np.linalg.solve(total, design @ covariance).T
    assert result.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(ys, design @ mean, total))
    assert moments[:, 0] == pytest.approx(mean + gain @ (ys - design @ mean))
    assert moments[:, 1] == pytest.approx(np.sqrt(np.diag(covariance - gain @ design @ covariance)))


@pytest.mark.parametrize("size", [1, 3, 40])
def test_linear_regression(size):
    random = np.random.default_rng(size)
    design, ys, scales = random.normal(size=(size, 3)), random.normal(size=size), random.uniform(1, 2, size)
    design[:, 2] = 2 * design[:, 0]
    statistics = f"(normal-statistics {lisp(design)} {lisp(ys)} {lisp(scales)})"
    body = f"""(let [fit (linear-regression [(normal 1 2) (mvn [0 -1] [[1 0.5] [0.5 3]])] {statistics} 0.7)]
                 (factor (:log-evidence fit)) (sample (:posterior fit)))"""
    covariance = np.array([[4, 0, 0], [0, 1, 0.5], [0, 0.5, 3]])
    assert_gaussian(body, np.array([1, 0, -1]), covariance, design, 0.7 * scales, ys)


def test_multilevel_regression_with_an_empty_group_and_one_of_one_row():
    random, groups = np.random.default_rng(0), np.array([0, 3, 0, 1, 0, 3])
    own, shared, ys = random.normal(size=(6, 2)), random.normal(size=(6, 1)), random.normal(size=6)
    statistics = f"(multilevel-statistics 4 {lisp(groups)} {lisp(own)} {lisp(shared)} {lisp(ys)})"
    body = f"""(let [fit (multilevel-regression [(normal 1 2)] [(normal 0.5 1) (normal 0 3)] {statistics} 0.7)]
                 (factor (:log-evidence fit)) (sample (:posterior fit)))"""
    design = np.hstack([shared, *(own * (groups == group)[:, None] for group in range(4))])
    assert_gaussian(body, np.array([1, *[0.5, 0] * 4]), np.diag([4, *[1, 9] * 4]), design, np.full(6, 0.7), ys)


@pytest.mark.parametrize("function", ["sample-kalman-smoother", "(identity sample-kalman-smoother)"])
def test_kalman_smoother(function, monkeypatch):
    if function.startswith("("):  # its own code, where a run would take the model that it stands for
        monkeypatch.setattr("ppc.compiler.passes.pipeline._EXPANDED_FOR_A_RUN", ())
    move, ys = np.array([[1, 1], [0, 0.9]]), np.array([0.5, 1.5, 1.0])
    step = f"{{:transition {lisp(move)} :noise [0.1 (normal 0 0.5)] :readings [nil {{:row [1 2] :noise (normal 0 0.7) :value y}}]}}"
    means, loads = [np.array([1.0, 0.0])], [np.eye(2, 5) * [[2], [1]]]
    for at in range(3):
        means.append(move @ means[-1] + [0.1, 0])
        loads.append(move @ loads[-1] + np.outer([0, 0.5], np.eye(5)[2 + at]))
    body = f"({function} [(normal 1 2) (normal 0 1)] (fn [y] {step}) {lisp(ys)})"
    design, load = np.kron(np.eye(4)[1:], [1, 2]), np.vstack(loads)
    assert_gaussian(body, np.concatenate(means), load @ load.T, design, np.full(3, 0.7), ys)


@pytest.mark.parametrize("opt", ["none", "auto"])
def test_hidden_markov(opt):
    moves, ys = np.array([[0.9, 0.1, 0], [0, 0.5, 0.5], [0.3, 0.3, 0.4]]), [0.2, 1.7, 0.9]
    body = f"(last (sample-hidden-markov 1 (fn [z _] (discrete (nth {lisp(moves)} z))) (fn [z y] (observe* (normal z 1) y)) {ys}))"
    paths = np.array(list(itertools.product(range(3), repeat=3)))
    weights = (moves[np.insert(paths[:, :-1], 0, 1, axis=1), paths] * stats.norm.pdf(ys, paths)).prod(axis=1)
    result = ppc.compile(f"(defquery q [] {body})", opt=opt).run(seed=1)
    assert_right(result, math.log(weights.sum()), result=np.average(paths[:, -1], weights=weights))


COUNTS, TIMES, SIZES = np.array([2, 0, 5]), np.array([0.5, 2.0, 0.1]), np.array([5, 1, 7])
# The rows' arguments, their density at 0.3, and the pooled observation's density from its size and total.
POOLED = {
    "flip": (lisp(COUNTS > 0), stats.bernoulli.logpmf(COUNTS > 0, 0.3), lambda n, k: stats.binom.logpmf(k, n, 0.3)),
    "binomial": (f"{lisp(COUNTS)} {lisp(SIZES)}", stats.binom.logpmf(COUNTS, SIZES, 0.3), lambda n, k: stats.binom.logpmf(k, n, 0.3)),
    "geometric": (lisp(COUNTS), stats.nbinom.logpmf(COUNTS, 1, 0.3), lambda n, k: stats.nbinom.logpmf(k, n, 0.3) if n else 0),
    "poisson": (f"{lisp(COUNTS)} {lisp(TIMES)}", stats.poisson.logpmf(COUNTS, 0.3 * TIMES), lambda n, k: stats.poisson.logpmf(k, 0.3 * n)),
    "gamma": (f"{lisp(TIMES)} 2 {lisp(SIZES)}", stats.gamma.logpdf(TIMES, 2, scale=1 / (0.3 * SIZES)), lambda n, t: n * math.log(0.3) - 0.3 * t),
}  # fmt: skip


@pytest.mark.parametrize("family", POOLED)
@pytest.mark.parametrize(
    ("call", "rows"),
    [
        ("(sufficient-statistics {})", [0, 1, 2]),
        ("(nth (group-statistics 3 [2 0 2] {}) 2)", [0, 2]),
        ("(nth (group-statistics 3 [2 0 2] {}) 1)", []),
        ("(nth (prefix-statistics {}) 2)", [0, 1]),
        ("(nth (suffix-statistics {}) 2)", [2]),
    ],
)
def test_statistics_keep_the_density(family, call, rows):
    arguments, densities, pooled = POOLED[family]
    size, total, log_weight = (
        number(f"(:{key} {call.format(f'{family} {arguments}')})") for key in ("size", "total", "log-weight")
    )
    assert log_weight + pooled(size, total) == pytest.approx(densities[rows].sum(), abs=1e-12)


@pytest.mark.parametrize(
    ("k", "n", "a", "b"),
    [
        (3, 10, 2, 0.5),
        (0, 0, 1e6, 2),
        (3, 10, 1e15, 2e15),
        (3 * 10**8, 10**9, 2, 3),
        (0, 10**7, 1e-3, 1e-3),
        (5, 99_990, 1, 2),
    ],
)
def test_beta_binomial(k, n, a, b):
    with mpmath.workdps(60):
        a, b = mpmath.mpf(a), mpmath.mpf(b)
        wanted = float(mpmath.log(mpmath.binomial(n, k) * mpmath.beta(a + k, b + n - k) / mpmath.beta(a, b)))
    assert number(f"(observe* (beta-binomial {n} {float(a)} {float(b)}) {k})") == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("(observe* (beta-binomial 10 1 1) 11)", -math.inf),
        ("(observe* (beta-binomial 10 1 1) 2.5)", -math.inf),
        ("(observe* (beta-binomial 10 0 1) 0)", 0),
        ("(observe* (dirichlet-multinomial 4 [1 2 0.5]) [3 0 1])", stats.dirichlet_multinomial.logpmf([3, 0, 1], [1, 2, 0.5], 4)),
        ("(observe* (dirichlet-multinomial 4 [1 2 0.5]) [3 0 2])", -math.inf),
        ("(observe* (mixture [1 3] [(dirac 0) (poisson 2)]) 0)", math.log(0.25 + 0.75 * math.exp(-2))),
        ("(observe* (mixture [1 1] [(normal 0 1) (normal 1 1)]) 60)", special.logsumexp(stats.norm.logpdf(60, [0, 1]), b=0.5)),
    ],
)  # fmt: skip
def test_marginal_densities(code, wanted):
    assert number(code) == pytest.approx(wanted)


def test_marginals_are_drawn_from():
    result = ppc.compile(
        """(defquery q [] [(sample (beta-binomial 6 2 1)) (sample (mixture [1 3] [(dirac 0) (dirac 4)]))
                           (first (sample (dirichlet-multinomial 6 [2 1])))])"""
    ).run(seed=1)
    assert [value.mean for value in result.values.values()] == pytest.approx([4, 3, 4], abs=0.2)
