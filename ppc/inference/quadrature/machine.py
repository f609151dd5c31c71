"""Runs a program at given points: the batch interpreter, with each draw read from a coordinate."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value, seq, vector
from ppc.inference.quadrature import charts
from ppc.inference.quadrature.lookout import Lookout
from ppc.runtime import ops
from ppc.runtime.batch import Batch
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.delayed.graph import Variable
from ppc.runtime.delayed.reporting import marginal_of, outcome
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import beta
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.distributions.multivariate import dirichlet
from ppc.runtime.evaluator import Context, Env, NoLiveParticles, PastLimit
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Complaint, Kind, Num, Op, Unknown, Varying
from ppc.runtime.population import Array, Column, Population
from ppc.runtime.results.mixtures import has_closed_form
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive

MAX_DIMENSIONS, MAX_CASES = 3, 256
_WORK_PER_STEP, _WORK_PER_COLUMN, _WORK_PER_ENTRY = 10_000, 5_000, 1.5  # nominal nanoseconds


@dataclass
class Space:
    """What runs have shown of the space to integrate over. It only grows."""

    may_delay: bool  # if not, every draw is integrated over, also one that is only returned
    dimensions: int = 1
    choices: list[int] = field(default_factory=list)  # the most outcomes of a run's first finite draw, second, ...
    used: set[ir.Node] = field(default_factory=set)  # sites whose draws are more than reported
    undelayed: set[ir.Node] = field(default_factory=set)

    def delays(self, site: ir.Node) -> bool:
        return self.may_delay and site not in self.undelayed

    @property
    def cases(self) -> int:
        return math.prod(self.choices)

    @property
    def version(self) -> object:
        return self.dimensions, tuple(self.choices), len(self.used), len(self.undelayed)


class _Probed(Column):
    __slots__ = ()
    batch: "Machine"

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        if self.batch.is_watched:
            self.batch.lookout.see(op, args, self.batch.place)
        return super().apply(op, args)

    def require(self, complaint: Complaint, values: Sequence[Num]) -> None:
        holds = self.over(self.batch.place)
        if not holds.all():
            self.batch.reject(holds)


class Undrawn(_Probed):
    """A draw that nothing has looked at. If it stays so, its distribution is reported, and costs no dimension."""

    __slots__ = ("dist", "site")

    def __init__(self, machine: "Machine", dist: Dist, site: ir.Node) -> None:
        self.batch, self.population, self.kind, self.name = machine, machine.place, dist.family.kind, None
        self.dist, self.site = dist, site

    def __getattr__(self, name: str) -> Array:
        if name != "data":
            raise AttributeError(name)
        self.data = self.batch.draw_late(self)
        return self.data


class Machine(Batch):
    """A run's nth continuous draw is at its nth coordinate, and its finite draws are the digits of its case.

    A run that makes the `space` grow goes on, to find more, but its weights mean nothing.
    """

    column_type = _Probed

    def __init__(
        self, context: Context, space: Space, points: Array, cases: Array, lookout: Lookout, max_work: float
    ) -> None:
        size = len(cases)
        super().__init__(context, Layout(size), np.random.default_rng(0), space.delays)
        self.space, self.points, self.lookout, self.max_work = space, points, lookout, max_work
        self.log_priors = np.zeros(size)
        self.is_faulty = np.zeros(size, bool)
        self.is_watched = True
        self._digits = cases.copy()  # those that are still to be read
        self._axes, self._choices = np.zeros(size, np.intp), np.zeros(size, np.intp)  # how many each run has read
        self._has_parted = False

    @property
    def overhead(self) -> float:
        return self.steps * _WORK_PER_STEP + self.operations * _WORK_PER_COLUMN + self.lookout.overhead

    @property
    def work(self) -> float:
        return self.overhead + (self.entries + self.lookout.entries) * _WORK_PER_ENTRY

    @property
    def has_drawn(self) -> Array:
        """Which runs have read a coordinate or a digit."""
        return self._axes + self._choices > 0

    def finish(self, body: ir.Node, inputs: Env) -> Value:
        """The outcome, with a `Marginal` for each delayed number, or None if no point has weight."""
        try:
            value = self.run(outcome(self, self.execute(body, inputs), self._reported))
        except NoLiveParticles:
            value = None
        except Error as error:
            value = None
            self.fail(error)
        for axis, coordinates in enumerate(self.points):
            unused = self._axes <= axis
            self.log_priors[unused] += charts.log_of_unused(coordinates[unused])
        self.log_priors[self._digits > 0] = -math.inf  # another case is the same run
        return value

    def _reported(self, number: Delayed) -> Value:
        try:
            return marginal_of(self, number)
        except Unknown:
            return self.value_of(number)

    def count_step(self) -> None:
        super().count_step()
        self._check_work()

    def column(self, data: Array, kind: Kind, population: Population | None = None) -> Num:
        if not self.operations % 256:
            self._check_work()
        return super().column(data, kind, population)

    def _check_work(self) -> None:
        if self.work > self.max_work:
            raise Unsupported("the program is too long to run at enough points")

    @contextmanager
    def _unwatched(self, is_harmless: bool = True) -> Iterator[None]:
        was_watched = self.is_watched
        self.is_watched &= not is_harmless
        try:
            yield
        finally:
            self.is_watched = was_watched

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        with self._unwatched(primitive.is_smooth or isinstance(primitive.run, Family)):  # which checks parameters
            return super().primitive(primitive, args)

    def log_density(self, dist: Dist, value: Value) -> Num:
        """Inside a fixed support, a density's tests only choose between formulas for one smooth function."""
        dist, value = self.settled(seq([dist, value]))
        support = None if dist.family.limits else dist.family.support
        if support and isinstance(value, Column) and value.kind is Kind.FLOAT:
            support.contains(value)  # for the lookout to see its edges
        with self._unwatched(support is not None):
            return dist.log_density(value)

    def plain_observe(self, dist: Dist, value: Value) -> None:
        self.weigh(self.log_density(dist, value))

    # Faults.

    def spoil(self, points: Array) -> None:
        self.is_faulty[points], self.log_weights[points] = True, -math.inf

    def reject(self, kept: Array) -> None:
        self.spoil(self.place.ids[~kept])
        if not kept.any():
            raise NoLiveParticles
        self.place = self.place.subset(kept.nonzero()[0])

    def fail(self, error: Error) -> None:
        if isinstance(error, PastLimit):
            raise Unsupported("the program may not end")
        self.spoil(self.place.ids)

    # Draws.

    def cases(self, selector: Varying) -> Iterable[tuple[Value, Population]]:
        found = list(super().cases(selector))
        self._has_parted |= len(found) > 1
        return found

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        if self._has_parted:  # when it is drawn, and so its coordinate, might depend on the other points of the batch
            if not variable.site or variable.site in self.space.undelayed:
                raise Unsupported("its branches draw different variables")
            self.space.undelayed.add(variable.site)
        return self._read(dist)

    def draw(self, dist: Dist) -> Value:
        family = dist.family
        is_reportable = has_closed_form(dist) or (family.kind is not Kind.ANY and as_finite(dist))
        if family.kind is Kind.INT and not is_reportable:  # it must take a digit also where a batch's bounds agree
            self.space.used.add(self.site)
        if is_reportable and self.space.may_delay and self.site not in self.space.used:
            return Undrawn(self, dist, self.site)
        return self._read(dist)

    def draw_late(self, undrawn: Undrawn) -> Array:
        self.space.used.add(undrawn.site)
        here, self.place = self.place, undrawn.population
        try:
            value = self._read(undrawn.dist)
        finally:
            self.place = here
        return entries(value, undrawn.population)

    def _read(self, dist: Dist) -> Value:
        with self._unwatched():
            if dist.family is dirichlet:
                return self._broken_stick(dist.params[0])
            return self._coordinate(dist) if charts.is_continuous(dist) else self._digit(dist)

    def _broken_stick(self, sizes: Sequence[Num]) -> Value:
        shares, rest = [], 1.0
        for at, size in enumerate(sizes[:-1]):
            shares.append(rest * (share := self._coordinate(Dist(beta, (size, sum(sizes[at + 1 :]))))))
            rest = rest * (1 - share)
        return vector([*shares, rest])

    def _coordinate(self, dist: Dist) -> Num:
        ids = self.place.ids
        axes = self._axes[ids]
        self.space.dimensions = max(self.space.dimensions, int(axes.max()) + 1)
        if self.space.dimensions > MAX_DIMENSIONS:
            raise Unsupported(f"it has more than {MAX_DIMENSIONS} continuous dimensions")
        self._axes[ids] += 1
        value, log_density = charts.place(dist, self.column(self.points[axes % len(self.points), ids], Kind.FLOAT))
        ops.require(log_density < math.inf, Error)
        self.log_priors[self.place.ids] += entries(log_density, self.place)
        return value

    def _digit(self, dist: Dist) -> Value:
        finite = as_finite(dist, self._extent)
        if finite is None:
            raise Unsupported(f"it uses a draw from {dist.description}")
        ids, choices, count = self.place.ids, self.space.choices, len(finite.outcomes)
        depths = self._choices[ids]
        for depth in range(depths.min(), depths.max() + 1):
            choices[depth : depth + 1] = [max([count, *choices[depth : depth + 1]])]
        if self.space.cases > MAX_CASES:
            raise Unsupported(f"its finite draws have more than {MAX_CASES} combinations")
        self._choices[ids] += 1
        self._digits[ids], digits = np.divmod(self._digits[ids], np.array(choices)[depths])
        # The first outcome depends on the batch, so a digit stands for the outcome that has it as its remainder.
        digits = (digits - finite.outcomes[0]) % np.array(choices)[depths]
        kind = ops.kind_of(finite.outcomes[0])
        drawn = self.column(np.array(finite.outcomes, bool if kind is Kind.BOOL else float)[digits % count], kind)
        log_chances = np.where(digits < count, entries(finite.dist.log_density(drawn), self.place), -math.inf)
        self.log_priors[ids] += log_chances
        self.weigh(self.column(np.where(log_chances > -math.inf, 0.0, -math.inf), Kind.FLOAT))
        return finite.value(drawn)

    def _extent(self, number: Varying) -> tuple[float, float]:
        data = entries(number, self.place)
        return float(data.min()), float(data.max())


def entries(number: Num, place: Population) -> Array:
    if isinstance(number, Column):
        return number.over(place)
    return np.full(place.size, number, bool if type(number) is bool else float)
