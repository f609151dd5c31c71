"""A specialised trace back to IR: each term and effect becomes a binding, which tidying may then inline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ppc.compiler.static.algebra import simplify_formulas
from ppc.compiler.static.effects import Effect, Keep, Wait, standard_call
from ppc.compiler.tracing.liveness import Liveness, statements_in
from ppc.compiler.tracing.terms import Scope, Statement, Term, in_order
from ppc.compiler.tracing.tracer import Tracer
from ppc.grammar import ir
from ppc.grammar.values import Keyed, Map, Seq, Set, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.distributions import Dist
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.library.sequences import Reduced
from ppc.runtime.ops import Hint, Kind, Op
from ppc.runtime.values import Choice, Closure, Primitive, Quotient, is_data

_UNUSED = {Kind.BOOL: False, Kind.INT: 0, Kind.FLOAT: 0.0, Kind.ANY: None}
_MAX_INLINE_ITEMS = 8


class Notes(NamedTuple):
    """What makes the code easier to read."""

    roots: Mapping[float, float]  # sds that were computed from variances, which print as such
    names: Mapping[int, tuple[str, Value]]  # of collections and functions, by identity
    definitions: Mapping[ir.Definition, Value]


NO_NOTES = Notes({}, {}, {})


@dataclass
class _Block:
    bindings: list[tuple[ir.Var | None, ir.Node]] = field(default_factory=list)
    settled: Sequence[Term] = ()  # the conditions that hold all through it


class Residual:
    """`totals` are the variables whose code cannot fail."""

    def __init__(
        self, machine: Tracer, result: Value, site: ir.Node, parameters: dict[int, ir.Var], notes: Notes = NO_NOTES
    ) -> None:
        self.notes = notes
        self.machine, self.site, self.span = machine, site, site.span
        self.totals: set[ir.Var] = set()
        root = machine.root
        root.statements = list(_spliced(root.statements))
        outputs = list(shapes.leaves(result))
        self.live = Liveness(root, outputs, (), is_needed)
        used = [*outputs, *(number for _, each in statements_in(root) if is_needed(each) for number in each.operands)]
        if parameters and simplify_formulas(root, self.live.terms, used):
            self.live = Liveness(root, outputs, (), is_needed)
        self.nodes: dict[int, ir.Node] = {number: ir.Local(self.span, var) for number, var in parameters.items()}
        self.shared: dict[int, ir.Node] = {}  # constants and closures, by identity
        self.globals = {id(value): definition for definition, value in notes.definitions.items()}
        self.blocks = {root: _Block()}
        self.statements(root, root.statements)
        value = self.lift(result)
        self.body = ir.let(self.span, self.blocks[root].bindings, value)

    def bind(self, scope: Scope, name: str, node: ir.Node, is_total: bool) -> ir.Node:
        var = ir.Var(name, is_named=not isinstance(name, Hint))
        self.blocks[scope].bindings.append((var, node))
        self.totals.update([var] * is_total)
        return ir.Local(self.span, var)

    def call(self, name: str, args: Sequence[ir.Node]) -> ir.Node:
        return standard_call(self.site, name, args)

    # Statements.

    def statements(self, scope: Scope, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Scope):
                self.loop(scope, statement)
            elif isinstance(statement, Effect) and (statement.is_needed or statement.result.number in self.live.terms):
                result, self.site, self.span = statement.result, statement.site, statement.site.span
                guard = [self.lift(each) for each in statement.path[len(self.blocks[scope].settled) :]]
                node = statement.build([self.lift(value) for value in statement.values])
                is_used = result.number in self.live.terms
                if guard:
                    node = ir.If(
                        self.span,
                        self.junction(True, guard),
                        node,
                        ir.Const(self.span, _UNUSED[result.kind] if is_used else None),
                    )
                if is_used:
                    self.nodes[result.number] = self.bind(scope, result.name or Hint("x"), node, False)
                else:
                    self.blocks[scope].bindings.append((None, node))

    def loop(self, scope: Scope, loop: Scope) -> None:
        carried_values, exports = (
            self.live.carried_values(loop),
            sorted(self.live.exports[loop].values(), key=lambda term: term.number),
        )
        guard, inits = self.lift(loop.guard), [self.lift(carried.initial) for carried in carried_values]
        params = [
            ir.Var(carried.name or {Kind.INT: "i", Kind.FLOAT: "total"}.get(carried.kind, "items"))
            for carried in carried_values
        ]
        self.nodes.update(
            (carried.number, ir.Local(self.span, var)) for carried, var in zip(carried_values, params, strict=True)
        )
        again = loop.again
        arms = [[each for each in loop.statements if _starts_with(each, test)] for test in (again, ops.invert(again))]
        in_arms = set(arms[0] + arms[1])
        if any(each not in in_arms for each in loop.statements[len(loop.statements) - len(in_arms) :]):
            arms, in_arms = [[], []], set()
        top = self.blocks[loop] = _Block()
        self.statements(loop, [each for each in loop.statements if each not in in_arms])
        test, ends = self.lift(again), ([carried.next for carried in carried_values], exports)
        wanted = [
            self.unbound([*values, *(x for each in arm for x in each.operands)])
            for arm, values in zip(arms, ends, strict=True)
        ]
        if any(_defines_any(each, other) for arm, other in zip(arms, wanted[::-1], strict=True) for each in arm):
            self.statements(loop, [each for each in loop.statements if each in in_arms])  # the other arm must see it
            arms, wanted = [[], []], [self.unbound(values) for values in ends]
        for number in sorted(wanted[0] & wanted[1]):
            self.term(self.live.terms[number])
        bodies: list[ir.Node] = []
        for arm, values in zip(arms, ends, strict=True):
            before, self.blocks[loop] = dict(self.nodes), _Block(settled=[again])
            self.statements(loop, arm)
            nodes = [self.lift(value) for value in values]
            tail = ir.Recur(self.span, nodes) if not bodies else self.together(nodes)
            bodies.append(ir.let(self.span, self.blocks[loop].bindings, tail))
            self.forget_since(before, loop)
        node: ir.Node = ir.Loop(
            self.span, params, inits, ir.let(self.span, top.bindings, ir.If(self.span, test, *bodies))
        )
        if loop.guard is not True:
            node = ir.If(
                self.span, guard, node, self.together([ir.Const(self.span, _UNUSED[term.kind]) for term in exports])
            )
        whole = self.bind(scope, (len(exports) == 1 and exports[0].name) or Hint("results"), node, False)
        for at, term in enumerate(exports):
            part = self.call("nth", [whole, ir.Const(self.span, at), ir.Const(self.span, None)])
            self.nodes[term.number] = (
                whole if len(exports) == 1 else self.bind(scope, str.__str__(term.name or "x"), part, False)
            )

    def unbound(self, values: Sequence[Value]) -> set[int]:
        """The needed terms that the values are computed from, and that have no code yet."""
        found: set[int] = set()
        for term in in_order(
            shapes.leaves(seq(values)), lambda each: each.number in found or each.number in self.nodes
        ):
            found.add(term.number)
        return found & self.live.terms.keys()

    def forget_since(self, before: dict[int, ir.Node], loop: Scope) -> None:
        """What one arm of the loop bound, the code after it cannot see."""
        for number in self.nodes.keys() - before.keys():
            if loop in self.live.terms[number].scope.outward():
                del self.nodes[number]

    def together(self, nodes: Sequence[ir.Node]) -> ir.Node:
        return nodes[0] if len(nodes) == 1 else self.call("vector", nodes) if nodes else ir.Const(self.span, None)

    # Values.

    def term(self, root: Term) -> ir.Node:
        for term in in_order([root], lambda each: each.number in self.nodes):
            args = [self.lift(arg) if isinstance(arg, Term) else ir.Const(self.span, arg) for arg in term.args]
            node = args[0] if term.op is None else self.operation(term, args)
            is_atom = isinstance(node, ir.Local | ir.Const)
            self.nodes[term.number] = node if is_atom else self.bind(term.scope, term.name or Hint("t"), node, True)
        return self.nodes[root.number]

    def operation(self, term: Term, args: Sequence[ir.Node]) -> ir.Node:
        op = term.op
        if not isinstance(op, Op) or op.name not in (*standard_library(), "if", "and", "or"):
            raise Keep(None, "it computes something that Lisp has no name for")
        if op is ops.select:
            arms = [
                ir.Const(self.span, float(arm.value)) if isinstance(arm, ir.Const) and term.kind is Kind.FLOAT else arm
                for arm in args[1:]
            ]
            return ir.If(self.span, args[0], *arms)
        return self.junction(op is ops.both, args) if op in (ops.both, ops.either) else self.call(op.name, args)

    def junction(self, is_and: bool, tests: Sequence[ir.Node]) -> ir.Node:
        if len(tests) == 1:
            return tests[0]
        var, rest = ir.Var("value", is_named=False), self.junction(is_and, tests[1:])
        first = ir.Local(self.span, var)
        return ir.Let(
            self.span, [(var, tests[0])], ir.If(self.span, first, *((rest, first) if is_and else (first, rest)))
        )

    def lift(self, value: Value) -> ir.Node:
        if isinstance(value, Term):
            return self.term(value)
        if type(value) is float and value in self.notes.roots and len(repr(value)) > 8:
            return self.call("sqrt", [ir.Const(self.span, self.notes.roots[value])])
        if not isinstance(value, Seq | Keyed) and is_data(value):
            return ir.Const(self.span, value)
        if isinstance(value, Primitive):
            return ir.Global(self.span, value)
        if id(value) in self.globals:
            return ir.Global(self.span, self.globals[id(value)])
        if id(value) not in self.shared:
            node, name = self.composite(value), self.notes.names.get(id(value), (None,))[0]
            is_big = isinstance(node, ir.Fn) or (isinstance(node, ir.Const) and value.size > _MAX_INLINE_ITEMS)
            if not is_big or any(leaf.scope is not self.machine.root for leaf in shapes.leaves(value)):
                return node
            name = name or (node.name if isinstance(node, ir.Fn) and " " not in node.name else None)
            self.shared[id(value)] = self.bind(
                self.machine.root, name or Hint("f" if isinstance(node, ir.Fn) else "data"), node, True
            )
        return self.shared[id(value)]

    def composite(self, value: Value) -> ir.Node:
        if is_data(value):
            return ir.Const(self.span, value)
        parts = [self.lift(part) for part in (_entries(value) if isinstance(value, Keyed) else shapes.parts(value))]
        match value:
            case Seq():
                return self.call("vector" if value.is_vector else "list", parts)
            case Map() | Set():
                return self.call("hash-map" if isinstance(value, Map) else "hash-set", parts)
            case Dist():
                return self.call(value.family.name, parts)
            case Quotient() | Reduced():
                return self.call("/" if isinstance(value, Quotient) else "reduced", parts)
            case Closure() if value.itself is None:
                return ir.substitute(value.code, dict(zip(value.code.free, parts, strict=True)))
            case Choice():
                node = parts[-1]
                for tag in reversed(range(len(value.options) - 1)):
                    node = ir.If(self.span, self.call("=", [parts[0], ir.Const(self.span, tag)]), parts[1 + tag], node)
                return node
        raise Keep(getattr(value, "site", None), "it makes a value that cannot be written out")


def _entries(table: Keyed) -> list[Value]:
    return table.keys() if isinstance(table, Set) else [part for entry in table.entries() for part in entry]


def is_needed(statement: Statement) -> bool:
    return not isinstance(statement, Effect) or statement.is_needed


def _defines_any(statement: Statement, numbers: set[int]) -> bool:
    return isinstance(statement, Effect) and statement.result.number in numbers


def _starts_with(statement: Statement, test: Value) -> bool:
    return isinstance(statement, Effect) and statement.path[:1] == (test,)


def _spliced(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield from statement.statements if isinstance(statement, Wait) else [statement]
