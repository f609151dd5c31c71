"""Rows of differing lengths, held in flat arrays."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppc.compiler.factor_graphs.factors import Scopes
from ppc.runtime.population import Array, Indices


class Ragged(NamedTuple):
    """The `members` of all rows, end to end."""

    members: Indices
    lengths: Indices

    @property
    def starts(self) -> Indices:
        return starts_of(self.lengths)

    @property
    def owners(self) -> Indices:
        """The row of each member."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def reduce(self, operation: np.ufunc, values: Array, empty: float) -> Array:
        """Combine, row by row, a value for each member."""
        result, has_members = np.full(len(self.lengths), empty, values.dtype), self.lengths > 0
        result[has_members] = operation.reduceat(values, self.starts[has_members])
        return result

    def chosen(self, rows: Array) -> "Ragged":
        """By a mask or by numbers."""
        return Ragged(self.members[stretches(self.starts[rows], self.lengths[rows])], self.lengths[rows])

    def rows(self) -> Iterator[tuple[int, ...]]:
        members = self.members.tolist()
        return (tuple(members[start:end]) for start, end in pairwise([0, *np.cumsum(self.lengths).tolist()]))


def starts_of(lengths: Indices) -> Indices:
    return np.cumsum(lengths) - lengths


def stretches(starts: Indices, lengths: Indices) -> Indices:
    """The ranges with these starts and lengths, end to end."""
    return np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())


def joined(arrays: Iterable[Array], dtype: type = np.intp) -> Array:
    """The entries of any number of arrays, end to end."""
    return np.concatenate([np.empty(0, dtype), *(np.ravel(each) for each in arrays)], dtype=dtype, casting="unsafe")


def ragged(scopes: Sequence[Scopes]) -> Ragged:
    arities = np.array([block.shape[1] for block in scopes], np.intp)
    return Ragged(joined(scopes), np.repeat(arities, np.array([len(block) for block in scopes], np.intp)))


def axis_strides(scopes: Ragged, sizes: Indices) -> Indices:
    """For each member of each scope, in a table whose last axis is contiguous."""
    strides, ends, lengths = np.ones(len(scopes.members), np.intp), np.cumsum(scopes.lengths), scopes.lengths
    for back in range(2, lengths.max(initial=0) + 1):
        ends, lengths = ends[lengths >= back], lengths[lengths >= back]
        after = ends - back + 1
        strides[after - 1] = strides[after] * sizes[scopes.members[after]]
    return strides
