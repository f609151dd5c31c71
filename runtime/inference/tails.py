"""How heavy the tail of some numbers is, as the shape of a generalised Pareto law.

A shape above 1/2 means an infinite variance, and above 1 an infinite mean. Past `HEAVY`, an average converges too
slowly for its standard error to mean anything (Vehtari and others, "Pareto smoothed importance sampling", 2024).
"""

import math

import numpy as np

from ppc.runtime.population import Array

HEAVY = 0.7
LONGEST_TAIL, _SHORTEST_TAIL = 1_000, 20
_GRID = 40


def tail_size(count: float) -> int:
    """How many of `count` numbers are their tail."""
    return int(min(count / 5, 3 * math.sqrt(count), LONGEST_TAIL))


def pareto_shape(rising: Array, size: int) -> float:
    """Of the last `size`, by Zhang and Stephens's estimate (2009). It is 0 if they are few, or mostly ties."""
    excess = np.unique(rising[-size - 1 :])
    excess = excess[1:][np.diff(excess) > 1e-9 * np.abs(excess[1:])] - excess[:1]
    if len(excess) < max(_SHORTEST_TAIL, size / 4) or not math.isfinite(excess[-1]):
        return 0.0
    excess = np.maximum(excess / excess[-1], 1e-200)
    slopes = (np.sqrt(_GRID / (np.arange(_GRID) + 0.5)) - 1) / (3 * excess[len(excess) // 4]) - 1
    shapes = np.log1p(slopes[:, None] * excess).mean(axis=1)
    fits = len(excess) * (np.log(slopes / shapes) - shapes)
    return float(np.log1p(np.average(slopes, weights=np.exp(fits - fits.max())) * excess).mean())
