"""An interpreter that knows where in a run it is, so that a changed choice does not shift the others."""

from collections.abc import Sequence
from typing import Any

from ppc.grammar import ir
from ppc.grammar.values import Keyword, Seq, Value, seq
from ppc.runtime import shapes
from ppc.runtime.evaluator import Env, Steps
from ppc.runtime.ops import Kind
from ppc.runtime.rejection import Rejecting
from ppc.runtime.values import Cell, Closure

_MAX_CALLS = 7  # deeper choices are told apart by their order alone, or a random tree would have endless addresses
_MAX_KEY_PARTS = 16


class Addressing(Rejecting):
    """`path` is a hash of the calls and iterations that led here, and the number of the user's calls among them.

    It depends on a particle's own choices alone. Two places may share a path, which costs only efficiency.
    """

    path = (0, 0)

    def evaluate(self, node: Any, env: Env) -> Steps:
        path = self.path
        try:
            return (yield from super().evaluate(node, env))
        finally:
            self.path = path

    def call(self, function: Value, args: Sequence[Value]) -> Steps:
        if type(function) is not Closure:
            return super().call(function, args)
        if function.code.is_memoised:
            return self._remembered(function, self.settled(seq(args)))
        return self._called(function, args, None)

    def enter(self, closure: Closure, args: Sequence[Value]) -> tuple[ir.Node, Env]:
        key, calls = self.path
        calls += not closure.code.span.source.is_library
        self.path = (hash((key, id(self.site))) if calls <= _MAX_CALLS else 0, calls)
        return super().enter(closure, args)

    def iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        self.path = (hash((self.path[0], id(node))), self.path[1])
        return self.same_iteration(node, env, values)

    def same_iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        return super().iteration(node, env, values)

    def _called(self, function: Closure, args: Sequence[Value], key: int | None) -> Steps:
        path = self.path
        try:
            entered = self.enter(function, args)
            self.path = self.path if key is None else (key, 0)
            return (yield self.evaluate(*entered))
        finally:
            self.path = path

    def _remembered(self, function: Closure, args: Seq) -> Steps:
        """The choices of a `mem` belong to its arguments, whoever asks first."""
        for leaf in shapes.leaves(args):
            if leaf.kind is not Kind.FLOAT:
                return self._parted(function, args, leaf)
        parts = [*args, *[id(each.site) for each in function.captured if type(each) is Cell]]
        for part in parts:
            if isinstance(part, Seq) and len(parts) + part.size <= _MAX_KEY_PARTS:
                parts += part
        return self._called(function, list(args), hash(tuple(each for each in parts if _is_label(each))))

    def _parted(self, function: Closure, args: Seq, leaf: Value) -> Steps:
        def arm(outcome: Value) -> Steps:
            return self._remembered(function, shapes.map_leaves(args, lambda each: outcome if each is leaf else each))

        return self.split(leaf, arm)


def _is_label(value: Value) -> bool:
    return type(value) in (int, bool, str, Keyword)
