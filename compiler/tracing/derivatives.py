"""The partial derivatives of each operation, as formulas in its result and its operands.

Where a function has a corner, the derivative is that of one side. A root has the derivative 0 at 0, so that the
distance of a point from itself does not spoil a gradient.
"""

import math
from collections.abc import Callable, Sequence
from types import MappingProxyType

from ppc.runtime import ops
from ppc.runtime.distributions import continuous, special
from ppc.runtime.distributions.family import Family
from ppc.runtime.host import once
from ppc.runtime.ops import Kind, Num, Op, Special, Varying, div, eq, exp, kind_of, log, sqrt, where
from ppc.runtime.rare import Rare, Search
from ppc.runtime.stages import Unsupported

Rule = Callable[..., Sequence[Num]]

_RELATIVE_STEP = 1e-5
_C = {op.name: op for op in ops.C_FUNCTIONS}

# These give booleans, or are constant between their jumps.
STEPS = frozenset([ops.lt, ops.le, ops.eq, ops.both, ops.either, ops.invert, ops.to_int, ops.floor, ops.ceil, ops.rint])


def partials(op: Op, result: Num, args: Sequence[Num]) -> Sequence[Num]:
    """One for each operand. A boolean stands for 1 or 0."""
    if isinstance(op, Rare):
        return [ops.invert(op.applies(*args[1:])), *(_slope(op, at)(0.0, *args[1:]) for at in range(len(args) - 1))]
    if isinstance(op, Special) and op not in RULES:
        return [_difference(op, args, at) for at in range(len(args))]
    return RULES[op](result, *args)


class _Dual(Varying):
    """A number with its derivative by one input, for forward-mode differentiation of a formula."""

    __slots__ = ("slope", "value")
    rank = 9  # above any number that it can hold

    def __init__(self, value: Num, slope: Num) -> None:
        self.value, self.slope, self.kind, self.name = value, slope, Kind.FLOAT, None

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        values = [arg.value if isinstance(arg, _Dual) else arg for arg in args]
        result = op(*values)
        if op in STEPS:
            return result
        total: Num = 0.0
        for arg, slope in zip(args, partials(op, result, values), strict=True):
            if isinstance(arg, _Dual) and kind_of(slope) is Kind.BOOL:
                total += where(slope, arg.slope, 0.0)
            elif isinstance(arg, _Dual):
                total += where(eq(arg.slope, 0), 0.0, slope * arg.slope)
        return _Dual(result, total)


@once
def _slope(op: Rare, at: int) -> Rare:
    """The derivative of the formula by one of its arguments, which is needed as rarely. It is kept finite."""
    if isinstance(op, Search):
        raise Unsupported(f"{op.name} has no derivative")

    def formula(*args: Num) -> Num:
        result = op.formula(*args[:at], _Dual(args[at], 1.0), *args[at + 1 :])
        slope = result.slope if isinstance(result, _Dual) else 0.0
        return where(abs(slope) < math.inf, slope, 0.0)

    return Rare(f"{op.name}-by-{at}", op.applies, formula)


def _difference(op: Op, args: Sequence[Num], at: int) -> Num:
    """A central difference, good to about nine digits, for special functions whose derivative has no closed form."""
    step = _RELATIVE_STEP * abs(args[at])
    above, below = (op(*args[:at], args[at] + change, *args[at + 1 :]) for change in (step, -step))
    return _over(above - below, 2 * step)


def _over(top: Num, bottom: Num) -> Num:
    return where(eq(bottom, 0), 0.0, div(top, bottom))


def _quotient(result: Num, _: Num, divisor: Num) -> Sequence[Num]:
    inverse = div(1.0, divisor)
    return inverse, -(result * inverse)


def _power(result: Num, base: Num, exponent: Num) -> Sequence[Num]:
    by_base = where(eq(base, 0) & (exponent < 1), 0.0, exponent * ops.power(base, exponent - 1))
    return by_base, where(eq(base, 0), 0.0, result * log(base))


def _either(is_first: Num) -> Sequence[Num]:
    return is_first, ops.invert(is_first)


def _tail(tail: Op, density: Callable[..., Num], sign: float = 1.0) -> Rule:
    """For a distribution function, whose last operand is the value and whose others are shapes."""

    def rule(_: Num, *args: Num) -> Sequence[Num]:
        height = exp(density(args[-1], *args[:-1]))
        by_shapes = [_difference(tail, args, at) for at in range(len(args) - 1)]
        return [*by_shapes, where(height < math.inf, sign * height, 0.0)]

    return rule


def _inverse_of(tail: Op) -> Rule:
    def rule(result: Num, *args: Num) -> Sequence[Num]:
        *by_shapes, height = partials(tail, args[-1], [*args[:-1], result])
        return [_over(top, height) for top in (*(-each for each in by_shapes), 1.0)]

    return rule


def _standard(family: Family, *rest: float) -> Callable[..., Num]:
    return lambda x, *shapes: family.log_density(x, *shapes, *rest)


RULES: MappingProxyType[Op, Rule] = MappingProxyType({
    ops.add: lambda y, a, b: (1.0, 1.0),
    ops.sub: lambda y, a, b: (1.0, -1.0),
    ops.mul: lambda y, a, b: (b, a),
    ops.div: _quotient,
    ops.neg: lambda y, x: (-1.0,),
    ops.to_float: lambda y, x: (1.0,),
    ops.absolute: lambda y, x: (where(x < 0, -1.0, 1.0),),
    # At a tie these take different operands, so that a smooth function of the two, like log-sum-exp, comes out right.
    ops.minimum: lambda y, a, b: _either(a < b),
    ops.maximum: lambda y, a, b: _either(ops.invert(a < b)),
    ops.select: lambda y, test, a, b: (0.0, *_either(test)),
    ops.sqrt: lambda y, x: (0.5 * _over(1.0, y),),
    ops.exp: lambda y, x: (y,),
    ops.log: lambda y, x: (div(1.0, x),),
    ops.log1p: lambda y, x: (div(1.0, 1 + x),),
    ops.power: _power,
    ops.lgamma: lambda y, x: (ops.digamma(x),),
    ops.erf: lambda y, x: (2 / math.sqrt(math.pi) * exp(-(x * x)),),
    _C["sin"]: lambda y, x: (_C["cos"](x),),
    _C["cos"]: lambda y, x: (-_C["sin"](x),),
    _C["tan"]: lambda y, x: (1 + y * y,),
    _C["asin"]: lambda y, x: (div(1.0, sqrt(1 - x * x)),),
    _C["acos"]: lambda y, x: (div(-1.0, sqrt(1 - x * x)),),
    _C["atan"]: lambda y, x: (div(1.0, 1 + x * x),),
    _C["atan2"]: lambda y, a, b: (_over(b, a * a + b * b), _over(-a, a * a + b * b)),
    _C["sinh"]: lambda y, x: (_C["cosh"](x),),
    _C["cosh"]: lambda y, x: (_C["sinh"](x),),
    _C["tanh"]: lambda y, x: (1 - y * y,),
    _C["cbrt"]: lambda y, x: (_over(1 / 3, y * y),),
    _C["expm1"]: lambda y, x: (exp(x),),
    _C["hypot"]: lambda y, a, b: (_over(a, y), _over(b, y)),
    special.normal_below: _tail(special.normal_below, _standard(continuous.normal, 0.0, 1.0)),
    special.t_below: _tail(special.t_below, _standard(continuous.student_t)),
    special.gammainc: _tail(special.gammainc, _standard(continuous.gamma, 1.0)),
    special.gamma_above: _tail(special.gamma_above, _standard(continuous.gamma, 1.0), -1.0),
    special.beta_below: _tail(special.beta_below, _standard(continuous.beta)),
    special.normal_quantile: _inverse_of(special.normal_below),
    special.t_quantile: _inverse_of(special.t_below),
    special.gammaincinv: _inverse_of(special.gammainc),
    special.gamma_from_above: _inverse_of(special.gamma_above),
    special.beta_from_below: _inverse_of(special.beta_below),
})  # fmt: skip
