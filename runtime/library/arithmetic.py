"""Clojure's numbers: integers and ratios are exact, and one float makes the result a float."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise

from ppc.grammar.errors import Error
from ppc.grammar.values import Char, Value
from ppc.runtime import linear, ops
from ppc.runtime.coercion import (
    choose,
    decided,
    equal,
    fitting,
    floating,
    is_float,
    is_integer,
    is_number,
    real,
    reject,
    whole,
)
from ppc.runtime.distributions import links, special
from ppc.runtime.library.declare import Function, primitive, primitives
from ppc.runtime.ops import INT_LIMIT, Num, Op, Undecided, Unknown, Varying
from ppc.runtime.values import Quotient, ratio

_EXACT = (int, Fraction)
_MAX_BITS = 2**20


def _fraction(value: Value) -> tuple[Num, Num]:
    """The top and bottom of an exact number that is about to meet a varying one."""
    if type(value) is Quotient:
        return value.top, value.bottom
    if type(value) in _EXACT:
        if max(abs(value.numerator), value.denominator) >= INT_LIMIT:
            raise Unknown(None)
        return value.numerator, value.denominator
    if not is_integer(decided(value)):
        reject(value, "a number")
    return value, 1


def _times(a: Num, b: Num) -> Num:
    return a if b == 1 else b if a == 1 else fitting(a * b)


def _nonzero(divisor: Num) -> Num:
    ops.require(ops.invert(ops.eq(divisor, 0)), lambda: Error("division by zero"))
    return divisor


def _exact(op: Op, a: int | Fraction, b: int | Fraction) -> Value:
    result: Value = Fraction(a, _nonzero(b)) if op is ops.div else op.on_scalars(a, b)
    if result.numerator.bit_length() + result.denominator.bit_length() > _MAX_BITS:
        raise Error(f"an exact number has grown past {_MAX_BITS:,} bits, which is the limit; use floats")
    return result.numerator if result.denominator == 1 else result


def _cancelled(a: Num, b: Num) -> tuple[Num, Num]:
    """Both divided by a common factor, so that the bottom of a long sum of ratios stops growing."""
    if a == 1 or b == 1:
        return a, b
    if type(a) is type(b) is int:
        return a // math.gcd(a, b), b // math.gcd(a, b)
    a_over_b, b_over_a = ops.to_int(ops.div(a, b)), ops.to_int(ops.div(b, a))
    b_divides, a_divides = ops.eq(a_over_b * b, a), ops.eq(b_over_a * a, b)
    return (
        ops.where(b_divides, a_over_b, ops.where(a_divides, 1, a)),
        ops.where(b_divides, 1, ops.where(a_divides, b_over_a, b)),
    )


def _combine(op: Op, a: Value, b: Value) -> Value:
    if type(a) in _EXACT and type(b) in _EXACT:
        return _exact(op, a, b)
    if is_float(a) or is_float(b):
        return op(real(a), real(b))
    if not isinstance(b, Undecided):  # so that a huge `a` is not taken to be the obstacle
        _number(b)
    (a_top, a_bottom), (b_top, b_bottom) = _fraction(a), _fraction(b)
    if op is ops.div:
        return ratio(_times(a_top, b_bottom), _times(a_bottom, _nonzero(b_top)))
    if op is ops.mul:
        return ratio(_times(a_top, b_top), _times(a_bottom, b_bottom))
    if a_bottom == b_bottom:
        return ratio(fitting(op(a_top, b_top)), a_bottom)
    a_scale, b_scale = _cancelled(b_bottom, a_bottom)
    return ratio(fitting(op(_times(a_top, a_scale), _times(b_top, b_scale))), _times(a_bottom, a_scale))


def _number(value: Value) -> Value:
    return value if is_number(value) else reject(value, "a number")


def _fold(op: Op, unit: int) -> Function:
    def run(*numbers: Value) -> Value:
        if len(numbers) == 2:
            return _combine(op, *numbers)
        return reduce(partial(_combine, op), numbers[1:], _number(numbers[0])) if numbers else unit

    return run


def subtract(first: Value, *others: Value) -> Value:
    if others:
        return reduce(partial(_combine, ops.sub), others, first)
    return -real(first) if is_float(first) else _combine(ops.sub, 0, first)


def divide(first: Value, *others: Value) -> Value:
    return reduce(partial(_combine, ops.div), others, first) if others else _combine(ops.div, 1, first)


def compare(op: Op, a: Value, b: Value) -> Num:
    if type(a) in _EXACT and type(b) in _EXACT:
        return op(a, b)
    if not is_float(a) and not is_float(b):
        a, b = _number(a), _number(b)
    return op(*(value if is_integer(value) and isinstance(value, Varying) else real(value) for value in (a, b)))


def _chain(holds: Callable[[Value, Value], Num]) -> Function:
    return lambda first, *others: reduce(operator.and_, [holds(a, b) for a, b in pairwise((first, *others))], True)


def _extreme(op: Op, a: Value, b: Value) -> Value:
    if (is_float(a) and is_float(b)) or (isinstance(a, Varying) and is_integer(a) and is_integer(b)):
        return op(real(a), real(b)) if is_float(a) else op(a, _fraction(b)[0])
    is_nan = ops.invert(ops.eq(real(a), real(a))) if is_float(a) else False
    return choose((compare(ops.lt, a, b) if op is ops.minimum else compare(ops.lt, b, a)) | is_nan, a, b)


def _quot(a: Value, b: Value) -> Value:
    if is_float(a) or is_float(b):
        exact = real(a) / _nonzero(real(b))
        return ops.where(exact < 0, ops.ceil(exact), ops.floor(exact))
    return whole(_combine(ops.div, a, b))


def _rem(a: Value, b: Value) -> Value:
    return _combine(ops.sub, a, _combine(ops.mul, _quot(a, b), b))


def _mod(a: Value, b: Value) -> Value:
    rest = _rem(a, b)
    negative, positive = compare(ops.lt, rest, 0), compare(ops.lt, 0, rest)
    signs_differ = ops.where(compare(ops.lt, 0, b), negative, positive)
    return choose(signs_differ, _combine(ops.add, rest, b), rest)


def _abs(value: Value) -> Value:
    if type(value) is Quotient:
        return Quotient(abs(value.top), abs(value.bottom))
    return abs(_number(decided(value)))


def _is_even(value: Value) -> Num:
    if not is_integer(decided(value)):
        reject(value, "an integer")
    return value % 2 == 0 if type(value) is int else ops.eq(2 * ops.floor(0.5 * value), value)


def _round(value: Value) -> Num:
    if type(value) in _EXACT:
        return math.floor(value + Fraction(1, 2))
    x = real(value)
    below = ops.floor(x)
    return whole(ops.where(x - below >= 0.5, below + 1, below))


def _log_sum_exp(first: Value, second: Value, *more: Value) -> Num:
    logs = list(map(floating, (first, second, *more)))
    top = reduce(ops.maximum, logs)
    if more:
        rest = ops.log(reduce(ops.add, [ops.exp(each - top) for each in logs]))
    else:
        rest = ops.log1p(ops.exp(ops.minimum(*logs) - top))
    return ops.where(abs(top) < math.inf, top + rest, top)


def _signum(value: Value) -> Num:
    x = floating(value)
    return ops.where(x > 0, 1.0, ops.where(x < 0, -1.0, x))


def _on_reals(function: Callable[..., Num], count: int = 1) -> Function:
    if count == 2:
        return lambda x, y: function(real(x), real(y))
    return lambda x: function(real(x))


def _to_integer(value: Value) -> Num:
    return ord(value.name) if isinstance(value, Char) else whole(value)


@primitive("log-mv-gamma-fn")
def _log_multivariate_gamma(dimension: Value, x: Value) -> Num:
    return linear.log_multivariate_gamma(operator.index(whole(dimension)), real(x))


@primitive("=")
def equals(first: Value, *others: Value) -> Num:
    return _chain(equal)(first, *others)


plus, times = _fold(ops.add, 0), _fold(ops.mul, 1)
_OF_TWO = ("pow", "atan2", "hypot")
_REAL_FUNCTIONS = (
    ops.sqrt,
    ops.exp,
    ops.log,
    ops.floor,
    ops.ceil,
    ops.rint,
    ops.lgamma,
    ops.erf,
    ops.digamma,
    ops.power,
    special.normal_below,
)

TABLE = primitives({
    **dict.fromkeys(["+", "+'"], plus),
    **dict.fromkeys(["*", "*'"], times),
    **dict.fromkeys(["-", "-'"], subtract),
    "/": divide,
    **dict.fromkeys(["inc", "inc'"], lambda x: _combine(ops.add, x, 1)),
    **dict.fromkeys(["dec", "dec'"], lambda x: _combine(ops.sub, x, 1)),
    "quot": _quot,
    "rem": _rem,
    "mod": _mod,
    "abs": _abs,
    "min": lambda first, *others: reduce(partial(_extreme, ops.minimum), others, _number(first)),
    "max": lambda first, *others: reduce(partial(_extreme, ops.maximum), others, _number(first)),
    "not=": lambda first, *others: ops.invert(equals.run(first, *others)),
    "==": _chain(partial(compare, ops.eq)),
    "<": _chain(partial(compare, ops.lt)),
    "<=": _chain(partial(compare, ops.le)),
    ">": _chain(lambda a, b: compare(ops.lt, b, a)),
    ">=": _chain(lambda a, b: compare(ops.le, b, a)),
    "zero?": lambda x: compare(ops.eq, x, 0),
    "pos?": lambda x: compare(ops.lt, 0, x),
    "neg?": lambda x: compare(ops.lt, x, 0),
    "even?": _is_even,
    "odd?": lambda x: ops.invert(_is_even(x)),
    "finite?": lambda x: abs(real(x)) < math.inf,
    **dict.fromkeys(["NaN?", "Double/isNaN"], lambda x: ops.invert(ops.eq(real(x), real(x)))),
    **dict.fromkeys(["int", "long", "bigint"], _to_integer),
    **dict.fromkeys(["double", "float"], floating),
    "round": _round,
    "signum": _signum,
    "log-sum-exp": _log_sum_exp,
    "logit": _on_reals(special.logit),
    "inv-logit": _on_reals(special.inv_logit),
    "log-inv-logit": _on_reals(special.log_inv_logit),
    "log-inv-logit-diff": _on_reals(links.log_inv_logit_diff, 2),
    "log1m-exp": _on_reals(links.log1m_exp),
    "ppc/normal-log-odds": _on_reals(links.normal_log_odds),
    "erfc": _on_reals(lambda x: 2 * special.normal_below(-math.sqrt(2) * x)),
    "log1p": _on_reals(ops.log1p),
    "log10": _on_reals(lambda x: ops.log(x) / math.log(10)),
    "power": _on_reals(ops.power, 2),
    "Gamma/logGamma": _on_reals(ops.lgamma),
    **{op.name: _on_reals(op, 2 if op.name in _OF_TWO else 1) for op in (*_REAL_FUNCTIONS, *ops.C_FUNCTIONS)},
})  # fmt: skip

CONSTANTS = {
    "PI": math.pi, "Math/PI": math.pi, "Math/E": math.e, "Double/NaN": math.nan,
    "Double/POSITIVE_INFINITY": math.inf, "Double/NEGATIVE_INFINITY": -math.inf,
    "Double/MAX_VALUE": math.nextafter(math.inf, 0), "Double/MIN_VALUE": math.nextafter(0, 1),
    "Long/MAX_VALUE": 2**63 - 1, "Integer/MAX_VALUE": 2**31 - 1,
    "Long/MIN_VALUE": -(2**63), "Integer/MIN_VALUE": -(2**31),
}  # fmt: skip
