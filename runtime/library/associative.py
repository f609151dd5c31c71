"""Looking up and replacing by key, in maps, sets and vectors."""

from functools import reduce

from ppc.grammar.errors import Error
from ppc.grammar.values import TYPE_KEY, Keyed, Keyword, Map, Seq, Set, Symbol, Value, identity, seq, vector
from ppc.runtime import ops
from ppc.runtime.coercion import choose, decided, equal, is_integer, item_or, listed, reject, sequence
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.fields import field
from ppc.runtime.library.declare import primitive, primitives
from ppc.runtime.library.sequences import nth
from ppc.runtime.ops import Num, Varying
from ppc.runtime.stores import RowMaps, Zipped
from ppc.runtime.values import Primitive, Window, describe, is_data, item

_MAX_COMPARED_KEYS, _MIN_ROWS = 64, 100
_POSITIONS = {"first": 0, "second": 1, "last": -1}


def _is_indexed(coll: Value) -> bool:
    return isinstance(coll, str) or (isinstance(coll, Seq | Window) and coll.is_vector)


def _position(table: Keyed, key: Varying) -> Num:
    """Which entry has this key, counting from 1, or 0 if none has."""
    return sum([ops.where(equal(each, key), number, 0) for number, each in enumerate(table.keys(), 1)])


def _get(coll: Value, key: Value, default: Value = None) -> Value:
    if isinstance(coll, Keyed):
        if isinstance(key, Varying) and coll.size <= _MAX_COMPARED_KEYS:
            return item(vector([default, *(value for _, value in coll.entries())]), _position(coll, key))
        return coll.get(key, default)
    if _is_indexed(coll):
        return item_or(sequence(coll), key, default) if is_integer(decided(key)) else default
    found = field(coll, key.name) if isinstance(decided(coll), Dist) and isinstance(decided(key), Keyword) else None
    return default if found is None else found


def _contains(coll: Value, key: Value) -> Num:
    if _is_indexed(coll):
        return is_integer(decided(key)) and (key >= 0) & (key < sequence(coll).size)
    table = _table(coll)
    if isinstance(key, Varying) and table.size <= _MAX_COMPARED_KEYS:
        return _position(table, key) > 0
    return table.entry(key) is not None


def _table(coll: Value) -> Keyed:
    return Map() if coll is None else coll if isinstance(coll, Keyed) else reject(coll, "a map")


def _assoc_one(coll: Value, entry: tuple[Value, Value]) -> Value:
    key, value = entry
    if isinstance(coll, str) or not _is_indexed(coll):
        return reject(coll, "a map or a vector") if isinstance(coll, Set) else _table(coll).assoc(key, value)
    if not is_integer(decided(key)):
        reject(key, "an integer index")
    items = listed(coll)
    if isinstance(key, Varying) and items.size <= _MAX_COMPARED_KEYS and key.is_surely_between(0, items.size - 1):
        return vector(choose(ops.eq(key, index), value, old) for index, old in enumerate(items))
    index = key.__index__()
    if not 0 <= index <= items.size:
        raise Error(f"index {index} is outside a vector of {items.size} items")
    if index == items.size:
        return items.append(value)
    changed = list(items)
    changed[index] = value
    return vector(changed)


def _pairs(flat: tuple[Value, ...]) -> list[tuple[Value, Value]]:
    if len(flat) % 2:
        raise Error(f"the key {describe(flat[-1])} has no value")
    return list(zip(flat[::2], flat[1::2], strict=True))


def _merge(*tables: Value) -> Value:
    given = [_table(table) for table in tables if table is not None]
    return reduce(_assoc_one, [entry for table in given[1:] for entry in table.fields()], given[0]) if given else None


def _without(coll: Value, *keys: Value) -> Value:
    if coll is None:
        return None
    rest = reduce(Keyed.without, keys, _table(coll))
    is_whole = all(map(rest.entry, list(listed(rest.get(TYPE_KEY)))[1:]))
    return rest if is_whole else Map(rest.fields())  # a record that loses one of its own fields is a plain map


def _zipmap(keys: Value, values: Value) -> Map:
    left, right = sequence(keys), sequence(values)
    size = ops.minimum(left.size, right.size)
    return Map(zip(listed(left.view(0, size, False)), listed(right.view(0, size, False)), strict=True))


def _column(function: Value, rows: Value) -> Seq | None:
    """`map` over long data, all at once, if the function is a field or a primitive. Otherwise it is nil.

    Earlier collections come in a list, after the function.
    """
    if not isinstance(rows, Seq) or rows.size < _MIN_ROWS:
        return None
    function, *others = (
        function if type(function) is Seq and function.size > 1 and not function.is_vector else [function]
    )
    if type(function) is Primitive and (others or function.name not in _POSITIONS):
        return _applied(function, [*others, rows])
    if others or rows.is_packed:
        return None
    if type(function) is Keyword and type(rows.store) is RowMaps and rows.step == 1:
        column = rows.store.table.get(function)
        return column.view(rows.start, rows.size, False) if column else seq([None] * rows.size)
    if type(function) is Keyword and set(map(type, rows)) == {Map}:
        return seq([row.get(function) for row in rows])
    position = _POSITIONS.get(function.name) if type(function) is Primitive else None
    if position is not None and all(type(row) is Seq and row.size > 1 for row in rows):
        return seq([row.at(position % row.size) for row in rows])
    return None


def _applied(function: Primitive, colls: list[Value]) -> Seq | None:
    if function.is_effectful or not function.simple or function.name == "param" or {*map(type, colls)} != {Seq}:
        return None
    if function.name in ("vector", "list"):
        is_vector = function.name == "vector"
        if all(map(is_data, colls)):
            return Seq(store := Zipped(colls, is_vector), False, 0, len(store), 1)
        return seq([Seq(row, is_vector, 0, len(colls), 1) for row in map(list, zip(*colls, strict=False))])
    try:
        return seq(map(function.run, *colls)) if all(map(is_data, colls)) else None
    except (Error, TypeError):  # the loop will say what is wrong
        return None


def _grouped(keys: Seq | None, rows: Seq) -> Map | None:
    if keys is None or not is_data(keys):
        return None
    groups: dict[object, tuple[Value, list[Value]]] = {}
    for key, row in zip(keys, rows, strict=True):
        groups.setdefault(identity(key), (key, []))[1].append(row)
    return Map((key, vector(members)) for key, members in groups.values())


@primitive("ppc/invoke")
def invoke(function: Value, *args: Value) -> Value:
    """A keyword, a map, a set or a vector in the place of a function."""
    if not isinstance(decided(function), Keyword | Symbol | Keyed) and (
        isinstance(function, str) or not _is_indexed(function)
    ):
        raise Error(f"{describe(function)} is not a function")
    if not 1 <= len(args) <= 2:
        raise Error(f"{describe(function)} takes 1 or 2 arguments, but got {len(args)}")
    if isinstance(function, Keyword | Symbol):
        return _get(args[0], function, *args[1:])
    return _get(function, *args) if isinstance(function, Keyed) else nth.run(function, *args)


TABLE = primitives({
    **dict.fromkeys(["hash-map", "array-map"], lambda *flat: Map(_pairs(flat))),
    "get": _get,
    "contains?": _contains,
    "assoc": lambda coll, key, value, *more: reduce(_assoc_one, _pairs((key, value, *more)), coll),
    "dissoc": _without,
    "disj": _without,
    "merge": _merge,
    "keys": lambda coll: seq(key for key, _ in fields) if (fields := _table(coll).fields()) else None,
    "vals": lambda coll: seq(value for _, value in fields) if (fields := _table(coll).fields()) else None,
    "find": lambda coll, key: (entry := _table(coll).entry(key)) and vector(entry),
    "select-keys": lambda coll, keys: Map(filter(None, map(_table(coll).entry, listed(keys)))),
    "zipmap": _zipmap,
    "ppc/column": _column,
    "ppc/grouped": _grouped,
})  # fmt: skip
