"""Tempered SMC: a population goes from the prior to the posterior in steps, and is moved after each.

Standard errors come from the spread between lineages of particles. A problem too large to keep enough of them is
answered by chains, which must agree, and which may not give the evidence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.inference.diagnostics import heavy_tails
from ppc.inference.genealogy import Lineages
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.runtime.engine import Sample
from ppc.runtime.islands import GROUPS, Layout, offspring
from ppc.runtime.population import Array, Indices, Population
from ppc.runtime.results.estimation import from_summary
from ppc.runtime.results.posterior import MIN_ESS, MIN_GROUPS, Posterior
from ppc.runtime.results.summary import Summary, summarise

USUAL_SIZE, _LEAST_WITH_LINEAGES, _MAX_SIZE = 1_024, 256, 2**18
_ISLANDS_OF_CHAINS = 8
_KEPT_BY_A_STEP, _KEPT_BY_A_STRIDE, _KEPT_IN_A_HURRY = 0.6, 0.35, 0.1  # of the effective size
_FAINT_MEMORY = 0.2  # a correlation with the past, below which the next rise can be a stride
_MAX_MOVES, _MAX_STEPS = 12, 2_000
_ENOUGH_LINEAGES, _MAX_DRIFT = 14, 4.5
_ESS_OF_AGREEING_CHAINS = 400
_SWEEPS_AT_A_GIVEN_SIZE, _SWEEPS_TO_FORGET = 4, 30
_SWEEPS_TO_BURN_IN, _FORGETTINGS_TO_BURN_IN, _SWEEPS_FOR_STRAGGLERS = 60, 3, 400
_DIMENSIONS_TO_SHAPE = 200  # in more, the usual population is too small to show correlations
_HOPELESS, _FAR_OUT = 50, 6  # in logs, and in interquartile ranges
_MOST_FOR_A_TAIL = 36  # times the draws; one that looks heavy in a small sample may end in a larger one
_SHARE_FOR_TAILS = 0.03  # of the budget
_MAX_MISSED_SHARE, _MISSED_BY_LUCK = 0.01, 15  # the second is in particles


class Outcomes(NamedTuple):
    """The outcomes of some sweeps: all those of the first walker, then all those of the second, and so on."""

    place: Population
    outcome: Value
    sweeps: int


class Walkers(Protocol):
    """A population of runs. They start as draws from a distribution that, times the likelihood, is the program's."""

    engine: str

    @property
    def log_likelihoods(self) -> Array: ...

    @property
    def work(self) -> float:
        """So far, in nominal nanoseconds."""

    @property
    def rejected(self) -> int:
        """Proposals that met a fault."""

    def select(self, ancestors: Indices) -> None:
        """There may be fewer of them than there were walkers."""

    def move(self, power: float) -> None:
        """One sweep that keeps the distribution with this power of the likelihood. It may also tune itself."""

    def draws(self, sweeps: int) -> Iterator[Outcomes]:
        """Sweeps at the posterior, with no more tuning."""

    def log_evidence(self) -> tuple[float, float]:
        """With its standard error, from the posterior alone. Both are NaN if that cannot be done."""

    def log_missed_mass(self) -> float:
        """Of what a search finds above every particle's density, on the scale of the evidence."""

    def is_near_a_fault(self) -> bool:
        """Whether the program fails at points that lie among those of the posterior."""

    def doubts(self) -> Sequence[str]:
        """Why the draws so far cannot be trusted, with the remedy."""


@runtime_checkable
class Points(Protocol):
    """Walkers that lie in one space, with a column for each."""

    @property
    def positions(self) -> Array: ...


class Target(Protocol):
    def walkers(self, size: int, generator: np.random.Generator, threads: int) -> Walkers: ...

    @property
    def work_per_walker(self) -> float:
        """A guess at what the whole way to the posterior costs."""


def tempered(target: Target, request: Request, usual_size: int = USUAL_SIZE) -> Posterior:
    """Its log evidence is minus infinity if no first particle has weight, and NaN if it could not be estimated."""
    if request.particles and request.particles < GROUPS:
        raise Error(f"moves are tuned from the population, so they need --particles {GROUPS} or more")
    wanted = request.ess or DEFAULT_ESS
    affordable = request.allowance() / 4 / target.work_per_walker
    size = request.particles or (GROUPS if affordable < _LEAST_WITH_LINEAGES else _rounded(min(affordable, usual_size)))
    for attempt in count():
        generator = np.random.default_rng([request.seed, attempt])
        budget = max(request.allowance(), size * target.work_per_walker * 20 * bool(request.particles))
        walkers = target.walkers(size, generator, request.threads)
        run = _Run(walkers, generator, request, budget)
        is_alive = run.anneal()
        cost, may_grow = walkers.work, not request.particles and not run.is_chains
        most = min((budget - cost) / max(3 * cost, 1), _MAX_SIZE / size) if may_grow else 0.0
        growth = run.growth_needed if is_alive else min(16.0, most)
        run.charge()
        if not 1.9 < growth <= most:
            if not is_alive:
                return Posterior("tempered", walkers.engine, {}, -math.inf, math.inf, size, 0.0, 0.0)
            found = run.sample(wanted)
            run.charge()
            shortfall = wanted / max(found.ess or 0, 1)
            growth = min(max(2.0, 1.3 * shortfall), most, (budget - walkers.work) / max(2 * cost, 1))
            if shortfall <= 1 or found.symptoms.missed or not run.has_lineages or growth < 1.9:
                return found
        size = _rounded(size * growth)
    raise AssertionError


def _rounded(size: float) -> int:
    return GROUPS * max(1, int(size / GROUPS))


def _correlation(before: Array, after: Array) -> float:
    """Of ranks, since a log likelihood can have a very long tail."""
    ranks = [each.argsort().argsort() - (len(each) - 1) / 2 for each in (before, after)]
    return float(ranks[0] @ ranks[1] / max(ranks[0] @ ranks[0], 1e-9))


def _drift(before: Array, after: Array) -> float:
    """The rise of the mean log likelihood, in standard errors. At equilibrium, moves leave it as it is."""
    floor = np.sort(before)[len(before) // 50]
    before, after = np.maximum(before, floor), np.maximum(after, floor)
    with np.errstate(over="ignore"):  # a vague prior's first log likelihoods can be near the largest float
        spread = max(before.std(), after.std())
    return float((after.mean() - before.mean()) / spread * math.sqrt(len(before) / 3)) if spread > 0 else 0.0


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


def kept_share(log_weights: Array) -> float:
    """The effective size, as a share of the whole. One weight must be above zero."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights) / len(weights))


def _step(logs: Array, kept: float, most: float) -> float:
    """The rise in the power that keeps this share of the effective size of the particles that have weight."""
    gaps = logs[logs > -math.inf] - logs.max()
    if kept_share(most * gaps) >= kept:
        return most
    low, high = math.log(0.1 / -gaps.min()), math.log(most)
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if kept_share(math.exp(middle) * gaps) >= kept else (low, middle)
    return min(math.exp(low), most)


@dataclass
class _Run:
    walkers: Walkers
    generator: np.random.Generator
    request: Request
    budget: float

    def __post_init__(self) -> None:
        self.size = size = len(self.walkers.log_likelihoods)
        self.is_chains = size < _LEAST_WITH_LINEAGES
        self.layout = Layout(size, _ISLANDS_OF_CHAINS if self.is_chains else 1, GROUPS)
        self._points = self.walkers if isinstance(self.walkers, Points) and not self.is_chains else None
        self._is_vast = self._points is not None and len(self._points.positions) > _DIMENSIONS_TO_SHAPE
        self.lineages = Lineages(self.layout.group_starts, size, self._points.positions if self._points else None)
        self.log_weights = np.zeros(size)
        self.steps = 0
        self._drifts: list[float] = []
        self._sweep_work, self._fewest = 1.0, size  # the second is of the survivors of a resampling
        self._charged, self._counted = 0.0, self.request.account.limits.work

    def charge(self) -> None:
        """For the work since the last call. An interpreter has by now told the limits of most of it."""
        account, work = self.request.account, self.walkers.work - self._charged
        account.spent += work
        account.limits.count(max(0.0, work - (account.limits.work - self._counted)))
        self._charged, self._counted = self.walkers.work, account.limits.work

    def _move(self, power: float) -> None:
        self.request.account.limits.check()
        self.walkers.move(power)
        self.charge()

    def anneal(self) -> bool:
        """Whether any particle has weight."""
        walkers, power, is_fresh = self.walkers, 0.0, False
        if walkers.log_likelihoods.max() == -math.inf:
            return False
        while power < 1:
            is_late = walkers.work > self.budget / 3 or self.steps > _MAX_STEPS
            kept = _KEPT_IN_A_HURRY if self.is_chains else _KEPT_BY_A_STRIDE if is_fresh else _KEPT_BY_A_STEP
            rise = _step(walkers.log_likelihoods, kept, 1 - power)
            rise = min(max(rise, power * (is_late or 0.25 * self.is_chains)), 1 - power)
            power, self.steps = 1.0 if rise >= 1 - power else power + rise, self.steps + 1
            self.log_weights += rise * walkers.log_likelihoods
            self._resample()
            memory = self._mix(power, 1 if is_late else 3 if self.is_chains else _MAX_MOVES)
            self._test_memory()
            if self._is_vast and self._drifts[-1] > _MAX_DRIFT:
                self._thin()
            is_fresh = max(memory, self.lineages.memory) < _FAINT_MEMORY
            self._report(round(-1000 / math.log(power / math.e)), 2000)
        self._settle()
        return True

    def _settle(self) -> None:
        """Move on from the last resampling, for as long as that helps the particles to forget it."""
        least_gain = 0.2 if self.growth_needed == 1 else 0.02  # more moves cost less than a larger population
        earlier = math.inf
        for _ in range(_SWEEPS_TO_FORGET if self._points else 2):
            if not 0 < self.lineages.memory < (1 - least_gain) * earlier:
                break
            earlier = self.lineages.memory if self._points else earlier
            self._move(1.0)
            self._test_memory()

    def _test_memory(self) -> None:
        if self._points:
            self.lineages.test_memory(self._points.positions)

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
        if self._fewest < _LEAST_WITH_LINEAGES:
            self._thin()

    def _thin(self) -> None:
        """To fewer particles, when more would only be copies of the same few, or will be treated as chains."""
        size = _LEAST_WITH_LINEAGES if self._is_vast else USUAL_SIZE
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
            began = self.walkers.work
            self._move(power)
            self._sweep_work = self.walkers.work - began + 1
            after, earlier = self.walkers.log_likelihoods, (memory, drift)
            memory, drift = _correlation(before, after), _drift(before, after)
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

    def _report(self, done: int, total: int) -> None:
        if self.request.progress:
            self.request.progress("tempered", done, total)

    @property
    def _has_collapsed(self) -> bool:
        return self._fewest < self.size / 16

    @property
    def has_lineages(self) -> bool:
        return not self.has_lagged and self.lineages.fewest(self.log_weights) >= MIN_GROUPS

    @property
    def growth_needed(self) -> float:
        """The factor by which the population is too small to keep its lineages, or 1."""
        kept = self.lineages.fewest(self.log_weights)
        if kept >= _ENOUGH_LINEAGES or self.has_lagged:
            return 1.0
        return max(2.0, min(30 / kept, 8.0), 40 * self.steps / self.size)

    def _replace_strays(self) -> None:
        """A chain that is far below the best island, both in its weight and in its likelihood, may never get out."""
        logs, top = self.walkers.log_likelihoods, self.log_weights.max()
        is_stray = (self.log_weights < top - _HOPELESS) & (logs < logs[self.log_weights == top].min() - _HOPELESS)
        if is_stray.any():
            ancestors = np.arange(self.size)
            ancestors[is_stray] = self.generator.choice(ancestors[~is_stray], is_stray.sum())
            self.walkers.select(ancestors)

    def _burn_in(self) -> None:
        """Move until the particles have forgotten their ancestors. If many differ, their places can show when."""
        walkers, began, forgettings = self.walkers, self.walkers.work, 0
        points = None if self._has_collapsed else self._points
        past = Lineages(self.layout.group_starts, self.size, points.positions if points else None)
        for _ in range(_SWEEPS_TO_BURN_IN):
            if forgettings == _FORGETTINGS_TO_BURN_IN or walkers.work - began >= self.budget / 8:
                break
            self._move(1.0)
            if points:
                past.test_memory(points.positions)
                forgettings += past.memory == 0
        for _ in range(_SWEEPS_FOR_STRAGGLERS):
            if (
                not (isinstance(walkers, Points) and _has_stragglers(walkers.positions))
                or walkers.work > self.budget / 2
            ):
                break
            self._move(1.0)

    def sample(self, target: float) -> Posterior:
        walkers = self.walkers
        if not self.has_lineages:
            self._thin()
            self._replace_strays()
        if not self.has_lineages or self._has_collapsed:
            self._burn_in()
        summary, batches, began = Summary(), count(), walkers.work
        wanted = target
        done, sweeps = 0, _SWEEPS_AT_A_GIVEN_SIZE if self.request.particles else math.ceil(wanted / self.size)
        if self._points and not self.request.particles:
            # Sds and quantiles need more draws than means do, and after a long way here those cost little.
            sweeps = min(max(sweeps, self.steps), 2 * sweeps)
        sweeps = max(1, int(min(sweeps if self.has_lineages else 16, (self.budget - began) / self._sweep_work)))
        while True:
            for draws in walkers.draws(sweeps):
                summary.absorb(self._summary(draws, next(batches), wanted))
            done += sweeps
            found = from_summary(summary, "tempered", walkers.engine)
            ess = max(found.ess or 0, 1)
            self._report(1000 + min(1000, round(1000 * ess / wanted)), 2000)
            if done == sweeps:
                first = ess / done
            if target <= ess:
                is_cheap = walkers.work - began < self.budget * _SHARE_FOR_TAILS
                wanted = target * _draws_for_an_sd(found) if is_cheap else target
            is_stalled = done >= 32 and ess < 2 * first * math.sqrt(sweeps) and ess < 2 * self.size
            is_stalled &= self.has_lineages or ess > 2 * _ESS_OF_AGREEING_CHAINS
            affordable = (self.budget - walkers.work) * done / max(walkers.work - began, 1)
            sweeps = math.ceil(min(max(1.15 * wanted / ess - 1, 0.2) * done, 3 * done, affordable))
            is_sized = self.request.particles and (self.has_lineages or done >= 256 or ess >= _ESS_OF_AGREEING_CHAINS)
            if ess >= wanted or is_stalled or is_sized or sweeps < 0.1 * done or not found.values:
                return self._judged(found)

    def _summary(self, draws: Outcomes, batch: int, wanted: float) -> Summary:
        size, top = self.size * draws.sweeps, float(self.log_weights.max())
        weights = np.exp(self.log_weights - top) if self.has_lineages else np.ones(self.size)
        starts = self.lineages.starts if self.has_lineages else self.layout.group_starts
        sample = Sample(draws.place, draws.outcome, weights.repeat(draws.sweeps), top, starts * draws.sweeps, 0.0, True)
        share = min(1.0, size / (4 * max(wanted, self.size))) / (1 + batch / 8)
        layout = Layout(size, 1, self.layout.groups)
        return summarise(sample, layout, share, batch, self.generator.random(), draws.sweeps)

    def _judged(self, found: Posterior) -> Posterior:
        found = replace(found, particles=self.size, work=self.walkers.work, rejected=self.walkers.rejected)
        found = replace(found, log_evidence_se=math.sqrt(found.log_evidence_se**2 + self.lineages.earlier_variance))
        warnings = [*self.walkers.doubts(), *heavy_tails(found)]
        estimate, error = self.walkers.log_evidence()
        # Both err low: the rises when moves lag, and the bridge when a mode was lost on the way.
        if not self.has_lineages or estimate > found.log_evidence - 3 * math.hypot(error, found.log_evidence_se):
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
        needed = MIN_ESS if self.has_lineages else _ESS_OF_AGREEING_CHAINS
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
