"""Hamiltonian moves for a whole population, one chain in each lane, tuned from the population itself."""

import ctypes
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from ppc.compiler.circuits.loops import in_threads
from ppc.compiler.moving import bridge, peaks, scouts
from ppc.compiler.moving.metric import Metric, metric_of
from ppc.compiler.moving.potential import Heights, Potential
from ppc.runtime.inference.tempering import USUAL_SIZE, Draws
from ppc.runtime.ops import Num
from ppc.runtime.population import Array, Indices
from ppc.runtime.traces.fits import Fit, fitted

_ACCEPTANCE, _FINAL_ACCEPTANCE = 0.74, 0.82  # chains that stick matter most at the posterior
_MAX_LEAPS, _WIDEST_ANGLE = 256, 1.9
_DIVERGENT_ERROR, _MAX_DIVERGENT_SHARE = 1_000.0, 0.02
_CAUTIOUS_SHARE, _MOST_CAUTION = 0.1, 30  # these take steps up to that many times shorter, and so pass narrow places
_CURVATURE_FOR_CENTRING = 5.0  # at which the data say that many times more about a coordinate than its prior does
_MOST_FROM_ONE = 1.5  # of that curvature, from any one particle
_PARTICLES_TO_TRUST = 400  # fewer are averaged over several sweeps
_POINTS_OF_A_BRIDGE = 4_096
_DEAR_GRADIENT, _SMALL_SPACE = 4_000, 30
_PILOT_WORK, _DIMENSIONS_OF_SERIAL_BLAS = 1e7, 16
_WORK_PER_CALL, _WORK_PER_CHUNK, _MAX_CHUNKS, _LEAST_CHUNK = 50_000, 2e6, 16, 32
_LEAPS_A_JUMP, _MOST_JUMPS, _MAX_JUMPING_DIMENSIONS, _GOOD_JUMP_RATE, _MANY_WALLED = 4, 6, 16, 0.15, 0.2
_JUMPS_BETWEEN_MODES, _SWEEPS_TO_FILL_MODES = 3, 20
_EASY_STEP, _POOR_MIXING = 0.5, 0.15
_WORK_PER_FIT, _WORK_PER_JUMPED = 2e6, 150
Part = TypeVar("Part")


@dataclass(frozen=True)
class Hamiltonian:
    potential: Potential

    @property
    def work_per_walker(self) -> float:
        dimensions = self.potential.dimensions
        return float(self.potential.work * (10 + 4 * dimensions**0.5) * (8 + 3 * dimensions**0.25))

    @property
    def usual_size(self) -> int:
        """Fewer chains save time only if the gradient is dear, and they need a small space to show its shape."""
        is_dear = self.potential.work > _DEAR_GRADIENT and self.potential.dimensions <= _SMALL_SPACE
        return USUAL_SIZE // (1 + is_dear)

    @cached_property
    def _first(self) -> Heights:
        dimensions = self.potential.dimensions
        size = int(np.clip(_PILOT_WORK / self.potential.work, 32, 512))
        with np.errstate(all="ignore"):
            return self.potential(
                np.random.default_rng(0).standard_normal((dimensions, size)), np.zeros(dimensions, bool), 1.0
            )

    @property
    def may_fail(self) -> bool:
        """Whether the program failed at any of some first points, which lie a little wider than the prior's draws."""
        return bool(self._first.is_rejected.any())

    @property
    def first_share(self) -> float:
        """About the effective samples for each particle that importance sampling would give."""
        logs = self._first.log_likelihoods
        if logs.max() == -math.inf:
            return 1.0
        weights = np.exp(logs - logs.max())
        return float(weights.sum() ** 2 / (weights @ weights) / len(logs))

    def own_threads(self) -> AbstractContextManager[object]:
        """BLAS starts threads for larger matrices, and they would fight the chains' for the cores."""
        if self.potential.dimensions < _DIMENSIONS_OF_SERIAL_BLAS:
            return nullcontext()
        from threadpoolctl import threadpool_limits

        limit: AbstractContextManager[object] = threadpool_limits(1, "blas")
        return limit

    def walkers(self, size: int, generator: np.random.Generator, threads: int) -> "_Chains":
        return _Chains(self.potential, size, generator, threads)


class _Flight(NamedTuple):
    positions: Array
    velocities: Array
    kinetic: Array
    hits_wall: Array
    is_rejected: Array
    logs: Array
    gradients: Array
    log_likelihoods: Array


class _Chains:
    """Each half of the population moves by the other's metric, since one's own would bias the evidence."""

    engine = "native"

    def __init__(self, potential: Potential, size: int, generator: np.random.Generator, threads: int) -> None:
        self.potential, self.generator, self.threads = potential, generator, threads
        self.positions = generator.standard_normal((potential.dimensions, size))
        self.is_centred = np.zeros(potential.dimensions, bool)
        self.work, self.rejected = 0.0, 0
        self._divide(size)
        self._is_split = False  # whether flights at the posterior have left some chains far from the rest
        self._modes: Fit | None = None  # if scouts have found one that the chains lacked
        self._has_scouted = potential.dimensions > scouts.MAX_DIMENSIONS
        self.fits: list[Fit | None] = []
        self.jumps, self._walled = 0, 0.0  # in each sweep, and the share of flights that hit a wall
        self.step, self.duration = 1.1 * potential.dimensions**-0.25, 1.5
        self._log_curvatures = np.zeros(potential.dimensions)
        self.metrics: list[Metric] = []
        self._divergent_shifts, self._divergent, self._flights = np.zeros(potential.dimensions), 0, 0
        self._measure(1.0)

    def _divide(self, size: int) -> None:
        count = 2 * int(np.clip(min(size * self.potential.work / _WORK_PER_CHUNK, size / 16), 2, _MAX_CHUNKS) // 2)
        self.chunks = [slice(at * size // count, (at + 1) * size // count) for at in range(count)]
        sweeps = math.ceil(_POINTS_OF_A_BRIDGE / size) if self.potential.dimensions <= bridge.MAX_DIMENSIONS else 0
        self._recent: deque[tuple[Array, Array]] = deque(maxlen=sweeps)

    def _heights(self, points: Array, power: float) -> Heights:
        parts = np.array_split(points, int(np.clip(points.shape[1] // _LEAST_CHUNK, 1, len(self.chunks))), 1)

        def job(at: int, stop: Indices) -> Heights:
            with np.errstate(all="ignore"):
                flag = ctypes.c_int64.from_address(stop.ctypes.data)
                return self.potential(parts[at], self.is_centred, power, flag)

        return Heights(*map(_joined, zip(*self._in_chunks(job, len(parts), points.shape[1], 1), strict=True)))

    def _measure(self, power: float) -> Heights:
        heights = self._heights(self.positions, power)
        self.power, (self.logs, self.gradients, self.log_likelihoods) = power, heights[:3]
        return heights

    def _in_chunks(self, job: Callable[[int, Indices], Part], count: int, points: int, leaps: int) -> list[Part]:
        work = self.potential.work * points
        self.work += leaps * (work + _WORK_PER_CALL * count)
        if work < 4 * _WORK_PER_CALL * count:  # threads would only queue for the interpreter
            return [job(at, np.zeros(1, np.intp)) for at in range(count)]
        return list(in_threads(job, count, self.threads))

    def select(self, ancestors: Indices) -> None:
        self.positions, self.gradients = self.positions[:, ancestors], self.gradients[:, ancestors]
        self.logs, self.log_likelihoods = self.logs[ancestors], self.log_likelihoods[ancestors]
        self._divide(len(ancestors))

    def move(self, power: float) -> None:
        with np.errstate(all="ignore"):
            if power != self.power:
                self._warm_to(power)
            if not self._modes:  # whose law is in the present coordinates
                self._centre(power)
            size = self.positions.shape[1]
            halves = slice(size // 2, None), slice(size // 2)
            self.metrics = [metric_of(self.positions[:, each], self.gradients[:, each]) for each in halves]
            self._plan_jumps(halves)
            self._sweep(True)
            if power == 1 and not self._has_scouted:
                self._scout()

    def _scout(self) -> None:
        measure = partial(self._heights, power=1.0)
        self._modes = scouts.law_of_modes(self.positions, self.logs, measure, self.potential.work, self.generator)
        self._has_scouted = True
        if self._modes:
            self.fits, self.jumps = [self._modes] * 2, _JUMPS_BETWEEN_MODES
            for _ in range(_SWEEPS_TO_FILL_MODES):
                self._sweep(False)

    def _plan_jumps(self, halves: Sequence[slice]) -> None:
        """They begin when flights grow long or hit walls, and end when the steps are long again.

        At the posterior they are also tried if flights leave the chains far apart, and kept if they often succeed.
        """
        if self._modes:
            return
        is_hard = self._walled > _MANY_WALLED or self.duration > 2 * _LEAPS_A_JUMP * self.step
        is_hard |= self.jumps > 0 and self.step < _EASY_STEP
        self.jumps = 0
        if (is_hard or self._is_split) and self.potential.dimensions <= _MAX_JUMPING_DIMENSIONS:
            self.fits = [fitted(self.positions[:, each], self.log_likelihoods[each]) for each in halves]
            self.work += 2 * _WORK_PER_FIT
            rate = self._jump()
            is_worth = rate > _GOOD_JUMP_RATE / (10 if is_hard else 1)
            self.jumps = min(math.ceil(1 / rate), _MOST_JUMPS) if is_worth else 0
            if rate > _GOOD_JUMP_RATE:  # long flights would add little
                self.duration = min(self.duration, _LEAPS_A_JUMP * self.step)

    def _jump(self) -> float:
        """Propose draws from a law fitted to the other half, which cross steps, walls and valleys. Gives the rate."""
        generator, size = self.generator, len(self.logs)
        points, log_ratios = self.positions.copy(), np.full(size, -math.inf)
        for fit, half in zip(self.fits, (slice(size // 2), slice(size // 2, None)), strict=True):
            if fit:
                points[:, half] = fit.draws(len(log_ratios[half]), generator)
                log_ratios[half] = fit.log_density(self.positions[:, half]) - fit.log_density(points[:, half])
        self.work += _WORK_PER_FIT / 4 + _WORK_PER_JUMPED * points.size
        heights = self._heights(points, self.power)
        is_taken = np.log(generator.random(size)) < log_ratios + heights.logs - self.logs
        self._take(is_taken, points, heights)
        return float(is_taken.mean())

    def _take(self, is_taken: Array, positions: Array, found: Heights | _Flight) -> None:
        self.positions = np.where(is_taken, positions, self.positions)
        self.gradients = np.where(is_taken, found.gradients, self.gradients)
        self.logs = np.where(is_taken, found.logs, self.logs)
        self.log_likelihoods = np.where(is_taken, found.log_likelihoods, self.log_likelihoods)

    def _warm_to(self, power: float) -> None:
        if self.is_centred.any() or power < self.power:
            self._measure(power)
        else:
            self.gradients = (self.gradients + self.positions) * (power / self.power) - self.positions
            self.logs, self.power = self.logs + (power - self.power) * self.log_likelihoods, power

    def _centre(self, power: float) -> None:
        """Centre the coordinates that the data have come to pin down, since their parents could not move otherwise."""
        if (is_open := self.potential.is_centrable & ~self.is_centred).any():
            squares = self.gradients[is_open] ** 2
            # Down a chain, a few steep particles show that errors grow. Elsewhere they would only make a funnel.
            means = np.minimum(squares, _MOST_FROM_ONE * squares.shape[1]).mean(1)
            curvatures = np.where(self.potential.is_chained[is_open], means, np.median(squares, 1) / 0.455)
            trust = min(1.0, squares.shape[1] / _PARTICLES_TO_TRUST)
            self._log_curvatures[is_open] += trust * (np.log(curvatures + 1e-9) - self._log_curvatures[is_open])
            if (is_due := self._log_curvatures[is_open] > math.log(_CURVATURE_FOR_CENTRING)).any():
                rows = np.flatnonzero(is_open)[is_due]
                self.positions[rows] = self._measure(power).linked[rows]
                self.is_centred[rows] = True
                self._measure(power)

    def _sweep(self, tunes: bool) -> None:
        for _ in range(self.jumps):
            self._jump()
        generator, start, size = self.generator, self.positions, self.positions.shape[1]
        leaps = int(np.clip(self.duration / _angle(self.step) + generator.random(), 1, _MAX_LEAPS))
        caution = np.maximum(0, 1 - generator.random(size) / _CAUTIOUS_SHARE)
        steps = self.step * generator.uniform(0.7, 1.3, size) * _MOST_CAUTION**-caution
        momenta = generator.standard_normal(start.shape)
        before = self.logs - 0.5 * np.einsum("dn,dn->n", momenta, momenta)
        parts = self._in_chunks(
            lambda at, stop: self._fly(at, momenta, steps, leaps, stop), len(self.chunks), size, leaps
        )
        flight = _Flight(*map(_joined, zip(*parts, strict=True)))
        errors = np.where(flight.logs > -math.inf, before - (flight.logs - flight.kinetic), math.inf)
        chances = np.nan_to_num(np.exp(-np.maximum(errors, 0)))
        is_taken = generator.random(size) < chances
        self.rejected += int(flight.is_rejected.sum())
        if tunes:
            self._tune(flight, chances, _angle(steps) * leaps, caution == 0)
        else:
            self._note_divergences(~(errors < _DIVERGENT_ERROR) & ~flight.hits_wall, steps < 0.85 * self.step)
        self._take(is_taken, flight.positions, flight)

    def _fly(self, at: int, all_momenta: Array, all_steps: Array, leaps: int, stop: Indices) -> _Flight:
        """The leapfrog. A chain may cross a place of no weight, where it feels no force."""
        chunk, metric, flag = (
            self.chunks[at],
            self.metrics[2 * at // len(self.chunks)],
            ctypes.c_int64.from_address(stop.ctypes.data),
        )
        steps, positions = all_steps[chunk], self.positions[:, chunk].copy()
        strides = metric.strides(steps)
        with np.errstate(all="ignore"):
            momenta = all_momenta[:, chunk] + 0.5 * steps * metric.force(self.gradients[:, chunk])
            for leap in range(1 if stop[0] else leaps):
                positions += metric.velocity(strides * momenta)
                heights = self.potential(positions, self.is_centred, self.power, flag)
                momenta += (steps if leap < leaps - 1 else 0.5 * steps) * metric.force(heights.gradients)
                if stop[0]:
                    break
            kinetic = 0.5 * np.einsum("dn,dn->n", momenta, momenta)
            hits_wall = (heights.logs == -math.inf) & (kinetic < _DIVERGENT_ERROR + len(momenta))
            return _Flight(positions, metric.velocity(momenta), kinetic, hits_wall, heights.is_rejected, *heights[:3])

    def _tune(self, flight: _Flight, chances: Array, durations: Array, is_usual: Array) -> None:
        """The duration is that at which the slowest coordinates gain the most distance for their work."""
        walled, is_free = flight.hits_wall.mean(), is_usual & ~flight.hits_wall
        self._walled = float(walled)
        wanted = _ACCEPTANCE + (_FINAL_ACCEPTANCE - _ACCEPTANCE) * self.power**0.5
        acceptance = chances[is_free].mean() if is_free.any() else wanted
        self.step *= math.exp(1.2 * (acceptance - wanted)) * (0.5 if acceptance < 0.1 else 1.0)
        is_telling = chances > 0
        jumps, chances = (flight.positions - self.positions)[:, is_telling], chances[is_telling]
        distances = (jumps * jumps) @ chances + 1e-300
        mixing = distances / (2 * len(is_usual) * self.positions.var(1) + 1e-300)
        growth = 2 * (jumps * flight.velocities[:, is_telling]) @ (chances * durations[is_telling]) / distances
        self._is_split |= bool(self.power == 1 and mixing.min() < _POOR_MIXING)
        weights = (mixing.min() / mixing) ** 4
        weights /= weights.sum()
        dearer = float(self.duration > 1.1 * _angle(self.step))  # a single step costs the same at any length
        change = min(
            weights @ growth - dearer, -2 * math.log(weights @ mixing / (1.05 * acceptance + 1e-9)), 4 * (0.4 - walled)
        )
        if acceptance > 0.3 and math.isfinite(change):
            self.duration *= math.exp(0.35 * np.clip(change, -1, 1))
        self.duration = min(self.duration, _MAX_LEAPS * self.step)
        self.step = min(self.step, 2 * math.tan(min(self.duration, _WIDEST_ANGLE) / 2))

    def _note_divergences(self, is_divergent: Array, is_short: Array) -> None:
        """Only the shorter steps count, since the longer ones are meant to be bold."""
        gaps = (self.positions[:, is_divergent & is_short].T - self.positions.mean(1)) / self.positions.std(1)
        self._divergent_shifts += gaps.sum(0)
        self._divergent, self._flights = self._divergent + len(gaps), self._flights + int(is_short.sum())

    def draws(self, sweeps: int) -> Iterator[Draws]:
        kept: list[Array] = []
        most = self.potential.sweeps_in_a_batch(self.positions, self.is_centred)
        for sweep in range(sweeps):
            with np.errstate(all="ignore"):
                self._sweep(False)
            kept.append(self.positions)
            self._recent.append((self.positions, self.logs))
            if len(kept) == most or sweep == sweeps - 1:
                yield self.potential.outcomes(kept, self.is_centred, self.generator)
                kept = []

    def log_evidence(self) -> tuple[float, float]:
        if not self._recent:
            return math.nan, math.nan
        points, logs = (np.stack(each, -1) for each in zip(*self._recent, strict=True))
        with np.errstate(all="ignore"):
            estimate = partial(bridge.bridged_to, self._modes) if self._modes else bridge.bridged
            return estimate(points, logs, lambda others: self._heights(others, 1.0).logs, self.generator)

    def log_missed_mass(self) -> float:
        if self.potential.dimensions > peaks.MAX_DIMENSIONS:
            return -math.inf
        with np.errstate(all="ignore"):
            return peaks.log_mass_above(
                self.positions,
                self.logs,
                lambda points: self.potential(points, self.is_centred, 1.0).logs,
                self.generator,
            )

    def doubts(self) -> Sequence[str]:
        if self._modes and math.isnan(self.log_evidence()[0]):
            return ["there are separate modes whose weights could not be settled; try more --particles"]
        if self._modes or self._divergent <= max(3, _MAX_DIVERGENT_SHARE * self._flights):  # one step suits one mode
            return []
        site = self.potential.sites[int(np.abs(np.nan_to_num(self._divergent_shifts)).argmax())]
        place = f" at extreme values of {site.span.text} on line {site.span.line}" if site else ""
        return [
            f"{self._divergent / self._flights:.0%} of the moves diverged{place}, so a narrow part of the posterior "
            "may be missed; a prior that keeps it from such values would help"
        ]


def _angle(step: Num) -> Num:
    """How far a step turns a standard normal law's orbit."""
    return 2 * np.arctan(step / 2)


def _joined(parts: Sequence[Array]) -> Array:
    return np.concatenate(parts, -1)
