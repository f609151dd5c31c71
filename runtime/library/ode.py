"""The vector arithmetic and the checks of the solver in `ode.clj`."""

import math
from functools import partial

from ppc.grammar.errors import Error, Extreme, counted
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import decided, floating, is_number, listed, real, reject, truth
from ppc.runtime.library.declare import primitives
from ppc.runtime.ops import Num
from ppc.runtime.values import Window, describe

_STIFF = "ode has taken its :max-steps by the time {}, so the system may be stiff; if it is only long, allow more"
_SINGULAR = "ode cannot pass the time {}, where the solution blows up or its rates are not numbers"
_WORST_MISFIT = 1e10


def _numbers(values: Value) -> linear.Vector:
    return [floating(each) for each in listed(values)]


def _rates(rates: Value, state: Value) -> Seq:
    size = listed(state).size
    if not isinstance(decided(rates), Seq | Window) or listed(rates).size != size:
        reject(rates, f"ode's function to give a vector of {counted(size, 'rate')}, one for each number in the state")
    return vector(_numbers(rates))


def _moved(state: Value, length: Value, weights: Value, *slopes: Value) -> Seq:
    """The state after a step along a weighted sum of slopes."""
    h, shares = real(length), _numbers(weights)
    rows = zip(_numbers(state), *map(_numbers, slopes), strict=True)
    return vector(start + h * linear.dot(shares, rates) for start, *rates in rows)


def _misfit(before: Value, after: Value, rough: Value, rtol: Value, atol: Value) -> Num:
    """The mean square of a step's errors, in tolerances. It is large if the step has left the function's domain."""
    rows = zip(_numbers(before), _numbers(after), _numbers(rough), strict=True)
    errors = [(new - other) / (real(atol) + real(rtol) * ops.maximum(abs(old), abs(new))) for old, new, other in rows]
    misfit = linear.dot(errors, errors) / len(errors)
    return ops.where(misfit < _WORST_MISFIT, misfit, _WORST_MISFIT)


def _bad_time(time: Num, previous: Num) -> Error:
    return Error(
        f"ode needs finite times in order, from its first on, but got {describe(time)} after {describe(previous)}"
    )


def _next_time(time: Value, previous: Num) -> Num:
    number = floating(time) if is_number(time) else reject(time, "a number as each of ode's times")
    ops.require((previous <= number) & (number < math.inf), _bad_time, number, previous)
    return number


def _require(wording: str, holds: Value, time: Num) -> None:
    ops.require(truth(holds), lambda at: Extreme(wording.format(describe(at))).numerical(), time)


TABLE = primitives({
    "ppc/ode-rates": _rates,
    "ppc/ode-moved": _moved,
    "ppc/ode-misfit": _misfit,
    "ppc/ode-next-time": _next_time,
    "ppc/ode-require-steps": partial(_require, _STIFF),
    "ppc/ode-require-progress": partial(_require, _SINGULAR),
})  # fmt: skip
