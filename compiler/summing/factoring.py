"""A trace as factors over finite variables. Those of a loop form a plate, and stand for one set in each iteration."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import product
from typing import TypeVar

import numpy as np

from ppc.compiler.static.effects import Effect
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.summer import Summer, is_random
from ppc.compiler.summing.tables import StateTable, Variable, Variables, added, sites_of
from ppc.compiler.summing.tabulator import Tabulator, reached, sources
from ppc.compiler.tracing.liveness import statements_in
from ppc.compiler.tracing.rewriting import reopened
from ppc.compiler.tracing.simplify import all_of, conjuncts, made_by
from ppc.compiler.tracing.terms import Check, Scope, Statement, Store, Term, Weigh
from ppc.grammar import ir
from ppc.runtime import ops
from ppc.runtime.ops import Num
from ppc.runtime.population import Array

_MAX_WIDENINGS = 64
Found = TypeVar("Found")


class Role(Enum):
    PRIOR = "the chances of a draw"
    WEIGHT = "an observation"
    CHECK = "NaN where the program fails"


@dataclass(eq=False)
class Factor:
    """It counts where all of `path` holds, which no finite variable enters."""

    path: Sequence[Term]
    table: StateTable
    role: Role
    statement: Statement
    variable: Variable | None = None  # whose prior it is


@dataclass(eq=False)
class Plate:
    scope: Scope
    factors: list[Factor] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)


def without(conditions: Sequence[Num], known: Sequence[Num]) -> list[Num]:
    return [each for each in conditions if not any(each is other for other in known)]


def parted(guard: Num, scope: Scope) -> tuple[list[Num], Num]:
    """The conditions of a statement that no finite variable enters, and the others, with those of the loops around."""
    around = [each for loop in [*scope.outward()][::-1] for each in conjuncts(loop.guard) if is_random(each)]
    own = conjuncts(guard)
    return [each for each in own if not is_random(each)], all_of([*around, *filter(is_random, own)])


class Factoring:
    """The priors of draws that neither a weight nor one of `wanted` needs are left out, since they sum to one."""

    def __init__(self, machine: Summer, wanted: Sequence[Num], domains: dict[object, Array]) -> None:
        self.machine = machine
        self.plates = {machine.root: Plate(machine.root)}
        self.stores: defaultdict[int, list[tuple[Scope, Store]]] = defaultdict(list)
        roots = list(wanted)
        for scope, statement in statements_in(machine.root):
            if isinstance(statement, Store):
                self.stores[statement.column.number].append((scope, statement))
            elif isinstance(statement, Scope):
                self.plates[statement] = Plate(statement)
                roots.append(statement.guard)
            elif isinstance(statement, Weigh | Check):
                roots += statement.operands[: 1 + isinstance(statement, Weigh)]
        self.tabulator = Tabulator(
            machine, self.stores, domains, lambda each: self.plates[each.scope].variables.append(each)
        )
        self._needed = self.reached(roots)
        self.drawn: dict[int, Variable] = {}  # by the number of the draw's term

    def reached(self, roots: Sequence[Num]) -> dict[int, Term]:
        return reached(self.stores, roots)

    def sources(self, roots: Sequence[Num]) -> frozenset[ir.Node]:
        return sources(self.machine, self.stores, roots)

    def add_statements(self) -> None:
        for loop in self.plates:
            if is_random(loop.again):
                assert loop.site
                reason = f"a finite variable decides when the loop on line {loop.site.span.line} ends"
                raise Obstacle(reason, loops=[loop.site], sites=self.sources([loop.again]))
        for scope, statement in statements_in(self.machine.root):
            with reopened(scope):
                self.plates[scope].factors += self.factors(scope, statement)

    def factors(self, scope: Scope, statement: Statement) -> Iterator[Factor]:
        if isinstance(statement, Weigh):
            path, guard = parted(statement.guard, scope)
            yield from (Factor(path, each, Role.WEIGHT, statement) for each in self._split(statement.log_weight, guard))
        elif isinstance(statement, Check):
            path, guard = parted(statement.guard, scope)
            table = self._guarded(guard, math.nan, 0.0)
            if table.is_symbolic or table.entries.any():
                yield Factor(path, table, Role.CHECK, statement)
        elif isinstance(statement, Effect) and statement.result.number in self._needed:
            yield from self._prior(scope, statement)

    def _prior(self, scope: Scope, draw: Effect) -> Iterator[Factor]:
        result = draw.result
        if summand := self.machine.summands.get(result.number):
            path, guard = parted(all_of(draw.path), scope)
            [variable] = self.tabulator.table(result).variables
            self.drawn[result.number], first = variable, summand.finite.outcomes[0]
            is_first = ops.invert(result) if first is False else ops.eq(result, first)
            table = self._guarded(guard, summand.log_prior, ops.where(is_first, 0.0, -math.inf))
            table = table if variable in table.variables else added([table, variable.level])
            yield Factor(path, table, Role.PRIOR, draw, variable)

    def _guarded(self, guard: Num, then: Num, otherwise: Num) -> StateTable:
        if guard is True:
            return self.tabulator.table(ops.to_float(then))
        return self.tabulator.combined(ops.where, np.where, guard, ops.to_float(then), otherwise)

    def _split(self, log_weight: Num, guard: Num) -> list[StateTable]:
        """A sum that many variables enter, as a small table for each of its parts."""
        tables: defaultdict[Variables, list[StateTable]] = defaultdict(list)
        is_wide, waiting = self.tabulator.is_wide, [(log_weight, 1.0, guard)]
        opened: set[int] = set()  # a branch that many parts share is opened once, or the parts would double each time
        while waiting:
            number, factor, guard = waiting.pop()
            op, args = number.op if is_wide(number) else None, getattr(number, "args", [])
            self.tabulator.spend([])
            if op is ops.add or op is ops.sub:
                waiting += [(args[1], factor if op is ops.add else -factor, guard), (args[0], factor, guard)]
            elif op is ops.neg or op is ops.to_float:
                waiting.append((args[0], -factor if op is ops.neg else factor, guard))
            elif op is ops.select and (shared := _shared_addend(args[1], args[2])):
                base, yes, no = shared
                waiting += [(ops.where(args[0], yes, no), factor, guard), (base, factor, guard)]
            elif op is ops.select and number.number not in opened:
                opened.add(number.number)
                waiting += [(args[2], factor, guard & ops.invert(args[0])), (args[1], factor, guard & args[0])]
            elif (op is ops.mul or op is ops.div) and is_wide(args[0]) and not is_wide(args[1]):
                waiting.append((args[0], op(factor, args[1]), guard))
            elif op is ops.mul and is_wide(args[1]) and not is_wide(args[0]):
                waiting.append((args[1], factor * args[0], guard))
            elif guard is not False:
                table = self._guarded(guard, factor * number, 0.0)
                tables[table.variables].append(table)
        return list(map(added, tables.values()))


def _shared_addend(a: Num, b: Num) -> tuple[Num, Num, Num] | None:
    """A term that both numbers are, or add to, and what each adds."""

    def readings(number: Num) -> list[Sequence[Num]]:
        total, rest = made_by(ops.add, number), made_by(ops.sub, number)
        return [(number, 0), *([total, total[::-1]] if total else [(rest[0], -rest[1])] if rest else [])]

    pairs = product(readings(a), readings(b))
    return next(((x, yes, no) for (x, yes), (y, no) in pairs if x is y and isinstance(x, Term)), None)


def factored(
    machine: Summer,
    wanted: Sequence[Num],
    read: Callable[[Factoring], Found],
    count_iterations: Callable[[Scope], int] | None = None,
) -> tuple[Factoring, Found]:
    """The factors, and what `read` tabulates besides. It is all done again until the loops' states stop growing."""
    domains: dict[object, Array] = {}
    work = 0
    for _ in range(_MAX_WIDENINGS):
        factoring = Factoring(machine, wanted, domains)
        factoring.tabulator.work, factoring.tabulator.count_iterations = work, count_iterations
        factoring.add_statements()
        found = read(factoring)
        factoring.tabulator.finish()
        if not factoring.tabulator.has_grown:
            return factoring, found
        work = factoring.tabulator.work + 2**12 * sum(len(plate.factors) for plate in factoring.plates.values())
    growing = [
        each
        for plate in factoring.plates.values()
        for each in plate.variables
        if each.following and not any(each.values is values for values in domains.values())
    ]
    loops = [each.scope.site for each in growing]
    raise Obstacle("a loop's state takes ever more values", loops=loops, sites=sites_of(growing))


def watcher(machine: Summer, check: Callable[[StateTable], object]) -> Callable[[Weigh], None]:
    """Tabulates the first weights while they are traced."""
    factoring, seen = Factoring(machine, (), {}), 0

    def watch(statement: Weigh) -> None:
        nonlocal seen
        seen += 1
        for factor in factoring.factors(machine.root, statement) if seen <= 64 else ():
            check(factor.table)

    return watch
