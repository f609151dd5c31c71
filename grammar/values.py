"""Clojure's data: atoms, and persistent sequences, maps and sets.

nil, booleans, numbers and strings are Python's own. A collection shares an append-only store with
the collections made from it, so that building one item by item takes linear time.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

Value = Any

# Small collections are copied, so that a literal such as [] never holds on to a run's values.
_SHARED_FROM = 8


@dataclass(frozen=True, slots=True)
class Keyword:
    name: str


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str


@dataclass(frozen=True, slots=True)
class Char:
    name: str


# A record is a map that also holds its methods and, under this key, its type: its name, then its fields' keys.
TYPE_KEY = Keyword("method/ppc.type")


def method_key(name: str) -> Keyword:
    return Keyword("method/" + name)


def is_method_key(key: object) -> bool:
    return isinstance(key, Keyword) and key.name.startswith("method/")


class Seq:
    """A vector or a list: `size` items of `store`, from `start`, walking by `step` (1 or -1)."""

    __slots__ = ("is_vector", "size", "start", "step", "store")

    def __init__(self, store: Sequence[Value], is_vector: bool, start: int, size: int, step: int) -> None:
        self.store = store
        self.is_vector = is_vector
        self.start = start
        self.size = size
        self.step = step

    @property
    def is_packed(self) -> bool:
        """Whether its store can hold only numbers, so that nobody need look."""
        return isinstance(self.store, range | array)

    def at(self, index: int) -> Value:
        return self.store[self.start + index * self.step]

    def __iter__(self) -> Iterator[Value]:
        if self.step == 1:
            return iter(self.store[self.start : self.start + self.size])
        return reversed(self.store[self.start + 1 - self.size : self.start + 1])

    def view(self, skip: int, size: int, is_vector: bool) -> "Seq":
        return Seq(self.store, is_vector, self.start + skip * self.step, size, self.step)

    def append(self, item: Value) -> "Seq":
        if self.step == 1 and self._claims(self.start + self.size, item):
            return Seq(self.store, True, self.start, self.size + 1, 1)
        return vector([*self, item])

    def prepend(self, item: Value) -> "Seq":
        shares = self.step == -1 and self._claims(self.start + 1, item)
        store = self.store if shares else [item, *self][::-1]
        return Seq(store, False, self.start + 1 if shares else self.size, self.size + 1, -1)

    def _claims(self, position: int, item: Value) -> bool:
        store = self.store
        if self.size < _SHARED_FROM or len(store) != position or not isinstance(store, list):
            return False
        store.append(item)
        return store[position] is item  # another thread may have appended first


def vector(items: Iterable[Value]) -> Seq:
    store = list(items)
    return Seq(store, True, 0, len(store), 1)


def seq(items: Iterable[Value]) -> Seq:
    store = items if isinstance(items, range) else list(items)
    return Seq(store, False, 0, len(store), 1)


class Keyed:
    """Entries in insertion order: the first `version` writes of a log that later versions share."""

    __slots__ = ("_log", "_version", "_writes", "size")

    def __init__(self, entries: Iterable[tuple[Value, Value]] = ()) -> None:
        latest = {identity(entry[0]): entry for entry in entries}
        self._log = list(latest.values())
        self._writes = {key: [position] for position, key in enumerate(latest)}
        self._version = self.size = len(latest)

    def entry(self, key: Value) -> tuple[Value, Value] | None:
        writes = self._writes.get(identity(key), ())
        seen = bisect_left(writes, self._version)
        return self._log[writes[seen - 1]] if seen else None

    def get(self, key: Value, default: Value = None) -> Value:
        entry = self.entry(key)
        return default if entry is None else entry[1]

    def entries(self) -> list[tuple[Value, Value]]:
        log = self._log[: self._version]
        return log if len(log) == self.size else list({identity(entry[0]): entry for entry in log}.values())

    def fields(self) -> list[tuple[Value, Value]]:
        """The entries that a program sees: a record's type and methods are not among them."""
        entries = self.entries()
        return [entry for entry in entries if not is_method_key(entry[0])] if self.entry(TYPE_KEY) else entries

    def keys(self) -> list[Value]:
        return [key for key, _ in self.entries()]

    def assoc(self, key: Value, value: Value) -> Self:
        entry, is_new = (key, value), self.entry(key) is None
        if self.size >= _SHARED_FROM and len(self._log) == self._version < 4 * self.size:
            self._log.append(entry)
            if self._log[self._version] is entry:  # another thread may have appended first
                self._writes.setdefault(identity(key), []).append(self._version)
                grown = object.__new__(type(self))
                grown._log, grown._writes = self._log, self._writes
                grown._version, grown.size = self._version + 1, self.size + is_new
                return grown
        return type(self)([*self.entries(), entry])

    def without(self, key: Value) -> Self:
        entry = self.entry(key)
        return self if entry is None else type(self)(kept for kept in self.entries() if kept[0] is not entry[0])


class Map(Keyed):
    __slots__ = ()


class Set(Keyed):
    """Each member maps to itself."""

    __slots__ = ()


class _Row:
    """A row as a map's log of entries. It seems to go on beyond the row, so that `assoc` copies it."""

    __slots__ = ("_columns", "_row")

    def __init__(self, columns: Sequence[tuple[Keyword, Seq]], row: int) -> None:
        self._columns, self._row = columns, row

    def __len__(self) -> int:
        return len(self._columns) + 1

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return [(key, cells.at(self._row)) for key, cells in self._columns[at]]
        key, cells = self._columns[at]
        return key, cells.at(self._row)


def row_of(table: Map, row: int) -> Map:
    """Of a new map of columns. Rows share its index of the keys, since a million of their own would take gigabytes."""
    each: Any = object.__new__(Map)
    each._log, each._writes = _Row(table._log, row), table._writes
    each._version = each.size = table.size
    made: Map = each
    return made


def set_of(members: Iterable[Value]) -> Set:
    return Set((member, member) for member in members)


def identity(value: Value) -> object:
    """A key that is equal for two values exactly when Clojure's `=` holds: 1, 1.0 and true differ."""
    kind = type(value)
    if kind is float or kind is bool:
        return (kind, value)
    if kind is Seq:
        return (Seq, *[identity(item) for item in value])
    if kind is Map or kind is Set:
        fields = frozenset((identity(key), identity(item)) for key, item in value.fields())
        return (kind, identity(value.get(TYPE_KEY)), fields)
    return value
