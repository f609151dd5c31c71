"""The choice of a method for a factor graph."""

from collections.abc import Sequence

from ppc.compiler.circuits.circuit import Circuit, TooWide
from ppc.compiler.circuits.factors import Beliefs, FactorGraph, Scopes
from ppc.compiler.circuits.gibbs import gibbs
from ppc.compiler.circuits.propagation import propagate
from ppc.grammar.errors import Error
from ppc.runtime.inference.request import Request

METHODS = ("auto", "exact", "gibbs", "bp")


def answer(graph: FactorGraph, queries: Sequence[Scopes], request: Request) -> Beliefs:
    """With "auto", from a circuit if one fits, and otherwise by Gibbs sampling. With "exact" it may raise `TooWide`.

    A log evidence of minus infinity proves the evidence impossible only if there is no warning.
    """
    if request.method not in METHODS:
        raise Error(f"the methods for finite variables are {', '.join(METHODS)}, not {request.method}")
    if request.method == "bp":
        return propagate(graph, queries, request)
    if request.method != "gibbs":
        try:
            circuit = Circuit(graph, queries)
        except TooWide:
            if request.method == "exact":
                raise
        else:
            return circuit.max_product() if request.wants_map else circuit.sum_product()
    return gibbs(graph, queries, request)
