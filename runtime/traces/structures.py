"""Normal laws fitted to the noise of the walkers that share a structure, for moving many choices at once."""

import math
from dataclasses import dataclass, field

import numpy as np

from ppc.runtime.population import Array, Indices

_MAX_STRUCTURES, _MAX_DIMENSIONS = 24, 200
_FREEDOM = 8  # of the t law that is drawn from, whose tails must outlast the posterior's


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
    """A structure that has grown rare keeps its last fit, so that walkers can return to it."""

    fits: dict[float, Fit] = field(default_factory=dict)

    def learn(self, signatures: Array, noise: Array, is_fitted: Array) -> None:
        for fit in self.fits.values():
            fit.weight = max(fit.weight / 2, 2.0)
        found, counts = np.unique(signatures, return_counts=True)
        for signature in found[np.argsort(-counts, kind="stable")[:_MAX_STRUCTURES]].tolist():
            members = (signatures == signature).nonzero()[0]
            rows = (is_fitted & ~np.isnan(noise[:, members[0]])).nonzero()[0]
            if 0 < len(rows) <= _MAX_DIMENSIONS and (fit := _fitted(rows, noise[np.ix_(rows, members)])):
                self.fits[signature] = fit
        self.fits = dict(sorted(self.fits.items(), key=lambda entry: -entry[1].weight)[:_MAX_STRUCTURES])


def _fitted(rows: Indices, noise: Array) -> Fit | None:
    size, count = noise.shape
    distinct = len(np.unique(noise.sum(axis=0)))
    mean = noise.mean(axis=1, keepdims=True)
    covariance = (noise - mean) @ (noise - mean).T / count
    if distinct < 6 or not (covariance.diagonal() > 0).all():
        return None
    shrinkage = 1e-9 if distinct > 3 * size else 0.3
    covariance += shrinkage * (np.diag(covariance.diagonal()) - covariance)
    return Fit(rows, mean, np.linalg.cholesky(covariance * (1 + size / distinct)), math.sqrt(count))
