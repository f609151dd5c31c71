"""Hamiltonian moves for a whole population, one chain in each lane, tuned from the population itself."""

import ctypes
import math
from collections.abc import Sequence
from itertools import cycle
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ppc.inference.hmc.leapfrog import Record
from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.metric import fitted
from ppc.inference.hmc.native import DensityValues, NativeMetric, Setting, Transitions
from ppc.runtime.ops import Num
from ppc.runtime.population import Array

_ACCEPTANCE, _FINAL_ACCEPTANCE = 0.74, 0.82  # chains that stick matter most at the posterior
_MAX_LEAPFROG_STEPS, _WIDEST_ANGLE, _AMPLE_ANGLE = 256, 1.9, 1.1
_DIVERGENT_ERROR, _MAX_DIVERGENT_SHARE = 1_000.0, 0.02
_CAUTIOUS_SHARE, _MOST_CAUTION = 0.1, 30  # these take steps up to that many times shorter, and so pass narrow places
_MOST_GROWTH = 6.0  # of the energy error, from one move to the next
_POOR_MIXING = 0.15
_UNSTABLE_ERROR, _STIFF_SHARE = 10.0, 0.01  # a step that suits the curvature never gives so large an error
_REFINEMENT = 4
_GOLDEN_RATIO, _STEADY_DURATION, _MOST_SPREAD = 0.6180339887498949, 1.6, 0.75
_USUAL_RANK, _MAX_DENSE, _SHORT_TRAJECTORY = 64, 300, 10  # the last is in leapfrog steps
_WORK_PER_PRODUCT, _WORK_PER_MOMENTUM, _WORK_PER_FIT, _WORK_PER_FITTED_NUMBER = 0.12, 5, 3e5, 30


class Draws(NamedTuple):
    """The points after each of some iterations, their log densities, and all that is known of the last."""

    points: Array
    logs: Array
    last: DensityValues


class Trajectories:
    """With several metrics, each moves an equal part of the population.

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
        self._iterations = 0
        self.acceptances = np.ones(0)  # of each chain, in its latest tuned trajectories
        self._metrics: list[NativeMetric] = []
        self._divergent_shifts, self._divergent, self._counted = np.zeros(dimensions), 0, 0

    def fit_metrics(self, samples: Sequence[DensityValues]) -> None:
        max_rank = self.affordable_rank()
        self._metrics = [NativeMetric(fitted(each.points, each.gradients, max_rank)) for each in samples]
        self.density.work += sum(_WORK_PER_FIT + _WORK_PER_FITTED_NUMBER * each.points.size for each in samples)

    def affordable_rank(self) -> int:
        """A dense metric may cost about as much as the gradient. A subspace is sought only if trajectories are long."""
        dimensions, work = self.density.potential.dimensions, self.density.potential.work
        if dimensions <= _USUAL_RANK or (dimensions <= _MAX_DENSE and _WORK_PER_PRODUCT * dimensions**2 <= work):
            return dimensions
        has_a_subspace = any(each.products for each in self._metrics)
        return _USUAL_RANK if has_a_subspace or self.duration > _SHORT_TRAJECTORY * _angle(self.step) else 0

    def advance(self, here: DensityValues, power: float, iterations: int, tunes: bool) -> Draws:
        generator, size = self.generator, len(here.logs)
        if power < 1 and _angle(self.step) > _AMPLE_ANGLE:
            self.duration = min(
                self.duration, _angle(self.step)
            )  # a second step would swing back to the same likelihood
        counts = np.clip(
            self._durations(iterations) / _angle(self.step) + generator.random(iterations), 1, _MAX_LEAPFROG_STEPS
        )
        caution = np.maximum(0, 1 - generator.random((iterations, size)) / _CAUTIOUS_SHARE)
        steps = self.step * generator.uniform(0.7, 1.3, caution.shape) * _MOST_CAUTION**-caution
        is_fine = np.array([self._is_stiff and not tunes and next(self._alternation) for _ in range(iterations)])
        refinements = np.where(is_fine, _REFINEMENT, 1)
        done = self._run(here, power, steps / refinements[:, None], counts.astype(np.int64) * refinements, tunes)
        records, points = done.records[..., :size], done.draws[..., :size]
        errors = records[:, Record.ERROR]
        hits_bound = (records[:, Record.IS_VOID] > 0) & (
            records[:, Record.KINETIC] < _DIVERGENT_ERROR + len(here.points)
        )
        self.rejected += int(records[:, Record.IS_REJECTED].sum())
        if done.jumps is not None:
            unstable = np.count_nonzero(~(errors < _UNSTABLE_ERROR) & ~hits_bound)
            self._is_stiff = bool(unstable > max(2, _STIFF_SHARE * errors.size))
            jumps = done.jumps[:, :size].sum(1).reshape(2, -1)
            self._tune(errors, hits_bound, caution == 0, jumps, points.var((0, 2)), power)
        else:
            is_counted = (steps < 0.85 * self.step) & ~is_fine[:, None]
            self._note_divergences(here.points, points, ~(errors < _DIVERGENT_ERROR) & ~hits_bound, is_counted)
        return Draws(points, records[:, Record.LOG_DENSITY], DensityValues.of(points[-1], done.values[:, :size]))

    def _durations(self, count: int) -> Array:
        """Long ones are spread out, or they could fall in with a period. The golden ratio spreads them evenly."""
        phases = (self._iterations + np.arange(count)) * _GOLDEN_RATIO % 1
        self._iterations += count
        spread = min(max(1 - _STEADY_DURATION / self.duration, 0.0), _MOST_SPREAD)
        return np.asarray(self.duration * (1 + spread * (2 * phases - 1)))

    def _run(self, here: DensityValues, power: float, steps: Array, counts: Array, tunes: bool) -> Transitions:
        density, generator, parts = self.density, self.generator, len(self._metrics)
        points, values, steps = (density.padded(each, parts) for each in (here.points, here.rows, steps))
        (dimensions, width), iterations = points.shape, len(counts)
        records = np.empty((iterations, Record.COUNT, width))
        records[:, Record.STEP], records[:, Record.DURATION] = steps, _angle(steps) * counts[:, None]
        records[:, Record.LOG_UNIFORM] = -generator.standard_exponential(steps.shape)
        seeds, draws = generator.bit_generator.random_raw(4 * width), np.empty((iterations, dimensions, width))
        jumps = np.empty((2 * dimensions, width)) if tunes else None
        arrays = Transitions(points, np.empty_like(values), values, draws, counts, records, seeds, jumps)

        def advance(columns: slice, stop: ctypes.c_int64) -> None:
            metric = self._metrics[columns.start * parts // width]
            density.potential.native.advance(arrays, metric, columns, Setting(power, density.rescaling), stop)

        each_step = density.potential.work + _WORK_PER_PRODUCT * self._metrics[0].products
        work = width * (int(counts.sum()) * each_step + iterations * dimensions * _WORK_PER_MOMENTUM)
        density.shared(advance, [slice(at * width // parts, (at + 1) * width // parts) for at in range(parts)], work)
        return arrays

    def _tune(
        self, errors: Array, hits_bound: Array, is_usual: Array, jumps: Array, variances: Array, power: float
    ) -> None:
        """The duration is that at which the slowest coordinates gain the most distance for their work.

        This is the gradient of Hoffman, Radul and Sountsov's ChEES (2021), for the criterion of squared jumps.
        """
        chances, is_free = np.fmax(np.exp(-np.maximum(errors, 0)), 0).ravel(), (is_usual & ~hits_bound).ravel()
        self.share_at_bounds = np.count_nonzero(hits_bound) / len(chances)
        wanted = _ACCEPTANCE + (_FINAL_ACCEPTANCE - _ACCEPTANCE) * power**0.5
        acceptance = float(chances @ is_free) / free if (free := np.count_nonzero(is_free)) else wanted
        self.acceptances = chances.reshape(errors.shape).mean(0)
        self.step *= min(_energy_error(wanted) / _energy_error(acceptance), _MOST_GROWTH) ** 0.4
        distances = jumps[0] + 1e-300
        mixing, growth = distances / (2 * len(chances) * variances + 1e-300), 2 * jumps[1] / distances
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

    def _note_divergences(self, first: Array, draws: Array, is_divergent: Array, is_counted: Array) -> None:
        """Only the shorter steps count, since the longer ones are meant to be bold."""
        self._counted += int(np.count_nonzero(is_counted))
        iterations, chains = np.nonzero(is_divergent & is_counted)
        if len(chains):
            self._divergent_shifts += ((draws[iterations, :, chains] - first.mean(1)) / first.std(1)).sum(0)
            self._divergent += len(chains)

    def doubts(self) -> list[str]:
        if self._divergent <= max(3, _MAX_DIVERGENT_SHARE * self._counted):
            return []
        site = self.density.potential.sites[int(np.abs(np.nan_to_num(self._divergent_shifts)).argmax())]
        place = f" at extreme values of {site.span.text} on line {site.span.line}" if site else ""
        return [
            f"{self._divergent / self._counted:.0%} of the moves diverged{place}, so a narrow part of the posterior "
            "may be missed; a prior that keeps it from such values would help"
        ]


def _energy_error(acceptance: float) -> float:
    """About its sd, which grows with the square of the step (Beskos and others, 2013)."""
    return -NormalDist().inv_cdf(min(max(acceptance, 1e-3), 1 - 1e-3) / 2)


def _angle(step: Num) -> Num:
    """How far a step turns a standard normal distribution's orbit."""
    return 2 * np.arctan(step / 2)
