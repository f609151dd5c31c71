"""Traces a whole query: draws come from standard noise, and places to resample are marked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ppc.compiler.tracing.bounds import LARGEST_NORMAL
from ppc.compiler.tracing.carrying import Buffer, HandsOn
from ppc.compiler.tracing.grouping import Grouping
from ppc.compiler.tracing.joins import is_in_memory
from ppc.compiler.tracing.labels import StoredMap
from ppc.compiler.tracing.terms import Pause, Scope, StandardDraw, Term
from ppc.compiler.tracing.tracer import Exhausted
from ppc.grammar import ir
from ppc.grammar.namespace import Library
from ppc.grammar.values import Keyed, Map, Seq, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import floating
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.delayed.reporting import outcome
from ppc.runtime.distributions import Dist
from ppc.runtime.evaluator import CALLER, Context, Env, Steps
from ppc.runtime.host import once
from ppc.runtime.library.catalogue import extended, standard_library
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Unknown, Varying
from ppc.runtime.stages import Unsupported
from ppc.runtime.stores import numbers_in
from ppc.runtime.values import Choice, Closure, Memo, Primitive, Window

# Short loops are unrolled. If rolling the others leaves something that cannot be traced, all are.
_UNROLLING_BUDGETS = (400, 20_000)
_MAX_TERMS, _MAX_EXITS = 40_000, 32
_WIDE_ITERATION = 3_000  # terms of an inner loop that is unrolled so that the loop around it can be rolled
_MAX_OUTPUTS = 64  # a longer collection is worth a loop
_MAX_UNROLLED_PRODUCT = 1_000  # entries of a matrix
_INNER_PRODUCTS = ("dot", "mmul", "inner-product")
Machine = TypeVar("Machine", bound="Simulation")


@dataclass(frozen=True)
class Trace:
    """`outcome` pairs the result with the predictions. It is None if every run fails."""

    root: Scope
    outcome: Value
    last_draw: int
    size: int
    ledger: Ledger
    has_averaged: bool = False  # some weight, over a coin


def trace_with(make: Callable[[int], Machine], body: ir.Node, *, is_filter: bool = False) -> tuple[Machine, Value]:
    """`make` gives a tracer with a budget for unrolling. The outcome is None if every run fails."""
    for budget in _UNROLLING_BUDGETS:
        tracer = make(budget)
        tracer.max_exits = _MAX_EXITS if is_filter else tracer.max_exits
        tracer.site, tracer.looks_ahead, tracer.is_filter = body, True, is_filter
        try:
            ends = tracer.run(tracer.attempt(tracer.whole_query(body)))
        except (Unsupported, Unknown) as reason:
            if isinstance(reason, Exhausted) or not tracer.has_rolled or budget == _UNROLLING_BUDGETS[-1]:
                unknown = Unsupported(f"{tracer.site.span} needs a value whose shape differs between particles")
                raise (reason if isinstance(reason, Unsupported) else unknown) from None
        else:
            break
    return tracer, ends[0].value if ends else None


@once
def _samplers() -> Library:
    noise = [Primitive(f"ppc/{draw.__name__}", True, draw, True) for draw in (Simulation.uniform, Simulation.normal)]
    return extended(
        {**standard_library(), **{each.name: each for each in noise}}, Path(__file__).with_name("samplers.clj")
    )


def _may_need_buffer(value: Value) -> bool:
    return isinstance(value, Window) or (type(value) in (Seq, Map, Memo) and value.size > _MAX_OUTPUTS)


def _is_worth_storing(value: Seq | Keyed) -> bool:
    """Whether it is long, its items are alike, and most of its numbers come from memory."""
    if value.size <= _MAX_OUTPUTS or any(isinstance(part, Window | Delayed) for part in shapes.contents(value)):
        return False
    leaves = list(shapes.leaves(value))
    return 2 * sum(map(is_in_memory, leaves)) > len(leaves) and len(set(map(shapes.shape, shapes.parts(value)))) <= 4


def _are_long_vectors(a: Value, b: Value) -> bool:
    """Whether they hold equally many numbers, and one is in memory for its length."""
    if not all(isinstance(each, Seq | Window) and type(each.size) is int for each in (a, b)):
        return False
    if not a.size == b.size > _MAX_OUTPUTS or Window not in (type(a), type(b)):
        return False
    firsts = [each.at(0) for each in (a, b)]
    options = [option for first in firsts for option in (first.options if isinstance(first, Choice) else [first])]
    return all(shapes.shape(option) in (Kind.INT, Kind.FLOAT) for option in options)


def _are_many_rows_and_a_vector(rows: Value, v: Value) -> bool:
    """Whether the rows are data, and the vector has their width and is already drawn."""
    if not (isinstance(rows, Seq) and isinstance(v, Seq) and v.size and rows.size * v.size > _MAX_UNROLLED_PRODUCT):
        return False
    if not any(isinstance(each, Term) for each in v) or any(isinstance(each, Delayed) for each in v):
        return False
    is_a_row = (isinstance(row, Seq) and row.size == v.size and numbers_in(row) is not None for row in rows)
    return all(shapes.shape(each) in (Kind.INT, Kind.FLOAT) for each in v) and all(is_a_row)


class Simulation(Grouping):
    def __init__(self, context: Context, delays: Delays, max_unrolled: int) -> None:
        super().__init__(context, delays, max_unrolled, _MAX_TERMS)
        self.last_draw = 0
        self.has_rolled = self._is_storing = False
        self._outermost_loop = 0
        self._as_loops: dict[ir.Fn, ir.Fn] = {}

    def whole_query(self, body: ir.Node) -> Steps:
        return self.reportable((yield outcome(self, (yield self.evaluate(body, {CALLER: None})))))

    def finished(self, value: Value) -> Trace:
        return Trace(self.root, value, self.last_draw, self.count - self.excused, self.ledger)

    def reportable(self, value: Value) -> Value:
        """The value with each window in it copied to a buffer, from which the host can read it."""
        if self.looks_ahead and type(value) in (Seq, Map, Memo) and _is_worth_storing(value):
            stored = self._stored(seq(shapes.parts(value)))
            if isinstance(stored, Window):
                is_map = isinstance(value, Keyed)
                return (
                    StoredMap(type(value), value.keys(), stored)
                    if is_map
                    else stored.view(0, stored.size, value.is_vector)
                )
        if isinstance(value, Window) and not (isinstance(value.source, Buffer) and self.can_report(value.start)):
            if value.is_endless:
                value.refuse()
            value = self.settled(self._call("map", standard_library()["identity"], value))
        if isinstance(value, Window) or not any(map(_may_need_buffer, shapes.contents(value))):
            return value
        return shapes.with_parts(value, [self.reportable(part) for part in shapes.parts(value)])

    def can_report(self, start: Num) -> bool:
        """Whether a buffer can be read from this place on."""
        return type(start) is int

    def _stored(self, items: Seq) -> Value:
        self._is_storing = True
        try:
            return self._call("map", standard_library()["identity"], items)
        finally:
            self._is_storing = False

    def iterations(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        return self.roll(node, env, values) if self._is_storing else super().iterations(node, env, values)

    def is_worth_peeling(self, before: Sequence[Value], after: Sequence[Value]) -> bool:
        return self.has_delayed or super().is_worth_peeling(before, after)

    def enter(self, closure: Closure, args: Sequence[Value]) -> tuple[ir.Node, Env]:
        code = closure.code
        if code not in self._as_loops:
            self._as_loops[code] = code if code.span.source.is_library else _loops_from_tail_calls(code)
        body, env = super().enter(closure, args)
        if closure.itself is None:  # through `mem`, a function's calls to itself are no loop
            position = [arity.body for arity in code.arities].index(body)
            body = self._as_loops[code].arities[position].body
        return body, env

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        """A long inner product becomes a loop, for `find_products`. A kernel for particles is faster without one."""
        is_product = primitive.name in _INNER_PRODUCTS and len(args) == 2
        if is_product and not self.is_filter and _are_long_vectors(*args):
            return self._call("ppc/long-dot", *args)
        if is_product and not self.is_filter and _are_many_rows_and_a_vector(*args):
            return self._call("ppc/rows-times", *args)
        return super().primitive(primitive, args)

    def pause(self, fork: Num = None) -> None:
        number = self.count if self.scope is self.root else self._outermost_loop
        self.scope.statements.append(Pause(self.guard, fork, number))

    def draw(self, dist: Dist) -> Value:
        self.pause()
        return dist.draw(self)

    def branch(self, test: Varying, node: ir.If, env: Env) -> Steps:
        self.pause(test)
        return super().branch(test, node, env)

    def roll(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        self.has_rolled = True
        self.pause()
        if self.scope is self.root:
            self._outermost_loop = self.count
        start = self.mark()
        try:
            return (yield from super().roll(node, env, values))
        except HandsOn:
            if not self.is_filter or self.max_unrolled >= _WIDE_ITERATION:
                raise
            self.go_back(start)
            with suppress(Unsupported), self._unrolling_more():
                return (yield from super().roll(node, env, values))
            raise

    @contextmanager
    def _unrolling_more(self) -> Iterator[None]:
        """One wide iteration is less code than many narrow ones. A failure costs nothing from the budget of terms."""
        before, spent = (self.max_unrolled, self.long_loops), self.count - self.refunded
        self.max_unrolled, self.long_loops = _WIDE_ITERATION, set()
        try:
            yield
        except Unsupported:
            self.refunded = self.count - spent
            raise
        finally:
            self.max_unrolled, self.long_loops = before

    def uniform(self) -> Num:
        return self.noise("uniform", 0.0, 1 - 2**-53)

    def normal(self) -> Num:
        return self.noise("normal", -LARGEST_NORMAL, LARGEST_NORMAL)

    def log_gamma(self, shape: Num) -> Num:
        return self._call("ppc/log-gamma", floating(shape))

    def poisson(self, rate: Num) -> Num:
        return ops.clamp(ops.to_int(self._call("ppc/poisson", floating(rate))), 0, INT_LIMIT - 1)

    def binomial(self, trials: Num, chance: Num) -> Num:
        return ops.to_int(self._call("ppc/binomial", floating(trials), floating(chance)))

    def noise(self, name: str, low: float, high: float) -> Term:
        draw = StandardDraw(self.scope, Kind.FLOAT, name, bounds=(low, high))
        self.last_draw = draw.number
        return draw

    def _call(self, name: str, *args: Value) -> Value:
        return self.run(self.call(self.context.value(_samplers()[name]), args))


def _loops_from_tail_calls(function: ir.Fn) -> ir.Fn:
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
