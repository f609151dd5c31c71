"""Distributions fitted to the noise of traces that share a structure, for moving many choices at once."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppc.inference.student_mixture import Fit, fitted
from ppc.runtime.population import Array, Indices

_MAX_STRUCTURES, _MAX_DIMENSIONS = 24, 200
_MEMORY, _FORGOTTEN = 0.7, 0.02  # of a structure's count, from sweep to sweep


class Structure(NamedTuple):
    rows: Indices
    fit: Fit
    weight: float

    def log_excess(self, noise: Array) -> Array:
        """The log of the density of proposing this structure and noise, over the noise's own."""
        return np.asarray(math.log(self.weight) + self.fit.log_density(noise) + (noise**2).sum(axis=0) / 2)


@dataclass
class Structures:
    """The first `size` walkers are the population. The rest are surveyors, who stay in one structure each.

    Fits are made to the surveyors. So a rare structure has as good a fit as a common one, and no walker is drawn
    towards its own copies.
    """

    size: int
    fits: dict[float, Structure] = field(default_factory=dict)
    counts: dict[float, float] = field(default_factory=dict)  # of each structure in the population, lately

    def surveyors(self, signatures: Array, log_likelihoods: Array, rise: float, jitter: float) -> Indices:
        """The walker that each surveyor is to copy, now that the power of the likelihood has risen."""
        self._count(signatures[: self.size])
        shares = np.array(list(self.counts.values())) ** 0.15
        chosen = []
        for signature, quota in zip(self.counts, _allotted(shares, jitter, len(signatures) - self.size), strict=True):
            members = ((signatures == signature) & (log_likelihoods > -math.inf)).nonzero()[0]
            others, own = np.split(members, [int(members.searchsorted(self.size))])
            theirs, logs = log_likelihoods[others], log_likelihoods[own]
            if not len(own) or (len(others) > 3 and logs.max() < np.median(theirs)):  # they have fallen behind
                own, logs = others, np.zeros(len(others))
            if len(own):
                chosen.append(own.repeat(_allotted(np.exp(rise * (logs - logs.max())), jitter, quota)))
        return np.resize(np.concatenate([*chosen, np.arange(self.size)]), len(signatures) - self.size)

    def learn(self, signatures: Array, noise: Array, log_likelihoods: Array, is_fitted: Array) -> None:
        self.fits = {}
        for signature, count in self.counts.items():
            members = self.size + (signatures[self.size :] == signature).nonzero()[0]
            rows = (is_fitted & ~np.isnan(noise[:, members[:1]]).all(axis=1)).nonzero()[0]
            is_small = 0 < len(rows) <= _MAX_DIMENSIONS
            if is_small and (fit := fitted(noise[np.ix_(rows, members)], log_likelihoods[members])):
                self.fits[signature] = Structure(rows, fit, math.sqrt(count + 4))

    def _count(self, signatures: Array) -> None:
        counts = {signature: _MEMORY * count for signature, count in self.counts.items()}
        for signature, count in zip(*np.unique(signatures, return_counts=True), strict=True):
            counts[signature] = counts.get(signature, 0.0) + (1 - _MEMORY) * count
        commonest = sorted(counts.items(), key=lambda entry: -entry[1])[:_MAX_STRUCTURES]
        self.counts = {signature: count for signature, count in commonest if count > _FORGOTTEN}


def _allotted(weights: Array, jitter: float, total: int) -> Indices:
    edges = np.floor(np.append(0, weights.cumsum()) / weights.sum() * total + jitter)
    return np.diff(np.append(np.minimum(edges[:-1], total), total)).astype(np.intp)
