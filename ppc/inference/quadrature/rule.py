"""The nodes of one cell, and what their values say of its integral, its error, and what may lie between them.

Values come as arrays whose last axis runs over a cell's nodes.
"""

from functools import cache, reduce

import numpy as np
from numpy.polynomial import legendre

from ppc.runtime.population import Array

_ORDERS = {1: 15, 2: 9, 3: 7}
_INSET = 1e-12  # so that a jump on a cell's edge belongs to neither side
_TWIN = 1e-6


class Rule:
    """A product of Gauss-Lobatto rules. Each end node has a twin of no weight, which gives the slope there."""

    def __init__(self, dimensions: int) -> None:
        order = _ORDERS[dimensions]
        last = legendre.Legendre.basis(order - 1)
        inner = np.sort(last.deriv().roots().real)
        lobatto = np.array([-1, *inner, 1])
        self.dimensions, self.side = dimensions, order + 2
        self.size = self.side**dimensions
        self.line = np.array([_INSET - 1, _TWIN - 1, *inner, 1 - _TWIN, 1 - _INSET])
        self.to_series = np.insert(np.linalg.inv(legendre.legvander(lobatto, order - 1)), [1, order - 1], 0, axis=1)
        self.line_weights = 2 * self.to_series[0]
        self.nodes = np.stack(np.meshgrid(*[self.line] * dimensions, indexing="ij")).reshape(dimensions, -1)
        self.face_weights = reduce(np.multiply.outer, [self.line_weights] * (dimensions - 1), np.ones(1)).ravel()
        self.weights = np.multiply.outer(self.face_weights, self.line_weights).ravel()

    def lines(self, values: Array, axis: int) -> Array:
        """The last axis becomes two: one over the lines along `axis`, and one along each line."""
        grid = values.reshape(-1, self.side**axis, self.side, self.side ** (self.dimensions - 1 - axis))
        return grid.swapaxes(2, 3).reshape(*values.shape[:-1], self.size // self.side, self.side)

    def errors(self, values: Array) -> Array:
        """For each axis, from the last terms of each line's Legendre series and how fast they fall."""
        found = []
        for axis in range(self.dimensions):
            lines = self.lines(values, axis)
            terms = np.abs(self.to_series[-4:] @ lines.reshape(-1, self.side).T)
            earlier, last = (
                (pair[0] + pair[1]).reshape(lines.shape[:-1]) @ self.face_weights for pair in (terms[:2], terms[2:])
            )
            found.append(last * np.fmin(1, 2 * last / earlier))
        return np.stack(found, axis=-1)

    def headroom(self, values: Array) -> Array:
        """For each cell and axis: how far above its highest node the function may rise between nodes.

        It is a true bound where the function is concave, as a log density is around a peak, however narrow.
        """
        gaps, top, found = np.diff(self.line)[:, None], values.max(axis=-1), []
        for axis in range(self.dimensions):
            lines = np.ascontiguousarray(self.lines(values, axis).reshape(-1, self.side).T)
            slopes = (lines[1:] - lines[:-1]) / gaps
            slopes[np.isinf(slopes)] = np.nan
            from_left = lines[1:-2] + np.maximum(slopes[:-2], 0) * gaps[1:-1]
            from_right = lines[2:-1] - np.minimum(slopes[2:], 0) * gaps[1:-1]
            highest = np.fmax.reduce(np.fmin(from_left, from_right), axis=0).reshape(len(values), -1)
            found.append(np.fmax(np.fmax.reduce(highest, axis=1) - top, 0))
        return np.stack(found, axis=-1)

    def interpolation(self, points: Array) -> Array:
        """The matrix from a line's values to those at `points`."""
        return np.asarray(legendre.legvander(points, self.side - 3) @ self.to_series).T

    def accumulation(self, points: Array) -> Array:
        """The matrix from a line's values to their integrals up to `points`."""
        return np.asarray(legendre.legvander(points, self.side - 2) @ legendre.legint(self.to_series, lbnd=-1)).T


@cache
def rule_of(dimensions: int) -> Rule:
    return Rule(dimensions)
