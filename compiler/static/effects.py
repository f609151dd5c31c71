"""The statements of a specialised program: code that is left to run, over values that may be terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ppc.compiler.tracing.terms import Scope, Statement, Term
from ppc.grammar import ir
from ppc.grammar.values import Value, seq
from ppc.runtime import shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.distributions import Dist
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.ops import Kind, Num, Op

Build = Callable[[Sequence[ir.Node]], ir.Node]

truthy = Op("boolean", bool, bool, Kind.BOOL)


class Keep(Exception):
    """Specialising must start again, and leave `what` as source. With nothing named, it leaves the whole program."""

    def __init__(self, what: ir.Node | ir.Definition | None, reason: str) -> None:
        self.what = what
        self.reason = reason


class Result(Term):
    """What the `Effect` in `op` returns."""

    __slots__ = ()

    def inputs(self) -> list[tuple[Scope, Num]]:
        return [(self.scope, operand) for operand in self.op.operands]


class Deferred(Term):
    """A number that must be drawn, though not yet: later observations may still be taken into its distribution."""

    __slots__ = ()


@dataclass(eq=False)
class Effect(Statement):
    """Runs where all of `path` holds. `build` makes its code from that of its `values`."""

    path: Sequence[Term]
    build: Build
    values: Sequence[Value]
    site: ir.Node
    is_needed: bool  # even if nothing uses the result
    result: Result = field(init=False)
    dist: Dist | None = None  # that it draws from, or constructs

    @property
    def operands(self) -> Sequence[Num]:
        return [*self.path, *shapes.leaves(seq(self.values))]


@dataclass(eq=False)
class Wait(Statement):
    """The place where a deferred number is needed, and in the end the statements that draw it."""

    number: Delayed
    term: Deferred
    site: ir.Node
    statements: list[Statement] = field(default_factory=list)


def standard_call(site: ir.Node, name: str, args: Sequence[ir.Node]) -> ir.Node:
    return ir.Call(site.span, ir.Global(site.span, standard_library()[name]), args)
