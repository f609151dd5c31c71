"""Searches for modes that tempering starves or passes by.

A narrow one has little of the mass until the power is nearly 1.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.potential import DensityValues
from ppc.inference.student_mixture import Fit, mixture_of
from ppc.runtime.population import Array

MAX_DIMENSIONS = 40
_WORK_OF_SCREENING, _LEAST_SCREENED, _MOST_SCREENED = 2e7, 2_048, 16_384
_ODD_STARTS, _OTHER_STARTS, _CLIMBS, _FIRST_STEP = 32, 16, 22, 0.15
_MOST_MODES, _NUDGE, _SHARPEST = 4, 1e-9, 1e-10  # across a corner, a nudge shows a curvature of about its inverse
_LEAST_SHARE, _LEAST_PROPOSED = 0.005, 0.15

Measure = Callable[[Array], DensityValues]

_POINTS, _BEST, _ROUNDS, _WIDER = 128, 24, 40, 1.25  # of the cross-entropy method
_MARGIN, _FLAT = 2.0, 0.02  # in log density


class _Mode(NamedTuple):
    place: Array
    curvature: Array
    log_mass: float


def mixture_at_modes(here: DensityValues, density: LogDensity, generator: np.random.Generator) -> Fit | None:
    """A mixture with a part at each mode, if the population holds too little of one of them."""
    points, logs, measure = here.points, here.logs, density.at
    count = int(np.clip(_WORK_OF_SCREENING / density.potential.work, _LEAST_SCREENED, _MOST_SCREENED))
    starts = _screened(generator.standard_normal((len(points), count)), points, measure)
    modes = _modes(*_climbed(starts, measure), logs, measure)
    if len(modes) < 2:
        return None
    masses = np.array([each.log_mass for each in modes])
    shares = np.exp(masses - np.logaddexp.reduce(masses))
    owners = np.argmin([_distances(each, points) for each in modes], 0)
    held = np.bincount(owners, minlength=len(modes)) / len(owners)
    if not ((shares > _LEAST_SHARE) & (held < shares / 2)).any():
        return None
    covariances = [np.linalg.inv(each.curvature) for each in modes]
    return mixture_of([each.place for each in modes], covariances, np.maximum(shares, _LEAST_PROPOSED))


def _screened(starts: Array, points: Array, measure: Measure) -> Array:
    """Those whose slopes lead least toward the population, and a few others."""
    slopes, gaps = measure(starts).gradients, points.mean(1, keepdims=True) - starts
    expected = np.linalg.pinv(np.atleast_2d(np.cov(points)), hermitian=True) @ gaps
    cosines = (slopes * expected).sum(0) / np.sqrt((slopes * slopes).sum(0) * (expected * expected).sum(0))
    return np.hstack([starts[:, cosines.argsort()[:_ODD_STARTS]], starts[:, :_OTHER_STARTS]])


def _climbed(points: Array, measure: Measure) -> tuple[Array, Array]:
    """Each coordinate's step grows while its slope keeps its sign, so no scale need be known."""
    steps, earlier = np.full(points.shape, _FIRST_STEP), np.zeros(points.shape)
    best, best_logs = points, np.full(points.shape[1], -np.inf)
    for _ in range(_CLIMBS):
        values = measure(points)
        best, best_logs = np.where(values.logs > best_logs, points, best), np.maximum(values.logs, best_logs)
        signs = np.sign(values.gradients)
        steps *= np.where(signs * earlier < 0, 0.45, 1.2)
        earlier = np.where(signs * earlier < 0, 0.0, signs)
        points = points + steps * signs
    return best, best_logs


def _modes(ends: Array, end_logs: Array, logs: Array, measure: Measure) -> list[_Mode]:
    """Normal approximations at the highest ends of the climbs that lie apart, and about as high as the population."""
    size, modes = len(ends), list[_Mode]()
    is_open = end_logs > np.median(logs) - 2 * size
    for _ in range(_MOST_MODES):
        if not is_open.any():
            break
        at = int(np.where(is_open, end_logs, -np.inf).argmax())
        is_open[at], start = False, ends[:, at, None]
        slopes = measure(start + _NUDGE * np.eye(size, size + 1)).gradients
        change = (slopes[:, -1:] - slopes[:, :-1]) / _NUDGE
        with suppress(np.linalg.LinAlgError):
            root = np.linalg.cholesky(curvature := (change + change.T) / 2)
            shift = np.linalg.solve(curvature, slopes[:, -1:])
            top, gain = float(measure(start + shift).logs[0]), 0.5 * float((shift * slopes[:, -1:]).sum())
            if not abs(top - end_logs[at] - gain) < 1 + 0.2 * gain or curvature.max() * _NUDGE**2 > _SHARPEST:
                continue  # it has a corner, or is far from normal
            mode = _Mode(start + shift, curvature, top - float(np.log(root.diagonal()).sum()))
            is_open &= _distances(mode, ends) > 6 * size + 20
            if all(_distances(each, mode.place)[0] > 2 * size + 16 for each in modes):
                modes.append(mode)
    return modes


def _distances(mode: _Mode, points: Array) -> Array:
    gaps = points - mode.place
    return np.asarray(np.einsum("dn,dn->n", gaps, mode.curvature @ gaps))


def log_mass_above(
    points: Array, logs: Array, log_density: Callable[[Array], Array], generator: np.random.Generator
) -> float:
    """About the log of the density's integral, against (2 pi)^(-d/2), over where it is well above all of `logs`.

    A normal distribution closes in on the top by the cross-entropy method, and each round is an importance sample.
    Those seldom come out far too high, and the highest is passed over.
    """
    level, masses = logs.max() + _MARGIN, [-np.inf] * 2
    for _ in range(_ROUNDS):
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
