"""Turns Python's values, arrays and data frames into a program's values. All is copied, and NaN is missing."""

import datetime
import math
import sys
from array import array
from collections.abc import Callable, Mapping, Sequence, ValuesView
from collections.abc import Set as AbstractSet
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.errors import Error
from ppc.grammar.values import Char, Keyed, Keyword, Map, Seq, Symbol, Value, set_of, vector
from ppc.runtime.stores import ATOMS, Atoms, Matrix, Numbers, RowMaps, whole

Mask = NDArray[np.bool_]

_MIN_PACKED = 100
_MAX_EXACT = 2**53


def from_array(items: NDArray[Any], missing: Mask | None = None) -> Seq:
    """Of a flat array of atoms. It and the mask must not change afterwards."""
    if items.dtype.kind == "f":
        items = np.ascontiguousarray(items, float)
        missing = np.isnan(items) if missing is None else missing | np.isnan(items)
        if not missing.any():
            packed = array("d")
            packed.frombytes(items.view(np.uint8).data)
            return whole(packed)
    elif items.dtype.kind in "iub" and len(items) > _MIN_PACKED and (missing is None or not missing.any()):
        return whole(Numbers(items))
    return deferred(len(items), partial(_boxed, items, missing))


def deferred(size: int, make: Callable[[], list[Value]]) -> Seq:
    return whole(Atoms(size, make) if size > _MIN_PACKED else make())


def _boxed(items: NDArray[Any], missing: Mask | None) -> list[Value]:
    boxed: list[Value] = (
        items if missing is None or not missing.any() else np.where(missing, np.array(None), items)
    ).tolist()
    return boxed


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and hasattr(value, "to_numpy")


def frame_columns(frame: Any) -> list[tuple[str, object]]:
    """Those of a pandas or polars frame. An index with a name counts as a column."""
    if not hasattr(frame, "items"):
        return [(name, frame[name]) for name in frame.columns]
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [
        (str(name), each) for name, each in (*((n, frame.index.get_level_values(n)) for n in levels), *frame.items())
    ]


def from_python(value: object) -> Value:
    """Lists and arrays become vectors, a dictionary's string keys keywords, and a data frame row maps."""
    if type(value) in ATOMS or isinstance(value, Seq | Keyed | Keyword | Symbol | Char):
        return None if value != value else value
    if isinstance(value, list | tuple | range):
        return _from_list(value)
    if isinstance(value, Mapping):
        table = Map((_key(key), from_python(item)) for key, item in value.items())
        if table.size < len(value):
            raise Error("two keys of one dictionary are the same keyword")
        return table
    if isinstance(value, np.ndarray):
        return _from_numpy(value)
    if is_frame(value):
        columns = frame_columns(value)
        size = len(value)  # type: ignore[arg-type]
        return whole(RowMaps([name for name, _ in columns], [from_python(each) for _, each in columns], size))
    return _from_other(value)


def _key(key: object) -> Value:
    return Keyword(str(key).removeprefix(":")) if isinstance(key, str) else from_python(key)


def _from_list(items: Sequence[Any]) -> Seq:
    types = set(map(type, items))
    if len(items) > _MIN_PACKED and types <= {float, np.float64}:
        return from_array(np.array(items))
    if len(items) > _MIN_PACKED and types == {list} and len(set(map(len, items))) == 1:
        flat = list(chain.from_iterable(items))
        if ATOMS.issuperset(map(type, flat)):
            return whole(Matrix(_from_list(flat), len(items), len(items[0])))
    if not types <= ATOMS:
        return vector([from_python(item) for item in items])
    return vector([item if item == item else None for item in items] if float in types else items)


def _from_numpy(items: NDArray[Any]) -> Value:
    if type(items) is np.matrix:  # whose rows are matrices too
        items = np.asarray(items)
    if items.ndim == 0:
        return from_python(items.reshape(1)).at(0)
    if items.dtype.names and items.ndim == 1:
        return whole(RowMaps(items.dtype.names, [from_python(items[name]) for name in items.dtype.names], len(items)))
    if items.dtype.kind in "fiubU":
        flat = from_array(
            np.asarray(items).flatten(), np.ma.getmaskarray(items).flatten() if hasattr(items, "mask") else None
        )
        for axis in range(items.ndim - 1, 0, -1):
            flat = whole(Matrix(flat, math.prod(items.shape[:axis]), items.shape[axis]))
        return flat
    if items.dtype.kind == "M" and items.ndim == 1:
        return from_array(np.datetime_as_string(items, "auto"), np.isnat(items))
    if items.dtype.kind in "mM":
        raise Error(f"a {items.dtype} array cannot be data; give numbers, in the unit that the model uses")
    return _from_list(items.tolist())


def _from_other(value: Any) -> Value:
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, np.generic) and value.dtype.kind in "fiubUmM":
        return _from_numpy(np.asarray(value))
    if hasattr(value, "isna") and hasattr(value, "dtype"):
        return _from_pandas(value)
    if hasattr(value, "null_count") and hasattr(value, "to_list") and (value.null_count() or value.dtype.is_nested()):
        return _from_list(value.to_list())  # as an array, polars' integers would turn to floats
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
        return _from_numpy(np.asarray(value))
    if isinstance(value, AbstractSet) and not hasattr(value, "mapping"):
        return set_of(map(from_python, sorted(value, key=repr)))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    for kind, plain in ((str, str.__str__), (int, int), (float | Decimal, float)):
        if isinstance(value, kind):
            return from_python(plain(value))
    if isinstance(value, Sequence | AbstractSet | ValuesView | array) and not isinstance(value, bytes | bytearray):
        return _from_list(list(value))
    raise Error(f"a {type(value).__name__} cannot be data; give numbers, strings, lists, arrays or dictionaries")


def _from_pandas(series: Any) -> Value:
    if isinstance(series.dtype, np.dtype):
        items = np.asarray(series)
        if items.dtype.kind == "f" and (missing := np.isnan(items)).any():  # a gap turns pandas' integers to floats
            filled = np.where(missing, 0, items).astype(float)
            if (np.abs(filled) <= _MAX_EXACT).all() and (filled == np.rint(filled)).all():
                return from_array(filled.astype(np.int64), missing)
        return _from_numpy(items)
    if series.dtype.kind in "fiub" and hasattr(series.dtype, "numpy_dtype"):
        plain = series.dtype.numpy_dtype
        return from_array(series.to_numpy(plain, copy=True, na_value=plain.type(0)), np.array(series.isna()))
    return _from_list(np.where(series.isna(), np.array(None), np.asarray(series.astype(object))).tolist())
