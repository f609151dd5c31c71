"""Partial non-centring, by Kleppe's dynamic rescaling (2019).

What the data say of a draw is taken as a normal likelihood. A coordinate is then the draw less its conditional mean,
over its conditional sd. With no data that is the non-centred form, and with much it is the centred one.
"""

import math
from typing import NamedTuple

import numpy as np

from ppc.runtime.ops import Num
from ppc.runtime.population import Array

_NOTABLE_CURVATURE = 1.6  # as a factor from 1, beyond which a coordinate is rescaled
_LUCK = 8.0  # about three standard errors of a log curvature, times the root of the draws
_MOST_FROM_ONE = 1.5  # of a curvature, from any one draw, for each draw that there is
_MEDIAN_SQUARE = 0.455  # of a standard normal number
_LEAST_INFORMATION = 0.1  # as a share of the prior's precision


def standard_of(coordinate: Num, centre: Num, spread: Num, precision: Num, potential: Num, shrinkage: Num) -> Num:
    """The draw less its prior's centre, over its prior's spread. `shrinkage` is its conditional sd over that spread."""
    return shrinkage * (coordinate + shrinkage * spread * (potential - precision * centre))


class Priors(NamedTuple):
    """The centre and the spread of each coordinate's prior, at each of some points."""

    centres: Array
    spreads: Array


class Rescaling(NamedTuple):
    """For each coordinate, a likelihood in information form: its precision, and that times its mean."""

    precisions: Array
    potentials: Array

    @staticmethod
    def none(dimensions: int) -> "Rescaling":
        return Rescaling(np.zeros(dimensions), np.zeros(dimensions))

    def refitted(self, points: Array, priors: Priors, curvatures: Array, is_due: Array) -> "Rescaling":
        """So that the coordinates that are due have a curvature of 1, and a mean of 0."""
        variances = np.exp(2 * np.log(priors.spreads).mean(1))
        information = curvatures * (1 + self.precisions * variances) - 1
        precisions = np.where(information > _LEAST_INFORMATION, information / variances, 0.0)
        unshifted = Rescaling(precisions, np.zeros_like(precisions))
        slopes = unshifted._shrinkages(priors) * priors.spreads
        potentials = unshifted.converted(points, priors, self).mean(1) / slopes.mean(1)
        is_changed = is_due & np.isfinite(precisions + potentials)
        return Rescaling(
            np.where(is_changed, precisions, self.precisions),
            np.where(is_changed, np.where(precisions > 0, potentials, 0.0), self.potentials),
        )

    def converted(self, points: Array, priors: Priors, old: "Rescaling") -> Array:
        """The same draws, from the old coordinates to these."""
        is_changed = (self.precisions != old.precisions) | (self.potentials != old.potentials)
        gaps = old._standards(points, priors) - self._standards(0.0, priors)
        return np.where(is_changed[:, None], gaps / self._shrinkages(priors), points)

    def _shrinkages(self, priors: Priors) -> Array:
        return np.asarray(1 / np.sqrt(1 + self.precisions[:, None] * priors.spreads**2))

    def _standards(self, points: Array | float, priors: Priors) -> Array:
        likelihood = self.precisions[:, None], self.potentials[:, None]
        return np.asarray(standard_of(points, *priors, *likelihood, self._shrinkages(priors)))


def curvatures_of(gradients: Array, is_chained: Array) -> Array:
    """Down a chain, a few steep draws show that errors grow. Elsewhere they would only mislead."""
    squares = gradients * gradients
    means = np.minimum(squares, _MOST_FROM_ONE * squares.shape[1]).mean(1)
    medians = np.sort(squares)[:, squares.shape[1] // 2]
    return np.asarray(np.where(is_chained, means, medians / _MEDIAN_SQUARE))


def are_notable(curvatures: Array, draws: int, rescaling: Rescaling) -> Array:
    limit = max(_NOTABLE_CURVATURE, math.exp(_LUCK / math.sqrt(draws)))
    return np.asarray((curvatures > limit) | ((curvatures < 1 / limit) & (rescaling.precisions > 0)))
