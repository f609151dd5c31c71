"""The `ppc` program."""

import gc
import os
import sys


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the threads are ppc's own; NumPy's would only delay the start
    gc.set_threshold(50_000, 20, 100)  # evaluation makes many small objects and few cycles
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from ppc.cli import cli

        cli(prog_name="ppc")
    except KeyboardInterrupt:
        os._exit(130)
    except SystemExit as end:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(
            int(end.code or 0)
        )  # there is nothing to gain by freeing memory, or by waiting for an interrupted compiler


if __name__ == "__main__":
    main()
