"""Finds the few observations that make evidence impossible."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.errors import listed
from ppc.networks.evidence import Evidence, described
from ppc.networks.structure import Structure
from ppc.outputs.rows import Impossible
from ppc.runtime.population import Indices

Flags = NDArray[np.bool_]

_MAX_CULPRITS = 8


def culprits(observed: Flags, is_impossible: Callable[[Indices, Flags], Flags]) -> Flags:
    """For each row of observations, a part that is still impossible. `is_impossible` tests parts of the rows named.

    The shortest impossible prefix ends with a culprit; it is kept, and the search goes on among those before it.
    """
    ranks, found = observed.cumsum(axis=1), np.zeros_like(observed)
    high = observed.sum(axis=1)  # the culprits so far, with this many of the first observations, are impossible
    for _ in range(_MAX_CULPRITS):
        low, middle = np.full(len(high), -1), np.zeros_like(high)
        while len(rows := np.flatnonzero((high - low > 1) & (high > 0))):
            fails = is_impossible(rows, found[rows] | (observed[rows] & (ranks[rows] <= middle[rows, None])))
            high[rows[fails]], low[rows[~fails]] = middle[rows[fails]], middle[rows[~fails]]
            middle = (low + high) // 2
        found |= observed & (ranks == high[:, None])
        high = np.maximum(high - 1, 0)
    found |= observed & (ranks <= high[:, None])
    return found


def conflict(structure: Structure, evidence: Evidence, beside: str = "") -> Impossible:
    if not evidence:
        return Impossible("the network is impossible: its tables give every assignment a weight of 0")
    verdict = "has probability 0" if len(evidence) == 1 else "cannot hold together"
    return Impossible(f"the evidence is impossible: {listed(described(structure, evidence))} {verdict}{beside}")
