"""Numbers that depend on undrawn variables. An operation that leaves the solvable forms draws them."""

import math
from collections.abc import Sequence
from typing import Protocol

from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.coercion import floating
from ppc.runtime.delayed.gaussian import Slopes, combined, nonzero
from ppc.runtime.delayed.graph import Gaussian, Variable
from ppc.runtime.linear import is_zero, minus, plus, times
from ppc.runtime.ops import Kind, Num, Op, Varying
from ppc.runtime.values import Composite

_MAX_SUMMED_VARIABLES, _MAX_AGE = 128, 2
_LARGEST_RATE = 10.0  # a larger factor is a change of units, or a covariate, and counts only this much towards growth


class Owner(Protocol):
    def force(self, number: "Delayed") -> Num:
        """The number, with its variables drawn."""

    def aliased(self, number: "Affine") -> "Affine":
        """The same number over one new variable, if it can be."""

    def rate_of(self, factor: Num) -> float:
        """The most by which a factor may make a slope grow."""


class Delayed(Varying, Composite):
    __slots__ = ("owner",)
    rank = 3
    kind = Kind.FLOAT
    owner: Owner

    @property
    def variables(self) -> Sequence[Variable]:
        raise NotImplementedError

    @property
    def is_bare(self) -> bool:
        """Whether it is just its variable."""
        raise NotImplementedError

    @property
    def name(self) -> str | None:
        return self.variables[0].name if self.is_bare else None

    @name.setter
    def name(self, name: str | None) -> None:
        if self.is_bare:
            self.variables[0].name = name

    def parts_to_merge(self) -> Sequence[Value]:
        return [floating(part) for part in self.parts()]

    @property
    def is_drawn(self) -> bool:
        return all(variable.distribution.is_known for variable in self.variables)

    def for_message(self) -> Num:
        return self.owner.force(self) if self.is_drawn else self

    def stay_delayed(self, op: Op, args: Sequence[Num]) -> Num | None:
        raise NotImplementedError

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        if op is ops.to_float or (op is ops.eq and args[0] is args[1]):
            return self if op is ops.to_float else True
        if all(type(arg) is type(self) for arg in args if isinstance(arg, Delayed)):
            result = self.stay_delayed(op, args)
        else:  # drawing the others may leave an affine form
            return op(*[self.owner.force(arg) if isinstance(arg, Power) else arg for arg in args])
        if result is not None:
            return result
        if op is ops.mul and all(isinstance(arg, Affine) for arg in args):
            return self.owner.force(args[0]) * args[1] if args[0] is not args[1] else (x := self.owner.force(self)) * x
        return op(*[self.owner.force(arg) if isinstance(arg, Delayed) else arg for arg in args])


class Affine(Delayed):
    """`offset` plus `slopes` times Gaussian variables."""

    __slots__ = ("age", "growth", "offset", "slopes")

    def __init__(self, owner: Owner, offset: Num, slopes: Slopes, age: int = 0, growth: float = 1.0) -> None:
        self.owner = owner
        self.offset = offset
        self.slopes = slopes
        self.age = age  # how often it has been a mean, and then had a new variable added
        self.growth = growth  # how much its slopes have compounded

    @property
    def variables(self) -> Sequence[Variable]:
        return list(self.slopes)

    @property
    def is_bare(self) -> bool:
        return is_zero(self.offset) and list(self.slopes.values()) == [1]

    def as_distribution(self) -> Gaussian:
        return Gaussian(self.offset, nonzero(self.slopes), 0.0)  # a loop's sums keep their zeros, and so their shape

    def shape(self) -> object:
        return (Affine, *self.slopes)

    def parts(self) -> Sequence[Value]:
        return (self.offset, *self.slopes.values())

    def with_parts(self, parts: Sequence[Value]) -> "Affine":
        return Affine(self.owner, parts[0], dict(zip(self.slopes, parts[1:], strict=True)), self.age, self.growth)

    def stay_delayed(self, op: Op, args: Sequence[Num]) -> Num | None:
        a, b = args[0], args[-1]
        if op is ops.add or op is ops.sub:
            a, b = _shortened(a), _shortened(b)
            (a_offset, a_slopes), (b_offset, b_slopes) = _summand(a), _summand(b)
            uses = [{each.is_parent for each in slopes} for slopes in (a_slopes, b_slopes)]
            age = max(getattr(a, "age", 0), getattr(b, "age", 0)) + (uses in ([{True}, {False}], [{False}, {True}]))
            offset = plus(a_offset, b_offset) if op is ops.add else minus(a_offset, b_offset)
            slopes = combined(a_slopes, 1.0, b_slopes, 1.0 if op is ops.add else -1.0, rounding=0)
            return self._made(offset, slopes, age, _growth_of_sum(a, b, slopes))
        if op is ops.select:
            (a_offset, a_slopes), (b_offset, b_slopes) = _summand(args[1]), _summand(b)
            slopes = {v: _selected(a, a_slopes.get(v, 0.0), b_slopes.get(v, 0.0)) for v in {**a_slopes, **b_slopes}}
            return self._made(_selected(a, a_offset, b_offset), slopes, self.age, _growth_of_sum(args[1], b, {}))
        if op is ops.le and a == -math.inf:  # how a mean is checked
            return self.offset >= a
        other = b if a is self else a
        if op is ops.neg or (op is ops.mul and not isinstance(other, Delayed)):
            factor = -1.0 if op is ops.neg else other
        elif op is ops.div and not isinstance(b, Delayed):
            factor = ops.div(1.0, b)
        else:
            return None
        if not isinstance(factor, Varying) and not math.isfinite(factor):
            return None
        growth = self.growth * min(self.owner.rate_of(factor), _LARGEST_RATE)
        return self._made(times(self.offset, factor), combined(self.slopes, factor, {}, 0.0), self.age, growth)

    def _made(self, offset: Num, slopes: Slopes, age: int, growth: float) -> Num:
        return Affine(self.owner, offset, slopes, age, max(growth, 1.0)) if slopes else ops.to_float(offset)


def _growth_of_sum(a: Num, b: Num, slopes: Slopes) -> float:
    """That of the part with the largest slope, times what the other part does to that slope, where that is known."""
    before, growth = max((_largest(each.slopes), each.growth) for each in (a, b) if isinstance(each, Affine))
    after = _largest(slopes)
    return growth * after / before if 0 < before < math.inf and 0 < after < math.inf else growth


def _largest(slopes: Slopes) -> float:
    return max((math.inf if isinstance(slope, Varying) else abs(slope) for slope in slopes.values()), default=0.0)


def _selected(test: Num, a: Num, b: Num) -> Num:
    return a if a == b else ops.select(test, *(float(each) if type(each) is int else each for each in (a, b)))


def _shortened(number: Num) -> Num:
    """A sum that keeps growing between uses, as in a random walk, becomes one variable. So does a long stretch."""
    if not isinstance(number, Affine) or (len(number.slopes) <= _MAX_SUMMED_VARIABLES and number.age <= _MAX_AGE):
        return number
    if all(variable.is_mixture for variable in number.slopes):
        return number
    if number.age > _MAX_AGE:
        return number.owner.aliased(number)
    earlier = {variable: slope for variable, slope in number.slopes.items() if variable.defines_a_pivot}
    later = {variable: slope for variable, slope in number.slopes.items() if not variable.defines_a_pivot}
    if len(later) <= _MAX_SUMMED_VARIABLES:
        return number
    alias = number.owner.aliased(Affine(number.owner, 0.0, later))
    return Affine(number.owner, number.offset, {**earlier, **alias.slopes})


def _summand(number: Num) -> tuple[Num, Slopes]:
    return (number.offset, number.slopes) if isinstance(number, Affine) else (number, {})


class Power(Delayed):
    """`scale` times a positive variable to an `exponent`, or the entry at `index` of a vector or matrix.

    The exponent of a matrix is 1, or -1 for its inverse.
    """

    __slots__ = ("exponent", "index", "scale", "variable")

    def __init__(
        self, owner: Owner, variable: Variable, scale: Num = 1.0, exponent: float = 1, index: int | None = None
    ) -> None:
        self.owner = owner
        self.variable = variable
        self.scale = scale
        self.exponent = exponent
        self.index = index

    @property
    def variables(self) -> Sequence[Variable]:
        return [self.variable]

    @property
    def is_bare(self) -> bool:
        return self.scale == 1 and self.exponent == 1 and self.index is None

    @property
    def is_spoilt_by_mixing(self) -> bool:
        """To select between it and another number would draw it, so particles that differ in that must part."""
        return self.variable.distribution.is_drawn is False

    def shape(self) -> object:
        return (self.variable, self.exponent, self.index)

    def parts(self) -> Sequence[Value]:
        return (self.scale,)

    def with_parts(self, parts: Sequence[Value]) -> "Power":
        return Power(self.owner, self.variable, parts[0], self.exponent, self.index)

    def spans(self, entries: Sequence[Num]) -> bool:
        size = sum(getattr(row, "size", 1) for row in self.variable.distribution.value) if self.index == 0 else 0
        shapes = [entry.shape() if isinstance(entry, Power) else None for entry in entries]
        return shapes == [(self.variable, self.exponent, index) for index in range(size)]

    def inverted(self) -> "Power":
        return Power(self.owner, self.variable, 1.0, -self.exponent, self.index)

    def stay_delayed(self, op: Op, args: Sequence[Num]) -> Num | None:
        a, b = args[0], args[-1]
        if self.index is not None or any(isinstance(arg, Power) and arg.variable is not self.variable for arg in args):
            return None
        (a_scale, a_exponent), (b_scale, b_exponent) = (
            (x.scale, x.exponent) if isinstance(x, Power) else (x, 0) for x in (a, b)
        )
        if op is ops.mul or op is ops.div:
            return self._made(
                op(a_scale, b_scale), a_exponent + b_exponent if op is ops.mul else a_exponent - b_exponent
            )
        if op in (ops.add, ops.sub) and a_exponent == b_exponent:
            return self._made(op(a_scale, b_scale), a_exponent)
        if op is ops.sqrt or (op is ops.power and not isinstance(b, Varying)):
            return self._made(op(a_scale, *args[1:]), a_exponent * (0.5 if op is ops.sqrt else b))
        if op in (ops.lt, ops.le) and (a in (0, -math.inf) or b == math.inf):  # how parameters are checked
            return self._compared_with_end(op, a, b, op(a_scale, b_scale))
        if (
            op is ops.le
            and self.is_bare
            and not isinstance(b, Varying)
            and self.variable.distribution.dist.family.support.high <= b
        ):
            return True
        return None

    def _compared_with_end(self, op: Op, a: Num, b: Num, if_positive: Num) -> Num:
        """The variable is positive and finite, unless a shape of zero leaves it only one value."""
        dist = self.variable.distribution.dist
        is_point, point = dist.family.point(*dist.params) if dist.family.point else (False, 0.0)
        if is_point is False:
            return if_positive
        value = self.scale * raised(point, self.exponent)
        return ops.where(is_point, op(a, value) if b is self else op(value, b), if_positive)

    def _made(self, scale: Num, exponent: float) -> Num:
        return Power(self.owner, self.variable, scale, exponent) if exponent and not is_zero(scale) else scale


def raised(value: Num, exponent: float) -> Num:
    size = abs(exponent)
    result = value if size == 1 else ops.sqrt(value) if size == 0.5 else ops.power(value, size)
    return result if exponent > 0 else ops.div(1.0, result)
