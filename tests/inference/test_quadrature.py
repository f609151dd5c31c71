"""Quadrature, against closed forms and SciPy."""

import math

import pytest
from scipy import integrate, stats
from support import run

import ppc


def integrated(body, **options):
    return run(body, method="quadrature", particles=None, **options)


def test_a_kink_comes_to_eight_digits():
    result = integrated("(let [x (sample (normal 0.3 1))] (observe (normal 0 (+ 1 (abs x))) 2.1) [x (> x 1)])")
    density = lambda x: stats.norm.pdf(x, 0.3) * stats.norm.pdf(2.1, 0, 1 + abs(x))
    area = lambda f, high=12: integrate.quad(f, -12, high, points=[0], epsabs=1e-13)[0]
    mass, x = area(density), result["result[0]"]
    assert (result.method, result.particles, result.exact) == ("quadrature", 0, False)
    assert result.log_evidence == pytest.approx(math.log(mass), abs=1e-9)
    assert x.mean == pytest.approx(area(lambda x: x * density(x)) / mass, abs=1e-9)
    assert result["result[1]"].probabilities["false"] == pytest.approx(area(density, 1) / mass, abs=1e-9)
    assert area(density, list(x.quantiles.values())[2]) / mass == pytest.approx(0.95, abs=1e-6)


@pytest.mark.parametrize("opt", ["dynamic", "none"])
@pytest.mark.parametrize(
    ("bounds", "is_sharp", "chance"),
    [("(if c 0 1) 3", "(and (not c) (= k 1))", 0.25), ("0 (if c 2 3)", "(not c)", 0.5)],
)
def test_random_bounds_of_a_finite_draw(bounds, is_sharp, chance, opt):
    """Only the sharp cases are refined, in batches where the bounds are constants."""
    text = f"""(let [c (sample (flip 0.5)) k (sample (uniform-discrete {bounds})) x (sample (normal 0 1))]
                 (observe (laplace x (if {is_sharp} 0.05 5)) 1.3)
                 k)"""
    density = lambda x: stats.norm.pdf(x) * (stats.laplace.pdf(1.3, x, [0.05, 5]) @ [chance, 1 - chance])
    mass = integrate.quad(density, -9, 9, points=[1.3])[0]
    assert integrated(text, opt=opt).log_evidence == pytest.approx(math.log(mass))


@pytest.mark.parametrize(
    ("weight", "mean"),
    [
        ("(observe (normal x 1e-4) 50)", 50 / (1 + 1e-8)),
        ("(observe (normal (* (- x 1.3) (+ x 1.3)) 1e-7) 0)", 0),
        ("(factor (log (+ (exp (observe* (normal -1 1) x)) (exp (observe* (normal 1.7 1e-6) x)))))",
         (-0.5 * stats.norm.pdf(1, 0, 2**0.5) + 1.7 * stats.norm.pdf(1.7)) / (stats.norm.pdf(1, 0, 2**0.5) + stats.norm.pdf(1.7))),
        ("(observe (uniform-continuous (- x 1e-6) (+ x 1e-6)) 0.77)", 0.77),
        ("(factor (if (< (abs (- x 0.77)) 1e-6) 40 0))", 0.77),
    ],
)  # fmt: skip
def test_narrow_and_distant_peaks(weight, mean):
    result = integrated(f"(let [x (sample (normal 0 1))] {weight} (min x 1e9))", opt="none")
    assert result["result"].mean == pytest.approx(mean, abs=1e-6)


@pytest.mark.parametrize(
    ("dist", "distribution"),
    [
        ("beta 0.5 0.5", stats.beta(0.5, 0.5)),
        ("gamma 0.4 2", stats.gamma(0.4, scale=0.5)),
        ("student-t 3", stats.t(3)),
        ("student-t 1.5", stats.t(1.5)),
        ("inverse-gamma 4 2", stats.invgamma(4, scale=2)),
        ("truncated (normal 0 1) 1 ##Inf", stats.truncnorm(1, math.inf)),
        ("normal 1e6 0.01", stats.norm(1e6, 0.01)),
    ],
)
@pytest.mark.parametrize("use", ["x", "(max x -1e300)"])
def test_supports_and_tails(dist, distribution, use):
    value = integrated(f"(let [x (sample ({dist}))] {use})")["result"]
    assert (value.mean, value.sd) == pytest.approx((distribution.mean(), distribution.std()), rel=1e-6, abs=1e-7)
    assert list(value.quantiles.values()) == pytest.approx(distribution.ppf([0.05, 0.5, 0.95]), abs=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "(+ 1 (sample (cauchy 0 1)))",
        "(sample (normal 0 (sample (half-cauchy 1))))",
        "(/ 1 (sample (normal 1 1)))",
        "(/ (sample (normal 1 1)) (sample (normal 1 1)))",
    ],
)
def test_a_mean_that_does_not_exist_is_not_a_number(body):
    value = integrated(body)["result"]
    assert value.mean is None or not math.isfinite(value.mean)


def test_a_bound_that_depends_on_another_variable():
    result = integrated("(let [x (sample (uniform-continuous 0 2)) y (sample (uniform-continuous 0 x))] (factor (log y)) [y (> y 1)])")  # fmt: skip
    assert result.log_evidence == pytest.approx(math.log(0.5), abs=1e-6)
    assert result["result[0]"].mean == pytest.approx(8 / 9, abs=1e-6)
    assert result["result[1]"].probabilities["true"] == pytest.approx(0.75 - 0.5 * math.log(2), abs=1e-3)  # fmt: skip


def test_three_dimensions():
    result = integrated("(let [[x y z] (repeatedly 3 (fn [] (sample (normal 0 1))))] (factor (* 0.5 x y)) (factor (* -0.5 z z)) (* x y z z))")  # fmt: skip
    assert result.log_evidence == pytest.approx(-0.5 * math.log(0.75 * 2), abs=1e-4)
    assert result["result"].mean == pytest.approx(1 / 3, abs=1e-4)


def test_finite_draws_and_draws_that_are_only_reported():
    result = integrated("""(let [wide (sample (flip 0.3)) x (sample (if wide (laplace 0 2) (uniform-continuous 1 2)))]
        [wide x (sample (poisson (abs x))) (sample (flip (if (> x 0) 0.5 0.1))) (sample (normal x 1))])""")
    assert result["result[0]"].probabilities["true"] == pytest.approx(0.3)
    assert [result[f"result[{at}]"].mean for at in (1, 2, 4)] == pytest.approx([1.05, 1.65, 1.05])
    assert result["result[3]"].probabilities["true"] == pytest.approx(0.85 * 0.5 + 0.15 * 0.1)


def test_only_a_fault_that_a_forward_run_would_meet_stops_it():
    body = "(let [x (sample (normal {} 1))] (observe (normal 0 x) 1) x)"
    assert integrated(body.format(12))["result"].mean == pytest.approx(11.92, abs=0.01)
    with pytest.raises(ppc.Error):
        integrated(body.format(1))


def test_it_gives_way_to_four_dimensions():
    with pytest.raises(ppc.Error, match="more than 3"):
        integrated("(sin (reduce + (repeatedly 4 (fn [] (sample (laplace 0 1))))))")


def test_the_error_of_an_event_across_the_axes_is_owned():
    value = integrated("(> (sample (normal 0 1)) (sample (normal 0 1)))")["result"]
    assert abs(value.probabilities["true"] - 0.5) <= 2 * value.probabilities_se["true"] < 2e-3


def ridge(slope, bend, width, more=""):
    """Its weight is a narrow ridge with heavy tails, which look harmless from a distance."""
    return f"""(let [m (sample (normal 0 10)) z (sample (normal 0 1))]
        (observe (student-t-loc-scale 30 (+ m (* {slope} z) (* {bend} z z)) {width}) 1) [m (exp z) {more}])"""


@pytest.mark.parametrize(
    ("slope", "bend", "width", "more"),
    [(0, 0, 1e-2, ""), (0, 0, 1e-6, ""), (0.01, 0, 1e-3, ""), (0, 0.02, 1e-2, ""), (0.01, 0, 1e-2, "(sin (sample (normal 0 1)))")],
)  # fmt: skip
def test_a_ridge_is_followed_into_the_outer_cells(slope, bend, width, more):
    result = integrated(ridge(slope, bend, width, more))
    spread = math.sqrt(100 + width**2 * 30 / 28)  # so narrow a noise adds only its variance
    density = lambda z: stats.norm.pdf(z) * stats.norm.pdf(1, slope * z + bend * z * z, spread)
    mass, total = (integrate.quad(lambda z, k=k: math.exp(k * z) * density(z), -12, 12)[0] for k in (0, 1))
    assert result.log_evidence == pytest.approx(math.log(mass), abs=1e-5)
    assert result["result[1]"].mean == pytest.approx(total / mass, abs=1e-5)


def test_it_gives_way_to_a_ridge_too_long_to_follow():
    assert run(ridge(1, 0, 0.01), particles=None).method != "quadrature"
