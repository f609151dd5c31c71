"""Places from which to climb to a mode that a population lacks: from the prior, and along lines through its members."""

from typing import NamedTuple

import numpy as np

from ppc.inference.hmc.native import DensityValues
from ppc.inference.hmc.newton import Measure
from ppc.runtime.population import Array

_ODD, _HIGH, _SHRUNK, _ON_LINES = 20, 4, 6, 16  # how many starts of each kind
_SHRUNK_SHARE, _MOST_SHRINKAGE = 1 / 8, 8  # the second is in powers of ten
_LINES, _MOST_FOR_A_COORDINATE, _PEAKS_OF_A_LINE = 32, 4, 2
_GRID = np.sort(
    [*np.linspace(-4, 4, 24), -7, -6, -5, 5, 6, 7, *(side * 10.0**-power for side in (-1, 1) for power in (1.5, 3, 5))]
)
_PIECES, _ROUNDS = 4, 10
_SMOOTH, _VALLEY, _HOPELESS = 0.5, 1.0, 10.0  # in log density


def from_the_prior(count: int, points: Array, measure: Measure, generator: np.random.Generator) -> Array:
    """Of so many draws: those whose slopes lead least toward the population, and the highest.

    Some are shrunk toward the prior's centre, which is where the coefficients of unscaled predictors lie.
    """
    draws, shrunk = generator.standard_normal((len(points), count)), int(_SHRUNK_SHARE * count)
    draws[:, :shrunk] *= 10.0 ** -generator.uniform(0, _MOST_SHRINKAGE, (len(points), shrunk))
    found, gaps = measure(draws), points.mean(1, keepdims=True) - draws
    slopes, expected = found.gradients, np.linalg.pinv(np.atleast_2d(np.cov(points)), hermitian=True) @ gaps
    cosines = (slopes * expected).sum(0) / np.sqrt((slopes * slopes).sum(0) * (expected * expected).sum(0))
    highest = [found.logs[:shrunk].argsort()[-_SHRUNK:], shrunk + found.logs[shrunk:].argsort()[-_HIGH:]]
    return draws[:, np.concatenate([shrunk + cosines[shrunk:].argsort()[:_ODD], *highest])]


class _Marks(NamedTuple):
    """Points on lines, with the log density and its slope along the line."""

    lines: Array
    places: Array
    logs: Array
    slopes: Array

    def with_more(self, more: "_Marks") -> "_Marks":
        """In order along each line."""
        joined = [np.concatenate(pair) for pair in zip(self, more, strict=True)]
        order = np.lexsort((joined[1], joined[0]))
        return _Marks(*(each[order] for each in joined))

    def rough(self, floors: Array) -> Array:
        """The gaps, by their left ends, in which the two slopes show a turn that could rise above the line's floor."""
        widths, left, right = np.diff(self.places), self.slopes[:-1], self.slopes[1:]
        mean = np.diff(self.logs) / widths
        unexplained = np.maximum(np.minimum(left, right) - mean, mean - np.maximum(left, right))
        turns = widths * np.where(left * right < 0, 0.5 * np.minimum(np.abs(left), np.abs(right)), unexplained)
        may_rise = np.maximum(self.logs[:-1], self.logs[1:]) + turns > floors[self.lines[1:]]
        return np.flatnonzero((np.diff(self.lines) == 0) & np.isfinite(mean) & (turns > _SMOOTH) & may_rise)


class Peaks(NamedTuple):
    """Each differs from some member along one axis, and lies so far above it in log density."""

    points: Array
    axes: Array
    rises: Array


def on_lines(most: int, here: DensityValues, measure: Measure, generator: np.random.Generator) -> Peaks:
    """The other peaks that a member meets as one coordinate crosses its prior, from at most so many points."""
    size = len(here.points)
    axes = np.arange(size).repeat(min(max(_LINES // size, 1), _MOST_FOR_A_COORDINATE))
    members = here.at(generator.integers(len(here.logs), size=len(axes)))

    def moved(lines: Array, places: Array) -> Array:
        points = members.points[:, lines]
        points[axes[lines], np.arange(len(lines))] = places
        return points

    def marked(lines: Array, places: Array) -> _Marks:
        found = measure(moved(lines, places))
        return _Marks(lines, places, found.logs, found.gradients[axes[lines], np.arange(len(lines))])

    lines = np.arange(len(axes))
    own = _Marks(lines, members.points[axes, lines], members.logs, members.gradients[axes, lines])
    marks = own.with_more(marked(lines.repeat(len(_GRID)), np.tile(_GRID, len(lines))))
    for _ in range(_ROUNDS):
        gaps = generator.permutation(marks.rough(members.logs - _HOPELESS))[
            : max(most - len(marks.lines), 0) // _PIECES
        ]
        if not len(gaps):
            break
        places = np.linspace(marks.places[gaps], marks.places[gaps + 1], _PIECES + 1)[1:-1]
        marks = marks.with_more(marked(np.tile(marks.lines[gaps], _PIECES - 1), places.ravel()))
    peaks = np.concatenate([_other_peaks(marks, line, own.places[line]) for line in range(len(lines))])
    peaks = peaks[(marks.logs[peaks] - members.logs[marks.lines[peaks]]).argsort()[-_ON_LINES:]]
    lines = marks.lines[peaks]
    return Peaks(moved(lines, marks.places[peaks]), axes[lines], marks.logs[peaks] - members.logs[lines])


def _other_peaks(marks: _Marks, line: int, own: float) -> Array:
    """The highest marks of a line that a valley parts from its member, or that lie far above it."""
    start, end = marks.lines.searchsorted([line, line + 1])
    logs, at = marks.logs[start:end], int(marks.places[start:end].searchsorted(own))
    lowest = np.concatenate([np.minimum.accumulate(logs[at::-1])[:0:-1], np.minimum.accumulate(logs[at:])])
    is_apart = (lowest < np.minimum(logs, logs[at]) - _VALLEY) | (logs > logs[at] + _HOPELESS / 2)
    is_peak = np.diff(logs, prepend=-np.inf) > 0
    is_peak &= np.diff(logs, append=-np.inf) <= 0
    peaks = np.flatnonzero(is_peak & is_apart)
    return np.asarray(start + peaks[logs[peaks].argsort()[-_PEAKS_OF_A_LINE:]])
