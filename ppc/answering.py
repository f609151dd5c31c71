"""From a compilation to a result: by closed forms, by a factor graph, or by inference on what is left."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ppc.compilation import Compilation
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference import auto
from ppc.inference.comparison import Answer
from ppc.inference.diagnostics import besides_tails, with_closed_forms, with_sds_checked, with_shortfall
from ppc.inference.importance import PILOT
from ppc.inference.planner import UNCOMPILED, summation_of
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.inputs.binding import Bound
from ppc.outputs.report import Result, result_of
from ppc.runtime.delayed.machine import never
from ppc.runtime.engine import Interpreter
from ppc.runtime.evaluator import OverBudget
from ppc.runtime.host import deep
from ppc.runtime.results.draws import Masked
from ppc.runtime.stages import optional_stage

if TYPE_CHECKING:
    from ppc.inference.finite.answers import Closed


@dataclass(frozen=True)
class Answerer:
    """`lock` is the model's, since draws may be asked for later, on any thread."""

    compilation: Compilation
    opt: str
    lock: AbstractContextManager[object]

    @property
    def _query(self) -> ir.Query:
        return self.compilation.source

    @property
    def _is_static(self) -> bool:
        return self.opt not in UNCOMPILED

    def answer(self, request: Request) -> Result:
        self.compilation.context.effort = request.effort
        began, planner = time.perf_counter(), self.compilation.planner
        is_solving = self._is_static and request.method in ("auto", "exact")
        is_solving &= not request.wants_map or summation_of(self._query, self.compilation.context) is None
        solved = planner.optimiser.exact if is_solving else None
        posterior = solved if solved and solved.exact else None
        closed = None if posterior else self._closed(request)
        circuit = closed.circuit if closed and request.method in ("auto", "exact") else None
        if isinstance(circuit, Error) and request.method == "exact":
            raise Error(circuit.message, self._query.span)
        _ = None if posterior or closed or not self._is_static else planner.summed
        compiled, plan = time.perf_counter(), "static"
        if closed:
            with optional_stage("summing") if request.method == "auto" and not request.wants_map else nullcontext():
                posterior = closed.answer(request)
                request.account.spent += posterior.work
                request.account.limits.count(posterior.work)
        if posterior and posterior.log_evidence == -math.inf and posterior.reliable:
            raise Interpreter(self._query.body, self.compilation.context, never).impossibility()
        if not posterior and not solved and (in_two_runs := self._with_a_forecast(request)):
            return in_two_runs
        if not posterior or (not posterior.reliable and request.method == "auto" and not request.wants_map):
            with suppress(OverBudget) if posterior else nullcontext():
                found = auto.answer(planner, self.opt, request)
                if not posterior or found.posterior.reliable:
                    posterior, plan = found.posterior, found.plan.name
                with suppress(OverBudget):
                    if found.posterior.particles and (in_two_runs := self._with_a_forecast(request, found)):
                        return in_two_runs
            assert posterior
            posterior = with_closed_forms(posterior, solved.values) if solved else posterior
        if posterior.source is None and not request.wants_map:
            posterior = replace(posterior, source=partial(self._fresh_draws, request, posterior.exact))
        seconds = {"compile": compiled - began, "run": time.perf_counter() - compiled}
        posterior = with_shortfall(with_sds_checked(posterior), request)
        return result_of(posterior, self._query.name, request.seed, plan, seconds)

    def _with_a_forecast(self, request: Request, sampled: Answer | None = None) -> Result | None:
        """If only code that no weight depends on keeps the query from a vector kernel and its gradients.

        Or if the `sampled` answer may lack rare outcomes, which a run with no observations to follow can favour.
        """
        solution = self.compilation.on_the_graph
        if not solution or request.method != "auto" or request.wants_map or self.opt != "auto":
            return None
        if request.particles and (not sampled or request.particles < PILOT):
            return None
        from ppc.compiler.graph.model import Opaque
        from ppc.compiler.passes.forecasts import split
        from ppc.forecasts import answer

        with optional_stage("slicing the forecast"):
            if sampled:
                wide = sampled.plan.engines.widened
                may_help = sampled.posterior.symptoms.lacks_rare_outcomes or bool(wide and wide.is_inconclusive)
            else:
                may_help = any(isinstance(each, Opaque) for each in solution.graph.statements)
            parts = split(solution.graph, solution.setting) if may_help else None
            if parts and (sampled or isinstance(self.compilation.planner.plainest(self.opt).engines.traced, str)):
                request = replace(request, particles=None)
                return answer(solution, parts, request, self._answer_of, "auto" if sampled else "importance")
        return None

    def _answer_of(self, query: ir.Query, request: Request) -> Result:
        part = Compilation(Bound(query, self.compilation.context, None), None, None)
        return replace(self, compilation=part).answer(request)

    @deep
    def _fresh_draws(
        self, request: Request, is_exact: bool, count: int, generator: np.random.Generator
    ) -> Mapping[str, Masked]:
        """For an answer that has only marginals: a new run, which delays nothing and so draws them all."""
        with self.lock:
            planner = self.compilation.planner
            if is_exact and (summation := planner.summation) and summation.closed and (graph := summation.drawable()):
                return graph.draws(count, generator)
            seed, ess = int(generator.integers(2**63)), max(count, DEFAULT_ESS)
            method = "importance" if is_exact else "auto"
            request = Request(method, request.engine, None, ess, seed, request.threads, effort=request.effort)
            found = auto.answer(planner, "static" if self._is_static else "none", request).posterior
            if doubts := besides_tails(found):
                if is_exact:  # the evidence is too strong for independent draws
                    return self._fresh_draws(request, False, count, generator)
                raise Error(f"joint draws need a run of their own, which was unreliable: {doubts[0]}")
            assert found.source
            return found.source(count, generator)

    def _closed(self, request: Request) -> "Closed | None":
        """The query as a factor graph, if the method wants one. Only "auto" can do without."""
        need = "--map" if request.wants_map else f"--method {request.method}"
        if request.method in auto.METHODS and request.method != "auto":
            if request.wants_map:
                raise Error(f"--map sums over finite variables, so it does not go with --method {request.method}")
            return None
        if request.method in ("auto", "exact") and not self._is_static and not request.wants_map:
            summation = None
        elif request.wants_map or not self._is_static:
            summation = summation_of(self._query, self.compilation.context, may_delay=self.opt != "none")
        else:
            summation = self.compilation.planner.summation
        closed = (summation.closed_over_all_draws if request.wants_map else summation.closed) if summation else None
        if closed is None and (request.method != "auto" or request.wants_map):
            lack = "has no exact answer" if request.method == "exact" else f"is not a finite model, which {need} needs"
            reason = f", as {summation.reason}" if summation else ""
            raise Error(f"this query {lack}{reason}; `ppc explain` shows what is left to sample", self._query.span)
        return closed
