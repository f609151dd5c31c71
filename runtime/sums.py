"""The passes over a batch's particles that a summary needs. A native engine brings faster ones."""

import numpy as np

from ppc.runtime.population import Array, Indices


class Sums:
    def moments(self, weights: Array, block: Array, centres: Array, starts: Indices) -> tuple[Array, Array]:
        """Each row's weighted distances from its centre, summed over each stretch, and their squares, over all."""
        distances = block - centres[:, None]
        weighted = distances * weights
        return np.add.reduceat(weighted, starts, axis=1), np.einsum("ij,ij->i", weighted, distances)

    def masses(self, weights: Array, starts: Indices) -> tuple[Array, float]:
        """The weights summed over each stretch, and their squares, over all."""
        return np.add.reduceat(weights, starts), float(np.einsum("i,i", weights, weights))

    def counts(self, weights: Array, block: Array, shifts: Array, starts: Indices, cells: int) -> Array:
        """The mass of each stretch in each cell. An entry's cell is itself plus its row's shift."""
        stretches = np.arange(len(starts)).repeat(np.diff(starts, append=len(weights)))
        places = (block + shifts[:, None]).astype(np.intp) * len(starts) + stretches
        return np.bincount(places.ravel(), np.tile(weights, len(block)), cells * len(starts)).reshape(cells, -1)

    def crossings(self, weights: Array, count: int, step: float, jitter: float) -> Indices:
        """Where the running sum of the weights passes each of `count` levels. The first is `jitter` steps up."""
        passed = np.minimum((weights.cumsum() / step + (1 - jitter)).astype(np.intp), count)
        return np.bincount(passed, minlength=count)[:count].cumsum().clip(0, len(weights) - 1)
