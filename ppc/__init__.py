"""ppc: an optimising compiler and runtime for Anglican, a probabilistic Lisp."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ppc.grammar.errors import Error
    from ppc.model import Model, compile, evaluate, load  # noqa: A004
    from ppc.report import Result, Unreliable

__all__ = ["Error", "Model", "Result", "Unreliable", "compile", "evaluate", "load"]


def __getattr__(name: str) -> object:
    """Load on first use, so that the program can set NumPy up before it is imported."""
    if name not in __all__:
        raise AttributeError(f"module 'ppc' has no attribute '{name}'")
    return getattr(import_module("ppc.model"), name)
