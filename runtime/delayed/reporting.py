"""Results that are still undrawn are summarised from their laws."""

from collections.abc import Sequence
from dataclasses import dataclass

from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import ops, shapes
from ppc.runtime.delayed.expressions import Affine, Delayed, Power
from ppc.runtime.delayed.machine import Delaying
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.evaluator import Place, Steps
from ppc.runtime.ops import Num
from ppc.runtime.values import ABSENT, PREDICTIONS, Choice, Composite


@dataclass(eq=False)
class Spread(Composite):
    """A number's mean and variance in each particle, and a draw from its own law for the quantiles."""

    mean: Num
    variance: Num
    draw: Num

    def parts(self) -> Sequence[Value]:
        return (self.mean, self.variance, self.draw)

    def with_parts(self, parts: Sequence[Value]) -> "Spread":
        return Spread(*parts)


def outcome(machine: Delaying[Place], result: Value) -> Steps:
    """The result paired with the predictions, with a `Spread` for each undrawn number."""
    value = vector([result, machine.state.get(PREDICTIONS, ABSENT)])
    if not machine.has_delayed:
        return value
    machine.splits += 1  # resampling now would only add noise
    value = yield _spread(machine, value, {})
    machine.splits -= 1
    return value


def _spread(machine: Delaying[Place], value: Value, draws: dict[object, Value]) -> Steps:
    if not any(isinstance(part, Delayed) for part in shapes.contents(value)):
        return value
    if isinstance(value, Choice):  # each option's variables have laws only where it is taken
        return (yield machine.split(value.tag, lambda option: _spread(machine, value.options[option], {})))
    if not isinstance(value, Delayed):
        parts = []
        for part in shapes.parts(value):
            parts.append((yield _spread(machine, part, draws)))  # noqa: PERF401
        return shapes.with_parts(value, parts)
    if isinstance(value, Affine):
        law = machine.graph.unscaled(machine.graph.marginal(machine.graph.resolved(value.as_law())))
        mean, variance = ops.to_float(law.offset), law.variance
        return (
            mean
            if law.is_known
            else Spread(mean, variance, mean + ops.sqrt(variance) * machine.draw(Dist(normal, (0, 1))))
        )
    assert isinstance(value, Power)
    dist, _, is_drawn = value.variable.law
    if is_drawn is not False or value.exponent != 1:
        return machine.value_of(value)
    if dist not in draws:
        draws[dist] = list(zip(dist.family.moments(*dist.params), _flat(machine.draw(dist)), strict=True))
    (mean, variance), draw = draws[dist][value.index or 0]
    return Spread(value.scale * mean, value.scale * value.scale * variance, value.scale * draw)


def _flat(value: Value) -> list[Num]:
    return [entry for item in value for entry in _flat(item)] if isinstance(value, Seq) else [value]
