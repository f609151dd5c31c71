"""What is kept of a batch of particles. Summaries merge, so a run needs constant memory."""

import math
from dataclasses import dataclass, field

import numpy as np

from ppc.grammar.values import Value
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.crowd import alternatives
from ppc.runtime.delayed.reporting import Spread
from ppc.runtime.inference.engine import Sample
from ppc.runtime.inference.outcomes import Path, fields, label_of
from ppc.runtime.islands import GROUPS, Layout
from ppc.runtime.ops import Kind
from ppc.runtime.population import Array, Column, Indices, Population
from ppc.runtime.values import Quotient

MAX_INTEGER_LABELS = 2_000
_MAX_DRAWS, _MAX_DRAWN_NUMBERS = 2**16, 2**23

Label = int | str


def _by_group() -> Array:
    return np.zeros(GROUPS)


@dataclass
class Tally:
    """One named value. Its sums are of weights, and of powers of its distance from `centre`."""

    centre: float = 0.0
    mass: Array = field(default_factory=_by_group)  # where it is a number
    first: Array = field(default_factory=_by_group)
    second: float = 0.0
    labels: dict[Label, Array] = field(default_factory=dict)
    lists_integers: bool = True  # until a float turns up, or too many integers do
    is_nan: bool = False
    draws: list[tuple[int, Array]] = field(default_factory=list)  # by batch; NaN where it is no number

    def absorb(self, other: "Tally", factor: float) -> None:
        if factor * other.mass.sum() > self.mass.sum():
            self._recentre(other.centre)
        other._recentre(self.centre)
        self.mass += factor * other.mass
        self.first += factor * other.first
        self.second += factor * other.second
        for label, mass in other.labels.items():
            self.count(label, factor * mass)
        self.lists_integers &= other.lists_integers and len(self.labels) <= MAX_INTEGER_LABELS
        if not self.lists_integers:
            self.labels = {label: mass for label, mass in self.labels.items() if isinstance(label, str)}
        self.is_nan |= other.is_nan
        self.draws += other.draws

    def count(self, label: Label, mass: Array) -> None:
        self.labels[label] = self.labels[label] + mass if label in self.labels else mass

    def scale(self, factor: float) -> None:
        self.mass, self.first, self.second = factor * self.mass, factor * self.first, factor * self.second
        self.labels = {label: factor * mass for label, mass in self.labels.items()}

    def _recentre(self, centre: float) -> None:
        shift, self.centre = self.centre - centre, centre
        if shift and (total := float(self.mass.sum())):
            self.second += shift * (2 * float(self.first.sum()) + shift * total)
            self.first = self.first + shift * self.mass


@dataclass
class Summary:
    """Sums of weights are in units of exp(`log_scale`)."""

    log_scale: float = -math.inf
    particles: Array = field(default_factory=_by_group)
    mass: Array = field(default_factory=_by_group)
    squares: float = 0.0
    tallies: dict[Path, Tally] = field(default_factory=dict)
    draw_log_weights: dict[int, float] = field(default_factory=dict)  # of each draw of a batch
    work: float = 0.0
    has_resampled: bool = False

    def absorb(self, other: "Summary") -> None:
        self.particles += other.particles
        self.work += other.work
        self.has_resampled |= other.has_resampled
        if other.log_scale == -math.inf:
            return
        if other.log_scale > self.log_scale:
            factor, self.log_scale = math.exp(self.log_scale - other.log_scale), other.log_scale
            self.mass, self.squares = factor * self.mass, factor * factor * self.squares
            for tally in self.tallies.values():
                tally.scale(factor)
        factor = math.exp(other.log_scale - self.log_scale)
        self.mass += factor * other.mass
        self.squares += factor * factor * other.squares
        self.draw_log_weights.update(other.draw_log_weights)
        with np.errstate(all="ignore"):
            for path, tally in other.tallies.items():
                self.tallies.setdefault(path, Tally()).absorb(tally, factor)


def summarise(sample: Sample, layout: Layout, share: float, batch: int, jitter: float) -> Summary:
    """`share` is this batch's part of the run, and so of the draws that are kept."""
    groups = (layout.first_group + np.arange(layout.groups)) % GROUPS
    summary = Summary(work=sample.work, has_resampled=sample.has_resampled)
    summary.particles = np.bincount(groups, np.diff(layout.group_starts, append=layout.size), GROUPS)
    if sample.place is None:
        return summary
    found = list(fields(sample.place, sample.outcome, alternatives))
    wanted = share * min(_MAX_DRAWS, _MAX_DRAWN_NUMBERS / max(1, len({path for path, _, _ in found})))
    count, total = min(layout.size, math.ceil(wanted)), float(sample.weights.sum())
    drawn = sample.sums.crossings(sample.weights, (np.arange(count) + jitter) * (total * (1 - 1e-9) / count))
    reader = _Reader(sample, groups, drawn, batch)
    summary.log_scale, summary.mass = sample.log_scale, reader.view(sample.place).mass
    summary.squares = float(np.einsum("i,i", sample.weights, sample.weights))
    summary.draw_log_weights[batch] = sample.log_scale + math.log(total / count)
    with np.errstate(all="ignore"):
        for path, place, value in found:
            tally = reader.tally(place, value)
            if summary.tallies.setdefault(path, tally) is not tally:
                summary.tallies[path].absorb(tally, 1.0)
    return summary


class _View:
    """A part of a batch: its weights, its groups, and its members among the draws."""

    def __init__(self, place: Population, sample: Sample, groups: Indices, drawn: Indices) -> None:
        is_whole = place.is_whole
        self.weights = sample.weights if is_whole else sample.weights[place.ids]
        starts = sample.group_starts if is_whole else place.ids.searchsorted(sample.group_starts)
        sizes = np.append(starts[1:], place.size) - starts
        self.starts, self.sizes, self.groups = starts[sizes > 0], sizes[sizes > 0], groups[sizes > 0]
        self.mass = self.sums(self.weights)
        positions = drawn if is_whole else np.minimum(place.ids.searchsorted(drawn), place.size - 1)
        self.is_drawn = slice(None) if is_whole else place.ids[positions] == drawn
        self.drawn = positions[self.is_drawn]

    def sums(self, entries: Array) -> Array:
        return np.bincount(self.groups, np.add.reduceat(entries, self.starts), GROUPS)


@dataclass
class _Reader:
    sample: Sample
    groups: Indices
    drawn: Indices
    batch: int
    views: dict[object, _View] = field(default_factory=dict)

    def view(self, place: Population) -> _View:
        if place.key not in self.views:
            self.views[place.key] = _View(place, self.sample, self.groups, self.drawn)
        return self.views[place.key]

    def tally(self, place: Population, value: Value) -> Tally:
        view = self.view(place)
        if isinstance(value, Spread):
            mean, variance, draw = (
                x.over(place) if isinstance(x, Column) else np.full(place.size, x) for x in value.parts()
            )
            tally = self._numbers(view, mean, False)
            tally.second += float(np.einsum("i,i", view.weights, np.where(view.weights > 0, variance, 0)))
            tally.draws[0][1][view.is_drawn] = draw[view.drawn]
            return tally
        if isinstance(value, Quotient):
            top, bottom = (part.over(place) if isinstance(part, Column) else part for part in value.parts())
            return self._numbers(view, top / bottom + 0.0, not np.any(top % bottom))
        if isinstance(value, Column):
            data = value.over(place)
            if value.kind is not Kind.BOOL:
                return self._numbers(view, data, value.kind is Kind.INT)
            return Tally(labels={"true": view.sums(view.weights * data), "false": view.sums(view.weights * ~data)})
        if not is_number(value):
            return Tally(labels={label_of(value): view.mass})
        tally = self._numbers(view, np.full(place.size, floating(value)), False)
        tally.lists_integers, tally.labels = (True, {value: view.mass}) if type(value) is int else (False, {})
        return tally

    def _numbers(self, view: _View, data: Array, are_integers: bool) -> Tally:
        draws = np.full(len(self.drawn), math.nan)
        draws[view.is_drawn] = kept = data[view.drawn]
        centre = float(kept[len(kept) // 2] if len(kept) else data[view.weights.argmax()])
        tally = Tally(centre if math.isfinite(centre) else 0.0, view.mass.copy(), draws=[(self.batch, draws)])
        first, tally.second = self.sample.sums.moments(view.weights, data, tally.centre, view.starts)
        if not math.isfinite(tally.second) or are_integers:  # a particle of no weight may hold anything
            data = np.where(view.weights > 0, data, tally.centre)
            first, tally.second = self.sample.sums.moments(view.weights, data, tally.centre, view.starts)
            tally.is_nan = bool(np.isnan(data).any())
        tally.first = np.bincount(view.groups, first, GROUPS)
        labels = _integer_masses(view, data) if are_integers else None
        tally.lists_integers, tally.labels = labels is not None, labels or {}
        return tally


def _integer_masses(view: _View, data: Array) -> dict[Label, Array] | None:
    low, high = data.min(), data.max()
    if high - low < MAX_INTEGER_LABELS:
        values, codes = np.arange(low, high + 1), (data - low).astype(np.intp)
    else:
        values, codes = np.unique(data, return_inverse=True)
    if len(values) > MAX_INTEGER_LABELS:
        return None
    table = np.bincount(codes * GROUPS + np.repeat(view.groups, view.sizes), view.weights, len(values) * GROUPS)
    rows = table.reshape(-1, GROUPS)
    return {int(values[row]): rows[row] for row in np.flatnonzero(rows.any(axis=1))}
