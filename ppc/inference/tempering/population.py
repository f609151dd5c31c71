"""Tempered SMC (Del Moral, Doucet and Jasra, 2006): a population is resampled after each rise of the power.

Standard errors come from the spread between lineages of particles.
"""

import math

import numpy as np

from ppc.inference.genealogy import Lineages
from ppc.inference.request import Request
from ppc.inference.tempering.run import Run
from ppc.inference.tempering.schedule import KEPT_BY_A_STEP, KEPT_BY_A_STRIDE, KEPT_IN_A_HURRY, drift_of, next_rise
from ppc.inference.tempering.walkers import USUAL_SIZE, Walkers
from ppc.runtime.islands import GROUPS, Layout, offspring
from ppc.runtime.population import Array
from ppc.runtime.results.posterior import MIN_GROUPS, Posterior

LEAST_WITH_LINEAGES = 256
_ISLANDS_OF_CHAINS = 8
_FAINT_MEMORY = 0.2  # a correlation with the past, below which the next rise can be a stride
_MAX_MOVES, _MAX_STEPS = 12, 2_000
_ENOUGH_LINEAGES, _MAX_DRIFT = 14, 4.5
_SWEEPS_TO_FORGET = 30
_HOPELESS = 50  # in logs


def _correlation(before: Array, after: Array) -> float:
    """Of ranks, since a log likelihood can have a very long tail."""
    ranks = [each.argsort().argsort() - (len(each) - 1) / 2 for each in (before, after)]
    return float(ranks[0] @ ranks[1] / max(ranks[0] @ ranks[0], 1e-9))


class PopulationRun(Run):
    """One that is too small to keep its lineages hurries, on islands."""

    def __init__(self, walkers: Walkers, generator: np.random.Generator, request: Request, budget: float) -> None:
        super().__init__(walkers, generator, request, budget)
        self.is_chains = self.size < LEAST_WITH_LINEAGES
        self.layout = Layout(self.size, _ISLANDS_OF_CHAINS if self.is_chains else 1, GROUPS)
        self.lineages = Lineages(self.layout.group_starts, self.size, self.points.positions if self.points else None)
        self.steps = 0
        self._drifts: list[float] = []
        self._fewest = self.size  # of the survivors of a resampling

    def anneal(self) -> bool:
        """Whether any particle has weight."""
        walkers, power, is_fresh = self.walkers, 0.0, False
        if walkers.log_likelihoods.max() == -math.inf:
            return False
        while power < 1:
            is_late = walkers.work > self.budget / 3 or self.steps > _MAX_STEPS
            kept = KEPT_IN_A_HURRY if self.is_chains else KEPT_BY_A_STRIDE if is_fresh else KEPT_BY_A_STEP
            rise = next_rise(walkers.log_likelihoods, kept, 1 - power)
            rise = min(max(rise, power * (is_late or 0.25 * self.is_chains)), 1 - power)
            power, self.steps = 1.0 if rise >= 1 - power else power + rise, self.steps + 1
            self.log_weights += rise * walkers.log_likelihoods
            self._resample()
            memory = self._mix(power, 1 if is_late else 3 if self.is_chains else _MAX_MOVES)
            self._test_memory()
            is_fresh = max(memory, self.lineages.memory) < _FAINT_MEMORY
            self.report_power(power)
        self._settle()
        return True

    def _settle(self) -> None:
        """Move on from the last resampling, for as long as that helps the particles to forget it."""
        least_gain = 0.2 if self.growth_needed == 1 else 0.02  # more moves cost less than a larger population
        earlier = math.inf
        for _ in range(_SWEEPS_TO_FORGET if self.points else 2):
            if not 0 < self.lineages.memory < (1 - least_gain) * earlier:
                break
            earlier = self.lineages.memory if self.points else earlier
            self.move(1.0)
            self._test_memory()

    def _test_memory(self) -> None:
        if self.points:
            self.lineages.test_memory(self.points.positions)

    def _resample(self) -> None:
        ancestors = np.empty(self.size, np.intp)
        for start, size in zip(self.layout.island_starts.tolist(), self.layout.island_sizes.tolist(), strict=True):
            members = slice(start, start + size)
            top = self.log_weights[members].max()
            if top == -math.inf:  # it counts for nothing, but its chains need somewhere to start
                ancestors[members] = self.walkers.log_likelihoods.argmax()
                continue
            weights = np.exp(self.log_weights[members] - top)
            ancestors[members] = start + np.repeat(np.arange(size), offspring(weights, self.generator.random()))
            self.log_weights[members] = top + math.log(weights.mean())
        self.lineages.follow(ancestors)
        self.walkers.select(ancestors)
        self._fewest = min(self._fewest, int(np.count_nonzero(np.bincount(ancestors))))
        if self._fewest < LEAST_WITH_LINEAGES:
            self._thin()

    def _thin(self) -> None:
        """To fewer particles, when more would only be copies of the same few, or will be treated as chains."""
        size = USUAL_SIZE
        if self.size > size and not self.request.particles:
            kept = ((np.arange(size) + self.generator.random()) * (self.size / size)).astype(np.intp)
            self.walkers.select(kept)
            self.lineages.follow(kept)
            self.log_weights = self.log_weights[kept]
            self.size, self.layout = size, Layout(size, 1, GROUPS)

    def _mix(self, power: float, most: int) -> float:
        """Move until the particles have forgotten their likelihoods, or forget no more, and have stopped drifting.

        Gives what is left of that memory.
        """
        before, memory, drift = self.walkers.log_likelihoods.copy(), 1.0, 0.0
        for done in range(most):
            self.move(power)
            after, earlier = self.walkers.log_likelihoods, (memory, drift)
            memory, drift = _correlation(before, after), drift_of(before, after)
            is_stuck = done > 1 and memory < 0.9 and earlier[0] - memory < 0.02
            is_late = self.walkers.work > self.budget / 2
            if is_late or np.ptp(before) == 0 or ((memory < 0.45 or is_stuck) and drift - earlier[1] < 2.5):
                break
        self._drifts.append(drift)
        return memory

    @property
    def has_lagged(self) -> bool:
        """Whether moves found better states than resampling had, which means that the evidence is too low."""
        drifts = np.array(self._drifts or [0.0])
        squares = float(np.sum(np.maximum(drifts, 0) ** 2)) - len(drifts)  # several large ones, as at a sharp change
        return bool(max(drifts.max(), drifts.sum() / len(drifts) ** 0.5) > _MAX_DRIFT or squares > _MAX_DRIFT**2)

    @property
    def lineages_kept(self) -> Lineages | None:
        return self.lineages if not self.has_lagged and self.lineages.fewest(self.log_weights) >= MIN_GROUPS else None

    @property
    def growth_needed(self) -> float:
        """The factor by which the population is too small to keep its lineages, or 1."""
        kept = self.lineages.fewest(self.log_weights)
        if kept >= _ENOUGH_LINEAGES or self.has_lagged:
            return 1.0
        return max(2.0, min(30 / kept, 8.0), 40 * self.steps / self.size)

    def _replace_hopeless(self) -> None:
        """A chain that is far below the best island, both in its weight and in its likelihood, may never get out."""
        logs, top = self.walkers.log_likelihoods, self.log_weights.max()
        self.replace_strays(
            (self.log_weights < top - _HOPELESS) & (logs < logs[self.log_weights == top].min() - _HOPELESS)
        )

    def posterior(self, target: float) -> Posterior:
        if not self.lineages_kept:
            self._thin()
            self._replace_hopeless()
        has_collapsed = self._fewest < self.size / 16
        if not self.lineages_kept or has_collapsed:
            self.burn_in(None if has_collapsed else self.points)
        # Sds and quantiles need more draws than means do, and after a long way here those cost little.
        growth = min(max(1.0, self.steps / math.ceil(target / self.size)), 2.0) if self.points else 1.0
        return self.sample(target, growth)
