"""What an inference method needs of an engine, and the interpreter as one."""

import copy
import ctypes
import gc
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error, Extreme, Span
from ppc.grammar.values import Value
from ppc.runtime.batch import Batch, Stopped
from ppc.runtime.delayed.gaussian import TooMuchAlgebra
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.delayed.reporting import outcome
from ppc.runtime.evaluator import WORK_PER_COLUMN, WORK_PER_ENTRY, WORK_PER_STEP, Context, NoLiveParticles
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Array, Column, Indices, Population

MAX_HELD_NUMBERS = 2**24  # by one batch
_MAX_BATCH = 2**14  # columns of this size stay in the cache
_PROBE_SIZE = 32
_WORK_OF_PARTING = 3  # in steps, with rejoining
_DEEP_SPLITS = 3  # under fewer, few particles mean only a rare arm, which a larger batch takes no more often
_BLAMING_SIZE, _BLAMING_STEPS = 256, 4_000

MakeBatch = Callable[[Context, Layout, np.random.Generator, Delays], Batch]


class Sums:
    """The passes over a batch's particles that a summary needs. A native engine brings faster ones."""

    def moments(self, weights: Array, block: Array, centres: Array, starts: Indices) -> tuple[Array, Array]:
        """Each row's weighted distances from its centre, summed over each stretch, and their squares, over all."""
        distances = block - centres[:, None]
        weighted = distances * weights
        return np.add.reduceat(weighted, starts, axis=1), np.einsum("ij,ij->i", weighted, distances)

    def masses(self, weights: Array, starts: Indices) -> tuple[Array, float]:
        """The weights summed over each stretch, and their squares, over all."""
        return np.add.reduceat(weights, starts), float(np.einsum("i,i", weights, weights))

    def counts(self, weights: Array, block: Array, shifts: Array, starts: Indices, cells: int) -> Array:
        """The mass of each stretch in each cell. An entry's cell is itself plus its row's shift."""
        stretches = np.arange(len(starts)).repeat(np.diff(starts, append=len(weights)))
        places = (block + shifts[:, None]).astype(np.intp) * len(starts) + stretches
        return np.bincount(places.ravel(), np.tile(weights, len(block)), cells * len(starts)).reshape(cells, -1)

    def crossings(self, weights: Array, count: int, step: float, jitter: float) -> Indices:
        """Where the running sum of the weights passes each of `count` levels. The first is `jitter` steps up."""
        passed = np.minimum((weights.cumsum() / step + (1 - jitter)).astype(np.intp), count)
        return np.bincount(passed, minlength=count)[:count].cumsum().clip(0, len(weights) - 1)


@dataclass
class Sample:
    """A batch of finished particles. `outcome` pairs their results with their predictions."""

    place: Population | None  # those that have weight; None if none has
    outcome: Value
    weights: Array  # of the whole batch; the largest is 1
    log_scale: float
    group_starts: Indices
    work: float
    has_resampled: bool
    sums: Sums = field(default_factory=Sums)


class Engine(Protocol):
    name: str
    is_parallel: bool

    def batch_size(self, particles: int) -> int: ...

    def simulate(self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64) -> Sample:
        """Run a batch. The sample is valid until this thread's next call. A set `stop` ends it with `Stopped`."""


@dataclass(frozen=True)
class Probe:
    """What a few particles cost the interpreter."""

    steps: int
    columns: int
    entries: int
    parted_steps: Counter[int]  # of particles that have gone their own ways, by how many took each together
    held_per_particle: float
    has_died: bool  # all lost their weight, so the rest of the program is not counted

    def work(self, particles: int) -> float:
        """The fewer that take a step together, the more such steps a larger batch will take."""
        growth = max(1, min(particles, _MAX_BATCH) / _PROBE_SIZE)
        more = sum(n * (growth ** (1 - math.log(size, _PROBE_SIZE)) - 1) for size, n in self.parted_steps.items())
        overhead = (self.steps + _WORK_OF_PARTING * more) * WORK_PER_STEP + self.columns * WORK_PER_COLUMN
        return overhead * max(1, particles / _MAX_BATCH) + self.entries * WORK_PER_ENTRY * particles / _PROBE_SIZE


class Interpreter:
    name = "interpreter"
    is_parallel = False

    def __init__(self, body: ir.Node, context: Context, delays: Delays, batch: MakeBatch = Batch) -> None:
        np.empty(2**21)  # once glibc has freed a block this large, it stops handing each column's pages back
        self.body = body
        self.delays = delays
        self.ledger, self.has_parted = Ledger(), False  # in the latest probe
        self.context = context
        self._batch = batch
        self._max_work = math.inf

    def within(self, max_work: float) -> "Interpreter":
        """One whose batch is `Stopped` once it has taken so much work."""
        other = copy.copy(self)
        other._max_work = max_work
        return other

    def fails_in_range(self) -> bool:
        """Whether a short run fails before any number has overflowed or underflowed."""
        machine, signals = Batch(self.context, Layout(_MAX_BATCH // 8), np.random.default_rng(0), never), []
        machine.max_steps = 4 * _BLAMING_STEPS
        try:
            with np.errstate(all="call", invalid="ignore", call=lambda kind, _: signals.append(kind)):
                machine.run(outcome(machine, machine.execute(self.body, {})))
        except (Stopped, NoLiveParticles):
            return False
        except Error as fault:
            return not fault.is_numerical or not (signals or isinstance(fault, Extreme))
        return False

    def try_probe(self, max_steps: float, max_algebra: float = math.inf) -> Probe | None:
        machine = _Probing(self.context, self.delays, max_steps)
        machine.graph.allowance = max_algebra
        self.ledger = machine.ledger
        try:
            has_died = finish(machine, self.body) is None and machine.log_weights.max() == -math.inf
        except (Stopped, TooMuchAlgebra):
            return None
        finally:
            self.has_parted = bool(machine.parted_steps)
        held = machine.most_held / _PROBE_SIZE
        self.probe = Probe(machine.steps, machine.operations, machine.entries, machine.parted_steps, held, has_died)
        return self.probe

    @cached_property
    def probe(self) -> Probe:
        probe = self.try_probe(math.inf)
        assert probe
        return probe

    def batch_size(self, particles: int) -> int:
        if particles <= _PROBE_SIZE or self._max_work < math.inf:  # a probe might take longer than is allowed
            return particles
        fitting = max(1, int(2 * MAX_HELD_NUMBERS / (1 + self.probe.held_per_particle)))
        return min(_MAX_BATCH, 1 << fitting.bit_length() - 1)

    def simulate(self, layout: Layout, seed: np.random.SeedSequence, stop: ctypes.c_int64) -> Sample:
        gc.collect(1)  # the last batch's machine is in a cycle with its columns
        machine = self._batch(self.context, layout, np.random.Generator(np.random.SFC64(seed)), self.delays)
        machine.goes_on, machine.max_steps = lambda: not stop.value and machine.work < self._max_work, 0
        value = finish(machine, self.body)
        top = float(machine.log_weights.max())
        place = None if value is None or top == -math.inf else machine.place
        weights = np.exp(machine.log_weights - (top if place else 0))
        return Sample(place, value, weights, top, machine.group_starts, machine.work, machine.has_resampled)

    def impossibility(self) -> Error:
        """Where the last of a few particles lose their weight."""
        machine = Batch(self.context, Layout(8 * _PROBE_SIZE), np.random.default_rng(0), self.delays)
        finish(machine, self.body)
        return machine.last_fatal or Error("no run survives this query")

    def costliest_observe(self) -> Span | None:
        """The one whose weights alone would leave the fewest effective samples, as far as a short run shows."""
        machine = Batch(self.context, Layout(_BLAMING_SIZE), np.random.default_rng(0), self.delays)
        by_site: dict[Span, Array] = defaultdict(lambda: np.zeros(_BLAMING_SIZE))

        def record(change: Array | float) -> None:
            by_site[machine.site.span][machine.place.ids] += change

        machine.on_weight, machine.max_steps = record, _BLAMING_STEPS
        with suppress(Stopped, Error):
            finish(machine, self.body)
        costs = {span: _cost(log_weights) for span, log_weights in by_site.items()}
        return max((span for span in costs if costs[span] > 1e-9), key=costs.__getitem__, default=None)


def finish(machine: Batch, body: ir.Node) -> Value:
    """The outcome of running a query to its end, or None if no particle gets there."""
    try:
        with np.errstate(all="ignore"):
            return machine.run(outcome(machine, machine.execute(body, {})))
    except NoLiveParticles:
        return None


class _Probing(Batch):
    """It stops after `max_steps`, and finds how many numbers its columns hold at once."""

    def __init__(self, context: Context, delays: Delays, max_steps: float) -> None:
        super().__init__(context, Layout(_PROBE_SIZE), np.random.default_rng(0), delays)
        self.max_steps = max_steps
        self.held = self.most_held = 0
        self.parted_steps: Counter[int] = Counter()
        self._sizes: dict[int, tuple[object, int]] = {}
        self._freed: list[object] = []

    def column(self, data: Array, kind: Kind, population: Population | None = None) -> Num:
        column = super().column(data, kind, population)
        if isinstance(column, Column):
            watch = weakref.ref(column, self._freed.append)  # a finaliser in Python would swallow Ctrl-C
            self._sizes[id(watch)] = (watch, len(data))
            self.held += len(data)
        while self._freed:
            self.held -= self._sizes.pop(id(self._freed.pop()))[1]
        self.most_held = max(self.most_held, self.held)
        return column

    def count_step(self) -> None:
        if self.splits + self.away >= _DEEP_SPLITS:
            self.parted_steps[self.place.size] += 1
            self.max_steps -= _WORK_OF_PARTING - 1
        super().count_step()


def _cost(log_weights: Array) -> float:
    """The log of the factor lost. Few particles cannot show a large one, so the spread of the logs adds to it."""
    gaps = log_weights[np.isfinite(log_weights)]
    if not len(gaps):
        return math.inf
    gaps -= gaps.max()
    weights = np.exp(gaps)
    return math.log(len(log_weights) * (weights @ weights) / weights.sum() ** 2) + math.log1p(-np.median(gaps)) / 4
