"""`ode` against SciPy's solver."""

import numpy as np
import pytest
from scipy import integrate, stats
from support import ENGINES, run
from test_gradients import density

import ppc

TIMES = [0, 0.5, 2, 2, 7]
HUNTING = "(fn [t [u v]] [(* u (- a (* b v))) (+ (sin t) (* v (- (* c u) 1)))])"


def hunting(a, b, c, start, end=7):
    def rates(t, state):
        u, v = state
        return [u * (a - b * v), np.sin(t) + v * (c * u - 1)]

    return integrate.solve_ivp(rates, (0, end), start, "DOP853", rtol=1e-12, atol=1e-12, dense_output=True).sol


def evaluated(text):
    return np.array(ppc.evaluate(f"(vec (flatten {text}))").strip("[]").split(), float)


@pytest.mark.parametrize(("options", "error"), [("", 2e-5), ("{:rtol 1e-9}", 2e-8)])
def test_the_states(options, error):
    found = evaluated(f"(let [a 1.1 b 0.4 c 0.3] (ode {HUNTING} [3 2] 0 {TIMES} {options}))")
    assert found == pytest.approx(hunting(1.1, 0.4, 0.3, [3, 2])(TIMES).T.ravel(), rel=error)


def test_a_step_that_leaves_the_domain_is_taken_again():
    assert evaluated("(ode (fn [t [y]] [(- (sqrt y))]) [1] 0 [1.9])") == pytest.approx([0.05**2], rel=1e-3)


def test_the_gradient_by_rates_start_and_times():
    def weight(a, b, c, u, v, end):
        path = hunting(a, b, c, [u, v], end)
        return path(1)[0] * path(end)[1]

    function = density(f"(let [[[u] [_ v]] (ode {HUNTING} [d e] 0 [1 f])] (factor (* u v)))")
    points = np.array([[1.1, 0.4, 0.3, 3, 2, 4], [0.5, 0.9, 0.6, 1, 2, 2]])
    for point, gradient in zip(points, function(points.T.copy(), rejects=False).gradients.T, strict=True):
        expected = [(weight(*point + step) - weight(*point - step)) / 2e-5 for step in 1e-5 * np.eye(6)]
        assert gradient == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_particle_takes_its_own_steps(engine):
    text = "(let [k (sample (uniform-continuous 0 3))] (- (ffirst (ode (fn [t [y]] [(* k y)]) [1] 0 [1])) (exp k)))"
    error = run(text, opt="none", engine=engine, method="importance", particles=200)["result"]
    assert abs(error.mean) + error.sd < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("(fn [t y] y) [k] 0 [2 1]", "times in order, from its first on, but got 1.0 after 2.0"),
        ("(fn [t y] y) [k] 0 [##Inf]", "finite times"),
        ("(fn [t y] y) [k] 0 [nil]", "a number as each of ode's times"),
        ("(fn [t y] y) [k] 0 1", "a sequence of times"),
        ("(fn [t y] y) [k] nil [1]", "its first time"),
        ("(fn [t y] y) k 0 [1]", "a vector of numbers as its start"),
        ("(fn [t y] [1 2]) [k] 0 [1]", "a vector of 1 rate,"),
        ("(fn [t [y]] y) [k] 0 [1]", "a vector of 1 rate,"),
        ("(fn [t y] y) [k] 0 [1] {:tol 1}", "its options"),
        ("(fn [t [y]] [(sqrt (- y))]) [k] 1 [2]", "cannot pass the time 1.0,"),
        ("(fn [t [y]] [(* -1e6 y)]) [k] 0 [1] {:max-steps 20}", "may be stiff"),
        pytest.param("(fn [t [y]] [(* y y)]) [k] 0 [2]", "blows up", marks=pytest.mark.thorough),
    ],
)
def test_a_fault_is_located(call, message):
    with pytest.raises(ppc.Error, match=rf"2:1: error: .*{message}"):
        run(f"(let [k (sample (uniform-continuous 1 2))]\n(ode {call}))", engine="interpreter", particles=10)


@pytest.mark.thorough
def test_a_draw_that_blows_up_is_rejected():
    result = run(
        """(let [k (sample (normal 0 0.5)) [[y]] (ode (fn [t [y]] [(* k y y)]) [1] 0 [1])]
             (observe (normal y 0.05) 1.2)
             k)""",
        particles=None,
    )
    grid = np.linspace(-0.5, 0.6, 2000)
    weights = stats.norm.pdf(grid, 0, 0.5) * stats.norm.pdf(1.2, 1 / (1 - grid), 0.05)
    assert result.reliable
    assert "blows up" in result.rejected_for
    assert result["result"].mean == pytest.approx(weights @ grid / weights.sum(), abs=2e-3)


def test_the_first_step_does_not_span_a_whole_number_of_periods():
    result = run("(ode (fn [t y] [(pow (sin (* PI t)) 2)]) [0] 0 [0 90])")
    assert result["result[1][0]"].mean == pytest.approx(45, rel=1e-4)
