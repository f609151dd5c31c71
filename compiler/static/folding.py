"""Runs a long loop that has no random or unknown input, such as a Kalman filter over given data, as native code."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppc.compiler.native.simulation import Simulation
from ppc.compiler.tracing.carrying import Unsupported
from ppc.grammar import ir
from ppc.grammar.values import Value, vector
from ppc.runtime import shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.graph import Gaussian
from ppc.runtime.delayed.joining import packed, unpacked, without_graph
from ppc.runtime.delayed.machine import always
from ppc.runtime.evaluator import Env, Gone
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Unknown

if TYPE_CHECKING:
    from ppc.compiler.static.specialiser import Specialiser

_MIN_DATA = 4_000  # numbers; less than this does not pay for starting LLVM


def run_natively(machine: "Specialiser", node: ir.Loop, env: Env, values: Sequence[Value]) -> list[Value]:
    """The loop's value, with the graph and the evidence brought up to date, or nothing if it cannot be done."""
    if machine.context.data_size < _MIN_DATA:
        return []
    from ppc.compiler.native.kernel import Kernel

    machine.pools.release()
    start, count, graph = machine.mark(), machine.count, machine.graph
    tracer = Simulation(machine.context, always, max_unrolled=2_000)
    tracer.graph, tracer.ledger, tracer.site, tracer.has_delayed, past = (
        graph,
        machine.ledger,
        machine.site,
        True,
        graph.version,
    )
    tracer.state, tracer.collects_undrawn = machine.state, False
    try:
        result = tracer.reportable(tracer.run(tracer.loop(node, dict(env), values)))
        changed, made = graph.since(past)
        pattern = [
            (each, list(each.law.slopes) if isinstance(each.law, Gaussian) else []) for each in (*changed, *made)
        ]
        outcome = vector([result, without_graph(tracer.state), vector(packed(*entry) for entry in pattern)])
        is_closed = machine.count == count and not tracer.last_draw and not tracer.meets_terms_of(machine, outcome)
        sample = is_closed and Kernel(tracer.finished(outcome), False, machine.context).simulate(
            Layout(1), np.random.SeedSequence(0), ctypes.c_int64(0)
        )
    except (Unsupported, Unknown, Gone):
        sample = False
    machine.go_back(start)
    if not sample or sample.place is None:
        return []
    known = shapes.map_leaves(sample.outcome, lambda column: column.at(0))
    result, machine.state, laws = shapes.map_leaves(known, lambda number: _owned(number, machine), Delayed)
    for (variable, parents), numbers in zip(pattern, laws, strict=True):
        graph.assign(variable, unpacked(numbers, parents))
    machine.weigh(sample.log_scale)
    return [result]


def _owned(number: Delayed, machine: "Specialiser") -> Delayed:
    number.owner = machine
    return number
