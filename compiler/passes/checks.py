"""Splits the checks of a model from its inference, so that the passes and the methods see the model as it was written.

The model also returns the draws that its observations depend on. A replay then reads those, and makes the checks.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ppc.compiler.graph.data import Data
from ppc.compiler.graph.emitter import emit
from ppc.compiler.graph.model import Graph, Guard, Observe, Opaque, Sample, Statement
from ppc.compiler.graph.simplify import ITEM, SIZED, branch, call, each, negated
from ppc.compiler.graph.terms import (
    NIL,
    Constant,
    Draw,
    Each,
    Effect,
    Global,
    Input,
    Term,
    Variable,
    number_in,
    standard,
)
from ppc.compiler.passes.eliminate import as_mixture
from ppc.compiler.passes.itemise import itemise
from ppc.compiler.passes.pipeline import TracedQuery
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.compiler.weights import UNNAMED_DATA
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Keyword, Value
from ppc.runtime.context import Context
from ppc.runtime.results.outcomes import CHECK_OF, LATENT, RETURNED

_PARTS_OF = (
    ITEM,
    SIZED,
    "nth",
    "get",
    "get-in",
    "mget",
    "first",
    "second",
    "last",
    "rest",
    "vec",
    "sequence",
    "flatten",
)
_STRETCHES_OF = ("take", "drop", "partition", "filter", "remove")


class Parts(NamedTuple):
    """The `replay` has the model's parameters, and `latent`, which is what the model returns under that key."""

    model: ir.Query
    replay: ir.Node
    latent: ir.Var
    observations: int | None  # about how many, if the sizes of their loops say


def split(query: ir.Query, values: Mapping[ir.Var, Value], context: Context) -> Parts | None:
    """None if some observation, or a draw that one needs, is inside code that cannot be traced."""
    graph = TracedQuery(query).graph(is_printed=False)
    if isinstance(graph, str):
        return None
    span = query.body.span
    data = Data({each: values[each.var] for each in graph.inputs if each.var in values}, context, span)
    try:
        observed = _observed(graph, Setting(data, is_printed=False))
        count = _count(observed, data)
    except Error:  # a fault in the data is left for the source to report
        return None
    if any(isinstance(each, Opaque) and not _calls(each, "sample") for each in observed.statements):
        return None
    drawn = [each for each in observed.statements if each.defined]
    latent = Input(ir.Var("latent"))
    checks = [_check(each) for each in observed.statements if isinstance(each, Observe)]
    replay = Graph([*graph.inputs, latent], checks, NIL)
    for at, statement in enumerate(drawn):
        replay = _reading(replay, statement, call("get", latent, Constant(at)))
    wholes = call("vector", *map(_whole, drawn))
    result = call("hash-map", Constant(RETURNED), graph.result, Constant(LATENT), wholes)
    no_data = Data({}, context, span)
    model = replace(query, body=emit(replace(graph, result=result), span, no_data))
    return Parts(model, emit(replay, span, no_data), latent.var, count)


def _count(graph: Graph, data: Data) -> int | None:
    loops = [[data.size(plate.size) for plate in each.plates] for each in graph.statements if each.may_weigh]
    return None if any(None in sizes for sizes in loops) else sum(math.prod(filter(None, sizes)) for sizes in loops)


def _calls(statement: Opaque, name: str) -> bool:
    return isinstance(statement.function, Global) and statement.function.standard_name == name


def _is_a_condition(observe: Observe) -> bool:
    return observe.dist.op == "flip" and [number_in(each) for each in observe.dist.operands] == [1]


def _observed(graph: Graph, setting: Setting) -> Graph:
    """Only the observations, and what they need. A label that serves one observation alone is summed into it.

    Given its own label, an observation says little of how well the others predict it.
    """
    statements = [
        Observe(each.site, each.context, each.args[-2], each.args[-1])
        if isinstance(each, Opaque) and _calls(each, "observe") and len(each.args) > 1
        else each
        for each in graph.statements
        if isinstance(each, Sample | Opaque) or (isinstance(each, Observe) and not _is_a_condition(each))
    ]
    graph = Graph(graph.inputs, statements, NIL)
    graph = replace(graph, statements=[each for each in statements if each.may_weigh or each.defined in graph.weighed])
    return exhaustively(itemise(exhaustively(graph, _one_for_both_arms), setting), as_mixture)


def _one_for_both_arms(graph: Graph, first: Statement) -> Graph | None:
    """A value that is observed in both arms of a branch is one observation."""
    guard = first.context[-1] if first.context else None
    if not isinstance(first, Observe) or not isinstance(guard, Guard):
        return None
    outer = first.context[:-1]
    for second in graph.statements:
        is_other_arm = second.context == (*outer, Guard(negated(guard.test)))
        if is_other_arm and isinstance(second, Observe) and second.value == first.value:
            both = replace(first, context=outer, dist=branch(guard.test, first.dist, second.dist))
            return graph.replaced([first, second], [both])
    return None


def _check(observe: Observe) -> Opaque:
    args = [Constant(CHECK_OF + _name_of(observe.value)), observe.dist, observe.value]
    effects = Effect.DRAWS | Effect.STATE
    return Opaque(observe.site, observe.context, Variable("nothing"), standard("ppc/check"), args, effects)


def _name_of(value: Term) -> str:
    """The key or the input that it is a part of, or else what the source calls it."""
    return _origin(value) or value.note.name or UNNAMED_DATA


def _origin(value: Term) -> str | None:
    if isinstance(value, Input):
        return value.name
    if isinstance(value, Constant):
        return value.definition.name if value.definition else value.note.name
    if isinstance(value, Each):
        return _origin(value.body)
    key = value.operands[1] if value.op == "get" else None
    if isinstance(key, Constant) and isinstance(key.value, Keyword):
        return key.value.name
    if value.op in _PARTS_OF or (value.op == "vector" and len(value.operands) == 1):
        return _origin(value.operands[0]) or value.operands[0].note.name
    if value.op in _STRETCHES_OF:
        return _origin(value.operands[-1])
    inner = _origin(value.operands[0]) if len(value.operands) == 1 else None
    return f"{value.op}-{inner}" if value.op and inner else None


def _whole(statement: Statement) -> Term:
    """All its values, with a level for each plate, and nil where it is not drawn."""
    assert statement.defined
    found: Term = Draw(statement.defined, statement.indices)
    for level in reversed(statement.context):
        found = branch(level.test, found, NIL) if isinstance(level, Guard) else each(*level, found)
    return found


def _reading(graph: Graph, statement: Statement, whole: Term) -> Graph:
    def read(*indices: Term) -> Term:
        found = whole
        for index in indices:
            found = call("get", found, index)
        return found

    assert statement.defined
    return graph.with_values({statement.defined: read})
