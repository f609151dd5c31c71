"""A few Markov chains side by side, which share their tuning. They are not resampled, so the power can rise quickly."""

import math

from ppc.inference.tempering.run import Run
from ppc.inference.tempering.schedule import KEPT_BY_A_STRIDE, drift_of, next_rise
from ppc.runtime.results.posterior import Posterior

_LEAST_GROWTH = 4  # of the power, in a step
_MOVES_AT_A_POWER, _MAX_DRIFT = 4, 3.0
_SWEEPS_FOR_A_SAMPLE = 1.5


class ParallelChains(Run):
    """For `Points`. Until they draw, one that falls hopelessly behind starts again from another's place."""

    def posterior(self, target: float, may_give_up: bool) -> Posterior | None:
        """None if no chain has weight. If it `may_give_up`, it does so once more draws stop helping."""
        walkers, power = self.walkers, 0.0
        if walkers.log_likelihoods.max() == -math.inf:
            return None
        self.replace_strays(walkers.log_likelihoods == -math.inf)
        while power < 1:
            rise = next_rise(walkers.log_likelihoods, KEPT_BY_A_STRIDE, 1.0)
            power = min(max(power + rise, _LEAST_GROWTH * power), 1.0)
            self._catch_up(power)
            self.report_power(power)
        self.burn_in(self.points)
        return self.sample(target, _SWEEPS_FOR_A_SAMPLE, may_give_up)

    def _catch_up(self, power: float) -> None:
        for _ in range(_MOVES_AT_A_POWER):
            before = self.walkers.log_likelihoods.copy()
            self.move(power)
            if drift_of(before, self.walkers.log_likelihoods) < _MAX_DRIFT or self.walkers.work > self.budget / 3:
                break

    def move(self, power: float) -> None:
        assert self.points
        super().move(power)
        self.replace_strays(self.points.strays())
