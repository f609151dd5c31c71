"""A file's top level: its definitions and queries, and what each global name means."""

import math
from bisect import bisect_left
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span, suggestion
from ppc.grammar.expander import Expander, Scope, declare
from ppc.grammar.forms import Form, build, unqualified
from ppc.grammar.patterns import destructure, whole
from ppc.grammar.values import Symbol, Value

Library = Mapping[str, Value]  # a standard name's `Builtin`, `Definition` or constant

_FUNCTION_HEADS = ("defn", "defn-", "defm")
_DEFINITION_HEADS = ("def", "defonce", *_FUNCTION_HEADS)
_DECLARATION_HEADS = (*_DEFINITION_HEADS, "defquery", "ns", "use", "require")
_STANDARD_SPACES = ("clojure.core", "clojure.math", "anglican.", "Math/")


class Namespace:
    """The definitions among `forms`, as code at position `horizon` in the file sees them."""

    def __init__(self, forms: Sequence[Form], library: Library, horizon: float = math.inf) -> None:
        self.library = library
        self.horizon = horizon
        self.definitions: dict[str, list[ir.Definition]] = {}
        self.aliases: dict[str, str] = {}
        for form in forms:
            if form.head in ("ns", "require", "use"):
                self.aliases.update(_aliases(form))
            elif form.head in _DEFINITION_HEADS:
                name = _name_of(form)
                definition = ir.Definition(name, form.span, partial(self.expand_definition, form))
                self.definitions.setdefault(name, []).append(definition)

    def expression(self, forms: Sequence[Form], span: Span, scope: Scope | None = None) -> ir.Node:
        return Expander(_View(self, self.horizon)).top_level(forms, span, scope or ChainMap())

    def expand_definition(self, form: Form) -> ir.Node:
        parts = list(form.items[2:])
        if form.head in _FUNCTION_HEADS:
            while parts and (parts[0].kind == "map" or isinstance(parts[0].value, str)):
                del parts[0]
            parts = [build(("fn", *parts), form.span)]
        elif not parts or len(parts) > 1 + isinstance(parts[0].value, str):
            raise Error(f"{form.head} takes a name and one value", form.span)
        node = Expander(_View(self, form.span.start)).top_level(parts[-1:], form.span, ChainMap())
        if isinstance(node, ir.Fn):
            node.name = _name_of(form)
        return node


@dataclass
class _View:
    """The global names as one top-level form sees them."""

    namespace: Namespace
    position: float

    def resolve(self, name: str, span: Span, in_function: bool) -> ir.Node | None:
        versions = self.namespace.definitions.get(name, [])
        horizon = max(self.position + 1, self.namespace.horizon) if in_function else self.position
        earlier = bisect_left(versions, horizon, key=lambda definition: definition.span.start)
        if earlier:
            return ir.Global(span, versions[earlier - 1])
        library, (alias, slash, rest) = self.namespace.library, name.partition("/")
        name = self.namespace.aliases.get(alias, alias) + slash + rest if rest else name
        standard = unqualified(name) if name not in library and name.startswith(_STANDARD_SPACES) else name
        if standard not in library:
            return ir.Global(span, versions[0]) if versions else None
        found = library[standard]
        return ir.Global(span, found) if isinstance(found, ir.Builtin | ir.Definition) else ir.Const(span, found)

    def defines(self, name: str) -> bool:
        return name in self.namespace.definitions

    def names(self) -> Iterable[str]:
        return [*self.namespace.definitions, *self.namespace.library]


@dataclass(frozen=True)
class Program:
    """One query of a file, with the namespace in which `--value` is evaluated."""

    query: ir.Query
    namespace: Namespace

    def unpacker(self, argument: Sequence[Form], span: Span) -> ir.Node:
        """Code that gives the parameters' values, in order, when `argument` is the query's value."""
        names = [Form("atom", span, Symbol(var.name)) for var in self.query.params]
        pattern = self.query.pattern or build([], span)
        return self.namespace.expression([build(("let", [pattern, ("do", *argument)], names), span)], span)


def top_level(forms: Iterable[Form]) -> Iterator[Form]:
    """The forms, with wrappers that only group them taken off."""
    for form in forms:
        if form.head in ("do", "with-primitive-procedures") and any(is_declaration(part) for part in form.walk()):
            yield from top_level(form.items[1 if form.head == "do" else 2 :])
        else:
            yield form


def is_declaration(form: Form) -> bool:
    return form.head in _DECLARATION_HEADS


def select_query(source: Source, forms: Sequence[Form], library: Library, name: str | None) -> Program:
    forms = list(top_level(forms))
    queries = {_name_of(form): form for form in forms if form.head == "defquery"}
    listed = ", ".join(queries)
    if not queries:
        near = [form for form in forms if form.head and suggestion(form.head, ["defquery"])]
        raise Error("there is no defquery in this file", near[0].items[0].span if near else Span(source, 0, 0))
    if name is None and len(queries) > 1:
        raise Error(f"choose a query with --query: {listed}", list(queries.values())[1].items[1].span)
    if name is not None and name not in queries:
        raise Error(f"{source.name} has no query named {name}; it has {listed}")
    form = queries[name or listed]
    namespace = Namespace(forms, library, form.span.start)
    return Program(_query(form, namespace), namespace)


def _aliases(form: Form) -> Iterator[tuple[str, str]]:
    for spec in form.walk():
        for key, alias in pairwise(spec.items):
            if key.keyword == "as" and alias.symbol and spec.items[0].symbol:
                yield alias.symbol, spec.items[0].symbol


def _name_of(form: Form) -> str:
    if len(form.items) < 2 or form.items[1].symbol is None:
        raise Error(f"{form.head} needs a name", form.span)
    return form.items[1].symbol


def _query(form: Form, namespace: Namespace) -> ir.Query:
    parts = list(form.items[2:])
    if len(parts) > 1 and isinstance(parts[0].value, str):
        del parts[0]
    pattern = None
    if parts and (parts[0].kind == "vector" or parts[0].symbol or (parts[0].kind == "map" and len(parts) > 1)):
        pattern = parts.pop(0)
    elif any(part.symbol == "$value" for part in form.walk()):
        pattern = Form("atom", form.items[1].span, Symbol("$value"))
    scope: Scope = ChainMap()
    for name, _ in destructure(pattern, whole(pattern)) if pattern else ():
        declare(name, scope)
    params = [var for var in scope.values() if var.is_named]
    body = namespace.expression(parts, form.span, scope)
    return ir.Query(_name_of(form), form.items[1].span, params, body, pattern, _log_evidence(form.items[1]))


def _log_evidence(name: Form) -> float:
    for key, value in name.meta.pairs("metadata") if name.meta else ():
        if key.keyword == "log-evidence":
            if type(value.value) not in (int, float) or not abs(value.value) < 1e308:
                raise Error(":log-evidence must be a finite number", value.span)
            return float(value.value)
    return 0.0
