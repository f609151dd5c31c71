"""Reads rows under a header, one at a time: from CSV as spreadsheets and R write it, or from Python's values."""

import csv
import io
import re
import sys
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from typing import Any, NamedTuple

from ppc.data import listed, parse, with_near_match
from ppc.grammar.errors import Error, Source, counted

Rows = str | PathLike[str] | Iterable[Mapping[str, object]]  # a file, dictionaries, or a data frame

MISSING = frozenset(["", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "?", "*"])
_SEPARATORS = ",;\t|"
_LINES_TO_FIND_HEADER = 30
_ROWS_TO_FIND_KEYS = 1000
_UNDECODED = re.compile("[\udc80-\udcff]")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
_NOT_UTF8 = "is not UTF-8 text; save it as UTF-8"


class Record(NamedTuple):
    """`cells` has one for each column, even if there is a `fault`. `line` counts rows where there is no file."""

    line: int
    cells: Sequence[Any]
    fault: str = ""


@dataclass(frozen=True)
class Table:
    """`bound` gives the column of each wanted name that has one. Without a `separator`, the cells are Python's."""

    name: str
    wanted: Collection[str]
    columns: Sequence[str]
    bound: Mapping[str, int]
    records: Iterator[Record]
    separator: str = ""

    @property
    def others(self) -> list[int]:
        taken = set(self.bound.values())
        return [column for column in range(len(self.columns)) if column not in taken]

    @property
    def notes(self) -> list[str]:
        free = [name for name in self.wanted if name not in self.bound]
        unused = [with_near_match(self.columns[column], free) for column in self.others if self.columns[column]]
        return [f"{self.name} has columns that the model does not use: {listed(unused)}"] if unused else []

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
        if not self.separator:
            return cell
        text = str(cell).strip()
        if text in MISSING:
            return None
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        number = text if self.separator == "," else text.replace(",", ".")
        if len(text) < 400 and (found := _NUMBER.fullmatch(number)):
            if self.separator != ";" and re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", text):
                raise Error(f"{name} is {text}, whose comma may mark decimals or thousands; write it without one")
            return float(number) if any(found.groups()) else int(number)
        return parse(Source(name, text), is_edn=True) if text[0] in "[{:" else text


def read_table(rows: Rows, wanted: Collection[str]) -> Table:
    """Columns match the `wanted` names exactly, or else apart from case, and from _ or a space for -."""
    if isinstance(rows, str | PathLike):
        return _from_file(str(rows), _Matcher(wanted))
    if hasattr(rows, "columns") and hasattr(rows, "itertuples"):
        columns, plain = list(map(str, rows.columns)), rows.astype(object).where(rows.notna(), None)  # type: ignore[attr-defined]
        records = (Record(*each) for each in enumerate(plain.itertuples(index=False, name=None), 1))
        return Table("the rows", wanted, columns, _Matcher(wanted).bound("the rows", columns), records)
    return _from_mappings(iter(rows), _Matcher(wanted))


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().casefold())


class _Matcher:
    def __init__(self, wanted: Collection[str]) -> None:
        self.wanted = dict.fromkeys(wanted)
        self._by_fold: dict[str, list[str]] = {}
        for name in wanted:
            self._by_fold.setdefault(_folded(name), []).append(name)

    def names(self, column: str) -> Sequence[str]:
        return [column] if column in self.wanted else self._by_fold.get(_folded(column), ())

    def bound(self, origin: str, columns: Sequence[str]) -> dict[str, int]:
        bound: dict[str, int] = {}
        for at, column in enumerate(columns):
            names = self.names(column)
            if len(names) > 1:
                raise Error(f"the column {column} of {origin} could be {' or '.join(names)}")
            if names and bound.setdefault(names[0], at) != at:
                raise Error(f"{origin} has two columns for {names[0]}: columns {bound[names[0]] + 1} and {at + 1}")
        if not bound:
            has = ", ".join(with_near_match(column[:40], list(self.wanted)) for column in columns[:10]) or "none"
            needs = listed(list(self.wanted))
            wants = f"the model takes {needs}" if needs else "the model has nothing left to bind"
            raise Error(f"no column of {origin} binds anything: its columns are {has}, but {wants}")
        return bound


def _from_mappings(rows: Iterator[Mapping[str, object]], matcher: _Matcher) -> Table:
    first = list(islice(rows, _ROWS_TO_FIND_KEYS))
    keys = dict.fromkeys(key for row in first if isinstance(row, Mapping) for key in row)
    if not keys or len(first) == _ROWS_TO_FIND_KEYS:  # later rows may name what these leave out
        named = {name for key in keys for name in matcher.names(str(key))}
        keys.update(dict.fromkeys(name for name in matcher.wanted if name not in named))

    def record(line: int, row: object) -> Record:
        if not isinstance(row, Mapping):
            return Record(line, [None] * len(keys), f"a row must be a dictionary, but this is a {type(row).__name__}")
        new = [str(key) for key in row if key not in keys]
        return Record(line, [row.get(key) for key in keys], f"earlier rows have no {', '.join(new)}" if new else "")

    columns, records = list(map(str, keys)), (record(*each) for each in enumerate(chain(first, rows), 1))
    return Table("the rows", matcher.wanted, columns, matcher.bound("the rows", columns), records)


def _lines(path: str) -> Generator[str, None, None]:
    """Bytes that are not UTF-8 are kept apart, so that they spoil only their own row."""
    try:
        if path == "-":
            yield from io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape", newline="")
            return
        with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield from file
    except OSError as fault:
        raise Error(f"cannot read {path}: {fault.strerror}") from None


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _from_file(path: str, matcher: _Matcher) -> Table:
    name, lines = "<stdin>" if path == "-" else path, _lines(path)
    first = list(islice(lines, _LINES_TO_FIND_HEADER))
    at, separator = _header(first, matcher)
    if at is None:
        raise Error(f"{name} is empty; it needs a header that names the columns")
    if any(_UNDECODED.search(line) or "\0" in line for line in first[: at + 1]):
        raise Error(f"{name} {_NOT_UTF8}, in CSV format")
    records = _records(chain(first[at:], lines), at + 1, separator)
    header = next(records)
    if header.fault:
        raise Error(f"{name}, line {header.line}: {header.fault}")
    columns = [cell.strip() for cell in header.cells]
    while columns and not columns[-1]:
        columns.pop()
    bound = matcher.bound(name, columns)
    records = _squared(records, len(columns), has_others=len(bound) < len(columns))
    return Table(name, matcher.wanted, columns, bound, records, separator)


def _header(lines: Sequence[str], matcher: _Matcher) -> tuple[int | None, str]:
    """The line and separator that give the most wanted names. A title above it has fewer cells, or just one."""
    best: tuple[tuple[int, int, int], int | None, str] = ((-1, 0, 0), None, ",")
    for separator in _SEPARATORS:
        widest = 0
        for at, line in enumerate(lines):
            cells = [cell for cell in _split(line, separator) if cell]
            if cells and (widest < len(cells) or widest == 1):
                score = (sum(1 for cell in cells if matcher.names(cell)), -at, len(cells))
                best = max(best, (score, at, separator), key=lambda each: each[0])
            widest = max(widest, len(cells))
    return best[1:]


def _records(lines: Iterator[str], line: int, separator: str) -> Iterator[Record]:
    """After a stray quote, reading starts again on the next line, so that the quote swallows no rows."""
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while text := again.popleft() if again else next(lines, ""):
            taken.append(text)
            yield text

    width = 0
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                width = width or len(cells)
                if len(taken) > 1 and len(cells) != width:
                    raise csv.Error
                if all(map(str.isascii, taken)) or not any(map(_UNDECODED.search, taken)):
                    yield Record(line, cells)
                else:
                    yield Record(line, [_UNDECODED.sub("\ufffd", cell) for cell in cells], f"this row {_NOT_UTF8}")
                line += len(taken)
                taken.clear()
            return
        except csv.Error:
            cells = _split(taken[0], separator)
            is_whole = cells and taken[0].count('"') % 2 == 0 and not _UNDECODED.search(taken[0])
            fault = "a quote is not closed" if cells else "a cell is too long"
            yield Record(line, [_UNDECODED.sub("\ufffd", cell) for cell in cells], "" if is_whole else fault)
            again.extendleft(reversed(taken[1:]))
            line += 1
            taken.clear()


def _squared(records: Iterator[Record], width: int, has_others: bool) -> Iterator[Record]:
    """Blank lines are dropped, except between the values of a single column, where they are missing values.

    A row of empty cells is a case in which all is missing, unless it trails a file whose rows have other columns.
    """
    empties, end = 0, 0  # those that are held back until a row follows them
    for record in records:
        line, cells, fault = record
        if len(cells) == width > 1 and not empties and (not has_others or any(cells)):
            yield record
        elif fault or "".join(cells).strip() or (len(cells) > 1 and not has_others):
            yield from (Record(each, [""] * width) for each in range(end - empties, end))
            empties = 0
            if len(cells) < width or "".join(cells[width:]).strip():
                fault = fault or f"this row has {counted(len(cells), 'cell')}, but the header has {width}"
            yield Record(line, [*cells, *[""] * width][:width], fault)
        elif len(cells) > 1 or width == 1:
            empties, end = empties + 1, line + 1
