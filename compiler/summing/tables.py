"""A number that depends on finite variables, as a table with an entry for each of their joint states."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.tracing.terms import Scope, Term
from ppc.grammar import ir
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num
from ppc.runtime.population import Array

_MAX_AXES = 32  # NumPy's limit. Variables of one state reach it in a small table.


@dataclass(eq=False)
class Variable:
    """One in a loop stands for one in each iteration. Seen from after the loop, it is that of the last iteration.

    It is a draw; or has a `definition`, which gives the position of its value; or is what its loop carries from
    `initial` and then from each iteration's `following`; or is the item at `index` of those that `writers` stored.
    """

    number: float  # no two are the same
    scope: Scope
    values: Array
    kind: Kind
    sites: frozenset[ir.Node]  # the draws that it comes from
    name: str | None = None
    definition: "StateTable | None" = None
    initial: "Variable | None" = None
    following: "Variable | None" = None
    index: Num = None
    writers: list["Writer"] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def table(self) -> "StateTable":
        return StateTable((self,), self.values, self.kind)

    @property
    def level(self) -> "StateTable":
        """The same weight for each state."""
        return StateTable((self,), np.zeros(self.size))

    @property
    def idle(self) -> "StateTable":
        """Where its draw is not made, it keeps to its first state."""
        return StateTable((self,), np.where(np.arange(self.size) == 0, 0.0, -math.inf))


class Writer(NamedTuple):
    scope: Scope
    guard: Num
    position: Num
    variable: Variable


Variables = tuple[Variable, ...]  # in the order of their numbers


class StateTable(NamedTuple):
    """Its entries are booleans or floats, or else objects, some of them terms that no finite variable enters."""

    variables: Variables
    entries: Array
    kind: Kind = Kind.FLOAT

    @property
    def is_symbolic(self) -> bool:
        return bool(self.entries.dtype == object)

    def over(self, variables: Variables) -> Array:
        """The entries, ready to broadcast over more variables."""
        if len(variables) > _MAX_AXES:
            raise too_wide(variables, f"one number depends on {len(variables)} finite variables")
        return self.entries.reshape([each.size if each in self.variables else 1 for each in variables])

    def numbers(self) -> "StateTable":
        """With entries that are Python's numbers of the right kind, or terms."""
        if self.is_symbolic:
            return self
        entries = (
            np.nan_to_num(self.entries).clip(-(2**62), 2**62).astype(int) if self.kind is Kind.INT else self.entries
        )
        return self._replace(entries=np.asarray(entries).astype(object))


def union(tables: Iterable[StateTable]) -> Variables:
    return tuple(sorted({each for table in tables for each in table.variables}, key=lambda each: each.number))


def sites_of(variables: Iterable[Variable]) -> frozenset[ir.Node]:
    return frozenset().union(*[each.sites for each in variables])


def too_wide(variables: Variables, reason: str, loops: Sequence[ir.Node | None] = ()) -> Obstacle:
    """Unrolled, the loops that the variables come from might make smaller tables."""
    own = [each.scope.site for each in variables if not each.definition and each.scope.parent]
    return Obstacle(reason, loops=[*own, *loops], sites=sites_of(variables))


def size_of(variables: Iterable[Variable]) -> int:
    return math.prod([each.size for each in variables])


def positions(index: Array, size: int) -> Array:
    """Indices that are safe, also where they are not used."""
    return np.asarray(np.fmin(np.fmax(index, 0), size - 1), np.intp)


def table_of(variables: Variables, entries: Sequence[Num], kind: Kind = Kind.FLOAT) -> StateTable:
    if any(isinstance(entry, Term) for entry in entries):
        floats = [float(entry) if type(entry) is int else entry for entry in entries] if kind is Kind.FLOAT else entries
        array = np.fromiter(floats, object, len(entries))
    else:
        array = np.array(entries, bool if kind is Kind.BOOL else float)
    return StateTable(variables, array.reshape([each.size for each in variables]), kind)


def mapped(function: Callable[..., Num], tables: Sequence[StateTable], kind: Kind = Kind.FLOAT) -> StateTable:
    """Entry by entry."""
    variables = union(tables)
    arrays = np.broadcast_arrays(*[table.numbers().over(variables) for table in tables])
    return table_of(variables, list(map(function, *[array.ravel().tolist() for array in arrays])), kind)


def computed(function: Callable[..., Array], tables: Sequence[StateTable], kind: Kind = Kind.FLOAT) -> StateTable:
    """All at once, for tables of constants."""
    variables = union(tables)
    with np.errstate(all="ignore"):
        entries = np.asarray(
            function(*[table.over(variables) for table in tables]), bool if kind is Kind.BOOL else float
        )
    return StateTable(variables, np.broadcast_to(entries, [each.size for each in variables]), kind)


def added(tables: Sequence[StateTable], may_fail: bool = False) -> StateTable:
    """A product of weights. What is impossible stays so; with `may_fail`, also if only the run can tell."""
    if len(tables) == 1:
        return tables[0]
    if not any(table.is_symbolic for table in tables):
        return computed(lambda *arrays: sum(arrays, np.zeros(())), tables)

    def total(*parts: Num) -> Num:
        constant = sum([part for part in parts if not isinstance(part, Term)])
        terms = [part for part in parts if isinstance(part, Term)]
        if constant == -math.inf or not terms:
            return constant
        whole = sum(terms[1:], terms[0]) + constant
        if not may_fail or len(terms) == 1:
            return whole
        return ops.where(reduce(or_, [ops.eq(term, -math.inf) for term in terms]), -math.inf, whole)

    return mapped(total, tables)
