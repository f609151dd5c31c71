"""Traces a query with its finite draws as unknowns. Here a term `is_random` if it depends on one of those."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ppc.compiler.native.folding import Folding
from ppc.compiler.static.draws import LARGEST, extent, shape_of_draw
from ppc.compiler.static.effects import Effect, Result, standard_call
from ppc.compiler.static.presumptions import Presumptions
from ppc.compiler.tracing.bounds import Bounds, bounds_of
from ppc.compiler.tracing.joins import ByCondition
from ppc.compiler.tracing.liveness import statements_in
from ppc.compiler.tracing.terms import Check, Scope, Term, Weigh
from ppc.compiler.tracing.tracer import Exhausted, Path
from ppc.grammar import ir
from ppc.grammar.errors import Span
from ppc.grammar.values import Seq, Value, seq, vector
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import is_number
from ppc.runtime.delayed.machine import always, never
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import TINY
from ppc.runtime.distributions.finite import Finite, as_finite
from ppc.runtime.distributions.multivariate import dirichlet
from ppc.runtime.distributions.truncation import truncated
from ppc.runtime.evaluator import CALLER, Context, Env, Evaluator, Steps
from ppc.runtime.ops import Kind, Num, Op, Varying, kind_of
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive, Window

ENTRY = Op("nth", operator.getitem)  # of a vector that only the running program will know
_MAX_UNROLLED, _MAX_UNROLLED_DRAWS = 1_000, 32
_MAX_EXITS = 200  # of a loop that may go on for ever
_BASE_EFFORT, _EFFORT_PER_DATUM, _EFFORT_PER_OUTCOME, _EFFORT_PER_WEIGHT = 30_000, 10, 20, 60  # in terms
_MAX_EARNING_SPLITS = 8
_MAX_IDLE_TESTS = 24  # on one path, that no finite variable enters


class Strategy(NamedTuple):
    """`delays` is "all", "none", or "inner" for variables made in loops and branches. None in `unrolled` is all."""

    max_terms: int
    max_entries: int  # of one table
    delays: str = "all"
    unrolled: frozenset[Span | None] = frozenset()
    sampled: frozenset[ir.Node] = frozenset()
    keeps_params: bool = False
    wants_map: bool = False


@dataclass(eq=False)
class Observation(Weigh):
    dist: Dist
    value: Value


@dataclass(eq=False)
class Construction(Check):
    """A check of the parameters of `dist`, which is made where all of `path` holds."""

    dist: Dist
    path: Sequence[Term]


class Summand(NamedTuple):
    """A finite draw."""

    finite: Finite
    log_prior: Num


def leave_call(
    scope: Scope, path: Sequence[Term], site: ir.Node, name: str, *args: Value, kind: Kind = Kind.ANY
) -> Effect:
    effect = Effect(tuple(path), partial(standard_call, site, name), args, site, is_needed=name != "sample")
    effect.result = Result(scope, kind, effect)
    effect.result.is_random = is_random(seq(args))
    return effect


def is_random(value: Value) -> bool:
    return any(leaf.is_random for leaf in shapes.leaves(value))


class Summer(Folding):
    """`watch` sees each weight outside loops as it is made, so that a hopeless trace can be given up early."""

    largest_integer = LARGEST  # as the trace may be printed, and Lisp's own integers do not overflow
    may_sum_draws = True

    def __init__(self, context: Context, strategy: Strategy, text_size: int) -> None:
        delays = {"all": always, "none": never, "inner": lambda _: bool(self.loops or self.place)}[strategy.delays]
        super().__init__(context, delays, _MAX_UNROLLED)
        self.strategy = strategy
        self.presumptions = Presumptions()
        self.max_terms, self.max_exits = strategy.max_terms, _MAX_EXITS
        self._effort_left = _BASE_EFFORT + _EFFORT_PER_DATUM * context.data_size + 2 * text_size
        self.summands: dict[int, Summand] = {}  # by the number of the draw's term
        self.watch: Callable[[Weigh], None] = lambda _: None
        self.spoilers: set[ir.Node | None] = set()  # loops whose rolling may be all that left a draw unsolved
        self._params: dict[Value, tuple[Effect, Value]] = {}

    def next_number(self) -> int:
        self._spend(1)
        return super().next_number()

    def _spend(self, effort: int) -> None:
        """Data, draws and weights each earn some. Cases that multiply, as lists of random length do, run out of it."""
        self._effort_left -= effort
        if self._effort_left < 0:
            raise Exhausted("the cases of its finite variables multiply too fast")

    def _earn(self, effort: int) -> None:
        """Not deep in branches, or recursion in both arms would pay for its own growth."""
        self._effort_left += effort if self.splits <= _MAX_EARNING_SPLITS else 0

    def cases(self, selector: Varying) -> Iterator[tuple[Value, Path]]:
        self._spend(len(self.place) // 4)
        if (
            self.strategy.unrolled
            and self.has_rolled
            and sum(not each.is_random for each in self.place) > _MAX_IDLE_TESTS
        ):
            raise Unsupported("the length of one loop comes from another")
        return super().cases(selector)

    def reportable(self, value: Value) -> Value:
        """A short sequence of random length is a case for each length, and needs no loop to copy it."""
        is_listed = isinstance(value, Window) and isinstance(value.source, Seq) and is_random(value.size)
        if is_listed and value.source.size <= _MAX_UNROLLED_DRAWS:
            lengths = range(value.source.size + 1)
            options = [vector(map(value.at, range(length))) for length in lengths]
            value = ByCondition().merge(True, [ops.eq(value.size, length) for length in lengths], options)
        return super().reportable(value)

    def can_report(self, start: Num) -> bool:
        return type(start) is int and start == 0

    def pause(self, fork: Num = None) -> None:
        pass

    def unproven(self, check: Num) -> Num:
        return self.presumptions.remainder(super().unproven(check))

    def iterations(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        if not self.strategy.unrolled.isdisjoint([None, (env[CALLER] or node).span]):
            return Evaluator.iterations(self, node, env, values)
        return super().iterations(node, env, values)

    def is_time_to_roll(self, iterations: int, cost: int) -> bool:
        """A loop that only draws is cheap, but unrolled it would make the loops that use its draws unroll too."""
        is_drawing = (
            iterations > _MAX_UNROLLED_DRAWS and next(reversed(self.summands), 0) > self.count - cost // iterations - 1
        )
        return is_drawing or super().is_time_to_roll(iterations, cost)

    def collect_undrawn(self, args: Sequence[Value]) -> Sequence[Value]:
        self.spoilers.add(self.scope.site)
        return super().collect_undrawn(args)

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if primitive.name == "param" and self.strategy.keeps_params:
            return self._param(args[0], super().primitive(primitive, args))
        statements, count = self.scope.statements, len(self.scope.statements)
        result = super().primitive(primitive, args)
        if isinstance(primitive.run, Family) and isinstance(result, Dist):
            statements[count:] = [
                Construction(**vars(each), dist=result, path=self.place) if type(each) is Check else each
                for each in statements[count:]
            ]
        return result

    def _param(self, name: Value, value: Value) -> Value:
        """It stands first in the program, outside any loop or branch."""

        def kinds(start: Value) -> Value:
            return list(map(kinds, start)) if isinstance(start, Seq) else Kind.FLOAT if is_number(start) else Kind.ANY

        if any(True for _ in shapes.leaves(value)):
            return value
        if name not in self._params:
            shape = kinds(value)
            effect = leave_call(self.root, (), self.site, "param", name, value, kind=_kind_of_whole(shape))
            effect.result.name, effect.result.bounds = name.name, (-LARGEST, LARGEST)
            self._params[name] = effect, _unpacked(effect.result, shape)
        return self._params[name][1]

    def draws(self) -> list[Effect]:
        """Those of finite variables."""
        effects = [each for _, each in statements_in(self.root) if isinstance(each, Effect)]
        return [each for each in effects if each.result.number in self.summands]

    @property
    def params(self) -> list[Effect]:
        return [effect for effect, _ in self._params.values()]

    def weigh(self, log_weight: Num) -> None:
        self._weigh(Weigh(self.guard, log_weight, self.site))

    def plain_observe(self, dist: Dist, value: Value) -> None:
        log_weight = dist.log_density(value)
        self._weigh(Observation(self.guard, log_weight, self.site, dist, value))

    def _weigh(self, statement: Weigh) -> None:
        self._earn(_EFFORT_PER_WEIGHT)
        self.emit(statement)
        if not self.has_rolled:
            self.watch(statement)

    def draw(self, dist: Dist) -> Value:
        finite = None if self.site in self.strategy.sampled else as_finite(dist, bounds_of)
        if finite is None:
            if dist.family.outcomes and self.has_rolled and is_random(dist):  # a loop may have hidden its bounds
                self.spoilers.add(None)
            return self._sampled(dist)
        finite = finite.merged() if self.strategy.wants_map else finite
        self._earn(_EFFORT_PER_OUTCOME * len(finite.outcomes))
        result = self._leave_draw(finite.dist, kind_of(finite.outcomes[0]))
        result.is_random = True
        result.bounds = (finite.outcomes[0], finite.outcomes[-1]) if result.kind is Kind.INT else None
        self.summands[result.number] = Summand(finite, finite.dist.log_density(result))
        return finite.value(result)

    def _sampled(self, dist: Dist) -> Value:
        if dist.family.options and (finite := as_finite(dist)):
            return finite.value(self._sampled(finite.dist))
        shape = shape_of_draw(dist) or dist.family.kind
        shape = dist.params[0].family.kind if dist.family is truncated else shape
        if shape is Kind.ANY:
            raise Unsupported(f"what {dist.description} gives has no fixed type")
        result = self._leave_draw(dist, _kind_of_whole(shape))
        result.bounds = extent(dist)
        if (finite := as_finite(dist, bounds_of)) and result.kind is Kind.INT:
            result.bounds = (finite.outcomes[0], finite.outcomes[-1])
        # A draw in a branch on a finite variable is made in any case, unless its parameters may be invalid elsewhere.
        checks = [each for each in self.scope.statements[-8:] if isinstance(each, Construction) and each.dist is dist]
        result.is_random |= bool(checks) and is_random(seq([*self.facts, *self.place]))
        return _unpacked(result, shape, (TINY, 1) if dist.family is dirichlet else (-LARGEST, LARGEST))

    def _leave_draw(self, dist: Dist, kind: Kind) -> Result:
        effect = leave_call(self.scope, self.place, self.site, "sample", dist, kind=kind)
        effect.dist = dist
        self.emit(effect)
        return effect.result


def _kind_of_whole(shape: Value) -> Kind:
    return shape if isinstance(shape, Kind) else Kind.ANY


def _unpacked(whole: Term, shape: Value, bounds: Bounds = (-LARGEST, LARGEST)) -> Value:
    if not isinstance(shape, list):
        return whole
    entries = [Term.of(_kind_of_whole(each), ENTRY, [whole, at], bounds) for at, each in enumerate(shape)]
    return vector(_unpacked(entry, each, bounds) for entry, each in zip(entries, shape, strict=True))
