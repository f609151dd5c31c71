"""What lowering must know of a trace: what differs between particles, and where to resample."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from ppc.compiler.native.arms import expensive_arms
from ppc.compiler.tracing.liveness import Liveness, loops_left, statements_in
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import (
    Add,
    Coordinate,
    LoopCarried,
    Pause,
    Pick,
    Product,
    Read,
    Row,
    Scope,
    StandardDraw,
    Store,
    Term,
    Weigh,
)
from ppc.runtime import ops
from ppc.runtime.distributions.special import normal_below, normal_quantile
from ppc.runtime.ops import Num

# What a term costs a particle, in additions.
_COSTS = {
    "uniform": 3, "normal": 8, ops.div: 3, ops.sqrt: 4, ops.exp: 10, ops.log: 8, ops.log1p: 9, ops.lgamma: 35,
    ops.power: 25, ops.erf: 30, normal_below: 25, normal_quantile: 50, ops.sin: 14, ops.cos: 14, ops.tanh: 18,
    ops.expm1: 14, ops.atan: 20,
}  # fmt: skip
WORK_PER_TERM = 0.12  # what an addition costs a particle, in nominal nanoseconds
_COST_OF_PAUSE, _COST_OF_LIBRARY_CALL = 20, 100


def _cost(term: Term) -> int:
    if isinstance(term, Product):
        return int(term.op.shape[1])  # with its reverse
    if not isinstance(term, StandardDraw) and not isinstance(term.op, ops.Op):
        return 1
    is_call = term.op in ops.C_FUNCTIONS or isinstance(term.op, ops.Special)
    return _COSTS.get(term.op, _COST_OF_LIBRARY_CALL if is_call else 1)


class Analysis:
    """With `last_draw`, the number of the trace's last draw, the kernel resamples."""

    def __init__(self, root: Scope, outputs: Sequence[Num], kept: Sequence[LoopCarried], last_draw: int | None) -> None:
        self.root = root
        self.pauses: set[Pause] = set()
        self.outer: set[Scope] = {root}  # scopes that run outside the loop over particles
        self._varying: set[int] = set()
        self.live = Liveness(root, outputs, kept, lambda each: last_draw is not None or not isinstance(each, Pause))
        self._find_varying(shares_columns=last_draw is None)
        if last_draw is not None:
            self._choose_pauses(root, False, last_draw)
            self.live = Liveness(root, outputs, kept, lambda each: each in self.pauses or not isinstance(each, Pause))
            self._choose_outer_loops()
        self.sizes = Counter({scope: _COST_OF_PAUSE for scope, each in statements_in(root) if each in self.pauses})
        for term in self.live.terms.values():
            self.sizes[term.scope] += self._cost(term)

    def _cost(self, term: Term) -> int:
        return _cost(term) if term.number in self._varying and term.number not in self.coins else 0

    @property
    def function_calls(self) -> int:
        terms = self.live.terms.values()
        return sum(isinstance(term.op, ops.Op) and self._cost(term) >= _COSTS[ops.log] for term in terms)

    @cached_property
    def arms(self) -> dict[tuple[int, int], list[Term]]:
        return expensive_arms(self.live, self._cost)

    @cached_property
    def coins(self) -> set[int]:
        """The uniform draws that are only compared with a half, so that one bit will do for each."""
        tests = (made_by(ops.lt, term) for term in self.live.terms.values())
        halved = (parts[0] for parts in tests if parts and isinstance(parts[0], StandardDraw) and parts[1] == 0.5)
        return {draw.number for draw in halved if draw.op == "uniform" and self.live.uses[draw.number] == 1}

    def varies(self, number: Num, seen_from: Scope) -> bool:
        if not isinstance(number, Term):
            return False
        return number.number in self._varying or not all(map(self.is_together, loops_left(number, seen_from)))

    def is_together(self, loop: Scope) -> bool:
        assert loop.parent
        return not self.varies(loop.guard, loop.parent) and not self.varies(loop.again, loop)

    @cached_property
    def weighs_apart(self) -> bool:
        """Whether some particles can be weighed without the others."""
        return any(
            self._is_apart(scope, [each.guard]) for scope, each in statements_in(self.root) if isinstance(each, Weigh)
        )

    def _find_varying(self, shares_columns: bool) -> None:
        """Terms are numbered after their operands, so only loops need more than one pass."""
        terms, before = sorted(self.live.terms.values(), key=lambda term: term.number), -1
        writes = [(scope, each) for scope, each in statements_in(self.root) if isinstance(each, Store | Add)]
        while len(self._varying) > before:
            before = len(self._varying)
            for term in terms:
                if isinstance(term, Read) and shares_columns:
                    is_own = term.op.number in self._varying
                else:
                    is_own = isinstance(term, StandardDraw | Coordinate | Row | Pick | Product | Read)
                if is_own or any(self.varies(arg, at) for at, arg in term.inputs()):
                    self._varying.add(term.number)
            for scope, write in writes:
                column = write.column if isinstance(write, Store) else write.target
                if column is not None and (isinstance(write, Add) or self._is_apart(scope, write.operands)):
                    self._varying.add(column.number)

    def _is_apart(self, scope: Scope, numbers: Sequence[Num]) -> bool:
        """Whether particles can differ in these numbers, or in how often they come to them."""
        loops = (loop for loop in scope.outward() if loop.parent)
        return any(self.varies(number, scope) for number in numbers) or not all(map(self.is_together, loops))

    def _choose_pauses(self, scope: Scope, is_uneven: bool, last_draw: int) -> None:
        """Resample where all particles are together, weights have changed, and a draw is still to come."""
        for statement in scope.statements:
            if isinstance(statement, Weigh):
                is_uneven = True
            elif isinstance(statement, Scope) and any(
                isinstance(inner, Weigh) for _, inner in statements_in(statement)
            ):
                is_uneven = True
                if self.is_together(statement):
                    self._choose_pauses(statement, True, last_draw)
            elif isinstance(statement, Pause) and is_uneven and last_draw > statement.number:
                is_due = statement.fork is None or self.varies(statement.fork, scope)
                if is_due and not self.varies(statement.guard, scope):
                    self.pauses.add(statement)
                    is_uneven = False

    def _choose_outer_loops(self) -> None:
        """A loop is outer if it resamples, or if outer code may need a result that all particles share."""
        for scope, loop in statements_in(self.root) if self.pauses else ():
            if isinstance(loop, Scope) and scope in self.outer and self.is_together(loop):
                has_pause = any(inner in self.pauses for _, inner in statements_in(loop))
                if has_pause or not all(self.varies(term, scope) for term in self.live.exports[loop].values()):
                    self.outer.add(loop)
