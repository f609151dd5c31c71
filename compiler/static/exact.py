"""The answer in closed form, when specialising leaves nothing to run."""

import math
from collections.abc import Mapping

import numpy as np

from ppc.compiler.static.effects import Result, Wait
from ppc.compiler.static.specialiser import Specialiser
from ppc.grammar.values import Value
from ppc.runtime import shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.reporting import Marginal, marginal_of
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.inference.mixtures import has_closed_form, laws_of, mixture
from ppc.runtime.inference.outcomes import Path, fields, names
from ppc.runtime.inference.posterior import Estimate, Posterior, named, not_a_number
from ppc.runtime.ops import Kind, Unknown, Varying
from ppc.runtime.population import Population
from ppc.runtime.values import Choice


def exact_posterior(machine: Specialiser, outcome: Value, log_evidence: float) -> Posterior | None:
    machine.pools.release()
    if any(getattr(each, "is_needed", True) for each in machine.root.statements if not isinstance(each, Wait)):
        return None
    if any(isinstance(part, Choice) for part in shapes.contents(outcome)):
        return None
    values = {path: value for path, _, value in fields(Population.whole(1), outcome, lambda *_: ())}
    formulas = _of_formulas(machine, {path: value for path, value in values.items() if _is_formula(value)})
    if formulas is None:
        return None
    start = machine.mark()
    try:
        estimates = {path: formulas.get(path) or _estimate(machine, value) for path, value in values.items()}
    except Unknown:  # a number is still a term, and was looked at
        return None
    finally:
        machine.go_back(start)
    for name, estimate in zip(names(list(estimates)), estimates.values(), strict=True):
        if estimate.quantiles and math.isnan(estimate.quantiles[0.5]):
            raise not_a_number(name)
    return Posterior("exact", "compiler", named(estimates), log_evidence + machine.log_evidence)


def _is_formula(value: Value) -> bool:
    """Whether it is a number that follows no law with constant parameters."""
    if isinstance(value, Result) and value.op.dist:
        value = value.op.dist if value.op.dist.family is normal else None
    elif not isinstance(value, Varying) or value.kind is not Kind.FLOAT:
        return False
    return any(True for _ in shapes.leaves(value))


def _of_formulas(machine: Specialiser, values: Mapping[Path, Value]) -> dict[Path, Estimate] | None:
    if not values:
        return {}
    from ppc.compiler.static.polynomials import NoClosedForm  # mpmath is slow to load
    from ppc.compiler.static.propagation import Propagation

    propagation = Propagation(machine)
    try:
        return {path: propagation.estimate(value) for path, value in values.items()}
    except NoClosedForm:
        return None


def _estimate(machine: Specialiser, value: Value) -> Estimate:
    if isinstance(value, Delayed):
        value = marginal_of(machine, value)
    elif isinstance(value, Result) and value.op.dist and has_closed_form(value.op.dist):
        value = Marginal(value.op.dist, *((0, 1) if value.kind is Kind.INT else ()))
    for leaf in shapes.leaves(value):
        raise Unknown(leaf)
    if not isinstance(value, Marginal):
        return mixture([(value, 1.0)])
    return mixture([], [laws_of(value, np.array(value.parts(), float)[:, None], np.ones(1))])
