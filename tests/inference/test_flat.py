"""Flat priors, against least squares and the posteriors that are known for them."""

import json

import numpy as np
import pytest
from scipy import special, stats
from support import assert_near, mostly_later, run

import ppc

XS, NOISE = np.random.default_rng(0).normal(size=(2, 25))
SPREAD = "(defquery q [ys] (let [m (sample (flat)) s (sample (flat 0 ##Inf))] (observe (normal m s) ys) {:m m :s s}))"
LINE = """(defquery q [xs ys]
            (let [a (sample (flat)) b (sample (flat))]
              (doseq [[x y] (map vector xs ys)] (let [line (+ a (* b x))] (observe %s y)))
              {:a a :b b}))"""
LOGISTIC = LINE % "(flip (/ 1 (+ 1 (exp (- line)))))"


def answer(text, **options):
    return run(text, particles=None, **options)


def assert_has(result, name, mean, sd):
    assert result.reliable
    assert_near((result[name].mean - mean) / sd, result[name].mcse / sd + 1e-5, 0, name)
    assert result[name].sd == pytest.approx(sd, rel=0.1 if result.particles else 1e-4)


def assert_has_mean_and_spread(result, ys):
    """The precision follows a gamma distribution, and the mean a t."""
    shape, rate = len(ys) / 2 - 1, len(ys) * ys.var() / 2
    variance, spread = rate / (shape - 1), np.sqrt(rate) / special.poch(shape - 0.5, 0.5)
    assert_has(result, "m", ys.mean(), np.sqrt(variance / len(ys)))
    assert_has(result, "s", spread, np.sqrt(variance - spread**2))


@pytest.mark.parametrize(("centre", "scale"), [(1e-6, 1e-7), (1e9, 1), (0, 1e9)])
def test_any_scale(centre, scale):
    ys = centre + scale * NOISE
    assert_has_mean_and_spread(answer(SPREAD, data={"ys": ys}), ys)


@pytest.mark.parametrize("method", mostly_later(["tempered", "importance", "smc", "lmh"], 1))
def test_every_sampler(method):
    result = answer(SPREAD, data={"ys": 5 + NOISE}, method=method, engine="auto" if method == "lmh" else "native")
    assert_has_mean_and_spread(result, 5 + NOISE)


@pytest.mark.parametrize(("unit", "sd"), [(1, 1), (1e-6, 1e3), (1e6, 1e-3)])
def test_a_regression_is_least_squares(unit, sd):
    xs, ys = unit * XS, sd * (2 + 3 * XS + NOISE)
    result = answer(LINE % f"(normal line {sd})", data={"xs": xs, "ys": ys})
    means, covariance = np.polyfit(xs, ys, 1, cov="unscaled")
    assert result.exact
    for name, mean, variance in zip("ba", means, covariance.diagonal(), strict=True):
        assert_has(result, name, mean, sd * np.sqrt(variance))


def test_a_posterior_far_beyond_the_programs_numbers():
    result = answer("(let [m (sample (flat))] (observe (laplace (/ m 1000 1000 1000) 1) 3) m)")
    assert_has(result, "result", 3e9, np.sqrt(2) * 1e9)


@pytest.mark.parametrize(("low", "high"), [(-np.inf, 1), (-1, np.inf), (-1, 1)])
def test_bounds(low, high):
    bounds = f"{low} {high}".replace("-inf", "##-Inf").replace("inf", "##Inf")
    result = answer(f"(let [prior (flat {bounds}) m (sample prior)] (observe (normal m 1) 0) m)")
    assert_has(result, "result", stats.truncnorm.mean(low, high), stats.truncnorm.std(low, high))
    assert (json.loads(result.to_json())["log_evidence"] is None) == np.isinf(high - low)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("(sample (flat))", {}),
        ("(sample (flat 0 ##Inf)) 1", {}),
        pytest.param("(let [m (sample (flat))] (condition (> m 3)) (> m 4))", {}, marks=pytest.mark.thorough),
        (SPREAD, {"ys": NOISE[:2]}),
        pytest.param(LOGISTIC, {"xs": XS, "ys": XS > 0}, marks=pytest.mark.thorough),
    ],
)
def test_an_improper_posterior_is_unreliable(text, data):
    assert "the posterior is improper" in answer(text, data=data).warnings[0]


def test_so_is_an_infinite_sd():
    assert "may be infinite" in answer(SPREAD, data={"ys": NOISE[:4]}).warnings[0]


def test_compiled_text_keeps_the_prior():
    assert "(sample (flat))" in ppc.compile(SPREAD, data={"ys": NOISE}).source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(sample (flat 1 0))", "lower bound below its upper"),
        ("(sample (flat 0))", "takes 0 or 2 arguments"),
        ("(def x (sample (flat))) (defquery q [] x)", "belong in a query"),
    ],
)
def test_a_fault_is_located(text, message):
    with pytest.raises(ppc.Error, match=rf"1:\d+: error: .*{message}"):
        answer(text)


def test_a_name_of_the_users_own_wins():
    assert answer("(defn flat [] (normal 1 1)) (defquery q [] (sample (flat)))").log_evidence == 0


def test_a_flat_variable_that_only_some_runs_draw_is_refused():
    with pytest.raises(ppc.Error, match="odds are arbitrary"):
        answer("(let [z (sample (flip 0.5))] (observe (normal (if z (sample (flat)) 0) 1) 1.0) z)")


def test_a_rate_far_above_the_size_of_its_data():
    result = answer("(let [rate (sample (flat 0 ##Inf))] (observe (exponential rate) [1e-9 2e-9 3e-9]) rate)")
    assert result.reliable and result["result"].mean == pytest.approx(4 / 6e-9, rel=1e-4)
