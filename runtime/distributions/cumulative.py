"""The probability on one side of a number, and its log, for any built-in distribution of numbers."""

import math
from functools import partial

from ppc.runtime import ops
from ppc.runtime.coercion import real
from ppc.runtime.distributions import special
from ppc.runtime.distributions.family import Dist, Family
from ppc.runtime.distributions.truncation import FAR, log_mass, one_tail, truncated, weighted_values
from ppc.runtime.host import once
from ppc.runtime.ops import Kind, Num, log, where
from ppc.runtime.rare import Rare

_NEAR_ONE = 1 - 1e-4  # from here the log of a tail would keep fewer than 12 digits


def tail(dist: Dist, x: Num, *, is_upper: bool) -> Num:
    """P(X > x) if it `is_upper`, or else P(X <= x)."""
    family = dist.family
    if not family.tails:
        return ops.exp(log_tail(dist, x, is_upper=is_upper))
    x = _last_outcome(dist, x)
    return _or_at_point(dist, x, is_upper, one_tail(family, family.tails, is_upper, x, dist.params), (0.0, 1.0))


def log_tail(dist: Dist, x: Num, *, is_upper: bool) -> Num:
    family, params = dist.family, dist.params
    if family is truncated:
        return _of_truncated(dist, x, is_upper)
    if not family.tails:
        return _of_finite(dist, x, is_upper)
    x = _last_outcome(dist, x)
    if family.far_tails and family.has_exact_far_tails:
        return one_tail(family, family.far_tails, is_upper, x, params)
    plain = one_tail(family, family.tails, is_upper, x, params)
    extreme = _extreme_log(family, is_upper)(log(ops.maximum(plain, FAR)), plain, x, *params)
    return _or_at_point(dist, x, is_upper, extreme, (-math.inf, 0.0))


def _last_outcome(dist: Dist, x: Num) -> Num:
    return ops.floor(x) if dist.kind is Kind.INT else x


def _or_at_point(dist: Dist, x: Num, is_upper: bool, usual: Num, nothing_or_all: tuple[float, float]) -> Num:
    is_point, point = dist.point
    nothing, everything = nothing_or_all
    return where(is_point, where(point > x if is_upper else point <= x, everything, nothing), usual)


@once
def _extreme_log(family: Family, is_upper: bool) -> Rare:
    """The log of a tail that is close to underflow, or to 1."""
    tails = family.tails
    assert tails

    def formula(plain: Num, x: Num, *params: Num) -> Num:
        small = one_tail(family, family.far_tails, is_upper, x, params) if family.far_tails else log(plain)
        return where(plain < FAR, small, ops.log1p(-one_tail(family, tails, not is_upper, x, params)))

    name = f"log-{'upper' if is_upper else 'lower'}-tail-{family.name}"
    return Rare(name, lambda plain, *_: (plain < FAR) | (plain > _NEAR_ONE), formula)


def _of_truncated(dist: Dist, x: Num, is_upper: bool) -> Num:
    whole, low, high = dist.params
    mass_of = partial(log_mass, whole)
    if is_upper:
        start = ops.floor(x) + 1 if whole.kind is Kind.INT else x
        part = mass_of(ops.maximum(low, start), high)
    else:
        part = mass_of(low, ops.minimum(high, x))
    return part - mass_of(low, high)


def _of_finite(dist: Dist, x: Num, is_upper: bool) -> Num:
    values, weights = weighted_values(dist)
    are_exact = not dist.family.options  # a chance may underflow where its log does not
    log_weights = [dist.log_density(each) for each in values] if are_exact else list(map(log, weights))
    are_counted = [value > x if is_upper else value <= x for value in map(real, values)]
    counted = [where(is_counted, each, -math.inf) for is_counted, each in zip(are_counted, log_weights, strict=True)]
    return special.log_total(counted) - special.log_total(log_weights)
