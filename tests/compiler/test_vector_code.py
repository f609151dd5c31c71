"""What kernels do to save time: their draws, their special functions, and their cheaper weights."""

import ctypes
import math

import numpy as np
import pytest
from scipy import special, stats
from support import FALSE_ALARM_RATE, Z, run

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.builder import POINTER, REAL, Builder
from ppc.compiler.llvm.generator import LAYER_AREA, layer_widths
from ppc.compiler.llvm.mathematics import routine
from ppc.compiler.llvm.services import services
from ppc.inference.engines import Engines
from ppc.runtime import ops
from ppc.runtime.distributions.special import normal_below, normal_quantile


def test_the_layers_end_at_the_top_of_the_curve():
    top = layer_widths()[-2]
    assert math.exp(-0.5 * top * top) + LAYER_AREA / top == pytest.approx(1, abs=1e-11)


def test_normal_draws_have_their_distribution_far_into_the_tails():
    fill = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(services(jit.host()).symbols["fill_normal"])
    state, draws = np.random.SeedSequence(1).generate_state(4 * jit.host().lanes, np.uint64), np.empty(2**16)
    far = []
    for _ in range(1000):
        fill(state.ctypes.data, draws.ctypes.data, len(draws))
        far.append(draws[abs(draws) > 3.5])
    far, tail = np.concatenate(far), 2 * stats.norm.sf(3.5)
    assert stats.kstest(draws, "norm").pvalue > FALSE_ALARM_RATE
    assert stats.binomtest(len(far), 1000 * len(draws), tail).pvalue > FALSE_ALARM_RATE
    edges = np.array([3.5, 3.8, 4.0, 4.1, 4.2, 4.3, 4.5, 4.8, np.inf])
    counts = np.concatenate([np.histogram(side * far, edges)[0] for side in (1, -1)])
    expected = np.tile(-np.diff(stats.norm.sf(edges)), 2) / tail * len(far)
    assert stats.chisquare(counts, expected).pvalue > FALSE_ALARM_RATE


def test_fair_coins_that_share_a_word_are_independent():
    heads = " ".join(["(sample (bernoulli 0.5))"] * 70)
    result = run(f"(+ {heads})", particles=200_000, method="importance", engine="native", opt="none")
    counts = np.array([result["result"].probabilities[str(count)] for count in range(24, 47)]) * result.particles
    chances = stats.binom.pmf(range(24, 47), 70, 0.5)
    assert stats.chisquare(counts, chances / chances.sum() * counts.sum()).pvalue > FALSE_ALARM_RATE


def computed(op, *columns):
    code, size = Builder(jit.host().lanes, routine), len(columns[0])
    padded = np.array([np.resize(column, size + 16) for column in (*columns, columns[0])], float)

    def apply(*rows):
        with code.counting(size, code.lanes) as at:
            code.store(
                code.offset(rows[-1], at), op(*(code.load(code.offset(row, at), REAL, True) for row in rows[:-1]))
            )
        return at

    code.define("apply", [(POINTER, False)] * len(padded), apply)
    library = jit.Library(code.text(), code.symbols, jit.host())
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(padded))(library.address("apply"))(
        *(row.ctypes.data for row in padded)
    )
    return padded[-1, :size]


ODD = [0.0, 0.5, 1.0, -1.0, 2.0, 1e-300, math.inf, -math.inf, math.nan]


def test_the_normal_tail_and_its_inverse_match_scipy():
    zs = np.concatenate([ODD, np.linspace(-37, 9, 5000)])
    np.testing.assert_allclose(computed(normal_below, zs), special.ndtr(zs), rtol=3e-13)
    near = np.linspace(-3, 3, 1000)
    np.testing.assert_allclose(computed(normal_below, near), special.ndtr(near), rtol=4e-15)
    chances = np.concatenate([ODD, [5e-324], np.linspace(0, 1, 2000), np.geomspace(1e-320, 0.5, 2000)])
    np.testing.assert_allclose(computed(normal_quantile, chances), special.ndtri(chances), rtol=2e-15, atol=1e-15)


@pytest.mark.parametrize("op", [ops.sin, ops.cos], ids=lambda op: op.name)
def test_waves_keep_their_digits_at_their_zeros_and_peaks(op):
    xs = np.concatenate([np.arange(-300, 300), np.arange(600_000, 600_300)]) * (math.pi / 2)
    found = computed(op, xs)
    np.testing.assert_allclose(found, op.on_arrays(xs), rtol=1e-15)
    assert (found[abs(found) > 0.5] == np.round(found[abs(found) > 0.5])).all()


def test_powers_that_are_exact_come_out_exact():
    bases, exponents = (each.ravel() for each in np.meshgrid(np.arange(-3, 40.0), np.arange(0, 9.0)))
    assert computed(ops.power, bases, exponents).tolist() == (bases**exponents).tolist()
    assert computed(ops.power, [4, 2, 10, 10, 9], [0.5, -3, -1, -3, 1.5]).tolist() == [2, 0.125, 0.1, 0.001, 27]


@pytest.mark.parametrize(("base", "same"), [("(normal 0 1)", 0.0), ("(geometric 0.5)", 1 / 3)])
def test_a_dirichlet_process_has_a_vector_kernel(base, same, monkeypatch):
    """Its draws are exchangeable, so the last two are equal as often as the first two."""
    text = f"""(defquery q []
                 (loop [process (DP 2 {base}) xs ()]
                   (if (= (count xs) 5)
                     (if (= (first xs) (second xs)) 1 0)
                     (let [x (sample (produce process))] (recur (absorb process x) (conj xs x))))))"""
    monkeypatch.setattr(Engines, "scalar", "this test is of vector kernels")
    found = run(text, method="importance", engine="native", opt="none")["result"]
    assert abs(found.mean - (1 + 2 * same) / 3) < Z * found.mcse


def test_a_map_with_random_keys_can_still_be_listed_in_a_vector_kernel(monkeypatch):
    monkeypatch.setattr(Engines, "scalar", "this test is of vector kernels")
    text = "(count (frequencies (repeatedly 2 #(sample (uniform-discrete 0 6)))))"
    found = run(text, method="importance", engine="native", opt="none")["result"]
    assert abs(found.mean - 11 / 6) < Z * found.mcse


ROWS = {"rows": [{"x": math.sin(at), "y": 0.1 + at % 7 / 8, "n": at % 5} for at in range(90)]}
WEIGHTS = [
    "(observe (gamma k (/ k m)) y) (observe (half-cauchy m) y) (observe (poisson m) n)",
    "(observe (binomial 4 (/ m (+ 1 m))) n) (observe (student-t-loc-scale k x k) (sqrt y))",
    "(observe (truncated (normal (* 60 x) k) 0 1) y)",  # in the far tail for some rows only
    "(observe (normal (if (> x 0.5) (log-gamma-fn m) (if (> y 0.5) (erf m) (sin (exp m)))) 1) y)",
]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_cheaper_weights_match_the_interpreter(weights):
    text = f"""(defquery q [rows] (let [k (sample (uniform-continuous 1.3 1.3000000000001))]
                 (doseq [{{:keys [x y n]}} rows] (let [m (exp (* k x))] {weights}))))"""
    native, plain = (
        run(text, data=ROWS, particles=200, method="importance", engine=engine, opt="none").log_evidence
        for engine in ("native", "interpreter")
    )
    assert native == pytest.approx(plain, rel=1e-11)
