"""The answer in closed form, when specialising leaves nothing to run."""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from ppc.compiler.static.effects import Result, Wait
from ppc.compiler.static.specialiser import Specialiser
from ppc.grammar.values import Keyed, Seq, Value
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.delayed.expressions import Affine, Power
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import beta, gamma, t_quantile
from ppc.runtime.distributions.multivariate import dirichlet
from ppc.runtime.inference.outcomes import fields, label_of, names
from ppc.runtime.inference.posterior import LEVELS, Estimate, Posterior, named, not_a_number
from ppc.runtime.ops import Unknown
from ppc.runtime.population import Population
from ppc.runtime.values import Choice

_MAX_OUTCOMES = 10_000


def exact_posterior(machine: Specialiser, outcome: Value, log_evidence: float) -> Posterior | None:
    machine.pools.release()
    if any(getattr(each, "is_needed", True) for each in machine.root.statements if not isinstance(each, Wait)):
        return None
    if any(isinstance(part, Choice) for part in shapes.contents(outcome)):
        return None
    start = machine.mark()
    try:
        estimates = {
            path: _estimate(machine, value) for path, _, value in fields(Population.whole(1), outcome, lambda *_: ())
        }
    except Unknown:  # a number is still a term, and was looked at
        return None
    finally:
        machine.go_back(start)
    for name, estimate in zip(names(list(estimates)), estimates.values(), strict=True):
        if estimate.quantiles and math.isnan(estimate.quantiles[0.5]):
            raise not_a_number(name)
    return Posterior("exact", "compiler", named(estimates), log_evidence + machine.log_evidence)


def _estimate(machine: Specialiser, value: Value) -> Estimate:
    if isinstance(value, Affine):
        return _gaussian(machine, value)
    if isinstance(value, Power):
        return _power(value)
    if isinstance(value, Result) and value.op.dist and not any(True for _ in shapes.leaves(value.op.dist)):
        return _lone_draw(value.op.dist)
    for leaf in shapes.leaves(value):
        raise Unknown(leaf)
    return _finite([(value, 1.0)])


def _continuous(mean: float, variance: float, quantile: Callable[[float], float]) -> Estimate:
    return Estimate(float(mean), math.sqrt(variance), 0.0, {level: float(quantile(level)) for level in LEVELS})


def _gaussian(machine: Specialiser, number: Affine) -> Estimate:
    from statistics import NormalDist

    law = machine.graph.resolved(machine.graph.marginal(machine.graph.resolved(number.as_law())))
    mean, variance = float(law.offset), float(law.variance)
    if law.precision is None:
        return _continuous(mean, variance, lambda level: mean + math.sqrt(variance) * NormalDist().inv_cdf(level))
    shape, rate = map(float, law.precision.law.dist.params)
    spread = variance * rate / (shape - 1) if shape > 1 else math.inf
    scale = math.sqrt(variance * rate / shape)
    return _continuous(
        mean if shape > 0.5 else math.nan, spread, lambda level: mean + scale * t_quantile(2 * shape, level)
    )


def _power(number: Power) -> Estimate:
    dist, scale, exponent = number.variable.law.dist, float(number.scale), number.exponent
    if number.variable.law.is_drawn is not False or dist.family not in (beta, gamma, dirichlet):
        raise Unknown(number)
    if dist.family is dirichlet:
        shapes_, at = dist.params[0], number.index or 0
        if len(shapes_) == 1:
            return _finite([(1.0, 1.0)])
        dist = Dist(beta, (shapes_[at], sum(shapes_[:at]) + sum(shapes_[at + 1 :])))
    a, b = map(float, dist.params)
    assert dist.family.moments and dist.family.tails

    mean, variance = dist.family.moments(a, b)[0] if exponent == 1 else _moments_of_power(dist, exponent)
    quantile = dist.family.tails.from_below if scale * exponent > 0 else dist.family.tails.from_above
    return _continuous(
        scale * mean, scale * scale * variance, lambda level: scale * ops.power(quantile(level, a, b), exponent)
    )


def _moments_of_power(dist: Dist, exponent: float) -> tuple[float, float]:
    """With many more digits than a float has, since the variance is a small difference."""
    import mpmath

    exact = mpmath.mp.clone()
    exact.dps = 80
    a, b = map(exact.mpf, dist.params)
    mean, square = (
        exact.inf
        if a + power <= 0
        else exact.rf(a, power) / (b**power if dist.family is gamma else exact.rf(a + b, power))
        for power in (exponent, 2 * exponent)
    )
    return float(mean), math.inf if square == exact.inf else float(square - mean * mean)


def _lone_draw(dist: Dist) -> Estimate:
    family, params = dist.family, dist.params
    outcomes = family.outcomes(*params) if family.outcomes else ()
    if 0 < len(outcomes) <= _MAX_OUTCOMES and not any(isinstance(each, Seq | Keyed) for each in outcomes):
        return _finite([(each, math.exp(dist.log_density(each))) for each in outcomes])
    if not family.moments or not (tails := family.tails):
        raise Unknown(dist)
    return _continuous(*family.moments(*params)[0], lambda level: tails.from_below(level, *params))


def _finite(chances: list[tuple[Value, float]]) -> Estimate:
    chances = [(value, chance) for value, chance in chances if chance > 0]
    numbers = sorted((floating(value), chance) for value, chance in chances if is_number(value))
    lists_integers = all(type(value) is int for value, _ in chances if is_number(value))
    labels = {label_of(value): chance for value, chance in chances if lists_integers or not is_number(value)}
    errors = dict.fromkeys(labels, 0.0)
    if not numbers:
        return Estimate(probabilities=labels, probabilities_se=errors)
    mass = sum(chance for _, chance in numbers)
    mean = numbers[0][0] if len(numbers) == 1 else sum(x * chance for x, chance in numbers) / mass
    variance = sum((x - mean) * (x - mean) * chance for x, chance in numbers) / mass
    running = list(accumulate(chance for _, chance in numbers))
    quantiles = {level: numbers[bisect_left(running, level * mass)][0] for level in LEVELS}
    return Estimate(mean, math.sqrt(variance), 0.0, quantiles, labels, errors)
