"""Chooses the mix of closed forms that gives the most effective samples for its work.

Closed forms are not free: a delayed variable costs more than a drawn one. So plans are compared on
a small pilot with a fixed seed, and on counted work. No clock is read.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ppc.compiler.static.optimiser import Optimiser
from ppc.compiler.static.stager import NO_RULE_INSIDE
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.engines import Engines
from ppc.inference.importance import PILOT, pilot
from ppc.inference.model_choice import has_a_hard_option
from ppc.inference.request import WORK_OF_A_TRIAL
from ppc.inference.runner import Candidates, Runner
from ppc.runtime.context import Context
from ppc.runtime.delayed.machine import Delays, always, never
from ppc.runtime.distributions import Family
from ppc.runtime.jobs import Lost

if TYPE_CHECKING:
    from ppc.inference.finite.summation import Summation, Summed

OPTIMISATIONS = ("auto", "both", "static", "dynamic", "none")
UNCOMPILED = ("dynamic", "none")  # these run the source
_MAX_GROUPS_TRIED = 4
_MIN_TELLING_ESS = 5
_WORTH_OF_A_CLOSED_FORM = 3
_GROWTH, _WORK_TO_GROW = 8, 8e8  # of pilots that tell nothing; the second is in nominal nanoseconds
_USUAL_PARTICLES = 4 * PILOT  # of a run whose size is not given


def summation_of(
    query: ir.Query, context: Context, *, keeps_params: bool = False, may_delay: bool = True
) -> "Summation | None":
    """None if the query lacks data, or names no distribution that may be finite and be drawn from."""
    waiting, seen = [query.body], set[object]()
    while waiting and not query.params:
        nodes = list(ir.walk(waiting.pop()))
        observed = {ir.observed_family(node) for node in nodes}
        for target in [node.target for node in nodes if isinstance(node, ir.Global) and node not in observed]:
            if isinstance(target, ir.Definition) and target not in seen:
                seen.add(target)
                waiting.append(target.node)
            elif isinstance(family := getattr(target, "run", None), Family) and (family.outcomes or family.options):
                from ppc.inference.finite.summation import Summation

                return Summation(query, context, keeps_params=keeps_params, may_delay=may_delay)
    return None


@dataclass(frozen=True)
class Plan:
    name: str
    engines: Engines
    is_static: bool
    summed: "Summed | None" = None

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
    spent: float  # on its pilot

    @property
    def rate(self) -> float:
        return self.share / self.work

    @property
    def merit(self) -> tuple[float, float]:
        """Among plans that all fail, the one that found the most evidence for its work is the least lost."""
        return self.rate * self.is_telling, self.log_evidence - 2 * math.log(self.work)


@dataclass
class Planner:
    optimiser: Optimiser
    recipe: "Callable[[], Planner] | None" = None  # makes its like in another process
    _plans: dict[tuple[str, Collection[ir.Node] | None], Plan] = field(default_factory=dict)
    _trials: dict[tuple[object, ...], Trial] = field(default_factory=dict)

    @cached_property
    def summation(self) -> "Summation | None":
        return summation_of(self.optimiser.optimised.query, self.optimiser.context)

    @cached_property
    def summed(self) -> "Summed | None":
        """A rule can tie a loop's finite variables together, which are then best summed out of the source."""
        if not self.summation:
            return None
        found = self.summation.summed(self.summation.closed is not None)
        if (
            found
            or self.summation.closed
            or not (self.summation.has_finite_draws and self.optimiser.optimised.ledger.absorbed)
        ):
            return found
        unsolved = summation_of(self.optimiser.source, self.optimiser.context)
        found = unsolved.summed(False) if unsolved else None
        return replace(found, loses_rules=True) if found else None

    @cached_property
    def has_a_hard_option(self) -> bool:
        return has_a_hard_option(self.optimiser.source, self.optimiser.context)

    def choose(
        self, opt: str, method: str, engine: str, particles: int | None, threads: int
    ) -> tuple[Plan, Sequence[Trial]]:
        """The plan, and the trials that it won."""
        if opt != "auto":
            stage = "source" if opt in UNCOMPILED else "solved"
            stage = "summed" if stage == "solved" and self.summed and not self.summed.loses_rules else stage
            return self._plan(stage, None if opt in ("dynamic", "both") else ()), ()
        plans = list(self._candidates(engine))
        if len(plans) == 1:
            return plans[0], ()
        size = min(particles or PILOT, PILOT)
        while True:  # a filter that collapses on a few particles may do well on more, which then tells plans apart
            trials = self._race(plans, method, engine, particles, size, threads)
            plans, size = [trial.plan for trial in trials], _GROWTH * size
            has_collapsed = len(trials) > 1 and all(each.method == "smc" and not each.is_telling for each in trials)
            cost = size * sum(trial.work for trial in trials)
            if not has_collapsed or size > (particles or math.inf) or cost > _WORK_TO_GROW:
                return max(trials, key=lambda trial: trial.merit).plan, trials

    def _race(
        self, plans: Sequence[Plan], method: str, engine: str, particles: int | None, size: int, threads: int
    ) -> list[Trial]:
        """A pilot of each plan that may win. Plans are compared by work, so none gets more than the first took."""
        trials: list[Trial] = []
        planned = particles or max(size, _USUAL_PARTICLES)
        for plan in plans:
            try:
                if not any(_is_beaten(plan, trial, engine, planned) for trial in trials):
                    max_work = trials[0].spent if trials else WORK_OF_A_TRIAL
                    trials.append(self._trial(plan, method, engine, planned, size, max_work, threads))
            except Error:
                if not plan.summed:  # a summed plan's fault may be the program's own, which another plan words better
                    raise
        return trials

    def stages(self, opt: str) -> list[Plan]:
        """For a method whose cost grows with the variables that are left: the plans that delay all, fewest first."""
        if opt != "auto":
            return [self.choose(opt, "auto", "auto", None, 1)[0]]
        stages = ["summed", "solved"] if self.summed else ["solved"]
        return [self._plan(stage, None) for stage in stages]

    def plainest(self, opt: str) -> Plan:
        """The smallest program, with nothing delayed unless that is asked for."""
        return self._plan("summed" if self.summed else "solved", ()) if opt == "auto" else self.stages(opt)[0]

    def smoothest(self, opt: str, engine: str) -> Plan | None:
        """The best plan for Hamiltonian moves. A closed form may cost work, but it also takes a funnel away."""
        if engine == "interpreter":
            return None
        plans = self.stages(opt)[:1]
        if opt == "auto":
            optimised = self.optimiser.optimised
            may_gain = any(reason != NO_RULE_INSIDE for reason in optimised.reasons.values())
            smooth = plans[0].engines.smooth if may_gain else ""
            if isinstance(smooth, str) or not smooth.machine.ledger.groups():
                plans = []
            plans.append(self.plainest(opt))
            if not self.summed and optimised.ledger.absorbed:
                plans.append(self._plan("source", ()))
        smooths = {rank: each for rank, plan in enumerate(plans) if not isinstance(each := plan.engines.smooth, str)}
        fewest = max(1, min((each.dimensions for each in smooths.values()), default=1))
        costs = {  # one or two variables make no funnel
            rank: each.cost * min(_WORTH_OF_A_CLOSED_FORM**rank, (each.dimensions / fewest) ** 2)
            for rank, each in smooths.items()
        }
        return plans[min(costs, key=costs.__getitem__)] if costs else None

    def _candidates(self, engine: str) -> Iterator[Plan]:
        plans = list(self._delaying("solved"))
        if self.summed:
            with suppress(Error):
                plans += list(self._delaying("summed"))
        if self.optimiser.optimised.ledger.absorbed:  # solving never loses effective samples, but it may cost work
            solved, plain = (self._plan(stage, ()).engines for stage in ("solved", "source"))
            if plain.is_short and (
                not solved.is_short or solved.interpreter.probe.columns > plain.interpreter.probe.columns
            ):
                plans.append(self._plan("source", ()))
        runnable = [
            plan
            for plan in plans
            if engine != "native" or plan.engines.may_be_scalar or not isinstance(plan.engines.traced, str)
        ]
        return iter(runnable or plans[:1])

    def groups(self, stage: str) -> list[frozenset[ir.Node]]:
        return self._plan(stage, None).engines.ledger.groups()

    def _delaying(self, stage: str) -> Iterator[Plan]:
        """With no group of variables delayed, with all, and with all but one."""
        yield self._plan(stage, ())
        groups = self.groups(stage)
        mixes = [frozenset().union(*groups)] if groups else []
        if 1 < len(groups) <= _MAX_GROUPS_TRIED:
            mixes += [mixes[0] - group for group in groups]
        plans = (self._plan(stage, sites) for sites in mixes)
        yield from (plan for plan in plans if plan.engines.is_affordable)

    def _plan(self, stage: str, sites: Collection[ir.Node] | None) -> Plan:
        """It runs the "source", or that "solved", or that also "summed". It delays `sites`, or all that it can."""
        if (stage, sites) not in self._plans:
            is_static, summed = stage != "source", self.summed if stage == "summed" else None
            query = summed.query if summed else self.optimiser.optimised.query if is_static else self.optimiser.source
            delays: Delays = always if sites is None else sites.__contains__ if sites else never
            name = "static" if is_static else "none"
            if delays is not never:
                name = "both" if is_static else "dynamic"
            notes = [
                f"{verb} line {_lines(some)}"
                for verb, some in (("sums", summed and summed.record.sites), ("delays", sites))
                if some
            ]
            if notes:
                name += f" ({'; '.join(notes)})"
            plain = None if delays is never else self._plan(stage, ()).engines
            engines = Engines(query, self.optimiser.context, delays, plain, averages=is_static)
            self._plans[stage, sites] = Plan(name, engines, is_static, summed)
        return self._plans[stage, sites]

    def _trial(
        self, plan: Plan, method: str, engine: str, particles: int, size: int, max_work: float, threads: int
    ) -> Trial:
        key = (id(plan), method, engine, particles, size, max_work)
        if key not in self._trials:
            runner = Runner(lambda _, resamples: plan.engines.candidates(engine, particles, resamples), 0, threads)
            result = pilot(runner, method, runner.fitting(size, max_work))
            work = max(result.work, 1) / result.particles  # a pilot may stop at its first weight
            if result.engine == plan.engines.interpreter.name:  # a pilot overstates its overheads
                probed = plan.engines.interpreter.probe.work(particles) * (1 + result.has_resampled)
                work = max(probed, result.work) / particles
            ess, evidence = result.ess or 0, result.log_evidence + plan.engines.query.log_evidence
            share, is_telling = ess / result.particles, ess >= _MIN_TELLING_ESS
            self._trials[key] = Trial(
                plan, result.method, result.engine, share, work, is_telling, evidence, result.work
            )
        return self._trials[key]


def _is_beaten(plan: Plan, rival: Trial, engine: str, particles: int) -> bool:
    """Whether the plan would lose even if each of its particles were an effective sample."""
    interpreter = plan.engines.interpreter
    if not rival.is_telling or next(plan.engines.candidates(engine, particles, False)) is not interpreter:
        return False
    return rival.rate * interpreter.probe.work(particles) > particles


def _lines(sites: Collection[ir.Node]) -> str:
    return ", ".join(map(str, sorted({site.span.line for site in sites})))


@dataclass(frozen=True)
class Recipe:
    """How another process comes by a plan's engines: it plans again, and compiles for its own processor.

    The plan delays all that it can, or else the `groups` with these numbers.
    """

    planner: Callable[[], Planner]
    solves_first: bool
    stage: str
    groups: tuple[int, ...] | None
    choice: str
    log_evidence: float
    effort: float

    def __call__(self) -> Candidates:
        planner = self.planner()
        planner.optimiser.context.effort = self.effort
        _ = planner.optimiser.exact if self.solves_first else None
        delayed = [site for at in self.groups or () for site in planner.groups(self.stage)[at]]
        sites = None if self.groups is None else frozenset(delayed)
        engines = planner._plan(self.stage, sites).engines
        if not math.isclose(engines.query.log_evidence, self.log_evidence, rel_tol=1e-9, abs_tol=1e-6):
            raise Lost("a worker compiled this query differently; install the same packages on all, or use --opt none")
        return partial(engines.candidates, self.choice)


def recipe_of(planner: Planner, plan: Plan, choice: str) -> Recipe | None:
    if planner.recipe is None:
        return None
    stage, sites = next(key for key, each in planner._plans.items() if each is plan)
    groups = enumerate(planner.groups(stage) if sites else [])
    numbers = None if sites is None else tuple(at for at, group in groups if group.issubset(sites))
    # Seeking an exact answer moves the specialiser on, which may change the order of what it leaves.
    solves_first = next((name for name in vars(planner.optimiser) if name in ("exact", "optimised")), "") == "exact"
    log_evidence, effort = plan.engines.query.log_evidence, planner.optimiser.context.effort
    return Recipe(planner.recipe, solves_first, stage, numbers, choice, log_evidence, effort)
