"""Kernels that average over coins, against those that toss them."""

import math

import pytest
from support import assert_agree, run

import ppc
from ppc.inference.engines import Engines
from ppc.inference.runner import Runner
from ppc.outputs.report import result_of
from ppc.runtime.delayed.machine import never

AVERAGED = {
    "a distribution": "(observe (if (sample (flip 0.3)) (laplace x 1) (normal 0 3)) 2)",
    "two arms": "(if (sample (flip 0.3)) (observe (laplace x 1) 2) (factor (- (abs x))))",
    "one arm": "(when (< x 1) (when (sample (flip 0.6)) (observe (laplace x 1) 2)))",
    "a chance of 0 or 1": "(factor (if (sample (flip (max 0.0 (min 1.0 x)))) (* -2 (abs x)) -1.0))",
    "an arm that is never taken": "(factor (if (sample (flip (if (pos? x) 0.5 0.0))) (- (sqrt x)) -1.0))",
    "a chance that is NaN elsewhere": "(factor (if (and (< 0 x 1) (sample (flip (sqrt x)))) -2.0 (- (abs x))))",
    "no weight either way": "(observe (exponential (if (sample (flip 0.5)) 1 2)) x)",
    "a long loop": "(dotimes [i 300] (observe (laplace (if (sample (flip 0.01)) 9.0 (* 0.1 x)) 5) (sin i)))",
    "constants": "(factor (if (sample (flip 0.3)) -1.0 ##-Inf))",
    "two coins": "(let [a (sample (bernoulli 0.2)) b (sample (bernoulli 0.7))] (observe (laplace (* x (+ a b)) 1) 2))",
}
TOSSED = {
    "a result": "(let [c (sample (flip 0.3))] (predict :c c) (factor (if c (- (abs x)) -1.0)))",
    "one for a whole loop": "(let [c (sample (flip 0.5))] (dotimes [i 300] (factor (* (if c -0.01 0.0) (abs (+ x (sin i)))))))",
    "a check between": "(let [c (sample (flip 0.5))] (observe (exponential (if c 1 2)) x) (observe (laplace 0 x) 1) (factor (if c -1.0 0.0)))",
    "a loop's state": "(reduce (fn [t i] (let [t (+ t (if (sample (flip 0.5)) 0.01 -0.01))] (factor (* -0.01 t t)) t)) x (range 300))",
    "a collected one": "(predict :n (nth (mapv (fn [i] (let [c (sample (flip 0.5))] (factor (if c -0.01 0.0)) c)) (range 300)) 7))",
}


@pytest.mark.parametrize("name", [*AVERAGED, *TOSSED])
def test_averaging_keeps_the_posterior_and_the_evidence(name):
    body = f"(let [x (sample (laplace 0 1))] {(AVERAGED | TOSSED)[name]} x)"
    model = ppc.compile(f"(defquery q [] {body})")
    engines = Engines(model._query, model._context, never, averages=True)
    assert engines.traced.has_averaged == (name in AVERAGED)
    expected = run(body, opt="none", method="importance", engine="interpreter")
    for islands in (None, 64):
        found = Runner(lambda *size: engines.candidates("native", *size), 1, 1).run(20_000, islands)
        assert math.isfinite(found.log_evidence)
        assert_agree(result_of(found, "q", 1, "static", {}), expected)


def test_only_an_optimised_plan_averages():
    body = "(let [x (sample (laplace 0 1)) y (sample (laplace (if (sample (flip 0.5)) x 0) 1))] (observe (laplace (* x y) 1) 2) x)"
    explained = {opt: ppc.compile(f"(defquery q [] {body})", opt=opt).explain() for opt in ("none", "static")}
    assert "averages" in explained["static"] and "averages" not in explained["none"]
