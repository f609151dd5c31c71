"""Two ways in which a trace makes one value of many: by conditions, and by an index."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, chain
from operator import or_

import numpy as np

from ppc.compiler.tracing.bounds import Bounds, bounds_of
from ppc.compiler.tracing.terms import Input, Lookup, Pick, Row, Scope, Term
from ppc.grammar.values import Seq, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.merging import Merger
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.values import Choice, Window, chosen

_MAX_SEPARATE_COLUMNS = 64  # longer rows of a table are laid end to end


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
class Table(Merger[Sequence[int]]):
    """A sequence turned into columns, so that an index that is a term can pick from it. A part is some rows."""

    scope: Scope
    items: Seq

    def __post_init__(self) -> None:
        self._columns: set[int] = set()
        items = self.items
        if isinstance(items.store, array) and items.step == 1:
            self.template = self._column(np.frombuffer(items.store)[items.start : items.start + items.size], Kind.FLOAT)
        else:
            self.template = self.merge(range(items.size), list(zip(range(items.size))), list(items))

    def at(self, index: Term) -> Value:
        def entry(leaf: Term) -> Term:
            if leaf.number not in self._columns:
                return leaf
            if isinstance(leaf.op, np.ndarray):
                return Lookup.of(leaf.kind, leaf.op, [index], leaf.bounds)
            if isinstance(leaf.op, range):
                return Input.at(self.scope, ops.clamp(index, 0, len(leaf.op) - 1) * leaf.op.step + leaf.op.start)
            return Pick.of(leaf.kind, Pick, [Row.of(leaf.kind, Row, leaf.op), index], leaf.bounds)

        return shapes.map_leaves(self.template, entry)

    def merge(self, home: Sequence[int], places: Sequence[Sequence[int]], values: Sequence[Value]) -> Value:
        types = set(map(type, values))
        if types == {float} and len(values) == self.items.size and min(values) != max(values):  # most long data
            return self._column(np.array(values), Kind.FLOAT)
        if Choice in types and any(value is not values[0] for value in values):
            return self._merge_choices(home, places, values)
        if types == {Seq} and len({value.is_vector for value in values}) == 1:
            sizes = [value.size for value in values]
            is_ragged = len(set(sizes)) > 1 or sizes[0] > _MAX_SEPARATE_COLUMNS
            if is_ragged and any(value is not values[0] for value in values):
                starts = list(accumulate(sizes, initial=0))[:-1]
                start, size = (self.alike(home, places, numbers) for numbers in (starts, sizes))
                return Window(seq(chain(*values)), start, size, values[0].is_vector)
        return super().merge(home, places, values)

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
        if all(type(each) is Input and type(each.args[0]) is int for each in entries):  # they are in memory already
            places = [each.args[0] for each in entries]
            evenly = range(places[0], places[-1] + 1, max(1, places[1] - places[0]))
            if places == list(evenly):
                return self._placeholder(kind, evenly, None)
        return self._placeholder(kind, entries, _hull(list(map(bounds_of, values))))

    def _column(self, entries: np.ndarray, kind: Kind) -> Term:
        low, high = float(entries.min()), float(entries.max())
        return self._placeholder(kind, entries, None if math.isnan(low) else (low, high))

    def _placeholder(self, kind: Kind, entries: object, bounds: Bounds) -> Term:
        column = Term(self.scope, kind, entries, bounds=bounds)
        self._columns.add(column.number)
        return column


def _hull(ranges: Sequence[Bounds]) -> Bounds:
    known = [bounds for bounds in ranges if bounds]
    return (min(low for low, _ in known), max(high for _, high in known)) if len(known) == len(ranges) else None
