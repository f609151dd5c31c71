"""The attempts to sum a query's finite variables out: all the way to a factor graph, or from under other unknowns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph
from ppc.compiler.static.effects import Keep
from ppc.compiler.summing.cases import Case, Cases, Items, wanted_terms
from ppc.compiler.summing.factoring import Factoring, factored, watcher
from ppc.compiler.summing.iterations import Iterations
from ppc.compiler.summing.obstacles import NotClosed, Obstacle
from ppc.compiler.summing.record import Record, outline
from ppc.compiler.summing.rewriting import rewritten
from ppc.compiler.summing.summer import Strategy, Summer
from ppc.compiler.tracing.tracer import Exhausted
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.inference.circuits.circuit import TooWide
from ppc.inference.finite.answers import Closed
from ppc.inference.finite.enumeration import enumerated
from ppc.inference.finite.grounding import Grounding
from ppc.runtime.context import Context
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.delayed.machine import always, never
from ppc.runtime.delayed.reporting import marginal_of, outcome, with_predictions
from ppc.runtime.evaluator import CALLER, Steps
from ppc.runtime.ops import Unknown
from ppc.runtime.stages import INTERNAL_ERROR, Unsupported, optional_stage

_FOR_A_CIRCUIT, _FOR_A_PROGRAM = Strategy(500_000, 2**22), Strategy(30_000, 2**17)
Made = TypeVar("Made")


@dataclass(frozen=True)
class Summed:
    """`loses_rules` says that some observation which a conjugate rule would take is now a plain weight."""

    query: ir.Query
    outline: FactorGraph
    record: Record
    loses_rules: bool = False


class Summation:
    """`reason` says why the latest attempt failed."""

    def __init__(
        self, query: ir.Query, context: Context, *, keeps_params: bool = False, may_delay: bool = True
    ) -> None:
        self.query, self.context, self.keeps_params, self.may_delay = query, context, keeps_params, may_delay
        self.reason = ""
        self.ledger = Ledger()  # of the latest attempt
        self.has_finite_draws = self._has_delayed = False
        self._spoilers: set[ir.Node | None] = set()
        self._strategy = _FOR_A_CIRCUIT  # the latest that gave a graph

    @cached_property
    def closed(self) -> Closed | None:
        return self._closed(False)

    @cached_property
    def closed_over_all_draws(self) -> Closed | None:
        """With a variable also for each draw that nothing needs, as the likeliest explanation has a value for it."""
        return self._closed(True)

    def drawable(self) -> Closed | None:
        """A graph that gives joint draws, if the values that are not finite are independent given those that are."""
        other = Summation(self.query, self.context)
        found = other._attempt(partial(other._grounded, self._strategy._replace(wants_map=False), is_for_draws=True))
        return found if isinstance(found, Closed) and not isinstance(found.circuit, TooWide) else None

    def _closed(self, wants_map: bool) -> Closed | None:
        strategy = _FOR_A_CIRCUIT._replace(delays="all" if self.may_delay else "none", wants_map=wants_map)
        enumerate_ways = partial(enumerated, self.query, self.context, always if self.may_delay else never, wants_map)
        listed = cache(partial(self._attempt, enumerate_ways))
        while True:
            found = self._attempt(partial(self._grounded, strategy))
            if isinstance(found, Closed):
                is_wide, self._strategy = isinstance(found.circuit, TooWide), strategy
                return ways if is_wide and isinstance(ways := listed(), Closed) else found
            if isinstance(found, NotClosed):
                spoilers = {each.span if each else None for each in self._spoilers}
                if not self.has_finite_draws or spoilers <= strategy.unrolled:
                    return None
                strategy = strategy._replace(unrolled=strategy.unrolled | spoilers)
                continue
            if isinstance(ways := listed(), Closed):
                return ways
            self.reason = str(found)
            if found.loops <= strategy.unrolled or isinstance(ways, NotClosed):
                return None
            strategy = strategy._replace(unrolled=strategy.unrolled | found.loops)

    def _summer(self, strategy: Strategy) -> Summer:
        return Summer(self.context, strategy, len(self.query.span.source.text))

    def _grounded(self, strategy: Strategy, is_for_draws: bool = False) -> Closed:
        machine = self._summer(strategy)
        iterations = Iterations(machine.root)
        machine.watch = watcher(machine, lambda table: iterations.entries(table, machine.root))

        def report(number: Delayed) -> Value:
            try:
                return machine.value_of(number) if is_for_draws else marginal_of(machine, number)
            except Unknown:
                return machine.value_of(number)

        def read(factoring: Factoring) -> list[Case | Items]:
            cases = Cases(factoring)
            found = list(cases.of_outcome(value))
            if is_for_draws and not cases.are_apart:
                raise Obstacle("two of its values share a draw")
            return found

        value = self._traced(machine, lambda result: outcome(machine, result, report))
        wanted = [*wanted_terms(value), *(each.result for each in machine.draws() if strategy.wants_map)]
        factoring, reported = factored(machine, wanted, read, iterations.count)
        closed = Grounding(factoring, reported).closed(self.query.log_evidence)
        if isinstance(closed.circuit, TooWide) and factoring.tabulator.has_tallies:  # and no good for Gibbs sampling
            raise Obstacle("its loops count too many things at once", loops=[None])
        closed.prepare()
        return closed

    def _traced(self, machine: Summer, finish: Callable[[Value], Steps] | None = None) -> Value:
        def whole() -> Steps:
            if machine.strategy.keeps_params:
                yield machine.define_with_params(self.query.body)
            result = yield machine.evaluate(self.query.body, {CALLER: None})
            return machine.reportable(
                (yield finish(result)) if finish else machine.settled(with_predictions(machine, result))
            )

        machine.site, self.ledger, self._spoilers = self.query.body, machine.ledger, machine.spoilers
        try:
            ends = machine.run(machine.attempt(whole()))
        except Unsupported as reason:  # a rolled loop may have hidden the size of what it collects
            may_unroll = machine.has_rolled and type(reason) is not Exhausted
            raise Obstacle(str(reason), loops=[None] if may_unroll else []) from None
        finally:
            self.has_finite_draws |= bool(machine.summands)
            self._has_delayed |= machine.has_delayed
        if not ends:
            raise Obstacle("every run of it fails")
        return ends[0].value

    def _attempt(self, make: Callable[[], Made]) -> Made | Obstacle:
        found = Obstacle(INTERNAL_ERROR)
        with optional_stage("summing"), np.errstate(all="ignore"):
            try:
                return make()
            except Obstacle as obstacle:
                found = obstacle
            except (Unsupported, Error, Keep) as fault:  # a run will show an error, if it is one that can happen
                found = Obstacle(getattr(fault, "message", None) or getattr(fault, "reason", None) or str(fault))
            except Unknown:
                found = Obstacle("it needs a value whose shape differs between runs")
        self.reason = str(found)
        return found

    def summed(self, is_closed: bool) -> Summed | None:
        """A query that is closed keeps all its rules, so that what is printed is closed too."""
        strategy = _FOR_A_PROGRAM._replace(keeps_params=self.keeps_params)
        observed: set[ir.Node] | None = None
        for delays in ("all",) if is_closed else ("all", "inner", "none"):
            strategy = strategy._replace(delays=delays)
            found = self._attempt(partial(self._rewritten, strategy, is_closed))
            observed = _observed(self.ledger) if observed is None else observed
            if not isinstance(found, Obstacle) or not (found.loops or found.sites) or not self._has_delayed:
                break
        first = found
        while isinstance(found, Obstacle) and not found.loops <= strategy.unrolled:
            strategy = strategy._replace(unrolled=strategy.unrolled | found.loops)
            found = self._attempt(partial(self._rewritten, strategy, is_closed))
        if isinstance(found, Obstacle) and not is_closed:
            found, strategy = first, strategy._replace(unrolled=frozenset())
            while isinstance(found, Obstacle) and not found.sites <= strategy.sampled:
                strategy, reason = strategy._replace(sampled=strategy.sampled | found.sites), str(found)
                found = self._attempt(partial(self._rewritten, strategy, is_closed))
                self.reason = reason
        if not isinstance(found, Summed):
            return None
        if is_closed and not self.keeps_params:
            again = Summation(found.query, self.context).closed
            if not again or isinstance(again.circuit, TooWide):
                return None
        return replace(found, loses_rules=bool(observed and observed - _observed(found.record.ledger)))

    def _rewritten(self, strategy: Strategy, is_closed: bool) -> Summed | None:
        machine = self._summer(strategy)
        machine.watch = watcher(machine, lambda _: None)
        found = rewritten(self.query, machine, self._traced(machine), is_closed and not self.keeps_params)
        if found is None:
            self.reason = "no observation depends on one"
            return None
        return Summed(found[0], *outline(found[1]))


def _observed(ledger: Ledger) -> set[ir.Node]:
    return {site for site, rules in ledger.rules.items() if rules and ir.callee(site) == "observe"}
