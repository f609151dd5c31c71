"""The answer in closed form, when specialising leaves nothing to run."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ppc.compiler.static.effects import Effect, Result, Wait
from ppc.compiler.static.specialiser import Specialiser
from ppc.grammar import ir
from ppc.grammar.values import Value
from ppc.runtime import shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.reporting import Marginal, marginal_of
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.ops import Kind, Unknown, Varying
from ppc.runtime.population import Population
from ppc.runtime.results.mixtures import distributions_of, has_closed_form, mixture
from ppc.runtime.results.outcomes import Path, fields, names
from ppc.runtime.results.posterior import Estimate, Posterior, named, not_a_number
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Choice, Closure

_OPEN = Estimate(math.nan)  # stands for a value that has no closed form


def exact_posterior(machine: Specialiser, outcome: Value, log_evidence: float) -> Posterior | None:
    """If something is left to run, though nothing to weigh, it has only the closed forms, and is not `exact`."""
    left = [each for each in machine.root.statements if not isinstance(each, Wait) and getattr(each, "is_needed", True)]
    if any(not isinstance(each, Effect) or _may_weigh(each) for each in left):
        return None
    values = {path: value for path, _, value in fields(Population.whole(1), outcome, lambda at, _: [(at, _OPEN)])}
    start = machine.mark()
    try:
        estimates = {path: _OPEN if _is_formula(value) else _estimate(machine, value) for path, value in values.items()}
    finally:
        machine.go_back(start)
    numbers = {path: value for path, value in values.items() if isinstance(value, Varying) and value.kind is Kind.FLOAT}
    estimates |= _of_formulas(machine, {path: value for path, value in numbers.items() if estimates[path] is _OPEN})
    for name, estimate in zip(names(list(estimates)), estimates.values(), strict=True):
        if estimate.quantiles and math.isnan(estimate.quantiles[0.5]):
            raise not_a_number(name)
    closed = {name: each for name, each in named(estimates).items() if each is not _OPEN}
    is_partial = bool(left) or any(each is _OPEN for each in estimates.values())
    if is_partial and not closed:
        return None
    return Posterior("exact", "compiler", closed, log_evidence + machine.log_evidence, is_approximate=is_partial)


def _may_weigh(effect: Effect) -> bool:
    """Whether its code, or a function that it is given, mentions `observe` or `factor`."""
    code = effect.build([ir.Const(effect.site.span, None) for _ in effect.values])
    waiting, seen = [code, *effect.values], set()
    while waiting:
        for part in shapes.contents(waiting.pop()):
            if isinstance(part, ir.Builtin) and part.name in ("observe", "factor"):
                return True
            if isinstance(code := part.code if isinstance(part, Closure) else part, ir.Node) and code not in seen:
                seen.add(code)
                nodes = list(ir.walk_program(code))
                waiting += [node.target for node in nodes if isinstance(node, ir.Global)]
                waiting += [node.value for node in nodes if isinstance(node, ir.Const)]
    return False


def _is_formula(value: Value) -> bool:
    """Whether it is a number that follows no distribution with constant parameters."""
    if isinstance(value, Result) and value.op.dist:
        value = value.op.dist if value.op.dist.family is normal else None
    elif not isinstance(value, Varying) or value.kind is not Kind.FLOAT:
        return False
    return any(True for _ in shapes.leaves(value))


def _of_formulas(machine: Specialiser, values: Mapping[Path, Value]) -> dict[Path, Estimate]:
    if not values:
        return {}
    from ppc.compiler.static.propagation import Propagation  # mpmath is slow to load

    propagation = Propagation(machine)
    estimates = {}
    for path, value in values.items():
        with suppress(Unsupported):
            estimates[path] = propagation.estimate(value)
    return estimates


def _estimate(machine: Specialiser, value: Value) -> Estimate:
    try:
        if isinstance(value, Delayed):
            value = marginal_of(machine, value)
        elif isinstance(value, Result) and value.op.dist and has_closed_form(value.op.dist):
            value = Marginal(value.op.dist, *((0, 1) if value.kind is Kind.INT else ()))
        if value is _OPEN or any(isinstance(part, Varying | Choice) for part in shapes.contents(value)):
            return _OPEN
        if not isinstance(value, Marginal):
            return mixture([(value, 1.0)])
        return mixture([], [distributions_of(value, np.array(value.parts(), float)[:, None], np.ones(1))])
    except Unknown:  # a number is still a term, and was looked at
        return _OPEN
