"""Traces a query as a function of coordinates whose distribution, before any weight, is standard normal.

A draw is `centre + spread * coordinate`, through its bijector, and a weight makes up the difference from its prior. The
host can also rescale a coordinate whose prior is random, and the kernel then adds the change in its first density.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ppc.compiler.native.folding import Folding
from ppc.compiler.tracing.liveness import Liveness, statements_in
from ppc.compiler.tracing.terms import (
    Add,
    Coordinate,
    FixedCoordinate,
    LoopCarried,
    Read,
    Statement,
    Store,
    Term,
    Weigh,
)
from ppc.grammar import ir
from ppc.grammar.values import Value
from ppc.inference.hmc.bijectors import bijector_of
from ppc.inference.hmc.rescaling import standard_of
from ppc.runtime import ops
from ppc.runtime.delayed.graph import Variable
from ppc.runtime.delayed.machine import Delays
from ppc.runtime.delayed.reporting import outcome
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import LEAST_SHAPE, gamma, normal
from ppc.runtime.distributions.multivariate import dirichlet, multivariate_t, mvn, wishart
from ppc.runtime.distributions.special import HALF_LOG_TAU
from ppc.runtime.evaluator import CALLER, Context, Piece, Steps
from ppc.runtime.ops import Kind, Num
from ppc.runtime.values import Cell

# The rows of a point. Each coordinate has three: its value, and the two numbers of its rescaling. In the gradient, the
# first row holds the change that rescaling makes in the first density, and each coordinate's second what is reported.
INVERSE_POWER, REPORT, FIRST_COORDINATE = 0, 1, 2
VALUE, PRECISION, POTENTIAL, ROWS_OF_A_COORDINATE = range(4)
ROLES, CENTRES, SPREADS = range(3)  # what can be reported
_ROWS_USED = Cell()
_MAX_STEPS_BACK = 100


def rows_of(part: int) -> slice:
    """Those that hold this part of each coordinate."""
    return slice(FIRST_COORDINATE + part, None, ROWS_OF_A_COORDINATE)


class Role(NamedTuple):
    site: ir.Node | None
    is_centrable: bool
    is_chained: bool  # its centre is made from the site's previous draw


@dataclass(eq=False)
class _Prior(Weigh):
    coordinate: Term


class Unconstrained(Folding):
    """The draws at `unweighed` sites are left to noise, as are discrete ones and those that only report."""

    def __init__(self, context: Context, delays: Delays, max_unrolled: int, unweighed: frozenset[ir.Node]) -> None:
        super().__init__(context, delays, max_unrolled)
        self.unweighed = unweighed
        self.roles: dict[Role, int] = {}  # of the coordinates, numbered from 1
        self.least_rows = FIRST_COORDINATE
        self.state = self.state.assoc(_ROWS_USED, FIRST_COORDINATE)
        self.rows: Num = FIRST_COORDINATE
        self._coordinates: dict[int, ir.Node] = {}
        self._drawing: ir.Node | None = None
        self._is_reporting = False
        self._inverse_power, self._report = Coordinate.at(self.root, INVERSE_POWER), Coordinate.at(self.root, REPORT)

    def whole_query(self, body: ir.Node) -> Steps:
        result = yield self.evaluate(body, {CALLER: None})
        self.rows, self._is_reporting = self.state.get(_ROWS_USED), True
        return self.reportable((yield outcome(self, result)))

    def pause(self, fork: Num = None) -> None:
        pass

    def join(self, home: tuple[Term, ...], pieces: Sequence[Piece[tuple[Term, ...]]], is_whole: bool) -> Value:
        """Arms share coordinates, and those that an arm does not use keep their first distribution."""
        used = [piece.state.get(_ROWS_USED) for piece in pieces]
        if any(each != used[0] for each in used):
            most = used[0]
            for each in used[1:]:
                most = most if each == most else ops.maximum(most, each)
            pieces = [piece._replace(state=piece.state.assoc(_ROWS_USED, most)) for piece in pieces]
        return super().join(home, pieces, is_whole)

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        self._drawing = variable.site
        try:
            return self.draw(dist)
        finally:
            self._drawing = None

    def draw(self, dist: Dist) -> Value:
        site = self._drawing or self.site
        if self._is_reporting or site in self.unweighed:
            return super().draw(dist)
        if dist.family in (mvn, multivariate_t, dirichlet, wishart):
            return dist.draw(_Parts(self, site))  # type: ignore[arg-type]
        if dist.kind is not Kind.FLOAT:
            return super().draw(dist)
        is_point, point = dist.point
        if (
            is_point is not False
        ):  # no bijector reaches the point, so the coordinate then follows a distribution that nothing uses
            dist = Dist(dist.family, [ops.where(is_point, 1.0, each) for each in dist.params])
        return ops.where(is_point, point, self.constrained_draw(dist, site)[0])

    def constrained_draw(self, dist: Dist, site: ir.Node) -> tuple[Num, Num]:
        """The value of a draw, and the real number that it is made from."""
        centre, spread, value_of = bijector_of(dist)
        row = self.state.get(_ROWS_USED)
        self.state = self.state.assoc(_ROWS_USED, row + ROWS_OF_A_COORDINATE)
        self.least_rows = max(self.least_rows, row + ROWS_OF_A_COORDINATE if type(row) is int else 0)
        coordinate = Coordinate.at(self.root, row)
        coordinate.is_random, self._coordinates[coordinate.number] = True, site
        is_centrable = any(getattr(each, "is_random", False) for each in (centre, spread))
        is_centrable = is_centrable and not any(each.is_random for each in (*self.facts, *self.place))
        role = Role(site, is_centrable, is_centrable and self._follows(centre, site))
        reported, standard = float(self.roles.setdefault(role, len(self.roles) + 1)), coordinate
        if is_centrable:
            standard = self._rescaled(coordinate, row, centre, spread, site)
            reported = ops.where(self._report < CENTRES, reported, ops.where(self._report < SPREADS, centre, spread))
        self.emit(Add(self.guard, None, row + PRECISION, reported))
        unconstrained = centre + spread * standard
        value, log_jacobian = value_of(unconstrained)
        if dist.family is not normal:
            excess = log_jacobian + ops.log(spread) + (0.5 * (standard * standard) + HALF_LOG_TAU)
            self.emit(_Prior(self.guard, dist.family.log_density(value, *dist.params) + excess, site, coordinate))
        return value, unconstrained

    def _rescaled(self, coordinate: Term, row: Num, centre: Num, spread: Num, site: ir.Node) -> Num:
        precision, potential = (FixedCoordinate.at(self.root, row + each) for each in (PRECISION, POTENTIAL))
        information = 1 + precision * (spread * spread)
        standard = standard_of(coordinate, centre, spread, precision, potential, 1 / ops.sqrt(information))
        change = 0.5 * (coordinate * coordinate - standard * standard - ops.log(information))
        self.emit(_Prior(self.guard, self._inverse_power * change, site, coordinate))
        return standard

    def _follows(self, number: Num, site: ir.Node) -> bool:
        """Whether the number comes, by a short way, from an earlier draw of the site or from a loop's state."""
        waiting = [number]
        for term in islice(waiting, _MAX_STEPS_BACK):
            if isinstance(term, Term) and term.is_random:
                if isinstance(term, LoopCarried) or self._coordinates.get(term.number) is site:
                    return True
                waiting += term.args
        return False

    def is_sequential(self, live: Iterable[Term]) -> bool:
        """Whether a particle filter could gain by resampling on the way. It cannot among many separate groups."""
        kinds = [(scope, type(each)) for scope, each in statements_in(self.root) if type(each) in (Weigh, Add)]
        weighing = {loop for scope, kind in kinds if kind is Weigh for loop in scope.outward() if loop.parent}
        if drawing := {loop for scope, kind in kinds if kind is Add for loop in scope.outward()} & weighing:
            carried = (term.op if isinstance(term, Read) else term for term in live if term.is_random)
            return any(isinstance(each, LoopCarried) and each.scope in drawing for each in carried)
        weights = [at for at, (_, kind) in enumerate(kinds) if kind is Weigh]
        return bool(weights) and any(kind is Add for _, kind in kinds[weights[0] : weights[-1]])

    def idle_sites(self) -> frozenset[ir.Node]:
        """Those whose draws no weight depends on."""
        priors = [each for _, each in statements_in(self.root) if isinstance(each, _Prior)]
        needed: set[Weigh] = set()

        def counts(each: Statement) -> bool:
            return each in needed if isinstance(each, _Prior) else isinstance(each, Store | Weigh)

        while True:
            live = Liveness(self.root, (), (), counts).terms
            found = {site for number, site in self._coordinates.items() if number in live}
            if not (more := {each for each in priors if each.site in found} - needed):
                return frozenset(set(self._coordinates.values()) - found)
            needed |= more


@dataclass
class _Parts:
    """The standard draws from which a vector or a matrix is made."""

    machine: Unconstrained
    site: ir.Node

    def normal(self) -> Num:
        return self.machine.constrained_draw(Dist(normal, (0.0, 1.0)), self.site)[0]

    def log_gamma(self, shape: Num) -> Num:
        is_zero = shape <= LEAST_SHAPE
        drawn = self.machine.constrained_draw(Dist(gamma, (ops.where(is_zero, 1.0, shape), 1.0)), self.site)[1]
        return ops.where(is_zero, -1 / LEAST_SHAPE, drawn)
