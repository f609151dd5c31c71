"""What the groups of a run say when they are Markov chains: whether they agree, and steadier standard errors."""

import numpy as np

from ppc.runtime.population import Array

CHAINS = 4  # in a file of draws; each is a quarter of the groups, one after another
_FEWEST_TO_MODERATE = 20  # values
_GRID, _EM_STEPS = 96, 60


def split_rhat(residuals: Array, masses: Array, variances: Array) -> Array:
    """R-hat (Gelman and Rubin, 1992) among the halves of the chains, for each row. It is NaN if a row never varies.

    A group's residual is its share of the row's mass, times the distance of its own mean from the row's.
    """

    def by_half(table: Array) -> Array:
        return np.asarray(table.reshape(len(table), 2 * CHAINS, -1).sum(axis=2))

    shares = by_half(masses) / masses.sum(axis=1, keepdims=True)
    between = np.where(shares > 0, by_half(residuals) ** 2 / shares, 0).sum(axis=1)
    within = np.maximum(variances - between, 0)
    unbiased = between / (1 - (shares**2).sum(axis=1))
    return np.where(variances > 0, np.sqrt(1 + unbiased / within), np.nan)


def moderated(ess: Array, freedom: float) -> Array:
    """Effective sizes, less the luck of having been measured on few groups, which makes the least of many too low.

    This is empirical Bayes with a nonparametric prior (Kiefer and Wolfowitz, 1956), so a value moves only toward others
    from which chance could have parted it. Each measured 1 / ess is the true one times a chi-squared over `freedom`.
    """
    if len(ess) < _FEWEST_TO_MODERATE or freedom < _FEWEST_TO_MODERATE:
        return ess
    logs = -np.log(ess)
    grid = np.unique(np.quantile(logs, np.linspace(0, 1, _GRID), method="nearest"))
    grid = np.union1d(grid, np.linspace(logs.min(), logs.max(), _GRID))
    counts = np.bincount(grid.searchsorted(logs), minlength=len(grid))
    gaps = np.minimum(grid[:, None] - grid, 50)  # measured against true
    likelihoods = np.exp(freedom / 2 * (1 + gaps - np.exp(gaps)))
    prior = counts / counts.sum()
    for _ in range(_EM_STEPS):
        posteriors = likelihoods * prior + 1e-300
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        prior = counts @ posteriors / counts.sum()
    shifts = np.log(posteriors @ np.exp(grid)) - grid
    return np.asarray(np.exp(-logs - np.interp(logs, grid, shifts)))
