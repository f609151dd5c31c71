"""Estimates in closed form: of a value that is one of several constants, or follows one of several distributions."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.delayed.reporting import Marginal
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import gamma, normal
from ppc.runtime.distributions.special import log_rising
from ppc.runtime.ops import Kind, Num, kind_of
from ppc.runtime.population import Array
from ppc.runtime.rare import Elementwise, as_array
from ppc.runtime.results.outcomes import label_of
from ppc.runtime.results.posterior import LEVELS, SKETCH_POINTS, Estimate
from ppc.runtime.results.tallies import MAX_INTEGER_LABELS

_NEGLIGIBLE = 1e-12
_POINTS_A_ROUND, _PRECISION_IN_BITS = 4096, 44
_MAX_COUNTS = 2**22
_MAX_WITHOUT_SCIPY = 2**16


@dataclass(frozen=True)
class Distributions:
    """With each of the `chances`, `offset` plus `scale` times a draw to the `exponent`. All but that are arrays."""

    family: Family
    params: Sequence[Array]
    offset: Array
    scale: Array
    exponent: float
    chances: Array
    are_integers: bool = False

    def where(self, kept: Array) -> "Distributions":
        params, rest = [each[kept] for each in self.params], (self.offset[kept], self.scale[kept], self.exponent)
        return Distributions(self.family, params, *rest, self.chances[kept], self.are_integers)

    @property
    def _params(self) -> list[Num]:
        return [float(each[0]) if len(each) == 1 else Elementwise(each) for each in self.params]

    def moments(self, *, is_rough: bool = False) -> tuple[Array, Array]:
        """Rough ones are quick for many distributions, and may lose a few digits."""
        assert self.family.moments
        if self.exponent == 1:
            mean, variance = map(as_array, self.family.moments(*self._params)[0])
        else:
            of_power = _rough_moments_of_power if is_rough else _moments_of_power
            mean, variance = of_power(self.family, self.params, self.exponent)
        return self.offset + self.scale * mean, self.scale * self.scale * variance

    def quantiles(self, level: float | Array) -> Array:
        assert self.family.tails
        if self.family is normal and np.size(level) <= SKETCH_POINTS:  # without SciPy, which is slow to load
            from statistics import NormalDist

            inverse = NormalDist().inv_cdf
            scores = inverse(level) if isinstance(level, float) else np.array(list(map(inverse, level.tolist())))
            centre = self.offset + self.scale * self.params[0]
            return np.asarray(centre + np.abs(self.scale) * self.params[1] * scores)
        levels = level if isinstance(level, float) else Elementwise(level)
        rising, falling = (as_array(tail(levels, *self._params)) for tail in self.family.tails[2:])
        drawn = np.where(self.scale * self.exponent > 0, rising, falling)
        return np.asarray(self.offset + self.scale * drawn**self.exponent)

    def draws(self, generator: np.random.Generator) -> list[Value]:
        """One from each distribution."""
        levels = generator.uniform(2**-53, 1, len(self.chances))
        if self.family.kind is not Kind.INT:
            return list(self.quantiles(levels).tolist())
        _, firsts, kinds = np.unique(np.array(self.params), axis=1, return_index=True, return_inverse=True)
        counts, one = np.zeros(len(levels)), np.ones(1)
        for kind, first in enumerate(firsts):
            plain = Distributions(self.family, [each[first, None] for each in self.params], 0 * one, one, 1, one)
            values, chances = np.array(plain.as_points()).T
            running, own = chances.cumsum(), kinds.ravel() == kind
            counts[own] = values[running.searchsorted(levels[own] * running[-1])]
        return list((self.offset + self.scale * counts).astype(np.int64 if self.are_integers else float).tolist())

    def mass_below(self, points: Array) -> Array:
        tails, support = self.family.tails, self.family.support
        assert tails and support
        drawn = (points[:, None] - self.offset) / self.scale
        drawn = drawn if self.exponent == 1 else np.maximum(drawn, 0) ** (1 / self.exponent)
        if self.family is normal and drawn.size <= _MAX_WITHOUT_SCIPY:
            gaps = ((self.params[0] - drawn) / (math.sqrt(2) * self.params[1])).ravel().tolist()
            below = 0.5 * np.fromiter(map(math.erfc, gaps), float, len(gaps)).reshape(drawn.shape)
        else:
            below = as_array(tails.below(Elementwise(drawn.clip(support.low, support.high)), *self._params))
        return np.asarray(np.where(self.scale * self.exponent > 0, below, 1 - below) @ self.chances)

    def as_points(self) -> list[tuple[Value, float]]:
        """For a family of counts: all that are not negligible."""
        size = 64
        while True:
            counts = np.arange(float(size))[:, None]
            chances = np.exp(as_array(self.family.log_density(Elementwise(counts), *self._params))) * self.chances
            if chances[size // 2 :].sum() < 1e-17 < chances.sum() / self.chances.sum() - 0.999:
                break
            size *= 2
            if size * len(self.chances) > _MAX_COUNTS:
                raise ops.Unknown(None)
        values, codes = np.unique((self.offset + self.scale * counts)[chances > 1e-18], return_inverse=True)
        values = values.astype(np.int64) if self.are_integers else values
        return list(zip(values.tolist(), np.bincount(codes, chances[chances > 1e-18]).tolist(), strict=True))


def distributions_of(marginal: Marginal, parts: Sequence[Array] | Array, chances: Array) -> Distributions:
    """`parts` has an array for each of the marginal's."""
    are_integers = kind_of(marginal.offset) is kind_of(marginal.scale) is Kind.INT
    return Distributions(
        marginal.dist.family, list(parts[2:]), parts[0], parts[1], marginal.exponent, chances, are_integers
    )


def has_closed_form(dist: Dist) -> bool:
    return dist.family.moments is not None and dist.family.kind is not Kind.ANY


def mixture(points: Sequence[tuple[Value, float]], distributions: Sequence[Distributions] = ()) -> Estimate:
    """The chances sum to how often the value is present."""
    points, spreads = [pair for pair in points if pair[1] > 0], []
    if distributions:
        with np.errstate(all="ignore"):
            for each in distributions:
                fixed = each.where((each.scale == 0) & (each.chances > 0))
                offsets = fixed.offset.astype(np.int64) if each.are_integers else fixed.offset
                points += zip(offsets.tolist(), fixed.chances.tolist(), strict=True)
                each = each.where((each.scale != 0) & (each.chances > 0))
                if len(each.chances) and each.family.kind is Kind.INT:
                    points += each.as_points()
                elif len(each.chances):
                    spreads.append(each)
    present = sum([chance for _, chance in points]) + sum([float(each.chances.sum()) for each in spreads])
    counted = [pair for pair in points if is_number(pair[0])]
    integers = sorted(pair for pair in counted if type(pair[0]) is int)
    lists_integers = not spreads and len(integers) == len(counted) and len(dict(integers)) <= MAX_INTEGER_LABELS
    labels: dict[str, float] = {}
    others = sorted((label_of(value), chance) for value, chance in points if not is_number(value))
    for label, chance in ([(str(value), chance) for value, chance in integers] if lists_integers else []) + others:
        labels[label] = labels.get(label, 0.0) + chance / present
    numbers = sorted((floating(value), chance) for value, chance in counted)
    mean, sd, quantiles = _of_distributions(numbers, spreads) if spreads else _of_points(numbers)
    present = 1.0 if present > 1 - 1e-9 else present
    mcse, sketch = None if mean is None else 0.0, partial(_sketch, numbers, spreads)
    return Estimate(mean, sd, mcse, quantiles, labels, dict.fromkeys(labels, 0.0), present, sketch=sketch)


def _sketch(numbers: list[tuple[float, float]], distributions: list[Distributions]) -> Array:
    """The parts share the points by their chances, and steps of the golden ratio spread each part's own."""
    places, masses = np.array(numbers).reshape(-1, 2).T
    chances = [masses, *(each.chances for each in distributions)]
    running, ranks = np.concatenate(chances).cumsum(), np.arange(SKETCH_POINTS) + 0.5
    chosen = running.searchsorted(ranks * running[-1] / SKETCH_POINTS)
    levels = ranks / SKETCH_POINTS if len(running) == 1 else ranks * (math.sqrt(5) - 1) / 2 % 1
    starts = list(accumulate(map(len, chances)))
    points = [places[chosen[chosen < starts[0]]]]
    with np.errstate(all="ignore"):
        for each, start, end in zip(distributions, starts, starts[1:], strict=False):
            if (own := (start <= chosen) & (chosen < end)).any():
                points.append(each.where(chosen[own] - start).quantiles(levels[own]))
    return np.sort(np.concatenate(points))


def _of_points(numbers: list[tuple[float, float]]) -> tuple[float | None, float | None, dict[float, float]]:
    if not numbers:
        return None, None, {}
    running = list(accumulate([chance for _, chance in numbers]))
    mass, is_constant = running[-1], numbers[0][0] == numbers[-1][0]
    mean = numbers[0][0] if is_constant else sum([x * chance for x, chance in numbers]) / mass
    variance = sum([(x - mean) * (x - mean) * chance for x, chance in numbers]) / mass
    return mean, math.sqrt(variance), {level: numbers[bisect_left(running, level * mass)][0] for level in LEVELS}


def _of_distributions(
    numbers: list[tuple[float, float]], distributions: list[Distributions]
) -> tuple[float, float, dict[float, float]]:
    places, masses = np.array(numbers).reshape(-1, 2).T
    with np.errstate(all="ignore"):
        means, variances = map(
            np.concatenate, zip((places, 0 * masses), *(each.moments() for each in distributions), strict=True)
        )
        chances = np.concatenate([masses, *(each.chances for each in distributions)])
        total = chances.sum()
        mean = float(means[0] if len(means) == 1 else chances @ means / total)
        is_boundless = np.isinf(variances).any()
        variance = math.inf if is_boundless else chances @ (variances + (means - mean) ** 2) / total
        distributions = [each.where(each.chances > _NEGLIGIBLE * total) for each in distributions]
        distributions = [each for each in distributions if len(each.chances)]
        quantiles = {level: _quantile(level, total, places, masses, distributions) for level in LEVELS}
    return mean, math.sqrt(variance), quantiles


def _quantile(level: float, total: float, places: Array, masses: Array, distributions: list[Distributions]) -> float:
    """It lies between those of the parts. Each round tries many points, since a call costs more than an entry."""
    ends = np.concatenate([places, *(each.quantiles(level) for each in distributions)])
    low, high, count = ends.min(), ends.max(), min(63, max(1, _POINTS_A_ROUND // len(ends)))
    for _ in range(math.ceil(_PRECISION_IN_BITS / math.log2(count + 1)) if low < high else 0):
        points = np.linspace(low, high, count + 2)
        below = (places <= points[1:-1, None]) @ masses + sum(each.mass_below(points[1:-1]) for each in distributions)
        passed = int((below < level * total).sum())
        low, high = points[passed], points[passed + 1]
    inside = places[(low <= places) & (places <= high)]
    return float(inside[0] if len(inside) else high)


def _moments_of_power(family: Family, params: Sequence[Array], exponent: float) -> Array:
    """Of a gamma or a beta, with many more digits than a float has, since the variance is a small difference."""
    import mpmath

    exact, rows = mpmath.mp.clone(), []
    exact.dps = 80
    for a, b in zip(*(map(exact.mpf, each.tolist()) for each in params), strict=True):
        mean, square = (
            exact.inf
            if a + power <= 0
            else exact.rf(a, power) / (b**power if family is gamma else exact.rf(a + b, power))
            for power in (exponent, 2 * exponent)
        )
        rows.append((float(mean), math.inf if square == exact.inf else float(square - mean * mean)))
    return np.array(rows).T


def _rough_moments_of_power(family: Family, params: Sequence[Array], exponent: float) -> Array:
    a, b = map(Elementwise, params)
    first, second = (
        as_array(log_rising(a, power) - (power * ops.log(b) if family is gamma else log_rising(a + b, power)))
        for power in (exponent, 2 * exponent)
    )
    mean = np.where(params[0] + exponent > 0, np.exp(first), math.inf)
    return np.array([mean, np.where(params[0] + 2 * exponent > 0, mean**2 * np.expm1(second - 2 * first), math.inf)])
