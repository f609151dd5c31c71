"""Strength reduction: takes expensive operations out of what only the weights need.

Work on data alone goes into tables, and divisors and logs are shared. A weight changes only in its last digits.
"""

import math
from collections import Counter
from collections.abc import Sequence

from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.derivatives import STEPS
from ppc.compiler.tracing.liveness import Liveness, statements_in
from ppc.compiler.tracing.rewriting import rebuilt, reopened
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.tabulation import Tabulator
from ppc.compiler.tracing.terms import Scope, Term, Weigh, in_order
from ppc.runtime import ops
from ppc.runtime.ops import Num, Op
from ppc.runtime.rare import Rare

_MODERATE = 1e100
_MAX_FACTORS = 3
_GENTLE = frozenset(
    [ops.add, ops.sub, ops.mul, ops.neg, ops.absolute, ops.minimum, ops.maximum, ops.select, ops.to_float, ops.exp]
)


def reduce_strength(root: Scope, outputs: Sequence[Num]) -> None:
    reducer = _Reducer(root, outputs)
    for scope, statement in statements_in(root):
        if isinstance(statement, Weigh):
            with reopened(scope):
                statement.log_weight = reducer.reduced(statement.log_weight)


def _is_moderate(number: Num) -> bool:
    """Whether it is surely positive, and far from overflow and underflow."""
    bounds = bounds_of(number)
    return bounds is not None and bounds[0] > 1 / _MODERATE and bounds[1] < _MODERATE


def _touchy(term: Term) -> Sequence[Num]:
    """What must stay as it is: a last digit could move a step a long way, or leave a function's domain."""
    if not isinstance(term.op, Op) or term.op in STEPS:
        return [term]
    if isinstance(term.op, Rare):
        return term.args[1:]
    if term.op in _GENTLE or (term.op is ops.log1p and term.args[0].is_surely_between(-0.5, math.inf)):
        return []
    return [arg for arg in term.args[term.op is ops.div :] if not _is_moderate(arg)]


class _Reducer:
    def __init__(self, root: Scope, outputs: Sequence[Num]) -> None:
        live = Liveness(root, outputs).terms.values()
        exact = [*outputs, *(each for term in live for each in _touchy(term))]
        self._exact = Liveness(root, exact, (), lambda each: not isinstance(each, Weigh)).terms
        quotients = (made_by(ops.div, term) for term in live)
        self._divisions = Counter(parts[1].number for parts in quotients if parts and isinstance(parts[1], Term))
        self._reduced: dict[int, Num] = {}
        self._tabulator = Tabulator()

    def reduced(self, number: Num) -> Num:
        def is_done(term: Term) -> bool:
            if term.number not in self._reduced and (entry := self._tabulator.looked_up(term)) is not None:
                self._reduced[term.number] = entry
            return term.number in self._reduced or term.number in self._exact or not term.scope.is_open

        def new(each: Num) -> Num:
            return self._reduced.get(each.number, each) if isinstance(each, Term) else each

        for term in in_order([number], is_done):
            same = rebuilt(term, list(map(new, term.args)))
            is_plain = isinstance(same, Term) and same.op is term.op
            self._reduced[term.number] = self._cheaper(same) if is_plain else same
        return new(number)

    def _cheaper(self, term: Term) -> Num:
        if term.op is ops.log and (found := self._log_by_parts(term.args[0], term.scope, _MAX_FACTORS)) is not None:
            return found
        if term.op is ops.div and _is_moderate(divisor := term.args[1]):
            test, *arms = made_by(ops.select, divisor) or [None]
            if not all(isinstance(arm, Term) for arm in arms) and divisor.scope is term.scope:
                return term.args[0] * ops.where(test, *(1.0 / arm for arm in arms))  # other choices may share an arm
            is_fixed = not isinstance(divisor, Term) or divisor.scope is not term.scope
            if is_fixed or self._divisions[divisor.number] > 1:
                return term.args[0] * (1.0 / divisor)
        return term

    def _log_by_parts(self, number: Num, scope: Scope, depth: int) -> Num | None:
        """The log of a product of exponentials, and of factors whose logs the iterations of `scope` share."""
        if not depth or not _is_moderate(number):
            return None
        if not isinstance(number, Term):
            return ops.log(number)
        if number.scope.is_open and (parts := made_by(ops.exp, number)):
            return ops.to_float(parts[0])
        if number.scope.is_open and (parts := made_by(ops.mul, number) or made_by(ops.div, number)):
            a, b = (self._log_by_parts(part, scope, depth - 1) for part in parts)
            if a is not None and b is not None:
                return a + b if number.op is ops.mul else a - b
        return ops.log(number) if number.scope.depth < scope.depth else None
