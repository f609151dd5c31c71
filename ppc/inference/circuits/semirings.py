"""The ways to add and multiply weights: each as NumPy prepares its numbers, and as native code combines them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from ppc.compiler.llvm.builder import REAL, Builder, Register, Variable
from ppc.compiler.llvm.mathematics import normal_log, small_exp
from ppc.inference.circuits.loops import Memory
from ppc.runtime import ops
from ppc.runtime.ops import Num, where
from ppc.runtime.population import Array

States = Callable[[], AbstractContextManager[Register]]  # a loop over the terms of a sum


class Semiring:
    """Weights are held as logs, unless a subclass says otherwise. Every table and message is scaled to at most 1."""

    one, zero = 0.0, -math.inf

    def encode(self, logs: Array) -> Array:
        return logs

    def times(self, a: Num, b: Num) -> Num:
        return a + b

    def rescaling(self, code: Builder, top: Register) -> tuple[Num, Num]:
        """What to multiply by so that `top` becomes 1, and the log of `top`."""
        return where(top > -math.inf, -top, 0.0), top

    def add(self, code: Builder, terms: Memory, states: States, least: Variable) -> tuple[Num, Num]:
        """The sum of the terms. They are replaced by plain numbers in proportion to their shares, with this total.

        `least` is lowered to any term that may have underflowed.
        """
        raise NotImplementedError

    def _largest(self, code: Builder, terms: Memory, states: States) -> Register:
        top = code.variable(self.zero, REAL, terms.is_vector)
        with states() as state:
            top.set(larger(terms[state], top.get()))
        return top.get()


def larger(new: Num, old: Num) -> Num:
    return where(new > old, new, old)


class LogSum(Semiring):
    def add(self, code: Builder, terms: Memory, states: States, least: Variable) -> tuple[Num, Num]:
        top, total = self._largest(code, terms, states), code.variable(0.0, REAL, terms.is_vector)
        with states() as state:
            terms[state] = weight = small_exp(code, terms[state] - top)
            total.set(total.get() + weight)
        return top + normal_log(code, larger(total.get(), 1.0)), total.get()


class Max(Semiring):
    """The first of the largest terms has the whole share, so that ties still give one assignment."""

    def add(self, code: Builder, terms: Memory, states: States, least: Variable) -> tuple[Num, Num]:
        top, total = self._largest(code, terms, states), code.variable(0.0, REAL, terms.is_vector)
        with states() as state:
            terms[state] = weight = where(ops.eq(terms[state], top) & (top > -math.inf), 1 - total.get(), 0.0)
            total.set(total.get() + weight)
        return top, total.get()


class PlainSum(Semiring):
    """Several times faster than logs, but it can underflow. A true zero is held as NaN, so underflow always shows."""

    one, zero = 1.0, 0.0

    def encode(self, logs: Array) -> Array:
        return np.where(logs > -np.inf, np.exp(logs), np.nan)

    def times(self, a: Num, b: Num) -> Num:
        return a * b

    def rescaling(self, code: Builder, top: Register) -> tuple[Num, Num]:
        return 1 / top, where(top > 0, normal_log(code, top), -math.inf)

    def add(self, code: Builder, terms: Memory, states: States, least: Variable) -> tuple[Num, Num]:
        total = code.variable(0.0, REAL, terms.is_vector)
        with states() as state:
            term = terms[state]
            least.set(where(term < least.get(), term, least.get()))
            terms[state] = weight = larger(term, 0.0)
            total.set(total.get() + weight)
        return where(total.get() > 0, total.get(), math.nan), total.get()


LOG_SUM, MAX, PLAIN_SUM = LogSum(), Max(), PlainSum()
