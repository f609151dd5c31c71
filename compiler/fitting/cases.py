"""Makes one program of many independent ones. Those that differ only in their constants become one loop."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ppc.compiler.static.effects import standard_call
from ppc.grammar import ir
from ppc.grammar.values import Value, identity, vector


def in_sequence(bodies: Sequence[ir.Node], after_each: ir.Builtin) -> ir.Node:
    """Code with the effects of all the bodies, and no value."""
    groups: defaultdict[tuple[object, ...], list[ir.Node]] = defaultdict(list)
    for body in bodies:
        groups[tuple(_outline(body))].append(body)
    span = bodies[0].span
    end = ir.Call(span, ir.Global(span, after_each), [])
    return ir.Let(span, [(None, _as_loop(group, end)) for group in groups.values()], ir.Const(span, None))


def _outline(body: ir.Node) -> Iterator[object]:
    numbers: dict[ir.Var, int] = {}
    for node in ir.walk(body):
        for var in ir.binders(node):
            numbers.setdefault(var, len(numbers))
        yield type(node), len(ir.children(node))
        match node:
            case ir.Local():
                yield numbers[node.var]
            case ir.Global():
                target = node.target  # each reading of one source makes definitions of its own
                yield (target.span.source.name, target.span.start) if isinstance(target, ir.Definition) else target
            case ir.Let():
                yield from (var is None for var, _ in node.bindings)
            case ir.Fn():
                yield node.itself is None, *((len(arity.params), arity.is_variadic) for arity in node.arities)


def _as_loop(bodies: Sequence[ir.Node], end: ir.Node) -> ir.Node:
    first, span = bodies[0], bodies[0].span
    if len(bodies) == 1:
        return ir.Let(span, [(None, first)], end)
    constants = zip(*([node.value for node in ir.walk(body) if type(node) is ir.Const] for body in bodies), strict=True)
    case = ir.Var("case", is_named=False)
    columns: list[Sequence[Value]] = []

    def general(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Const):
            return ir.with_children(node, [general(child) for child in ir.children(node)])
        values = next(constants)
        if all(value is node.value for value in values) or len(set(map(identity, values))) == 1:
            return node
        columns.append(values)
        return standard_call(node, "nth", [ir.Local(node.span, case), ir.Const(node.span, len(columns) - 1)])

    iteration = ir.Arity([ir.Var("_", is_named=False), case], False, ir.Let(span, [(None, general(first))], end))
    table = vector(vector([column[row] for column in columns]) for row in range(len(bodies)))
    return standard_call(first, "reduce", [ir.Fn(span, [iteration]), ir.Const(span, None), ir.Const(span, table)])
