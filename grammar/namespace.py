"""A file's top level: its definitions and queries, and what each global name means."""

import math
import re
from bisect import bisect_left
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ppc.grammar import ir, records, usermacros
from ppc.grammar.errors import Error, Source, Span, suggestion
from ppc.grammar.expander import Expander, Scope, declare
from ppc.grammar.forms import MAX_NESTING, Form, build
from ppc.grammar.imports import Imports
from ppc.grammar.macros import query_parts
from ppc.grammar.patterns import destructure, whole
from ppc.grammar.skimming import complete
from ppc.grammar.values import Keyword, Symbol, Value

_FUNCTION_HEADS = ("defn", "defn-", "defm", "def-cps-fn", "defmacro")
_DEFINITION_HEADS = ("def", "defonce", "defmulti", *_FUNCTION_HEADS)
_RECORD_HEADS = ("defdist", "defproc", "defprotocol", "defrecord", "deftype")
_IMPORT_HEADS = ("ns", "ns+", "use", "require", "alias")
_DECLARATION_HEADS = frozenset([*_DEFINITION_HEADS, *_RECORD_HEADS, *_IMPORT_HEADS, "defquery", "declare"])
_WRAPPERS = ("do", "time", "with-primitive-procedures")
_DECLARES, _MAKES_QUERY = re.compile(r"[('`]\s*def"), re.compile(r"\(query\s")
_QUOTES = re.compile(r"['`]|\(quote\s")
_MAX_EXPANSIONS = 20_000


class Library(dict[str, Value]):
    """Each standard name's `Builtin`, `Definition` or constant, and the means to run a macro."""

    def __init__(self, names: Mapping[str, Value], run: usermacros.Run) -> None:
        super().__init__(names)
        self.run = run


class Namespace:
    """The definitions among `forms`. Functions see them as they are at position `horizon` in the file."""

    def __init__(self, forms: Sequence[Form], library: Library) -> None:
        self.forms = forms
        self.library = library
        self.horizon = math.inf
        self.imports = Imports()
        self.definitions: dict[str, list[ir.Definition]] = {}
        self.queries: dict[str, Form] = {}
        self.query_values: dict[str, ir.Definition] = {}
        self.macros: dict[ir.Definition, bool] = {}  # whether each may stand for definitions
        self.first_mentions: dict[str, int] = {}  # where each name is defined or declared
        self.expansions = 0
        self._declaring_calls: set[Form] = set()
        for form in forms:
            self._add(form, 0)

    def _add(self, form: Form, depth: int) -> None:
        head = form.head
        if head in _IMPORT_HEADS:
            self.imports.add(complete(form))
        elif head == "declare":
            self._declare(complete(form))
        elif head in _DECLARATION_HEADS:
            self._define(form if len(form.items) > 1 and head != "defprotocol" else complete(form))
        elif head and self.macros and depth < MAX_NESTING:
            view = _View(self, form.span.start)
            if (macro := view.macro(form)) and self.macros[macro]:
                with suppress(Error):  # the query may not need it
                    for part in top_level(filter(None, [view.expand_macro(complete(form))])):
                        self._declaring_calls.update([form] * is_declaration(part))
                        self._add(part, depth + 1)

    def _declare(self, form: Form) -> None:
        if any(item.keyword for item in form.items):
            self.imports.add_primitives(form.items[1:])
        else:
            for item in form.items[1:]:
                self.first_mentions.setdefault(item.symbol or "", form.span.start)

    def _define(self, form: Form) -> None:
        name, head, expand = self.imports.local(_name_of(form)), form.head, self.expand_definition
        if head == "defquery":
            self.queries[name] = form
            self.query_values[name] = ir.Definition(name, form.span, partial(expand, form, name))
            return
        if head == "def" and _mentions(form, _MAKES_QUERY) and _as_query(complete(form)):
            self.queries[name] = form
        if head == "defonce" and name in self.definitions:
            return
        for each in dict(records.declared_by(form, name)) if head in _RECORD_HEADS else [name]:
            definition = ir.Definition(each, form.span, partial(expand, form, each))
            self.definitions.setdefault(each, []).append(definition)
            self.first_mentions.setdefault(each, form.span.start)
            if head == "defmacro":
                self.macros[definition] = _mentions(form, _DECLARES, 1)

    def expression(self, forms: Sequence[Form], span: Span) -> ir.Node:
        forms = [form for form in forms if form not in self._declaring_calls]
        return Expander(_View(self, self.horizon)).top_level(forms, span, ChainMap())

    def expand_definition(self, form: Form, name: str) -> ir.Node:
        form = complete(form)
        parts = list(form.items[2:])
        if form.head in _RECORD_HEADS:
            value = dict(records.declared_by(form, _name_of(form)))[name](form)
        elif form.head == "defmulti":
            raise Error("ppc has no multimethods; use case or cond in a function", form.span)
        elif form.head == "defquery":
            value = ("query", *parts)
        elif form.head in _FUNCTION_HEADS:
            while parts and (parts[0].kind == "map" or isinstance(parts[0].value, str)):
                del parts[0]
            value = ("fn", *parts)
        elif not parts or len(parts) > 1 + isinstance(parts[0].value, str):
            raise Error(f"{form.head} takes a name and one value", form.span)
        else:
            value = parts[-1]
        node = Expander(_View(self, form.span.start)).top_level([build(value, form.span)], form.span, ChainMap())
        if isinstance(node, ir.Fn):
            node.name = name
        return node


@dataclass
class _View:
    """The global names as one top-level form sees them."""

    namespace: Namespace
    position: float
    runs_later: bool = False  # all of it, as a query does

    def resolve(self, name: str, span: Span, in_function: bool) -> ir.Node | None:
        """As in Clojure, a standard name keeps its meaning in the forms before the one that redefines it."""
        namespace = self.namespace
        name = namespace.imports.local(name)
        own = self._version(name, in_function or self.runs_later) if self.defines(name) else None
        if own is None and (standard := namespace.imports.standard(name, namespace.library)):
            found = namespace.library[standard]
            if standard == "eval" and namespace.definitions:
                return self._eval(span)
            return ir.Global(span, found) if isinstance(found, ir.Builtin | ir.Definition) else ir.Const(span, found)
        own = own or self._version(name, in_function or self.runs_later)
        own = own or next(iter(namespace.definitions.get(name, ())), None)
        if own in namespace.macros:
            raise Error(f"{name} is a macro: it is not a value, and must be defined before it is used", span)
        return ir.Global(span, own) if own else self.query(name, span)

    def _eval(self, span: Span) -> ir.Node:
        """`eval`, with those of the file's definitions whose names the file quotes."""
        namespace = self.namespace
        forms = [
            complete(form) for form in namespace.forms if form.head not in _IMPORT_HEADS and _mentions(form, _QUOTES)
        ]
        quoted = [part for form in forms for part in form.walk() if part.head in ("quote", "syntax-quote")]
        names = sorted({part.symbol or "" for form in quoted for part in form.walk()} - {"eval"})
        known = [name for name in names if (own := self._version(name, True)) and own not in namespace.macros]
        table = ("hash-map", *[part for name in known for part in (("quote", Symbol(name)), Symbol(name))])
        view = _View(namespace, max(self.position, namespace.horizon))
        return Expander(view).top_level([build(("partial", "ppc/eval-with", table), span)], span, ChainMap())

    def _version(self, name: str, runs_later: bool) -> ir.Definition | None:
        versions = self.namespace.definitions.get(name, [])
        horizon = max(self.position + 1, self.namespace.horizon) if runs_later else self.position
        earlier = bisect_left(versions, horizon, key=lambda definition: definition.span.start)
        return versions[earlier - 1] if earlier else None

    def query(self, name: str, span: Span) -> ir.Node | None:
        found = self.namespace.query_values.get(name)
        return ir.Global(span, found) if found and not self.defines(name) else None

    def defines(self, name: str) -> bool:
        name = self.namespace.imports.local(name)
        return name in self.namespace.definitions and self.namespace.first_mentions[name] <= self.position

    def macro(self, form: Form) -> ir.Definition | None:
        found = self._version(self.namespace.imports.local(form.items[0].value.name), False)
        return found if found in self.namespace.macros else None

    def expand_macro(self, form: Form) -> Form | None:
        namespace = self.namespace
        if not namespace.macros or not (macro := self.macro(form)):
            return None
        namespace.expansions += 1
        if namespace.expansions > _MAX_EXPANSIONS:
            raise Error(f"macros have been expanded {_MAX_EXPANSIONS:,} times, which is the limit", form.span)
        return usermacros.expanded(macro, form, namespace.library.run, namespace.expansions)

    def why_unknown(self, name: str, others: Iterable[str]) -> str:
        imports, known = self.namespace.imports, [*others, *self.namespace.definitions, *self.namespace.library]
        return imports.why_unknown(name) or f"unknown name {name}{imports.doubt()}{suggestion(name, known)}"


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
    for given in forms:
        is_wrapper = given.head in _WRAPPERS
        form = complete(given) if is_wrapper and _mentions(given, _DECLARES) else given
        if is_wrapper and any(map(is_declaration, form.walk())):
            has_names = form.head == "with-primitive-procedures"
            if has_names:
                yield build(("declare", Keyword("primitive"), *form.items[1].items), form.span)
            yield from top_level(form.items[1 + has_names :])
        else:
            yield form


def _mentions(form: Form, pattern: re.Pattern[str], skip: int = 0) -> bool:
    return bool(pattern.search(form.span.source.text, form.span.start + skip, form.span.end))


def is_declaration(form: Form) -> bool:
    return form.head in _DECLARATION_HEADS


def select_query(source: Source, forms: Sequence[Form], library: Library, name: str | None) -> Program:
    forms = list(top_level(forms))
    namespace = Namespace(forms, library)
    queries = namespace.queries
    listed = ", ".join(queries)
    if not queries:
        near = [form for form in forms if form.head and suggestion(form.head, ["defquery"])]
        raise Error("there is no defquery in this file", near[0].items[0].span if near else Span(source, 0, 0))
    if name is None and len(queries) > 1:
        raise Error(f"choose a query with --query: {listed}", list(queries.values())[1].items[1].span)
    if name is not None and name not in queries:
        raise Error(f"{source.name} has no query named {name}; it has {listed}")
    name = name or listed
    form = complete(queries[name])
    runs = re.compile(rf"\(doquery\s+\S+\s+{re.escape(name)}\s")
    first_run = next((each for each in forms if each.span.start > form.span.start and _mentions(each, runs)), form)
    namespace.horizon = first_run.span.start
    return Program(_query(name, form, namespace), namespace)


def _name_of(form: Form) -> str:
    if len(form.items) < 2 or form.items[1].symbol is None:
        raise Error(f"{form.head} needs a name", form.span)
    return form.items[1].symbol


def _as_query(definition: Form) -> Form | None:
    """The `query` form that is a `def`'s value."""
    value = definition.items[-1]
    while value.head == "with-primitive-procedures":
        value = value.items[-1]
    return value if value.head == "query" else None


def _query(name: str, form: Form, namespace: Namespace) -> ir.Query:
    inner = _as_query(form) if form.head == "def" else None
    pattern, parts = query_parts(inner.items[1:] if inner else form.items[2:])
    scope: Scope = ChainMap()
    for each, _ in destructure(pattern, whole(pattern)) if pattern else ():
        declare(each, scope)
    params = [var for var in scope.values() if var.is_named]
    body = Expander(_View(namespace, form.span.start, runs_later=True)).top_level(parts, form.span, scope)
    return ir.Query(name, form.items[1].span, params, body, pattern, _log_evidence(form.items[1]))


def _log_evidence(name: Form) -> float:
    for key, value in name.meta.pairs("metadata") if name.meta else ():
        if key.keyword == "log-evidence":
            if type(value.value) not in (int, float) or not abs(value.value) < 1e308:
                raise Error(":log-evidence must be a finite number", value.span)
            return float(value.value)
    return 0.0
