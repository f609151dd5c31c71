"""Pure terms: the values of a model, as formulas in its data, its loop indices and its draws.

Terms are immutable, and equal if they have the same structure. Build them through `simplify.py`.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from enum import Flag, auto
from typing import NamedTuple, Self

from ppc.grammar import ir
from ppc.grammar.errors import Span
from ppc.grammar.values import Keyed, Seq, Value
from ppc.runtime.distributions import Family
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.stages import Unsupported

# Terms are compared and rewritten as trees, by recursion. Hand-written formulas are far below both limits.
MAX_NODES, MAX_DEPTH = 20_000, 200

Bounds = tuple[float, float]
ANY_NUMBER: Bounds = (-math.inf, math.inf)


class Effect(Flag):
    """What may happen when a value is called, drawn from or looked into."""

    DRAWS = auto()
    WEIGHS = auto()
    FAILS = auto()  # on purpose, as an assertion does
    STATE = auto()  # the store, predictions, or a throw, so the order matters
    MEMO = auto()  # it uses a memoised function that the graph stands for
    ENDLESS = auto()  # it may be a sequence with no size
    ENDS_EARLY = auto()  # it may give a `reduced` value


UNNAMED = "value"
NO_EFFECT = Effect(0)
ACTIONS = Effect.DRAWS | Effect.WEIGHS | Effect.FAILS | Effect.STATE | Effect.MEMO


class Note(NamedTuple):
    """How the user wrote a term. It plays no part in its meaning."""

    name: str | None = None
    span: Span | None = None
    call: "Term | None" = None  # of the user's function that the term is the body of
    loops: int | None = None  # how many the source works it out inside


class Term:
    label: object = None  # what tells it apart, besides its class and its `args`
    op: str | None = None  # the standard function that it calls
    note = Note()

    def __init__(self, args: Sequence["Term"] = ()) -> None:
        self.args = tuple(args)
        self.free: frozenset[Symbol] = frozenset().union(*(arg.free for arg in args))
        self.nodes: int = 1 + sum(arg.nodes for arg in args)
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)
        self.latent = NO_EFFECT
        for arg in args:
            self.latent |= arg.latent
        self._hash = hash((type(self), self.label, self.args))
        if self.nodes > MAX_NODES or self.depth > MAX_DEPTH:
            raise Unsupported("a formula in it is too large")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Term) or self._hash != other._hash:
            return False
        return type(self) is type(other) and self.label == other.label and self.args == other.args

    def with_note(self, note: Note) -> Self:
        noted = copy.copy(self)
        noted.note = note
        return noted

    def named(self, name: str) -> Self:
        """The first name that a term is given stays."""
        return self if self.note.name else self.with_note(self.note._replace(name=name))

    @property
    def operands(self) -> Sequence["Term"]:
        """The arguments, if it is a call."""
        return ()

    @property
    def variables(self) -> frozenset["Variable"]:
        return frozenset(symbol for symbol in self.free if isinstance(symbol, Variable))

    @property
    def is_data(self) -> bool:
        """Whether it is the same in every run, given the data and the indices."""
        return not self.latent & ACTIONS and all(isinstance(each, Input | Index) for each in self.free)


class Constant(Term):
    def __init__(self, value: Value, definition: ir.Definition | None = None) -> None:
        self.value, self.definition = value, definition
        self.label = id(value) if isinstance(value, Seq | Keyed) else (type(value), repr(value))
        super().__init__()


class Global(Term):
    """A standard function, or one of the user's definitions."""

    def __init__(self, target: ir.Builtin | ir.Definition, latent: Effect = NO_EFFECT) -> None:
        self.label = self.target = target
        super().__init__()
        self.latent = latent

    @property
    def standard_name(self) -> str | None:
        return self.target.name if ir.is_standard(self.target) else None


class Symbol(Term):
    """It stands for a value that is filled in later. Without a label, it equals only itself."""

    def __init__(self, name: str, latent: Effect = NO_EFFECT, label: object = None) -> None:
        self.name, self.label = name, object() if label is None else label
        super().__init__()
        self.free, self.latent = frozenset([self]), latent

    def with_note(self, note: Note) -> Self:
        return self


class Input(Symbol):
    """A parameter of the query."""

    def __init__(self, var: ir.Var) -> None:
        super().__init__(var.name)
        self.var = var


class Index(Symbol):
    """It counts iterations, from 0."""


class Variable(Symbol):
    """A random variable: one value for each iteration of the plates around its statement."""

    plural: str | None = None  # the user's name for all its values together
    is_integer = False
    is_positive = False
    bounds = ANY_NUMBER  # of each entry, if it is a vector


class Draw(Term):
    """A variable's value in one iteration."""

    def __init__(self, variable: Variable, indices: Sequence[Term]) -> None:
        self.label = self.variable = variable
        super().__init__(indices)
        self.free |= variable.free
        self.latent |= variable.latent


class Call(Term):
    """A call that has no effect."""

    def __init__(self, function: Term, operands: Sequence[Term]) -> None:
        super().__init__([function, *operands])
        self.function = function
        self.op = function.standard_name if isinstance(function, Global) else None
        if self.op == "take":
            self.latent &= ~Effect.ENDLESS
        elif is_endless_call(self.op, len(operands)):
            self.latent |= Effect.ENDLESS
        elif self.op in ON_NUMBERS or self.op == "count":
            self.latent = NO_EFFECT

    @property
    def operands(self) -> Sequence[Term]:
        return self.args[1:]


class If(Term):
    def __init__(self, test: Term, then: Term, otherwise: Term) -> None:
        super().__init__([test, then, otherwise])
        self.test, self.then, self.otherwise = test, then, otherwise


class Lambda(Term):
    def __init__(self, params: Sequence[Symbol], body: Term) -> None:
        self.label = self.params = tuple(params)
        super().__init__([body])
        self.body = body
        self.free -= frozenset(params)


class Each(Term):
    """The sequence of `body` for each index below `size`. The index has the lowest label that is not in use."""

    def __init__(self, size: Term, function: Lambda) -> None:
        super().__init__([size, function])
        self.size, self.index, self.body = size, function.params[0], function.body


class Source(Term):
    """Code that stays as it was written, such as a function. `args` are the values of its free variables."""

    def __init__(self, node: ir.Node, captured: Sequence[ir.Var], args: Sequence[Term], own: Effect) -> None:
        self.label = self.node = node
        self.captured, self.own = captured, own
        super().__init__(args)
        self.latent |= own


NIL, TRUE, FALSE, ZERO, ONE = map(Constant, (None, True, False, 0, 1))

# Each of these fails unless all its arguments are numbers, and gives a number.
ON_NUMBERS = frozenset(["+", "-", "*", "/", "inc", "dec", "abs", "min", "max", "sqrt", "exp", "log", "pow", "double"])
_ENDLESS_CALLS = frozenset([("range", 0), ("repeat", 1), ("cycle", 1), ("iterate", 2), ("repeatedly", 1)])


def is_endless_call(name: str | None, arity: int) -> bool:
    return (name, arity) in _ENDLESS_CALLS


def standard(name: str) -> Global:
    return Global(standard_library()[name])


def family_of(term: Term) -> Family | None:
    """The family whose constructor a term calls, if that has the right number of arguments."""
    function = term.function if isinstance(term, Call) else None
    family = getattr(function.target, "run", None) if isinstance(function, Global) else None
    return family if isinstance(family, Family) and len(family.parameters) == len(term.operands) else None


def parameters_of(dist: Term, *names: str) -> Sequence[Term]:
    """Those of a distribution from one of the named families, or else none."""
    return dist.operands if dist.op in names and family_of(dist) else ()


def number_in(term: Term) -> int | float | None:
    return term.value if isinstance(term, Constant) and type(term.value) in (int, float) else None


def walk(*roots: Term) -> Iterator[Term]:
    """Each distinct term once, parents first."""
    seen: set[Term] = set()
    waiting = list(reversed(roots))
    while waiting:
        if (term := waiting.pop()) not in seen:
            seen.add(term)
            yield term
            waiting.extend(reversed(term.args))


def draws_in(*roots: Term) -> list[Draw]:
    return [term for term in walk(*roots) if isinstance(term, Draw)]
