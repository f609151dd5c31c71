"""Climbs from many starts at once by L-BFGS (Liu and Nocedal, 1989), whose cost is linear in the dimensions."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppc.inference.hmc.native import DensityValues
from ppc.inference.hmc.newton import Measure
from ppc.runtime.population import Array

_MEMORY, _ITERATIONS = 8, 120
_ITERATIONS_TO_COME_NEAR, _FAR_BELOW = 40, 100.0  # the best climber, in log density
_AT_THE_TOP = 0.002  # what a further step would add to the log density
_SUFFICIENT_RISE, _BACKTRACKING = 1e-3, 0.2
_FIRST_REACH = 0.5  # of a step along any coordinate, in about the prior's sds; it doubles with each that succeeds


class _Pair(NamedTuple):
    """A step, and the fall of the gradient over it. A climber that made none has a `weight` of zero."""

    step: Array
    fall: Array
    weight: Array


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("dn,dn->n", a, b))


def _direction(gradients: Array, pairs: Sequence[_Pair], variances: Array) -> Array:
    """The two-loop recursion, from a diagonal guess at the inverse curvature."""
    direction, shares = gradients.copy(), []
    for pair in reversed(pairs):
        shares.append(pair.weight * _dots(pair.step, direction))
        direction -= shares[-1] * pair.fall
    direction *= variances
    for pair, share in zip(pairs, reversed(shares), strict=True):
        direction += (share - pair.weight * _dots(pair.fall, direction)) * pair.step
    return direction


def climbed(starts: Array, variances: Array, measure: Measure) -> tuple[DensityValues, Array]:
    """Where each climber ends, and whether that is a top. `variances` is a column, for near the top."""
    here, count = measure(starts), starts.shape[1]
    pairs: deque[_Pair] = deque(maxlen=_MEMORY)
    scales, lengths, reaches = np.ones(count), np.ones(count), np.full(count, _FIRST_REACH)
    is_at_a_top = np.zeros(count, bool)
    for iteration in range(_ITERATIONS):
        direction = _direction(here.gradients, pairs, variances * scales)
        rises = _dots(direction, here.gradients)
        is_at_a_top = (np.maximum(rises, _dots(variances * here.gradients, here.gradients)) < _AT_THE_TOP) & (
            here.logs > -np.inf
        )
        floor = here.logs.max() - _FAR_BELOW if iteration >= _ITERATIONS_TO_COME_NEAR else -np.inf
        if (is_at_a_top | (lengths < 1e-9) | (here.logs <= floor)).all():
            break
        taken = lengths * np.minimum(1, reaches / (np.abs(direction).max(0) + 1e-300))
        there = measure(here.points + taken * direction)
        has_risen = there.logs > here.logs + _SUFFICIENT_RISE * taken * rises
        step, fall = (np.where(has_risen, each, 0.0) for each in (taken * direction, here.gradients - there.gradients))
        curvatures = _dots(step, fall)
        is_concave = curvatures > 1e-300
        pairs.append(_Pair(step, fall, np.where(is_concave, 1 / curvatures, 0.0)))
        scales = np.where(
            is_concave, curvatures / _dots(fall, variances * fall), np.where(has_risen, 2 * scales, scales)
        )
        lengths = np.where(has_risen, 1.0, _BACKTRACKING * lengths)
        reaches = np.where(has_risen, np.maximum(reaches, 2 * np.abs(step).max(0)), reaches)
        here = here.changed(has_risen, there)
    return here, is_at_a_top
