"""A loop that takes another's iterations in reverse order, and sees what that one computed in each."""

from ppc.compiler.tracing.rewriting import is_inside, new_carried, reopened, substituted
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import LoopCarried, Read, Scope, Store, Term
from ppc.runtime import ops
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Op


class ReverseLoop:
    """`loop` is the new, open scope. To reverse a loop inside `forward`, pass this one as the `parent`.

    Every iteration is reversed, so the first is the one in which `forward.again` was false. Unless it is counted, a
    loop mostly only finds there that it has ended. `iteration` counts down to 0, and `is_last` holds in the match of
    the forward loop's last.
    """

    def __init__(self, forward: Scope, parent: "Scope | ReverseLoop") -> None:
        self.forward = forward
        self._outer = parent if isinstance(parent, ReverseLoop) else None
        self._parent = parent.loop if isinstance(parent, ReverseLoop) else parent
        self._matches: dict[int, Num] = {}
        self.loop: Scope = Scope(
            forward.stage, self._parent, self._outside(forward.guard), site=forward.site, is_bounded=forward.is_bounded
        )
        count = _new_counter(forward) if forward.index is None else forward.index
        last = self._outside(count) if forward.index is None else forward.iterations - 1
        self.iteration = self.carried(last)
        self.iteration.next, self.loop.again = self.iteration - 1, self.iteration > 0
        self.iteration.bounds = (0, (forward.iterations or INT_LIMIT) - 1)
        self.is_last = ops.eq(self.iteration, last)
        self._matches[count.number] = self.iteration
        stores = [each for each in forward.statements if isinstance(each, Store) and is_stored_once(each)]
        self._stored = {each.value.number: each.column for each in stores if is_inside(each.value, forward)}
        self._written_at = self._iterations_so_far() if self._outer else count
        self._read_at = self.of(self._written_at)

    def of(self, number: Num) -> Num:
        """A number of the forward loop, at the matching iteration. One of an inner loop is from its last."""
        return substituted(number, self._matches, self._stand_in)

    def carried(self, initial: Num, kind: Kind | None = None) -> LoopCarried:
        """A number that the reverse loop carries. The caller sets its `next`."""
        return new_carried(self.loop, initial, kind)

    def close(self) -> None:
        """Put the loop at the end of its parent. From now on its terms have the first iteration's values."""
        self.loop.is_open = False
        self._parent.statements.append(self.loop)

    def taped(self, term: Term) -> Term:
        """Like `of`, but the forward loop stores the term, which is then not computed again."""
        column = LoopCarried(self.forward, term.kind)
        column.initial = column.next = term
        self.forward.statements.append(Store(True, column, self._written_at, term))
        read = self._matches[term.number] = Read.of(term.kind, column, [self._read_at, self.iteration], term.bounds)
        read.is_random, read.name = term.is_random, term.name
        return read

    def _outside(self, number: Num) -> Num:
        return self._outer.of(number) if self._outer else number

    def _stand_in(self, term: Term) -> Num:
        if not is_inside(term, self.forward):
            return self._outside(term)
        if term.scope is self.forward and isinstance(term, LoopCarried) and (step := step_of(term)) is not None:
            return self._outside(term.initial) + self._outside(step) * self.iteration
        if (column := self._stored.get(term.number)) is not None and isinstance(term.op, Op):
            return Read.of(term.kind, column, [self.iteration, self.iteration], term.bounds)
        is_pure = term.scope is self.forward and term.args and (not isinstance(term, Read) or is_final(term))
        return None if is_pure else self.taped(term)

    def _iterations_so_far(self) -> LoopCarried:
        """Counts the iterations of all runs of an inner loop, so that each has its own place on the tape."""
        total = inner = _new_counter(self.forward)
        reverse = self
        while reverse._outer:
            inner.initial = outer = new_carried(reverse._outer.forward, 0)
            with reopened(reverse._outer.forward):
                outer.next = ops.where(reverse.forward.guard, inner.next, outer)
            reverse, inner = reverse._outer, outer
        return total


def _new_counter(loop: Scope) -> LoopCarried:
    counter = new_carried(loop, 0)
    with reopened(loop):
        counter.next = counter + 1
    return counter


def is_stored_once(store: Store) -> bool:
    """Whether it writes each item of its column, and nothing writes that again."""
    loop = store.column.scope
    is_alone = [each for each in loop.statements if isinstance(each, Store) and each.column is store.column] == [store]
    return loop.depth == 1 and is_alone and store.guard is True and store.index is loop.index


def is_final(read: Read) -> bool:
    """Whether its column will hold the same item until the kernel ends."""
    return bool(read.op.scope.depth == 1 and read.op.scope not in read.scope.outward())


def step_of(carried: LoopCarried) -> Num | None:
    """What a counter gains in every iteration, if the carried value is one."""
    if carried.kind is not Kind.INT:
        return None
    if carried.next is carried:
        return 0
    added, taken = made_by(ops.add, carried.next), made_by(ops.sub, carried.next)
    for operands, sign in ((added, 1), (added[::-1], 1), (taken, -1)):
        if operands and operands[0] is carried and not is_inside(operands[1], carried.scope):
            return sign * operands[1]
    return None
