"""Rewrites the weights in loops into forms that cost less, with their gradients. Only the last digits change.

A weight needs absolute precision, not relative. So the log of a sum can be the log of a number near 1, which a kernel
multiplies up instead of taking, and a logistic link needs no probability at all.
"""

import math
from collections.abc import Sequence
from functools import reduce

from ppc.compiler.tracing.derivatives import STEPS
from ppc.compiler.tracing.liveness import loops_in
from ppc.compiler.tracing.rewriting import is_inside, rebuilt, reopened
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Check, Scope, Term, Weigh, in_order
from ppc.runtime import ops
from ppc.runtime.distributions.links import flip_logit
from ppc.runtime.ops import Kind, Num, Op, where

Shortcuts = dict[int, Sequence[tuple[Num, Num]]]  # by a term's number: earlier terms, and its derivatives by them

_LEAST_LOG = -690.0
_MAX_DEPTH, _BLOCK = 16, 4


def hoist_and_simplify(root: Scope) -> Shortcuts:
    shortcuts: Shortcuts = {}
    for loop in loops_in(root):
        rewriter = _Rewriter(loop, shortcuts)
        with reopened(loop):
            for statement in loop.statements:
                if isinstance(statement, Weigh):
                    statement.log_weight = rewriter.summand(rewriter.hoisted(statement.log_weight), _MAX_DEPTH)
                elif isinstance(statement, Check):
                    rewriter.check(statement)
    return shortcuts


class _Rewriter:
    def __init__(self, loop: Scope, shortcuts: Shortcuts) -> None:
        self.loop, self.shortcuts = loop, shortcuts
        self._hoisted: dict[int, Num] = {}

    def parts(self, op: Op, number: Num) -> Sequence[Num]:
        """The operands, if the loop itself computes the number by this operation."""
        return made_by(op, number) if getattr(number, "scope", None) is self.loop else ()

    def hoisted(self, number: Num) -> Num:
        """The number, with as much of its work as can be done before the loop."""

        def is_done(term: Term) -> bool:
            is_step = term.op in STEPS if isinstance(term.op, Op) else True  # a last digit could move it a long way
            return term.number in self._hoisted or term.scope is not self.loop or is_step or term.kind is not Kind.FLOAT

        def new(each: Num) -> Num:
            return self._hoisted.get(each.number, each) if isinstance(each, Term) else each

        for term in in_order([number], is_done):
            self._hoisted[term.number] = self._cheaper(rebuilt(term, list(map(new, term.args))))
        return new(number)

    def _is_fixed(self, number: Num) -> bool:
        return not isinstance(number, Term) or number.scope in [*self.loop.outward()][1:]

    def _cheaper(self, number: Num) -> Num:
        if (parts := self.parts(ops.div, number)) and isinstance(parts[1], Term) and self._is_fixed(parts[1]):
            return parts[0] * (1.0 / parts[1])
        if (parts := self.parts(ops.log, number)) and (inner := self.parts(ops.exp, parts[0])):
            return ops.to_float(inner[0])
        if (outer := self._offset(number)) and (nested := self._offset(outer[0])):
            return nested[0] + (nested[1] + outer[1])
        return self._in_blocks(number)

    def _in_blocks(self, number: Num) -> Num:
        """A long sum of products waits less if parts of it run side by side."""
        rest, block = number, list[Num]()
        while len(block) < _BLOCK and (parts := self.parts(ops.add, rest)) and self.parts(ops.mul, parts[1]):
            rest, block = parts[0], [parts[1], *block]
        return rest + reduce(ops.add, block) if len(block) == _BLOCK and self.parts(ops.add, rest) else number

    def _offset(self, number: Num) -> tuple[Num, Num] | None:
        """A part that differs between iterations and one that does not, whose sum it is."""
        parts = self.parts(ops.add, number)
        for moving, fixed in (parts, parts[::-1]) if parts else ():
            if self._is_fixed(fixed):
                return moving, fixed
        if (parts := self.parts(ops.sub, number)) and self._is_fixed(parts[1]):
            return parts[0], -parts[1]
        return None

    def summand(self, number: Num, depth: int) -> Num:
        if (against := self._logit_density(number)) is not None:
            return -self._log_sum(against, 0.0)
        if depth and (parts := self.parts(ops.add, number) or self.parts(ops.sub, number)):
            return rebuilt(number, [self.summand(part, depth - 1) for part in parts])
        if logs := self._summed_logs(number):
            return self._log_sum(*logs)
        if (parts := self.parts(ops.log, number)) and (against := self._log_odds_against(parts[0])) is not None:
            return -self._log_sum(against, 0.0)
        return number

    def _logit_density(self, number: Num) -> Num | None:
        """The log odds against the outcome, if the number is a log density of `flip-logit`.

        That chooses by the outcome, and a choice that all lanes share is a branch, which data make hard to predict.
        """
        chosen, _ = self.parts(ops.sub, number) or (None, None)
        _, if_negative, _ = self.parts(ops.select, chosen) or (None, None, None)
        outcome, odds, _ = self.parts(ops.select, if_negative) or (None, None, None)
        if not isinstance(odds, Term) or flip_logit.log_density(outcome, odds) is not number:
            return None
        return odds * where(outcome, -1.0, 1.0)

    def _summed_logs(self, number: Num) -> Sequence[Num]:
        """The two operands of a `log-sum-exp`."""
        _, total, top = self.parts(ops.select, number) or (None, None, None)
        first, rest = self.parts(ops.add, total) or (None, None)
        logs, gap = self.parts(ops.maximum, top), rest
        for op in (ops.log1p, ops.exp):
            (gap,) = self.parts(op, gap) or (None,)
        least, greatest = self.parts(ops.sub, gap) or (None, None)
        is_match = logs and first is top is greatest and list(self.parts(ops.minimum, least)) == list(logs)
        return logs if is_match and self._tests_size(number.args[0], top) else ()

    def _tests_size(self, test: Num, top: Num) -> bool:
        size, limit = self.parts(ops.lt, test) or (None, None)
        return limit == math.inf and [self.hoisted(each) for each in self.parts(ops.absolute, size)] == [top]

    def _log_odds_against(self, chance: Num) -> Num | None:
        """The number u for which the chance is 1 / (1 + exp u)."""
        if (parts := self.parts(ops.select, chance)) and is_inside(parts[0], self.loop):
            yes, no = map(self._log_odds_against, parts[1:])
            return None if yes is None or no is None else self._signed(parts[0], yes, no)
        if (parts := self.parts(ops.sub, chance)) and parts[0] == 1:
            return None if (against := self._logistic(parts[1])) is None else -against
        return self._logistic(chance)

    def _signed(self, test: Num, yes: Num, no: Num) -> Num:
        return yes * where(test, 1.0, -1.0) if no is -yes else where(test, yes, no)

    def _logistic(self, chance: Num) -> Num | None:
        top, bottom = self.parts(ops.div, chance) or (None, None)
        parts = self.parts(ops.add, bottom)
        for one, odds in (parts, parts[::-1]) if parts else ():
            if one == 1 and (inner := self.parts(ops.exp, odds)) and (top == 1 or top is odds):
                return ops.to_float(inner[0] if top == 1 else -inner[0])
        return None

    def _log_sum(self, a: Num, b: Num) -> Num:
        gap = a - b
        is_near = abs(gap) < -_LEAST_LOG
        exponent = where(is_near, -abs(gap), _LEAST_LOG)
        if not isinstance(exponent, Term) or exponent.scope is not self.loop:
            return ops.maximum(a, b) + ops.log1p(ops.exp(-abs(gap)))
        exponent.bounds = (_LEAST_LOG, 0.0)
        ratio = where(is_near, ops.exp(exponent), 0.0)
        total = ops.maximum(a, b) + ops.log(1 + ratio)
        greater = 1 / (1 + ratio)
        lesser = ratio * greater
        self.shortcuts[total.number] = [(a, where(a < b, lesser, greater)), (b, where(a < b, greater, lesser))]
        return total

    def check(self, check: Check) -> None:
        """A logistic chance is out of range only if it is NaN, and so need not be computed to be checked."""
        both = self.parts(ops.both, check.guard)
        reached, failing = both or (True, check.guard)
        chance: Num = check.values[0] if len(check.values) == 1 else None
        against = self._logistic(chance)
        if against is not None and failing is ops.invert((chance >= 0) & (chance <= 1)):
            against = self.hoisted(against)
            check.guard, check.values = reached & ops.invert(ops.eq(against, against)), [against]
