"""The support module, loaded: what kernels link against, and native passes over a batch's weights."""

import ctypes

import numpy as np

from ppc.compiler.native import jit
from ppc.compiler.native.support import BLOCK, support_module
from ppc.runtime.inference.sums import Sums
from ppc.runtime.once import once
from ppc.runtime.population import Array, Indices

CALLED_BY_KERNELS = ("fill_uniform", "fill_normal", "resample", "gather")


class Services(Sums):
    def __init__(self, processor: jit.Processor) -> None:
        self._library = library = jit.Library(support_module(processor.lanes), {}, processor)
        self._stride = BLOCK * processor.lanes
        word, real = ctypes.c_int64, ctypes.c_double
        self.symbols = {name: library.address(name) for name in CALLED_BY_KERNELS}
        self._normalise = ctypes.CFUNCTYPE(real, word, word)(library.address("normalise"))
        self._moments = ctypes.CFUNCTYPE(word, *[word] * 8)(library.address("moments"))
        self._squares = ctypes.CFUNCTYPE(real, word, word)(library.address("squares"))
        self._crossings = ctypes.CFUNCTYPE(word, *[word] * 5)(library.address("crossings"))

    def normalise(self, log_weights: Array, size: int) -> float:
        """Make the first `size` into weights whose largest is 1, and return the log of the factor taken out."""
        log_weights[size:] = -np.inf
        return float(self._normalise(log_weights.ctypes.data, size))

    def moments(self, weights: Array, block: Array, centres: Array, starts: Indices) -> tuple[Array, Array]:
        sums = np.empty((len(block), len(starts))), np.empty(len(block))
        arrays = [weights, np.ascontiguousarray(block, float), centres, np.concatenate([starts, [len(weights)]]), *sums]
        self._moments(*[each.ctypes.data for each in arrays], len(starts), len(block))
        return sums

    def squares(self, weights: Array) -> float:
        whole = len(weights) - len(weights) % self._stride
        rest = weights[whole:]
        return float((self._squares(weights.ctypes.data, whole) if whole else 0) + rest @ rest)

    def crossings(self, weights: Array, levels: Array) -> Indices:
        found = np.empty(len(levels), np.intp)
        self._crossings(weights.ctypes.data, levels.ctypes.data, found.ctypes.data, len(weights), len(levels))
        return found


@once
def services(processor: jit.Processor) -> Services:
    return Services(processor)
