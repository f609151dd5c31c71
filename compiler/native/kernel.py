"""A compiled trace as an engine."""

import ctypes
import math
import threading
from collections import deque

import numpy as np

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.services import services
from ppc.compiler.native.analysis import WORK_PER_TERM, Analysis
from ppc.compiler.native.code import Code
from ppc.compiler.native.lowering import lower
from ppc.compiler.native.module import NEEDS_CAPACITY, STOPPED, max_terms
from ppc.compiler.native.workspace import FIRST_CAPACITY, Workspace
from ppc.compiler.tracing.carrying import buffers_in
from ppc.compiler.tracing.simulation import Trace
from ppc.grammar.values import Value, seq
from ppc.runtime import shapes
from ppc.runtime.batch import Stopped
from ppc.runtime.engine import MAX_HELD_NUMBERS, Sample
from ppc.runtime.evaluator import Context
from ppc.runtime.islands import GROUPS, Layout
from ppc.runtime.jobs import in_threads
from ppc.runtime.ops import Unknown
from ppc.runtime.population import Array, Population

_MAX_BATCH, _USUAL_BATCH, _MIN_BATCH, _USUAL_BATCHES = 2**20, 2**17, 2**8, 16
_BATCH_WORK = 4e6  # so much hides what Python does for a batch
_MAX_SPARE_SPACES = 4
_WORK_PER_PARTICLE = 4  # in the nominal nanoseconds of `Sample.work`
_WORD = 8  # bytes


class Kernel:
    name = "native"
    is_parallel = True

    def __init__(self, trace: Trace, resamples: bool, context: Context, effort: jit.Effort = jit.Effort.FULL) -> None:
        self._processor = processor = jit.host()
        self._context, self._outcome = context, trace.outcome
        buffers = buffers_in(trace.outcome)
        leaves = shapes.leaves(seq([trace.outcome, *(each.template for each in buffers)]))
        kept = {carried.number: carried for each in buffers for carried in each.items.carried_values}
        outputs = list({leaf.number: leaf for leaf in leaves if leaf.number not in kept}.values())
        analysis = Analysis(trace.root, outputs, list(kept.values()), trace.last_draw if resamples else None)
        self._module = module = lower(analysis, outputs, bool(buffers), processor.lanes, context.max_iterations)
        self._code = Code(module, processor, effort)
        self._output_rows = {term.number: row for row, term in enumerate(outputs)}
        self._work_outside_loops = _WORK_PER_PARTICLE + WORK_PER_TERM * analysis.sizes[trace.root]
        self._local = threading.local()
        self._spaces: deque[tuple[threading.Thread, Workspace]] = deque(maxlen=_MAX_SPARE_SPACES)
        self._lock = threading.Lock()
        self._capacity, self._work = FIRST_CAPACITY, 0.0  # until a few particles have shown them

    def batch_size(self, particles: int, points: Array | None = None) -> int:
        """Large enough for Python's part to be small, and small enough for the threads to share a run."""
        module, has_buffers = self._module, bool(self._module.columns and self._module.keeps_buffers)
        if not self._work and (has_buffers or (particles > _MIN_BATCH and points is None)):
            layout, seed = Layout(module.lanes if points is None else points.shape[1]), np.random.SeedSequence(0)
            ((space, _, report),) = in_threads(
                lambda _, stop: self._run(layout, seed, stop, FIRST_CAPACITY, points), [0], 1
            )
            self._capacity, self._work = space.capacity, self._work_of(layout, report) / layout.size
        numbers = 1 + len(self._output_rows) + has_buffers * len(module.columns) * self._capacity
        worthwhile = _BATCH_WORK / (self._work or math.inf)
        in_a_long_run = min(max(_USUAL_BATCH, 4 * worthwhile), particles / _USUAL_BATCHES)
        size = min(_MAX_BATCH, max(_MIN_BATCH, in_a_long_run, min(worthwhile, particles / 2)))
        count = math.ceil(particles / max(1, min(size, MAX_HELD_NUMBERS // numbers)))
        return -(-particles // (1 << (count - 1).bit_length() if count < GROUPS else count))

    def _work_of(self, layout: Layout, report: Array) -> float:
        return float(layout.size * self._work_outside_loops + WORK_PER_TERM * self._module.lanes * report[0])

    def simulate(self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64) -> Sample:
        space, starts, report = self._run(layout, seed, stop, self._capacity)
        sums = services(self._processor)
        top = sums.normalise(space.weights, layout.size)
        place = space.batch.place if top > -math.inf else None
        if place and self._outcome is None:  # the trace was sure that no run gets to the end
            raise Unknown(None)
        outcome, work = place and space.read(self._outcome), self._work_of(layout, report)
        return Sample(place, outcome, space.weights[: layout.size], top, starts, work, bool(report[1]), sums)

    def outcome_at(self, points: Array, seed: np.random.SeedSequence) -> tuple[Population, Value]:
        """For a trace with no weights, given a row for each `Coordinate`. It is valid until this thread's next call."""
        space, _, _ = self._run(Layout(points.shape[1]), seed, ctypes.c_int64(0), self._capacity, points)
        space.weights[:] = 1.0
        return space.batch.place, space.read(self._outcome)

    def run_one(self) -> tuple[Value, float]:
        """The outcome and the log weight of a trace that draws nothing."""
        space, _, _ = self._run(Layout(1), np.random.SeedSequence(0), ctypes.c_int64(0), FIRST_CAPACITY)
        log_weight = float(space.weights[0])
        if log_weight == -math.inf:
            return None, log_weight
        return space.read_first(self._outcome, np.arange(1))[0], log_weight

    def _space(self, layout: Layout, capacity: int) -> Workspace:
        """Fresh memory is slow to touch, so a thread takes over that of one that has ended, if it can."""
        space: Workspace | None = getattr(self._local, "space", None)
        if space is None or not space.adapt(layout, capacity):
            with self._lock:
                spare = (each for each in self._spaces if not each[0].is_alive() and each[1].adapt(layout, capacity))
                if found := next(spare, None):
                    self._spaces.remove(found)
                space = (
                    found[1] if found else Workspace(self._module, self._output_rows, layout, capacity, self._context)
                )
                self._spaces.append((threading.current_thread(), space))
            self._local.space = space
        return space

    def _run(
        self,
        layout: Layout,
        seed: np.random.SeedSequence,
        stop: ctypes.c_int64,
        capacity: int,
        points: Array | None = None,
    ) -> tuple[Workspace, Array, Array]:
        """The thread's workspace after a batch, where its groups now start, and the kernel's report."""
        space = self._space(layout, capacity)
        generator, report = seed.generate_state(4 * self._module.lanes, np.uint64), self._code.new_report()
        groups = layout.groups // layout.islands
        offsets = np.repeat(layout.island_starts, groups)
        starts = layout.group_starts - offsets
        weights, outputs, buffers = (each.ctypes.data for each in (space.weights, space.outputs, space.buffers))
        shared = [each.ctypes.data for each in (space.rows, self._code.tables, generator)]
        strides = [space.outputs.shape[1], space.buffers.shape[2], space.rows.shape[1]]
        given = np.zeros((0 if points is None else len(points), strides[0]))
        given[:, : layout.size] = 0 if points is None else points
        limits, max_iterations, status = self._context.limits, self._context.max_iterations, 0
        terms_left = limits.work_left / (WORK_PER_TERM * self._module.lanes)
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
                max_iterations,
                int(min(max_terms(size, max_iterations), terms_left + 1)),
                len(given),
                0,
            )
            if status:
                break
        if status == NEEDS_CAPACITY:
            return self._run(layout, seed, stop, 2 * space.capacity, points)
        if status:
            limits.count(self._work_of(layout, report))
            raise Stopped if status == STOPPED else self._code.fault(status, report)
        limits.charge(self._work_of(layout, report))
        return space, starts + offsets, report
