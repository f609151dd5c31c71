"""A search for a mode so narrow that tempering passed it by, though it holds much of the posterior."""

from collections.abc import Callable

import numpy as np

from ppc.runtime.population import Array

MAX_DIMENSIONS = 40
_POINTS, _BEST, _ROUNDS, _WIDER = 128, 24, 40, 1.25
_MARGIN, _FLAT = 2.0, 0.02  # in log density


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
