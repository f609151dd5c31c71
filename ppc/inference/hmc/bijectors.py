"""Bijectors: how a continuous draw is made from a real number, which is read from its distribution's support."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ppc.runtime import ops
from ppc.runtime.distributions import Dist
from ppc.runtime.ops import Num, Varying

_WIDER = 1.4  # a first population that is wider than the prior misses none of its modes
_LOGISTIC_SD = math.pi / math.sqrt(3)


class Bijector(NamedTuple):
    """Under the prior, the real number is roughly normal around `centre`. `value` also gives the log Jacobian."""

    centre: Num
    spread: Num
    value: Callable[[Num], tuple[Num, Num]]


def bijector_of(dist: Dist) -> Bijector:
    if dist.family.log_bulk:
        return Bijector(*dist.family.log_bulk(*dist.params), lambda y: (ops.exp(y), y))
    low, high = dist.limits
    centre, spread = dist.bulk
    has_low, has_high = (isinstance(each, Varying) or math.isfinite(each) for each in (low, high))
    if has_low and has_high:
        return _between(low, high, centre, spread)
    if has_low or has_high:
        return _beyond(low, 1.0, centre, spread) if has_low else _beyond(high, -1.0, centre, spread)
    is_fixed = not any(getattr(each, "is_random", False) for each in (centre, spread))
    return (
        _far_reaching(centre, spread)
        if dist.family.has_heavy_tails and is_fixed
        else Bijector(centre, spread, lambda y: (y, 0.0))
    )


def _far_reaching(centre: Num, spread: Num) -> Bijector:
    """A hyperbolic sine, so that the first population reaches as far out as the prior's draws do."""

    def value(y: Num) -> tuple[Num, Num]:
        rising, falling, unit = ops.exp(y), ops.exp(-y), 0.25 * spread
        return centre + unit * (rising - falling), ops.log(unit * (rising + falling))

    return Bijector(0.0, 2.0, value)


def _beyond(edge: Num, sign: float, centre: Num, spread: Num) -> Bijector:
    distance = ops.maximum(sign * (centre - edge), 0.3 * spread)
    ratio = spread / distance
    variance = ops.log1p(ratio * ratio)
    return Bijector(
        ops.log(distance) - 0.5 * variance, _WIDER * ops.sqrt(variance), lambda y: (edge + sign * ops.exp(y), y)
    )


def _between(low: Num, high: Num, centre: Num, spread: Num) -> Bijector:
    width = high - low
    share = spread / width
    margin = ops.minimum(0.5 * share, 0.5)
    place = ops.clamp((centre - low) / width, margin, 1 - margin)

    def value(y: Num) -> tuple[Num, Num]:
        small = ops.exp(-abs(y))
        near = width * (small / (1 + small))
        value = ops.where(y < 0, low + near, high - near)
        if not isinstance(low, Varying) and not isinstance(high, Varying) and low < 0 < high:
            middle = 0.5 * (low + high) + 0.5 * width * ops.tanh(0.5 * y)  # it keeps the digits of a value near zero
            value = ops.where(abs(y) < 1, middle, value)
        return value, ops.log(width) - abs(y) - 2 * ops.log1p(small)

    return Bijector(ops.log(place / (1 - place)), ops.minimum(1.6 * share / (place * (1 - place)), _LOGISTIC_SD), value)
