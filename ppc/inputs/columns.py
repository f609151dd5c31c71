"""Reads a whole CSV file, column by column."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Protocol

import numpy as np

from ppc.grammar.errors import Error, counted
from ppc.grammar.values import Seq
from ppc.inputs.celltypes import SURE_POINT, UNSURE_POINT, BadCell, Column, column_of, doubt_of_points, unsure_point
from ppc.inputs.conversion import Mask
from ppc.inputs.names import Matcher
from ppc.inputs.records import ROW_NAMES, Header, Record, read_csv, squared
from ppc.runtime.jobs import in_threads

BULK_FROM = 200_000  # bytes; a smaller file is read in less time than it takes to import Arrow
_MAX_THREADS = 4
_SUMMARY = re.compile(r"(?i)(?:(?:grand |sub)?totals?|sum|mean|average|median):?")
_MAX_FOOTER = 20  # rows


class Cells(Protocol):
    """The cells of one column, without the spaces around them."""

    def empty(self) -> Mask: ...
    def kept(self, rows: Mask) -> "Cells": ...
    def texts(self) -> Sequence[str]: ...
    def last(self, count: int) -> Sequence[str]: ...
    def has(self, pattern: str) -> bool: ...
    def column(self, separator: str, is_used: bool) -> Column: ...


@dataclass(frozen=True)
class _Listed:
    cells: Sequence[str]

    def empty(self) -> Mask:
        return np.array([not cell for cell in self.cells], bool)

    def kept(self, rows: Mask) -> "_Listed":
        return _Listed([self.cells[row] for row in np.flatnonzero(rows).tolist()])

    def texts(self) -> Sequence[str]:
        return self.cells

    def last(self, count: int) -> Sequence[str]:
        return self.cells[-count:]

    def has(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).match, self.cells))

    def column(self, separator: str, is_used: bool) -> Column:
        distinct = {text: code for code, text in enumerate(dict.fromkeys(self.cells))}
        codes = np.fromiter(map(distinct.__getitem__, self.cells), np.intp, len(self.cells))
        return column_of(list(distinct), codes, separator, is_used)


@dataclass
class Sheet:
    """A file whose header has been found. `notes` say where reading it took a decision."""

    header: Header
    _records: Iterator[Record]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, path: str, matcher: Matcher, text: str | None = None) -> "Sheet":
        return cls(*read_csv(path, matcher, text))

    @cached_property
    def _body(self) -> tuple[Sequence[Cells], Callable[[int], int]]:
        """The columns, and the line of each row."""
        header = self.header
        rows = squared(self._records, header, has_others=False)
        if os.path.isfile(header.name) and os.path.getsize(header.name) >= BULK_FROM:
            from ppc.inputs.bulk import read_in_bulk

            if bulk := read_in_bulk(header):
                return self._without_empty_rows(bulk[0], _lines_of(rows, header.line + 1, bulk[1]))
        lines, cells, width = [], list[str](), len(header.columns)
        for line, row, fault in rows:
            if fault:
                raise Error(f"{header.name}, line {line}: {fault}")
            lines.append(line)
            cells += map(str.strip, row)
        return self._without_empty_rows([_Listed(cells[at::width]) for at in range(width)], lines.__getitem__)

    def _without_empty_rows(
        self, columns: Sequence[Cells], line: Callable[[int], int]
    ) -> tuple[Sequence[Cells], Callable[[int], int]]:
        """A row of empty cells only spaces a table, unless every column has gaps in other rows too."""
        gaps = [column.empty() for column in columns if len(columns) > 1]
        if not gaps or not (empty := np.logical_and.reduce(gaps)).any():
            return columns, line
        kept, place = ~empty, f"{self.header.name}, line {line(int(empty.argmax()))}"
        if all((each & kept).any() for each in gaps):
            kept = np.logical_or.accumulate(kept[::-1])[::-1]
        if (empty & kept).any():
            self.notes.append(f"{place}: a row of empty cells is read as missing values; delete it if it is no case")
        if not kept.all():
            place = f"{self.header.name}, line {line(int(kept.argmin()))}"
            rows = counted(int((~kept).sum()), "row")
            self.notes.append(f"{place}: left out {rows} of empty cells; write NA in a row that is a missing case")
            return [column.kept(kept) for column in columns], lambda row: line(int(np.flatnonzero(kept)[row]))
        return columns, line

    def texts(self, at: int) -> Sequence[str]:
        return self._body[0][at].texts()

    def values(self, wanted: Sequence[int], used: Collection[int]) -> list[Seq]:
        """The `wanted` columns. Only those that are `used` can be refused."""
        cells, columns = self._body[0], dict[int, Column]()

        def read(at: int, *_: object) -> Column:
            return cells[at].column(self.header.separator, at in used)

        found = map(read, wanted) if type(cells[0]) is _Listed else in_threads(read, wanted, _MAX_THREADS)
        for at in wanted:
            try:
                columns[at] = column = next(found)
            except BadCell as fault:
                raise Error(self._about(at, fault.row, fault.message)) from None
            self.notes += [self._about(at, *column.remark)] if column.remark else []
        for at in used:
            if columns[at].mark == "." and self.header.separator != ",":
                self._check_points(at)
        if size := columns[wanted[0]].values.size:
            self._note_summary(size)
        else:
            self.notes.append(f"{self.header.name} has no rows under its header, on line {self.header.line}")
        if self.header.has_row_names:
            self.notes.append(f"{self.header.name}: {ROW_NAMES}")
        return [column.values for column in columns.values()]

    def _note_summary(self, size: int) -> None:
        """Its label is in the first column, or in the one after the row names."""
        for at, cells in enumerate(self._body[0][: 1 if self.header.columns[0] else 2]):
            labels = cells.last(_MAX_FOOTER)
            for row, label in enumerate(labels, size - len(labels)):
                if _SUMMARY.fullmatch(label):
                    rows = "the row" if row == size - 1 else "it, and any like it below,"
                    self.notes.append(
                        self._about(at, row, f"{label} is read as a case; delete {rows} if it is a summary")
                    )
                    return

    def _check_points(self, at: int) -> None:
        cells = self._body[0]
        if cells[at].has(SURE_POINT) or not cells[at].has(UNSURE_POINT):
            return
        if doubt := doubt_of_points(self.header.separator, lambda pattern: any(each.has(pattern) for each in cells)):
            row, text = next(each for each in enumerate(self.texts(at)) if re.match(UNSURE_POINT, each[1]))
            raise Error(self._about(at, row, unsure_point(text, doubt)))

    def _about(self, at: int, row: int, message: str) -> str:
        return f"{self.header.name}, line {self._body[1](row)}, column {self.header.columns[at]}: {message}"


def _lines_of(rows: Iterator[Record], first: int, are_consecutive: Callable[[], bool]) -> Callable[[int], int]:
    """Reads only as far as the row that is asked for."""
    lines: list[int] = []

    def line(row: int) -> int:
        if are_consecutive():
            return first + row
        lines.extend(record.line for record in islice(rows, max(0, row + 1 - len(lines))))
        return lines[row]

    return line
