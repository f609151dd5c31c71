"""Whole columns of data at once: as arrays, by index, and through a primitive."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.errors import Error
from ppc.grammar.values import Map, Seq, Value, identity, seq, vector
from ppc.runtime import shapes
from ppc.runtime.base_batch import BaseBatch
from ppc.runtime.coercion import floating, is_number, listed, reject, truth
from ppc.runtime.context import Context
from ppc.runtime.library.declare import primitives
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Undecided, Unknown
from ppc.runtime.population import Array, Column, Indices
from ppc.runtime.stores import Deferred, Matrix, Numbers, RowMaps, Zipped, columns_of, numbers_in, whole
from ppc.runtime.values import Primitive

_KINDS = {"b": Kind.BOOL, "i": Kind.INT, "f": Kind.FLOAT}
_DTYPES = {Kind.BOOL: bool, Kind.INT: np.int64, Kind.FLOAT: float}


def known(coll: Value) -> Seq:
    """Its items, which must be the same in every particle."""
    items = listed(coll)
    if not isinstance(items.store, Deferred) and not items.is_packed:
        for part in shapes.contents(items):
            if isinstance(part, Undecided):
                raise Unknown(part)
    return items


def of_one_type(items: Seq) -> NDArray[Any] | None:
    """As an array, if they are all booleans, all floats, or all integers that a float can hold."""
    numbers = numbers_in(items)
    if numbers is None:
        types = set(map(type, values := list(items)))
        if types not in ({bool}, {float}, {int}) or (types == {int} and max(map(abs, values)) >= INT_LIMIT):
            return None
        numbers = np.array(values)
    is_exact = numbers.dtype.kind != "i" or not numbers.size or np.abs(numbers).max() < INT_LIMIT
    return numbers if numbers.ndim == 1 and numbers.dtype.kind in _KINDS and is_exact else None


def reals(coll: Value, size: int | None = None) -> Array:
    """A sequence of numbers as an array. With a size, one number stands for so many of it."""
    if size is not None and is_number(coll):
        return np.full(size, reals(vector([coll]))[0])
    items = known(coll)
    numbers = of_one_type(items)
    found = np.array(list(map(floating, items))) if numbers is None or numbers.dtype == bool else numbers.astype(float)
    if size is not None and len(found) != size:
        raise Error(f"expected {size} numbers, but got {len(found)}")
    return found


def table(rows: Value) -> Array:
    """Rows of numbers as a matrix. A row that holds vectors is flattened."""
    items = known(rows)
    if (numbers := numbers_in(items)) is not None and numbers.dtype != bool:
        return numbers.reshape(items.size, -1).astype(float) if items.size else np.zeros((0, 0))
    if not items.size or is_number(items.at(0)):
        return reals(items).reshape(items.size, int(bool(items.size)))
    parts = None if isinstance(items.store, RowMaps) else columns_of(items)
    if parts is None:
        lists = [row if isinstance(row, Seq) else reject(row, "a row of numbers") for row in items]
        if len({row.size for row in lists}) > 1:
            raise Error("the rows of this matrix differ in length")
        if all(row.is_packed for row in lists):
            return np.array([reals(row) for row in lists])
        parts = [seq(column) for column in zip(*lists, strict=True)]
    return np.column_stack([np.zeros((items.size, 0)), *map(table, parts)])


def taken(items: Seq, indices: Indices) -> Seq:
    """The items at these indices, stored as compactly as they were."""
    size = len(indices)
    if size and indices[-1] - indices[0] == size - 1 and (np.diff(indices) == 1).all():
        return items.view(int(indices[0]), size, False)
    numbers, parts = numbers_in(items), columns_of(items)
    store: Sequence[Value]
    if numbers is not None and numbers.ndim == 1:
        store = Numbers(numbers[indices])
    elif numbers is not None and numbers.ndim == 2 and size:
        store = Matrix(whole(Numbers(numbers[indices].ravel())), size, numbers.shape[1])
    elif parts and size and isinstance(items.store, RowMaps):
        store = RowMaps(items.store.names, [taken(part, indices) for part in parts], size)
    elif parts and size and isinstance(items.store, Zipped):
        store = Zipped([taken(part, indices) for part in parts], items.at(0).is_vector)
    else:
        store = [items.at(index) for index in indices.tolist()]
    return Seq(store, False, 0, size, 1)


class ByRow:
    """Lets the library's own code run on whole columns, with one "particle" for each row."""

    def __init__(self, size: int) -> None:
        self._batch = BaseBatch(Context(), size)

    def number(self, numbers: NDArray[Any]) -> Num:
        kind = _KINDS[numbers.dtype.kind]
        return self._batch.column(numbers if kind is Kind.BOOL else numbers.astype(float, copy=False), kind)

    def array(self, number: Num) -> NDArray[Any]:
        if isinstance(number, Column):
            return np.asarray(number.over(self._batch.place), _DTYPES[number.kind])
        return np.full(self._batch.place.size, number)


def elementwise(function: Primitive, args: Sequence[Value], are_columns: Sequence[bool], size: int) -> Seq | None:
    """A primitive's result for each row, or None unless it takes columns of numbers and gives one."""
    rows, given = ByRow(size), []
    for arg, is_column in zip(args, are_columns, strict=True):
        numbers = of_one_type(arg) if is_column else None
        if is_column and numbers is None:
            return None
        given.append(arg if numbers is None else rows.number(numbers))
    try:
        result = function.run(*given)
    except (Unknown, TypeError):
        return None
    if isinstance(result, Column):
        return Seq(Numbers(rows.array(result)), False, 0, size, 1)
    return seq([result] * size) if type(result) is bool else None


def by_type(items: Seq) -> Iterator[tuple[Indices, NDArray[Any] | None]]:
    """The rows of each type, and their values as an array if they are numbers or booleans."""
    if not items.size:
        return
    if (numbers := of_one_type(items)) is not None:
        yield np.arange(items.size), numbers
        return
    values = list(items)
    types = np.array([type(value).__name__ for value in values])
    for name in np.unique(types):
        rows = np.flatnonzero(types == name)
        some = seq(values[row] for row in rows.tolist())
        numbers = of_one_type(some)
        yield rows, reals(some) if numbers is None and is_number(some.at(0)) else numbers


def _members(keys: Value, coll: Value) -> Seq:
    """The items that have each distinct key, in the order in which the keys first come."""
    groups: dict[object, list[Value]] = {}
    for key, member in zip(known(keys), listed(coll), strict=True):
        groups.setdefault(identity(key), []).append(member)
    return seq(map(vector, groups.values()))


def _indices_where(tests: Value) -> Seq:
    items = known(tests)
    numbers = of_one_type(items)
    holds = numbers if numbers is not None and numbers.dtype == bool else np.fromiter(map(truth, items), bool)
    return whole(Numbers(np.flatnonzero(holds)))


TABLE = primitives({
    "positions": lambda keys: Map((key, at) for at, key in enumerate(known(keys))),
    "indices-where": _indices_where,
    "ppc/members": _members,
})  # fmt: skip
