"""A summed trace back to IR. Its tables become vectors, and so do the buffers of its loops."""

import operator
from collections import defaultdict
from collections.abc import Sequence

from ppc.compiler.static.effects import Effect, standard_call
from ppc.compiler.static.residual import Residual, is_needed
from ppc.compiler.static.tidy import tidy
from ppc.compiler.summing.factoring import without
from ppc.compiler.summing.iterations import Iterations
from ppc.compiler.summing.summer import Summer, is_random, leave_call
from ppc.compiler.tracing.carrying import Buffer, buffers_in, windows_in
from ppc.compiler.tracing.joins import ByCondition
from ppc.compiler.tracing.liveness import Liveness, loops_in, statements_in
from ppc.compiler.tracing.rewriting import is_inside, new_carried, reopened
from ppc.compiler.tracing.simplify import all_of, conjuncts, made_by
from ppc.compiler.tracing.terms import PLAIN_TYPES, Lookup, LoopCarried, Pick, Read, Row, Scope, Store, Term
from ppc.grammar import ir
from ppc.grammar.values import Value, seq, vector
from ppc.runtime import ops, shapes
from ppc.runtime.ops import Hint, Kind, Op
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import ABSENT, Choice, Composite, Window

_CONJ = Op("conj", operator.add)


class _Collected(Composite):
    """A sequence with the `template` for each item. `vectors` give the template's `columns`."""

    def __init__(
        self, template: Value, columns: Sequence[LoopCarried], vectors: Sequence[Term], is_vector: bool
    ) -> None:
        self.template, self.columns, self.vectors, self.is_vector = template, columns, vectors, is_vector

    def parts(self) -> Sequence[Value]:
        own = {column.number for column in self.columns}
        return [*self.vectors, *(leaf for leaf in shapes.leaves(self.template) if leaf.number not in own)]


def program_of(machine: Summer, outcome: Value, site: ir.Node) -> ir.Node:
    root = machine.root
    kept = [carried for buffer in buffers_in(outcome) for carried in buffer.items.carried_values]
    vectors = _buffers_as_vectors(root, _without_dead_loops(root, list(shapes.leaves(outcome)), kept))

    def collected(window: Window) -> Value:
        buffer = window.source
        assert isinstance(buffer, Buffer)
        columns = buffer.items.carried_values
        own = [vectors[each.number] for each in columns] or [window.size]
        return _Collected(buffer.template, columns, own, window.is_vector)

    result, predictions = shapes.map_leaves(outcome, collected, Window)
    for path, table in ByCondition().flatten([True], [predictions]):
        for label, entry in () if table is ABSENT else table.entries():
            for holds, values in ByCondition().flatten([path], [entry]):
                root.statements += _predictions(root, site, conjuncts(holds), label, values)
    printer = _Printer(machine, result, site, {})
    return tidy(printer.body, printer.totals)


def require_whole_windows(root: Scope, outcome: Value) -> None:
    iterations = Iterations(root)
    for window in windows_in(outcome):
        buffer = window.source
        assert isinstance(buffer, Buffer)
        is_whole = window.size is buffer.size or not buffer.items.carried_values
        if not is_whole and not is_random(seq([window.size, buffer.size])):
            is_whole = bool(iterations.value(window.size, root) == iterations.value(buffer.size, root))
        if not is_whole or windows_in(buffer.template):
            raise Unsupported("it returns a part of what a loop collects")


def _predictions(root: Scope, site: ir.Node, path: Sequence[Term], label: Value, values: Value) -> list[Effect]:
    if not isinstance(values, _Collected):
        return [leave_call(root, path, site, "predict", label, each) for each in (() if values is ABSENT else values)]
    effect, item = leave_call(root, path, site, "run!", label, values), ir.Var("value")

    def build(nodes: Sequence[ir.Node]) -> ir.Node:
        call = standard_call(site, "predict", [nodes[0], ir.Local(site.span, item)])
        return standard_call(site, "map", [ir.Fn(site.span, [ir.Arity([item], False, call)]), nodes[1]])

    effect.build = build
    return [effect]


def _without_dead_loops(root: Scope, outputs: Sequence[Term], kept: Sequence[LoopCarried]) -> Liveness:
    def is_alive(loop: Scope) -> bool:
        inner = [each for _, each in statements_in(loop)]
        return bool(live.exports[loop]) or any(
            each.column.number in live.columns
            if isinstance(each, Store)
            else isinstance(each, Effect) and each.is_needed
            for each in inner
        )

    while True:
        live = Liveness(root, outputs, kept, is_needed)
        dead = [(scope, each) for scope, each in statements_in(root) if isinstance(each, Scope) and not is_alive(each)]
        if not dead:
            return live
        for scope, loop in dead:
            scope.statements.remove(loop)


def _buffers_as_vectors(root: Scope, live: Liveness) -> dict[int, Term]:
    """Each column's vector after its loop. A `Read` gets the vector that it reads as its second operand."""
    stores: defaultdict[int, list[tuple[Scope, Store]]] = defaultdict(list)
    for scope in [root, *loops_in(root)]:
        for each in scope.statements:
            if isinstance(each, Store) and each.column.number in live.columns:
                stores[each.column.number].append((scope, each))
        scope.statements = [each for each in scope.statements if not isinstance(each, Store)]
    carried_values, finished = {}, {}
    for column, writes in stores.items():
        loop = max((scope for scope, _ in writes), key=lambda scope: scope.depth)
        carried = carried_values[column] = new_carried(
            loop, vector(each.value for scope, each in writes if scope is not loop), Kind.ANY
        )
        carried.name, again, is_all_in_iterations = "items", conjuncts(loop.again), True
        with reopened(loop):
            for store in (each for scope, each in writes if scope is loop):
                path = conjuncts(store.guard)
                is_all_in_iterations &= not without(again, path)
                guard = all_of(without(path, again))
                longer = Term.of(Kind.ANY, _CONJ, [carried.next, store.value])
                carried.next = longer if guard is True else Term.of(Kind.ANY, ops.select, [guard, longer, carried.next])
        finished[column] = carried if is_all_in_iterations else carried.next
    for term in live.terms.values():
        if isinstance(term, Read):
            carried = carried_values[term.op.number]
            term.args = (term.args[0], carried if is_inside(term, carried.scope) else finished[term.op.number])
    return finished


class _Printer(Residual):
    def operation(self, term: Term, args: Sequence[ir.Node]) -> ir.Node:
        """A term is also computed where it is not used, so an index that is out of range must give a number."""
        default = ir.Const(self.span, PLAIN_TYPES.get(term.kind, bool)())
        if isinstance(term, Lookup):
            if id(term.op) not in self.shared:
                data = ir.Const(self.span, vector(map(PLAIN_TYPES[term.kind], term.op.tolist())))
                self.shared[id(term.op)] = self.bind(self.machine.root, Hint("data"), data, True)
            return self.call("nth", [self.shared[id(term.op)], args[0], default])
        if isinstance(term, Pick | Read):
            return self.call("nth", [*(args if isinstance(term, Pick) else args[::-1]), default])
        if isinstance(term, Row):
            return self.call("vector", args)
        if term.op is ops.div and all(ops.kind_of(arg) is Kind.INT for arg in term.args):
            args = [self.call("double", [args[0]]), args[1]]
        return super().operation(term, args)

    def composite(self, value: Value) -> ir.Node:
        if (
            isinstance(value, Choice)
            and made_by(ops.select, value.tag)
            and isinstance(value.tag, Term)
            and not value.tag.scope.parent
        ):
            node = self.lift(value.options[-1])
            for tag in reversed(range(len(value.options) - 1)):  # these tests simplify to the program's own
                node = ir.If(self.span, self.lift(ops.eq(value.tag, tag)), self.lift(value.options[tag]), node)
            return node
        if not isinstance(value, _Collected):
            return super().composite(value)
        vectors, finish = list(map(self.lift, value.vectors)), "vec" if value.is_vector else "sequence"
        if not value.columns:
            return self.call(finish, [self.call("repeat", [vectors[0], self.lift(value.template)])])
        if value.template is value.columns[0]:
            return vectors[0] if value.is_vector else self.call("sequence", vectors)
        params = [ir.Var("item") for _ in value.columns]
        self.nodes.update(
            (each.number, ir.Local(self.span, var)) for each, var in zip(value.columns, params, strict=True)
        )
        function = ir.Fn(self.span, [ir.Arity(params, False, self.lift(value.template))])
        return self.call("mapv" if value.is_vector else "map", [function, *vectors])
