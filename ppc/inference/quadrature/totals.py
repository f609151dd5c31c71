"""Adds the cells up, and says how much of the error each is to blame for."""

import math
from collections.abc import Sequence

import numpy as np

from ppc.inference.quadrature.cells import Cells, Quantity, joined
from ppc.inference.quadrature.ridges import Ridges
from ppc.runtime.population import Array
from ppc.runtime.stages import Unsupported

FINEST = 1e-13  # radius of a cell
_NEGLIGIBLE = 1e-12
_FAINT, _NOTHING = 1e-100, 1e-200  # a cell's share of the mass
_ROUNDING = 1e-14
_CLEAR_OF_FAULTS = 1e-6  # the density beside a point that fails, as a share of the highest
_POLE = 1e-4
_WORK_PER_ENTRY = 100  # nominal nanoseconds


class Totals:
    """Arrays run over the current cells, and over the `quantities`, of which the first is the weight alone."""

    def __init__(self, batches: Sequence[Cells]) -> None:
        self.batches = batches
        self.quantities: dict[Quantity, int] = {}
        for batch in batches:
            for quantity in batch.quantities:
                self.quantities.setdefault(quantity, len(self.quantities))
        self.boxes = joined(batch.boxes.where(batch.is_current) for batch in batches)
        log_scales, headroom, doubts, has_faults = (
            np.concatenate([getattr(batch, name)[batch.is_current] for batch in batches])
            for name in ("log_scales", "headroom", "doubts", "has_faults")
        )
        moments, top = self._gathered("moments"), float(log_scales.max())
        self.work = _WORK_PER_ENTRY * moments.size * headroom.shape[1]
        self.has_mass = top > -math.inf
        self.log_evidence = top + math.log(np.exp(log_scales - top) @ moments[0, 0]) if self.has_mass else top
        heights = log_scales - np.log(self.boxes.radii).sum(axis=1)
        self.is_near_a_fault = bool((has_faults & (heights > heights.max() + math.log(_CLEAR_OF_FAULTS))).any())
        self.can_be_cut = self.boxes.radii > FINEST
        rise = headroom.sum(axis=1)
        floor = self.log_evidence + math.log(_NEGLIGIBLE)
        may_hide = (rise > 1) & (log_scales + rise > floor)
        peaks = may_hide[:, None] & (headroom >= 0.3 * headroom.max(axis=1, keepdims=True))
        ridges = Ridges(batches, self.boxes, log_scales, floor)
        self.work += ridges.work
        self.doubts = (doubts | peaks | ridges.doubts) & self.can_be_cut
        if self.has_mass:
            self._add_up(np.exp(log_scales - self.log_evidence), moments)

    def _gathered(self, name: str) -> Array:
        parts = []
        for batch in self.batches:
            given = getattr(batch, name)
            given = (given if given.ndim > 2 else given[None])[:, :, batch.is_current]
            parts.append(np.zeros((len(given), len(self.quantities), *given.shape[2:])))
            parts[-1][:, [self.quantities[quantity] for quantity in batch.quantities]] = given
        return np.concatenate(parts, axis=2)

    def _add_up(self, scales: Array, moments: Array) -> None:
        def scaled(values: Array) -> Array:
            return np.where(scales[:, None] > _NOTHING, values * scales[:, None], 0)

        moments, errors = scaled(moments[..., None])[..., 0], scaled(self._gathered("errors"))
        rims, origins = scaled(self._gathered("rims")), self._gathered("origins")[0]
        origins = np.where((scales > _NOTHING) & (moments[0] > 0), origins, 0)
        self.masses = moments[0].sum(axis=1)
        self.masses[0], masses = 1.0, np.maximum(self.masses, _NOTHING)
        centres = np.take_along_axis(origins, moments[0].argmax(axis=1)[:, None], axis=1)
        self.means = centres[:, 0] + (moments[1] + (origins - centres) * moments[0]).sum(axis=1) / masses
        centres = np.where(np.isfinite(self.means[:, None]), self.means[:, None], centres)
        moments, rims = _about(moments, origins - centres), np.abs(_about(rims, (origins - centres)[..., None]))
        errors = _about(errors, np.abs(origins - centres)[..., None])
        self.variances = np.maximum(moments[2].sum(axis=1), 0) / masses

        least = np.maximum(np.abs(centres[:, 0]) * 1e-6, _FAINT)  # rounding leaves a constant some spread
        deviations = np.fmax(_sizes(moments).sum(axis=1) / masses, least)
        absolute_rims = np.stack([rims[0], _sizes(rims), rims[2]]).sum(axis=2)
        exists = self._existence(moments, errors, absolute_rims, deviations)
        spreads = np.where(exists[2], np.maximum(np.sqrt(self.variances), least), deviations)
        units = np.stack([np.ones_like(masses), masses * spreads, 2 * masses * spreads**2])
        if (exists & (np.abs(moments[:, :, scales < _FAINT]).sum(axis=2) > 1e-6 * units)).any():
            raise Unsupported("a result's moments come from too far out in the tails")
        self.blame = np.where(exists[..., None, None], errors / units[..., None, None], 0).max(axis=(0, 1))
        self.errors = errors.sum(axis=(2, 3)) + rims[..., 0].sum(axis=2) + _ROUNDING * units
        self.error = float(np.where(exists, self.errors / units, 0).max())  # the worst, in units of its sd
        self.errors[1] /= masses
        self.means = np.where(exists[1] | np.isinf(self.means), self.means, math.nan)
        self.variances = np.where(exists[2], self.variances, math.inf)

    def _existence(self, moments: Array, errors: Array, rims: Array, deviations: Array) -> Array:
        """By order and quantity. A moment is lacking if its integrand does not fall at the rim, or has a pole."""
        units = deviations ** np.arange(3)[:, None]
        is_endless = (rims[..., 0] >= rims[..., 1]) & (rims[..., 0] > _NEGLIGIBLE * units)
        finest = (~self.can_be_cut).any(axis=1)
        heights = (moments[0][:, finest] / self.boxes.radii[finest].min(axis=1)).sum(axis=1)
        has_pole = errors[:, :, finest].sum(axis=(2, 3)) > _POLE * units * heights + _FAINT
        exists = np.isfinite(moments.sum(axis=2)) & ~is_endless & ~has_pole
        exists[0] = True
        exists[2] &= exists[1]
        return np.asarray(exists)


def _sizes(moments: Array) -> Array:
    """About the first moment of the absolute value, which must be finite for a mean to exist."""
    sizes = np.where(np.isfinite(moments[2]), np.sqrt(np.abs(moments[0] * moments[2])), np.abs(moments[1]))
    return np.asarray(sizes)


def _about(moments: Array, gaps: Array) -> Array:
    """Moments about points that lie `gaps` below their origins."""
    mass, first, second = moments
    return np.stack([mass, first + gaps * mass, second + gaps * (2 * first + gaps * mass)])
