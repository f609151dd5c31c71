"""The batch interpreter: it runs any program on a whole population, and is the reference for faster engines."""

import math
from collections.abc import Callable

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.base_batch import BaseBatch
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.distributions import Dist
from ppc.runtime.evaluator import Context, NoLiveParticles, Steps, too_much_work
from ppc.runtime.islands import Layout, resample
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.population import Array, Column, Population
from ppc.runtime.values import describe, locate

NUMPY_POISSON_LIMIT = 1e11  # its test of a draw loses digits with the rate: at 2e15 the sd is 7% too large
_STEPS_BETWEEN_LOOKS = 64
_STEPS_PER_ITERATION = 15  # in all of a batch, for each iteration that one loop may take: about a minute


def bad_weight(log_weight: Num) -> Error:
    return Error(f"the log weight is {describe(log_weight)}; it must be finite, or ##-Inf").numerical()


class Stopped(Exception):
    """Work was given up before its end."""


class Batch(BaseBatch):
    """A particle whose weight falls to zero stops running.

    It raises `Stopped` after `max_steps`, unless `goes_on` then says otherwise. `on_weight` sees each change of weight.
    """

    def __init__(
        self, context: Context, layout: Layout, generator: np.random.Generator, delays: Delays = never
    ) -> None:
        super().__init__(context, layout.size, delays)
        self._step_limit = _STEPS_PER_ITERATION * context.max_iterations
        self.layout = layout
        self.generator = generator
        self.log_weights = np.zeros(layout.size)
        self.group_starts = layout.group_starts
        self.is_uneven = False  # weights have changed since resampling was last considered
        self.has_resampled = False
        self.is_wary = False  # some particles have been weighed without the others
        self.last_fatal: Error | None = None  # for the latest code that left particles without weight
        self.goes_on: Callable[[], bool] = lambda: False
        self.on_weight: Callable[[Array | float], None] | None = None

    def count_step(self) -> None:
        super().count_step()
        if self.steps > self._step_limit:
            raise too_much_work()

    def out_of_steps(self) -> None:
        if not self.goes_on():
            raise Stopped
        self.max_steps = self.steps + _STEPS_BETWEEN_LOOKS

    def sample(self, dist: Dist) -> Value:
        if self.has_delayed and not self.splits and not self.away:
            self.graph.forget()
        return super().sample(dist)

    def draw(self, dist: Dist) -> Value:
        self.consider_resampling()
        return dist.draw(self)

    def branch(self, test: Varying, node: ir.If, env: dict[ir.Var, Value]) -> Steps:
        self.consider_resampling()  # the arms may draw, and there it is too late
        return super().branch(test, node, env)

    def weigh(self, log_weight: Num) -> None:
        place = self.place
        change = log_weight.over(place) if isinstance(log_weight, Column) else log_weight
        if self.on_weight:
            self.on_weight(change)
        is_finite = math.isfinite(change.sum() if isinstance(log_weight, Column) else change)
        if not is_finite:
            ops.require(log_weight < math.inf, bad_weight, log_weight)
        self.log_weights[slice(None) if place.is_whole else place.ids] += change
        self.is_uneven = True
        self.is_wary |= bool(self.splits or self.away)
        if not is_finite:
            alive = (self.log_weights[place.ids] > -math.inf).nonzero()[0]
            if len(alive) < place.size:
                self.last_fatal = locate(self.impossible(), self.site)
                if not len(alive):
                    raise NoLiveParticles
                self.place = place.subset(alive)

    def consider_resampling(self) -> None:
        if not (self.layout.resamples and self.is_uneven) or self.splits or self.away:
            return
        self.is_uneven = False
        ancestors = resample(self.log_weights, self.layout, self.generator, self.is_wary)
        if ancestors is not None:
            everyone = Population.whole(self.layout.size)
            self.place.generation.later = (everyone.generation, ancestors)
            alive = (self.log_weights > -math.inf).nonzero()[0]
            self.place = everyone if len(alive) == everyone.size else everyone.subset(alive)
            self.group_starts = ancestors.searchsorted(self.group_starts)
            self.has_resampled = True

    # Standard draws. A size of None makes NumPy return a Python number.

    def uniform(self) -> Num:
        return self._drawn(self.generator.random(self._size), Kind.FLOAT, 1)

    def normal(self) -> Num:
        return self._drawn(self.generator.standard_normal(self._size), Kind.FLOAT, 4)

    def log_gamma(self, shape: Num) -> Num:
        larger = self._drawn(self.generator.standard_gamma(self._entries(shape + 1), self._size), Kind.FLOAT, 12)
        return ops.log(larger) + ops.log(1 - self.uniform()) / shape

    def poisson(self, rate: Num) -> Num:
        count = self._drawn(self.generator.poisson(self._entries(rate), self._size), Kind.INT, 20)
        if np.max(self._entries(rate)) < NUMPY_POISSON_LIMIT:
            return count
        z = self.normal()  # the Cornish-Fisher expansion, whose error in probability is below 1 / rate
        large = ops.to_int(rate + ops.sqrt(rate) * z + (z * z + 2) / 6)
        return ops.where(rate < NUMPY_POISSON_LIMIT, count, large)

    def binomial(self, trials: Num, chance: Num) -> Num:
        counts = np.asarray(self._entries(trials), np.int64)
        return self._drawn(self.generator.binomial(counts, self._entries(chance), self._size), Kind.INT, 20)

    @property
    def _size(self) -> int | None:
        return self.place.size if self.place.size > 1 else None

    def _entries(self, number: Num) -> Array | float:
        if isinstance(number, Column):
            return number.over(self.place) if self._size else float(number.at(0))
        return float(number)

    def _drawn(self, data: Array | float, kind: Kind, effort: int) -> Num:
        self.charge(effort - 1)
        return self.column(data.astype(float, copy=False), kind) if isinstance(data, np.ndarray) else data
