"""The host's side of the native leapfrog: its memory, and its two calls."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.services import symbols_for
from ppc.compiler.native.density import Arguments, Density
from ppc.compiler.native.products import padded
from ppc.inference.hmc.leapfrog import Job, Matrix, Value, module_text, scratch_rows
from ppc.inference.hmc.metric import Metric
from ppc.inference.hmc.rescaling import Rescaling
from ppc.inference.hmc.unconstrained import (
    FIRST_COORDINATE,
    INVERSE_POWER,
    POTENTIAL,
    PRECISION,
    ROWS_OF_A_COORDINATE,
    rows_of,
)
from ppc.runtime.host import once
from ppc.runtime.population import Array, Indices, aligned

Function = Callable[[int], int]  # from the address of a `Job` to a kernel's status


class Setting(NamedTuple):
    """Which density is meant: the power of the likelihood, and the rescaling of the coordinates."""

    power: float
    rescaling: Rescaling

    def write_to(self, points: Array) -> None:
        """Into the rows of a kernel's points."""
        points[INVERSE_POWER] = 1 / self.power
        points[rows_of(PRECISION)] = self.rescaling.precisions[:, None]
        points[rows_of(POTENTIAL)] = self.rescaling.potentials[:, None]


class DensityValues(NamedTuple):
    """Of the tempered density. The last axis of each array runs over the points."""

    points: Array
    gradients: Array
    logs: Array
    log_likelihoods: Array
    is_rejected: Array

    @staticmethod
    def of(points: Array, rows: Array) -> "DensityValues":
        """From the rows of `Value`."""
        logs, likelihoods = rows[Value.LOG_DENSITY], rows[Value.LOG_LIKELIHOOD]
        return DensityValues(points, rows[Value.GRADIENT :], logs, likelihoods, rows[Value.IS_REJECTED] > 0)

    @property
    def rows(self) -> Array:
        return np.vstack([self.logs, self.log_likelihoods, self.is_rejected, self.gradients])

    def at(self, indices: Indices) -> "DensityValues":
        return DensityValues(*[each.take(indices, -1) for each in self])

    def changed(self, is_taken: Array, others: "DensityValues") -> "DensityValues":
        return DensityValues(*[np.where(is_taken, new, old) for new, old in zip(others, self, strict=True)])


class Transitions(NamedTuple):
    """The arrays that all threads share. The fields of `Job` say what each is."""

    points: Array
    values: Array
    start_values: Array
    draws: Array
    leapfrog_steps: Array
    records: Array
    seeds: Array
    jumps: Array | None


class NativeMetric:
    """A metric, laid out for the native code."""

    def __init__(self, metric: Metric) -> None:
        self.products, self._arrays = metric.products, list[Array]()
        diagonal, inner, outer = metric.diagonal, metric.inner, metric.outer
        self.stiffness = self._address(metric.stiffness)
        self.root = self._matrix(diagonal, inner, outer)
        self.transposed = self._matrix(diagonal, *((inner.T, None) if outer is None else (outer.T, inner.T)))

    def _matrix(self, diagonal: Array, inner: Array, outer: Array | None) -> int:
        factors = [self._factor(each) for each in (inner, outer)]
        return self._address(np.array(Matrix(self._address(diagonal), *factors[0], *factors[1], len(inner)), np.int64))

    def _factor(self, matrix: Array | None) -> tuple[int, int]:
        """Its address, and the stride of its rows."""
        if matrix is None:
            return 0, 0
        laid_out = padded(matrix)
        return self._address(laid_out), laid_out.shape[1]

    def _address(self, array: Array) -> int:
        self._arrays.append(np.ascontiguousarray(array))
        return int(self._arrays[-1].ctypes.data)


class _Memory(NamedTuple):
    arguments: Arguments
    scratch: Array


class Native:
    """Arrays are contiguous, with a whole number of vectors in a row. Threads may work on separate columns at once."""

    def __init__(self, density: Density, dimensions: int) -> None:
        self.lanes, self._density, self._dimensions = density.lanes, density, dimensions
        self._measure, self._transitions, self._library = _functions(density.lanes, jit.host())
        self._spare: list[_Memory] = []

    def measure(self, points: Array, values: Array, columns: slice, setting: Setting, stop: ctypes.c_int64) -> None:
        fields = {"points": points.ctypes.data, "values": values.ctypes.data, "stride": points.shape[1]}
        self._call(self._measure, fields, columns, setting, stop)

    def advance(
        self, arrays: Transitions, metric: NativeMetric, columns: slice, setting: Setting, stop: ctypes.c_int64
    ) -> None:
        fields = {name: each.ctypes.data for name, each in arrays._asdict().items() if each is not None}
        fields |= {"root": metric.root, "transposed": metric.transposed, "stiffness": metric.stiffness}
        fields |= {"iterations": len(arrays.draws), "stride": arrays.points.shape[1]}
        self._call(self._transitions, fields, columns, setting, stop)

    def _call(
        self, function: Function, fields: dict[str, int], columns: slice, setting: Setting, stop: ctypes.c_int64
    ) -> None:
        arguments, scratch = memory = self._borrowed()
        setting.write_to(arguments.points)
        arguments.slopes[:] = 0
        power = np.array([setting.power])

        def run(frame: Sequence[int]) -> int:
            words = np.array(frame, np.int64)
            job = Job(
                kernel=self._density.address,
                frame=words.ctypes.data,
                scratch=scratch.ctypes.data,
                power=power.ctypes.data,
                dimensions=self._dimensions,
                first=columns.start,
                end=columns.stop,
                **fields,
            )
            packed = np.array(job, np.int64)
            return function(packed.ctypes.data)

        self._density.through(run, arguments, self.lanes, stop)
        self._spare.append(memory)

    def _borrowed(self) -> _Memory:
        try:
            return self._spare.pop()
        except IndexError:
            arguments = self._density.arguments(FIRST_COORDINATE + ROWS_OF_A_COORDINATE * self._dimensions, self.lanes)
            return _Memory(arguments, aligned(scratch_rows(self._dimensions), self.lanes))


@once
def _functions(lanes: int, processor: jit.Processor) -> tuple[Function, Function, jit.Library]:
    text = module_text(lanes, processor.lanes)
    library = jit.Library(text, symbols_for(text, processor), processor)
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    return signature(library.address("measure")), signature(library.address("transitions")), library
