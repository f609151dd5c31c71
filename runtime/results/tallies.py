"""Weighted sums of many values, by group of particles: a row for each value, and for each label that it takes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppc.runtime.islands import GROUPS
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.outcomes import Path

MAX_INTEGER_LABELS, MAX_DRAWN_NUMBERS = 2_000, 2**23
_MAX_LABELS, _LEAST_INTEGER_LABELS = 2**19, 50  # of all values together, and what each may have all the same
EVERY_ROW, _ALL_GROUPS = slice(None), slice(0, GROUPS)

Label = int | str
Rows = Indices | slice
Cells = Indices | tuple[Indices, Indices]


class Moments(NamedTuple):
    """Sums of weights, and of powers of each value's distance from its `centre`, where it is a number."""

    centre: Array
    mass: Array  # by group
    first: Array  # by group
    second: Array

    @staticmethod
    def zeros(size: int, groups: int) -> "Moments":
        return Moments(np.zeros(size), np.zeros((size, groups)), np.zeros((size, groups)), np.zeros(size))

    def times(self, factor: float) -> "Moments":
        return self if factor == 1 else Moments(self.centre, *(factor * each for each in self[1:]))

    def about(self, centre: Array) -> "Moments":
        total = self.mass.sum(axis=1)
        shift = np.where(total > 0, self.centre - centre, 0)
        moved = np.where(shift, shift * (2 * self.first.sum(axis=1) + shift * total), 0)
        return Moments(centre, self.mass, self.first + shift[:, None] * self.mass, self.second + moved)


class Kept(NamedTuple):
    """Some particles of one batch, each standing for the same weight. An entry that is no number is NaN."""

    rows: Rows
    entries: Array
    log_weight: float
    labels: list[tuple[Cells, Array]]  # entries that are no numbers, and the booleans or texts that fill them
    groups: Indices  # of each particle
    walkers: Indices | None  # after Markov chain moves, whose draw each is


class Tallies:
    """A batch's tables have columns only for its own `groups`."""

    def __init__(self, paths: dict[Path, int] | None = None, groups: slice = _ALL_GROUPS) -> None:
        self.groups, width = groups, groups.stop - groups.start
        self.paths = paths or {}  # with their rows
        self.moments = Moments.zeros(len(self.paths), width)
        self.is_nan = np.zeros(len(self.paths), bool)
        self.is_unlisted = np.zeros(len(self.paths), bool)  # a float has turned up, or too many integers have
        self.has_floats = np.zeros(len(self.paths), bool)
        self.has_marginals = (
            False  # some entries come from their own distributions, so they are not joint with the others
        )
        self.kept: list[Kept] = []
        self.labels: dict[tuple[int, Label], int] = {}  # a value's row and a label, with their row of `label_mass`
        self._label_mass = np.zeros((0, width))  # with room to grow

    @property
    def label_mass(self) -> Array:
        return self._label_mass[: len(self.labels)]

    @property
    def max_integers(self) -> int:
        """How many one value may list."""
        return min(MAX_INTEGER_LABELS, max(_LEAST_INTEGER_LABELS, _MAX_LABELS // max(1, len(self.paths))))

    def add(self, rows: Rows, more: Moments, groups: slice = _ALL_GROUPS) -> None:
        """A row takes the centre of a part that is much heavier, since a light part may lie very far off."""
        centre, mass, first, second = self.moments
        own = mass[rows].sum(axis=1)
        if not own.any():
            centre[rows], first[rows] = more.centre, 0
            mass[rows, groups], first[rows, groups], second[rows] = more[1:]
            return
        if (moves := more.mass.sum(axis=1) > 2 * own).any():
            old = Moments(*(each[rows] for each in self.moments))
            centre[rows], _, first[rows], second[rows] = old.about(np.where(moves, more.centre, old.centre))
        more = more.about(centre[rows])
        mass[rows, groups] += more.mass
        first[rows, groups] += more.first
        second[rows] += more.second

    def count(self, rows: Iterable[int], labels: Iterable[Label], mass: Array, groups: slice = _ALL_GROUPS) -> None:
        """No pair of a row and a label may come twice in one call."""
        known, before = self.labels, len(self.labels)
        places = [known.setdefault(key, len(known)) for key in zip(rows, labels, strict=True)]
        if len(known) > len(self._label_mass):
            self._label_mass = _extended(self._label_mass, 2 * len(known))
        self._label_mass[slice(before, len(known)) if len(known) - before == len(places) else places, groups] += mass

    def scale(self, factor: float) -> None:
        self.moments = self.moments.times(factor)
        self.label_mass[:] *= factor

    def absorb(self, other: "Tallies", factor: float) -> None:
        self.paths = paths = self.paths or dict(other.paths)
        is_alike = paths == other.paths
        places = range(len(paths)) if is_alike else [paths.setdefault(path, len(paths)) for path in other.paths]
        size, before = len(self.paths), len(self.labels)
        if size > len(self.is_nan):
            self.moments = Moments(*(_extended(each, size) for each in self.moments))
            self.is_nan, self.is_unlisted = _extended(self.is_nan, size), _extended(self.is_unlisted, size)
            self.has_floats = _extended(self.has_floats, size)
        rows: Rows = slice(len(places)) if is_alike else np.array(places, np.intp)
        self.add(rows, other.moments.times(factor), other.groups)
        self.is_nan[rows] |= other.is_nan
        self.is_unlisted[rows] |= other.is_unlisted
        self.has_floats[rows] |= other.has_floats
        self.has_marginals |= other.has_marginals
        for each in other.kept:
            inner = rows if each.rows is EVERY_ROW else np.array(places, np.intp)[each.rows]
            self.kept.append(each._replace(rows=inner))
        if other.labels:
            owners, labels, mass = other.listed(self.is_unlisted[rows])
            self.count([places[owner] for owner in owners], labels, factor * mass, other.groups)
        if len(self.labels) > max(before, self.max_integers):
            owners = [row for row, label in self.labels if type(label) is int]
            self.is_unlisted |= np.bincount(np.array(owners, np.intp), minlength=size) > self.max_integers

    def listed(self, is_unlisted: Array) -> tuple[list[int], list[Label], Array]:
        """The row, the label and the masses of each pair, less the integers of those rows."""
        keys, mass = list(self.labels), self.label_mass
        if is_unlisted.any():
            flags = is_unlisted.tolist()
            kept = [place for place, (row, label) in enumerate(keys) if type(label) is str or not flags[row]]
            keys, mass = [keys[place] for place in kept], mass[kept]
        return [row for row, _ in keys], [label for _, label in keys], mass


def _extended(table: Array, size: int) -> Array:
    longer = np.zeros((size, *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer
