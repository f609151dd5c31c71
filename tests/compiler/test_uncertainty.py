"""Formulas in solved variables have exact moments, where those exist."""

import math

import pytest
from scipy import integrate, stats
from support import assert_right, run

X, Y = "(sample (normal 2 0.5))", "(sample (normal -1 3))"


def spread(distribution, function):
    mean = distribution.expect(function)
    return mean, math.sqrt(distribution.expect(lambda x: (function(x) - mean) ** 2))


@pytest.mark.parametrize(
    ("dist", "distribution", "formula", "function"),
    [
        ("normal 2 0.5", stats.norm(2, 0.5), "(* x x x)", lambda x: x**3),
        ("normal 2 0.5", stats.norm(2, 0.5), "(* x (exp (- x)))", lambda x: x * math.exp(min(-x, 200))),
        ("gamma 5 2", stats.gamma(5, scale=0.5), "(+ (sqrt x) (/ 1 x))", lambda x: x**0.5 + 1 / x),
        ("beta 2 3", stats.beta(2, 3), "(* x (- 1 x) (exp x))", lambda x: x * (1 - x) * math.exp(x)),
        ("uniform-continuous 1 3", stats.uniform(1, 2), "(- (/ 2 x) (pow x 2.5))", lambda x: 2 / x - x**2.5),
        ("uniform-continuous -1 3", stats.uniform(-1, 4), "(pow 2 x)", lambda x: 2**x),
    ],
)
def test_functions_of_one_variable(dist, distribution, formula, function):
    result = run(f"(let [x (sample ({dist}))] {formula})")
    assert result.exact
    assert (result["result"].mean, result["result"].sd) == pytest.approx(spread(distribution, function), rel=1e-7)


def test_a_product_of_gaussians_that_an_observation_correlates():
    result = run("(let [x (sample (normal 0 1)) y (sample (normal 0 1))] (observe (normal (+ x y) 1) 3) (* x y))")
    posterior = stats.multivariate_normal([1, 1], [[2 / 3, -1 / 3], [-1 / 3, 2 / 3]])
    mean, square = (
        integrate.cubature(lambda p, k=k: p.prod(axis=1) ** k * posterior.pdf(p), [-9, -9], [11, 11]).estimate
        for k in (1, 2)
    )
    assert result.exact
    assert (result["result"].mean, result["result"].sd) == pytest.approx((mean, (square - mean**2) ** 0.5))


def test_many_factors_and_tiny_errors():
    result = run("(reduce * (repeatedly 30 (fn [] (sample (normal 1 1e-9)))))")
    assert result.exact
    assert result["result"].sd == pytest.approx(30**0.5 * 1e-9, rel=1e-12)


def test_quantiles_of_a_lognormal():
    result = run(f"(* (exp {X}) (exp (sample (normal 0 0.2))))")["result"]
    distribution = stats.lognorm(math.hypot(0.5, 0.2), scale=math.exp(2))
    assert (result.mean, result.sd) == pytest.approx((distribution.mean(), distribution.std()), rel=1e-12)
    assert list(result.quantiles.values()) == pytest.approx(distribution.ppf([0.05, 0.5, 0.95]), rel=5e-3)


@pytest.mark.parametrize(
    "formula", [f"(/ {X} {Y})", f"(/ {X} (sample (gamma 1 1)))", f"(sqrt (let [y {Y}] (* y y)))", f"(sin {X})"]
)
def test_what_has_no_closed_form_is_not_exact(formula):
    assert not run(formula).exact


@pytest.mark.parametrize("other", ["(sin (* a b c))", "(> a 1)", "(if (> a 0) (sin (* a b c)) :none)"])
def test_closed_forms_stay_beside_a_value_that_has_none(other):
    result = run(f"""(let [x (sample (normal 0.5 2)) g (sample (gamma 2 1)) [a b c] (repeatedly 3 #(sample (normal 0 1)))]
                       {{:power (exp x) :inverse (/ 1 g) :ratio (/ x g) :other {other}}})""")
    assert (result.exact, result.warnings) == (False, [])
    for name, distribution in (("power", stats.lognorm(2, scale=math.exp(0.5))), ("inverse", stats.invgamma(2))):
        assert (result[name].mean, result[name].sd, result[name].mcse) == pytest.approx(
            (distribution.mean(), distribution.std(), 0)
        )
    assert (result["ratio"].mean, result["ratio"].sd) == pytest.approx((0.5, math.inf))
    assert result["other"].ess < math.inf


@pytest.mark.parametrize("call", ["(observe (flip 0) true)", "(veto)", "((first vetoes))", "(local)"])
def test_no_closed_form_is_kept_if_code_that_is_left_may_weigh(call):
    result = run(f"""(defm veto [] (factor ##-Inf)) (def vetoes [veto])
        (defquery q [] (let [x (sample (normal 0 1)) local (fn [] (veto))] (when (< x 0) {call}) (exp x)))""")
    assert_right(result, result=2 * math.exp(0.5) * stats.norm.cdf(1))


def test_poles_that_cancel_leave_a_finite_sd():
    value = run("(let [x (sample (beta 2 2))] (/ (- (exp x) 1) x))", particles=None)["result"]
    assert (value.mean, value.sd) == pytest.approx(spread(stats.beta(2, 2), lambda x: math.expm1(x) / x))
