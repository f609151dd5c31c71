"""What is kept of a batch of particles. Summaries merge, so a run needs constant memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from ppc.grammar.values import Value
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.crowd import alternatives
from ppc.runtime.delayed.reporting import Spread
from ppc.runtime.inference.engine import Sample
from ppc.runtime.inference.outcomes import Path, fields, label_of
from ppc.runtime.inference.tails import LONGEST_TAIL
from ppc.runtime.inference.tallies import EVERY_ROW, MAX_INTEGER_LABELS, Cells, Kept, Moments, Tallies
from ppc.runtime.islands import GROUPS, Layout
from ppc.runtime.ops import INT_LIMIT, Kind
from ppc.runtime.population import Array, Column, Indices, Population
from ppc.runtime.values import Quotient

__all__ = ["MAX_DRAWN_NUMBERS", "MAX_INTEGER_LABELS", "Summary", "summarise"]

MAX_DRAWN_NUMBERS, _MAX_DRAWS = 2**23, 2**16
_BLOCK = 2**16  # numbers: a block of columns stays in the cache
_CALM_SQUARES = 200  # a batch with this many weights about as large as its largest shows no heavy tail


def _by_group() -> Array:
    return np.zeros(GROUPS)


@dataclass
class Summary:
    """Sums of weights are in units of exp(`log_scale`), which is the largest weight."""

    log_scale: float = -math.inf
    particles: Array = field(default_factory=_by_group)
    mass: Array = field(default_factory=_by_group)
    squares: float = 0.0
    largest: Array = field(default_factory=lambda: np.zeros(0))  # the logs of the largest weights, in no order
    tallies: Tallies = field(default_factory=Tallies)
    work: float = 0.0
    has_resampled: bool = False

    def absorb(self, other: "Summary") -> None:
        self.particles += other.particles
        self.work += other.work
        self.has_resampled |= other.has_resampled
        if other.log_scale == -math.inf:
            return
        with np.errstate(all="ignore"):
            if other.log_scale > self.log_scale:
                factor, self.log_scale = math.exp(self.log_scale - other.log_scale), other.log_scale
                self.mass, self.squares = factor * self.mass, factor * factor * self.squares
                self.tallies.scale(factor)
            factor = math.exp(other.log_scale - self.log_scale)
            self.mass += factor * other.mass
            self.squares += factor * factor * other.squares
            if len(other.largest):
                self.largest = _largest(np.concatenate([self.largest, other.largest]), LONGEST_TAIL + 1)
            self.tallies.absorb(other.tallies, factor)


def _largest(numbers: Array, count: int) -> Array:
    return numbers if len(numbers) <= count else np.partition(numbers, -count)[-count:]


def summarise(sample: Sample, layout: Layout, share: float | None, batch: int, jitter: float) -> Summary:
    """`share` is this batch's part of the run, and so of the draws and the large weights kept. None keeps all."""
    groups = (layout.first_group + np.arange(layout.groups)) % GROUPS
    summary = Summary(work=sample.work, has_resampled=sample.has_resampled)
    summary.particles = np.bincount(groups, layout.group_sizes, GROUPS)
    if sample.place is None:
        return summary
    paths, places, sorts = _sorted_out(sample.place, sample.outcome)
    wanted = layout.size if share is None else share * min(_MAX_DRAWS, MAX_DRAWN_NUMBERS / max(1, len(paths)))
    views = {key: _View(place, sample, groups) for key, place in places.items()}
    summary.log_scale, summary.mass, summary.tallies = sample.log_scale, views[sample.place.key].mass, Tallies(paths)
    count, total = min(layout.size, math.ceil(wanted)), float(summary.mass.sum())
    drawn = sample.sums.crossings(sample.weights, (np.arange(count) + jitter) * (total * (1 - 1e-9) / count))
    for view in views.values():
        view.find(drawn)
    summary.squares = sample.sums.squares(sample.weights)
    draws = np.full((len(paths), count), math.nan)
    summary.tallies.kept.append(kept := Kept(EVERY_ROW, draws, sample.log_scale + math.log(total / count), []))
    with np.errstate(all="ignore"):
        if summary.squares < _CALM_SQUARES:
            most = 10 + math.ceil(2 * LONGEST_TAIL * (share or 1))
            summary.largest = sample.log_scale + np.log(_largest(sample.weights, most))
        for (key, sort), (rows, values) in sorts.items():
            reader, step = _Reader(views[key], summary.tallies, kept), max(1, _BLOCK // places[key].size)
            for at in range(0, len(rows), step):
                reader.read(sort, np.array(rows[at : at + step]), values[at : at + step])
    return summary


class _Sort(int, Enum):
    FLOAT, INTEGER, BOOLEAN, SPREAD, LABEL, LONG_INTEGER = range(6)


_Sorts = dict[tuple[object, _Sort], tuple[list[int], list[Value]]]


def _sorted_out(home: Population, outcome: Value) -> tuple[dict[Path, int], dict[object, Population], _Sorts]:
    """The row of each path, the parts of the batch by key, and the rows and values of each part and sort."""
    paths: dict[Path, int] = {}
    places = {home.key: home}
    sorts: _Sorts = defaultdict(lambda: ([], []))
    for path, place, value in fields(home, outcome, alternatives):
        places[place.key] = place
        if isinstance(value, Column):
            sort = (
                _Sort.FLOAT if value.kind is Kind.FLOAT else _Sort.INTEGER if value.kind is Kind.INT else _Sort.BOOLEAN
            )
        else:
            sort, value = _sort_of(place, value)
        rows, values = sorts[place.key, sort]
        rows.append(paths.setdefault(path, len(paths)))
        values.append(value)
    return paths, places, sorts


def _sort_of(place: Population, value: Value) -> tuple[_Sort, Value]:
    if isinstance(value, Spread):
        return _Sort.SPREAD, value
    if isinstance(value, Quotient):
        top, bottom = (part.over(place) if isinstance(part, Column) else part for part in value.parts())
        with np.errstate(all="ignore"):  # a particle of no weight may hold anything
            return _Sort.FLOAT if np.any(top % bottom) else _Sort.INTEGER, top / bottom + 0.0
    if not is_number(value):
        return _Sort.LABEL, label_of(value)
    if type(value) is int:
        return (_Sort.INTEGER, float(value)) if abs(value) < INT_LIMIT else (_Sort.LONG_INTEGER, value)
    return _Sort.FLOAT, floating(value)


class _View:
    """A part of a batch: its weights, its groups, and its members among the draws."""

    def __init__(self, place: Population, sample: Sample, groups: Indices) -> None:
        self.place, self.sums, is_whole = place, sample.sums, place.is_whole
        self.weights = sample.weights if is_whole else sample.weights[place.ids]
        starts = sample.group_starts if is_whole else place.ids.searchsorted(sample.group_starts)
        sizes = np.concatenate([starts[1:], [place.size]]) - starts
        filled = sizes.nonzero()[0]
        self.starts, self.sizes, self.groups = starts[filled], sizes[filled], groups[filled]
        self.mass = np.bincount(self.groups, np.add.reduceat(self.weights, self.starts), GROUPS)
        self._has_shared_groups = len(groups) > GROUPS

    def find(self, drawn: Indices) -> None:
        place, is_whole = self.place, self.place.is_whole
        positions = drawn if is_whole else np.minimum(place.ids.searchsorted(drawn), place.size - 1)
        self.among_draws = None if is_whole else np.flatnonzero(place.ids[positions] == drawn)
        self.drawn = positions if is_whole else positions[self.among_draws]
        self.typical = self.drawn[len(self.drawn) // 2] if len(self.drawn) else self.weights.argmax()

    def cells(self, rows: Indices) -> Cells:
        return rows if self.among_draws is None else (rows[:, None], self.among_draws)

    def block(self, values: Sequence[Value]) -> Array:
        """A row for each column, array or number."""
        place = self.place
        rows = [x.over(place) if isinstance(x, Column) else np.full(place.size, x) for x in values]
        return (rows[0] if len(rows) == 1 else np.concatenate(rows)).reshape(len(rows), -1)

    def by_group(self, by_stretch: Array) -> Array:
        table = np.zeros((len(by_stretch), GROUPS))
        if self._has_shared_groups:
            np.add.at(table.T, self.groups, by_stretch.T)
        else:
            table[:, self.groups] = by_stretch
        return table


@dataclass
class _Reader:
    """Tallies the values of one part of a batch."""

    view: _View
    tallies: Tallies
    kept: Kept

    def read(self, sort: _Sort, rows: Indices, values: Sequence[Value]) -> None:
        view, tallies = self.view, self.tallies
        if sort is _Sort.LABEL:
            tallies.count(rows.tolist(), values, view.mass)
            self.kept.labels.append((view.cells(rows), np.array(values, object)[:, None]))
        elif sort is _Sort.LONG_INTEGER:
            tallies.count(rows.tolist(), values, view.mass)
            self._numbers(rows, view.block([floating(value) for value in values]))
        elif sort is _Sort.BOOLEAN:
            block = view.block(values)
            self.kept.labels.append((view.cells(rows), block.take(view.drawn, axis=1)))
            for label, holds in (("true", block), ("false", ~block)):
                mass = view.by_group(np.add.reduceat(holds * view.weights, view.starts, axis=1))
                tallies.count(rows.tolist(), [label] * len(rows), mass)
        elif sort is _Sort.INTEGER:
            block = self._cleaned(view.block(values))
            self._numbers(rows, block)
            self._integers(rows, block)
        elif sort is _Sort.FLOAT:
            self._numbers(rows, view.block(values))
            tallies.is_unlisted[rows] = tallies.has_floats[rows] = True
        else:
            means, variances, draws = map(view.block, zip(*[value.parts() for value in values], strict=True))
            self._numbers(rows, means, draws)
            tallies.moments.second[rows] += np.einsum("ij,j->i", self._cleaned(variances), view.weights)
            tallies.is_unlisted[rows] = tallies.has_floats[rows] = tallies.has_marginals = True

    def _cleaned(self, block: Array) -> Array:
        """A particle of no weight may hold anything."""
        has_weight = self.view.weights > 0
        stand_in = block[:, self.view.typical, None]
        return block if has_weight.all() else np.where(has_weight, block, np.where(np.isfinite(stand_in), stand_in, 0))

    def _numbers(self, rows: Indices, block: Array, draws: Array | None = None) -> None:
        view = self.view
        self.kept.entries[view.cells(rows)] = (block if draws is None else draws).take(view.drawn, axis=1)
        typical = block[:, view.typical]
        centres = np.where(np.isfinite(typical), typical, 0.0)
        first, second = view.sums.moments(view.weights, block, centres, view.starts)
        if not math.isfinite(second.sum()):
            block = self._cleaned(block)
            first, second = view.sums.moments(view.weights, block, centres, view.starts)
            self.tallies.is_nan[rows] |= np.isnan(block).any(axis=1)
        self.tallies.add(rows, Moments(centres, view.mass[None], view.by_group(first), second))

    def _integers(self, rows: Indices, block: Array) -> None:
        low, most = block.min(axis=1), self.tallies.max_integers
        widths = block.max(axis=1) - low + 1
        is_narrow = widths <= most
        for at in np.flatnonzero(~is_narrow):
            values, cells = np.unique(block[at], return_inverse=True)
            if len(values) > most or not np.isfinite(values).all():
                self.tallies.is_unlisted[rows[at]] = True
            else:
                self._cells(cells[None], np.full(len(values), rows[at]), values)
        if not is_narrow.all():
            rows, block, low, widths = (each[is_narrow] for each in (rows, block, low, widths))
        if len(rows):
            widths = widths.astype(np.intp)
            shifts = widths.cumsum() - widths - low
            values = np.arange(widths.sum()) - shifts.repeat(widths)
            self._cells((block + shifts[:, None]).astype(np.intp), rows.repeat(widths), values)

    def _cells(self, cells: Indices, owners: Indices, values: Array) -> None:
        """Each particle falls in one cell for each row of `cells`. A cell is an integer of the row that owns it."""
        view = self.view
        if len(values) * GROUPS > cells.size:  # the table would be mostly empty
            is_used = np.bincount(cells.ravel(), minlength=len(values)) > 0
            cells, owners, values = (is_used.cumsum() - 1)[cells], owners[is_used], values[is_used]
        places = (cells * GROUPS + view.groups.repeat(view.sizes)).ravel()
        table = np.bincount(places, np.tile(view.weights, len(cells)), len(values) * GROUPS).reshape(-1, GROUPS)
        self.tallies.count(owners.tolist(), map(int, values.tolist()), table)
