"""Functions on sequences that call no function of the program. The others are in prelude.clj."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cmp_to_key, reduce
from itertools import chain

from ppc.grammar.errors import Error
from ppc.grammar.text import pr_str
from ppc.grammar.values import (
    TYPE_KEY,
    Char,
    Keyed,
    Keyword,
    Map,
    Seq,
    Set,
    Symbol,
    Value,
    identity,
    seq,
    set_of,
    vector,
)
from ppc.runtime import ops
from ppc.runtime.coercion import (
    choose,
    decided,
    floating,
    has_option,
    is_integer,
    is_number,
    item_or,
    listed,
    real,
    reject,
    sequence,
    whole,
    window,
)
from ppc.runtime.library import arithmetic
from ppc.runtime.library.declare import primitive, primitives
from ppc.runtime.ops import Num, Varying
from ppc.runtime.values import Composite, Window, describe, item

MAX_ITEMS = 20_000_000
_MAX_SORTING_NETWORK = 32


@dataclass(eq=False)
class Generated:
    """A source of items that are computed from their index."""

    at: Callable[[Num], Value]


@dataclass(eq=False)
class Appended:
    """A source of items: those of `base`, then one more."""

    base: Window
    last: Value

    def at(self, index: Num) -> Value:
        is_earlier = index < self.base.size
        return self.last if is_earlier is False else choose(is_earlier, self.base.at(index), self.last)


@dataclass(eq=False)
class Reduced(Composite):
    value: Value

    def parts(self) -> Sequence[Value]:
        return (self.value,)

    def with_parts(self, parts: Sequence[Value]) -> "Reduced":
        return Reduced(*parts)

    def __str__(self) -> str:
        return f"(reduced {pr_str(self.value)})"


def _is_reduced(value: Value) -> Num:
    return has_option(value, lambda option: isinstance(option, Reduced))


def _unreduced(value: Value) -> Value:
    return value.value if _is_reduced(value) is not False and isinstance(decided(value), Reduced) else value


def allowed(size: Num) -> Num:
    def complaint(size: int) -> Error:
        return Error(f"a collection of {size:,} items is past the limit of {MAX_ITEMS:,}")

    ops.require(size <= MAX_ITEMS, complaint, size)
    return size


def _how_many(number: Value) -> Num:
    return ops.maximum(number if is_integer(number) else whole(ops.ceil(real(number))), 0)


def _finite(coll: Value) -> Seq | Window:
    items = sequence(coll)
    if isinstance(items, Window) and items.is_endless:
        items.refuse()
    return items


@primitive("count")
def count(coll: Value) -> Num:
    return coll.size if isinstance(coll, Keyed) and not coll.entry(TYPE_KEY) else _finite(coll).size


def _shortest(colls: Value) -> Num:
    sizes = [items.size for items in map(sequence, listed(colls)) if items.size != math.inf]
    return reduce(ops.minimum, sizes) if sizes else None


def _sized(coll: Value, size: Num) -> Value:
    """What a loop has collected, with the size that it is known to have."""
    items = sequence(coll)
    return window(items, 0, items.size if isinstance(items, Seq) else size)


def _take(number: Value, coll: Value) -> Value:
    items, wanted = sequence(coll), _how_many(number)
    return window(items, 0, allowed(wanted) if items.size == math.inf else ops.minimum(wanted, items.size))


def _drop(number: Value, coll: Value) -> Value:
    items, wanted = sequence(coll), _how_many(number)
    if items.size == math.inf:
        return window(items, wanted, math.inf)
    skipped = ops.minimum(wanted, items.size)
    return window(items, skipped, items.size - skipped)


def _seq(coll: Value) -> Value:
    items = sequence(coll)
    return choose(items.size > 0, items.view(0, items.size, False), None)


def _last(coll: Value) -> Value:
    items = _finite(coll)
    has_any = items.size > 0
    return None if has_any is False else choose(has_any, item(items, items.size - 1), None)


def _drop_last(first: Value, *more: Value) -> Value:
    *number, coll = first, *more
    return _take(_finite(coll).size - _how_many(number[0] if number else 1), coll)


@primitive("nth")
def nth(coll: Value, position: Value, *default: Value) -> Value:
    if isinstance(coll, Keyed) or len(default) > 1:
        reject(coll, "a sequence and an index")
    items, index = sequence(coll), whole(position)
    if default or coll is None:
        return item_or(items, index, default[0] if default else None)
    ops.require((index >= 0) & (index < items.size), _outside, index, items.size)
    return item(items, index)


def _outside(index: Num, size: Num) -> Error:
    return Error(f"index {describe(index)} is outside a sequence of {describe(size)} items")


def _stack(coll: Value) -> Seq | Window:
    return _finite(coll) if coll is None or isinstance(coll, Seq | Window) else reject(coll, "a vector or a list")


def _pop(coll: Value) -> Value:
    items = _stack(coll)
    if coll is None:
        return None
    ops.require(items.size > 0, lambda: Error("pop needs at least one item"))
    return window(items, int(not items.is_vector), items.size - 1, items.is_vector)


def _subvec(coll: Value, start: Value, end: Value = None) -> Value:
    items = _stack(coll)
    low, high = whole(start), items.size if end is None else whole(end)
    ops.require((low >= 0) & (low <= high), _outside, low, items.size)
    ops.require(high <= items.size, _outside, high, items.size)
    return window(items, low, high - low, True)


def _conj(coll: Value, added: Value) -> Value:
    if isinstance(coll, Window) and coll.is_vector:
        return Window(Appended(coll, added), 0, coll.size + 1, True)
    if isinstance(coll, Seq | Window) or coll is None:
        items = listed(coll)
        return items.append(added) if items.is_vector else items.prepend(added)
    if isinstance(coll, Set):
        return coll.assoc(added, added)
    if not isinstance(coll, Map):
        reject(coll, "a collection")
    if added is None or isinstance(added, Map):
        return reduce(_conj, listed(added), coll)
    if not isinstance(added, Seq | Window) or listed(added).size != 2:
        reject(added, "a [key value] pair")
    return coll.assoc(*listed(added))


def _into(coll: Value, items: Value) -> Value:
    added = listed(items)
    if isinstance(coll, Seq):
        allowed(coll.size + added.size)
        if coll.is_vector and coll.size <= added.size:  # a copy then costs less than appending
            return vector([*coll, *added])
    return reduce(_conj, added, coll)


def _cons(first: Value, coll: Value) -> Value:
    items = sequence(coll)
    if isinstance(items, Seq):
        return items.prepend(first)
    return Window(
        Generated(lambda i: first if i == 0 else choose(i > 0, items.at(i - 1), first)), 0, items.size + 1, False
    )


def _concat(*colls: Value) -> Value:
    parts = [listed(coll) for coll in colls]
    allowed(sum([part.size for part in parts]))
    if parts and all(part.size < parts[0].size for part in parts[1:]):  # growing one list stays linear
        whole_list = reduce(Seq.append, chain(*parts[1:]), parts[0])
        return whole_list.view(0, whole_list.size, False)
    return seq(chain(*parts))


def _range(*bounds: Value) -> Value:
    if not bounds:
        return Window(Generated(lambda index: index), 0, math.inf, False)
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if len(bounds) > 3 or step == 0:
        raise Error("range takes a start, an end and a step that is not zero")
    if all(type(bound) is int for bound in (start, end, step)):
        allowed((end - start) // step)
        return seq(range(start, end, step))
    if all(map(is_integer, (start, end))) and step == 1:
        return window(Generated(lambda index: start + index), 0, allowed(ops.maximum(end - start, 0)))
    allowed(whole(ops.div(real(end) - real(start), real(step))))
    items, sign = list[Value](), 1 if real(step) > 0 else -1
    while sign * real(start) < sign * real(end) and allowed(len(items) + 1):
        items.append(start)
        start = arithmetic.plus(start, step)
    return seq(items)


def _repeat(first: Value, *more: Value) -> Value:
    *number, value = first, *more
    endless = Window(Generated(lambda index: value), 0, math.inf, False)
    return _take(whole(number[0]), endless) if number else endless


def _cycle(coll: Value) -> Value:
    items = listed(coll)
    source = Generated(lambda index: item(items, index - items.size * ops.to_int(index / items.size)))
    return Window(source, 0, math.inf, False) if items.size else seq(())


def _reverse(coll: Value) -> Value:
    items = _finite(coll)
    return window(Generated(lambda index: item(items, items.size - 1 - index)), 0, items.size)


def _positive(number: Value) -> int:
    return size if (size := operator.index(whole(number))) > 0 else reject(number, "a positive size")


def _partition(keeps_short: bool, size: Value, *args: Value) -> Value:
    if not 1 <= len(args) <= 3 - keeps_short:
        raise Error("partition takes a size, an optional step and a collection")
    items, width = listed(args[-1]), _positive(size)
    starts = range(0, items.size, _positive(args[0]) if len(args) > 1 else width)
    groups = [items.view(start, min(width, items.size - start), False) for start in starts]
    full = [group for group in groups if keeps_short or group.size == width]
    if len(args) == 3 and len(full) < len(groups):
        full.append(_concat(groups[len(full)], _take(width - groups[len(full)].size, args[1])))
    return seq(full)


def flatten(coll: Value) -> Value:
    flat, waiting = [], [coll] if isinstance(decided(coll), Seq | Window) else []
    while waiting:
        value = waiting.pop()
        # To decide each random ratio would part the particles in exponentially many ways.
        if not is_number(value) and isinstance(decided(value), Seq | Window):
            waiting.extend(reversed(list(listed(value))))
        else:
            flat.append(value)
    return seq(flat)


def _interleave(*colls: Value) -> Value:
    size = _shortest(seq(colls)) if colls else 0
    columns = [listed(coll if size is None else _take(size, coll)) for coll in colls]
    return seq(chain.from_iterable(zip(*columns, strict=True)))


@primitive("compare")
def order(a: Value, b: Value) -> Num:
    if is_number(a) and is_number(b):
        return ops.where(arithmetic.compare(ops.lt, a, b), -1, ops.where(arithmetic.compare(ops.lt, b, a), 1, 0))
    if None in (decided(a), decided(b)):
        return (a is not None) - (b is not None)
    if isinstance(a, Seq | Window) and isinstance(b, Seq | Window):
        sizes = _finite(a).size, _finite(b).size
        return order.run(*sizes) or next(filter(None, map(order.run, listed(a), listed(b))), 0)
    left, right = (bool(value) if isinstance(value, Varying) else value for value in (a, b))
    if type(left) is not type(right) or not isinstance(left, str | bool | Keyword | Symbol | Char):
        raise Error(f"{describe(a)} and {describe(b)} cannot be compared")
    first, second = (str(getattr(value, "name", value)) for value in (left, right))
    return (first > second) - (first < second)


def _sort_with_keys(keys: Value, coll: Value) -> Value:
    items, numbers = list(listed(coll)), list(listed(keys))
    is_varying = any(isinstance(each, Varying) for each in numbers) and len(items) == len(numbers)
    if is_varying and len(items) <= _MAX_SORTING_NETWORK and all(map(is_number, numbers)):
        numbers = list(map(floating, numbers))
        for at in (at for end in range(1, len(items)) for at in range(end, 0, -1)):
            swaps = numbers[at] < numbers[at - 1]
            for row in (numbers, items):
                row[at - 1 : at + 1] = choose(swaps, row[at], row[at - 1]), choose(swaps, row[at - 1], row[at])
            numbers[at - 1 : at + 1] = map(floating, numbers[at - 1 : at + 1])
        return seq(items)
    ranks = [cmp_to_key(order.run)(key) for key in numbers]
    return seq(value for _, value in sorted(zip(ranks, items, strict=False), key=operator.itemgetter(0)))


def _empty(coll: Value) -> Value:
    if isinstance(decided(coll), Keyed):
        return type(coll)()
    return (vector(()) if coll.is_vector else seq(())) if isinstance(coll, Seq | Window) else None


TABLE = primitives({
    "vector": lambda *items: vector(items),
    "list": lambda *items: seq(items),
    "vec": lambda coll: (items := _finite(coll)).view(0, items.size, True),
    "seq": _seq,
    "sequence": lambda coll: (items := sequence(coll)).view(0, items.size, False),
    "ppc/indexed": sequence,
    "ppc/item": item,
    "ppc/push": _conj,
    "ppc/sized": _sized,
    "ppc/shortest": _shortest,
    "ppc/sort-with-keys": _sort_with_keys,
    "reduced": Reduced,
    "reduced?": _is_reduced,
    "unreduced": _unreduced,
    "empty?": lambda coll: ops.invert(sequence(coll).size > 0),
    "not-empty": lambda coll: choose(sequence(coll).size > 0, coll, None),
    "empty": _empty,
    "first": lambda coll: item_or(sequence(coll), 0, None),
    "second": lambda coll: item_or(sequence(coll), 1, None),
    "last": _last,
    "rest": lambda coll: _drop(1, coll),
    "next": lambda coll: _seq(_drop(1, coll)),
    "nthnext": lambda coll, number: _seq(_drop(number, coll)),
    "nthrest": lambda coll, number: _drop(number, coll),
    "butlast": lambda coll: _seq(_drop_last(coll)),
    "take": _take,
    "drop": _drop,
    "drop-last": _drop_last,
    "take-last": lambda number, coll: _seq(_drop(_finite(coll).size - _how_many(number), coll)),
    "take-nth": lambda step, coll: seq(list(listed(coll))[:: _positive(step)]),
    "split-at": lambda number, coll: vector([_take(number, coll), _drop(number, coll)]),
    "subvec": _subvec,
    "peek": lambda coll: _last(coll) if _stack(coll).is_vector else item_or(sequence(coll), 0, None),
    "pop": _pop,
    "conj": lambda *args: reduce(_conj, args) if args else vector(()),
    "into": _into,
    "cons": _cons,
    "concat": _concat,
    "range": _range,
    "repeat": _repeat,
    "cycle": _cycle,
    "reverse": _reverse,
    "partition": lambda size, *args: _partition(False, size, *args),
    "partition-all": lambda size, *args: _partition(True, size, *args),
    "flatten": flatten,
    "interleave": _interleave,
    "interpose": lambda gap, coll: _drop(1, _interleave(_repeat(gap), coll)),
    "distinct": lambda coll: seq({identity(value): value for value in listed(coll)}.values()),
    "set": lambda coll: set_of(listed(coll)),
    "hash-set": lambda *members: set_of(members),
})  # fmt: skip
