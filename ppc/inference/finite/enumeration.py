"""Sums over a few finite draws by running the interpreter with one particle for each way that they can go.

It takes any program, also one whose shape differs between runs. Each round follows the known ways to their
ends, always by the first outcome, and learns of the others on the way.
"""

import math
from functools import partial

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph, Factors
from ppc.compiler.summing.obstacles import NotClosed, Obstacle
from ppc.compiler.summing.record import Record
from ppc.grammar import ir
from ppc.grammar.values import Value
from ppc.inference.finite.answers import Block, Closed
from ppc.runtime.base_batch import alternatives
from ppc.runtime.batch import Batch
from ppc.runtime.coercion import real
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.delayed.reporting import Marginal, marginal_of, outcome
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.evaluator import Context, NoLiveParticles
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Num, Unknown, Varying, kind_of
from ppc.runtime.population import Array, Column, Population
from ppc.runtime.results.outcomes import Path, fields
from ppc.runtime.values import Quotient

MAX_WAYS = 2**16
_MAX_DRAWS = 64  # on one way
_WANDERERS = 16
_BASE_STEPS, _STEPS_PER_DATUM, _MAX_ENTRIES, _MAX_REPORTED = 100_000, 50, 2**31, 2**24


class _Enumerator(Batch):
    """`ways` has a row of outcomes for each particle, with NaN from where it is still open.

    If it `wanders`, it takes open ways at random, which soon shows most programs that have too many.
    """

    def __init__(self, context: Context, delays: Delays, ways: Array, max_steps: float, wanders: bool = False) -> None:
        super().__init__(context, Layout(len(ways)), np.random.default_rng(0), delays)
        self.ways, self.max_steps, self.wanders = ways, max_steps, wanders
        self.depths, self.breadths = np.zeros(len(ways), np.intp), np.ones(len(ways))
        self.merges = False
        self.others: list[Array] = []
        self.sites: set[ir.Node] = set()

    def rate_of(self, factor: Num) -> float:
        return float(np.abs(factor.over(self.place)).max()) if isinstance(factor, Column) else super().rate_of(factor)

    def out_of_steps(self) -> None:
        raise Obstacle("following each way that it can go takes too long")

    def count_step(self) -> None:
        super().count_step()
        if self.entries > _MAX_ENTRIES:
            self.out_of_steps()

    def draw(self, dist: Dist) -> Value:
        finite = as_finite(dist, self._extent)
        if finite is None:
            raise NotClosed(self.site)
        self.sites.add(self.site)
        value = self._outcome(*finite.outcomes)
        self.weigh((finite.merged() if self.merges else finite).dist.log_density(value))
        return finite.value(value)

    def _outcome(self, first: int, *others: int) -> Num:
        ids = self.place.ids
        self.breadths[ids] *= 1 + len(others)
        fresh = ids[np.isnan(self.ways[ids, self.depths[ids]])]
        known = sum(map(len, self.others)) + len(fresh) * len(others)
        if max(self.breadths.max(), known) > MAX_WAYS or self.depths.max() == _MAX_DRAWS:
            raise _too_many()
        self.ways[fresh, self.depths[fresh]] = first
        if self.wanders:
            self.ways[fresh, self.depths[fresh]], others = self.generator.choice([first, *others], len(fresh)), ()
        siblings = np.repeat(self.ways[fresh], len(others), 0)
        siblings[np.arange(len(siblings)), np.repeat(self.depths[fresh], len(others))] = np.tile(others, len(fresh))
        self.others.append(siblings)
        data = self.ways[ids, self.depths[ids]]
        self.depths[ids] += 1
        return self.column(data != 0 if type(first) is bool else data, kind_of(first))

    def _extent(self, number: Varying) -> tuple[float, float]:
        assert isinstance(number, Column)
        return float(number.over(self.place).min()), float(number.over(self.place).max())

    def finish(self, body: ir.Node) -> Value:
        """The outcome, or None if no particle survives."""
        try:
            with np.errstate(all="ignore"):
                return self.run(outcome(self, self.execute(body, {}), partial(marginal_of, self)))
        except NoLiveParticles:
            return None
        except Unknown:
            raise NotClosed(self.site) from None


def _too_many() -> Obstacle:
    return Obstacle(f"it can go more than {MAX_WAYS:,} ways")


def enumerated(query: ir.Query, context: Context, delays: Delays, wants_map: bool = False) -> Closed:
    steps, done = _BASE_STEPS + _STEPS_PER_DATUM * context.data_size, []
    ways = np.full((1, _MAX_DRAWS + 1), math.nan)
    _Enumerator(context, delays, ways.repeat(_WANDERERS, axis=0), steps, wanders=True).finish(query.body)
    while len(ways):
        machine = _Enumerator(context, delays, ways, steps)
        machine.finish(query.body)
        done.append(ways[machine.log_weights > -math.inf])
        ways, steps = np.concatenate([ways[:0], *machine.others]), steps - machine.steps
        if len(ways) + sum(map(len, done)) > MAX_WAYS:
            raise _too_many()
    ways = np.concatenate(done)
    if not len(ways):
        raise Obstacle("no run survives it")
    machine = _Enumerator(context, delays, ways, math.inf)
    machine.merges = wants_map  # only now, when all the ways share a batch and so agree on which values are equal
    return _closed(machine, machine.finish(query.body), query.log_evidence)


def _closed(machine: _Enumerator, value: Value, log_constant: float) -> Closed:
    size, blocks = len(machine.ways), list[Block]()
    places: dict[Path, list[tuple[int, int]]] = {}

    def spread(place: Population, number: Num, dtype: type = float) -> Array:
        row: Array = np.zeros((1, size), dtype)
        row[0, place.ids] = number.over(place) if isinstance(number, Column) else number
        return row

    for path, place, each in list(fields(machine.place, value, alternatives)):
        machine.place = place
        if size * len(blocks) > _MAX_REPORTED:
            raise Obstacle("it returns too many values to list for each way that it can go")
        each = real(each) if isinstance(each, Quotient) else each
        if isinstance(each, Column):
            parts = [spread(place, each, bool if each.kind is Kind.BOOL else float)]
            each = each.kind
        else:
            parts = [spread(place, part) for part in each.parts()] if isinstance(each, Marginal) else []
        places.setdefault(path, []).append((len(blocks), 0))
        blocks.append(Block(0, spread(place, True, bool), each, parts))
    scope = np.zeros((1, 1), np.intp)
    graph = FactorGraph(np.array([size]), [Factors(scope, machine.log_weights[None])])
    record = Record(frozenset(machine.sites), machine.ledger, lambda: ["all draws"])
    return Closed(graph, [scope], blocks, places, log_constant, record, is_enumerated=True)
