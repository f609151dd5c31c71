"""A compiled trace as an engine: its memory, its faults, and its results as columns."""

import ctypes
import math
import threading
from dataclasses import dataclass
from functools import cache

import numpy as np

from ppc.compiler.native import jit
from ppc.compiler.native.analysis import Analysis
from ppc.compiler.native.lowering import NEEDS_CAPACITY, STOPPED, lower
from ppc.compiler.native.regions import Frame
from ppc.compiler.native.simulation import Trace
from ppc.compiler.native.support import support_module
from ppc.compiler.tracing.carrying import Buffer
from ppc.compiler.tracing.terms import Term
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value
from ppc.runtime import shapes
from ppc.runtime.crowd import Crowd
from ppc.runtime.evaluator import Context
from ppc.runtime.inference.engine import MAX_HELD_NUMBERS, Sample, Stopped
from ppc.runtime.inference.sums import Sums
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Unknown
from ppc.runtime.population import Array, Column, Indices, Population
from ppc.runtime.values import Choice, Window, locate

_MAX_BATCH, _MIN_BATCH = 2**17, 2**8
_WORK_PER_PARTICLE, _WORK_PER_TERM = 4, 0.12  # in the nominal nanoseconds of `Sample.work`
_MAX_BUFFER_NUMBERS = 2**29


@dataclass
class _Workspace:
    """One thread's memory."""

    crowd: Crowd
    capacity: int
    weights: Array
    outputs: Array
    buffers: Array
    rows: Array


@cache
def _support(lanes: int) -> str:
    return support_module(lanes)


class _NativeSums(Sums):
    def __init__(self, library: jit.Library) -> None:
        word, real = ctypes.c_int64, ctypes.c_double
        self._moments = ctypes.CFUNCTYPE(real, *[word] * 5, real)(library.address("moments"))
        self._crossings = ctypes.CFUNCTYPE(word, *[word] * 5)(library.address("crossings"))

    def moments(self, weights: Array, data: Array, centre: float, starts: Indices) -> tuple[Array, float]:
        arrays = [weights, np.ascontiguousarray(data, float), np.append(starts, len(weights)), np.empty(len(starts))]
        second = self._moments(*[each.ctypes.data for each in arrays], len(starts), centre)
        return arrays[-1], second

    def crossings(self, weights: Array, levels: Array) -> Indices:
        found = np.empty(len(levels), np.intp)
        self._crossings(weights.ctypes.data, levels.ctypes.data, found.ctypes.data, len(weights), len(levels))
        return found


class Kernel:
    name = "native"
    is_parallel = True

    def __init__(self, trace: Trace, resamples: bool, context: Context, processor: jit.Processor | None = None) -> None:
        processor = processor or jit.host()
        self._lanes, self._context, self._outcome = processor.lanes, context, trace.outcome
        sources = [part.source for part in shapes.contents(trace.outcome) if isinstance(part, Window)]
        buffers = [source for source in sources if isinstance(source, Buffer)]
        found = [
            leaf for value in (trace.outcome, *(each.template for each in buffers)) for leaf in shapes.leaves(value)
        ]
        kept = [slot for each in buffers for slot in each.items.slots]
        owned = {slot.number for slot in kept}
        outputs = {leaf.number: leaf for leaf in found if isinstance(leaf, Term) and leaf.number not in owned}
        self._output_rows = {number: row for row, number in enumerate(outputs)}
        analysis = Analysis(trace.root, list(outputs.values()), kept, trace.last_draw if resamples else None)
        self._terms = analysis.sizes[trace.root]
        self._module = lower(analysis, list(outputs.values()), bool(buffers), self._lanes, context.max_turns)
        self._library = jit.Library([_support(self._lanes), self._module.text], self._module.symbols, processor)
        word = ctypes.c_int64
        self._kernel = ctypes.CFUNCTYPE(word, *[word] * len(Frame._fields))(self._library.address("kernel"))
        self._normalise = ctypes.CFUNCTYPE(ctypes.c_double, word, word)(self._library.address("normalise"))
        self._tables = np.array([(table.ctypes.data, len(table)) for table in self._module.tables], np.int64)
        self._report_size = 2 + max((len(leaves) for _, leaves in self._module.faults), default=0)
        self._sums = _NativeSums(self._library)
        self._local = threading.local()
        self._capacity = 0 if self._module.columns else 1

    def batch_size(self, particles: int) -> int:
        if not self._capacity:
            self._capacity = self._run(Layout(self._lanes), np.random.SeedSequence(0), ctypes.c_int64(0), 64)[
                0
            ].capacity
        kept = len(self._module.columns) * self._capacity if self._module.keeps_buffers else 0
        fitting = MAX_HELD_NUMBERS // (1 + len(self._output_rows) + kept)
        return max(1, min(_MAX_BATCH, fitting, max(_MIN_BATCH, particles // 16)))

    def simulate(self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64) -> Sample:
        space, starts, report = self._run(layout, seed, stop, self._capacity or 64)
        space.weights[layout.size :] = -math.inf
        top = self._normalise(space.weights.ctypes.data, layout.size)
        place = space.crowd.place if top > -math.inf else None
        outcome = place and self._read(self._outcome, space)
        work = (
            layout.size * (_WORK_PER_PARTICLE + _WORK_PER_TERM * self._terms) + _WORK_PER_TERM * self._lanes * report[0]
        )
        return Sample(place, outcome, space.weights[: layout.size], top, starts, work, bool(report[1]), self._sums)

    def _run(
        self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64, capacity: int
    ) -> tuple[_Workspace, Array, Array]:
        space = self._workspace(layout, capacity)
        generator, report = seed.generate_state(4 * self._lanes, np.uint64), np.zeros(self._report_size)
        groups = layout.groups // layout.islands
        offsets = np.repeat(layout.island_starts, groups)
        starts = layout.group_starts - offsets
        weights, outputs, buffers, first_start = (
            each.ctypes.data for each in (space.weights, space.outputs, space.buffers, starts)
        )
        shared = [each.ctypes.data for each in (space.rows, self._tables, generator)]
        strides = [
            space.outputs.shape[1],
            space.buffers.shape[2],
            space.rows.shape[1],
            space.capacity,
            self._context.max_turns,
        ]
        for island, (start, size) in enumerate(
            zip(layout.island_starts.tolist(), layout.island_sizes.tolist(), strict=True)
        ):
            own = [weights + 8 * start, outputs + 8 * start, buffers + 8 * start * self._module.keeps_buffers]
            places = [first_start + 8 * groups * island, report.ctypes.data, ctypes.addressof(stop)]
            status = self._kernel(*own, *shared, *places, size, groups, *strides)
            if status == NEEDS_CAPACITY:
                return self._run(layout, seed, stop, 2 * space.capacity)
            if status:
                raise Stopped if status == STOPPED else self._fault(status, report)
        return space, starts + offsets, report

    def _workspace(self, layout: Layout, capacity: int) -> _Workspace:
        space: _Workspace | None = getattr(self._local, "space", None)
        island = int(layout.island_sizes.max()) if self._module.resamples else 0
        if (
            space
            and space.capacity >= capacity
            and abs(len(space.weights) - self._padded(layout.size)) <= 2 * self._lanes
        ):
            fits = len(space.weights) > layout.size + self._lanes and space.rows.shape[1] > island + self._lanes
            if fits:
                space.crowd.place = (
                    Population.whole(layout.size) if space.crowd.place.size != layout.size else space.crowd.place
                )
                return space
        size = self._padded(layout.size)
        shape = (capacity, len(self._module.columns), size if self._module.keeps_buffers else self._lanes)
        if math.prod(shape) > _MAX_BUFFER_NUMBERS:
            raise Unknown(None)
        outputs, rows = np.zeros((len(self._output_rows), size)), np.zeros((self._module.rows, self._padded(island)))
        space = _Workspace(Crowd(self._context, layout.size), capacity, np.zeros(size), outputs, np.zeros(shape), rows)
        self._local.space = space
        return space

    def _padded(self, size: int) -> int:
        """Room for a last vector. An odd count of vectors keeps rows from meeting in the cache."""
        return (size // self._lanes + 3 | 1) * self._lanes

    def _fault(self, status: int, report: Array) -> Exception:
        check, leaves = self._module.faults[status - 1]
        quoted = {leaf.number: value for leaf, value in zip(leaves, report[2:].tolist(), strict=False)}

        def known(leaf: Term) -> Value:
            value = quoted[leaf.number]
            return (
                bool(value)
                if leaf.kind is Kind.BOOL
                else int(value)
                if leaf.kind is Kind.INT and math.isfinite(value)
                else value
            )

        fault = check.complaint(*[shapes.map_leaves(value, known) for value in check.values])
        return locate(fault, check.site) if isinstance(fault, Error) else fault

    def _read(self, value: Value, space: _Workspace, item: int = 0) -> Value:
        """A traced value with columns for its terms. A buffer's own terms are those of its `item`."""
        crowd = space.crowd
        if isinstance(value, Term):
            is_output = value.number in self._output_rows
            data = (
                space.outputs[self._output_rows[value.number]]
                if is_output
                else space.buffers[item, self._module.columns[value.number]]
            )
            data = data[: crowd.place.size]
            return Column(crowd, crowd.place, data != 0 if value.kind is Kind.BOOL else data, value.kind)
        if isinstance(value, Window):
            return self._read_window(value, space, item)
        if not any(isinstance(part, Term | Window) for part in shapes.contents(value)):
            return value
        parts = [self._read(part, space, item) for part in shapes.parts(value)]
        if isinstance(value, Choice) and isinstance(parts[0], Column):  # a particle of no weight may hold anything
            parts[0].data = np.nan_to_num(parts[0].data).clip(0, len(value.options) - 1)
        return shapes.with_parts(value, parts)

    def _read_window(self, window: Window, space: _Workspace, item: int) -> Value:
        buffer, crowd, size = window.source, space.crowd, self._read(window.size, space, item)
        if not isinstance(buffer, Buffer):
            raise Unknown(None)
        counts = np.nan_to_num(size.data).clip(0, space.capacity) if isinstance(size, Column) else np.array([size])
        if not buffer.items.slots and isinstance(size, Column):
            counts = np.where(space.weights[: crowd.place.size] > 0, np.nan_to_num(size.data), 0)
        sizes, tags = np.unique(counts.astype(np.intp), return_inverse=True)
        if buffer.items.slots:
            items = [self._read(buffer.template, space, index) for index in range(sizes[-1])]
        else:
            items = [self._read(buffer.template, space)] * sizes[-1]
        options = [Seq(items, window.is_vector, 0, each, 1) for each in sizes.tolist()]
        return (
            options[0]
            if len(options) == 1
            else Choice(Column(crowd, crowd.place, tags.astype(float), Kind.INT), options)
        )
