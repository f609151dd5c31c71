"""Values that exist only while a program runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NoReturn, Protocol

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.text import pr_str
from ppc.grammar.values import Char, Keyed, Keyword, Map, Seq, Set, Symbol, Value
from ppc.runtime.ops import Num, Undecided, Unknown, Varying
from ppc.runtime.stores import is_plain

_DESCRIPTION_WIDTH = 60
_LITERAL_TYPES = frozenset([int, float, bool, str, Fraction, Keyword, Symbol, Char, type(None)])


@dataclass(eq=False)
class Primitive(ir.Builtin):
    """An effectful one gets the machine as its first argument; one that is not simple is a generator."""

    run: Callable[..., Value]
    is_effectful: bool = False
    always_fails: bool = False
    is_smooth: bool = False  # its tests only choose between formulas for one smooth function

    def __str__(self) -> str:
        return f"#function[{self.name}]"


class Composite:
    """A value made of others. Two of one `shape` differ only in their `parts`."""

    __slots__ = ()

    def shape(self) -> object:
        return type(self)

    def parts(self) -> Sequence[Value]:
        raise NotImplementedError

    def parts_to_merge(self) -> Sequence[Value]:
        return self.parts()

    def with_parts(self, parts: Sequence[Value]) -> Value:
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Closure(Composite):
    """`captured` holds the values of `code.free`. `itself` is what the function's own name means, if not this."""

    code: ir.Fn
    captured: Sequence[Value]
    itself: Value = None

    def shape(self) -> object:
        return self.code

    def parts(self) -> Sequence[Value]:
        return self.captured

    def with_parts(self, parts: Sequence[Value]) -> "Closure":
        return Closure(self.code, parts, self.itself)

    def __str__(self) -> str:
        return "#function"


@dataclass(slots=True, eq=False)
class Again(Composite):
    """What `recur` hands to its loop."""

    values: Sequence[Value]

    def parts(self) -> Sequence[Value]:
        return self.values

    def with_parts(self, parts: Sequence[Value]) -> "Again":
        return Again(parts)


class Choice(Undecided):
    """A value whose shape differs between particles: each has the option that its integer `tag` names."""

    __slots__ = ("options", "tag")

    def __init__(self, tag: Varying, options: Sequence[Value]) -> None:
        self.tag = tag
        self.options = options


def chosen(tag: Num, options: Sequence[Value]) -> Value:
    return Choice(tag, options) if isinstance(tag, Varying) else options[tag]


class Quotient(Undecided, Composite):
    """An exact ratio of integers, one of them varying, and not in lowest terms."""

    __slots__ = ("bottom", "top")

    def __init__(self, top: Num, bottom: Num) -> None:
        self.top = top
        self.bottom = bottom

    def parts(self) -> Sequence[Value]:
        return (self.top, self.bottom)

    def with_parts(self, parts: Sequence[Value]) -> Value:
        return ratio(*parts)


def ratio(top: Num, bottom: Num) -> Value:
    if bottom == 1:
        return top
    if isinstance(top, Varying) or isinstance(bottom, Varying):
        return Quotient(top, bottom)
    if bottom == 0:
        raise Error("division by zero")
    return top // bottom if top % bottom == 0 else Fraction(top, bottom)


class Indexed(Protocol):
    def at(self, index: Num) -> Value: ...


@dataclass(slots=True, eq=False)
class Window:
    """A sequence whose items are not laid out: it is endless, or its start or size is symbolic."""

    source: Indexed
    start: Num
    size: Num
    is_vector: bool

    def at(self, index: Num) -> Value:
        return item(self.source, self.start + index)

    def view(self, skip: Num, size: Num, is_vector: bool) -> "Window":
        return Window(self.source, self.start + skip, size, is_vector)

    @property
    def is_endless(self) -> bool:
        return bool(self.size == math.inf)

    def refuse(self) -> NoReturn:
        """Stop code that needs all the items at once."""
        raise Error("this sequence is endless; take some of it first") if self.is_endless else Unknown(self)

    __str__ = __hash__ = refuse


def item(source: Indexed, index: Num) -> Value:
    """The caller keeps the index in range, so only an arm that no particle takes can have another."""
    if isinstance(source, Seq):
        return (
            index.pick(source) if isinstance(index, Varying) else source.at(index) if 0 <= index < source.size else None
        )
    if isinstance(source, Undecided):
        raise Unknown(source)
    return source.at(index)


@dataclass(eq=False)
class Cell:
    """A key into a run's state. `site` is the code that made it."""

    site: ir.Node | None = None


class Memo(Keyed):
    """A table whose entries may be `ABSENT` in some particles."""

    __slots__ = ()


class State(Memo):
    """All that a run remembers, by `Cell`: its store, its predictions and the tables of `mem`."""

    __slots__ = ()


ABSENT = Cell()
STORE = Cell()
PREDICTIONS = Cell()


class BadArgument(Error):
    """An error that points at one argument, if the function is called by name."""

    def __init__(self, function: str, position: int, message: str) -> None:
        super().__init__(message)
        self.function = function
        self.position = position


def locate(error: Error, site: ir.Node) -> Error:
    if error.span is None:
        error.span = site.span
        if isinstance(error, BadArgument) and isinstance(site, ir.Call) and ir.callee(site) == error.function:
            error.span = site.args[error.position].span
    return error


def is_data(value: Value) -> bool:
    """Whether it can be written as a literal."""
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Seq):
            waiting += () if is_plain(part) or _LITERAL_TYPES.issuperset(map(type, part)) else part
        elif type(part) in (Map, Set):
            waiting += [each for entry in part.entries() for each in entry]
        elif type(part) not in _LITERAL_TYPES:
            return False
    return True


def describe(value: Value) -> str:
    """A short text for an error message. Unlike `pr_str`, it needs no decided value."""

    def foreign(part: Value) -> str:
        if isinstance(part, Varying):
            return part.kind.value
        return "a value" if isinstance(part, Undecided) else "a sequence" if isinstance(part, Window) else "a function"

    if isinstance(value, Seq):
        value = value.view(0, min(value.size, _DESCRIPTION_WIDTH), value.is_vector)
    text = pr_str(value, lambda part: getattr(part, "description", None) or foreign(part))
    return text if len(text) <= _DESCRIPTION_WIDTH else text[:_DESCRIPTION_WIDTH] + "..."
