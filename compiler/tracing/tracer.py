"""Evaluates a program on terms, which leaves flat, guarded statements and loops over numbers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ppc.compiler.tracing.carried_graph import EXPLODES, CarriedGraph
from ppc.compiler.tracing.carrying import Carrier
from ppc.compiler.tracing.growth import largest_size
from ppc.compiler.tracing.joins import ByCondition, ColumnTable
from ppc.compiler.tracing.simplify import all_of
from ppc.compiler.tracing.terms import Check, Lookup, Pick, Scope, Statement, Store, Term, Weigh
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import ops, shapes
from ppc.runtime.delayed.expressions import Affine, Delayed
from ppc.runtime.delayed.gaussian import LEAST_DIVISOR
from ppc.runtime.delayed.graph import Gaussian, Variable
from ppc.runtime.delayed.joining import Joining
from ppc.runtime.delayed.machine import MODERATE_SD, Delays
from ppc.runtime.evaluator import CALLER, Context, Env, Exit, NoLiveParticles, Piece, Steps, iteration_count
from ppc.runtime.ops import INT_LIMIT, Complaint, Kind, Num, Unknown, Varying
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Again, Choice, Primitive, State, Window, describe

Path = tuple[Term, ...]  # the conditions that hold here, within the innermost rolled loop

_MAX_PATH, _MAX_SPLITS_OF_A_SITE = 300, 32  # conditions, and those of them that one place in the code makes
_PRODUCTS = (ops.mul, ops.div, ops.neg, ops.absolute, ops.sqrt)
_MAX_CASES = 128
_WORK_OF_A_STEP, _WORK_OF_A_TERM, _WORK_OF_A_ROW = 40_000, 80_000, 1_000  # in nominal nanoseconds
_MAX_SELECTS = 4  # picking among more items than this goes through memory
_MAX_UNROLLED_EXITS = 16
_MAX_WIDENINGS = 15
_MAX_LOOPS_OF_A_SITE = 3  # within one another; each makes the tracing several times longer
_STEPS_WORTH_COMPILING, _ITERATIONS_OF_A_FILTER = 4_000, 40
_BASE_STEPS, _STEPS_PER_DATUM, _BASE_DEPTH = 200_000, 200, 20_000


class Mark(NamedTuple):
    """A point in the trace to go back to."""

    scope: Scope
    statements: int
    place: Path
    facts: Path
    state: State
    waiting: list[int]
    away: int
    splits: int


class Exhausted(Unsupported):
    """The trace has outgrown its budget, so other ways to trace one loop are not worth trying."""


class Tracer(Joining[Path]):
    """A loop is unrolled if that makes at most `max_unrolled` terms, or if it cannot be rolled."""

    largest_integer: float = INT_LIMIT - 1  # a kernel checks each result
    may_sum_draws = False  # whether its draws may later be summed over, for an answer that is called exact

    def __init__(self, context: Context, delays: Delays, max_unrolled: int, max_terms: int) -> None:
        super().__init__(context, (), delays)
        self.root = self.scope = Scope(self)
        self.max_unrolled = max_unrolled
        self.max_terms = max_terms
        self.max_exits: float = math.inf  # of a loop that is being unrolled, and may go on for ever
        self.count = 0  # of terms and statements
        self.refunded = 0  # those of them that count toward no budget
        self.excused = 0  # those that are unlikely to become code
        self._rolling: list[tuple[CarriedGraph, set[int]]] = []  # with the identities of the sequences carried
        self.facts: Path = ()  # the conditions that hold around the innermost rolled loop
        self.long_loops: set[tuple[ir.Loop, ir.Node | None, int]] = set()
        self._slow_loops: set[tuple[ir.Loop, ir.Node | None, int]] = set()
        self.max_steps = step_budget(context)
        self.max_depth = min(self.max_depth, _BASE_DEPTH + 4 * context.data_size)
        self.traced_definitions: dict[ir.Definition, Value] = {}
        self._open_splits: Counter[ir.Node] = Counter()
        self._tables: dict[tuple[int, ...], ColumnTable] = {}

    @property
    def work(self) -> float:
        return self.steps * _WORK_OF_A_STEP + self.count * _WORK_OF_A_TERM

    def next_number(self) -> int:
        self.count += 1
        if self.count - self.refunded - self.excused > self.max_terms:
            raise Exhausted(f"it unrolls to more than {self.max_terms:,} operations")
        return self.count

    def excuse(self, since: int) -> None:
        self.excused += self.count - since

    def define_with_params(self, body: ir.Node) -> Steps:
        """Trace the top-level definitions that use a `param`, which to this tracer is no constant."""
        for definition in ir.needed_definitions(body):
            if not isinstance(definition.node, ir.Fn) and any(map(is_param, ir.walk_program(definition.node))):
                self.traced_definitions[definition] = yield self.evaluate(definition.node, {CALLER: None})

    def defined(self, definition: ir.Definition) -> Value:
        return (
            self.traced_definitions[definition]
            if definition in self.traced_definitions
            else super().defined(definition)
        )

    def emit(self, statement: Statement) -> None:
        self.next_number()
        self.scope.statements.append(statement)

    @property
    def guard(self) -> Num:
        return all_of(self.place)

    @property
    def is_certain(self) -> bool:
        """Whether every execution gets here exactly once."""
        return self.scope is self.root and not self.place

    def out_of_steps(self) -> None:
        raise Exhausted(f"evaluating it takes more than {self.max_steps:,.0f} steps")

    def too_deep(self) -> Exception:
        return Exhausted(f"its calls nest more than {self.max_depth:,} deep")

    def value_too_deep(self) -> Exception:
        """It is not the program's fault, since terms are nested more deeply than its values."""
        return Exhausted("a value in it is nested too deeply")

    def known(self, condition: Num) -> Num:
        """The condition, or its value if the path here settles it."""
        if not isinstance(condition, Term):
            return condition
        if condition.op is ops.both:
            return self.known(condition.args[0]) & self.known(condition.args[1])
        opposite = condition.args[0] if condition.op is ops.invert else None
        for fact in (*self.facts, *self.place):
            if fact is condition:
                return True
            if fact is opposite or (fact.op is ops.invert and fact.args[0] is condition):
                return False
        return condition

    def unproven(self, check: Num) -> Num:
        """What is left to test, here, of a condition that only a fault could make false."""
        return self.known(check)

    def is_moderate(self, sd: Num) -> bool:
        return self.unproven(MODERATE_SD.contains(sd)) is True

    def is_divisor(self, slope: Varying) -> bool:
        """Each of its factors must be surely large, or else a draw, or an exponential, that is not zero."""
        waiting: list[Num] = [slope]
        while waiting:
            factor = waiting.pop()
            if not isinstance(factor, Term):
                if abs(factor) < LEAST_DIVISOR:
                    return False
            elif any(factor.op is op for op in _PRODUCTS):
                waiting += factor.args
            elif (abs(factor) >= LEAST_DIVISOR) is not True and _may_be_residue(factor):
                return False
        return self.is_moderate(abs(slope))

    def make_safe(self, parent: Variable, slope: Num, noise: Num) -> bool:
        return self.is_divisor(slope) if isinstance(slope, Varying) else bool(abs(slope) >= LEAST_DIVISOR)

    def rate_of(self, factor: Num) -> float:
        is_sampled = isinstance(factor, Term) and factor.is_random and not self.may_sum_draws
        return super().rate_of(factor) if is_sampled else largest_size(factor)

    def has_exploded(self, mean: Affine) -> bool:
        """Code that drew it would hold the huge slopes as constants."""
        if super().has_exploded(mean):
            raise Unsupported(EXPLODES)
        return False

    def check_sound(self, distribution: Gaussian) -> None:
        if distribution.is_doubtful:
            raise Unsupported("some of its undrawn values may be exact functions of others")

    # Effects.

    def weigh(self, log_weight: Num) -> None:
        self.emit(Weigh(self.guard, log_weight, self.site))

    def require(self, holds: Term, complaint: Complaint, values: Sequence[Num]) -> None:
        failing = self.guard & ops.invert(self.unproven(holds))
        if failing is not False:
            self.emit(Check(failing, complaint, values, self.site))

    def fail(self, error: Error) -> None:
        self.emit(Check(self.guard, lambda: error, (), self.site))

    def accept_as_size(self, size: Term) -> None:
        pass

    def as_number(self, value: Term) -> Num:
        raise Unknown(value)

    # Branches.

    def split(self, selector: Varying, arm: Callable[[Value], Steps]) -> Steps:
        self.count_step()  # one call of a primitive may split again and again
        site, open_splits = self.site, self._open_splits
        if open_splits[site] > _MAX_SPLITS_OF_A_SITE:
            raise Unsupported("it recurses to a random depth")
        open_splits[site] += 1
        try:
            return (yield from super().split(selector, arm))
        finally:
            open_splits[site] -= 1

    def cases(self, selector: Varying) -> Iterator[tuple[Value, Path]]:
        assert isinstance(selector, Term)
        if len(self.place) > _MAX_PATH:
            raise Unsupported("it recurses to a random depth")
        low, high = selector.bounds or (-math.inf, math.inf)
        if selector.kind is Kind.BOOL:
            conditions: list[tuple[Value, Num]] = [(True, selector), (False, ops.invert(selector))]
        elif selector.kind is Kind.INT and high - low < _MAX_CASES:
            conditions = [(case, ops.eq(selector, case)) for case in range(int(low), int(high) + 1)]
        else:
            raise Unsupported(f"{self.site.span} needs to know {describe(selector)} that differs between particles")
        conditions = [(case, self.known(condition)) for case, condition in conditions]
        certain = [(case, self.place) for case, condition in conditions if condition is True]
        return iter(certain or [(case, (*self.place, each)) for case, each in conditions if each is not False])

    def rejoin(self, home: Path, pieces: Sequence[Piece[Path]], is_whole: bool) -> Piece[Path]:
        paths, values, states = zip(*pieces, strict=True)
        shared = next(
            (at for at, step in enumerate(zip(*paths, strict=False)) if step.count(step[0]) < len(step)), None
        )
        shared = min(map(len, paths)) if shared is None else shared
        conditions = [all_of(path[shared:]) for path in paths]
        if not is_whole:
            anywhere = reduce(or_, conditions)
            home = paths[0][:shared] + ((anywhere,) if isinstance(anywhere, Term) else ())
        merger = ByCondition()
        return Piece(home, merger.merge(True, conditions, values), merger.merge(True, conditions, states))

    def pick(self, index: Term, items: Seq) -> Value:
        if index.kind is Kind.BOOL:
            test = self.known(index)
            if type(test) is bool:
                return items.at(test)
            return ByCondition().merge(True, [test, ops.invert(test)], [items.at(1), items.at(0)])
        if items.size <= _MAX_SELECTS:
            return ByCondition().merge(True, [ops.eq(index, at) for at in range(items.size)], list(items) or [None])
        key = (id(items.store), items.start, items.size, items.step)
        if key not in self._tables:
            self._tables[key] = self.new_table(items)
            self.context.limits.charge(self._tables[key].merged_rows * _WORK_OF_A_ROW)
        return self._tables[key].at(index)

    def new_table(self, items: Seq) -> ColumnTable:
        return ColumnTable(self.root, items)

    # Loops.

    def iterations(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        """Unroll while that is cheap. Then go back, and try to trace one iteration that stands for all."""
        start, spent, iterations = (self.mark(), values), self.count - self.refunded, 0
        key = (node, env[CALLER], len(self.loops))  # one call of the library can nest a loop within itself
        early, patience = start, 0
        while type(outcome := (yield self.iteration(node, env, values))) is Again:
            early = (self.mark(), outcome.values) if iterations == 1 else early
            if iterations == 0 and self.is_worth_peeling(values, outcome.values):
                start = (self.mark(), outcome.values)
            values, iterations, cost = outcome.values, iterations + 1, self.count - self.refunded - spent
            if self.is_time_to_roll(iterations, cost) or (cost and key in self.long_loops):
                self.long_loops.add(key)
                return (yield from self._roll_or_unroll(node, env, *start))
            self.site = env[CALLER] or node
            patience = self._iterations_before_shortcut(env) if iterations == _ITERATIONS_OF_A_FILTER else patience
            if iterations == patience and not cost and self.is_certain and key not in self._slow_loops:
                self._slow_loops.add(key)
                for result in self._shortcut_from(early, node, env, values):
                    return result
            self.limit_iterations(iterations, node, env)
        return outcome

    def iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        if not env[CALLER] and len(self.loops[-1].pieces) > self.max_exits:
            raise Exhausted(f"a random value decides when the loop on line {node.span.line} ends")
        return super().iteration(node, env, values)

    def _shortcut_from(
        self, early: tuple[Mark, Sequence[Value]], node: ir.Loop, env: Env, values: Sequence[Value]
    ) -> list[Value]:
        """A loop that collects is taken from near its start, since each item that it has would become code."""
        sizes = [[getattr(value, "size", 0) for value in each] for each in (early[1], values)]
        if not any(type(now) is type(then) is int and now > then for then, now in zip(*sizes, strict=True)):
            return self.shortcut(node, env, values)
        here = self.mark()
        self.go_back(early[0])
        if not (found := self.shortcut(node, env, early[1])):
            self.go_back(here)
        return found

    def _iterations_before_shortcut(self, env: Env) -> int:
        """With much data, a loop that is filtering is likely to be long. The library's loops know their sizes."""
        is_filter = self.ledger.absorbed and self.context.data_size > _STEPS_WORTH_COMPILING
        is_long = iteration_count(env) > _STEPS_WORTH_COMPILING
        return _ITERATIONS_OF_A_FILTER if is_filter or is_long else _STEPS_WORTH_COMPILING

    def can_unroll(self) -> bool:
        return True

    def is_worth_peeling(self, before: Sequence[Value], after: Sequence[Value]) -> bool:
        """Whether the first iteration is unlike the others."""
        return list(map(_outline, before)) != list(map(_outline, after))

    def is_time_to_roll(self, iterations: int, cost: int) -> bool:
        return (cost > self.max_unrolled and iterations > 1) or len(self.loops[-1].pieces) > _MAX_UNROLLED_EXITS

    def shortcut(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> list[Value]:
        """The value of a loop that has made no terms so far, if there is a faster way to it."""
        return []

    def new_carrier(self, loop: Scope) -> Carrier:
        return Carrier(loop)

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if primitive.name == "rest" and len(args) == 1 and type(items := args[0]) is Window and self._has_items(items):
            return items.view(1, items.size - 1, False)  # so that a loop down a sequence counts in plain steps
        if self._rolling and self.has_delayed and primitive.name in ("conj", "ppc/push") and args:
            is_carried = any(id(args[0]) in sequences for _, sequences in self._rolling)
            if is_carried and any(isinstance(part, Delayed) for part in shapes.contents(vector(args))):
                args = self.collect_undrawn(args)
        return super().primitive(primitive, args)

    def _has_items(self, items: Window) -> bool:
        return isinstance(items.size, Term) and self.known(items.size > 0) is True

    def collect_undrawn(self, args: Sequence[Value]) -> Sequence[Value]:
        """A rolled loop's vector is in memory, so what goes into it must be drawn."""
        carried = self._rolling[-1][0]
        if not carried.draws_values and any(isinstance(part, Delayed) for part in shapes.contents(args[0])):
            carried.draws_values = carried.has_grown = True
        return [args[0], *self.settled(vector(args[1:]))]

    def _roll_or_unroll(self, node: ir.Loop, env: Env, start: Mark, values: Sequence[Value]) -> Steps:
        self.go_back(start)
        try:
            return (yield self.roll(node, env, values))
        except Exhausted:
            raise
        except (Unsupported, Error, Unknown) as fault:  # the last two come from handling its state, not from its body
            reason = fault if isinstance(fault, Unsupported) else Unsupported("a loop's state cannot be carried")
            if not self.can_unroll():
                raise reason from None
            self.go_back(start)
            try:
                return (yield from super().iterations(node, env, values))
            except Unsupported as second:
                raise type(second)(*reason.args) from None

    def roll(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        outside, graph, site = self.mark(), CarriedGraph(self), env[CALLER] or node
        if sum(loop.site is site for loop in self.scope.outward()) >= _MAX_LOOPS_OF_A_SITE:
            raise Exhausted(f"it recurses through the loop at {site.span}")
        for _ in range(_MAX_WIDENINGS):
            if graph.has_grown:
                self.go_back(outside)
                template, start = graph.enter(values), self.mark()
                carrier = self.new_carrier(Scope(self, self.scope, self.guard, site=site, is_bounded=site is not node))
            self.go_back(start)
            loop = self.scope = carrier.loop
            loop.statements, loop.known, self.place, self.facts = [], {}, (), (*start.facts, *start.place)
            self._rolling.append(
                (graph, {id(part) for part in shapes.contents(template) if isinstance(part, Seq | Window)})
            )
            try:
                ends = yield from self.attempt(self.iteration(node, env, graph.begin_iteration(template)))
            finally:
                self._rolling.pop()
            carrier.restart()
            for end in ends:
                if type(end.value) is not Again:
                    self.leave(self.loops[-1], [end])
                elif following := graph.end_iteration(end.value.values):
                    loop.again, template = self.guard, carrier.widen(template, following, True)
            before = carrier.initial_stores()
            if not carrier.has_widened and not graph.has_grown:
                graph.require_steady()
                self.close(loop, carrier, before, start)
                raise NoLiveParticles
        raise Unsupported(f"the state of the loop at {site.span} does not keep its shape")

    def close(self, loop: Scope, carrier: Carrier, before: Sequence[Store], start: Mark) -> None:
        for store in carrier.stores:
            store.guard &= loop.again
        loop.statements += carrier.stores
        loop.carried_values, loop.is_open = carrier.carried_values, False
        self.scope, self.facts = start.scope, start.facts
        self.scope.statements += [*before, loop]
        for destination, earlier in zip(self._exits(), start.waiting, strict=True):
            left = destination.pieces[earlier:]
            destination.pieces[earlier:] = [piece._replace(place=(*start.place, *piece.place)) for piece in left]

    def _exits(self) -> list[Exit[Path]]:
        return [*self.loops, *self.catches]

    def mark(self) -> Mark:
        waiting = [len(destination.pieces) for destination in self._exits()]
        scope = self.scope
        return Mark(scope, len(scope.statements), self.place, self.facts, self.state, waiting, self.away, self.splits)

    def go_back(self, mark: Mark) -> None:
        self.scope, statements, self.place, self.facts, self.state, waiting, self.away, self.splits = mark
        del self.scope.statements[statements:]
        for destination, count in zip(self._exits(), waiting, strict=True):
            del destination.pieces[count:]


def _may_be_residue(factor: Term) -> bool:
    """Whether it may be what a cancellation left, here or in the constants that it chooses among."""
    return isinstance(factor, Lookup | Pick) or (isinstance(factor.op, ops.Op) and factor.op is not ops.exp)


def step_budget(context: Context) -> int:
    return _BASE_STEPS + _STEPS_PER_DATUM * context.data_size


def is_param(node: ir.Node) -> bool:
    return isinstance(node, ir.Global) and isinstance(node.target, ir.Builtin) and node.target.name == "param"


def _outline(value: Value) -> object:
    """A shape, the sizes of sequences aside."""
    if isinstance(value, Seq | Window | Choice | Delayed):
        return getattr(value, "is_vector", type(value))
    return shapes.shape(value)
