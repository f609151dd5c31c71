"""A compiled trace as an engine."""

import ctypes
import math
import threading

import numpy as np

from ppc.compiler.native import jit
from ppc.compiler.native.analysis import WORK_PER_TERM, Analysis
from ppc.compiler.native.code import Code
from ppc.compiler.native.lowering import NEEDS_CAPACITY, STOPPED, lower
from ppc.compiler.native.services import services
from ppc.compiler.native.simulation import Trace
from ppc.compiler.native.workspace import FIRST_CAPACITY, Workspace
from ppc.compiler.tracing.carrying import Buffer
from ppc.grammar.values import Value, seq
from ppc.runtime import shapes
from ppc.runtime.evaluator import Context
from ppc.runtime.inference.engine import MAX_HELD_NUMBERS, Sample, Stopped
from ppc.runtime.islands import Layout
from ppc.runtime.population import Array, Population
from ppc.runtime.values import Window

_MAX_BATCH, _MIN_BATCH, _MIN_BATCHES = 2**17, 2**8, 16
_WORK_PER_PARTICLE = 4  # in the nominal nanoseconds of `Sample.work`
_WORD = 8  # bytes


class Kernel:
    name = "native"
    is_parallel = True

    def __init__(self, trace: Trace, resamples: bool, context: Context, is_brief: bool = False) -> None:
        self._processor = processor = jit.host()
        self._context, self._outcome = context, trace.outcome
        sources = [part.source for part in shapes.contents(trace.outcome) if isinstance(part, Window)]
        buffers = [source for source in sources if isinstance(source, Buffer)]
        leaves = shapes.leaves(seq([trace.outcome, *(each.template for each in buffers)]))
        kept = {slot.number: slot for each in buffers for slot in each.items.slots}
        outputs = list({leaf.number: leaf for leaf in leaves if leaf.number not in kept}.values())
        analysis = Analysis(trace.root, outputs, list(kept.values()), trace.last_draw if resamples else None)
        self._module = module = lower(analysis, outputs, bool(buffers), processor.lanes, context.max_turns)
        self._code = Code(module, processor, is_brief)
        self._output_rows = {term.number: row for row, term in enumerate(outputs)}
        self._work_outside_loops = _WORK_PER_PARTICLE + WORK_PER_TERM * analysis.sizes[trace.root]
        self._local = threading.local()
        self._capacity: int | None = None

    def batch_size(self, particles: int, points: Array | None = None) -> int:
        module, numbers = self._module, 1 + len(self._output_rows)
        if module.columns and module.keeps_buffers:
            if self._capacity is None:  # a few particles show how long the buffers get
                layout, seed = Layout(module.lanes if points is None else points.shape[1]), np.random.SeedSequence(0)
                self._capacity = self._run(layout, seed, ctypes.c_int64(0), FIRST_CAPACITY, points)[0].capacity
            numbers += len(module.columns) * self._capacity
        return max(1, min(_MAX_BATCH, MAX_HELD_NUMBERS // numbers, max(_MIN_BATCH, particles // _MIN_BATCHES)))

    def simulate(self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64) -> Sample:
        space, starts, report = self._run(layout, seed, stop, self._capacity or FIRST_CAPACITY)
        sums = services(self._processor)
        top = sums.normalise(space.weights, layout.size)
        place = space.crowd.place if top > -math.inf else None
        work = layout.size * self._work_outside_loops + WORK_PER_TERM * self._module.lanes * report[0]
        outcome = place and space.read(self._outcome)
        return Sample(place, outcome, space.weights[: layout.size], top, starts, work, bool(report[1]), sums)

    def outcome_at(self, points: Array, seed: np.random.SeedSequence) -> tuple[Population, Value]:
        """For a trace with no weights, given a row for each `Input`. It is valid until this thread's next call."""
        space, _, _ = self._run(
            Layout(points.shape[1]), seed, ctypes.c_int64(0), self._capacity or FIRST_CAPACITY, points
        )
        space.weights[:] = 1.0
        return space.crowd.place, space.read(self._outcome)

    def run_one(self) -> tuple[Value, float]:
        """The outcome and the log weight of a trace that draws nothing."""
        space, _, _ = self._run(Layout(1), np.random.SeedSequence(0), ctypes.c_int64(0), FIRST_CAPACITY)
        log_weight, space.weights[0] = float(space.weights[0]), 1.0
        if log_weight == -math.inf:
            return None, log_weight
        return shapes.map_leaves(space.read(self._outcome), lambda column: column.at(0)), log_weight

    def _run(
        self,
        layout: Layout,
        seed: np.random.SeedSequence,
        stop: ctypes.c_int64,
        capacity: int,
        points: Array | None = None,
    ) -> tuple[Workspace, Array, Array]:
        """The thread's workspace after a batch, where its groups now start, and the kernel's report."""
        space: Workspace | None = getattr(self._local, "space", None)
        if space is None or not space.adapt(layout, capacity):
            space = self._local.space = Workspace(self._module, self._output_rows, layout, capacity, self._context)
        generator, report = seed.generate_state(4 * self._module.lanes, np.uint64), self._code.new_report()
        groups = layout.groups // layout.islands
        offsets = np.repeat(layout.island_starts, groups)
        starts = layout.group_starts - offsets
        weights, outputs, buffers = (each.ctypes.data for each in (space.weights, space.outputs, space.buffers))
        shared = [each.ctypes.data for each in (space.rows, self._code.tables, generator)]
        strides = [space.outputs.shape[1], space.buffers.shape[2], space.rows.shape[1]]
        given = np.zeros((0 if points is None else len(points), strides[0]))
        given[:, : layout.size] = 0 if points is None else points
        for island, size in enumerate(layout.island_sizes.tolist()):
            skip = _WORD * int(layout.island_starts[island])
            own = [weights + skip, outputs + skip, buffers + skip * self._module.keeps_buffers]
            places = [starts.ctypes.data + _WORD * groups * island, report.ctypes.data, ctypes.addressof(stop)]
            status = self._code.run(
                *own,
                *shared,
                *places,
                given.ctypes.data,
                0,
                0,
                size,
                groups,
                *strides,
                space.capacity,
                self._context.max_turns,
                len(given),
                0,
            )
            if status == NEEDS_CAPACITY:
                return self._run(layout, seed, stop, 2 * space.capacity, points)
            if status:
                raise Stopped if status == STOPPED else self._code.fault(status, report)
        return space, starts + offsets, report
