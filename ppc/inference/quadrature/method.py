"""Cuts the cells that hold the error, or may hide a peak, until the answer is good or the budget is spent."""

from collections.abc import Callable

import numpy as np

from ppc.inference.engines import Engines
from ppc.inference.quadrature.cells import Boxes, Cells, SpaceGrew, Surveyor, joined
from ppc.inference.quadrature.estimates import Nodes
from ppc.inference.quadrature.machine import Space
from ppc.inference.quadrature.sampling import Sampler
from ppc.inference.quadrature.totals import Totals
from ppc.inference.request import Request
from ppc.runtime.population import Array
from ppc.runtime.results.posterior import Posterior, named, names_of
from ppc.runtime.stages import Unsupported

_AUTO_BUDGET, _NAMED_BUDGET = 8e8, 1.2e10  # nominal nanoseconds
_PILOT_SHARE = 1 / 12  # of the budget, for the first run: an answer takes several
_POLISHING = 2e8  # work past which an acceptable answer is not improved

# By the number of dimensions. Errors are in units of each value's sd.
_FIRST_CUTS = {1: 32, 2: 6, 3: 4}
_AIMS = {1: 1e-10, 2: 1e-6, 3: 1e-4}
ACCEPTABLE = 1e-3

_BATCH_POINTS, _MAX_HELD_NUMBERS = 2**15, 2**26


def integrate(engines: Engines, request: Request, *, may_delay: bool) -> Posterior:
    """The posterior, without the query's own `log_evidence`. It raises `Unsupported` unless it can vouch for it."""
    is_auto = request.method == "auto"
    budget = request.effort * (_AUTO_BUDGET if is_auto else _NAMED_BUDGET)
    surveyor = Surveyor(engines.query.body, engines.context, Space(may_delay), budget)

    def report() -> None:
        if request.progress:
            request.progress("quadrature", int(surveyor.work), int(surveyor.budget))

    with np.errstate(all="ignore"):
        totals = None
        while totals is None:
            try:
                totals = _refined(surveyor, report)
            except SpaceGrew:
                continue
        nodes = Nodes(totals, surveyor.rule)
        estimates = nodes.estimates()
    boxes = joined(batch.boxes.where(kept) for batch, kept in zip(totals.batches, nodes.kept, strict=True))
    densities = np.concatenate(nodes.densities)
    sampler = Sampler(surveyor.body, surveyor.context, surveyor.space, boxes, densities, names_of(estimates))
    return Posterior(
        "quadrature", "interpreter", named(estimates), totals.log_evidence, float(totals.errors[0, 0]),
        work=surveyor.work, rejected=surveyor.rejected, is_approximate=True, source=sampler,
    )  # fmt: skip


def _refined(surveyor: Surveyor, report: Callable[[], None]) -> Totals:
    dimensions, cases, budget = surveyor.space.dimensions, surveyor.space.cases, surveyor.budget
    boxes = Boxes(np.zeros((cases, dimensions)), np.ones((cases, dimensions)), np.arange(cases))
    boxes = boxes.cut(np.full((cases, dimensions), _FIRST_CUTS[dimensions]))
    batches: list[Cells] = []
    surveyor.rejected, size = 0, _BATCH_POINTS // surveyor.rule.size
    while True:
        for start in range(0, len(boxes.cases), size):
            limit = budget - surveyor.work if batches or dimensions > 1 else budget * _PILOT_SHARE
            batches.append(surveyor.survey(boxes.where(slice(start, start + size)), limit))
            report()
        totals = Totals(batches)
        surveyor.work += totals.work
        pieces = _pieces(totals, _AIMS[dimensions])
        is_cut: Array = pieces.max(axis=1) > 1
        is_acceptable = totals.has_mass and not totals.doubts.any() and totals.error < ACCEPTABLE
        if totals.doubts.any():  # the peak is yet to be found, which takes a round for each halving
            pieces = _finer_if_cheap(pieces, surveyor)
        points = _points_of(pieces, surveyor)
        held = (points + sum(batch.densities.size for batch in batches)) * 8 * len(totals.quantities)
        is_affordable = surveyor.work + surveyor.forecast(points) < (_POLISHING if is_acceptable else budget)
        if not points or not is_affordable or held > _MAX_HELD_NUMBERS:
            if is_acceptable and not totals.is_near_a_fault:
                return totals
            raise Unsupported(_complaint(totals))
        boxes, start = totals.boxes.where(is_cut).cut(pieces[is_cut]), 0
        for batch in batches:
            current = batch.is_current.nonzero()[0]
            batch.is_current[current] = ~is_cut[start : start + len(current)]
            start += len(current)
        batches = [batch for batch in batches if batch.is_current.any()]


def _points_of(pieces: Array, surveyor: Surveyor) -> int:
    return int(pieces[pieces.max(axis=1) > 1].prod(axis=1).sum() * surveyor.rule.size)


def _finer_if_cheap(pieces: Array, surveyor: Surveyor) -> Array:
    """Cuts that do the work of two rounds, if they cost less than two."""
    finer = np.where(pieces > 1, 2 * pieces, 1)
    cost, finer_cost = (surveyor.forecast(_points_of(each, surveyor)) for each in (pieces, finer))
    return finer if pieces.shape[1] > 1 and finer_cost < 2 * cost else pieces


def _pieces(totals: Totals, aim: float) -> Array:
    """How many to cut each cell into, along each axis."""
    axes = totals.doubts.copy()
    if totals.has_mass:
        blame = np.where(totals.can_be_cut, np.nan_to_num(totals.blame, nan=1.0, posinf=1.0), 0)
        sums = blame.sum(axis=1)
        order = sums.argsort()
        is_spared = np.empty(len(sums), bool)
        is_spared[order] = sums[order].cumsum() < max(aim / 2, 0.02 * sums.sum())
        if sums.sum() > aim:
            axes |= ~is_spared[:, None] & (blame >= 0.2 * blame.max(axis=1, keepdims=True))
    if axes.shape[1] == 1:  # a run costs more than its points, so few rounds are best
        return np.where(axes, 16 if axes.sum() <= 32 else 4, 1)
    return np.where(axes, np.where(axes.sum(axis=1, keepdims=True) <= 3 - axes.shape[1], 4, 2), 1)


def _complaint(totals: Totals) -> str:
    if not totals.has_mass:
        return "no point that it tried has any weight"
    if totals.is_near_a_fault:
        return "the program fails in some runs"
    if totals.doubts.any():
        return "it could not rule out a narrow peak"
    return f"its error would not fall below {totals.error:.1g} of a standard deviation"
