"""Runs a plan's batches, here or on a pool of workers, and merges them in order."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from threading import Lock
from typing import NamedTuple

import numpy as np

from ppc.grammar.errors import Error
from ppc.inference.request import Account, Progress
from ppc.runtime.engine import Engine, Interpreter
from ppc.runtime.islands import Layout, Plan
from ppc.runtime.jobs import AHEAD, Flag, Pool, in_threads
from ppc.runtime.ops import Unknown
from ppc.runtime.results.estimation import from_summary
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.results.summary import Summary, summarise
from ppc.runtime.results.tallies import Kept
from ppc.runtime.stages import optional_stage

Candidates = Callable[[int, bool], Iterable[Engine]]  # for a run of some size, with or without resampling, best first
Batch = tuple[int, Layout]

_FEWEST_STRETCHES, _MOST_STRETCHES = 2**8, 2**13
_MOST_IN_A_JOB = 256  # batches
_TRIAL_SIZES, _TELLING_WORK = (16, 256), 1e6
_CHEAP_RUN = 1e8  # which no budget makes smaller
_WORK_OF_NOTHING = 1_000  # for a particle of a program that takes no step, so that a budget still runs out


class _Run(NamedTuple):
    """All that its batches depend on. `rank` is its engine's place among the candidates."""

    plan: Plan
    rank: int
    seed: int
    number: int

    @property
    def stretch(self) -> int:
        """Of so many batches in a row, only one keeps its draws. Small batches mean wide draws, so fewer are kept."""
        return -(-self.plan.batches // min(max(self.plan.batch_size, _FEWEST_STRETCHES), _MOST_STRETCHES))

    def summary(self, engine: Engine, batch: Batch, stop: Flag) -> Summary:
        index, layout = batch
        seed = np.random.SeedSequence(self.seed, spawn_key=(self.number, index))
        jitter = (index * 0.6180339887498949 + self.seed % 1000 / 1000) % 1
        share = self.stretch * layout.size / self.plan.particles
        return summarise(engine.simulate(layout, seed, stop), layout, share, index, jitter)

    def summaries(self, rebuilt: "_Rebuilt", batches: Sequence[Batch], stop: Flag) -> list[Summary]:
        """A worker's job. It merges nothing, since another order of sums would give other last digits."""
        engine = rebuilt.engine(self)
        with nullcontext() if engine.is_parallel else rebuilt.lock:
            return [self.summary(engine, batch, stop) for batch in batches]


class _Rebuilt:
    """A worker's own engines, which its threads share."""

    def __init__(self, recipe: Callable[[], Candidates]) -> None:
        self._candidates, self.lock = recipe(), Lock()

    def engine(self, run: _Run) -> Engine:
        with self.lock:
            engines = self._candidates(run.plan.particles, run.plan.islands is not None)
            engine = next(islice(engines, run.rank, None))
            if engine.is_parallel:
                engine.batch_size(run.plan.particles)  # a kernel sizes its buffers by this
            return engine


@dataclass
class Runner:
    """Long runs go to the `pool`, if there is a `recipe` from which its workers can make the same `engines`."""

    engines: Candidates
    seed: int
    threads: int
    progress: Progress | None = None
    pool: Pool | None = None
    recipe: Callable[[], Candidates] | None = None
    account: Account = field(default_factory=Account)
    can_resample: bool = True  # until a run shows that the program gives no occasion
    _runs: Iterator[int] = field(default_factory=count)

    def __post_init__(self) -> None:
        self._rebuild = partial(_Rebuilt, self.recipe) if self.recipe else None

    @staticmethod
    def of(engine: Engine, seed: int = 0) -> "Runner":
        return Runner(lambda *_: [engine], seed, 1)

    def fitting(self, most: int, max_work: float) -> int:
        """How many particles so much work pays for. They are not cut to where overheads are most of the cost."""
        for engine in self.engines(most, False):
            with _guard(engine), suppress(Unknown):
                cost, size = _cost(engine, False), most
                while cost(size) > max(max_work, _CHEAP_RUN, 2 * cost(_TRIAL_SIZES[0])):
                    size //= 2
                return size
        return most

    def run(self, particles: int, islands: int | None) -> Posterior:
        number, method = next(self._runs), "smc" if islands else "importance"
        for rank, engine in enumerate(self.engines(particles, islands is not None)):
            summary = None
            with _guard(engine), suppress(Unknown):  # an integer outgrew the engine
                run = _Run(Plan(particles, engine.batch_size(particles), islands), rank, self.seed, number)
                summary = self._merged(engine, run, method)
            if summary is None:
                continue
            self.account.spent += summary.work or _WORK_OF_NOTHING * particles
            self.can_resample = summary.has_resampled if islands else self.can_resample
            return from_summary(summary, method, engine.name, self.threads)
        raise AssertionError("the last engine runs every program")

    def _merged(self, engine: Engine, run: _Run, method: str) -> Summary:
        total, stretch = Summary(), run.stretch
        kept, generator = total.tallies.kept, np.random.default_rng([self.seed, run.number])
        with closing(self._summaries(engine, run)) as parts:
            for index, part in enumerate(parts):
                if index % stretch == 0:
                    settled = len(kept)
                total.absorb(part)
                if len(kept) > settled + 1:
                    kept[settled:] = [_either(kept[-2], kept[-1], generator.random())]
                if self.progress:
                    self.progress(method, int(total.particles.sum()), run.plan.particles)
        return total

    def _summaries(self, engine: Engine, run: _Run) -> Generator[Summary]:
        pool, plan, batches = self.pool, run.plan, enumerate(run.plan.layouts())
        may_leave = pool and (pool.is_remote or not engine.is_parallel) and plan.batches > 1
        if pool and self._rebuild and may_leave and (width := pool.width(work := _expected_work(engine, plan))):
            most = min(plan.batches * pool.job_work / work, plan.batches / (AHEAD * width), _MOST_IN_A_JOB)
            groups = iter(lambda: list(islice(batches, max(1, int(most)))), [])
            with closing(pool.map(self._rebuild, run.summaries, groups, min(width, plan.batches))) as lists:
                for summaries in lists:
                    yield from summaries
        elif engine.is_parallel:
            yield from in_threads(partial(run.summary, engine), batches, self.threads)
        else:
            yield from (run.summary(engine, batch, Flag(0)) for batch in batches)


def _guard(engine: Engine) -> AbstractContextManager[None]:
    return nullcontext() if isinstance(engine, Interpreter) else optional_stage("a native kernel")


def _expected_work(engine: Engine, plan: Plan) -> float:
    return _cost(engine, plan.islands is not None)(plan.particles)


def _cost(engine: Engine, resamples: bool) -> Callable[[int], float]:
    """The work of a run, by its size. A kernel is tried on more particles only if a few cost little."""
    if isinstance(engine, Interpreter):
        probe = engine.probe
        return lambda particles: probe.work(particles) * (1 + resamples)

    def work_of(size: int, stop: Flag) -> float:
        return engine.simulate(Layout(size, resamples=resamples), np.random.SeedSequence(0), stop).work

    each = 0.0
    with suppress(Error):  # it is for the run itself to meet a fault
        for size in _TRIAL_SIZES:
            (work,) = in_threads(work_of, [size], 1)
            each = work / size
            if work > _TELLING_WORK:
                break
    return lambda particles: each * particles


def _either(one: Kept, other: Kept, uniform: float) -> Kept:
    """One of two batches' draws, chosen by their weights, to stand for both."""
    masses = [each.log_weight + math.log(each.entries.shape[1]) for each in (one, other)]
    both = float(np.logaddexp.reduce(masses))
    chosen = one if uniform < math.exp(masses[0] - both) else other
    return chosen._replace(log_weight=both - math.log(chosen.entries.shape[1]))
