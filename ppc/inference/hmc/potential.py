"""A query's two kernels for Hamiltonian moves: its density with the gradient, and its outcome at given coordinates."""

import ctypes
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ppc.compiler.llvm.jit import Effort
from ppc.compiler.native.density import Density
from ppc.compiler.native.kernel import Kernel
from ppc.compiler.tracing.carrying import buffers_in
from ppc.compiler.tracing.gradient import gradient
from ppc.compiler.tracing.liveness import Liveness, statements_in
from ppc.compiler.tracing.terms import Add, Check, Scope, Statement, Store, Weigh
from ppc.grammar.values import Value, seq
from ppc.inference.hmc.smooth import Smooth
from ppc.inference.hmc.unconstrained import FIRST_COORDINATE, INVERSE_POWER, WANTS_ROLES, Role
from ppc.inference.tempering import Outcomes
from ppc.runtime import shapes
from ppc.runtime.engine import MAX_HELD_NUMBERS
from ppc.runtime.population import Array, Indices

_WORK_PER_COORDINATE = 30  # of the leapfrog and the metric
_VALUES, _EXTRAS = slice(FIRST_COORDINATE, None, 2), slice(FIRST_COORDINATE + 1, None, 2)


class DensityValues(NamedTuple):
    """Of the tempered density. The last axis of each array runs over the points."""

    points: Array
    gradients: Array
    logs: Array
    log_likelihoods: Array
    is_rejected: Array

    @staticmethod
    def joined(parts: "Sequence[DensityValues]") -> "DensityValues":
        return (
            DensityValues(*[np.concatenate(each, -1) for each in zip(*parts, strict=True)]) if parts[1:] else parts[0]
        )

    def at(self, indices: Indices) -> "DensityValues":
        return DensityValues(*[each.take(indices, -1) for each in self])

    def changed(self, is_taken: Array, others: "DensityValues") -> "DensityValues":
        return DensityValues(*[np.where(is_taken, new, old) for new, old in zip(others, self, strict=True)])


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
        gradient(root)
        self._density = Density(root, context.max_iterations, [machine.rows])
        rows = int(self._density(np.zeros((machine.least_rows, 1))).outputs[0, 0])
        self.dimensions = (rows - FIRST_COORDINATE) // 2
        self._survey(list(machine.roles))

    def _survey(self, known: list[Role]) -> None:
        points = self._points(np.zeros((self.dimensions, 1)), np.zeros(self.dimensions, bool), 1.0)
        points[WANTS_ROLES] = 1
        found = self._density(points)
        numbers = found.gradients[_EXTRAS, 0].astype(int).tolist()
        roles = [known[number - 1] if 0 < number <= len(known) else Role(None, False, False) for number in numbers]
        self.sites = [each.site for each in roles]
        self.is_centrable, self.is_chained = np.array([each[1:] for each in roles], bool).T
        self.work = found.work + _WORK_PER_COORDINATE * self.dimensions

    def _points(self, coordinates: Array, is_centred: Array, power: float) -> Array:
        points = np.empty((FIRST_COORDINATE + 2 * len(coordinates), coordinates.shape[1]))
        points[INVERSE_POWER], points[WANTS_ROLES] = 1 / power if is_centred.any() else 0.0, 0.0
        points[_VALUES], points[_EXTRAS] = coordinates, is_centred[:, None]
        return points

    def __call__(
        self, coordinates: Array, is_centred: Array, power: float, stop: ctypes.c_int64 | None = None
    ) -> DensityValues:
        found = self._density(self._points(coordinates, is_centred, power), stop=stop)
        free, likelihoods = coordinates, found.log_weights
        if is_centred.any():
            free, likelihoods = coordinates * ~is_centred[:, None], likelihoods - found.gradients[INVERSE_POWER] / power
        gradients = power * found.gradients[_VALUES] - free
        logs = power * found.log_weights - 0.5 * np.einsum("dn,dn->n", free, free)
        is_void = ~np.isfinite(logs + likelihoods + gradients.sum(0))
        if is_void.any():
            logs, likelihoods = (np.where(is_void, -np.inf, each) for each in (logs, likelihoods))
            gradients[:, is_void] = 0
        return DensityValues(coordinates, gradients, logs, likelihoods, found.is_rejected)

    def unconstrained(self, coordinates: Array, is_centred: Array, stop: ctypes.c_int64) -> Array:
        return self._density(self._points(coordinates, is_centred, 1.0), stop=stop).gradients[_EXTRAS]

    def sweeps_in_a_batch(self, coordinates: Array, is_centred: Array) -> int:
        most = self._outcomes.batch_size(2**20, self._points(coordinates[:, :8], is_centred, 1.0))
        return max(1, min(most, MAX_HELD_NUMBERS // 4 // self.dimensions) // int(coordinates.shape[1]))

    def outcomes(self, sweeps: list[Array], is_centred: Array, generator: np.random.Generator) -> Outcomes:
        coordinates = np.stack(sweeps, -1).reshape(self.dimensions, -1)
        seed, points = np.random.SeedSequence(generator.integers(2**63)), self._points(coordinates, is_centred, 1.0)
        return Outcomes(*self._outcomes.outcome_at(points, seed), len(sweeps))


def _drop_idle_loops(root: Scope, outcome: Value, known_to_end: Collection[Statement]) -> None:
    """Without its weights, a loop over the data usually does nothing."""
    needed = list(shapes.leaves(seq([outcome, *(each.template for each in buffers_in(outcome))])))
    needed += [operand for _, each in statements_in(root) if isinstance(each, Store) for operand in each.operands]
    exports = Liveness(root, needed).exports
    for scope, loop in reversed(list(statements_in(root))):
        if isinstance(loop, Scope) and loop in known_to_end and not loop.statements and not exports[loop]:
            scope.statements.remove(loop)
