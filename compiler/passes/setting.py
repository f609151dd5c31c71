"""What every pass is given besides the graph, and the loop that most of them share."""

from collections.abc import Callable
from dataclasses import dataclass

from ppc.compiler.graph.data import Data
from ppc.compiler.graph.model import Graph, Statement


@dataclass(frozen=True)
class Setting:
    """The graph is either printed, for a person and for any engine, or handed to the planner to be run."""

    data: Data
    is_printed: bool


def exhaustively(graph: Graph, *steps: Callable[[Graph, Statement], Graph | None]) -> Graph:
    """Try each step on each statement, until none gives a new graph."""
    while True:
        attempts = (step(graph, statement) for statement in graph.statements for step in steps)
        changed = next(filter(None, attempts), None)
        if changed is None:
            return graph
        graph = changed
