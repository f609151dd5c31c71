"""A mixture of t distributions fitted to a population, from which to propose all of a walker's coordinates at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppc.runtime.population import Array

_FREEDOM = 4  # the tails must outlast the posterior's
_FIRST_SHARES, _ROUNDS = (0.1, 0.4), 4  # the parts start as the highest points, the next highest and the rest
_SPARE = 0.06  # the share of one distribution for all the points, and that of the prior: these two let stragglers leave
_LEAST_POINTS, _POINTS_PER_DIMENSION, _MOST_POINTS = 6, 30, 1_024


class _Part(NamedTuple):
    share: float
    mean: Array
    root: Array  # of the covariance
    whitener: Array

    def distances(self, points: Array) -> Array:
        gaps = self.whitener @ (points - self.mean)
        return np.asarray(np.einsum("dn,dn->n", gaps, gaps))

    def log_density(self, distances: Array) -> Array:
        size = len(self.mean)
        constant = math.lgamma((_FREEDOM + size) / 2) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM / 2)
        constant += math.log(self.share) - np.log(self.root.diagonal()).sum()
        return np.asarray(constant - (_FREEDOM + size) / 2 * np.log1p(distances / _FREEDOM))


class Fit(NamedTuple):
    parts: list[_Part]

    def steps(self, count: int, generator: np.random.Generator) -> Array:
        """For a random walk."""
        return self._spread(count, generator)[1]

    def draws(self, count: int, generator: np.random.Generator) -> Array:
        means, steps = self._spread(count, generator)
        return np.asarray(means + steps * np.sqrt(_FREEDOM / generator.chisquare(_FREEDOM, count)))

    def log_density(self, points: Array) -> Array:
        """Against (2 pi)^(-d/2)."""
        return np.asarray(np.logaddexp.reduce([part.log_density(part.distances(points)) for part in self.parts]))

    def _spread(self, count: int, generator: np.random.Generator) -> tuple[Array, Array]:
        first, steps = self.parts[0], generator.standard_normal((len(self.parts[0].mean), count))
        if len(self.parts) == 1:
            return first.mean, first.root @ steps
        chosen = np.cumsum([part.share for part in self.parts[:-1]]).searchsorted(generator.random(count))
        for at, part in enumerate(self.parts):
            steps[:, chosen == at] = part.root @ steps[:, chosen == at]
        return np.hstack([part.mean for part in self.parts])[:, chosen], steps


def fitted(points: Array, log_likelihoods: Array) -> Fit | None:
    """There is a column for each point. Given enough of them, a narrow peak among wide ones gets its own part."""
    stride = math.ceil(len(log_likelihoods) / _MOST_POINTS)
    points, log_likelihoods = points[:, ::stride], log_likelihoods[::stride]
    size, count = points.shape
    _, kinds, copies = np.unique(points.sum(axis=0), return_inverse=True, return_counts=True)
    novelty = 1 / copies[kinds]
    if not (whole := _part(points, np.ones(count), _SPARE, len(copies))):
        return None
    if len(copies) < _POINTS_PER_DIMENSION * (size + 1):
        return Fit([whole._replace(share=1.0)])
    claims = np.arange(len(_FIRST_SHARES) + 1)[:, None] == np.searchsorted(
        _FIRST_SHARES, (-log_likelihoods).argsort().argsort() / count
    )
    weights, parts = claims * 1.0, [whole]
    for _ in range(_ROUNDS):  # of expectation and maximisation
        found = [_part(points, *each) for each in zip(weights, claims.mean(axis=1), claims @ novelty, strict=True)]
        parts = [part for part in found if part] or parts
        distances = np.array([part.distances(points) for part in parts])
        logs = np.array([part.log_density(each) for part, each in zip(parts, distances, strict=True)])
        claims = np.exp(logs - logs.max(axis=0))
        claims /= claims.sum(axis=0)
        weights = claims * (_FREEDOM + size) / (_FREEDOM + distances)
    total = sum(part.share for part in parts) / (1 - 2 * _SPARE)
    standard = _Part(_SPARE, np.zeros((size, 1)), np.eye(size), np.eye(size))
    return Fit([*(part._replace(share=part.share / total) for part in parts), whole, standard])


def mixture_of(means: Sequence[Array], covariances: Sequence[Array], shares: Array) -> Fit:
    roots = [np.linalg.cholesky(each) for each in covariances]
    parts = zip((shares / shares.sum()).tolist(), means, roots, map(np.linalg.inv, roots), strict=True)
    return Fit([_Part(*each) for each in parts])


def _part(points: Array, weights: Array, share: float, distinct: float) -> _Part | None:
    if distinct < _LEAST_POINTS:
        return None
    size, weights = len(points), weights / weights.sum()
    mean = (points @ weights)[:, None]
    gaps = points - mean
    covariance = (gaps * weights) @ gaps.T
    if not (covariance.diagonal() > 0).all():
        return None
    shrinkage = 1e-9 if distinct > 2 * size else 0.1
    covariance += shrinkage * (np.diag(covariance.diagonal()) - covariance)
    root = np.linalg.cholesky(covariance * (1 + size / distinct))
    return _Part(share, mean, root, np.linalg.inv(root))
