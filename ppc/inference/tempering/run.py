"""What every tempered run does: it counts its work, and at the posterior draws until it has enough."""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from ppc.inference.diagnostics import MAX_GAP, heavy_tails
from ppc.inference.genealogy import Lineages
from ppc.inference.request import Request
from ppc.inference.tempering.walkers import Outcomes, Points, Walkers
from ppc.runtime.engine import Sample
from ppc.runtime.islands import GROUPS, Layout
from ppc.runtime.population import Array
from ppc.runtime.results.estimation import from_summary
from ppc.runtime.results.posterior import MIN_ESS, Posterior
from ppc.runtime.results.summary import Summary, summarise

_ESS_OF_AGREEING_CHAINS = 400
_SWEEPS_AT_A_GIVEN_SIZE, _SWEEPS_OF_A_FIRST_LOOK = 4, 16
_MOVES_TO_BURN_IN, _FORGETTINGS_TO_BURN_IN, _MOVES_FOR_STRAGGLERS = 60, 3, 400
_FAR_OUT = 6  # in interquartile ranges
_MOST_FOR_A_TAIL = 36  # times the draws; one that looks heavy in a small sample may end in a larger one
_SHARE_FOR_TAILS, _PATIENCE_WITH_A_TAIL = 0.03, 3  # of the budget, and of the work that the target took
_MAX_MISSED_SHARE, _MISSED_BY_LUCK = 0.01, 15  # the second is in particles


def _has_stragglers(positions: Array) -> bool:
    """Whether a few lie very far from the others, as when a chain has yet to leave a plateau."""
    least, low, high, greatest = np.quantile(positions, [0, 0.25, 0.75, 1], axis=1)
    return bool((np.maximum(low - least, greatest - high) > _FAR_OUT * (high - low)).any())


def _draws_for_an_sd(found: Posterior) -> float:
    """How many draws tell as much of the slowest value's sd as one tells of a normal's. That follows its kurtosis."""
    if heavy_tails(found):
        return _MOST_FOR_A_TAIL
    value = found.values.get(found.symptoms.weakest or "")
    if value is None or value.sketch is None or value.mean is None or not value.sd or value.sd == math.inf:
        return 1.0
    kurtosis = float(np.mean(((value.sketch() - value.mean) / value.sd) ** 4))
    return min(max(1.0, (kurtosis - 1) / 2), _MOST_FOR_A_TAIL)


class Run:
    """Its walkers are independent chains, which must agree, unless a subclass keeps their lineages."""

    def __init__(self, walkers: Walkers, generator: np.random.Generator, request: Request, budget: float) -> None:
        self.walkers, self.generator, self.request, self.budget = walkers, generator, request, budget
        self.size = len(walkers.log_likelihoods)
        self.layout = Layout(self.size, 1, GROUPS)
        self.points = walkers if isinstance(walkers, Points) else None
        self.log_weights = np.zeros(self.size)
        self._sweep_work = 1.0
        self._charged, self._counted = 0.0, request.account.limits.work

    @property
    def lineages_kept(self) -> Lineages | None:
        return None

    def charge(self) -> None:
        """For the work since the last call. An interpreter has by now told the limits of most of it."""
        account, work = self.request.account, self.walkers.work - self._charged
        account.spent += work
        account.limits.count(max(0.0, work - (account.limits.work - self._counted)))
        self._charged, self._counted = self.walkers.work, account.limits.work

    def move(self, power: float) -> None:
        self.request.account.limits.check()
        began = self.walkers.work
        self.walkers.move(power)
        self._sweep_work = (self.walkers.work - began + 1) / (self.points.sweeps_in_a_move if self.points else 1)
        self.charge()

    def replace_strays(self, is_stray: Array) -> None:
        if is_stray.any():
            ancestors = np.arange(self.size)
            ancestors[is_stray] = self.generator.choice(ancestors[~is_stray], is_stray.sum())
            self.walkers.select(ancestors)

    def report_power(self, power: float) -> None:
        self._report(round(-1000 / math.log(power / math.e)))

    def _report(self, done: int) -> None:
        if self.request.progress:
            self.request.progress("tempered", done, 2000)

    def burn_in(self, points: Points | None) -> None:
        """Move until the walkers have forgotten their ancestors, which the places of `points` can show."""
        walkers, began, forgettings = self.walkers, self.walkers.work, 0
        past = Lineages(self.layout.group_starts, self.size, points.positions if points else None)
        for _ in range(_MOVES_TO_BURN_IN):
            if forgettings == _FORGETTINGS_TO_BURN_IN or walkers.work - began >= self.budget / 8:
                break
            self.move(1.0)
            if points:
                past.test_memory(points.positions)
                forgettings += past.memory == 0
        for _ in range(_MOVES_FOR_STRAGGLERS):
            if not (self.points and _has_stragglers(self.points.positions)) or walkers.work > self.budget / 2:
                break
            self.move(1.0)

    def sample(self, target: float, growth: float = 1.0, may_give_up: bool = False) -> Posterior:
        """It starts with so many times the sweeps that independent draws would need."""
        walkers, has_lineages, is_sized = self.walkers, self.lineages_kept is not None, bool(self.request.particles)
        summary, batches, began = Summary(), count(), walkers.work
        sweeps = _SWEEPS_AT_A_GIVEN_SIZE if is_sized else math.ceil(growth * math.ceil(target / self.size))
        if not has_lineages and (is_sized or not self.points):
            sweeps = _SWEEPS_OF_A_FIRST_LOOK
        sweeps = max(1, int(min(sweeps, (self.budget - began) / self._sweep_work / 3)))  # a sweep may yet cost more
        wanted, done, ess, work_to_the_target = target, 0, 0.0, math.inf
        while True:
            for draws in walkers.draws(sweeps):
                summary.absorb(self._summary(draws, next(batches), wanted))
            done += sweeps
            found = from_summary(summary, "tempered", walkers.engine)
            earlier, ess = ess, max(found.ess or 0, 1)
            self._report(1000 + min(1000, round(1000 * ess / wanted)))
            if done == sweeps:
                first = ess / done
            if target <= ess:
                work_to_the_target = min(work_to_the_target, walkers.work - began)
                patience = _PATIENCE_WITH_A_TAIL * work_to_the_target if heavy_tails(found) else 0.0
                is_cheap = walkers.work - began < max(self.budget * _SHARE_FOR_TAILS, patience)
                wanted = target * _draws_for_an_sd(found) if is_cheap else target
            is_stalled = done >= 32 and ess < 2 * first * math.sqrt(sweeps) and ess < 2 * self.size
            is_stalled &= has_lineages or ess > 2 * _ESS_OF_AGREEING_CHAINS
            is_stalled |= may_give_up and sweeps >= 0.7 * done and ess < min(1.5 * earlier, target / 4)
            affordable = (self.budget - walkers.work) * done / max(walkers.work - began, 1)
            more = min(max(1.15 * wanted / ess - 1, 0.2), 3 if ess < target else 1)
            sweeps = math.ceil(min(more * done, affordable))
            has_its_size = is_sized and (has_lineages or done >= 256 or ess >= _ESS_OF_AGREEING_CHAINS)
            if ess >= wanted or is_stalled or has_its_size or sweeps < 0.1 * done or not found.values:
                judged = self._judged(found)
                self.charge()
                return judged

    def _summary(self, draws: Outcomes, batch: int, wanted: float) -> Summary:
        lineages = self.lineages_kept
        size, top = self.size * draws.sweeps, float(self.log_weights.max())
        weights = np.exp(self.log_weights - top) if lineages else np.ones(self.size)
        starts = lineages.starts if lineages else self.layout.group_starts
        sample = Sample(draws.place, draws.outcome, weights.repeat(draws.sweeps), top, starts * draws.sweeps, 0.0, True)
        share = min(1.0, size / (4 * max(wanted, self.size))) / (1 + batch / 8)
        layout = Layout(size, 1, self.layout.groups)
        return summarise(sample, layout, share, batch, self.generator.random(), draws.sweeps)

    def _judged(self, found: Posterior) -> Posterior:
        found = replace(found, particles=self.size, work=self.walkers.work, rejected=self.walkers.rejected)
        if lineages := self.lineages_kept:
            found = replace(found, log_evidence_se=math.sqrt(found.log_evidence_se**2 + lineages.earlier_variance))
        warnings = [*self.walkers.doubts(), *heavy_tails(found)]
        estimate, error = self.walkers.log_evidence()
        # Both err low: the rises when moves lag, and the bridge when a mode was lost on the way.
        if not lineages or estimate > found.log_evidence - MAX_GAP * math.hypot(error, found.log_evidence_se):
            found = replace(found, log_evidence=estimate, log_evidence_se=error)
        if found.rejected and self.walkers.is_near_a_fault():
            found = replace(found, symptoms=replace(found.symptoms, is_near_a_fault=True))
        missed = self.walkers.log_missed_mass() - found.log_evidence
        if missed > math.log(_MAX_MISSED_SHARE + _MISSED_BY_LUCK / self.size):
            found = replace(found, symptoms=replace(found.symptoms, missed=float(np.logaddexp(0, missed))))
            warnings.append(
                f"the particles missed a narrow peak with {1 / (1 + math.exp(-missed)):.0%} of the posterior or more; "
                "if a discrete choice makes it, run each option as a query of its own and compare their evidence"
            )
        needed = MIN_ESS if lineages else _ESS_OF_AGREEING_CHAINS
        if (found.ess or 0) < needed:
            name = min(found.values, key=lambda name: found.values[name].ess, default="the result")
            warnings.append(
                f"the chains disagree about {name}, which has {found.ess:.0f} effective samples where {needed} are "
                "needed; it may have several modes, so try a larger --effort"
            )
        elif (found.ess or 0) < (self.request.ess or 0):
            warnings.append(
                f"the work budget ran out at {found.ess:.0f} of the {self.request.ess:.0f} effective samples"
            )
        return replace(found, warnings=warnings)
