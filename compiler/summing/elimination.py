"""Sums finite variables out of a trace whose tables may hold terms. A loop stays a loop, and carries a message."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from ppc.compiler.factor_graphs.ordering import eliminate
from ppc.compiler.summing.factoring import Factor, Factoring, Role, without
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.summer import is_random
from ppc.compiler.summing.tables import StateTable, Variable, added, computed, mapped, sites_of, table_of, union
from ppc.compiler.tracing.rewriting import new_carried, reopened
from ppc.compiler.tracing.simplify import all_of, conjuncts
from ppc.compiler.tracing.terms import Scope, Statement, Term, Weigh
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op

LOG_SUM_EXP = Op("log-sum-exp", lambda *arrays: np.logaddexp.reduce(np.broadcast_arrays(*arrays)))


class Placed(NamedTuple):
    """A table whose entries can be computed after the statement at `position`."""

    position: float
    table: StateTable


class Step(NamedTuple):
    """`joint` is in proportion to the variable's chances, given the table's others."""

    variable: Variable
    joint: StateTable


@dataclass
class Passage:
    """The steps of an iteration that goes on, and of the last. `shadows` stand for the next one's variables."""

    loop: Scope
    shadows: dict[Variable, Variable]
    steps: dict[bool, list["Step | Passage"]] = field(default_factory=dict)


def log_sum(numbers: Sequence[Num]) -> Num:
    terms = [each for each in numbers if isinstance(each, Term)]
    with np.errstate(all="ignore"):
        constant = float(np.logaddexp.reduce([-math.inf, *(each for each in numbers if not isinstance(each, Term))]))
    parts = [*terms, constant] if constant != -math.inf or not terms else terms
    return parts[0] if len(parts) == 1 else LOG_SUM_EXP(*parts)


def _summed_over(joint: StateTable, variable: Variable) -> StateTable:
    axis, others = joint.variables.index(variable), tuple(each for each in joint.variables if each is not variable)
    if not joint.is_symbolic:
        return StateTable(others, np.asarray(np.logaddexp.reduce(joint.entries, axis)))
    return table_of(
        others, list(map(log_sum, np.moveaxis(joint.entries, axis, -1).reshape(-1, variable.size).tolist()))
    )


def _where_same(variable: Variable, positions: StateTable) -> StateTable:
    own = StateTable((variable,), np.arange(float(variable.size)), Kind.INT)
    if positions.is_symbolic:
        return mapped(lambda a, b: ops.where(ops.eq(a, b), 0.0, -math.inf), [positions, own])
    return computed(lambda a, b: np.where(a == b, 0.0, -math.inf), [positions, own])


def _copy(target: Variable, source: Variable) -> StateTable:
    return _where_same(target, StateTable((source,), np.arange(float(source.size)), Kind.INT))


def _is_in(variable: Variable, loop: Scope) -> bool:
    return loop in variable.scope.outward()


def _own_conditions(loop: Scope) -> list[Num]:
    return [each for each in conjuncts(loop.guard) if not is_random(each)]


class Eliminator:
    """It leaves `weights`: for each scope, statements to put after the positions given."""

    def __init__(self, factoring: Factoring, factors: dict[Scope, list[Factor]]) -> None:
        self.factoring, self.factors = factoring, factors
        self.weights: defaultdict[Scope, list[tuple[float, Weigh]]] = defaultdict(list)
        self._positions: dict[Statement, int] = {
            each: at for scope in factoring.plates for at, each in enumerate(scope.statements)
        }
        self._users: defaultdict[Variable, set[Scope]] = defaultdict(set)
        self._definitions: defaultdict[Scope, list[Placed]] = defaultdict(list)
        self._may_fail = any(each.role is Role.CHECK for part in factors.values() for each in part)
        self._survey()
        root = factoring.machine.root
        self.steps: list[Step | Passage] = []
        self._sum(root, True, [], (), self.steps)

    def _survey(self) -> None:
        plates = self.factoring.plates
        variables = sorted(
            (each for plate in plates.values() for each in plate.variables), key=lambda each: each.number
        )
        for scope, factors in self.factors.items():
            for variable in union(factor.table for factor in factors):
                self._users[variable].add(scope)
        starts: dict[Variable, float] = {}
        for variable in variables:
            if variable.writers:
                sites = [writer.scope.site for writer in variable.writers if writer.scope.parent]
                raise Obstacle("one loop draws finite variables for another", loops=sites, sites=variable.sites)
            if variable.initial and variable.following and variable.scope.parent:
                self._users[variable.initial].add(variable.scope.parent)
                self._users[variable.following].add(variable.scope)
                starts[variable.initial] = min(
                    starts.get(variable.initial, math.inf), self._positions[variable.scope] - 0.5
                )
        ready = {
            factor.variable: float(self._positions[factor.statement])
            for each in self.factors.values()
            for factor in each
        }
        for variable in variables:
            if table := variable.definition:
                scope, times = variable.scope, [starts.get(variable, math.inf) if table.is_symbolic else -1.0]
                for parent in table.variables:
                    self._users[parent].add(scope)
                    loops = [each for each in parent.scope.outward() if each.parent is scope]
                    if loops:
                        times.append(self._positions[loops[0]] + 0.5)
                    elif parent.scope is scope:
                        times.append(ready.get(parent, -1))
                ready[variable] = max(times)
                self.factoring.tabulator.spend([table, variable.level])
                with reopened(scope):
                    self._definitions[scope].append(Placed(max(times), _where_same(variable, table)))

    def _sum(
        self, scope: Scope, goes_on: bool, given: list[Placed], kept: Collection[Variable], steps: list[Step | Passage]
    ) -> list[StateTable]:
        """What is left of a scope's tables and the `given` ones, over the `kept` variables."""
        guard = True if not scope.parent else scope.again if goes_on else ops.invert(scope.again)
        waiting = [*given, *self._definitions[scope]]
        waiting += [each for factor in self.factors[scope] for each in self._placed(scope, goes_on, factor)]
        loops = [each for each in scope.statements if isinstance(each, Scope) and self._has_work(each)]
        for loop in loops:
            if scope.parent and without(conjuncts(scope.again), _own_conditions(loop)):
                raise self._blocked(loop, "runs in the last iteration of another")
            if not goes_on:
                waiting += [Placed(-1, each.idle) for each in self._exported(loop)]
                continue
            position = self._positions[loop]
            later = [each for each in waiting if each.position > position]
            needed = {*kept, *union(each.table for each in later)}
            for other in loops[loops.index(loop) + 1 :]:
                needed.update(self._outer(other), (each.initial for each in self._carried(other) if each.initial))
            waiting = (
                self._pass(loop, guard, [each for each in waiting if each.position < position], needed, steps) + later
            )
        return [each.table for each in self._eliminated(scope, guard, waiting, kept, steps)]

    def _placed(self, scope: Scope, goes_on: bool, factor: Factor) -> list[Placed]:
        path, again = list(factor.path), conjuncts(scope.again)
        is_in_iteration = not without(again, path)
        is_in_end = any(each is ops.invert(scope.again) for each in path)
        position, idle = (
            self._positions[factor.statement],
            factor.variable.idle if factor.variable else table_of((), [0.0]),
        )
        if scope.parent and (is_in_end if goes_on else is_in_iteration):
            return [Placed(position, idle)] if factor.variable else []
        settled = again if goes_on else [ops.invert(scope.again)]
        holds = all_of(without(path, settled))
        if holds is True:
            return [Placed(position, factor.table)]
        self.factoring.tabulator.spend([factor.table, table_of((), [holds], Kind.BOOL)])
        return [Placed(position, mapped(lambda a, b: a if a == b else ops.where(holds, a, b), [factor.table, idle]))]

    def _pass(
        self, loop: Scope, guard: Num, before: list[Placed], needed: set[Variable], steps: list[Step | Passage]
    ) -> list[Placed]:
        """Take the tables from before a loop through it."""
        scope, position = loop.parent, self._positions[loop]
        assert scope
        carried, outer = self._carried(loop), self._outer(loop)
        before += [Placed(position - 0.5, _copy(each, each.initial)) for each in carried if each.initial]
        before = self._eliminated(scope, guard, before, {*needed, *outer, *carried}, steps)
        joined = [each.table for each in before if any(variable in carried for variable in each.table.variables)]
        start = added([*joined, *(each.level for each in outer), table_of((), [0.0])], self._may_fail)
        self.factoring.tabulator.spend([start, table_of((), [loop.again], Kind.BOOL)], loop)
        around = [each for each in start.variables if each not in carried]
        exported = self._exported(loop)
        if (start.variables or exported) and len(_own_conditions(loop)) > len(conjuncts(guard)):
            raise self._blocked(loop, "is not always run")
        # Numbers order the axes of tables, and one table may have both a variable and its shadow.
        shadows = {each: Variable(each.number + 0.5, loop, each.values, each.kind, each.sites) for each in carried}
        passage = Passage(loop, shadows)
        steps.append(passage)
        with reopened(loop):
            message = self._carried_values(loop, start) if start.variables else []
            ties = [
                Placed(math.inf, _copy(passage.shadows[each], each.following)) for each in carried if each.following
            ]
            iteration = passage.steps[True] = []
            following = self._sum(loop, True, [*message, *ties], [*around, *passage.shadows.values()], iteration)
            end = passage.steps[False] = []
            left = self._sum(loop, False, message, [*around, *exported], end)
            if message:
                self._hand_on(loop, message[0].table, added(following, self._may_fail), passage.shadows)
        others = [each for each in before if not any(each.table is table for table in joined)]
        return [*others, *(Placed(position + 0.5, table) for table in left)]

    def _carried_values(self, loop: Scope, start: StateTable) -> list[Placed]:
        carried_values = [new_carried(loop, entry, Kind.FLOAT) for entry in start.numbers().entries.ravel().tolist()]
        for carried in carried_values:
            carried.name = "log-weight"
        return [Placed(-1, table_of(start.variables, carried_values))]

    def _hand_on(
        self, loop: Scope, message: StateTable, following: StateTable, shadows: dict[Variable, Variable]
    ) -> None:
        order = [shadows.get(each, each) for each in message.variables]
        axes = [following.variables.index(each) for each in order]
        entries, top = following.numbers().entries.transpose(axes).ravel().tolist(), 0.0
        if self._draws(loop):  # so that particles can be resampled on the way
            top = reduce(ops.maximum, entries)
            self.weights[loop].append((math.inf, Weigh(loop.again, top, loop.site or self.factoring.machine.site)))
        for carried, entry in zip(message.entries.ravel().tolist(), entries, strict=True):
            carried.next = entry - top

    def _eliminated(
        self, scope: Scope, guard: Num, placed: list[Placed], kept: Collection[Variable], steps: list[Step | Passage]
    ) -> list[Placed]:
        placed, variables = list(placed), union(each.table for each in placed)
        numbers = {each: at for at, each in enumerate(variables)}
        scopes = [np.array([[numbers[each] for each in table.variables]], np.intp) for _, table in placed]
        order = eliminate(
            [each.size for each in variables], scopes, [numbers[each] for each in kept if each in numbers]
        )
        if not order.is_complete:
            raise Obstacle("its finite variables are too closely tied", sites=sites_of(variables))
        for step in order.steps:
            times, tables = zip(*[placed[each] for each in step.inputs], strict=True)
            self.factoring.tabulator.spend(tables)
            steps.append(Step(variables[step.variable], joint := added(tables, self._may_fail)))
            placed.append(Placed(max(times), _summed_over(joint, variables[step.variable])))
        left = [placed[each] for each in order.left]
        for position, table in left:
            if not table.variables and (weight := table.entries.item()) != 0:
                site = getattr(scope.statements[int(min(position, len(scope.statements) - 1))], "site", None)
                self.weights[scope].append((position, Weigh(guard, weight, site or self.factoring.machine.site)))
        return [each for each in left if each.table.variables]

    def _has_work(self, loop: Scope) -> bool:
        return any(
            loop in scope.outward() and (plate.variables or self.factors[scope])
            for scope, plate in self.factoring.plates.items()
        )

    def _draws(self, loop: Scope) -> bool:
        results = [getattr(each, "result", None) for each in loop.statements]
        return any(each is not None and not each.is_random for each in results)

    def _carried(self, loop: Scope) -> list[Variable]:
        return [each for each in self.factoring.plates[loop].variables if each.initial]

    def _outer(self, loop: Scope) -> list[Variable]:
        return [
            each
            for each, users in self._users.items()
            if not _is_in(each, loop) and any(loop in user.outward() for user in users)
        ]

    def _exported(self, loop: Scope) -> list[Variable]:
        return [
            each
            for each, users in self._users.items()
            if _is_in(each, loop) and any(loop not in user.outward() for user in users)
        ]

    def _blocked(self, loop: Scope, why: str) -> Obstacle:
        assert loop.site
        inside = [each for each in self._users if _is_in(each, loop)]
        sites = sites_of([*inside, *self._outer(loop)])
        return Obstacle(f"the loop on line {loop.site.span.line} {why}", loops=[loop.site], sites=sites)
