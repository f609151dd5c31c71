"""Defensive importance sampling (Hesterberg, 1995): rare outcomes are drawn more often, and weighed to match."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ppc.grammar import ir
from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.family import Tails
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.evaluator import Context
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Column
from ppc.runtime.rejection import Rejecting
from ppc.runtime.survey import FEW_OUTCOMES, is_a_count
from ppc.runtime.values import item

_LOG_NEGLIGIBLE = -700.0
_LEAST_TAIL = 1e-15
_WIDE_DRAWS, _MOST_SHARE = 1.5, 0.5  # in a run, and of the particles at one draw


@dataclass(frozen=True)
class Widening:
    """Which draws are widened: those at the sites that have `visits`, or all if it `is_thorough`.

    A run has only a wide draw or two, so its weight stays moderate. Runs rarer than `least_chance` get no weight.
    """

    visits: Mapping[ir.Node, int]
    is_thorough: bool
    least_chance: float = 0.0

    def batch(self, context: Context, layout: Layout, generator: np.random.Generator, delays: Delays) -> "WideBatch":
        return WideBatch(context, layout, generator, delays, self)


class WideBatch(Rejecting):
    """A fault in the far tails is no fault of the program's, so it only rejects the particle."""

    def __init__(
        self, context: Context, layout: Layout, generator: np.random.Generator, delays: Delays, widening: Widening
    ) -> None:
        super().__init__(context, layout, generator, delays)
        self._widening = widening
        self._visits: Counter[ir.Node] = Counter()
        self._corrections = np.zeros(layout.size)

    def draw(self, dist: Dist) -> Value:
        if not self._widening.is_thorough and self.site not in self._widening.visits:
            return dist.draw(self)
        if (finite := as_finite(dist)) and len(outcomes := finite.outcomes) <= FEW_OUTCOMES:
            wide = item(vector(outcomes), ops.to_int(self.uniform() * len(outcomes)))
            return finite.value(self._mixed(finite.dist, wide, lambda _: 1 / len(outcomes)))
        if dist.kind is Kind.FLOAT and dist.family.tails:
            return self._from_the_tails(dist.family.tails, dist)
        if not is_a_count(dist):
            return dist.draw(self)
        scale = 1.0 + abs(dist.draw(self))  # a wide count passes k with the chance scale / (scale + k)
        wide = ops.to_int(ops.minimum(scale / (1 - self.uniform()) - scale, ops.INT_LIMIT / 4))
        return self._mixed(dist, wide, lambda k: ops.where(k >= 0, scale / ((scale + k) * (scale + k + 1)), 0.0))

    def _from_the_tails(self, tails: Tails, dist: Dist) -> Num:
        """A wide draw has a tail whose log is uniform."""
        share = self._next_share()
        uniform = ops.clamp(self.uniform(), _LEAST_TAIL, 1 - _LEAST_TAIL)
        level = ops.where(self.uniform() < share, ops.exp(math.log(_LEAST_TAIL) * uniform), uniform)
        self._correct(-ops.log(1 - share + share / (-math.log(_LEAST_TAIL) * level)))
        below, above = (inverse(0.5 * level, *dist.params) for inverse in (tails.from_below, tails.from_above))
        return ops.where(self.uniform() < 0.5, below, above)

    def _next_share(self) -> float:
        """Sites have equal shares, which their visits divide."""
        self._visits[self.site] += 1
        expected = self._widening.visits
        sites = max(len(expected), len(self._visits))
        visits = max(expected.get(self.site, 1), self._visits[self.site])
        return min(_MOST_SHARE, _WIDE_DRAWS / (sites * visits))

    def _mixed(self, dist: Dist, wide: Num, chance_if_wide: Callable[[Num], Num]) -> Num:
        share = self._next_share()
        drawn = ops.where(self.uniform() < share, wide, dist.draw(self))
        log_chance = dist.log_density(drawn)
        log_weight = log_chance - ops.log((1 - share) * ops.exp(log_chance) + share * chance_if_wide(drawn))
        self._correct(ops.where(log_chance > _LOG_NEGLIGIBLE, log_weight, -math.inf))
        return drawn

    def _correct(self, log_weight: Num) -> None:
        if least := self._widening.least_chance:
            particles = self.place.ids
            self._corrections[particles] += (
                log_weight.over(self.place) if isinstance(log_weight, Column) else log_weight
            )
            is_kept = self.column(self._corrections[particles] > math.log(least), Kind.BOOL)
            log_weight = ops.where(is_kept, log_weight, -math.inf)
        self.weigh(log_weight)
