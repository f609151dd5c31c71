"""The evidence from draws at the posterior, by bridge sampling (Meng and Wong, 1996) to a fitted normal."""

import math
from collections.abc import Callable

import numpy as np

from ppc.inference.student_mixture import Fit
from ppc.runtime.population import Array

MAX_DIMENSIONS = 1_200
_DRAWS_PER_DIMENSION = 40  # fewer would fit the correlations mostly to noise
# Beyond the second, the distributions overlap too little for the error to be believed.
_SMALL_ERROR, _MAX_ERROR = 0.02, 0.15
_ITERATIONS, _SETTLED = 20, 1e-9
_BLOCKS = 32  # of neighbouring chains, which may be kin


def bridged(
    points: Array, logs: Array, log_density: Callable[[Array], Array], generator: np.random.Generator
) -> tuple[float, float]:
    """The log of the density's integral against (2 pi)^(-d/2), and its standard error; NaN if they cannot be told.

    The axes of `points` are coordinates, sweeps and chains. Half of the chains are fitted, and the rest are judged.
    """
    dimensions, half = len(points), points.shape[2] // 2
    fitted, judged = points[..., :half].reshape(dimensions, -1), points[..., half:].reshape(dimensions, -1)
    centre, covariance = fitted.mean(1, keepdims=True), np.atleast_2d(np.cov(fitted))
    trust = min(1.0, fitted.shape[1] / _DRAWS_PER_DIMENSION / dimensions) * (1 - 1e-9)
    if not covariance.diagonal().min() > 0:
        return math.nan, math.nan
    root = np.linalg.cholesky(trust * covariance + (1 - trust) * np.diag(covariance.diagonal()))

    def ratios(logs: Array, noise: Array) -> Array:
        return np.asarray(logs + 0.5 * (noise * noise).sum(0) + np.log(root.diagonal()).sum())

    def theirs(count: int) -> Array:
        noise = generator.standard_normal((dimensions, count))
        return ratios(log_density(centre + root @ noise), noise)

    ours = ratios(logs[:, half:].ravel(), np.linalg.inv(root) @ (judged - centre))
    return _sampled(ours.reshape(len(logs), -1), theirs)


def bridged_to(
    distribution: Fit, points: Array, logs: Array, log_density: Callable[[Array], Array], generator: np.random.Generator
) -> tuple[float, float]:
    """The same, to a distribution that was not fitted to the points."""

    def theirs(count: int) -> Array:
        others = distribution.draws(count, generator)
        return np.asarray(log_density(others) - distribution.log_density(others))

    return _sampled(logs - distribution.log_density(points.reshape(len(points), -1)).reshape(logs.shape), theirs)


def _sampled(ours: Array, theirs: Callable[[int], Array]) -> tuple[float, float]:
    """Each of the distribution's draws costs a gradient, and a few are enough if it fits well."""
    ours = ours.T.ravel()  # by chain
    first = theirs(len(ours) // 4)
    found = _estimate(ours, first)
    return found if found[1] < _SMALL_ERROR else _estimate(ours, np.append(first, theirs(len(ours) - len(first))))


def _estimate(ours: Array, theirs: Array) -> tuple[float, float]:
    """From the logs of the density over the distribution's, at draws from the one and from the other."""
    estimate = float(np.median(ours))
    for _ in range(_ITERATIONS):
        inward, outward = 1 / (1 + np.exp(estimate - theirs)), 1 / (1 + np.exp(ours - estimate))
        estimate += (change := float(np.log(inward.mean() / outward.mean())))
        if abs(change) < _SETTLED:
            break
    by_block = np.array([each.mean() for each in np.array_split(outward, _BLOCKS)])
    error = math.sqrt(sum(each.var() / each.mean() ** 2 / len(each) for each in (inward, by_block)))
    return (estimate, error) if error < _MAX_ERROR else (math.nan, math.nan)
