"""The two passes over a batch's particles that a summary needs. A native engine brings faster ones."""

import numpy as np

from ppc.runtime.population import Array, Indices


class Sums:
    def moments(self, weights: Array, data: Array, centre: float, starts: Indices) -> tuple[Array, float]:
        """The weighted distances from `centre`, summed over each stretch, and their squares, summed over all."""
        distances = data - centre
        weighted = weights * distances
        return np.add.reduceat(weighted, starts), float(np.einsum("i,i", weighted, distances))

    def crossings(self, weights: Array, levels: Array) -> Indices:
        """For each of the rising levels, the first position at which the running sum of the weights passes it."""
        return np.minimum(weights.cumsum().searchsorted(levels, side="right"), len(weights) - 1)
