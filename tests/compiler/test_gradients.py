"""Gradients of traces against finite differences."""

import ctypes
import gc
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from generated import Generator
from scipy import special, stats
from support import mostly_later

import ppc
from ppc.compiler.fitting.evidence import trace_evidence
from ppc.compiler.native.density import Density
from ppc.compiler.native.kernel import Kernel
from ppc.compiler.tracing.derivatives import RULES, STEPS, partials
from ppc.compiler.tracing.gradient import gradient
from ppc.compiler.tracing.liveness import Liveness, statements_in
from ppc.compiler.tracing.loop_optimisation import optimise_loops
from ppc.compiler.tracing.simulation import Simulation
from ppc.compiler.tracing.terms import Coordinate, Lookup, Scope
from ppc.grammar.values import vector
from ppc.runtime import ops
from ppc.runtime.delayed.machine import always, never
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Op, Special, Unknown
from ppc.runtime.stages import Unsupported

DATA = {
    "ys": np.random.default_rng(1).normal(size=70).round(2).tolist(),
    "ks": np.random.default_rng(2).integers(0, 6, size=70).tolist(),
    "groups": [np.random.default_rng(size).normal(size=size).round(2).tolist() for size in [0, 1, 60, 7, 65] * 6],
}
SIZE = 6


def traced(body):
    program = ppc.compile(f"(defquery q [ys ks groups] (let [[a b c d e f :as w] (param :w 0)] {body}))", data=DATA)
    return trace_evidence(
        program._query.body, program._context, lambda root, _: vector(Coordinate.at(root, at) for at in range(SIZE))
    )


def density(body):
    root = traced(body)
    optimise_loops(root, (), 10_000)
    gradient(root)
    return Density(root, 10_000)


def assert_matches_differences(function, points, step=1e-6):
    found = function(points, rejects=False)
    assert np.isfinite(found.log_weights).all()
    assert np.abs(found.gradients).max() > 1e-3
    for axis, change in enumerate(step * np.eye(len(points))[:, :, None]):
        difference = (function(points + change).log_weights - function(points - change).log_weights) / (2 * step)
        assert found.gradients[axis] == pytest.approx(difference, rel=1e-5, abs=1e-5), f"input {axis}"


def all_ops():
    found = [each for each in gc.get_objects() if isinstance(each, Op)]
    in_kernels = [each for each in found if isinstance(each, Special) or each in vars(ops).values()]
    return sorted({*in_kernels, *ops.C_FUNCTIONS}, key=lambda op: op.name)


def operands(op):
    if op is ops.select:
        return [[True, 0.3, 0.8], [False, 0.3, 0.8]]
    function = getattr(special, op.function) if isinstance(op, Special) else op.on_arrays
    count = getattr(function, "nin", 1)
    return [[2.5, 1.7, 0.3][-count:], [0.6, 0.4, 0.85][-count:]]


@pytest.mark.parametrize("op", [op for op in all_ops() if op not in STEPS], ids=lambda op: op.name)
def test_every_operation_has_its_derivative(op):
    assert op in RULES or isinstance(op, Special)
    for args in operands(op):
        for at, slope in enumerate(partials(op, op(*args), args)):
            if type(args[at]) is float:
                above, below = (op(*args[:at], args[at] + change, *args[at + 1 :]) for change in (1e-6, -1e-6))
                assert float(slope) == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-8)


ARMA = "(reduce (fn [m y] (observe (normal m d) y) (+ a (* b y) (* c (- y m)))) (* a b) {})"
PROGRAMS = {
    "straight": "(factor (/ (* a (exp b) (sin c)) (+ (pow d e) (sqrt f) (min a b) (max c d) (abs (- e f)))))",
    "regression": "(map (fn [x k] (observe (flip (/ 1 (+ 1 (exp (- (+ a (* b x))))))) (> k 2))) ys ks)",
    "mixture": "(map #(factor (log-sum-exp (observe* (normal a b) %) (+ (log c) (observe* (laplace d e) %)))) ys)",
    "families": """(map (fn [y k] (observe (student-t-loc-scale a b c) y) (observe (negative-binomial d e) k)
                     (observe (gamma a f) (inc k)) (observe (binomial 6 b) k) (observe (discrete w) k)) ys ks)""",
    "truncated": """(map #(observe (truncated % 0.05 ##Inf) 0.5)
                         [(normal a b) (gamma c d) (beta e f) (cauchy a f) (inverse-gamma b c) (half-normal d)])
                    (observe (truncated (poisson a) 1 4) 2) (observe (truncated (student-t c) ##-Inf (+ 1 d)) 0.5)""",
    "covariance": "(observe (mvn [a b 0] [[(+ 2 c) d 0] [d 2 e] [0 e (+ 1 f)]]) [0.3 -1 2])",
    "arma": ARMA.format("ys"),
    "kalman": """(reduce (fn [[x v] y] (observe (normal x a) y) [(sample (normal (+ x v) b)) (sample (normal (* c v) d))])
                         [(sample (normal e 1)) (sample (normal 0 f))] ys)""",
    "conjugate": "(let [r (sample (gamma a b))] (map #(observe (poisson (* c r)) %) ks))",
    "forward messages": """(let [[p q] (reduce (fn [[p q] y]
                                  [(+ (observe* (normal a 1) y) (log-sum-exp (+ p (log c)) (+ q (log d))))
                                   (+ (observe* (normal b 1) y) (log-sum-exp (+ p (log (- 1 c))) (+ q ##-Inf)))])
                                [0.0 ##-Inf] ys)] (factor (log-sum-exp p q)))""",
    "sum used later": "(factor (sin (reduce + (map #(* a (tanh (* b %))) ys))))",
    "picks": "(map (fn [y k] (observe (normal (nth w k) (nth [a b c a b (* e f)] (- 5 k))) y)) ys ks)",
    "picks by lane": "(map #(observe (normal (nth (mapv exp w) (int (* 5.9 (abs (cos (* b %)))))) c) (nth w (int (* 5.9 (abs (sin (* 9 a %))))))) ys)",
    "picks in a chain": """(reduce (fn [m k] (factor (sin m)) (* 0.5 (nth [m a (* m b) (cos m) c (* d m)] k))) e ks)""",
    "buffer": """(let [ms (mapv #(* a (sin (* b %))) ys)]
                   (map (fn [k y] (observe (normal (nth ms (* 11 k)) c) y)) ks ys) (factor (* d (nth ms 3))))""",
    "buffer that feeds itself": """(factor (peek (reduce (fn [xs y] (conj xs (sin (+ (* a (peek xs)) (* b y)
                                     (* c (nth xs (quot (count xs) 2))))))) [d e] ys)))""",
    "ragged": "(loop [x a] (factor (* b (sin x))) (if (< x (* 60 c)) (recur (+ x d (* 0.1 (sin (* e x))))) (factor x)))",
    "chains in a sum": f"(map (fn [ys] {ARMA.format('ys')}) groups)",
    "sums in a chain": """(reduce (fn [m ys] (map #(observe (normal m b) %) ys) (sin (+ a (* c m)))) d groups)""",
    "chains in a chain": f"(reduce (fn [a ys] (* e (tanh {ARMA.format('ys')}))) a groups)",
    "buffers in a chain": """(reduce (fn [m ys] (let [zs (mapv #(sin (* m %)) ys)]
                               (map #(observe (normal %1 b) %2) zs ys) (cos (+ a m (* 0.02 (reduce + 0.0 zs)))))) c groups)""",
    "ragged in a chain": """(reduce (fn [m y] (if (> (* m y) (- b 0.5))
                              (loop [x m] (factor (* c (cos x))) (if (< x 3) (recur (+ x a)) (sin x))) (* d m))) e ys)""",
    "loop in a branch": f"(when (> a 0.5) {ARMA.format('ys')}) (if (> b 0.5) (map #(factor (* c % %)) ys) (factor e))",
    "early exit": "(factor (catch :out (reduce (fn [m y] (if (> m (* 9 b)) (throw :out (* c m)) (+ m (* a y y)))) d ys)))",
    "arms not taken": """(factor (if (> a 0.5) (log (- a 0.5)) (sqrt (- 0.5 a))))
                         (map #(when (> % 0) (factor (* b (log (* c %))))) ys)
                         (reduce (fn [m y] (if (> y 0) (do (factor (sqrt (* m y))) (sqrt (* d y))) m)) e ys)""",
    "distance to itself": "(map #(factor (exp (- (sqrt (* a % %))))) (cons 0.0 ys))",
}


@pytest.mark.parametrize("name", mostly_later(PROGRAMS, 10))
def test_gradient_matches_differences(name):
    points = np.random.default_rng(3).uniform(0.15, 0.85, (SIZE, 21))
    assert_matches_differences(density(PROGRAMS[name]), points)


@pytest.mark.parametrize(
    ("name", "loops", "columns"), [("regression", 1, 0), ("mixture", 1, 0), ("picks", 1, 0), ("arma", 2, 1)]
)
def test_only_carried_state_is_taped(name, loops, columns):
    root = traced(PROGRAMS[name])
    gradient(root)
    assert sum(isinstance(each, Scope) for _, each in statements_in(root)) == loops
    assert len(Liveness(root, (), (), lambda _: True).columns) == columns


@pytest.mark.parametrize(
    ("expression", "slopes"),
    [
        ("(log-sum-exp a b)", [0.5, 0.5]),
        ("(log-sum-exp a a)", [1, 0]),
        ("(log-sum-exp (- (abs b)) 0)", [0, -0.5]),
        ("(log-sum-exp a ##-Inf)", [1, 0]),
        ("(log-sum-exp (log (* a a)) b)", [0, 1]),
        ("(log-sum-exp (log-sum-exp (log a) (log a)) b)", [0, 1]),
    ],
)
def test_log_sum_exp_at_ties_and_infinities(expression, slopes):
    assert density(f"(factor {expression})")(np.zeros((SIZE, 1))).gradients[:2, 0] == pytest.approx(slopes)


def test_a_fault_rejects_its_point_or_is_raised():
    function = density(
        "(map #(observe (normal a b) %) ys) (factor (log c)) (loop [x 0.0] (when (< x 1) (recur (+ x d))))"
    )
    points = np.ones((SIZE, 7))
    points[1, 1], points[2, 2], points[2, 3], points[3, 4], points[0, 5] = -1.0, -1.0, 0.0, 0.0, math.nan
    found = function(points)
    assert found.is_rejected.tolist() == [False, True, True, False, True, True, False]
    right = stats.norm(1, 1).logpdf(DATA["ys"]).sum()
    assert found.log_weights == pytest.approx([right, *[-math.inf] * 5, right])
    assert found.gradients[0, [0, 6]] == pytest.approx(sum(DATA["ys"]) - len(DATA["ys"]))
    with pytest.raises(ppc.Error, match=r":1:\d+: error: normal needs a positive standard deviation, but got -1.0"):
        function(points, rejects=False)


def test_inputs_by_index_and_outputs():
    root = traced("(factor (* a b))")
    first = Coordinate.at(root, 0)
    picked = Coordinate.at(root, ops.to_int(3 * first))
    root.statements[-1].log_weight += picked * picked
    gradient(root)
    points = np.random.default_rng(4).uniform(0.1, 1.9, (SIZE, 40))
    function = Density(root, 10, [picked, first > 1])
    assert_matches_differences(function, points)
    assert function(points).outputs.tolist() == [
        points[(3 * points[0]).astype(int), range(40)].tolist(),
        (points[0] > 1).tolist(),
    ]


class Shifted(Simulation):
    """Each param is its value plus an entry of `shifts`, which can change after the kernel is made."""

    def primitive(self, primitive, args):
        value = super().primitive(primitive, args)
        return value + self.inputs[int(args[0].name[1:])] if primitive.name == "param" else value


@pytest.mark.parametrize("seed", range(8))
def test_generated_programs_with_their_draws_held_still(seed):
    generator, shifts = Generator(seed), np.zeros(3)
    text = re.sub(
        r"(?<=[ \[])-?\d\.\d+", lambda number: f"(param :p{number.start() % 3} {number[0]})", generator.program()
    )
    program = ppc.compile(text, data=generator.data())
    tracer = Shifted(program._context, (never, always)[seed % 2], 100)
    tracer.site = program._query.body
    tracer.inputs = [Lookup(tracer.root, Kind.FLOAT, shifts, [at]) for at in range(len(shifts))]
    try:
        tracer.run(tracer.attempt(tracer.whole_query(program._query.body)))
    except (Unsupported, Unknown):
        pytest.skip("it cannot be a kernel")
    slopes = vector(gradient(tracer.root, tracer.inputs))
    kernel = Kernel(replace(tracer.finished(None), outcome=slopes), False, program._context)

    def run(change):
        shifts[:] = 1e-3 + change
        space = kernel._run(Layout(40), np.random.SeedSequence(seed), ctypes.c_int64(0), 64)[0]
        found = [np.array(each.data) if hasattr(each, "data") else np.full(40, each) for each in space.read(slopes)]
        return space.weights[:40].copy(), found

    weights, found = run(0.0)
    alive = weights > -math.inf
    for slope, change in zip(found, 1e-7 * np.eye(len(shifts)), strict=True):
        difference = (run(change)[0][alive] - run(-change)[0][alive]) / 2e-7
        assert slope[alive] == pytest.approx(
            difference, rel=1e-4, abs=1e-4 + 1e-7 * np.abs(weights[alive]).max(initial=0)
        )


def log_chance(x):
    return -np.logaddexp(0, -x)


YS = np.array(DATA["ys"])
SIGNS = np.where(YS > 0, 1, -1)
HOISTED = {
    "(observe (flip (/ 1 (+ 1 (exp (- (+ a (* b y))))))) (> y 0))": lambda a, b: log_chance(SIGNS * (a + b * YS)),
    "(observe (flip (- 1 (let [e (exp (* a y))] (/ e (+ e 1))))) true)": lambda a, b: log_chance(-a * YS),
    "(factor (+ 1 (log-sum-exp (- (/ y a) 2 b) (* b y))))": lambda a, b: 1 + np.logaddexp(YS / a - 2 - b, b * YS),
    "(factor (log-sum-exp (* a y) (if (> y 0) (* b y) (log (* 0 b)))))": lambda a, b: np.logaddexp(
        a * YS, np.where(YS > 0, b * YS, -np.inf)
    ),
    "(observe (poisson (exp (* 0.01 a y))) 3)": lambda a, b: stats.poisson.logpmf(3, np.exp(0.01 * a * YS)),
    "(factor (if (> y 9) (* y a (/ y (* 0 b))) (* a y)))": lambda a, b: a * YS,
}


@pytest.mark.parametrize("row", HOISTED)
def test_hoisted_weights_keep_their_values_and_gradients(row):
    """Also far out, where a chance rounds to 0 or 1, and one part of a sum vanishes."""
    function = density(f"(map (fn [y] {row}) ys)")
    points = np.zeros((SIZE, 4))
    points[:2] = [[0.7, -1.2, 40.0, 0.9], [0.3, 2.0, -3.0, 900.0]]
    expected = [HOISTED[row](a, b).sum() for a, b in points[:2].T]
    assert function(points, rejects=False).log_weights == pytest.approx(expected, rel=1e-11)
    assert_matches_differences(function, points, 1e-5)
