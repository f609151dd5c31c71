"""Tidies IR: merges common subexpressions, drops dead code, and inlines bindings that are used once.

It never merges draws or `mem`s, nor moves them, and it drops only code that is sure to end quietly.
"""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Sequence

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.text import pr_str
from ppc.grammar.values import Keyed, Seq
from ppc.runtime.coercion import is_number
from ppc.runtime.distributions import Family
from ppc.runtime.ops import Kind
from ppc.runtime.values import Primitive

Bindings = list[tuple[ir.Var | None, ir.Node]]

_ALWAYS_FINE = {"vector": None, "list": None, "=": 2, "not": 1, "nil?": 1, "some?": 1, "boolean": 1}  # at this arity
_OF_FLOATS = ("sqrt", "exp", "log", "pow")
_ON_NUMBERS = {"+": 2, "-": 2, "*": 2, "inc": 1, "dec": 1, "abs": 1, "exp": 1, "<": 2, ">": 2, "<=": 2, ">=": 2}
_MAX_INLINED_NODES, _MAX_INLINED_NAMED_NODES, _MAX_INLINED_ITEMS = 24, 4, 8


def tidy(body: ir.Node, totals: Collection[ir.Var] = ()) -> ir.Node:
    """`totals` are variables whose code is known not to fail."""
    facts = _Facts(totals)
    for rewrite in PASSES:
        body = rewrite(body, facts)
    return body


class _Facts:
    def __init__(self, totals: Collection[ir.Var]) -> None:
        self.totals = set(totals)
        self.numbers: set[ir.Var] = set()

    def learn(self, var: ir.Var | None, init: ir.Node) -> None:
        if var and self.is_number(init):
            self.numbers.add(var)

    def is_number(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Local | ir.Const):
            return (
                node.var in self.numbers
                if isinstance(node, ir.Local)
                else is_number(node.value) and abs(node.value) < 1e300
            )
        family = self.drawn_family(node)
        if family:
            return family.kind in (Kind.INT, Kind.FLOAT)
        return self._is_arithmetic(node) and (ir.callee(node) or "")[0] not in "<>"

    def _is_arithmetic(self, node: ir.Node) -> bool:
        args = ir.children(node)[1:]
        return _ON_NUMBERS.get(ir.callee(node) or "") == len(args) and all(map(self.is_number, args))

    def drawn_family(self, node: ir.Node) -> Family | None:
        """The family of a draw whose parameters are surely valid."""
        dist = ir.children(node)[-1] if ir.callee(node) == "sample" and len(ir.children(node)) == 2 else None
        family = getattr(_primitive(dist), "run", None) if dist else None
        if not isinstance(family, Family) or not isinstance(dist, ir.Call):
            return None
        if family.kind is Kind.ANY:
            return None
        has_free_mean = family.name == "normal" and bool(dist.args) and self.is_number(dist.args[0])
        given = [ir.Const(dist.span, 0), *dist.args[1:]] if has_free_mean else dist.args
        try:
            return family(*[arg.value if isinstance(arg, ir.Const) else None for arg in given]).family
        except Error:
            return None

    def is_total(self, node: ir.Node) -> bool:
        """It has no effect, cannot fail, and ends."""
        if isinstance(node, ir.Const | ir.Local | ir.Fn | ir.Global):
            return (
                not isinstance(node, ir.Global)
                or isinstance(node.target, ir.Builtin)
                or isinstance(node.target.node, ir.Fn | ir.Const)
            )
        name, parts = ir.callee(node), ir.children(node)
        is_fine = isinstance(node, ir.If) or (name in _ALWAYS_FINE and _ALWAYS_FINE[name] in (None, len(parts) - 1))
        return (is_fine or self._is_arithmetic(node)) and all(map(self.is_total, parts))


def _primitive(node: ir.Node) -> Primitive | None:
    target = node.function.target if isinstance(node, ir.Call) and isinstance(node.function, ir.Global) else None
    return target if isinstance(target, Primitive) else None


def _uses(root: ir.Node) -> Counter[ir.Var]:
    return Counter(node.var for node in ir.walk(root) if isinstance(node, ir.Local))


def _is_small(node: ir.Node) -> bool:
    value = node.value if isinstance(node, ir.Const) else None
    return not isinstance(value, Seq | Keyed) or (value.size <= _MAX_INLINED_ITEMS and len(pr_str(value)) < 80)


def merge_common(root: ir.Node, facts: _Facts) -> ir.Node:
    """Use a variable in place of a copy of it, or of a repeat of the pure call that it is bound to."""
    copies: dict[ir.Var, ir.Node] = {}

    def key(node: ir.Node) -> object:
        if isinstance(node, ir.Local | ir.Const):
            return node.var if isinstance(node, ir.Local) else pr_str(node.value) if _is_small(node) else node
        primitive = _primitive(node)
        is_pure = primitive and not primitive.is_effectful
        return (primitive, *map(key, ir.children(node)[1:])) if is_pure else node

    def visit(node: ir.Node, available: ChainMap[object, ir.Var]) -> ir.Node:
        if isinstance(node, ir.Local):
            return copies.get(node.var, node)
        if not isinstance(node, ir.Let):
            node = ir.with_children(node, [visit(child, available) for child in ir.children(node)])
            return (
                ir.Local(node.span, available[found])
                if isinstance(node, ir.Call) and (found := key(node)) in available
                else node
            )
        available, bindings = available.new_child(), Bindings()
        for var, written in node.bindings:
            init = visit(written, available)
            is_atom = isinstance(init, ir.Const) and not isinstance(init.value, Seq | Keyed)
            if var and (isinstance(init, ir.Local) or (is_atom and not var.is_named)):
                copies[var] = init
                continue
            facts.learn(var, init)
            bindings.append((var, init))
            if isinstance(init, ir.Call) and (var or isinstance(getattr(_primitive(init), "run", None), Family)):
                available[key(init)] = var = var or ir.Var("_", is_named=False)
                bindings[-1] = (var, init)
        return ir.let(node.span, bindings, visit(node.body, available))

    return visit(root, ChainMap())


def drop_dead(root: ir.Node, facts: _Facts) -> ir.Node:
    used: set[ir.Var] = set()

    def visit(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Local):
            used.add(node.var)
        if isinstance(node, ir.If) and isinstance(node.test, ir.Const):
            return visit(node.otherwise if node.test.value is None or node.test.value is False else node.then)
        if not isinstance(node, ir.Let):
            return ir.with_children(node, [visit(child) for child in ir.children(node)])
        body, bindings = visit(node.body), Bindings()
        for var, init in reversed(node.bindings):
            if var in used or not (var in facts.totals or facts.is_total(init) or facts.drawn_family(init)):
                is_named = var in used or (var and var.is_named and var.name != "_")
                bindings.append((var if is_named else None, visit(init)))
        return ir.let(node.span, bindings[::-1], body)

    return visit(root)


def inline_single_uses(root: ir.Node, facts: _Facts) -> ir.Node:
    """Total code moves to its use, unless that is in a function or loop. Other code moves only to what runs next."""
    uses, depths = _uses(root), _depths(root)
    moved: dict[ir.Var, ir.Node] = {}

    def visit(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Local):
            return moved.get(node.var, node)
        if not isinstance(node, ir.Let):
            return _simplified(ir.with_children(node, [visit(child) for child in ir.children(node)]))
        bindings = Bindings()
        for var, written in node.bindings:
            init = pull(bindings, visit(written))
            if var and uses[var] == 1 and depths[var] == 0 and (var in facts.totals or facts.is_total(init)):
                limit = _MAX_INLINED_NAMED_NODES if var.is_named else _MAX_INLINED_NODES
                if _size(init) <= limit and _is_small(init) and not (var.is_named and isinstance(init, ir.Fn)):
                    moved[var] = init
                    continue
            bindings.append((var, init))
        body = pull(bindings, visit(node.body))
        return ir.let(node.span, bindings, body)

    def pull(bindings: Bindings, user: ir.Node) -> ir.Node:
        while bindings and (var := bindings[-1][0]) and not var.is_named and uses[var] == 1 and var not in facts.totals:
            if (
                not bindings[-1][1].simple
                and not isinstance(user, ir.Local)
                and _size(bindings[-1][1]) > _MAX_INLINED_NODES
            ) or _size(user) > _MAX_INLINED_NODES:
                break
            if (pulled := _put_first(user, var, bindings[-1][1], facts)) is None:
                break
            user = pulled
            bindings.pop()
        return user

    return visit(root)


def _size(node: ir.Node) -> int:
    return sum(
        not isinstance(part, ir.Global) for part, _ in zip(ir.walk(node), range(4 * _MAX_INLINED_NODES), strict=False)
    )


def _depths(root: ir.Node) -> dict[ir.Var, int]:
    """For each variable, how many functions and loops lie between its binding and its last use."""
    bound: dict[ir.Var, int] = {}
    between: dict[ir.Var, int] = {}
    waiting = [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        bound.update(dict.fromkeys(ir.binders(node), depth))
        if isinstance(node, ir.Local):
            between[node.var] = depth - bound.get(node.var, 0)
        repeated = ir.children(node) if isinstance(node, ir.Fn) else [node.body] if isinstance(node, ir.Loop) else ()
        waiting += [(child, depth + (child in repeated)) for child in ir.children(node)]
    return between


def _put_first(user: ir.Node, var: ir.Var, code: ir.Node, facts: _Facts) -> ir.Node | None:
    """`user` with `code` for `var`, if nothing that could be noticed runs before that."""
    if isinstance(user, ir.Local):
        return code if user.var is var else None
    parts = list(ir.children(user))
    for at, part in enumerate(user.operands if isinstance(user, ir.Call | ir.If | ir.Recur | ir.Loop) else ()):
        if replaced := _put_first(part, var, code, facts):
            return _simplified(ir.with_children(user, [*parts[:at], replaced, *parts[at + 1 :]]))
        if not facts.is_total(part):
            break
    return None


def _simplified(node: ir.Node) -> ir.Node:
    """Drops conversions that the surrounding code makes anyway."""
    parts = ir.children(node)
    if (
        isinstance(node, ir.If)
        and ir.callee(node.test) in ("boolean", "not")
        and len(inner := ir.children(node.test)) == 2
    ):
        arms = parts[1:] if ir.callee(node.test) == "boolean" else parts[:0:-1]
        return _simplified(ir.If(node.span, inner[1], *arms))
    if ir.callee(node) in _OF_FLOATS:
        return ir.with_children(node, [_without("double", part) for part in parts])
    if (
        isinstance(node, ir.Call)
        and ir.callee(node) in ("+", "*")
        and parts[1:]
        and ir.callee(parts[1]) == ir.callee(node)
        and ir.children(parts[1])[1:]
    ):
        return ir.Call(node.span, node.function, [*ir.children(parts[1])[1:], *parts[2:]])
    return node


def _without(function: str, node: ir.Node) -> ir.Node:
    parts: Sequence[ir.Node] = ir.children(node)
    return parts[1] if ir.callee(node) == function and len(parts) == 2 else node


PASSES: tuple[Callable[[ir.Node, _Facts], ir.Node], ...] = (merge_common, drop_dead, inline_single_uses)
