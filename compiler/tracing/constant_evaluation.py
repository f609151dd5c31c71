"""Works out, while tracing, what the data alone decide: the keys that an iteration may meet, and how a loop ends."""

import math
from collections.abc import Sequence
from contextlib import suppress
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

import numpy as np

from ppc.compiler.tracing.carrying import Buffer
from ppc.compiler.tracing.liveness import statements_in
from ppc.compiler.tracing.reverse_loop import step_of
from ppc.compiler.tracing.simplify import conjuncts
from ppc.compiler.tracing.terms import Lookup, LoopCarried, Scope, Store, Term, as_kind, in_order
from ppc.grammar.values import Value
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import too_large
from ppc.runtime.ops import Kind, Num, Op, Special
from ppc.runtime.population import Array
from ppc.runtime.stages import Unsupported

_MAX_TERMS, _MAX_PRODUCT, _MAX_ITERATIONS = 200, 2**18, 2**24
_FIRST_ITERATIONS, _MAX_GUESSES = 256, 3


def is_plain(term: Term) -> bool:
    return isinstance(term, Lookup) or (isinstance(term.op, Op) and not isinstance(term.op, Special))


def constant_value(number: Num, known: dict[int, Array]) -> Array:
    """Its value in each of the cases that `known` has for some terms, by their numbers. That gains all computed."""

    def value(each: Num) -> Array:
        return known[each.number] if isinstance(each, Term) else np.asarray(each if type(each) is bool else float(each))

    with np.errstate(all="ignore"):
        for term in in_order([number], lambda each: each.number in known):
            if not is_plain(term):
                raise Unsupported
            args = list(map(value, term.args))
            if isinstance(term, Lookup):
                found = term.op[np.nan_to_num(args[0]).clip(0, len(term.op) - 1).astype(np.intp)]
            else:
                found = term.op.on_arrays(*args)
            known[term.number] = np.asarray(found, bool if term.kind is Kind.BOOL else float)
    return value(number)


class Possible(NamedTuple):
    """A value is the one of `values` that `code` names. They came from so many `rows`."""

    code: Num
    values: list[Value]
    rows: int
    is_data: bool  # rather than a draw with few outcomes, say


def possible(value: Value, facts: Sequence[Term]) -> Possible | None:
    """The constants that a value can be where the facts hold, in the order in which the data first have them."""
    leaves = list({leaf.number: leaf for leaf in shapes.leaves(value)}.values())
    if not leaves:
        return Possible(0, [value], 1, True)
    facts = [each for fact in facts for each in conjuncts(fact)]
    roots = _roots(leaves, facts)
    if not roots:
        return None
    grid = np.indices([len(span) for _, span in roots]).reshape(len(roots), -1)
    known = {root.number: row + float(span.start) for (root, span), row in zip(roots, grid, strict=True)}
    is_met = np.ones(grid.shape[1], bool)
    for fact in facts:
        with suppress(Unsupported):
            is_met &= constant_value(fact, known)
    if not is_met.any():
        return None
    columns = [constant_value(leaf, known)[is_met] for leaf in leaves]
    codes, firsts = _numbered(columns)
    table, index = np.zeros(len(is_met)), 0
    table[is_met] = codes
    counters = {
        fact.args[0].number for fact in facts if fact.op in (ops.lt, ops.le) and isinstance(fact.args[0], LoopCarried)
    }
    for root, span in roots:
        if isinstance(root, LoopCarried) and root.number in counters:
            ops.require(root >= span.start, too_large)
        index = (root - span.start) + index * len(span)
    samples = {leaf.number: column[firsts].tolist() for leaf, column in zip(leaves, columns, strict=True)}
    values = [
        shapes.map_leaves(value, lambda leaf, at=at: as_kind(leaf.kind, samples[leaf.number][at]))  # type: ignore[misc]
        for at in range(len(firsts))
    ]
    code = Lookup.of(Kind.INT, table, [index], (0, len(values) - 1)) if len(values) > 1 else 0
    return Possible(code, values, len(codes), all(_counts_iterations(root) for root, _ in roots))


def _counts_iterations(index: Term) -> bool:
    seen: set[int] = set()
    for term in in_order([index], lambda each: each.number in seen):
        if not is_plain(term) and not (isinstance(term, LoopCarried) and term.kind is Kind.INT and not term.is_random):
            return False
        seen.add(term.number)
    return True


def _numbered(columns: Sequence[Array]) -> tuple[Array, Array]:
    """A number for each row, the same for equal rows, and where each number first is."""
    codes = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        distinct, own = np.unique(column, return_inverse=True)
        _, firsts, codes = np.unique(codes * len(distinct) + own, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return np.argsort(order)[codes], firsts[order]


def _roots(leaves: Sequence[Term], facts: Sequence[Term]) -> list[tuple[Term, range]]:
    """Integers that decide the leaves, each with all the values that matter: as few and as early as can be found."""
    frontier = {leaf.number: leaf for leaf in leaves}
    waiting, best = [-number for number in frontier], list[tuple[Term, range]]()
    heapify(waiting)
    sizes: dict[int, float] = dict.fromkeys(frontier, math.inf)  # of the longest table that it indexes, if that is all
    for _ in range(_MAX_TERMS):
        spans = [(term, span) for term in frontier.values() if (span := _span(term, sizes[term.number], facts))]
        count = math.prod(len(span) for _, span in spans)
        is_one_table = len(frontier) == 1 and sizes[next(iter(frontier))] < math.inf
        is_better = not best or len(spans) == 1 or count <= math.prod(len(span) for _, span in best)
        if len(spans) == len(frontier) and (is_one_table or count <= _MAX_PRODUCT) and is_better:
            best = spans
        while waiting and not is_plain(frontier[-waiting[0]]):
            heappop(waiting)
        if not waiting:
            break
        term = frontier.pop(-heappop(waiting))
        for arg in (arg for arg in term.args if isinstance(arg, Term)):
            if arg.number not in frontier:
                heappush(waiting, -arg.number)
            frontier[arg.number] = arg
            sizes[arg.number] = max(sizes.get(arg.number, 0), len(term.op) if isinstance(term, Lookup) else math.inf)
    return best


def _span(term: Term, table_size: float, facts: Sequence[Term]) -> range | None:
    if term.kind is not Kind.INT:
        return None
    if table_size < math.inf:
        return range(int(table_size))
    low, high = term.bounds or (-math.inf, math.inf)
    if isinstance(term, LoopCarried) and type(term.initial) is int and low < -_MAX_PRODUCT:  # hoping that it counts up
        limits = [fact for fact in facts if fact.op in (ops.lt, ops.le) and fact.args[0] is term]
        ends = [fact.args[1] - (fact.op is ops.lt) for fact in limits if type(fact.args[1]) is int]
        low, high = term.initial, min(ends, default=math.inf)
    return range(int(low), int(high) + 1) if high - low < _MAX_PRODUCT else None


class ConstantLoop:
    """All the `iterations` of a closed loop, as far as the data decide them. It may raise `Unsupported`."""

    def __init__(self, loop: Scope) -> None:
        self._loop, self.iterations = loop, _FIRST_ITERATIONS
        self.known: dict[int, Array] = {}  # the courses of its carried values, by their numbers
        while (last := self._guess()) is None:
            self.iterations *= 4
            if self.iterations > _MAX_ITERATIONS:
                raise Unsupported
        self.iterations = last + 1
        self.known = {number: course[: self.iterations] for number, course in self.known.items()}

    def _guess(self) -> int | None:
        """Mend a guess at each carried value until every iteration leads to the next. Gives the last, if in sight."""
        self.known, unsure = {}, dict[int, tuple[LoopCarried, bool]]()
        for carried in (
            each for each in self._loop.carried_values if not each.is_random and type(each.initial) in (int, float)
        ):
            if type(step := step_of(carried)) is int:
                self.known[carried.number] = carried.initial + step * np.arange(float(self.iterations))
            elif not (is_running := _depends_on(carried.next, carried)) or carried.kind is Kind.INT:
                self.known[carried.number] = np.full(self.iterations, float(carried.initial))
                unsure[carried.number] = carried, is_running
        for attempt in count():
            found, is_right = dict(self.known), True
            goes_on = self._each_iteration(self._loop.again, found)
            last = self.iterations - 1 if goes_on.all() else int(goes_on.argmin())
            for carried, is_running in list(unsure.values()):
                course = found[carried.number]
                with suppress(Unsupported):
                    nexts = self._each_iteration(carried.next, found)[:-1]
                    if (nexts[:last] == course[1 : last + 1]).all():
                        continue
                    if attempt < _MAX_GUESSES:
                        nexts = course[0] + (nexts - course[:-1]).cumsum() if is_running else nexts
                        self.known[carried.number], is_right = np.append(course[0], nexts), False
                        continue
                del self.known[carried.number], unsure[carried.number]
                is_right = False
            if is_right:
                break
        return None if goes_on.all() else last

    def last(self, term: Term) -> Num:
        """An integer of the loop as a constant, if it can be."""
        if term.scope is self._loop and term.kind is Kind.INT:
            with suppress(Unsupported):
                return int(self._each_iteration(term, dict(self.known))[-1])
        return term

    def fill(self, buffer: Buffer, before: Sequence[Store]) -> None:
        """Tell a buffer of the loop about those of its columns that are constant."""
        size = int(self.known[buffer.size.number][-1]) if buffer.size.number in self.known else 0
        stores = [*before, *(each for _, each in statements_in(self._loop) if isinstance(each, Store))]
        for column in buffer.items.carried_values if size else ():
            entries = np.zeros(size)
            with suppress(Unsupported):
                for store in (each for each in stores if each.column is column):
                    holds, index, value = (self._each_iteration(each, dict(self.known)) for each in store.operands)
                    entries[index[holds].astype(np.intp)] = value[holds]
                buffer.constants[column.number] = entries

    def _each_iteration(self, number: Num, known: dict[int, Array]) -> Array:
        return np.broadcast_to(constant_value(number, known), self.iterations)


def _depends_on(number: Num, carried: LoopCarried) -> bool:
    seen: set[int] = set()
    seen.update(term.number for term in in_order([number], lambda each: each.number in seen))
    return carried.number in seen
