"""`auto`: one ordered table of steps, each of which may answer, or check the best answer so far."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from ppc.compiler.static.optimiser import Optimiser
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference import model_choice, rare_outcomes
from ppc.inference.comparison import Answer, better
from ppc.inference.diagnostics import besides_tails, judged, sampling_fault
from ppc.inference.importance import METHODS as SAMPLERS
from ppc.inference.importance import PILOT
from ppc.inference.methods import GRADIENT_BUDGET, TRACE_BUDGET, Methods
from ppc.inference.planner import UNCOMPILED, Planner
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.runtime.delayed.machine import never
from ppc.runtime.evaluator import OverBudget, PastLimit
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.stages import optional_stage

_BRIEF_WORK, _LONG_WORK = 5e8, 4e10  # beyond which sampling from the prior gives way to gradients, and to trace moves
_GOOD_SHARE, _HOPELESS_SHARE = 0.1, 0.005
_ESS_OF_A_CHECK, _FEW_OPERATIONS = 400, 300
_FAIR_ESS, _TELLING_ESS = 1_000, 30
_FEWEST_REPLAYS = 100_000  # that trace moves need, as a cost in runs from the prior
_MOVES = ("tempered", "lmh")
_RARE = "outcomes that the prior seldom gives change the answer, and too few were drawn"
_WALKERS_FOR_A_SAMPLE = 2  # about what an effective sample costs by trace moves


def answer(planner: Planner, opt: str, request: Request) -> Answer:
    return _answered(Auto(planner, opt, request))


def _answered(auto: "Auto") -> Answer:
    try:
        found = METHODS[auto.request.method](auto)
    except Error as fault:
        if auto.request.method not in ("auto", "tempered"):
            raise
        found = auto.past(fault)
    if found.posterior.log_evidence == -math.inf:
        error = found.plan.engines.interpreter.impossibility()
        hint = f"none of {found.posterior.particles:,} did, so if it is only rare, try more --particles"
        raise Error(f"{error.message}; {hint}", error.span)
    return found


class Auto(Methods):
    """If it `is_a_check`, only the evidence is wanted, for one option of a choice between models."""

    def __init__(self, planner: Planner, opt: str, request: Request, is_a_check: bool = False) -> None:
        super().__init__(planner, opt, request)
        self.is_a_check = is_a_check
        self.best: Answer | None = None
        self.may_move = True  # until the moves' share of the budget is spent
        self.have_moves_died = False
        self._widened: dict[int, Answer] = {}  # by plan

    def run(self) -> Answer:
        try:
            for step in STEPS:
                with nullcontext() if step.is_needed else optional_stage(step.name):
                    self._take(step)
        except OverBudget:
            if self.best is None or self._found.log_evidence == -math.inf:
                raise
            return self.best
        assert self.best
        found, plan = self.best
        is_explained = found.symptoms.missed or found.symptoms.lacks_rare_outcomes
        if found.method in SAMPLERS and sampling_fault(found, self.request.ess) and not is_explained:
            return Answer(judged(found, self.request.ess, plan.engines.interpreter), plan)
        return self.best

    def _take(self, step: "Step") -> None:
        if step.applies(self):
            self.best = step.run(self) or self.best

    # What is known so far.

    @property
    def _found(self) -> Posterior:
        assert self.best
        return self.best.posterior

    @property
    def _is_enough(self) -> bool:
        """Whether the answer has most of its effective samples, and no fault that another method could mend."""
        size, found = self.request.particles, self._found
        wanted = min(_FAIR_ESS, _GOOD_SHARE * size) if size else self.request.ess or DEFAULT_ESS / 2
        has_only_tails = not besides_tails(found) and not sampling_fault(found)
        return (found.reliable or has_only_tails) and (found.ess or 0) >= wanted

    def is_open(self) -> bool:
        """Whether to try another method."""
        if self.best is None:
            return True
        return not self._is_enough and (self._found.method in SAMPLERS or not self._found.reliable)

    def needs_moves(self) -> bool:
        return self.is_open() and self.may_move and self._found.log_evidence > -math.inf

    def has_a_sample(self) -> bool:
        """A check of one option makes no checks of its own, unless it has nothing else to go on."""
        return self._found.method in SAMPLERS and (not self.is_a_check or (self._found.ess or 0) < _TELLING_ESS)

    def trusts_moves(self) -> bool:
        return self._found.method in _MOVES and self._found.reliable and not self.is_a_check

    def trusts_a_sampler(self) -> bool:
        return self.has_a_sample() and not self.is_a_check and not besides_tails(self._found)

    # The steps that answer.

    def may_integrate(self) -> bool:
        return not self.request.particles and self.request.engine != "native"

    def integrated(self) -> Answer | None:
        found = self.integral()
        return None if isinstance(found, str) else found

    def is_plainly_hard(self) -> bool:
        """Whether gradients are sure to win: a first few particles fail, and no filter could resample on the way."""
        if self.best or self.request.particles:
            return False
        plan = self.planner.plainest(self.opt)
        if plan.engines.is_short and (plan.engines.first_share or 0) > _HOPELESS_SHARE:
            return False
        smoothest = self.planner.smoothest(self.opt, self.request.engine)
        if not smoothest or isinstance(smooth := smoothest.engines.smooth, str) or smooth.is_sequential:
            return False
        is_poor = (smoothest.engines.first_share or 1) < _GOOD_SHARE
        return is_poor and (plan.engines.is_short or not smooth.target.may_fail)

    def sampled(self) -> Answer:
        return better(self.from_the_prior(self._is_worth), self.best)

    def _is_worth(self, posterior: Posterior, work: float) -> bool:
        long_work = _LONG_WORK * self.request.effort
        if work < _BRIEF_WORK:
            return True
        smoothest = self.planner.smoothest(self.opt, self.request.engine) if self.may_move else None
        if smoothest and not isinstance(smooth := smoothest.engines.smooth, str):
            # A long filter may have many modes, which resampling weighs and gradients cannot search.
            return posterior.has_resampled and not smooth.is_searchable and work < long_work / 8
        return work < long_work or posterior.particles <= PILOT  # a small run says little, and may have no kernel

    def grown(self) -> Answer | None:
        """A small sample that is reliable, or that does better than trace moves would, gets some of their budget."""
        found, ess = self._found, self._found.ess or 0
        if self.request.particles or self.request.ess or not _TELLING_ESS <= ess < _FAIR_ESS / 2 or self.smooth:
            return None
        growth = min(_FAIR_ESS / ess, self.request.allowance(1 / 3) / found.work)
        if growth < 2 or not (
            found.reliable or found.work / ess < _WALKERS_FOR_A_SAMPLE * self.traces[0].work_per_walker
        ):
            return None
        assert self.best
        larger = self.enlarged(self.best, growth)
        self.may_move = not larger.posterior.reliable
        return larger if larger.posterior.reliable else None

    def moved_by_gradients(self) -> Answer | None:
        request = self.smooth and self.sized_for(self.smooth[0], GRADIENT_BUDGET)
        return self._moved(self.by_gradients(request)) if request else None

    def needs_trace_moves(self) -> bool:
        """They are slow, so they are tried only on a poor sample."""
        is_poor = not self._found.reliable or (not self.request.particles and (self._found.ess or 0) < _FAIR_ESS / 2)
        least_work = _FEWEST_REPLAYS * self._found.work / max(self._found.particles, 1)
        is_in_reach = self._found.method not in SAMPLERS or least_work < self.request.budget
        return self.needs_moves() and is_poor and is_in_reach

    def moved_on_traces(self) -> Answer | None:
        request = self.sized_for(self.traces[0], TRACE_BUDGET)
        with suppress(PastLimit):  # traces that outgrow their table cost no answer
            return self._moved(self.by_trace_moves(request)) if request else None
        return None

    def _moved(self, found: Answer) -> Answer:
        self.may_move = False
        self.have_moves_died = found.posterior.log_evidence == -math.inf
        return better(self._with_every_option(found), self.best)

    def moves_missed_mass(self) -> bool:
        return self.have_moves_died or (self._found.method not in SAMPLERS and bool(self._found.symptoms.missed))

    # The steps that check.

    def with_rare_outcomes(self) -> Answer | None:
        assert self.best
        plan, wide = self.best.plan, self.best.plan.engines.widened
        if not wide or not wide.pilot or not rare_outcomes.disagree(self._found, Answer.of(wide.pilot, plan).posterior):
            return None
        symptoms = replace(self._found.symptoms, lacks_rare_outcomes=True)
        doubted = Answer(replace(self._found, symptoms=symptoms), plan).doubted(_RARE)
        if self.request.engine != "native" and id(plan) not in self._widened:  # only the interpreter can favour them
            is_last_resort = self.is_a_check or self._found.log_evidence == -math.inf
            with suppress(Error):
                self._widened[id(plan)] = self.widened(plan, wide, is_last_resort)
        return better(self._widened[id(plan)], doubted) if id(plan) in self._widened else doubted

    def may_search(self) -> bool:
        """With a given size, a tiny program is spared the time that its gradient would take to compile."""
        assert self.best
        engines = self.best.plan.engines
        is_spared = self.request.particles and engines.is_short and engines.interpreter.probe.columns < _FEW_OPERATIONS
        return self.trusts_a_sampler() and not is_spared

    def searched(self) -> Answer | None:
        assert self.best
        smoothest = self.planner.smoothest(self.opt, self.request.engine)
        if not smoothest or isinstance(smooth := smoothest.engines.smooth, str):
            return None
        is_plain = self._found.method == "importance" and self.best.plan.delays is never
        log_evidence = self._found.log_evidence - smoothest.engines.query.log_evidence
        missed = smooth.log_missed(log_evidence, self._found.particles if is_plain else None)
        share = -math.expm1(-missed)
        return (
            self.best.doubted(f"the particles missed a peak with {share:.0%} of the posterior", missed)
            if missed
            else None
        )

    def with_hard_options(self) -> Answer | None:
        assert self.best
        return self._with_every_option(self.best) if self.planner.has_a_hard_option else None

    def _with_every_option(self, found: Answer) -> Answer:
        if self.is_a_check:
            return found
        optimiser = self.planner.optimiser
        return found._replace(
            posterior=model_choice.checked(found.posterior, optimiser.source, optimiser.context, self._option)
        )

    def _option(self, query: ir.Query, in_full: bool) -> Posterior | None:
        """In full, it delays nothing, so that it can give joint draws."""
        planner = Planner(Optimiser(query, self.planner.optimiser.context, keeps_params=False))
        request = self.request if in_full else replace(self.request, particles=None, ess=_ESS_OF_A_CHECK)
        opt = self.opt if not in_full else "none" if self.opt in UNCOMPILED else "static"
        with suppress(Error):
            solved = None if in_full or opt in UNCOMPILED else planner.optimiser.exact
            found = solved or _answered(Auto(planner, opt, request, not in_full)).posterior
            if math.isfinite(found.log_evidence) and (found.source or not in_full):
                return found
        return None


class Step(NamedTuple):
    """`when` says in words what `applies` tests. Unless it `is_needed`, a fault of its own costs no answer."""

    name: str
    when: str
    applies: Callable[[Auto], bool]
    run: Callable[[Auto], Answer | None]
    is_needed: bool = False


_TRUSTED = "the sample looks reliable"
STEPS = (
    Step("quadrature", "no --particles are given", Auto.may_integrate, Auto.integrated),
    Step("tempering", "a few particles from the prior all but fail", Auto.is_plainly_hard, Auto.moved_by_gradients),
    Step("importance sampling or SMC", "there is no good answer yet", Auto.is_open, Auto.sampled, is_needed=True),
    Step("a larger sample", "the sample is poor, but cheaper than moves", Auto.needs_moves, Auto.grown),
    Step("a check of rare outcomes", "there is a sample", Auto.has_a_sample, Auto.with_rare_outcomes),
    Step("a check of each model", _TRUSTED, Auto.trusts_a_sampler, Auto.with_hard_options),
    Step("a search for modes", _TRUSTED, Auto.may_search, Auto.searched),
    Step("tempering", "there is no good answer yet", Auto.needs_moves, Auto.moved_by_gradients),
    Step("moves on traces", "it is poor, and has no gradient", Auto.needs_trace_moves, Auto.moved_on_traces),
    Step("a check of rare outcomes", "the moves look reliable", Auto.trusts_moves, Auto.with_rare_outcomes),
    Step("importance sampling or SMC", "the moves missed some mass", Auto.moves_missed_mass, Auto.sampled),
)  # fmt: skip

METHODS: MappingProxyType[str, Callable[[Auto], Answer]] = MappingProxyType({
    "auto": Auto.run,
    "quadrature": Auto.quadrature,
    "importance": Auto.from_the_prior,
    "smc": Auto.from_the_prior,
    "tempered": Auto.tempered,
    "lmh": Auto.lmh,
})  # fmt: skip
