"""A tracer whose trace is printed as Lisp. What it cannot compute, it leaves as code to run later.

Only branches and loops that do not depend on a draw are traced. The others stay as source, and
the variables that reach them are drawn just before, from their distributions at that point.
"""

from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from functools import partial

from ppc.compiler.static.draws import LARGEST
from ppc.compiler.static.effects import Build, Effect, Keep, Result, standard_call, truthy
from ppc.compiler.static.presumptions import Presumptions
from ppc.compiler.tracing.carrying import Carrier
from ppc.compiler.tracing.terms import Scope, Term
from ppc.compiler.tracing.tracer import Tracer
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import by_option, is_integer, listed, too_large, truth
from ppc.runtime.context import Context
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.machine import always
from ppc.runtime.evaluator import CALLER, Env, NoLiveParticles, Steps, bind
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.ops import Complaint, Hint, Kind, Num, Unknown, Varying
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Cell, Choice, Closure, Primitive, Quotient, is_data

Kept = Collection[ir.Node | ir.Definition | None]

NO_RULE_INSIDE = "no rule applies inside it"
_MAX_UNROLLED, _MAX_TERMS = 1_000, 20_000
_MIN_LONG_DATA = 1_000
_COST_OF_EFFECT = 10  # in terms
_STATEFUL = ("store", "retrieve", "predict")
_COMPARISONS = ("=", "==", "not=", "<", "<=", ">", ">=", "not", "boolean")
# On exact numbers that vary, the library works these out through floats. Each with its kind, for integers.
_THROUGH_FLOATS = {
    **dict.fromkeys(["quot", "rem", "mod", "long", "int", "bigint", "round"], Kind.INT),
    **dict.fromkeys(["even?", "odd?"], Kind.BOOL),
}
# How the library's own steps are written, when their collection is not known, and whether they can fail.
_PUBLIC_SPELLINGS = {
    "ppc/indexed": ("vec", True),
    "ppc/item": ("nth", False),
    "ppc/push": ("conj", False),
    "ppc/sized": ("sequence", False),
}


def _is_exact(value: Value) -> bool:
    return is_integer(value) or isinstance(value, Fraction | Quotient)


def _may_be_huge(value: Value) -> bool:
    """Whether a float might not hold all its digits."""
    return any(not leaf.is_surely_between(-ops.INT_LIMIT, ops.INT_LIMIT) for leaf in shapes.leaves(value))


def is_opaque(value: Value) -> bool:
    return isinstance(value, Term) and value.kind is Kind.ANY


class _OpaqueCarrier(Carrier):
    """Lisp can carry any value, so what changes its shape needs no taking apart."""

    def widen(self, old: Value, new: Value, guard: Num) -> Value:
        if old is new or (not self.owns(old) and shapes.shape(old) == shapes.shape(new)):
            return old if old is new else self._widen_parts(old, new, guard)
        if self.owns(old) and old.kind is not Kind.ANY and shapes.shape(old) == shapes.shape(new):
            return self._widen_number(old, new, guard)
        if any(isinstance(part, Delayed | Cell) for part in shapes.contents(seq([old, new]))):
            raise Unsupported("its state changes shape from iteration to iteration")
        if not self.owns(old) or old.kind is not Kind.ANY:
            return self._new_carried(old.initial if self.owns(old) else old, Kind.ANY)
        old.next = new
        self._note_randomness(old, shapes.leaves(new))
        return old


class Stager(Tracer):
    largest_integer = LARGEST  # Lisp's own integers do not overflow
    may_sum_draws = True

    def __init__(self, context: Context, kept: Kept, keeps_params: bool) -> None:
        super().__init__(context, always, _MAX_UNROLLED, _MAX_TERMS)
        self.definitions = context.values
        self.kept = kept
        self.presumptions = Presumptions()
        self.keeps_params = keeps_params
        self.left_as_source: dict[ir.Node, str] = {}  # with the reason
        self._forks: list[ir.Node] = []  # the branches and rolled loops that are being traced
        self._catch_sites: list[ir.Node] = []
        self._may_throw = self._may_reduce = False
        self._reached: set[ir.Definition] = set()  # by code that stays as source
        self.loop_sites: list[ir.Node] = []
        self.names: dict[int, tuple[str, Value]] = {}  # of collections and functions, by identity
        self._long_data: dict[tuple[int, ...], tuple[Seq, bool]] = {}
        self._mentions: dict[ir.Node, list[ir.Builtin | ir.Definition]] = {}

    def effect(self, build: Build, values: Sequence[Value], kind: Kind = Kind.ANY, *, is_needed: bool = True) -> Result:
        effect = Effect(self.place, build, values, self.site, is_needed)
        effect.result = Result(self.scope, kind, effect)
        effect.result.is_random = any(
            leaf.is_random for each in values if not self._is_long_data(each) for leaf in shapes.leaves(each)
        )
        self.emit(effect)
        self.refunded -= _COST_OF_EFFECT
        return effect.result

    def leave_call(self, name: str, args: Sequence[Value], kind: Kind = Kind.ANY, *, is_needed: bool = True) -> Result:
        site = self.site
        values = self._settled_each(args)
        self.site = site
        return self.effect(partial(standard_call, site, name), values, kind, is_needed=is_needed)

    def out_of_steps(self) -> None:
        raise Keep(None, f"evaluating it takes more than {self.max_steps:,.0f} steps")

    def too_deep(self) -> Exception:
        return Keep(None, str(super().too_deep()))

    def unproven(self, check: Num) -> Num:
        return self.presumptions.remainder(super().unproven(check))

    # What terms ask of their stage.

    def require(self, holds: Term, complaint: Complaint, values: Sequence[Num]) -> None:
        if self.unproven(holds) is not True and complaint is not too_large:  # Lisp's own integers cannot overflow
            raise Unknown(holds)

    def accept_as_size(self, size: Term) -> None:
        raise Unknown(size)

    def pick(self, index: Term, items: Seq) -> Value:
        if index.kind is Kind.BOOL and type(test := self.known(index)) is bool:
            return items.at(test)
        kinds = set(map(shapes.shape, items)) if items.size <= 4 else set()
        if len(kinds) != 1 or not isinstance(kinds.pop(), Kind):
            raise Unknown(index)
        return super().pick(index, items)

    # Calls that stay.

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        name = primitive.name
        if name == "ppc/shortest":
            sizes = [
                self.primitive(standard_library()["count"], [each])
                for each in listed(args[0])
                if not getattr(each, "is_endless", False)
            ]
            return self.primitive(standard_library()["min"], sizes)
        if name in _PUBLIC_SPELLINGS:
            name, can_fail = _PUBLIC_SPELLINGS[name]
            result = self.leave_call(name, self.escaping(args[: 1 if name == "sequence" else None]), is_needed=can_fail)
            result.name = Hint(args[0].name or "items") if name == "vec" and is_opaque(args[0]) else None
            return result
        if name == "ppc/invoke":
            return self._leave_unknown_call(args[0], args[1:])
        if name.startswith("ppc/") or name == "throw":
            raise Keep(
                self._catch_sites[0] if name == "throw" and self._catch_sites else self.site,
                "it needs a value that is not known yet",
            )
        kind = Kind.BOOL if name in _COMPARISONS or name.endswith("?") else Kind.INT if name == "count" else Kind.ANY
        result = self.leave_call(name, self.escaping(args), Kind.FLOAT if name == "observe*" else kind)
        result.is_random |= name.startswith("sample")
        if name == "count":
            result.bounds, result.name = (0, ops.INT_LIMIT - 1), Hint("size")
        return None if name in ("observe", "factor") else result

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if primitive.name == "param" and self.keeps_params:
            return self.leave_call("param", args, Kind.FLOAT if type(primitive.run(*args)) is float else Kind.ANY)
        if primitive.name == "reduced?" and self._may_reduce and is_opaque(args[0]):
            return self.leave_call("reduced?", args, Kind.BOOL)
        if primitive.name in _THROUGH_FLOATS and any(map(_may_be_huge, args)) and all(map(_is_exact, args)):
            kind = _THROUGH_FLOATS[primitive.name] if all(map(is_integer, args)) else Kind.ANY
            return self.leave_call(primitive.name, args, kind)
        return super().primitive(primitive, args)

    def enter(self, closure: Closure, args: Sequence[Value]) -> tuple[ir.Node, Env]:
        body, env = super().enter(closure, args)
        if not env[CALLER]:
            for var, value in env.items():
                bind(env, var, value)
        return body, env

    def call(self, function: Value, args: Sequence[Value]) -> Steps:
        if type(function) is Closure and function.code.span.source.is_library:
            definition = standard_library().get(function.code.name)
            if definition and definition.name in _STATEFUL and definition not in self.kept and not self.is_certain:
                self._keep_state(definition)
            holds_kept_cell = any(isinstance(part, Cell) and part.site in self.kept for part in function.captured)
            is_kept = self.site in self.kept or definition in self.kept or holds_kept_cell
        else:
            is_apply = type(function) is Primitive and function.name == "apply"
            is_kept = isinstance(function, ops.Undecided) or (
                is_apply and bool(args) and isinstance(args[-1], ops.Undecided)
            )
        if is_kept:
            return self._leave_unknown_call(function, args)
        return (yield from super().call(function, args))

    def _leave_unknown_call(self, function: Value, args: Sequence[Value]) -> Result:
        site = self.site
        self.left_as_source.setdefault(site, "it calls a function that is not known yet")
        return self._leave_code(lambda nodes: ir.Call(site.span, nodes[0], nodes[1:]), [function, *args])

    def leave_source(self, node: ir.Node, env: Env, known: dict[ir.Var, Value], reason: str) -> Result:
        """`known` holds values for variables of `node` that are not in `env`."""
        self.left_as_source.setdefault(self.site, reason)
        self._check_escape([node])
        free = ir.free_vars(node)
        values = [known[var] if var in known else env[var] for var in free]
        for var, value in zip(free, values, strict=True):
            self.hint_name(value, var)
        return self._leave_code(lambda nodes: ir.substitute(node, dict(zip(free, nodes, strict=True))), values)

    def hint_name(self, value: Value, var: ir.Var) -> None:
        if var.is_named and isinstance(value, Seq | Closure):
            self.names.setdefault(id(value), (var.name, value))

    def _leave_code(self, build: Build, values: Sequence[Value]) -> Result:
        site, values = self.site, self.escaping(values)
        if self._may_throw and self._catch_sites:
            raise Keep(self._catch_sites[0], "code inside it that stays as source may throw")
        settled = self._settled_each(values)
        self.site = site
        result = self.effect(build, settled)
        result.is_random = True
        return result

    def escaping(self, values: Sequence[Value]) -> Sequence[Value]:
        self._check_escape(values)
        return values

    def _check_escape(self, things: Iterable[Value]) -> None:
        """State that code left as source can reach must itself be left as source."""
        waiting, seen = list(things), set()
        while waiting:
            for part in () if self._is_long_data(thing := waiting.pop()) else shapes.contents(thing):
                if isinstance(part, Cell) and part.site not in self.kept:
                    raise Keep(part.site, "what it remembers is needed by code that stays as source")
                code = part.code if isinstance(part, Closure) else part
                if isinstance(code, ir.Node) and code not in seen:
                    seen.add(code)
                    waiting += self._check_globals(code)

    def _is_long_data(self, value: Value) -> bool:
        """It is looked through only once."""
        if not isinstance(value, Seq) or value.size < _MIN_LONG_DATA:
            return False
        key = (id(value.store), value.start, value.size, value.step)
        if key not in self._long_data:
            self._long_data[key] = (value, is_data(value))
        return self._long_data[key][1]

    def _settled_each(self, values: Sequence[Value]) -> list[Value]:
        return [value if self._is_long_data(value) else self.settled(value) for value in values]

    def _check_globals(self, code: ir.Node) -> list[Value]:
        if code not in self._mentions:
            self._mentions[code] = [node.target for node in ir.walk(code) if isinstance(node, ir.Global)]
        own = standard_library().get(code.name) if isinstance(code, ir.Fn) and code.span.source.is_library else None
        reached = []
        for target in [own] if own else self._mentions[code]:
            if not ir.is_standard(target):
                assert isinstance(target, ir.Definition)
                reached.append(self.definitions.get(target, target.node))
                self._reached.add(target)
            elif target.name in _STATEFUL and target not in self.kept:
                self._keep_state(target)
            self._may_throw |= target.name == "throw"
            self._may_reduce |= target.name == "reduced"
        return reached

    def check_reached_definitions(self) -> None:
        """A definition may have been evaluated only after code that uses it was left as source."""
        self._check_escape([self.definitions[each] for each in self._reached if each in self.definitions])

    def _keep_state(self, definition: Value) -> None:
        raise Keep(definition, "what is stored or predicted depends on values that are not known yet")

    # Branches and loops.

    def truth(self, value: Value) -> Num:
        if isinstance(value, Choice):
            return by_option(value, [self.truth(option) for option in value.options])
        if not is_opaque(value):
            return truth(value)
        test = truthy(value)
        test.name = test.name or Hint(f"{value.name or 'value'}?")
        return test

    def branch(self, test: Varying, node: ir.If, env: Env) -> Steps:
        assert isinstance(test, Term)
        if (test.is_random and not isinstance(self.known(test), bool)) or self.site in self.kept:
            if env[CALLER] or ir.own_recurs(node):
                raise Keep(env[CALLER] or self.loop_sites[-1], "it ends at a random point")
            var = ir.Var("test")
            choice = ir.If(node.span, ir.Local(node.span, var), node.then, node.otherwise)
            return self.leave_source(choice, env, {var: test}, "it branches on a random value")
        return (yield from self._forking(self.site, super().branch(test, node, env)))

    def _forking(self, site: ir.Node, steps: Steps) -> Steps:
        self.settle_pending()
        self._forks.append(site)
        try:
            return (yield steps)
        except Unsupported as reason:
            if self.scope is not self.root or isinstance(site, ir.Loop) or self.loop_sites:
                raise
            raise Keep(site, str(reason)) from None
        finally:
            self._forks.pop()

    def settle_pending(self) -> None:
        """Finish all that was put off, before the trace goes where not every execution does."""

    def fail(self, error: Error) -> None:
        if self.is_certain:
            raise error
        is_inside = self._forks and not (isinstance(self._forks[-1], ir.If) and ir.own_recurs(self._forks[-1]))
        raise Keep(self._forks[-1] if is_inside else self.loop_sites[-1] if self.loop_sites else None, "it may fail")

    def loop(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        if node in self.kept:
            starts = [ir.Var(var.name, var.is_named) for var in node.params]
            source = ir.Loop(node.span, node.params, [ir.Local(node.span, var) for var in starts], node.body)
            return self.leave_source(source, env, dict(zip(starts, values, strict=True)), "")
        self.loop_sites.append(env[CALLER] or node)
        try:
            return (yield super().loop(node, env, values))
        except Unsupported as reason:
            raise Keep(env[CALLER] or node, str(reason)) from None
        finally:
            self.loop_sites.pop()

    def is_time_to_roll(self, iterations: int, cost: int) -> bool:
        return bool(self.loops[-1].pieces) or super().is_time_to_roll(iterations, cost)

    def is_worth_peeling(self, before: Sequence[Value], after: Sequence[Value]) -> bool:
        return not self.loops[-1].pieces and super().is_worth_peeling(before, after)

    def new_carrier(self, loop: Scope) -> Carrier:
        return _OpaqueCarrier(loop)

    def collect_undrawn(self, args: Sequence[Value]) -> Sequence[Value]:
        raise Unsupported("it collects values that could stay undrawn")

    def roll(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        absorbed, site = self.ledger.absorbed, env[CALLER] or node
        try:
            yield from self._forking(site, super().roll(node, env, values))
        except Unsupported as reason:
            if self.ledger.absorbed == absorbed:  # so unrolling would only lengthen the program
                raise Keep(site, str(reason)) from None
            raise
        except NoLiveParticles:
            loop = self.scope.statements[-1]
            assert isinstance(loop, Scope)
            has_draws = any(isinstance(each, Effect) and each.result.is_random for each in loop.statements)
            if self.ledger.absorbed == absorbed and (
                has_draws or not any(carried.name for carried in loop.carried_values if carried.kind is Kind.FLOAT)
            ):
                raise Keep(site, NO_RULE_INSIDE) from None
            raise

    def catch(self, node: ir.Catch, env: Env, tag: Value) -> Steps:
        if node in self.kept:
            var = ir.Var("tag")
            return self.leave_source(ir.Catch(node.span, ir.Local(node.span, var), node.body), env, {var: tag}, "")
        self._catch_sites.append(node)
        try:
            return (yield super().catch(node, env, tag))
        finally:
            self._catch_sites.pop()
