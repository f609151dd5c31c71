"""A query's two kernels for Hamiltonian moves: its density with the gradient, and its outcome at given coordinates."""

import sys
from collections.abc import Collection

import numpy as np

from ppc.compiler.llvm.jit import Effort
from ppc.compiler.native.density import Density
from ppc.compiler.native.kernel import Kernel
from ppc.compiler.tracing.carrying import buffers_in
from ppc.compiler.tracing.gradient import gradient
from ppc.compiler.tracing.liveness import Liveness, statements_in
from ppc.compiler.tracing.loop_optimisation import optimise_loops
from ppc.compiler.tracing.terms import Add, Check, Scope, Statement, Store, Weigh
from ppc.grammar.values import Value, seq
from ppc.inference.hmc.native import Native, Setting
from ppc.inference.hmc.rescaling import Priors, Rescaling
from ppc.inference.hmc.smooth import Smooth
from ppc.inference.hmc.unconstrained import (
    CENTRES,
    FIRST_COORDINATE,
    PRECISION,
    REPORT,
    ROLES,
    ROWS_OF_A_COORDINATE,
    SPREADS,
    VALUE,
    Role,
    rows_of,
)
from ppc.inference.tempering.walkers import Outcomes
from ppc.runtime import shapes
from ppc.runtime.population import Array

_WORK_PER_COORDINATE = 3  # of the leapfrog
_NUMBERS_IN_A_BATCH = 2**18  # so that the allocator reuses its memory, which is slow to touch when fresh


class Potential:
    """`work` is that of one gradient."""

    def __init__(self, traced: Smooth) -> None:
        machine, root, context, scopes = traced.machine, traced.machine.root, traced.machine.context, list(traced.whole)
        machine.max_terms = sys.maxsize  # the gradient adds a few terms for each
        smooth = {scope: scope.statements for scope in scopes}
        for scope in scopes:
            checked = set(smooth[scope])
            scope.statements = [
                each
                for each in traced.whole[scope]
                if not isinstance(each, Weigh | Add) and not (isinstance(each, Check) and each in checked)
            ]
        _drop_idle_loops(root, traced.outcome, {each for statements in smooth.values() for each in statements})
        self._outcomes = Kernel(machine.finished(traced.outcome), False, context, Effort.BRIEF)
        for scope in scopes:
            scope.statements = smooth[scope]
        outputs = optimise_loops(root, [machine.rows], context.max_iterations)
        gradient(root)
        self._density = Density(root, context.max_iterations, outputs)
        rows = int(self._density(np.zeros((machine.least_rows, 1))).outputs[0, 0])
        self.dimensions = (rows - FIRST_COORDINATE) // ROWS_OF_A_COORDINATE
        self.native = Native(self._density, self.dimensions)
        self._survey(list(machine.roles))

    def _survey(self, known: list[Role]) -> None:
        found = self._density(self._points(np.zeros((self.dimensions, 1)), Rescaling.none(self.dimensions), ROLES))
        numbers = found.gradients[rows_of(PRECISION), 0].astype(int).tolist()
        roles = [known[number - 1] if 0 < number <= len(known) else Role(None, False, False) for number in numbers]
        self.sites = [each.site for each in roles]
        self.is_centrable, self.is_chained = np.array([each[1:] for each in roles], bool).T
        self.work = found.work + _WORK_PER_COORDINATE * self.dimensions

    def _points(self, coordinates: Array, rescaling: Rescaling, report: int = ROLES) -> Array:
        points = np.empty((FIRST_COORDINATE + ROWS_OF_A_COORDINATE * len(coordinates), coordinates.shape[1]))
        Setting(1.0, rescaling).write_to(points)
        points[REPORT], points[rows_of(VALUE)] = report, coordinates
        return points

    def priors(self, coordinates: Array, rescaling: Rescaling) -> Priors:
        """They mean nothing for coordinates that cannot be centred."""
        found = (self._density(self._points(coordinates, rescaling, report)) for report in (CENTRES, SPREADS))
        return Priors(*[each.gradients[rows_of(PRECISION)] for each in found])

    def sweeps_in_a_batch(self, coordinates: Array, rescaling: Rescaling) -> int:
        most = self._outcomes.batch_size(2**20, self._points(coordinates[:, :8], rescaling))
        return max(1, min(most, _NUMBERS_IN_A_BATCH // self.dimensions) // int(coordinates.shape[1]))

    def outcomes(self, sweeps: Array, rescaling: Rescaling, generator: np.random.Generator) -> Outcomes:
        coordinates = sweeps.transpose(1, 2, 0).reshape(self.dimensions, -1)
        seed, points = np.random.SeedSequence(generator.integers(2**63)), self._points(coordinates, rescaling)
        return Outcomes(*self._outcomes.outcome_at(points, seed), len(sweeps))


def _drop_idle_loops(root: Scope, outcome: Value, known_to_end: Collection[Statement]) -> None:
    """Without its weights, a loop over the data usually does nothing."""
    needed = list(shapes.leaves(seq([outcome, *(each.template for each in buffers_in(outcome))])))
    needed += [operand for _, each in statements_in(root) if isinstance(each, Store) for operand in each.operands]
    exports = Liveness(root, needed).exports
    for scope, loop in reversed(list(statements_in(root))):
        if isinstance(loop, Scope) and loop in known_to_end and not loop.statements and not exports[loop]:
            scope.statements.remove(loop)
