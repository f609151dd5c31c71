"""Answers a query that has flat priors, as the limit of its answers under ever wider proper ones.

Each of those is scaled to a height of 1, so the evidence rises with their width, and has a limit only if the posterior
is proper. What it lacks of the limit falls with the square of the width, as does the error of the answer.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Keyed, Seq, Value
from ppc.inference.diagnostics import differ
from ppc.outputs.report import Result
from ppc.runtime.batch import Stopped
from ppc.runtime.delayed.machine import never
from ppc.runtime.distributions import Dist
from ppc.runtime.engine import finish
from ppc.runtime.evaluator import Context
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Num
from ppc.runtime.rejection import Rejecting
from ppc.runtime.results.posterior import Estimate
from ppc.runtime.stores import numbers_in
from ppc.runtime.survey import may_have_rare_outcomes

# In units of the query's largest number. The first are close, since sampling gets harder as they grow.
_WIDTHS = (10, 300, 1e5, 1e9, 1e14, 1e20)
_COUNTED_RUNS, _COUNTED_STEPS = 512, 20_000
_MAX_SCALE = 1e100
_EXACT_SLACK, _SLACK = 1e-4, 0.05  # in the log evidence; the wider run's own error is some thousand times smaller
_STANDARD_ERRORS = 4
_ERRORS_OF_AN_SD = 10  # in those of a mean, which allows for long tails


def flat_priors(query: ir.Query) -> list[ir.Node]:
    """The uses of `flat`, but for those whose bounds are written as two finite numbers."""
    nodes = list(ir.walk_program(query.body))
    proper = {node.function for node in nodes if isinstance(node, ir.Call) and _are_two_finite_numbers(node)}
    return [node for node in nodes if _is_flat(node) and node not in proper]


def _is_flat(node: ir.Node) -> bool:
    return isinstance(node, ir.Global) and ir.is_standard(node.target) and node.target.name == "flat"


def _are_two_finite_numbers(call: ir.Call) -> bool:
    values = [arg.value if isinstance(arg, ir.Const) else None for arg in call.args]
    return len(values) == 2 and all(isinstance(value, int | float) and abs(value) < math.inf for value in values)


def widths(query: ir.Query) -> list[float]:
    sizes = (size for value in ir.constants(query.body) for size in _sizes(value) if size < _MAX_SCALE)
    scale = max(1.0, max(sizes, default=1.0))
    return [float(scale * each) for each in _WIDTHS]


def _sizes(value: Value) -> Iterator[float]:
    if isinstance(value, int | float):
        yield abs(value)
    elif isinstance(value, Seq) and (numbers := numbers_in(value)) is not None:
        yield float(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))
    elif isinstance(value, Seq | Keyed):
        for part in value if isinstance(value, Seq) else (item for _, item in value.entries()):
            yield from _sizes(part)


class _Counting(Rejecting):
    """It counts each particle's draws from the priors of one width, and heeds no weight."""

    def __init__(self, context: Context, width: float) -> None:
        super().__init__(context, Layout(_COUNTED_RUNS), np.random.default_rng(0), never)
        self._width, self.counts = width, np.zeros(_COUNTED_RUNS, int)
        self.max_steps = _COUNTED_STEPS

    def draw(self, dist: Dist) -> Value:
        if dist.params and type(dist.params[-1]) is float and dist.params[-1] == self._width:
            self.counts[self.place.ids] += 1
        return super().draw(dist)

    def weigh(self, log_weight: Num) -> None:
        pass


def require_a_fixed_number(query: ir.Query, context: Context, width: float) -> None:
    """A flat prior's height is arbitrary. It cancels only if all runs have equally many, as far as a few show."""
    if not may_have_rare_outcomes(query.body):
        return
    machine = _Counting(context, width)
    with suppress(Stopped, Error):
        finish(machine, query.body)
    if len(set(machine.counts[machine.place.ids].tolist())) > 1:
        message = "some runs draw more flat variables than others, so their odds are arbitrary; use a proper prior"
        raise Error(message, flat_priors(query)[0].span)


def limit(query: ir.Query, run: Callable[[float], Result]) -> Result:
    """`run` answers the query with flat priors of a given width."""
    doubts: list[str] = []
    runs: list[Result] = []
    for narrow, wide in pairwise(map(run, widths(query))):
        runs = [*(runs or [narrow]), wide]
        doubts = list(_doubts(narrow, wide))
        if not doubts or not (wide.reliable or _gain(narrow, wide) > 0):  # a wider run would be harder still
            break
    lines = ", ".join(dict.fromkeys(str(node.span.line) for node in flat_priors(query)))
    warnings = [f"{doubt} (see `flat` on line {lines})" for doubt in doubts[:1]]
    return replace(
        wide,
        log_evidence=math.nan,
        log_evidence_se=math.nan,
        has_flat_priors=True,
        seconds={stage: sum(each.seconds.get(stage, 0.0) for each in runs) for stage in wide.seconds},
        warnings=[*warnings, *wide.warnings],
    )


def _doubts(narrow: Result, wide: Result) -> Iterator[str]:
    gain = _gain(narrow, wide)
    shared = [name for name in wide.values if name in narrow.values]
    spreading = next((name for name in shared if _has_spread(narrow[name], wide[name])), None)
    if gain > 0:
        yield f"the posterior is improper: the observations do not confine {spreading or 'every flat variable'}"
    if gain < 0:
        yield "a run with wider priors found less evidence, so it missed part of the posterior"
    if spreading:
        yield f"the sd of {spreading} grows with the width of the priors, so it may be infinite"
    if math.isnan(narrow.log_evidence + wide.log_evidence) and differ(narrow, wide):
        yield "the answer moves with the width of the priors, so the posterior may be improper"


def _gain(narrow: Result, wide: Result) -> float:
    """In the log evidence, or 0 if their errors could explain it, or it is not known."""
    gain = wide.log_evidence - narrow.log_evidence
    noise = _STANDARD_ERRORS * math.hypot(narrow.log_evidence_se, wide.log_evidence_se)
    return gain if abs(gain) > noise + (_EXACT_SLACK if wide.exact else _SLACK) else 0.0


def _has_spread(narrow: Estimate, wide: Estimate) -> bool:
    if not narrow.sd or not wide.sd:
        return False
    noise = _ERRORS_OF_AN_SD / math.sqrt(max(1.0, min(narrow.ess, wide.ess)))
    return wide.sd > narrow.sd * (1 + _SLACK + noise)
