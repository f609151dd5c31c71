"""Which terms of a trace are needed, and which of them are used after their loop has ended."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from ppc.compiler.tracing.terms import LoopCarried, Read, Scope, Statement, Store, Term
from ppc.runtime.ops import Num


def statements_in(scope: Scope) -> Iterator[tuple[Scope, Statement]]:
    for statement in scope.statements:
        yield scope, statement
        if isinstance(statement, Scope):
            yield from statements_in(statement)


def loops_in(scope: Scope) -> list[Scope]:
    """At any depth, each before those inside it."""
    return [each for _, each in statements_in(scope) if isinstance(each, Scope)]


def loops_left(term: Term, user: Scope) -> list[Scope]:
    """The loops that end between a term and its use."""
    if term.scope is user or term.scope.depth == 0:
        return []
    around = list(user.outward())
    return [loop for loop in term.scope.outward() if loop not in around]


class Liveness:
    """Needed are the `outputs`, the `kept` buffer columns, and the operands of each statement that `counts`."""

    def __init__(
        self,
        root: Scope,
        outputs: Sequence[Num],
        kept: Sequence[LoopCarried] = (),
        counts: Callable[[Statement], bool] = lambda _: True,
    ) -> None:
        self.terms: dict[int, Term] = {}
        self.uses = Counter[int]()
        self.exports: defaultdict[Scope, dict[int, Term]] = defaultdict(dict)
        self.columns: dict[int, int] = {}  # the place in memory of each buffer column that is read
        self._stores: defaultdict[int, list[tuple[Scope, Num]]] = defaultdict(list)
        self._needed: list[tuple[Scope, Num]] = [(root, output) for output in outputs]
        for scope, statement in statements_in(root):
            if counts(statement):
                uses = self._stores[statement.column.number] if isinstance(statement, Store) else self._needed
                uses += [(scope, operand) for operand in statement.operands]
            if isinstance(statement, Scope):
                self._needed.append((statement, statement.again))
        for column in kept:
            self._keep(column)
        while self._needed:
            user, term = self._needed.pop()
            if isinstance(term, Term):
                self._use(user, term)

    def carried_values(self, loop: Scope) -> list[LoopCarried]:
        return [carried for carried in loop.carried_values if carried.number in self.terms]

    def _use(self, user: Scope, term: Term) -> None:
        self.uses[term.number] += 1
        for loop in loops_left(term, user):
            self.exports[loop][term.number] = term
        if term.number not in self.terms:
            self.terms[term.number] = term
            self._needed += term.inputs()
            if isinstance(term, Read):
                self._keep(term.op)

    def _keep(self, column: LoopCarried) -> None:
        self.columns.setdefault(column.number, len(self.columns))
        self._needed += self._stores.pop(column.number, ())
