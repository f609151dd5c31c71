"""How a library module declares its primitives."""

from collections.abc import Callable, Mapping
from inspect import isgeneratorfunction

from ppc.grammar.values import Value
from ppc.runtime.values import Primitive

Function = Callable[..., Value]


def primitive(name: str, *, effectful: bool = False) -> Callable[[Function], Primitive]:
    return lambda run: Primitive(name, not isgeneratorfunction(run), run, effectful)


def primitives(table: Mapping[str, Function], *, always_fail: bool = False) -> tuple[Primitive, ...]:
    return tuple(Primitive(name, True, run, always_fails=always_fail) for name, run in table.items())
