"""The `ppc` program."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress

_INTERRUPTED, _PIPE_CLOSED = 130, 141
_SECONDS_TO_TIDY_UP = 0.8


def _interrupt(*_: object) -> None:
    """Python drops an exception that lands in a finaliser, and so may a library, so Ctrl-C also sets a deadline."""
    threading.Timer(_SECONDS_TO_TIDY_UP, os._exit, [_INTERRUPTED]).start()
    raise KeyboardInterrupt


def _spare_modules(*_: object) -> None:
    """What is there at the first search for cycles is mostly modules, so it is never searched."""
    gc.freeze()
    gc.callbacks.remove(_spare_modules)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the threads are ppc's own; NumPy's would only delay the start
    gc.set_threshold(100_000, 20, 100)  # evaluation makes many small objects and few cycles
    gc.callbacks.append(_spare_modules)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    if sys.stdout is None:
        sys.exit("error: standard output is closed")
    # Always buffered, since under PYTHONUNBUFFERED a short write would lose the rest in silence.
    sys.stdout = open(1, "w", encoding=sys.stdout.encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    try:
        from ppc.shell.cli import cli

        cli(prog_name="ppc")
    except KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    except BrokenPipeError:  # while click itself was writing
        os._exit(_PIPE_CLOSED)
    except SystemExit as end:
        with suppress(OSError):  # every write is flushed, so a fault here has been reported
            sys.stdout.flush()
        os._exit(int(end.code or 0))  # nothing is gained by freeing memory, or by waiting for an interrupted compiler


if __name__ == "__main__":
    main()
