"""What belongs to the whole process: its settings, single objects and installed packages.

The program that hosts ppc gets its own settings back.
"""

import gc
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache, wraps
from importlib.util import find_spec
from threading import Lock, RLock
from typing import ParamSpec, TypeVar

from ppc.grammar.errors import Error

_RECURSION_LIMIT = 10_000  # enough for the passes over the most deeply nested program that is allowed
_NEW_OBJECTS = 50_000  # between two searches for cycles: evaluation makes many small objects and few cycles

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Setting = TypeVar("Setting")


class SharedSetting:
    """A context manager for any number of threads: the first to enter makes `change`, and the last to leave undoes it.

    If each thread saved and restored the setting, one could save another's change as the host's own. The setting
    belongs to the process, so there is one of these for each, in a module.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change = change
        self._lock = Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


@contextmanager
def _changed(read: Callable[[], Setting], write: Callable[[Setting], None], wanted: Setting) -> Iterator[None]:
    """A value that the host sets meanwhile stays."""
    before = read()
    write(wanted)
    try:
        yield
    finally:
        if read() == wanted:
            write(before)


@SharedSetting
@contextmanager
def room_to_evaluate() -> Iterator[None]:
    """Deep recursion, and few searches for cycles."""
    limit, threshold = sys.getrecursionlimit(), gc.get_threshold()[0]
    rarely = max(threshold, _NEW_OBJECTS) if threshold else 0  # 0 means never
    with (
        _changed(sys.getrecursionlimit, sys.setrecursionlimit, max(limit, _RECURSION_LIMIT)),
        _changed(lambda: gc.get_threshold()[0], gc.set_threshold, rarely),
    ):
        yield


@SharedSetting
@contextmanager
def serial_blas() -> Iterator[None]:
    """threadpoolctl lets only the thread that set a limit lift it, so one thread is kept to do both."""
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import threadpool_limits

    with ThreadPoolExecutor(1) as keeper:
        limits = keeper.submit(threadpool_limits, 1, "blas")
        try:
            limits.result()
            yield
        finally:
            keeper.submit(limits.result().restore_original_limits).result()


def deep(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For each way in to code that recurses over a program or its data."""

    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        try:
            with room_to_evaluate:
                return function(*args, **options)
        except RecursionError:
            raise Error("the program or its data is nested too deeply") from None

    return call


def deep_steps(steps: Generator[Returned]) -> Generator[Returned]:
    """As `deep`, for a generator. Between its steps, the settings are the host's."""
    advance = deep(steps.__next__)
    with closing(steps):
        while True:
            try:
                step = advance()
            except StopIteration:
                return
            yield step


def once(make: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """A cache for things of which there must be only one, whichever threads ask first.

    `functools.cache` may call `make` twice, and native code would then point into the copy that is freed.
    """
    remembered: Callable[..., Returned] = cache(make)
    lock = RLock()

    @wraps(make)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with lock:
            return remembered(*args, **options)

    return call


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Refuse, unless these optional dependencies are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise Error(f"{purpose} needs {module}; install it with: pip install 'ppc-lang[{extra}]'")
