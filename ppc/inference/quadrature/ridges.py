"""Follows a ridge from the cells that have found it into neighbours whose nodes all miss it.

Nodes lie on the faces, so two cells that touch see the same densities there. If the finer has a crest on
that face, and the coarser sees nothing like it at the nodes around that spot, the coarser must be cut.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ppc.inference.quadrature.cells import Boxes, Cells
from ppc.inference.quadrature.rule import Rule, rule_of
from ppc.runtime.population import Array

_UNSEEN_RISE = 0.5  # of the log density
_SAME_PLANE = 2e-14  # above rounding, and below the finest cell
_WORK_PER_ENTRY, _WORK_PER_PAIR = 10, 100  # nominal nanoseconds


class Ridges:
    """Over the current cells, which are the `boxes`. A ridge whose log mass is below `floor` is let go."""

    def __init__(self, batches: Sequence[Cells], boxes: Boxes, log_scales: Array, floor: float) -> None:
        dimensions = boxes.radii.shape[1]
        self.doubts = np.zeros(boxes.radii.shape, bool)  # along which axes each cell misses one
        self.work = 0
        self._boxes, self._rule, self._floor = boxes, rule_of(dimensions), floor
        self._log_units = log_scales - np.log(boxes.radii).sum(axis=1)
        for axis in range(dimensions if dimensions > 1 else 0):
            ends = self._rule.lines(np.arange(self._rule.size), axis)[:, [0, -1]].T
            low, high = np.concatenate([batch.densities[:, ends][batch.is_current] for batch in batches]).swapaxes(0, 1)
            self._follow(axis, 1, high, low)
            self._follow(axis, -1, low, high)

    def _follow(self, axis: int, side: int, exits: Array, entrances: Array) -> None:
        """Across one face of every cell. `exits` are the densities on it, and `entrances` on the opposite one."""
        boxes, rule = self._boxes, self._rule
        others = np.delete(np.arange(rule.dimensions), axis)
        centres, radii = boxes.centres[:, others], boxes.radii[:, others]
        nodes = np.stack(np.unravel_index(exits.argmax(axis=1), (rule.side,) * len(others)), axis=1)
        is_crest = (nodes > 0) & (nodes < rule.side - 1)
        heights = np.log(exits.max(axis=1)) + self._log_units
        log_flows = heights + np.log(2 * radii).sum(axis=1)
        spots = centres + radii * rule.line[nodes]

        finders = (is_crest.any(axis=1) & (log_flows > self._floor)).nonzero()[0]
        finders, cells = _facing(boxes, finders, axis, side)
        self.work += _WORK_PER_ENTRY * exits.size + _WORK_PER_PAIR * (len(cells) + len(exits))
        places = (spots[finders] - centres[cells]) / radii[cells]
        is_coarser = is_crest[finders] & (radii[cells] > 1.5 * radii[finders])
        kept = (np.abs(places) <= 1).all(axis=1) & is_coarser.any(axis=1)
        finders, cells, places, is_coarser = finders[kept], cells[kept], places[kept], is_coarser[kept]

        seen = np.log(_highest_around(rule, entrances[cells], places)) + self._log_units[cells]
        matters = log_flows[finders] + np.log(2 * boxes.radii[cells, axis]) > self._floor
        pairs, axes = (is_coarser & (matters & (heights[finders] > seen + _UNSEEN_RISE))[:, None]).nonzero()
        self.doubts[cells[pairs], others[axes]] = True


def _facing(boxes: Boxes, cells: Array, axis: int, side: int) -> tuple[Array, Array]:
    """Pairs of one of the `cells` and a box of its case that begins in the plane where it ends."""
    centres, reaches = boxes.centres[:, axis], side * boxes.radii[:, axis]
    begins = boxes.cases + 1j * (centres - reaches)  # complex numbers sort by case, and then by plane
    ends = (boxes.cases + 1j * (centres + reaches))[cells]
    order = begins.argsort()
    first, last = (begins[order].searchsorted(ends + 1j * slack) for slack in (-_SAME_PLANE, _SAME_PLANE))
    counts = last - first
    return cells.repeat(counts), order[np.arange(counts.sum()) + (last - counts.cumsum()).repeat(counts)]


def _highest_around(rule: Rule, faces: Array, places: Array) -> Array:
    """For each face, the most at the nodes that enclose its place."""
    above = rule.line.searchsorted(places).clip(1, rule.side - 1)
    strides = rule.side ** np.arange(places.shape[1])[::-1]
    corners = [(above - steps) @ strides for steps in product((0, 1), repeat=places.shape[1])]
    return np.asarray(faces[np.arange(len(faces)), corners].max(axis=0))
