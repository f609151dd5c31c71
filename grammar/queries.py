"""Picks one query of a file, and expands it."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass

from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span, suggestion
from ppc.grammar.expander import Expander, Scope, declare
from ppc.grammar.forms import Form, build
from ppc.grammar.macros import query_parts
from ppc.grammar.namespace import Library, Namespace, View
from ppc.grammar.patterns import destructure, whole
from ppc.grammar.skimming import complete
from ppc.grammar.toplevel import as_query, first_run, is_nameless, top_level
from ppc.grammar.values import Symbol
from ppc.grammar.versions import latest


@dataclass(frozen=True)
class Selected:
    """One query of a file, with the namespace in which `--value` is evaluated."""

    query: ir.Query
    namespace: Namespace

    def unpacker(self, argument: Sequence[Form], span: Span) -> ir.Node:
        """Code that gives the parameters' values, in order, when `argument` is the query's value."""
        names = [Form("atom", span, Symbol(var.name)) for var in self.query.params]
        pattern = self.query.pattern or build([], span)
        return self.namespace.expression([build(("let", [pattern, ("do", *argument)], names), span)], span)


def select_query(source: Source, forms: Sequence[Form], library: Library, name: str | None) -> Selected:
    forms = [form for form in top_level(forms) if not is_nameless(form)]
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
    form = queries[name]
    namespace.horizon = position = namespace.positions[form]
    version = latest(namespace.versions[name], position + 1)
    assert version
    if form in namespace.refused:
        version.expand()
    is_last = all(versions[-1].position <= position for versions in namespace.versions.values())
    if not is_last and (run := first_run(forms, name, form.span.start)):
        namespace.horizon = namespace.positions[run]
    namespace.space = version.space
    view = View(namespace, position, version.space, runs_later=True)
    return Selected(_query(name, complete(form), view), namespace)


def _query(name: str, form: Form, view: View) -> ir.Query:
    inner = as_query(form) if form.head == "def" else None
    pattern, parts = query_parts(inner.items[1:] if inner else form.items[2:])
    scope: Scope = ChainMap()
    for each, _ in destructure(pattern, whole(pattern)) if pattern else ():
        declare(each, scope)
    params = [var for var in scope.values() if var.is_named]
    body = Expander(view).top_level(parts, form.span, scope)
    return ir.Query(name, form.items[1].span, params, body, pattern, _log_evidence(form.items[1]))


def _log_evidence(name: Form) -> float:
    for key, value in name.meta.pairs("metadata") if name.meta else ():
        if key.keyword == "log-evidence":
            if type(value.value) not in (int, float) or not abs(value.value) < 1e308:
                raise Error(":log-evidence must be a finite number", value.span)
            return float(value.value)
    return 0.0
