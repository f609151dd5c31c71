"""Two ways in which a trace makes one value of many: by conditions, and by an index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, chain, compress
from operator import or_
from typing import NamedTuple

import numpy as np

from ppc.compiler.tracing.bounds import Bounds, bounds_of, bounds_of_entries, hull
from ppc.compiler.tracing.labels import Label
from ppc.compiler.tracing.terms import Coordinate, Lookup, Pick, Read, Row, Scope, Term
from ppc.grammar.values import Keyword, Map, Seq, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.merging import Merger
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Varying, kind_of
from ppc.runtime.stores import Matrix, Rows, columns_of, numbers_in
from ppc.runtime.values import Choice, Window, chosen

_MAX_SEPARATE_COLUMNS = 64  # longer rows of a table are laid end to end
_MAX_MERGED_SINGLY = 1_000  # that is slower, but gives tighter bounds
_MAX_SEPARATE_RECORDS, _MAX_PLAIN_OPTIONS, _MAX_ROW = 3, 16, 32


class ByCondition(Merger[Num]):
    """Each part is a condition, and exactly one of them holds."""

    def alternatives(self, place: Num, choice: Choice) -> Sequence[tuple[Num, Value]]:
        parts = [(place & ops.eq(choice.tag, tag), option) for tag, option in enumerate(choice.options)]
        return [part for part in parts if part[0] is not False] or parts[:1]

    def union(self, places: Sequence[Num]) -> Num:
        return reduce(or_, places)

    def numbers(self, home: Num, places: Sequence[Num], values: Sequence[Num], kind: Kind) -> Num:
        merged = values[-1]
        for place, value in zip(places[-2::-1], values[-2::-1], strict=True):
            merged = ops.where(place, value, merged)
        return merged


@dataclass(eq=False)
class ColumnTable(Merger[Sequence[int]]):
    """A sequence turned into columns, so that an index that is a term can pick from it. A part is some rows."""

    scope: Scope
    items: Seq

    def __post_init__(self) -> None:
        self._columns: set[int] = set()
        self.merged_rows = 0  # those that had to be looked at, one by one
        self.template = self._merged(self.items)

    def _merged(self, items: Seq) -> Value:
        """Data that are in arrays or columns already need not be looked at."""
        numbers = numbers_in(items)
        first: Value = items.at(0) if items.size else None
        if numbers is not None and numbers.ndim == 1 and items.size:
            column = self._column(np.ascontiguousarray(numbers, float), kind := kind_of(first))
            low, high = column.bounds or (-math.inf, math.inf)
            if kind is Kind.FLOAT or max(-low, high) < INT_LIMIT:
                return first if low == high else column
        if isinstance(store := items.store, Matrix) and items.size > 1 and store.width > self.widest_row(first):
            starts = (items.start + items.step * np.arange(float(items.size))) * store.width
            return Window(store.flat, self._column(starts, Kind.INT), store.width, True)
        if not isinstance(items.store, Rows) and (mixed := self._mixed_numbers(list(items))) is not None:
            return mixed
        is_narrow = isinstance(first, Map) or (isinstance(first, Seq) and first.size <= self.widest_row(first))
        if is_narrow and (columns := columns_of(items)) and len(columns) == first.size:
            return shapes.with_parts(first, list(map(self._merged, columns)))
        self.merged_rows += items.size
        return self.merge(range(items.size), list(zip(range(items.size))), list(items))

    def _mixed_numbers(self, values: Sequence[Value]) -> Value:
        """Decimals of which some were written as whole numbers, as is usual in JSON. None for anything else."""
        if len(values) <= _MAX_MERGED_SINGLY or set(map(type, values)) != {int, float}:
            return None
        is_whole = np.fromiter((type(value) is int for value in values), bool)
        if max(abs(value) for value in compress(values, is_whole)) >= INT_LIMIT:
            return None
        numbers = np.array(values, float)
        options = [self._column(numbers, Kind.FLOAT), self._column(np.where(is_whole, numbers, 0.0), Kind.INT)]
        return chosen(self._column(is_whole.astype(float), Kind.INT), options)

    def at(self, index: Term) -> Value:
        return shapes.map_leaves(
            self.template, lambda leaf: self.entry(leaf, index) if leaf.number in self._columns else leaf
        )

    def entry(self, column: Term, index: Term) -> Num:
        if isinstance(column.op, np.ndarray):
            return Lookup.of(column.kind, column.op, [index], column.bounds)
        if isinstance(column.op, range):
            return Coordinate.at(self.scope, ops.clamp(index, 0, len(column.op) - 1) * column.op.step + column.op.start)
        return Pick.of(column.kind, Pick, [Row.of(column.kind, Row, column.op), index], column.bounds)

    def merge(self, home: Sequence[int], places: Sequence[Sequence[int]], values: Sequence[Value]) -> Value:
        types = set(map(type, values))
        if types == {float} and len(values) == self.items.size and min(values) != max(values):  # most long data
            return self._column(np.array(values), Kind.FLOAT)
        if types == {bool} or (types == {int} and max(map(abs, values)) < INT_LIMIT):
            return self.alike(home, places, values)
        if types == {Map} and (merged := self._merge_records(home, places, values)):
            return merged
        if Choice in types and any(value is not values[0] for value in values):
            return self._merge_choices(home, places, values)
        if types == {Seq} and len({value.is_vector for value in values}) == 1:
            sizes = [value.size for value in values]
            is_ragged = len(set(sizes)) > 1 or sizes[0] > self.widest_row(values[0])
            if is_ragged and any(value is not values[0] for value in values):
                starts = list(accumulate(sizes, initial=0))[:-1]
                start, size = (self.alike(home, places, numbers) for numbers in (starts, sizes))
                return Window(seq(chain(*values)), start, size, values[0].is_vector)
            if not is_ragged and any(value is not values[0] for value in values):
                columns = [self.merge(home, places, column) for column in zip(*values, strict=True)]
                return shapes.with_parts(values[0], columns)
        return super().merge(home, places, values)

    def widest_row(self, row: Seq) -> int:
        return _MAX_SEPARATE_COLUMNS

    def _merge_records(self, home: Sequence[int], places: Sequence[Sequence[int]], rows: Sequence[Map]) -> Map | None:
        """Rows of data mostly have the same keywords, which is quicker to see a column at a time."""
        size = rows[0].size
        if not size or any(row.size != size for row in rows) or all(row is rows[0] for row in rows):
            return None
        entries = list(chain.from_iterable(map(Map.entries, rows)))
        keys, items = ([entry[side] for entry in entries] for side in range(2))
        if {*map(type, keys)} != {Keyword} or (names := [key.name for key in keys]) != names[:size] * len(rows):
            return None
        return Map((keys[at], self.merge(home, places, items[at::size])) for at in range(size))

    def _merge_choices(self, home: Sequence[int], places: Sequence[Sequence[int]], values: Sequence[Value]) -> Value:
        """A row that is itself a choice is in several options' columns, and has a term for its tag."""
        tags = []
        groups: dict[object, tuple[list[Sequence[int]], list[Value]]] = {}
        for place, value in zip(places, values, strict=True):
            # A row has one entry in a column, so its options of one shape must first become one.
            distinct = ByCondition().merge(True, *zip(*ByCondition().flatten([True], [value]), strict=True))
            conditions, options = zip(*ByCondition().flatten([True], [distinct]), strict=True)
            keys = [shapes.shape(option) for option in options]
            for key, option in zip(keys, options, strict=True):
                groups.setdefault(key, ([], []))[0].append(place)
                groups[key][1].append(option)
            tags.append(ByCondition().merge(True, conditions, [list(groups).index(key) for key in keys]))
        return chosen(self.alike(home, places, tags), [self.alike(home, *group) for group in groups.values()])

    def union(self, places: Sequence[Sequence[int]]) -> Sequence[int]:
        return ()

    def numbers(self, home: Sequence[int], places: Sequence[Sequence[int]], values: Sequence[Num], kind: Kind) -> Num:
        entries = [values[0]] * self.items.size
        for (row,), value in zip(places, values, strict=True):
            entries[row] = value
        if not any(isinstance(value, Varying) for value in values):
            return self._column(np.array(entries, float), kind)
        if all(
            type(each) is Coordinate and type(each.args[0]) is int for each in entries
        ):  # they are in memory already
            places = [each.args[0] for each in entries]
            evenly = range(places[0], places[-1] + 1, max(1, places[1] - places[0]))
            if places == list(evenly):
                return self._placeholder(kind, evenly, None)
        return self._placeholder(kind, entries, hull(list(map(bounds_of, values))))

    def _column(self, entries: np.ndarray, kind: Kind) -> Term:
        return self._placeholder(kind, entries, bounds_of_entries(entries))

    def _placeholder(self, kind: Kind, entries: object, bounds: Bounds) -> Term:
        column = Term(self.scope, kind, entries, bounds=bounds)
        self._columns.add(column.number)
        return column


class _Source(NamedTuple):
    """Some entries of a column. Each row has its place among them, which means nothing if its entry is elsewhere."""

    places: np.ndarray
    entries: list[Num]


class KeyedTable(ColumnTable):
    """Many names become a `Label`, and entries that are in memory already are read from there."""

    def widest_row(self, row: Seq) -> int:
        has_records = row.size and self.items.size > _MAX_ROW and isinstance(row.at(0), Map | Seq | str)
        return _MAX_SEPARATE_RECORDS if has_records else super().widest_row(row)

    def merge(self, home: Sequence[int], places: Sequence[Sequence[int]], values: Sequence[Value]) -> Value:
        types = set(map(type, values))
        if not types.isdisjoint([str, Keyword]) and types <= {str, Keyword, int, type(None)}:
            codes = {name: at for at, name in enumerate(each for each in dict.fromkeys(values) if each is not None)}
            if len(codes) > _MAX_PLAIN_OPTIONS:
                label = Label(self.alike(home, places, [codes.get(each, 0) for each in values]), list(codes))
                is_missing = [int(each is None) for each in values]
                return chosen(self.alike(home, places, is_missing), [label, None])
        return super().merge(home, places, values)

    def numbers(self, home: Sequence[int], places: Sequence[Sequence[int]], values: Sequence[Num], kind: Kind) -> Num:
        if len(values) <= _MAX_ROW or not any(map(_memory_of, values)):
            return super().numbers(home, places, values, kind)
        sources: dict[object, _Source] = {}
        numbers: dict[object, int] = {}
        which = np.zeros(self.items.size)
        for (row,), value in zip(places, values, strict=True):
            key = _memory_of(value) or isinstance(value, Term)
            if key not in sources:
                sources[key], numbers[key] = _Source(np.zeros(self.items.size), []), len(sources)
            source, which[row] = sources[key], numbers[key]
            source.places[row] = len(source.entries) if key is True else value.args[0] if key else value
            source.entries.append(value)
        if len(sources) > _MAX_PLAIN_OPTIONS:
            return super().numbers(home, places, values, kind)
        return self._placeholder(kind, (which, sources), hull(list(map(bounds_of, values))))

    def entry(self, column: Term, index: Term) -> Num:
        if not isinstance(column.op, tuple):
            return super().entry(column, index)
        which, sources = column.op
        found = []
        for key, (places, entries) in sources.items():
            first = entries[0]
            place = Lookup.of(Kind.INT if key else column.kind, places, [index], bounds_of_entries(places))
            if key is True:
                found.append(Pick.of(column.kind, Pick, [Row.of(column.kind, Row, entries), place], column.bounds))
            elif isinstance(first, Read):
                found.append(Read.of(column.kind, first.op, [place, *first.args[1:]], first.bounds))
            else:
                found.append(Coordinate.at(self.scope, place) if key else place)
            found[-1].is_random |= getattr(first, "is_random", False)
        number = Lookup.of(Kind.INT, which, [index], (0, len(found) - 1))
        return ByCondition().numbers(True, [ops.eq(number, at) for at in range(len(found))], found, column.kind)


def _memory_of(number: Num) -> object:
    """What it is read from, if that is at a constant place."""
    if type(number) not in (Read, Coordinate) or type(number.args[0]) is not int:
        return None
    return Coordinate if type(number) is Coordinate else (number.op.number, *(each.number for each in number.args[1:]))


def is_in_memory(number: Num) -> bool:
    return _memory_of(number) is not None
