"""How far the likelihood's power can rise in one step, and whether moves have kept up."""

import math

import numpy as np

from ppc.runtime.population import Array

KEPT_BY_A_STEP, KEPT_BY_A_STRIDE, KEPT_IN_A_HURRY = 0.6, 0.35, 0.1  # of the effective size


def kept_share(log_weights: Array) -> float:
    """The effective size, as a share of the whole. One weight must be above zero."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights) / len(weights))


def next_rise(logs: Array, kept: float, most: float) -> float:
    """The rise in the power that keeps this share of the effective size of the particles that have weight."""
    gaps = logs[logs > -math.inf] - logs.max()
    if kept_share(most * gaps) >= kept:
        return most
    low, high = math.log(0.1 / -gaps.min()), math.log(most)
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if kept_share(math.exp(middle) * gaps) >= kept else (low, middle)
    return min(math.exp(low), most)


def drift_of(before: Array, after: Array) -> float:
    """The rise of the mean log likelihood, in standard errors. At equilibrium, moves leave it as it is."""
    floor = np.sort(before)[len(before) // 50]
    before, after = np.maximum(before, floor), np.maximum(after, floor)
    with np.errstate(over="ignore"):  # a vague prior's first log likelihoods can be near the largest float
        spread = max(before.std(), after.std())
    return float((after.mean() - before.mean()) / spread * math.sqrt(len(before) / 3)) if spread > 0 else 0.0
