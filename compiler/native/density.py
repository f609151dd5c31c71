"""A trace as a function: its log weight and the gradient of that, at many points at once, one in each lane."""

import ctypes
from collections.abc import Sequence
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
from ppc.runtime.population import Array

_TERMS_OF_A_TIGHT_LOOP, _MAX_LANES = 150, 16


class Evaluation(NamedTuple):
    """The last axis of each array runs over the points. Where a log weight is -inf, the rest mean nothing."""

    log_weights: Array
    gradients: Array
    outputs: Array
    is_rejected: NDArray[np.bool_]  # for a fault, as opposed to a weight that is simply zero
    work: float  # for each point, in nominal nanoseconds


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
        self._spare_buffers: list[Array] = []  # threads come and go, and these have grown to the size needed

    def __call__(self, points: Array, *, rejects: bool = True, stop: ctypes.c_int64 | None = None) -> Evaluation:
        """`points` has a row for each input. A fault rejects its point, or else is raised as the located error."""
        (dimensions, size), lanes = points.shape, self._module.lanes
        width, is_finite = padded(size, lanes), np.isfinite(points).all(axis=0)
        given = np.empty((dimensions, width))
        given[:, :size] = points if is_finite.all() else np.where(is_finite, points, 1.0)
        given[:, size:] = given[:, size - 1 : size]  # spare lanes must not take the slow paths
        stop, report = ctypes.c_int64(0) if stop is None else stop, self._code.new_report()
        try:
            buffers = self._spare_buffers.pop()
        except IndexError:
            buffers = new_buffers(self._module, FIRST_CAPACITY, lanes)
        while True:
            slopes = np.zeros((dimensions, width))
            results = np.zeros((2 + self._output_count, width))
            weights, rejections, outputs = results[0], results[1], results[2:]
            status = self._code.run(
                *[each.ctypes.data for each in (weights, outputs, buffers)], 0, self._code.tables.ctypes.data, 0, 0,
                report.ctypes.data, ctypes.addressof(stop), *[each.ctypes.data for each in (given, slopes, rejections)],
                size, 0, width, lanes, 0, len(buffers), self._max_iterations, max_terms(size, self._max_iterations),
                dimensions, rejects,
            )  # fmt: skip
            if status != NEEDS_CAPACITY:
                break
            buffers = new_buffers(self._module, 2 * len(buffers), lanes)
        self._spare_buffers.append(buffers)
        if status:
            raise Stopped if status == STOPPED else self._code.fault(status, report)
        is_rejected = (rejections[:size] > 0) | ~is_finite
        work = WORK_PER_TERM * (self._size + report[0] / -(-size // lanes))
        log_weights = np.where(is_rejected, -np.inf, weights[:size])
        return Evaluation(log_weights, slopes[:, :size], outputs[:, :size], is_rejected, work)
