"""Defensive importance sampling (Hesterberg, 1995): rare outcomes are drawn more often, and weighed to match."""

import math
from collections.abc import Callable
from functools import reduce
from operator import or_

from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.batch import Batch
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.discrete import uniform_discrete
from ppc.runtime.distributions.family import Tails
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Column
from ppc.runtime.values import item

_LOG_RARE, _LOG_NEGLIGIBLE = math.log(0.02), -700.0
_FEW_OUTCOMES = 32
_LEAST_TAIL = 1e-12
_FIRST_SHARE = 0.5  # the nth such draw is wide with 1/n of this chance, so the weights of a long run stay moderate


class Widening:
    """For `Batch.propose`. `count` is of the draws that had a rare outcome.

    If it `is_thorough`, every choice counts as one, and so does every number with tails.
    """

    def __init__(self, batch: Batch, is_thorough: bool = False) -> None:
        self.batch, self.count, self.is_thorough = batch, 0, is_thorough
        self.has_a_rare_choice = False  # whose small chance is a constant

    def __call__(self, dist: Dist) -> Value:
        batch, finite = self.batch, as_finite(dist)
        if finite and len(outcomes := finite.outcomes) <= _FEW_OUTCOMES:
            logs = [finite.dist.log_density(each) for each in outcomes]
            is_rare = reduce(or_, [(each < _LOG_RARE) & (each > -math.inf) for each in logs])
            self.has_a_rare_choice |= is_rare is True
            if not self.is_thorough and not self._holds_anywhere(is_rare):
                return dist.draw(batch)
            wide = item(vector(outcomes), ops.to_int(batch.uniform() * len(outcomes)))
            return finite.value(self._mixed(finite.dist, wide, lambda _: 1 / len(outcomes)))
        if self.is_thorough and dist.kind is Kind.FLOAT and dist.family.tails:
            return self._from_the_tails(dist.family.tails, dist)
        if dist.kind is not Kind.INT or dist.family is uniform_discrete or not dist.family.tails:
            return dist.draw(batch)
        scale = 1.0 + abs(dist.draw(batch))  # a wide count passes k with the chance scale / (scale + k)
        wide = ops.to_int(ops.minimum(scale / (1 - batch.uniform()) - scale, ops.INT_LIMIT / 4))
        return self._mixed(dist, wide, lambda k: ops.where(k >= 0, scale / ((scale + k) * (scale + k + 1)), 0.0))

    def _from_the_tails(self, tails: Tails, dist: Dist) -> Num:
        """A wide draw has a tail whose log is uniform."""
        batch, share = self.batch, self._next_share()
        uniform = ops.clamp(batch.uniform(), _LEAST_TAIL, 1 - _LEAST_TAIL)
        level = ops.where(batch.uniform() < share, ops.exp(math.log(_LEAST_TAIL) * uniform), uniform)
        batch.weigh(-ops.log(1 - share + share / (-math.log(_LEAST_TAIL) * level)))
        below, above = (inverse(0.5 * level, *dist.params) for inverse in (tails.from_below, tails.from_above))
        return ops.where(batch.uniform() < 0.5, below, above)

    def _next_share(self) -> float:
        self.count += 1
        return _FIRST_SHARE / self.count

    def _mixed(self, dist: Dist, wide: Num, chance_if_wide: Callable[[Num], Num]) -> Num:
        batch, share = self.batch, self._next_share()
        drawn = ops.where(batch.uniform() < share, wide, dist.draw(batch))
        log_chance = dist.log_density(drawn)
        log_weight = log_chance - ops.log((1 - share) * ops.exp(log_chance) + share * chance_if_wide(drawn))
        batch.weigh(ops.where(log_chance > _LOG_NEGLIGIBLE, log_weight, -math.inf))
        return drawn

    def _holds_anywhere(self, test: Num) -> bool:
        return bool(test.over(self.batch.place).any() if isinstance(test, Column) else test)
