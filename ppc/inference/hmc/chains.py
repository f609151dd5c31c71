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
from ppc.inference.hmc.potential import DensityValues, Potential
from ppc.inference.hmc.smooth import MAX_SEARCHED
from ppc.inference.hmc.trajectories import Trajectories
from ppc.inference.tempering import Outcomes
from ppc.runtime.population import Array, Indices

_CURVATURE_FOR_CENTRING = 5.0  # at which the data say that many times more about a coordinate than its prior does
_MOST_FROM_ONE = 1.5  # of that curvature, from any one particle
_PARTICLES_TO_TRUST = 400  # fewer are averaged over several sweeps
_POINTS_OF_A_BRIDGE = 4_096
_SWEEPS_TO_FILL_MODES = 20


class Chains:
    engine = "native"

    def __init__(self, potential: Potential, size: int, generator: np.random.Generator, threads: int) -> None:
        self.potential, self.generator, self.density = potential, generator, LogDensity(potential, threads)
        self.trajectories, self.independence = (
            Trajectories(self.density, generator),
            IndependenceProposals(self.density, generator),
        )
        self._modes: mode_search.Modes | None = None
        self._has_sought_modes = potential.dimensions > MAX_SEARCHED
        self._log_curvatures = np.zeros(potential.dimensions)
        self._recent: deque[tuple[Array, Array]] = deque()
        self._evidence: tuple[float, float] | None = None  # from those recent draws
        self.power, self.here = 1.0, self.density.at(generator.standard_normal((potential.dimensions, size)))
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

    def select(self, ancestors: Indices) -> None:
        self._recent.clear()
        self.here = self.here.at(ancestors)

    def move(self, power: float) -> None:
        with np.errstate(all="ignore"):
            here = self.here if power == self.power else self._warmed(power)
            self.power = power
            if not self._modes:  # whose distribution is in the present coordinates
                here = self._centred(here)
            self.trajectories.fit_metrics(here)
            self._sweep(here if self._modes else self.independence.plan(here, power, self.trajectories), True)
            if power == 1 and not self._has_sought_modes:
                self._seek_modes()

    def _sweep(self, here: DensityValues, tunes: bool) -> None:
        self.here = self.trajectories.advance(self.independence.propose(here, self.power), self.power, tunes)

    def _seek_modes(self) -> None:
        self._modes = mode_search.separate_modes(self.here, self.density, self.generator)
        self._has_sought_modes = True
        if self._modes:
            self.independence.keep_to(self._modes.mixture)
            for _ in range(_SWEEPS_TO_FILL_MODES if self._modes.is_lacking else 0):
                self._sweep(self.here, False)

    def _warmed(self, power: float) -> DensityValues:
        here = self.here
        if self.density.is_centred.any() or power < self.power:
            return self.density.at(here.points, power)
        gradients = (here.gradients + here.points) * (power / self.power) - here.points
        return here._replace(gradients=gradients, logs=here.logs + (power - self.power) * here.log_likelihoods)

    def _centred(self, here: DensityValues) -> DensityValues:
        """Centre the coordinates that the data have come to pin down, since their parents could not move otherwise."""
        if not (is_open := self.potential.is_centrable & ~self.density.is_centred).any():
            return here
        squares = here.gradients[is_open] ** 2
        # Down a chain, a few steep particles show that errors grow. Elsewhere they would only make a funnel.
        means = np.minimum(squares, _MOST_FROM_ONE * squares.shape[1]).mean(1)
        curvatures = np.where(self.potential.is_chained[is_open], means, np.median(squares, 1) / 0.455)
        trust = min(1.0, squares.shape[1] / _PARTICLES_TO_TRUST)
        self._log_curvatures[is_open] += trust * (np.log(curvatures + 1e-9) - self._log_curvatures[is_open])
        if not (is_due := is_open & (self._log_curvatures > math.log(_CURVATURE_FOR_CENTRING))).any():
            return here
        points = np.where(is_due[:, None], self.density.unconstrained(here.points), here.points)
        self.density.is_centred |= is_due
        return self.density.at(points, self.power)

    def draws(self, sweeps: int) -> Iterator[Outcomes]:
        kept: list[Array] = []
        self._evidence = None
        most = self.potential.sweeps_in_a_batch(self.positions, self.density.is_centred)
        for sweep in range(sweeps):
            with np.errstate(all="ignore"):
                self._sweep(self.here, False)
            kept.append(self.positions)
            if self.potential.dimensions <= bridge_sampling.MAX_DIMENSIONS:
                self._recent.append((self.positions, self.here.logs))
                if (len(self._recent) - 1) * len(self.here.logs) >= _POINTS_OF_A_BRIDGE:
                    self._recent.popleft()
            if len(kept) == most or sweep == sweeps - 1:
                yield self.potential.outcomes(kept, self.density.is_centred, self.generator)
                kept = []

    def _log_density(self, points: Array) -> Array:
        return self.density.at(points).logs

    def log_evidence(self) -> tuple[float, float]:
        if self._recent and not self._evidence:
            points, logs = (np.stack(each, -1) for each in zip(*self._recent, strict=True))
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
        return [] if self._modes else self.trajectories.doubts()  # one step suits one mode
