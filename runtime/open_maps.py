"""A small map whose keys differ between particles, such as the counts of a Dirichlet process."""

from collections.abc import Sequence

from ppc.grammar.values import Value
from ppc.runtime.coercion import choose, equal
from ppc.runtime.ops import Num, Undecided
from ppc.runtime.values import Composite


class OpenMap(Undecided, Composite):
    """It lists every write, as a key and then a value. A later write hides an earlier one with an equal key."""

    __slots__ = ("writes",)

    def __init__(self, writes: Sequence[Value]) -> None:
        self.writes = writes

    def shape(self) -> object:
        return (OpenMap, len(self.writes))

    def parts(self) -> Sequence[Value]:
        return self.writes

    def with_parts(self, parts: Sequence[Value]) -> "OpenMap":
        return OpenMap(parts)

    def get(self, key: Value, default: Value = None) -> Value:
        for each, value in zip(self.writes[::2], self.writes[1::2], strict=True):
            default = choose(equal(each, key), value, default)
        return default

    def entries(self) -> list[tuple[Value, Value, Num]]:
        """Each write, and whether it is hidden."""
        keys, found = self.writes[::2], []
        for at, (key, value) in enumerate(zip(keys, self.writes[1::2], strict=True)):
            is_hidden: Num = False
            for later in keys[at + 1 :]:
                is_hidden |= equal(key, later)
            found.append((key, value, is_hidden))
        return found
