"""Turns each memoised function into a plate over the keys that it is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeGuard

from ppc.compiler.graph.integers import is_integer, is_nonnegative, linear
from ppc.compiler.graph.intervals import bounds_of
from ppc.compiler.graph.model import (
    Gain,
    Graph,
    Guard,
    Plate,
    Rewrite,
    Statement,
    collected,
    settled,
    terms_in,
    tests_in,
)
from ppc.compiler.graph.simplify import call, item, position, rewrite, size_of, substitute
from ppc.compiler.graph.terms import (
    FALSE,
    ONE,
    UNNAMED,
    ZERO,
    Call,
    Constant,
    Draw,
    Effect,
    If,
    Index,
    Symbol,
    Term,
    parameters_of,
)
from ppc.runtime.stages import Unsupported

_LONGEST_LAG = 8


@dataclass
class Memo:
    """Its function is traced once, for the symbols in `keys`. Each use is a call of `lookups`."""

    name: Symbol
    function: Term
    lookups: Symbol = field(default_factory=lambda: Symbol("lookup"))
    plate: Plate = field(default_factory=lambda: Plate(Index("key"), Symbol("size")))
    keys: Sequence[Symbol] | None = None
    statements: list[Statement] = field(default_factory=list)
    value: Term | None = None

    @property
    def mentioned(self) -> set[Symbol]:
        """Among them are the `lookups` of the functions that it calls, and of those whose values it has captured."""
        called = {use.lookups for use in _uses(self.statements)}
        return called.union(*(each.free for each in self.statements), self.value.free if self.value else ())


@dataclass(frozen=True, eq=False)
class Use(Statement):
    """A memoised function is called. It is a statement, so that it follows its loops as they become plates."""

    lookups: Symbol
    key: Term

    @property
    def operands(self) -> Sequence[Term]:
        return [self.key]

    def with_operands(self, operands: Sequence[Term]) -> Self:
        return replace(self, key=operands[0])


class _Domain(NamedTuple):
    size: Term
    key_at: Callable[[Term], Term]
    index_of: Callable[[Term], Term]
    is_exact: bool  # each of its keys is asked for
    is_reached: bool = True  # each may be, so a fault at any of them is the source's too


def resolved(graph: Graph, memos: Sequence[Memo]) -> Graph:
    """Callers come first, as their plates say which keys they ask for."""
    waiting = [memo for memo in memos if memo.keys is not None]
    while waiting:
        pending = {memo.lookups for memo in waiting}
        blocked = {symbol for memo in waiting for symbol in memo.mentioned - {memo.lookups}}
        blocked |= {use.lookups for use in _uses(graph.statements) if use.free & pending}
        memo = next((memo for memo in waiting if memo.lookups not in blocked), None)
        if memo is None:
            raise Unsupported("memoised functions call one another")
        waiting.remove(memo)
        graph = _as_plate(graph, memo)
    if (
        any(term.latent & Effect.MEMO for each in graph.statements for term in each.terms)
        or graph.result.latent & Effect.MEMO
    ):
        raise Unsupported("a memoised function is used as a value")
    return graph


def _uses(statements: Sequence[Statement]) -> list[Use]:
    return [statement for statement in statements if isinstance(statement, Use)]


def _as_plate(graph: Graph, memo: Memo) -> Graph:
    uses = [use for use in _uses(graph.statements) if use.lookups is memo.lookups]
    own = [use for use in _uses(memo.statements) if use.lookups is memo.lookups]
    body, value, keys = [each for each in memo.statements if each not in own], memo.value, memo.keys
    if value is None or keys is None or memo.lookups in value.free or not uses:
        raise Unsupported("a memoised function cannot be traced")
    index, unknown_size = memo.plate
    assert isinstance(unknown_size, Symbol)
    if own:
        domain = _chain(uses, own, memo.statements, keys[0], index)
    else:
        domain = _range(uses, graph) or _distinct(uses) if body else _Domain(ZERO, lambda _: ZERO, lambda _: ZERO, True)
    if not domain.is_exact and any(statement.may_weigh for statement in body if not isinstance(statement, Use)):
        raise Unsupported("a memoised function observes, for keys that are not known")
    if not domain.is_reached and any(not statement.free.isdisjoint(keys) for statement in body):
        raise Unsupported("a memoised function might fail for a key that it is never given")

    def bound(key: Term) -> dict[Symbol, Term]:
        return {symbol: key if len(keys) == 1 else call("nth", key, Constant(at)) for at, symbol in enumerate(keys)}

    def looked_up(term: Term) -> Term | None:
        if not (isinstance(term, Call) and term.function is memo.lookups):
            return None
        assert value
        return substitute(value, {**bound(term.operands[0]), index: domain.index_of(term.operands[0])})

    if isinstance(drawn := value.otherwise if isinstance(value, If) else value, Draw) and memo.name.name != UNNAMED:
        drawn.variable.plural = drawn.variable.plural or memo.name.name
    values: dict[Symbol, Term] = {**bound(domain.key_at(index)), unknown_size: domain.size}
    filled = [statement.substituted(values) for statement in body]
    first = graph.statements.index(uses[0])
    later = [statement for statement in graph.statements[first:] if statement not in uses]
    rewrites = [*graph.rewrites, Rewrite("a plate over its keys", [], Gain.FOR_A_RUN)]
    graph = replace(graph, statements=[*graph.statements[:first], *filled, *later], rewrites=rewrites)
    return graph.mapped(lambda term: rewrite(term, looked_up))


def _reach(use: Use, graph: Graph) -> tuple[Term, bool] | None:
    """The size of a range that a use covers or may cover, and whether it asks for all of it."""
    key = use.key
    if len(use.context) == 1 and isinstance(plate := use.context[0], Plate) and key == plate.iteration:
        return plate.size, True
    drawn = graph.samples.get(key.variable) if isinstance(key, Draw) else None
    if drawn and drawn.dist.op == "discrete" and len(drawn.dist.operands) == 1:
        size = size_of(drawn.dist.operands[0])
        return (size, False) if size.is_data and size.free.isdisjoint(drawn.indices) else None
    return None


def _range(uses: Sequence[Use], graph: Graph) -> _Domain | None:
    """The integers below a size, if one use covers them and the others stay inside."""
    reaches = [_reach(use, graph) for use in uses]
    size = next((reach[0] for reach in reaches if reach), None)
    if size is None or not size.is_data:
        return None
    for use, reach in zip(uses, reaches, strict=True):
        is_inside = (
            is_integer(use.key) and is_nonnegative(linear(use.key)) and call("<", use.key, size) == Constant(True)
        )
        if not is_inside and (not reach or reach[0] != size):
            return None
    is_exact = (size, True) in reaches
    is_reached = is_exact or any(_may_be_any(use.key, graph) for use in uses)
    return _Domain(size, lambda index: index, lambda key: key, is_exact, is_reached)


def _may_be_any(key: Term, graph: Graph) -> bool:
    """Whether it is drawn by weights of which none is zero."""
    weights = parameters_of(graph.samples[key.variable].dist, "discrete") if _is_drawn(key, graph) else ()
    return any(bounds_of(each)[0] > 0 or _is_drawn(each, graph) for each in weights)


def _is_drawn(term: Term, graph: Graph) -> TypeGuard[Draw]:
    return isinstance(term, Draw) and term.variable in graph.samples


def _distinct(uses: Sequence[Use]) -> _Domain:
    if not all(term.is_data for use in uses for term in (use.key, *terms_in(use.context))):
        raise Unsupported("the keys of a memoised function are random")
    asked = list(dict.fromkeys(collected(use.context, use.key) for use in uses))
    keys = call("distinct", asked[0] if len(asked) == 1 else call("concat", *asked)).named("keys")
    return _Domain(size_of(keys), lambda index: item(keys, index), lambda key: position(keys, key), True)


def _chain(
    uses: Sequence[Use], own: Sequence[Use], statements: Sequence[Statement], key: Symbol, index: Index
) -> _Domain:
    """For a function that asks for the keys just below its own, down to a first one."""
    lags = [(linear(key) - linear(use.key)) for use in own]
    if any(lag.atoms or not 0 < lag.constant <= _LONGEST_LAG for lag in lags):
        raise Unsupported("a memoised function calls itself, and not for an earlier integer")

    def is_made(use: Use, at: Term) -> bool | None:
        """Whether it surely is, or surely is not, for this key."""
        found = settled([use.substituted({key: at})])
        return False if not found else True if len(found[0].context) == 1 else None

    def is_constant(at: int) -> bool:
        """Whether the function does nothing for this key."""
        fixed = [each.substituted({key: Constant(at)}) for each in statements]
        return all(Guard(FALSE) in each.context for each in settled(fixed))

    for first in (0, 1):
        ends = all(
            is_made(use, Constant(first + at)) is False or is_constant(first + at - lag.constant)
            for use, lag in zip(own, lags, strict=True)
            for at in range(lag.constant)
        )
        steps = [use for use, lag in zip(own, lags, strict=True) if lag.constant == 1]
        if ends and any(is_made(use, call("+", index, Constant(first + 1))) for use in steps):
            return _up_to(uses, Constant(first))
    raise Unsupported("a memoised function calls itself, with no plain first key")


def _up_to(uses: Sequence[Use], first: Term) -> _Domain:
    ends = []
    for use in uses:
        offset = linear(use.key) - linear(first)
        is_rising = all(offset.atoms.get(plate.iteration, 0) == 1 for plate in use.plates) and len(use.plates) <= 1
        last = substitute(
            call("-", use.key, first), {plate.iteration: call("-", plate.size, ONE) for plate in use.plates}
        )
        # The key before the first is let through, as it is the last index of data that are empty.
        is_inside = is_integer(use.key) and is_nonnegative(offset + int(bool(offset.atoms) and not use.plates))
        if tests_in(use.context) or not is_rising or not last.is_data or not is_inside:
            raise Unsupported("the keys of a memoised function are not known")
        ends.append(size_of(call("range", call("inc", last))))
    is_exact = all(not use.plates or call("-", use.key, first) == use.indices[0] for use in uses)
    return _Domain(
        call("max", *ends), lambda index: call("+", index, first), lambda key: call("-", key, first), is_exact
    )
