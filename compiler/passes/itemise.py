"""Makes a plate of an observation of a whole sequence from a distribution of numbers."""

from dataclasses import replace

from ppc.compiler.graph.data import Data
from ppc.compiler.graph.model import Graph, Observe, Plate, Statement, collected, terms_in
from ppc.compiler.graph.simplify import ITEM, call, item, size_of
from ppc.compiler.graph.terms import ON_NUMBERS, Draw, Each, If, Index, Input, Term, family_of, parameters_of, walk
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.grammar.values import Seq, Value
from ppc.runtime.ops import Kind
from ppc.runtime.stores import numbers_in

_MAKE_SEQUENCES = frozenset([
    "vector", "list", "vec", "sequence", "rest", "take", "drop", "subvec", "reverse", "concat", "filter", "filterv",
    "remove", "keep", "flatten", "range", "repeat", "sort", "ppc/sized",
])  # fmt: skip


def itemise(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, lambda graph, statement: _step(graph, statement, setting.data))


def _step(graph: Graph, old: Statement, data: Data) -> Graph | None:
    if not isinstance(old, Observe) or not _is_of_numbers(old.dist):
        return None
    items = _items(graph, old, data)
    if items is None:
        return None
    plate = Plate(Index("i"), size_of(items))
    return graph.replaced([old], [replace(old, context=(*old.context, plate), value=item(items, plate.iteration))])


def _is_of_numbers(dist: Term) -> bool:
    """Or a sequence of such distributions."""
    if isinstance(dist, If):
        return _is_of_numbers(dist.then) and _is_of_numbers(dist.otherwise)
    if isinstance(dist, Each):
        return _is_of_numbers(dist.body)
    if dist.op in ("vector", "list"):
        return all(map(_is_of_numbers, dist.operands))
    if dist.op in ("vec", "nth", ITEM) or parameters_of(dist, "truncated"):
        return any(map(_is_of_numbers, dist.operands[:1]))
    family = family_of(dist)
    return family is not None and family.kind is not Kind.ANY


def _items(graph: Graph, observe: Observe, data: Data) -> Term | None:
    """The sequence that is observed, if there is one."""
    value = observe.value
    if isinstance(value, Each) or value.op in _MAKE_SEQUENCES or _is_drawn_vector(graph, value):
        return value
    if value.op in ON_NUMBERS or not value.is_data:
        return None
    either = call("flatten", call("vector", value)).named("items")  # it takes a lone number too
    if isinstance(value, Input) and not data.knows(value):
        return None if _is_used_as_a_number(graph, value) else either
    answers = _are_sequences(_instances(observe, data))
    if True not in answers:
        return None
    return either if False in answers else value


def _is_drawn_vector(graph: Graph, value: Term) -> bool:
    sample = graph.samples.get(value.variable) if isinstance(value, Draw) else None
    return sample is not None and sample.dist.op in ("mvn", "dirichlet", "multinomial")


def _is_used_as_a_number(graph: Graph, value: Input) -> bool:
    terms = [graph.result, *(term for statement in graph.statements for term in statement.terms)]
    return any(term.op in ON_NUMBERS and value in term.operands for term in walk(*terms))


def _instances(observe: Observe, data: Data) -> Value:
    """What its value is each time, as far as the data say."""
    if data.knows(observe.value):
        return data.value(call("vector", observe.value))
    values = collected(observe.context, observe.value)
    is_known = all(term.is_data for term in terms_in(observe.context)) and data.knows(values)
    return data.value(values) if is_known else None


def _are_sequences(values: Value) -> set[bool]:
    if not isinstance(values, Seq):
        return set()
    if (numbers := numbers_in(values)) is not None:
        return {numbers.ndim > 1}
    return {isinstance(value, Seq) for value in values}
