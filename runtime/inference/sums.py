"""The passes over a batch's particles that a summary needs. A native engine brings faster ones."""

import numpy as np

from ppc.runtime.population import Array, Indices


class Sums:
    def moments(self, weights: Array, block: Array, centres: Array, starts: Indices) -> tuple[Array, Array]:
        """Each row's weighted distances from its centre, summed over each stretch, and their squares, over all."""
        distances = block - centres[:, None]
        weighted = distances * weights
        return np.add.reduceat(weighted, starts, axis=1), np.einsum("ij,ij->i", weighted, distances)

    def squares(self, weights: Array) -> float:
        return float(np.einsum("i,i", weights, weights))

    def crossings(self, weights: Array, levels: Array) -> Indices:
        """For each of the rising levels, the first position at which the running sum of the weights passes it."""
        return np.minimum(weights.cumsum().searchsorted(levels, side="right"), len(weights) - 1)
