"""An evaluator whose `sample` and `observe` work on the graph. Running and compiling both build on it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, identity, vector
from ppc.runtime import linear, ops, shapes
from ppc.runtime.coercion import floating, is_number, listed, real
from ppc.runtime.delayed.expressions import Affine, Delayed, Power, raised
from ppc.runtime.delayed.gaussian import LEAST_DIVISOR, Gaussians, largest_part
from ppc.runtime.delayed.graph import Conjugate, Gaussian, Variable
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.delayed.priors import PRIORS, as_prior
from ppc.runtime.delayed.rules import RULES_BY_LIKELIHOOD, Rule
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import gamma, normal
from ppc.runtime.distributions.discrete import categorical, flip
from ppc.runtime.distributions.multivariate import (
    dirichlet,
    entries,
    from_standard,
    mvn,
    no_density,
    normal_chain,
    wishart,
)
from ppc.runtime.domains import Covariance, Interval
from ppc.runtime.evaluator import Context, Evaluator, Place
from ppc.runtime.library.matrices import as_matrix, rows_of
from ppc.runtime.ops import Num, Unknown, Varying
from ppc.runtime.values import Cell, Choice, State, describe, is_data

Delays = Callable[[ir.Node], bool]  # whether the `sample` at a site may be delayed

GRAPH = Cell()
GAUSSIAN_RULE = "normal-normal"
_LARGEST_SD = 1e150  # so that its square, and that of its inverse, are numbers
MODERATE_SD = Interval("", 1 / _LARGEST_SD, _LARGEST_SD)
_MAX_VARIABLES_DRAWN_SINGLY = 8
_MAX_SDS_OF_OFFSET = 1e4
_MAX_GROWTH = 1e8  # of a mean's slopes; each power of ten may cost a digit


def never(site: ir.Node) -> bool:
    return False


def always(site: ir.Node) -> bool:
    return True


class _Match(NamedTuple):
    rule: Rule
    variable: Variable
    rest: Sequence[Value]  # the scale, then the likelihood's other parameters


class Delaying(Evaluator[Place]):
    def __init__(self, context: Context, place: Place, delays: Delays) -> None:
        self.graph = Gaussians(self)
        self.delays = delays
        self.has_delayed = False
        self.ledger = Ledger()
        self._observed: tuple[ir.Node | None, Value, Value] = (None, None, None)
        self._inverted: tuple[Value, Value] = (None, None)  # the latest matrix whose inverse was needed
        super().__init__(context, place)

    @property
    def state(self) -> State:
        """It includes the graph's version, so a branch or a trace that restores one restores both."""
        if self.delays is not never and self._state.get(GRAPH) is not self.graph.version:
            self._state: State = self._state.assoc(GRAPH, self.graph.version)
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state
        if version := state.get(GRAPH):
            self.graph.check_out(version)

    # For subclasses to add to.

    def plain_observe(self, dist: Dist, value: Value) -> None:
        self.weigh(dist.log_density(value))

    def admit(self, *numbers: Value) -> None:
        """These are about to become part of a distribution."""

    def note(self, rule: str, variables: Sequence[Variable], is_observation: bool) -> None:
        """A rule has joined the code that is running to these variables."""
        self.ledger.absorbed += is_observation
        for variable in variables:
            if variable.site:
                self.ledger.links[variable.site, self.site] = None
                self.ledger.observed.update([variable.site] * (is_observation or rule != GAUSSIAN_RULE))
                self.ledger.rules[variable.site].add(rule)
                self.ledger.rules[self.site].add(rule)

    def is_moderate(self, sd: Num) -> bool:
        if not isinstance(sd, Varying):
            return bool(MODERATE_SD.contains(sd))
        return sd.is_surely_between(MODERATE_SD.low, MODERATE_SD.high)

    def variance_of(self, sd: Num) -> Num:
        if not self.is_moderate(sd):
            sd = ops.clamp(sd, MODERATE_SD.low, MODERATE_SD.high)
        return sd * sd

    def as_datum(self, dist: Dist, value: Value) -> Value:
        """The value, in a form that a rule can count."""
        return value

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        return self.draw(dist)

    # Drawing.

    def force(self, number: Delayed) -> Num:
        return self.value_of(number)

    def settled(self, value: Value) -> Value:
        return shapes.map_leaves(value, self.force, Delayed) if self.has_delayed else value

    def value_of(self, number: Delayed) -> Num:
        if isinstance(number, Power):
            value = self.draw_conjugate(number.variable)
            if number.index is None:
                return linear.times(number.scale, raised(value, number.exponent))
            return self._entry(value, number.index, number.exponent)
        assert isinstance(number, Affine)
        distribution = self.graph.resolved(number.as_distribution())
        # A long sum is drawn as one. But a loop may need many sums of the same variables, and each would tie them all.
        if not self.loops and sum(not each.is_mixture for each in distribution.slopes) > _MAX_VARIABLES_DRAWN_SINGLY:
            alias = self.aliased(Affine(self, 0.0, distribution.slopes))
            distribution = self.graph.resolved(Affine(self, distribution.offset, alias.slopes).as_distribution())
        self.check_sound(distribution)
        for variable in distribution.slopes:
            self._draw_gaussian(variable)
        return ops.to_float(self.graph.resolved(distribution).offset)

    def aliased(self, number: Affine) -> Affine:
        """The alias takes the offset too, unless that would drown its noise.

        Otherwise a walk that explodes would be the difference of a huge offset and a huge alias.
        """
        size = 1.0 if isinstance(number.offset, Varying) else abs(number.offset)
        takes_offset = size <= _MAX_SDS_OF_OFFSET * largest_part(self.graph.resolved(number.as_distribution()))
        taken = number if takes_offset else Affine(self, 0.0, number.slopes)
        self.admit(taken)
        alias = Variable(number.variables[-1].site, is_parent=True)
        if not self.graph.substitute(taken.as_distribution(), alias):
            return number
        if takes_offset:
            return Affine(self, 0.0, {alias: 1.0})
        return Affine(self, number.offset, {alias: 1.0}, growth=number.growth)

    def is_divisor(self, slope: Varying) -> bool:
        """Rounding error is tiny in every particle, and a drawn scale only in some."""
        size = abs(slope)
        return self.is_moderate(size) and isinstance(size, Varying) and not size.is_surely_between(0, LEAST_DIVISOR)

    def make_safe(self, parent: Variable, slope: Num, noise: Num) -> bool:
        """A parent that is drawn has no arcs left to reverse. Its ancestors go first, which reverses none either."""
        is_unsafe = ops.eq(noise, 0) & (abs(slope) > 0) & (abs(slope) < LEAST_DIVISOR)
        if not linear.is_surely_zero(is_unsafe):
            for variable in self.graph.ancestry([parent]):
                self._draw_gaussian(variable)
        return True

    def rate_of(self, factor: Num) -> float:
        """One that is sampled counts as zero: the few particles that explode must not cost the others their delay."""
        return 0.0 if isinstance(factor, Varying) else abs(factor)

    def has_exploded(self, mean: Affine) -> bool:
        """Whether it must be drawn, since earlier data may have made it the difference of huge terms."""
        return mean.growth > _MAX_GROWTH and any(variable.is_parent for variable in mean.slopes)

    def check_sound(self, distribution: Gaussian) -> None:
        assert not distribution.is_doubtful

    def _draw_gaussian(self, variable: Variable) -> None:
        self.graph.expose({variable})
        distribution = self.graph.unscaled(variable.distribution)
        self.check_sound(distribution)
        if distribution.is_known:
            return
        self.ledger.drawn.setdefault(variable.site or self.site, self.site)
        if distribution.is_proper:
            value = self.draw_variable(variable, Dist(normal, (distribution.offset, self.sd_of(distribution))))
        else:
            value = distribution.offset + ops.sqrt(distribution.variance) * self.draw_variable(
                Variable(variable.site), Dist(normal, (0, 1))
            )
        self.graph.assign(variable, Gaussian(value, {}, 0.0))

    def sd_of(self, distribution: Gaussian) -> Num:
        return ops.sqrt(distribution.variance) if distribution.sd is None else distribution.sd

    def draw_conjugate(self, variable: Variable) -> Value:
        dist, value, is_drawn = variable.distribution
        if is_drawn is not True:
            self.ledger.drawn.setdefault(variable.site or self.site, self.site)
            first, written = variable.written or (None, dist)
            fresh = self.draw_variable(variable, written if dist is first else dist)
            value = fresh if is_drawn is False else _where_each(is_drawn, value, fresh)
            self.graph.assign(variable, Conjugate(dist, value, True))
        return value

    def _entry(self, value: Seq, index: int, exponent: float) -> Num:
        if not isinstance(value.at(0), Seq):
            return value.at(index)
        if exponent < 0:
            if self._inverted[0] is not value:
                self._inverted = (value, as_matrix(linear.solve(rows_of(value), linear.identity(value.size))[0]))
            value = self._inverted[1]
        return value.at(index // value.size).at(index % value.size)

    # Sampling and observing.

    def sample(self, dist: Dist) -> Value:
        is_wanted = self.delays(self.site)
        if not is_wanted and not self.has_delayed:
            return self.draw(dist)
        dist = self._current(dist)
        if (dist.family is not normal or not is_wanted) and (match := self._match(dist)):
            return self._conjugate_step(match, dist, None)
        if dist.family is mvn:
            return self._sample_vector(dist, is_wanted)
        if dist.family is normal and (distribution := self._gaussian(dist)):
            self.has_delayed = True
            value = Affine(self, 0.0, {self.graph.assign(Variable(self.site), distribution): 1.0})
            self.ledger.delayed[self.site] = normal.name
            self.note(GAUSSIAN_RULE, list(distribution.slopes), False)
            self.graph.expose(distribution.slopes)
            return value if is_wanted else self.value_of(value)
        dist = self.settled(dist)
        prior = as_prior(dist) if is_wanted else None
        return self._delay(dist, *prior) if prior else self.draw(dist)

    def impossible(self) -> Error:
        """What to say if no run survives the code that is running now."""
        site, dist, value = self._observed
        cause = "the evidence has probability zero wherever it was met"
        if site is self.site and value is False and dist.family is flip and dist.params == [1]:
            cause = "the condition does not hold"
        elif site is self.site and is_data(value):
            cause = f"{dist.description} here cannot give {describe(value)}"
            cause += "; for 1 and 0, use bernoulli" if dist.family is flip and is_number(value) else ""
        return Error(f"no run survives this: {cause}")

    def observe(self, dist: Dist, value: Value) -> None:
        if self._observed[0] is not self.site or self._observed[2] is not value:
            self._observed = (self.site, dist, value)
        if self.has_delayed:
            value = self.settled(value)
            if any(isinstance(part, Delayed) for part in shapes.contents(dist)):
                self.admit(value)
            dist = self._current(dist)
            if dist.family is mvn and not self._match(dist):
                return self._observe_vector(dist, value)
            is_linear = dist.family is normal and isinstance(dist.params[0], Affine) and self.is_finite_number(value)
            if is_linear and (distribution := self._gaussian(dist)) and distribution.slopes:
                return self.observe_gaussian(distribution, real(value))
            if match := self._match(dist):
                self._conjugate_step(match, dist, value)
                return
        self.plain_observe(self.settled(dist), value)

    def is_possible(self, dist: Dist, value: Value) -> Num:
        return self.log_density(dist, value) > -math.inf

    def is_finite_number(self, value: Value) -> bool:
        return is_number(value) and (isinstance(x := real(value), Varying) or math.isfinite(x))

    def observe_gaussian(self, distribution: Gaussian, value: Num) -> None:
        self.note(GAUSSIAN_RULE, list(distribution.slopes), True)
        distribution = self.graph.resolved(self.graph.condition(distribution, value))
        sd = (
            Power(self, distribution.precision, ops.sqrt(distribution.variance), -0.5)
            if distribution.precision
            else self.sd_of(distribution)
        )
        self.observe(Dist(normal, (distribution.offset, sd)), value)

    def _observe_vector(self, dist: Dist, value: Value) -> None:
        mean, covariance = self._with_known_spread(dist).params
        numbers = entries(value, len(mean))
        if covariance.is_definite is False:
            raise no_density()

        def observe_entry(at: int, entry: Dist) -> Num:
            self.observe(entry, numbers[at])
            return numbers[at]

        normal_chain(observe_entry, mean, covariance)

    def _sample_vector(self, dist: Dist, is_wanted: bool) -> Seq:
        mean, covariance = self._with_known_spread(dist).params
        if is_wanted and len(mean) > _MAX_VARIABLES_DRAWN_SINGLY and linear.is_constant([mean, *covariance.rows]):
            return self._mixed_from_standard(mean, covariance)
        variances = [row[at] for at, row in enumerate(covariance.rows)]
        if any(map(linear.is_surely_zero, [covariance.is_definite, *variances])):  # each link of a chain needs noise
            return from_standard([self.sample(Dist(normal, (0, 1))) for _ in mean], mean, covariance)
        return vector(normal_chain(lambda _, each: self.sample(each), mean, covariance))

    def _mixed_from_standard(self, mean: linear.Vector, covariance: Covariance) -> Seq:
        """A large normal vector of constant parameters, as sums of independent variables. A chain would lose digits."""
        self.has_delayed, self.ledger.delayed[self.site] = True, mvn.name
        standard = [self.graph.assign(Variable(self.site, is_mixture=True), Gaussian(0.0, {}, 1.0, True)) for _ in mean]
        loads = [{each: load for each, load in zip(standard, row, strict=False) if load} for row in covariance.lower]
        return vector(Affine(self, centre, slopes) for centre, slopes in zip(mean, loads, strict=True))

    def _with_known_spread(self, dist: Dist) -> Dist:
        """A covariance can stay undrawn if it is a multiple of one variable."""
        given = [entry for row in dist.params[1].rows for entry in row if not linear.is_zero(entry)]
        forms = {entry.shape() if isinstance(entry, Power) and entry.index is None else None for entry in given}
        return dist if len(forms) == 1 and None not in forms else Dist(mvn, (dist.args[0], self.settled(dist.args[1])))

    def _current(self, dist: Dist) -> Dist:
        """The distribution with drawn variables put in. Particles that use different variables must part first."""
        for arg in dist.args:
            if isinstance(arg, Choice) and any(isinstance(option, Power) for option in arg.options):
                raise Unknown(arg)
            if isinstance(arg, Choice) and sum(isinstance(option, Affine) for option in arg.options) > 1:
                raise Unknown(arg)

        def current(number: Delayed) -> Num:
            is_drawn = isinstance(number, Power) and number.variable.distribution.is_drawn is not False
            return self.value_of(number) if is_drawn else number

        result: Dist = shapes.map_leaves(dist, current, Delayed)
        return result

    def _gaussian(self, dist: Dist) -> Gaussian | None:
        mean, sd = dist.params
        precision = None
        if isinstance(sd, Power) and sd.exponent == -0.5 and sd.variable.distribution.dist.family is gamma:
            precision, sd = sd.variable, sd.scale
        sd, mean = self.settled(sd), self.force(mean) if isinstance(mean, Power) else mean
        self.admit(mean, sd)
        offset, slopes = (mean.offset, mean.slopes) if isinstance(mean, Affine) else (mean, {})
        if isinstance(mean, Affine) and self.has_exploded(mean):
            return None
        for parent in slopes:
            parent.is_parent = True
        constants = [abs(each) for each in (offset, sd, *slopes.values()) if not isinstance(each, Varying)]
        if not all(each < _LARGEST_SD for each in constants) or not (isinstance(sd, Varying) or sd > 1 / _LARGEST_SD):
            return None
        variance = self.variance_of(sd) if isinstance(sd, Varying) else _square(sd)
        distribution = self.graph.resolved(
            Gaussian(offset, slopes, variance, True, precision, None if precision else sd)
        )
        self.check_sound(distribution)
        return distribution

    def _delay(self, written: Dist, prior: Dist, exponent: float) -> Value:
        self.admit(prior)
        self.has_delayed = True
        self.ledger.delayed[self.site] = prior.family.name
        variable, params = Variable(self.site), prior.params
        if prior.family is dirichlet:
            value: Value = vector(Power(self, variable, index=at) for at in range(len(params[0])))
        elif prior.family is wishart:
            size = len(params[1].rows)
            value = vector(
                vector(Power(self, variable, index=row * size + at) for at in range(size)) for row in range(size)
            )
        else:
            value = Power(self, variable, exponent=exponent)
        self.graph.assign(variable, Conjugate(_with_floats(prior), shapes.map_leaves(value, lambda _: 1.0, Delayed)))
        variable.written = (variable.distribution.dist, written) if exponent == 1 else None
        return value

    def _match(self, dist: Dist) -> _Match | None:
        for rule in RULES_BY_LIKELIHOOD.get(dist.family, ()):
            others = list(dist.params)
            numbers = others.pop(rule.position)
            if dist.family is categorical:
                others, numbers = [numbers[0]], numbers[1]
            numbers = [entry for row in numbers.rows for entry in row] if dist.family is mvn else numbers
            first = numbers[0] if isinstance(numbers, list) else numbers
            if not isinstance(first, Power) or first.variable.distribution.dist.family is not rule.prior:
                continue
            is_whole = first.spans(numbers) if isinstance(numbers, list) else first.index is None
            if not is_whole or first.exponent != rule.exponent or not (rule.allows_scale or first.scale == 1):
                continue
            if (
                dist.family is normal
                and isinstance(others[0], Affine)
                and self.graph.resolved(others[0].as_distribution()).slopes
            ):
                continue
            if dist.family is categorical and len(set(map(identity, others[0]))) < len(others[0]):
                continue
            others = [
                list(self.settled(vector(each))) if isinstance(each, list) else self.settled(each) for each in others
            ]
            self.admit(first.scale, *[vector(each) if isinstance(each, list) else each for each in others])
            if first.variable.distribution.is_drawn is False:  # the other parameters may have needed it
                return _Match(rule, first.variable, [first.scale, *others])
        return None

    def _conjugate_step(self, match: _Match, dist: Dist, observed: Value) -> Value:
        """Observe a value, or draw one if there is none, and update the variable's distribution."""
        rule, variable, rest = match
        prior: Dist = variable.distribution.dist

        def likelihood(point: Value) -> Dist:
            def at_point(number: Delayed) -> Num:
                if not isinstance(number, Power) or number.variable is not variable:
                    return self.force(number)
                return (
                    point.at(number.index)
                    if number.index is not None
                    else number.scale * raised(point, number.exponent)
                )

            result: Dist = shapes.map_leaves(dist, at_point, Delayed)
            return result

        marginal, family = rule.marginal and rule.marginal(*prior.params, *rest), PRIORS[prior.family]
        x = observed if observed is not None else self.draw(marginal or likelihood(self.draw(prior)))
        if (
            observed is not None
        ):  # a particle for which the datum is impossible must stop before its distribution is spoilt
            is_possible = self.is_possible(marginal or likelihood(family.inside and family.inside(*prior.params)), x)
            if is_possible is False or (is_possible is not True and not marginal):
                self.weigh(ops.where(is_possible, 0.0, -math.inf))
            if is_possible is False:
                return x
        gains = rule.gains(self.as_datum(dist, x), getattr(variable.distribution.value, "size", 1), *rest)
        posterior = _with_floats(Dist(prior.family, family.updated(gains, *prior.params)))
        self.graph.assign(variable, variable.distribution._replace(dist=posterior))
        self.note(rule.name, [variable], observed is not None)
        if observed is not None and marginal:
            self.plain_observe(marginal, x)
        elif observed is not None and rule.log_evidence:
            self.weigh(rule.log_evidence(gains, *prior.params, *rest))
        elif observed is not None and family.point:
            point = family.point(*posterior.params)
            log_ratio = self.log_density(prior, point) - self.log_density(posterior, point)
            self.weigh(self.log_density(likelihood(point), x) + log_ratio)
        return x


def _square(sd: float) -> float:
    """The short number whose root this is, if there is one."""
    short = float(f"{sd * sd:.14g}")
    return short if math.sqrt(short) == sd else float(sd) * sd


def _with_floats(dist: Dist) -> Dist:
    """Distributions merge more cheaply when their numbers are all of one kind."""

    def floats(value: Value) -> Value:
        return floating(value) if is_number(value) else vector(map(floats, listed(value)))

    return Dist(dist.family, [floats(arg) for arg in dist.args])


def _where_each(test: Num, a: Value, b: Value) -> Value:
    return (
        vector(_where_each(test, x, y) for x, y in zip(a, b, strict=True))
        if isinstance(a, Seq)
        else ops.where(test, a, b)
    )
