"""Builds terms in their simplest form, by one table of patterns. Every pattern is exact.

A pattern may remove a failure, such as that of `(+ x 0)` for an `x` that is no number. None changes a value.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from types import MappingProxyType

from ppc.compiler.graph.integers import Facts, Linear, consequences, is_integer, is_nonnegative, linear
from ppc.compiler.graph.terms import (
    FALSE,
    NIL,
    ON_NUMBERS,
    ONE,
    TRUE,
    ZERO,
    Call,
    Constant,
    Draw,
    Each,
    Effect,
    Global,
    If,
    Index,
    Lambda,
    Source,
    Symbol,
    Term,
    draws_in,
    family_of,
    number_in,
    standard,
)
from ppc.grammar.errors import Error
from ppc.grammar.values import Keyed, Keyword, Map, Seq
from ppc.runtime.values import Primitive, is_data

ITEM = "ppc/item"  # the item that a loop meets at an index, which is known to be in range
SIZED = "ppc/sized"  # a sequence, with the size that it is known to have
_LOOKUPS = ("nth", "get", "first", "second", "last", "peek")
_SAME_ITEMS = ("vec", "sequence", "seq")
_MAX_WINDOW = 8

Rewriter = Callable[[Term], Term | None]


# Constructors.


def call(name: str, *operands: Term) -> Term:
    return applied(standard(name), operands)


def applied(function: Term, operands: Sequence[Term]) -> Term:
    term = Call(function, operands)
    family = family_of(term)
    if term.op in ON_NUMBERS or family:
        term = Call(function, [_not_nil(operand) for operand in operands])
    if folded := _folded(term):
        return folded
    pattern = PATTERNS.get((term.op, len(operands))) or PATTERNS.get((term.op, None))
    if pattern is None or (term.latent & Effect.ENDLESS and term.op != ITEM):
        return term
    return pattern(*term.operands) or term


def branch(test: Term, then: Term, otherwise: Term) -> Term:
    test = truth(test)
    if isinstance(test, Constant):
        return then if test.value else otherwise
    if test.op == "not":
        test, then, otherwise = test.operands[0], otherwise, then
    if then == otherwise:
        return then
    index = test.operands[0] if test.op == "zero?" else None
    if isinstance(index, Index) and substitute(otherwise, {index: ZERO}) == then:
        return otherwise
    if index and is_integer(index) and (otherwise == index or (otherwise.op == ITEM and index in otherwise.args)):
        return otherwise if replaced(otherwise, {index: ZERO}) == then else If(test, then, otherwise)
    return If(test, then, otherwise)


def each(index: Symbol, size: Term, body: Term) -> Term:
    """Two sequences that differ only in the name of their index come out equal."""
    taken = {symbol.label for symbol in (body.free - {index}) | size.free}
    own = Index("i", label=next(label for label in count() if label not in taken))
    body = simplified(body if own == index else substitute(body, {index: own}), bounds(own, size))
    if body == own:
        return call("range", size)
    return _as_a_whole(own, size, body) or Each(size, Lambda([own], body))


def _as_a_whole(index: Index, size: Term, body: Term) -> Term | None:
    """The sequence that `body` reads to its end, item by item."""
    if body.op not in (ITEM, "nth") or len(body.operands) != 2 or index in body.operands[0].free:
        return None
    coll, skipped = body.operands[0], linear(body.operands[1]) - linear(index)
    if skipped.atoms or skipped.constant < 0 or size_of(coll) != call("+", size, Constant(skipped.constant)):
        return None
    return call("drop", Constant(skipped.constant), coll)


def item(coll: Term, index: Term) -> Term:
    return call(ITEM, coll, index)


def size_of(coll: Term) -> Term:
    return call("count", coll)


def total(numbers: Term) -> Term:
    return call("reduce", standard("+"), ZERO, numbers)


def field(table: Term, key: str) -> Term:
    return call("get", table, Constant(Keyword(key)))


def record(**fields: Term) -> Term:
    """A map with keywords as keys. An underscore in a name stands for a hyphen."""
    pairs = [(Constant(Keyword(key.replace("_", "-"))), value) for key, value in fields.items()]
    return call("hash-map", *(part for pair in pairs for part in pair))


def unconverted(coll: Term) -> Term:
    """For a use that takes the items of any collection."""
    return coll.operands[0] if coll.op in _SAME_ITEMS else coll


def position(keys: Term, key: Term) -> Term:
    return call("get", call("positions", keys), key)


def negated(test: Term) -> Term:
    return call("not", test)


def truth(term: Term) -> Term:
    """A term that is true whenever this one is, for use as a test."""
    if isinstance(term, Constant):
        return FALSE if term.value is None or term.value is False else TRUE
    if term.op in ("seq", "not-empty") and not term.latent & Effect.ENDLESS:
        return call("<", ZERO, size_of(term.operands[0]))
    if term.op == "boolean":
        return truth(term.operands[0])
    if isinstance(term, If) and (truth(term.then), truth(term.otherwise)) == (TRUE, FALSE):
        return term.test
    if isinstance(term, If) and (truth(term.then), truth(term.otherwise)) == (FALSE, TRUE):
        return negated(term.test)
    is_value = isinstance(term, Each) or term.op in ON_NUMBERS or term.op in ("vector", "hash-map") or is_integer(term)
    return TRUE if is_value and term.op != "get" else term


# Rewriting.


def rebuilt(term: Term, args: Sequence[Term]) -> Term:
    """The same kind of term over other arguments."""
    match term:
        case Call():
            return applied(args[0], args[1:])
        case If():
            return branch(*args)
        case Each():
            function = args[1]
            assert isinstance(function, Lambda)
            return each(function.params[0], args[0], function.body)
        case Lambda():
            return Lambda(term.params, args[0])
        case Draw():
            return Draw(term.variable, args)
        case Source():
            return Source(term.node, term.captured, args, term.own)
    return term


def _noted_like(new: Term, old: Term, change: Callable[[Term], Term]) -> Term:
    note = old.note
    if new is old or not any(note):
        return new
    user_call = note.call and Call(note.call.args[0], [change(operand) for operand in note.call.operands])
    return new.with_note(note._replace(name=new.note.name or note.name, call=user_call or new.note.call))


def rewrite(root: Term, rewriter: Rewriter, *, is_top_down: bool = False) -> Term:
    """Replace each term for which `rewriter` gives another. It must not bring in a symbol that `root` binds."""
    done: dict[int, tuple[Term, Term]] = {}

    def visit(term: Term) -> Term:
        if id(term) not in done:
            new = rewriter(term) if is_top_down else None
            if new is None:
                args = [visit(arg) for arg in term.args]
                new = term if all(a is b for a, b in zip(args, term.args, strict=True)) else rebuilt(term, args)
                new = new if is_top_down else rewriter(new) or new
            done[id(term)] = term, _noted_like(new, term, visit)
        return done[id(term)][1]

    return visit(root)


def substitute(root: Term, values: Mapping[Symbol, Term]) -> Term:
    def replacement(term: Term) -> Term | None:
        if term.free.isdisjoint(values):
            return term
        if isinstance(term, Lambda) and not involved.isdisjoint(term.params):
            fresh = {param: type(param)(param.name) for param in term.params}
            return Lambda(list(fresh.values()), substitute(term.body, {**values, **fresh}))
        return values[term] if isinstance(term, Symbol) else None

    involved = frozenset(values).union(*(value.free for value in values.values()))
    return rewrite(root, replacement, is_top_down=True)


def replaced(root: Term, values: Mapping[Term, Term]) -> Term:
    """With other terms in place of whole subterms. None of them may hold the index of an `Each`."""
    return rewrite(root, values.get, is_top_down=True)


def bounds(index: Index, size: Term) -> Facts:
    return list(consequences(linear(size) - linear(index) - 1))


def facts_of(test: Term) -> Facts:
    """What is known of integers where a test holds."""
    is_negated = test.op == "not"
    inner = test.operands[0] if is_negated else test
    if (inner.op, len(inner.operands)) not in (("<", 2), ("zero?", 1)) or not all(map(is_integer, inner.operands)):
        return []
    if inner.op == "<":
        gap = linear(inner.operands[1]) - linear(inner.operands[0])
        return list(consequences(gap * -1 if is_negated else gap - 1))
    form = linear(inner.operands[0])
    if not is_negated:
        return [form, form * -1]
    return list(consequences(form - 1)) if is_nonnegative(form) else []


def simplified(root: Term, facts: Facts, tests: Sequence[Term] = ()) -> Term:
    """The term where the facts and the tests hold, with the branches that they decide taken."""

    def decided(term: Term) -> Term | None:
        if isinstance(term, Lambda) and not known.isdisjoint(term.params):
            return term  # its parameter hides a symbol that the facts are about
        if not isinstance(term, If):
            return None
        test = decide(visit(term.test), facts, tests)
        if isinstance(test, Constant):
            return visit(term.then if test.value else term.otherwise)
        then = simplified(term.then, [*facts, *facts_of(test)], [*tests, test])
        otherwise = simplified(term.otherwise, [*facts, *facts_of(negated(test))], [*tests, negated(test)])
        is_same = test is term.test and then is term.then and otherwise is term.otherwise
        return term if is_same else branch(test, then, otherwise)

    def visit(term: Term) -> Term:
        return rewrite(term, decided, is_top_down=True)

    known = frozenset().union(*(term.free for term in (*tests, *(atom for fact in facts for atom in fact.atoms))))
    return visit(root)


def decide(test: Term, facts: Facts, tests: Sequence[Term] = ()) -> Term:
    """True or false, if the facts or the tests settle this one."""
    test = truth(test)
    if test in tests or negated(test) in tests:
        return TRUE if test in tests else FALSE
    if test.op == "not":
        inner = decide(test.operands[0], facts)
        return negated(inner) if isinstance(inner, Constant) else test
    if (test.op, len(test.operands)) in (("<", 2), ("=", 2), ("zero?", 1)) and all(map(is_integer, test.operands)):
        gap = linear(test.operands[-1]) - (linear(test.operands[0]) if test.op != "zero?" else 0)
        if is_nonnegative(gap - 1, facts):
            return TRUE if test.op == "<" else FALSE
        if is_nonnegative(gap * -1 - int(test.op != "<"), facts):
            return FALSE
    return test


# Numbers.


def _folded(term: Call) -> Term | None:
    """A primitive's value on constants, unless it is a new collection, which could be of any size."""
    target = term.function.target if isinstance(term.function, Global) else None
    constants = [operand.value for operand in term.operands if isinstance(operand, Constant)]
    if not isinstance(target, Primitive) or target.is_effectful or not target.simple or term.latent:
        return None
    is_lookup = term.op in _LOOKUPS or term.op == "count"
    if len(constants) < len(term.operands) or not (is_lookup or term.op in _FOLDED):
        return None
    try:
        value = target.run(*constants)
    except (Error, TypeError):
        return None
    return Constant(value) if is_data(value) else None


def _arithmetic(name: str, *operands: Term) -> Term | None:
    if all(map(is_integer, operands)):
        return linear(Call(standard(name), operands)).term()
    if name in ("inc", "dec"):
        return None
    unit = ONE if name == "*" else ZERO
    kept = [operand for at, operand in enumerate(operands) if operand != unit or (name == "-" and at == 0)]
    if len(kept) == 1 and (name != "-" or len(operands) > 1):
        return kept[0]
    return Call(standard(name), kept) if len(kept) < len(operands) else None


def _extreme(name: str, *operands: Term) -> Term | None:
    """Of integers: only the operands that may be the extreme one stay."""
    if not operands or not all(map(is_integer, operands)):
        return None
    sign = 1 if name == "max" else -1
    kept: list[Term] = []
    for new in (part for operand in operands for part in (operand.operands if operand.op == name else [operand])):
        if not any(is_nonnegative((linear(old) - linear(new)) * sign) for old in kept):
            kept = [old for old in kept if not is_nonnegative((linear(new) - linear(old)) * sign)] + [new]
    return kept[0] if len(kept) == 1 else Call(standard(name), kept)


def _at_least_zero(form: Linear) -> Term:
    """The test that an integer form is zero or more, in one spelling."""
    if is_nonnegative(form) or is_nonnegative(form * -1 - 1):
        return TRUE if is_nonnegative(form) else FALSE
    for atom, times in form.atoms.items():
        if atom.op == "max" and len(atom.operands) == 2:
            first, second = (_at_least_zero(form.without(atom) + linear(part) * times) for part in atom.operands)
            if first == (FALSE if times > 0 else TRUE):
                return second
    if len(form.atoms) == 1 and is_nonnegative(linear(atom := next(iter(form.atoms)))):
        if form == linear(atom) * -1:
            return Call(standard("zero?"), [atom])
        if form == linear(atom) - 1:
            return negated(Call(standard("zero?"), [atom]))
    if form.constant >= 0:
        return negated(_at_least_zero(form * -1 - 1))
    larger = Linear(0, {atom: times for atom, times in form.atoms.items() if times > 0})
    return Call(standard("<"), [(larger - form - 1).term(), larger.term()])


def _ordered(gap: int, is_reversed: bool, low: Term, high: Term) -> Term | None:
    """`high` is at least `gap` above `low`."""
    if not (is_integer(low) and is_integer(high)):
        return None
    return _at_least_zero((linear(high) - linear(low)) * (-1 if is_reversed else 1) - gap)


def _equal(left: Term, right: Term) -> Term | None:
    if not (is_integer(left) and is_integer(right)):
        return None
    for gap in (linear(left) - linear(right), linear(right) - linear(left)):
        if is_nonnegative(gap):
            return _at_least_zero(gap * -1)
    return Call(standard("="), [left, right])


def _not(test: Term) -> Term | None:
    test = truth(test)
    if isinstance(test, Constant):
        return Constant(not test.value)
    if test.op == "not" and test.operands[0].op in ("<", "=", "zero?", "not"):
        return test.operands[0]
    return Call(standard("boolean"), test.operands) if test.op == "not" else Call(standard("not"), [test])


# Sequences.


def _how_many(number: Term) -> Term:
    """The size of `(range number)`."""
    return call("max", ZERO, number) if is_integer(number) else Call(standard("count"), [call("range", number)])


def is_vector(coll: Term) -> bool:
    if isinstance(coll, Constant):
        return isinstance(coll.value, Seq) and coll.value.is_vector
    return coll.op in ("vec", "vector", "softmax")


def _window(coll: Term) -> int | None:
    """The width of `(partition width 1 items)`, if the items are random, so that passes must see which they are."""
    width, step, items = coll.operands
    is_short = isinstance(width, Constant) and type(width.value) is int and 0 < width.value <= _MAX_WINDOW
    return int(number_in(width) or 0) if is_short and step == ONE and items.variables else None


def _count(coll: Term) -> Term | None:
    if isinstance(coll, Each):
        return coll.size
    if isinstance(coll, If):
        return branch(coll.test, size_of(coll.then), size_of(coll.otherwise))
    match coll.op, coll.operands:
        case "vec" | "sequence" | "seq" | "reverse" | "ppc/from-bottom", [inner]:
            return size_of(inner)
        case "vector" | "list", parts:
            return Constant(len(parts))
        case "ppc/sized", [_, size]:
            return size
        case "range", [end]:
            return _how_many(end)
        case "range", [start, end] if is_integer(start):
            return _how_many(call("-", end, start))
        case "repeat", [number, _]:
            return _how_many(call("long", number))
        case "take", [number, inner] if not inner.latent & Effect.ENDLESS:
            return call("min", _how_many(number), size_of(inner))
        case "drop" | "ppc/popped", [number, inner]:
            return _how_many(call("-", size_of(inner), _how_many(number)))
        case "partition", [_, _, inner] if width := _window(coll):
            return _how_many(call("-", size_of(inner), Constant(width - 1)))
        case "cons", [_, inner]:
            return call("inc", size_of(inner))
        case "concat", parts:
            return call("+", *map(size_of, parts))
        case "zipmap", [keys, values] if keys.op == "distinct" and size_of(keys) == size_of(values):
            return size_of(keys)
        case "group-statistics", [size, *_]:
            return size
        case "ppc/members", [keys, _]:
            return size_of(call("distinct", keys))
        case "zero-vector" | "identity-matrix", [size] if is_integer(size):
            return _how_many(size)
    return None


def _item(coll: Term, index: Term) -> Term | None:
    if isinstance(coll, Each):
        return substitute(coll.body, {coll.index: index})
    if isinstance(coll, If):
        return branch(coll.test, item(coll.then, index), item(coll.otherwise, index))
    at = index.value if isinstance(index, Constant) and type(index.value) is int else -1
    if isinstance(coll, Constant) and isinstance(coll.value, Seq) and 0 <= at < coll.value.size:
        return Constant(coll.value.at(at))
    match coll.op, coll.operands:
        case "vec" | "sequence" | "seq", [inner]:
            return item(inner, index)
        case "reverse", [inner]:
            return item(inner, call("-", size_of(inner), ONE, index))
        case "vector" | "list", parts if 0 <= at < len(parts):
            return parts[at]
        case "range", [] | [_]:
            return index
        case "range", [start, _] if is_integer(start):
            return call("+", start, index)
        case "repeat", [*_, value]:
            return value
        case "take", [_, inner] if not inner.latent & Effect.ENDLESS or inner.op in ("range", "repeat"):
            return item(inner, index)
        case "drop", [number, inner]:
            return item(inner, call("+", _how_many(number), index))
        case "partition", [_, _, inner] if width := _window(coll):
            return call("list", *(item(inner, call("+", index, Constant(place))) for place in range(width)))
        case "cons", [first, inner]:
            return branch(call("zero?", index), first, item(inner, call("dec", index)))
        case "concat", [first, second] if isinstance(second, Each) or isinstance(first, Each):
            size = size_of(first)
            is_first = call("<", index, size)
            return branch(is_first, item(first, ZERO if size == ONE else index), item(second, call("-", index, size)))
        case "zipmap", [keys, values] if keys.op == "distinct" and size_of(keys) == size_of(values):
            return call("vector", item(keys, index), item(values, index))
        case "distinct", _ if index.op == "get" and index.operands[0] == call("positions", coll):
            return index.operands[1]
    return None


def _has_known_items(coll: Term) -> bool:
    """Whether the graph knows how its items are made."""
    while coll.op in _SAME_ITEMS:
        coll = coll.operands[0]
    if isinstance(coll, If):
        return _has_known_items(coll.then) or _has_known_items(coll.otherwise)
    return isinstance(coll, Each) or coll.op in ("vector", "list", "range", "take", "drop", "cons", "concat", "reverse")


def _lookup(coll: Term, index: Term, default: Term) -> Term | None:
    """An item, or the default. Only a test on loop indices is spelt out, since the loop will decide it."""
    if not _has_known_items(coll) or not is_integer(index):
        return None
    size = size_of(coll)
    inside = branch(call("<", index, ZERO), FALSE, call("<", index, size))
    is_by_loop = any(isinstance(symbol, Index) for symbol in inside.free)
    is_plain = all(isinstance(atom, Index) or atom.op in ("count", "min", "max") for atom in linear(index).atoms)
    if isinstance(inside, Constant) or (is_by_loop and is_plain):
        return branch(call("<", index, ZERO), default, branch(call("<", index, size), item(coll, index), default))
    return None


def _nth(coll: Term, index: Term) -> Term | None:
    """The item itself, if an index out of range would still fail."""
    inner = coll
    while inner.op in _SAME_ITEMS:
        inner = inner.operands[0]
    if isinstance(inner, Each) and any(inner.index in draw.args for draw in draws_in(inner.body)):
        bare = replaced(inner.body, {draw: NIL for draw in draws_in(inner.body) if draw.args == (inner.index,)})
        return item(inner, call("long", index) if inner.index in bare.free else index)  # `nth` takes a float
    if inner.op == SIZED or (inner.op in ("concat", "drop") and inner.variables and is_integer(index)):
        return item(inner, index)
    if is_integer(index) and _has_known_items(coll) and call("<", index, size_of(coll)) == TRUE:
        return item(coll, index) if is_nonnegative(linear(index)) else None
    return None


def _last(coll: Term) -> Term | None:
    if not _has_known_items(coll) or not (coll.variables or isinstance(size_of(coll), Constant)):
        return None
    size = size_of(coll)
    return branch(call("zero?", size), NIL, item(coll, call("dec", size)))


def _peek(coll: Term) -> Term | None:
    if coll.op == "ppc/popped":
        number, stack = coll.operands
        return branch(
            call("zero?", size_of(coll)),
            NIL,
            item(call("ppc/from-bottom", stack), call("-", size_of(stack), ONE, number)),
        )
    return _last(coll) if is_vector(coll) else None


def _get(coll: Term, key: Term, default: Term = NIL) -> Term | None:
    if isinstance(coll, If) and isinstance(key, Constant):
        rest = [key] if default == NIL else [key, default]
        return branch(coll.test, call("get", coll.then, *rest), call("get", coll.otherwise, *rest))
    if coll.op == "hash-map" and all(isinstance(each, Constant) for each in (key, *coll.operands[::2])):
        keys = (key, *coll.operands[::2])  # collections and floats may be equal without being spelt alike
        is_plain = not any(isinstance(getattr(each, "value", None), Seq | Keyed | float) for each in keys)
        entries = dict(zip(coll.operands[::2], coll.operands[1::2], strict=False))
        return entries.get(key, default) if is_plain else None
    listed = coll.operands[0] if coll.op == "positions" else None
    if listed and listed.op == "distinct" and key.op == ITEM and key.operands[0] == listed:
        return key.operands[1]
    return _lookup(coll, key, default) if is_vector(coll) else None


def _not_nil(term: Term) -> Term:
    """Where nil would be an error, a lookup must find something."""
    found = None
    match term.op, term.operands:
        case "get", [table, key] if table.op == "zipmap" and table.operands[1].variables:
            keys, values = table.operands
            if keys == call("range"):
                found = call("nth", values, key)
            elif size_of(keys) == size_of(values):
                found = call("nth", values, position(keys, key))
        case "get", [coll, key] if is_vector(coll) and coll.variables:
            found = call("nth", coll, key)
        case "nth", [coll, key, default] if default == NIL and coll.variables:
            found = call("nth", coll, key)
        case "first" | "second", [coll] if coll.variables and _has_known_items(coll):
            found = call("nth", coll, ZERO if term.op == "first" else ONE)
    return term if found is None else found.with_note(term.note)


def _drop(number: Term, coll: Term) -> Term | None:
    if coll.op in _SAME_ITEMS:
        return call("drop", number, coll.operands[0])
    if coll.op == "drop":
        return call("drop", call("+", _how_many(number), _how_many(coll.operands[0])), coll.operands[1])
    if number == ZERO:
        return call("sequence", coll)
    if coll.op == "concat" and len(coll.operands) == 2 and size_of(coll.operands[0]) == number:
        return call("sequence", coll.operands[1])
    return None


def _same_items(name: str, coll: Term) -> Term | None:
    if coll.op in _SAME_ITEMS:
        return call(name, coll.operands[0])
    if name == "vec" and coll.op in ("vector", "list"):
        return call("vector", *coll.operands)
    return coll if name == "sequence" and (isinstance(coll, Each) or coll.op in ("distinct", "range")) else None


def _into(start: Term, coll: Term) -> Term | None:
    if not isinstance(start, Constant) or size_of(start) != ZERO:
        return None
    if is_vector(start):
        return call("vec", coll)
    if (
        isinstance(start.value, Map)
        and isinstance(coll, Each)
        and coll.body.op == "vector"
        and len(coll.body.operands) == 2
    ):
        return call("zipmap", *(each(coll.index, coll.size, part) for part in coll.body.operands))
    return None


def _column(at: int, table: Term) -> Term | None:
    keys = table.operands[0] if table.op == "zipmap" else None
    is_whole = keys and keys.op == "distinct" and size_of(keys) == size_of(table.operands[1])
    return call("seq", table.operands[at]) if is_whole else None


def _sum(function: Term, *rest: Term) -> Term | None:
    """`reduce` and `apply` of `+` have one spelling, and a short sum is written out."""
    if function != standard("+") or len(rest) not in (1, 2):
        return None
    *start, coll = rest
    if coll.op in ("vector", "list"):
        return call("+", *start, *coll.operands)
    if coll.op in _SAME_ITEMS:
        return _sum(function, *start, coll.operands[0])
    return call("+", *[each for each in start if each != ZERO], Call(standard("reduce"), [function, ZERO, coll]))


def _product(matrix: Term, vector: Term) -> Term | None:
    """A matrix that is made row by row, times a vector."""
    rows = matrix.operands[0] if matrix.op in _SAME_ITEMS else matrix
    if not (isinstance(rows, Each) and is_vector(rows.body) and vector.variables):
        return None
    index = Index(rows.index.name)
    return call("vec", each(index, rows.size, call("mmul", item(rows, index), vector)))


def _square_root(square: Term) -> Term | None:
    if (square.op == "*" and len(square.operands) == 2 and square.operands[0] == square.operands[1]) or (
        square.op == "pow" and number_in(square.operands[-1]) == 2
    ):
        root = square.operands[0]
    else:
        return None
    return root if isinstance(root, Draw) and root.variable.is_positive else None


_FOLDED = frozenset(
    ["+", "-", "*", "inc", "dec", "min", "max", "long", "<", ">", "<=", ">=", "=", "==", "nil?", "some?"]
)

# By the function's name and its number of arguments, or None for any number. A pattern gives None if it does not apply.
PATTERNS: Mapping[tuple[str | None, int | None], Callable[..., Term | None]] = MappingProxyType({
    **{(name, None): partial(_arithmetic, name) for name in ("+", "-", "*")},
    **{(name, 1): partial(_arithmetic, name) for name in ("inc", "dec")},
    **{(name, None): partial(_extreme, name) for name in ("min", "max")},
    ("/", 2): lambda top, bottom: top if bottom == ONE else None,
    ("long", 1): lambda number: number if is_integer(number) else None,
    ("sqrt", 1): _square_root,
    ("<", 2): partial(_ordered, 1, False),
    ("<=", 2): partial(_ordered, 0, False),
    (">", 2): partial(_ordered, 1, True),
    (">=", 2): partial(_ordered, 0, True),
    ("=", 2): _equal,
    ("==", 2): _equal,
    ("not=", 2): lambda left, right: negated(call("=", left, right)),
    ("zero?", 1): lambda number: _equal(number, ZERO),
    ("pos?", 1): lambda number: _ordered(1, False, ZERO, number),
    ("neg?", 1): lambda number: _ordered(1, False, number, ZERO),
    ("not", 1): _not,
    ("nil?", 1): lambda value: negated(value) if value.op == "seq" else None,
    ("identity", 1): lambda value: value,
    ("count", 1): _count,
    ("empty?", 1): lambda coll: call("zero?", size_of(coll)),
    (ITEM, 2): _item,
    ("nth", 2): _nth,
    ("nth", 3): _lookup,
    ("get", 2): _get,
    ("get", 3): _get,
    ("first", 1): lambda coll: _lookup(coll, ZERO, NIL),
    ("second", 1): lambda coll: _lookup(coll, ONE, NIL),
    ("last", 1): _last,
    ("peek", 1): _peek,
    ("rest", 1): lambda coll: call("drop", ONE, coll),
    ("next", 1): lambda coll: call("seq", call("drop", ONE, coll)),
    ("nthnext", 2): lambda coll, number: call("seq", call("drop", number, coll)),
    ("drop", 2): _drop,
    ("split-at", 2): lambda number, coll: call("vector", call("take", number, coll), call("drop", number, coll)),
    **{(name, 1): partial(_same_items, name) for name in _SAME_ITEMS},
    ("into", 2): _into,
    ("keys", 1): partial(_column, 0),
    ("vals", 1): partial(_column, 1),
    ("reduce", None): _sum,
    ("apply", None): _sum,
    ("mmul", 2): _product,
})  # fmt: skip
