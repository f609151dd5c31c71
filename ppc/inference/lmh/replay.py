"""Runs a population again from the noise of its choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value, vector
from ppc.inference.lmh.addressing import Addressing
from ppc.inference.lmh.choices import Addresses, Row, Traces
from ppc.inference.lmh.reparameterisation import (
    WORK_PER_CHOICE,
    WORK_PER_DELAYED_OBSERVE,
    WORK_PER_MERGE,
    Continuous,
    Count,
    Distribution,
    Finite,
    LogGamma,
    Meter,
    Normal,
    Range,
)
from ppc.runtime import ops
from ppc.runtime.delayed.graph import Variable
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.delayed.reporting import outcome
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.distributions.discrete import (
    bernoulli,
    binomial,
    discrete,
    flip,
    poisson,
    require_drawable_range,
    uniform_discrete,
)
from ppc.runtime.distributions.multivariate import from_standard, mvn, normal_chain
from ppc.runtime.distributions.special import normal_below
from ppc.runtime.evaluator import Context, NoLiveParticles, PastLimit
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Array, Column, Indices, Population
from ppc.runtime.rejection import RejectingColumn
from ppc.runtime.values import item

FEW_OPTIONS = 24
MAX_NOISE = 37.0  # beyond this, a tail underflows
_STEPS_A_CHECK = 64


class Forced(Exception):
    """A delayed variable had to be drawn. Whether it does can depend on other particles, which no trace may."""

    def __init__(self, site: ir.Node | None) -> None:
        self.site = site


@dataclass
class Script:
    """What a run is to do. It draws the noise that `traces` lacks, and leaves there only what it used."""

    traces: Traces
    keeps_values: Array  # for each walker: a choice whose parameters change keeps its value, and not its noise
    max_steps: float = math.inf  # of any one walker
    is_forgiving: bool = False  # a fault stops only the walkers that meet it


class _Column(RejectingColumn):
    __slots__ = ()
    batch: "Replay"

    def apply(self, op: ops.Op, args: Sequence[Num]) -> Num:
        self.batch.meter.count(op, self.batch.place.size)
        return Column.apply(self, op, args)


class Replay(Addressing):
    column_type = _Column

    def __init__(
        self, context: Context, delays: Delays, generator: np.random.Generator, addresses: Addresses, script: Script
    ) -> None:
        self.size = size = len(script.keeps_values)
        super().__init__(context, Layout(size), generator, delays)
        self.addresses, self.script, self.traces = addresses, script, script.traces
        self.is_used = np.zeros(self.traces.noise.shape, bool)
        self.visits: dict[int, Indices] = {}
        self.log_ratios = np.zeros(size)  # of the new densities of kept values to their old ones
        self.is_forgiving = script.is_forgiving
        self.own_steps = np.zeros(size)
        self.was_cut = False
        self.meter = Meter()
        self.max_steps = _STEPS_A_CHECK
        self.has_ended = False

    @property
    def work(self) -> float:
        return super().work + self.meter.fixed + self.meter.growing

    def perform(self, body: ir.Node, reports: bool = False) -> Value:
        """The outcome, if it is asked for. A walker that does not get to the end is left with no weight."""
        is_alive, value = np.zeros(self.size, bool), None
        try:
            value = self.execute(body, {})
            self.has_ended = True
            value = self.run(outcome(self, value)) if reports else None
            is_alive[self.place.ids] = True
        except NoLiveParticles:
            pass
        except Error as error:
            self.fail(error)
        self.log_weights[~is_alive | self.is_faulty] = -math.inf
        self.traces.change(~self.is_used, np.nan)
        self.traces = Traces(*[table[: len(self.addresses.rows)] for table in self.traces.tables])
        return value

    def merge(self, home: Population, places: Sequence[Population], values: Sequence[Value]) -> Value:
        self.meter.fixed += WORK_PER_MERGE
        return super().merge(home, places, values)

    def observe(self, dist: Dist, value: Value) -> None:
        self.meter.fixed += WORK_PER_DELAYED_OBSERVE * self.has_delayed
        super().observe(dist, value)

    def out_of_steps(self) -> None:
        self.max_steps += _STEPS_A_CHECK
        self.own_steps[self.walkers] += _STEPS_A_CHECK
        if self.own_steps[self.walkers].min() > self.script.max_steps:
            self.was_cut = True
            raise PastLimit("this run is far longer than the others")

    # Draws.

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        is_undelayed = variable.site is self.site and variable.distribution is not None and not self.delays(self.site)
        if not (is_undelayed or self.has_ended):
            raise Forced(variable.site)
        return self.draw(dist)

    def draw(self, dist: Dist) -> Value:
        family, params = dist.family, dist.params
        if family.unlinked:
            return self.draw(family.unlinked(*params))
        if family is normal:
            return self._choice(Normal(self._stacked(params)), family, Kind.FLOAT)
        if family is mvn and params[1].is_definite is False:
            return from_standard([self.draw(Dist(normal, (0, 1))) for _ in params[0]], *params)
        if family is mvn:
            return vector(normal_chain(lambda _, each: self.draw(each), *params))
        if family is flip or family is bernoulli:
            return self._choice(Finite(self._stacked([1 - params[0], params[0]])), family, family.kind)
        if family is uniform_discrete:
            require_drawable_range(*params)
            return self._choice(Range(self._stacked(params)), family, Kind.INT)
        if family is discrete:
            return self._choice(Finite(self._stacked(params[0])), family, Kind.INT)
        if family.options:
            options, weights = family.options(*params)
            return item(vector(options), self._choice(Finite(self._stacked(weights)), family, Kind.INT))
        if family.tails and family.kind is Kind.FLOAT:
            return self._choice(Continuous(self._stacked(params), family), family, Kind.FLOAT)
        return dist.draw(self)

    def normal(self) -> Num:
        return self.draw(Dist(normal, (0.0, 1.0)))

    def uniform(self) -> Num:
        return ops.minimum(normal_below(self.normal()), 1 - 2**-53)

    def log_gamma(self, shape: Num) -> Num:
        return self._choice(LogGamma(self._stacked([shape])), None, Kind.FLOAT)

    def poisson(self, rate: Num) -> Num:
        return self._choice(Count(self._stacked([rate]), poisson), poisson, Kind.INT)

    def binomial(self, trials: Num, chance: Num) -> Num:
        return self._choice(Count(self._stacked([trials, chance]), binomial), binomial, Kind.INT)

    def _stacked(self, params: Sequence[Num]) -> Array:
        stacked = np.empty((len(params), self.place.size))
        for row, param in zip(stacked, params, strict=True):
            row[:] = param.over(self.place) if isinstance(param, Column) else param
        return stacked

    def _choice(self, distribution: Distribution, family: Family | None, kind: Kind) -> Num:
        self.meter.fixed += WORK_PER_CHOICE
        self.entries += 24 * self.place.size
        distribution.meter = self.meter
        if self.has_ended:
            values = distribution.value(self.generator.standard_normal(self.place.size))
        else:
            is_finite = isinstance(distribution, Finite) and bool(distribution.options[0] <= FEW_OPTIONS)
            values = self.choose(
                distribution, self.cells(id(family), Row(self.site, is_finite, kind is not Kind.FLOAT))
            )
        is_possible = values == values
        self.narrow(is_possible)
        return self.column(values[is_possible] > 0 if kind is Kind.BOOL else values[is_possible], kind)

    # The traces.

    def cells(self, kind: int, row: Row) -> Indices:
        """Where the choice that is being made stands in the flattened tables. It has noise there."""
        ids, key = self.place.ids, hash((self.path[0], id(self.site), kind))
        visits = self.visits_to(key)
        rows = self.addresses.find(key, visits[ids], row)
        visits[ids] += 1
        if (needed := len(self.addresses.rows)) > (have := len(self.is_used)):
            self.traces = self.traces.with_rows(max(needed, have + have // 4 + 4))
            self.is_used = np.pad(self.is_used, [(0, len(self.traces.noise) - have), (0, 0)])
        cells = rows * self.size + self.walkers
        fresh = cells[np.isnan(self.traces.noise.take(cells))]
        self.traces.noise.put(fresh, self.generator.standard_normal(len(fresh)))
        return cells

    def visits_to(self, key: int) -> Indices:
        """How often each particle has been there."""
        if key not in self.visits:
            self.visits[key] = np.zeros(self.size, np.intp)
        return self.visits[key]

    def choose(self, distribution: Distribution, cells: Indices, may_keep: bool = True) -> Array:
        """The values; NaN for a walker that cannot keep its own. Noise that was used before stays as it is."""
        traces, marks = self.traces, distribution.marks()
        is_first = ~self.is_used.take(cells) & may_keep
        self.is_used.put(cells, True)
        before = np.where(is_first, traces.log_densities.take(cells), np.nan)
        values, is_changed = traces.values.take(cells), traces.marks.take(cells) != marks
        is_kept = is_changed & self.script.keeps_values[self.walkers] & (before == before)
        if len(at := (is_changed & ~is_kept).nonzero()[0]):
            values[at] = distribution.among(at).value(traces.noise.take(cells[at]))
        after = before.copy()
        if len(at := (is_first & (is_changed | (before != before))).nonzero()[0]):
            after[at] = distribution.among(at).log_density(values[at])
        if len(at := is_kept.nonzero()[0]):
            noise, ratios = (
                distribution.among(at).noise(values[at], self.generator.random(len(at))),
                after[at] - before[at],
            )
            traces.noise.put(cells[at], noise)
            self.log_ratios[self.walkers[at]] += ratios
            values[at[~(np.isfinite(ratios) & (np.abs(noise) < MAX_NOISE))]] = np.nan
        traces.values.put(cells, values)
        traces.log_densities.put(cells, after)
        traces.marks.put(cells, marks)
        return values
