"""Tail calls as loops."""

from dataclasses import replace

from ppc.grammar import ir


def loops_from_tail_calls(function: ir.Fn) -> ir.Fn:
    """The function with its tail calls to itself made into loops, which a kernel can run."""

    def calls_itself(node: ir.Node, arity: ir.Arity) -> bool:
        if not isinstance(node, ir.Call) or arity.is_variadic or len(node.args) != len(arity.params):
            return False
        head = node.function
        if isinstance(head, ir.Global):
            return isinstance(head.target, ir.Definition) and head.target.node is function
        return isinstance(head, ir.Local) and head.var is function.itself

    def as_loop(arity: ir.Arity) -> ir.Arity:
        if not any(calls_itself(tail, arity) for tail in ir.tails(arity.body)):
            return arity
        body = ir.rewrite_tails(
            arity.body, lambda tail: ir.Recur(tail.span, ir.children(tail)[1:]) if calls_itself(tail, arity) else tail
        )
        inits = [ir.Local(function.span, var) for var in arity.params]
        return arity._replace(body=ir.Loop(function.span, arity.params, inits, body))

    return replace(function, arities=[as_loop(arity) for arity in function.arities])
