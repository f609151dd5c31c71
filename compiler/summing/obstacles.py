"""Why one attempt to sum a program's finite variables out has failed, and what the next one can change."""

from collections.abc import Collection

from ppc.grammar import ir


class Obstacle(Exception):
    """It would go away if the `loops` were unrolled, or if the draws at `sites` were left to be sampled."""

    def __init__(self, reason: str, *, loops: Collection[ir.Node | None] = (), sites: Collection[ir.Node] = ()) -> None:
        super().__init__(reason)
        self.loops = frozenset(each.span if each else None for each in loops)  # a tail call is a new loop in each trace
        self.sites = frozenset(sites)


class NotClosed(Obstacle):
    """The answer depends on a draw that is not finite."""

    def __init__(self, site: ir.Node) -> None:
        super().__init__(f"the draw on line {site.span.line} has no closed form")
