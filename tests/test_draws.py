"""Joint draws, against closed forms."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from support import FALSE_ALARM_RATE, assert_near, run

import ppc

SIZE = 4_000
# Given s, which is uniform, a and b are Gaussians that the observation ties together.
TIED = """(let [s (sample (uniform-continuous 1 2)) a (sample (normal 0 s)) b (sample (normal 0 s))]
            (observe (normal (+ a b) 0.01) 3)
            {:s s :a a :b b :next (sample (normal a 0.01))})"""


def assert_follows(draws, below):
    assert stats.kstest(np.asarray(draws), below).pvalue > FALSE_ALARM_RATE


def test_quadrature_draws_what_it_had_solved_jointly():
    result = run(TIED, particles=None)
    s, a, b, following = (result.draws()[name] for name in ("s", "a", "b", "next"))
    assert result.method == "quadrature"
    grid = np.linspace(1, 2, 1001)
    mass = integrate.cumulative_trapezoid(stats.norm.pdf(3, 0, 2**0.5 * grid), initial=0)
    assert_follows(s, lambda x: np.interp(x, grid, mass / mass[-1]))
    assert_follows((a - b) / (2**0.5 * s), stats.norm.cdf)
    assert_follows(following - a, stats.norm(0, 0.01).cdf)
    assert_follows(a + b, stats.norm(3, 0.01).cdf)


def test_quadrature_draws_in_two_dimensions():
    text = "(let [[x y z] (repeatedly 3 #(sample (normal 0 1)))] (factor (* 0.5 x y)) [x y z])"
    x, y, z = run(text, method="quadrature", particles=None).draws(9_000).values()
    for draws, variance in ((x + y, 4), (x - y, 4 / 3), (z, 1)):
        assert_follows(draws, stats.norm(0, variance**0.5).cdf)
    assert len(np.unique(x)) == 9_000


@pytest.mark.parametrize(
    "options", [{"method": "quadrature", "particles": None}, {"method": "importance"}, {"method": "smc", "opt": "dynamic"}]
)  # fmt: skip
def test_kinds_and_absent_values(options):
    text = """(let [on (sample (flip 0.3)) x (sample (laplace 0 1))]
                (observe (flip (if (> x 0) 0.8 0.2)) true)
                (when on (predict :extra (* 2 x)))
                {:on on :x x :count (sample (poisson 2)) :side (if (> x 0) :right :left) :mixed (if on 1.5 "no")})"""
    draws = run(text, **options).draws()
    on, x = draws["on"], draws["x"]
    assert [draws[name].dtype for name in ("on", "x", "count", "side")] == [bool, float, np.int64, object]
    assert (draws["extra"].mask == ~on).all()
    assert (draws["extra"].compressed() == 2 * x[on]).all()
    assert draws["side"].tolist() == [":right" if each > 0 else ":left" for each in x]
    assert draws["mixed"].tolist() == [1.5 if each else '"no"' for each in on]
    for found, truth in ((on, 0.3), (x > 0, 0.8), (draws["count"], 2)):
        assert_near(draws.weights @ found.data, found.std() / SIZE**0.5, truth)


@pytest.mark.parametrize("options", [{}, {"opt": "dynamic", "method": "importance"}])
def test_answers_from_each_values_own_law_still_give_joint_draws(options):
    text = "(let [a (sample (normal 0 1)) b (sample (normal 0 1))] (observe (normal (+ a b) 1) 3) [a b])"
    a, b = run(text, **options).draws(300).values()
    assert_follows(a + b, stats.norm(2, (2 / 3) ** 0.5).cdf)
    assert_follows(a - b, stats.norm(0, 2**0.5).cdf)


def test_draws_of_a_circuit():
    result = run("(let [a (sample (flip 0.5)) b (sample (flip 0.5))] (observe (flip (if (or a b) 1 0)) true) [a b])")
    a, b = result.draws().values()
    assert result.exact
    assert (a | b).all()
    assert_near((a & b).mean(), 0.5 / SIZE**0.5, 1 / 3)


def test_seeds_limits_and_pickling():
    result = run(TIED, particles=None, only=["a"])
    one, same, other = (result.draws(5, seed) for seed in (None, 1, 2))
    assert list(one) == ["a"]
    assert one["a"].tolist() == same["a"].tolist() != other["a"].tolist()
    assert result.draws(1)["a"].shape == (1,)
    for count in (0, 2.5, 10**12):
        with pytest.raises(ppc.Error, match="number of draws"):
            result.draws(count)
    assert pickle.loads(pickle.dumps(result)) == result
