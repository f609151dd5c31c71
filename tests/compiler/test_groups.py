"""Hierarchical models: each way to write one traces to a few terms, and means what the interpreter says."""

import ctypes
import re
from functools import partial

import numpy as np
import pytest
from scipy import stats

import ppc
from ppc.compiler.llvm.jit import Effort
from ppc.compiler.native.density import Density
from ppc.compiler.native.kernel import Kernel
from ppc.compiler.native.particles import trace
from ppc.compiler.tracing.gradient import gradient
from ppc.compiler.tracing.liveness import Liveness
from ppc.compiler.tracing.simulation import Simulation, trace_with
from ppc.compiler.tracing.terms import Coordinate
from ppc.grammar.values import Keyword, Map, Seq, identity
from ppc.runtime import shapes
from ppc.runtime.delayed.machine import never
from ppc.runtime.engine import Interpreter
from ppc.runtime.islands import Layout
from ppc.runtime.values import Cell

ONE_RUN = (Layout(1), np.random.SeedSequence(0), ctypes.c_int64(0))

# `(draw key mean)` stands for a group's draw.
EFFECT = "effect (mem (fn [g] (draw g mu)))"
REPORT = '{:mu mu :effect (zipmap names (map effect names)) :new (effect "unseen")}'
COLUMNS = "(map (fn [g y] (observe (normal (effect g) 1) y)) groups ys)"
LOOKUP = "(map (fn [g y] (observe (normal (get effects g) 1) y)) groups ys) effects"
GROUP = "(let [e (draw g mu)] (doseq [row members] (observe (normal e 1) (:y row))) {})"
MODELS = {
    "columns": f"(let [{EFFECT}] {COLUMNS} {REPORT})",
    "asked first": f"(let [{EFFECT} all (mapv effect names)] {COLUMNS} all)",
    "maps": f"(let [{EFFECT}] (doseq [{{:keys [g y]}} rows] (observe (normal (effect g) 1) y)) {REPORT})",
    "vectors": f"(let [{EFFECT}] (doseq [[g y] pairs] (observe (normal (effect g) 1) y)) {REPORT})",
    "down a list": f"""(let [{EFFECT}]
        (loop [left rows] (when (seq left)
          (observe (normal (effect (:g (first left))) 1) (:y (first left))) (recur (rest left))))
        (into {{}} (for [g names] [g (effect g)])))""",
    "keywords": f"""(let [{EFFECT}] (map (fn [g y] (observe (normal (effect (keyword g)) 1) y)) groups ys)
        (map (comp effect keyword) names))""",
    "integers": f"""(let [{EFFECT}] (dotimes [i (count ys)] (observe (normal (effect (nth ids i)) 1) (nth ys i)))
        (map effect (range (count names))))""",
    "pairs": f"""(let [{EFFECT} cell (mem (fn [g h] (draw [h g] 0)))]
        (map (fn [g h y] (observe (normal (+ (effect [g h]) (cell g h)) 1) y)) groups kinds ys) (cell "g1" "k1"))""",
    "crossed": f"""(let [{EFFECT} other (mem (fn [k] (draw k 0)))]
        (map (fn [g k y] (observe (flip (/ 1 (+ 1 (exp (- (+ (effect g) (other k))))))) (> y 0))) groups kinds ys)
        [(other "k0") {REPORT}])""",
    "slopes": """(let [line (mem (fn [g] {:a (draw g mu) :b [(draw [g] 0) 2]}))]
        (map (fn [g i y] (let [{a :a [b c] :b} (line g)] (observe (normal (+ a (* b y)) c) (* i 0.001)))) groups ids ys)
        (zipmap names (map line names)))""",
    "nested": f"""(let [top (mem (fn [] (draw 0 mu))) region (mem (fn [r] (draw r (top))))
                        region-of (zipmap names (map (fn [g] (subs g 0 (min 3 (count g)))) names))
                        effect (mem (fn [g] (draw [g] (region (get region-of g "none")))))] {COLUMNS} {REPORT})""",
    "missing": f"""(let [{EFFECT}] (map (fn [g n] (when n (observe (poisson (exp (effect g))) n))) groups counts)
        {REPORT})""",
    "missing keys": f"""(let [{EFFECT}] (map (fn [g y] (observe (normal (if g (effect g) 0) 1) y)) patchy ys)
        {REPORT})""",
    "zipmap": f"(let [effects (zipmap names (map (fn [g] (draw g mu)) names))] {LOOKUP})",
    "into": f"(let [effects (into {{}} (map (fn [g] [g (draw g mu)]) (distinct groups)))] {LOOKUP})",
    "assoc": f"(let [effects (reduce (fn [m g] (assoc m g (draw g mu))) {{}} names)] {LOOKUP})",
    "called": """(let [effects (zipmap (range) (map (fn [g] (draw g mu)) names))]
        (map (fn [i y] (observe (normal (effects i) 1) y)) ids ys) (vals effects))""",
    "grouped": f"(into {{}} (map (fn [[g members]] {GROUP.format('[g e]')}) (group-by :g rows)))",
    "grouped maps": f"""(let [{EFFECT}]
        [(map (fn [[g members]] (map (fn [row] (observe (normal (effect g) 1) (:y row))) members)) (group-by :g rows))
         (doseq [[g members] (group-by first pairs) [_ y] members] (observe (normal (effect g) 2) y))])""",
    "counter": """(let [effect (mem (fn [j] (draw j mu))) all (vec (vals (group-by :g rows)))]
        (loop [j 0] (when (< j (count all))
          (doseq [row (nth all j)] (observe (normal (effect j) 1) (:y row))) (recur (inc j)))) (effect 3))""",
    "endless": f"(let [effects (zipmap names (repeatedly (fn [] (draw 0 mu))))] {LOOKUP})",
    "grouped fold": f"(reduce (fn [m [g members]] {GROUP.format('(assoc m g e)')}) {{}} (group-by :g rows))",
}
RANDOM = "(fn [key mean] (sample (normal mean 0.5)))"
BY_KEY = "(fn [key mean] (+ mean (* 0.01 (get {\\1 1 \\2 2 \\3 3 \\5 5 \\8 8} (last (str key)) 11))))"


def data(groups, size):
    """The last tenth of the groups has no rows, and many have one."""
    generator = np.random.default_rng(groups)
    seen = groups - groups // 10
    ids = generator.permutation([*range(seen), *generator.integers(0, seen // 2, size - seen)]).tolist()
    names, ys = [f"g{at}" for at in range(groups)], generator.normal(size=size).tolist()
    keys = [names[at] for at in ids]
    return {
        "names": names,
        "ids": ids,
        "groups": keys,
        "ys": ys,
        "kinds": [f"k{at % 3}" for at in range(size)],
        "counts": [None if y < -1 else int(y + 1) for y in ys],
        "patchy": [None if y < -1 else key for key, y in zip(keys, ys, strict=True)],
        "rows": [{"g": key, "y": y} for key, y in zip(keys, ys, strict=True)],
        "pairs": list(zip(keys, ys, strict=True)),
    }


def program(body, draw, given, **options):
    used = {name: value for name, value in given.items() if re.search(rf"(?<![\w:-]){name}(?![\w-])", body)}
    text = f"(defquery q [{' '.join(used)}] (let [mu (sample (normal 0 1)) draw {draw}] {body}))"
    return ppc.compile(text, data=used, **{"opt": "none", **options})


class FromInputs(Simulation):
    """Each draw is the next input."""

    used = Cell()

    def draw(self, dist):
        at = self.state.get(self.used, 0)
        self.state = self.state.assoc(self.used, at + 1)
        centre, spread = dist.params if len(dist.params) == 2 else (1.0, 0.1)
        return centre + spread * Coordinate.at(self.root, at)


def traced(model):
    return trace_with(partial(FromInputs, model._context, never), model._query.body)


def result_at(machine, outcome, points):
    kernel = Kernel(machine.finished(outcome), False, machine.context, Effort.BRIEF)
    return kernel.outcome_at(points, np.random.SeedSequence(0))[1].at(0)


def log_weight_at(machine, mu):
    """Through the rewriting that a gradient brings."""
    gradient(machine.root)
    return Density(machine.root, 10_000, lanes=2)(np.array([[mu]])).log_weights[0]


def live_terms(machine, outcome):
    return len(Liveness(machine.root, list(shapes.leaves(outcome)), (), lambda _: True).terms)


@pytest.mark.parametrize("name", MODELS)
def test_the_trace_is_small(name):
    assert live_terms(*traced(program(MODELS[name], RANDOM, data(600, 1_200)))) < 400


def test_the_trace_for_a_particle_filter_is_small_too():
    model = program(MODELS["missing"], RANDOM, data(300, 3_000))
    found = trace(model._query.body, model._context, never)
    assert live_terms(found, found.outcome) < 1_000


def numbers(value, at):
    """An outcome as plain data."""
    if isinstance(value, Map):
        return [(identity(key), numbers(item, at)) for key, item in value.entries()]
    if isinstance(value, Seq):
        return [numbers(item, at) for item in value]
    return None if value is None else round(float(value.at(at) if hasattr(value, "at") else value), 9)


@pytest.mark.parametrize(("name", "groups"), [*((name, 150) for name in MODELS), ("columns", 20), ("assoc", 20)])
def test_a_kernel_agrees_with_the_interpreter(name, groups):
    """With a `draw` that depends only on its key and on mu, whose order is therefore free."""
    given, mu = data(groups, 3 * groups), 0.3
    machine, outcome = traced(program(MODELS[name], BY_KEY, given))
    found = result_at(machine, outcome, np.array([[mu]]))
    fixed = program(f"(let [mu {mu}] {MODELS[name]})", BY_KEY, given)
    expected = Interpreter(fixed._query.body, fixed._context, never).simulate(*ONE_RUN)
    assert log_weight_at(machine, mu) == pytest.approx(expected.log_scale, rel=1e-9)
    assert numbers(found, 0) == numbers(expected.outcome.at(0), 0)


def test_each_group_has_one_draw_and_its_own_gradient():
    given = data(300, 2_000)
    machine, outcome = traced(program(MODELS["columns"], RANDOM, given))
    point = np.random.default_rng(0).normal(size=(302, 1))
    assert machine.state.get(FromInputs.used) == len(point)
    result = result_at(machine, outcome, point)
    effects = np.array([each.at(0) for _, each in result.get(Keyword("effect")).entries()])
    inputs = np.abs(effects[:, None] - (point[0] + 0.5 * point[1:, 0])).argmin(1) + 1
    assert sorted(inputs) == list(range(1, 301))
    gradient(machine.root)
    found, gaps = Density(machine.root, 10_000)(point), given["ys"] - effects[given["ids"]]
    assert found.log_weights[0] == pytest.approx(stats.norm.logpdf(gaps).sum())
    assert found.gradients[inputs, 0] == pytest.approx(0.5 * np.bincount(given["ids"], gaps, 300))
    assert found.gradients[0, 0] == pytest.approx(gaps.sum())


@pytest.mark.parametrize(
    "function",
    [
        "(fn [g] (observe (normal mu 1) (count g)) mu)",
        "(fn [g] (+ mu (or (retrieve :row) 0)))",
        '(fn self [g] (if (= g "g0") mu (inc (self "g0"))))',
    ],
)
def test_a_function_whose_first_call_matters_is_not_called_early(function):
    body = f"""(let [effect (mem {function})]
        (map (fn [g y] (when (> y 0) (store :row y) (observe (normal (effect g) 1) y))) groups ys) 0)"""
    machine, _ = traced(program(body, BY_KEY, given := data(20, 60)))
    fixed = program(f"(let [mu 0.3] {body})", BY_KEY, given)
    assert log_weight_at(machine, 0.3) == pytest.approx(
        Interpreter(fixed._query.body, fixed._context, never).simulate(*ONE_RUN).log_scale
    )


@pytest.mark.parametrize("name", ["columns", "zipmap", "grouped"])
def test_the_optimiser_leaves_thousands_of_groups_as_source(name):
    draw = "(let [tau (sample (half-normal 1))] (fn [key mean] (sample (normal mean tau))))"
    model = program(MODELS[name], draw, data(2_000, 4_000), opt="auto")
    left = model._planner.optimiser.optimised.query.body
    assert live_terms(*trace_with(partial(FromInputs, model._context, never), left)) < 400


def test_long_data_is_grouped_in_order():
    given = data(30, 200)
    body = '(let [by (group-by :g rows)] [(count (by "g3")) (:y (peek (by "g3"))) (= (keys by) (distinct groups))])'
    model = program(body, RANDOM, given)
    own = [row["y"] for row in given["rows"] if row["g"] == "g3"]
    result = Interpreter(model._query.body, model._context, never).simulate(*ONE_RUN).outcome.at(0)
    assert list(result) == [len(own), own[-1], True]
