"""Traces a query to its model graph, from the program alone.

A call that cannot be traced becomes one opaque statement, or one term if it has no effect, and tracing goes on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType

from ppc.compiler.graph import loops, memos
from ppc.compiler.graph.effects import MEMOISERS, Effects, memoised_function
from ppc.compiler.graph.model import (
    Factor,
    Graph,
    Guard,
    Nest,
    Observe,
    Opaque,
    Plate,
    Sample,
    Statement,
    indices_in,
    settled,
    variable_of,
)
from ppc.compiler.graph.simplify import (
    applied,
    branch,
    call,
    each,
    is_vector,
    item,
    negated,
    simplified,
    size_of,
    truth,
)
from ppc.compiler.graph.terms import (
    ACTIONS,
    NIL,
    NO_EFFECT,
    UNNAMED,
    Call,
    Constant,
    Draw,
    Each,
    Effect,
    Global,
    If,
    Index,
    Input,
    Note,
    Source,
    Symbol,
    Term,
    Variable,
    standard,
)
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Keyed, Keyword
from ppc.runtime.context import Context
from ppc.runtime.library.protocols import SAMPLE
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive, is_data

Env = dict[ir.Var, Term]

_MAX_STEPS, _MAX_STATEMENTS = 50_000, 500  # a longer program is generated or unrolled, and has no plates to find
_MAX_CALL_DEPTH = 40
_MAX_UNROLLED = 8  # items of a fold that has no closed form, such as Horner's rule
_GENERATED = (("repeatedly", 1), ("iterate", 2))
# Library functions that are traced through their source even where they have no effect. Others are then left as calls.
_ALWAYS_INLINED = frozenset([
    "mapv", "map-indexed", "doall", "dorun", "key", "val", "partial", "comp", "juxt", "constantly",
    "complement",
])  # fmt: skip


def trace(query: ir.Query, stand_ins: Mapping[ir.Definition, ir.Definition]) -> Graph:
    """`stand_ins` says which definitions to trace in place of others. It raises `Unsupported` if there is no graph."""
    tracer, inputs = Tracer(query.body, stand_ins), [Input(var) for var in query.params]
    result = tracer.evaluate(query.body, {each.var: each for each in inputs})
    graph = Graph(inputs, settled(tracer.statements), simplified(result, ()))
    return memos.resolved(graph, list(tracer.memos.values()))


@dataclass
class _Frame:
    """A loop, or a function that calls itself, whose body is being traced."""

    code: ir.Loop | ir.Node
    function: Term | None
    below: Symbol = field(default_factory=lambda: Symbol("result"))
    calls: list[loops.Continuation] = field(default_factory=list)


class Tracer:
    def __init__(self, site: ir.Node, stand_ins: Mapping[ir.Definition, ir.Definition]) -> None:
        self.site, self.stand_ins = site, stand_ins
        self.statements: list[Statement] = []
        self.context: Nest = ()
        self.memos: dict[Symbol, memos.Memo] = {}
        self._effects, self._definitions = Effects(), Context()
        self._globals: dict[ir.Builtin | ir.Definition, Term] = {}
        self._frames: list[_Frame] = []
        self._active: list[ir.Node] = []  # the bodies of the functions that are being traced
        self._steps = 0

    # Expressions.

    def evaluate(self, node: ir.Node, env: Env) -> Term:
        self._steps += 1
        if self._is_spent:
            raise Unsupported("it is too long")
        match node:
            case ir.Const():
                return Constant(node.value).with_note(self._placed(node))
            case ir.Local():
                return env[node.var]
            case ir.Global():
                return self._global(node.target)
            case ir.Let():
                for var, init in node.bindings:
                    value = self.evaluate(init, env)
                    if var:
                        env[var] = _named(value, var)
                return self.evaluate(node.body, env)
            case ir.If():
                arms = [partial(self.evaluate, arm, env) for arm in (node.then, node.otherwise)]
                return self._branch(self.evaluate(node.test, env), *arms)
            case ir.Fn():
                return self._source(node, env)
            case ir.Call():
                return self._call(node, env)
            case ir.Recur():
                frame = next(frame for frame in reversed(self._frames) if frame.function is None)
                return self._continue(frame, [self.evaluate(arg, env) for arg in node.args])
            case ir.Loop():
                return self._or_opaque(node, env, partial(self._loop, node, env))
        return self._opaque_code(node, env)

    @property
    def _is_spent(self) -> bool:
        return self._steps > _MAX_STEPS or len(self.statements) > _MAX_STATEMENTS

    def _placed(self, node: ir.Node) -> Note:
        return Note(span=None if node.span.source.is_library else node.span)

    def _source(self, node: ir.Node, env: Env) -> Source:
        captured = ir.free_vars(node)
        return Source(node, captured, [env[var] for var in captured], self._effects.of_code(node))

    def _global(self, target: ir.Builtin | ir.Definition) -> Term:
        if target not in self._globals:
            meant = self.stand_ins.get(target, target) if isinstance(target, ir.Definition) else target
            self._globals[target] = self._meaning(meant)
        return self._globals[target]

    def _meaning(self, target: ir.Builtin | ir.Definition) -> Term:
        latent = self._effects.of_target(target)
        if not isinstance(target, ir.Definition) or isinstance(target.node, ir.Fn):
            return Global(target, latent)
        if isinstance(target.node, ir.Const):
            return Constant(target.node.value, target)
        if function := memoised_function(target):
            return self._memo(self.evaluate(function, {}), target.name)
        if latent & ACTIONS:  # its draws are made once, so it may be plain data
            try:
                return Global(target, NO_EFFECT if is_data(self._definitions.value(target)) else latent)
            except Error:
                raise Unsupported("a definition fails") from None
        return Global(target, latent)

    def _branch(self, test: Term, then: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
        test = truth(test)
        if isinstance(test, Constant):
            return then() if test.value else otherwise()
        with self.inside(Guard(test)):
            if_true = then()
        with self.inside(Guard(negated(test))):
            if_false = otherwise()
        return branch(test, if_true, if_false)

    @contextmanager
    def inside(self, *levels: Plate | Guard) -> Iterator[None]:
        outer, self.context = self.context, (*self.context, *levels)
        try:
            yield
        finally:
            self.context = outer

    # Calls.

    def _call(self, node: ir.Call, env: Env) -> Term:
        function, *args = self._operands(node, env)
        if node.span.source.is_library:
            return self.apply(function, args)
        outer, self.site = self.site, node
        try:
            value = self._attempt(partial(self.apply, function, args)) or self.leave(function, args)
        finally:
            self.site = outer
        is_own = isinstance(function, Global) and function.standard_name in (None, "group-by")
        if is_own and not function.latent and not any(arg.latent & ACTIONS for arg in args) and value.args:
            value = value.with_note(value.note._replace(call=Call(function, args)))
        if value.note.span:
            return value
        return value.with_note(value.note._replace(span=node.span, loops=len(indices_in(self.context))))

    def _operands(self, node: ir.Call, env: Env) -> list[Term]:
        """The first items of `(repeatedly f)` or `(iterate f x)` are a loop, since nothing else can see the others."""
        endless = node.args[1] if ir.callee(node) == "take" and len(node.args) == 2 else None
        if not isinstance(endless, ir.Call) or (ir.callee(endless), len(endless.args)) not in _GENERATED:
            return [self.evaluate(part, env) for part in node.operands]
        take, number, generator, *args = [self.evaluate(x, env) for x in (*node.operands[:2], *endless.operands)]
        size = size_of(call("range", number))
        if len(args) == 1:
            return [generator, size, *args]
        scan = partial(self._iterated, args[0], args[1], size)
        return [take, number, self._attempt(scan) or self.apply(generator, args)]

    def _iterated(self, function: Term, first: Term, size: Term) -> Term:
        if function.latent & ACTIONS & ~Effect.DRAWS:
            raise Unsupported("it acts only for the items that are read")
        steps = size_of(call("range", call("dec", size)))
        return self._carried(loops.close_scan, first, steps, lambda state, _: self.apply(function, [state]))

    def _attempt(self, tracing: Callable[[], Term]) -> Term | None:
        """An attempt that fails leaves no statement behind."""
        mark, calls = len(self.statements), [len(frame.calls) for frame in self._frames]
        try:
            return tracing()
        except Unsupported:
            if self._is_spent:
                raise
        del self.statements[mark:]
        for frame, count in zip(self._frames, calls, strict=True):
            del frame.calls[count:]
        return None

    def _or_opaque(self, node: ir.Node, env: Env, tracing: Callable[[], Term]) -> Term:
        if node.span.source.is_library:
            return tracing()
        return self._attempt(tracing) or self._opaque_code(node, env)

    def _opaque_code(self, node: ir.Node, env: Env) -> Term:
        code = self._source(node, env)
        return self.leave(Source(ir.Fn(node.span, [ir.Arity([], False, node)]), code.captured, code.args, code.own), [])

    def leave(self, function: Term, args: Sequence[Term]) -> Term:
        """The call as it is."""
        term = Call(function, args)
        if not term.latent & ACTIONS:
            return applied(function, args)
        if term.latent & Effect.MEMO:
            raise Unsupported("a memoised function is used by code that cannot be traced")
        if term.latent & Effect.STATE and indices_in(self.context):
            raise Unsupported("a loop uses the run's state")
        variable = Variable(UNNAMED, term.latent & ~Effect.FAILS)
        self.statements.append(Opaque(self.site, self.context, variable, function, args, term.latent))
        return Draw(variable, indices_in(self.context))

    def apply(self, function: Term, args: Sequence[Term]) -> Term:
        if isinstance(function, If):
            arms = [partial(self.apply, arm, args) for arm in (function.then, function.otherwise)]
            return self._branch(function.test, *arms)
        if isinstance(function, Symbol) and function in self.memos:
            return self._remembered(function, args)
        if isinstance(function, Source) and isinstance(function.node, ir.Fn):
            return self._inlined(
                function, function.node, dict(zip(function.captured, function.args, strict=True)), args
            )
        if isinstance(function, Global):
            return self._apply_global(function, args)
        if len(args) in (1, 2) and isinstance(function, Constant) and isinstance(function.value, Keyword):
            return call("get", args[0], function, *args[1:])
        is_table = isinstance(function, Constant) and isinstance(function.value, Keyed)
        if len(args) in (1, 2) and (is_table or function.op in ("zipmap", "hash-map")):
            return call("get", function, *args)
        return call("nth", function, *args) if len(args) == 1 and is_vector(function) else self.leave(function, args)

    def _apply_global(self, function: Global, args: Sequence[Term]) -> Term:
        target, name = function.target, function.standard_name
        if name in _RULES:
            return _RULES[name](self, *args)
        if isinstance(target, Primitive):
            is_pure = not target.is_effectful and not target.always_fails and not any(map(_acts_when_read, args))
            return applied(function, args) if is_pure else self.leave(function, args)
        assert isinstance(target, ir.Definition)
        if name and function.latent & Effect.STATE:  # its cells have no text
            return self.leave(function, args)
        acts = Call(function, args).latent & ACTIONS
        if isinstance(target.node, ir.Fn) and (name is None or name in _ALWAYS_INLINED or acts):
            return self._inlined(function, target.node, {}, args)
        return self.leave(function, args)

    def _inlined(self, function: Term, code: ir.Fn, env: Env, args: Sequence[Term]) -> Term:
        arity = next((arity for arity in code.arities if arity.takes(len(args))), None)
        if arity is None:
            raise Unsupported("a function gets the wrong number of arguments")
        if arity.is_variadic:
            rest = args[arity.fixed :]
            args = [*args[: arity.fixed], call("list", *rest) if rest else NIL]
        frame = self._frames[-1] if self._frames else None
        if frame and frame.function == function and frame.code is arity.body:
            return self._continue(frame, args)
        if arity.body in self._active and not code.span.source.is_library:
            raise Unsupported("functions call one another")
        if code.itself:
            env[code.itself] = function

        def body(values: Sequence[Term]) -> Term:
            bound = {var: _named(value, var) for var, value in zip(arity.params, values, strict=True)}
            return self.evaluate(arity.body, {**env, **bound})

        self._active.append(arity.body)
        try:
            if len(self._active) > _MAX_CALL_DEPTH:
                raise Unsupported("calls are nested too deeply")
            if not _calls_itself(function, code, arity):
                return body(args)
            return self._repeated(_Frame(arity.body, function), arity.params, args, body)
        finally:
            self._active.pop()

    # Loops.

    def _loop(self, node: ir.Loop, env: Env) -> Term:
        def body(values: Sequence[Term]) -> Term:
            return self.evaluate(node.body, {**env, **dict(zip(node.params, values, strict=True))})

        return self._repeated(_Frame(node, None), node.params, [self.evaluate(init, env) for init in node.inits], body)

    def _continue(self, frame: _Frame, args: Sequence[Term]) -> Term:
        frame.calls.append(loops.Continuation(self.context, args))
        return frame.below

    def _repeated(
        self, frame: _Frame, params: Sequence[ir.Var], inits: Sequence[Term], body: Callable[[Sequence[Term]], Term]
    ) -> Term:
        states = [_state(var.name, init) for var, init in zip(params, inits, strict=True)]
        plate, mark = Plate(Index("i"), Symbol("size")), len(self.statements)
        self._frames.append(frame)
        try:
            with self.inside(plate):
                result = body(states)
        finally:
            self._frames.pop()
        traced = loops.Body(self.context, plate, self.statements[mark:])
        carried = dict(zip(states, inits, strict=True))
        self.statements[mark:], value = loops.close_recursion(traced, carried, frame.calls, frame.below, result)
        return value

    def _size(self, colls: Sequence[Term]) -> Term:
        finite = [coll for coll in colls if not coll.latent & Effect.ENDLESS]
        endless = [(coll.op, len(coll.operands)) for coll in colls if coll not in finite]
        if not finite or any(form not in (("range", 0), ("repeat", 1)) for form in endless):
            raise Unsupported("it loops over an endless sequence")
        return call("min", *map(size_of, finite))

    def map(self, *args: Term) -> Term:
        function, colls = args[0] if args else NIL, args[1:]
        size = self._size(colls)
        if isinstance(size, Constant) and any(map(_written_out, colls)):
            rows = [[item(coll, Constant(at)) for coll in colls] for at in range(size.value)]
            return call("list", *[self.apply(function, row) for row in rows])
        return self._plate(size, lambda index: self.apply(function, [item(coll, index) for coll in colls]))

    def tabulate(self, size: Term, function: Term) -> Term:
        if size == NIL:
            raise Unsupported("it makes an endless sequence")
        return self._plate(size, lambda index: self.apply(function, [index]))

    def shortest(self, colls: Term) -> Term:
        return self._size(colls.operands) if colls.op == "vector" else self.leave(standard("ppc/shortest"), [colls])

    def _plate(self, size: Term, body: Callable[[Index], Term]) -> Term:
        plate = Plate(Index("i"), size)
        with self.inside(plate):
            return each(plate.iteration, size, body(plate.iteration))

    def reduce(self, *args: Term) -> Term:
        if args[:1] == (standard("+"),) and not any(map(_acts_when_read, args)):
            return applied(standard("reduce"), args)
        if len(args) not in (2, 3) or args[0].latent & Effect.ENDS_EARLY:
            raise Unsupported("a reduction may end early")
        function, *start, coll = args
        parts, size = _written_out(coll), self._size([coll])
        if not parts and isinstance(size, Constant) and 0 < size.value <= _MAX_UNROLLED:
            if start and (folded := self._attempt(partial(self._folded, loops.close_fold, args))):
                return folded
            parts = [item(coll, Constant(at)) for at in range(size.value)]
        if not parts:
            return self._folded(loops.close_fold, args)
        value, *others = *start, *parts
        for part in others:
            value = self.apply(function, [value, part])
        return value

    def reductions(self, *args: Term) -> Term:
        return self._folded(loops.close_scan, args)

    def _folded(self, close: loops.Closer, args: Sequence[Term]) -> Term:
        if len(args) != 3 or any(arg.latent & Effect.ENDS_EARLY for arg in args):
            raise Unsupported("a reduction has no first value, or may end early")
        function, init, coll = args
        size = self._size([coll])
        return self._carried(close, init, size, lambda state, index: self.apply(function, [state, item(coll, index)]))

    def _carried(self, close: loops.Closer, init: Term, size: Term, step: Callable[[Term, Index], Term]) -> Term:
        plate, state, mark = Plate(Index("i"), size), _state("state", init), len(self.statements)
        with self.inside(plate):
            following = step(state, plate.iteration)
        body = loops.Body(self.context, plate, self.statements[mark:])
        self.statements[mark:], value = close(body, state, init, following)
        return value

    def group_by(self, *args: Term) -> Term:
        if len(args) != 2:
            raise Unsupported("a function gets the wrong number of arguments")
        keys = self.map(*args)
        return call("zipmap", call("distinct", keys), call("ppc/members", keys, args[1]))

    def spread(self, *args: Term) -> Term:
        """`apply`, if the last arguments are at hand."""
        if len(args) > 1 and (args[-1].op in ("vector", "list") or args[-1] == NIL):
            return self.apply(args[0], [*args[1:-1], *args[-1].operands])
        if args and not any(arg.latent & ACTIONS for arg in args):
            return applied(standard("apply"), args)
        return self.leave(standard("apply"), args)

    # Memoised functions.

    def memoise(self, *args: Term) -> Term:
        if len(args) != 1 or self.context:
            raise Unsupported("a function is memoised in a loop or a branch")
        return self._memo(args[0], UNNAMED)

    def _memo(self, function: Term, name: str) -> Symbol:
        symbol = Symbol(name, Effect.MEMO)
        self.memos[symbol] = memos.Memo(symbol, function)
        return symbol

    def _first_call(self, memoised: Symbol, function: Term, keys: Sequence[Term]) -> Term:
        """In a function that is memoised, its own name means the memoised one."""
        code = function.node if isinstance(function, Source) else None
        if not (isinstance(function, Source) and isinstance(code, ir.Fn) and code.itself):
            return self.apply(function, keys)
        env = {**dict(zip(function.captured, function.args, strict=True)), code.itself: memoised}
        return self._inlined(function, ir.Fn(code.span, code.arities), env, keys)

    def _remembered(self, symbol: Symbol, args: Sequence[Term]) -> Term:
        memo = self.memos[symbol]
        if memo.keys is None:
            memo.keys = [Symbol("key") for _ in args]
            outer = self.statements, self.context, self._frames
            self.statements, self.context, self._frames = memo.statements, (memo.plate,), []
            try:
                memo.value = self._first_call(symbol, memo.function, memo.keys)
            finally:
                self.statements, self.context, self._frames = outer
        if len(args) != len(memo.keys):
            raise Unsupported("a memoised function gets different numbers of arguments")
        key = args[0] if len(args) == 1 else call("vector", *args)
        self.statements.append(memos.Use(self.site, self.context, memo.lookups, key))
        return Call(memo.lookups, [key])

    # Draws and weights.

    def sample(self, *args: Term) -> Term:
        if len(args) in (1, 2) and isinstance(method := call("get", args[-1], Constant(SAMPLE)), Source):
            return self.apply(method, args[-1:])
        if len(args) not in (1, 2) or args[-1].latent & ACTIONS:
            return self.leave(self._global(standard("sample").target), args)
        statement = Sample(self.site, self.context, variable_of(UNNAMED, args[-1]), args[-1])
        self.statements.append(statement)
        return statement.draw

    def observe(self, *args: Term) -> Term:
        if len(args) not in (2, 3) or args[-2].latent & ACTIONS:
            return self.leave(self._global(standard("observe").target), args)
        self.statements.append(Observe(self.site, self.context, args[-2], args[-1]))
        return NIL

    def factor(self, *args: Term) -> Term:
        if len(args) != 1:
            raise Unsupported("a function gets the wrong number of arguments")
        self.statements.append(Factor(self.site, self.context, args[0], is_from_source=True))
        return NIL


_RULES: Mapping[str | None, Callable[..., Term]] = MappingProxyType({
    **dict.fromkeys(["sample", "sample*"], Tracer.sample),
    "observe": Tracer.observe,
    "factor": Tracer.factor,
    "map": Tracer.map,
    "ppc/tabulate": Tracer.tabulate,
    "ppc/shortest": Tracer.shortest,
    "ppc/indexed": lambda _, coll: coll,
    "reduce": Tracer.reduce,
    "reductions": Tracer.reductions,
    "group-by": Tracer.group_by,
    "apply": Tracer.spread,
    **dict.fromkeys(MEMOISERS, Tracer.memoise),
})  # fmt: skip


def _named(value: Term, var: ir.Var) -> Term:
    """A random variable keeps the first name that the user gives it, or all its values together."""
    if not var.is_named or var.name == "_":
        return value
    if isinstance(value, Draw) and value.variable.name == UNNAMED:
        value.variable.name = var.name
    if isinstance(value, Symbol) and value.name == UNNAMED:
        value.name = var.name
    items = value.operands[0] if value.op == "vec" else value
    if isinstance(items, Each) and isinstance(items.body, Draw):
        items.body.variable.plural = items.body.variable.plural or var.name
    return value.named(var.name)


def _acts_when_read(value: Term) -> bool:
    """An endless sequence makes its items only as they are asked for."""
    return Effect.ENDLESS in value.latent and bool(value.latent & ACTIONS)


def _state(name: str, init: Term) -> Symbol:
    return Symbol(name, init.latent)


def _written_out(coll: Term) -> Sequence[Term]:
    """Its items, if they are separate terms, which need not be alike."""
    coll = coll.operands[0] if coll.op in ("sequence", "seq") else coll
    return coll.operands if coll.op in ("vector", "list") else ()


def _calls_itself(function: Term, code: ir.Fn, arity: ir.Arity) -> bool:
    for node in ir.walk(arity.body):
        callee = node.function if isinstance(node, ir.Call) and arity.takes(len(node.args)) else None
        if isinstance(callee, ir.Local) and callee.var is code.itself:
            return True
        if isinstance(callee, ir.Global) and isinstance(function, Global) and callee.target is function.target:
            return True
    return False
