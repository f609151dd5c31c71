"""How closely the particles of a tempered population are related.

A lineage is the descendants of one stretch of particles. Once moves have made all particles forget where they were,
genealogy no longer matters, and new lineages begin. A mode is lost by chance only while moves cannot leave it, so it is
guarded by the number of lineages that last from one forgetting to the next.
"""

import math

import numpy as np

from ppc.runtime.population import Array, Indices

_MEMORY, _MEMORY_BY_LUCK = 0.1, 2.5  # a coordinate's correlation with its past; the second is in standard errors


class Lineages:
    """Without `positions`, the particles are never seen to forget."""

    def __init__(self, starts: Indices, size: int, positions: Array | None) -> None:
        self.starts = self._first_starts = starts
        self._size, self._past = size, None if positions is None else positions.copy()
        self.memory = 0.0  # the largest correlation of a coordinate with that of the lineage's founder
        self._fewest, self.earlier_variance = math.inf, 0.0  # of the log evidence, from lineages that have ended

    def follow(self, ancestors: Indices) -> None:
        self.starts, self.memory = np.sort(ancestors).searchsorted(self.starts), 1.0
        self._past = None if self._past is None else self._past[:, ancestors]
        self._first_starts, self._size = self._first_starts * len(ancestors) // self._size, len(ancestors)

    def fewest(self, log_weights: Array) -> float:
        """The effective number of lineages, now or at the worst forgetting."""
        weights = np.append(0, np.exp(log_weights - log_weights.max()).cumsum())
        shares = np.diff(weights[np.append(self.starts, self._size)]) / weights[-1]
        return min(self._fewest, 1 / float(shares @ shares))

    def test_memory(self, positions: Array) -> None:
        """For particles of equal weight."""
        if self._past is None:
            return
        self.memory = float(np.einsum("dn,dn->d", _standardised(self._past), _standardised(positions)).max())
        if self.memory < _MEMORY + _MEMORY_BY_LUCK / math.sqrt(self._size):
            gaps = np.diff(self.starts - self._first_starts, append=0) / self._size
            self.earlier_variance += float(gaps @ gaps) * len(gaps) / (len(gaps) - 1)
            self._fewest = self.fewest(np.zeros(self._size))
            self.starts, self._past, self.memory = self._first_starts, positions.copy(), 0.0


def _standardised(rows: Array) -> Array:
    """So that the product of two rows is their correlation."""
    gaps = rows - rows.mean(1, keepdims=True)
    return np.asarray(gaps / np.maximum(np.linalg.norm(gaps, axis=1, keepdims=True), 1e-300))
