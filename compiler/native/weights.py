"""A vector of particles' weights while a kernel runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ppc.compiler.llvm.builder import REAL, Builder, Register
from ppc.compiler.llvm.mathematics import normal_log, outlined_log
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Scope, Term
from ppc.runtime import ops
from ppc.runtime.ops import Num, where

_SAFE = 1e100
_MAX_DRIFT = math.log(1e50)  # how far unchecked factors may take a product beyond that
_MAX_SUMMANDS = 16


@dataclass
class Summands:
    """A log weight as the sum of `added`, less the sum of `subtracted`, plus log(`factor` / `divisor`)."""

    added: list[Num] = field(default_factory=list)
    subtracted: list[Num] = field(default_factory=list)
    factor: Num = None
    divisor: Num = None


def summands(log_weight: Num, varies: Callable[[Num], bool], scope: Scope) -> Summands:
    found, waiting = Summands(), [(log_weight, True)]
    while waiting:
        term, is_added = waiting.pop()
        has_room = len(found.added) + len(found.subtracted) + len(waiting) < _MAX_SUMMANDS
        logged = made_by(ops.log, term)
        if not isinstance(term, Term) or term.scope is not scope or (logged and logged[0].scope is not scope):
            (found.added if is_added else found.subtracted).append(term)  # it was computed elsewhere
        elif has_room and (parts := made_by(ops.add, term) or made_by(ops.sub, term)):
            waiting += [(parts[1], is_added == (term.op is ops.add)), (parts[0], is_added)]
        elif parts := made_by(ops.neg, term):
            waiting.append((parts[0], not is_added))
        elif logged and (parts := made_by(ops.exp, logged[0])):
            waiting.append((parts[0], is_added))
        elif logged and (scope.parent or varies(term)) and (found.factor if is_added else found.divisor) is None:
            found.factor, found.divisor = (logged[0], found.divisor) if is_added else (found.factor, logged[0])
        else:
            (found.added if is_added else found.subtracted).append(term)
    return found


class Weights:
    """Each is exp(`logs`) times a ratio of two running products, which saves a log for each observation."""

    def __init__(self, code: Builder, initial: Register) -> None:
        self.code = code
        self.logs = code.variable(initial, REAL, True)
        self.products = [code.variable(1.0, REAL, True) for _ in range(2)]
        self.drifts = [0.0, 0.0]
        self.are_used = [False, False]

    def alive(self) -> Num:
        return self.logs.get() > -math.inf

    def add(
        self,
        mask: Num,
        change: Num,
        factors: list[tuple[Num, float]],
        is_safe: bool,
        refuse: Callable[[Num, Num], None],
    ) -> None:
        """Each factor comes with a bound on the size of its log, which is infinite in a loop.

        `refuse` gets the lanes whose log weight is NaN or infinitely large, and that weight.
        """
        code = self.code
        change = code.register(where(mask, change, 0.0), REAL, True)
        is_usual, used, earlier = is_safe or change < math.inf, [], []
        for at, (product, (factor, size)) in enumerate(zip(self.products, factors, strict=True)):
            if factor is None:
                continue
            used.append((product, factor := where(mask, factor, 1.0)))
            earlier.append(product.get())
            product.set(after := earlier[-1] * factor)
            self.are_used[at] = True
            if self.drifts[at] + size < _MAX_DRIFT:
                self.drifts[at] += size
            else:
                is_usual &= (after > 1 / _SAFE) & (after < _SAFE)
                self.drifts[at] *= size == math.inf  # a loop may take no iteration
        added = code.variable(change, REAL, True)
        if is_usual is not True:
            with code.when(code.any(ops.invert(is_usual)), rarely=True):
                own, carried = change, 0.0
                for (product, factor), before in zip(used, earlier, strict=True):
                    combine = ops.add if product is self.products[0] else ops.sub
                    own = combine(own, outlined_log(code, code.register(factor, REAL, True)))
                    carried = combine(carried, outlined_log(code, before))
                    product.set(1.0)
                refuse(ops.invert(own < math.inf), own)
                added.set(own + carried)
        self.logs.set(self.logs.get() + added.get())

    def total(self) -> Num:
        logs = self.logs.get()
        top, bottom = (product.get() for product in self.products)
        if self.are_used[0]:
            logs += normal_log(self.code, top / bottom)
        elif self.are_used[1]:
            logs -= normal_log(self.code, bottom)
        return where(logs > -math.inf, logs, -math.inf)  # a dead lane may have met a NaN since
