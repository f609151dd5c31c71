"""Gives each loop whose length is known a single index, and takes away the idle iteration in which it finds its end.

The index has true bounds. They settle the loop's own test, which guarded all that it does, and its checks for overflow.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppc.compiler.tracing.copying import Copier
from ppc.compiler.tracing.liveness import statements_in
from ppc.compiler.tracing.reverse_loop import is_final, step_of
from ppc.compiler.tracing.rewriting import is_inside, start_counting, substituted
from ppc.compiler.tracing.simplify import conjuncts
from ppc.compiler.tracing.tabulation import Tabulator
from ppc.compiler.tracing.terms import Coordinate, Lookup, LoopCarried, Read, Scope, Statement, Store, Term, in_order
from ppc.runtime import ops
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.ops import Kind, Num, Op


def count_loops(root: Scope, outputs: Sequence[Num], max_iterations: int) -> list[Num]:
    """Gives the terms that now stand for the outputs."""
    return _Counting(root, outputs, max_iterations).run()


class _Counter(NamedTuple):
    initial: Num
    step: Num

    def at(self, iteration: Num) -> Num:
        return self.step * iteration + self.initial


class _Counting(Copier):
    def __init__(self, root: Scope, outputs: Sequence[Num], max_iterations: int) -> None:
        super().__init__(root, outputs)
        self._max_iterations = max_iterations
        self._tabulator = Tabulator()
        self._stores = Counter(each.column.number for _, each in statements_in(root) if isinstance(each, Store))
        self._originals: dict[int, Num] = {}  # what is stored in each column that is not worth its memory

    def remade(self, term: Term, args: Sequence[Num]) -> Num:
        new = super().remade(term, args)
        if isinstance(new, Lookup):
            return _without_table(new)
        entry = self._tabulator.looked_up(new) if isinstance(new, Term) else None
        return new if entry is None else entry

    def read(self, old: Read, index: Num, after: Sequence[Num]) -> Num:
        """A counter that placed the read after its loop may now be a constant, so the index takes that part."""
        loop = self.scope(old.op.scope)
        if loop.index is None:
            return super().read(old, index, after)
        if (original := self._originals.get(old.op.number)) is not None:
            place = ops.clamp(index, 0, loop.iterations - 1)
            return substituted(original, {loop.index.number: place}, lambda each: None if each.scope is loop else each)
        return super().read(old, index, [loop.index])

    def statement(self, old: Statement, guard: Num) -> Statement:
        new = super().statement(old, guard)
        if (
            isinstance(old, Store)
            and isinstance(new, Store)
            and self._stores[old.column.number] == 1
            and _is_worth_inlining(new)
        ):
            self._originals[old.column.number] = new.value
        return new

    def loop(self, old: Scope, guard: Num) -> None:
        carried_values = self.live.carried_values(old)
        steps = [(each, step) for each in carried_values if (step := step_of(each)) is not None]
        counters = {each.number: _Counter(self.of(each.initial), self.of(step)) for each, step in steps}
        iterations = self._iterations(old, counters)
        if not iterations:
            return super().loop(old, guard)
        loop, outside = self.scope(old), set(self.copies)
        loop.guard, index = guard, start_counting(loop, iterations)
        self.copies.update((number, counter.at(index)) for number, counter in counters.items())
        pairs = self.carry([each for each in carried_values if each.number not in counters])
        self.statements(old.statements, loop)
        self.close(loop, pairs, has_exports=True)
        for number in self.copies.keys() - outside:
            if is_inside(self.live.terms.get(number), old):
                del self.copies[number]
        self.copies.update((number, counter.at(iterations)) for number, counter in counters.items())
        self.copies.update((each.number, new.next) for each, new in pairs)

    def _iterations(self, loop: Scope, counters: dict[int, _Counter]) -> int:
        """How many come before the idle one, or else 0. A loop that would pass the limit is left to report that."""
        if not all(self._is_idle_at_the_end(each, loop) for each in loop.statements):
            return 0
        low, high = -1, MAX_ITEMS if loop.is_bounded else self._max_iterations
        if self._goes_on(loop, counters, high) is not False:
            return 0
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._goes_on(loop, counters, middle) is False else (middle, high)
        earlier = LoopCarried.starting(Scope(loop.stage, loop.parent), 0)
        earlier.bounds = (0, high - 1)
        return high if high and self._goes_on(loop, counters, earlier) is True else 0

    def _is_idle_at_the_end(self, statement: Statement, loop: Scope) -> bool:
        return set(map(id, conjuncts(loop.again))) <= set(map(id, conjuncts(statement.operands[0])))

    def _goes_on(self, loop: Scope, counters: dict[int, _Counter], iteration: Num) -> Num:
        def stand_in(term: Term) -> Num:
            if term.number in counters:
                return counters[term.number].at(iteration)
            return self.of(term) if not is_inside(term, loop) else None if isinstance(term.op, Op) else term

        return substituted(loop.again, {}, stand_in)


def _without_table(entry: Term) -> Num:
    """A table of evenly spaced integers, such as a `range` makes, is arithmetic on the index."""
    table, index = entry.op, entry.args[0]
    if entry.kind is not Kind.INT or len(table) < 2 or not index.is_surely_between(0, len(table) - 1):
        return entry
    first, step = int(table[0]), int(table[1] - table[0])
    is_even = table[-1] == first + step * (len(table) - 1) and (np.diff(table) == step).all()
    return step * index + first if is_even else entry


def _is_worth_inlining(store: Store) -> bool:
    """Whether it fills its column with items that are as cheap to make again, from their index, as to keep."""
    loop = store.column.scope
    if loop.guard is not True or store.guard is not True or store.index is not loop.index:
        return False
    parts: dict[int, Term] = {}
    for term in in_order([store.value], lambda each: each.number in parts or not is_inside(each, loop)):
        parts[term.number] = term
        is_load = isinstance(term, Coordinate | Lookup) or (isinstance(term, Read) and is_final(term))
        if term.scope is not loop or not (is_load or term is loop.index or _is_cheap(term)):
            return False
    return sum(term.kind is Kind.FLOAT and _is_cheap(term) for term in parts.values()) <= 1


def _is_cheap(term: Term) -> bool:
    return any(term.op is op for op in (ops.add, ops.sub, ops.mul))
