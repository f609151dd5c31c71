"""Reverse-mode differentiation: extends a trace so that it also computes the gradient of its log weight.

A term's adjoint is the derivative of the log weight by that term. An adjoint of zero passes on zero whatever it is
multiplied by, so nothing leaks from the arm of a branch that was not taken.

A loop whose iterations are independent works out its adjoints as it goes. Any other loop gets a `ReverseLoop`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ppc.compiler.tracing.activity import Activity
from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.derivatives import partials
from ppc.compiler.tracing.hoisting import Shortcuts, hoist_and_simplify
from ppc.compiler.tracing.liveness import loops_in
from ppc.compiler.tracing.reverse_loop import ReverseLoop, is_stored_once
from ppc.compiler.tracing.rewriting import is_inside, new_carried, reopened
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import (
    Add,
    AddRow,
    Coordinate,
    LoopCarried,
    Pick,
    Product,
    Read,
    Row,
    Scope,
    Statement,
    Store,
    Term,
    Weigh,
)
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op, kind_of, where
from ppc.runtime.rare import Rare

_MAX_DEPTH = 5
_POLYNOMIAL = (ops.add, ops.sub, ops.mul, ops.neg, ops.minimum, ops.maximum, ops.select, ops.absolute, ops.to_float)


def gradient(root: Scope, inputs: Sequence[Term] = ()) -> list[Num]:
    """The derivatives of the log weight by `inputs`, which are outside all loops, and are taken to be independent.

    The derivative by any other `Coordinate` is added to the gradient that the host gets.
    """
    shortcuts = hoist_and_simplify(root)
    activity = Activity(root, inputs)
    sweep = _Sweep(root, None, None, _Shared(activity, _shadow_columns(root, activity), shortcuts))
    sweep.run({term.number for term in inputs})
    return [sweep.take(term) for term in inputs]


def _shadow_columns(root: Scope, activity: Activity) -> dict[int, LoopCarried]:
    """A column of adjoints for each active column. An item's adjoint is set to zero when the item is stored."""
    shadows: dict[int, LoopCarried] = {}
    for scope in [root, *loops_in(root)]:
        statements: list[Statement] = []
        for each in scope.statements:
            statements.append(each)
            if isinstance(each, Store) and activity.is_active(each.column):
                shadow = shadows.setdefault(each.column.number, LoopCarried(each.column.scope, Kind.FLOAT))
                statements.append(Store(each.guard, shadow, each.index, 0.0))
        scope.statements = statements
    return shadows


class _Shared(NamedTuple):
    activity: Activity
    shadows: dict[int, LoopCarried]
    shortcuts: Shortcuts


def _is_finite(number: Num, depth: int = _MAX_DEPTH) -> bool:
    """Overflow aside, in a few sums and products."""
    low, high = bounds_of(number) or (-math.inf, math.inf)
    if (-math.inf < low and high < math.inf) or kind_of(number) is Kind.BOOL:
        return True
    is_polynomial = depth > 0 and isinstance(number, Term) and isinstance(number.op, Op) and number.op in _POLYNOMIAL
    return is_polynomial and all(_is_finite(arg, depth - 1) for arg in number.args)


def _doubled(adjoint: Num) -> Num:
    parts = made_by(ops.mul, adjoint)
    return parts[0] * (2 * parts[1]) if parts and type(parts[1]) is float else 2 * adjoint


def _chained(adjoint: Num, partial: Num, is_finite: bool = False) -> Num:
    if kind_of(partial) is Kind.BOOL:
        return where(partial, adjoint, 0.0)
    if partial == 0:
        return 0.0
    return where(not (is_finite or _is_finite(partial)) and ops.eq(adjoint, 0), 0.0, adjoint * partial)


def _is_made_before(number: Num, loop: Scope) -> bool:
    return isinstance(number, Term) and not is_inside(number, loop)


class _Sweep:
    """The backward pass over one iteration of `forward`. Its code goes in the `reverse`, or else at its end."""

    def __init__(self, forward: Scope, reverse: ReverseLoop | None, outer: "_Sweep | None", shared: _Shared) -> None:
        self.forward, self.reverse, self.outer, self.shared = forward, reverse, outer, shared
        self.activity, self.shadows, self.shortcuts = shared
        self.scope = reverse.loop if reverse else forward
        self.adjoints: dict[int, tuple[Term, Num]] = {}
        self.tallies: dict[int, Row] = {}  # the adjoints of this scope's rows

    def of(self, number: Num) -> Num:
        return self.reverse.of(number) if self.reverse else number

    def give(self, term: Num, adjoint: Num) -> None:
        if self.activity.is_active(term) and adjoint != 0:
            self.adjoints[term.number] = (term, self.take(term) + adjoint)

    def take(self, term: Term) -> Num:
        return self.adjoints.pop(term.number, (term, 0.0))[1]

    def run(self, kept: set[int] | None = None) -> None:
        for step in reversed(self.activity.steps[self.forward]):
            match step:
                case Weigh():
                    self.give(step.log_weight, where(self.of(step.guard), 1.0, 0.0))
                case Store():
                    self.through_store(step)
                case Scope():
                    self.through_loop(step)
                case Row():
                    self.through_row(step)
                case Term() if not isinstance(step, LoopCarried) and step.number not in (kept or ()):
                    self.through_term(step)

    def through_term(self, term: Term) -> None:
        adjoint = self.take(term)
        if adjoint == 0:
            return
        if isinstance(term, Coordinate):
            self.scope.statements.append(Add(True, None, self.of(term.args[0]), adjoint))
        elif isinstance(term, Read):
            self.scope.statements.append(Add(True, self.shadows[term.op.number], self.of(term.args[0]), adjoint))
        elif isinstance(term, Pick):
            self.scope.statements.append(Add(True, self.tally(term.args[0]), self.of(term.args[1]), adjoint))
        elif isinstance(term, Product):
            vector, row = term.args
            target = self.tally(vector) if isinstance(vector, Row) else self.shadows[vector.op.number]
            self.scope.statements.append(AddRow(True, target, self.of(row), adjoint, term.op))
        elif term.number in self.shortcuts:
            for source, slope in self.shortcuts[term.number]:
                if self.activity.is_active(source):
                    self.give(source, _chained(adjoint, self.of(slope), True))
        elif term.op is ops.mul:
            self.through_product(term, adjoint)
        else:
            slopes = partials(term.op, self.of(term), [self.of(arg) for arg in term.args])
            for arg, slope in zip(term.args, slopes, strict=True):
                if self.activity.is_active(arg):
                    self.give(arg, _chained(adjoint, slope, isinstance(term.op, Rare)))

    def through_product(self, term: Term, adjoint: Num) -> None:
        a, b = term.args
        if a is b:
            return self.give(a, _chained(_doubled(adjoint), self.of(a)))
        for arg, other in ((a, b), (b, a)):
            if self.activity.is_active(arg):
                factor = self.of(other)
                if self.outer and not _is_finite(factor) and _is_made_before(other, self.forward):
                    # Guarded once for all iterations. Where it matters that this is not finite, nor is the weight.
                    self.give(arg, _chained(adjoint, where(abs(factor) < math.inf, factor, 0.0), True))
                else:
                    self.give(arg, _chained(adjoint, factor))

    def tally(self, row: Term) -> Row:
        if self.outer and not is_inside(row, self.forward):
            return self.outer.tally(row)
        if row.number not in self.tallies:
            self.tallies[row.number] = Row(self.scope, Kind.FLOAT, None, [0.0] * len(row.args))
        return self.tallies[row.number]

    def through_row(self, row: Row) -> None:
        for at, entry in enumerate(row.args if row.number in self.tallies else ()):
            self.give(entry, Pick(self.scope, Kind.FLOAT, None, [self.tallies[row.number], at]))

    def through_store(self, store: Store) -> None:
        """The item's adjoint is taken out, which leaves zero for whatever was stored in its place before."""
        shadow, guard, index = self.shadows[store.column.number], self.of(store.guard), self.of(store.index)
        adjoint = Read(self.scope, Kind.FLOAT, shadow, [index])
        if not is_stored_once(store):
            self.scope.statements.append(Add(guard, shadow, index, -adjoint))
        self.give(store.value, where(guard, adjoint, 0.0))

    def through_loop(self, loop: Scope) -> None:
        if self.reverse or loop in self.activity.entangled:
            handed = self.backwards(loop)
        else:
            body = _Sweep(loop, None, self, self.shared)
            with reopened(loop):
                body.run()
                handed = body.totals()
        for term, adjoint in handed:
            self.give(term, where(self.of(loop.guard), adjoint, 0.0))

    def backwards(self, loop: Scope) -> list[tuple[Num, Num]]:
        reverse = ReverseLoop(loop, self.reverse or self.scope)
        body = _Sweep(loop, reverse, self, self.shared)
        adjoint_pairs = [
            (carried, reverse.carried(0.0)) for carried in loop.carried_values if self.activity.is_active(carried)
        ]
        for term in self.activity.exports[loop].values():
            body.give(term, where(reverse.is_last, self.take(term), 0.0))
        for carried, adjoint in adjoint_pairs:
            body.give(carried.next, adjoint)
        body.run()
        for carried, adjoint in adjoint_pairs:
            adjoint.next = body.take(carried)
        handed = [*body.totals(), *((carried.initial, adjoint.next) for carried, adjoint in adjoint_pairs)]
        reverse.close()
        return handed

    def totals(self) -> list[tuple[Num, Num]]:
        """Each term from outside the loop, with the sum over all iterations of what they gave it."""
        handed = []
        for term, adjoint in self.adjoints.values():
            total = new_carried(self.scope, 0.0)
            total.next = total + adjoint
            handed.append((term, total.next))
        return handed
