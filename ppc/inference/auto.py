"""The methods for what the optimiser leaves, and the order in which `auto` tries them."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from ppc.compiler.static.optimiser import Optimiser
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.diagnostics import besides_tails, judged, sampling_fault
from ppc.inference.importance import METHODS as SAMPLERS
from ppc.inference.importance import PILOT, falls_short, infer
from ppc.inference.model_choice import checked
from ppc.inference.planner import UNCOMPILED, Plan, Planner, recipe_of
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.inference.runner import Runner
from ppc.inference.tempering import WORK_BUDGET, Target, tempered
from ppc.runtime.islands import GROUPS
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.stages import Unsupported, optional_stage

if TYPE_CHECKING:
    from ppc.inference.hmc.target import Hamiltonian

_BRIEF_WORK, _LONG_WORK = 5e8, 4e10  # beyond which sampling from the prior gives way to gradients, and to trace moves
_GOOD_SHARE, _HOPELESS_SHARE = 0.1, 0.005
_GRADIENT_BUDGET, _TRACE_BUDGET = 2 * WORK_BUDGET, WORK_BUDGET / 30  # for moves on a population of a given size
_ESS_OF_A_CHECK = 400
_WORTH_OF_A_SUM = 4  # trace moves leave a sum to sampling if it makes a run so many times more expensive
_FAIR_ESS, _TELLING_ESS = 1_000, 30
_WALKERS_FOR_A_SAMPLE = 2  # about what an effective sample costs by trace moves


class Answer(NamedTuple):
    posterior: Posterior
    plan: Plan


def _is_better(moved: Posterior, sampled: Posterior) -> bool:
    if moved.log_evidence == -math.inf or (sampled.reliable and falls_short(moved, sampled)):
        return False
    if moved.symptoms.missed:
        return sampled.log_evidence - moved.log_evidence < moved.symptoms.missed / 2
    return (moved.reliable, moved.ess or 0) > (sampled.reliable, sampled.ess or 0)


class Escalation:
    def __init__(self, planner: Planner, opt: str, request: Request, is_a_check: bool = False) -> None:
        self.planner, self.opt, self.request, self.is_a_check = planner, opt, request, is_a_check

    def answer(self) -> Answer:
        posterior, plan = METHODS[self.request.method](self)
        if posterior.log_evidence == -math.inf:
            error = plan.engines.interpreter.impossibility()
            hint = f"none of {posterior.particles:,} did, so if it is only rare, try more --particles"
            raise Error(f"{error.message}; {hint}", error.span)
        return Answer(replace(posterior, log_evidence=posterior.log_evidence + plan.engines.query.log_evidence), plan)

    def auto(self) -> Answer:
        request = self.request
        with optional_stage("quadrature"):
            may_integrate = not request.particles and request.engine != "native"
            if may_integrate and isinstance(integral := self._integral(), Answer):
                return integral
        moved = None
        with optional_stage("tempering"):
            if not request.particles and self._is_plainly_hard():
                moved = self._checked(self._by_gradients())
        if moved and (moved.posterior.reliable or self._is_enough(moved)):
            return moved
        sampled = self.from_the_prior(gradients_remain=not moved)
        if not moved:
            if self._is_enough(sampled) or sampled.posterior.log_evidence == -math.inf:
                return sampled
            with optional_stage("tempering"):
                if (larger := self._enlarged(sampled)) and larger.posterior.reliable:
                    return larger
                moved = self._by_any_moves(sampled.posterior)
            if moved and moved.posterior.symptoms.missed:
                sampled = self.from_the_prior(gradients_remain=False)
        if moved and _is_better(moved.posterior, sampled.posterior):
            return moved
        if sampled.posterior.reliable:
            return sampled
        return sampled._replace(posterior=judged(sampled.posterior, request.ess, sampled.plan.engines.interpreter))

    def _is_enough(self, answer: Answer) -> bool:
        request = self.request
        wanted = (
            min(_FAIR_ESS, _GOOD_SHARE * request.particles) if request.particles else request.ess or DEFAULT_ESS / 2
        )
        found = answer.posterior
        has_only_tails = not besides_tails(found) and not sampling_fault(found)
        return (found.reliable or has_only_tails) and (found.ess or 0) >= wanted

    def _by_any_moves(self, sampled: Posterior) -> Answer | None:
        """Trace moves are slow, so they are tried only on a poor sample."""
        if self._smooth and self._affords(self._smooth[0], _GRADIENT_BUDGET):
            return self._checked(self._by_gradients())
        is_poor = not sampled.reliable or (not self.request.particles and (sampled.ess or 0) < _FAIR_ESS / 2)
        if is_poor and self._affords(self._traces[0], _TRACE_BUDGET):
            return self._checked(self._by_trace_moves())
        return None

    def _enlarged(self, sampled: Answer) -> Answer | None:
        """A poor sampler that still does better than trace moves would gets some of their budget."""
        found, ess = sampled.posterior, sampled.posterior.ess or 0
        if self.request.particles or self.request.ess or self._smooth or not _TELLING_ESS <= ess < _FAIR_ESS / 2:
            return None
        growth = min(_FAIR_ESS / ess, WORK_BUDGET / 3 / found.work)
        if growth < 2 or found.work / ess > _WALKERS_FOR_A_SAMPLE * self._traces[0].work_per_walker:
            return None
        larger = SAMPLERS[found.method](self._runner(sampled.plan), math.ceil(growth * found.particles))
        return sampled._replace(posterior=judged(larger))

    def _checked(self, moved: Answer) -> Answer:
        if self.is_a_check:
            return moved
        optimiser, solved = self.planner.optimiser, moved.plan.engines.query.log_evidence
        found = checked(moved.posterior, solved, optimiser.source, optimiser.context, self._option)
        return moved._replace(posterior=found)

    def _option(self, query: ir.Query, in_full: bool) -> Posterior | None:
        """In full, it delays nothing, so that it can give joint draws."""
        planner = Planner(Optimiser(query, self.planner.optimiser.context, keeps_params=False))
        request = self.request if in_full else replace(self.request, particles=None, ess=_ESS_OF_A_CHECK)
        opt = self.opt if not in_full else "none" if self.opt in UNCOMPILED else "static"
        with suppress(Error):
            solved = None if in_full or opt in UNCOMPILED else planner.optimiser.exact
            found = solved or Escalation(planner, opt, request, not in_full).answer().posterior
            if found.reliable and math.isfinite(found.log_evidence) and (found.source or not in_full):
                return found
        return None

    def _affords(self, target: Target, budget: float) -> bool:
        size = self.request.particles
        return not size or (size >= GROUPS and size * target.work_per_walker < budget)

    def _is_plainly_hard(self) -> bool:
        """Whether gradients are sure to win: a first few particles fail, and no filter could resample on the way."""
        plan = self.planner.plainest(self.opt)
        if plan.engines.is_short and (plan.engines.first_share or 0) > _HOPELESS_SHARE:
            return False
        smoothest = self.planner.smoothest(self.opt, self.request.engine)
        if not smoothest or isinstance(smooth := smoothest.engines.smooth, str) or smooth.is_sequential:
            return False
        is_poor = (smoothest.engines.first_share or 1) < _GOOD_SHARE
        return is_poor and (plan.engines.is_short or not smooth.target.may_fail)

    # Each method.

    def from_the_prior(self, gradients_remain: bool = True) -> Answer:
        request = self.request
        if self.opt != "none":
            with optional_stage("the planned run"):
                plan, _ = self.planner.choose(
                    self.opt, request.method, request.engine, request.particles, request.threads
                )
                return self._sampled(plan, gradients_remain)
        return self._sampled(self.planner.plainest("none"), gradients_remain)

    def _sampled(self, plan: Plan, gradients_remain: bool) -> Answer:
        request = self.request
        is_worth = partial(self._is_worth, gradients_remain)
        found = infer(self._runner(plan), request.method, request.particles, request.ess, is_worth)
        return Answer(judged(found, request.ess, None if request.method == "auto" else plan.engines.interpreter), plan)

    def _runner(self, plan: Plan) -> Runner:
        request = self.request
        engines = partial(plan.engines.candidates, request.engine)
        recipe = recipe_of(self.planner, plan, request.engine)
        return Runner(engines, request.seed, request.threads, request.progress, request.pool, recipe)

    def _is_worth(self, gradients_remain: bool, posterior: Posterior, work: float) -> bool:
        """Whether to go on with a sampler that would take this much work for each default target."""
        if self.request.method != "auto" or work < _BRIEF_WORK or (posterior.has_resampled and work < _LONG_WORK / 8):
            return True
        if gradients_remain and self.planner.smoothest(self.opt, self.request.engine):
            return False
        return work < _LONG_WORK or posterior.particles <= PILOT  # a small run says little, and may have no kernel

    def quadrature(self) -> Answer:
        if isinstance(found := self._integral(), str):
            raise Error(
                f"this query cannot be integrated: {found}; use --method auto", self.planner.optimiser.source.span
            )
        return found

    def _integral(self) -> Answer | str:
        from ppc.inference.quadrature.method import integrate

        plan = self.planner.stages(self.opt)[0]
        if self.request.method == "auto" and plan.engines.why_not_integrated:
            return plan.engines.why_not_integrated
        try:
            return Answer(integrate(plan.engines, self.request, may_delay=self.opt != "none"), plan)
        except Unsupported as reason:
            plan.engines.why_not_integrated = str(reason)
            return str(reason)

    def tempered(self) -> Answer:
        if self._smooth:
            if self._smooth[0].may_fail:
                self._smooth[1].engines.forward_run()
            return self._by_gradients()
        if self.request.engine == "native":
            reason = self.planner.stages(self.opt)[-1].engines.smooth
            raise Error(
                f"this program has no native moves: {reason}; use --engine auto", self.planner.optimiser.source.span
            )
        return self._by_trace_moves()

    def lmh(self) -> Answer:
        if self.request.engine == "native":
            raise Error("moves on traces run on the interpreter; use --engine auto", self.planner.optimiser.source.span)
        return self._by_trace_moves()

    @cached_property
    def _smooth(self) -> "tuple[Hamiltonian, Plan] | None":
        plan = self.planner.smoothest(self.opt, self.request.engine)
        return (plan.engines.smooth.target, plan) if plan and not isinstance(plan.engines.smooth, str) else None

    def _by_gradients(self) -> Answer:
        assert self._smooth
        target, plan = self._smooth
        with target.own_threads():
            return Answer(tempered(target, self.request, target.usual_size), plan)

    @cached_property
    def _traces(self) -> tuple[Target, Plan]:
        from ppc.inference.lmh.walkers import TraceTarget

        plans = [plan for plan in self.planner.stages(self.opt) if self.opt != "auto" or plan.engines.is_affordable]
        plans = plans or [self.planner.plainest(self.opt)]
        targets = [TraceTarget(plan.engines.query.body, plan.engines.context, plan.delays) for plan in plans]
        if len(plans) > 1 and targets[0].work_per_walker > _WORTH_OF_A_SUM * targets[1].work_per_walker:
            return targets[1], plans[1]
        return targets[0], plans[0]

    def _by_trace_moves(self) -> Answer:
        return Answer(replace(tempered(self._traces[0], self.request), method="lmh"), self._traces[1])


METHODS: MappingProxyType[str, Callable[[Escalation], Answer]] = MappingProxyType({
    "auto": Escalation.auto,
    "quadrature": Escalation.quadrature,
    "importance": Escalation.from_the_prior,
    "smc": Escalation.from_the_prior,
    "tempered": Escalation.tempered,
    "lmh": Escalation.lmh,
})  # fmt: skip
