"""Numbers and vectors that are affine in a network's variables."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ppc.compiler.gaussian.network import Block, Network, Term
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op, Varying
from ppc.runtime.population import Array, Indices
from ppc.runtime.stages import Unsupported

_MAX_COPIED, _MAX_TERMS = 6, 3


@lru_cache(maxsize=64)
def repeated(number: float, size: int) -> Array:
    """One array for each, since weights are told apart by identity."""
    return np.full(size, number)


class Form(Varying):
    """`offset` plus multiples of `parts`. A part is a variable, a `Term` with one row, or a form without its offset.

    So a sum costs the same however long it is, and is spelt out only when it is used.
    """

    __slots__ = ("is_spelt", "length", "offset", "parts")
    rank = 3
    kind = Kind.FLOAT

    def __init__(self, offset: float, parts: Sequence[tuple[Any, float]], length: int = 1) -> None:
        self.offset, self.parts, self.length = offset, parts, length
        self.is_spelt = False
        self.name = ""  # nothing is printed, so it needs none

    @property
    def variable(self) -> int | None:
        """If it is just that, apart from its offset."""
        part, multiple = self.parts[0]
        return part if type(part) is int and multiple == 1 and len(self.parts) == 1 else None

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        a, b = args[0], args[-1]
        other = b if a is self else a
        if op is ops.add or op is ops.sub:
            sign = 1.0 if op is ops.add else -1.0
            if type(other) is Form:
                return Form(a.offset + sign * b.offset, ((a, 1.0), (b, sign)), a.length + b.length)
            if a is self:
                return self._rescaled(self.offset + sign * other, 1.0)
            return self._rescaled(other + sign * self.offset, sign)
        if op is ops.neg or (type(other) is not Form and (op is ops.mul or (op is ops.div and a is self))):
            factor = -1.0 if op is ops.neg else other if op is ops.mul else ops.div(1.0, other)
            if math.isfinite(factor):
                return self._rescaled(self.offset * factor, factor) if factor else 0.0 * self.offset
        elif op is ops.to_float:
            return self
        elif op is ops.exp:
            return Exponential(self)
        elif op is ops.le and a == -math.inf:  # how a mean is checked
            return bool(self.offset >= a)
        raise Unsupported("it is not linear")

    def _rescaled(self, offset: float, factor: float) -> "Form":
        part, multiple = self.parts[0] if len(self.parts) == 1 else (self, 1.0)
        return Form(offset, ((part, multiple * factor),), self.length)

    def spell(self, network: Network, *, may_name: bool = True) -> None:
        """Give the network its variables as parents. A long sum that is used again becomes one variable first."""
        waiting: list[tuple[Any, float]] = [(self, 1.0)]
        found = []
        while waiting:
            part, multiple = entry = waiting.pop()
            if type(part) is not Form:
                found.append(entry)
                continue
            if may_name and part.is_spelt and part.length > _MAX_COPIED and type(part.parts[0][0]) is not Term:
                part.name_in(network)
            part.is_spelt = True
            waiting += part.parts if multiple == 1 else [(inner, multiple * each) for inner, each in part.parts]
        for part, multiple in found:
            if type(part) is int:
                network.parents.append(part)
                network.slopes.append(multiple)
            else:
                network.add_parents(part.variables, multiple * part.weights)

    def name_in(self, network: Network, *, in_parts: bool = False) -> int:
        """The variable that it is, apart from its offset."""
        if (variable := self.variable) is None:
            self.spell(network, may_name=not self.is_spelt)
            variable = network.add_running_sum() if in_parts else network.add_variable(0.0, 0.0)
            self.parts, self.length = ((variable, 1.0),), 1
        return variable


class Exponential(Varying):
    """Of a form. It has a closed form as a result, and is good for nothing else."""

    __slots__ = ("form",)
    rank = 4
    kind = Kind.FLOAT

    def __init__(self, form: Form) -> None:
        self.form, self.name = form, ""

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        raise Unsupported("it is not linear")


class Forms(Sequence[Form]):
    """The store of a vector of forms: `offset` plus the terms. Its entries are made only if they are looked at."""

    def __init__(self, offset: Array, terms: Sequence[Term], variables: Indices | None = None) -> None:
        self.offset, self.terms = offset, terms
        self.variables = variables  # if it is just those, apart from its offset

    @classmethod
    def of(cls, offset: Array, variables: Indices) -> "Forms":
        return cls(offset, [Term(variables, repeated(1.0, len(variables)))], variables)

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[each] for each in range(*at.indices(len(self)))]
        parts = [
            (int(variables[at]), float(weights[at])) if weights.ndim == 1 else (Term(variables, weights[at]), 1.0)
            for variables, weights in self.terms
        ]
        return Form(float(self.offset[at]), parts, len(parts))

    def name_in(self, network: Network) -> Indices:
        """The variables that it is, apart from its offset."""
        if self.variables is None:
            self.variables = network.add_block(Block(np.zeros(len(self)), self.terms, None))
            self.terms = [Term(self.variables, repeated(1.0, len(self)))]
        return self.variables

    def transformed(self, weights: Array, network: Network) -> "Forms":
        """A matrix, or the diagonal of one, times this."""
        offset = weights * self.offset if weights.ndim == 1 else weights @ self.offset
        return Forms(offset, [Term(self.name_in(network), weights)])

    def plus(self, other: "Forms | Array", network: Network) -> "Forms":
        if not isinstance(other, Forms):
            return Forms(self.offset + other, self.terms, self.variables)
        for each in (self, other):
            if len(each.terms) > _MAX_TERMS:
                each.name_in(network)
        return Forms(self.offset + other.offset, [*self.terms, *other.terms])
