"""How a stage steps aside: it may decline a program, and if it only saves work, its own fault costs no answer."""

from collections.abc import Iterator
from contextlib import contextmanager

from ppc.grammar.errors import Error, log_internal_error

INTERNAL_ERROR = "ppc met an internal error"  # as the reason why a stage was not used


class Unsupported(Exception):
    """Why a program, or one loop of it, cannot be traced, solved or compiled in this way."""


@contextmanager
def optional_stage(name: str) -> Iterator[None]:
    """If the block fails, and not by the user's fault, this says so and goes on after it."""
    try:
        yield
    except Error:
        raise
    except Exception as fault:
        log_internal_error(fault, name)
