"""A translated program as an engine."""

import ctypes
import math
import threading
from contextlib import suppress

import numpy as np

from ppc.compiler.scalar.heap import tags_of
from ppc.compiler.scalar.machine import WORK_PER_HOST_CALL, Image, Machine, Outgrown
from ppc.compiler.scalar.results import Results
from ppc.compiler.scalar.translation import translate
from ppc.compiler.scalar.words import NIL, Tag
from ppc.grammar import ir
from ppc.runtime.base_batch import BaseBatch
from ppc.runtime.batch import Stopped
from ppc.runtime.engine import MAX_HELD_NUMBERS, Sample
from ppc.runtime.evaluator import Context, too_many_iterations
from ppc.runtime.islands import Layout, resample
from ppc.runtime.ops import Unknown
from ppc.runtime.population import Indices, Population
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import locate

_MAX_BATCH, _MIN_BATCH, _MIN_BATCHES = 2**16, 2**8, 16
_PROBE_SIZE, _MAX_PROBE_WORK, _LOOKAHEAD_RUNS = 32, 1e8, 8
_WORK_TO_TUNE_A_LINE = 3e4


class ScalarKernel:
    """It raises `Unsupported` unless the program can be translated, and a few particles can run."""

    name = "native"
    is_parallel = True

    def __init__(self, body: ir.Node, context: Context) -> None:
        self._image, self._context, self._local = Image(translate(body, context)), context, threading.local()
        machine, self.keeps_step = self._machine, False
        with suppress(Stopped):
            self._run(Layout(_PROBE_SIZE), np.random.SeedSequence(0), ctypes.c_int64(0), _MAX_PROBE_WORK)
        begun = max(1, int(np.sum(machine.runs[:_PROBE_SIZE] != self._image.translation.start)))
        self.work_per_particle = machine.work / begun
        self._own_work = (machine.work - WORK_PER_HOST_CALL * machine.host_calls) / begun
        ended = machine.histories[:_PROBE_SIZE][tags_of(machine.runs[:_PROBE_SIZE]) == Tag.OUTCOME]
        self.keeps_step = len(set(ended.tolist())) <= 1  # its particles meet the same observations, so it can resample
        self.left_to_host = list(machine.served)
        self._planned = 0.0  # native work, in all runs so far
        self._held = machine.held() / begun
        del self._local.machine  # its heaps may be large, and batches run on other threads

    @property
    def _machine(self) -> Machine:
        if not hasattr(self._local, "machine"):
            self._local.machine = Machine(self._image, self._context)
            self._local.batch = BaseBatch(self._context, 1)  # it is in a cycle, so one for each batch would pile up
        machine: Machine = self._local.machine
        return machine

    def batch_size(self, particles: int) -> int:
        self._planned += particles * self._own_work
        if self._planned > _WORK_TO_TUNE_A_LINE * self._image.translation.text.count("\n"):
            self._image.tune()
        fitting = int(MAX_HELD_NUMBERS / 4 / (1 + self._held))
        return max(1, min(_MAX_BATCH, fitting, max(_MIN_BATCH, particles // _MIN_BATCHES)))

    def simulate(self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64) -> Sample:
        try:
            starts, has_resampled = self._run(layout, seed, stop, math.inf)
        except Unsupported:
            raise Unknown(None) from None
        machine, batch = self._machine, self._local.batch
        batch.place = Population.whole(layout.size)
        log_weights = machine.log_weights[: layout.size]
        top, alive = float(log_weights.max()), np.flatnonzero(log_weights > -math.inf)
        if not len(alive):
            return Sample(None, None, np.zeros(layout.size), top, starts, machine.work, has_resampled)
        place = batch.place if len(alive) == layout.size else batch.place.subset(alive)
        outcome = Results(machine.reader(), batch).outcome(place, machine.runs[alive])
        return Sample(place, outcome, np.exp(log_weights - top), top, starts, machine.work, has_resampled)

    def _run(
        self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64, max_work: float
    ) -> tuple[Indices, bool]:
        """Where the groups start at the end, and whether it resampled."""
        while True:
            generator = np.random.Generator(np.random.SFC64(seed))
            self._machine.begin(
                layout.size + _LOOKAHEAD_RUNS, generator, stop, layout.resamples and self.keeps_step, max_work
            )
            with suppress(Outgrown), np.errstate(all="ignore"):
                return _filter(self._machine, layout, generator)


def _filter(machine: Machine, layout: Layout, generator: np.random.Generator) -> tuple[Indices, bool]:
    """All runs go on until they are weighed, and are then resampled, if they are about to draw.

    A run that had met other data than the rest might only seem better, and would then take their place for good.
    """
    size, starts, has_resampled = layout.size, layout.group_starts, False
    runs, log_weights = machine.runs[:size], machine.log_weights[:size]
    machine.runs[size:] = NIL
    for _ in range(machine.context.max_iterations):
        machine.advance(0, size)
        paused = runs[tags_of(runs) == Tag.BLOCK]
        if not len(paused):
            return starts, has_resampled
        histories = machine.histories[:size][runs != NIL]
        if histories.min() < histories.max():
            raise Unsupported("its particles fall out of step")
        ancestors = resample(evened := log_weights.copy(), layout, generator, is_wary=False)
        if ancestors is not None and _will_draw(machine, paused[:: -(-len(paused) // _LOOKAHEAD_RUNS)]):
            runs[:], log_weights[:] = runs[ancestors], evened
            machine.histories[:size] = histories[0]
            starts, has_resampled = ancestors.searchsorted(starts), True
    raise locate(
        too_many_iterations(machine.context.max_iterations), machine.paused_at(runs[tags_of(runs) == Tag.BLOCK].item(0))
    )


def _will_draw(machine: Machine, paused: Indices) -> bool:
    """Copies of a few runs go ahead to see."""
    start = len(machine.runs) - len(paused)
    machine.runs[start:], machine.log_weights[start:] = paused, 0.0
    has_drawn = machine.advance(start, len(machine.runs))
    machine.runs[start:] = NIL
    return has_drawn
