"""Takes out what inference need not see: draws that nothing uses, and weights that the data alone decide."""

import math
from dataclasses import replace

from ppc.compiler.graph.model import Factor, Graph, Observe, Sample, Statement, collected
from ppc.compiler.graph.simplify import total
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.runtime.stages import Unsupported


def slicing(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, _unused, lambda graph, statement: _constant(graph, statement, setting))


def _without(graph: Graph, statement: Statement) -> Graph:
    return replace(graph, statements=[each for each in graph.statements if each is not statement])


def _unused(graph: Graph, statement: Statement) -> Graph | None:
    if not isinstance(statement, Sample) or not statement.is_total or statement.variable in graph.result.free:
        return None
    return None if graph.users([statement.variable]) else _without(graph, statement)


def _constant(graph: Graph, statement: Statement, setting: Setting) -> Graph | None:
    if not isinstance(statement, Observe | Factor) or not all(term.is_data for term in statement.terms):
        return None
    log_weight = total(collected(statement.context, statement.log_weight))
    if not setting.data.knows(log_weight):
        return None
    value = float(setting.data.value(log_weight))
    if not math.isfinite(value):
        raise Unsupported("the data have no finite density")  # the source says best where that is
    return replace(_without(graph, statement), log_evidence=graph.log_evidence + value)
