"""Runs a plan's batches, on threads if the engine can, and merges them in order."""

import ctypes
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np

from ppc.runtime.inference.engine import Engine
from ppc.runtime.inference.posterior import Posterior, from_summary
from ppc.runtime.inference.request import Progress
from ppc.runtime.inference.summary import Summary, summarise
from ppc.runtime.islands import Layout, Plan
from ppc.runtime.ops import Unknown


@dataclass
class Runner:
    """`engines` gives the engines for a run of some size, with or without resampling, best first."""

    engines: Callable[[int, bool], Iterable[Engine]]
    seed: int
    threads: int
    progress: Progress | None = None
    spent: float = 0.0  # the work of all its runs
    can_resample: bool = True  # until a run shows that the program gives no occasion
    _runs: Iterator[int] = field(default_factory=count)

    def run(self, particles: int, islands: int | None) -> Posterior:
        number = next(self._runs)
        for engine in self.engines(particles, islands is not None):
            try:
                summary = self._summary(engine, Plan(particles, engine.batch_size(particles), islands), number)
            except Unknown:  # an integer outgrew the engine
                continue
            self.spent += summary.work
            self.can_resample = summary.has_resampled if islands else self.can_resample
            return from_summary(summary, "smc" if islands else "importance", engine.name)
        raise AssertionError("the last engine runs every program")

    def _summary(self, engine: Engine, plan: Plan, number: int) -> Summary:
        stop = ctypes.c_int64(0)

        def batch(index: int, layout: Layout) -> Summary:
            seed = np.random.SeedSequence(self.seed, spawn_key=(number, index))
            jitter = (index * 0.6180339887498949 + self.seed % 1000 / 1000) % 1
            return summarise(engine.simulate(layout, seed, stop), layout, layout.size / plan.particles, index, jitter)

        total, jobs = Summary(), enumerate(plan.layouts())
        parts = _in_threads(batch, jobs, self.threads, stop) if engine.is_parallel else (batch(*job) for job in jobs)
        try:
            for part in parts:
                total.absorb(part)
                if self.progress:
                    self.progress("smc" if plan.islands else "importance", int(total.particles.sum()), plan.particles)
        finally:
            parts.close()
        return total


def _in_threads(
    work: Callable[[int, Layout], Summary], jobs: Iterator[tuple[int, Layout]], threads: int, stop: ctypes.c_int64
) -> Generator[Summary, None, None]:
    """Even one thread is a worker, so that the main thread is free to hear Ctrl-C."""
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Summary]] = deque()
        try:
            while True:
                waiting.extend(pool.submit(work, *job) for job in islice(jobs, 4 * threads - len(waiting)))
                if not waiting:
                    return
                yield waiting.popleft().result()
        finally:
            stop.value = 1
            pool.shutdown(cancel_futures=True)
