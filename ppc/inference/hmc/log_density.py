"""A potential as one population meets it: in its own coordinates, on several threads, and with the work counted."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from ppc.inference.hmc.leapfrog import Value
from ppc.inference.hmc.native import DensityValues, Setting
from ppc.inference.hmc.potential import Potential
from ppc.inference.hmc.rescaling import Rescaling
from ppc.runtime.population import Array

_WORK_PER_CALL = 50_000
_WORK_WORTH_A_THREAD = 300_000
_BRIEF_WORK = 1e8  # which the main thread can join in, and still soon hear Ctrl-C


class LogDensity:
    def __init__(self, potential: Potential, threads: int) -> None:
        self.potential, self.work = potential, 0.0
        self.rescaling = Rescaling.none(potential.dimensions)
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)  # whose threads end when it is freed

    def at(self, points: Array, power: float = 1.0) -> DensityValues:
        given, size = self.padded(points), points.shape[1]
        values = np.empty((Value.GRADIENT + len(points), given.shape[1]))

        def measure(columns: slice, stop: ctypes.c_int64) -> None:
            self.potential.native.measure(given, values, columns, Setting(power, self.rescaling), stop)

        self.shared(measure, [slice(0, given.shape[1])], size * self.potential.work)
        return DensityValues.of(points, values[:, :size])

    def prior_draws(self, count: int, generator: np.random.Generator) -> Array:
        """From the first distribution, which is close to the prior, in the present coordinates."""
        points, plain = (
            generator.standard_normal((self.potential.dimensions, count)),
            Rescaling.none(self.potential.dimensions),
        )
        if not self.rescaling.precisions.any():
            return points
        return self.rescaling.converted(points, self.potential.priors(points, plain), plain)

    def padded(self, columns: Array, parts: int = 1) -> Array:
        """With copies of the last, so that each of so many parts is a whole number of vectors."""
        spare = -columns.shape[-1] % (parts * self.potential.native.lanes)
        return np.ascontiguousarray(np.concatenate([columns, columns[..., [-1] * spare]], -1) if spare else columns)

    def shared(self, job: Callable[[slice, ctypes.c_int64], None], parts: Sequence[slice], work: float) -> None:
        """Do the job for pieces that cover the parts. Each vector's result is its own, so threads change no digit."""
        self.work += work + _WORK_PER_CALL * len(parts)
        threads = max(1, min(self._threads, int(work / _WORK_WORTH_A_THREAD)))
        pieces = [piece for part in parts for piece in self._pieces(part, -(-threads // len(parts)))]
        stop, waiting, joins_in = ctypes.c_int64(0), iter(pieces), work < _BRIEF_WORK

        def take_jobs() -> None:
            for piece in waiting:
                job(piece, stop)

        try:
            helpers = [self._pool.submit(take_jobs) for _ in range(min(threads, len(pieces)) - joins_in)]
            if joins_in:
                take_jobs()
            for helper in helpers:
                if not (joins_in and helper.cancel()):
                    helper.result()
        finally:
            stop.value = 1

    def _pieces(self, part: slice, count: int) -> list[slice]:
        lanes = self.potential.native.lanes
        vectors = (part.stop - part.start) // lanes
        edges = sorted({part.start + lanes * (at * vectors // count) for at in range(count + 1)})
        return [slice(*pair) for pair in pairwise(edges)]
