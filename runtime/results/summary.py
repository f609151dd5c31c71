"""What is kept of a batch of particles. Summaries merge, so a run needs constant memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache

import numpy as np

from ppc.grammar.values import Value
from ppc.runtime.base_batch import alternatives
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.delayed.reporting import Spread
from ppc.runtime.engine import Sample
from ppc.runtime.islands import GROUPS, Layout
from ppc.runtime.ops import INT_LIMIT, Kind
from ppc.runtime.population import Array, Column, Indices, Population, Stack
from ppc.runtime.results.outcomes import Path, fields, label_of
from ppc.runtime.results.tails import LONGEST_TAIL, distinct
from ppc.runtime.results.tallies import EVERY_ROW, MAX_DRAWN_NUMBERS, Cells, Kept, Moments, Tallies
from ppc.runtime.shapes import shape
from ppc.runtime.values import Choice, Quotient

_MAX_DRAWS = 2**16
_BLOCK = 2**18  # numbers: a block of columns stays in the cache
_STRIDE = 64
_MAX_MIXED = 8  # options of a choice between numbers that is read as one column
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
    if len(numbers) > _STRIDE * max(count, 64):  # a few of them give a floor that most are under
        high = numbers[numbers >= np.partition(numbers[::_STRIDE], -(rank := 8 + 2 * count // _STRIDE))[-rank]]
        numbers = high if len(high) >= count else numbers
    return numbers if len(numbers) <= count else np.partition(numbers, -count)[-count:]


def summarise(
    sample: Sample, layout: Layout, share: float | None, batch: int, jitter: float, sweeps: int | None = None
) -> Summary:
    """`share` is this batch's part of the run, and so of the draws and the large weights kept. None keeps all.

    After Markov chain moves, the particles are so many `sweeps` of the first walker, then of the second, and so on.
    """
    first, width = layout.first_group % GROUPS, min(layout.groups, GROUPS)
    groups, summary = np.arange(layout.groups) % GROUPS, Summary(work=sample.work, has_resampled=sample.has_resampled)
    summary.particles[first : first + width] = np.bincount(groups, layout.group_sizes, width)
    if sample.place is None:
        return summary
    paths, places, sorts = _sorted_out(sample.place, sample.outcome)
    wanted = layout.size if share is None else share * min(_MAX_DRAWS, MAX_DRAWN_NUMBERS / max(1, len(paths)))
    views = {key: _View(place, sample, groups) for key, place in places.items()}
    home, summary.tallies = views[sample.place.key], Tallies(paths, slice(first, first + width))
    summary.log_scale, summary.mass[first : first + width], summary.squares = sample.log_scale, home.mass, home.squares
    count, total = min(layout.size, math.ceil(wanted)), float(home.mass.sum())
    drawn = _drawn(sample, count, total, jitter)
    for view in views.values():
        view.find(drawn, count == total == layout.size)
    draws = np.full((len(paths), count), math.nan)
    homes = first + groups[sample.group_starts.searchsorted(drawn, "right") - 1]
    walkers = drawn // sweeps if sweeps else None
    kept = Kept(EVERY_ROW, draws, sample.log_scale + math.log(total / count), [], homes, walkers)
    summary.tallies.kept.append(kept)
    with np.errstate(all="ignore"):
        if summary.squares < _CALM_SQUARES:
            most = 10 + math.ceil(2 * LONGEST_TAIL * (share or 1))
            summary.largest = sample.log_scale + np.log(_largest(sample.weights, most))
        for key, sort, rows, values in sorts:
            reader, step = _Reader(views[key], summary.tallies, kept), max(1, _BLOCK // places[key].size)
            for at in range(0, len(rows), step):
                reader.read(sort, np.array(rows[at : at + step]), values[at : at + step])
    return summary


def _drawn(sample: Sample, count: int, total: float, jitter: float) -> Indices:
    """Particles that stand for equal parts of the `total` weight. The margins keep those of no weight out."""
    if total == len(sample.weights):
        return (
            np.arange(count) if count == total else ((np.arange(count) + 0.999 * jitter) * (total / count)).astype(int)
        )
    return sample.sums.crossings(sample.weights, count, total * (1 - 1e-9) / count, max(jitter, 1e-9))


class _Sort(int, Enum):
    FLOAT, INTEGER, BOOLEAN, SPREAD, LABEL, LONG_INTEGER = range(6)


_SORTS = {Kind.FLOAT: _Sort.FLOAT, Kind.INT: _Sort.INTEGER, Kind.BOOL: _Sort.BOOLEAN}
_Sorts = list[tuple[object, _Sort, list[int], Sequence[Value]]]


def _sorted_out(home: Population, outcome: Value) -> tuple[dict[Path, int], dict[object, Population], _Sorts]:
    """The row of each path, the parts of the batch by key, and rows and values that are of one part and sort."""
    paths: dict[Path, int] = {}
    places = {home.key: home}
    stacks: _Sorts = []
    sorts: dict[tuple[object, _Sort], tuple[list[int], list[Value]]] = defaultdict(lambda: ([], []))
    for path, place, value in fields(home, outcome, _alternatives, Stack):
        places[place.key] = place
        if type(value) is Stack:
            items = _items(path, len(value), len(paths))
            if not paths or paths.keys().isdisjoint(items):
                paths.update(items)
                rows = list(items.values())
            else:
                rows = [paths.setdefault(each, len(paths)) for each in items]
            stacks.append((place.key, _SORTS[value.kind], rows, value))
            continue
        sort, value = (_SORTS[value.kind], value) if isinstance(value, Column) else _sort_of(place, value)
        rows, values = sorts[place.key, sort]
        rows.append(paths.setdefault(path, len(paths)))
        values.append(value)
    return paths, places, stacks + [(*key, *found) for key, found in sorts.items()]


@lru_cache(maxsize=4)
def _items(path: Path, size: int, first_row: int) -> Mapping[Path, int]:
    """Every batch has these paths, and making them would take longer than its sums."""
    return {(*path, index): first_row + index for index in range(size)}


def _alternatives(place: Population, choice: Choice) -> Sequence[tuple[Population, Value]]:
    """A number that is a float in some particles, as after `max` with an integer, is read as one in all."""
    if len(choice.options) <= _MAX_MIXED and isinstance(choice.tag, Column):
        kinds = [shape(each) if type(each) in (Column, int, float) else None for each in choice.options]
        if Kind.FLOAT in kinds and all(kind is Kind.FLOAT or kind is Kind.INT for kind in kinds):
            tags, floats = choice.tag.over(place), kinds.index(Kind.FLOAT)
            if (tags == floats).any():
                options = [each.over(place) if isinstance(each, Column) else float(each) for each in choice.options]
                data = options[floats]
                for tag in set(range(len(options))) - {floats}:
                    data = np.where(tags == tag, options[tag], data)
                return [(place, Column(choice.tag.batch, place, np.broadcast_to(data, tags.shape), Kind.FLOAT))]
    return alternatives(place, choice)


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
        self.starts, self.groups, self._width = starts[filled], groups[filled], min(len(groups), GROUPS)
        self._has_shared_groups = len(groups) > GROUPS
        masses, self.squares = self.sums.masses(self.weights, self.starts)
        self.mass = np.bincount(self.groups, masses, self._width)

    def find(self, drawn: Indices, are_all: bool) -> None:
        place, is_whole = self.place, self.place.is_whole
        self._draws_all = are_all
        positions = drawn if is_whole else np.minimum(place.ids.searchsorted(drawn), place.size - 1)
        self.among_draws = None if is_whole else np.flatnonzero(place.ids[positions] == drawn)
        self.drawn = positions if is_whole else positions[self.among_draws]
        self.typical = self.drawn[len(self.drawn) // 2] if len(self.drawn) else self.weights.argmax()

    def cells(self, rows: Indices) -> Cells:
        return rows if self.among_draws is None else (rows[:, None], self.among_draws)

    def draws(self, block: Array) -> Array:
        return block if self._draws_all else block.take(self.drawn, axis=1)

    def block(self, values: Sequence[Value]) -> Array:
        """A row for each column, array or number."""
        place = self.place
        if isinstance(values, Stack):
            return values.over(place)
        rows = [x.over(place) if isinstance(x, Column) else np.full(place.size, x) for x in values]
        return (rows[0] if len(rows) == 1 else np.concatenate(rows)).reshape(len(rows), -1)

    def by_group(self, by_stretch: Array) -> Array:
        if len(self.groups) == self._width and not self._has_shared_groups:
            return by_stretch
        table = np.zeros((len(by_stretch), self._width))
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
            numbers = block.astype(float)
            for label, other in (("true", 0.0), ("false", 1.0)):  # only those with the label are away from the other
                mass, _ = view.sums.moments(view.weights, numbers, np.full(len(rows), other), view.starts)
                tallies.count(rows.tolist(), [label] * len(rows), view.by_group(np.abs(mass)))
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
        self.kept.entries[view.cells(rows)] = view.draws(block if draws is None else draws)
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
        is_narrow = widths <= max(most, block.shape[1] / len(self.view.starts))
        for at in np.flatnonzero(~is_narrow):
            values = distinct(np.sort(block[at, : 4 * most]))  # these may be enough to show that there are too many
            values = values if len(values) > most else distinct(np.sort(block[at]))
            if len(values) > most or not np.isfinite(values).all():
                self.tallies.is_unlisted[rows[at]] = True
            else:
                self._cells(values.searchsorted(block[at])[None], np.zeros(1), np.full(len(values), rows[at]), values)
        if not is_narrow.all():
            rows, block, low, widths = (each[is_narrow] for each in (rows, block, low, widths))
        if len(rows):
            widths = widths.astype(np.intp)
            shifts = widths.cumsum() - widths - low
            self._cells(block, shifts, rows.repeat(widths), np.arange(widths.sum()) - shifts.repeat(widths))

    def _cells(self, block: Array, shifts: Array, owners: Indices, values: Array) -> None:
        """Each entry, plus its row's shift, is a cell. A cell is an integer of the row that owns it."""
        view = self.view
        if len(values) * len(view.starts) > 4 * block.size:  # the table would be mostly empty
            cells = (block + shifts[:, None]).astype(np.intp)
            is_used = np.bincount(cells.ravel(), minlength=len(values)) > 0
            block, shifts, owners, values = is_used.cumsum()[cells], 0 * shifts - 1, owners[is_used], values[is_used]
        table = view.sums.counts(view.weights, block, shifts, view.starts, len(values))
        used = np.flatnonzero(table.any(axis=1))
        self.tallies.is_unlisted |= (
            np.bincount(owners[used], minlength=len(self.tallies.paths)) > self.tallies.max_integers
        )
        used = used[~self.tallies.is_unlisted[owners[used]]]
        self.tallies.count(owners[used].tolist(), map(int, values[used].tolist()), view.by_group(table[used]))
