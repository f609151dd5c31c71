"""Moves to draws from a mixture, which cross steps, walls and the valleys between modes."""

import math

import numpy as np

from ppc.inference.hmc.log_density import Terrain
from ppc.inference.hmc.potential import Heights
from ppc.inference.hmc.trajectories import Flights
from ppc.inference.student_mixture import Fit, fitted

_MAX_DIMENSIONS = 16
_LEAPS_A_JUMP, _MOST_JUMPS, _GOOD_RATE, _MANY_WALLED, _EASY_STEP = 4, 6, 0.15, 0.2, 0.5
_JUMPS_BETWEEN_MODES, _MOST_PROPOSALS = 3, 8_192  # the second are held at once
_WORK_PER_FIT, _WORK_PER_JUMPED = 2e6, 150


class Jumps:
    """`count` are made in each sweep. Each half of the population draws from a law fitted to the other."""

    def __init__(self, terrain: Terrain, generator: np.random.Generator) -> None:
        self.terrain, self.generator, self.count = terrain, generator, 0
        self._laws: list[Fit | None] = []

    def keep_to(self, modes: Fit) -> None:
        self._laws, self.count = [modes] * 2, _JUMPS_BETWEEN_MODES

    def plan(self, here: Heights, power: float, flights: Flights) -> Heights:
        """They begin when flights grow long or hit walls, and end when the steps are long again.

        At the posterior they are also tried if flights leave the chains far apart, and kept if they often succeed.
        """
        is_hard = flights.walled > _MANY_WALLED or flights.duration > 2 * _LEAPS_A_JUMP * flights.step
        is_hard |= self.count > 0 and flights.step < _EASY_STEP
        self.count = 0
        if not (is_hard or flights.is_split) or len(here.points) > _MAX_DIMENSIONS:
            return here
        self._laws = [fitted(here.points[:, half], here.log_likelihoods[half]) for half in _halves(here)[::-1]]
        self.terrain.work += 2 * _WORK_PER_FIT
        here, rate = self._jump(here, power, 1)
        if rate > _GOOD_RATE / (10 if is_hard else 1):
            self.count = min(math.ceil(1 / rate), _MOST_JUMPS)
        if rate > _GOOD_RATE:  # long flights would add little
            flights.duration = min(flights.duration, _LEAPS_A_JUMP * flights.step)
        return here

    def jump(self, here: Heights, power: float) -> Heights:
        together = max(1, _MOST_PROPOSALS // len(here.logs))
        for done in range(0, self.count, together):
            here = self._jump(here, power, min(together, self.count - done))[0]
        return here

    def _jump(self, here: Heights, power: float, count: int) -> tuple[Heights, float]:
        """Also gives the rate. A proposal does not depend on where its chain is, so all are measured at once."""
        dimensions, size = here.points.shape
        points = here.points[:, None].repeat(1 + count, 1)  # the chains themselves, and then their proposals
        by_law = np.full((1 + count, size), math.nan)
        for law, half in zip(self._laws, _halves(here), strict=True):
            if law:
                own = points[:, :, half]
                own[:, 1:] = law.draws(own[0, 1:].size, self.generator).reshape(dimensions, count, -1)
                by_law[:, half] = law.log_density(own.reshape(dimensions, -1)).reshape(1 + count, -1)
        self.terrain.work += _WORK_PER_FIT / 4 + _WORK_PER_JUMPED * count * here.points.size
        offers = self.terrain.heights(points[:, 1:].reshape(dimensions, -1), power)
        held, taken, successes = here.logs - by_law[0], np.full(size, -1), 0
        for at, offered in enumerate(offers.logs.reshape(count, size) - by_law[1:]):
            is_taken = np.log(self.generator.random(size)) < offered - held
            held, taken = np.where(is_taken, offered, held), np.where(is_taken, at, taken)
            successes += int(np.count_nonzero(is_taken))
        return here.changed(taken >= 0, offers.at(taken * size + np.arange(size))), successes / count / size


def _halves(here: Heights) -> list[slice]:
    return [slice(len(here.logs) // 2), slice(len(here.logs) // 2, None)]
