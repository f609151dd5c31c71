"""The list of passes, and the way from a query through them to a smaller query."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ppc.compiler.graph.data import Data, with_scalars
from ppc.compiler.graph.emitter import emit
from ppc.compiler.graph.model import Graph, Rewrite, Statement, faults
from ppc.compiler.graph.terms import Input
from ppc.compiler.graph.tracer import trace
from ppc.compiler.passes.conjugacy import conjugacy
from ppc.compiler.passes.eliminate import ENUMERATION, FORWARD, MIXTURE, eliminate
from ppc.compiler.passes.itemise import itemise
from ppc.compiler.passes.kalman import kalman
from ppc.compiler.passes.normalise import normalise
from ppc.compiler.passes.pool import pool
from ppc.compiler.passes.regression import regression
from ppc.compiler.passes.setting import Setting
from ppc.compiler.passes.slicing import slicing
from ppc.compiler.passes.stabilise import stabilise
from ppc.compiler.passes.vector_kalman import vector_kalman
from ppc.compiler.static.tidy import tidy
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.runtime.context import Context
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.stages import Unsupported

# A run has better ways to do these than their own code, so it takes the models that they stand for.
_EXPANDED_FOR_A_RUN = ("sample-hidden-markov", "sample-kalman-smoother")


class Pass(NamedTuple):
    """If it raises `Unsupported`, the work of all the passes is dropped."""

    name: str
    run: Callable[[Graph, Setting], Graph]
    needs_a_loop: bool = True  # the specialiser does better with a program that has none


def simplify(graph: Graph, setting: Setting) -> Graph:
    """Terms simplify as they are built, so this only has to fill in the data that are single values."""
    return graph.mapped(lambda term: with_scalars(term, setting.data))


PASSES = (
    Pass("simplify", simplify, needs_a_loop=False),
    Pass("itemise", itemise, needs_a_loop=False),
    Pass("normalise", normalise, needs_a_loop=False),
    Pass("kalman", kalman),
    Pass("vector-kalman", vector_kalman),
    Pass("regression", regression),
    Pass("pool", pool),
    Pass("conjugacy", conjugacy),
    Pass("stabilise", stabilise, needs_a_loop=False),
    Pass("eliminate", eliminate),
    Pass("slice", slicing),
)


@dataclass(frozen=True)
class Solution:
    """`stages` has the graph as it was traced, and after each pass."""

    source: ir.Query
    setting: Setting
    stages: Sequence[tuple[str, Graph]]
    uses_stand_ins: bool

    @property
    def is_gain(self) -> bool:
        """Whether a pass has done something that the source would not get from the later stages."""
        return self.uses_stand_ins or any(each.is_gain(self.setting.is_printed) for each in self.rewrites)

    @property
    def graph(self) -> Graph:
        return self.stages[-1][1]

    @property
    def rewrites(self) -> Sequence[Rewrite]:
        return self.graph.rewrites

    @property
    def _weights(self) -> list[Statement]:
        """Those that depend on a draw."""
        return [each for each in self.graph.statements if each.may_weigh and any(x.variables for x in each.terms)]

    @property
    def is_closed(self) -> bool:
        return not self._weights

    @property
    def sums(self) -> bool:
        return any(rewrite.rule in (MIXTURE, ENUMERATION, FORWARD) for rewrite in self.rewrites)

    @property
    def weighs_in_loops(self) -> bool:
        return any(each.plates for each in self._weights)

    @cached_property
    def query(self) -> ir.Query:
        return self.query_of(self.graph)

    def given(self, values: Mapping[Input, Value]) -> "Solution":
        """With more inputs known."""
        return replace(self, setting=replace(self.setting, data=self.setting.data.with_inputs(values)))

    def query_of(self, graph: Graph) -> ir.Query:
        data, span = self.setting.data, self.source.body.span
        body = emit(graph, span, data)
        used = set(ir.free_vars(body))
        given = [each for each in graph.inputs if each in data.inputs]
        bindings = [(each.var, ir.Const(span, data.inputs[each])) for each in given if each.var in used]
        return replace(
            self.source,
            params=[each.var for each in graph.inputs if each not in given],
            pattern=None if given else self.source.pattern,
            body=ir.let(span, bindings, tidy(body) if self.setting.is_printed else body),
            log_evidence=self.source.log_evidence + graph.log_evidence,
        )


class TracedQuery:
    """A query without its data. It is traced once, and each set of data goes through the passes."""

    def __init__(self, query: ir.Query) -> None:
        self.query = query
        self._graphs: dict[bool, Graph | str] = {}
        library = standard_library()
        self._stand_ins = {library[name]: library[f"ppc/naive-{name}"] for name in _EXPANDED_FOR_A_RUN}

    @cached_property
    def _has_stand_ins(self) -> bool:
        nodes = ir.walk_program(self.query.body)
        return any(isinstance(node, ir.Global) and node.target in self._stand_ins for node in nodes)

    def graph(self, is_printed: bool) -> Graph | str:
        """Or why there is none."""
        uses_stand_ins = self._has_stand_ins and not is_printed
        if uses_stand_ins not in self._graphs:
            try:
                self._graphs[uses_stand_ins] = trace(self.query, self._stand_ins if uses_stand_ins else {})
            except Unsupported as reason:
                self._graphs[uses_stand_ins] = str(reason)
        return self._graphs[uses_stand_ins]

    def solve(
        self, values: Mapping[ir.Var, Value], context: Context, *, is_printed: bool, passes: Sequence[Pass] = PASSES
    ) -> Solution | str:
        """Or why the source stays as it is. A fault in the data is left for the source to report."""
        graph, uses_stand_ins = self.graph(is_printed), self._has_stand_ins and not is_printed
        if isinstance(graph, str):
            return graph
        inputs = {each: values[each.var] for each in graph.inputs if each.var in values}
        setting = Setting(Data(inputs, context, self.query.span), is_printed)
        try:
            stages = [("trace", graph), *_stages(graph, setting, passes)]
            solution = Solution(self.query, setting, stages, uses_stand_ins)
            _ = solution.query if solution.is_gain else None
        except Unsupported as reason:
            return str(reason)
        except Error as fault:
            return fault.message
        return solution


def _stages(graph: Graph, setting: Setting, passes: Sequence[Pass]) -> Iterator[tuple[str, Graph]]:
    for name, run, needs_a_loop in passes:
        statements = [*graph.statements, *(each for rewrite in graph.rewrites for each in rewrite.statements)]
        if needs_a_loop and not any(statement.plates for statement in statements):
            continue
        graph = run(graph, setting)
        if fault := next(faults(graph), None):
            raise AssertionError(f"after the pass {name}, {fault}")
        yield name, graph
