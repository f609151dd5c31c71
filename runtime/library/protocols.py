"""Finds a value's methods: its own, or those that an extension has given to its type.

A protocol is the key under which its records are marked, or what `grammar/extensions.py` has made of that.
"""

from fractions import Fraction

from ppc.grammar.errors import Error
from ppc.grammar.forms import unqualified
from ppc.grammar.values import TYPE_KEY, Char, Keyword, Map, Seq, Set, Symbol, Value, is_method_key, method_key
from ppc.runtime.coercion import decided, is_boolean, is_float, is_integer, listed, reject, sequence
from ppc.runtime.distributions import Dist
from ppc.runtime.library.declare import primitives
from ppc.runtime.ops import Kind
from ppc.runtime.values import Window, describe

SAMPLE, OBSERVE = method_key("sample*"), method_key("observe*")
_LIKE = Keyword("ppc/like")

_CLASSES: dict[type, list[str]] = {
    Fraction: ["Ratio", "Number"],
    str: ["String"],
    Char: ["Character"],
    Keyword: ["Keyword"],
    Symbol: ["Symbol"],
    Map: ["IPersistentMap"],
    Set: ["IPersistentSet"],
}


def method_of(this: Value, key: Keyword) -> Value:
    found = this.get(key) if isinstance(decided(this), Map) else None
    if found is None:
        record = _record_name(this)
        what = describe(record) if record else "this" if isinstance(this, Map) else describe(this)
        raise Error(f"{what} has no {unqualified(key.name)} method")
    return found


def is_defined_by_program(dist: Value) -> bool:
    return type(dist) is Map and bool(dist.entry(SAMPLE) or dist.entry(OBSERVE))


def is_of_numbers(dist: Value) -> bool:
    """Or of booleans. One that is written in Lisp lists, under `:ppc/like`, the distributions whose values it has."""
    if isinstance(decided(dist), Dist):
        return bool(dist.kind is not Kind.ANY)
    parts = sequence(dist.get(_LIKE) if isinstance(dist, Map) else None)
    return is_of_numbers(parts.at(0)) if isinstance(parts, Window) else any(map(is_of_numbers, parts))


def _record_name(value: Value) -> Value:
    kind = value.get(TYPE_KEY) if isinstance(value, Map) else None
    return listed(kind).at(0) if kind else None


def _types(value: Value) -> list[Value]:
    """The most specific comes first."""
    if decided(value) is None:
        return [Keyword("nil")]
    if is_integer(value) or is_float(value):
        classes = ["Long" if is_integer(value) else "Double", "Number"]
    elif is_boolean(value):
        classes = ["Boolean"]
    elif isinstance(value, Seq | Window) and value.is_vector:
        classes = ["IPersistentVector"]
    else:
        classes = _CLASSES.get(type(value), [])
    record = _record_name(value)
    return [*([decided(record)] if record else []), *map(Keyword, classes), Keyword("Object")]


def _taken_apart(protocol: Value) -> tuple[Keyword, list[Map]]:
    """Its key, and its extensions, the latest first."""
    key, tables = decided(protocol), []
    while isinstance(key, Seq) and key.size == 2 and isinstance(decided(key.at(1)), Map):
        tables.append(key.at(1))
        key = decided(key.at(0))
    if not is_method_key(key):
        reject(protocol, "a protocol")
    return key, tables


def _is_marked(value: Value, key: Keyword) -> bool:
    if key == SAMPLE:
        return isinstance(decided(value), Dist) or is_defined_by_program(value)
    return isinstance(decided(value), Map) and value.entry(key) is not None


def _extension(tables: list[Map], value: Value) -> Map | None:
    for kind in _types(value) if tables else ():
        for table in tables:
            if (methods := decided(table.get(kind))) is not None:
                return methods if isinstance(methods, Map) else reject(methods, "a map of methods")
    return None


def _satisfies(protocol: Value, value: Value) -> bool:
    key, tables = _taken_apart(protocol)
    return _is_marked(value, key) or _extension(tables, value) is not None


def _extended_method(protocol: Value, this: Value, key: Keyword) -> Value:
    """As in Clojure, a method that the nearest type lacks is not taken from a more general one."""
    mark, tables = _taken_apart(protocol)
    methods = None if _is_marked(this, mark) else _extension(tables, this)
    found = None if methods is None else methods.get(Keyword(unqualified(key.name)))
    return method_of(this, key) if found is None else found


TABLE = primitives({"ppc/method": method_of, "ppc/extended-method": _extended_method, "satisfies?": _satisfies})

# Anglican's own protocols are known by a method.
CONSTANTS = {"distribution": SAMPLE, "random-process": method_key("produce")}
