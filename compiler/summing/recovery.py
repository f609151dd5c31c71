"""Draws summed-out variables again, from their posterior, when the outcome needs them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppc.compiler.static.effects import Effect, Result
from ppc.compiler.summing.elimination import Passage, Step, log_sum
from ppc.compiler.summing.factoring import Factoring
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.summer import ENTRY, is_random, leave_call
from ppc.compiler.summing.tables import StateTable, Variable, Variables
from ppc.compiler.tracing.liveness import loops_in, statements_in
from ppc.compiler.tracing.reverse_loop import ReverseLoop
from ppc.compiler.tracing.rewriting import is_inside, new_carried, reopened, substituted
from ppc.compiler.tracing.terms import LoopCarried, Read, Scope, Statement, Store, Term, in_order
from ppc.grammar.values import Value, seq, vector
from ppc.runtime import ops, shapes
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.discrete import LOPSIDED, discrete, flip
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Array

Positions = dict[Variable, Num]  # of each variable's value among its states
Seen = Callable[[Num], Num]  # a number of the first pass, where the draws are being made
_MAX_SELECTED, _MAX_LISTED = 4, 20_000


def _same(number: Num) -> Num:
    return number


class Recovery:
    """`needed` are the terms of the outcome that finite variables enter. Their code is made again, after the draws."""

    def __init__(self, factoring: Factoring, needed: Mapping[int, Term], steps: Sequence[Step | Passage]) -> None:
        self.factoring, self.machine, self.needed = factoring, factoring.machine, needed
        self.columns = {term.op.number for term in needed.values() if isinstance(term, Read) and term.op.is_random}
        self._made: dict[int, Num] = {}
        self._values: dict[Variable, Num] = {}
        self._copies: dict[Scope, tuple[Scope, Seen]] = {}
        self._positions: Positions = {}
        self._numbers_listed = 0
        self._carried_values: list[tuple[LoopCarried, LoopCarried]] = []
        root = self.machine.root
        later = _after_the_draws(root.statements, steps, self._is_needed)
        root.statements = root.statements[: len(root.statements) - len(later)]
        self._rework(root, {True: [each for each in steps if not _is_among(each, later)]})
        earlier, root.statements = root.statements, later
        self._rework(root, {True: [each for each in steps if _is_among(each, later)]})
        root.statements[:0] = earlier

    def of(self, value: Value) -> Value:
        return shapes.map_leaves(value, lambda leaf: substituted(leaf, self._made, self._stand_in))

    def _stand_in(self, term: Term) -> Num:
        target, _ = self._copies.get(term.scope, (term.scope, _same))
        if not term.is_random:
            loops = [loop for loop in self._copies if is_inside(term, loop)]
            return self._copies[loops[0]][1](term) if loops else term
        if isinstance(term, LoopCarried):
            carried = new_carried(target, 0, term.kind)
            carried.name = term.name
            self._carried_values.append((term, carried))
            return carried
        table = self.factoring.tabulator.known(term)
        if table and term.args and term.scope is self.machine.root and self._is_worth_listing(term, table):
            return self._listed(table.variables, table.numbers().entries, self._positions, term.kind)
        return None

    def _is_worth_listing(self, term: Term, table: StateTable) -> bool:
        """Whether a table says it more briefly than the code does."""
        if table.is_symbolic or any(each not in self._positions for each in table.variables):
            return False
        return len(self.factoring.reached([term])) > 8 + table.entries.size // 2

    # The second pass.

    def _rework(self, scope: Scope, steps: dict[bool, list[Step | Passage]]) -> None:
        """The steps' variables are drawn at the end of the scope, and what needs them moves behind that."""
        statements, is_drawn_here = (
            scope.statements,
            any(_needs_order(each) for part in steps.values() for each in part),
        )
        passages = {each.loop: each for part in steps.values() for each in part if isinstance(each, Passage)}
        moved = [each for each in statements if is_drawn_here and self._is_needed(each)]
        scope.statements = []
        for statement in statements:
            if isinstance(statement, Scope) and not is_drawn_here and self._is_needed(statement):
                with reopened(statement):
                    self._rework(statement, passages[statement].steps if statement in passages else {})
                scope.statements.append(statement)
            elif isinstance(statement, Scope) or not _is_moved(statement):
                scope.statements.append(statement)
            elif not is_drawn_here:
                self._replay(scope, statement)
        reverses: dict[Scope, ReverseLoop] = {}
        if is_drawn_here:
            self._draw_both(scope, scope, steps, self._positions, _same, reverses)
        for statement in moved:
            if isinstance(statement, Scope):
                self._copy(statement, reverses)
            else:
                self._replay(scope, statement)
        for loop in (each for each in moved if isinstance(each, Scope)):
            loop.statements = [each for each in loop.statements if not _is_moved(each)]
        if scope.parent:
            self._finish(scope)

    def _is_needed(self, statement: Statement) -> bool:
        if isinstance(statement, Scope):
            inner = [each for _, each in statements_in(statement)]
            loops = [statement, *loops_in(statement)]
            return any(carried.number in self.needed for loop in loops for carried in loop.carried_values) or any(
                self._is_needed(each) for each in inner if not isinstance(each, Scope)
            )
        if isinstance(statement, Store):
            return statement.column.number in self.columns
        return isinstance(statement, Effect) and statement.result.number in self.needed

    def _replay(self, target: Scope, statement: Statement) -> None:
        if not self._is_needed(statement):
            return
        if isinstance(statement, Store):
            guard, index, value = self.of(seq(statement.operands))
            target.statements.append(Store(guard, statement.column, index, value))
            return
        assert isinstance(statement, Effect)
        old = statement.result
        if variable := self.factoring.drawn.get(old.number):
            self._made[old.number] = self._copies.get(old.scope, (None, _same))[1](self._values[variable])
            return
        around = [loop.guard for loop in old.scope.outward() if is_random(loop.guard)]
        path = [each for each in self.of(seq([*statement.path, *around])) if each is not True]
        effect = replace(statement, path=path, values=list(self.of(seq(statement.values))))
        effect.result = self._made[old.number] = Result(target, old.kind, effect, bounds=old.bounds)
        effect.result.name = old.name
        target.statements.append(effect)

    def _finish(self, loop: Scope) -> None:
        """Make what is needed of a loop while it is still open, also what only later code uses."""
        self.of(seq(term for term in self.needed.values() if term.scope is loop))
        while found := [pair for pair in self._carried_values if pair[0].scope is loop]:
            self._carried_values = [pair for pair in self._carried_values if pair[0].scope is not loop]
            for old, new in found:
                new.initial, new.next = self.of(old.initial), self.of(old.next)

    def _copy(self, loop: Scope, reverses: dict[Scope, ReverseLoop]) -> None:
        """The loop once more, as the reverse of its reverse."""
        if any(isinstance(each, Scope) and self._is_needed(each) for each in loop.statements):
            raise self._too_deep(loop)
        statements = list(loop.statements)
        if loop not in reverses:
            self._reverse(Passage(loop, {}), self._positions, reverses)
        backward = reverses[loop]
        forward = ReverseLoop(backward.loop, self.machine.root)

        def seen(number: Num) -> Num:
            with reopened(backward.loop):
                number = backward.of(number) if is_inside(number, loop) else number
            return forward.of(number)

        self._copies[loop] = (forward.loop, seen)
        for statement in statements:
            self._replay(forward.loop, statement)
        self._finish(loop)
        forward.close()
        del self._copies[loop]

    def _too_deep(self, loop: Scope) -> Obstacle:
        sites = self.factoring.sources(list(self.needed.values()))
        return Obstacle("it returns finite variables from nested loops", loops=[loop.site], sites=sites)

    # Drawing, last step first.

    def _draw_both(
        self,
        scope: Scope,
        target: Scope,
        steps: dict[bool, list[Step | Passage]],
        positions: Positions,
        seen: Seen,
        reverses: dict[Scope, ReverseLoop],
        last: Positions | None = None,
    ) -> None:
        """For an iteration that goes on, and for the last one unless that has been done."""
        again = seen(scope.again) if scope.parent else True
        iteration, end = dict(positions), dict(positions if last is None else last)
        self._draw(target, [again] if scope.parent else [], steps.get(True, ()), iteration, seen, reverses)
        if last is None:
            self._draw(target, [ops.invert(again)], steps.get(False, ()), end, seen, reverses)
        for variable in [each for each in iteration if each.scope is scope]:
            other = end.get(variable, 0)
            is_idle = not variable.initial and not isinstance(other, Term) and other == 0
            position = (
                iteration[variable]
                if is_idle and isinstance(iteration[variable], Result)
                else ops.where(again, iteration[variable], other)
            )
            positions[variable], self._values[variable] = position, _value_at(variable, position)

    def _draw(
        self,
        target: Scope,
        path: Sequence[Num],
        steps: Sequence[Step | Passage],
        positions: Positions,
        seen: Seen,
        reverses: dict[Scope, ReverseLoop],
    ) -> None:
        for step in reversed(steps):
            if isinstance(step, Step):
                positions[step.variable] = self._drawn(target, path, step, positions, seen)
            elif target is self.machine.root and (step.shadows or self._is_needed(step.loop)):
                self._reverse(step, positions, reverses)
            elif step.shadows or self._is_needed(step.loop):
                raise self._too_deep(step.loop)

    def _reverse(self, passage: Passage, positions: Positions, reverses: dict[Scope, ReverseLoop]) -> None:
        loop, root, last = passage.loop, self.machine.root, dict(positions)
        self._draw(root, (), passage.steps.get(False, ()), last, _same, reverses)
        reverse = reverses[loop] = ReverseLoop(loop, root)
        carried_values = {variable: reverse.carried(0) for variable in passage.shadows}
        iteration = {
            **positions,
            **{passage.shadows[variable]: carried for variable, carried in carried_values.items()},
        }
        self._draw_both(loop, reverse.loop, passage.steps, iteration, reverse.of, reverses, last)
        for variable, carried in carried_values.items():
            carried.name, carried.next = f"next-{variable.name or 'state'}", iteration[variable]
            positions[variable] = iteration[variable]
        reverse.close()

    def _drawn(self, target: Scope, path: Sequence[Num], step: Step, positions: Positions, seen: Seen) -> Num:
        variable, joint = step
        given = tuple(each for each in joint.variables if each is not variable)
        rows = np.moveaxis(joint.entries, joint.variables.index(variable), -1)
        is_possible = np.array([each != -math.inf for each in rows.ravel().tolist()]).reshape(rows.shape)
        if is_possible.sum(-1).max() <= 1:
            return self._listed(given, np.asarray(is_possible.argmax(-1)).astype(object), positions, Kind.INT)
        is_coin = variable.kind is Kind.BOOL and (joint.is_symbolic or not _is_lopsided(rows))
        if joint.is_symbolic:
            rows = np.fromiter(map(seen, rows.ravel().tolist()), object, rows.size).reshape(rows.shape)
            logs = [self._listed(given, rows[..., at], positions, Kind.FLOAT) for at in range(variable.size)]
            chances: Value = vector([ops.exp(each - log_sum(logs)) for each in logs])
            chances = chances.at(1) if is_coin else chances
        else:
            shares = np.nan_to_num(np.exp(rows - np.logaddexp.reduce(rows, -1, keepdims=True)), nan=1 / variable.size)
            entries = np.asarray(shares[..., 1] if is_coin else shares).astype(object)
            chances = self._listed(given, entries, positions, Kind.FLOAT if is_coin else Kind.ANY)
        site = min(variable.sites, key=lambda each: each.span.start, default=self.machine.site)
        dist, kind = (Dist(flip, [chances]), Kind.BOOL) if is_coin else (Dist(discrete, [chances]), Kind.INT)
        effect = leave_call(target, path, site, "sample", dist, kind=kind)
        effect.result.name, effect.result.bounds = variable.name, None if is_coin else (0, variable.size - 1)
        target.statements.append(effect)
        return ops.where(effect.result, 1, 0) if is_coin else effect.result

    def _listed(self, variables: Variables, entries: Array, positions: Positions, kind: Kind) -> Value:
        """The entry at the variables' positions. With one more axis than that, it is a vector."""
        at = [positions[each] for each in variables]
        entries = np.asarray(entries[(*(slice(None) if isinstance(each, Term) else each for each in at), ...)], object)
        self._numbers_listed += entries.size
        if self._numbers_listed > _MAX_LISTED:
            raise Obstacle(f"its posterior would take more than {_MAX_LISTED:,} numbers to print")
        return _looked_up(entries, [each for each in at if isinstance(each, Term)], kind)


def _is_lopsided(log_weights: Array) -> bool:
    """Whether the chance of true is ever so near to 1 that a `flip` would lose that of false."""
    odds = np.exp(log_weights[..., 0] - log_weights[..., 1])
    return bool(((odds > 0) & (odds < LOPSIDED)).any())


def _after_the_draws(
    statements: list[Statement], steps: Sequence[Step | Passage], is_needed: Callable[[Statement], bool]
) -> list[Statement]:
    """Those from the first needed loop on, if the variables outside loops can be drawn before it.

    The loops then draw their own variables as they go, and need not be run again.
    """
    first = next((at for at, each in enumerate(statements) if isinstance(each, Scope) and is_needed(each)), None)
    if first is None or any(isinstance(each, Passage) and each.shadows for each in steps):
        return []
    later, seen = statements[first:], set[int]()
    results = {each.result.number for each in later if isinstance(each, Effect)}
    chances = [entry for each in steps if isinstance(each, Step) for entry in each.joint.entries.ravel().tolist()]
    for term in in_order(chances, lambda each: each.number in seen):
        seen.add(term.number)
        if term.number in results or term.scope.parent or isinstance(term, Read):
            return []
    return later


def _is_among(step: Step | Passage, statements: Sequence[Statement]) -> bool:
    return isinstance(step, Passage) and step.loop in statements


def _needs_order(step: Step | Passage) -> bool:
    return isinstance(step, Step) or bool(step.shadows)


def _is_moved(statement: Statement) -> bool:
    if isinstance(statement, Store):
        return statement.column.is_random
    return isinstance(statement, Effect) and statement.result.is_random


def _nested(entries: Value) -> Value:
    return vector(map(_nested, entries)) if isinstance(entries, list) else entries


def _looked_up(entries: Array, indices: Sequence[Term], kind: Kind) -> Value:
    if not indices:
        return _nested(entries.tolist())
    flat = entries.ravel().tolist()
    if kind is not Kind.ANY and all(each == flat[0] for each in flat):
        return flat[0]
    if kind is Kind.INT and len(indices) == 1 and flat == list(range(flat[0], flat[0] + len(flat))):
        return indices[0] + flat[0]
    if kind is Kind.ANY or (entries.size > _MAX_SELECTED and not any(isinstance(each, Term) for each in flat)):
        found = _nested(entries.tolist())
        for index in indices:
            found = Term.of(kind if index is indices[-1] else Kind.ANY, ENTRY, [found, index])
        return found
    options = [_looked_up(np.asarray(entries[at, ...]), indices[1:], kind) for at in range(len(entries))]
    if len(options) > _MAX_SELECTED:
        return indices[0].pick(vector(options))
    chosen = options[0]
    for at, option in enumerate(options[1:], 1):
        chosen = ops.where(ops.eq(indices[0], at), option, chosen)
    return chosen


def _value_at(variable: Variable, position: Num) -> Num:
    values = variable.table.numbers().entries
    return _looked_up(values, [position], variable.kind) if isinstance(position, Term) else values[position]
