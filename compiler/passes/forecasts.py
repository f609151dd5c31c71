"""Splits a graph into what inference must see, and a forecast that is made afterwards from the posterior's draws."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ppc.compiler.graph.model import Graph, Opaque, Sample, variable_of
from ppc.compiler.graph.simplify import call, each, item, size_of
from ppc.compiler.graph.terms import ZERO, Effect, Input, Term, family_of
from ppc.compiler.passes.setting import Setting
from ppc.grammar import ir
from ppc.runtime.ops import Kind

_MAX_NUMBERS = 1_000  # in one draw of what the forecast needs


class Table(NamedTuple):
    """An input of the forecast, with an item for each draw: a number, or a vector of so many."""

    symbol: Input
    width: int | None


class Split(NamedTuple):
    """The model's result has one entry for each table."""

    model: Graph
    forecast: Graph
    tables: Sequence[Table]


def split(graph: Graph, setting: Setting) -> Split | None:
    """None unless the forecast has code that cannot be traced, which would keep gradients from the model."""
    later = [each for each in graph.statements if not each.may_weigh and each.defined not in graph.weighed]
    earlier = [statement for statement in graph.statements if statement not in later]
    opaque = [statement for statement in graph.statements if isinstance(statement, Opaque)]
    if not opaque or any(each not in later or Effect.STATE in each.effects for each in opaque):
        return None
    used = graph.result.free.union(*(statement.free for statement in later))
    needed = [each for each in earlier if isinstance(each, Sample) and each.variable in used]
    sizes = [_size(sample, setting) for sample in needed]
    if not needed or 0 in sizes or sum(size or 1 for size in sizes) > _MAX_NUMBERS:
        return None
    tables = [Table(Input(ir.Var(sample.variable.name)), size) for sample, size in zip(needed, sizes, strict=True)]
    rows = call("uniform-discrete", ZERO, size_of(tables[0].symbol))
    row = Sample(later[0].site, (), variable_of("draw", rows), rows)
    forecast = Graph([*graph.inputs, *(table.symbol for table in tables)], [row, *later], graph.result)
    for sample, table in zip(needed, tables, strict=True):
        forecast = _reading(forecast, sample, item(table.symbol, row.draw))
    wholes = [each(*sample.plates[0], sample.draw) if sample.plates else sample.draw for sample in needed]
    return Split(replace(graph, statements=earlier, result=call("vector", *wholes)), forecast, tables)


def _reading(graph: Graph, sample: Sample, drawn: Term) -> Graph:
    return graph.with_values({sample.variable: lambda *at: call("nth", drawn, *at) if at else drawn})


def _size(sample: Sample, setting: Setting) -> int | None:
    """How many numbers it has: None if it is one, and 0 if they do not make a flat vector of a known size."""
    family, sizes = family_of(sample.dist), [plate.size for plate in sample.plates]
    if sample.dist.op in ("mvn", "dirichlet") and family:
        sizes.append(size_of(sample.dist.operands[0]))
    elif not family or family.kind is Kind.ANY:
        return 0
    if len(sample.context) > len(sample.plates) or len(sizes) > 1:
        return 0
    return setting.data.size(sizes[0]) or 0 if sizes else None
