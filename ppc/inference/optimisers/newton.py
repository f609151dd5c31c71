"""Newton's method, which reaches the top of a concave function in a few evaluations, and gives up on anything else."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppc.runtime.population import Array

BatchObjective = Callable[[Array], tuple[Array, Array]]  # the values and gradients at points, which are columns

_MAX_DIMENSIONS, _MAX_STEPS, _MAX_LOOKS = 100, 25, 8
_FIRST_NUDGE, _NUDGE = 1e-7, 1e-3  # of a number's size, and then of a standard error
_TOLD_APART = 1e-4  # a curvature that is a smaller share of the largest is lost in that one's error
_LAST_GAIN = 1e-9
_SHORTER = 0.4 ** np.arange(1, 17)
_LEAST_DROP, _MOST_DROP = 0.4, 0.6  # at one standard error, where a parabola has lost 0.5


class _Look(NamedTuple):
    value: float
    gradient: Array
    axes: Array | None  # columns that are each one standard error long, if it curves down every way


def newton_maximum(objective: BatchObjective, start: Array) -> tuple[Array, float] | None:
    """The maximum and its value, if the way there is concave, and it is close to a parabola in every direction."""
    if len(start) > _MAX_DIMENSIONS:
        return None
    x, nudges = start, np.diag(_FIRST_NUDGE * np.where(start == 0, 1.0, np.abs(start)))
    below: tuple[Array, float] | None = None  # where the last step began, unless it has been shortened
    for _ in range(_MAX_STEPS):
        value, gradient, axes = _look(objective, x, nudges)
        if below and not value >= below[1] - _LAST_GAIN * (1 + abs(below[1])):
            points = below[0][:, None] + np.outer(x - below[0], _SHORTER)
            x, below = points[:, np.nan_to_num(objective(points)[0], nan=-np.inf).argmax()], None
            continue
        if axes is None:
            return None
        slopes, nudges = gradient @ axes, _NUDGE * axes
        x, below = x + axes @ slopes, (x, value)
        if slopes @ slopes < _LAST_GAIN:
            values = objective(x[:, None] + np.hstack([0 * x[:, None], axes, -axes]))[0]
            drops = values[0] - values[1:]
            return (x, float(values[0])) if ((drops > _LEAST_DROP) & (drops < _MOST_DROP)).all() else None
    return None


def _look(objective: BatchObjective, x: Array, nudges: Array) -> _Look:
    """Where the curvatures differ too much to be measured at once, it looks again along better axes."""
    for _ in range(_MAX_LOOKS):
        values, gradients = objective(x[:, None] + np.hstack([0 * x[:, None], nudges]))
        curvature = nudges.T @ (gradients[:, :1] - gradients[:, 1:])
        sizes = np.sqrt(np.abs(curvature.diagonal()))
        curvature = (curvature + curvature.T) / 2 / np.outer(sizes, sizes)
        if not np.isfinite(values).all() or not np.isfinite(curvature).all():
            break
        curvatures, rotation = np.linalg.eigh(curvature)
        least, was_near = _TOLD_APART * np.abs(curvatures).max(), sizes.max() < 1
        axes = nudges / sizes @ rotation / np.sqrt(np.maximum(np.abs(curvatures), least))
        if was_near and curvatures[0] > least:
            return _Look(values[0], gradients[:, 0], axes)
        if was_near and curvatures[0] < -100 * least:
            break
        nudges = _NUDGE * axes
    return _Look(values[0], gradients[:, 0], None)
