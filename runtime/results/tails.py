"""How heavy the tail of some numbers is, as the shape of a generalised Pareto distribution.

A shape above 1/2 means an infinite variance, and above 1 an infinite mean. Past `HEAVY`, an average converges too
slowly for its standard error to mean anything (Vehtari and others, "Pareto smoothed importance sampling", 2024).
"""

import math

import numpy as np

from ppc.runtime.population import Array

HEAVY = 0.7
LONGEST_TAIL, _SHORTEST_TAIL, _FARTHEST = 1_000, 20, 32
_GRID, _FEWEST_LEVELS = 40, 5
# An index of 1/2 means an infinite variance. That of a lognormal whose sd a sample can measure is about 0.4.
_WILD_INDEX, _WILD_FAR_OUT = 0.45, 0.3


def tail_size(count: float) -> int:
    """How many of `count` numbers are their tail."""
    return int(min(count / 5, 3 * math.sqrt(count), LONGEST_TAIL))


def distinct(rising: Array) -> Array:
    """`np.unique` would sort them again, and load a slow module."""
    return np.concatenate([rising[:1], rising[1:][rising[1:] != rising[:-1]]])


def _apart(rising: Array) -> Array:
    """Those that differ by more than rounding."""
    rising = distinct(rising)
    return np.concatenate([rising[:1], rising[1:][np.diff(rising) > 1e-9 * np.abs(rising[1:])]])


def pareto_shape(rising: Array, size: int) -> float:
    """Of the last `size`, by Zhang and Stephens's estimate (2009). It is 0 if they are few, or mostly ties."""
    tail = _apart(rising[-size - 1 :])
    excess = tail[1:] - tail[:1]
    if len(excess) < max(_SHORTEST_TAIL, size / 4) or not math.isfinite(excess[-1]):
        return 0.0
    excess = np.maximum(excess / excess[-1], 1e-200)
    slopes = (np.sqrt(_GRID / (np.arange(_GRID) + 0.5)) - 1) / (3 * excess[len(excess) // 4]) - 1
    shapes = np.log1p(slopes[:, None] * excess).mean(axis=1)
    fits = len(excess) * (np.log(slopes / shapes) - shapes)
    return float(np.log1p(np.average(slopes, weights=np.exp(fits - fits.max())) * excess).mean())


def hides_variance(distances: Array, rivals: int) -> bool:
    """Whether these rising distances from a median have a tail that holds more variance than a sample can show.

    The tail must still be heavy far out, where a rare second component is not. The limit rises with the `rivals` that
    are tested, to allow for the luckiest.
    """
    distances = distances[distances > 0]
    size = int(min(len(distances) / 10, 2 * math.sqrt(len(distances))))
    if (levels := len(_apart(distances[len(distances) - size :]))) < _FEWEST_LEVELS:
        return False
    doubt = 0.4 * math.sqrt(2 * math.log(max(1, rivals / 3)) / size)
    if not _index(distances, size) > _WILD_INDEX + doubt:
        return False
    if levels < _SHORTEST_TAIL:  # too few for a fit, as for the powers of a count
        return _index(distances, size // 4) > _WILD_FAR_OUT
    shape = pareto_shape(distances, tail_size(len(distances)))
    return min(shape, _index(distinct(distances), min(size // 4, _FARTHEST))) > _WILD_FAR_OUT


def _index(rising: Array, size: int) -> float:
    """Hill's estimate (1975) of the shape of the last `size`. It is steadier than a fit, but errs high."""
    logs = np.log(rising[-size - 1 :])
    return float(logs[1:].mean() - logs[0])
