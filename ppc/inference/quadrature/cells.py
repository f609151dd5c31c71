"""Boxes of the space, and the integrals over each of the weight and of the results."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ppc.grammar import ir
from ppc.inference.quadrature.lookout import Lookout
from ppc.inference.quadrature.machine import Machine, Space
from ppc.inference.quadrature.readings import Reading, readings_of
from ppc.inference.quadrature.rule import Rule, rule_of
from ppc.runtime.evaluator import Context
from ppc.runtime.population import Array
from ppc.runtime.results.outcomes import Path
from ppc.runtime.stages import Unsupported

# What is integrated: the weight alone (None), or that times a value as a number (no label), or times a label's chance.
Quantity = tuple[Path, str | None] | None

_WORK_PER_INTEGRAND_ENTRY, _WORK_PER_BATCH = 6, 1e6
_RARE = 1e-9  # a forward run would not meet it


class Boxes(NamedTuple):
    centres: Array
    radii: Array
    cases: Array

    def where(self, kept: Array | slice) -> "Boxes":
        return Boxes(*(each[kept] for each in self))

    def cut(self, pieces: Array) -> "Boxes":
        """Each box in so many equal `pieces` along each axis."""
        parts = []
        for counts in sorted(set(map(tuple, pieces.tolist()))):
            centres, radii, cases = self.where((pieces == counts).all(axis=1))
            offsets = np.array(list(product(*((2 * np.arange(count) + 1) / count - 1 for count in counts))))
            centres = (centres[:, None] + radii[:, None] * offsets).reshape(-1, len(counts))
            parts.append(Boxes(centres, (radii / counts).repeat(len(offsets), axis=0), cases.repeat(len(offsets))))
        return joined(parts)


def joined(parts: Iterable[Boxes]) -> Boxes:
    return Boxes(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class Cells:
    """Boxes that were run together. Each one's integrals are in units of the exp of its `log_scales`."""

    boxes: Boxes
    is_current: Array  # it has not been cut
    log_scales: Array
    densities: Array  # by cell and node, in the same units
    headroom: Array  # of the log density, by cell and axis
    doubts: Array
    has_faults: Array
    readings: dict[Path, Reading]
    quantities: list[Quantity]
    origins: Array  # by quantity and cell: what its moments are about
    moments: Array  # by order (0 to 2), quantity and cell
    errors: Array  # and by axis
    rims: Array  # as the moments: the integrand on the rim of the whole space, and just inside the rim


class SpaceGrew(Exception):
    """The cells so far are void."""


class Surveyor:
    """Runs the program over boxes, and counts the work."""

    def __init__(self, body: ir.Node, context: Context, space: Space, budget: float) -> None:
        self.body, self.context, self.budget = body, context, budget
        self.space = space
        self.work = 0.0
        self.rejected = 0
        self._costs = 0.0, 0.0  # of the latest run, and of each of its points

    @property
    def rule(self) -> Rule:
        return rule_of(self.space.dimensions)

    def forecast(self, points: int) -> float:
        return self._costs[0] + self._costs[1] * points

    def survey(self, boxes: Boxes, max_work: float) -> Cells:
        rule, version, began = self.rule, self.space.version, self.work
        points = (boxes.centres.T[:, :, None] + boxes.radii.T[:, :, None] * rule.nodes[:, None]).reshape(
            rule.dimensions, -1
        )
        lookout = Lookout(rule, len(boxes.cases))
        machine = Machine(self.context, self.space, points, boxes.cases.repeat(rule.size), lookout, max_work)
        readings = readings_of(machine, machine.finish(self.body, {}))
        self.work += machine.work + _WORK_PER_BATCH
        if self.space.version != version:
            raise SpaceGrew
        log_volumes = np.log(boxes.radii).sum(axis=1)
        if machine.is_faulty.any():
            self.rejected += int(machine.is_faulty.sum())
            chances = np.where(machine.is_faulty, np.exp(machine.log_priors), 0).reshape(-1, rule.size)
            if not chances @ rule.weights @ np.exp(log_volumes) < _RARE:
                raise Unsupported("the program fails in some runs")
        logs = np.fmax(machine.log_weights + machine.log_priors, -np.inf).reshape(-1, rule.size)
        tops = logs.max(axis=1)
        is_likely = machine.log_priors.reshape(logs.shape).max(axis=1) + log_volumes > math.log(_RARE)
        doubts = lookout.doubts | (lookout.skipped_steps & is_likely[:, None])
        densities = np.exp(logs - np.nan_to_num(tops)[:, None])
        quantities, origins, integrands = _integrands(readings, densities)
        self.work += _WORK_PER_INTEGRAND_ENTRY * (integrands.size + 4 * logs.size) * rule.dimensions
        self._costs = machine.overhead, (self.work - began - machine.overhead - _WORK_PER_BATCH) / logs.size
        has_faults = np.asarray(machine.is_faulty.reshape(logs.shape).any(axis=1))
        return Cells(
            boxes, np.ones(len(tops), bool), tops + log_volumes, densities, rule.headroom(logs), doubts, has_faults,
            readings, quantities, origins, integrands @ rule.weights, rule.errors(integrands),
            _rims(rule, boxes, integrands),
        )  # fmt: skip


def _integrands(readings: dict[Path, Reading], densities: Array) -> tuple[list[Quantity], Array, Array]:
    labels = [((path, label), chances) for path, each in readings.items() for label, chances in each.labels.items()]
    numbers = {path: each for path, each in readings.items() if each.share.any()}
    quantities: list[Quantity] = [None, *((path, None) for path in numbers), *(key for key, _ in labels)]
    origins, integrands = np.zeros((len(quantities), len(densities))), np.zeros((3, len(quantities), *densities.shape))
    shares = [np.ones(densities.size), *(each.share for each in numbers.values()), *(chances for _, chances in labels)]
    integrands[0] = np.where(densities > 0, densities * np.reshape(shares, integrands.shape[1:]), 0)
    if numbers:
        rows = slice(1, 1 + len(numbers))
        weights = integrands[0, rows]
        means = np.reshape([each.mean for each in numbers.values()], weights.shape)
        variances = np.reshape([each.variance for each in numbers.values()], weights.shape)
        heaviest = np.take_along_axis(means, weights.argmax(axis=2)[..., None], axis=2)
        origins[rows] = np.where(np.isfinite(heaviest), heaviest, 0)[..., 0]
        gaps = means - origins[rows, :, None]
        integrands[1, rows] = np.where(weights > 0, weights * gaps, 0)
        integrands[2, rows] = np.where(weights > 0, weights * (gaps * gaps + variances), 0)
    return quantities, origins, integrands


def _rims(rule: Rule, boxes: Boxes, integrands: Array) -> Array:
    """Per unit of the coordinate that crosses the rim."""
    rims = np.zeros((*integrands.shape[:-1], 2))
    ends: Sequence[tuple[int, list[int]]] = ((-1, [0, 2]), (1, [-1, -3]))
    for axis, (side, nodes) in product(range(rule.dimensions), ends):
        cells = (side * boxes.centres[:, axis] + boxes.radii[:, axis] > 1 - 1e-14).nonzero()[0]
        if len(cells):
            faces = rule.face_weights @ rule.lines(integrands[:, :, cells], axis)[..., nodes]
            rims[:, :, cells] += faces / boxes.radii[cells, axis, None]
    return rims
