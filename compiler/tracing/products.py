"""Finds the products of a constant matrix and a vector that counted loops work out a row at a time.

A row's product may be a long sum, however it was spelt, or an inner loop. Either becomes a `Product`.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ppc.compiler.tracing.constant_evaluation import constant_value, is_plain
from ppc.compiler.tracing.copying import Copier
from ppc.compiler.tracing.rewriting import start_counting, substituted
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import LoopCarried, Product, Read, Row, Scope, Store, Term, in_order
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Array

MIN_COLUMNS = 8  # fewer coefficients stay in registers, with their adjoints
_MAX_ENTRIES = 2**25  # the matrix is a copy

Summand = tuple[tuple[Num, ...], Num]  # factors that the data decide, and what they multiply


def find_products(root: Scope, outputs: Sequence[Num]) -> list[Num]:
    """Gives the terms that now stand for the outputs."""
    return _Finder(root, outputs).run()


class _Finder(Copier):
    def __init__(self, root: Scope, outputs: Sequence[Num]) -> None:
        super().__init__(root, outputs)
        self._deciders: dict[int, frozenset[Scope | None]] = {}  # None stands for anything but a loop's index
        self._searched: set[int] = set()

    def stand_in(self, term: Term) -> Num:
        is_sum = term.op is ops.add or term.op is ops.sub
        if is_sum and term.kind is Kind.FLOAT and term.scope.iterations and term.number not in self._searched:
            return self._from_sum(term, term.scope)
        return super().stand_in(term)

    def loop(self, old: Scope, guard: Num) -> None:
        if not self._from_loop(old):
            super().loop(old, guard)

    def _is_factor(self, number: Num, loops: Sequence[Scope]) -> bool:
        """Whether constants and the indices of these loops decide it."""
        for term in in_order([number], lambda each: each.number in self._deciders):
            if is_plain(term):
                inputs = [self._deciders[arg.number] for arg in term.args if isinstance(arg, Term)]
                self._deciders[term.number] = frozenset().union(*inputs)
            else:
                self._deciders[term.number] = frozenset([term.scope if term is term.scope.index else None])
        return not isinstance(number, Term) or self._deciders[number.number] <= set(loops)

    def _from_sum(self, total: Term, loop: Scope) -> Num:
        columns, others = self._summands(total, loop)
        if len(columns) < MIN_COLUMNS or len(columns) * loop.iterations > _MAX_ENTRIES:
            return None
        matrix = np.ones((loop.iterations, len(columns)))
        for at, (factors, _) in enumerate(columns):
            for factor in factors:
                matrix[:, at] *= _values(factor, [loop])
        if not np.isfinite(matrix).all():
            return None
        vector = Row(self.root, Kind.FLOAT, None, [self.of(coefficient) for _, coefficient in columns])
        result: Num = Product.of(Kind.FLOAT, matrix, [vector, self.of(loop.index)])
        for factors, other in others:
            result += reduce(ops.mul, map(self.of, factors), self.of(other))
        return result

    def _summands(self, total: Term, loop: Scope) -> tuple[list[Summand], list[Summand]]:
        """The multiples of numbers that are made before all loops, and the other parts of the sum."""
        columns: list[Summand] = []
        others: list[Summand] = []
        waiting: list[Summand] = [((), total)]
        while waiting:
            factors, part = waiting.pop()
            is_own = part is total or (getattr(part, "scope", None) is loop and self.live.uses[part.number] == 1)
            if is_own and (parts := self._split(part, loop)):
                self._searched.add(part.number)
                waiting += [((*factors, *more), each) for more, each in reversed(parts)]
            elif isinstance(part, Term) and part.scope is self.root and part.kind is Kind.FLOAT:
                columns.append((factors, part))
            else:
                others.append((factors, part))
        return columns, others

    def _split(self, term: Term, loop: Scope) -> list[Summand]:
        if term.kind is not Kind.FLOAT:
            return []
        if parts := made_by(ops.add, term) or made_by(ops.sub, term):
            return [((), parts[0]), (() if term.op is ops.add else (-1.0,), parts[1])]
        for factor, other in _both_ways(made_by(ops.mul, term)):
            if self._is_factor(factor, [loop]):
                return [((factor,), other)]
        return []

    def _from_loop(self, inner: Scope) -> bool:
        """Whether all that the loop does is to add up a row's products, which it then no longer needs to."""
        outer, exports = inner.parent, list(self.live.exports[inner].values())
        assert outer
        totals = [each for each in self.live.carried_values(inner) if each is not inner.index]
        if inner.statements or inner.guard is not True or len(totals) != 1 or exports != [totals[0].next]:
            return False
        if inner.iterations < MIN_COLUMNS or not 0 < inner.iterations * outer.iterations <= _MAX_ENTRIES:
            return False
        (total,) = totals
        for before, step in _both_ways(made_by(ops.add, total.next)):
            for factor, coefficient in _both_ways(made_by(ops.mul, step)) if before is total else ():
                if self._is_factor(factor, [outer, inner]) and self._is_shared(coefficient, inner):
                    matrix = np.broadcast_to(_values(factor, [outer, inner]), (outer.iterations, inner.iterations))
                    if total.kind is not Kind.FLOAT or not np.isfinite(matrix).all():
                        return False
                    product = Product.of(Kind.FLOAT, matrix, [self._stored(coefficient, inner), self.of(outer.index)])
                    self.copies[total.next.number] = self.of(total.initial) + product
                    return True
        return False

    def _is_shared(self, coefficient: Num, inner: Scope) -> bool:
        """Whether it is the same for all rows, and known before the first."""
        seen: set[int] = set()
        for term in in_order([coefficient], lambda each: each.number in seen or each.scope is self.root):
            seen.add(term.number)
            is_anchor = term.scope.depth == 1 and term.scope not in inner.outward()
            if not is_anchor and (term.scope is not inner or not (term.args or term is inner.index)):
                return False
        return isinstance(coefficient, Term) and coefficient.kind is Kind.FLOAT

    def _stored(self, coefficient: Term, inner: Scope) -> Num:
        """The first item of a column of the coefficients. If need be, a new loop fills one before the open loops."""
        if isinstance(coefficient, Read) and coefficient.args[0] is inner.index:
            return self.read(coefficient, 0, [self.of(each) for each in coefficient.args[1:]])
        loop = Scope(inner.stage, self.root, site=inner.site, is_bounded=inner.is_bounded)
        index, column = start_counting(loop, inner.iterations), LoopCarried.starting(loop, 0.0)

        def stand_in(term: Term) -> Num:
            return index if term is inner.index else None if term.scope is inner else self.of(term)

        loop.statements.append(Store(True, column, index, substituted(coefficient, {}, stand_in, self.remade)))
        self.close(loop, [], has_exports=True)
        return Read.of(Kind.FLOAT, column, [0, index])


def _both_ways(operands: Sequence[Num]) -> list[Sequence[Num]]:
    return [operands, operands[::-1]] if operands else []


def _values(number: Num, loops: Sequence[Scope]) -> Array:
    """Of a number that the loops' indices decide, with an axis for each loop."""
    grids = np.ix_(*[np.arange(float(loop.iterations)) for loop in loops])
    indices = [loop.index for loop in loops]
    return constant_value(
        number, {each.number: grid for each, grid in zip(indices, grids, strict=True) if each is not None}
    )
