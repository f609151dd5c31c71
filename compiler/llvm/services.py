"""The support module, loaded: what kernels link against, and native passes over a batch's weights."""

import ctypes
from collections.abc import Callable

import numpy as np

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.support import resampling_module, support_module
from ppc.runtime.engine import Sums
from ppc.runtime.host import once
from ppc.runtime.population import Array, Indices

CALLED_BY_KERNELS = ("fill_words", "fill_uniform", "fill_normal")


class Services(Sums):
    def __init__(self, processor: jit.Processor) -> None:
        self.library = library = jit.Library(support_module(processor.lanes), {}, processor)
        word, real = ctypes.c_int64, ctypes.c_double
        self.symbols = {name: library.address(name) for name in CALLED_BY_KERNELS}
        self._normalise = ctypes.CFUNCTYPE(real, word, word)(library.address("normalise"))
        self._moments = ctypes.CFUNCTYPE(word, *[word] * 9)(library.address("moments"))
        self._masses = ctypes.CFUNCTYPE(real, *[word] * 4)(library.address("masses"))
        self._counts = ctypes.CFUNCTYPE(word, *[word] * 8)(library.address("counts"))
        self._crossings = ctypes.CFUNCTYPE(word, *[word] * 4, real, real)(library.address("crossings"))

    def normalise(self, log_weights: Array, size: int) -> float:
        """Make the first `size` into weights whose largest is 1, and return the log of the factor taken out."""
        log_weights[size:] = -np.inf
        return float(self._normalise(log_weights.ctypes.data, size))

    def moments(self, weights: Array, block: Array, centres: Array, starts: Indices) -> tuple[Array, Array]:
        sums = np.empty((len(block), len(starts))), np.empty(len(block))
        _over_rows(self._moments, weights, block, centres, starts, *sums)
        return sums

    def masses(self, weights: Array, starts: Indices) -> tuple[Array, float]:
        masses, edges = np.empty(len(starts)), np.concatenate([starts, [len(weights)]])
        return masses, self._masses(weights.ctypes.data, edges.ctypes.data, masses.ctypes.data, len(starts))

    def counts(self, weights: Array, block: Array, shifts: Array, starts: Indices, cells: int) -> Array:
        table = np.zeros((cells, len(starts)))
        _over_rows(self._counts, weights, block, shifts, starts, table)
        return table

    def crossings(self, weights: Array, count: int, step: float, jitter: float) -> Indices:
        found = np.zeros(count + 1, np.intp)
        self._crossings(weights.ctypes.data, found.ctypes.data, len(weights), count, 1 / step, 1 - jitter)
        return found[:count]


def _over_rows(
    function: Callable[..., object], weights: Array, block: Array, by_row: Array, starts: Indices, *results: Array
) -> None:
    if block.dtype != float or block.strides[1] != block.itemsize:
        block = np.ascontiguousarray(block, float)
    arrays = [weights, block, np.asarray(by_row, float), np.concatenate([starts, [len(weights)]]), *results]
    function(*[each.ctypes.data for each in arrays], len(starts), len(block), block.strides[0] // block.itemsize)


@once
def resampling(processor: jit.Processor) -> jit.Library:
    symbols = {"normalise": services(processor).library.address("normalise")}
    return jit.Library(resampling_module(processor.lanes), symbols, processor)


def symbols_for(text: str, processor: jit.Processor) -> dict[str, int]:
    """The addresses of the services that a module calls."""
    found = {name: resampling(processor).address(name) for name in ("resample", "gather") if f'@"{name}"' in text}
    return found | {name: services(processor).symbols[name] for name in CALLED_BY_KERNELS if f'@"{name}"' in text}


@once
def services(processor: jit.Processor) -> Services:
    return Services(processor)
