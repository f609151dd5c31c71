"""Reads data, and binds it to a query's parameters."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from os.path import exists
from pathlib import Path
from typing import Any, Protocol

from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, counted, listed
from ppc.grammar.values import Keyword, Map, Seq, Value
from ppc.inputs.celltypes import MISSING
from ppc.inputs.columns import Sheet
from ppc.inputs.conversion import frame_columns, from_python, is_frame
from ppc.inputs.names import Matcher, with_near_match
from ppc.inputs.notations import read_edn, read_json
from ppc.inputs.respelling import Respeller
from ppc.runtime.stores import RowMaps, whole


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...


Data = Mapping[str, object] | Frame | str | PathLike[str] | None  # values by name, a file, NAME=FILE, or an EDN map

_MAX_KEYS = 100  # in a constant such as [:x :y]
_MAX_NAMED = 5  # unused keys
_TABLES = (".csv", ".tsv", ".tab")
_EDN_START = re.compile(r"(?:\s*+;.*+)++\s*+[\[{(]|\s*+(?:\(|#[{:_]|[\[{][\s\[{]*+[:;(#])")
_JSON_START = re.compile(r'\s*+(?:[\[{]|(?:[-+.0-9eE]++|true|false|null|"[^"]*+")\s*+\Z)')
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".rds", ".rdata", ".gz", ".zip")


def read_source(path: str | PathLike[str]) -> Source:
    name = str(path)
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return Source("<stdin>" if name == "-" else name, content.decode("utf-8-sig"))
    except OSError as fault:
        raise Error(f"cannot read {name}: {fault.strerror}") from None
    except UnicodeDecodeError as fault:
        line = content.count(b"\n", 0, fault.start) + 1
        raise Error(f"{name} is not UTF-8 text (see line {line}); save it as UTF-8") from None


def keywords_of(query: ir.Query) -> list[str]:
    parts = (
        part
        for value in ir.constants(query.body)
        for part in (value if isinstance(value, Seq) and value.size <= _MAX_KEYS else [value])
    )
    return sorted({part.name for part in parts if isinstance(part, Keyword)})


def _converted(name: str, value: object) -> Value:
    try:
        return from_python(value)
    except Error as error:
        raise Error(f"in the data for {name}: {error.message}") from None
    except RecursionError:
        raise Error(f"the data for {name} is nested too deeply, or holds itself") from None


def _load(file: str, wanted: Collection[str]) -> Sheet | Value:
    """Without a known suffix, the text decides. It is read once, since it may come through a pipe."""
    suffix = Path(file).suffix.lower()
    if suffix in _WORKBOOKS:
        raise Error(f"cannot read {file}: data must be JSON, EDN, CSV or TSV; save it as one of those")
    if suffix in _TABLES:
        return Sheet.open(file, Matcher(wanted))
    source = read_source(file)
    if suffix in (".edn", ".clj") or (suffix != ".json" and _EDN_START.match(source.text)):
        return read_edn(source)
    if suffix == ".json" or _JSON_START.match(source.text):
        return read_json(source)
    return Sheet.open(file, Matcher(wanted), source.text)


@dataclass
class Binder:
    """`keywords` are those that the program uses; the keys of maps take their spelling.

    A network `takes_states`, one for each name. `unused` are the keys and columns that bound nothing.
    """

    parameters: Sequence[str]
    values: dict[str, Value] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    takes_states: bool = False
    keywords: Collection[str] = ()
    _unused_at: int | None = None  # the place of the note about those

    def add(self, data: Data) -> None:
        if isinstance(data, Mapping):
            return self._bind("the data", [(str(name), value) for name, value in data.items()]) if data else None
        if is_frame(data):
            return self._bind_frame(frame_columns(data))
        if not isinstance(data, str | PathLike):
            if data is None:
                return None
            example = f'{{"{self.parameters[0] if self.parameters else "name"}": ...}}'
            raise Error(f"data needs names, but this is a {type(data).__name__}; give a dictionary, such as {example}")
        text = str(data)
        if text.lstrip().startswith("{"):
            is_json = re.match(r'\s*\{\s*"[^"]*"\s*:', text) is not None
            return self._bind_map("--data", (read_json if is_json else read_edn)(Source("--data", text)))
        name, equals, file = text.partition("=")
        if equals and not exists(text):
            content = _load(file, self.keywords)
            return self._bind(file, [(name, self._row_maps(file, content) if isinstance(content, Sheet) else content)])
        if isinstance(content := _load(text, self.parameters), Sheet):
            return self._bind_columns(text, content)
        return self._bind_map(text, content, is_file=True)

    def _bind_map(self, origin: str, table: Value, is_file: bool = False) -> None:
        if not isinstance(table, Map):
            raise Error(f"{origin} holds no names; to bind all of it to one parameter, write NAME={origin}")
        self._bind(origin, [(getattr(key, "name", str(key)), value) for key, value in table.entries()], is_file)

    def _bind(self, origin: str, entries: Sequence[tuple[str, object]], is_file: bool = False) -> None:
        found = self._match(origin, [key for key, _ in entries], is_file=is_file)
        self._keep(origin, {name: _converted(name, entries[at][1]) for name, at in found.items()})

    def _keep(self, origin: str, values: Mapping[str, Value]) -> None:
        for name, value in values.items():
            respeller = Respeller(origin, self.keywords, list(values.values()))
            try:
                self.values[name] = value if self.takes_states else respeller.respelled(value)
            except RecursionError:
                raise Error(f"the data for {name} is nested too deeply") from None
            self.notes += respeller.notes

    def _bind_frame(self, columns: Sequence[tuple[str, object]]) -> None:
        origin = "the data frame"
        for name, at in self._match(origin, [name for name, _ in columns], are_columns=True).items():
            column = _converted(name, columns[at][1])
            self._keep(origin, {name: self._single(origin, list(column)) if self.takes_states else column})

    def _bind_columns(self, file: str, sheet: Sheet) -> None:
        found = self._match(file, sheet.header.columns, are_columns=True, is_file=True)
        if self.takes_states:
            states = {name: self._single(file, sheet.texts(at)) for name, at in found.items()}
            self.values.update({name: None if state in MISSING else state for name, state in states.items()})
        else:
            self.values.update(zip(found, sheet.values(list(found.values()), found.values()), strict=True))
        self.notes += sheet.notes

    def _single(self, origin: str, cells: Sequence[Value]) -> Value:
        if len(cells) != 1:
            raise Error(f"{origin} has {counted(len(cells), 'row')}, but evidence is one; use --rows to answer each")
        return cells[0]

    def _row_maps(self, file: str, sheet: Sheet) -> Seq:
        matcher = Matcher(self.keywords)
        header, names = sheet.header, matcher.respelled(file, sheet.header.columns)
        named = [at for at, name in enumerate(names) if name]
        used = [at for at in named if names[at] in matcher.wanted]
        if not used and all(re.fullmatch(r"[-+]?[0-9.,]+", names[at]) for at in named):
            raise Error(f"{file}, line {header.line}: these are numbers, but a header must name the columns")
        if header.has_title:
            self.notes.append(f"{file}, line {header.line}: this is read as the header, and what is above as a title")
        columns = sheet.values(named, used or named)
        self.notes += sheet.notes
        return whole(RowMaps([names[at] for at in named], columns, columns[0].size))

    def _note_unused(self, origin: str, noun: str, names: Sequence[str]) -> None:
        """All of them share one note. Those that look misspelt come first."""
        names = sorted(names, key=lambda name: "?)" not in name)
        what = f"unused {noun}s: {listed(names, _MAX_NAMED)}" if len(names) > 1 else f"an unused {noun} {names[0]}"
        if self._unused_at is None:
            self._unused_at = len(self.notes)
            self.notes.append(f"{origin} has {what}")
        else:
            self.notes[self._unused_at] += f"; {origin} has {what}"

    def _match(
        self, origin: str, given: Sequence[str], are_columns: bool = False, is_file: bool = False
    ) -> dict[str, int]:
        """Where each parameter is among the `given` keys or columns."""
        noun, plural = "column" if are_columns else "key", "variables" if self.takes_states else "parameters"
        found = Matcher(self.parameters).positions(origin, given, noun, prefers_exact=not are_columns)
        taken, free = set(found.values()), [name for name in self.parameters if name not in found]
        left = [name for at, name in enumerate(given) if name and at not in taken]
        unused = [with_near_match(name[:60], free) for name in left]
        self.unused += left
        if not found:
            wanted = f"the {plural} are {listed(self.parameters)}" if free else "the query has no parameters"
            can_be_whole = is_file and not self.takes_states and (len(free) == 1 or are_columns)
            hint = f"; to bind all of it, write {free[0] if len(free) == 1 else 'NAME'}={origin}" * can_be_whole
            raise Error(f"{origin} binds nothing: it has {', '.join(unused[:10]) or f'no {noun}s'}, but {wanted}{hint}")
        if unused:
            self._note_unused(origin, noun, unused)
        for name in filter(self.values.__contains__, found):
            raise Error(f"{name} is bound twice, the second time by {origin}")
        return found
