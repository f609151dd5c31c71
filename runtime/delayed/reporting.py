"""Results that are still undrawn are summarised from their distributions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import floating
from ppc.runtime.delayed.expressions import Affine, Delayed, Power
from ppc.runtime.delayed.graph import Gaussian
from ppc.runtime.delayed.machine import Delaying
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import beta, normal, student_t
from ppc.runtime.distributions.multivariate import wishart
from ppc.runtime.evaluator import Place, Steps
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.ops import Num, Unknown, kind_of
from ppc.runtime.values import ABSENT, PREDICTIONS, Choice, Composite

Report = Callable[[Delayed], Value]

_LARGEST_SLOPE = 1e100  # so that its square, and that of its inverse, are numbers


@dataclass(eq=False)
class Spread(Composite):
    """A number's mean and variance in each particle, and a draw from its own distribution for the quantiles."""

    mean: Num
    variance: Num
    draw: Num

    def parts(self) -> Sequence[Value]:
        return (self.mean, self.variance, self.draw)

    def with_parts(self, parts: Sequence[Value]) -> "Spread":
        return Spread(*parts)


@dataclass(eq=False)
class Marginal(Composite):
    """A number's own distribution: `offset` plus `scale` times a draw from `dist` to the `exponent`."""

    dist: Dist
    offset: Num = 0.0
    scale: Num = 1.0
    exponent: float = 1

    def shape(self) -> object:
        return (Marginal, self.dist.family, self.exponent, kind_of(self.offset), kind_of(self.scale))

    def parts(self) -> Sequence[Value]:
        return (self.offset, self.scale, *map(floating, self.dist.args))

    def with_parts(self, parts: Sequence[Value]) -> "Marginal":
        return Marginal(Dist(self.dist.family, parts[2:]), parts[0], parts[1], self.exponent)


def marginal_of(machine: Delaying[Place], number: Delayed) -> Value:
    """A `Marginal`, or the number if it is known. It raises `Unknown` if the number must be drawn."""
    if isinstance(number, Affine):
        distribution = machine.graph.resolved(number.as_distribution())
        unit = max((abs(each) if type(each) is float else 1.0 for each in distribution.slopes.values()), default=1.0)
        if 1 / _LARGEST_SLOPE < unit < _LARGEST_SLOPE or not 0 < unit < math.inf:
            return _gaussian_marginal(machine, distribution)
        slopes = {variable: slope / unit for variable, slope in distribution.slopes.items()}
        found = _gaussian_marginal(machine, distribution._replace(offset=0.0, slopes=slopes))
        if not isinstance(found, Marginal):
            return distribution.offset + unit * found
        return Marginal(found.dist, distribution.offset + unit * found.offset, unit * found.scale)
    assert isinstance(number, Power)
    dist, _, is_drawn = number.variable.distribution
    if is_drawn is not False or dist.family is wishart:
        raise Unknown(number)
    if number.index is not None:
        shapes_, at = dist.params[0], number.index
        if len(shapes_) == 1:
            return 1.0
        dist = Dist(beta, (shapes_[at], sum(shapes_[:at]) + sum(shapes_[at + 1 :])))
    return Marginal(dist, 0.0, floating(number.scale), number.exponent)


def _gaussian_marginal(machine: Delaying[Place], distribution: Gaussian) -> Value:
    distribution = machine.graph.resolved(machine.graph.marginal(distribution))
    if distribution.is_known:
        return floating(distribution.offset)
    if distribution.precision is None:
        return Marginal(Dist(normal, (0, 1)), floating(distribution.offset), ops.sqrt(distribution.variance))
    shape, rate = distribution.precision.distribution.dist.params
    return Marginal(
        Dist(student_t, (2 * shape,)), floating(distribution.offset), ops.sqrt(distribution.variance * rate / shape)
    )


def with_predictions(machine: Delaying[Place], result: Value) -> Value:
    value = vector([result, machine.state.get(PREDICTIONS, ABSENT)])
    if (size := shapes.unfolded_size(value)) > 2 * MAX_ITEMS:
        raise Error(f"the result has {size:,} values, which is past the limit of {2 * MAX_ITEMS:,}")
    return value


def outcome(machine: Delaying[Place], result: Value, report: Report | None = None) -> Steps:
    """The result paired with the predictions, with what `report` gives for each undrawn number, or a `Spread`."""
    value = with_predictions(machine, result)
    if not machine.has_delayed:
        return value
    machine.splits += 1  # resampling now would only add noise
    value = yield _reported(machine, value, report or partial(_spread, machine, {}))
    machine.splits -= 1
    return value


def _reported(machine: Delaying[Place], value: Value, report: Report) -> Steps:
    if not any(isinstance(part, Delayed) for part in shapes.contents(value)):
        return value
    if isinstance(value, Choice):  # each option's variables have distributions only where it is taken
        return (yield machine.split(value.tag, lambda option: _reported(machine, value.options[option], report)))
    if not isinstance(value, Delayed):
        parts = []
        for part in shapes.parts(value):
            parts.append((yield _reported(machine, part, report)))  # noqa: PERF401
        return shapes.with_parts(value, parts)
    return report(value)


def _spread(machine: Delaying[Place], draws: dict[object, Value], value: Delayed) -> Value:
    if isinstance(value, Affine):
        distribution = machine.graph.unscaled(machine.graph.marginal(machine.graph.resolved(value.as_distribution())))
        mean, variance = ops.to_float(distribution.offset), distribution.variance
        return (
            mean
            if distribution.is_known
            else Spread(mean, variance, mean + ops.sqrt(variance) * machine.draw(Dist(normal, (0, 1))))
        )
    assert isinstance(value, Power)
    dist, _, is_drawn = value.variable.distribution
    if is_drawn is not False or value.exponent != 1:
        return machine.value_of(value)
    if dist not in draws or draws[dist][0] is not machine.place:
        draws[dist] = (
            machine.place,
            list(zip(dist.family.moments(*dist.params), _flat(machine.draw(dist)), strict=True)),
        )
    (mean, variance), draw = draws[dist][1][value.index or 0]
    return Spread(value.scale * mean, value.scale * value.scale * variance, value.scale * draw)


def _flat(value: Value) -> list[Num]:
    return [entry for item in value for entry in _flat(item)] if isinstance(value, Seq) else [value]
