"""The shape of each number's posterior, and its likeness in block characters."""

from functools import cached_property

import numpy as np

from ppc.grammar.errors import Error
from ppc.grammar.escaping import escaped
from ppc.runtime.population import Array
from ppc.runtime.results.draws import Draws, as_floats
from ppc.runtime.results.posterior import Estimate, Posterior

_HEIGHTS, _WIDTHS, _CELLS = " ▁▂▃▄▅▆▇█", " ▏▎▍▌▋▊▉", 12
_MAX_DRAWN = 2**22


class Sketches:
    """A value that has no sketch of its own takes joint draws, if those are cheap or it `may_rerun`."""

    def __init__(self, posterior: Posterior, *, may_rerun: bool) -> None:
        self._posterior, self._may_rerun = posterior, may_rerun

    def points(self, name: str) -> Array:
        """Finite and equally likely, in order. There are none if they cannot be had."""
        if sketch := self._posterior.values[name].sketch:
            points = sketch()
        else:
            points = np.sort(as_floats(self._draws[name])) if self._draws else np.zeros(0)
        return np.asarray(points[np.isfinite(points)])

    @cached_property
    def _draws(self) -> Draws | None:
        if not self._may_rerun and self._posterior.method != "quadrature":
            return None
        most = 2**15 if self._may_rerun else 2**12
        try:
            return self._posterior.draws(max(1, min(most, _MAX_DRAWN // len(self._posterior.values))))
        except Error:
            return None


def caption(name: str, estimate: Estimate) -> str:
    return escaped(name) + (f" (present {estimate.present:.1%})" if estimate.present < 1 else "")


def bulk(points: Array) -> tuple[float, float]:
    """The range worth showing: heavy tails are cut short."""
    least, low, high, most = np.quantile(points, [0.001, 0.05, 0.95, 0.999], method="nearest").tolist()
    reach = 0.6 * (high - low) or np.inf
    return max(least, low - reach), min(most, high + reach)


def histogram(points: Array) -> str:
    low, high = bulk(points) if len(points) else (0, 0)
    if not 0 < high - low < np.inf:
        return ""
    offsets = points[(low <= points) & (points <= high)] - low
    is_whole = (offsets == offsets.round()).all()  # then each cell takes equally many integers
    width = np.ceil((high - low + 1) / _CELLS) if is_whole else (high - low) / _CELLS
    counts = np.bincount(np.minimum(offsets / width, _CELLS - 1).astype(np.intp))
    return "".join(_HEIGHTS[height] for height in np.ceil(8 * counts / counts.max()).astype(int)).ljust(_CELLS)


def bar(chance: float) -> str:
    full, eighths = divmod(round(8 * _CELLS * chance), 8)
    return ("█" * full + _WIDTHS[eighths]).rstrip().ljust(_CELLS)
