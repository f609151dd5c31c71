"""The operations that every kind of number supports.

A number is a Python number, the same in every particle, or a `Varying`: a column with one entry
a particle, a symbolic term, or an expression in undrawn variables. Densities, rules and arithmetic
are written once over these operations.
"""

import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, ClassVar, NoReturn

import numpy as np

from ppc.grammar.values import Seq, Value

Num = Any
Complaint = Callable[..., Exception]

# A varying integer is held as a float. Below this size, the sum of two is still exact.
INT_LIMIT = 2**52


class Kind(Enum):
    BOOL = "a boolean"
    INT = "an integer"
    FLOAT = "a number"
    ANY = "a value"  # what only the running program will know


class Unknown(Exception):
    """Raised by code that cannot go on until `value` is the same in every particle."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Hint(str):
    """A name for a number that the compiler suggests, and the user did not choose."""

    __slots__ = ()


class Undecided:
    """A value that differs between particles. To look inside one by accident raises `Unknown`."""

    __slots__ = ()

    def _refuse(self) -> NoReturn:
        raise Unknown(self)

    __bool__ = __hash__ = __index__ = __float__ = __str__ = _refuse


class Varying(Undecided):
    __slots__ = ("kind", "name")
    rank: ClassVar[int] = 0  # the operand of highest rank carries an operation out
    kind: Kind
    name: str | None

    def apply(self, op: "Op", args: Sequence[Num]) -> Num:
        raise NotImplementedError

    def require(self, complaint: Complaint, values: Sequence[Num]) -> None:
        """Fail with `complaint(*values)` in any particle where this is false."""
        raise Unknown(self)

    def pick(self, items: Seq) -> Value:
        """The item that this index, or this boolean as 0 or 1, selects."""
        raise Unknown(self)

    def accept_as_size(self) -> None:
        """Raise `Unknown` unless a sequence can have this as its size."""
        raise Unknown(self)

    def for_message(self) -> Num:
        return self

    def spans(self, entries: Sequence[Num]) -> bool:
        """Whether these, starting with this one, are all the entries of one undrawn vector or matrix."""
        return False

    def is_surely_between(self, low: float, high: float) -> bool:
        return False

    def __add__(self, other: Num) -> Num:
        return add(self, other)

    def __radd__(self, other: Num) -> Num:
        return add(other, self)

    def __sub__(self, other: Num) -> Num:
        return sub(self, other)

    def __rsub__(self, other: Num) -> Num:
        return sub(other, self)

    def __mul__(self, other: Num) -> Num:
        return mul(self, other)

    def __rmul__(self, other: Num) -> Num:
        return mul(other, self)

    def __truediv__(self, other: Num) -> Num:
        return div(self, other)

    def __rtruediv__(self, other: Num) -> Num:
        return div(other, self)

    def __neg__(self) -> Num:
        return neg(self)

    def __abs__(self) -> Num:
        return absolute(self)

    def __lt__(self, other: Num) -> Num:
        return lt(self, other)

    def __le__(self, other: Num) -> Num:
        return le(self, other)

    def __gt__(self, other: Num) -> Num:
        return lt(other, self)

    def __ge__(self, other: Num) -> Num:
        return le(other, self)

    def __and__(self, other: Num) -> Num:
        return self if other is True else other is not False and both(self, other)

    def __or__(self, other: Num) -> Num:
        return self if other is False else other is True or either(self, other)

    __rand__, __ror__ = __and__, __or__


def kind_of(number: Num) -> Kind:
    if isinstance(number, Varying):
        return number.kind
    return Kind.BOOL if type(number) is bool else Kind.INT if type(number) is int else Kind.FLOAT


class Op:
    """`name` is how Lisp spells it. With no `kind`, the result is as general as the operands."""

    __array_ufunc__ = None  # some terms have an array as their `op`, and comparing the two must give a plain False

    def __init__(
        self,
        name: str,
        on_arrays: Callable[..., Any],
        on_scalars: Callable[..., Any] | None = None,
        kind: Kind | None = Kind.FLOAT,
        effort: int = 1,
    ) -> None:
        self.effort = effort  # NumPy's, in additions
        self.name = name
        self.on_arrays = on_arrays
        self.on_scalars = on_scalars or self._through_numpy
        self.kind = kind

    def __call__(self, *args: Num) -> Num:
        leader = None
        for arg in args:
            if isinstance(arg, Varying) and (leader is None or arg.rank > leader.rank):
                leader = arg
        if leader is not None:
            return leader.apply(self, args)
        try:
            return self.on_scalars(*args)
        except (ArithmeticError, ValueError):  # where Python raises, IEEE arithmetic has an answer
            return self._through_numpy(*args)

    def result_kind(self, args: Sequence[Num]) -> Kind:
        if self.kind:
            return self.kind
        kinds = [kind_of(arg) for arg in (args[1:] if self is select else args)]
        return Kind.FLOAT if Kind.FLOAT in kinds else kinds[0]

    def _through_numpy(self, *args: Num) -> float:
        with np.errstate(all="ignore"):
            return float(self.on_arrays(*map(np.float64, args)))


class Special(Op):
    """A function of `scipy.special`, which is slow to import and so is loaded on first use."""

    def __init__(self, name: str, function: str, on_scalars: Callable[..., float] | None = None) -> None:
        def on_arrays(*args: Num) -> Num:
            import scipy.special

            return getattr(scipy.special, function)(*args)

        super().__init__(name, on_arrays, on_scalars, effort=12)
        self.function = function


add = Op("+", np.add, operator.add, None)
sub = Op("-", np.subtract, operator.sub, None)
mul = Op("*", np.multiply, operator.mul, None)
div = Op("/", np.true_divide, operator.truediv)
neg = Op("-", np.negative, operator.neg, None)
absolute = Op("abs", np.abs, abs, None)
minimum = Op("min", np.minimum, lambda a, b: a if a < b or a != a else b, None)
maximum = Op("max", np.maximum, lambda a, b: a if a > b or a != a else b, None)
select = Op("if", np.where, lambda test, a, b: a if test else b, None)

lt = Op("<", np.less, operator.lt, Kind.BOOL)
le = Op("<=", np.less_equal, operator.le, Kind.BOOL)
eq = Op("==", np.equal, operator.eq, Kind.BOOL)
both = Op("and", np.logical_and, operator.and_, Kind.BOOL)
either = Op("or", np.logical_or, operator.or_, Kind.BOOL)
invert = Op("not", np.logical_not, operator.not_, Kind.BOOL)

# Adding zero turns an integer's -0.0 into 0.0.
to_float = Op("double", lambda x: x + 0.0, float)
to_int = Op("long", np.trunc, int, Kind.INT)
floor = Op("floor", np.floor, lambda x: float(math.floor(x)))
ceil = Op("ceil", np.ceil)
rint = Op("rint", np.rint)

sqrt = Op("sqrt", np.sqrt, math.sqrt)
exp = Op("exp", np.exp, math.exp, effort=3)
log = Op("log", np.log, math.log, effort=3)
log1p = Op("log1p", np.log1p, math.log1p, effort=5)
power = Op("pow", np.power, math.pow, effort=6)
lgamma = Special("log-gamma-fn", "gammaln", math.lgamma)
erf = Special("erf", "erf", math.erf)
digamma = Special("digamma", "psi")

# These have the same name in Lisp and in the C library.
C_FUNCTIONS = tuple(
    Op(name, getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name), getattr(math, name), effort=5)
    for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "cbrt", "expm1", "hypot")
)
sin, cos, tan, atan, tanh, expm1 = (
    next(op for op in C_FUNCTIONS if op.name == name) for name in ("sin", "cos", "tan", "atan", "tanh", "expm1")
)


def where(test: Num, a: Num, b: Num) -> Num:
    return a if test is True else b if test is False else select(test, a, b)


def require(holds: Num, complaint: Complaint, *values: Num) -> None:
    if holds is False:
        raise complaint(*values)
    if holds is not True:
        holds.require(complaint, [value.for_message() if isinstance(value, Varying) else value for value in values])


def xlogy(x: Num, y: Num) -> Num:
    """x log y, which is 0 where x is 0."""
    return where(eq(x, 0), 0.0, x * log(y))


def clamp(x: Num, low: Num, high: Num) -> Num:
    return minimum(maximum(x, low), high)
