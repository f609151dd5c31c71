"""Climbs from many starts at once, by saddle-free Newton steps (Dauphin and others, 2014) with a line search.

The curvature comes from differences of gradients, so a coordinate may have any scale.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppc.inference.hmc.native import DensityValues
from ppc.runtime.population import Array

Measure = Callable[[Array], DensityValues]

_LENGTHS = np.array([6, 2, 1, 0.3, 0.05, 3e-3, 1e-4, 1e-6])
_NUDGE, _LEAST_NUDGE = 1e-5, 1e-11  # of a coordinate's sd, and of its size
_LEAST_CURVATURE = 1e-9  # of the scaled matrix, whose diagonal is at most 1
_AT_THE_TOP = 0.01  # what a further step would add to the log density


class Climbers(NamedTuple):
    """The last axis of `points` and of `sds` runs over them, and the first axis of the others."""

    points: Array
    sds: Array  # along each coordinate, with the others fixed
    logs: Array
    curvatures: Array
    has_ended: Array
    is_at_a_top: Array

    @staticmethod
    def at(points: Array) -> "Climbers":
        size, count = points.shape
        sds, nowhere = np.clip(np.abs(points), 1e-30, 1.0), np.zeros(count, bool)
        return Climbers(points, sds, np.full(count, -np.inf), np.zeros((count, size, size)), nowhere, nowhere)

    def where(self, kept: Array) -> "Climbers":
        return Climbers(self.points[:, kept], self.sds[:, kept], *(each[kept] for each in self[2:]))

    def stepped(self, measure: Measure) -> "Climbers":
        """One that has ended stays where its curvature was measured."""
        (size, count), starts = self.points.shape, self.points[:, :, None]
        logs, slopes, curvatures = self._surveyed(measure)
        sds = np.maximum(np.abs(curvatures.diagonal(0, 1, 2)), 1.0) ** -0.5
        values, axes = np.linalg.eigh(curvatures * sds[:, :, None] * sds[:, None, :])
        along = np.einsum("cdk,cd->ck", axes, slopes * sds) / np.maximum(np.abs(values), _LEAST_CURVATURE)
        steps = np.einsum("cdk,ck->cd", axes, along) * sds
        is_at_a_top = (values[:, 0] > 0) & (0.5 * (steps * slopes).sum(1) < _AT_THE_TOP) & (logs > -np.inf)
        tried = starts + steps.T[:, :, None] * _LENGTHS
        heights = measure(tried.reshape(size, -1)).logs.reshape(count, -1)
        has_ended = is_at_a_top | ~(heights.max(1) > logs + 1e-6)
        points = np.where(has_ended, self.points, tried[:, np.arange(count), heights.argmax(1)])
        return Climbers(points, sds.T, np.where(has_ended, logs, heights.max(1)), curvatures, has_ended, is_at_a_top)

    def _surveyed(self, measure: Measure) -> tuple[Array, Array, Array]:
        """The log density, its gradient, and minus its second derivatives."""
        size, count = self.points.shape
        nudges = np.maximum(_NUDGE * self.sds, _LEAST_NUDGE * np.abs(self.points))
        nearby = self.points[:, :, None] + nudges[:, :, None] * np.eye(size, size + 1)[:, None, :]
        found = measure(nearby.reshape(size, -1))
        slopes = found.gradients.reshape(size, count, size + 1).transpose(1, 0, 2)
        changes = (slopes[:, :, -1:] - slopes[:, :, :-1]) / nudges.T[:, None, :]
        curvatures = np.nan_to_num(0.5 * changes + 0.5 * changes.transpose(0, 2, 1), posinf=0.0, neginf=0.0)
        return found.logs.reshape(count, -1)[:, -1], slopes[:, :, -1], curvatures
