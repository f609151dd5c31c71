"""Values seen as a shape with numbers at its leaves, which is how particles that parted are joined."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from ppc.grammar.values import Keyed, Keyword, Map, Seq, Set, Value, identity
from ppc.runtime.ops import INT_LIMIT, Kind, Varying
from ppc.runtime.stores import is_plain
from ppc.runtime.values import ABSENT, Choice, Composite, Memo, Quotient, Window, chosen, ratio

Rebuild = Callable[[Sequence[Value]], Value]
_ATOMS = frozenset([float, int, bool, str, type(None), Keyword])
_NO_ENTRIES = Memo()


def shape(value: Value) -> object:
    """A `Kind` for a leaf. Values of one shape can be joined part by part."""
    kind = type(value)
    if kind is float:
        return Kind.FLOAT
    if kind is bool:
        return Kind.BOOL
    if kind is int and abs(value) < INT_LIMIT:
        return Kind.INT
    if kind is Seq:
        return (Seq, value.is_vector, value.size)
    if isinstance(value, Composite):
        return value.shape()
    if isinstance(value, Varying):
        return value.kind
    if kind is Fraction and max(abs(value.numerator), value.denominator) < INT_LIMIT:
        return Quotient
    if isinstance(value, Memo):
        return kind
    if kind is Map or kind is Set:
        return (kind, *map(identity, value.keys()))  # order can be seen, so it is part of the shape
    return (Window, id(value)) if kind is Window else (kind, value)


def transpose(values: Sequence[Value]) -> tuple[Sequence[Sequence[Value]], Rebuild]:
    """For values of one shape: each part across all of them, and how to build the shape from new parts."""
    first = values[0]
    if isinstance(first, Memo):
        keys = list({identity(key): key for table in values for key in table.keys()}.values())  # noqa: SIM118
        return [_entries(values, key) for key in keys], lambda new: type(first)(zip(keys, new, strict=True))
    rows = [value.parts_to_merge() if isinstance(value, Composite) else parts(value) for value in values]
    return list(zip(*rows, strict=True)), lambda new: with_parts(first, new)


def _entries(tables: Sequence[Memo], key: Value) -> list[Value]:
    found = [table.get(key, ABSENT) for table in tables]
    if any(isinstance(entry, Memo) for entry in found):
        return [_NO_ENTRIES if entry is ABSENT else entry for entry in found]
    return found


def parts(value: Value) -> Sequence[Value]:
    if isinstance(value, Seq):
        return list(value)
    if isinstance(value, Composite):
        return value.parts()
    if isinstance(value, Keyed) and not isinstance(value, Set):
        return [item for _, item in value.entries()]
    if isinstance(value, Choice):
        return (value.tag, *value.options)
    if isinstance(value, Window):
        return (value.start, value.size)
    return value.as_integer_ratio() if type(value) is Fraction else ()


def with_parts(value: Value, new: Sequence[Value]) -> Value:
    if not new:
        return value
    if isinstance(value, Seq):
        return Seq(list(new), value.is_vector, 0, len(new), 1)
    if isinstance(value, Composite):
        return value.with_parts(new)
    if isinstance(value, Keyed):
        return type(value)(zip(value.keys(), new, strict=True))
    if isinstance(value, Choice):
        return chosen(new[0], new[1:])
    if not isinstance(value, Window):
        return ratio(*new)
    if isinstance(value.source, Seq) and type(new[0]) is type(new[1]) is int:
        start = min(max(new[0], 0), value.source.size)
        return value.source.view(start, min(max(new[1], 0), value.source.size - start), value.is_vector)
    return Window(value.source, new[0], new[1], value.is_vector)


def is_leaf(value: Value) -> bool:
    return isinstance(value, Varying) and not isinstance(value, Composite)


def _inner(value: Value) -> Sequence[Value]:
    """The parts, unless they are all plain atoms, as in most data."""
    inner = () if type(value) is Seq and is_plain(value) else parts(value)
    return () if len(inner) > 8 and _ATOMS.issuperset(map(type, inner)) else inner


def map_leaves(value: Value, change: Callable[[Any], Value], leaf: type | None = None) -> Value:
    """The value with each varying leaf, or each `leaf`, changed. What is unchanged is shared, not copied."""
    if type(value) in _ATOMS:
        return value
    if isinstance(value, leaf) if leaf else is_leaf(value):
        return change(value)
    if isinstance(value, Choice) and not leaf:
        tag = change(value.tag)
        if not isinstance(tag, Varying):
            return map_leaves(value.options[tag], change)
        old, new = parts(value), [tag, *[map_leaves(option, change) for option in value.options]]
    else:
        old = _inner(value)
        new = [map_leaves(part, change, leaf) for part in old]
    return value if all(a is b for a, b in zip(old, new, strict=True)) else with_parts(value, new)


def contents(root: Value) -> Iterator[Value]:
    """A value and what is inside it, outermost first. Plain atoms may be left out."""
    waiting, seen = [root], set()
    while waiting:
        value = waiting.pop()
        yield value
        if type(value) not in _ATOMS and id(value) not in seen and (inner := _inner(value)):
            seen.add(id(value))
            waiting.extend(reversed(inner))


def unfolded_size(root: Value) -> int:
    """How many values it holds, where one that is shared counts each time."""
    sizes: dict[int, int] = {}
    waiting, opened = [root], dict[int, Sequence[Value]]()
    while waiting:
        if id(value := waiting[-1]) not in opened:
            opened[id(value)] = inner = () if type(value) in _ATOMS else _inner(value)
            waiting += [part for part in inner if type(part) not in _ATOMS and not is_leaf(part)]
        else:
            inner, own = opened[id(waiting.pop())], value.size if type(value) is Seq else 1
            sizes.setdefault(id(value), sum(sizes.get(id(part), 1) for part in inner) if inner else own)
    return sizes[id(root)]


def leaves(root: Value) -> Iterator[Any]:
    return filter(is_leaf, contents(root))
