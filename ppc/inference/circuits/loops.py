"""What the native code of circuits and of samplers share: loops, arrays, and calls that Ctrl-C can stop."""

import ctypes
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppc.compiler.llvm import jit
from ppc.compiler.llvm.builder import POINTER, REAL, WORD, Builder, Register
from ppc.runtime import jobs
from ppc.runtime.ops import Num
from ppc.runtime.population import Array, Indices

Result = TypeVar("Result")
WORDS, REALS, VECTORS = (WORD, False), (REAL, False), (REAL, True)  # kinds of argument
_BRIEF = 2**22  # work that is over before anyone could ask to stop it


@contextmanager
def between(code: Builder, start: Num, end: Num) -> Iterator[Register]:
    """A loop that may not run at all."""
    with code.when(start < end), code.counting(end - start) as index:
        yield start + index


class Memory:
    """An array, as native code sees it. Each entry may be a vector."""

    def __init__(self, code: Builder, base: Register, element: str, is_vector: bool = False) -> None:
        self.code, self.base, self.element, self.is_vector = code, base, element, is_vector

    def _address(self, index: Num) -> Register:
        return self.code.offset(self.base, index * self.code.lanes if self.is_vector else index)

    def __getitem__(self, index: Num) -> Register:
        return self.code.load(self._address(index), self.element, self.is_vector)

    def __setitem__(self, index: Num, value: Num) -> None:
        self.code.store(self._address(index), self.code.register(value, self.element, self.is_vector))


class Arguments:
    """The arrays that native functions take, by name: the type of each one's entries, and whether they are vectors."""

    def __init__(self, **kinds: tuple[str, bool]) -> None:
        self.kinds = {"stop": WORDS, **kinds}

    def compiled(self, code: Builder, writer: Callable[[Any], object], names: Sequence[str]) -> "Functions":
        """A function for each of these methods of the `writer`, which gets a `Memory` for each array, and `poll`.

        A function returns 1, unless it finishes early.
        """

        def body(method: str, *bases: Register) -> Register:
            arrays = {
                name: Memory(code, base, element, is_vector and code.lanes > 1)
                for (name, (element, is_vector)), base in zip(self.kinds.items(), bases, strict=True)
            }
            getattr(writer(SimpleNamespace(poll=partial(code.poll, bases[0], 0), **arrays)), method)()
            return code.word(1)

        for name in names:
            code.define(name, [(POINTER, False)] * len(self.kinds), partial(body, name))
        library = jit.Library(code.text(), code.symbols, jit.host())
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * len(self.kinds))
        return Functions(library, {name: signature(library.address(name)) for name in names})

    def addresses(self, arrays: Mapping[str, Array]) -> list[int]:
        """The caller keeps the arrays alive. Those that a function does not use may be left out."""
        return [arrays[name].ctypes.data if name in arrays else 0 for name in self.kinds]


class Functions(NamedTuple):
    library: object  # their code lives as long as this does
    named: Mapping[str, Callable[..., int]]


def in_threads(job: Callable[[int, Indices], Result], count: int, threads: int) -> Generator[Result, None, None]:
    """Each job is given its number, and the flag that stops it as an array."""
    return jobs.in_threads(lambda at, stop: job(at, np.asarray(stop).reshape(1)), range(count), threads)


def stoppable(job: Callable[[Indices], Result], work: int) -> Result:
    if work < _BRIEF:
        return job(np.zeros(1, np.intp))
    (result,) = in_threads(lambda _, stop: job(stop), 1, 1)
    return result
