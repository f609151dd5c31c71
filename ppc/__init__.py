"""ppc: an optimising compiler and runtime for Anglican, a probabilistic Lisp."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ppc.evaluation import evaluate
    from ppc.grammar.errors import Error
    from ppc.loading import compile, load  # noqa: A004
    from ppc.model import Model
    from ppc.outputs.report import Fit, Result, Unreliable
    from ppc.outputs.rows import Row

__all__ = ["Error", "Fit", "Model", "Result", "Row", "Unreliable", "compile", "evaluate", "load"]
_HOMES = {
    "Error": "grammar.errors",
    "Fit": "outputs.report",
    "Model": "model",
    "Result": "outputs.report",
    "Row": "outputs.rows",
    "Unreliable": "outputs.report",
    "compile": "loading",
    "evaluate": "evaluation",
    "load": "loading",
}


def __getattr__(name: str) -> object:
    """Load on first use, so that the program can set NumPy up before it is imported."""
    if name not in _HOMES:
        raise AttributeError(f"module 'ppc' has no attribute '{name}'")
    return getattr(import_module(f"ppc.{_HOMES[name]}"), name)
