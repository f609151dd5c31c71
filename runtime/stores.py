"""Stores for long data, whose items stay in arrays until one is needed as a Python object."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.values import Keyed, Keyword, Map, Seq, Value, row_of

ATOMS = frozenset([float, int, bool, str, type(None), Fraction])


class Deferred(Sequence[Value]):
    """It holds only plain data, so nobody need look. Its items hold `inner` more in all."""

    size: int
    inner = 0

    def __len__(self) -> int:
        return self.size

    def numbers(self) -> NDArray[Any] | None:
        """All of it, if it is numbers or booleans of one type, with no gap."""
        return None


class Numbers(Deferred):
    """Or booleans."""

    def __init__(self, numbers: NDArray[Any]) -> None:
        self.size, self._numbers = len(numbers), numbers

    def __getitem__(self, index: Any) -> Any:
        return self._numbers[index].tolist() if type(index) is slice else self._numbers.item(index)

    def numbers(self) -> NDArray[Any]:
        return self._numbers


class Atoms(Deferred):
    """They are all made at once."""

    def __init__(self, size: int, make: Callable[[], list[Value]]) -> None:
        self.size, self._make = size, make

    @cached_property
    def _items(self) -> list[Value]:
        return self._make()

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the items, as the function that makes them may be a local one."""
        return Atoms, (self.size, self._items.copy)


class Rows(Deferred):
    """Each is made when it is first needed. It is then kept, as a trace tells values apart by identity."""

    columns: Sequence[Seq]

    def row(self, index: int) -> Value:
        raise NotImplementedError

    @cached_property
    def _made(self) -> list[Value]:
        return [None] * self.size

    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return [self[each] for each in range(self.size)[index]]
        if (row := self._made[index]) is None:
            row = self._made[index] = self.row(index)
        return row


class Zipped(Rows):
    def __init__(self, columns: Sequence[Seq], are_vectors: bool) -> None:
        self.size, self.columns, self._are_vectors = min(each.size for each in columns), columns, are_vectors
        self.inner = size_of(columns)

    def row(self, index: int) -> Seq:
        return Seq([each.at(index) for each in self.columns], self._are_vectors, 0, len(self.columns), 1)


class RowMaps(Rows):
    def __init__(self, names: Sequence[str], columns: Sequence[Seq], size: int) -> None:
        self.size, self.names, self.inner = size, names, size_of(columns)
        self.table = Map(zip(map(Keyword, names), columns, strict=True))
        self.columns = columns

    def row(self, index: int) -> Map:
        return row_of(self.table, index)


class Matrix(Rows):
    """Its rows are equal stretches of `flat`."""

    def __init__(self, flat: Seq, size: int, width: int) -> None:
        self.flat, self.size, self.width, self.inner = flat, size, width, size_of([flat])

    def row(self, index: int) -> Seq:
        return self.flat.view(index * self.width, self.width, True)

    def numbers(self) -> NDArray[Any] | None:
        flat = numbers_in(self.flat)
        return None if flat is None else flat.reshape(self.size, self.width, *flat.shape[1:])

    @cached_property
    def columns(self) -> list[Seq]:  # type: ignore[override]
        if (numbers := self.numbers()) is not None and numbers.ndim == 2:
            return [whole(Numbers(each)) for each in numbers.T]
        items = list(self.flat)
        return [whole(items[at :: self.width]) for at in range(self.width)]


def whole(store: Sequence[Value]) -> Seq:
    return Seq(store, True, 0, len(store), 1)


def is_plain(items: Seq) -> bool:
    """Whether its store can hold only data."""
    return items.is_packed or isinstance(items.store, Deferred)


def numbers_in(items: Seq) -> NDArray[Any] | None:
    """It as an array, which must not be changed, if its store has one."""
    store = items.store
    numbers = np.frombuffer(store) if type(store) is array else store.numbers() if isinstance(store, Deferred) else None
    return None if numbers is None else numbers[items.start :: items.step][: items.size]


def columns_of(items: Seq) -> list[Seq] | None:
    """If its store has columns, the stretch of each that its rows cover."""
    if not isinstance(items.store, Rows) or items.step != 1 or not items.size:
        return None
    return [each.view(items.start, items.size, False) for each in items.store.columns]


def size_of(values: Iterable[Value]) -> int:
    """How many items there are, at all depths."""
    size, waiting = 0, list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, Seq) and is_plain(value):
            size += value.size + getattr(value.store, "inner", 0)
        elif isinstance(value, Seq | Keyed):
            items = list(value) if isinstance(value, Seq) else [item for _, item in value.entries()]
            size += len(items)
            waiting += () if ATOMS.issuperset(map(type, items)) else items
    return size
