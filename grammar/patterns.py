"""Destructuring: one binding of a pattern becomes several bindings of plain symbols."""

from collections.abc import Iterator

from ppc.grammar.errors import Error
from ppc.grammar.forms import Form, build, hidden, unqualified
from ppc.grammar.values import Keyword, Symbol

Bindings = Iterator[tuple[Form, Form]]


def destructure(pattern: Form, value: Form) -> Bindings:
    if pattern.symbol is not None and "/" not in pattern.symbol:
        yield pattern, value
    elif pattern.kind == "vector":
        yield from _sequence(pattern, value)
    elif pattern.kind == "map":
        yield from _map(pattern, value)
    else:
        raise Error("expected a name, a vector or a map to bind", pattern.span)


def whole(pattern: Form) -> Form:
    """A symbol for the whole value that a pattern takes apart."""
    name = "items" if pattern.kind == "vector" else "entries"
    return pattern if pattern.symbol else hidden(f"{name} {id(pattern)}", pattern.span)  # a macro's share one place


def defaults(pattern: Form) -> dict[str | None, Form]:
    """A map pattern's `:or` forms, by name."""
    given = [value for key, value in pattern.pairs("a pattern's keys") if key.keyword == "or"]
    return {name.symbol: default for value in given for name, default in value.pairs("defaults")}


def _sequence(pattern: Form, value: Form) -> Bindings:
    source = whole(pattern)
    if value.symbol != source.symbol:
        yield source, value
    parts, position = iter(pattern.items), 0
    for part in parts:
        if part.symbol == "&" or part.keyword == "as":
            target = next(parts, None)
            if target is None:
                raise Error(f"a name must follow {part.span.text}", part.span)
            rest = ("nthnext", source, position)
            yield from destructure(target, source if part.keyword else build(remaining(target, rest), part.span))
        else:
            yield from destructure(part, build(("nth", source, position, None), part.span))
            position += 1


def remaining(pattern: Form, items: object) -> object:
    """What the pattern after `&` is matched against: a map pattern reads the items as keys and values."""
    return ("apply", "hash-map", items) if pattern.kind == "map" else items


def _map(pattern: Form, value: Form) -> Bindings:
    source, fallback = whole(pattern), defaults(pattern)
    if value.symbol != source.symbol:
        yield source, value

    def lookup(target: Form, key: object) -> Bindings:
        default = [fallback[target.symbol]] if target.symbol in fallback else []
        return destructure(target, build(("get", source, key, *default), target.span))

    for left, right in pattern.pairs("a pattern's keys"):
        if left.keyword == "as":
            yield from destructure(right, source)
        elif left.keyword in ("keys", "strs", "syms"):
            for item in right.items:
                name = item.symbol or item.keyword
                if name is None:
                    raise Error("expected a name to bind", item.span)
                keys = {"keys": Keyword(name), "strs": Form("atom", item.span, name), "syms": ("quote", Symbol(name))}
                yield from lookup(Form("atom", item.span, Symbol(unqualified(name))), keys[left.keyword])
        elif left.keyword != "or":
            yield from lookup(left, right)
