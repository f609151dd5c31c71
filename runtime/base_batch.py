"""How a population of particles parts at a branch and joins again, shape by shape."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ppc.grammar.values import Seq, Value, identity
from ppc.runtime import ops, shapes
from ppc.runtime.delayed.joining import Joining
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.evaluator import WORK_PER_COLUMN, WORK_PER_ENTRY, Context, Piece
from ppc.runtime.merging import Merger
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.population import Array, Column, Population
from ppc.runtime.values import Choice, Memo, Primitive

# Past this many parts, tables of `mem` with different keys stay apart, or each key would cost a whole column.
_MAX_UNITED_TABLES = 64
_WORK_PER_MERGE = 4_000


class BaseBatch(Joining[Population], Merger[Population]):
    column_type = Column

    def __init__(self, context: Context, size: int, delays: Delays = never) -> None:
        super().__init__(context, Population.whole(size), delays)
        self.operations = 0  # columns made so far
        self.merged = 0  # values, in all joins so far
        self.entries = 0  # and the numbers in them, with more for those that were expensive

    @property
    def work(self) -> float:
        overhead = super().work + self.operations * WORK_PER_COLUMN + self.merged * _WORK_PER_MERGE
        return overhead + self.entries * WORK_PER_ENTRY

    def column(self, data: Array, kind: Kind, population: Population | None = None) -> Num:
        """A lone particle gets a Python number, which is many times faster to work with."""
        self.operations += 1
        self.entries += len(data)
        column = self.column_type(self, population or self.place, data, kind)
        return column.scalar(data[0]) if len(data) == 1 else column

    def charge(self, columns: int) -> None:
        """For an operation that takes as long as so many more."""
        self.entries += columns * self.place.size

    def cases(self, selector: Varying) -> Iterable[tuple[Value, Population]]:
        return partition(self.place, selector)

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        if self.place.size == 1:
            known = [
                shapes.map_leaves(arg, lambda column: column.at(0) if isinstance(column, Column) else column)
                for arg in args
            ]
            if any(new is not old for new, old in zip(known, args, strict=True)):
                return self.run(self.call(primitive, known))
        return super().decide(primitive, args, blocker)

    def pick(self, index: Column, items: Seq) -> Value:
        kinds = (
            {type(each) is Choice or shapes.shape(each) for each in items}
            if items.size <= 8 * self.place.size
            else set()
        )
        if len(kinds) == 1 and isinstance(kind := kinds.pop(), Kind):
            positions = index.over(self.place)
            if not any(isinstance(each, Varying) for each in items):
                table = np.array(list(items), bool if kind is Kind.BOOL else float)
                if (table == table[0]).all():
                    return items.at(0)
                return self.column(table.take(positions.astype(np.intp), mode="clip"), kind)
            if items.size == 2:
                return ops.select(index if index.kind is Kind.BOOL else index > 0, items.at(1), items.at(0))
        return self.pick_by_parting(index, items)

    def pick_by_parting(self, index: Column, items: Seq) -> Value:
        chosen, places = zip(*self.cases(index), strict=True)
        return self.merge(self.place, places, [items.at(min(max(at, 0), items.size - 1)) for at in chosen])

    def rejoin(self, home: Population, pieces: Sequence[Piece[Population]], is_whole: bool) -> Piece[Population]:
        if len(pieces) == 1:
            return pieces[0]
        places, values, states = zip(*pieces, strict=True)
        if places[0].generation is not home.generation or sum([place.size for place in places]) != home.size:
            home = self.union(places)
        return Piece(home, self.merge(home, places, values), self.merge(home, places, states))

    def alternatives(self, place: Population, choice: Choice) -> Sequence[tuple[Population, Value]]:
        return alternatives(place, choice)

    def union(self, places: Sequence[Population]) -> Population:
        if len(places) == 1:
            return places[0]
        return Population(places[0].generation, np.sort(np.concatenate([place.ids for place in places]), kind="stable"))

    def numbers(self, home: Population, places: Sequence[Population], values: Sequence[Num], kind: Kind) -> Num:
        data = np.empty(home.size, bool if kind is Kind.BOOL else float)
        for place, value in zip(places, values, strict=True):
            data[place.positions_in(home)] = value.over(place) if isinstance(value, Column) else value
        return self.column(data, kind, home)

    def shape(self, value: Value, parts: int) -> object:
        self.merged += 1
        if type(value) is Memo and parts > _MAX_UNITED_TABLES:
            return (Memo, frozenset(map(identity, value.keys())))
        return shapes.shape(value)


def alternatives(place: Population, choice: Choice) -> list[tuple[Population, Value]]:
    return [(part, choice.options[tag]) for tag, part in partition(place, choice.tag)]


def partition(place: Population, selector: Varying) -> Iterator[tuple[Value, Population]]:
    assert isinstance(selector, Column)
    data = selector.over(place)
    if selector.kind is Kind.BOOL:
        groups = [data.nonzero()[0], (~data).nonzero()[0]] if place.size > 1 else [place.ids]
    elif place.size == 1 or data.min() == data.max():
        groups = [place.ids]
    else:
        small = selector.kind is Kind.INT and np.abs(data).max() < 2**15
        order = (data.astype(np.int16) if small else data).argsort(kind="stable")
        ordered = data[order]
        edges = [0, *((ordered[1:] != ordered[:-1]).nonzero()[0] + 1).tolist(), place.size]
        groups = [order[start:end] for start, end in pairwise(edges)]
    for positions in groups:
        if len(positions) == place.size:
            yield selector.scalar(data[0]), place
        elif len(positions):
            yield selector.scalar(data[positions[0]]), place.subset(positions)
