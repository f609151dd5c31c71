"""Runs a query at compile time: `sample` and `observe` work on the delayed graph, and the rest is left as code."""

import math
from collections import Counter
from collections.abc import Sequence

from ppc.compiler.native.folding import run_natively
from ppc.compiler.static.draws import LARGEST, SMALLEST, extent, shape_of_draw
from ppc.compiler.static.effects import Build, Deferred, Keep, Result, Wait
from ppc.compiler.static.stager import Kept, Stager, is_opaque
from ppc.compiler.tracing.linear_forms import expanded
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Term
from ppc.grammar import ir
from ppc.grammar.values import Seq, Value, seq, vector
from ppc.runtime import ops, shapes
from ppc.runtime.batch import bad_weight
from ppc.runtime.coercion import real
from ppc.runtime.context import Context
from ppc.runtime.delayed.expressions import Affine, Delayed, Power
from ppc.runtime.delayed.graph import Gaussian, Variable
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.distributions.discrete import flip
from ppc.runtime.distributions.multivariate import mvn
from ppc.runtime.evaluator import CALLER, Env, Steps, iteration_count
from ppc.runtime.ops import Complaint, Hint, Kind, Num, Varying
from ppc.runtime.values import Cell, Primitive

_MAX_UNROLLED_ITERATIONS, _MAX_TRIED_VARIABLES, _MAX_GROUPS = 1_500, 12, 300
_WAITING = Cell()
_EVIDENCE = Cell()


def _is_symbolic(value: Value) -> bool:
    return any(True for _ in shapes.leaves(value))


def _is_delayed(value: Value) -> bool:
    return any(isinstance(part, Delayed) for part in shapes.contents(value))


class Specialiser(Stager):
    def __init__(self, context: Context, kept: Kept, keeps_params: bool) -> None:
        super().__init__(context, kept, keeps_params)
        self.constructions: dict[Dist, Result] = {}  # of distributions whose parameters may be invalid
        self._is_constructing = self._is_unproven = self._has_forced = False
        self._defers = True
        self._long_loop: ir.Node | None = None  # a call of the library that is too long to unroll into code
        self._made_in: Counter[ir.Node] = Counter()
        self._groups = (
            0,
            0,
        )  # the observations solved so far, and the variables with symbolic distributions made since
        self.roots: dict[float, float] = {}  # sds that were computed from variances, which print as such
        self._wholes: dict[tuple[int, ...], Result] = {}  # drawn vectors, by the identities of their entries

    @property
    def log_evidence(self) -> float:
        return float(self._state.get(_EVIDENCE, 0.0))

    def shortcut(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> list[Value]:
        return run_natively(self, node, env, values)

    # Distributions. One whose parameters cannot be proved valid is constructed at run time, to fail there.

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if not isinstance(primitive.run, Family):
            return super().primitive(primitive, args)
        self._is_constructing, self._is_unproven, self._has_forced = True, False, False
        try:
            dist = super().primitive(primitive, args)
        finally:
            self._is_constructing = False
        if self._is_unproven and isinstance(dist, Dist):
            written = dist if dist.family is primitive.run else Dist(primitive.run, args)
            checked = [self._for_checking(written, at) for at in range(len(args))]
            self.constructions[dist] = self.leave_call(primitive.name, checked)
        return dist

    def _for_checking(self, dist: Dist, position: int) -> Value:
        """The argument, with a constant for each undrawn variable that its validity does not depend on."""
        is_mean = position == 0 and dist.family in (normal, mvn)
        if is_mean or not self._has_forced:
            return shapes.map_leaves(dist.args[position], _without_variables, Delayed)
        return dist.args[position]

    def require(self, holds: Term, complaint: Complaint, values: Sequence[Num]) -> None:
        if self._is_constructing:
            self._is_unproven |= self.unproven(holds) is not True
        else:
            super().require(holds, complaint, values)

    def as_number(self, value: Term) -> Num:
        self._is_unproven |= self._is_constructing
        number = self.leave_call("double", [value], Kind.FLOAT, is_needed=not self._is_constructing)
        number.name, value.name = value.name, value.name and Hint(value.name)
        return number

    def _use(self, dist: Dist) -> None:
        """The distribution is about to be written out where it is used, which checks it."""
        construction = self.constructions.get(dist)
        if construction is not None and construction.op.path == self.place and construction.scope is self.scope:
            construction.op.is_needed = False

    def _solve_with(self, dist: Dist) -> None:
        """The graph takes the distribution in. A bad mean still fails later, but a bad sd would be squared."""
        construction = self.constructions.get(dist)
        if construction is not None and dist.family is normal and construction.op.values[0] != 0:
            spread = construction.op.values[1]
            construction.op.values = [0, spread]
            construction.op.is_needed &= is_opaque(spread) or self.unproven(real(spread) > 0) is not True

    # Draws.

    def sample(self, dist: Dist) -> Value:
        if any(isinstance(part, Power) for part in shapes.contents(dist)):
            self._defers &= dist.family is not normal  # a shared precision may be drawn at any time
            self.settle_pending()
        value = super().sample(dist)
        if isinstance(value, Affine):
            self._solve_with(dist)
            self._count_group(dist)
        return value

    def _count_group(self, dist: Dist) -> None:
        """A variable whose distribution is not constant costs little now, but a page of code when its rows meet it."""
        absorbed, count = self._groups
        count = _is_symbolic(dist) + count * (absorbed == self.ledger.absorbed)
        self._groups = (self.ledger.absorbed, count)
        if count > _MAX_GROUPS and self.loop_sites:
            raise Keep(
                self.loop_sites[-1], f"solving more than {_MAX_GROUPS} groups would take more code than sampling them"
            )
        if count and self._long_loop and not self._rolling:
            self._made_in[self._long_loop] += 1

    def can_unroll(self) -> bool:
        """A long loop that keeps making such variables would only outgrow the budget."""
        return self.loop_sites[-1] is not self._long_loop or self._made_in[self.loop_sites[-1]] <= _MAX_TRIED_VARIABLES

    def is_time_to_roll(self, iterations: int, cost: int) -> bool:
        return not self.can_unroll() or super().is_time_to_roll(iterations, cost)

    def loop(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        outer = self._long_loop
        if iteration_count(env) > _MAX_UNROLLED_ITERATIONS:
            self._long_loop = outer or env[CALLER]
        try:
            return (yield from super().loop(node, env, values))
        finally:
            self._long_loop = outer

    def draw(self, dist: Dist) -> Value:
        self._use(dist)
        if dist.family is normal and dist not in self.constructions:
            dist = Dist(normal, (expanded(dist.args[0]), dist.args[1]))
        family, is_valid = dist.family, dist not in self.constructions
        result = self.leave_call("sample", [dist], family.kind, is_needed=not is_valid)
        result.is_random, result.bounds, result.op.dist = True, extent(dist), dist
        if family.kind is Kind.ANY and (shape := shape_of_draw(dist)) is not None:
            return self._unpacked(result, shape)
        return result

    def _unpacked(self, whole: Result, shape: Value) -> Value:
        if isinstance(shape, Kind):
            return whole
        parts = [
            self.leave_call("nth", [whole, at, None], each if isinstance(each, Kind) else Kind.ANY, is_needed=False)
            for at, each in enumerate(shape)
        ]
        self._wholes[tuple(map(id, parts))] = whole
        return vector(map(self._unpacked, parts, shape))

    def repacked(self, value: Value) -> Value:
        """The value with each drawn vector in the place of its entries, where they are all there."""

        def repack(items: Seq) -> Value:
            if not _is_symbolic(items):
                return items
            parts = [self.repacked(part) for part in items]
            whole = self._wholes.get(tuple(map(id, parts))) if items.is_vector else None
            return whole if whole is not None else items if parts == list(items) else shapes.with_parts(items, parts)

        return shapes.map_leaves(value, repack, Seq) if self._wholes else value

    def effect(self, build: Build, values: Sequence[Value], kind: Kind = Kind.ANY, *, is_needed: bool = True) -> Result:
        return super().effect(build, [self.repacked(value) for value in values], kind, is_needed=is_needed)

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        user, self.site = self.site, variable.site or self.site
        value = super().draw_variable(variable, dist)
        self.repacked(value).name = variable.name
        self.site = user
        return value

    def sd_of(self, distribution: Gaussian) -> Num:
        if distribution.sd is not None or isinstance(distribution.variance, Varying):
            return super().sd_of(distribution)
        sd = math.sqrt(distribution.variance)
        self.roots[sd] = distribution.variance
        return sd

    def variance_of(self, sd: Num) -> Num:
        if (inner := made_by(ops.sqrt, sd)) and not sd.is_random:
            return ops.to_float(inner[0])
        variance = super().variance_of(sd) if sd.is_random else sd * sd
        variance.name = variance.name or Hint(f"{sd.name or 'sd'}-squared")
        return variance

    # A draw is put off for as long as only constants enter the graph.

    def force(self, number: Delayed) -> Num:
        self._has_forced = True
        may_wait = self.is_certain and self._defers
        if number.is_drawn or not may_wait or getattr(number, "index", None) is not None:
            return self.value_of(number)
        term = Deferred(self.root, Kind.FLOAT, bounds=_extent_of_delayed(number))
        term.is_random = True
        wait = Wait(number, term, self.site)
        self.emit(wait)
        self.state = self.state.assoc(_WAITING, (self.state.get(_WAITING) or vector(())).append(wait))
        return term

    def value_of(self, number: Delayed) -> Num:
        self.settle_pending()
        return super().value_of(number)

    def admit(self, *numbers: Value) -> None:
        if self._state.get(_WAITING) and _is_symbolic(seq(numbers)):
            self.settle_pending()

    def settle_pending(self) -> None:
        waiting, site, statements = self._state.get(_WAITING), self.site, self.root.statements
        if waiting:
            self.state = self.state.assoc(_WAITING, None)
        for wait in waiting or ():
            self.site, self.root.statements = wait.site, []
            wait.term.args = (self.value_of(wait.number),)
            wait.statements = self.root.statements
        self.site, self.root.statements = site, statements

    # Weights.

    def observe(self, dist: Dist, value: Value) -> None:
        if is_opaque(value) and dist.family is normal and isinstance(dist.params[0], Affine):
            value = real(value)
        absorbed = self.ledger.absorbed
        super().observe(dist, value)
        if self.ledger.absorbed > absorbed:
            self._solve_with(dist)

    def as_datum(self, dist: Dist, value: Value) -> Value:
        is_coin = is_opaque(value) and dist.family is flip
        return self.leave_call("true?", [value], Kind.BOOL, is_needed=False) if is_coin else value

    def plain_observe(self, dist: Dist, value: Value) -> None:
        self._use(dist)
        if not _is_symbolic(seq([dist, value])) and self.is_certain:
            self.weigh(dist.log_density(value))
        else:
            self.leave_call("observe", [dist, value])

    def log_density(self, dist: Dist, value: Value) -> Num:
        if not _is_symbolic(seq([dist, value])) and not _is_delayed(seq([dist, value])):
            return dist.log_density(value)
        return self.leave_call("observe*", [dist, value], Kind.FLOAT, is_needed=dist in self.constructions)

    def weigh(self, log_weight: Num) -> None:
        if isinstance(log_weight, Varying) or not self.is_certain:
            self.leave_call("factor", [log_weight])
            return
        ops.require(log_weight < math.inf, bad_weight, log_weight)
        if log_weight == -math.inf:
            raise self.impossible()
        self.state = self.state.assoc(_EVIDENCE, self.log_evidence + log_weight)


def _without_variables(number: Delayed) -> Num:
    if isinstance(number, Affine):
        return number.offset
    assert isinstance(number, Power)
    first = number.variable.distribution.value.at(0) if number.index is not None else None
    return float(number.index % (first.size + 1) == 0) if number.index and isinstance(first, Seq) else number.scale


def _extent_of_delayed(number: Delayed) -> tuple[float, float] | None:
    if _is_symbolic(number):
        return None
    if not isinstance(number, Power):
        return -LARGEST, LARGEST
    if number.is_bare:
        return extent(number.variable.distribution.dist)
    least = SMALLEST if number.variable.distribution.dist.point[0] is False else 0.0
    return (least, math.inf) if number.scale > 0 else None
