"""Tools for steps that add to a finished trace: remaking terms from other inputs, and extending closed loops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ppc.compiler.tracing.terms import Lookup, LoopCarried, Pick, Row, Scope, Term, as_kind, in_order
from ppc.runtime.ops import Kind, Num, Op


def rebuilt(term: Term, args: Sequence[Num]) -> Num:
    """The same operation on other operands. It may come out simpler, or constant."""
    if all(new is old for new, old in zip(args, term.args, strict=True)):
        return term
    if isinstance(term.op, Op):
        return term.op(*args)
    if isinstance(term, Lookup) and not isinstance(args[0], Term):
        return as_kind(term.kind, term.op[_nearest_index(args[0], len(term.op))])
    if isinstance(term, Pick) and not isinstance(args[1], Term):
        return args[0].args[_nearest_index(args[1], len(args[0].args))]
    if not any(isinstance(arg, Term) for arg in args):
        return type(term)([*term.scope.outward()][-1], term.kind, term.op, args, term.bounds)
    return type(term).of(term.kind, term.op, args, None if isinstance(term, Row) else term.bounds)


def substituted(
    number: Num,
    replacements: dict[int, Num],
    stand_in: Callable[[Term], Num] = lambda _: None,
    remade: Callable[[Term, Sequence[Num]], Num] = rebuilt,
) -> Num:
    """The number with terms replaced, at any depth. `replacements` is keyed by `Term.number`, and gains all made.

    `stand_in` is asked about each other term on the way, and gives its replacement, or None to look inside it.
    """

    def is_done(term: Term) -> bool:
        if term.number not in replacements and (found := stand_in(term)) is not None:
            replacements[term.number] = found
        return term.number in replacements

    def replaced(each: Num) -> Num:
        return replacements[each.number] if isinstance(each, Term) else each

    for term in in_order([number], is_done):
        replacements[term.number] = remade(term, [replaced(arg) for arg in term.args])
    return replaced(number)


@contextmanager
def reopened(scope: Scope) -> Iterator[None]:
    """Here what is made from the terms of `scope` belongs to each of its iterations, and not to the time after it."""
    closed = [each for each in scope.outward() if not each.is_open]
    for each in closed:
        each.is_open = True
    try:
        yield
    finally:
        for each in closed:
            each.is_open = False


def new_carried(loop: Scope, initial: Num, kind: Kind | None = None) -> LoopCarried:
    """One more number for a loop to carry."""
    carried = LoopCarried.starting(loop, initial, kind)
    carried.is_random = isinstance(initial, Term) and initial.is_random
    loop.carried_values.append(carried)
    return carried


def start_counting(loop: Scope, iterations: int) -> LoopCarried:
    """Make an open loop take so many iterations, which must be at least one. Gives its index."""
    index = loop.index = new_carried(loop, 0)
    index.bounds, loop.iterations = (0, iterations - 1), iterations
    index.next, loop.again = index + 1, index < iterations - 1
    return index


def is_inside(number: Num, loop: Scope) -> bool:
    """Whether it can differ between the iterations of `loop`."""
    return isinstance(number, Term) and number.scope.depth >= loop.depth and loop in number.scope.outward()


def _nearest_index(index: Num, size: int) -> int:
    return int(min(index, size - 1)) if index > 0 else 0
