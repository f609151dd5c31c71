"""A progress bar for runs that turn out to be long."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ppc.inference.request import Progress

_SECONDS_BEFORE_SHOWING = 0.7
_SECONDS_BETWEEN_UPDATES = 0.1


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """It is drawn from a thread of its own, so that a short run never loads rich."""
    latest: tuple[str, int, int | None] = ("compiling", 0, None)
    finished = threading.Event()

    def report(method: str, done: int, total: int) -> None:
        nonlocal latest
        latest = (method, done, total)

    def show() -> None:
        if finished.wait(_SECONDS_BEFORE_SHOWING):
            return
        import rich.console
        import rich.progress

        with rich.progress.Progress(
            console=rich.console.Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task("", total=None)
            while not finished.wait(_SECONDS_BETWEEN_UPDATES):
                bar.update(task, description=latest[0], completed=latest[1], total=latest[2])

    thread = threading.Thread(target=show)
    thread.start()
    try:
        yield report
    finally:
        finished.set()
        thread.join()
