"""The choice of a method for a factor graph."""

from collections.abc import Callable, Sequence

from ppc.compiler.factor_graphs.factors import Beliefs, FactorGraph, Scopes
from ppc.grammar.errors import Error
from ppc.inference.circuits import small
from ppc.inference.circuits.circuit import Circuit, TooWide
from ppc.inference.request import Request

METHODS = ("auto", "exact", "gibbs", "bp")


def circuit_of(graph: FactorGraph, queries: Sequence[Scopes]) -> Circuit | TooWide:
    try:
        return Circuit(graph, queries)
    except TooWide as refusal:
        return refusal


def answer(
    graph: FactorGraph, queries: Sequence[Scopes], request: Request, kept: Callable[[], Circuit | TooWide] | None = None
) -> Beliefs:
    """With "auto", from a circuit if one fits, and otherwise by Gibbs sampling. With "exact" it may raise `TooWide`.

    A log evidence of minus infinity proves the evidence impossible only if there is no warning. `kept` gives
    the circuit, if the caller keeps one.
    """
    if request.method not in METHODS:
        raise Error(f"the methods for finite variables are {', '.join(METHODS)}, not {request.method}")
    if request.method == "bp":
        from ppc.inference.belief_propagation import propagate

        return propagate(graph, queries, request)
    if request.method != "gibbs":
        circuit = kept() if kept else circuit_of(graph, queries)
        if isinstance(circuit, Circuit):
            if request.wants_map:
                return circuit.max_product()
            return small.sum_product(circuit) if small.is_small(circuit) else circuit.sum_product()
        if request.method == "exact":
            raise circuit
    from ppc.inference.gibbs.sampler import gibbs  # LLVM is slow to load

    return gibbs(graph, queries, request)
