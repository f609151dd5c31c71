"""What the draws of a graph say about the shapes of its terms."""

from ppc.compiler.graph.model import Graph
from ppc.compiler.graph.simplify import ITEM, call, item, rewrite, size_of
from ppc.compiler.graph.terms import ON_NUMBERS, Draw, Each, Term, family_of, number_in
from ppc.compiler.passes.affine import PRODUCTS
from ppc.runtime.ops import Kind


def with_shapes(root: Term, graph: Graph) -> Term:
    """With the sizes of random vectors, and with a matrix times a vector taken row by row."""
    return rewrite(root, lambda term: _shaped(term, graph))


def is_number(term: Term, graph: Graph) -> bool:
    if isinstance(term, Draw):
        family = family_of(graph.samples[term.variable].dist) if term.variable in graph.samples else None
        return bool(family and family.kind in (Kind.INT, Kind.FLOAT))
    return term.op in ON_NUMBERS or number_in(term) is not None


def _drawn_size(term: Term, graph: Graph) -> Term | None:
    """Of a random vector, if all of that variable's have the same."""
    sample = graph.samples.get(term.variable) if isinstance(term, Draw) else None
    if not sample or sample.dist.op not in ("mvn", "dirichlet") or not family_of(sample.dist):
        return None
    size = size_of(sample.dist.operands[0])
    return size if size.is_data and size.free.isdisjoint(sample.indices) else None


def _is_flat(term: Term, graph: Graph) -> bool:
    """Whether it is a vector of numbers."""
    items = term.operands[0] if term.op == "vec" else term
    if isinstance(items, Each):
        return is_number(items.body, graph)
    if items.op == "vector":
        return all(is_number(part, graph) for part in items.operands)
    return _drawn_size(term, graph) is not None


def _shaped(term: Term, graph: Graph) -> Term | None:
    inner = term.operands[0] if term.op in ("count", ITEM) else None
    if inner is None:
        return None
    if inner.op in PRODUCTS and len(inner.operands) == 2 and _is_flat(inner.operands[1], graph):
        matrix, vector = inner.operands
        return size_of(matrix) if term.op == "count" else call("dot", item(matrix, term.operands[1]), vector)
    return _drawn_size(inner, graph) if term.op == "count" else None
