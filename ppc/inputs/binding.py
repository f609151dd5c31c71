"""Gives a query's parameters their values, from data or from `--value`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ppc.compiler.static.effects import standard_call
from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.queries import Selected
from ppc.grammar.reader import read
from ppc.grammar.values import Value
from ppc.runtime.context import Context
from ppc.runtime.stores import size_of
from ppc.runtime.values import is_data

Bindings = list[tuple[ir.Var | None, ir.Node]]


class Bound(NamedTuple):
    """The query with its data as constants, and a context sized for it. `values` is None unless all are plain data."""

    query: ir.Query
    context: Context
    values: Mapping[ir.Var, Value] | None


def bind(program: Selected, data: Mapping[str, Value], value: str | None) -> Bound:
    query, context = program.query, Context()
    bindings: Bindings = [(var, ir.Const(query.span, data[var.name])) for var in query.params if var.name in data]
    if value is not None:
        if bindings:
            raise Error("give either data or a value, not both")
        bindings = _from_value(program, value, context)
    bound = {var for var, _ in bindings}
    left = [var for var in query.params if var not in bound]
    body = ir.let(query.body.span, bindings, query.body)
    query = replace(query, params=left, body=body, pattern=None if bound else query.pattern)
    context.data_size = size_of(ir.constants(body))
    values = {var: node.value for var, node in bindings if var and isinstance(node, ir.Const)}
    return Bound(query, context, values if len(values) == len(bindings) else None)


def _from_value(program: Selected, text: str, context: Context) -> Bindings:
    source = Source("--value", text)
    span, params = Span(source, 0, len(text)), program.query.params
    code = program.unpacker(read(source), span)
    values = context.evaluate_once(code, 0)
    if is_data(values):
        return [(var, ir.Const(span, value)) for var, value in zip(params, values, strict=True)]
    # Functions and distributions have no literal form, so the expression itself goes into the program.
    whole = ir.Var("arguments", is_named=False)
    parts = [standard_call(code, "nth", [ir.Local(span, whole), ir.Const(span, at)]) for at in range(len(params))]
    return [(whole, code), *zip(params, parts, strict=True)]
