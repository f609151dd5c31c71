"""A query traced for Hamiltonian moves, and what they would cost, before anything is compiled."""

from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ppc.compiler.native.analysis import Analysis
from ppc.compiler.summing.iterations import Iterations
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.tracing.chance import remove_chance
from ppc.compiler.tracing.liveness import loops_in, statements_in
from ppc.compiler.tracing.simulation import trace_with
from ppc.compiler.tracing.terms import Add, Scope
from ppc.grammar import ir
from ppc.inference.hmc.unconstrained import Unconstrained
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.evaluator import Context
from ppc.runtime.stages import Unsupported

if TYPE_CHECKING:
    from ppc.inference.hmc.target import Hamiltonian

MAX_SEARCHED = 40  # dimensions, for modes
_USUAL_ITERATIONS = 100
_MAX_DIMENSIONS = 200_000  # the fewest chains then hold about 3 GB


class Smooth:
    """It raises `Unsupported` if the query has no fixed, smooth form. `whole` also has what depends on noise."""

    def __init__(self, body: ir.Node, context: Context, delays: Delays) -> None:
        machine, self.outcome = trace_with(partial(Unconstrained, context, delays, unweighed=frozenset()), body)
        if idle := machine.idle_sites():
            machine, self.outcome = trace_with(partial(Unconstrained, context, delays, unweighed=idle), body)
        self.machine, root = machine, machine.root
        scopes = [root, *loops_in(root)]
        self.whole = {scope: scope.statements for scope in scopes}
        if chance := remove_chance(root):
            raise Unsupported(f"the weight on line {chance[1].site.span.line} depends on a discrete draw")
        if self.outcome is None or not machine.roles:
            raise Unsupported("no weight depends on a draw")
        self._analysis = Analysis(root, [machine.rows], (), None)
        if self._analysis.varies(machine.rows, root):
            raise Unsupported("the number of its draws varies")
        self.is_sequential = machine.is_sequential(self._analysis.live.terms.values())
        self.dimensions, self.cost = self._sizes()
        if self.dimensions > _MAX_DIMENSIONS:
            raise Unsupported(f"it has over {_MAX_DIMENSIONS:,} dimensions, so the chains would not fit in memory")

    def _sizes(self) -> tuple[int, float]:
        """About how many coordinates it has, and the cost of a usual run, in no particular unit."""
        root, iterations = self.machine.root, Iterations(self.machine.root)

        def count(scope: Scope) -> float:
            with suppress(Obstacle), np.errstate(all="ignore"):
                if all(map(self._analysis.is_together, [*scope.outward()][:-1])):
                    return iterations.count(scope)
            return float(_USUAL_ITERATIONS**scope.depth)

        dimensions = sum(count(scope) for scope, each in statements_in(root) if isinstance(each, Add))
        work = 500 + sum(size * count(scope) for scope, size in self._analysis.sizes.items())
        compiling = len(self._analysis.live.terms) ** 2 / 2  # slight for a small kernel, and far from linear
        return int(dimensions), float(work * dimensions**0.75 + compiling)

    @property
    def is_searchable(self) -> bool:
        return self.dimensions <= MAX_SEARCHED

    def log_missed(self, log_evidence: float, draws: int | None) -> float:
        """What the modes that a sampler lacks would add to its log evidence. It made so many `draws` from the prior."""
        return self.target.log_missed(log_evidence, draws) if self.is_searchable else 0.0

    @cached_property
    def target(self) -> "Hamiltonian":
        from ppc.inference.hmc.potential import Potential
        from ppc.inference.hmc.target import Hamiltonian  # LLVM is slow to load

        return Hamiltonian(Potential(self))
