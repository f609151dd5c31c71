"""Hamiltonian moves for a whole population, one chain in each lane, tuned from the population itself."""

import ctypes
import math
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.metric import Metric, metrics_of
from ppc.inference.hmc.potential import DensityValues
from ppc.runtime.ops import Num
from ppc.runtime.population import Array

_ACCEPTANCE, _FINAL_ACCEPTANCE = 0.74, 0.82  # chains that stick matter most at the posterior
_MAX_LEAPFROG_STEPS, _WIDEST_ANGLE, _AMPLE_ANGLE = 256, 1.9, 1.1
_DIVERGENT_ERROR, _MAX_DIVERGENT_SHARE = 1_000.0, 0.02
_CAUTIOUS_SHARE, _MOST_CAUTION = 0.1, 30  # these take steps up to that many times shorter, and so pass narrow places
_POOR_MIXING = 0.15
_UNSTABLE_ERROR, _STIFF_SHARE = 10.0, 0.01  # a step that suits the curvature never gives so large an error
_REFINEMENT = 4


class _Trajectory(NamedTuple):
    start: Array
    end: DensityValues
    velocities: Array
    hits_bound: Array
    chances: Array  # of being accepted


class Trajectories:
    """Each half of the population moves by the other's metric, since one's own would bias the evidence.

    A posterior is stiff if the tuned step is unstable in some part of it, such as a narrow ridge. Every other sweep
    then goes as far in shorter steps. On mixing step sizes, see Neal, "MCMC using Hamiltonian dynamics" (2011).
    """

    def __init__(self, density: LogDensity, generator: np.random.Generator) -> None:
        self.density, self.generator, dimensions = density, generator, density.potential.dimensions
        self.step, self.duration = 1.1 * dimensions**-0.25, 1.5
        # The second is the share of the last tuned trajectories that hit a bound.
        self.rejected, self.share_at_bounds = 0, 0.0
        self.is_split = False  # whether trajectories at the posterior have left some chains far from the rest
        self._is_stiff, self._alternation = False, cycle((True, False))
        self._metrics: list[Metric] = []
        self._divergent_shifts, self._divergent, self._counted = np.zeros(dimensions), 0, 0

    def fit_metrics(self, here: DensityValues) -> None:
        half = len(here.logs) // 2
        swapped = [np.array([each[:, -half:], each[:, :half]]) for each in (here.points, here.gradients)]
        self._metrics = metrics_of(*swapped)

    def advance(self, here: DensityValues, power: float, tunes: bool) -> DensityValues:
        generator, size = self.generator, len(here.logs)
        leapfrog_steps = int(min(max(self.duration / _angle(self.step) + generator.random(), 1), _MAX_LEAPFROG_STEPS))
        if power < 1 and _angle(self.step) > _AMPLE_ANGLE:
            # A second leapfrog step would swing back to the same likelihood.
            leapfrog_steps, self.duration = 1, min(self.duration, math.pi / 2)
        caution = np.maximum(0, 1 - generator.random(size) / _CAUTIOUS_SHARE)
        steps = self.step * generator.uniform(0.7, 1.3, size) * _MOST_CAUTION**-caution
        is_fine = self._is_stiff and not tunes and next(self._alternation)
        if is_fine:
            steps, leapfrog_steps = steps / _REFINEMENT, leapfrog_steps * _REFINEMENT
        momenta, velocities = generator.standard_normal(here.points.shape), np.zeros(here.points.shape)
        before = here.logs - _kinetic(momenta)

        def leapfrog(chunk: slice, stop: ctypes.c_int64) -> DensityValues:
            """A chain may cross a place of no weight, where it feels no force."""
            metric, own, points = self._metrics[chunk.start >= size // 2], steps[chunk], here.points[:, chunk]
            strides = metric.strides(own)
            moving = momenta[:, chunk] + 0.5 * own * metric.force(here.gradients[:, chunk])
            for left in reversed(range(leapfrog_steps)):
                points = points + metric.velocity(strides * moving)
                values = self.density.potential(points, self.density.is_centred, power, stop)
                moving += (own if left else 0.5 * own) * metric.force(values.gradients)
                if stop.value:
                    break
            momenta[:, chunk] = moving
            if tunes:
                velocities[:, chunk] = metric.velocity(moving)
            return values

        end = DensityValues.joined(self.density.shared(leapfrog, self.density.chunks(size), leapfrog_steps))
        errors = before - end.logs + (kinetic := _kinetic(momenta))
        hits_bound = (end.logs == -math.inf) & (kinetic < _DIVERGENT_ERROR + len(momenta))
        chances = np.fmax(np.exp(-np.maximum(errors, 0)), 0)
        self.rejected += int(np.count_nonzero(end.is_rejected))
        if tunes:
            unstable = np.count_nonzero(~(errors < _UNSTABLE_ERROR) & ~hits_bound)
            self._is_stiff = bool(unstable > max(2, _STIFF_SHARE * size))
            trajectory = _Trajectory(here.points, end, velocities, hits_bound, chances)
            self._tune(trajectory, _angle(steps) * leapfrog_steps, caution == 0, power)
        elif not is_fine:
            self._note_divergences(here.points, ~(errors < _DIVERGENT_ERROR) & ~hits_bound, steps < 0.85 * self.step)
        return here.changed(generator.random(size) < chances, end)

    def _tune(self, trajectory: _Trajectory, durations: Array, is_usual: Array, power: float) -> None:
        """The duration is that at which the slowest coordinates gain the most distance for their work."""
        chances, is_free = trajectory.chances, is_usual & ~trajectory.hits_bound
        self.share_at_bounds = np.count_nonzero(trajectory.hits_bound) / len(chances)
        wanted = _ACCEPTANCE + (_FINAL_ACCEPTANCE - _ACCEPTANCE) * power**0.5
        acceptance = float(chances @ is_free) / free if (free := np.count_nonzero(is_free)) else wanted
        self.step *= math.exp(1.2 * (acceptance - wanted)) * (0.5 if acceptance < 0.1 else 1.0)
        gaps, velocities = (
            np.where(chances > 0, each, 0) for each in (trajectory.end.points - trajectory.start, trajectory.velocities)
        )
        distances = (gaps * gaps) @ chances + 1e-300
        mixing = distances / (2 * len(chances) * trajectory.start.var(1) + 1e-300)
        growth = 2 * (gaps * velocities) @ (chances * durations) / distances
        self.is_split |= bool(power == 1 and mixing.min() < _POOR_MIXING)
        weights = (mixing.min() / mixing) ** 4
        weights /= weights.sum()
        extra_cost = float(self.duration > 1.1 * _angle(self.step))  # a single step costs the same at any length
        slack = -2 * math.log(weights @ mixing / (1.05 * acceptance + 1e-9))
        change = min(weights @ growth - extra_cost, slack, 4 * (0.4 - self.share_at_bounds))
        if acceptance > 0.3 and math.isfinite(change):
            self.duration *= math.exp(0.35 * min(max(change, -1), 1))
        self.duration = min(self.duration, _MAX_LEAPFROG_STEPS * self.step)
        self.step = min(self.step, 2 * math.tan(min(self.duration, _WIDEST_ANGLE) / 2))

    def _note_divergences(self, starts: Array, is_divergent: Array, is_short: Array) -> None:
        """Only the shorter steps count, since the longer ones are meant to be bold."""
        self._counted += int(np.count_nonzero(is_short))
        if (is_noted := is_divergent & is_short).any():
            gaps = (starts[:, is_noted].T - starts.mean(1)) / starts.std(1)
            self._divergent_shifts += gaps.sum(0)
            self._divergent += len(gaps)

    def doubts(self) -> list[str]:
        if self._divergent <= max(3, _MAX_DIVERGENT_SHARE * self._counted):
            return []
        site = self.density.potential.sites[int(np.abs(np.nan_to_num(self._divergent_shifts)).argmax())]
        place = f" at extreme values of {site.span.text} on line {site.span.line}" if site else ""
        return [
            f"{self._divergent / self._counted:.0%} of the moves diverged{place}, so a narrow part of the posterior "
            "may be missed; a prior that keeps it from such values would help"
        ]


def _angle(step: Num) -> Num:
    """How far a step turns a standard normal distribution's orbit."""
    return 2 * np.arctan(step / 2)


def _kinetic(momenta: Array) -> Array:
    return np.asarray(0.5 * np.einsum("dn,dn->n", momenta, momenta))
