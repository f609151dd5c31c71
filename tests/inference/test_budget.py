"""Every run ends. The budget is made small here, so that it does so quickly."""

import pytest
from support import ENGINES, run

import ppc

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
