"""Whether numbers that a loop carries may grow exponentially, from the spectral radius of one iteration."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.terms import LoopCarried, Term, in_order
from ppc.runtime import ops
from ppc.runtime.ops import Num
from ppc.runtime.population import Array

_STEADY = 1 + 1e-5  # a repeated eigenvalue of 1 is computed no more closely than this


def largest_size(number: Num) -> float:
    bounds = bounds_of(number)
    return max(-bounds[0], bounds[1]) if bounds else math.inf


def may_explode(carried_values: Sequence[LoopCarried], rate_of: Callable[[Num], float]) -> bool:
    """`rate_of` gives the size to assume for a factor that varies."""
    none = np.zeros(len(carried_values))
    gradients = {carried.number: row for carried, row in zip(carried_values, np.eye(len(carried_values)), strict=True)}

    def gradient(number: Num) -> Array:
        return gradients[number.number] if isinstance(number, Term) else none

    for term in in_order([carried.next for carried in carried_values], lambda each: each.number in gradients):
        inputs = [gradient(arg) for arg in term.args]
        found = _gradient_of(term, inputs, rate_of) if any(each.any() for each in inputs) else none
        if found is None:
            return True
        gradients[term.number] = found
    iteration = np.array([gradient(carried.next) for carried in carried_values])
    return bool(carried_values) and not (
        np.isfinite(iteration).all() and np.abs(np.linalg.eigvals(iteration)).max() <= _STEADY
    )


def _gradient_of(term: Term, inputs: Sequence[Array], rate_of: Callable[[Num], float]) -> Array | None:
    if term.op is ops.add:
        return inputs[0] + inputs[1]
    if term.op is ops.sub:
        return inputs[0] - inputs[1]
    if term.op is ops.neg:
        return -inputs[0]
    if term.op is ops.select and np.array_equal(inputs[1], inputs[2]):
        return inputs[1]
    if term.op is ops.mul:
        for factor, own, other in zip(term.args, inputs, reversed(inputs), strict=True):
            if not isinstance(factor, Term):
                return np.asarray(float(factor) * other)
            if not own.any() and (rate := rate_of(factor)) <= 1:
                return rate * other
    return None if rate_of(term) else np.zeros_like(inputs[0])
