"""Shows that a check is needless unless a draw is absurdly large or small, or a number overflows or underflows.

A draw from a heavy tail can be that large. So what is presumed here may drop a check, and must never decide a result.
"""

import math
from types import MappingProxyType

from ppc.compiler.static.draws import LARGEST, SMALLEST
from ppc.compiler.tracing.bounds import Bounds, bounds_of, hull, result_bounds, verdict
from ppc.compiler.tracing.simplify import all_of, conjuncts, made_by
from ppc.compiler.tracing.terms import LoopCarried, Pick, Row, Term, in_order
from ppc.runtime import ops
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Op

# What stands in for the extreme floats. The product of a few such numbers is still a float, or an exact integer.
_MODERATE = MappingProxyType({-LARGEST: -1e100, SMALLEST: 1e-100, LARGEST: 1e100})
_MODERATE_INTEGER = MappingProxyType({-LARGEST: -(2.0**44), LARGEST: 2.0**44})
_KEEPING_SIGN = (ops.mul, ops.div, ops.add, ops.sqrt)


class Presumptions:
    def __init__(self) -> None:
        self._bounds: dict[int, Bounds] = {}
        self._positive: set[int] = set()  # terms that only underflow could make zero

    def remainder(self, condition: Num) -> Num:
        """What is still to be checked of the condition."""
        if not isinstance(condition, Term):
            return condition
        parts = conjuncts(condition)
        doubted = [part for part in parts if not self._holds(part)]
        return condition if len(doubted) == len(parts) else all_of(doubted)

    def bounds(self, number: Num) -> Bounds:
        if not isinstance(number, Term):
            return bounds_of(number)
        if number.number not in self._bounds:
            for term in in_order([number], lambda each: each.number in self._bounds):
                self._presume(term)
        return self._bounds[number.number]

    def _holds(self, test: Num) -> bool:
        if not isinstance(test, Term):
            return bool(test)
        if (denied := made_by(ops.invert, test)) and (sides := made_by(ops.eq, denied[0])):
            return sides[1] == 0 and self._holds(sides[0] > 0)
        if not any(made_by(op, test) for op in (ops.lt, ops.le, ops.eq)):
            return False
        low, high = test.args
        if verdict(test.op, low, high, self.bounds):
            return True
        if test.op is not ops.lt:
            return False
        return (low == 0 and self._is_positive(high)) or (high == math.inf and self._is_positive(low))

    def _presume(self, term: Term) -> None:
        if isinstance(term, Row):
            bounds = hull([self.bounds(entry) for entry in term.args])
        elif isinstance(term, Pick):
            bounds = self.bounds(term.args[0])
        elif isinstance(term.op, Op) and (computed := result_bounds(term.op, term.args, self.bounds)):
            bounds = computed
        elif isinstance(term, LoopCarried) and term.bounds == (
            -LARGEST,
            LARGEST,
        ):  # so that its next value is still checked
            bounds = 1 - INT_LIMIT, INT_LIMIT - 1
        elif bounds := term.bounds:
            moderate = _MODERATE_INTEGER if term.kind is Kind.INT else _MODERATE
            bounds = moderate.get(bounds[0], bounds[0]), moderate.get(bounds[1], bounds[1])
        self._bounds[term.number] = bounds
        if bounds and bounds[0] >= 0:
            keeps_sign = any(term.op is op for op in _KEEPING_SIGN) and all(map(self._is_positive, term.args))
            if bounds[0] > 0 or term.op is ops.exp or keeps_sign:
                self._positive.add(term.number)

    def _is_positive(self, number: Num) -> bool:
        return number.number in self._positive if isinstance(number, Term) else bool(number > 0)
