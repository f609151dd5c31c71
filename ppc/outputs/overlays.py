"""Panels that lay replicates over the data. Each takes the values, and the replicates with a row for each draw."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppc.runtime.population import Array
from ppc.runtime.results.posterior import LEVELS

INK = "#2b6a9e"
_MAX_COUNTED, _CURVES, _MAX_POINTS = 30, 40, 400  # distinct values; replicates; observations in a panel
_HUGE = 1e300  # axes overflow beyond


def spread(values: Array, replicates: Array, labels: Sequence[str], axes: Axes) -> None:
    """How the data are distributed, against whole replicates of them."""
    low, high = min(values.min(), replicates.min()), max(values.max(), replicates.max())
    if labels or (replicates.dtype.kind == "i" and high - low < _MAX_COUNTED):
        outcomes = np.arange(min(len(labels), _MAX_COUNTED)) if labels else np.arange(low, high + 1)
        counts = np.column_stack([(replicates == outcome).sum(axis=1) for outcome in outcomes])
        _intervals(outcomes, np.array([(values == outcome).sum() for outcome in outcomes]), counts, axes)
        if labels:
            axes.set_xticks(outcomes, labels[: len(outcomes)], rotation=90 * (len(outcomes) > 5))
        axes.set_ylabel("count", fontsize=8, color="dimgray")
        return
    shown = _evenly(len(values), _MAX_POINTS)
    shares = np.concatenate([[0], (shown + 1) / len(values)])
    for row, colour, opacity in [*((row, INK, 0.15) for row in replicates[:_CURVES]), (values, "black", 1)]:
        points = np.sort(row.clip(-_HUGE, _HUGE))[[0, *shown]]
        axes.step(points, shares, where="post", color=colour, alpha=opacity, linewidth=1.3)
    axes.set_xlim(*_reach(values, replicates[:_CURVES]))
    axes.set_ylabel("share at or below", fontsize=8, color="dimgray")
    axes.set_xlabel("black: the data; blue: replicates", fontsize=8, color="dimgray")


def each(values: Array, replicates: Array, axes: Axes) -> None:
    """In the order of the observations. Of very many, an even choice."""
    shown = _evenly(len(values), _MAX_POINTS)
    _intervals(shown, values[shown], replicates[:, shown], axes)


def _evenly(size: int, most: int) -> Array:
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


def _reach(values: Array, replicates: Array) -> tuple[float, float]:
    """All the data, and the replicates without their far tails."""
    least, low, high, most = np.nanquantile(replicates.clip(-_HUGE, _HUGE), [0.001, 0.05, 0.95, 0.999])
    low, high = max(least, 2 * low - high), min(most, 2 * high - low)
    low, high = min(low, values.min()), max(high, values.max())
    margin = 0.03 * (high - low) or 1
    return low - margin, high + margin


def _intervals(places: Array, values: Array, replicates: Array, axes: Axes) -> None:
    low, middle, high = np.quantile(replicates.clip(-_HUGE, _HUGE), LEVELS, axis=0, method="nearest")
    width = float(np.clip(120 / len(places), 0.6, 8))
    axes.vlines(places, low, high, color=INK, alpha=0.35, linewidth=width)
    axes.plot(places, middle, "_", color=INK, markersize=width)
    axes.plot(places, values, "o", color="black", markersize=min(4, 1 + width))
    axes.set_xlim(places[0] - 0.6, places[-1] + 0.6)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.set_xlabel("black: the data; blue: median and 90% of replicates", fontsize=8, color="dimgray")
