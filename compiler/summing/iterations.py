"""Evaluates the terms that no draw enters, for all iterations of their loops at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppc.compiler.static.effects import Result
from ppc.compiler.summing.obstacles import NotClosed, Obstacle
from ppc.compiler.summing.summer import is_random
from ppc.compiler.summing.tables import StateTable, positions
from ppc.compiler.tracing.reverse_loop import step_of
from ppc.compiler.tracing.rewriting import is_inside
from ppc.compiler.tracing.simplify import conjuncts
from ppc.compiler.tracing.terms import Lookup, LoopCarried, Pick, Read, Row, Scope, Term, in_order
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Array, Indices

_MAX_ITERATIONS, _MAX_ENTRIES = 2**24, 2**27


class Runs(NamedTuple):
    """A loop's iterations, end to end: `counts` for each one of the scope around it. The last of each ends it."""

    counts: Indices
    starts: Indices
    owners: Indices  # the iteration of the scope around, for each of these

    @staticmethod
    def of(counts: Indices) -> "Runs":
        return Runs(counts, counts.cumsum() - counts, np.repeat(np.arange(len(counts)), counts))

    @property
    def lasts(self) -> Indices:
        return self.starts + self.counts - 1

    def shifted(self, first: Array, following: Array) -> Array:
        """What each iteration begins with."""
        shifted = np.roll(following, 1)
        shifted[self.starts] = first
        return shifted


class Iterations:
    """An array has an entry for each iteration of a scope. A loop that is skipped takes one idle iteration."""

    def __init__(self, root: Scope) -> None:
        self._runs = {root: Runs.of(np.ones(1, np.intp))}
        self._values: dict[Scope, dict[int, Array]] = {root: {}}

    def count(self, scope: Scope) -> int:
        return len(self.runs(scope).owners)

    def runs(self, loop: Scope) -> Runs:
        if loop not in self._runs:
            assert loop.parent
            is_entered = self.holds(conjuncts(loop.guard), loop.parent)
            guesses = np.where(is_entered, 4, 1)
            while True:
                runs = self._try(loop, guesses)
                goes_on = self.value(loop.again, loop) & is_entered[runs.owners]
                stops = np.minimum.reduceat(np.where(goes_on, len(goes_on), np.arange(len(goes_on))), runs.starts)
                is_open = stops == len(goes_on)
                guesses = np.where(is_open, 4 * guesses, stops - runs.starts + 1)
                if not is_open.any():
                    break
                if guesses.sum() > _MAX_ITERATIONS:
                    raise Obstacle(f"its loops take more than {_MAX_ITERATIONS // 4:,} iterations")
            self._try(loop, guesses)
        return self._runs[loop]

    def _try(self, loop: Scope, counts: Indices) -> Runs:
        for inner in [scope for scope in self._runs if loop in scope.outward()]:
            del self._runs[inner], self._values[inner]
        self._runs[loop], self._values[loop] = Runs.of(counts), {}
        return self._runs[loop]

    def holds(self, path: Sequence[Num], scope: Scope) -> Array:
        """Where the scope is not idle, and those of the conditions hold that no finite variable enters."""
        mask = np.ones(self.count(scope), bool)
        for condition in [*path, *(each for loop in scope.outward() for each in conjuncts(loop.guard))]:
            if not is_random(condition):
                mask &= self.value(condition, scope)
        return mask

    def seen(self, array: Array, home: Scope, user: Scope) -> Array:
        """An array over the iterations of `home`, as one over those of `user`."""
        around = list(user.outward())
        while home not in around:
            assert home.parent
            array, home = array[self.runs(home).lasts], home.parent
        for loop in reversed(around[: around.index(home)]):
            array = array[self.runs(loop).owners]
        return array

    def entries(self, table: StateTable, scope: Scope) -> Array:
        """With a first axis for the iterations, which has one entry if they are all alike."""
        if not table.is_symbolic:
            return table.entries[None]
        if table.entries.size * self.count(scope) > _MAX_ENTRIES:
            raise Obstacle(f"its tables have more than {_MAX_ENTRIES:,} entries")
        columns = [self.value(entry, scope) for entry in table.entries.ravel().tolist()]
        return np.stack(columns, 1, dtype=bool if table.kind is Kind.BOOL else float).reshape(-1, *table.entries.shape)

    def value(self, number: Num, scope: Scope) -> Array:
        if not isinstance(number, Term):
            return np.full(self.count(scope), number, bool if type(number) is bool else float)
        for term in in_order([number], self._is_known):
            self._values[term.scope][term.number] = self._computed(term)
        return self.seen(self._values[number.scope][number.number], number.scope, scope)

    def _is_known(self, term: Term) -> bool:
        self.runs(term.scope)
        return term.number in self._values[term.scope]

    def _computed(self, term: Term) -> Array:
        if isinstance(term, Result):
            raise NotClosed(term.op.site)
        if isinstance(term, Read):
            raise _must_unroll(term.op.scope)
        if isinstance(term, LoopCarried):
            return self._carried(term)
        return _applied(term, [self.value(arg, term.scope) for arg in _operands(term)])

    def _carried(self, carried: LoopCarried) -> Array:
        loop, runs = carried.scope, self.runs(carried.scope)
        assert loop.parent
        if (step := step_of(carried)) is not None:
            iterations = np.arange(len(runs.owners)) - runs.starts[runs.owners]
            return np.asarray(self.value(carried.initial, loop) + iterations * self.value(step, loop))
        carried_values, terms = _recurrence(carried)
        if not terms:
            return runs.shifted(self.value(carried.initial, loop.parent), self.value(carried.next, loop))
        terms = [term for term in terms if not isinstance(term, LoopCarried)]
        found = {each.number: self.value(each.initial, loop) for each in carried_values}
        found.update((term.number, np.empty(0)) for term in terms)
        inputs = [*(arg for term in terms for arg in _operands(term)), *(each.next for each in carried_values)]
        given = {_key(each): self.value(each, loop) for each in inputs if _key(each) not in found}
        given.update((each.number, found[each.number]) for each in carried_values)
        for iteration in range(runs.counts.max() - 1):
            rows = runs.starts[runs.counts > iteration + 1] + iteration
            now = {key: array[rows] for key, array in given.items()}
            for term in terms:
                now[term.number] = _applied(term, [now[_key(arg)] for arg in _operands(term)])
            for each in carried_values:
                given[each.number][rows + 1] = now[_key(each.next)]
        self._values[loop].update((each.number, found[each.number]) for each in carried_values)
        return found[carried.number]


def _key(number: Num) -> object:
    return number.number if isinstance(number, Term) else repr(number)


def _operands(term: Term) -> Sequence[Num]:
    return [term.args[1], *term.args[0].args] if isinstance(term, Pick) else () if isinstance(term, Row) else term.args


def _applied(term: Term, args: Sequence[Array]) -> Array:
    if isinstance(term, Row):
        return np.empty(0)
    if isinstance(term, Lookup):
        result = term.op[positions(args[0], len(term.op))]
    elif isinstance(term, Pick):
        result = np.take_along_axis(np.stack(args[1:]), positions(args[0], len(args) - 1)[None], 0)[0]
    else:
        result = term.op.on_arrays(*args)
    return np.asarray(result, bool if term.kind is Kind.BOOL else float)


def _recurrence(start: LoopCarried) -> tuple[list[LoopCarried], list[Term]]:
    """The carried values, counters aside, that this one needs, and the terms that those enter, inputs first."""
    loop, carried_values, seen = start.scope, [start], set[int]()
    recurrent: dict[int, Term] = {}
    for carried in carried_values:
        for term in in_order([carried.next], lambda each: each.number in seen or not is_inside(each, loop)):
            seen.add(term.number)
            if term.scope is not loop or isinstance(term, Read):
                raise _must_unroll(loop)
            if isinstance(term, Result):
                raise NotClosed(term.op.site)
            if isinstance(term, LoopCarried) and step_of(term) is None:
                recurrent[term.number] = term
                if term is not start:
                    carried_values.append(term)
            elif any(isinstance(arg, Term) and arg.number in recurrent for arg in term.args):
                recurrent[term.number] = term
    return carried_values, list(recurrent.values())


def _must_unroll(loop: Scope) -> Obstacle:
    assert loop.site
    return Obstacle(
        f"the loop on line {loop.site.span.line} cannot be evaluated for all iterations at once", loops=[loop.site]
    )
