"""Searches for modes that a population starves or passes by.

In tempering, a narrow one has little of the mass until the power is nearly 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppc.inference.hmc import lbfgs, starts
from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.native import DensityValues
from ppc.inference.hmc.newton import Climbers
from ppc.inference.hmc.smooth import MAX_SEARCHED
from ppc.inference.student_mixture import Fit, mixture_of
from ppc.runtime.population import Array

LEAST_SHARE = 0.005  # of the posterior, for a mode to matter
_WORK_OF_SCREENING, _LEAST_SCREENED, _MOST_SCREENED = 1e7, 2_048, 8_192
_WORK_OF_LINES = 1e9
_MEMBERS, _STEPS, _ROUNDS = 8, 30, 6
_CLIMBS, _HOPELESS, _APART = 64, 15.0, 3.0  # the second is in log density, and the last in conditional sds
_MOST_UNKNOWN = 0.05
_LEAST_SLOPE = 0.1  # as a share of the mean slope on the way
_FAR_ABOVE, _LOWEST_RISE = 5.0, -3.0  # in log density
_MOST_MODES, _TRIAL_DRAWS, _LEAST_PROPOSED = 24, 16, 0.3  # the last is of an equal share

_POINTS, _BEST, _ROUNDS_OF_CLOSING_IN, _WIDER = 128, 24, 40, 1.25  # of the cross-entropy method
_MARGIN, _FLAT = 2.0, 0.02  # in log density


@dataclass
class Mode:
    """A normal approximation, by Laplace's method. `visits` counts the climbs that led to it."""

    place: Array
    curvature: Array
    top: float
    visits: int = 1

    @property
    def log_mass(self) -> float:
        return self.top - 0.5 * float(np.linalg.slogdet(self.curvature)[1])

    @property
    def reach(self) -> float:
        """About the effective samples of it that one draw from the prior gives."""
        log_likelihood = self.top + 0.5 * float((self.place * self.place).sum())
        return float(np.exp(min(self.log_mass - log_likelihood + 0.5 * len(self.place) * np.log(2), 0.0)))

    def distances(self, points: Array) -> Array:
        gaps = points - self.place
        return np.asarray(np.einsum("dn,dn->n", gaps, self.curvature @ gaps))

    def holds(self, points: Array) -> Array:
        return self.distances(points) < 2 * len(points) + 16


class Modes(NamedTuple):
    """Several modes that matter, as a mixture to propose from."""

    mixture: Fit
    is_lacking: bool  # the population holds too little of one
    may_have_more: bool


def separate_modes(here: DensityValues, density: LogDensity, generator: np.random.Generator) -> Modes | None:
    modes, may_have_more = list[Mode](), False
    if (tops := _separate_tops(here, density, generator)).size:
        _climb(tops, modes, float(np.median(here.logs)), density, generator)
    if len(here.points) <= MAX_SEARCHED:
        modes, may_have_more = search(here, density, generator, modes)
    rest = _unexplained(here, modes)
    parts = [*modes, *rest]
    if len(parts) < 2:
        return None
    shares = _shares(parts)
    owners = np.argmax([each.top - 0.5 * each.distances(here.points) for each in parts], 0)
    held = np.bincount(owners, minlength=len(parts)) / len(owners)
    matters = shares[: len(modes)] > LEAST_SHARE
    is_lacking = bool((matters & (held < shares / 2)[: len(modes)]).any())
    if not is_lacking and matters.sum() < 2:
        return None
    kept = np.flatnonzero((shares > LEAST_SHARE / 10) | (held > LEAST_SHARE))
    covariances = [_inverse(parts[at].curvature) for at in kept]
    proposed = np.maximum(shares[kept], _LEAST_PROPOSED / len(kept))
    return Modes(mixture_of([parts[at].place for at in kept], covariances, proposed), is_lacking, may_have_more)


def _separate_tops(here: DensityValues, density: LogDensity, generator: np.random.Generator) -> Array:
    """The high tops that climbs from members and from the prior reach, if there are several."""
    members = here.points[:, generator.integers(len(here.logs), size=_MEMBERS // 2)]
    places = np.hstack([members, density.prior_draws(_CLIMBS - _MEMBERS // 2, generator)])
    variances = 1 / np.maximum(np.median(here.gradients**2, 1, keepdims=True) / 0.455, 1e-12)
    ends, is_at_a_top = lbfgs.climbed(places, variances, density.at)
    kept, sds = list[int](), np.sqrt(variances)
    for at in np.argsort(-ends.logs).tolist():
        is_apart = not kept or (np.abs(ends.points[:, kept] - ends.points[:, at, None]) / sds).max(0).min() > _APART
        if is_at_a_top[at] and is_apart and ends.logs[at] > ends.logs.max() - _HOPELESS:
            kept.append(at)
    return ends.points[:, kept[:_MOST_MODES] if len(kept) > 1 else []]


def search(
    here: DensityValues, density: LogDensity, generator: np.random.Generator, known: Sequence[Mode] = ()
) -> tuple[list[Mode], bool]:
    """The modes with the most mass, and whether more may matter.

    The share of those that were met only once stands for the share of those that were not met (Good, 1953).
    """
    work, modes = density.potential.work, list(known)
    screened = int(np.clip(_WORK_OF_SCREENING / work, _LEAST_SCREENED, _MOST_SCREENED))
    best: Mode | None = None
    for _ in range(_ROUNDS):
        places = [
            here.points[:, generator.integers(len(here.logs), size=_MEMBERS)],
            starts.from_the_prior(screened, here.points, density.at, generator),
            starts.on_lines(int(_WORK_OF_LINES / work), _with_tops(here, modes, density), density.at, generator).points,
        ]
        found = density.at(np.hstack(places))
        is_odd = _leads_elsewhere(found, here.at(np.argmax(here.logs, keepdims=True)))
        is_odd[len(is_odd) - places[-1].shape[1] :] = True  # a valley parts these from a member
        if not modes and not is_odd.any():
            return [], False
        is_odd[: _MEMBERS // 2] = True  # these find the population's own mode
        highest = _climb(
            found.points[:, is_odd | (len(modes) > 1)], modes, float(np.median(here.logs)), density, generator
        )
        if highest.logs[0] > max([here.logs.max() + len(here.points), *(mode.top for mode in modes)]) + _FAR_ABOVE:
            modes += _smoothed(highest, density, generator)
        modes.sort(key=lambda mode: -mode.log_mass)
        shares = _shares(modes)
        met_once = sum(share for mode, share in zip(modes[1:], shares[1:], strict=True) if mode.visits == 1)
        unknown = max(met_once, shares[_MOST_MODES:].sum())
        has_a_new_best = bool(modes) and modes[0] is not best and not modes[0].holds(here.points).any()
        best = modes[0] if modes else None
        if not has_a_new_best and (unknown < LEAST_SHARE or unknown > met_once):
            break
    return modes[:_MOST_MODES], bool(unknown > _MOST_UNKNOWN)


def _with_tops(here: DensityValues, modes: Sequence[Mode], density: LogDensity) -> DensityValues:
    """As many of the best modes' tops as members, since one mode may lie along a line from another."""
    if not modes:
        return here
    tops = np.hstack([mode.place for mode in modes[: _MEMBERS // 2]])
    return density.at(np.hstack([here.points[:, : tops.shape[1]], tops]))


def axis_of_a_lost_peak(here: DensityValues, density: LogDensity, generator: np.random.Generator) -> int | None:
    """A coordinate along which the density rises again, about as high, past where any member lies."""
    peaks = starts.on_lines(int(_WORK_OF_LINES / density.potential.work), here, density.at, generator)
    places, members = peaks.points[peaks.axes, np.arange(len(peaks.axes))], here.points[peaks.axes]
    is_beyond = np.abs(places - np.clip(places, members.min(1), members.max(1))) > members.std(1)
    lost = peaks.axes[is_beyond & (peaks.rises > _LOWEST_RISE)]
    return int(lost[-1]) if len(lost) else None


def _leads_elsewhere(found: DensityValues, best: DensityValues) -> Array:
    """Whether each point is well above the best member, or its slope toward it is far less than concavity asks."""
    rises, slopes = best.logs - found.logs, (found.gradients * (best.points - found.points)).sum(0)
    is_above = rises < -len(best.points) - _FAR_ABOVE
    return np.asarray((found.logs > -np.inf) & (is_above | (slopes < np.minimum(_LEAST_SLOPE * rises, rises) - 1)))


def _climb(
    places: Array, modes: list[Mode], level: float, density: LogDensity, generator: np.random.Generator
) -> Climbers:
    """Add the tops that are new, and about as high as the population's `level`. It gives the one that got highest."""
    climbers = highest = Climbers.at(places)
    for _ in range(_STEPS):
        climbers = climbers.stepped(density.at)
        if climbers.logs.max() >= highest.logs.max():
            highest = climbers.where(np.argmax(climbers.logs, keepdims=True))
        is_going = ~climbers.has_ended
        is_new = climbers.is_at_a_top & (climbers.logs > level - 2 * len(places) - 10)
        for mode in modes:
            is_there = _arrivals(mode, climbers) & (is_going | is_new)
            mode.visits += int(is_there.sum())
            is_going, is_new = is_going & ~is_there, is_new & ~is_there
        while is_new.any():
            at = int(np.where(is_new, climbers.logs, -np.inf).argmax())
            mode = Mode(climbers.points[:, at, None], climbers.curvatures[at], float(climbers.logs[at]))
            is_there = _arrivals(mode, climbers) & (is_going | is_new)
            mode.visits, is_going, is_new = int(is_there.sum()), is_going & ~is_there, is_new & ~is_there
            is_new[at] = False
            if _is_roughly_normal(mode, density, generator):
                modes.append(mode)
        if not is_going.any():
            break
        climbers = climbers.where(is_going)
    return highest


def _smoothed(climber: Climbers, density: LogDensity, generator: np.random.Generator) -> list[Mode]:
    """For a top with a corner: Newton steps on the mean gradient under a normal fit (Opper and Archambeau, 2009)."""
    place, root, size = climber.points, np.diag(climber.sds[:, 0]), len(climber.points)
    for _ in range(_STEPS):
        half = generator.standard_normal((size, 4 * size + _TRIAL_DRAWS))
        noise = np.hstack([half, -half])
        found = density.at(place + root @ noise)
        ratios, slopes = found.logs + 0.5 * (noise * noise).sum(0), root.T @ found.gradients
        fitted = place, root
        changes = np.linalg.lstsq(noise.T, -slopes.T, rcond=None)[0]
        values, axes = np.linalg.eigh(0.5 * (changes + changes.T))
        narrowing = axes * np.clip(values, 0.25, 1e4) ** -0.25  # half of the way, in logs
        step = narrowing @ narrowing.T @ slopes.mean(1, keepdims=True)
        place, root = place + root @ step / max(1, np.abs(step).max() / 3), root @ narrowing
    if not np.quantile(ratios, 0.75) - np.quantile(ratios, 0.25) < size + 2:
        return []
    top = float(np.logaddexp.reduce(ratios) - np.log(len(ratios)))
    return [Mode(fitted[0], _inverse(fitted[1] @ fitted[1].T), top)]


def _arrivals(mode: Mode, climbers: Climbers) -> Array:
    """One that is higher than the mode is on its way to another."""
    return np.asarray(mode.holds(climbers.points) & (climbers.logs < mode.top + 1))


def _is_roughly_normal(mode: Mode, density: LogDensity, generator: np.random.Generator) -> bool:
    """At a corner or in the neck of a funnel, the density falls far faster than its curvature says."""
    try:
        root = np.linalg.cholesky(_inverse(mode.curvature))
    except np.linalg.LinAlgError:
        return False
    noise = generator.standard_normal((len(root), _TRIAL_DRAWS))
    falls = mode.top - density.at(mode.place + root @ noise).logs
    return bool(np.median(falls) < 2 * len(root) + 1)


def _unexplained(here: DensityValues, modes: list[Mode]) -> list[Mode]:
    """The members that lie at none of the modes, as on a plateau, if they are enough to show their shape."""
    is_left = ~np.any([np.zeros(len(here.logs), bool), *(mode.holds(here.points) for mode in modes)], 0)
    points = here.points[:, is_left]
    if points.shape[1] < max(len(here.logs) / 4, 4 * len(points)) or not np.ptp(points, axis=1).all():
        return []
    covariance = np.atleast_2d(np.cov(points))
    rest = Mode(points.mean(1, keepdims=True), _inverse(covariance + 1e-6 * np.diag(covariance.diagonal())), 0.0)
    rest.top = float(np.median(here.logs[is_left] + 0.5 * rest.distances(points)))
    return [rest]


def _shares(modes: list[Mode]) -> Array:
    masses = np.array([mode.log_mass for mode in modes])
    return np.asarray(np.exp(masses - np.logaddexp.reduce(masses)))


def _inverse(matrix: Array) -> Array:
    """Of a positive definite one, whose rows may differ widely in scale."""
    scales = np.outer(*[matrix.diagonal() ** -0.5] * 2)
    inverse = np.linalg.inv(matrix * scales) * scales
    return np.asarray(0.5 * (inverse + inverse.T))


def log_mass_above(
    points: Array, logs: Array, log_density: Callable[[Array], Array], generator: np.random.Generator
) -> float:
    """About the log of the density's integral, against (2 pi)^(-d/2), over where it is well above all of `logs`.

    A normal distribution closes in on the top by the cross-entropy method, and each round is an importance sample.
    Those seldom come out far too high, and the highest is passed over.
    """
    level, masses = logs.max() + _MARGIN, [-np.inf] * 2
    for _ in range(_ROUNDS_OF_CLOSING_IN):
        order = logs.argsort()[-_BEST:]
        if not np.ptp(logs[order]) > _FLAT:
            break
        centre, spread = points[:, order].mean(1, keepdims=True), _WIDER * points[:, order].std(1, keepdims=True)
        noise = generator.standard_normal((len(points), _POINTS))
        points = centre + spread * noise
        logs = log_density(points)
        weights = logs + 0.5 * (noise * noise).sum(0) + np.log(spread).sum() - np.log(_POINTS)
        masses.append(np.logaddexp.reduce(weights[logs > level]))
    return float(sorted(masses)[-2])
