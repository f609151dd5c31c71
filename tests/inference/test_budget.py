"""Every run ends. The budget is made small here, so that it does so quickly."""

import json

import pytest
from support import ENGINES, run

import ppc
from ppc.inference.request import Request

FIB = "((fn fib [n] (if (< n 2) (sample (laplace 0 1)) (+ (fib (- n 1)) (fib (- n 2))))) {})"


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr("ppc.runtime.context.MAX_ITERATIONS", 300)


def nested(depth):
    body = "(sin (+ x (sample (laplace 0 1))))"
    for _ in range(depth):
        body = f"(loop [i 0 x x] (if (< i 250) (recur (inc i) {body}) x))"
    return f"(let [x 0.0] {body})"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text", [FIB.format(60), nested(6)], ids=["recursion", "loops"])
def test_a_run_that_would_take_years_is_refused_where_it_is(text, engine):
    with pytest.raises(ppc.Error, match=r"budget of work|has not ended") as caught:
        run(text, engine=engine, opt="none", method="importance", particles=64)
    assert caught.value.span


def test_effort_raises_the_budget():
    options = {"engine": "interpreter", "opt": "none", "method": "importance", "particles": 200}
    with pytest.raises(ppc.Error, match="--effort"):
        run(FIB.format(18), **options)
    assert run(FIB.format(18), effort=20, **options).particles == 200


def test_a_result_that_doubles_itself_is_refused():
    with pytest.raises(ppc.Error, match="past the limit"):
        run("(let [x (sample (laplace 0 1))] (nth (iterate (fn [y] [y y]) x) 60))", particles=None)


def test_a_vector_that_doubles_itself_is_refused(monkeypatch):
    monkeypatch.setattr("ppc.runtime.library.sequences.MAX_ITEMS", 1_000)
    with pytest.raises(ppc.Error, match="past the limit"):
        run("(count (nth (iterate (fn [v] (into v v)) [(sample (laplace 0 1))]) 40))")


@pytest.mark.parametrize(("limit", "engine"), [(5, "native"), (4, "interpreter")])
def test_too_many_dimensions_get_no_hamiltonian_moves(monkeypatch, limit, engine):
    monkeypatch.setattr("ppc.inference.hmc.smooth._MAX_DIMENSIONS", limit)
    text = "(let [xs (repeatedly 5 #(sample (laplace 0 1)))] (observe (laplace (reduce + xs) 1) 2) (first xs))"
    assert run(text, method="tempered", particles=64).engine == engine


def test_a_method_gets_only_what_earlier_ones_left():
    request = Request(effort=2)
    request.account.spent = 0.75 * request.budget
    assert request.allowance(0.1) == pytest.approx(0.1 * request.budget)
    assert request.allowance() == pytest.approx(0.25 * request.budget)


def test_a_run_that_stops_well_short_says_so():
    text = "(let [x (sample (laplace 0 1))] (observe (laplace x 0.01) 0) x)"
    short, full = (run(text, method="importance", particles=None, effort=effort) for effort in (1e-4, 1))
    assert "stopped well short of 4,000" in str(short)
    assert json.loads(short.to_json())["short_of"] == 4_000
    assert full.short_of is None
