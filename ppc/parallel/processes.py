"""Other processes of this machine, for work that holds Python's lock.

They are started afresh, never forked, and import nothing of the user's. So a script needs no `__main__` guard, and the
caller may have threads.
"""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from itertools import cycle

from ppc.parallel.messages import opened, packed
from ppc.runtime.jobs import AHEAD, Built, Done, Flag, Item, Lost, in_order

_WORK_TO_START = 6e8  # each process must get as much work as starting it takes, in nominal nanoseconds


class Processes:
    """None is started until it is needed."""

    is_remote = False
    job_work = 5e7

    def __init__(self, most: int) -> None:
        self._most = most if sys.executable and not hasattr(sys, "frozen") else 1
        self._children: list[_Child] = []
        self.was_used = False

    def width(self, work: float) -> int:
        width = int(min(self._most, work / _WORK_TO_START))
        return width if width > 1 else 0

    def map(
        self, recipe: Callable[[], Built], job: Callable[[Built, Item, Flag], Done], items: Iterable[Item], width: int
    ) -> Generator[Done]:
        def start(item: Item) -> Callable[[], Done]:
            child = next(children)
            if child.recipe is not recipe:
                child.send(True, packed(recipe))
                child.recipe = recipe
            child.send(False, packed((job, item)))
            return lambda: opened(child.receive())

        self.was_used = True
        try:
            while len(self._children) < width:
                self._children.append(_Child())
            children = cycle(self._children[:width])
            yield from in_order(start, items, AHEAD * width)
        except BaseException:
            self.close()  # they are busy with jobs that nobody wants
            raise

    def close(self) -> None:
        for child in self._children:
            child.process.kill()
        while self._children:
            with suppress(OSError), self._children.pop().process:  # which closes its pipes, and waits for it
                pass


class _Child:
    def __init__(self) -> None:
        from subprocess import PIPE, Popen

        self.recipe: object = None
        settings = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-m", "ppc.parallel.child"]
        with _faults_as_errors():  # in a session of its own, it leaves Ctrl-C to this process
            self.process = Popen(command, stdin=PIPE, stdout=PIPE, env=settings, start_new_session=True)

    def send(self, is_recipe: bool, message: bytes) -> None:
        assert self.process.stdin
        with _faults_as_errors():
            pickle.dump((is_recipe, message), self.process.stdin)
            self.process.stdin.flush()

    def receive(self) -> bytes:
        assert self.process.stdout
        with _faults_as_errors():
            reply: bytes = pickle.load(self.process.stdout)
        return reply


@contextmanager
def _faults_as_errors() -> Generator[None]:
    try:
        yield
    except (OSError, EOFError, pickle.UnpicklingError):
        raise Lost("a worker process was lost, perhaps for lack of memory; --threads 1 needs none") from None
