"""A trace as a function: its log weight and the gradient of that, at many points at once, one in each lane."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppc.compiler.llvm import jit
from ppc.compiler.native.analysis import WORK_PER_TERM, Analysis
from ppc.compiler.native.code import Code
from ppc.compiler.native.lowering import lower
from ppc.compiler.native.module import NEEDS_CAPACITY, STOPPED, max_terms
from ppc.compiler.native.workspace import FIRST_CAPACITY, new_buffers, padded
from ppc.compiler.tracing.terms import Scope
from ppc.runtime.batch import Stopped
from ppc.runtime.ops import Num
from ppc.runtime.population import Array, aligned

_TERMS_OF_A_TIGHT_LOOP, _MAX_LANES = 150, 16


class Evaluation(NamedTuple):
    """The last axis of each array runs over the points. Where a log weight is -inf, the rest mean nothing."""

    log_weights: Array
    gradients: Array
    outputs: Array
    is_rejected: NDArray[np.bool_]  # for a fault, as opposed to a weight that is simply zero
    work: float  # for each point, in nominal nanoseconds


@dataclass
class Arguments:
    """The memory for a call. `results` has a row of log weights, one of rejections, and then the outputs."""

    points: Array
    slopes: Array
    results: Array
    buffers: Array
    report: Array


class Density:
    """For a trace that reads `Coordinate` terms and draws nothing. Its gradient is zero until `gradient` is applied.

    Fewer `lanes` than the processor's suit few points. Several threads can call it at once.
    """

    def __init__(self, root: Scope, max_iterations: int, outputs: Sequence[Num] = (), lanes: int | None = None) -> None:
        processor = jit.host()
        analysis = Analysis(root, outputs, (), None)
        loops = [size for scope, size in analysis.sizes.items() if scope is not root]
        is_tight = 0 < sum(loops) <= _TERMS_OF_A_TIGHT_LOOP  # it waits on its own results, so more lanes come cheap
        lanes = lanes or min(processor.lanes * (1 + is_tight), _MAX_LANES)
        self._module = lower(analysis, outputs, False, lanes, max_iterations, can_reject=True)
        self._code = Code(self._module, processor, jit.Effort.FULL if loops else jit.Effort.BRIEF)
        self._max_iterations, self._output_count, self._size = max_iterations, len(outputs), analysis.sizes[root]
        self.lanes, self.address = lanes, self._code.address
        self._capacity = FIRST_CAPACITY  # the most that has been needed

    def __call__(self, points: Array, *, rejects: bool = True, stop: ctypes.c_int64 | None = None) -> Evaluation:
        """`points` has a row for each input. A fault rejects its point, or else is raised as the located error."""
        (dimensions, size), is_finite = points.shape, np.isfinite(points).all(axis=0)
        given = self.arguments(dimensions, padded(size, self.lanes))
        given.points[:, :size] = points if is_finite.all() else np.where(is_finite, points, 1.0)
        given.points[:, size:] = given.points[:, size - 1 : size]  # spare lanes must not take the slow paths
        stop = ctypes.c_int64(0) if stop is None else stop
        self.through(lambda frame: self._code.run(*frame), given, size, stop, rejects)
        weights, rejections, outputs = given.results[0, :size], given.results[1, :size], given.results[2:, :size]
        is_rejected = (rejections > 0) | ~is_finite
        work = WORK_PER_TERM * (self._size + given.report[0] / -(-size // self.lanes))
        return Evaluation(np.where(is_rejected, -np.inf, weights), given.slopes[:, :size], outputs, is_rejected, work)

    def arguments(self, dimensions: int, width: int) -> Arguments:
        results, buffers = aligned(2 + self._output_count, width), new_buffers(self._module, self._capacity, self.lanes)
        return Arguments(
            aligned(dimensions, width), aligned(dimensions, width), results, buffers, self._code.new_report()
        )

    def through(
        self,
        run: Callable[[Sequence[int]], int],
        given: Arguments,
        size: int,
        stop: ctypes.c_int64,
        rejects: bool = True,
    ) -> None:
        """`run` calls the kernel with the words of a `Frame`, and gives its status. It may be asked to start again."""
        while (status := run(self._frame(given, size, stop, rejects))) == NEEDS_CAPACITY:
            given.buffers = new_buffers(self._module, 2 * len(given.buffers), self.lanes)
            given.slopes[:] = given.results[:] = given.report[:] = 0
            self._capacity = max(self._capacity, len(given.buffers))
        if status:
            raise Stopped if status == STOPPED else self._code.fault(status, given.report)

    def _frame(self, given: Arguments, size: int, stop: ctypes.c_int64, rejects: bool) -> Sequence[int]:
        weights, rejections, outputs = given.results[0], given.results[1], given.results[2:]
        (dimensions, width), limit = given.points.shape, self._max_iterations
        return (
            *[each.ctypes.data for each in (weights, outputs, given.buffers)], 0, self._code.tables.ctypes.data, 0, 0,
            given.report.ctypes.data, ctypes.addressof(stop),
            *[each.ctypes.data for each in (given.points, given.slopes, rejections)],
            size, 0, width, self.lanes, 0, len(given.buffers), limit, max_terms(size, limit), dimensions, rejects,
        )  # fmt: skip
