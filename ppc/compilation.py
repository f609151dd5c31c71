"""A query with its data, on its way through the compiler: the graph's passes, then the specialiser and the planner."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ppc.compiler.static.optimiser import Optimiser
from ppc.compiler.tracing.tracer import is_param
from ppc.grammar import ir
from ppc.grammar.printer import print_query
from ppc.inference.planner import Planner, summation_of
from ppc.inputs.binding import Bound
from ppc.runtime.stages import INTERNAL_ERROR, optional_stage

if TYPE_CHECKING:
    from ppc.compiler.passes.pipeline import Solution, TracedQuery


class Compilation:
    """Each part is made when it is first needed. `traced` is None if no closed forms are wanted."""

    def __init__(
        self, bound: Bound, traced: Callable[[], "TracedQuery"] | None, recipe: Callable[[], Planner] | None
    ) -> None:
        self.source, self.context = bound.query, bound.context
        self._values, self._traced, self._recipe = bound.values, traced, recipe

    def afresh(self) -> "Compilation":
        return Compilation(Bound(self.source, self.context, self._values), self._traced, self._recipe)

    @cached_property
    def _has_params(self) -> bool:
        return any(map(is_param, ir.walk_program(self.source.body)))

    def _solved(self, *, is_printed: bool) -> "Solution | str":
        """Or why the graph is not used."""
        if not self._traced or self._values is None:
            return "its data are not values of its parameters"
        if self._has_params:
            return "it has a `param`"
        with optional_stage("solving the model graph"):
            return self._traced().solve(self._values, self.context, is_printed=is_printed)
        return INTERNAL_ERROR

    @cached_property
    def on_the_graph(self) -> "Solution | None":
        """As the passes leave it for a run, whether or not that is worth running."""
        solution = self._solved(is_printed=False)
        return None if isinstance(solution, str) else solution

    @property
    def to_run(self) -> "Solution | None":
        return self.on_the_graph if self.on_the_graph and self.on_the_graph.is_gain else None

    @cached_property
    def _printed(self) -> "Solution | str":
        return self._solved(is_printed=True)

    @property
    def to_print(self) -> "Solution | None":
        return self._printed if not isinstance(self._printed, str) and self._printed.is_gain else None

    @property
    def why_not_printed(self) -> str | None:
        """If something stopped the passes."""
        return self._printed if isinstance(self._printed, str) else None

    @cached_property
    def planner(self) -> Planner:
        query = self.to_run.query if self.to_run else self.source
        return Planner(Optimiser(query, self.context, keeps_params=False), self._recipe)

    @cached_property
    def compiled(self) -> ir.Query:
        """What the passes print, unless the specialiser can take it further."""
        if self.to_print is None:
            unsolved = Planner(Optimiser(self.source, self.context, keeps_params=False))
            return self._specialised(unsolved if self.to_run else self.planner)
        printed = self.to_print.query
        if self.source.params:
            return printed
        if self.to_print.is_closed:
            return min(self._specialised(self.planner), printed, key=_forms)
        if self.to_print.sums and self.planner.summation and self.planner.summation.closed:
            return self._specialised(self.planner)  # its sum covers the continuous variables too
        if self.to_print.weighs_in_loops:
            return printed
        return min(printed, self._specialised(self.planner), key=_weights)

    def stages(self) -> Iterator[tuple[str, ir.Query]]:
        """The program after each step of the compiler."""
        yield "source", self.source
        if solution := self.to_print:
            yield from ((name, solution.query_of(graph)) for name, graph in solution.stages)
        yield "specialise", self.compiled

    def _specialised(self, planner: Planner) -> ir.Query:
        query, summed = planner.optimiser.optimised.query, None
        if self._has_params:
            query = Optimiser(self.source, self.context, keeps_params=True).optimised.query
            if summation := summation_of(query, self.context, keeps_params=True):
                summed = summation.summed(bool(planner.summation and planner.summation.closed))
        else:
            summed = planner.summed
        return summed.query if summed and not summed.loses_rules else query


def _forms(query: ir.Query) -> int:
    return print_query(query, None).count("(")


def _weights(query: ir.Query) -> int:
    return sum(ir.callee(node) in ("observe", "factor") for node in ir.walk_program(query.body))
