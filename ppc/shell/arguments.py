"""The types of the command line's arguments. Each imports the compiler only when it is used."""

import math
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from ppc.grammar.errors import Error


class _Input(click.types.StringParamType):
    """Completed as a file. It is not checked here, as its reader says better what is wrong."""

    name = "file"

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


INPUT = _Input()
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)


class Listed(click.Choice[str]):
    """One of the names that a module's constant has, or its function gives."""

    case_sensitive = True

    def __init__(self, module: str, constant: str) -> None:
        self._home = module, constant

    @cached_property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        module, constant = self._home
        names = getattr(import_module(module), constant)
        return tuple(names() if callable(names) else names)

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        """The default is known to be right, so nothing is loaded to check it."""
        return value if param and value == param.default else super().convert(value, param, ctx)


class Method(Listed):
    """It also takes Anglican's names."""

    def __init__(self) -> None:
        super().__init__("ppc.options", "all_methods")

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from ppc.options import method_named

        try:
            return method_named(value)
        except Error as error:
            self.fail(error.message, param, ctx)


def count(text: str) -> int:
    from ppc.options import MAX_PARTICLES

    return _whole(text, MAX_PARTICLES)


def seed(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 2**128):
        raise ValueError(f"{text} is not a whole number from 0 to 2^128")
    return int(text)


def threads(text: str) -> int:
    from ppc.options import MAX_THREADS

    return _whole(text, MAX_THREADS)


def _whole(text: str, most: int) -> int:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (1 <= number <= most and number == int(number)):
        raise ValueError(f"{text} is not a whole number from 1 to {most:g}")
    return int(number)
