"""The exact mean and sd of a formula in solved variables. Its quantiles come from a lattice of draws."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from statistics import NormalDist
from typing import Any

import numpy as np

from ppc.compiler.static.effects import Deferred, Result, Wait
from ppc.compiler.static.polynomials import Algebra, Polynomial, Real
from ppc.compiler.static.specialiser import Specialiser
from ppc.compiler.tracing.terms import Term
from ppc.runtime import ops
from ppc.runtime.delayed.expressions import Affine, Power
from ppc.runtime.delayed.graph import Gaussian, Variable
from ppc.runtime.delayed.priors import as_prior
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import normal, uniform_continuous
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.population import Array
from ppc.runtime.results.mixtures import Distributions, has_closed_form
from ppc.runtime.results.posterior import LEVELS, Estimate
from ppc.runtime.stages import Unsupported

_POINTS, _MULTIPLIER = 16381, 665  # of a Korobov lattice
_MAX_PARTS, _MAX_VISITS = 10_000, 40_000  # of all formulas; parts with no closed form are visited again for each


@dataclass(eq=False)
class Formula:
    variables: int  # a bit for each that it depends on
    polynomial: Polynomial | None  # None if it is too long, or is not one
    moments: tuple[Real, Real] | None  # the mean and variance, once known
    compute: Callable[..., Any]  # its draws, from those of its parts
    parts: Sequence["Formula"] = ()


Recipe = tuple[Sequence[Any], Callable[..., Formula]]  # what a number is made from, and how


class Propagation:
    """Sums and products of independent parts are not multiplied out, so their number is no obstacle."""

    def __init__(self, machine: Specialiser) -> None:
        self.algebra = Algebra()
        self._root = machine.root
        self._waiting = {id(each.term): each.number for each in machine.root.statements if isinstance(each, Wait)}
        self._formulas: dict[int, tuple[object, Formula]] = {}
        self._visits = 0

    def estimate(self, number: Num) -> Estimate:
        formula = self._formula(number)
        mean, variance = self._moments(formula)
        mean, sd = float(mean), float(self.algebra.exact.sqrt(variance))
        is_unbounded = variance == self.algebra.exact.inf
        with np.errstate(all="ignore"):
            quantiles = np.quantile(self._drawn(formula), LEVELS, method="hazen")
        if not math.isfinite(mean + (0 if is_unbounded else sd) + quantiles.sum()):
            raise Unsupported
        return Estimate(mean, sd, 0.0, dict(zip(LEVELS, quantiles.tolist(), strict=True)))

    def _formula(self, number: Num) -> Formula:
        waiting, known = [number], self._formulas
        while waiting:
            self._visits += 1
            if len(known) + len(waiting) > _MAX_PARTS or self._visits > _MAX_VISITS:
                raise Unsupported
            inputs, make = self._recipe(top := waiting[-1])
            if missing := [each for each in inputs if id(each) not in known]:
                waiting += missing
            elif id(waiting.pop()) not in known:
                known[id(top)] = top, make(*(known[id(each)][1] for each in inputs))
        return known[id(number)][1]

    def _recipe(self, number: Any) -> Recipe:
        if isinstance(number, Variable):
            return self._of_variable(number.distribution)
        if not isinstance(number, Varying):
            return (), lambda: self._constant(number)
        if isinstance(number, Affine):
            return [number.offset, *number.slopes, *number.slopes.values()], self._affine
        if isinstance(number, Power) and number.index is None:
            return [number.scale, number.variable], lambda scale, x: self._times(scale, self._power(x, number.exponent))
        if not isinstance(number, Term) or number.scope is not self._root:
            raise Unsupported
        if isinstance(number, Deferred):
            return number.args or [self._waiting[id(number)]], lambda same: same
        if isinstance(number, Result) and number.op.dist and number.kind is Kind.FLOAT:
            return self._of_draw(number.op.dist)
        if number.op is ops.power and not isinstance(number.args[1], Varying):
            return number.args[:1], lambda x: self._power(x, number.args[1])
        if number.op is ops.power and not isinstance(number.args[0], Varying) and number.args[0] > 0:
            return number.args[1:], lambda x: self._exp(self._times(x, self._constant(math.log(number.args[0]))))
        makers: dict[object, Callable[..., Formula]] = {
            ops.add: self._plus,
            ops.sub: lambda a, b: self._plus(a, self._times(b, self._constant(-1))),
            ops.neg: lambda a: self._times(a, self._constant(-1)),
            ops.mul: self._times,
            ops.div: lambda a, b: self._times(a, self._power(b, -1)),
            ops.sqrt: lambda a: self._power(a, 0.5),
            ops.exp: self._exp,
            ops.to_float: lambda same: same,
        }
        if not isinstance(number.op, ops.Op) or number.op not in makers:
            raise Unsupported
        return number.args, makers[number.op]

    def _of_variable(self, distribution: Any) -> Recipe:
        if not isinstance(distribution, Gaussian):
            if not isinstance(distribution.is_drawn, bool):
                raise Unsupported
            return (
                ([distribution.value], lambda same: same) if distribution.is_drawn else self._of_draw(distribution.dist)
            )

        def make(variance: Formula, precision: Formula, *terms: Formula) -> Formula:
            if variance.polynomial == {}:
                return self._affine(*terms)
            sd = self._power(self._times(variance, self._power(precision, -1)), 0.5)
            return self._gaussian(self._affine(*terms), sd)

        return [
            distribution.variance,
            distribution.precision or 1,
            distribution.offset,
            *distribution.slopes,
            *distribution.slopes.values(),
        ], make

    def _of_draw(self, dist: Dist) -> Recipe:
        if dist.family is normal:
            return dist.params, self._gaussian
        if not has_closed_form(dist) or any(isinstance(each, Varying) for each in dist.params):
            raise Unsupported
        prior, exponent = (dist.family is not uniform_continuous and as_prior(dist)) or (dist, 1)
        return (), lambda: self._power(self._variable(prior), exponent)

    # Formulas.

    def _constant(self, value: Any) -> Formula:
        if type(value) not in (int, float) or not abs(value) < 1e308:
            raise Unsupported
        return Formula(0, self.algebra.constant(value), (self.algebra.exact.mpf(value), 0), lambda: float(value))

    def _variable(self, dist: Dist) -> Formula:
        number = len(self.algebra.variables)
        return Formula(1 << number, self.algebra.variable(dist), None, partial(self._lattice, dist, number))

    def _gaussian(self, mean: Formula, sd: Formula) -> Formula:
        return self._plus(mean, self._times(sd, self._variable(Dist(normal, (0, 1)))))

    def _affine(self, offset: Formula, *rest: Formula) -> Formula:
        return reduce(self._plus, map(self._times, rest[: len(rest) // 2], rest[len(rest) // 2 :]), offset)

    def _made(self, algebraic: Callable[..., Polynomial], compute: Callable[..., Any], *parts: Formula) -> Formula:
        formula = Formula(parts[0].variables | parts[-1].variables, None, None, compute, parts)
        if all(part.polynomial is not None for part in parts):
            with suppress(Unsupported):
                formula.polynomial = algebraic(*(part.polynomial for part in parts))
        return formula

    def _plus(self, a: Formula, b: Formula) -> Formula:
        formula = self._made(self.algebra.add, np.add, a, b)
        if formula.polynomial is None or not a.variables & b.variables:
            (mean, variance), (other_mean, other_variance) = self._independent(a, b)
            formula.moments = mean + other_mean, variance + other_variance
        return formula

    def _times(self, a: Formula, b: Formula) -> Formula:
        formula = self._made(self.algebra.multiply, np.multiply, a, b)
        if formula.polynomial is None or not a.variables & b.variables:
            (mean, variance), (other_mean, other_variance) = self._independent(a, b)
            pairs = (variance, other_variance + other_mean**2), (other_variance, mean**2)
            formula.moments = mean * other_mean, sum(x * y for x, y in pairs if x and y)  # a variance may be infinite
        return formula

    def _independent(self, a: Formula, b: Formula) -> list[tuple[Real, Real]]:
        if a.variables & b.variables:
            raise Unsupported
        return [self._moments(a), self._moments(b)]

    def _power(self, a: Formula, exponent: float) -> Formula:
        return a if exponent == 1 else self._made(lambda x: self.algebra.power(x, exponent), lambda x: x**exponent, a)

    def _exp(self, a: Formula) -> Formula:
        return self._made(self.algebra.exp, np.exp, a)

    def _moments(self, formula: Formula) -> tuple[Real, Real]:
        if formula.moments is None:
            if formula.polynomial is None:
                raise Unsupported
            formula.moments = self.algebra.moments(formula.polynomial)
        return formula.moments

    # Draws.

    @cached_property
    def _normal_quantiles(self) -> Array:
        return np.array(list(map(NormalDist().inv_cdf, ((np.arange(_POINTS) + 0.5) / _POINTS).tolist())))

    def _lattice(self, dist: Dist, axis: int) -> Array:
        ranks = (np.arange(_POINTS) * pow(_MULTIPLIER, axis, _POINTS) + axis * axis * _MULTIPLIER) % _POINTS
        if dist.family is normal:
            return np.asarray(self._normal_quantiles[ranks])
        one = np.ones(1)
        distributions = Distributions(dist.family, [one * each for each in dist.params], 0 * one, one, 1, one)
        return distributions.quantiles((ranks + 0.5) / _POINTS)

    def _drawn(self, formula: Formula) -> Array:
        """Each part's draws are dropped after their last use."""
        uses, waiting = {formula: 1}, [formula]
        while waiting:
            for part in waiting.pop().parts:
                waiting += [part] * (part not in uses)
                uses[part] = uses.get(part, 0) + 1
        draws: dict[Formula, Array] = {}
        waiting = [formula]
        while waiting:
            top = waiting[-1]
            if missing := [part for part in top.parts if part not in draws]:
                waiting.append(missing[0])
                continue
            draws[waiting.pop()] = np.asarray(top.compute(*(draws[part] for part in top.parts)))
            for part in top.parts:
                uses[part] -= 1
                if not uses[part]:
                    del draws[part]
        return draws[formula]
