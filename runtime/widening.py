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
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Column
from ppc.runtime.values import item

_LOG_RARE, _LOG_NEGLIGIBLE = math.log(1e-3), -700.0
_FEW_OUTCOMES = 32
_FIRST_SHARE = 0.25  # the nth such draw is wide with 1/n of this chance, so the weights of a long run stay moderate


class Widening:
    """For `Batch.propose`. `count` is of the draws that had a rare outcome."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.count = batch, 0

    def __call__(self, dist: Dist) -> Value:
        batch, finite = self.batch, as_finite(dist)
        if finite and len(outcomes := finite.outcomes) <= _FEW_OUTCOMES:
            logs = [finite.dist.log_density(each) for each in outcomes]
            if not self._holds_anywhere(reduce(or_, [(each < _LOG_RARE) & (each > -math.inf) for each in logs])):
                return dist.draw(batch)
            wide = item(vector(outcomes), ops.to_int(batch.uniform() * len(outcomes)))
            return finite.value(self._mixed(finite.dist, wide, lambda _: 1 / len(outcomes)))
        if dist.kind is not Kind.INT or dist.family is uniform_discrete or not dist.family.tails:
            return dist.draw(batch)
        scale = 1.0 + abs(dist.draw(batch))  # a wide count passes k with the chance scale / (scale + k)
        wide = ops.to_int(ops.minimum(scale / (1 - batch.uniform()) - scale, ops.INT_LIMIT / 4))
        return self._mixed(dist, wide, lambda k: ops.where(k >= 0, scale / ((scale + k) * (scale + k + 1)), 0.0))

    def _mixed(self, dist: Dist, wide: Num, chance_if_wide: Callable[[Num], Num]) -> Num:
        self.count += 1
        batch, share = self.batch, _FIRST_SHARE / self.count
        drawn = ops.where(batch.uniform() < share, wide, dist.draw(batch))
        log_chance = dist.log_density(drawn)
        log_weight = log_chance - ops.log((1 - share) * ops.exp(log_chance) + share * chance_if_wide(drawn))
        batch.weigh(ops.where(log_chance > _LOG_NEGLIGIBLE, log_weight, -math.inf))
        return drawn

    def _holds_anywhere(self, test: Num) -> bool:
        return bool(test.over(self.batch.place).any() if isinstance(test, Column) else test)
