"""Distributions, processes and records that a program defines. Each is a map of its fields and its methods.

A method is a function under the key `:method/NAME`, whose first argument is the map itself. Further keys of
that kind hold its type and mark its protocols.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ppc.grammar.errors import Error
from ppc.grammar.forms import Form, build, hidden, unqualified
from ppc.grammar.macros import binding_pairs
from ppc.grammar.patterns import destructure, whole
from ppc.grammar.values import TYPE_KEY, Keyword, Symbol, method_key

Template = Callable[[Form], object]  # gives a definition's value from the form that declares it

_OLD_NAMES = {"sample": "sample*", "observe": "observe*"}


def method_name(written: str) -> str:
    return _OLD_NAMES.get(written, written)


def _protocol_key(name: str) -> Keyword:
    return method_key("ppc.is." + unqualified(name))


def declared_by(form: Form, name: str) -> Iterator[tuple[str, Template]]:
    """The names that a form defines, other than by `def` and `defn`."""
    if form.head == "defdist":
        yield name, _distribution
    elif form.head == "defproc":
        yield name, _process
    elif form.head == "defprotocol":
        yield name, lambda _: _protocol_key(name)
        yield from ((each.head, partial(_dispatcher, each.head)) for each in form.items[2:] if each.head)
    else:
        yield from ((each, _record) for each in (f"->{name}", f"{name}."))
        yield f"map->{name}", lambda form: _from_map(form, hidden("fields", form.span))


def reify(form: Form, *parts: Form) -> object:
    return _instance(None, [], parts)


def _parts(form: Form) -> tuple[Form, list[tuple[Form, Form]], Sequence[Form]]:
    """The parameters, the bindings and the methods."""
    parts = [part for part in form.items[2:] if not isinstance(part.value, str)]
    if not parts or parts[0].kind != "vector":
        raise Error(f"{form.head} needs a vector of parameters after its name", form.span)
    has_bindings = len(parts) > 1 and parts[1].kind == "vector"
    bindings = binding_pairs(parts[1]) if has_bindings else []
    return parts[0], bindings, parts[1 + has_bindings :]


def _names(*patterns: Form) -> list[Form]:
    bound = [name for pattern in patterns for name, _ in destructure(pattern, whole(pattern))]
    return list({name.symbol: name for name in bound if " " not in name.value.name}.values())


def _bound(params: Form, bindings: Sequence[tuple[Form, object]], *body: object) -> object:
    """A method cannot add weight. There, `observe` is the older name of `observe*`, unless something else has it."""
    flat = [part for pair in bindings for part in pair]
    is_old = "observe" in _free(params, [part for part in (*flat, *body) if isinstance(part, Form)])
    return ("let", [*((Symbol("observe"), "observe*") if is_old else ()), *flat], *body)


def _free(params: Form, body: Sequence[Form]) -> set[str | None]:
    return {part.symbol for form in body for part in form.walk()} - {name.symbol for name in _names(params)}


def _distribution(form: Form) -> object:
    params, bindings, methods = _parts(form)
    fields = _names(params, *(pattern for pattern, _ in bindings))
    return ("fn", params, _bound(params, bindings, _instance(form.items[1], fields, methods)))


def _process(form: Form) -> object:
    params, state, methods = _parts(form)
    everything = [*params.items, *(pattern for pattern, _ in state)]
    later = (everything, _instance(form.items[1], _names(params, *everything[len(params.items) :]), methods))
    start = _bound(params, state, (form.items[1], *everything))
    return ("fn", (params, start), later) if state else ("fn", later)


def _record(form: Form) -> object:
    fields, _, methods = _parts(form)
    return ("fn", fields, _instance(form.items[1], _names(fields), methods))


def _from_map(form: Form, given: Form) -> object:
    return ("fn", [given], ("merge", (_record(form), *[None] * len(_parts(form)[0].items)), given))


def _dispatcher(name: str, form: Form) -> object:
    this, args = hidden("this", form.span), hidden("args", form.span)
    key = method_key(method_name(name))
    method = ("or", (key, this), ("ppc/extended-method", form.items[1], this, key))
    return ("fn", [this, Symbol("&"), args], ("apply", method, this, args))


def _instance(name: Form | None, fields: Sequence[Form], parts: Sequence[Form]) -> object:
    arities: dict[str, list[object]] = {}
    for method in parts:
        if method.symbol:  # the name of a protocol
            continue
        if not method.head or len(method.items) < 2 or method.items[1].kind != "vector" or not method.items[1].items:
            raise Error("expected a method, such as (sample* [this] ...)", method.span)
        arities.setdefault(method_name(method.head), []).append(_arity(fields, method))
    entries: list[tuple[Keyword, object]] = [(Keyword(field.value.name), field) for field in fields]
    entries += [(TYPE_KEY, [("quote", name), *(key for key, _ in entries)])] if name else []
    entries += [(_protocol_key(part.symbol), True) for part in parts if part.symbol]
    entries += [(method_key(called), ("fn", *each)) for called, each in arities.items()]
    return ("hash-map", *[part for entry in entries for part in entry])


def _arity(fields: Sequence[Form], method: Form) -> object:
    """It reads its fields from the map, so that it sees what `assoc` has changed."""
    params, body = method.items[1], method.items[2:]
    first, *others = params.items
    this = whole(first) if first.symbol != "_" else hidden("this", first.span)
    used = _free(params, body)
    reads: list[tuple[Form, object]] = [
        (each, (Keyword(each.value.name), this)) for each in fields if each.symbol in used
    ]
    reads += [] if first.symbol else [(first, this)]
    if "recur" in used:  # it gives new values for the parameters after `this`
        bindings = [part for each in others if each.symbol != "&" for part in (each, whole(each))]
        others, body = [whole(each) for each in others], [build(("loop", bindings, *body), method.span)]
    return ([this, *others], _bound(params, reads, *body))
