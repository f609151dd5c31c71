"""Laws fitted to the noise of traces that share a structure, for moving many choices at once."""

import math
from dataclasses import dataclass, field

import numpy as np

from ppc.runtime.population import Array, Indices

_MAX_STRUCTURES, _MAX_DIMENSIONS = 24, 200
_MEMORY, _FORGOTTEN = 0.7, 0.02  # of a structure's count, from sweep to sweep
_FREEDOM = 4  # of the t law that is drawn from, whose tails must outlast the posterior's


@dataclass
class Fit:
    rows: Indices
    mean: Array
    root: Array  # of the covariance
    weight: float

    def __post_init__(self) -> None:
        self.whitener = np.linalg.inv(self.root)

    def steps(self, count: int, generator: np.random.Generator) -> Array:
        return np.asarray(self.root @ generator.standard_normal((len(self.rows), count)))

    def draws(self, count: int, generator: np.random.Generator) -> Array:
        widths = np.sqrt(_FREEDOM / generator.chisquare(_FREEDOM, count))
        return np.asarray(self.mean + self.steps(count, generator) * widths)

    def log_excess(self, noise: Array) -> Array:
        """The log of the density of proposing this structure and noise, over the noise's own."""
        size, distances = len(self.rows), ((self.whitener @ (noise - self.mean)) ** 2).sum(axis=0)
        constant = math.lgamma((_FREEDOM + size) / 2) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM / 2)
        constant += math.log(self.weight) - np.log(self.root.diagonal()).sum()
        return np.asarray(
            constant - (_FREEDOM + size) / 2 * np.log1p(distances / _FREEDOM) + (noise**2).sum(axis=0) / 2
        )


@dataclass
class Structures:
    """The first `size` walkers are the population. The rest are surveyors, who stay in one structure each.

    Fits are made to the surveyors. So a rare structure has as good a fit as a common one, and no walker is drawn
    towards its own copies.
    """

    size: int
    fits: dict[float, Fit] = field(default_factory=dict)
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

    def learn(self, signatures: Array, noise: Array, is_fitted: Array) -> None:
        self.fits = {}
        for signature, count in self.counts.items():
            members = self.size + (signatures[self.size :] == signature).nonzero()[0]
            rows = (is_fitted & ~np.isnan(noise[:, members[:1]]).all(axis=1)).nonzero()[0]
            if 0 < len(rows) <= _MAX_DIMENSIONS and (fit := _fitted(rows, noise[np.ix_(rows, members)], count)):
                self.fits[signature] = fit

    def _count(self, signatures: Array) -> None:
        counts = {signature: _MEMORY * count for signature, count in self.counts.items()}
        for signature, count in zip(*np.unique(signatures, return_counts=True), strict=True):
            counts[signature] = counts.get(signature, 0.0) + (1 - _MEMORY) * count
        commonest = sorted(counts.items(), key=lambda entry: -entry[1])[:_MAX_STRUCTURES]
        self.counts = {signature: count for signature, count in commonest if count > _FORGOTTEN}


def _allotted(weights: Array, jitter: float, total: int) -> Indices:
    edges = np.floor(np.append(0, weights.cumsum()) / weights.sum() * total + jitter)
    return np.diff(np.append(np.minimum(edges[:-1], total), total)).astype(np.intp)


def _fitted(rows: Indices, noise: Array, walkers: float) -> Fit | None:
    size, count = noise.shape
    distinct = len(np.unique(noise.sum(axis=0)))
    mean = noise.mean(axis=1, keepdims=True)
    covariance = (noise - mean) @ (noise - mean).T / count
    if distinct < 6 or not (covariance.diagonal() > 0).all():
        return None
    shrinkage = 1e-9 if distinct > 2 * size else 0.1
    covariance += shrinkage * (np.diag(covariance.diagonal()) - covariance)
    return Fit(rows, mean, np.linalg.cholesky(covariance * (1 + size / distinct)), math.sqrt(walkers + 4))
