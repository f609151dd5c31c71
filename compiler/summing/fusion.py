"""Joins a loop that draws finite variables to the one that uses them, so that each iteration sums its own."""

from collections.abc import Callable, Sequence

from ppc.compiler.static.effects import Effect
from ppc.compiler.summing.iterations import Iterations
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.summer import Construction, Observation, Summer
from ppc.compiler.tracing.carrying import buffers_in
from ppc.compiler.tracing.liveness import Liveness, loops_in, statements_in
from ppc.compiler.tracing.rewriting import is_inside, reopened
from ppc.compiler.tracing.simplify import all_of, conjuncts
from ppc.compiler.tracing.terms import Check, Read, Scope, Statement, Store, Term, Weigh, in_order
from ppc.grammar.values import Value, seq
from ppc.runtime import shapes
from ppc.runtime.ops import Num


def fuse_loops(machine: Summer, outcome: Value) -> None:
    root = machine.root
    buffers = buffers_in(outcome)
    columns = [carried for each in buffers for carried in each.items.carried_values]
    outputs = [*shapes.leaves(outcome), *(each.log_prior for each in machine.summands.values())]
    for reader in [each for each in root.statements if isinstance(each, Scope)]:
        terms = list(Liveness(root, outputs, columns).terms.values())
        reads = [each for each in terms if isinstance(each, Read) and is_inside(each, reader)]
        for writer in dict.fromkeys(each.op.scope for each in reads if each.op.is_random):
            own = [each for each in reads if each.op.scope is writer]
            if writer.parent is root and writer is not reader and (values := _written(root, writer, reader, own)):
                _fuse(machine, writer, reader, values, terms)
                for buffer in (each for each in buffers if each.items.loop is writer):
                    buffer.items.loop = reader


def _written(root: Scope, writer: Scope, reader: Scope, reads: Sequence[Read]) -> dict[int, Num] | None:
    """What each read gives, if each iteration of the reader takes just what that iteration of the writer stored."""
    stores = [each for each in writer.statements if isinstance(each, Store)]
    by_column, iterations = {each.column.number: each for each in stores}, Iterations(root)
    is_nested = any(isinstance(each, Scope) for each in writer.statements)
    if is_nested or len(by_column) < len(stores) or writer.guard is not True or reader.guard is not True:
        return None
    try:
        if iterations.count(writer) != iterations.count(reader) or any(
            each.guard is not writer.again for each in stores
        ):
            return None
        for read in reads:
            wanted = (
                iterations.value(read.args[0], reader) if read.scope is reader and not read.args[0].is_random else None
            )
            if wanted is None or (wanted != iterations.value(by_column[read.op.number].index, writer))[:-1].any():
                return None
    except Obstacle:
        return None
    values = {read.number: by_column[read.op.number].value for read in reads}
    between = root.statements[root.statements.index(writer) + 1 : root.statements.index(reader) + 1]
    return None if _needs(between, writer, values) else values


def _needs(statements: Sequence[Statement], writer: Scope, replaced: dict[int, Num]) -> bool:
    """Whether they use anything else of the writer's, which would now come too late."""
    roots = [number for each in statements for number in each.operands]
    for loop in (each for each in statements if isinstance(each, Scope)):
        roots += [number for _, each in statements_in(loop) for number in each.operands]
        for scope in (loop, *loops_in(loop)):
            roots += [scope.again, *(number for carried in scope.carried_values for _, number in carried.inputs())]
    seen = set(replaced)
    for term in in_order(roots, lambda each: each.number in seen):
        seen.add(term.number)
        if term.scope is writer:
            return True
    return False


def _fuse(machine: Summer, writer: Scope, reader: Scope, values: dict[int, Num], terms: Sequence[Term]) -> None:
    replacements = {**values, writer.again.number: reader.again}

    def new(value: Value) -> Value:
        return shapes.map_leaves(value, lambda leaf: replacements.get(leaf.number, leaf))

    stored = [each.column for each in writer.statements if isinstance(each, Store)]
    for term in (*terms, *writer.carried_values, *stored):
        term.scope, term.args = reader if term.scope is writer else term.scope, [new(arg) for arg in term.args]
    machine.root.statements.remove(writer)
    reader.statements, reader.carried_values = (
        writer.statements + reader.statements,
        writer.carried_values + reader.carried_values,
    )
    for scope in (reader, *loops_in(reader)):
        for carried in scope.carried_values:
            carried.initial, carried.next = new(carried.initial), new(carried.next)
        with reopened(scope):
            for statement in scope.statements:
                _replace_in(statement, new)


def _replace_in(statement: Statement, new: Callable[[Value], Value]) -> None:
    if isinstance(statement, Effect | Construction):
        statement.path = tuple(map(new, statement.path))
    if isinstance(statement, Effect | Check):
        statement.values = list(new(seq(statement.values)))
    if isinstance(statement, Observation | Construction | Effect) and statement.dist:
        statement.dist = new(statement.dist)
    if isinstance(statement, Observation | Store):
        statement.value = new(statement.value)
    if isinstance(statement, Weigh):
        statement.log_weight = new(statement.log_weight)
    if isinstance(statement, Weigh | Check | Store | Scope):
        statement.guard = all_of(map(new, conjuncts(statement.guard)))
