"""Each method for what the optimiser leaves, as a run that gives an `Answer`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ppc.grammar.errors import Error
from ppc.inference.comparison import Answer
from ppc.inference.diagnostics import judged, with_wild_sds
from ppc.inference.importance import METHODS as SAMPLERS
from ppc.inference.importance import PILOT, infer
from ppc.inference.planner import Plan, Planner, recipe_of
from ppc.inference.rare_outcomes import Widened
from ppc.inference.request import DEFAULT_ESS, WORK_BUDGET, Request
from ppc.inference.runner import Runner
from ppc.inference.tempering.method import tempered
from ppc.inference.tempering.walkers import Target
from ppc.runtime.islands import GROUPS
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.stages import Unsupported, optional_stage

if TYPE_CHECKING:
    from ppc.inference.hmc.target import Hamiltonian

IsWorth = Callable[[Posterior, float], bool]  # whether to go on with a sampler that needs so much work for a target

GRADIENT_BUDGET, TRACE_BUDGET = 2 * WORK_BUDGET, WORK_BUDGET / 30  # for moves on a population of a given size
_WORTH_OF_A_SUM = 4  # trace moves leave a sum to sampling if it makes a run so many times more expensive
_TELLING_ESS = 5
_LEAST_WIDENED = 2**16  # particles, as only a few of them have each rare outcome


def _always(*_: object) -> bool:
    return True


class Methods:
    def __init__(self, planner: Planner, opt: str, request: Request) -> None:
        self.planner, self.opt, self.request = planner, opt, request

    def _refusal(self, message: str) -> Error:
        return Error(message, self.planner.optimiser.source.span)

    # Quadrature.

    def quadrature(self) -> Answer:
        if isinstance(found := self.integral(), str):
            raise self._refusal(f"this query cannot be integrated: {found}; use --method auto")
        return found

    def integral(self) -> Answer | str:
        from ppc.inference.quadrature.method import integrate

        plan = self.planner.stages(self.opt)[0]
        if self.request.method == "auto" and plan.engines.why_not_integrated:
            return plan.engines.why_not_integrated
        try:
            return Answer.of(integrate(plan.engines, self.request, may_delay=self.opt != "none"), plan)
        except Unsupported as reason:
            plan.engines.why_not_integrated = str(reason)
            return str(reason)

    # Sampling from the prior.

    def from_the_prior(self, is_worth: IsWorth = _always) -> Answer:
        request = self.request
        if self.opt != "none":
            with optional_stage("the planned run"):
                plan, _ = self.planner.choose(
                    self.opt, request.method, request.engine, request.particles, request.threads
                )
                return self._sampled(plan, is_worth)
        return self._sampled(self.planner.plainest("none"), is_worth)

    def _sampled(self, plan: Plan, is_worth: IsWorth) -> Answer:
        request = self.request
        found = infer(self._runner(plan), request, is_worth)
        blamer = None if request.method == "auto" else plan.engines.interpreter
        return Answer.of(judged(found, request.ess, blamer), plan)

    def enlarged(self, sampled: Answer, growth: float) -> Answer:
        found, plan = sampled
        return Answer.of(judged(SAMPLERS[found.method](self._runner(plan), math.ceil(growth * found.particles))), plan)

    def widened(self, plan: Plan, wide: Widened, is_last_resort: bool) -> Answer:
        """By importance sampling that favours rare outcomes. A poor run grows only if it `is_last_resort`."""
        request = replace(self.request, method="importance")
        runner = replace(Runner.of(wide.engine, request.seed), account=request.account)
        found = runner.run(max(request.particles or 0, _LEAST_WIDENED), None)
        if (0 if is_last_resort else _TELLING_ESS) < (found.ess or 0) < (request.ess or DEFAULT_ESS):
            larger = infer(runner, replace(request, particles=None), _always)
            found = max(found, larger, key=lambda each: each.particles)
        return Answer.of(with_wild_sds(judged(found, request.ess), wide.wild_sds), plan)

    def _runner(self, plan: Plan) -> Runner:
        request = self.request
        engines = partial(plan.engines.candidates, request.engine)
        recipe = recipe_of(self.planner, plan, request.engine)
        return Runner(engines, request.seed, request.threads, request.progress, request.pool, recipe, request.account)

    # Moves.

    def tempered(self) -> Answer:
        if self.smooth:
            if self.smooth[0].may_fail:
                self.smooth[1].engines.forward_run()
            return self.by_gradients(self.request)
        if self.request.engine == "native":
            reason = self.planner.stages(self.opt)[-1].engines.smooth
            raise self._refusal(f"this program has no native moves: {reason}; use --engine auto")
        return self.by_trace_moves(self.request)

    def lmh(self) -> Answer:
        if self.request.engine == "native":
            raise self._refusal("moves on traces run on the interpreter; use --engine auto")
        return self.by_trace_moves(self.request)

    @cached_property
    def smooth(self) -> "tuple[Hamiltonian, Plan] | None":
        plan = self.planner.smoothest(self.opt, self.request.engine)
        return (plan.engines.smooth.target, plan) if plan and not isinstance(plan.engines.smooth, str) else None

    def by_gradients(self, request: Request) -> Answer:
        assert self.smooth
        target, plan = self.smooth
        with target.own_threads():
            return Answer.of(tempered(target, request), plan)

    def past(self, fault: Error) -> Answer:
        """By moves that reject the draws at which a number leaves the range of floats.

        It raises the fault if it is a plain mistake, or if the posterior cannot be shown to keep clear of it.
        """
        plan = self.planner.plainest(self.opt)
        if not fault.is_numerical or plan.engines.interpreter.fails_in_range():
            raise fault
        found, plan = self.by_gradients(self.request) if self.smooth else self._by_forgiving_moves(plan, fault)
        if not found.reliable or found.log_evidence == -math.inf or found.symptoms.is_near_a_fault:
            raise fault
        place = f"line {fault.span.line}: {fault.message}" if fault.span else fault.message
        return Answer(replace(found, rejected_for=place if found.rejected else None), plan)

    def _by_forgiving_moves(self, plan: Plan, fault: Error) -> Answer:
        from ppc.inference.lmh.walkers import TraceTarget

        target = TraceTarget(plan.engines.query.body, plan.engines.context, plan.delays, is_forgiving=True)
        request = self.sized_for(target, TRACE_BUDGET)
        if not request or request.engine == "native":
            raise fault
        return Answer.of(replace(tempered(target, request), method="lmh"), plan)

    def sized_for(self, target: Target, budget: float) -> Request | None:
        """The request, if moves can afford its size. They choose their own in place of one that is too large.

        But a run with both its size and its optimisations given is left to be what was asked for.
        """
        size = self.request.particles
        if not size:
            return self.request
        if size >= GROUPS and size * target.work_per_walker < budget * self.request.effort:
            return self.request
        return replace(self.request, particles=None) if size > PILOT and self.opt == "auto" else None

    @cached_property
    def traces(self) -> tuple[Target, Plan]:
        from ppc.inference.lmh.walkers import TraceTarget

        plans = [plan for plan in self.planner.stages(self.opt) if self.opt != "auto" or plan.engines.is_affordable]
        plans = plans or [self.planner.plainest(self.opt)]
        targets = [TraceTarget(plan.engines.query.body, plan.engines.context, plan.delays) for plan in plans]
        if len(plans) > 1 and targets[0].work_per_walker > _WORTH_OF_A_SUM * targets[1].work_per_walker:
            return targets[1], plans[1]
        return targets[0], plans[0]

    def by_trace_moves(self, request: Request) -> Answer:
        return Answer.of(replace(tempered(self.traces[0], request), method="lmh"), self.traces[1])
