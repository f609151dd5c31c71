"""The shape of a population, as a change of coordinates under which it is round.

Gradients show how narrow each mode is, and positions how far the particles spread. For a normal distribution the
geometric mean of the two is exact. Where they differ widely, as between modes or in a funnel, the gradients prevail.
"""

from typing import NamedTuple

import numpy as np

from ppc.runtime.population import Array

_MAX_DENSE, _PARTICLES_PER_DIMENSION = 300, 2.5
_MAX_STRETCH = 2.0


class Metric(NamedTuple):
    """`root` takes a momentum to a velocity. It is a matrix, or a column for a diagonal one."""

    root: Array
    is_dense: bool
    stiffness: Array  # a column of the mean curvatures along the new axes

    def strides(self, steps: Array) -> Array:
        """A leapfrog that drifts for these times keeps a Gaussian's energy exactly, however long its steps."""
        return np.asarray(steps / (1 + 0.25 * self.stiffness * (steps * steps)))

    def velocity(self, momenta: Array) -> Array:
        return np.asarray(self.root @ momenta if self.is_dense else self.root * momenta)

    def force(self, gradients: Array) -> Array:
        return np.asarray(self.root.T @ gradients if self.is_dense else self.root * gradients)


def metrics_of(positions: Array, gradients: Array) -> list[Metric]:
    """One for each of several populations, which is quicker than one by one. They lie along the first axis."""
    _, dimensions, count = positions.shape
    distinct = 1 + (positions[:, 0, 1:] != positions[:, 0, :-1]).sum(1).min()  # resampling leaves copies side by side
    positions, gradients = _tamed(np.array([positions, gradients]))
    steepness = np.sqrt(_mean_products(gradients, gradients))
    scales = 1 / np.where(steepness > 0, steepness, 1.0)
    positions, gradients = positions / scales, gradients * scales
    if is_dense := 1 < dimensions <= min(_MAX_DENSE, count / _PARTICLES_PER_DIMENSION, distinct / 1.2):
        curvatures, axes = np.linalg.eigh(gradients @ _turned(gradients) / count)
        roots = np.sqrt(np.maximum(curvatures, 1e-10))[:, None]
        whitened = _turned(axes * roots) @ positions
        variances, rotation = np.linalg.eigh(whitened @ _turned(whitened) / count)
        root = (axes / roots) @ rotation * (stretch := _stretch(variances)[:, None])
        stiffness = _stiffness(_turned(rotation / stretch) @ whitened, _turned(root) @ gradients)
    else:
        root = _stretch(_mean_products(positions, positions))
        stiffness = _stiffness(positions / root, gradients * root)
    return [Metric(root, bool(is_dense), own) for root, own in zip(scales * root, stiffness, strict=True)]


def _turned(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _mean_products(rows: Array, others: Array) -> Array:
    """As columns."""
    return np.asarray(np.einsum("pdn,pdn->pd", rows, others)[..., None] / rows.shape[-1])


def _stretch(variances: Array) -> Array:
    """A variance well under 1 means a bound, which gradients do not show."""
    variances = np.where(variances > 1e-14, variances, 1e-2)
    return np.asarray(np.minimum(np.minimum(variances**0.25, _MAX_STRETCH), 1.5 * variances**0.5))


def _stiffness(places: Array, forces: Array) -> Array:
    """It errs low, as too high a one keeps a stray particle from falling back.

    The mean of place times force is -1 at equilibrium. A population that is still too wide has a larger one.
    """
    squares, spreads, pushes = (
        _mean_products(*pair) for pair in ((forces, forces), (places, places), (places, forces))
    )
    return np.asarray(0.95 * squares / np.maximum(-pushes - np.sqrt(spreads * squares * 4 / places.shape[-1]), 1))


def _tamed(columns: Array) -> Array:
    """Less their mean, with the few that lie far out drawn in."""
    count = columns.shape[-1]
    gaps = columns - np.sort(columns)[..., count // 2, None]  # a vector sort is far quicker than `np.median`
    sizes = np.abs(gaps)
    limits = 4 * np.sort(sizes)[..., int(0.9 * (count - 1)), None]
    sizes /= np.where(limits > 0, limits, np.inf)
    gaps /= sizes.max(-2, keepdims=True, initial=1)
    return np.asarray(gaps - gaps.sum(-1, keepdims=True) / count)
