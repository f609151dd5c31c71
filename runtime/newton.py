"""Newton's method, which reaches the top of a concave hill in a few evaluations, and gives up on anything else."""

from collections.abc import Callable

import numpy as np

from ppc.runtime.population import Array

Heights = Callable[[Array], tuple[Array, Array]]  # the values and gradients at points, which are columns

_MAX_DIMENSIONS, _MAX_STEPS = 100, 25
_FIRST_NUDGE, _NUDGE = 1e-7, 1e-5  # of a number's size, and then of its standard error
_LAST_GAIN = 1e-9
_SHORTER = 0.4 ** np.arange(1, 17)
_LEAST_DROP, _MOST_DROP = 0.4, 0.6  # at one standard error, where a parabola has lost 0.5


def summit(heights: Heights, start: Array) -> tuple[Array, float] | None:
    """The maximum and its value, if the way there is concave, and it is close to a parabola in every direction."""
    if len(start) > _MAX_DIMENSIONS:
        return None
    x, nudges = start, _FIRST_NUDGE * np.where(start == 0, 1.0, np.abs(start))
    below: tuple[Array, float] | None = None  # where the last step began, unless it has been shortened
    for _ in range(_MAX_STEPS):
        values, gradients = heights(x[:, None] + nudges[:, None] * np.eye(len(x), len(x) + 1, 1))
        if below and not values[0] >= below[1]:
            points = below[0][:, None] + np.outer(x - below[0], _SHORTER)
            x, below = points[:, np.nan_to_num(heights(points)[0], nan=-np.inf).argmax()], None
            continue
        curvature = (gradients[:, :1] - gradients[:, 1:]) / nudges
        if not np.isfinite(values).all() or (axes := _axes(curvature)) is None:
            return None
        slopes, nudges = axes.T @ gradients[:, 0], _NUDGE / np.sqrt(curvature.diagonal())
        x, below = x + axes @ slopes, (x, float(values[0]))
        if slopes @ slopes < _LAST_GAIN:
            values = heights(x[:, None] + np.hstack([0 * x[:, None], axes, -axes]))[0]
            drops = values[0] - values[1:]
            return (x, float(values[0])) if ((drops > _LEAST_DROP) & (drops < _MOST_DROP)).all() else None
    return None


def _axes(curvature: Array) -> Array | None:
    """Columns that are each one standard error long, if it curves down every way."""
    try:
        axes = np.linalg.inv(np.linalg.cholesky((curvature + curvature.T) / 2)).T
    except np.linalg.LinAlgError:
        return None
    return axes if np.isfinite(axes).all() else None
