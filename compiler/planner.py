"""Chooses the mix of closed forms that gives the most effective samples for its work.

Closed forms are not free: a delayed variable costs more than a drawn one. So plans are compared on
a small pilot with a fixed seed, and on counted work. No clock is read.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ppc.compiler.engines import Engines
from ppc.compiler.static.optimiser import Optimiser
from ppc.grammar import ir
from ppc.runtime.delayed.machine import Delays, always, never
from ppc.runtime.inference.methods import PILOT, pilot
from ppc.runtime.inference.runner import Runner

OPTIMISATIONS = ("auto", "both", "static", "dynamic", "none")
_MAX_GROUPS_TRIED = 4
_MIN_TELLING_ESS = 5
_USUAL_PARTICLES = 4 * PILOT  # of a run whose size is not given


@dataclass(frozen=True)
class Plan:
    name: str
    engines: Engines
    is_static: bool

    @property
    def delays(self) -> Delays:
        return self.engines.interpreter.delays


@dataclass(frozen=True)
class Trial:
    plan: Plan
    method: str
    engine: str
    share: float  # effective samples for each particle
    work: float  # for each particle
    is_telling: bool  # its pilot had enough effective samples to measure
    log_evidence: float

    @property
    def rate(self) -> float:
        return self.share / self.work


@dataclass
class Planner:
    optimiser: Optimiser
    _plans: dict[tuple[bool, object], Plan] = field(default_factory=dict)
    _trials: dict[tuple[object, ...], Trial] = field(default_factory=dict)

    def choose(
        self, opt: str, method: str, engine: str, particles: int | None, threads: int
    ) -> tuple[Plan, Sequence[Trial]]:
        """The plan, and the trials that it won."""
        if opt != "auto":
            return self._plan(opt in ("static", "both"), None if opt in ("dynamic", "both") else ()), ()
        plans = list(self._candidates(engine))
        if len(plans) == 1:
            return plans[0], ()
        trials = [self._trial(plan, method, engine, particles or _USUAL_PARTICLES, threads) for plan in plans]
        # Among plans that all fail, the one that found the most evidence is the least lost.
        return max(trials, key=lambda trial: (trial.rate * trial.is_telling, trial.log_evidence)).plan, trials

    def _candidates(self, engine: str) -> Iterator[Plan]:
        plans = [self._plan(True, ())]
        groups = self._plan(True, None).engines.ledger.groups()
        if groups:
            plans.append(self._plan(True, frozenset().union(*groups)))
        if 1 < len(groups) <= _MAX_GROUPS_TRIED:
            plans += [self._plan(True, frozenset().union(*groups) - group) for group in groups]
        if self.optimiser.optimised.ledger.absorbed:  # solving never loses effective samples, but it may cost work
            solved, plain = (self._plan(is_static, ()).engines for is_static in (True, False))
            if plain.is_short and (
                not solved.is_short or solved.interpreter.probe.columns > plain.interpreter.probe.columns
            ):
                plans.append(self._plan(False, ()))
        runnable = [plan for plan in plans if engine != "native" or not isinstance(plan.engines.traced, str)]
        return iter(runnable or plans[:1])

    def _plan(self, is_static: bool, sites: Collection[ir.Node] | None) -> Plan:
        """It delays the variables of `sites`, or all that it can."""
        if (is_static, sites) not in self._plans:
            query = self.optimiser.optimised.query if is_static else self.optimiser.source
            delays: Delays = always if sites is None else sites.__contains__ if sites else never
            name = (("none", "dynamic"), ("static", "both"))[is_static][delays is not never]
            if sites:
                name += f" (delays line {', '.join(map(str, sorted({site.span.line for site in sites})))})"
            self._plans[is_static, sites] = Plan(name, Engines(query, self.optimiser.context, delays), is_static)
        return self._plans[is_static, sites]

    def _trial(self, plan: Plan, method: str, engine: str, particles: int, threads: int) -> Trial:
        key = (id(plan), method, engine, particles)
        if key not in self._trials:
            runner = Runner(lambda _, resamples: plan.engines.candidates(engine, particles, resamples), 0, threads)
            result = pilot(runner, method, min(particles, PILOT))
            work = result.work / result.particles
            if result.engine == plan.engines.interpreter.name:  # a pilot overstates its overheads
                work = plan.engines.interpreter.probe.work(particles) * (1 + result.has_resampled) / particles
            ess, evidence = result.ess or 0, result.log_evidence + plan.engines.query.log_evidence
            share, is_telling = ess / result.particles, ess >= _MIN_TELLING_ESS
            self._trials[key] = Trial(plan, result.method, result.engine, share, work, is_telling, evidence)
        return self._trials[key]
