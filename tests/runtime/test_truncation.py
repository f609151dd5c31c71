"""Any distribution of numbers, cut near its middle or far out, against its own density summed or integrated."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import integrate, special, stats
from support import ENGINES, FALSE_ALARM_RATE, assert_right, draws, run
from test_distributions import SCALAR, HalfT, log_density
from test_gradients import assert_matches_differences, density

import ppc
from ppc.runtime.distributions import FAMILIES
from ppc.runtime.ops import Kind

INF = math.inf
# In each of these, the interval has less probability than the smallest float, or than SciPy's functions can manage.
FAR = [
    ("(gamma 3 20)", stats.gamma(3, scale=0.05), 60, INF),
    ("(negative-binomial 2.5 0.3)", stats.nbinom(2.5, 0.3), 3000, INF),
    ("(gamma 300 1)", stats.gamma(300), 5, 5.02),
    ("(gamma 1e8 1)", stats.gamma(1e8), 0.9994e8, 0.9995e8),
    ("(normal 0 1)", stats.norm(), -INF, -36),
    ("(half-normal 2)", stats.halfnorm(scale=2), 100, INF),
    ("(half-student-t 400 1)", HalfT(a=0)(400), 200, INF),
    ("(log-normal 0 0.1)", stats.lognorm(0.1), 50, INF),
    ("(weibull 1.5 4)", stats.weibull_min(1.5, scale=4), 900, INF),
    ("(logistic 1 2)", stats.logistic(1, 2), -INF, -1500),
    ("(laplace 1 2)", stats.laplace(1, 2), -1405, -1400),
    ("(student-t 400)", stats.t(400), 200, INF),
    ("(student-t-loc-scale 1e6 1 2)", stats.t(1e6, 1, 2), -INF, -90),
    ("(student-t 30)", stats.t(30), 1e9, 2e9),
    ("(beta 3 1e12)", stats.gamma(3, scale=1e-12), 0, 1e-80),
    ("(exponential 2)", stats.expon(scale=0.5), 1000, 1001),
    ("(chi-squared 0.1)", stats.chi2(0.1), 2000, INF),
    ("(inverse-gamma 3 2)", stats.invgamma(3, scale=2), 0, 0.001),
    ("(inverse-gamma 300 2)", stats.invgamma(300, scale=2), 5, INF),
    ("(beta 2000 3000)", stats.beta(2000, 3000), 0.8, 1),
    ("(beta 500 0.5)", stats.beta(500, 0.5), 0, 0.1),
    ("(poisson 3)", stats.poisson(3), 400, INF),
    ("(poisson 3)", stats.poisson(3), 40, INF),
    ("(poisson 1e-300)", stats.poisson(1e-300), 1, INF),
    ("(poisson 5000)", stats.poisson(5000), 0, 2000),
    ("(binomial 5000 0.5)", stats.binom(5000, 0.5), 3900.5, 3903),
    ("(binomial 5000 0.5)", stats.binom(5000, 0.5), -INF, 1000),
    ("(binomial 1e15 1e-13)", stats.poisson(100), 0, 60),
    ("(poisson-log 0)", stats.poisson(1), 400, INF),
    ("(binomial-logit 5000 0)", stats.binom(5000, 0.5), -INF, 1000),
    ("(negative-binomial-logit 3000 0)", stats.nbinom(3000, 0.5), 1, 500),
    ("(geometric 0.2)", stats.geom(0.2, loc=-1), 5000, INF),
    ("(negative-binomial 3000 0.3)", stats.nbinom(3000, 0.3), 1, 1500),
    ("(truncated (poisson 3) 1 402)", stats.poisson(3), 400, 402),
]
NEAR = [
    (text, distribution, float(distribution.ppf(0.3)), float(distribution.ppf(0.9)))
    for text, distribution in SCALAR.items()
    if not text.startswith(("(categorical-", "(ppc/", "(truncated (normal -100", "(truncated (normal 40"))
]
ON_KERNELS_ALWAYS = FAR[:2]


def test_every_family_with_tails_has_a_far_row():
    names = {text.split()[0][1:] for text, *_ in FAR}
    never_far = {"uniform-continuous", "uniform-discrete", "cauchy", "half-cauchy"}
    assert {family.name for family in FAMILIES if family.tails} - names == never_far
    of_numbers = [family for family in FAMILIES if family.kind in (Kind.INT, Kind.FLOAT)]
    assert [family.name for family in of_numbers if not (family.tails or family.outcomes)] == ["ppc/least-of"]


def mass_and_levels(distribution, xs, low, high):
    """The log mass between the bounds, and where each of the sorted draws lies in it, from 0 to 1."""
    if hasattr(distribution, "pmf"):
        counts = np.arange(math.ceil(max(low, xs[0] - 500)), math.floor(min(high, xs[-1] + 500)) + 1)
        log_mass = special.logsumexp(logs := distribution.logpmf(counts))
        chances, at = np.exp(logs - log_mass), (xs - counts[0]).astype(int)
        return log_mass, chances.cumsum()[at] - chances[at] * np.random.default_rng(0).random(len(xs))
    top, reach = distribution.logpdf(xs).max(), 10 * (xs[-1] - xs[0])

    def height(x):
        return np.exp(distribution.logpdf(x) - top)

    before = np.linspace(max(low, xs[0] - reach), xs[0], 200, endpoint=False)
    edges = np.concatenate([before, xs, np.linspace(xs[-1], min(high, xs[-1] + reach), 200)])
    widths = np.diff(edges)
    pieces, _ = integrate.fixed_quad(lambda u: height(edges[:-1, None] + widths[:, None] * u), 0, 1, n=8)
    running = np.cumsum(pieces * widths)
    return top + math.log(running[-1]), running[len(before) - 1 :][: len(xs)] / running[-1]


def lisp(bound):
    return {-INF: "##-Inf", INF: "##Inf"}.get(bound, str(bound))


@pytest.mark.parametrize(
    ("text", "distribution", "low", "high", "engine"),
    [
        pytest.param(
            *case,
            engine,
            id=f"{case[0]} {case[2]:.4g} {case[3]:.4g} {engine}",
            marks=[] if engine == "interpreter" or case in ON_KERNELS_ALWAYS else [pytest.mark.thorough],
        )
        for case, engine in product(FAR + NEAR, ENGINES)
    ],
)
def test_draws_and_density(text, distribution, low, high, engine):
    cut = f"(truncated {text} {lisp(low)} {lisp(high)})"
    # A bound that seems to vary keeps the mass from being worked out before the engine runs.
    varying = f"(truncated {text} {lisp(low)} (max {lisp(float(high))} (- (sample (normal 0 1)) 1e300)))"
    xs, densities = draws(f"(let [d {varying} x (sample d)] [x (observe* d x)])", engine, 1500)
    xs, densities = xs[order := np.argsort(xs)], densities[order]
    log_mass, levels = mass_and_levels(distribution, xs, low, high)
    assert low <= xs[0] and xs[-1] <= high
    assert stats.kstest(levels, "uniform").pvalue > FALSE_ALARM_RATE
    np.testing.assert_allclose(densities, log_density(distribution, xs) - log_mass, atol=1e-6)
    alone = ppc.evaluate(f"(observe* {cut} {int(xs[0]) if hasattr(distribution, 'pmf') else xs[0]})")
    assert float(alone) == pytest.approx(densities[0], abs=1e-9)


@pytest.mark.parametrize(
    "cut",
    [
        "(poisson 3) 1.2 1.8",
        "(poisson 0) 1 2",
        "(binomial 5 0.5) 6 9",
        "(binomial 5 1) 0 4",
        "(geometric 1) 1 ##Inf",
        "(gamma 2 1) -2 0",
        "(gamma 2 1) 2000 1000",
        "(normal 0 1) 50 50",
        "(normal 0 1) 50 0",
        "(normal 0 1) 0 -50",
        "(beta 2 2) 1 2",
        "(uniform-discrete 0 5) 5 9",
        "(gamma 0 1) 1 2",
        "(discrete [1 0 1]) 1 1",
        "(truncated (normal 0 1) 0 1) 2 3",
    ],
)
def test_an_interval_with_no_probability(cut):
    with pytest.raises(ppc.Error, match="some probability between them"):
        ppc.evaluate(f"(truncated {cut})")


@pytest.mark.parametrize("dist", ["(flip 0.5)", "(categorical {:a 1})", "(dirichlet [1 1])"])
def test_only_numbers_can_be_cut(dist):
    with pytest.raises(ppc.Error, match="distribution of numbers"):
        ppc.evaluate(f"(truncated {dist} 0 1)")


@pytest.mark.parametrize(
    ("cut", "mean"),
    [
        ("(uniform-discrete -5 5) -3 ##Inf", 0.5),
        ("(binomial 2 0.5) 1 ##Inf", 4 / 3),
        ("(geometric 0.5) 1 2", 4 / 3),
        ("(discrete [1 1 3]) 1 9", 1.75),
    ],
)
def test_finitely_many_counts_are_summed(cut, mean):
    result = ppc.compile(f"(defquery q [] (sample (truncated {cut})))").run()
    assert result.exact
    assert result["result"].mean == pytest.approx(mean)


@pytest.mark.parametrize(
    ("text", "evidence", "mean"),
    [
        ("(let [w (sample (dirichlet [1 1 1]))] (observe (truncated (discrete w) 1 2) 1) (w 1))", 1 / 2, 4 / 9),
        (
            "(let [p (sample (beta 1 1))] (observe (truncated (bernoulli p) (sample (bernoulli 0.5)) 1) 1) p)",
            3 / 4,
            5 / 9,
        ),
        ("(sample (truncated (if (sample (flip 0.5)) (geometric 0.5) (discrete [1 2 3])) 1 2))", 1, 22 / 15),
    ],
)
@pytest.mark.parametrize("opt", ["static", "none"])
def test_random_weights_and_bounds(text, evidence, mean, opt):
    assert_right(run(text, opt=opt, particles=4000), math.log(evidence), result=mean)


def test_gradient_near_and_far():
    function = density("""(observe (truncated (gamma (* 9 a) (* 25 b)) 60 ##Inf) 60.1)
                          (observe (truncated (negative-binomial (* 9 c) d) 1000 ##Inf) 1001)""")
    assert_matches_differences(function, np.random.default_rng(3).uniform(0.15, 0.85, (6, 21)))


@pytest.mark.parametrize("engine", ["interpreter", "native"])
@pytest.mark.parametrize("dist", ["(normal 0 1e20)", "(cauchy 3 1e12)", "(exponential 1e-14)", "(laplace 1e15 1e15)"])
def test_an_interval_far_narrower_than_the_spread(dist, engine):
    cut = f"(truncated {dist} 1e3 (max 1002.0 (- (sample (normal 0 1)) 1e300)))"
    xs, densities = draws(f"(let [d {cut} x (sample d)] [x (observe* d x)])", engine, 1500)
    assert stats.kstest(xs, "uniform", (1e3, 2)).pvalue > FALSE_ALARM_RATE
    np.testing.assert_allclose(densities, -math.log(2), atol=1e-9)


@pytest.mark.parametrize("dist", ["(geometric 1e-15)", "(uniform-discrete 0 1000000000000000)"])
def test_a_few_counts_among_very_many(dist):
    cut = f"(truncated {dist} 4e14 400000000000002)"
    assert float(ppc.evaluate(f"(observe* {cut} 400000000000001)")) == pytest.approx(-math.log(3))
    [xs] = draws(f"[(sample {cut})]", "interpreter", 1500)
    assert stats.chisquare(np.bincount((xs - 4e14).astype(int), minlength=3)).pvalue > FALSE_ALARM_RATE


def test_a_cauchy_density_whose_square_overflows():
    assert float(ppc.evaluate("(observe* (cauchy 0 1) 1e200)")) == pytest.approx(
        -2 * math.log(1e200) - math.log(math.pi)
    )
