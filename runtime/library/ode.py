"""The checks of the solver in `ode.clj`, whose messages quote numbers that may differ between particles."""

import math
from functools import partial

from ppc.grammar.errors import Error, Extreme
from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.coercion import is_number, real, reject, truth
from ppc.runtime.library.declare import primitives
from ppc.runtime.ops import Num
from ppc.runtime.values import describe

_STIFF = "ode has taken its :max-steps by the time {}, so the system may be stiff; if it is only long, allow more"
_SINGULAR = "ode cannot pass the time {}, where the solution blows up or its rates are not numbers"


def _bad_time(time: Num, previous: Num) -> Error:
    return Error(
        f"ode needs finite times in order, from its first on, but got {describe(time)} after {describe(previous)}"
    )


def _next_time(time: Value, previous: Num) -> Num:
    number = ops.to_float(real(time)) if is_number(time) else reject(time, "a number as each of ode's times")
    ops.require((previous <= number) & (number < math.inf), _bad_time, number, previous)
    return number


def _require(wording: str, holds: Value, time: Num) -> None:
    ops.require(truth(holds), lambda at: Extreme(wording.format(describe(at))).numerical(), time)


TABLE = primitives({
    "ppc/ode-next-time": _next_time,
    "ppc/ode-require-steps": partial(_require, _STIFF),
    "ppc/ode-require-progress": partial(_require, _SINGULAR),
})  # fmt: skip
