"""Each choice is a rising function of one standard normal number, its noise. A `Distribution` is that function.

Tails are kept apart, so that a choice far out in its prior keeps its digits on either side.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from ppc.runtime import ops
from ppc.runtime.distributions import Family
from ppc.runtime.distributions.continuous import TINY, gamma, normal
from ppc.runtime.distributions.special import normal_below, normal_quantile
from ppc.runtime.ops import INT_LIMIT, Num, Op, Varying
from ppc.runtime.population import Array
from ppc.runtime.rare import Elementwise, as_array

_STIR = np.uint64(0x9E3779B97F4A7C15)
_SMALLEST_GAMMA = 1e-200

WORK_PER_CHOICE, WORK_PER_FUNCTION, WORK_PER_MERGE, WORK_PER_DELAYED_OBSERVE = 110_000, 40_000, 55_000, 70_000
_WORK_PER_ENTRY = MappingProxyType({
    **dict.fromkeys(["gammaincinv", "gammainccinv", "betaincinv", "stdtrit"], 1_000),
    **dict.fromkeys(["gammainc", "gammaincc", "betainc", "stdtr"], 200),
    **dict.fromkeys([op.name for op in (ops.lgamma, ops.digamma, ops.erf, ops.power, *ops.C_FUNCTIONS)], 20),
    **dict.fromkeys(["ppc/normal-below", "ndtri"], 30),
})  # fmt: skip


@dataclass
class Meter:
    """The work of a replay that its steps and columns do not show, such as that of inverting a tail."""

    fixed: float = 0.0
    growing: float = 0.0  # with the number of walkers

    def count(self, op: ops.Op, entries: int) -> None:
        self.growing += entries * _WORK_PER_ENTRY.get(op.name, 0)


class _Numbers(Varying):
    """An array on which a family's functions can work."""

    __slots__ = ("data", "meter")

    def __init__(self, data: Array, meter: Meter) -> None:
        self.data, self.meter = data, meter

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        self.meter.count(op, len(self.data))
        return _Numbers(op.on_arrays(*[arg.data if isinstance(arg, _Numbers) else arg for arg in args]), self.meter)


class Distribution:
    """`params` has a row for each parameter, and a column for each particle."""

    def __init__(self, params: Array) -> None:
        self.params = params
        self.meter = Meter()  # shared with its parts

    def among(self, particles: Array) -> Self:
        part = copy(self)
        part.params = self.params[:, particles]
        return part

    def marks(self) -> Array:
        """A hash of each particle's parameters, which is never zero."""
        bits = self.params.view(np.uint64)
        stirred = (bits ^ (bits >> np.uint64(31))) * _STIR * np.arange(1, 2 * len(bits), 2, dtype=np.uint64)[:, None]
        return np.asarray((stirred ^ (stirred >> np.uint64(29))).sum(axis=0) | np.uint64(1))

    def value(self, noise: Array) -> Array:
        raise NotImplementedError

    def log_density(self, value: Array) -> Array:
        """NaN if the value cannot be kept when the parameters change."""
        return np.full(len(value), np.nan)

    def tails(self, value: Array, share: Array) -> tuple[Array, Array]:
        """The mass on each side of a value, with this share of its own mass counted as below."""
        raise NotImplementedError

    def noise(self, value: Array, share: Array) -> Array:
        below, above = self.tails(value, share)
        return np.asarray(np.where(below < above, 1, -1) * normal_quantile.on_arrays(np.minimum(below, above)))

    def _applied(self, function: Callable[..., Num], first: Array, among: Array | slice = slice(None)) -> Array:
        self.meter.fixed += WORK_PER_FUNCTION
        return np.asarray(function(*[_Numbers(each, self.meter) for each in (first, *self.params[:, among])]).data)


class Normal(Distribution):
    def value(self, noise: Array) -> Array:
        return np.asarray(self.params[0] + self.params[1] * noise)

    def log_density(self, value: Array) -> Array:
        return self._applied(normal.log_density, value)

    def noise(self, value: Array, share: Array) -> Array:
        return np.asarray((value - self.params[0]) / self.params[1])


class Continuous(Distribution):
    def __init__(self, params: Array, family: Family) -> None:
        super().__init__(params)
        assert family.tails and family.support
        self.family, self.functions = family, family.tails
        self.least = TINY if family.support.low == 0 else -np.inf

    def value(self, noise: Array) -> Array:
        value = np.maximum(self._by_side(self.functions.from_below, self.functions.from_above, noise), self.least)
        is_point, point = self.family.point(*map(Elementwise, self.params)) if self.family.point else (False, 0.0)
        return np.where(as_array(is_point), as_array(point), value)

    def log_density(self, value: Array) -> Array:
        return self._applied(self.family.log_density, value)

    def tails(self, value: Array, share: Array) -> tuple[Array, Array]:
        return self._applied(self.functions.below, value), self._applied(self.functions.above, value)

    def _by_side(self, lower: Callable[..., Num], upper: Callable[..., Num], noise: Array, at: Any = None) -> Array:
        at, found = _nearer_tail(noise) if at is None else at, np.empty(len(noise))
        for function, side in ((lower, noise < 0), (upper, noise >= 0)):
            found[side] = self._applied(function, at[side], side)
        return found


class Count(Continuous):
    def value(self, noise: Array) -> Array:
        """A search by doubling and then halving. It starts near the answer, which the families' own cannot."""
        low, high = np.full(len(noise), -1.0), np.full(len(noise), np.inf)
        open_, level = np.arange(len(noise)), _nearer_tail(noise)
        mean, stride = self.params.prod(axis=0), 1.0
        tried = np.clip(np.floor(mean + noise * np.sqrt(mean * (1 - self.params[1:].sum(axis=0)))), 0, INT_LIMIT)
        while len(open_):
            z = noise[open_]
            tail = self.among(open_)._by_side(self.functions.below, self.functions.above, z, tried)
            is_short = np.where(z < 0, tail < level[open_], tail > level[open_]) & (tried < INT_LIMIT)
            low[open_[is_short]], high[open_[~is_short]] = tried[is_short], tried[~is_short]
            open_ = open_[high[open_] - low[open_] > 1]
            below, above = low[open_], high[open_]
            middle = np.floor((below + above) / 2)
            tried = np.where(above == np.inf, below + stride, np.maximum(middle, above - stride))
            tried, stride = np.minimum(tried, INT_LIMIT), 2 * stride
        return high

    def tails(self, value: Array, share: Array) -> tuple[Array, Array]:
        (through, above), own = super().tails(value, share), np.exp(self.log_density(value))
        return np.maximum(through - own, 0) + share * own, above + (1 - share) * own


class LogGamma(Distribution):
    def value(self, noise: Array) -> Array:
        shape = self.params[0]
        plain = Continuous(np.array([shape, np.ones(len(shape))]), gamma)
        plain.meter = self.meter
        value = plain.value(noise)
        near_zero = (np.log(normal_below.on_arrays(noise)) + ops.lgamma.on_arrays(shape + 1)) / shape
        return np.where(value > _SMALLEST_GAMMA, np.log(value), near_zero)


class Finite(Distribution):
    """A choice among options, which count up from `first`."""

    @property
    def first(self) -> Array:
        return np.zeros(self.params.shape[1])

    @property
    def options(self) -> Array:
        return np.full(self.params.shape[1], len(self.params))

    def chances(self) -> Array:
        return np.asarray(self.params / self.params.sum(axis=0))

    def value(self, noise: Array) -> Array:
        chances, level = self.chances(), np.maximum(_nearer_tail(noise), TINY)
        passed = (np.where(noise < 0, chances, chances[::-1]).cumsum(axis=0)[:-1] < level).sum(axis=0)
        return np.asarray(np.where(noise < 0, passed, len(chances) - 1.0 - passed))

    def log_density(self, value: Array) -> Array:
        return np.asarray(np.log((self.chances() * (np.arange(len(self.params))[:, None] == value)).sum(axis=0)))

    def tails(self, value: Array, share: Array) -> tuple[Array, Array]:
        chances, gaps = self.chances(), value - np.arange(len(self.params))[:, None]
        below = np.where(gaps == 0, share, gaps > 0)
        return (chances * below).sum(axis=0), (chances * (1 - below)).sum(axis=0)


class Range(Finite):
    """The integers from its first parameter up to, and not including, its second."""

    @property
    def first(self) -> Array:
        return np.asarray(self.params[0])

    @property
    def options(self) -> Array:
        return np.asarray(self.params[1] - self.params[0])

    def chances(self) -> Array:
        return np.asarray((np.arange(self.options.max())[:, None] < self.options) / self.options)

    def value(self, noise: Array) -> Array:
        passed = np.floor(_nearer_tail(noise) * self.options)
        return np.asarray(np.where(noise < 0, self.params[0] + passed, self.params[1] - 1 - passed))

    def log_density(self, value: Array) -> Array:
        return np.where((self.params[0] <= value) & (value < self.params[1]), -np.log(self.options), -np.inf)

    def tails(self, value: Array, share: Array) -> tuple[Array, Array]:
        return (value - self.params[0] + share) / self.options, (self.params[1] - value - share) / self.options


def _nearer_tail(noise: Array) -> Array:
    return np.asarray(normal_below.on_arrays(-np.abs(noise)))
