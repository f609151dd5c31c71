"""A query with its finite variables summed out, as a query."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ppc.compiler.static.effects import Effect
from ppc.compiler.summing.cases import wanted_terms
from ppc.compiler.summing.elimination import Eliminator
from ppc.compiler.summing.factoring import Factor, Factoring, Role, factored, without
from ppc.compiler.summing.fusion import fuse_loops
from ppc.compiler.summing.iterations import Iterations
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.printing import program_of, require_whole_windows
from ppc.compiler.summing.recovery import Recovery
from ppc.compiler.summing.summer import Construction, Observation, Summer, is_random, leave_call
from ppc.compiler.summing.tables import sites_of, table_of
from ppc.compiler.tracing.liveness import statements_in
from ppc.compiler.tracing.simplify import all_of, conjuncts
from ppc.compiler.tracing.terms import Check, Scope, Statement, Term, Weigh
from ppc.grammar import ir
from ppc.grammar.values import Value, seq
from ppc.runtime.coercion import too_large
from ppc.runtime.ops import Num


def rewritten(query: ir.Query, machine: Summer, outcome: Value, cannot_fail: bool) -> tuple[ir.Query, Factoring] | None:
    """None if no weight depends on a finite variable, so that there is nothing to gain."""
    _drop_idle_checks(machine, cannot_fail)
    require_whole_windows(machine.root, outcome)
    fuse_loops(machine, outcome)
    wanted = wanted_terms(outcome)
    factoring, _ = factored(machine, (), lambda _: None)
    summed = {
        scope: [_sound(each, cannot_fail) for each in plate.factors if _is_summed(scope, each.statement)]
        for scope, plate in factoring.plates.items()
    }
    if not any(factor.role is Role.WEIGHT for factors in summed.values() for factor in factors):
        return None
    for loop in factoring.plates:
        if is_random(loop.guard) and not loop.is_bounded and any(isinstance(each, Effect) for each in loop.statements):
            raise Obstacle("a loop that draws may end only in its own branch", sites=factoring.sources([loop.guard]))
    needed = factoring.reached(wanted)
    eliminator = Eliminator(factoring, summed)
    evidence = query.log_evidence
    for scope in factoring.plates:
        placed = [
            (at, each)
            for at, each in enumerate(scope.statements)
            if not _is_summed(scope, each) or isinstance(each, Effect)
        ]
        statements = [each for _, each in sorted([*placed, *eliminator.weights[scope]], key=lambda pair: pair[0])]
        constants = [each for each in statements if not scope.parent and _is_constant(each)]
        evidence += sum(each.log_weight for each in constants if isinstance(each, Weigh))
        scope.statements = list(_as_code(scope, [each for each in statements if each not in constants]))
    if needed:
        recovery = Recovery(factoring, needed, eliminator.steps)
        outcome = recovery.of(outcome)
    for scope in factoring.plates:
        scope.guard = _unconditional(scope.guard)
    machine.root.statements[:0] = machine.params
    return replace(query, body=program_of(machine, outcome, query.body), log_evidence=evidence), factoring


def _unconditional(guard: Num) -> Num:
    return all_of([each for each in conjuncts(guard) if not is_random(each)])


def _is_summed(scope: Scope, statement: Statement) -> bool:
    if isinstance(statement, Weigh | Check):
        numbers = statement.operands[: 1 + isinstance(statement, Weigh)]
        return is_random(seq([*numbers, *(loop.guard for loop in scope.outward())]))
    return isinstance(statement, Effect) and statement.result.is_random


def _is_constant(statement: Statement) -> bool:
    if not isinstance(statement, Weigh) or statement.guard is not True or isinstance(statement.log_weight, Term):
        return False
    return math.isfinite(statement.log_weight)


def _drop_idle_checks(machine: Summer, cannot_fail: bool) -> None:
    """A check of the data alone can be made now. Integers that draws decide are taken to stay exact in floats."""
    iterations = Iterations(machine.root)

    def is_idle(scope: Scope, check: Check) -> bool:
        if cannot_fail or (check.complaint is too_large and is_random(check.guard)):
            return True
        try:
            fails = iterations.holds(conjuncts(check.guard), scope).any()
        except Obstacle:
            return check.complaint is too_large
        if fails and check.complaint is too_large:
            raise Obstacle("its integers outgrow floats")
        return not fails

    for scope, statement in list(statements_in(machine.root)):
        if isinstance(statement, Check) and is_idle(scope, statement):
            scope.statements.remove(statement)


def _sound(factor: Factor, cannot_fail: bool) -> Factor:
    """A state in which the program surely fails would spoil the whole sum."""
    entries = factor.table.entries.ravel().tolist()
    is_bad = [not isinstance(each, Term) and not each < math.inf for each in entries]
    if not any(is_bad) or (factor.role is Role.CHECK and factor.path):
        return factor
    if not cannot_fail:
        raise Obstacle("it may fail in some states of its finite variables", sites=sites_of(factor.table.variables))
    cleaned = [-math.inf if bad else each for each, bad in zip(entries, is_bad, strict=True)]
    return replace(factor, table=table_of(factor.table.variables, cleaned))


def _as_code(scope: Scope, statements: Sequence[Statement]) -> Iterator[Statement]:
    """Weights and checks as calls. A distribution that is used where it is made needs no check of its own."""
    users = {
        each.dist: each
        for each in statements
        if isinstance(each, Observation) or (isinstance(each, Effect) and not each.result.is_random)
    }
    constructed = set()
    for each in statements:
        if isinstance(each, Construction) and each.dist in users:
            users[each.dist].is_needed = True  # type: ignore[union-attr]
        elif isinstance(each, Construction) and not is_random(each.dist):
            if each.dist not in constructed:
                yield leave_call(scope, each.path, each.site, each.dist.family.name, *each.dist.args)
            constructed.add(each.dist)
        elif isinstance(each, Observation):
            yield leave_call(scope, _path(each.guard, scope), each.site, "observe", each.dist, each.value)
        elif isinstance(each, Weigh | Check):
            weight = each.log_weight if isinstance(each, Weigh) else math.nan
            yield leave_call(scope, _path(each.guard, scope), each.site, "factor", weight)
        else:
            if isinstance(each, Effect) and not each.result.is_random:
                each.path = tuple(condition for condition in each.path if not is_random(condition))
            yield each


def _path(guard: Num, scope: Scope) -> tuple[Num, ...]:
    """The loop's own test comes first and whole, so that the call is printed inside it."""
    parts, again = conjuncts(guard), conjuncts(scope.again)
    return tuple(parts) if without(again, parts) else (scope.again, *without(parts, again))
