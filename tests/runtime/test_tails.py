"""`cdf` and the logs of both tails, and the distributions over sorted vectors and correlation matrices."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats
from support import ENGINES, draws, mostly_later
from test_distributions import SCALAR, assert_follows, lisp
from test_gradients import assert_matches_differences, density

import ppc


def numbers(text):
    return [float(word.replace("##", "")) for word in ppc.evaluate(text)[1:-1].split()]


@pytest.mark.parametrize("text", [text for text in SCALAR if not text.startswith(("(categorical-", "(ppc/"))])
def test_tails_are_scipys(text):
    twin = SCALAR[text]
    xs = np.array([-1e3, *twin.ppf([0.01, 0.4, 0.95]), twin.ppf(0.6) + 0.25])
    below, log_below, log_above = (
        numbers(f"(map #({name} {text} %) {lisp(xs)})") for name in ("cdf", "log-cdf", "log-ccdf")
    )
    for found in (below, np.exp(log_below), 1 - np.exp(log_above)):
        np.testing.assert_allclose(found, twin.cdf(xs), rtol=1e-8, atol=1e-12)


def gamma_above(shape, x):
    return mpmath.gammainc(shape, x, mpmath.inf, regularized=True)


# A distribution, a number, and the smaller tail there, which is the upper one if the number is above 1.
FAR = [
    ("(normal 1 2)", -99, lambda: mpmath.ncdf(-50)),
    ("(normal 1 2)", 21, lambda: mpmath.ncdf(-10)),
    ("(log-normal 0 0.1)", 200, lambda: mpmath.ncdf(-10 * mpmath.log(200))),
    ("(weibull 1.5 4)", 900, lambda: mpmath.exp(-3375)),
    ("(weibull 4 1)", 1e-100, lambda: mpmath.mpf(10) ** -400),
    ("(exponential 2)", 30, lambda: mpmath.exp(-60)),
    ("(logistic 0 1)", 2000, lambda: mpmath.exp(-2000)),
    ("(half-normal 1)", 1e-14, lambda: mpmath.erf(1e-14 / mpmath.sqrt(2))),
    ("(gamma 2.5 2)", 500, lambda: gamma_above(2.5, 1000)),
    ("(poisson 2000)", 0.5, lambda: mpmath.exp(-2000)),
    ("(ordered-logistic 900 [-1 2])", 0, lambda: mpmath.exp(-901)),
    ("(truncated (exponential 1) 1000 ##Inf)", 2000, lambda: mpmath.exp(-1000)),
    ("(mixture [1 3] [(exponential 1) (dirac 0)])", 2000, lambda: mpmath.exp(-2000) / 4),
]


@pytest.mark.parametrize("engine", mostly_later(ENGINES, 1))
@pytest.mark.parametrize(("text", "x", "smaller"), FAR, ids=[f"{text} {x}" for text, x, _ in FAR])
def test_far_out(text, x, smaller, engine):
    near, far = ("log-cdf", "log-ccdf") if x > 1 else ("log-ccdf", "log-cdf")
    varying = f"(max {float(x)} (- (sample (normal 0 1)) 1e300))"
    of_far, of_near = draws(f"(let [d {text} x {varying}] [({far} d x) ({near} d x)])", engine, 8)
    assert of_far[0] == pytest.approx(float(mpmath.log(smaller())), rel=1e-9)
    assert of_near[0] == pytest.approx(float(mpmath.log1p(-smaller())), rel=1e-9, abs=1e-300)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "body",
    [
        "(factor (+ (log-ccdf (normal a b) 90) (log-cdf (normal c d) 9) (log-cdf (gamma (* 9 e) f) 0.5)))",
        "(factor (+ (log-ccdf (weibull a b) 0) (log-ccdf (weibull a b) 9) (log-cdf (weibull c d) 1) (log-ccdf (log-normal e f) 0)))",
        "(factor (+ (log-ccdf (poisson a) 300) (log-cdf (ordered-logistic b [c (inc d)]) 1) (cdf (student-t e) f)))",
        "(observe (ordered-logistic (* 900 a) [b (inc c) (+ 2 d)]) 1) (observe (lkj 2 e) [[1 f] [f 1]]) (factor (erfc a))",
    ],
)
def test_gradient(body):
    assert_matches_differences(density(body), np.random.default_rng(3).uniform(0.15, 0.85, (6, 21)))


@pytest.mark.parametrize("engine", mostly_later(ENGINES, 1))
def test_each_correlation_and_each_sorted_draw_has_its_marginal(engine):
    text = "(let [m (sample (lkj 4 1.5))] (into [(get-in m [0 1]) (get-in m [3 2])] (sample (ordered 3 (beta 1 1)))))"
    first, last, *ranked = draws(text, engine, 5_000)
    for each in (first, last):
        assert_follows(each, stats.beta(2.5, 2.5, -1, 2))
    for rank, each in enumerate(ranked, 1):
        assert_follows(each, stats.beta(rank, 4 - rank))


def test_the_density_of_a_correlation_matrix_is_normalised():
    def over_the_third(b, a):  # of the determinant, which is a parabola in it
        return 4 / 3 * ((1 - a * a) * (1 - b * b)) ** 1.5

    total = integrate.dblquad(over_the_third, -1, 1, -1, 1)[0]
    matrix = np.array([[1, 0.2, -0.5], [0.2, 1, 0.1], [-0.5, 0.1, 1]])
    found = float(ppc.evaluate(f"(observe* (lkj 3 2) {lisp(matrix)})"))
    assert found == pytest.approx(math.log(np.linalg.det(matrix) / total))


@pytest.mark.parametrize(
    ("dist", "value", "chance"),
    [
        ("(ordered 3 (bernoulli 0.5))", "[0 1 1]", 3 / 8),
        ("(ordered 2 (normal 0 1))", "[1 0]", 0),
        ("(lkj 2 1)", "[[2 0] [0 1]]", 0),
        ("(lkj 2 1)", "[[1 2] [2 1]]", 0),
        ("(mixture [1 3] [(dirac 0) (mixture [1 1] [(exponential 5) (poisson 0)])])", "0.0", 5 / 8),
    ],
)
def test_ties_atoms_and_values_outside_the_support(dist, value, chance):
    assert float(ppc.evaluate(f"(exp (observe* {dist} {value}))")) == pytest.approx(chance)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(lkj 2.5 1)", "whole size"),
        ("(lkj 2 0)", "positive, finite concentration"),
        ("(ordered 2 (flip 0.5))", "distribution of numbers"),
        ("(ordered-logistic 0 [1 0])", "increasing order"),
        ("(cdf (mvn [0] [[1]]) 1)", "distribution of numbers"),
        ("(log-cdf (normal 0 1) ##NaN)", "NaN"),
    ],
)
def test_a_mistake_is_an_error(text, message):
    with pytest.raises(ppc.Error, match=message):
        ppc.evaluate(text)
