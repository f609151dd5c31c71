"""`extend`, `extend-type` and `extend-protocol`. Each defines a protocol again, with the methods of more types.

The new value is a vector: the old value, and a map from types to maps of methods. So, as in Clojure, an extension
holds for what runs after it. A record's type is its name, and any other type is a keyword.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ppc.grammar import records
from ppc.grammar.errors import Error
from ppc.grammar.forms import Form, build
from ppc.grammar.values import Keyword, Symbol

HEADS = ("extend", "extend-type", "extend-protocol")

# Only those that are the same here as in Clojure: a list, for one, is not told from a lazy sequence.
_CLASSES = {
    "Object", "Number", "Long", "Double", "Ratio", "Boolean", "String", "Character", "Keyword", "Symbol",
    "IPersistentVector", "IPersistentMap", "IPersistentSet",
}  # fmt: skip


class Extension(NamedTuple):
    protocol: Form
    kind: Form
    methods: Sequence[Form]


def extensions_in(form: Form) -> Iterator[Extension]:
    if form.head not in HEADS or len(form.items) < 3:
        return
    first, *parts = form.items[1:]
    if form.head == "extend":
        for at in range(0, len(parts), 2):
            yield Extension(parts[at], first, parts[at + 1 : at + 2])
        return
    starts = [at for at, part in enumerate(parts) if at == 0 or not _is_method(part)]
    for start, end in zip(starts, [*starts[1:], len(parts)], strict=True):
        protocol, kind = (parts[start], first) if form.head == "extend-type" else (first, parts[start])
        yield Extension(protocol, kind, parts[start + 1 : end])


def extended(form: Form, extensions: Sequence[Extension], is_defined: Callable[[str], bool]) -> object:
    """The new value of the one protocol that `extensions`, which are in `form`, are for."""
    table: list[object] = []
    for _, kind, methods in extensions:
        if form.head == "extend" and not methods:
            raise Error("extend needs a map of methods after each protocol", form.span)
        table += [_type(kind, is_defined), methods[0] if form.head == "extend" else _method_map(methods)]
    return [extensions[0].protocol, ("hash-map", *table)]


def _is_method(form: Form) -> bool:
    return form.kind == "list"


def _type(kind: Form, is_defined: Callable[[str], bool]) -> object:
    if kind.kind == "atom" and kind.value is None:
        return Keyword("nil")
    name = (kind.symbol or "").rpartition(".")[2]
    if is_defined(f"map->{name}"):
        return ("quote", Symbol(name))
    if name in _CLASSES and kind.symbol in (name, f"java.lang.{name}", f"clojure.lang.{name}"):
        return Keyword(name)
    raise Error(f"ppc can extend only the file's records, nil and {', '.join(sorted(_CLASSES))}", kind.span)


def _method_map(methods: Sequence[Form]) -> object:
    entries: list[object] = []
    for method in methods:
        if not method.head:
            raise Error("expected a method, such as (area [this] ...)", method.span)
        entries += [Keyword(records.method_name(method.head)), build(("fn", *method.items[1:]), method.span)]
    return ("hash-map", *entries)
