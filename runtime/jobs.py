"""Where independent jobs run: on threads, or on a pool of other processes. Their results always come in order."""

import ctypes
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Protocol, TypeVar

from ppc.grammar.errors import Error

Item = TypeVar("Item")
Done = TypeVar("Done")
Built = TypeVar("Built")
Flag = ctypes.c_int64  # set when a job's result is no longer wanted; native code reads it too

AHEAD = 4  # the jobs that may wait for each worker


class Lost(Error):
    """The workers cannot go on, through no fault of the program or of a row."""


class Pool(Protocol):
    """Other processes. They get no compiled code, only a recipe, which they build once and keep."""

    is_remote: bool
    was_used: bool
    job_work: float  # so much work, in nominal nanoseconds, hides what sending a job costs

    def width(self, work: float) -> int:
        """How many workers should share this much work; 0 if it is better done here."""

    def map(
        self, recipe: Callable[[], Built], job: Callable[[Built, Item, Flag], Done], items: Iterable[Item], width: int
    ) -> Generator[Done]:
        """All of these are pickled. Closing the generator stops the jobs."""

    def close(self) -> None: ...


def in_order(start: Callable[[Item], Callable[[], Done]], items: Iterable[Item], ahead: int) -> Generator[Done]:
    """`start` gives a function that waits for the result. No more than `ahead` are held, so memory stays constant."""
    items, waiting = iter(items), deque[Callable[[], Done]]()
    while True:
        waiting.extend(map(start, islice(items, ahead - len(waiting))))
        if not waiting:
            return
        yield waiting.popleft()()


def in_threads(job: Callable[[Item, Flag], Done], items: Iterable[Item], threads: int) -> Generator[Done]:
    """Even one thread is a worker, so that this one can hear Ctrl-C and raise the flag that each job is given."""
    stop, pool = Flag(0), ThreadPoolExecutor(threads)
    try:
        yield from in_order(lambda item: pool.submit(job, item, stop).result, items, AHEAD * threads)
    finally:
        stop.value = 1
        pool.shutdown(cancel_futures=True)
