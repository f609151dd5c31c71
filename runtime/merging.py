"""Makes one value from the values that several parts of a population have."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from ppc.grammar.values import Value
from ppc.runtime import shapes
from ppc.runtime.ops import Kind, Num
from ppc.runtime.values import Choice, chosen

Place = TypeVar("Place")


class Merger(Generic[Place]):
    """Values of one shape merge part by part, and different shapes become a `Choice`.

    A subclass says what a part of a population is, and how numbers merge.
    """

    def alternatives(self, place: Place, choice: Choice) -> Sequence[tuple[Place, Value]]:
        raise NotImplementedError

    def union(self, places: Sequence[Place]) -> Place:
        raise NotImplementedError

    def numbers(self, home: Place, places: Sequence[Place], values: Sequence[Num], kind: Kind) -> Num:
        raise NotImplementedError

    def shape(self, value: Value, parts: int) -> object:
        return shapes.shape(value)

    def merge(self, home: Place, places: Sequence[Place], values: Sequence[Value]) -> Value:
        first = values[0]
        for value in values:
            if value is not first:
                break
        else:
            return first
        parts = self.flatten(places, values)
        groups: dict[object, tuple[list[Place], list[Value]]] = {}
        for place, value in parts:
            group = groups.setdefault(self.shape(value, len(parts)), ([], []))
            group[0].append(place)
            group[1].append(value)
        if len(groups) == 1:
            return self.alike(home, *group)
        tags = [(place, tag) for tag, group in enumerate(groups.values()) for place in group[0]]
        options = [self.alike(self.union(group[0]), *group) for group in groups.values()]
        return chosen(self.alike(home, *zip(*tags, strict=True)), options)

    def flatten(self, places: Sequence[Place], values: Sequence[Value]) -> list[tuple[Place, Value]]:
        parts: list[tuple[Place, Value]] = []
        for place, value in zip(places, values, strict=True):
            if type(value) is Choice:
                parts += self.flatten(*zip(*self.alternatives(place, value), strict=True))
            else:
                parts.append((place, value))
        return parts

    def alike(self, home: Place, places: Sequence[Place], values: Sequence[Value]) -> Value:
        if values.count(values[0]) == len(values):
            return values[0]
        kind = shapes.shape(values[0])
        if isinstance(kind, Kind):
            return self.numbers(home, places, values, kind)
        columns, rebuild = shapes.transpose(values)
        return rebuild([self.merge(home, places, column) for column in columns])
