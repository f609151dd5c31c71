"""Symbolic numbers, and the program that a trace of them makes.

A term is pure and floats free: it belongs to the innermost loop that its inputs come from, and is
computed only if something needs it. Statements carry the effects. They stand in order in a scope,
each under a guard, so there are no branches to represent: a branch's value is a `select`.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ppc.compiler.tracing.bounds import Bounds, bounds_of, result_bounds
from ppc.compiler.tracing.simplify import simplify
from ppc.grammar import ir
from ppc.grammar.values import Seq, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.ops import Complaint, Kind, Num, Op, Varying, kind_of
from ppc.runtime.population import Array

PLAIN_TYPES: Mapping[Kind, type] = {Kind.BOOL: bool, Kind.INT: int, Kind.FLOAT: float}


class Stage(Protocol):
    """What a term needs of the machine that is tracing."""

    count: int
    largest_integer: float  # that a loop can carry

    def next_number(self) -> int: ...

    def excuse(self, since: int) -> None:
        """The terms made after this number only name places in memory, so they count toward no limit."""

    def require(self, holds: "Term", complaint: Complaint, values: Sequence[Num]) -> None: ...

    def pick(self, index: "Term", items: Seq) -> Value: ...

    def accept_as_size(self, size: "Term") -> None: ...

    def as_number(self, value: "Term") -> Num:
        """A value of unknown type, as a float."""


class Statement:
    @property
    def operands(self) -> Sequence[Num]:
        raise NotImplementedError


@dataclass(eq=False)
class Scope(Statement):
    """The whole program, or a loop. A loop runs where `guard` holds, and repeats where `again` does.

    After a loop, each of its terms has the value from the particle's last iteration.
    """

    stage: Stage
    parent: "Scope | None" = None
    guard: Num = True
    again: Num = False
    site: ir.Node | None = None
    is_bounded: bool = False  # it ends when a collection does
    is_open: bool = True
    statements: list[Statement] = field(default_factory=list)
    carried_values: list["LoopCarried"] = field(default_factory=list)
    known: dict[object, "Term"] = field(default_factory=dict)
    index: "LoopCarried | None" = None  # in a counted loop, it runs from 0, and no iteration is idle
    iterations: int = 0  # of a counted loop

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    @property
    def operands(self) -> Sequence[Num]:
        return [self.guard]

    def outward(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent


class Term(Varying):
    """`op` is an `Op`, or the data that a subclass needs. Equal terms in one scope are one object."""

    __slots__ = ("args", "bounds", "is_random", "number", "op", "scope")
    rank = 2

    def __init__(
        self, scope: Scope, kind: Kind, op: Any = None, args: Sequence[Num] = (), bounds: Bounds = None
    ) -> None:
        self.scope = scope
        self.kind = kind
        self.op = op
        self.args = args
        self.bounds = bounds
        self.name = None
        self.is_random: bool = any(arg.is_random for arg in args if isinstance(arg, Term))
        self.number = scope.stage.next_number()

    @classmethod
    def of(cls, kind: Kind, op: Any, args: Sequence[Num], bounds: Bounds = None) -> "Term":
        scope = None
        key: list[object] = [cls, id(op)]
        for arg in args:
            if isinstance(arg, Term):
                home = arg.scope
                while not home.is_open and home.parent:
                    home = home.parent
                scope = home if scope is None or home.depth > scope.depth else scope
                key.append(arg.number)
            else:
                key.append(repr(arg))
        assert scope
        found = scope.known.get(tuple(key))
        if found is None:
            found = scope.known[tuple(key)] = cls(scope, kind, op, args, bounds)
        return found

    def inputs(self) -> list[tuple[Scope, Num]]:
        """What it is computed from, each with the scope in which that is needed."""
        return [(self.scope, arg) for arg in self.args]

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        if op is ops.to_float and self.kind is Kind.ANY:
            return self.scope.stage.as_number(self)
        kind = op.result_kind(args)
        simpler = simplify(op, args, kind)
        return Term.of(kind, op, args, result_bounds(op, args)) if simpler is None else simpler

    def require(self, complaint: Complaint, values: Sequence[Num]) -> None:
        self.scope.stage.require(self, complaint, values)

    def pick(self, items: Seq) -> Value:
        return self.scope.stage.pick(self, items)

    def accept_as_size(self) -> None:
        self.scope.stage.accept_as_size(self)

    def is_surely_between(self, low: float, high: float) -> bool:
        bounds = bounds_of(self)
        return bounds is not None and low <= bounds[0] and bounds[1] <= high


class StandardDraw(Term):
    """A standard draw; `op` is "uniform" or "normal"."""

    __slots__ = ()


class LoopCarried(Term):
    """A number that a loop carries from iteration to iteration."""

    __slots__ = ("initial", "next")
    initial: Value
    next: Value

    @classmethod
    def starting(cls, loop: Scope, initial: Num, kind: Kind | None = None) -> "LoopCarried":
        """It stays the same until its `next` is set."""
        kind = kind or kind_of(initial)
        largest = loop.stage.largest_integer
        carried = cls(loop, kind, bounds=(-largest, largest) if kind is Kind.INT else None)
        carried.initial, carried.next = initial, carried
        return carried

    def inputs(self) -> list[tuple[Scope, Num]]:
        assert self.scope.parent
        places = ((self.scope.parent, self.initial), (self.scope, self.next))
        return [(scope, leaf) for scope, value in places for leaf in shapes.leaves(value)]


class Lookup(Term):
    """The entry of the constant array `op` at the index `args[0]`."""

    __slots__ = ()


class Row(Term):
    """Its `args` laid out in memory, for a `Pick`."""

    __slots__ = ()


class Pick(Term):
    """The entry of the `Row` `args[0]` at the index `args[1]`."""

    __slots__ = ()


class Read(Term):
    """What was stored in the column `op` at the index `args[0]`. `args[1]` places it after the stores."""

    __slots__ = ()


class Product(Term):
    """The product of a vector and one row of the constant matrix `op`. Its loop meets each row once.

    `args[0]` is a `Row`, or the `Read` of a column's first item, and is made outside all loops. `args[1]` is the row.
    """

    __slots__ = ()


class Coordinate(Term):
    """The entry at the index `args[0]` of the point that the host gives each particle. It is finite."""

    __slots__ = ()

    @classmethod
    def at(cls, root: Scope, index: Num) -> Term:
        bounds = (-sys.float_info.max, sys.float_info.max)
        if isinstance(index, Term):
            return cls.of(Kind.FLOAT, None, [index], bounds)
        return cls(root, Kind.FLOAT, None, [index], bounds)


class FixedCoordinate(Coordinate):
    """One that no derivative is taken by."""

    __slots__ = ()


@dataclass(eq=False)
class Weigh(Statement):
    guard: Num
    log_weight: Num
    site: ir.Node

    @property
    def operands(self) -> Sequence[Num]:
        return [self.guard, self.log_weight]


@dataclass(eq=False)
class Check(Statement):
    """Where `guard` holds, the run fails with `complaint` of the `values`."""

    guard: Num
    complaint: Callable[..., Exception]
    values: Sequence[Num]
    site: ir.Node

    @property
    def operands(self) -> Sequence[Num]:
        return [self.guard, *shapes.leaves(seq(self.values))]


@dataclass(eq=False)
class Store(Statement):
    guard: Num
    column: LoopCarried
    index: Num
    value: Num

    @property
    def operands(self) -> Sequence[Num]:
        return [self.guard, self.index, self.value]


@dataclass(eq=False)
class Add(Statement):
    """Adds to an entry in memory: of a column, of a row, or with no `target` of the gradient that the host gets."""

    guard: Num
    target: LoopCarried | Row | None
    index: Num
    value: Num

    @property
    def operands(self) -> Sequence[Num]:
        return [self.guard, self.index, self.value, *[self.target] * isinstance(self.target, Row)]


@dataclass(eq=False)
class AddRow(Add):
    """The reverse of a `Product`: adds `value` times the row `index` of the matrix to all the target's entries."""

    matrix: Array


@dataclass(eq=False)
class Pause(Statement):
    """A place to resample, if all particles are here together. With a `fork`, only if that parts them."""

    guard: Num
    fork: Num
    number: int  # of the first term that comes later, or that a loop around this place makes

    @property
    def operands(self) -> Sequence[Num]:
        return [self.guard, self.fork]


def as_kind(kind: Kind, number: float) -> Num:
    return PLAIN_TYPES.get(kind, float)(number)


def in_order(roots: Iterable[Num], is_done: Callable[[Term], bool]) -> Iterator[Term]:
    """The terms that `roots` need, inputs first. The caller must mark each one done."""
    waiting = [root for root in roots if isinstance(root, Term)][::-1]
    while waiting:
        term = waiting[-1]
        if is_done(term):
            waiting.pop()
        elif missing := [arg for arg in term.args if isinstance(arg, Term) and not is_done(arg)]:
            waiting += reversed(missing)
        else:
            yield waiting.pop()
