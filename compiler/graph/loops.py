"""Turns a traced loop body into a plate, by finding a closed form for each value that the loop carries.

This is induction-variable analysis. A counter, a shrinking list and a collected vector become formulas in the plate's
index. What is left refers to the draws of the iteration before, which makes the plate a scan.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ppc.compiler.graph.integers import is_integer, is_nonnegative, linear
from ppc.compiler.graph.model import (
    Guard,
    Nest,
    Plate,
    Sample,
    Statement,
    plates_in,
    renamed,
    settled,
    with_values,
    within,
)
from ppc.compiler.graph.simplify import (
    ITEM,
    branch,
    call,
    each,
    is_vector,
    item,
    negated,
    position,
    replaced,
    simplified,
    size_of,
    substitute,
    total,
)
from ppc.compiler.graph.terms import (
    NIL,
    ONE,
    ZERO,
    Constant,
    Draw,
    Each,
    If,
    Index,
    Symbol,
    Term,
    Variable,
    draws_in,
    family_of,
    walk,
)
from ppc.grammar.values import Map, Seq
from ppc.runtime.ops import Kind
from ppc.runtime.stages import Unsupported


class Body(NamedTuple):
    """The statements of one iteration, each inside `outer` and `plate`."""

    outer: Nest
    plate: Plate
    statements: Sequence[Statement]


class Continuation(NamedTuple):
    """A `recur`, or a function's call of itself."""

    context: Nest
    args: Sequence[Term]


class Carried(NamedTuple):
    """`symbol` is `init` at first, and then what `following` was in the iteration before."""

    symbol: Symbol
    init: Term
    following: Term


Closed = tuple[list[Statement], Term]
Closer = Callable[[Body, Symbol, Term, Term], Closed]


# The closed forms. Each gives the value at the start of iteration `index`, or None if it does not apply.


def _so_far(index: Index, body: Term) -> Term:
    return each(index, index, body)


def _unchanged(carried: Carried, index: Index) -> Term | None:
    return carried.init if carried.following == carried.symbol else None


def _overwritten(carried: Carried, index: Index) -> Term | None:
    if carried.symbol in carried.following.free:
        return None
    return branch(call("zero?", index), carried.init, substitute(carried.following, {index: call("dec", index)}))


def _accumulated(carried: Carried, index: Index) -> Term | None:
    form = linear(carried.following)
    step = form.without(carried.symbol)
    if form.atoms.get(carried.symbol) != 1 or any(carried.symbol in atom.free for atom in step.atoms):
        return None
    if not step.atoms:
        return call("+", carried.init, call("*", Constant(step.constant), index))
    return call("+", carried.init, total(_so_far(index, step.term())))


def _consumed(carried: Carried, index: Index) -> Term | None:
    symbol, init, following = carried
    rest = following.operands[0] if following.op == "seq" else following
    if rest.op == "drop" and rest.operands[1] == symbol and isinstance(rest.operands[0], Constant):
        left = call("drop", call("*", size_of(call("range", rest.operands[0])), index), init)
        return branch(call("zero?", index), init, left if rest is following else call("seq", left))
    if following == call("pop", symbol):
        return call("ppc/popped", index, init)
    return None


def _collected(carried: Carried, index: Index) -> Term | None:
    symbol, init, following = carried
    if following.op == "cons" and following.operands[1] == symbol:
        added, is_appended = following.operands[0], False
    elif following.op == "conj" and len(following.operands) == 2 and following.operands[0] == symbol:
        is_list = init == NIL or (isinstance(init, Constant) and isinstance(init.value, Seq))
        if not is_vector(init) and not is_list and init.op != "list":
            return None
        added, is_appended = following.operands[1], is_vector(init)
    else:
        return None
    if symbol in added.free:
        return None
    items = _so_far(index, added)
    if not is_appended:
        earlier = Index(index.name)
        items = each(earlier, index, item(items, call("-", index, ONE, earlier)))
    if size_of(init) != ZERO:
        items = call("concat", init, items) if is_appended else call("concat", items, init)
    if init == NIL:
        return call("seq", items)
    return call("vec", items) if is_appended else branch(call("zero?", index), init, items)


def _set_once(carried: Carried, index: Index) -> Term | None:
    """It changes in one iteration alone, as at a change point."""
    symbol, init, following = carried
    if not isinstance(following, If) or following.otherwise != symbol or symbol in following.then.free:
        return None
    moment = moment_of(following.test, index)
    if moment is None or symbol in moment.free or not is_nonnegative(linear(moment)):
        return None
    return branch(call("<", moment, index), substitute(following.then, {index: moment}), init)


def moment_of(test: Term, index: Index) -> Term | None:
    """The one iteration in which a test holds, if it says that the index equals an integer."""
    if test.op != "=" or len(test.operands) != 2 or index not in test.operands:
        return None
    left, right = test.operands
    other = right if left == index else left
    return other if index not in other.free and is_integer(other) else None


_CLOSED_FORMS = (_unchanged, _overwritten, _accumulated, _consumed, _collected, _set_once)


def _parts(value: Term) -> tuple[Sequence[Term], Sequence[Term]] | None:
    """The keys and the values of a small vector or map."""
    if value.op in ("vector", "hash-map"):
        operands = value.operands
        return ((), operands) if value.op == "vector" else (operands[::2], operands[1::2])
    if isinstance(value, Constant) and isinstance(value.value, Map):
        entries = value.value.entries()
        return [Constant(key) for key, _ in entries], [Constant(part) for _, part in entries]
    return ((), [Constant(part) for part in value.value]) if isinstance(value, Constant) and is_vector(value) else None


def _taken_apart(carried: Carried) -> tuple[Term, list[Carried]] | None:
    """A carried vector or map of fixed shape, as one carried value for each of its parts."""
    after = _parts(carried.following)
    before = _parts(carried.init) if after and after[1] else None
    if not before or not after or list(before[0]) != list(after[0]) or len(before[1]) != len(after[1]):
        return None
    symbols = [Symbol(carried.symbol.name, part.latent) for part in before[1]]
    entries = [part for pair in zip(before[0], symbols, strict=False) for part in pair]
    whole = call("hash-map", *entries) if entries else call("vector", *symbols)
    return whole, list(map(Carried, symbols, before[1], after[1]))


def _solved(waiting: Sequence[Carried], index: Index) -> tuple[dict[Symbol, Term], dict[Term, Term]]:
    """The closed form of each symbol, and simpler terms for some of the following values."""
    forms: dict[Symbol, Term] = {}
    simpler: dict[Term, Term] = {}
    while waiting:
        symbols = {carried.symbol for carried in waiting}
        for carried in waiting:
            others = [each for each in waiting if each is not carried]
            if apart := _taken_apart(carried):
                form, waiting = apart[0], [*others, *apart[1]]
                break
            found = (closed_form(carried, index) for closed_form in _CLOSED_FORMS)
            if carried.following.free.isdisjoint(symbols - {carried.symbol}) and (
                one := next(filter(None, found), None)
            ):
                form, waiting = one, others
                if _set_once(carried, index):
                    simpler[carried.following] = substitute(form, {index: call("inc", index)})
                break
        else:
            raise Unsupported("the loop carries a value that has no closed form")
        values = {carried.symbol: form}
        forms = {**{symbol: substitute(old, values) for symbol, old in forms.items()}, **values}
        simpler = {substitute(old, values): new for old, new in simpler.items()}
        waiting = [Carried(symbol, init, simplified(substitute(after, values), ())) for symbol, init, after in waiting]
    return forms, simpler


def _filled_in(body: Body, waiting: Sequence[Carried]) -> tuple[list[Statement], dict[Symbol, Term]]:
    """The statements with closed forms for the carried values."""
    index = body.plate.iteration
    forms, simpler = _solved(waiting, index)
    statements = [each.substituted(forms).mapped(lambda term: replaced(term, simpler)) for each in body.statements]
    return statements, forms


def _checked(statements: Sequence[Statement], index: Index) -> list[Statement]:
    found = settled(statements)
    _refuse_quadratic([term for statement in found for term in statement.terms], index)
    return found


def _refuse_quadratic(terms: Sequence[Term], index: Index) -> None:
    """A value that is worked out afresh from all earlier iterations would make the loop's time quadratic."""
    if any(isinstance(part, Each) and index in part.size.free for part in walk(*terms)):
        raise Unsupported("an iteration uses all the earlier ones")


def close_fold(body: Body, state: Symbol, init: Term, following: Term) -> Closed:
    """For `reduce`."""
    if table := _as_table(body, Carried(state, init, following)):
        return table
    index, size = body.plate
    statements, forms = _filled_in(body, [Carried(state, init, following)])
    return _checked(statements, index), substitute(forms[state], {index: size})


def close_scan(body: Body, state: Symbol, init: Term, following: Term) -> Closed:
    """For `reductions`."""
    index, size = body.plate
    statements, forms = _filled_in(body, [Carried(state, init, following)])
    later = within((body.plate,), substitute(forms[state], {index: call("inc", index)}))
    _refuse_quadratic([later], index)
    return _checked(statements, index), call("concat", call("list", init), each(index, size, later))


def _as_table(body: Body, carried: Carried) -> Closed | None:
    """A map that gets a new draw the first time that each key is met is a plate over the distinct keys.

    For example, `(let [x (or (get m k) (sample d))] ... (assoc m k x))`.
    """
    (index, size), (table, init, following), depth = body.plate, carried, len(body.outer) + 1
    stores = [term for term in walk(following) if term.op == "assoc" and term.operands[:1] == (table,)]
    is_empty = isinstance(init, Constant) and isinstance(init.value, Map) and not init.value.size
    if not is_empty or len(stores) != 1 or len(stores[0].operands) != 3 or body.outer:
        return None
    key = stores[0].operands[1]
    tests = [call("get", table, key), call("contains?", table, key)]
    firsts = [each for each in body.statements if any(Guard(negated(test)) in each.context for test in tests)]
    first = firsts[0] if len(firsts) == 1 else None
    if not isinstance(first, Sample) or len(first.context) != depth + 1 or not key.is_data:
        return None
    family, slot = family_of(first.dist), Index("group")
    keys = call("distinct", each(index, size, key))
    dist = replaced(first.dist, {key: item(keys, slot)})
    if not family or family.kind not in (Kind.INT, Kind.FLOAT) or not dist.free.isdisjoint([index, table]):
        return None
    value, stored = Draw(first.variable, [position(keys, key)]), call("assoc", table, key, first.draw)
    # The two ways to find the key's draw, which may be new: from the old map or else the draw, or from the new map.
    found_or_drawn = [branch(test, tests[0], first.draw) for test in tests]
    new_maps = [branch(test, table, stored) for test in tests] + [call("assoc", table, key, x) for x in found_or_drawn]
    lookups = dict.fromkeys([*found_or_drawn, *(call("get", new, key) for new in new_maps)], value)
    others = [x.mapped(lambda term: replaced(term, lookups)) for x in body.statements if x is not first]
    if following not in new_maps or any(table in statement.free for statement in others):
        return None
    drawn = replace(first, context=(Plate(slot, size_of(keys)),), dist=dist)
    return settled([drawn, *others]), call("zipmap", keys, each(slot, size_of(keys), drawn.draw))


def carried_in(terms: Sequence[Term], indices: Sequence[Term], variables: Sequence[Variable]) -> dict[If, Term]:
    """What a scan can carry: terms that are one value at first, and later a function of the last iteration's draws.

    Each maps to that function, which must not fail, as it also runs after the last iteration. The scan's own index is
    the last of the `indices`.
    """
    found, (*outer, index) = {}, indices
    assert isinstance(index, Index)
    for term in walk(*terms):
        if not isinstance(term, If) or term.test != call("zero?", index) or not term.then.free.isdisjoint(variables):
            continue
        following = substitute(term.otherwise, {index: call("inc", index)})
        own = [draw for draw in draws_in(following) if draw.variable in variables]
        rest = replaced(following, dict.fromkeys(own, Symbol("draw")))
        is_invariant = all(symbol in outer for symbol in rest.free | term.then.free if isinstance(symbol, Index))
        may_fail = any(part.op in ("nth", ITEM) and part.operands[1].variables for part in walk(following))
        if own and all(draw.args[-1:] == (index,) for draw in own) and is_invariant and not may_fail:
            found[term] = following
    return found


# Loops that end by a test.


def _merged_args(calls: Sequence[Continuation], depth: int) -> Sequence[Term]:
    """The arguments of whichever call is made. One must be, on every way through the guards past `depth`."""
    if len(calls) == 1 and len(calls[0].context) == depth:
        return calls[0].args
    level = calls[0].context[depth] if calls and len(calls[0].context) > depth else None
    if isinstance(level, Guard):
        arms = [
            [each for each in calls if each.context[depth : depth + 1] == (guard,)]
            for guard in (level, Guard(negated(level.test)))
        ]
        if len(arms[0]) + len(arms[1]) == len(calls):
            then, otherwise = (_merged_args(arm, depth + 1) for arm in arms)
            return [branch(level.test, *pair) for pair in zip(then, otherwise, strict=True)]
    raise Unsupported("the loop does not go on by one test")


def _trip_count(goes_on: Term, index: Index) -> Term:
    """How many iterations pass the test before one fails it."""
    is_negated = goes_on.op == "not"
    test = goes_on.operands[0] if is_negated else goes_on
    sides = [*test.operands, ZERO][:2] if len(test.operands) == (1 if test.op in _SIGNS else 2) else None
    name = _SIGNS.get(test.op or "", test.op)
    if sides and name in _OPPOSITES and _counts_exactly(sides, index):
        name = _OPPOSITES[name] if is_negated else name
        gap = linear(sides[1]) - linear(sides[0])
        if name in (">", ">=") or (name == "not=" and gap.atoms.get(index) == 1):
            gap *= -1
        limit = gap.without(index).term()  # the test is now that the index is below it, or not above it
        if gap.atoms.get(index) == -1 and index not in limit.free and name != "=":
            if name in ("<=", ">="):
                limit = call("inc", limit if is_integer(limit) else call("long", call("floor", limit)))
            return size_of(call("range", limit))
    raise Unsupported("the number of iterations is not known before the loop")


def _counts_exactly(sides: Sequence[Term], index: Index) -> bool:
    """Whether no rounding can move the test. A float loses no digit as it counts down to zero."""
    counter, limit = sides if index in sides[0].free else sides[::-1]
    if is_integer(counter) and index not in limit.free:
        return True
    counts_down = linear(counter).atoms.get(index) == -1 and is_nonnegative(linear(limit))
    return is_integer(limit) and (is_integer(counter) or counts_down)


_SIGNS = {"zero?": "=", "pos?": ">", "neg?": "<", "==": "="}
_OPPOSITES = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "=": "not=", "not=": "="}


def close_recursion(
    body: Body, inits: Mapping[Symbol, Term], calls: Sequence[Continuation], below: Symbol, result: Term
) -> Closed:
    """For `loop`, and for a function that calls itself once. `below` is what that call returns."""
    index, depth = body.plate.iteration, len(body.outer) + 1
    level = calls[0].context[depth] if calls and len(calls[0].context) > depth else None
    if not isinstance(level, Guard) or any(each.context[depth : depth + 1] != (level,) for each in calls):
        raise Unsupported("the loop does not go on by one test")
    followings = [within((level,), each) for each in _merged_args(calls, depth + 1)]
    if any(below in each.free for each in followings):
        raise Unsupported("a function calls itself twice")
    going, ending = Symbol("goes on"), Symbol("ends")
    marks = {(level,): going, (Guard(negated(level.test)),): ending}
    marked = [
        _with_level(each, depth, Guard(marks[here])) if (here := each.context[depth : depth + 1]) in marks else each
        for each in body.statements
    ]
    waiting = [Carried(*each) for each in zip(inits, inits.values(), followings, strict=True)]
    statements, forms = _filled_in(body._replace(statements=marked), waiting)
    size = _trip_count(simplified(substitute(level.test, forms), ()), index)
    if any(statement.defined in size.free for statement in statements):
        raise Unsupported("the loop ends at a random point")
    inner, last = (substitute(within((guard,), result), forms) for guard in (level, Guard(negated(level.test))))
    repeated, final, last = _split(statements, Body(body.outer, Plate(index, size), ()), going, ending, last)
    if inner == below and not any(below in statement.free for statement in repeated):
        return [*_checked(repeated, index), *settled(final)], last
    if any(statement.context[depth - 1] != Plate(index, size) for statement in repeated):
        raise Unsupported("a recursive function acts before its test")
    returning, value = _unwound(Body(body.outer, Plate(index, size), repeated), Carried(below, last, inner))
    return [*returning, *settled(final)], value


def _with_level(statement: Statement, at: int, *levels: Plate | Guard) -> Statement:
    return replace(statement, context=(*statement.context[:at], *levels, *statement.context[at + 1 :]))


def _split(
    statements: Sequence[Statement], loop: Body, going: Symbol, ending: Symbol, last: Term
) -> tuple[list[Statement], list[Statement], Term]:
    """The statements that repeat, those that run once when the test fails, and the value then."""
    (index, size), depth = loop.plate, len(loop.outer) + 1
    final = [each for each in statements if Guard(ending) in each.context]
    repeated = [each for each in statements if each not in final]
    if all(Guard(going) in each.context for each in repeated):
        repeated = [_with_level(_with_level(each, depth), depth - 1, loop.plate) for each in repeated]
    else:  # what comes before the test runs once more
        repeated = [_with_level(each, depth - 1, Plate(index, call("inc", size))) for each in repeated]
        repeated = [each.substituted({going: call("<", index, size)}) for each in repeated]
    at = len(plates_in(loop.outer))

    def without_index(variable: Variable) -> Callable[..., Term]:
        return lambda *indices: Draw(variable, [*indices[:at], *indices[at + 1 :]])

    once = {each.defined: without_index(each.defined) for each in final if each.defined}

    def at_end(term: Term) -> Term:
        return substitute(with_values(term, once), {index: size})

    final = [_with_level(_with_level(each, depth), depth - 1).mapped(at_end) for each in final]
    return repeated, final, at_end(last)


def _unwound(body: Body, carried: Carried) -> Closed:
    """What a recursion does on its way back: a second loop, from the deepest call outwards."""
    index, size = body.plate
    step, at = Index(index.name), len(plates_in(body.outer))
    depth_at_step = call("-", size, ONE, step)
    late: list[Statement] = []
    for statement in body.statements:
        if not statement.free.isdisjoint([carried.symbol, *(each.defined for each in late if each.defined)]):
            late.append(statement)

    def mirrored(variable: Variable) -> Callable[..., Term]:
        return lambda *indices: Draw(variable, [*indices[:at], call("-", size, ONE, indices[at]), *indices[at + 1 :]])

    moved = {each.defined: mirrored(each.defined) for each in late if each.defined}

    def backwards(term: Term) -> Term:
        return substitute(with_values(term, moved), {index: depth_at_step})

    early = [each for each in body.statements if each not in late]
    if any(not each.free.isdisjoint(moved) for each in early):
        raise Unsupported("a recursive function passes on what it has yet to draw")
    second = Body(body.outer, Plate(step, size), [renamed(each.mapped(backwards), index, step) for each in late])
    returning, value = close_fold(second, carried.symbol, carried.init, backwards(carried.following))
    return [*_checked(early, index), *returning], value
