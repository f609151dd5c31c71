"""Which parts of a trace a derivative passes through, and in what order they run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ppc.compiler.tracing.derivatives import STEPS
from ppc.compiler.tracing.liveness import loops_left, statements_in
from ppc.compiler.tracing.terms import Coordinate, LoopCarried, Read, Scope, Statement, Store, Term, Weigh, in_order
from ppc.runtime.ops import Kind, Num, Op

Use = tuple[Scope, Num]


class Activity:
    """A term is active if it varies smoothly with an input, and a weight varies smoothly with it.

    `steps` lists each scope's active terms and statements in the order of a kernel. `exports` are the active terms
    that are used after a loop. `entangled` loops hand something active to a later iteration, or to what follows them.
    """

    def __init__(self, root: Scope, inputs: Sequence[Term]) -> None:
        self._inputs = {term.number for term in inputs}
        self._stored: defaultdict[int, list[Use]] = defaultdict(list)
        weights: list[Use] = []
        for scope, statement in statements_in(root):
            if isinstance(statement, Store):
                self._stored[statement.column.number].append((scope, statement.value))
            elif isinstance(statement, Weigh):
                weights.append((scope, statement.log_weight))
        self._active = self._find_active(weights)
        self.exports: defaultdict[Scope, dict[int, Term]] = defaultdict(dict)
        self.entangled: set[Scope] = set()
        for scope, term in (*weights, *(use for user in self._active.values() for use in self._sources(user))):
            for loop in loops_left(term, scope) if self.is_active(term) else ():
                self.exports[loop][term.number] = term
                self.entangled.add(loop)
        for term in self._active.values():
            if isinstance(term, LoopCarried):
                self.entangled.add(term.scope)
            elif isinstance(term, Read):
                self.entangled.update(loops_left(term.op, term.scope))
        self.steps: defaultdict[Scope, list[Term | Statement]] = defaultdict(list)
        self._placed: set[int] = set()
        self._schedule(root)

    def is_active(self, number: Num) -> bool:
        return isinstance(number, Term) and number.number in self._active

    def _sources(self, term: Term) -> list[Use]:
        """A read comes from its column, and a column from all that is stored in it."""
        if term.number in self._inputs or (isinstance(term.op, Op) and term.op in STEPS):
            return []
        if isinstance(term, Read):
            return [(term.op.scope, term.op)]
        return self._stored.get(term.number) or term.inputs()

    def _find_active(self, weights: Sequence[Use]) -> dict[int, Term]:
        users: defaultdict[int, list[Term]] = defaultdict(list)
        useful: dict[int, Term] = {}
        waiting = [weight for _, weight in weights]
        while waiting:
            term = waiting.pop()
            if isinstance(term, Term) and term.kind is Kind.FLOAT and term.number not in useful:
                useful[term.number] = term
                for _, source in self._sources(term):
                    if isinstance(source, Term):
                        users[source.number].append(term)
                        waiting.append(source)
        active: dict[int, Term] = {}
        waiting = [term for term in useful.values() if type(term) is Coordinate or term.number in self._inputs]
        while waiting:
            term = waiting.pop()
            if term.number not in active:
                active[term.number] = term
                waiting += users[term.number]
        return active

    def _schedule(self, scope: Scope) -> None:
        for statement in scope.statements:
            if isinstance(statement, Weigh) and self.is_active(statement.log_weight):
                self._place([statement.log_weight])
            elif isinstance(statement, Store) and self.is_active(statement.column):
                self._place([statement.value])
            elif isinstance(statement, Scope):
                carried_values = list(filter(self.is_active, statement.carried_values))
                self._place(carried.initial for carried in carried_values)
                self._schedule(statement)
                self._place([*self.exports[statement].values(), *(carried.next for carried in carried_values)])
                if not self.steps[statement]:
                    continue
            else:
                continue
            self.steps[scope].append(statement)

    def _place(self, numbers: Iterable[Num]) -> None:
        for term in in_order(numbers, lambda term: term.number in self._placed or not self.is_active(term)):
            self._placed.add(term.number)
            self.steps[term.scope].append(term)
