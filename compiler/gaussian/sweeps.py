"""A square-root filter and smoother for any network.

Rotating a stage's noise splits it in three: what its observations fix, what later stages need, and the rest. The
second part is handed on, as the next stage's first noise. No variance is subtracted unless that is safe.
"""

import math
from typing import NamedTuple

import numpy as np

from ppc.compiler.gaussian.network import Network
from ppc.compiler.gaussian.schedule import Schedule
from ppc.compiler.gaussian.stage import Loads, Stage
from ppc.compiler.gaussian.triangles import MAX_SHRINKAGE, SAFE_TO_SQUARE, factored, forward, norms
from ppc.runtime.distributions.special import HALF_LOG_TAU
from ppc.runtime.population import Array, Indices
from ppc.runtime.stages import Unsupported

_STEADY = 4e-15  # loads that change by no more than this, for their size, differ only by rounding
_SHARE_OF_OFFSET = (
    1e-2  # a datum's offset cancels against its mean; that error does not build up, so it counts for less
)
_USUAL_SURPRISE = 5  # in sds, the largest of a million; a mean's rounding error is a load's times the surprise


class _Split(NamedTuple):
    """The loads of some numbers on each part of the noise. Those on the rest may be only their norms."""

    fixed: Array
    handed: Array
    rest: Array


class _Rotation(NamedTuple):
    """What a stage does, whatever the values observed. Once a filter is steady, one serves stage after stage."""

    fixing: Array  # the loads of the observed variables, and then of the kept ones, on the noise that is fixed
    root: Array  # those of the kept ones on the noise that is handed on
    scales: Array
    results: _Split | None
    inherited: _Split | None  # the noise that it was handed, if an earlier stage has results


class _Step(NamedTuple):
    wanted: Indices
    means: Array
    surprises: Array  # the noise that the observations fix
    results: _Split
    inherited: _Split | None


class Sweeps:
    """With `is_joint` it can draw the `wanted` variables together. It raises `Unsupported` rather than lose digits."""

    def __init__(self, network: Network, wanted: Indices, *, is_joint: bool = False) -> None:
        plan = Schedule(network)
        self._wanted, self._order = np.unique(plan.renumbered[wanted], return_inverse=True)
        self._scales, self._is_joint = np.zeros(len(self._wanted)), is_joint
        self._steps: list[_Step] = []
        self.log_evidence = 0.0
        live, centre, root = np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 0))
        pattern: object = None
        gains: dict[int, Array] | None = None
        earlier, rotation = root, _Rotation(root, root, centre, None, None)
        for first, last in plan.stages():
            stage = Stage(plan, first, last, live)
            variables, own = stage.variables, np.arange(*self._wanted.searchsorted([stage.own.start, stage.own.stop]))
            is_observed, is_kept = plan.is_observed[variables], plan.last_uses[variables] >= stage.own.stop
            places = [is_observed.nonzero()[0], is_kept.nonzero()[0], variables.searchsorted(self._wanted[own])]
            previous, pattern = pattern, (stage.pattern(), [each.tobytes() for each in places], bool(self._steps))
            if pattern != previous or not _is_steady(earlier, root):
                rotation = self._rotate(stage.loads(root), root.shape[1], *places)
            gains = None if pattern != previous else {} if gains is None else gains
            fixing, means = rotation.fixing, stage.means(centre, gains)
            _check(np.abs(fixing.diagonal()), _SHARE_OF_OFFSET * np.abs(plan.offsets[variables[is_observed]]))
            surprises = forward(fixing[: fixing.shape[1]], -means[is_observed])
            log_pivots = np.log(np.abs(fixing.diagonal()))
            self.log_evidence -= float((0.5 * surprises**2 + log_pivots).sum()) + len(surprises) * HALF_LOG_TAU
            if rotation.results:
                self._steps.append(_Step(own, means[places[2]], surprises, rotation.results, rotation.inherited))
                self._scales[own] = rotation.scales
            live, centre = variables[is_kept], means[is_kept] + fixing[len(surprises) :] @ surprises
            earlier, root = root, rotation.root

    def _rotate(self, loads: Loads, handed: int, observed: Indices, kept: Indices, wanted: Indices) -> _Rotation:
        seen = len(observed)
        lower, basis = factored(loads.rows(np.concatenate([observed, kept])), bool(self._steps or len(wanted)))
        _check(np.abs(lower.diagonal()[:seen]), loads.scales[observed])
        if basis is None:
            return _Rotation(lower[:, :seen], lower[seen:, seen:], loads.scales[wanted], None, None)
        along = loads.along(wanted, basis)
        if self._is_joint:
            rest = loads.rows(wanted) - along @ basis
        else:
            whole = loads.sds[wanted]
            rest = np.sqrt(np.maximum(whole**2 - norms(along) ** 2, 0))
            doubtful = rest < SAFE_TO_SQUARE * whole
            rest[doubtful] = norms(loads.rows(wanted[doubtful]) - along[doubtful] @ basis)
            rest = rest[:, None]
        results, inherited = _Split(along[:, :seen], along[:, seen:], rest), None
        if self._steps:
            along = basis.T[:handed].copy()
            inherited = _Split(along[:, :seen], along[:, seen:], np.eye(handed, loads.width) - along @ basis)
        return _Rotation(lower[:, :seen], lower[seen:, seen:], loads.scales[wanted], results, inherited)

    def marginals(self) -> tuple[Array, Array]:
        """The means and sds."""
        means, sds = np.zeros((2, len(self._wanted)))
        centre, root = np.zeros(0), np.zeros((0, 0))
        for own, priors, surprises, results, inherited in reversed(self._steps):
            means[own] = priors + results.fixed @ surprises + results.handed @ centre
            sds[own] = np.hypot(norms(results.handed @ root), norms(results.rest))
            if inherited:
                centre = inherited.fixed @ surprises + inherited.handed @ centre
                root = factored(np.hstack([inherited.handed @ root, inherited.rest]), False)[0]
        surprise = max((np.abs(step.surprises).max(initial=0) for step in self._steps), default=0)
        _check(sds, self._scales * max(1, surprise / _USUAL_SURPRISE))
        return means[self._order], sds[self._order]

    def draws(self, count: int, generator: np.random.Generator) -> Array:
        draws, noise = np.zeros((len(self._wanted), count)), np.zeros((0, count))
        for own, priors, surprises, results, inherited in reversed(self._steps):
            fresh = generator.standard_normal((results.rest.shape[1], count))
            draws[own] = (priors + results.fixed @ surprises)[:, None] + results.handed @ noise + results.rest @ fresh
            if inherited:
                noise = (inherited.fixed @ surprises)[:, None] + inherited.handed @ noise + inherited.rest @ fresh
        return draws[self._order]


def _is_steady(before: Array, now: Array) -> bool:
    """Each load is compared with the smallest part of its variable, which is on the diagonal."""
    if before is now or before.shape != now.shape or len(now) != now.shape[1]:
        return before is now
    return bool((np.abs(now - before) <= _STEADY * np.abs(now.diagonal())[:, None]).all())


def _check(sds: Array, scales: Array) -> None:
    if not ((scales <= MAX_SHRINKAGE * sds) & (sds < math.inf)).all():
        raise Unsupported("it would lose too many digits")
