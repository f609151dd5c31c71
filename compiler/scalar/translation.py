"""A program to LLVM assembly, in continuation-passing style.

Every call is a jump, and what is to follow it is an object in the heap. So recursion takes no room on the thread's
stack, a run can pause at any call, and resampling copies a run by copying one word.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ppc.compiler.llvm.builder import POINTER, REAL, WORD, Register
from ppc.compiler.scalar import chance, scheduling
from ppc.compiler.scalar.collections import copied, empty, stretch, value_or
from ppc.compiler.scalar.emitter import Emitter, Word
from ppc.compiler.scalar.heap import Atoms, Function, Writer
from ppc.compiler.scalar.normal_form import (
    CONTINUATION,
    CONTINUE,
    FOLDS,
    SPREAD,
    Normaliser,
    builtin_called,
    control,
    family_called,
    stand_in,
)
from ppc.compiler.scalar.scheduling import Call
from ppc.compiler.scalar.shortcuts import shortcut
from ppc.compiler.scalar.words import FAILURE, FIRST_CONSTANT, MAX_ARGUMENTS, NIL, Slot, Tag
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.runtime import ops
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.evaluator import CALLER, Context
from ppc.runtime.library.associative import invoke
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import PREDICTIONS, Closure, Primitive

Env = dict[ir.Var, Word]

MAX_NODES = 20_000
_NEXT = ir.Var("continuation")
_WEIGHERS = ("observe", "factor")
_USUAL_COUNTS = (1, 2)  # of the arguments with which a primitive that is passed around gets called


@dataclass(frozen=True)
class Translation:
    """`start` is a run that has paused before its first step. `owners` has the function of each piece of code."""

    text: str
    symbols: dict[str, int]
    constants: Writer
    start: int
    sites: Sequence[ir.Node]
    functions: dict[int, Function]
    owners: Sequence[ir.Node]


class _Piece(NamedTuple):
    number: int
    write: Callable[[Call], None]


def translate(body: ir.Node, context: Context) -> Translation:
    try:
        return _Translator(context, body).translation()
    except RecursionError:
        raise Unsupported("it is nested too deeply") from None


class _Translator:
    def __init__(self, context: Context, body: ir.Node) -> None:
        self.context, self.body = context, body
        self.out = Emitter(Writer(FIRST_CONSTANT, Atoms(), self.entry))
        self.normaliser = Normaliser()
        self.numbers: dict[object, int] = {}
        self.owners: list[ir.Node] = []
        self.waiting: deque[_Piece] = deque()
        self.sites: list[ir.Node] = [body]
        self.functions: dict[int, Function] = {}
        self.drawn: dict[Family, None] = {}
        self.weighed: dict[Family, None] = {}

    def translation(self) -> Translation:
        out, constants, query = self.out, self.out.constants, ir.Fn(self.body.span, [ir.Arity([], False, self.body)])
        first = self.arity(query, 0)
        self.write_waiting()
        finish = constants.place(Tag.BLOCK, [self.piece("finish", self.body, self.write_finish), NIL])
        start = constants.place(Tag.BLOCK, [first, NIL, finish, 0, empty(out, Tag.MEMO)])
        self.write_waiting()
        for value, _ in constants.known.values():
            self.note(value.family if isinstance(value, Dist) else None)
        chance.define_families(out, self.drawn, self.weighed)
        scheduling.define(out, len(self.owners))
        return Translation(out.code.text(), out.code.symbols, constants, start, self.sites, self.functions, self.owners)

    def write_waiting(self) -> None:
        def body(write: Callable[[Call], None], *args: Register) -> Word:
            write(Call(*args))
            return FAILURE

        while self.waiting:
            number, write = self.waiting.popleft()
            self.out.define(f".code{number}", len(Call._fields), partial(body, write))
            if self.normaliser.size > MAX_NODES:
                raise Unsupported(f"it has more than {MAX_NODES:,} expressions")

    def write_finish(self, call: Call) -> None:
        out, predictions = self.out, NIL
        if any(atom is PREDICTIONS for atom in out.constants.atoms.values):
            predictions = value_or(out, out.load(Slot.STATE), out.constant(PREDICTIONS), NIL)
        out.give(out.new(Tag.OUTCOME, [call.then, predictions]))

    def piece(self, key: object, owner: ir.Node, write: Callable[[Call], None]) -> int:
        """The number of a piece of code, which will be written."""
        if key not in self.numbers:
            self.numbers[key] = len(self.owners)
            self.owners.append(owner)
            self.waiting.append(_Piece(self.numbers[key], write))
        return self.numbers[key]

    def note(self, family: Family | None, user: str = "") -> None:
        """A family whose members may be drawn from or weighed, unless the primitive that uses them is known."""
        if family and not user.startswith("observe"):
            self.drawn[family] = None
        if family and not user.startswith("sample"):
            self.weighed[family] = None

    # Functions.

    def entry(self, function: Function) -> int:
        if isinstance(function, Primitive):
            number = self.piece(function, self.body, partial(self.write_primitive, function))
        else:
            number = self.piece(function, function, partial(self.write_entry, function))
        self.functions[number] = function
        return number

    def arity(self, function: ir.Fn, position: int) -> int:
        return self.piece((function, position), function, partial(self.write_arity, function, position))

    def write_entry(self, function: ir.Fn, call: Call) -> None:
        for position, arity in enumerate(function.arities):
            with self.out.code.when(
                call.count >= arity.fixed if arity.is_variadic else ops.eq(call.count, arity.fixed)
            ):
                scheduling.jump(self.out, self.arity(function, position), call)
        self.by_host(call.function, call.site, call.count, call.arguments)

    def write_arity(self, function: ir.Fn, position: int, call: Call) -> None:
        out, arity = self.out, function.arities[position]
        scheduling.pause_if_due(out, self.arity(function, position), call)
        env: Env = {var: out.field(call.function, 2 + at) for at, var in enumerate(function.free)}
        fixed = arity.fixed
        env.update((var, out.load(call.arguments + at)) for at, var in enumerate(arity.params[:fixed]))
        if arity.is_variadic:
            rest = copied(out, Tag.LIST, call.arguments + fixed, call.count - fixed)
            env[arity.params[-1]] = out.choose(call.count > fixed, rest, NIL)
        is_loop = function.itself in self.normaliser.loops
        if function.itself:
            other = NIL if is_loop else out.field(call.function, 1)
            env[function.itself] = out.choose(out.has(other, Tag.NIL), call.function, other)
        env[_NEXT] = call.then
        if function.span.source.is_library:
            env[CALLER] = call.site
        self.tail(arity.body if is_loop else self.normaliser.rewritten(arity.body), env)

    def write_primitive(self, primitive: Primitive, call: Call) -> None:
        out, code = self.out, self.out.code
        self.note(primitive.run if isinstance(primitive.run, Family) else None)
        if primitive.name in _WEIGHERS:
            chance.record(out, call.site, call.then, NIL)
        if primitive.name in ("vector", "list"):
            tag = Tag.VECTOR if primitive.name == "vector" else Tag.LIST
            return self.resume(call.then, copied(out, tag, call.arguments, call.count))
        for count in _USUAL_COUNTS:
            if definition := stand_in(primitive, count):
                with code.when(call.count >= count if primitive.name == "apply" else ops.eq(call.count, count)):
                    self.jump_to(out.constant(self.context.value(definition)), call)
            elif shortcut(primitive, count):
                with code.when(ops.eq(call.count, count)):
                    args = [out.load(call.arguments + at) for at in range(count)]
                    self.resume(call.then, self.primitive(primitive, call.site, args))
        if primitive.name in FOLDS:
            with code.when(call.count > 2):
                args = [call.function, copied(out, Tag.VECTOR, call.arguments, call.count)]
                self.call(self.context.value(control()["ppc/fold-arguments"]), None, args, call.then, call.site)
        self.resume(call.then, self.by_host(self.foreign(primitive), call.site, call.count, call.arguments))

    def foreign(self, primitive: Primitive) -> Word:
        return self.out.constants.atoms.word(primitive)

    # Expressions that make calls.

    def tail(self, node: ir.Node, env: Env) -> None:
        out, makes_calls = self.out, self.normaliser.makes_calls
        while makes_calls(node):
            if isinstance(node, ir.Call):
                return self.tail_call(node, env)
            if isinstance(node, ir.If):
                with out.code.when(out.is_true(self.value(node.test, env))):
                    self.tail(node.then, dict(env))
                node = node.otherwise
                continue
            assert isinstance(node, ir.Let)
            bindings, node = node.bindings, node.body
            for at, (var, init) in enumerate(bindings):
                if makes_calls(init):
                    env[_NEXT], node = self.continuation(var, bindings[at + 1 :], node, env), init
                    break
                self.bind(var, init, env)
        self.resume(env[_NEXT], self.value(node, env))

    def continuation(
        self, var: ir.Var | None, bindings: Sequence[tuple[ir.Var | None, ir.Node]], body: ir.Node, env: Env
    ) -> Word:
        rest = self.normaliser.after(body.span, bindings, body)
        kept = [_NEXT, CALLER] if CALLER in env else [_NEXT]
        kept += [each for each in ir.free_vars(rest) if each is not var]

        def write(call: Call) -> None:
            inner: Env = {each: self.out.field(call.function, 1 + at) for at, each in enumerate(kept)}
            self.tail(rest, inner | ({var: call.then} if var else {}))

        fields = [self.piece(object(), rest, write), *(env[each] for each in kept)]
        return self.out.new(Tag.BLOCK, fields)

    def resume(self, continuation: Word, value: Word) -> None:
        scheduling.jump(self.out, self.out.field(continuation, 0), Call(continuation, value, 0, 0, 0))

    def tail_call(self, node: ir.Call, env: Env) -> None:
        builtin, head, site = builtin_called(node), node.function, self.site(node, env)
        function = None if builtin or isinstance(head, ir.Global) else self.value(head, env)
        args = [self.value(arg, env) for arg in node.args]
        if builtin is CONTINUE:
            self.resume(*args)
        elif builtin is SPREAD:
            first, size = stretch(self.out, args[1])
            self.jump_to(args[0], Call(None, env[_NEXT], size, first, site))
        elif isinstance(head, ir.Global):
            self.call(self.defined(head), None, args, env[_NEXT], site)
        else:
            code = self.normaliser.loops.get(head.var) if isinstance(head, ir.Local) else head
            self.call(Closure(code, ()) if isinstance(code, ir.Fn) else None, function, args, env[_NEXT], site)

    def call(self, known: object, function: Word | None, args: Sequence[Word], then: Word, site: Word) -> None:
        """Of the constant `known`, or of `function`. Both are given if its code is known."""
        self.pass_on(args)
        call = Call(function, then, len(args), Slot.ARGUMENTS, site)
        if isinstance(known, Closure) and any(fits := [arity.takes(len(args)) for arity in known.code.arities]):
            if function is None:
                call = call._replace(function=self.out.constant(known) if _needs_itself(known) else NIL)
            return scheduling.jump(self.out, self.arity(known.code, fits.index(True)), call)
        self.jump_to(self.out.constant(known) if function is None else function, call)

    def jump_to(self, function: Word, call: Call) -> None:
        out, other = self.out, self.piece("invoke", self.body, self.write_invoke)
        is_closure = out.has(function, Tag.CLOSURE)
        code = out.choose(is_closure, out.load(out.choose(is_closure, out.payload(function) + 1, 0)), other)
        scheduling.jump(out, code, call._replace(function=function))

    def write_invoke(self, call: Call) -> None:
        out = self.out
        with out.code.when(ops.eq(call.count, 1)):
            self.resume(call.then, self.primitive(invoke, call.site, [call.function, out.load(call.arguments)]))
        self.resume(call.then, self.by_host(call.function, call.site, call.count, call.arguments))

    # Expressions that make none.

    def value(self, node: ir.Node, env: Env, user: str = "") -> Word:
        out = self.out
        match node:
            case ir.Local():
                return env[node.var]
            case ir.Const():
                return out.constant(node.value)
            case ir.Global():
                return out.constant(self.defined(node))
            case ir.Fn():
                code = 0 if node.itself in self.normaliser.loops else self.entry(node)
                return out.new(Tag.CLOSURE, [code, NIL, *(env[var] for var in node.free)])
            case ir.Let():
                for var, init in node.bindings:
                    self.bind(var, init, env)
                return self.value(node.body, env)
            case ir.If():
                result, test = out.code.variable(NIL, WORD, False), out.is_true(self.value(node.test, env))
                with out.code.either(test) as otherwise:
                    result.set(self.value(node.then, env))
                    otherwise()
                    result.set(self.value(node.otherwise, env))
                return result.get()
        builtin = builtin_called(node)
        if builtin is CONTINUATION:
            return env[_NEXT]
        assert isinstance(node, ir.Call) and isinstance(builtin, Primitive)
        self.note(family_called(node), user)
        args = [self.value(arg, env, "" if at else builtin.name) for at, arg in enumerate(node.args)]
        site = self.site(node, env)
        if builtin.name in _WEIGHERS:
            chance.record(out, site, env[_NEXT], args[1] if len(args) > 1 else NIL)
        return self.primitive(builtin, site, args)

    def bind(self, var: ir.Var | None, init: ir.Node, env: Env) -> None:
        value = self.value(init, env)
        env.update([(var, value)] if var else [])

    def defined(self, node: ir.Global) -> object:
        try:
            return self.context.value(node.target) if isinstance(node.target, ir.Definition) else node.target
        except Error:  # which is the program's fault only if a run needs the value
            raise Unsupported(f"{node.target.name} cannot be evaluated") from None

    def site(self, node: ir.Node, env: Env) -> Word:
        if CALLER in env:
            return env[CALLER]
        self.sites.append(node)
        return len(self.sites) - 1

    def primitive(self, primitive: Primitive, site: Word, args: Sequence[Word]) -> Word:
        out, name, usual = self.out, f"{primitive.name}/{len(args)}", shortcut(primitive, len(args))

        def body(site: Register, *args: Register) -> Word:
            if usual:
                result = out.attempt(f"usual {name}", partial(usual, out), *args)
                with out.code.when(out.bits("icmp ne", result, FAILURE)):
                    out.give(result)
            self.pass_on(args)
            return self.by_host(self.foreign(primitive), site, len(args), Slot.ARGUMENTS)

        return out.call(name, body, site, *args)

    def pass_on(self, args: Sequence[Word]) -> None:
        if len(args) > MAX_ARGUMENTS:
            raise Unsupported(f"a call has more than {MAX_ARGUMENTS:,} arguments")
        self.out.fill(Slot.ARGUMENTS, args)

    def by_host(self, *request: Word) -> Word:
        out = self.out

        def body(*words: Register) -> Word:
            out.need(out.load(Slot.LOG_WEIGHT, REAL) > float("-inf"))
            return out.code.invoke(out.load(Slot.HOST, POINTER).text, [out.heap, *words])

        return out.call("host", body, *request, notes="cold noinline")


def _needs_itself(closure: Closure) -> bool:
    return bool(closure.captured or closure.itself or any(
        isinstance(node, ir.Local) and node.var is closure.code.itself for node in ir.walk(closure.code)
    ))  # fmt: skip
