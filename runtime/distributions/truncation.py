"""A distribution cut down to an interval, both ends included."""

import math
from collections.abc import Sequence

from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.coercion import is_number, real, whole
from ppc.runtime.distributions.family import Dist, Family, Noise, Parameter, distribution
from ppc.runtime.domains import REAL, Structure
from ppc.runtime.ops import Kind, Num, where

_SMALLEST_MASS = 1e-300


def _tails(dist: Dist, x: Num) -> tuple[Num, Num]:
    tails, support = dist.family.tails, dist.family.support
    assert tails and support
    inside = ops.clamp(ops.floor(x) if support.is_integer else x, support.low, support.high)
    below, above = tails.below(inside, *dist.params), tails.above(inside, *dist.params)
    before, after = x < support.low, x >= support.high
    return where(before, 0.0, where(after, 1.0, below)), where(before, 1.0, where(after, 0.0, above))


def _slice(dist: Dist, low: Num, high: Num) -> tuple[Num, Num, Num]:
    """Whether the interval is in the upper half, the mass of the nearer tail beyond it, and its own mass."""
    below_low, above_low = _tails(dist, ops.ceil(low) - 1 if dist.family.kind is Kind.INT else low)
    below_high, above_high = _tails(dist, high)
    is_upper = below_low > 0.5
    return (
        is_upper,
        where(is_upper, above_high, below_low),
        where(is_upper, above_low - above_high, below_high - below_low),
    )


def _far_slice(dist: Dist, is_upper: Num, low: Num, high: Num) -> tuple[Num, Num]:
    """The log mass of the tail that begins with the interval, and the interval's share of that."""
    far = dist.family.far_tails
    assert far
    tail = where(is_upper, far.above(low, *dist.params), far.below(high, *dist.params))
    beyond = where(is_upper, far.above(high, *dist.params), far.below(low, *dist.params))
    return tail, 1 - ops.exp(ops.minimum(beyond - tail, 0.0))


def _log_mass(dist: Dist, low: Num, high: Num) -> Num:
    is_upper, _, mass = _slice(dist, low, high)
    far: Num = -math.inf
    if dist.family.far_tails:
        tail, share = _far_slice(dist, is_upper, low, high)
        far = where(share > 0, tail + ops.log(ops.maximum(share, _SMALLEST_MASS)), far)
    return where(mass > _SMALLEST_MASS, ops.log(ops.maximum(mass, _SMALLEST_MASS)), far)


def _check(dist: Dist, low: Num, high: Num) -> None:
    def complaint(low: Num, high: Num) -> Error:
        return Error(f"truncated needs bounds with some probability between them, but got {low} and {high}")

    # This draws any delayed parameter, as the mass would. A trace can then share that with the density.
    dist = dist.with_parts([ops.maximum(each, -math.inf) for each in dist.params])
    ops.require(_log_mass(dist, low, high) > -math.inf, complaint, low, high)


def _log_density(value: Value, dist: Dist, low: Num, high: Num) -> Num:
    if not is_number(value):
        return -math.inf
    x = real(value)
    return where((x >= low) & (x <= high), dist.log_density(value) - _log_mass(dist, low, high), -math.inf)


def _draw(noise: Noise, dist: Dist, low: Num, high: Num) -> Num:
    tails = dist.family.tails
    assert tails
    is_upper, beyond, mass = _slice(dist, low, high)
    uniform = noise.uniform()
    level = beyond + mass * (1 - uniform)
    x = where(is_upper, tails.from_above(level, *dist.params), tails.from_below(level, *dist.params))
    if far := dist.family.far_tails:
        tail, share = _far_slice(dist, is_upper, low, high)
        level = tail + ops.log1p(-share * uniform)
        distant = where(is_upper, far.from_above(level, *dist.params), far.from_below(level, *dist.params))
        x = where(mass > _SMALLEST_MASS, x, distant)
    if dist.family.kind is Kind.INT:
        return whole(ops.clamp(x, ops.ceil(low), ops.floor(high)))
    return ops.clamp(x, ops.to_float(low), ops.to_float(high))


def _outcomes(dist: Dist, low: float, high: float) -> Sequence[int]:
    return range(math.ceil(max(low, 0)), math.floor(high) + 1) if dist.family.kind is Kind.INT else ()


def _limits(dist: Dist, low: Num, high: Num) -> tuple[Num, Num]:
    return ops.maximum(low, dist.limits[0]), ops.minimum(high, dist.limits[1])


_CUTTABLE = Structure("a continuous, poisson or binomial {}", distribution, lambda dist: dist.family.tails is not None)

truncated = Family(
    "truncated",
    [
        Parameter("dist", "distribution", _CUTTABLE),
        Parameter("min", "lower bound", REAL),
        Parameter("max", "upper bound", REAL),
    ],
    Kind.ANY,
    None,
    _log_density,
    _draw,
    check=_check,
    outcomes=_outcomes,
    limits=_limits,
    bulk=lambda dist, low, high: dist.bulk,
)
