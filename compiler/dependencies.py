"""Finds a program's graphical model by running a few particles and following where each draw goes."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ppc.grammar import ir
from ppc.grammar.values import Value, seq
from ppc.runtime import shapes
from ppc.runtime.batch import Batch, Stopped
from ppc.runtime.evaluator import CALLER, Context, Env, NoLiveParticles, Steps
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.population import Array, Column, Population
from ppc.runtime.values import Closure, Primitive

_PARTICLES, _MAX_STEPS = 64, 3_000
_SAMPLES, _WEIGHTS = ("sample", "sample*"), ("observe", "factor")

Sources = dict[ir.Node, bool]  # each site that a number depends on, and whether it does so in every run


@dataclass
class Vertex:
    """All the draws, or all the observations, of one place in the program."""

    is_observed: bool
    plate: ir.Node | None  # the loop around it
    family: str = ""
    repeats: bool = False
    parents: Sources = field(default_factory=dict)


def graphical_model(body: ir.Node, context: Context) -> dict[ir.Node, Vertex]:
    machine = _Follower(context)
    with suppress(Stopped, NoLiveParticles), np.errstate(all="ignore"):
        machine.execute(body, {})
    return machine.vertices


class _Follower(Batch):
    def __init__(self, context: Context) -> None:
        super().__init__(context, Layout(_PARTICLES), np.random.default_rng(0))
        self.max_steps = _MAX_STEPS
        self.vertices: dict[ir.Node, Vertex] = {}
        self._sources: dict[int, tuple[Column, Sources]] = {}
        self._inputs: Sources = {}
        self._forks: Sources = {}
        self._plates: list[ir.Node] = []
        self._visits: Counter[tuple[ir.Node, int]] = Counter()

    def sources(self, values: Sequence[Value]) -> Sources:
        found: Sources = {}
        for leaf in shapes.leaves(seq(value for value in values if not isinstance(value, Closure))):
            for site, is_sure in self._sources.get(id(leaf), (leaf, {}))[1].items():
                found[site] = is_sure or found.get(site, False)
        return found

    def column(self, data: Array, kind: Kind, population: Population | None = None) -> Num:
        column = Column(self, population or self.place, data, kind)
        self._sources[id(column)] = (column, self._inputs)
        return column

    def numbers(self, home: Population, places: Sequence[Population], values: Sequence[Num], kind: Kind) -> Num:
        self._inputs = dict.fromkeys([*self.sources(values), *self._forks], False)
        return super().numbers(home, places, values, kind)

    @property
    def _size(self) -> int:
        return self.place.size

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        site, inputs = self.site, self.sources(args)
        self._inputs = {site: True} if primitive.name in _SAMPLES else inputs
        result = super().primitive(primitive, args)
        dist = next((arg for arg in args if hasattr(arg, "family")), None)
        if primitive.name == "factor" or (dist and primitive.name in (*_SAMPLES, *_WEIGHTS)):
            vertex = self.vertices.setdefault(
                site, Vertex(primitive.name in _WEIGHTS, self._plates[-1] if self._plates else None)
            )
            vertex.family = dist.family.name if dist else "factor"
            visits = [(site, particle) for particle in self.place.ids.tolist()]
            self._visits.update(visits)
            vertex.repeats |= any(self._visits[visit] > 1 for visit in visits)
            for parent, is_sure in {**self._forks, **inputs}.items():
                vertex.parents[parent] = (is_sure and not self._forks) or vertex.parents.get(parent, False)
        return result

    def split(self, selector: Varying, arm: Callable[[Value], Steps]) -> Steps:
        outer = self._forks
        self._forks = dict.fromkeys([*outer, *self.sources([selector])], False)
        try:
            return (yield super().split(selector, arm))
        finally:
            self._forks = outer

    def loop(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        self._plates.append(env[CALLER] or node)
        try:
            return (yield super().loop(node, env, values))
        finally:
            self._plates.pop()
