"""A population on a smooth density: its coordinates, the order of its moves, and its verdict."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ppc.inference.diagnostics import PART_OF_A_GAP
from ppc.inference.hmc import bridge_sampling, mode_search
from ppc.inference.hmc.independence import IndependenceProposals
from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.native import DensityValues
from ppc.inference.hmc.potential import Potential
from ppc.inference.hmc.rescaling import are_notable, curvatures_of
from ppc.inference.hmc.smooth import MAX_SEARCHED
from ppc.inference.hmc.trajectories import Draws, Trajectories
from ppc.inference.tempering.walkers import Outcomes
from ppc.runtime.population import Array, Indices

_POINTS_OF_A_BRIDGE = 4_096
_SWEEPS_TO_FILL_MODES = 20
_SHARE_TO_RESCALE = 0.08  # of the coordinates; fewer hardly hold their parents back, and the metric mends their scale
_MAX_SCANNED = 200  # dimensions, for modes; lines and curvatures hold the square of their number
_STUCK = 0.1  # an acceptance rate
_HOPELESS, _HOPELESS_PER_ROOT = 20, 6  # in logs; a normal's log density has an sd of 0.7 for each root of a dimension
_DRAWS_OF_A_MOVE, _DRAWS_PER_RANK = 256, 5


class Chains:
    engine = "native"

    def __init__(self, potential: Potential, size: int, generator: np.random.Generator, threads: int) -> None:
        self.potential, self.generator, self.density = potential, generator, LogDensity(potential, threads)
        self.trajectories, self.independence = (
            Trajectories(self.density, generator),
            IndependenceProposals(self.density, generator),
        )
        self._modes: mode_search.Modes | None = None
        self._has_sought_modes = potential.dimensions > _MAX_SCANNED
        self._recent: deque[tuple[Array, Array]] = deque()
        self._evidence: tuple[float, float] | None = None  # from those recent draws
        self.power, self.here = 1.0, self.density.at(generator.standard_normal((potential.dimensions, size)))
        self._are_few = size < _DRAWS_OF_A_MOVE
        self._history: deque[Array] = deque()
        self._first_rejected = int(self.here.is_rejected.sum())

    @property
    def positions(self) -> Array:
        return self.here.points

    @property
    def log_likelihoods(self) -> Array:
        return self.here.log_likelihoods

    @property
    def work(self) -> float:
        return self.density.work

    @property
    def rejected(self) -> int:
        return self._first_rejected + self.trajectories.rejected

    @property
    def sweeps_in_a_move(self) -> int:
        return max(1, _DRAWS_OF_A_MOVE // len(self.here.logs))

    def select(self, ancestors: Indices) -> None:
        self._recent.clear()
        self._history = deque(each[:, ancestors] for each in self._history)
        self.here = self.here.at(ancestors)

    def strays(self) -> Array:
        """Those whose densities lie far below most others', and low ones that are stuck where the step is too long."""
        logs = self.here.logs
        low, high = np.sort(logs)[[len(logs) // 4, 3 * len(logs) // 4]]
        is_stuck = (self.trajectories.acceptances < _STUCK) & (logs < low)
        return np.asarray(is_stuck | (logs < high - _HOPELESS - _HOPELESS_PER_ROOT * self.potential.dimensions**0.5))

    def move(self, power: float) -> None:
        with np.errstate(all="ignore"):
            if power != self.power:
                self.power, self.here = power, self.density.at(self.positions, power)
            sample = self._tuning_sample()
            if not self._modes:  # whose distribution is in the present coordinates
                sample = self._rescale(sample)
            self.trajectories.fit_metrics([sample] if self._are_few else _swapped_halves(sample))
            if not self._modes:
                self.here = self.independence.plan(self.here, power, self.trajectories)
            draws = self._sweeps(self.sweeps_in_a_move, True)
            self._history.extend(draws.points if self._are_few else ())
            if power == 1 and not self._has_sought_modes:
                self._seek_modes()

    def _tuning_sample(self) -> DensityValues:
        """Few chains cannot show the shape of the posterior, but their latest draws can. On the way, fewer will do."""
        wanted = max(_DRAWS_PER_RANK * self.trajectories.affordable_rank(), _DRAWS_OF_A_MOVE * (self.power == 1))
        while len(self._history) > max(1, math.ceil(wanted / len(self.here.logs))):
            self._history.popleft()
        return self.density.at(np.hstack(self._history), self.power) if len(self._history) > 1 else self.here

    def _sweeps(self, count: int, tunes: bool) -> Draws:
        parts = []
        for iterations in [1] * count if self.independence.count else [count]:
            here = self.independence.propose(self.here, self.power)
            parts.append(self.trajectories.advance(here, self.power, iterations, tunes))
            self.here = parts[-1].last
        if len(parts) == 1:
            return parts[0]
        return Draws(
            np.concatenate([each.points for each in parts]), np.vstack([each.logs for each in parts]), self.here
        )

    def _seek_modes(self) -> None:
        self._modes = mode_search.separate_modes(self.here, self.density, self.generator)
        self._has_sought_modes = True
        if self._modes:
            self.independence.keep_to(self._modes.mixture)
            if self._modes.is_lacking:
                self._sweeps(_SWEEPS_TO_FILL_MODES, False)

    def _rescale(self, sample: DensityValues) -> DensityValues:
        """Follow what the data have come to say of each draw, whose parents could not move otherwise."""
        old, potential = self.density.rescaling, self.potential
        if not potential.is_centrable.any():
            return sample
        curvatures = curvatures_of(sample.gradients, potential.is_chained)
        is_due = potential.is_centrable & are_notable(curvatures, len(sample.logs), old)
        if is_due.sum() <= _SHARE_TO_RESCALE * potential.is_centrable.sum():
            return sample
        priors = potential.priors(sample.points, old)
        self.density.rescaling = new = old.refitted(sample.points, priors, curvatures, is_due)
        sample = self.density.at(new.converted(sample.points, priors, old), self.power)
        size = len(self.here.logs)
        if self._history:
            self._history = deque(np.hsplit(sample.points, len(self._history)))
        self.here = sample.at(np.arange(-size, 0))
        return sample

    def draws(self, sweeps: int) -> Iterator[Outcomes]:
        self._evidence = None
        most = self.potential.sweeps_in_a_batch(self.positions, self.density.rescaling)
        for done in range(0, sweeps, most):
            with np.errstate(all="ignore"):
                draws = self._sweeps(min(most, sweeps - done), False)
            if self.potential.dimensions <= bridge_sampling.MAX_DIMENSIONS:
                self._recent.extend(zip(draws.points, draws.logs, strict=True))
                while (len(self._recent) - 1) * len(self.here.logs) >= _POINTS_OF_A_BRIDGE:
                    self._recent.popleft()
            yield self.potential.outcomes(draws.points, self.density.rescaling, self.generator)

    def _log_density(self, points: Array) -> Array:
        return self.density.at(points).logs

    def log_evidence(self) -> tuple[float, float]:
        if self._recent and not self._evidence:
            points, logs = (np.stack(each, -2 if each[0].ndim > 1 else 0) for each in zip(*self._recent, strict=True))
            estimate = (
                partial(bridge_sampling.bridged_to, self._modes.mixture) if self._modes else bridge_sampling.bridged
            )
            with np.errstate(all="ignore"):
                self._evidence = estimate(points, logs, self._log_density, self.generator)
        return self._evidence or (math.nan, math.nan)

    def log_missed_mass(self) -> float:
        if self.potential.dimensions > MAX_SEARCHED:
            return -math.inf
        with np.errstate(all="ignore"):
            return mode_search.log_mass_above(self.positions, self.here.logs, self._log_density, self.generator)

    def is_near_a_fault(self) -> bool:
        """Each chain is moved by a part of the gap between two others, which widens the population a little."""
        points = self.positions
        first, second = (self.generator.permutation(points, axis=1) for _ in range(2))
        with np.errstate(all="ignore"):
            return bool(self.density.at(points + PART_OF_A_GAP * (first - second)).is_rejected.any())

    def doubts(self) -> Sequence[str]:
        if self._modes and self._modes.may_have_more:
            return ["there are more separate modes than could be found; if parts are exchangeable, put them in order"]
        if self._modes and self._modes.is_lacking and math.isnan(self.log_evidence()[0]):
            return ["there are separate modes whose weights could not be settled; try more --particles"]
        return [] if self._modes else [*self.trajectories.doubts(), *self._lost_peaks()]  # one step suits one mode

    def _lost_peaks(self) -> list[str]:
        if self.potential.dimensions > _MAX_SCANNED:
            return []
        with np.errstate(all="ignore"):
            axis = mode_search.axis_of_a_lost_peak(self.here, self.density, self.generator)
        if axis is None:
            return []
        site = self.potential.sites[axis]
        draw = f"{site.span.text} on line {site.span.line}" if site else "a draw"
        return [f"the particles missed a second peak of {draw}; run each side as a query, with a truncated prior"]


def _swapped_halves(population: DensityValues) -> list[DensityValues]:
    """Each half of a population moves by the other's metric, since its own would bias the evidence."""
    size = len(population.logs)
    return [population.at(np.arange(size // 2, size)), population.at(np.arange(size // 2))]
