"""Rows of a table as evidence about a network."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any, TypeVar

import numpy as np

from ppc.grammar.errors import Error
from ppc.inputs.celltypes import MISSING
from ppc.inputs.conversion import from_python
from ppc.inputs.records import Record
from ppc.inputs.tables import DataTable
from ppc.networks.evidence import Evidence, state_of
from ppc.networks.structure import Structure
from ppc.runtime.jobs import in_threads
from ppc.runtime.population import Array, Indices

UNSEEN, _UNKNOWN = -1, -2
_CELLS_AT_ONCE, _WORK_AT_ONCE = 1 << 17, 1 << 25

Item = TypeVar("Item")
Done = TypeVar("Done")


class Cases:
    """Turns records into codes: for each of `variables`, its state or `UNSEEN`."""

    def __init__(self, structure: Structure, evidence: Evidence, table: DataTable) -> None:
        self.structure, self.table = structure, table
        bound = sorted((structure.numbers[name], column) for name, column in table.bound.items())
        self.variables, self._columns = [variable for variable, _ in bound], [column for _, column in bound]
        for variable in filter(evidence.__contains__, self.variables):
            raise Error(f"{structure.names[variable]} is observed twice, the second time by {table.name}")
        self._codes = [
            dict.fromkeys(MISSING, UNSEEN) | {state: code for code, state in enumerate(structure.states[variable])}
            for variable in self.variables
        ]

    def batches(self, size: int) -> Iterator[list[Record]]:
        return iter(lambda: list(islice(self.table.records, size)), [])

    def codes(self, records: Sequence[Record]) -> tuple[Indices, dict[int, Error]]:
        """The codes by record, and the faults by position. A faulty record says nothing."""
        faults = {at: Error(record.fault) for at, record in enumerate(records) if record.fault}
        columns = list(zip(*(record.cells for record in records), strict=True))
        codes = np.empty((len(self._columns), len(records)), np.intp)
        for row, column, known in zip(codes, self._columns, self._codes, strict=True):
            cells: Iterable[Any] = columns[column] if self.table.separator else map(_text, columns[column])
            row[:] = np.fromiter(map(known.get, cells, repeat(_UNKNOWN)), np.intp, len(records))
        for place, at in np.argwhere(codes == _UNKNOWN).tolist():
            try:
                codes[place, at] = UNSEEN if at in faults else self._code(place, columns[self._columns[place]][at])
            except Error as error:
                faults[at] = error
        codes[:, list(faults)] = UNSEEN
        return codes.T, faults

    def _code(self, place: int, cell: object) -> int:
        value = cell.strip() if isinstance(cell, str) else from_python(cell)
        if isinstance(value, str) and value in self._codes[place]:
            return self._codes[place][value]
        if isinstance(value, float) and math.isnan(value):
            return UNSEEN
        return state_of(self.structure, self.variables[place], value)

    def evidence(self, codes: Indices) -> dict[int, int]:
        return {each: code for each, code in zip(self.variables, codes.tolist(), strict=True) if code != UNSEEN}


def _text(cell: object) -> str | None:
    return "" if cell is None else cell if isinstance(cell, str) else None


def indicators(sizes: Indices, variables: Sequence[int] | Indices, codes: Indices) -> Array:
    """Log likelihoods for a circuit's rows: minus infinity at each state that a row's codes rule out."""
    whole = np.full((len(codes), len(sizes)), UNSEEN, np.int32)
    whole[:, variables] = codes
    seen, states = whole.repeat(sizes, axis=1), np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    return np.where((seen == states.astype(np.int32)) | (seen == UNSEEN), 0, -np.inf)


def batch_size(sizes: Indices, work: int) -> int:
    """Enough rows to hide Python's share of the work, and few enough to stay in the cache and to stop soon."""
    return max(8, min(_CELLS_AT_ONCE // int(sizes.sum() + 32), _WORK_AT_ONCE // (work + 1)) // 8 * 8)


def threaded_map(work: Callable[[Item], Done], items: Iterable[Item], threads: int) -> Iterator[Done]:
    """As `map`, on threads that stay only a little ahead of the reader."""
    items = iter(items)
    yield from map(work, islice(items, 1 if threads > 1 else None))  # the first compiles what the others share
    yield from in_threads(lambda item, _: work(item), items, threads)
