"""A model graph as a program again: plates become loops, and terms that are shared or named become bindings."""

from collections import Counter
from collections.abc import KeysView, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Protocol

from ppc.compiler.graph.integers import is_integer
from ppc.compiler.graph.loops import carried_in
from ppc.compiler.graph.model import Factor, Graph, Guard, Observe, Opaque, Plate, Sample, Statement
from ppc.compiler.graph.schedule import Block, scheduled
from ppc.compiler.graph.simplify import ITEM, SIZED, call, item, rewrite, size_of, substitute
from ppc.compiler.graph.terms import (
    NIL,
    ON_NUMBERS,
    ONE,
    UNNAMED,
    Call,
    Constant,
    Draw,
    Each,
    Global,
    If,
    Index,
    Lambda,
    Source,
    Symbol,
    Term,
    Variable,
    draws_in,
    family_of,
    number_in,
    standard,
    walk,
)
from ppc.grammar import ir
from ppc.grammar.errors import Span
from ppc.grammar.values import Keyed, Keyword, Seq, Value, vector

Bindings = list[tuple[ir.Var | None, ir.Node]]

_CHEAP = ON_NUMBERS | {"<", "=", "not", "zero?", "count", "nth", "get", "vector", "hash-map", "one-hot", ITEM, SIZED}
_SEQUENCES = (
    SIZED,
    "vec",
    "vector",
    "distinct",
    "range",
    "partition",
    "indices-where",
    "ppc/members",
    "mmul",
    "value-counts",
)
_SHORT = 4  # a term with no more nodes is written out wherever it is used
_INDEX_NAMES = "ijk"
_NAMES: Mapping[str | None, str] = MappingProxyType({
    "count": "size", "zero-vector": "zeros", "distinct": "keys", "positions": "position-of", "mixture": "dist",
    "reduce": "total", "+": "sum", "partition": "rows", "repeat": "repeated",
})  # fmt: skip


class Folder(Protocol):
    def folded(self, term: Term) -> Term | None:
        """A constant to write in the term's place, if there is a better one."""


@dataclass(eq=False)
class _Scope:
    """The body of a loop, a branch or a function. `symbols` are those that have no value outside it."""

    parent: "_Scope | None"
    head: Plate | Guard | None = None
    symbols: frozenset[Symbol] = frozenset()
    bindings: Bindings = field(default_factory=list)
    bound: dict[Term, ir.Var] = field(default_factory=dict)
    values: dict[Variable, tuple[ir.Var, Sequence[Term]]] = field(
        default_factory=dict
    )  # with the indices that are fixed
    earlier: dict[Variable, ir.Var] = field(default_factory=dict)  # in a scan, the values of the iterations so far
    columns: dict[Term, tuple[ir.Var, ir.Node]] | None = None  # what a `map` runs over, by the item that each gives
    covered: set[Term] = field(default_factory=set)  # the sizes of those
    indices: tuple[Term, ...] = ()

    @property
    def is_repeated(self) -> bool:
        return bool(self.symbols) and not isinstance(self.head, Guard)

    @property
    def loops(self) -> int:
        """How many there are around its code."""
        return self.is_repeated + (self.parent.loops if self.parent else 0)

    def chain(self, term: Term) -> list["_Scope"]:
        """The scopes in which the term means the same, from this one outwards."""
        scopes = [self]
        while scopes[-1].parent and scopes[-1].symbols.isdisjoint(term.free):
            scopes.append(scopes[-1].parent)
        return scopes


def emit(graph: Graph, span: Span, folder: Folder) -> ir.Node:
    """The body of a query whose parameters are the graph's inputs."""
    graph = graph.mapped(_as_written)
    result = _without_conversions(graph.result)
    emitter = _Emitter(graph, result, span, folder)
    emitter.statements(graph.statements, emitter.top, 0, [result])
    return emitter.finished(result)


def code_of(term: Term, span: Span, folder: Folder) -> ir.Node:
    return _Emitter(Graph([], [], term), term, span, folder).finished(term)


def _as_written(root: Term) -> Term:
    """With calls of the user's functions in place of their bodies, where those need nothing more."""

    def original(term: Term) -> Term | None:
        written = term.note.call
        if written is None or not written.free <= term.free or not set(draws_in(written)) <= set(draws_in(term)):
            return None
        return Call(written.args[0], [_as_written(operand) for operand in written.operands])

    return rewrite(root, original, is_top_down=True)


def _without_conversions(result: Term) -> Term:
    """A result is reported in the same way whether it is a vector or a list."""
    if result.op in ("vec", "sequence") and (isinstance(result.operands[0], Each) or result.operands[0].op == SIZED):
        return result.operands[0].with_note(result.operands[0].note._replace(name=result.note.name))
    if result.op in ("vector", "hash-map") and result.variables:
        return Call(result.args[0], [_without_conversions(part) for part in result.operands]).with_note(result.note)
    return result


def _without_a_function(items: Each) -> Term | None:
    """A sequence that only repeats numbers, or only has the first items of another."""
    body, size = items.body, items.size.named("size")
    if all(number_in(part) is not None for part in (body.operands if body.op == "vector" else [body])):
        return Call(standard("repeat"), [size, body])
    if body.op == ITEM and body.operands[1] == items.index and items.index not in body.operands[0].free:
        return Call(standard("take"), [size, body.operands[0]])
    return None


def _costs_much_itself(term: Term) -> bool:
    return isinstance(term, Call | Each) and term.op not in _CHEAP and not family_of(term)


def _is_expensive(term: Term) -> bool:
    return any(map(_costs_much_itself, walk(term)))


def _sizes_in(size: Term) -> KeysView[Term]:
    return dict.fromkeys(size.operands if size.op == "min" else [size]).keys()


def _length(term: Term) -> int:
    """Roughly, in words. Draws, items and named terms are written as names."""
    parts = term.operands or term.args
    return 1 + sum(
        1 if isinstance(part, Draw) or part.op == ITEM or part.note.name else _length(part) for part in parts
    )


def _name_of(term: Term) -> str:
    """The user's name for it, or one that says what it holds."""
    key = term.operands[1] if term.op == "get" else None
    if isinstance(key, Constant) and isinstance(key.value, Keyword) and key.value.name.replace("-", "").isalpha():
        return term.note.name or key.value.name
    if isinstance(term, Each):
        return term.note.name or "column"
    if is_integer(term) and term.is_data and not any(isinstance(symbol, Index) for symbol in term.free):
        return term.note.name or "size"
    return term.note.name or ("dist" if family_of(term) else _NAMES.get(term.op, UNNAMED))


class _Emitter:
    def __init__(self, graph: Graph, result: Term, span: Span, folder: Folder) -> None:
        self.span, self.folder = span, folder
        self.top = _Scope(None, bound={each: each.var for each in graph.inputs})
        self.data: Bindings = []  # long constants, which come first
        self.plates = {each.defined: each.plates for each in graph.statements if each.defined}
        samples = graph.samples.items()
        self.vectors = {x for x, sample in samples if sample.is_total or sample.dist.op in ("mvn", "dirichlet")}
        self.uses: Counter[Term] = Counter()
        self.notes: dict[Term, Term] = {}  # the spelling that has a name
        self.counted: set[Term] = set()
        self.count([result, *(term for statement in graph.statements for term in statement.operands)])

    def count(self, roots: Sequence[Term]) -> None:
        self.uses.update(roots)
        waiting = list(roots)
        while waiting:
            term = waiting.pop()
            if term.note.name:
                self.notes.setdefault(term, term)
            if term not in self.counted:
                self.counted.add(term)
                parts = term.args[1:] if isinstance(term, Each) else term.args[:1] if term.op == SIZED else term.args
                self.uses.update(term.operands[:1] if term.op == SIZED else parts)
                waiting += term.args

    def finished(self, result: Term) -> ir.Node:
        value = self.node(result, self.top)
        return self.closed([*self.data, *self.top.bindings], value)

    def closed(self, bindings: Bindings, value: ir.Node) -> ir.Node:
        if bindings and isinstance(value, ir.Local) and bindings[-1][0] is value.var:
            bindings, value = bindings[:-1], bindings[-1][1]
        return ir.let(self.span, bindings, value)

    # Pieces of IR.

    def call(self, name: str, *args: ir.Node) -> ir.Node:
        return ir.Call(self.span, ir.Global(self.span, standard(name).target), args)

    def constant(self, value: Value) -> ir.Node:
        return ir.Const(self.span, value)

    def local(self, var: ir.Var) -> ir.Node:
        return ir.Local(self.span, var)

    def function(self, params: Sequence[ir.Var], body: ir.Node) -> ir.Node:
        return ir.Fn(self.span, [ir.Arity(params, False, body)])

    def packed(self, nodes: Sequence[ir.Node]) -> ir.Node:
        return nodes[0] if len(nodes) == 1 else self.call("vector", *nodes) if nodes else self.constant(None)

    def unpacked(self, node: ir.Node, parts: Sequence[ir.Var]) -> Bindings:
        if len(parts) <= 1:
            return [(parts[0] if parts else None, node)]
        whole = ir.Var("items", is_named=False)
        return [(whole, node), *self.taken_apart(whole, parts)]

    def taken_apart(self, whole: ir.Var, parts: Sequence[ir.Var]) -> Bindings:
        lookups = [self.call("nth", self.local(whole), *map(self.constant, (at, None))) for at in range(len(parts))]
        return list(zip(parts, lookups, strict=True))

    # Terms.

    def node(self, term: Term, scope: _Scope) -> ir.Node:
        outer, self.span = self.span, term.note.span or self.span
        try:
            return self._node(term, scope)
        finally:
            self.span = outer

    def _node(self, term: Term, scope: _Scope) -> ir.Node:
        value = self.folder.folded(term) or term
        if isinstance(value, Constant):
            return self._data(value, term)
        scopes = scope.chain(term)
        for each in scopes:
            if term in each.bound:
                return self.local(each.bound[term])
        if column := self._column(term, scopes[-1]):
            return self.local(column)
        home = self._home(term, scopes)
        if home is None:
            return self._written(value, scope)
        node = self._written(value, home)
        if isinstance(node, ir.Local):
            return node
        home.bound[term] = var = ir.Var(_name_of(self.notes.get(term, term)))
        home.bindings.append((var, node))
        return self.local(var)

    def _data(self, constant: Constant, term: Term) -> ir.Node:
        if constant.definition:
            return ir.Global(self.span, constant.definition)
        named = self.notes.get(term, term)
        name = term.name if isinstance(term, Symbol) else named.note.name
        if not isinstance(constant.value, Seq | Keyed) or not (name or term is not constant):
            return self.constant(constant.value)
        if constant not in self.top.bound:
            self.top.bound[constant] = var = ir.Var(name or _name_of(named))
            self.data.append((var, self.constant(constant.value)))
        return self.local(self.top.bound[constant])

    def _home(self, term: Term, scopes: Sequence[_Scope]) -> _Scope | None:
        """Where to bind it, if anywhere. What costs much leaves the loops that the source has it outside of."""
        if not term.args or isinstance(term, Lambda | Draw) or term.op == SIZED:
            return None
        home, is_expensive = scopes[0], _is_expensive(term)
        for at, scope in enumerate(scopes[:-1] if _costs_much_itself(term) else ()):
            tests = [each.head.test for each in scopes[:at] if isinstance(each.head, Guard)]
            is_inside = term.note.loops is not None and scope.loops <= term.note.loops
            if tests and scope.head is None:
                break  # the function may never be called with a value that passes them
            if scope.is_repeated and not is_inside and all(scope not in scopes[0].chain(x)[:-1] for x in tests):
                home = scopes[at + 1]
        is_named = term in self.notes and (
            is_expensive or term.nodes > _SHORT or bool(term.variables and term.op in ON_NUMBERS)
        )
        is_shared = self.uses[term] > 1 and (is_expensive or _length(term) > _SHORT)
        return home if home is not scopes[0] or is_named or is_shared else None

    def _column(self, term: Term, loop: _Scope) -> ir.Var | None:
        """The parameter of a `map`'s function, if the term is the item at hand of a sequence that is long enough."""
        if loop.columns is None or not isinstance(loop.head, Plate) or loop.parent is None:
            return None
        index, size = loop.head
        if term not in loop.columns:
            if isinstance(term, Draw) and term.args == (index,) and term.variable not in loop.symbols:
                coll: Term = Draw(term.variable, [])
                length = self.plates[term.variable][0].size
            elif term.op in (ITEM, "nth") and term.operands[1] == index:
                coll = term.operands[0]
                length = size_of(coll)
            else:
                return None
            if not loop.symbols.isdisjoint(coll.free) or not _sizes_in(length) <= _sizes_in(size):
                return None
            name = self.notes.get(term, term).note.name or (term.variable.name if isinstance(term, Draw) else "item")
            loop.columns[term] = ir.Var(name), self.node(coll, loop.parent)
            loop.covered.update(_sizes_in(length))
        return loop.columns[term][0]

    def _written(self, term: Term, scope: _Scope) -> ir.Node:
        match term:
            case Global():
                return ir.Global(self.span, term.target)
            case Draw():
                return self._draw(term, scope)
            case If():
                return self._branch(term, scope)
            case Each():
                return self._each(term, scope, "map")
            case Lambda():
                params = [ir.Var(param.name) for param in term.params]
                inner = _Scope(scope, None, frozenset(term.params), bound=dict(zip(term.params, params, strict=True)))
                return self.function(params, self._inside(inner, term.body))
            case Source():
                values = [self.node(arg, scope) for arg in term.args]
                names = [ir.Var(var.name, var.is_named) for var in term.captured]
                code = ir.substitute(term.node, dict(zip(term.captured, map(self.local, names), strict=True)))
                return ir.let(self.span, list(zip(names, values, strict=True)), code)
        assert isinstance(term, Call), term
        return self._call(term, scope)

    def _inside(self, scope: _Scope, term: Term) -> ir.Node:
        value = self.node(term, scope)
        return self.closed(scope.bindings, value)

    def _call(self, term: Call, scope: _Scope) -> ir.Node:
        first = term.operands[0] if term.operands else NIL
        if term.op == SIZED:
            return self.node(first, scope)
        if term.op == "vector" and None not in (numbers := [number_in(part) for part in term.operands]):
            return self.constant(vector(numbers))
        if term.op == "vec" and isinstance(first, Each) and self.uses[first] == 1:
            return self._each(first, scope, "mapv")
        if (
            term.op == "reduce"
            and term.operands[1:2] == (Constant(0),)
            and len(term.operands) == 3
            and first == standard("+")
        ):
            return self.call("reduce", self.node(first, scope), self.node(term.operands[2], scope))
        function, *args = [self.node(part, scope) for part in term.args]
        if term.op == ITEM:
            return self.call("nth", args[0] if self._is_sequence(first) else self.call("vec", args[0]), args[1])
        if term.op == "get" and len(args) == 2 and isinstance(args[1], ir.Const) and isinstance(args[1].value, Keyword):
            return ir.Call(self.span, args[1], args[:1])
        return ir.Call(self.span, function, args)

    def _is_sequence(self, coll: Term) -> bool:
        """A loop can also run over a map or a set, which `nth` does not take."""
        if isinstance(coll, Draw):
            return coll.variable in self.vectors
        if coll.op == ITEM:
            return (
                self._is_sequence(coll.operands[0])
                and bool(coll.variables)
                and coll.operands[0].op in (None, ITEM, SIZED)
            )
        return isinstance(coll, Each) or coll.op in _SEQUENCES or (coll.op or "").endswith("-statistics")

    def _branch(self, term: If, scope: _Scope) -> ir.Node:
        test = self.node(term.test, scope)
        then, otherwise = (self._inside(_Scope(scope, Guard(term.test)), arm) for arm in (term.then, term.otherwise))
        return ir.If(self.span, test, then, otherwise)

    def _draw(self, draw: Draw, scope: _Scope) -> ir.Node:
        holder: _Scope | None = scope
        while holder:
            var, fixed = holder.values.get(draw.variable, (None, ()))
            if var and draw.args[: len(fixed)] == tuple(fixed) and len(draw.args) >= len(fixed):
                node, indices = self.local(var), draw.args[len(fixed) :]
                break
            outer = holder.indices[:-1]
            if draw.variable in holder.earlier and draw.args[: len(outer)] == outer:
                node, indices = self.local(holder.earlier[draw.variable]), draw.args[len(outer) :]
                break
            holder = holder.parent
        else:
            raise LookupError(f"{draw.variable.name} is used before it is drawn")
        for index in indices:
            node = self.call("nth", node, self.node(index, scope))
        return node

    def _each(self, term: Each, scope: _Scope, function: str) -> ir.Node:
        draw = term.body
        is_whole = isinstance(draw, Draw) and draw.args == (term.index,) and draw.variable in self.top.values
        if isinstance(draw, Draw) and is_whole and self.plates[draw.variable][0].size == term.size:
            node = self._draw(Draw(draw.variable, []), scope)
            return self.call("vec", node) if function == "mapv" else node
        if function == "map" and (plain := _without_a_function(term)):
            self.count([plain])
            return self.node(plain, scope)
        assert isinstance(term.index, Index)
        loop = self._loop_scope(scope, Plate(term.index, term.size), [])
        return self._mapped(loop, function, self._inside(loop, term.body))

    # Loops.

    def _loop_scope(self, scope: _Scope, plate: Plate, variables: Sequence[Variable]) -> _Scope:
        index = ir.Var(_INDEX_NAMES[len(scope.indices) % len(_INDEX_NAMES)])
        loop = _Scope(scope, plate, frozenset([plate.iteration, *variables]), columns={})
        loop.bound[plate.iteration], loop.indices = index, (*scope.indices, plate.iteration)
        return loop

    def _mapped(self, loop: _Scope, function: str | None, body: ir.Node) -> ir.Node:
        """With no function, it is a `doseq`."""
        assert isinstance(loop.head, Plate) and loop.parent and loop.columns is not None
        (index, size), columns = loop.head, list(loop.columns.values())
        missing = [each for each in _sizes_in(size) if each not in loop.covered]
        is_counted = all(each.op == "count" for each in missing)
        if is_counted and loop.bound[index] not in ir.free_vars(body):
            columns += [(ir.Var("_"), self.node(each.operands[0], loop.parent)) for each in missing]
        else:
            is_range = size.op == "count" and size.operands[0].op == "range" and len(size.operands[0].operands) == 1
            indices = size.operands[0] if is_range else Call(standard("range"), [size])
            columns.insert(0, (loop.bound[index], self._written(indices, loop.parent)))
        params, colls = zip(*columns, strict=True)
        if function or len(params) == 1:
            return self.call(function or "map", self.function(params, body), *colls)
        row = ir.Var("items", is_named=False)
        rows = self.call("map", ir.Global(self.span, standard("vector").target), *colls)
        return self.call("map", self.function([row], ir.let(self.span, self.taken_apart(row, params), body)), rows)

    def statements(self, statements: Sequence[Statement], scope: _Scope, depth: int, later: Sequence[Term]) -> None:
        """`later` are the terms that may use their variables afterwards."""
        order = scheduled(statements, depth)
        for at, step in enumerate(order):
            rest = [
                each
                for other in order[at + 1 :]
                for each in (other.statements if isinstance(other, Block) else [other])
            ]
            needs = [*later, *(term for statement in rest for term in statement.terms)]
            if not isinstance(step, Block):
                self._statement(step, scope, needs)
                continue
            self.span = step.statements[0].site.span
            self.count([term for each in step.statements for term in each.operands if term not in self.counted])
            if isinstance(step.head, Guard):
                self._guarded(step, step.head, scope, depth, needs)
            elif step.other_iterations(step.statements, depth):
                self._scan(step, step.head, scope, depth, needs)
            else:
                self._plate(step, step.head, scope, depth, needs)

    def _statement(self, statement: Statement, scope: _Scope, later: Sequence[Term]) -> None:
        self.span = statement.site.span
        if isinstance(statement, Observe) and statement.times == ONE:
            node = self.call("observe", self.node(statement.dist, scope), self.node(statement.value, scope))
        elif isinstance(statement, Observe | Factor):
            node = self.call("factor", self.node(statement.log_weight, scope))
        elif isinstance(statement, Sample):
            node = self.call("sample", self.node(statement.dist, scope))
        else:
            assert isinstance(statement, Opaque)
            function, *args = [self.node(part, scope) for part in statement.operands]
            node = _called(ir.Call(self.span, function, args))
        variable = statement.defined
        if variable is None or not any(variable in term.free for term in later):
            scope.bindings.append((None, node))
            return
        draw = Draw(variable, statement.indices)
        parts = _parts_used(draw, later)
        family = family_of(statement.dist) if isinstance(statement, Sample) and variable.name == UNNAMED else None
        var = ir.Var(f"{family.name}-draw" if family else variable.name, not parts and variable.name != UNNAMED)
        scope.values[variable] = var, statement.indices
        scope.bound.update({part: ir.Var(self.notes.get(part, part).note.name or "_") for part in parts})
        scope.bindings += [(var, node), *self.taken_apart(var, [scope.bound[part] for part in parts])]

    def _body(self, block: Block, inner: _Scope, depth: int, exports: Sequence[Variable]) -> list[ir.Node]:
        """The values of the exported variables, after the block's statements."""
        draws = [Draw(variable, inner.indices) for variable in exports]
        self.statements(block.statements, inner, depth + 1, draws)
        return [self._draw(draw, inner) for draw in draws]

    def _guarded(self, block: Block, guard: Guard, scope: _Scope, depth: int, later: Sequence[Term]) -> None:
        exports = _used(block.variables, later)
        is_negated = guard.test.op == "not"
        test = self.node(guard.test.operands[0] if is_negated else guard.test, scope)
        inner = _Scope(scope, guard, frozenset(block.variables), indices=scope.indices)
        value = self.packed(self._body(block, inner, depth, exports))
        arms = [self._without_last_nil(inner.bindings, value), self.constant(None)]
        names = [ir.Var(variable.name) for variable in exports]
        scope.bindings += self.unpacked(ir.If(self.span, test, *(arms[::-1] if is_negated else arms)), names)
        scope.values.update({variable: (name, scope.indices) for variable, name in zip(exports, names, strict=True)})

    def _without_last_nil(self, bindings: Bindings, value: ir.Node) -> ir.Node:
        if isinstance(value, ir.Const) and bindings and ir.callee(bindings[-1][1]) in ("observe", "factor"):
            return ir.let(self.span, bindings[:-1], bindings[-1][1])
        return self.closed(bindings, value)

    def _plate(self, block: Block, plate: Plate, scope: _Scope, depth: int, later: Sequence[Term]) -> None:
        exports, loop = _used(block.variables, later), self._loop_scope(scope, plate, block.variables)
        value = self.packed(self._body(block, loop, depth, exports))
        node = self._mapped(loop, "map" if exports else None, self.closed(loop.bindings, value))
        names = [ir.Var(_plural(variable)) for variable in exports]
        if len(exports) == 1 and not scope.indices and (parts := _named_draws(exports[0], plate, later)):
            names = [ir.Var("items", is_named=False)]
            scope.bound.update({part: ir.Var(self.notes.get(part, part).note.name or "_") for part in parts})
            scope.bindings += [(names[0], node), *self.taken_apart(names[0], [scope.bound[part] for part in parts])]
        elif len(exports) <= 1:
            scope.bindings += self.unpacked(node, names)
        else:
            rows = ir.Var("rows")
            scope.bindings.append((rows, node))
            for at, name in enumerate(names):
                row = ir.Var("row")
                part = self.function([row], self.call("nth", self.local(row), self.constant(at)))
                scope.bindings.append((name, self.call("map", part, self.local(rows))))
        scope.values.update({variable: (name, scope.indices) for variable, name in zip(exports, names, strict=True)})

    def _scan(self, block: Block, plate: Plate, scope: _Scope, depth: int, later: Sequence[Term]) -> None:
        """A `loop`. It carries each value that is only needed for one iteration, and collects the others."""
        (index, size), loop = plate, self._loop_scope(scope, plate, block.variables)
        loop.columns = None
        inside = [term for statement in block.statements for term in statement.terms]
        carried = carried_in(inside, loop.indices, block.variables)
        states = {state: ir.Var("previous") for state in carried}
        finals = {
            term: state
            for state, following in carried.items()
            for term in (substitute(state, {index: size}), substitute(following, {index: call("dec", size)}))
            if term in set(walk(*later))
        }
        lagged = [
            draw.variable for draw in _draws_outside(inside, states) if draw.args[: len(loop.indices)] != loop.indices
        ]
        exports = _used(block.variables, _draws_outside(later, finals))
        collected = [variable for variable in block.variables if variable in (*lagged, *exports)]
        loop.bound.update(states.items())
        loop.earlier = {variable: ir.Var(_plural(variable)) for variable in collected}
        inits = [self.node(state.then, scope) for state in carried]
        limit = self.node(size, scope)
        draws = [Draw(variable, loop.indices) for variable in collected]
        self.statements(block.statements, loop, depth + 1, [*draws, *carried.values()])
        counter = self.local(loop.bound[index])
        followings = [self.node(following, loop) for following in carried.values()]
        grown = [self.call("conj", self.local(loop.earlier[draw.variable]), self._draw(draw, loop)) for draw in draws]
        again = ir.Recur(self.span, [self.call("inc", counter), *followings, *grown])
        kept = list(dict.fromkeys(finals.values()))
        value = self.packed(
            [
                *(self.local(states[state]) for state in kept),
                *(self.call("sequence", self.local(loop.earlier[each])) for each in exports),
            ]
        )
        body = ir.If(self.span, self.call("<", counter, limit), ir.let(self.span, loop.bindings, again), value)
        params = [loop.bound[index], *states.values(), *loop.earlier.values()]
        starts = [self.constant(0), *inits, *(self.constant(vector(())) for _ in collected)]
        lasts, names = {state: ir.Var("last") for state in kept}, [ir.Var(_plural(each)) for each in exports]
        scope.bindings += self.unpacked(ir.Loop(self.span, params, starts, body), [*lasts.values(), *names])
        scope.bound.update({term: lasts[state] for term, state in finals.items()})
        scope.values.update({variable: (name, scope.indices) for variable, name in zip(exports, names, strict=True)})


def _draws_outside(roots: Sequence[Term], skipped: Mapping[Term, object] | Mapping[If, object]) -> list[Draw]:
    found, waiting = [], list(roots)
    while waiting:
        if (term := waiting.pop()) not in skipped:
            found += [term] if isinstance(term, Draw) else []
            waiting += term.args
    return found


def _used(variables: Sequence[Variable], later: Sequence[Term]) -> list[Variable]:
    return [variable for variable in variables if any(variable in term.free for term in later)]


def _plural(variable: Variable) -> str:
    return variable.plural or f"{variable.name}s"


def _parts_used(draw: Draw, later: Sequence[Term]) -> list[Term]:
    """Its items up to the last that is used, if it is only ever taken apart."""
    users = [term for term in walk(*later) if draw in term.args]
    places = [term.operands[1].value for term in users if term.op == ITEM and isinstance(term.operands[1], Constant)]
    is_whole_used = len(places) < len(users) or any(
        term.variable == draw.variable and term != draw for term in draws_in(*later)
    )
    return (
        []
        if is_whole_used or draw in later
        else [item(draw, Constant(at)) for at in range(max(places, default=-1) + 1)]
    )


def _named_draws(variable: Variable, plate: Plate, later: Sequence[Term]) -> list[Term]:
    """All those of a plate, if the user took them apart into names."""
    used = [draw for draw in draws_in(*later) if draw.variable is variable]
    size = number_in(plate.size)
    if type(size) is not int or len(used) != size or not all(draw.note.name for draw in used):
        return []
    draws: list[Term] = [Draw(variable, [Constant(at)]) for at in range(size)]
    return draws if set(draws) == set(used) else []


def _called(node: ir.Call) -> ir.Node:
    """The body of a function that is made only to be called."""
    outer = node.function
    code = outer.body if isinstance(outer, ir.Let) else outer
    if node.args or not isinstance(code, ir.Fn) or code.itself or len(code.arities) > 1 or code.arities[0].params:
        return node
    return ir.let(node.span, outer.bindings if isinstance(outer, ir.Let) else [], code.arities[0].body)
