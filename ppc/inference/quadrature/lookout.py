"""Looks inside a run for features that fall between the nodes and leave no trace in the weights.

A narrow part of a mixture is lost in a sum of exponentials, and a narrow window fails its tests at
every node. But the exponent, and the margin of each test, are smooth, and show where to look. So is a number
that is rounded, and any of its steps may be such a window.
"""

import math
from collections.abc import Sequence

import numpy as np

from ppc.inference.quadrature.rule import Rule
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op, Varying, kind_of
from ppc.runtime.population import Array, Column, Population

_UNSEEN, _SEEN = -10.0, -5.0  # exponents
_ROUNDINGS = (ops.to_int, ops.floor, ops.ceil, ops.rint)
_WORK_PER_LOOK = 50_000  # nominal nanoseconds
_APART = 1e-9  # of two crossings, as a share of the gap between nodes


class Lookout:
    def __init__(self, rule: Rule, cells: int) -> None:
        self.rule = rule
        self.doubts = np.zeros((cells, rule.dimensions), bool)  # along which axes each cell may hide something
        self.skipped_steps = np.zeros_like(self.doubts)  # and along which a rounded number passes over a value
        self.entries = 0  # looked at so far
        self.overhead = 0
        self._crossings = np.full((rule.dimensions, cells, rule.size // rule.side, rule.side - 1), np.nan)

    def see(self, op: Op, args: Sequence[Num], place: Population) -> None:
        if op is ops.exp:
            self._exponent(self._by_cell(args[0].over(place), place))
        elif op in _ROUNDINGS and args[0].kind is Kind.FLOAT:
            self._steps(self._by_cell(op.on_arrays(args[0].over(place)), place))
        elif (op is ops.lt or op is ops.le) and Kind.FLOAT in map(kind_of, args):
            constants = [arg for arg in args if not isinstance(arg, Varying)]
            if all(map(math.isfinite, constants)):
                low, high = (arg.over(place) if isinstance(arg, Column) else float(arg) for arg in args)
                self._test(self._by_cell(np.asarray(high - low), place))

    def _by_cell(self, data: Array, place: Population) -> Array:
        self.entries += place.generation.size
        self.overhead += _WORK_PER_LOOK
        if not place.is_whole:
            data, given = np.full(place.generation.size, np.nan), data
            data[place.ids] = given
        return data.reshape(-1, self.rule.size)

    def _headroom(self, cells: Array, values: Array, needed: float) -> None:
        """Doubt those of the `cells` whose values may reach `needed`."""
        if len(cells):
            values = np.fmax(values, -np.inf)
            self.entries += 4 * values.size * self.rule.dimensions
            room = self.rule.headroom(values)
            reaches = values.max(axis=1) + room.sum(axis=1) > needed
            self.doubts[cells] |= reaches[:, None] & (room >= 0.5 * room.max(axis=1, keepdims=True))

    def _exponent(self, values: Array) -> None:
        cells = (np.fmax.reduce(values, axis=1) < _UNSEEN).nonzero()[0]
        self._headroom(cells, values[cells], _SEEN)

    def _steps(self, values: Array) -> None:
        for axis in range(self.rule.dimensions):
            jumps = np.abs(np.diff(self.rule.lines(values, axis)))
            self.skipped_steps[:, axis] |= (jumps > 1).any(axis=(1, 2))

    def _test(self, margins: Array) -> None:
        least, most = np.fmin.reduce(margins, axis=1), np.fmax.reduce(margins, axis=1)
        cells = ((least > 0) | (most < 0)).nonzero()[0]
        self._headroom(cells, -np.abs(margins[cells]), 0.0)
        cells = ((least < 0) & (most > 0)).nonzero()[0]
        for axis, known in enumerate(self._crossings if len(cells) else ()):
            lines = self.rule.lines(margins[cells], axis)
            before, after = lines[..., :-1], lines[..., 1:]
            crossings = np.where(before * after < 0, before / (before - after), np.nan)
            self.doubts[cells, axis] |= (np.abs(crossings - known[cells]) > _APART).any(axis=(1, 2))
            known[cells] = np.fmin(crossings, known[cells])
            self.entries += 4 * lines.size
