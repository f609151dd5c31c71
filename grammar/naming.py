"""Chooses printed names: the source's own, numbered only where one would hide another."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ppc.grammar import ir
from ppc.grammar.forms import CORE

# The forms that the printer itself writes.
_RESERVED = frozenset([
    "if", "when", "when-not", "cond", "and", "or", "let", "do", "fn", "loop", "doseq", "recur", "catch", "quote",
    "predict", "conditional", "_", "&", "keyword",
])  # fmt: skip

Named = ir.Var | ir.Builtin | ir.Definition


def _uses(roots: Sequence[ir.Node]) -> Counter[Named]:
    nodes = (node for root in roots for node in ir.walk(root) if isinstance(node, ir.Local | ir.Global))
    return Counter(node.var if isinstance(node, ir.Local) else node.target for node in nodes)


class Names:
    """Binders must be declared and uses reported in the order of the printed text."""

    def __init__(
        self, roots: Sequence[ir.Node], definitions: Sequence[ir.Definition], params: Sequence[ir.Var]
    ) -> None:
        self._uses_left = [_uses(roots)]  # in each open scope
        self._names: dict[Named, str] = {}
        self._holders: dict[str, Named] = {}
        self._numbers: Counter[str] = Counter()
        self._hidden: list[tuple[str, Named | None]] = []
        for var in params:  # data binds a parameter by its name, so that name stays
            self._hold(var, var.name)
        for target in self._uses_left[0]:
            if not isinstance(target, ir.Var) and ir.is_standard(target):
                self._hold(target, CORE + target.name if target.name in self._holders else target.name)
        for definition in definitions:
            self._hold(definition, self._free_name(definition, lambda name: name in self._holders))

    def declare(self, var: ir.Var) -> str:
        name = self._free_name(var, lambda name: name in self._holders and self.uses_left(self._holders[name]) > 0)
        self._hold(var, name)
        return name

    def use(self, named: Named) -> str:
        for uses in self._uses_left:
            uses[named] -= 1
        return self._names[named]

    def name(self, named: Named) -> str:
        return self._names[named]

    def uses_left(self, named: Named) -> int:
        return self._uses_left[-1][named]

    @contextmanager
    def scope(self, *nodes: ir.Node) -> Iterator[None]:
        """For binders that all of `nodes` can see, from where they are declared."""
        mark, numbers = len(self._hidden), self._numbers.copy()
        self._uses_left.append(_uses(nodes))
        yield
        self._uses_left.pop()
        self._numbers = numbers
        while len(self._hidden) > mark:
            name, holder = self._hidden.pop()
            if holder is None:
                del self._holders[name]
            else:
                self._holders[name] = holder

    def _free_name(self, named: Named, is_taken: Callable[[str], bool]) -> str:
        name = named.name
        while is_taken(name) or (name in _RESERVED and (name != "_" or self.uses_left(named))):
            self._numbers[named.name] += 1
            name = f"{named.name}-{self._numbers[named.name] + 1}"
        return name

    def _hold(self, named: Named, name: str) -> None:
        self._hidden.append((name, self._holders.get(name)))
        self._names[named], self._holders[name] = name, named
