"""Warnings that come when they are due and only then, and summaries of many values."""

import math

import numpy as np
import pytest
from scipy import stats
from support import ENGINES, assert_near, run

import ppc
from ppc.inference.diagnostics import judged
from ppc.inference.runner import Runner
from ppc.runtime.results.tails import pareto_shape

PLAIN = {"opt": "none", "method": "importance"}


@pytest.mark.parametrize("shape", [-0.5, 0, 0.5, 1])
def test_pareto_shape(shape):
    numbers = np.sort(stats.genpareto(shape).rvs(5000, np.random.default_rng(0)))
    assert_near(pareto_shape(numbers, 1000), max(1, 1 + shape) / math.sqrt(1000), shape)


@pytest.mark.parametrize("numbers", [[], [1.0] * 500, [0] * 400 + [1] * 97 + [1000] * 3, 1 + 1e-16 * np.arange(500)])
def test_ties_are_no_tail(numbers):
    assert pareto_shape(np.array(numbers, float), 200) == 0


def test_weights_with_a_heavy_tail():
    text = "(let [x (sample (uniform-continuous 0 1))] (factor (* -0.85 (log x))) x)"
    results = [run(text, **PLAIN, particles=200_000, seed=seed) for seed in range(10)]
    assert sum(result.reliable for result in results) <= 1
    assert any("the weights have a heavy tail" in warning for result in results for warning in result.warnings)


@pytest.mark.parametrize(
    "text",
    [
        "(let [x (sample (normal 0 1))] (observe (normal x 0.01) 0.3) x)",
        "(let [x (sample (normal 0 1))] (observe (flip (if (> x 2) 1 0)) true) x)",
        "(let [n (sample (poisson 3))] (observe (normal n 1) 9) n)",
        "(let [x (sample (cauchy 0 1))] (observe (normal x 1) 2) x)",
        "[(exp (sample (normal 0 1))) (sample (beta 0.01 0.01)) (if (sample (flip 0.0003)) 1.0 0.0)]",
    ],
)
def test_no_false_alarm(text):
    assert [run(text, **PLAIN, seed=seed).warnings for seed in range(5)] == [[]] * 5


def test_a_value_with_a_heavy_tail_is_named():
    (warning,) = run("{:tame (sample (normal 0 1)) :wild (sample (cauchy 0 1))}", **PLAIN).warnings
    assert "mcse of wild cannot be trusted" in warning


def test_a_collapsed_early_state_is_named():
    text = """(let [start (sample (normal 0 1))]
                {:start start :end (reduce (fn [x _] (let [x (sample (normal 0 1))] (observe (normal x 0.5) 0) x))
                                           0 (range 300))})"""
    (warning,) = run(text, opt="none", method="smc", particles=8192, engine="interpreter").warnings
    assert "collapsed start" in warning
    assert "--method tempered" in warning


def test_the_costliest_observe_is_named():
    text = """(defquery q [] (let [x (sample (normal 0 1))]
                (observe (normal x 0.1) 0)
                (observe (normal x 1e-5) 0.1)
                (observe (normal 0 1e-5) 1)
                x))"""
    interpreter = ppc.compile(text)._planner.choose("none", "importance", "auto", 1000, 1)[0].engines.interpreter
    posterior = Runner(lambda *_: [interpreter], 1, 1).run(1000, None)
    (warning,) = judged(posterior, None, interpreter).warnings
    assert "(observe (normal x 1e-5) 0.1) on line 3" in warning


@pytest.mark.parametrize("engine", ENGINES)
def test_many_values_of_every_kind(engine):
    text = """(let [x (sample (normal 0 1))]
                (observe (normal x 1) 2)
                (map (fn [i] {:near (+ i x) :count (+ i (sample (poisson 2))) :above (> x 1)
                              :wide (if (sample (flip 0.5)) i 1000000)}) (range 100)))"""
    result = run(text, **PLAIN, engine=engine, particles=33_000)
    for i in range(100):
        near, count, above, wide = (result[f"result[{i}][{key}]"] for key in ("near", "count", "above", "wide"))
        assert_near(near.mean, near.mcse, i + 1)
        assert (near.sd, *near.quantiles.values()) == pytest.approx(
            [0.5**0.5, *stats.norm(i + 1, 0.5**0.5).ppf([0.05, 0.5, 0.95])], abs=0.1
        )
        assert_near(count.probabilities[str(i + 1)], count.probabilities_se[str(i + 1)], stats.poisson(2).pmf(1))
        assert_near(above.probabilities["true"], above.probabilities_se["true"], 0.5)
        assert wide.probabilities == pytest.approx({str(i): 0.5, "1000000": 0.5}, abs=0.04)


@pytest.mark.parametrize(
    "value", ["(exp (sample (normal 0.5 2)))", "(/ 1 (sample (gamma 2 1)))", "(sample (student-t 2))"]
)
def test_an_sd_that_is_infinite_or_made_by_the_tail_is_owned(value):
    for seed in range(3):
        (warning,) = run(
            f"{{:tame (sample (gamma 0.5 1)) :wild {value}}}", **PLAIN, particles=60_000, seed=seed
        ).warnings
        assert "sd and mcse of wild cannot be trusted" in warning


@pytest.mark.parametrize(
    "value",
    ["(sample (student-t 3))", "(sample (gamma 0.1 1))", "(sample (normal 0 (if (sample (flip 0.004)) 100 1)))"],
)
def test_a_long_tail_whose_sd_a_sample_can_show(value):
    assert [run(value, **PLAIN, particles=60_000, seed=seed).warnings for seed in range(3)] == [[]] * 3


@pytest.mark.parametrize("opt", ["auto", "none"])
@pytest.mark.parametrize("draw", ["(normal 3 1)", "(gamma 2 1)", "(binomial 9 0.4)"])
@pytest.mark.parametrize("unit", [1e-200, 1e-140, 1e140, 1e200])
def test_an_sd_is_right_or_owned_up_to_at_any_scale(unit, draw, opt):
    plain, scaled = (run(f"(* {each} (sample {draw}))", opt=opt) for each in (1.0, unit))
    assert scaled["result"].quantiles[0.95] / unit == pytest.approx(plain["result"].quantiles[0.95])
    if 1e-150 < unit < 1e150:
        assert scaled.reliable and scaled["result"].sd / unit == pytest.approx(plain["result"].sd)
    else:
        assert "change its unit" in scaled.warnings[-1]
