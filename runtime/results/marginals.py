"""Each value's equally weighted draws, and their quantiles. They are gathered when needed, a few values at a time."""

import math
from collections.abc import Sequence

import numpy as np

from ppc.runtime.jobs import in_threads
from ppc.runtime.population import Array
from ppc.runtime.results.draws import evenly_chosen
from ppc.runtime.results.tallies import MAX_DRAWN_NUMBERS, Tallies

_BLOCK, _BLOCK_FOR_A_BATCH = 2**17, 2**12  # draws: these stay in the cache, and these hide the cost of a visit


class Marginals:
    def __init__(self, tallies: Tallies) -> None:
        self._values = len(tallies.paths)
        most = max(1, 2 * MAX_DRAWN_NUMBERS // max(1, self._values))
        self._count = min(sum(each.entries.shape[1] for each in tallies.kept), most)
        self._chosen = list(evenly_chosen(tallies, self._count, 0.5))

    def rows(self, start: int, end: int) -> Array:
        """A new table, with NaN where a value is no number."""
        table = np.full((end - start, self._count), math.nan)
        for (rows, entries, *_), own, places in self._chosen:
            if isinstance(rows, slice):
                entries = entries[start:end]
                rows = slice(len(entries))
            else:
                is_wanted = (start <= rows) & (rows < end)
                rows, entries = rows[is_wanted] - start, entries[is_wanted]
            table[rows, places] = entries if len(own) == entries.shape[1] else entries.take(own, axis=1)
        return table

    def rising(self, row: int) -> Array:
        (draws,) = self.rows(row, row + 1)
        return np.sort(draws[draws == draws])

    def sketch(self, row: int, points: int) -> Array:
        step = max(1, self._count // (2 * points))
        return self.rising(row)[step // 2 :: step]

    def ranked(self, levels: Sequence[float], threads: int) -> Array:
        """The function `ranked`, for all values."""
        step = max(1, max(_BLOCK, _BLOCK_FOR_A_BATCH * len(self._chosen)) // self._count)

        def block(start: int, *_: object) -> Array:
            return ranked(self.rows(start, min(start + step, self._values)), levels)

        starts = range(0, self._values, step)
        return np.concatenate(list(in_threads(block, starts, threads))) if len(starts) > 1 else block(0)


def ranked(draws: Array, levels: Sequence[float]) -> Array:
    """For each row: its count of numbers, the least, the greatest, and three quantiles. This reorders the rows."""
    size, least = draws.shape[1], draws.min(axis=1)
    if np.isnan(least).any():
        draws.sort(axis=1)
        counts = np.count_nonzero(draws == draws, axis=1)
        ranks = np.maximum(np.ceil(counts[:, None] * (0, 1, *levels)).astype(np.intp) - 1, 0)
        return np.column_stack([counts, np.take_along_axis(draws, ranks, axis=1)])
    low, middle, high = places = [math.ceil(size * level) - 1 for level in levels]
    for start, end, rank in ((0, size, middle), (0, middle, low), (middle + 1, size, high)):
        if start <= rank < end:
            draws[:, start:end].partition(rank - start, axis=1)  # one at a time is several times faster
    return np.column_stack([np.full(len(draws), size), least, draws[:, high:].max(axis=1), draws[:, places]])
