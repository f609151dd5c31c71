"""Independence proposals: draws from a mixture, which cross steps, bounds and the valleys between modes."""

import math

import numpy as np

from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.native import DensityValues
from ppc.inference.hmc.trajectories import Trajectories
from ppc.inference.student_mixture import Fit, fitted

_MAX_DIMENSIONS = 16
_LEAPFROG_STEPS_PER_PROPOSAL, _MOST_PER_SWEEP, _GOOD_RATE, _MANY_AT_BOUNDS, _EASY_STEP = 4, 6, 0.15, 0.2, 0.5
_PROPOSALS_BETWEEN_MODES, _MOST_PROPOSALS = 3, 8_192  # the second are held at once
_WORK_PER_FIT, _WORK_PER_PROPOSED_NUMBER = 2e6, 150


class IndependenceProposals:
    """`count` are made in each sweep. Each half of the population draws from a distribution fitted to the other."""

    def __init__(self, density: LogDensity, generator: np.random.Generator) -> None:
        self.density, self.generator, self.count = density, generator, 0
        self._mixtures: list[Fit | None] = []

    def keep_to(self, modes: Fit) -> None:
        self._mixtures, self.count = [modes] * 2, _PROPOSALS_BETWEEN_MODES

    def plan(self, here: DensityValues, power: float, trajectories: Trajectories) -> DensityValues:
        """They begin when trajectories grow long or hit bounds, and end when the steps are long again.

        At the posterior they are also tried if trajectories leave the chains far apart, and kept if they often succeed.
        """
        is_hard = (
            trajectories.share_at_bounds > _MANY_AT_BOUNDS
            or trajectories.duration > 2 * _LEAPFROG_STEPS_PER_PROPOSAL * trajectories.step
        )
        is_hard |= self.count > 0 and trajectories.step < _EASY_STEP
        self.count = 0
        if not (is_hard or trajectories.is_split) or len(here.points) > _MAX_DIMENSIONS:
            return here
        self._mixtures = [fitted(here.points[:, half], here.log_likelihoods[half]) for half in _halves(here)[::-1]]
        self.density.work += 2 * _WORK_PER_FIT
        here, rate = self._propose(here, power, 1)
        if rate > _GOOD_RATE / (10 if is_hard else 1):
            self.count = min(math.ceil(1 / rate), _MOST_PER_SWEEP)
        if rate > _GOOD_RATE:  # long trajectories would add little
            trajectories.duration = min(trajectories.duration, _LEAPFROG_STEPS_PER_PROPOSAL * trajectories.step)
        return here

    def propose(self, here: DensityValues, power: float) -> DensityValues:
        together = max(1, _MOST_PROPOSALS // len(here.logs))
        for done in range(0, self.count, together):
            here = self._propose(here, power, min(together, self.count - done))[0]
        return here

    def _propose(self, here: DensityValues, power: float, count: int) -> tuple[DensityValues, float]:
        """Also gives the rate. A proposal does not depend on where its chain is, so all are measured at once."""
        dimensions, size = here.points.shape
        points = here.points[:, None].repeat(1 + count, 1)  # the chains themselves, and then their proposals
        log_proposals = np.full((1 + count, size), math.nan)
        for mixture, half in zip(self._mixtures, _halves(here), strict=True):
            if mixture:
                own = points[:, :, half]
                own[:, 1:] = mixture.draws(own[0, 1:].size, self.generator).reshape(dimensions, count, -1)
                log_proposals[:, half] = mixture.log_density(own.reshape(dimensions, -1)).reshape(1 + count, -1)
        self.density.work += _WORK_PER_FIT / 4 + _WORK_PER_PROPOSED_NUMBER * count * here.points.size
        offers = self.density.at(points[:, 1:].reshape(dimensions, -1), power)
        held, taken, successes = here.logs - log_proposals[0], np.full(size, -1), 0
        for at, offered in enumerate(offers.logs.reshape(count, size) - log_proposals[1:]):
            is_taken = np.log(self.generator.random(size)) < offered - held
            held, taken = np.where(is_taken, offered, held), np.where(is_taken, at, taken)
            successes += int(np.count_nonzero(is_taken))
        return here.changed(taken >= 0, offers.at(taken * size + np.arange(size))), successes / count / size


def _halves(here: DensityValues) -> list[slice]:
    return [slice(len(here.logs) // 2), slice(len(here.logs) // 2, None)]
