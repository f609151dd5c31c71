"""A query to the smaller query that is left after solving what has a closed form."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from ppc.compiler.gaussian.method import Narrow, Solved, solve
from ppc.compiler.static.effects import Keep
from ppc.compiler.static.exact import exact_posterior
from ppc.compiler.static.residual import Notes, Residual
from ppc.compiler.static.specialiser import Specialiser
from ppc.compiler.static.tidy import tidy
from ppc.compiler.tracing.terms import Term
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Keyed, Seq, Value, vector
from ppc.runtime import shapes
from ppc.runtime.context import Context
from ppc.runtime.delayed.gaussian import TooMuchAlgebra
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.delayed.machine import GAUSSIAN_RULE
from ppc.runtime.delayed.reporting import with_predictions
from ppc.runtime.evaluator import PastLimit
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.ops import Kind, Unknown
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.stages import INTERNAL_ERROR, Unsupported, optional_stage
from ppc.runtime.values import PREDICTIONS, locate

Found = TypeVar("Found")

_WORTH_REWRITING = 0.8  # with nothing solved, the source stays unless it shrinks to this share
_WORTH_MOVING_WEIGHTS = 2  # or, where constant weights move into the evidence, grows no more than this
_ALGEBRA_TO_TRY, _ALGEBRA_TO_PRINT = 10_000, 300_000  # in coefficients
_MAX_PRINTED_SIZE, _TERMS_PER_RESULT = 15_000, 50


@dataclass
class Optimised:
    """`reasons` says why parts of the program stay as source. The key None is the whole of it."""

    query: ir.Query
    ledger: Ledger
    reasons: Mapping[ir.Node | ir.Definition | None, str]


class Optimiser:
    """With `keeps_params`, a `(param ...)` stays unknown, so that the output can still be fitted."""

    def __init__(self, query: ir.Query, context: Context, *, keeps_params: bool) -> None:
        self.source = query
        self.context = context
        self.keeps_params = keeps_params
        self._kept: dict[ir.Node | ir.Definition | None, str] = {}
        self._run: tuple[Specialiser, Value, dict[int, ir.Var]] | None = None
        self._allowance = math.inf  # of scalar algebra, for each start of the specialiser
        self._has_tried_arrays = self._is_narrow = False
        self._solved: Solved | None = None

    @cached_property
    def exact(self) -> Posterior | None:
        if self.source.params:
            return None
        with optional_stage("solving"):
            found = self._or_by_arrays(self._closed_form)
            return found.posterior if isinstance(found, Solved) else found
        self._run, self._kept[None] = None, INTERNAL_ERROR
        return None

    def _or_by_arrays(self, specialising: Callable[[], Found]) -> Found | Solved:
        """A query that is long and narrow goes to the specialiser first, for about as long as arrays would take."""
        self._try_arrays()
        if self._is_narrow:
            self._allow(_ALGEBRA_TO_TRY + self.context.data_size)
            with suppress(TooMuchAlgebra):
                return specialising()
            self._run, self._allowance, self._is_narrow = None, math.inf, False
            self._solve_with_arrays(is_hasty=False)
        return self._solved or specialising()

    def _try_arrays(self) -> None:
        if self._has_tried_arrays or self.source.params or self.keeps_params:
            return
        self._solve_with_arrays(is_hasty=True)
        self._has_tried_arrays = True

    def _solve_with_arrays(self, *, is_hasty: bool) -> None:
        with optional_stage("solving with arrays"):
            try:
                self._solved = solve(self.source, self.context, is_hasty=is_hasty)
            except Narrow:
                self._is_narrow = True

    def _allow(self, work: float) -> None:
        self._allowance = work
        if self._run:
            self._run[0].graph.allowance = work

    def _closed_form(self) -> Posterior | None:
        if (run := self._specialise()) is None:
            return None
        machine, result, _ = run
        try:
            return exact_posterior(machine, with_predictions(machine, result), self.source.log_evidence)
        except Error as error:
            raise locate(error, ir.tails(self.source.body)[-1]) from None
        except (Keep, Unsupported):
            self._run = None
            return None

    @cached_property
    def optimised(self) -> Optimised:
        with optional_stage("rewriting"):
            return self._optimised()
        return Optimised(self.source, Ledger(), {None: INTERNAL_ERROR})

    def _optimised(self) -> Optimised:
        """What arrays can solve stays as source if it is large, since that is both shorter and quicker to run."""
        if not isinstance(solved := self._or_by_arrays(self._rewritten), Solved):
            return solved
        self._allow(_ALGEBRA_TO_PRINT + self.context.data_size)
        with suppress(TooMuchAlgebra):
            if solved.size <= _MAX_PRINTED_SIZE and (found := self._rewritten()).ledger.rules:
                return found
        ledger = Ledger()
        ledger.rules.update({site: {GAUSSIAN_RULE} for site in solved.sites})
        return Optimised(replace(self.source, body=tidy(self.source.body)), ledger, {})

    def _rewritten(self) -> Optimised:
        source = replace(self.source, body=tidy(self.source.body))
        while run := self._specialise():
            (machine, result, parameters), self._run = run, None
            try:
                result = _finish(machine, result)
                residual = Residual(
                    machine,
                    result,
                    self.source.body,
                    parameters,
                    Notes(machine.roots, machine.names, machine.definitions),
                )
            except Error as error:
                raise locate(error, machine.site) from None
            except (Keep, Unsupported, Unknown) as reason:
                self._keep(reason)
                continue
            body = tidy(residual.body, residual.totals)
            reasons = dict([*machine.left_as_source.items(), *self._kept.items()])
            allowed = _size(source.body) * (_WORTH_MOVING_WEIGHTS if machine.log_evidence else _WORTH_REWRITING)
            if not machine.ledger.absorbed and _size(body) > allowed:
                return Optimised(source, Ledger(), reasons)
            evidence = self.source.log_evidence + machine.log_evidence
            return Optimised(replace(self.source, body=body, log_evidence=evidence), machine.ledger, reasons)
        return Optimised(source, Ledger(), self._kept)

    def _specialise(self) -> tuple[Specialiser, Value, dict[int, ir.Var]] | None:
        """Each restart leaves one more part of the program as source, so there are finitely many."""
        while self._run is None and None not in self._kept:
            machine = Specialiser(self.context, self._kept, self.keeps_params)
            machine.graph.allowance = self._allowance
            unknowns = {var: Term(machine.root, Kind.ANY) for var in self.source.params}
            for var, term in unknowns.items():
                term.name = var.name
            try:
                if self.keeps_params:
                    machine.site = self.source.body
                    machine.run(machine.define_with_params(self.source.body))
                result = machine.execute(self.source.body, dict(unknowns))
                machine.check_reached_definitions()
            except (Keep, Unsupported, Unknown, PastLimit) as reason:
                self._keep(reason)
            else:
                self._run = machine, result, {term.number: var for var, term in unknowns.items()}
        return self._run

    def _keep(self, reason: Exception) -> None:
        if isinstance(reason, Keep):
            what, why = reason.what, reason.reason
        elif isinstance(reason, Unknown):
            what, why = None, "it needs a value that is not known yet"
        else:
            what, why = None, reason.message if isinstance(reason, Error) else str(reason)
        self._kept[None if what in self._kept else what] = why
        if isinstance(what, ir.Definition) and what.name != "predict":
            self._kept.update(dict.fromkeys([standard_library()["store"], standard_library()["retrieve"]], why))


def _finish(machine: Specialiser, result: Value) -> Value:
    """Leave the predictions as code, and draw what the results need."""
    predictions = machine.state.get(PREDICTIONS)
    results = sum(1 for _ in shapes.contents(vector([result, predictions])))
    machine.max_terms += machine.max_terms + _TERMS_PER_RESULT * results
    for label, values in predictions.entries() if predictions else ():
        for value in values:
            machine.leave_call("predict", machine.escaping([label, value]))
    result = machine.settled(machine.escaping([result])[0])
    machine.settle_pending()
    return machine.repacked(result)


def _size(body: ir.Node) -> int:
    def weight(node: ir.Node) -> int:
        return 1 + node.value.size if isinstance(node, ir.Const) and isinstance(node.value, Seq | Keyed) else 1

    return sum(map(weight, ir.walk_program(body)))
