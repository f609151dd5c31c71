"""Operations for extreme arguments, which cost the usual ones only a comparison.

A `where` computes both of its arms, and so does its gradient. These keep the rare arm inside one operation, which
every engine works out only for the particles that need it.
"""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.coercion import floating
from ppc.runtime.domains import Interval
from ppc.runtime.ops import Kind, Num, Op, Varying, where
from ppc.runtime.population import Array

Formula = Callable[..., Num]


class Elementwise(Varying):
    """An array as a number, so that a formula applies to each entry."""

    __slots__ = ("data",)
    rank = 1

    def __init__(self, data: Array) -> None:
        self.data = data
        self.kind = Kind.BOOL if data.dtype == bool else Kind.FLOAT
        self.name = None

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        return Elementwise(np.asarray(op.on_arrays(*map(as_array, args))))


def as_array(number: Num) -> Array:
    if isinstance(number, Elementwise):
        return number.data
    return np.asarray(number, bool if type(number) is bool else float)


class Rare(Op):
    """`op(usual, *args)` is `formula(*args)` where `applies(*args)`, and `usual` elsewhere."""

    def __init__(self, name: str, applies: Formula, formula: Formula) -> None:
        super().__init__(name, self._on_arrays, self._on_scalars)
        self.applies = applies
        self.formula = formula

    def __call__(self, *operands: Num) -> Num:
        usual, *args = operands
        return usual if self.applies(*args) is False else super().__call__(*operands)

    def on_values(self, usual: Value, *args: Value) -> Num:
        """As a function of the library."""
        return self(floating(usual), *map(floating, args))

    def _on_scalars(self, usual: float, *args: float) -> Num:
        return self.formula(*map(float, args)) if self.applies(*args) else usual

    def _on_arrays(self, usual: Array, *args: Array) -> Array:
        arrays = [np.asarray(each, float) for each in (usual, *args)]
        is_rare = as_array(self.applies(*map(Elementwise, arrays[1:])))
        is_rare, usual, *spread = np.broadcast_arrays(is_rare, *arrays)
        if not is_rare.any():
            return usual
        result = usual.copy()
        with np.errstate(all="ignore"):
            result[is_rare] = as_array(self.formula(*[Elementwise(each[is_rare]) for each in spread]))
        return result


class Search(Rare):
    """Its formula is the least x in the `domain` for which `is_reached(x, *args)`, or else the greatest. It bisects."""

    def __init__(self, name: str, applies: Formula, is_reached: Formula, domain: Interval) -> None:
        super().__init__(name, applies, self._bisect)
        self.is_reached = is_reached
        self.is_integer = domain.is_integer
        largest = float(ops.INT_LIMIT) if domain.is_integer else sys.float_info.max
        before = domain.low - 1 if domain.is_integer else domain.low
        self.low, self.high = max(float(before), -largest), min(float(domain.high), largest)

    def step(self, low: Num, high: Num, args: Sequence[Num]) -> tuple[Num, Num, Num]:
        """A narrower interval, and whether there was any number inside the old one."""
        middle = self._middle(low, high)
        is_open = (middle > low) & (middle < high)
        is_reached = self.is_reached(middle, *args)
        return where(is_open & ops.invert(is_reached), middle, low), where(is_open & is_reached, middle, high), is_open

    def _middle(self, low: Num, high: Num) -> Num:
        """It settles the sign, then the order of magnitude, then the digits: about 65 steps for any float."""
        smallest = 1.0 if self.is_integer else sys.float_info.min
        near = ops.maximum(ops.minimum(abs(low), abs(high)), smallest)
        far = ops.maximum(abs(low), abs(high))
        geometric = where(high > 0, 1.0, -1.0) * ops.sqrt(near) * ops.sqrt(far)
        middle = where((low < 0) & (high > 0), 0.0, where(far > 4 * near, geometric, 0.5 * low + 0.5 * high))
        return ops.floor(middle) if self.is_integer else middle

    def _bisect(self, *args: Num) -> Num:
        low, high, is_open = self.low, self.high, True
        while as_array(is_open).any():
            low, high, is_open = self.step(low, high, args)
        return high
