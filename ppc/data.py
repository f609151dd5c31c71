"""Reads data, and binds it to a query's parameters."""

import json
import re
import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from os import PathLike
from pathlib import Path

import numpy as np

from ppc.grammar.errors import Error, Source, Span, suggestion
from ppc.grammar.reader import read
from ppc.grammar.values import Keyed, Keyword, Map, Seq, Symbol, Value, set_of, vector

Data = Mapping[str, object] | str | PathLike[str]  # values by name, a file, NAME=FILE, or an EDN map

_MIN_PACKED = 100
_MAX_LISTED = 12
_ATOMS = frozenset([float, int, bool, str, type(None), Fraction])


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


def from_python(value: object) -> Value:
    """Lists and arrays become vectors, and a dictionary's string keys become keywords."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "f" and not hasattr(value, "mask"):
        return Seq(array("d", value.astype(float).tobytes()), True, 0, len(value), 1)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) in _ATOMS or isinstance(value, Seq | Keyed | Keyword | Symbol):
        return value
    if isinstance(value, list | tuple | range):
        types = set(map(type, value))
        if types == {float} and len(value) > _MIN_PACKED:
            return Seq(array("d", value), True, 0, len(value), 1)
        return vector(value if types <= _ATOMS else map(from_python, value))
    if isinstance(value, Mapping):
        return Map(
            (Keyword(key) if isinstance(key, str) else from_python(key), from_python(item))
            for key, item in value.items()
        )
    if isinstance(value, set | frozenset):
        return set_of(map(from_python, sorted(value, key=repr)))
    raise Error(f"a {type(value).__name__} cannot be data; give numbers, strings, lists, arrays or dictionaries")


def size_of(values: Iterable[Value]) -> int:
    """How many items there are, at all depths."""
    size, waiting = 0, list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, Seq) and value.is_packed:
            size += value.size
        elif isinstance(value, Seq | Keyed):
            items = list(value) if isinstance(value, Seq) else [item for _, item in value.entries()]
            size += len(items)
            waiting += () if _ATOMS.issuperset(map(type, items)) else items
    return size


def parse(source: Source, is_edn: bool) -> Value:
    if is_edn:
        forms = read(source)
        if len(forms) != 1:
            raise Error("expected one value", forms[1].span if forms else Span(source, 0, 0))
        for table in (form for form in forms[0].walk() if form.kind == "map"):
            _without_repeats([(key.span.text, None) for key in table.items[::2]], source)
        return forms[0].quoted()
    try:
        return from_python(json.loads(source.text, object_pairs_hook=lambda pairs: _without_repeats(pairs, source)))
    except json.JSONDecodeError as fault:
        raise Error(f"this is not JSON: {fault.msg.lower()}", Span(source, fault.pos, fault.pos + 1)) from None
    except ValueError as fault:
        raise Error(f"cannot read {source.name}: {fault}") from None


def _without_repeats(pairs: Sequence[tuple[str, object]], source: Source) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if key in table:
            raise Error(f"the key {key} appears twice in one map of {source.name}")
        table[key] = value
    return table


def _load(name: str) -> Value:
    suffix = Path(name).suffix.lower()
    if suffix in (".csv", ".tsv", ".xlsx"):
        raise Error(f"cannot read {name}: data must be JSON or EDN")
    return parse(read_source(name), suffix in (".edn", ".clj"))


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def with_near_match(name: str, parameters: Sequence[str]) -> str:
    near = suggestion(str(name), parameters).removeprefix("; ")
    return f"{name} ({near})" if near else name


@dataclass
class Binder:
    parameters: Sequence[str]
    values: dict[str, Value] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    noun: str = "parameters"

    def add(self, data: Data) -> None:
        if isinstance(data, Mapping):
            return self._bind("the data", {name: from_python(value) for name, value in data.items()}) if data else None
        text = str(data)
        if text.lstrip().startswith("{"):
            is_json = re.match(r'\s*\{\s*"[^"]*"\s*:', text) is not None
            return self._bind_map("--data", parse(Source("--data", text), not is_json))
        name, equals, file = text.partition("=")
        if equals and not Path(text).exists():
            return self._bind(file, {name: _load(file)})
        return self._bind_map(text, _load(text))

    def _bind_map(self, origin: str, table: Value) -> None:
        if not isinstance(table, Map):
            raise Error(f"{origin} holds no names; to bind all of it to one parameter, write NAME={origin}")
        entries = [(getattr(key, "name", str(key)), value) for key, value in table.entries()]
        self._bind(origin, _without_repeats(entries, Source(origin, "")))

    def _bind(self, origin: str, table: Mapping[str, Value]) -> None:
        known = set(self.parameters)
        unused = [with_near_match(name, self.parameters) for name in table if name not in known]
        if len(unused) == len(table):
            wanted = f"the {self.noun} are {listed(self.parameters)}" if known else "the query has no parameters"
            whole = (
                f"; to bind all of it, write {self.parameters[0]}={origin}"
                if len(self.parameters) == 1 and "." in origin
                else ""
            )
            raise Error(f"{origin} binds nothing: it has {', '.join(unused[:10]) or 'no keys'}, but {wanted}{whole}")
        self.notes += [f"{origin} has an unused key {name}" for name in unused]
        for name in filter(table.__contains__, self.parameters):
            if name in self.values:
                raise Error(f"{name} is bound twice, the second time by {origin}")
            self.values[name] = table[name]
