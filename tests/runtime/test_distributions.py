"""Every density and sampler against SciPy, on both engines. A new family needs only a row here."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support import ENGINES, FALSE_ALARM_RATE, assert_right, draws, run

import ppc
from ppc.runtime.distributions import FAMILIES


class HalfT(stats.rv_continuous):
    def _logpdf(self, x, nu):
        return stats.t.logpdf(x, nu) + math.log(2)

    def _cdf(self, x, nu):
        return 2 * stats.t.cdf(x, nu) - 1

    def _ppf(self, level, nu):
        return stats.t.ppf((1 + level) / 2, nu)


COVARIANCE = [[2, 0.5], [0.5, 1]]
SCALAR = {
    "(normal 1 2)": stats.norm(1, 2),
    "(laplace -1 0.5)": stats.laplace(-1, 0.5),
    "(cauchy 1 3)": stats.cauchy(1, 3),
    "(half-normal 2)": stats.halfnorm(scale=2),
    "(half-cauchy 2)": stats.halfcauchy(scale=2),
    "(half-student-t 3 2)": HalfT(a=0)(3, scale=2),
    "(log-normal 0.5 0.8)": stats.lognorm(0.8, scale=math.exp(0.5)),
    "(weibull 1.5 4)": stats.weibull_min(1.5, scale=4),
    "(logistic 1 2)": stats.logistic(1, 2),
    "(student-t 3)": stats.t(3),
    "(student-t-loc-scale 0.8 1 2)": stats.t(0.8, 1, 2),
    "(gamma 2.5 4)": stats.gamma(2.5, scale=0.25),
    "(gamma 0.1 1)": stats.gamma(0.1),
    "(inverse-gamma 3 2)": stats.invgamma(3, scale=2),
    "(exponential 3)": stats.expon(scale=1 / 3),
    "(chi-squared 5)": stats.chi2(5),
    "(beta 0.5 3)": stats.beta(0.5, 3),
    "(uniform-continuous -1 3)": stats.uniform(-1, 4),
    "(truncated (normal 0 1) 8 ##Inf)": stats.truncnorm(8, math.inf),
    "(truncated (normal -100 2) 0 ##Inf)": stats.truncnorm(50, math.inf, -100, 2),
    "(truncated (normal 40 1) -0.03 0)": stats.truncnorm(-40.03, -40, 40, 1),
    "(truncated (normal 1 2) -1 2)": stats.truncnorm(-1, 0.5, 1, 2),
    "(truncated (exponential 1) -5 2)": stats.truncexpon(2),
    "(truncated (poisson 3) 1 5)": stats.rv_discrete(values=(k := range(1, 6), (p := stats.poisson.pmf(k, 3)) / p.sum())),
    "(truncated (binomial 9 0.3) 5 8)": stats.rv_discrete(values=(k := range(5, 9), (p := stats.binom.pmf(k, 9, 0.3)) / p.sum())),
    "(bernoulli 0.3)": stats.bernoulli(0.3),
    "(binomial 12 0.8)": stats.binom(12, 0.8),
    "(binomial 5000 0.3)": stats.binom(5000, 0.3),
    "(poisson 2.5)": stats.poisson(2.5),
    "(poisson 14)": stats.poisson(14),
    "(poisson 3000)": stats.poisson(3000),
    "(bernoulli-logit 0.4)": stats.bernoulli(special.expit(0.4)),
    "(binomial-logit 12 -0.7)": stats.binom(12, special.expit(-0.7)),
    "(poisson-log 1.5)": stats.poisson(math.exp(1.5)),
    "(negative-binomial-logit 2.5 -1)": stats.nbinom(2.5, special.expit(-1)),
    "(geometric 0.2)": stats.geom(0.2, loc=-1),
    "(negative-binomial 2.5 0.3)": stats.nbinom(2.5, 0.3),
    "(uniform-discrete -2 5)": stats.randint(-2, 5),
    "(discrete [1 0 3])": stats.rv_discrete(values=([0, 1, 2], [0.25, 0, 0.75])),
    "(discrete (range 1 41))": stats.rv_discrete(values=(range(40), np.arange(1, 41) / 820)),
    "(categorical {5 1, 7 3})": stats.rv_discrete(values=([5, 7], [0.25, 0.75])),
    "(beta-binomial 20 1.5 4)": stats.betabinom(20, 1.5, 4),
    "(ordered-logistic 0.3 [-1 0.5 2])": stats.rv_discrete(values=(range(4), np.diff(special.expit([-np.inf, -1.3, 0.2, 1.7, np.inf])))),
    "(ppc/least-of (truncated (exponential 1) 2 ##Inf) 3)": stats.expon(2, 1 / 3),
    "(dirac 1)": stats.rv_discrete(values=([1], [1])),
    "(categorical-crp {0 2, 1 1} 1)": stats.rv_discrete(values=([0, 1, 2], [0.5, 0.25, 0.25])),
    "(categorical-dp {1 2} (uniform-discrete 0 2) 2)": stats.rv_discrete(values=([0, 1], [0.25, 0.75])),
}  # fmt: skip
# A distribution, its SciPy twin, a number made from a draw x, and that number's distribution.
VECTOR = {
    "(mvn [1 0] [[2 0.5] [0.5 1]])": (stats.multivariate_normal([1, 0], COVARIANCE), "(esum x)", stats.norm(1, 2)),
    "(multivariate-t 4 [1 0] [[2 0.5] [0.5 1]])": (stats.multivariate_t([1, 0], COVARIANCE, 4), "(esum x)", stats.t(4, 1, 2)),
    "(dirichlet [0.5 2 3])": (stats.dirichlet([0.5, 2, 3]), "(+ (x 0) (x 2))", stats.beta(3.5, 2)),
    "(multinomial 9 [1 2 1])": (stats.multinomial(9, [0.25, 0.5, 0.25]), "(+ (x 1) (x 2))", stats.binom(9, 0.75)),
    "(wishart 3.5 [[2 0.5] [0.5 1]])": (stats.wishart(3.5, COVARIANCE), "(esum x)", stats.chi2(3.5, scale=4)),
}  # fmt: skip


def log_density(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution, "pmf") else distribution.logpdf(x)


def lisp(value):
    return str(np.asarray(value).tolist()).replace(",", "")


def test_every_family_has_a_row():
    assert {text.split()[0][1:] for text in [*SCALAR, *VECTOR]} | {"flip", "flip-logit"} == {
        family.name for family in FAMILIES
    }


@pytest.mark.parametrize("text", [*SCALAR, *VECTOR])
def test_density(text):
    distribution = SCALAR.get(text) or VECTOR[text][0]
    points = list(distribution.rvs(size=6, random_state=0)) + (
        [-30, 200] if text in SCALAR and "crp" not in text else []
    )
    printed = ppc.evaluate(f"(map (partial observe* {text}) {lisp(points[:6])[:-1]} {lisp(points[6:])[1:]})")
    found = [float(word.replace("##", "")) for word in printed[1:-1].split()]
    assert found == pytest.approx([float(log_density(distribution, x)) for x in points], rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text", SCALAR)
def test_sampler_and_density_of_a_column(text, engine):
    xs, densities = draws(f"(let [d {text} x (sample d)] [x (observe* d x)])", engine)
    assert_follows(xs, SCALAR[text])
    np.testing.assert_allclose(densities, log_density(SCALAR[text], xs), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text", VECTOR)
def test_sampler_of_vectors(text, engine):
    _, projection, distribution = VECTOR[text]
    assert_follows(draws(f"(let [x (sample {text})] [{projection}])", engine)[0], distribution)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("coin", ["(flip 0.3)", "(flip-logit (logit 0.3))"])
def test_flip(coin, engine):
    heads, densities = draws(f"(let [x (sample {coin})] [(if x 1 0) (observe* {coin} x)])", engine)
    assert_follows(heads, stats.bernoulli(0.3))
    np.testing.assert_allclose(densities, stats.bernoulli.logpmf(heads, 0.3))


@pytest.mark.parametrize("engine", ENGINES)
def test_successive_normal_draws_are_independent(engine):
    xs = draws("(repeatedly 6 #(sample (normal 0 1)))", engine)
    assert_follows(np.sum(np.square(xs), axis=0), stats.chi2(6))
    assert_follows(np.sum(xs, axis=0), stats.norm(0, 6**0.5))


def assert_follows(xs, distribution):
    levels = distribution.cdf(xs)
    if hasattr(distribution, "pmf"):  # spread each step of the CDF evenly
        levels -= distribution.pmf(xs) * np.random.default_rng(0).random(len(xs))
    assert stats.kstest(levels, "uniform").pvalue > FALSE_ALARM_RATE


@pytest.mark.parametrize(
    "zero", ["0", "(max 0 (- (sample (uniform-continuous 0 1)) (sample (uniform-continuous 1 2))))"]
)
def test_a_shape_of_zero_leaves_one_value(zero):
    points = {
        "(beta 2 z)": 1,
        "(beta z 0.5)": 0,
        "(gamma z 3)": 0,
        "(chi-squared z)": 0,
        "(negative-binomial z 0.4)": 0,
    }
    parts = [
        f"(let [d {dist}] [(sample d) (observe* d {at}) (exp (observe* d {1 - at}))])" for dist, at in points.items()
    ]
    parts.append(
        "(let [d (dirichlet [z 2 3])] [(first (sample d)) (observe* d [0 0.3 0.7]) (exp (observe* d [0.1 0.2 0.7]))])"
    )
    result = run(f"(let [z {zero}] [{' '.join(parts)}])", opt="none", particles=200)
    truths = [*(each for at in points.values() for each in (at, 0, 0)), 0, stats.beta(2, 3).logpdf(0.3), 0]
    assert [each.mean for each in result.values.values()] == pytest.approx(truths)


@pytest.mark.parametrize(
    ("shares", "point"),
    [
        ("[0.3333 0.3333 0.3333]", [1 / 3] * 3),
        ("[0.33 0.33 0.33]", [1 / 3] * 3),
        ("[0.17 0.17 0.67]", np.array([17, 17, 67]) / 101),
        ("[0.3 0.3 0.3]", None),
        ("[20 30 50]", None),
        ("[-0.01 0.5 0.51]", None),
        ("[0 0 0]", None),
    ],
)
def test_rounded_shares_count_as_their_proportions(shares, point):
    found = float(ppc.evaluate(f"(exp (observe* (dirichlet [2 3 40]) {shares}))"))
    assert found == pytest.approx(0 if point is None else stats.dirichlet([2, 3, 40]).pdf(point), rel=1e-9, abs=0)


FIELDS = {
    "(:sd (normal 1 2))": "2",
    "(:nothing (normal 1 2) :none)": ":none",
    "(:max (:dist (flip 0.2)))": "1.0",
    "(:total-weight (discrete [1 2 1/2]))": "3.5",
    "(:values (categorical [[:a 1] [:b 3]]))": "[:a :b]",
    "(:index (categorical [[:a 1] [:b 3]]))": "{:a 0, :b 1}",
    "(:weights (:dist (categorical [[:a 1] [:b 3]])))": "[1 3]",
    "(:shape (:gamma-dist (chi-squared 3)))": "1.5",
    "(:nu (:dist (student-t-loc-scale 3 0 1)))": "3",
    "((juxt :k :Lcov) (mvn [0 0] [[4 2] [2 2]]))": "[2 [[2.0 0.0] [1.0 1.0]]]",
    "((juxt :mu :dim :inv-sigma) (multivariate-t 3 [1] [[4]]))": "[[1] 1 [[0.25]]]",
    "((juxt (comp :cov :mvn-dist) (comp :nu :chi-sq-dist)) (multivariate-t 3 [1] [[4]]))": "[[[4]] 3]",
    "(map :nu (:chi-squared-dists (wishart 3 [[1 0] [0 1]])))": "(3 2)",
    "((juxt :p :L :inv-V) (wishart 3 [[4]]))": "[1 [[2.0]] [[0.25]]]",
    "(:lambda (:H (produce (DP 1 (poisson 2)))))": "2",
    "(:values (:dist (categorical-crp {0 2} 1)))": "[0 :anglican.runtime/new]",
}


@pytest.mark.parametrize("text", FIELDS)
def test_field(text):
    assert ppc.evaluate(text) == FIELDS[text]


@pytest.mark.parametrize(
    "text", ["(:Z (dirichlet [1 1]))", "(:transform-sample (mvn [0] [[1]]))", "(:rate (gamma 0 1))"]
)
def test_a_field_that_cannot_be_given_is_an_error(text):
    with pytest.raises(ppc.Error, match="cannot give the field"):
        ppc.evaluate(text)


@pytest.mark.parametrize("opt", ["auto", "none"])
def test_a_field_of_random_parameters(opt):
    assert_right(run("(:total-weight (discrete [1 (sample (gamma 2 1))]))", opt=opt, particles=2000), result=3)


def test_beta_has_no_limit_where_both_shapes_are_zero():
    with pytest.raises(ppc.Error, match="both are 0"):
        ppc.evaluate("(beta 0 0)")


@pytest.mark.parametrize(
    ("observation", "likelihood"),
    [
        ("(observe d 0.7)", lambda a, b: stats.beta.pdf(0.7, a, b)),
        ("(observe (binomial 3 (sample d)) (if (< x 1e3) 3 2))", lambda a, b: a * (a + 1) * (a + 2) / 210),
    ],
)
def test_a_beta_regression_whose_mean_rounds_to_one(observation, likelihood):
    result = run(f"""(let [x (sample (normal 0 30)) mu (/ 1 (+ 1 (exp (- x)))) d (beta (* mu 5) (* (- 1 mu) 5))]
                       {observation} {{:x x :next (sample d)}})""", opt="dynamic")  # fmt: skip
    x = np.linspace(-200, 200, 8001)
    mu = special.expit(x)
    weights = stats.norm.pdf(x, 0, 30) * likelihood(5 * mu, 5 * special.expit(-x)) * 0.05
    assert_right(result, math.log(weights.sum()), x=weights @ x / weights.sum(), next=weights @ mu / weights.sum())


@pytest.mark.parametrize("draw", ["(sample (gamma shape 1))", "(first (sample (dirichlet [shape 1])))"])
def test_moves_keep_the_mass_where_a_shape_is_zero(draw):
    text = f"(let [z (sample (normal 0 1)) shape (if (< z 0) 0.0 2.0)] (factor (- {draw})) z)"
    above = 0.25 if "gamma" in draw else stats.beta(2, 1).expect(lambda x: math.exp(-x))
    result = run(text, method="tempered", engine="native", opt="none", particles=None)
    assert_right(result, math.log((1 + above) / 2), result=stats.halfnorm.mean() * (above - 1) / (above + 1))
