"""How primitives look at their arguments: as numbers, truths and sequences, varying or not."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NoReturn

from ppc.grammar.errors import Error
from ppc.grammar.values import TYPE_KEY, Char, Map, Seq, Set, Value, identity, seq, vector
from ppc.runtime import ops
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Undecided, Unknown, Varying
from ppc.runtime.values import Choice, Quotient, Window, describe, item

_NOTHING = seq(())
_MAX_LAID_OUT = 64
_NUMERIC_KINDS = (Kind.INT, Kind.FLOAT)


def decided(value: Value) -> Value:
    """The value, once its type is the same in every particle."""
    if isinstance(value, Undecided) and getattr(value, "kind", Kind.ANY) is Kind.ANY:
        raise Unknown(value)
    return value


def reject(value: Value, expected: str) -> NoReturn:
    raise Error(f"expected {expected}, but got {describe(decided(value))}")


def is_float(value: Value) -> bool:
    if type(value) is Choice:
        return all(map(is_float, value.options))
    return type(value) is float or (isinstance(value, Varying) and value.kind is Kind.FLOAT)


def is_integer(value: Value) -> bool:
    return type(value) is int or (isinstance(value, Varying) and value.kind is Kind.INT)


def is_boolean(value: Value) -> bool:
    return type(value) is bool or (isinstance(value, Varying) and value.kind is Kind.BOOL)


def is_number(value: Value) -> bool:
    if isinstance(value, Choice) and all(
        not isinstance(option, Choice) and is_number(option) for option in value.options
    ):
        return True
    if type(value) in (float, int, Fraction, Quotient):
        return True
    return isinstance(decided(value), Varying) and value.kind in _NUMERIC_KINDS


def real(value: Value) -> Num:
    """Any number as a float. A small constant integer stays as it was written."""
    kind = type(value)
    if kind is float or (kind is int and -INT_LIMIT < value < INT_LIMIT):
        return value
    if isinstance(value, Varying) and value.kind is not Kind.BOOL:
        return value if value.kind is Kind.FLOAT else ops.to_float(value)
    if kind is int or kind is Fraction:
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
    if kind is Quotient:
        return ops.div(real(value.top), real(value.bottom))
    if kind is Choice and is_number(value):
        if any(getattr(option, "is_spoilt_by_mixing", False) for option in value.options):
            raise Unknown(value)
        return by_option(value, [floating(option) for option in value.options])
    reject(value, "a number")


def floating(value: Value) -> Num:
    number = real(value)
    return float(number) if type(number) is int else number


def by_option(choice: Choice, results: Sequence[Num]) -> Num:
    """In each particle, the result for the option that it has."""
    chosen = results[-1]
    for position, result in enumerate(results[:-1]):
        if result is not chosen:
            chosen = ops.where(ops.eq(choice.tag, position), result, chosen)
    return chosen


def has_option(value: Value, holds: Callable[[Value], bool]) -> Num:
    """Whether a value passes a test of its type alone, without parting the particles to ask."""
    if isinstance(value, Choice):
        return item(vector([has_option(option, holds) for option in value.options]), value.tag)
    return holds(value)


def whole(value: Value) -> Num:
    """A number cut toward zero to an integer."""
    if is_integer(value):
        return value
    if type(value) is Fraction:
        return int(value)
    number = real(value)
    ops.require(abs(number) < math.inf, lambda bad: Error(f"{describe(bad)} has no integer value"), number)
    return fitting(ops.to_int(number))


def fitting(integer: Num) -> Num:
    """An integer result, after a check that a varying one is still exact."""
    if isinstance(integer, Varying):
        ops.require(abs(integer) < INT_LIMIT, too_large)
    return integer


def too_large() -> Unknown:
    return Unknown(None)


def truth(value: Value) -> Num:
    if not isinstance(value, Undecided):
        return value is not None and value is not False
    if isinstance(value, Choice):
        return item(vector(map(truth, value.options)), value.tag)
    return type(value) is Quotient or (value if is_boolean(decided(value)) else True)


def choose(test: Num, then: Value, otherwise: Value) -> Value:
    """`where` for values of any shape."""
    return then if test is True else otherwise if test is False else test.pick(vector([otherwise, then]))


def sequence(value: Value) -> Seq | Window:
    if isinstance(value, Seq | Window):
        return value
    if value is None:
        return _NOTHING
    if isinstance(value, Map):
        return seq(vector(entry) for entry in value.fields())
    if isinstance(value, Set):
        return seq(value.keys())
    if isinstance(value, str):
        return seq(map(Char, value))
    reject(value, "a collection")


def listed(value: Value) -> Seq:
    """A sequence whose items are all at hand."""
    items = sequence(value)
    if isinstance(items, Seq):
        return items
    if type(items.size) is not int:
        items.refuse()
    return Seq([items.at(index) for index in range(items.size)], items.is_vector, 0, items.size, 1)


def window(source: Value, start: Num, size: Num, is_vector: bool = False) -> Seq | Window:
    """`size` items of a source, from `start`."""
    if isinstance(source, Seq) and type(start) is int and type(size) is int:
        return source.view(start, size, is_vector)
    for bound in (start, size):
        if isinstance(bound, Varying):
            bound.accept_as_size()
    view = source.view(start, size, is_vector) if isinstance(source, Window) else Window(source, start, size, is_vector)
    is_traced = isinstance(source, Window) and not source.is_endless  # and so costs a term an item to lay out
    return listed(view) if type(size) is int and not (is_traced and size > _MAX_LAID_OUT) else view


def item_or(items: Seq | Window, index: Num, default: Value) -> Value:
    inside = (index >= 0) & (index < items.size)
    if inside is False or items.size == 0:
        return default
    return choose(inside, item(items, index), default)


def equal(a: Value, b: Value) -> Num:
    """Clojure's `=`, as a boolean that may vary."""
    if isinstance(a, Undecided) or isinstance(b, Undecided):
        if Quotient in (type(a), type(b)) and all(type(x) in (Quotient, Fraction) or is_integer(x) for x in (a, b)):
            return ops.eq(real(a), real(b))
        a, b = decided(a), decided(b)
        if is_boolean(a) and is_boolean(b):
            return ops.where(a, b, ops.invert(b)) if isinstance(b, Varying) else ops.where(b, a, ops.invert(a))
        if is_integer(a) and is_integer(b):
            return ops.eq(*(each if isinstance(each, Varying) else real(each) for each in (a, b)))
        return is_float(a) and is_float(b) and ops.eq(real(a), real(b))
    if isinstance(a, Seq | Window) and isinstance(b, Seq | Window):
        left, right = listed(a), listed(b)
        return left.size == right.size and reduce(operator.and_, map(equal, left, right), True)
    if isinstance(a, Map) and isinstance(b, Map):
        fields = a.fields()
        if len(fields) != len(b.fields()) or not all(b.entry(key) for key, _ in fields):
            return False
        same_type = equal(a.get(TYPE_KEY), b.get(TYPE_KEY))
        return reduce(operator.and_, [equal(value, b.get(key)) for key, value in fields], same_type)
    return type(a) is type(b) and (identity(a) == identity(b) if isinstance(a, Set) else a == b)
