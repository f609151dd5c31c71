"""Weighted sums of many values, by group of particles: a row for each value, and for each label that it takes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppc.runtime.inference.outcomes import Path
from ppc.runtime.islands import GROUPS
from ppc.runtime.population import Array, Indices

MAX_INTEGER_LABELS = 2_000
_MAX_LABELS, _LEAST_INTEGER_LABELS = 2**19, 50  # of all values together, and what each may have all the same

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
    def zeros(size: int) -> "Moments":
        return Moments(np.zeros(size), np.zeros((size, GROUPS)), np.zeros((size, GROUPS)), np.zeros(size))

    def times(self, factor: float) -> "Moments":
        return Moments(self.centre, factor * self.mass, factor * self.first, factor * self.second)

    def plus(self, other: "Moments") -> "Moments":
        """About the centre of the heavier, since a light part may lie very far off."""
        own, others = self.mass.sum(axis=1), other.mass.sum(axis=1)
        is_light = others <= own
        heavy, light = self, other
        if not is_light.all():
            heavy, light = self.where(is_light, other), other.where(is_light, self)
        total = np.minimum(own, others)
        shift = np.where(total > 0, light.centre - heavy.centre, 0)
        moved = np.where(shift, shift * (2 * light.first.sum(axis=1) + shift * total), 0)
        first = self.first + other.first + shift[:, None] * light.mass
        return Moments(heavy.centre, self.mass + other.mass, first, self.second + other.second + moved)

    def where(self, holds: Array, other: "Moments") -> "Moments":
        return Moments(*(np.where(holds, a.T, b.T).T for a, b in zip(self, other, strict=True)))


class Kept(NamedTuple):
    """Some particles of one batch, each standing for the same weight. An entry that is no number is NaN."""

    rows: Rows
    entries: Array
    log_weight: float
    labels: list[tuple[Cells, Array]]  # entries that are no numbers, and the booleans or texts that fill them


class Tallies:
    def __init__(self, paths: dict[Path, int] | None = None) -> None:
        self.paths = paths or {}  # with their rows
        self.moments = Moments.zeros(len(self.paths))
        self.is_nan = np.zeros(len(self.paths), bool)
        self.is_unlisted = np.zeros(len(self.paths), bool)  # a float has turned up, or too many integers have
        self.has_floats = np.zeros(len(self.paths), bool)
        self.has_marginals = False  # some entries come from their own laws, so they are not joint with the others
        self.kept: list[Kept] = []
        self.labels: dict[tuple[int, Label], int] = {}  # a value's row and a label, with their row of `label_mass`
        self._label_mass = np.zeros((0, GROUPS))  # with room to grow

    @property
    def label_mass(self) -> Array:
        return self._label_mass[: len(self.labels)]

    @property
    def max_integers(self) -> int:
        """How many one value may list."""
        return min(MAX_INTEGER_LABELS, max(_LEAST_INTEGER_LABELS, _MAX_LABELS // max(1, len(self.paths))))

    def add(self, rows: Rows, more: Moments) -> None:
        if self.moments.mass[rows].any():
            more = Moments(*(each[rows] for each in self.moments)).plus(more)
        for whole, part in zip(self.moments, more, strict=True):
            whole[rows] = part

    def count(self, rows: Iterable[int], labels: Iterable[Label], mass: Array) -> None:
        """No pair of a row and a label may come twice in one call."""
        known, before = self.labels, len(self.labels)
        places = [known.setdefault(key, len(known)) for key in zip(rows, labels, strict=True)]
        if len(known) > len(self._label_mass):
            self._label_mass = _extended(self._label_mass, 2 * len(known))
        self._label_mass[slice(before, len(known)) if len(known) - before == len(places) else places] += mass

    def scale(self, factor: float) -> None:
        self.moments = self.moments.times(factor)
        self.label_mass[:] *= factor

    def absorb(self, other: "Tallies", factor: float) -> None:
        places = [self.paths.setdefault(path, len(self.paths)) for path in other.paths]
        size, before = len(self.paths), len(self.labels)
        if size > len(self.is_nan):
            self.moments = Moments(*(_extended(each, size) for each in self.moments))
            self.is_nan, self.is_unlisted = _extended(self.is_nan, size), _extended(self.is_unlisted, size)
            self.has_floats = _extended(self.has_floats, size)
        rows: Rows = slice(len(places)) if places == list(range(len(places))) else np.array(places, np.intp)
        self.add(rows, other.moments.times(factor))
        self.is_nan[rows] |= other.is_nan
        self.is_unlisted[rows] |= other.is_unlisted
        self.has_floats[rows] |= other.has_floats
        self.has_marginals |= other.has_marginals
        for each in other.kept:
            inner = rows if each.rows is EVERY_ROW else np.array(places, np.intp)[each.rows]
            self.kept.append(each._replace(rows=inner))
        if other.labels:
            owners, labels, mass = other.listed(self.is_unlisted[rows])
            self.count([places[owner] for owner in owners], labels, factor * mass)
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


EVERY_ROW = slice(None)


def _extended(table: Array, size: int) -> Array:
    longer = np.zeros((size, *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer
