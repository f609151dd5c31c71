"""Maps a coordinate in [-1, 1] onto the support of a distribution.

Each map is nearly linear where the prior has its mass, and then grows so fast that the ends lie
dozens of orders of magnitude out. Heavy tails and singular ends become smooth, small integrands.
"""

import math

import numpy as np

from ppc.grammar.errors import Error
from ppc.runtime import ops
from ppc.runtime.distributions import Dist, continuous, special
from ppc.runtime.ops import Kind, Num, Varying, exp, log

# How far the ends are from the centre, as the log of a ratio: on the whole line, and towards a bound or away from one.
_LINE_REACH, _BOUND_REACH = 40.0, 80.0
_sinh, _cosh = (next(op for op in ops.C_FUNCTIONS if op.name == name) for name in ("sinh", "cosh"))
_BELOW_ONE = float(np.nextafter(1, 0))


def is_continuous(dist: Dist) -> bool:
    family = dist.innermost.family
    return family.kind is Kind.FLOAT and family.support is not None


def log_of_unused(coordinate: Num) -> Num:
    """The log density of a coordinate that a run has no draw for. A low polynomial costs no refinement."""
    return math.log(15 / 16) + 2 * np.log1p(-coordinate * coordinate)


def place(dist: Dist, coordinate: Num) -> tuple[Num, Num]:
    """The value at a coordinate, and the log density of the coordinate."""
    inner = dist.innermost
    ops.require(ops.invert(inner.point[0]), lambda: Error("a shape is zero"))  # all its mass would lie on the rim
    if dist.family is continuous.beta:
        a, b = dist.params
        share, _, log_share, log_rest, log_slope = _shares(coordinate, log(a / b), ops.sqrt(1 / a + 1 / b))
        constant = special.log_rising(a, b) - ops.lgamma(b)
        return ops.minimum(share, _BELOW_ONE), constant + a * log_share + b * log_rest + log_slope
    low, high = dist.limits
    centre, scale, log_width = _bulk(inner)
    has_low, has_high = (isinstance(end, Varying) or math.isfinite(end) for end in (low, high))
    if has_low and has_high:
        share, rest, log_share, log_rest, log_slope = _shares(coordinate, 0.0, 2.0)
        x = ops.where(share < 0.5, low + (high - low) * share, high - (high - low) * rest)
        log_slope += log_share + log_rest + log(high - low)
    elif has_low or has_high:
        power, log_slope = _stretched(coordinate, log_width, _BOUND_REACH)
        distance = ops.maximum(centre - low if has_low else high - centre, scale) * exp(power)
        x, log_slope = low + distance if has_low else high - distance, log_slope + log(distance)
    else:
        power, log_slope = _stretched(coordinate, 1.0, _LINE_REACH)
        x, log_slope = centre + scale * _sinh(power), log_slope + log(scale * _cosh(power))
    return x, dist.log_density(x) + log_slope


def _stretched(coordinate: Num, width: Num, reach: float) -> tuple[Num, Num]:
    """A number within about `reach` of zero, with detail on the scale of `width`, and the log of its slope."""
    rate = log(2 * reach / width)
    return width * _sinh(rate * coordinate), log(width * rate * _cosh(rate * coordinate))


def _shares(coordinate: Num, centre: Num, width: Num) -> tuple[Num, Num, Num, Num, Num]:
    """Two shares of one, their logs, and the log of the slope of their log odds."""
    odds, log_slope = _stretched(coordinate, ops.minimum(width, 2.0), _BOUND_REACH)
    log_share, log_rest = -ops.log1p(exp(-centre - odds)), -ops.log1p(exp(centre + odds))
    return exp(log_share), exp(log_rest), log_share, log_rest, log_slope


def _bulk(dist: Dist) -> tuple[Num, Num, Num]:
    """Roughly where the mass is, its scale, and the spread of its log."""
    family, params = dist.family, dist.params
    if family in (continuous.gamma, continuous.inverse_gamma, continuous.chi_squared):
        shape = ops.maximum(params[0], 1.0)
        size = params[-1] / shape if family is continuous.inverse_gamma else shape
        return 0.0, size / params[1] if family is continuous.gamma else size, 1.5 / ops.sqrt(shape)
    if family.log_bulk:
        centre, spread = family.log_bulk(*params)
        return 0.0, exp(centre), ops.minimum(spread, 10.0)
    if family is continuous.exponential:
        return 0.0, 1 / params[0], 1.5
    named = {parameter.key: value for parameter, value in zip(family.parameters, params, strict=True)}
    return named.get("mean", named.get("loc", 0.0)), named.get("sd", named.get("scale", 1.0)), 1.5
