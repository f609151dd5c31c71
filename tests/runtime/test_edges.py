"""Densities, samplers and conjugate rules at tiny and huge arguments. A new family needs a row in `DENSITIES`."""

import math
from functools import cache
from itertools import product

import mpmath
import numpy as np
import pytest
from mpmath import log, loggamma, mpf
from scipy import stats
from scipy.special import expit
from support import ENGINES, FALSE_ALARM_RATE, assert_right, draws, run
from test_distributions import assert_follows
from test_gradients import density as with_gradient
from test_scalar import kernel_of, results

import ppc
from ppc.runtime.distributions import FAMILIES

DIGITS = 250  # enough for terms near 1e200 to cancel
SHAPES = [1e-200, 1e-8, 0.5, 1.0, 30.0, 9e4, 2e5, 1e9, 1e15]
SCALES = [1e-100, 0.3, 1e100]
CHANCES = [1e-200, 1e-12, 0.3, 1 - 1e-12]
ODDS = [-1e4, -800.0, -40.0, -0.5, 0.0, 3.0, 40.0, 800.0]
TRIALS = [1.0, 40.0, 9e4, 2e5, 1e9, 1e15]
SCORES = [-30, -1, 0, 0.5, 6, 1e4]


def around(mean, sd, *others):
    return [x for x in [*(mean + z * sd for z in SCORES), *others] if 0 < x < math.inf]


def counts_around(mean, sd):
    return {0.0, 1.0, 1e15, *(float(round(x)) for x in around(mean, sd) if x < 1e15)}


def log_beta(*shapes):
    return sum(map(loggamma, shapes)) - loggamma(sum(shapes))


def gamma(x, shape, rate):
    return shape * log(rate) - loggamma(shape) + (shape - 1) * log(x) - rate * x


def student(x, nu, loc=0, scale=1):
    return -log_beta(nu / 2, 0.5) - log(nu) / 2 - (nu + 1) / 2 * log(1 + ((x - loc) / scale) ** 2 / nu) - log(scale)


def normal(x, mean, sd):
    return -(((x - mean) / sd) ** 2) / 2 - log(sd) - log(2 * mpmath.pi) / 2


def multinomial(counts, chances):
    return loggamma(sum(counts) + 1) + sum(k * log(p) - loggamma(k + 1) for k, p in zip(counts, chances, strict=True))


def failures(x, size, chance):
    return loggamma(x + size) - loggamma(size) - loggamma(x + 1) + size * log(chance) + x * log(1 - chance)


def log_sigmoid(z):
    return -mpmath.log1p(mpmath.exp(-z))


def wishart(x, nu):
    """Of [[x 1] [1 x]], with the scale [[1 0] [0 1]]."""
    gammas = log(mpmath.pi) / 2 + loggamma(nu / 2) + loggamma((nu - 1) / 2)
    return (nu - 3) / 2 * log(x * x - 1) - x - nu * log(2) - gammas


LOCATED = [(z * scale, 0.0, scale) for z, scale in product([*SCORES, 1e100], SCALES)]
FOLDED = [(abs(x), scale) for x, _, scale in LOCATED]
# For each family: an expression in x, a, b and c, its exact value, and the arguments to try.
DENSITIES = {
    "normal": ("(observe* (normal a b) x)", normal, LOCATED),
    "laplace": ("(observe* (laplace a b) x)", lambda x, a, b: -abs(x - a) / b - log(2 * b), LOCATED),
    "cauchy": ("(observe* (cauchy a b) x)", lambda x, a, b: student(x, mpf(1), a, b), LOCATED),
    "half-normal": ("(observe* (half-normal a) x)", lambda x, a: normal(x, 0, a) + log(2), FOLDED),
    "half-cauchy": ("(observe* (half-cauchy a) x)", lambda x, a: student(x, mpf(1), 0, a) + log(2), FOLDED),
    "half-student-t": ("(observe* (half-student-t a b) x)", lambda x, nu, b: student(x, nu, 0, b) + log(2),
        [(x, nu, scale) for (x, scale), nu in product(FOLDED, SHAPES[::4])]),
    "logistic": ("(observe* (logistic a b) x)",
        lambda x, a, b: log_sigmoid((x - a) / b) + log_sigmoid((a - x) / b) - log(b), [each for each in LOCATED if each[0] < 1e5 * each[2]]),
    "log-normal": ("(observe* (log-normal a b) x)", lambda x, a, b: normal(log(x), a, b) - log(x),
        list(product([1e-300, *SCALES], [-500.0, 0.0], SCALES))),
    "weibull": ("(observe* (weibull a b) x)", lambda x, a, b: log(a / x) + a * log(x / b) - (x / b) ** a,
        [(x * b, a, b) for x, a, b in product([1e-100, 0.5, 1.0, 1e4], SHAPES[:5], SCALES)]),
    "student-t": ("(observe* (student-t a) x)", student, list(product([*SCORES, 1e200], [*SHAPES, 1e100]))),
    "student-t-loc-scale": ("(observe* (student-t-loc-scale a b c) x)", student,
        [(x, nu, loc, scale) for (x, loc, scale), nu in product(LOCATED, SHAPES[::2])]),
    "uniform-continuous": ("(observe* (uniform-continuous a b) x)", lambda x, a, b: -log(b - a),
        [(0.0, -scale, scale) for scale in SCALES]),
    "gamma": ("(observe* (gamma a b) x)", gamma,
        [(x, a, b) for a, b in product(SHAPES, SCALES) for x in around(a / b, a**0.5 / b, 1e-300, 1e100)]),
    "inverse-gamma": ("(observe* (inverse-gamma a b) x)", lambda x, a, b: gamma(1 / x, a, b) - 2 * log(x),
        [(b / x, a, b) for a, b in product(SHAPES, SCALES) for x in around(a, a**0.5, 1e-100)]),
    "chi-squared": ("(observe* (chi-squared a) x)", lambda x, a: gamma(x, a / 2, 0.5),
        [(x, a) for a in SHAPES for x in around(a, a**0.5, 1e-300)]),
    "exponential": ("(observe* (exponential a) x)", lambda x, a: gamma(x, 1, a), list(product(SCALES, SCALES))),
    "beta": ("(observe* (beta a b) x)", lambda x, a, b: (a - 1) * log(x) + (b - 1) * log(1 - x) - log_beta(a, b),
        [(x, a, b) for a, b in product(SHAPES, SHAPES)
         for x in around(a / (a + b), min(a, b) ** 0.5 / (a + b), 1e-300, 1 - 1e-16) if x < 1]),
    "poisson": ("(observe* (poisson a) x)", lambda x, a: x * log(a) - a - loggamma(x + 1),
        [(x, a) for a in [*SHAPES, 1e100] for x in counts_around(a, a**0.5)]),
    "binomial": ("(observe* (binomial a b) x)", lambda x, n, p: multinomial([x, n - x], [p, 1 - p]),
        [(x, n, p) for n, p in product(TRIALS, CHANCES)
         for x in {n, *counts_around(n * p, (n * p * (1 - p)) ** 0.5)} if x <= n]),
    "geometric": ("(observe* (geometric a) x)", lambda x, p: failures(x, 1, p),
        [(x, p) for p in CHANCES for x in counts_around(1 / p, 1 / p)]),
    "negative-binomial": ("(observe* (negative-binomial a b) x)", failures,
        [(x, r, p) for r, p in product([*SHAPES, 1e16], [*CHANCES, 1 - 4e-16])
         for x in counts_around(r * (1 - p) / p, (r * (1 - p)) ** 0.5 / p)]),
    "flip-logit": ("(observe* (flip-logit a) (pos? x))", lambda x, z: log_sigmoid(z if x else -z), list(product([0.0, 1.0], ODDS))),
    "bernoulli-logit": ("(observe* (bernoulli-logit a) (long x))", lambda x, z: log_sigmoid(z if x else -z), list(product([0.0, 1.0], ODDS))),
    "binomial-logit": ("(observe* (binomial-logit a b) x)",
        lambda x, n, z: loggamma(n + 1) - loggamma(x + 1) - loggamma(n - x + 1) + x * log_sigmoid(z) + (n - x) * log_sigmoid(-z),
        [(x, n, z) for n, z in product(TRIALS[:-1], ODDS)
         for x in {n, *counts_around(n * expit(z), (n * expit(z) * expit(-z)) ** 0.5)} if x <= n]),
    "negative-binomial-logit": ("(observe* (negative-binomial-logit a b) x)",
        lambda x, r, z: loggamma(x + r) - loggamma(r) - loggamma(x + 1) + r * log_sigmoid(z) + x * log_sigmoid(-z),
        [(x, r, z) for r, z in product(SHAPES[:-1], ODDS) for x in (0.0, 1.0, 40.0, 2e5)]),
    "poisson-log": ("(observe* (poisson-log a) x)", lambda x, z: x * z - mpmath.exp(z) - loggamma(x + 1),
        [(x, z) for z in [-1e4, -800.0, -40.0, 0.0, 3.0, 12.5, 200.0] for x in counts_around(math.exp(z), math.exp(z / 2))]),
    "beta-binomial": ("(observe* (beta-binomial a b c) x)",
        lambda x, n, a, b: multinomial([x, n - x], [1, 1]) + log_beta(x + a, n - x + b) - log_beta(a, b),
        [(x, n, a, b) for n, a, b in product(TRIALS[1:5:3], SHAPES[1::3], SHAPES[1::3]) for x in (0.0, n / 4, n)]),
    "ordered-logistic": ("(observe* (ordered-logistic a [0 b]) x)",
        lambda x, z, gap: log_sigmoid(z - gap * (x - 1)) * (x > 0) + log_sigmoid(gap * x - z) * (x < 2) + log(-mpmath.expm1(-gap)) * (x == 1),
        list(product([0.0, 1.0, 2.0], ODDS, [1e-100, 0.3, 900.0]))),
    "uniform-discrete": ("(observe* (uniform-discrete a b) x)", lambda x, a, b: -log(b - a),
        [(0.0, -n, n) for n in TRIALS]),
    "multinomial": ("(observe* (multinomial a [b (- 1 b)]) [x (- a x)])",
        lambda x, n, p: multinomial([x, n - x], [p, 1 - p]),
        [(x, n, p) for n, p in product(TRIALS, [2.0**-40, 0.25]) for x in counts_around(n * p, (n * p) ** 0.5) if x <= n]),
    "dirichlet": ("(observe* (dirichlet [a b b]) [x (/ (- 1 x) 2) (/ (- 1 x) 2)])",
        lambda x, a, b: (a - 1) * log(x) + 2 * (b - 1) * log((1 - x) / 2) - log_beta(a, b, b),
        [(x, a, b) for a, b in product(SHAPES, SHAPES[::2])
         for x in around(a / (a + 2 * b), min(a, b) ** 0.5 / (a + 2 * b), 1e-300) if x < 1]),
    "multivariate-t": ("(observe* (multivariate-t a [0 0] [[1 0] [0 1]]) [x 0])",
        lambda x, nu: -log(2 * mpmath.pi) - (nu / 2 + 1) * log(1 + x * x / nu), list(product(SCORES, SHAPES))),
    "mvn": ("(observe* (mvn [a a] [[(* b b) 0] [0 (* b b)]]) [x x])", lambda *args: 2 * normal(*args), LOCATED),
    "wishart": ("(observe* (wishart a [[1 0] [0 1]]) [[x 1] [1 x]])", wishart,
        [(x, nu) for nu in [1 + 1e-8, 30.0, 2e5, 1e13] for x in around(nu, nu**0.5) if x > 1.5]),
}  # fmt: skip
# Their densities are only ratios of given weights, or are tested with truncation.
WITHOUT_EDGES = {"flip", "bernoulli", "discrete", "categorical", "categorical-crp", "categorical-dp", "dirac", "ppc/least-of", "truncated"}  # fmt: skip


def test_every_family_has_a_row():
    assert set(DENSITIES) | WITHOUT_EDGES == {family.name for family in FAMILIES}


@cache
def exact_densities(name):
    _, exact, rows = DENSITIES[name]
    with mpmath.workdps(DIGITS):
        return np.array([float(exact(*map(mpf, row))) for row in rows])


def found_densities(name, engine):
    expression, _, rows = DENSITIES[name]
    columns = [" ".join(repr(float(each)) for each in column) for column in zip(*rows, strict=True)]
    bindings = " ".join(f"{var} (nth [{column}] i)" for var, column in zip("xabc", columns, strict=False))
    at_row = f"(let [{bindings}] {expression})"
    every_row = f"(mapv (fn [i] {at_row}) (range {len(rows)}))"
    if engine == "numbers":
        return [float(word.replace("##", "")) for word in ppc.evaluate(every_row)[1:-1].split()]
    if engine == "scalar":
        return list(results(kernel_of(f"(defquery q [] {every_row})")[0])[0])
    at, found = draws(f"(let [i (sample (uniform-discrete 0 {len(rows)}))] [i {at_row}])", engine, 20 * len(rows) + 300)
    return found[np.unique(at, return_index=True)[1]]


def quick_if(is_quick, *values):
    return pytest.param(*values, marks=[] if is_quick else [pytest.mark.thorough])


ON_KERNELS_ALWAYS = ("gamma", "beta", "negative-binomial")


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        quick_if(engine in ("numbers", "interpreter") or name in ON_KERNELS_ALWAYS, name, engine)
        for name, engine in product(DENSITIES, ["numbers", *ENGINES, "scalar"])
    ],
)
def test_density(name, engine):
    """The last digit of a parameter near 1e15 moves a density that is a few sds out by 1e-8."""
    rows, exact = DENSITIES[name][2], exact_densities(name)
    for row, found, truth in zip(rows, found_densities(name, engine), exact, strict=True):
        assert found == pytest.approx(truth, rel=1e-9, abs=1e-6 if max(row) > 1e12 else 2e-9), row


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("gamma", (1e12 + 1e6, 1e12, 1.0)),
        quick_if(False, "beta", (0.25, 1e9 + 1e4, 3e9)),
        ("negative-binomial", (3.0, 1e12, 1 - 4e-12)),
    ],
)
def test_gradient_of_a_large_density(name, row):
    expression, exact, _ = DENSITIES[name]
    function = with_gradient(f"(let [x {row[0]}] (factor {expression}))")
    found = function(np.array([*row[1:], 0, 0, 0, 0])[:, None], rejects=False).gradients[:2, 0]
    with mpmath.workdps(60):
        truth = [float(mpmath.diff(exact, row, order)) for order in ((0, 1, 0), (0, 0, 1))]
    assert found == pytest.approx(truth, rel=1e-6, abs=1e-20)


def test_a_summed_program_keeps_the_digits_of_a_large_density():
    text = """(defquery q []
                (let [size (* 1e15 (sample (uniform-continuous 1 2))) rate (if (sample (flip 0.5)) 1 2)]
                  (observe (gamma size (* rate size)) 1) size))"""
    assert "flip" not in ppc.compile(text).source
    mean_root = (2**1.5 - 1) / 1.5
    assert_right(run(text, method="importance"), math.log(0.5 * mean_root * math.sqrt(1e15 / math.tau)))


# A number made from a draw, and its distribution. At these sizes the limits are closer than any test can see.
SAMPLERS = {
    "(/ (- (sample (poisson 2e15)) 2e15) (sqrt 2e15))": stats.norm(),
    "(log (sample (gamma 0.02 1e-100)))": stats.loggamma(0.02, math.log(1e100)),
    "(/ (- (sample (poisson 1e10)) 1e10) 1e5)": stats.norm(),
    "(sample (poisson 1e-3))": stats.poisson(1e-3),
    "(/ (- (sample (binomial 2e15 0.5)) 1e15) (sqrt 5e14))": stats.norm(),
    "(sample (binomial 2e15 2e-15))": stats.poisson(4),
    "(sample (binomial 2e15 2e-14))": stats.poisson(40),
    "(- 1e15 (sample (binomial 1e15 (- 1 (pow 2 -48)))))": stats.poisson(1e15 * 2**-48),
    "(sample (negative-binomial (pow 2 52) (- 1 (pow 2 -50))))": stats.poisson(4),
    "(sample (negative-binomial 0.01 1e-9))": stats.nbinom(0.01, 1e-9),
    "(* 1e-13 (sample (geometric 1e-13)))": stats.expon(),
    "(/ (sample (uniform-discrete -2e15 2e15)) 2e15)": stats.uniform(-1, 2),
    "(/ (- (sample (gamma 1e18 1)) 1e18) 1e9)": stats.norm(),
    "(* 1e8 (- (sample (inverse-gamma 1e16 1e16)) 1))": stats.norm(),
    "(* (sqrt 8e16) (- (sample (beta 1e16 1e16)) 0.5))": stats.norm(),
    "(* 1e100 (sample (beta 2 1e100)))": stats.gamma(2),
    "(round (sample (beta 1e-200 3e-200)))": stats.bernoulli(0.25),
    "(round (first (sample (dirichlet [1e-200 2e-200 1e-200]))))": stats.bernoulli(0.25),
    "(sample (student-t 1e100))": stats.norm(),
    "(sample (student-t 0.1))": stats.t(0.1),
    "(second (sample (multinomial 1e15 [1 3e-15 0])))": stats.poisson(3),
    "(* 1e-8 (ffirst (rest (sample (wishart 1e16 [[1 0] [0 1]])))))": stats.norm(),
}


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        quick_if(engine == "interpreter" or at < 2, text, engine)
        for (at, text), engine in product(enumerate(SAMPLERS), [*ENGINES, "scalar"])
    ],
)
def test_sampler(text, engine):
    if engine == "scalar":
        xs = np.array(results(kernel_of(f"(defquery q [] {text})")[0], 3000), float)
    else:
        (xs,) = draws(f"[{text}]", engine, 10_000)
    distribution = SAMPLERS[text]
    assert_follows(xs, distribution)
    if distribution.dist.name == "norm":
        assert stats.chi2.sf(xs @ xs, len(xs)) == pytest.approx(0.5, abs=0.5 - FALSE_ALARM_RATE)


UNBOUNDED = "((fn go [] (if (sample (flip 0.5)) 0 (inc (go)))))"  # which only a scalar kernel can run natively
HUGE_COUNTS = [
    "(geometric 1e-17)",
    "(uniform-discrete 0 1e17)",
    "(truncated (geometric 1e-17) 1 ##Inf)",
    "(uniform-discrete 100000000000000001 100000000000000033)",
    "(geometric 0)",
    "(negative-binomial 2 0)",
    "(poisson 1e17)",
    "(binomial 1e17 0.5)",
    "(negative-binomial 2 1e-17)",
    "(multinomial (* 1e17 (sample (uniform-continuous 1 2))) [1 1])",
    "(truncated (poisson 1) 1e17 ##Inf)",
    "(truncated (poisson 1e17) 1 ##Inf)",
]


@pytest.mark.parametrize(
    ("dist", "options"),
    [
        quick_if(at < 2 or options == {"engine": "interpreter"}, dist, options)
        for (at, dist), options in product(
            enumerate(HUGE_COUNTS), [{"engine": "interpreter"}, {"engine": "native"}, {"method": "tempered"}]
        )
    ],
)
@pytest.mark.parametrize("more", ["", UNBOUNDED], ids=["fixed", "open-ended"])
def test_a_huge_count_is_a_located_error(dist, options, more):
    with pytest.raises(ppc.Error, match=r"(?s)<text>:1:\d+: .*the limit is 2.3e\+15"):
        run(f"[(sample {dist}) {more}]", opt="none", particles=640, **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "huge", ["(* (sample (bernoulli 0.5)) 4503599627370497 3)", "(sample (categorical {0 1, 13510798882111491 1}))"]
)
def test_a_huge_integer_that_is_no_count_stays_exact(huge, engine):
    assert_right(run(f"(mod {huge} 2)", opt="none", engine=engine, particles=640), result=0.5)


@pytest.mark.parametrize("dist", ["(geometric p)", "(negative-binomial 2 p)", "(negative-binomial 1e9 p)"])
def test_a_chance_that_underflows_to_zero_gives_no_weight(dist):
    text = f"(let [p (/ 1 (+ 1 (exp (if (sample (flip 0.5)) 800 -800))))] (observe {dist} 0) p)"
    assert_right(run(text, opt="none", particles=640), math.log(0.5), result=1)


def beta_evidence(a, b, hits, misses):
    return log_beta(a + hits, b + misses) - log_beta(a, b)


def gamma_evidence(a, b, count, exposure):
    return loggamma(a + count) - loggamma(a) + a * log(b) - (a + count) * log(b + exposure)


SIZES = [3.0, 1e6, 1e15]
PRIOR_SHAPES = [(1e-200, 1e-200), (1e-8, 2.0), (2.0, 3.0), (1e8, 3e8), (1e15, 3e15), (1e18, 2.0), (1e100, 3e100)]
# For each rule: a prior in a and b, an observation of p in n and k, and the exact evidence.
EVIDENCE = {
    "(beta a b) (binomial n p) k": lambda a, b, n, k: beta_evidence(a, b, k, n - k) + multinomial([k, n - k], [1, 1]),
    "(beta a b) (flip p) false": lambda a, b, n, k: beta_evidence(a, b, 0, 1),
    "(beta a b) (geometric p) k": lambda a, b, n, k: beta_evidence(a, b, 1, k),
    "(beta a b) (negative-binomial k p) (- n k)": lambda a, b, n, k: (
        beta_evidence(a, b, k, n - k) + multinomial([k - 1, n - k], [1, 1])
    ),
    "(dirichlet [a b]) (multinomial n p) [k (- n k)]": lambda a, b, n, k: (
        beta_evidence(a, b, k, n - k) + multinomial([k, n - k], [1, 1])
    ),
    "(gamma a b) (poisson (* n p)) k": lambda a, b, n, k: gamma_evidence(a, b, k, n) + k * log(n) - loggamma(k + 1),
    "(gamma a b) (exponential p) n": lambda a, b, n, k: gamma_evidence(a, b, 1, n),
    "(gamma a b) (gamma k p) n": lambda a, b, n, k: gamma_evidence(a, b, k, n) + (k - 1) * log(n) - loggamma(k),
    "(gamma a b) (normal 0 (/ 1 (sqrt p))) k": lambda a, b, n, k: (
        gamma_evidence(a, b, 0.5, k * k / 2) + normal(0, 0, 1)
    ),
}


@pytest.mark.parametrize("text", EVIDENCE)
def test_evidence_of_a_rule(text):
    prior, _, observation = text.partition(") ")
    for (a, b), n in product(PRIOR_SHAPES, SIZES):
        k = float(math.ceil(n / 4))
        model = ppc.compile(
            f"(defquery q [] (let [a {a} b {b} n {n} k {k} p (sample {prior}))] (observe {observation}) 0))"
        )
        found = float(model.source.split(":log-evidence")[1].split("}")[0])
        with mpmath.workdps(DIGITS):
            truth = float(EVIDENCE[text](*map(mpf, (a, b, n, k))))
        assert found == pytest.approx(truth, rel=1e-9, abs=1e-7), (a, b, n)


ZERO_SHAPES = {
    "(sample (gamma z 1))": 0,
    "(* 2 (sample (gamma z 1)))": 0,
    "(sample (chi-squared z))": 0,
    "(sample (beta z 2))": 0,
    "(sample (beta 2 z))": 1,
    "(sample (negative-binomial z 1e-6))": 0,
    "(first (sample (dirichlet [z 1])))": 0,
    "(sample (truncated (gamma z 1) 0 3))": 0,
    "(sample (truncated (beta 2 z) 0.5 1))": 1,
}


@pytest.mark.parametrize(
    ("opt", "options", "more"),
    [
        ("none", {"engine": "interpreter"}, ""),
        ("static", {"engine": "interpreter"}, ""),
        quick_if(False, "dynamic", {"engine": "native"}, ""),
        quick_if(False, "none", {"engine": "native"}, UNBOUNDED),
        quick_if(False, "none", {"method": "tempered"}, f"(factor (- {UNBOUNDED}))"),
    ],
)
def test_a_random_shape_of_zero_gives_exactly_the_point(opt, options, more):
    tests = " ".join(f"(if (= (== {draw} {at}) (== z 0)) 1 0)" for draw, at in ZERO_SHAPES.items())
    result = run(f"(let [z (if (sample (flip 0.5)) 0 2)] {more} [{tests}])", opt=opt, particles=640, **options)
    assert [each.mean for each in result.values.values()] == pytest.approx([1] * len(ZERO_SHAPES))


@pytest.mark.parametrize(
    ("prior", "observation", "chance"),
    [
        ("(gamma z 1)", "(poisson p) 0", (1 + 1 / 4) / 2),
        ("(gamma z 1)", "(poisson p) 1", 1 / 8),
        ("(beta 2 z)", "(binomial 2 p) 2", (1 + 0.3) / 2),
        ("(beta z 2)", "(binomial 2 p) 1", 0.2),
        ("(dirichlet [z 2])", "(multinomial 2 p) [0 2]", (1 + 0.3) / 2),
    ],
)
def test_a_rule_with_a_random_shape_of_zero(prior, observation, chance):
    text = f"(let [z (if (sample (flip 0.5)) 0 2) p (sample {prior})] (observe {observation}) z)"
    assert_right(run(text, opt="dynamic", engine="interpreter", method="importance"), math.log(chance))
