"""Finds the header and the records of a CSV file, as spreadsheets and R write it."""

import csv
import io
import re
import sys
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from ppc.grammar.errors import Error, counted
from ppc.inputs.celltypes import doubt_of_points
from ppc.inputs.names import Matcher

_SEPARATORS = ",;\t|"
_LINES_TO_FIND_HEADER = 30
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECLARED = re.compile(r'"?sep=([,;\t|])"?\s*')
_QUOTED_NAMES = re.compile(r'"[^"]+"(?:([,;\t| ])"[^"]+"(?:\1"[^"]+")*)?\s*')
_NUMERIC = re.compile(r"[-+]?[.,]?[0-9]")
ROW_NAMES = "the header is one cell short, so the first cell of each row is left out as its name"
_NOT_UTF8 = "is not UTF-8 text; save it as UTF-8"


class Record(NamedTuple):
    """`cells` has one for each column, even if there is a `fault`. `line` counts rows where there is no file."""

    line: int
    cells: Sequence[Any]
    fault: str = ""


class Header(NamedTuple):
    """It ends on `line`. Its `width` counts the empty cells at its end too."""

    name: str
    columns: Sequence[str]
    separator: str
    line: int
    width: int
    has_title: bool
    has_row_names: bool
    doubt: str  # why a point may part thousands, by the first lines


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


def read_csv(path: str, matcher: Matcher, text: str | None = None) -> tuple[Header, Iterator[Record]]:
    """The records are as they are written, not yet `squared`. `text` is that of a file that has been read."""
    name = "<stdin>" if path == "-" else path
    lines: Iterator[str] = _lines(path) if text is None else io.StringIO(text, newline="")
    first = list(islice(lines, _LINES_TO_FIND_HEADER))
    separator, has_row_names = _layout_of_r(first)
    at, separator = (0, separator) if separator else _header(first, matcher)
    if at is None:
        raise Error(f"{name} is empty; it needs a header that names the columns")
    if any(_UNDECODED.search(line) or "\0" in line for line in first[: at + 1]):
        raise Error(f"{name} {_NOT_UTF8}, in CSV format")
    if has_row_names:
        first[0] = f'""{separator}{first[0]}'
    first[at + 1 : at + 2] = [
        line.removeprefix("\ufeff") or "\n" for line in first[at + 1 : at + 2]
    ]  # from joined files
    records = _records(chain(first[at:], lines), at + 1, separator)
    header = next(records)
    if header.fault:
        raise Error(f"{name}, line {header.line}: {header.fault}")
    columns = [cell.strip() for cell in header.cells]
    while columns and not columns[-1]:
        columns.pop()
    end = at + 1 + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in header.cells)
    titles = (line.strip(_SEPARATORS + ' "\r\n') for line in first[:at] if not _DECLARED.fullmatch(line))
    cells = [cell for line in first[at + 1 :] for cell in _split(line, separator)]
    doubt = doubt_of_points(separator, lambda pattern: any(map(re.compile(pattern).match, cells)))
    return Header(name, columns, separator, end, len(header.cells), any(titles), has_row_names, doubt), records


def _layout_of_r(lines: Sequence[str]) -> tuple[str, bool]:
    """The separator, if only R's write.table would give these lines, and whether the rows have names.

    Without its quotes, a header that is one cell short could as well lack its last name.
    """
    if not lines or not (names := _QUOTED_NAMES.fullmatch(lines[0])):
        return "", False
    body = [line for line in lines[1:] if line.strip()]
    for separator in names[1] or _SEPARATORS + " ":
        width, rows = len(_split(lines[0].strip(), separator)), [_split(line, separator) for line in body]
        usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else width
        if usual == width + 1 and all(line[0] == '"' for line in body):
            labels = {cell for row in rows for cell in row[:1]}
            is_title = width == 1 and all(map(_QUOTED_NAMES.fullmatch, body[:1])) and not _NUMERIC.match(rows[0][0])
            if len(labels) == len(rows) and any(any(row[width:]) for row in rows) and not is_title:
                return separator, True
        if separator == " " and usual == width > 1:
            return separator, False
    return "", False


def _is_title(rows: Sequence[Sequence[str]], matcher: Matcher) -> bool:
    """Whether the first row, however wide, is above a header: one with as many wanted names, and no numbers."""
    title, header, below = [*islice(filter(any, rows), 3), (), ()][:3]
    named = [at for at, cell in enumerate(header) if matcher.names(cell)]
    if any(map(_NUMERIC.match, header)) or len(named) < max(1, sum(1 for cell in title if matcher.names(cell))):
        return False
    return any(map(_NUMERIC.match, [*title, *(below[at] for at in named if at < len(below))]))


def _header(lines: Sequence[str], matcher: Matcher) -> tuple[int | None, str]:
    """The line and separator that give the most wanted names, or else the first that is as wide as most rows.

    A title above it has fewer cells, or just one, or an empty line after it.
    """
    best: tuple[tuple[int, ...], int | None, str] = ((-1,), None, ",")
    declared = _DECLARED.fullmatch(lines[0]) if lines else None  # as Excel takes it
    for separator in declared[1] if declared else _SEPARATORS:
        rows = [[] if declared and not at else _split(line, separator) for at, line in enumerate(lines)]
        widths = Counter(len(row) for row in rows if any(row))
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        widest = 0
        for at, row in enumerate(rows):
            cells = [cell for cell in row if cell]
            if cells and widest <= 1 and _is_title(rows[at:], matcher):
                continue
            if cells and (widest < len(cells) or widest == 1):
                fits = len(row) >= usual > 1 and any(row[1:])
                score = (sum(1 for cell in cells if matcher.names(cell)), fits, -at, len(cells))
                best = max(best, (score, at, separator), key=lambda each: each[0])
            widest = max(widest, len(cells)) if cells else 0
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
                if len(cells) == 1 and taken[0].isspace():
                    cells.clear()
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


def squared(records: Iterator[Record], header: Header, has_others: bool) -> Iterator[Record]:
    """Blank lines are dropped, except between the values of a single column, where they are missing values.

    A row of empty cells is a case in which all is missing, unless it trails a file whose rows have other columns.
    """
    width, last = len(header.columns), header.columns[-1] if header.columns else ""
    empties, end = 0, 0  # those that are held back until a row follows them
    for record in records:
        line, cells, fault = record
        if len(cells) >= width > 1 and cells[width - 1].strip() == last:
            names = [cell.strip().removeprefix("\ufeff").strip('"') for cell in cells[:width]]
            fault = fault or ("this row repeats the header; delete it" if names == header.columns else "")
        if len(cells) == width > 1 and not empties and not fault and (not has_others or any(cells)):
            yield record
        elif fault or "".join(cells).strip() or len(cells) == width == 1 or (len(cells) > 1 < width and not has_others):
            yield from (Record(each, [""] * width) for each in range(end - empties, end))
            empties = 0
            if (len(cells) < width and any(cells)) or "".join(cells[width:]).strip():
                fault = fault or _ragged(cells, header)
            yield Record(line, [*cells, *[""] * width][:width], fault)
        elif len(cells) > 1 or width == 1:
            empties, end = empties + 1, line + 1


def _ragged(cells: Sequence[str], header: Header) -> str:
    width = len(header.columns)
    fault = f"this row has {counted(len(cells), 'cell')}, but the header has {width}"
    if len(cells) < width:
        return f"{fault}, so the column {header.columns[len(cells)]} has none"
    if width == 1 and header.separator == "," and len(cells) == 2 and cells[1].strip().isdigit():
        return f"{fault}; if the comma marks decimals, put the line sep=; above the header"
    return f"{fault}, of which the last is {header.columns[-1]}" if width else fault
