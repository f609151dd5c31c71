"""Sets of particles, and columns of numbers over them.

A column stays in the population where it was made. It is gathered only when it is used in another:
in a subset after a branch, or in a later generation after resampling.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.values import Seq, Value
from ppc.runtime.ops import Complaint, Kind, Num, Op, Varying
from ppc.runtime.shapes import map_leaves

Indices = NDArray[np.intp]
Array = NDArray[Any]

_DENSE_SHARE = 16  # a lookup table beats searching once this share of a generation asks


def aligned(*shape: int) -> Array:
    """Zeros whose vectors do not straddle cache lines."""
    spare = np.zeros(math.prod(shape) + 8)
    start = -spare.ctypes.data % 64 // 8
    return spare[start : start + math.prod(shape)].reshape(shape)


class Generation:
    """The particles between two resamplings. It points forward, so unused old ones are freed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.later: tuple[Generation, Indices] | None = None  # with each later particle's ancestor here

    def ancestors(self) -> Indices:
        """For each particle of the latest generation, its ancestor in this one."""
        path = [self]
        while later := path[-1].later:
            path.append(later[0])
        latest = path.pop()
        ancestors = None
        for generation in reversed(path):
            assert generation.later
            ancestors = generation.later[1] if ancestors is None else generation.later[1][ancestors]
            generation.later = (latest, ancestors)
        assert ancestors is not None
        return ancestors


class Population:
    __slots__ = ("_positions", "generation", "ids", "key", "size")

    def __init__(self, generation: Generation, ids: Indices) -> None:
        self.generation = generation
        self.ids = ids  # ascending
        self.size = len(ids)
        self.key = object()  # lets others remember this population without keeping it alive
        self._positions: dict[object, Indices] = {}

    @staticmethod
    def whole(size: int) -> "Population":
        return Population(Generation(size), np.arange(size))

    @property
    def is_whole(self) -> bool:
        return self.size == self.generation.size

    def subset(self, positions: Indices) -> "Population":
        part = Population(self.generation, positions if self.is_whole else self.ids[positions])
        part._positions[self.key] = positions
        return part

    def positions_in(self, other: "Population") -> Indices:
        """Where these particles, or their ancestors, stand in `other`. One that is not there gets any place."""
        positions = self._positions.get(other.key)
        if positions is None:
            ids = self.ids if other.generation is self.generation else other.generation.ancestors()[self.ids]
            if other.is_whole:
                positions = ids
            elif self.size * _DENSE_SHARE > other.generation.size:
                table = np.zeros(other.generation.size, np.intp)
                table[other.ids] = np.arange(other.size)
                positions = table[ids]
            else:
                positions = np.minimum(other.ids.searchsorted(ids), other.size - 1)
            self._positions[other.key] = positions
        return positions


class BatchProtocol(Protocol):
    """What a column needs of the machine that runs its particles."""

    place: Population

    def column(self, data: Array, kind: Kind) -> Num: ...

    def charge(self, columns: int) -> None: ...

    def pick(self, index: "Column", items: Seq) -> Value: ...


class Column(Varying):
    """Integers are held as floats."""

    __slots__ = ("__weakref__", "batch", "data", "population")
    rank = 1

    def __init__(self, batch: BatchProtocol, population: Population, data: Array, kind: Kind) -> None:
        self.batch = batch
        self.population = population
        self.data = data
        self.kind = kind
        self.name = None

    def over(self, population: Population) -> Array:
        if population is self.population:
            return self.data
        data = self.data[population.positions_in(self.population)]
        is_stale = population.generation is not self.population.generation
        if is_stale and population.is_whole and 2 * self.population.size > population.size:
            self.population, self.data = population, data
        return data

    def scalar(self, entry: Any) -> Value:
        return int(entry) if self.kind is Kind.INT else bool(entry) if self.kind is Kind.BOOL else float(entry)

    def at(self, position: int) -> Value:
        return self.scalar(self.over(self.batch.place)[position])

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        place = self.batch.place
        arrays = [
            arg.over(place) if isinstance(arg, Column) else arg if type(arg) is bool else float(arg) for arg in args
        ]
        kind = op.kind or (self.kind if self.kind is Kind.FLOAT else op.result_kind(args))
        self.batch.charge(op.effort - 1)
        return self.batch.column(op.on_arrays(*arrays), kind)

    def require(self, complaint: Complaint, values: Sequence[Num]) -> None:
        holds = self.over(self.batch.place)
        if not holds.all():
            first = int(holds.argmin())
            raise complaint(*[map_leaves(value, lambda leaf: leaf.at(first)) for value in values])

    def pick(self, items: Seq) -> Value:
        return self.batch.pick(self, items)

    def is_surely_between(self, low: float, high: float) -> bool:
        data = self.over(self.batch.place)
        return bool(low <= data.min() and data.max() <= high)


class Stack(Sequence[Value]):
    """Columns of one kind, as the rows of an array. A summary reads them all at once, so few are ever made."""

    def __init__(self, batch: BatchProtocol, population: Population, data: Array, kind: Kind) -> None:
        self.batch, self.population, self.data, self.kind = batch, population, data, kind

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return Stack(self.batch, self.population, self.data[at], self.kind)
        return Column(self.batch, self.population, self.data[at], self.kind)

    def over(self, population: Population) -> Array:
        is_own = population is self.population
        return self.data if is_own else self.data.take(population.positions_in(self.population), axis=1)
