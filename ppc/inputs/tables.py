"""Rows under a header, one at a time, bound to a model's names: from a CSV file, or from Python's values."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from typing import Any

import numpy as np

from ppc.grammar.errors import Error, listed
from ppc.inputs.celltypes import cell_value
from ppc.inputs.conversion import frame_columns, from_python, is_frame
from ppc.inputs.names import Matcher, with_near_match
from ppc.inputs.records import ROW_NAMES, Record, read_csv, squared

Rows = str | PathLike[str] | Iterable[Mapping[str, object]]  # a file, dictionaries, or a data frame

_ROWS_TO_FIND_KEYS = 1000


@dataclass(frozen=True)
class DataTable:
    """`bound` gives the column of each wanted name that has one. Without a `separator`, the cells are Python's."""

    name: str
    wanted: Collection[str]
    columns: Sequence[str]
    bound: Mapping[str, int]
    records: Iterator[Record]
    separator: str = ""
    doubt: str = ""  # why a point may part thousands
    has_row_names: bool = False

    @property
    def others(self) -> list[int]:
        taken = set(self.bound.values())
        return [column for column in range(len(self.columns)) if column not in taken]

    @property
    def notes(self) -> list[str]:
        free = [name for name in self.wanted if name not in self.bound]
        unused = [with_near_match(self.columns[column], free) for column in self.others if self.columns[column]]
        notes = [f"{self.name} has columns that the model does not use: {listed(unused)}"] if unused else []
        if self.has_row_names:
            notes.append(f"{self.name}: {ROW_NAMES}")
        return notes

    def kept(self, records: Sequence[Record], column: int) -> list[object]:
        """The cells of a column that is passed on."""
        return [record.cells[column].strip() if self.separator else record.cells[column] for record in records]

    def located(self, record: Record, message: str) -> Error:
        return Error(f"{self.name}, {'line' if self.separator else 'row'} {record.line}: {message}")

    def bindings(self, record: Record) -> dict[str, object]:
        """A row as a program's data."""
        if record.fault:
            raise Error(record.fault)
        return {name: self._value(name, record.cells[column]) for name, column in self.bound.items()}

    def all_bindings(self) -> list[dict[str, object]]:
        rows = []
        for record in self.records:
            try:
                rows.append(self.bindings(record))
            except Error as error:
                raise self.located(record, error.message) from None
        return rows

    def _value(self, name: str, cell: object) -> object:
        return cell_value(name, str(cell).strip(), self.separator, self.doubt) if self.separator else cell


def read_table(rows: Rows, wanted: Collection[str]) -> DataTable:
    matcher = Matcher(wanted)
    if isinstance(rows, str | PathLike):
        header, records = read_csv(str(rows), matcher)
        bound = matcher.bound(header.name, header.columns)
        records = squared(records, header, has_others=len(bound) < len(header.columns))
        return DataTable(
            header.name,
            matcher.wanted,
            header.columns,
            bound,
            records,
            header.separator,
            header.doubt,
            header.has_row_names,
        )
    if is_frame(rows):
        pairs = frame_columns(rows)
        columns = [name for name, _ in pairs]
        bound = matcher.bound("the rows", columns)
        cells = [from_python(each) if at in bound.values() else _passed(each) for at, (_, each) in enumerate(pairs)]
        records = (Record(*each) for each in enumerate(zip(*cells, strict=True), 1))
        return DataTable("the rows", wanted, columns, bound, records)
    return _from_mappings(iter(rows), matcher)


def _passed(column: Any) -> Iterable[object]:
    cells: Iterable[object] = column.astype(object).where(column.notna(), None) if hasattr(column, "notna") else column
    return cells


def _present(cell: object) -> object:
    return None if isinstance(cell, float | np.floating) and cell != cell else cell


def _from_mappings(rows: Iterator[Mapping[str, object]], matcher: Matcher) -> DataTable:
    first = list(islice(rows, _ROWS_TO_FIND_KEYS))
    keys = dict.fromkeys(key for row in first if isinstance(row, Mapping) for key in row)
    if not keys or len(first) == _ROWS_TO_FIND_KEYS:  # later rows may name what these leave out
        named = {name for key in keys for name in matcher.names(str(key))}
        keys.update(dict.fromkeys(name for name in matcher.wanted if name not in named))

    def record(line: int, row: object) -> Record:
        if not isinstance(row, Mapping):
            return Record(line, [None] * len(keys), f"a row must be a dictionary, but this is a {type(row).__name__}")
        new = [str(key) for key in row if key not in keys]
        return Record(
            line, [_present(row.get(key)) for key in keys], f"earlier rows have no {', '.join(new)}" if new else ""
        )

    columns, records = list(map(str, keys)), (record(*each) for each in enumerate(chain(first, rows), 1))
    return DataTable("the rows", matcher.wanted, columns, matcher.bound("the rows", columns), records)
