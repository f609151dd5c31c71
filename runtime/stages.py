"""A fault of ppc's own in a stage that only saves work must not cost the answer."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppc.grammar.errors import Error

INTERNAL_ERROR = "ppc met an internal error"  # as the reason why a stage was not used


@contextmanager
def optional_stage(name: str) -> Iterator[None]:
    """If the block fails, and not by the user's fault, this says so and goes on after it."""
    try:
        yield
    except Error:
        raise
    except RecursionError:
        pass  # a stage may nest a program more deeply than it was written; if not, the next one refuses it too
    except Exception as fault:
        logging.getLogger("ppc").warning("warning: %s; going on without it", internal_error(fault, f" in {name}"))


def internal_error(fault: Exception, where: str = "") -> str:
    """One line that is enough to report the fault."""
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    summary = traceback.format_exception_only(fault)[0].splitlines()[0]
    return f"internal error{where} ({summary}, at {Path(frame.filename).name}:{frame.lineno})"
