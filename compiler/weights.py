"""Rewrites of a whole program's weights: leaving them out, and checking what is observed."""

from collections.abc import Callable, Collection
from dataclasses import replace

from ppc.compiler.static.effects import standard_call
from ppc.grammar import ir
from ppc.grammar.values import Keyword
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.results.outcomes import CHECK_OF
from ppc.runtime.values import Primitive

UNNAMED_DATA = "observed"
_WEIGHTS = ("observe", "factor")
_LOOKUPS = ("nth", "get", "get-in", "mget", "first", "second", "last")

Change = Callable[[ir.Global, list[ir.Node] | None], ir.Node]  # gets the arguments, unless the function is a value


def without_weights(query: ir.Query) -> ir.Query:
    """An inner query keeps its own, as they are part of a distribution that the prior draws from."""
    has_inner_query = any(ir.callee(node) == "conditional" for node in ir.walk_program(query.body))

    def change(weight: ir.Global, args: list[ir.Node] | None) -> ir.Node:
        if has_inner_query:
            return _partly_applied("ppc/only-inside", weight, args)
        if args is None:
            return standard_call(weight, "constantly", [ir.Const(weight.span, None)])
        effects = [(None, part) for arg in args for part in _effects(arg)]
        return ir.let(weight.span, effects, ir.Const(weight.span, None))

    return replace(query, body=_Rewriter(_WEIGHTS, change).node(query.body), log_evidence=0.0)


def checked_as_it_runs(query: ir.Query) -> ir.Query:
    """Each `observe` also predicts its value, its log density and a replicate."""

    def change(observe: ir.Global, args: list[ir.Node] | None) -> ir.Node:
        if args is not None and (len(args) not in (2, 3) or _is_sure(args[-2])):
            return ir.Call(observe.span, observe, args)
        label = ir.Const(observe.span, CHECK_OF + (_name_of(args[-1]) if args else UNNAMED_DATA))
        return _partly_applied("ppc/observe-and-check", label, args)

    return replace(query, body=_Rewriter(["observe"], change).node(query.body))


def _is_sure(dist: ir.Node) -> bool:
    """Whether it is `(flip 1)`, by which a `condition` weighs. That has no data to check."""
    chance = ir.children(dist)[-1] if ir.callee(dist) == "flip" else None
    return isinstance(chance, ir.Const) and chance.value == 1


def _partly_applied(name: str, first: ir.Node, args: list[ir.Node] | None) -> ir.Node:
    function = ir.Global(first.span, standard_library()[name])
    if args is None:
        return standard_call(first, "partial", [function, first])
    return ir.Call(first.span, function, [first, *args])


def _effects(node: ir.Node) -> list[ir.Node]:
    """The parts that may do more than give a value. The rest is dropped, as it may fail on a draw from the prior."""
    if not isinstance(node, ir.Call):
        return [] if node.simple else [node]
    target = node.function.target if isinstance(node.function, ir.Global) else None
    is_pure = isinstance(target, Primitive) and not target.is_effectful
    return [part for arg in node.args for part in _effects(arg)] if is_pure else [node]


def _name_of(value: ir.Node) -> str:
    """What the source calls it."""
    match value:
        case ir.Local(var=var) if var.is_named:
            return var.name
        case ir.Call(function=ir.Const(value=Keyword() as key)):
            return key.name
        case ir.Call(args=[whole, *_]) if ir.callee(value) in _LOOKUPS:
            return _name_of(whole)
        case ir.Call(args=[only]) if ir.callee(value) and _name_of(only) != UNNAMED_DATA:
            return f"{ir.callee(value)}-{_name_of(only)}"
        case ir.Global(target=target):
            return target.name
    return UNNAMED_DATA


class _Rewriter:
    """It changes each use of some standard functions. Definitions that lead to one are copied, and the rest shared."""

    def __init__(self, names: Collection[str], change: Change) -> None:
        self._names, self._change = names, change
        self._copies: dict[ir.Definition, ir.Definition] = {}

    def node(self, node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and isinstance(node.function, ir.Global) and self._is_sought(node.function):
            return self._change(replace(node.function, span=node.span), [self.node(arg) for arg in node.args])
        if not isinstance(node, ir.Global):
            return ir.with_children(node, [self.node(child) for child in ir.children(node)])
        if self._is_sought(node):
            return self._change(node, None)
        return ir.Global(node.span, self._copy(node.target)) if isinstance(node.target, ir.Definition) else node

    def _is_sought(self, node: ir.Global) -> bool:
        return ir.is_standard(node.target) and node.target.name in self._names

    def _copy(self, old: ir.Definition) -> ir.Definition:
        if old not in self._copies:
            new = ir.Definition(old.name, old.span, lambda: self.node(old.node))
            self._copies[old] = new if self._leads_to_one(old) else old
        return self._copies[old]

    def _leads_to_one(self, start: ir.Definition) -> bool:
        seen, waiting = {start}, [start]
        while waiting:
            used = [node for node in ir.walk(waiting.pop().node) if isinstance(node, ir.Global)]
            if any(map(self._is_sought, used)):
                return True
            more = {node.target for node in used if isinstance(node.target, ir.Definition)} - seen
            seen |= more
            waiting += more
        return False
