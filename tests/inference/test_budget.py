"""Every run ends. The budget is made small here, so that it does so quickly."""

import json
from itertools import count
from types import SimpleNamespace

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


@pytest.mark.parametrize("engine", ENGINES)
def test_all_work_counts_toward_one_limit_unless_a_size_is_given(monkeypatch, engine):
    monkeypatch.setattr("ppc.inference.request._HARD_LIMIT", 1e5)
    model, options = ppc.compile(f"(defquery q {nested(1)})"), {"engine": engine, "seed": 1, "method": "importance"}
    with pytest.raises(ppc.Error, match=r"budget of work.*--effort") as caught:
        model.run(**options)
    assert caught.value.span
    assert model.run(effort=1e6, **options).engine == engine  # no stage remembers that it was cut short
    assert model.run(particles=200, **options).particles == 200


def test_a_kernel_is_stopped_inside_a_batch(monkeypatch):
    monkeypatch.setattr("ppc.runtime.context.MAX_ITERATIONS", 10**9)
    monkeypatch.setattr("ppc.inference.request._HARD_LIMIT", 5e8)
    with pytest.raises(ppc.Error, match="budget of work"):
        run(nested(6), engine="native", opt="none", method="importance", particles=None)


def test_long_runs_get_as_many_particles_as_fit_and_the_same_again():
    model = ppc.compile(f"(defquery q {nested(2)})")
    first, second = (model.run(effort=0.005, seed=1, method="importance") for _ in range(2))
    assert 100 < first.particles < 4_096
    assert (first.particles, first.values) == (second.particles, second.values)


def test_each_row_has_a_budget_of_its_own():
    request = Request().opened()
    request.account.limits.count(request.account.limits.max_work + 1)
    assert request.account.limits.are_passed
    assert not request.opened().account.limits.are_passed


def test_memory_is_limited_and_effort_raises_that(monkeypatch):
    def process():
        return SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=2**30 * min(next(looks), 7)))

    monkeypatch.setattr("psutil.Process", process)
    monkeypatch.setattr("ppc.runtime.limits._FIRST_LOOK", 0)
    monkeypatch.setattr("ppc.runtime.limits._WORK_BETWEEN_LOOKS", 0)
    looks = count(1)
    with pytest.raises(ppc.Error, match=r"4 GB of memory.*--effort") as caught:
        run(FIB.format(12), engine="interpreter", opt="none", method="importance", particles=200)
    assert caught.value.span
    looks = count(1)
    assert run(FIB.format(12), engine="interpreter", opt="none", method="importance", particles=200, effort=2)


def test_appending_has_the_limit_on_items(monkeypatch):
    monkeypatch.setattr("ppc.runtime.library.sequences.MAX_ITEMS", 1_000)
    with pytest.raises(ppc.Error, match="past the limit"):
        run("(count (into (vec (range 900)) (range 200)))")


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
