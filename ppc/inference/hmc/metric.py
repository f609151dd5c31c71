"""The metric that minimises the Fisher divergence from a standard normal, as in nutpie (Seyboldt and others).

It is the geometric mean of the draws' covariance and the inverse of their gradients', which is exact for a normal
distribution whatever the draws. In many dimensions it is diagonal but for a subspace, where the scales differ most.
"""

from typing import NamedTuple

import numpy as np

from ppc.runtime.population import Array

_DRAWS_PER_DIMENSION = 2.5
_MAX_STRETCH = 2.0
_NOTABLE_STRETCH = 1.35  # of a direction, for it to be kept in a subspace
_POWER_ITERATIONS = 2
_DRAWS_FOR_QUANTILES = 64


class Metric(NamedTuple):
    """Its root takes a momentum to a velocity. That is `diagonal` plus `outer` times `inner`, or else `inner` alone."""

    diagonal: Array
    inner: Array
    outer: Array | None
    stiffness: Array  # the mean curvatures along the new axes

    @property
    def products(self) -> int:
        """In multiplying by the root."""
        return self.inner.size * (1 if self.outer is None else 2)


def fitted(positions: Array, gradients: Array, max_rank: int) -> Metric:
    """Each has a column for each draw."""
    dimensions, count = positions.shape
    distinct = len(np.unique(positions[0]))  # resampling and rejection leave copies
    rank = int(min(max_rank, count / _DRAWS_PER_DIMENSION, distinct / 1.2))
    positions, gradients = _tamed(positions), _tamed(gradients)
    steepness = np.sqrt(_mean_products(gradients, gradients))
    scales = 1 / np.where(steepness > 0, steepness, 1.0)
    positions *= 1 / scales
    gradients *= scales
    if 1 < dimensions <= rank:
        root, inverse = _dense_root(positions, gradients)
        return Metric(np.zeros(dimensions), scales * root, None, _stiffness(inverse @ positions, root.T @ gradients))
    stretches = _stretch(_mean_products(positions, positions))
    scales *= stretches
    positions *= 1 / stretches
    gradients *= stretches
    axes, stretches = _notable_axes(positions, gradients, min(rank, dimensions) // 2)
    if len(stretches):
        positions += (axes * (1 / stretches - 1)) @ (axes.T @ positions)
        gradients += (axes * (stretches - 1)) @ (axes.T @ gradients)
    return Metric(scales[:, 0], axes.T, scales * axes * (stretches - 1), _stiffness(positions, gradients))


def _dense_root(positions: Array, gradients: Array) -> tuple[Array, Array]:
    """With its inverse."""
    count = positions.shape[1]
    curvatures, axes = np.linalg.eigh(gradients @ gradients.T / count)
    roots = np.sqrt(np.maximum(curvatures, 1e-10))
    whitened = (axes * roots).T @ positions
    variances, rotation = np.linalg.eigh(whitened @ whitened.T / count)
    stretches = _stretch(variances)
    return (axes / roots) @ (rotation * stretches), (rotation / stretches).T @ (axes * roots).T


def _notable_axes(positions: Array, gradients: Array, rank: int) -> tuple[Array, Array]:
    """Orthonormal directions whose scales are far from 1, and those scales.

    The wide ones lead in the positions and the narrow ones in the gradients, so subspace iteration on both finds them.
    Their scales come from other draws, in which a direction that led by luck is ordinary.
    """
    if not rank:
        return np.zeros((len(positions), 0)), np.zeros(0)
    both = np.hstack([positions[:, ::2], gradients[:, ::2]])
    basis = both[:, :: both.shape[1] // rank][:, :rank]
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(both @ (both.T @ basis))[0]
    axes, stretches, _ = np.linalg.svd(
        _dense_root(basis.T @ positions[:, 1::2].copy(), basis.T @ gradients[:, 1::2].copy())[0]
    )
    is_notable = np.abs(np.log(stretches)) > np.log(_NOTABLE_STRETCH)
    return basis @ axes[:, is_notable], stretches[is_notable]


def _mean_products(rows: Array, others: Array) -> Array:
    """As a column."""
    return np.asarray(np.einsum("dn,dn->d", rows, others)[:, None] / rows.shape[1])


def _stretch(variances: Array) -> Array:
    """A variance well under 1 means a bound, which gradients do not show."""
    variances = np.where(variances > 1e-14, variances, 1e-2)
    return np.asarray(np.minimum(np.minimum(variances**0.25, _MAX_STRETCH), 1.5 * variances**0.5))


def _stiffness(places: Array, forces: Array) -> Array:
    """It errs low, as too high a one keeps a stray particle from falling back.

    The mean of place times force is -1 at equilibrium. A population that is still too wide has a larger one.
    """
    squares, spreads, pushes = (
        _mean_products(*pair)[:, 0] for pair in ((forces, forces), (places, places), (places, forces))
    )
    return np.asarray(0.95 * squares / np.maximum(-pushes - np.sqrt(spreads * squares * 4 / places.shape[1]), 1))


def _tamed(columns: Array) -> Array:
    """Less their mean, with the few that lie far out drawn in."""
    some = columns[:, :: max(1, columns.shape[1] // _DRAWS_FOR_QUANTILES)]
    middles = np.sort(some)[:, some.shape[1] // 2, None]  # a vector sort is far quicker than `np.median`
    limits = 4 * np.sort(np.abs(some - middles))[:, int(0.9 * (some.shape[1] - 1)), None]
    gaps = columns - middles
    sizes = np.abs(gaps)
    sizes *= 1 / np.where(limits > 0, limits, np.inf)
    gaps *= 1 / sizes.max(0, initial=1)
    gaps -= gaps.mean(1, keepdims=True)
    return np.asarray(gaps)
