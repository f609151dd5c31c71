"""A potential as one population meets it: in its own coordinates, on several threads, and with the work counted."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ppc.inference.hmc.potential import DensityValues, Potential
from ppc.runtime.population import Array

_WORK_PER_CALL, _WORK_PER_CHUNK, _MAX_CHUNKS, _LEAST_CHUNK = 50_000, 2e6, 16, 16
_BRIEF_WORK = 1e8  # which the main thread can join in, and still soon hear Ctrl-C
Part = TypeVar("Part")


class LogDensity:
    def __init__(self, potential: Potential, threads: int) -> None:
        self.potential, self.work = potential, 0.0
        self.is_centred = np.zeros(potential.dimensions, bool)
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)  # whose threads end when it is freed

    def at(self, points: Array, power: float = 1.0) -> DensityValues:
        size = points.shape[1]
        chunks = self.chunks(size) if self._is_worth_sharing(size, 2) and size >= 4 * _LEAST_CHUNK else [slice(0, size)]
        return DensityValues.joined(
            self.shared(lambda chunk, stop: self.potential(points[:, chunk], self.is_centred, power, stop), chunks)
        )

    def unconstrained(self, points: Array) -> Array:
        """What each coordinate would be if it were centred."""
        chunks = self.chunks(points.shape[1])
        return np.hstack(
            self.shared(
                lambda chunk, stop: self.potential.unconstrained(points[:, chunk], self.is_centred, stop), chunks
            )
        )

    def chunks(self, size: int) -> list[slice]:
        """None spans the middle. They do not depend on the threads, so neither does any last digit."""
        count = min(size * self.potential.work / _WORK_PER_CHUNK, size / _LEAST_CHUNK, _MAX_CHUNKS)
        count = 2 * max(1, int(count / 2))
        return [slice(at * size // count, (at + 1) * size // count) for at in range(count)]

    def _is_worth_sharing(self, size: int, count: int) -> bool:
        """If not, threads would only queue for the interpreter."""
        return size * self.potential.work >= 4 * _WORK_PER_CALL * count

    def shared(
        self, job: Callable[[slice, ctypes.c_int64], Part], chunks: Sequence[slice], gradients: int = 1
    ) -> list[Part]:
        """The job's result for each chunk, where it takes so many `gradients` a point, and heeds a flag to stop."""
        size, stop, waiting, parts = chunks[-1].stop, ctypes.c_int64(0), enumerate(chunks), dict[int, Part]()
        work = gradients * (size * self.potential.work + _WORK_PER_CALL * len(chunks))
        self.work += work

        def take_jobs() -> None:
            with np.errstate(all="ignore"):
                for at, chunk in waiting:
                    if not stop.value:
                        parts[at] = job(chunk, stop)

        joins_in = work < _BRIEF_WORK
        threads = min(self._threads, len(chunks)) if self._is_worth_sharing(size, len(chunks)) else 1
        try:
            helpers = [self._pool.submit(take_jobs) for _ in range(threads - joins_in)]
            if joins_in:
                take_jobs()
            for helper in helpers:
                if not (joins_in and helper.cancel()):
                    helper.result()
        finally:
            stop.value = 1
        return [parts[at] for at in range(len(chunks))]
