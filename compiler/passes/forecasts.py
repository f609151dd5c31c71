"""Splits a graph into what inference must see, and a forecast that is made afterwards from the posterior's draws."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ppc.compiler.graph.model import Graph, Opaque, Sample, variable_of
from ppc.compiler.graph.simplify import call, each, item, size_of
from ppc.compiler.graph.terms import (
    NIL,
    ZERO,
    Constant,
    Effect,
    Input,
    Term,
    Variable,
    family_of,
    parameters_of,
    standard,
)
from ppc.compiler.passes.setting import Setting
from ppc.grammar import ir
from ppc.runtime.ops import Kind

DRAWN = "what the forecast needs"  # the label of that prediction
_MAX_NUMBERS = 1_000  # in one draw of what the forecast needs


class Table(NamedTuple):
    """An input of the forecast, with an item for each draw: a number, or a vector of so many."""

    symbol: Input
    width: int | None


class Split(NamedTuple):
    """The model's result has what it can work out of the query's. It predicts a vector with an entry for each table."""

    model: Graph
    forecast: Graph
    tables: Sequence[Table]
    row: Opaque  # if the forecast ends with this, it predicts which draw it was made from


def split(graph: Graph, setting: Setting) -> Split | None:
    """None if there is no forecast, or if the model has code that cannot be traced."""
    later = [each for each in graph.statements if not each.may_weigh and each.defined not in graph.weighed]
    earlier = [statement for statement in graph.statements if statement not in later]
    opaque = [statement for statement in graph.statements if isinstance(statement, Opaque)]
    if not later or any(each not in later or Effect.STATE in each.effects for each in opaque):
        return None
    used = graph.result.free.union(*(statement.free for statement in later))
    needed = [each for each in earlier if isinstance(each, Sample) and each.variable in used]
    tables = [table for sample in needed if (table := _table_of(sample, setting))]
    if not needed or len(tables) < len(needed) or sum(table.width or 1 for table in tables) > _MAX_NUMBERS:
        return None
    rows = call("uniform-discrete", ZERO, size_of(tables[0].symbol))
    row = Sample(later[0].site, (), variable_of("draw", rows), rows)
    forecast = Graph([*graph.inputs, *(table.symbol for table in tables)], [row, *later], graph.result)
    for sample, table in zip(needed, tables, strict=True):
        forecast = _reading(forecast, sample, item(table.symbol, row.draw))
    wholes = [each(*sample.plates[0], sample.draw) if sample.plates else sample.draw for sample in needed]
    handed_on = [Constant(DRAWN), call("vector", *wholes)]
    prediction = Opaque(later[0].site, (), Variable("nothing"), standard("predict"), handed_on, Effect.STATE)
    own_row = replace(prediction, args=[Constant(DRAWN), row.draw])
    result = _without(graph.result, {statement.defined for statement in later})
    return Split(replace(graph, statements=[*earlier, prediction], result=result), forecast, tables, own_row)


def _without(result: Term, variables: set[Variable | None]) -> Term:
    """With nil for each entry that needs one of the variables."""
    if result.free.isdisjoint(variables):
        return result
    if result.op == "vector" or (result.op == "hash-map" and all(key.is_data for key in result.operands[::2])):
        return call(result.op, *(_without(part, variables) for part in result.operands))
    return NIL


def _reading(graph: Graph, sample: Sample, drawn: Term) -> Graph:
    return graph.with_values({sample.variable: lambda *at: call("nth", drawn, *at) if at else drawn})


def _table_of(sample: Sample, setting: Setting) -> Table | None:
    """If its values are one number, or a flat vector of a known size."""
    family, sizes = family_of(sample.dist), [plate.size for plate in sample.plates]
    if vector := parameters_of(sample.dist, "mvn", "dirichlet"):
        sizes.append(size_of(vector[0]))
    elif not family or family.kind is Kind.ANY:
        return None
    if len(sample.context) > len(sample.plates) or len(sizes) > 1:
        return None
    width = setting.data.size(sizes[0]) if sizes else None
    return Table(Input(ir.Var(sample.variable.name)), width) if width or not sizes else None
