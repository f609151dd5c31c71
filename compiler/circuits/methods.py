"""The choice of a method for a factor graph."""

from collections.abc import Sequence

from ppc.compiler.circuits.circuit import Circuit
from ppc.compiler.circuits.factors import Beliefs, FactorGraph, Scopes
from ppc.runtime.inference.request import Request


def answer(graph: FactorGraph, queries: Sequence[Scopes], request: Request) -> Beliefs:
    circuit = Circuit(graph, queries)
    return circuit.max_product() if request.wants_map else circuit.sum_product()
