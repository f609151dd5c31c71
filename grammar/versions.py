"""Names that are defined more than once. A function sees the version that stands when it is called."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from ppc.grammar import ir
from ppc.grammar.forms import Form

Rewrite = Callable[[ir.Node], ir.Node]

# These hold the functions that they are given, and do not call them.
_KEEPERS = ("mem", "memoize", "partial", "comp", "juxt", "vector", "list", "hash-map", "conditional", "ppc/delay")


class Version(ir.Definition):
    """One definition of a name. `position` counts top-level forms, and `space` is the `ns` that it is in."""

    def __init__(self, name: str, form: Form, position: int, space: str, write: "Write", history: "History") -> None:
        self.name, self.span, self.form, self.position, self.space = name, form.span, form, position, space
        self.history, self._write = history, write

    def expand(self) -> ir.Node:
        return _without_delays(self.history.loaded(self))

    @cached_property
    def written(self) -> ir.Node:
        """Its code, in which functions see what the query sees."""
        return self._write(self)

    def forget(self) -> None:
        for cached in ("node", "written"):
            vars(self).pop(cached, None)


Write = Callable[[Version], ir.Node]


def latest(versions: Sequence[Version], before: float) -> Version | None:
    earlier = bisect_left(versions, before, key=lambda version: version.position)
    return versions[earlier - 1] if earlier else None


class History:
    """Gives the code that a `def` runs the versions of the def's own time. Functions are copied only if they differ."""

    def __init__(self) -> None:
        self.last_change = -1  # the position of the last redefinition
        self.late: dict[ir.Node, Sequence[Version]] = {}  # the names in functions, and what each may mean
        self.dated: set[ir.Node] = set()  # names that are right only while a def is evaluated
        self._copies: dict[tuple[Version, float], ir.Definition] = {}

    def loaded(self, version: Version) -> ir.Node:
        if version.position > self.last_change:
            return version.written
        return _by_time(version.written, lambda part: self._dated(part, version.position), lambda part: part)

    def as_of(self, version: Version, position: float) -> ir.Definition:
        """The definition as it is to a caller at `position`."""

        def copy() -> ir.Node:
            node = _by_time(self.loaded(version), lambda part: part, lambda part: self._dated(part, position))
            return _without_delays(node)

        if position > self.last_change:
            return version
        if (version, position) not in self._copies:
            differs = self._differs(version, position)
            self._copies[version, position] = ir.Definition(version.name, version.span, copy) if differs else version
        return self._copies[version, position]

    def forget(self) -> None:
        self._copies.clear()

    def _meaning(self, name: ir.Global, position: float) -> ir.Definition | ir.Builtin:
        versions = self.late.get(name)
        return latest(versions, position) or versions[0] if versions else name.target

    def _dated(self, node: ir.Node, position: float) -> ir.Node:
        if not isinstance(node, ir.Global):
            return _mapped(node, lambda child: self._dated(child, position))
        target = self._meaning(node, position)
        target = self.as_of(target, position) if isinstance(target, Version) else target
        if target is node.target:
            return node
        self.dated.add(dated := ir.Global(node.span, target))
        return dated

    def _differs(self, version: Version, position: float) -> bool:
        seen, waiting = {version}, [version]
        while waiting:
            for name in _kept_names(waiting.pop().written):
                if self._meaning(name, position) is not name.target:
                    return True
                if isinstance(name.target, Version) and name.target not in seen:
                    seen.add(name.target)
                    waiting.append(name.target)
        return False


def _mapped(node: ir.Node, rewrite: Rewrite) -> ir.Node:
    return _rebuilt(node, [rewrite(child) for child in ir.children(node)])


def _rebuilt(node: ir.Node, parts: list[ir.Node]) -> ir.Node:
    return node if parts == list(ir.children(node)) else ir.with_children(node, parts)


def _by_time(node: ir.Node, now: Rewrite, later: Rewrite) -> ir.Node:
    """Rewrite a def's code: by `later` the parts that plainly are kept in its value, and by `now` the others."""
    if isinstance(node, ir.Fn | ir.Global):
        return later(node)
    parts = ir.children(node)
    if isinstance(node, ir.Let):
        first_kept = len(parts) - 1
    elif isinstance(node, ir.If) or ir.callee(node) in _KEEPERS:
        first_kept = 1
    else:
        return now(node)
    return _rebuilt(node, [*map(now, parts[:first_kept]), *(_by_time(part, now, later) for part in parts[first_kept:])])


def _kept_names(node: ir.Node) -> Iterator[ir.Global]:
    kept: list[ir.Node] = []

    def note(part: ir.Node) -> ir.Node:
        kept.append(part)
        return part

    _by_time(node, lambda part: part, note)
    return (each for part in kept for each in ir.walk(part) if isinstance(each, ir.Global))


def _without_delays(node: ir.Node) -> ir.Node:
    """A def's `delay` has one value for all runs, so it is forced with the def."""
    if isinstance(node, ir.Fn):
        return node
    if isinstance(node, ir.Call) and ir.callee(node) == "ppc/delay":
        span, var = node.span, ir.Var("forced", is_named=False)
        ready = ir.Call(span, node.function, [ir.Fn(span, [ir.Arity([], False, ir.Local(span, var))])])
        return ir.let(span, [(var, ir.Call(span, node.args[0], []))], ready)
    return _mapped(node, _without_delays)
