"""Models in the distributions that are made from others, by every route, against sums over a grid."""

import math
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import special, stats
from support import assert_right, run

import ppc

YS = np.array([0.4, 1.3, 2.2, 0.9, 3.1])
COUNTS = np.array([0, 3, 0, 1, 2])
PAIRS = np.array([[0.2, 0.9], [-1.1, -0.4], [1.5, 0.7]])
DATA = {"ys": YS.tolist(), "counts": COUNTS.tolist(), "pairs": PAIRS.tolist()}
UNIFORM, NORMAL = stats.uniform(), stats.norm()
TWO = "a (sample (normal 0 1)) b (sample (gamma 3 2))", NORMAL, stats.gamma(3, scale=0.5)
SHARE = "a (sample (normal 0 1)) b (sample (beta 2 2))", NORMAL, stats.beta(2, 2)


def each_y(weight):
    return f"(doseq [y ys] {weight})"


def each_count(weight):
    return f"(doseq [k counts] {weight})"


def between(cdf, cutpoints, location):
    """The chance of each of the counts, as a category."""
    edges = np.concatenate([np.broadcast_to(each, location.shape) for each in (-np.inf, *cutpoints, np.inf)], -1)
    return np.diff(cdf(edges - location))[..., COUNTS]


def correlated(r):
    x, y = PAIRS.T
    return stats.norm.pdf(x) * stats.norm.pdf(y, r * x, np.sqrt(1 - r * r))


# The bindings of a and b, their independent priors, the evidence, and the likelihood of each datum.
MODELS = {
    "log-normal": (*TWO, each_y("(observe (log-normal a b) y)"), lambda a, b: stats.lognorm.pdf(YS, b, 0, np.exp(a))),
    "weibull": (*TWO, each_y("(observe (weibull b (exp a)) y)"), lambda a, b: stats.weibull_min.pdf(YS, b, 0, np.exp(a))),
    "logistic": (*TWO, each_y("(observe (logistic a b) y)"), lambda a, b: stats.logistic.pdf(YS, a, b)),
    "half-student-t": (*TWO, each_y("(observe (half-student-t b (exp a)) y)"), lambda a, b: 2 * stats.t.pdf(YS, b, 0, np.exp(a))),
    "priors": ("a (sample (log-normal 0 0.5)) b (sample (weibull 2 1.5))", stats.lognorm(0.5), stats.weibull_min(2, 0, 1.5),
        each_y("(observe (normal a b) y)"), lambda a, b: stats.norm.pdf(YS, a, b)),
    "truncated": (*TWO, each_y("(observe (truncated (log-normal a b) 0.3 4) y)"),
        lambda a, b: stats.truncnorm.pdf(np.log(YS), (math.log(0.3) - a) / b, (math.log(4) - a) / b, a, b) / YS),
    "beta-binomial": (*TWO, each_count("(observe (beta-binomial 4 (exp a) b) k)"), lambda a, b: stats.betabinom.pmf(COUNTS, 4, np.exp(a), b)),
    "dirichlet-multinomial": (*TWO, each_count("(observe (dirichlet-multinomial 4 [(exp a) b]) [k (- 4 k)])"),
        lambda a, b: stats.betabinom.pmf(COUNTS, 4, np.exp(a), b)),
    "ordered-logistic": (*TWO, each_count("(observe (ordered-logistic a [0 b (* 2 b)]) k)"),
        lambda a, b: between(special.expit, [0, b, 2 * b], a)),
    "ordered probit": (*TWO, each_count("(let [below #(cdf (normal a 1) (nth [##-Inf 0 b (* 2 b) ##Inf] %))] (factor (log (- (below (inc k)) (below k)))))"),
        lambda a, b: between(special.ndtr, [0, b, 2 * b], a)),
    "softmax": (*TWO, each_count("(observe (discrete (softmax [0 a b (- a)])) k)"),
        lambda a, b: special.softmax(np.concatenate([0 * a, a, b, -a], -1), -1)[..., COUNTS]),
    "censored weibull": (*TWO, each_y("(let [d (weibull b (exp a))] (if (> y 2) (factor (log-ccdf d y)) (observe d y)))"),
        lambda a, b: np.where(YS > 2, stats.weibull_min.sf(YS, b, 0, np.exp(a)), stats.weibull_min.pdf(YS, b, 0, np.exp(a)))),
    "censored gamma": (*TWO, each_y("(let [d (gamma b (exp a))] (factor (if (> y 1) (log-ccdf d y) (log-cdf d y))))"),
        lambda a, b: np.where(YS > 1, special.gammaincc(b, YS * np.exp(a)), special.gammainc(b, YS * np.exp(a)))),
    "censored mixture": (*SHARE, each_y("(factor (log-ccdf (mixture [b (- 1 b)] [(normal a 1) (exponential 1)]) y))"),
        lambda a, b: b * stats.norm.sf(YS, a) + (1 - b) * np.exp(-YS)),
    "inflated counts": (*SHARE, each_count("(observe (mixture [b (- 1 b)] [(dirac 0) (poisson (exp a))]) k)"),
        lambda a, b: b * (COUNTS == 0) + (1 - b) * stats.poisson.pmf(COUNTS, np.exp(a))),
    "inflated reals": (*SHARE, each_count("(observe (mixture [b (- 1 b)] [(dirac 0) (normal a 1)]) (* 1.0 k))"),
        lambda a, b: np.where(COUNTS == 0, b, (1 - b) * stats.norm.pdf(COUNTS, a))),
    "a branch adds a mass to a density": (*SHARE, each_count("(observe (if (sample (flip b)) (dirac 0) (normal a 1)) k)"),
        lambda a, b: b * (COUNTS == 0) + (1 - b) * stats.norm.pdf(COUNTS, a)),
    "lkj": ("m (sample (lkj 2 2)) a (get-in m [1 0]) b (sample (beta 1 1))", stats.beta(2, 2, -1, 2), UNIFORM,
        "(doseq [pair pairs] (observe (mvn [0 0] m) pair))", lambda a, b: correlated(a)),
    "observed lkj": (*TWO, "(doseq [r [0.3 -0.2]] (observe (lkj 2 b) [[1 r] [r 1]]))", lambda a, b: stats.beta.pdf([0.3, -0.2], b, b, -1, 2)),
    "observed order": (*TWO, "(observe (ordered 5 (normal a b)) (sort ys))", lambda a, b: 120**0.2 * stats.norm.pdf(YS, a, b)),
}  # fmt: skip
ROUTES = {
    "default": {"particles": None},
    "text": {"particles": None},
    "interpreter": {"method": "importance", "engine": "interpreter", "opt": "none"},
    "vector": {"method": "importance", "engine": "native", "opt": "none"},
    "hamiltonian": {"method": "tempered", "engine": "native", "opt": "none", "particles": 1_024},
    "traces": {"method": "tempered", "engine": "interpreter", "opt": "none", "particles": 512},
    "quadrature": {"method": "quadrature", "particles": None},
    "scalar": {"method": "importance", "engine": "native", "opt": "none", "particles": 4_000},
}
# A weight that depends on a discrete draw has no gradient, and quadrature cannot rule out a narrow peak in the others.
REFUSED = {
    *product(["a branch adds a mass to a density", "drawn mixture"], ["hamiltonian"]),
    *product(["truncated", "dirichlet-multinomial", "ordered probit", "drawn mixture"], ["quadrature"]),
}
QUICK = {("inflated reals", "default"), ("a branch adds a mass to a density", "text"), ("censored weibull", "hamiltonian"),
         ("lkj", "vector"), ("ordered", "default"), ("ordered-logistic", "interpreter")}  # fmt: skip


def nodes(prior, size=300):
    """Gauss-Legendre points and weights, between two far quantiles."""
    points, weights = np.polynomial.legendre.leggauss(size)
    low, high = prior.ppf([1e-10, 1 - 1e-10])
    points = low + (high - low) * (points + 1) / 2
    return points, weights * (high - low) / 2 * prior.pdf(points)


def summed(first, second, likelihoods):
    (a, a_weights), (b, b_weights) = nodes(first), nodes(second)
    a, b = np.meshgrid(a, b, indexing="ij")
    with np.errstate(all="ignore"):
        weights = np.outer(a_weights, b_weights) * np.nan_to_num(likelihoods(a[..., None], b[..., None]).prod(-1))
    return weights, a, b


@cache
def program_and_truth(name):
    if name in DEPENDENT:
        bindings, evidence, (weights, a, b) = DEPENDENT[name]()
    else:
        bindings, first, second, evidence, likelihoods = MODELS[name]
        weights, a, b = summed(first, second, likelihoods)
    total = weights.sum()
    truth = {"log_evidence": math.log(total), "a": (weights * a).sum() / total, "b": (weights * b).sum() / total}
    return f"(defquery q [ys counts pairs] (let [{bindings}] {evidence} {{:a a :b b}}))", truth


def ordered():
    """The second is the first, and a gap."""

    def likelihoods(a, gap):
        prior = 2 * stats.norm.pdf(a + gap) / stats.expon.pdf(gap)
        return np.concatenate([prior, between(special.expit, [a, a + gap, a + gap + 1], 0 * a)], -1)

    weights, a, gap = summed(NORMAL, stats.expon(), likelihoods)
    evidence = each_count("(observe (ordered-logistic 0 [a b (inc b)]) k)")
    return "[a b] (sample (ordered 2 (normal 0 1)))", evidence, (weights, a, a + gap)


def drawn_mixture():
    def likelihoods(a, b):
        prior = 0.25 * stats.norm.pdf(a, -1, 0.5) + 0.75 * stats.logistic.pdf(a, 2, 0.5)
        return np.concatenate([prior / stats.norm.pdf(a, 0, 2), stats.norm.pdf(YS, a * a, b)], -1)

    bindings = "a (sample (mixture [1 3] [(normal -1 0.5) (logistic 2 0.5)])) b (sample (gamma 3 2))"
    return bindings, each_y("(observe (normal (* a a) b) y)"), summed(stats.norm(0, 2), TWO[2], likelihoods)


DEPENDENT = {"ordered": ordered, "drawn mixture": drawn_mixture}


@pytest.mark.parametrize(
    ("name", "route"),
    [
        pytest.param(*case, marks=[pytest.mark.thorough] * (case not in QUICK))
        for case in product([*MODELS, *DEPENDENT], ROUTES)
        if case not in REFUSED
    ],
)
def test_model(name, route):
    text, truth = program_and_truth(name)
    if route == "text":
        text = ppc.compile(text).source
    if route == "scalar":  # a recursion of unknown depth leaves the program with no fixed shape
        text = "(defn deep [] (if (sample (flip 0.5)) (inc (deep)) 0))" + text.replace("{:a a", "{:depth (deep) :a a")
    result = run(text, data=DATA, **ROUTES[route])
    assert_right(result, **truth)


@pytest.mark.thorough
def test_many_ordered_draws_follow_their_order_statistic():
    text = "(let [x (nth (sample (ordered 9 (normal 0 2))) 1)] (observe (normal x 0.1) 1) x)"
    x, weights = nodes(stats.norm(1, 0.1))
    weights *= stats.beta.pdf(stats.norm.cdf(x, 0, 2), 2, 8) * stats.norm.pdf(x, 0, 2)
    assert_right(run(text, particles=None), math.log(weights.sum()), result=weights @ x / weights.sum())


@pytest.mark.thorough
def test_a_concentration_near_zero_gives_no_singular_matrix():
    text = "(let [m (sample (lkj 3 0.01))] (observe* (mvn [0 0 0] m) [0 0 0]))"
    assert math.isfinite(run(text, method="importance", particles=2_000)["result"].mean)
