"""`condition`, and a sequence that is observed item by item, against SciPy."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support import ENGINES, assert_right, mostly_later, run

import ppc

YS = [0.3, 1.9, 2.1, 0.7]
MEAN = "(defquery q [ys] (let [m (sample (normal 0 1))] (observe (normal m 1) ys) m))"
# A recursion of random depth keeps a program off vector kernels.
DEPTH = "(defm depth [] (if (sample (flip 0.5)) 0 (inc (depth))))"
WEIGHTS = [
    ("(normal 1 2)", "[0.5 3]", stats.norm.logpdf([0.5, 3], 1, 2).sum()),
    ("(mixture [1 3] [(poisson 1) (poisson 4)])", "[0 2]", np.log([0.25, 0.75] @ stats.poisson.pmf([0, 2], [[1], [4]])).sum()),
    ("(flip 0.25)", "'(true false)", math.log(0.25 * 0.75)),
    ("(poisson 2)", "[[0 1] [2]]", stats.poisson.logpmf([0, 1, 2], 2).sum()),
    ("(truncated (normal 0 1) 0 ##Inf)", "(range 1 3)", stats.halfnorm.logpdf([1, 2]).sum()),
    ("(gamma 2 1)", "[]", 0),
    ("(categorical {[1 2] 1, [3] 3})", "[1 2]", math.log(0.25)),
    ("(mvn [0 0] [[1 0.5] [0.5 1]])", "[1 2]", stats.multivariate_normal.logpdf([1, 2], cov=[[1, 0.5], [0.5, 1]])),
]  # fmt: skip


def assert_is_the_posterior(result, ys):
    evidence = stats.multivariate_normal.logpdf(ys, cov=np.eye(len(ys)) + 1)
    assert_right(result, evidence, result=sum(ys) / (len(ys) + 1))


@pytest.mark.parametrize("case", WEIGHTS, ids=lambda case: case[0])
def test_the_weight_is_that_of_the_items(case):
    dist, values, expected = case
    assert run(f"(observe {dist} {values}) 1").log_evidence == pytest.approx(expected)
    assert float(ppc.evaluate(f"(observe* {dist} {values})")) == pytest.approx(expected)


@pytest.mark.parametrize("case", mostly_later(WEIGHTS, 1))
def test_a_scalar_kernel_agrees(case):
    dist, values, expected = case
    text = f"{DEPTH} (defquery q [] (observe {dist} {values}) (depth))"
    result = run(text, opt="none", engine="native", method="importance", particles=200)
    assert result.log_evidence == pytest.approx(expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_source_is_sampled(engine):
    assert_is_the_posterior(run(MEAN, data={"ys": YS}, opt="none", engine=engine, method="importance"), YS)


def test_it_compiles_as_the_loop_does():
    looped = MEAN.replace("(observe (normal m 1) ys)", "(doseq [y ys] (observe (normal m 1) y))")
    assert ppc.compile(MEAN, data={"ys": YS}).source == ppc.compile(looped, data={"ys": YS}).source


@pytest.mark.parametrize("ys", [YS, 0.5, [YS, [1.0]], [YS, 1.0]], ids=str)
def test_it_is_solved_with_and_without_its_data(ys):
    compiled = ppc.compile(MEAN).source
    assert "observe" not in compiled
    for text in (MEAN, compiled):
        result = run(text, data={"ys": ys})
        assert result.exact
        assert_is_the_posterior(result, np.hstack(ys if isinstance(ys, list) else [ys]))


def test_a_sequence_in_some_runs_only():
    result = run("(let [two (sample (flip 0.5))] (observe (normal 0 1) (if two [1 1] 1)) (if two 1 0))")
    logs = stats.norm.logpdf(1) * np.array([2, 1])
    assert_right(result, special.logsumexp(logs, b=0.5), result=special.softmax(logs)[0])


def test_a_missing_item_is_a_located_error():
    with pytest.raises(ppc.Error, match=r"1:71: error: cannot observe nil"):
        run(MEAN, data={"ys": [1.0, None]})


def test_condition():
    result = run("(let [n (sample (uniform-discrete 0 10))] (condition (when (> n 6) n)) n)")
    assert result.exact
    assert_right(result, math.log(0.3), result=8)


def test_a_condition_that_never_holds():
    with pytest.raises(ppc.Error, match=r"1:16: error: .*the condition does not hold"):
        run("(condition (> 1 2))")


def test_a_name_of_the_users_own_wins():
    assert run("(defn condition [x] (inc x)) (defquery q [] (condition 1))")["result"].mean == 2
    assert run("(defquery q [condition] (condition 1))", data={"condition": [3, 4]})["result"].mean == 4
