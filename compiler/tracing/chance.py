"""Finds what in a trace depends on its draws, and takes that out if no weight needs it."""

from collections import defaultdict

from ppc.compiler.tracing.liveness import Liveness, loops_in, statements_in
from ppc.compiler.tracing.terms import Pause, Read, Scope, StandardDraw, Statement, Store, Term, Weigh


def remove_chance(root: Scope) -> tuple[StandardDraw, Weigh] | None:
    """Drop the statements that depend on a draw. If a weight does, change nothing, and give the two."""
    origins = _origins(root)
    for _, statement in statements_in(root):
        if isinstance(statement, Weigh) and statement in origins:
            return origins[statement], statement
    for scope in [root, *loops_in(root)]:
        scope.statements = [each for each in scope.statements if each not in origins and not isinstance(each, Pause)]
    return None


def _origins(root: Scope) -> dict[int | Statement, StandardDraw]:
    """A draw that each statement, or term by its number, depends on. All in a loop depends on the loop's iterations."""
    terms = Liveness(root, (), (), lambda each: not isinstance(each, Pause)).terms
    users: defaultdict[int | Statement, list[int | Statement]] = defaultdict(list)
    for term in terms.values():
        users[term.scope].append(term.number)
        for source in [*(each for _, each in term.inputs()), *[term.op] * isinstance(term, Read)]:
            if isinstance(source, Term):
                users[source.number].append(term.number)
    for scope, statement in statements_in(root):
        users[scope].append(statement)
        for source in [*statement.operands, *([statement.again] if isinstance(statement, Scope) else [])]:
            if isinstance(source, Term):
                users[source.number].append(statement)
        if isinstance(statement, Store):
            users[statement].append(statement.column.number)
    origins: dict[int | Statement, StandardDraw] = {}
    for draw in [terms[number] for number in sorted(terms)]:
        waiting: list[int | Statement] = [draw.number]
        while waiting and isinstance(draw, StandardDraw):
            if (reached := waiting.pop()) not in origins:
                origins[reached] = draw
                waiting += users[reached]
    return origins
