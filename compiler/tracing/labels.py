"""Values that let a trace handle thousands of keys with a few terms."""

from collections.abc import Sequence
from dataclasses import dataclass

from ppc.grammar.values import Keyed, Map, Seq, Value
from ppc.runtime import ops
from ppc.runtime.ops import Undecided, Varying
from ppc.runtime.values import Choice, Composite, Window


class Label(Undecided, Composite):
    """One of many constants, none of them nil or false. Unlike a `Choice`, it is never taken apart to be merged."""

    __slots__ = ("options", "tag")

    def __init__(self, tag: Varying, options: Sequence[Value]) -> None:
        self.tag = tag
        self.options = options

    def shape(self) -> object:
        return (Label, id(self.options))

    def parts(self) -> Sequence[Value]:
        return (self.tag,)

    def with_parts(self, parts: Sequence[Value]) -> Value:
        """Outside a trace it is a plain choice."""
        tag = parts[0]
        if not isinstance(tag, Varying):
            return self.options[tag]
        if tag.rank == self.tag.rank:
            return Label(tag, self.options)
        return Choice(ops.where((tag >= 0) & (tag < len(self.options)), tag, 0), self.options)

    def as_choice(self) -> Choice:
        return Choice(self.tag, self.options)


class GrowingMap(Undecided, Composite):
    """A map to which a rolled loop adds a key in each iteration. It cannot be read until the loop has ended."""

    __slots__ = ("base", "pairs")

    def __init__(self, base: Map, pairs: Seq | Window) -> None:
        self.base = base
        self.pairs = pairs

    def parts(self) -> Sequence[Value]:
        return (self.base, self.pairs)

    def with_parts(self, parts: Sequence[Value]) -> "GrowingMap":
        return GrowingMap(*parts)


@dataclass(eq=False)
class StoredMap(Composite):
    """A result whose values are in a buffer. It becomes a map when the host has read them."""

    kind: type[Keyed]
    keys: Sequence[Value]
    values: Window

    def parts(self) -> Sequence[Value]:
        return (self.values,)

    def with_parts(self, parts: Sequence[Value]) -> Value:
        values = parts[0]
        if isinstance(values, Seq):
            return self.kind(zip(self.keys, values, strict=True))
        return StoredMap(self.kind, self.keys, values)
