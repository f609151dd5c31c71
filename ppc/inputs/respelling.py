"""Gives the keys of maps in data the spelling of a program's keywords, and says which of them look misspelled."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from ppc.grammar.errors import listed
from ppc.grammar.values import Keyword, Map, Seq, Value
from ppc.inputs.names import Matcher, with_near_match
from ppc.runtime.stores import RowMaps, is_plain

_MAX_COMPARED = 200  # keys; a map with more is a lookup table


def _items(value: Seq) -> Sequence[Value]:
    """Those that are Python objects already. The others are numbers, text or a table's rows."""
    return () if is_plain(value) else list(value)


def _labels(values: Iterable[Value]) -> Iterator[str]:
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | Keyword):
            yield getattr(value, "name", str(value))
        elif isinstance(value, Seq):
            waiting += _items(value)
        elif isinstance(value, Map):
            waiting += [item for _, item in value.entries()]


class Respeller:
    """For one parameter. `values` are all that its file or dictionary binds."""

    def __init__(self, origin: str, keywords: Collection[str], values: Sequence[Value]) -> None:
        self._origin, self._matcher, self._values = origin, Matcher(keywords), values
        self._changes: dict[tuple[str, ...], dict[Value, Keyword]] = {}
        self._keys: dict[str, None] = {}
        self._columns: dict[str, None] = {}  # the keys of maps that are rows

    @cached_property
    def _looked_up(self) -> set[str]:
        """A key that is also a value may be looked up by that value, so it keeps its spelling."""
        return set(_labels(self._values))

    def respelled(self, value: Value, is_row: bool = False) -> Value:
        if isinstance(value, Map):
            return self._map(value, is_row)
        if not isinstance(value, Seq):
            return value
        if isinstance(rows := value.store, RowMaps):
            names = self._matcher.respelled(self._origin, rows.names)
            self._columns.update(dict.fromkeys(names))
            store = RowMaps(names, [self.respelled(column) for column in rows.columns], len(rows))
            return Seq(store, value.is_vector, value.start, value.size, value.step)
        items = _items(value)
        if {Seq, Map}.isdisjoint(map(type, items)):
            return value
        return Seq([self.respelled(item, is_row=True) for item in items], value.is_vector, 0, value.size, 1)

    def _map(self, table: Map, is_row: bool) -> Map:
        entries = table.entries()
        names = tuple([key.name for key, _ in entries if type(key) is Keyword])
        if (changes := self._changes.get(names)) is None:
            found = self._matcher.positions(self._origin, names, "key", prefers_exact=True)
            new = {names[at]: name for name, at in found.items() if names[at] != name}
            new = {old: name for old, name in new.items() if old not in self._looked_up}
            changes = self._changes[names] = {Keyword(old): Keyword(name) for old, name in new.items()}
            (self._columns if is_row else self._keys).update(dict.fromkeys(new.get(name, name) for name in names))
        if not changes and {Seq, Map}.isdisjoint([type(item) for _, item in entries]):
            return table
        return Map(
            (changes.get(key, key) if type(key) is Keyword else key, self.respelled(item)) for key, item in entries
        )

    @property
    def notes(self) -> list[str]:
        """A key that a map lacks gives nil, so a near miss would otherwise pass in silence."""
        wanted, given = self._matcher.wanted, self._columns | self._keys
        free = [name for name in wanted if name not in given]
        unnamed = [name for name in given if name and name not in wanted][:_MAX_COMPARED]
        hints = {name: with_near_match(name, free) for name in unnamed}
        shown = [hint for name, hint in hints.items() if hint != name]
        if wanted.keys().isdisjoint(self._columns):
            shown += [name for name in self._columns if name and hints.get(name, name) == name]
        noun = "columns" if self._columns else "keys"
        return [f"{self._origin} has {noun} that the program never names: {listed(shown)}"] if shown else []
