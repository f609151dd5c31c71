"""Rewrites a function's body so that all its control is `if`, `let` and calls, and no operand makes a call.

A primitive that calls no function of the program does not count as a call.
"""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from ppc.grammar import ir
from ppc.grammar.errors import Span
from ppc.grammar.namespace import Library
from ppc.grammar.values import Keyword
from ppc.runtime.distributions import Family
from ppc.runtime.host import once
from ppc.runtime.library.associative import invoke
from ppc.runtime.library.catalogue import extended, standard_library
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Cell, Primitive

SPREAD, CONTINUE = ir.Builtin("ppc/spread", False), ir.Builtin("ppc/continue", False)
CONTINUATION = ir.Builtin("ppc/continuation", True)
FOLDS = frozenset(["+", "-", "*", "/", "min", "max", "concat", "conj"])  # on many arguments, as on two at a time

_CONTROL = Path(__file__).with_name("control.clj")
_ADDRESSED = {"sample": 2, "observe": 3}  # with so many arguments, the first is an address
_STAND_INS = {
    ("sample", 1): "ppc/sample", ("sample*", 1): "ppc/sample", ("observe", 2): "ppc/observe",
    ("observe*", 2): "ppc/observe*", ("throw", 2): "ppc/throw", ("ppc/eagerly", 1): "ppc/call",
}  # fmt: skip


@once
def control() -> Library:
    more = {each.name: each for each in (SPREAD, CONTINUE, CONTINUATION)}
    return extended({**standard_library(), **more, "ppc/catches": Cell()}, _CONTROL)


def stand_in(primitive: Primitive, count: int) -> ir.Definition | None:
    name = "ppc/apply" if primitive.name == "apply" and count > 1 else _STAND_INS.get((primitive.name, count))
    return control()[name] if name else None


def builtin_called(node: ir.Node) -> ir.Builtin | None:
    target = node.function.target if isinstance(node, ir.Call) and isinstance(node.function, ir.Global) else None
    return target if isinstance(target, ir.Builtin) else None


def family_called(node: ir.Node) -> Family | None:
    family = getattr(builtin_called(node), "run", None)
    return family if isinstance(family, Family) else None


class Normaliser:
    def __init__(self) -> None:
        self.loops: dict[ir.Var, ir.Fn] = {}  # the functions that were loops, by their names for themselves
        self.size = 0
        self._calling: set[ir.Node] = set()

    def makes_calls(self, node: ir.Node) -> bool:
        return node in self._calling

    def rewritten(self, node: ir.Node, loop: ir.Var | None = None) -> ir.Node:
        """Functions inside are left as they are."""
        span = node.span
        self.size += 1
        match node:
            case ir.Loop():
                itself = ir.Var("loop", False)
                self.loops[itself] = ir.Fn(
                    span, [ir.Arity(node.params, False, self.rewritten(node.body, itself))], itself
                )
                return self.rewritten(ir.Call(span, self.loops[itself], node.inits))
            case ir.Recur():
                if loop is None:
                    raise Unsupported(f"the recur at {span} leaves a catch")
                return self.rewritten(ir.Call(span, ir.Local(span, loop), node.args))
            case ir.Catch():
                body = ir.Fn(span, [ir.Arity([], False, node.body)])
                return self.rewritten(ir.Call(span, ir.Global(span, control()["ppc/catch"]), [node.tag, body]))
            case ir.Let():
                bindings = [(var, self.rewritten(init)) for var, init in node.bindings]
                return self._noted(ir.Let(span, bindings, self.rewritten(node.body, loop)))
            case ir.If():
                arms = [self.rewritten(arm, loop) for arm in (node.then, node.otherwise)]
                bindings, (test,) = self._operands(span, [node.test])
                return self.after(span, bindings, self._noted(ir.If(span, test, *arms)))
            case ir.Call():
                return self._call(node)
        return node

    def _call(self, node: ir.Call) -> ir.Node:
        span, function, args, builtin = node.span, node.function, node.args, builtin_called(node)
        if isinstance(function, ir.Const) and isinstance(function.value, Keyword):
            return self._call(ir.Call(span, ir.Global(span, invoke), [function, *args]))
        if isinstance(builtin, Primitive) and span.source.name != _CONTROL.name:
            if builtin.name == "ppc/only-interpreted":
                raise Unsupported("it runs a query inside a query")
            if builtin.name in FOLDS and len(args) > 2:
                return self._call(reduce(lambda total, arg: ir.Call(span, function, [total, arg]), args))  # type: ignore[arg-type]
            if _ADDRESSED.get(builtin.name) == len(args):
                return self.rewritten(ir.Let(span, [(None, args[0])], ir.Call(span, function, args[1:])))
            definition = stand_in(builtin, len(args))
            if definition and not (
                family_called(args[0]) and definition.name.startswith(("ppc/sample", "ppc/observe"))
            ):
                function = ir.Global(span, definition)
        bindings, (function, *args) = self._operands(span, [function, *args])
        call = ir.Call(span, function, args)
        if builtin_called(call) in (None, SPREAD, CONTINUE):
            self._calling.add(call)
        return self.after(span, bindings, call)

    def _operands(self, span: Span, nodes: list[ir.Node]) -> tuple[list[tuple[ir.Var | None, ir.Node]], list[ir.Node]]:
        parts = list(map(self.rewritten, nodes))
        bindings: list[tuple[ir.Var | None, ir.Node]] = []
        for at, part in enumerate(parts if any(map(self.makes_calls, parts)) else ()):
            if not isinstance(part, ir.Const | ir.Local | ir.Global | ir.Fn):
                bindings.append((var := ir.Var("operand", False), part))
                parts[at] = ir.Local(span, var)
        return bindings, parts

    def after(self, span: Span, bindings: Sequence[tuple[ir.Var | None, ir.Node]], body: ir.Node) -> ir.Node:
        return self._noted(ir.Let(span, bindings, body)) if bindings else body

    def _noted(self, node: ir.Node) -> ir.Node:
        if any(map(self.makes_calls, ir.children(node))):
            self._calling.add(node)
        return node
