"""A distribution cut down to an interval, both ends included.

One of finitely many values only loses some weights. For any other, the mass inside is a difference of `Tails`, and a
draw inverts them. Where those underflow, the same is done with the logs in `FarTails`, and a search inverts them.
Where they cancel, because the interval is very narrow, the density is all but level across it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ppc.grammar.errors import Error
from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.coercion import is_number, real
from ppc.runtime.distributions.discrete import categorical, discrete, drawn_count
from ppc.runtime.distributions.family import Dist, Family, FarTails, Noise, Parameter, Tails, distribution
from ppc.runtime.domains import REAL, Structure
from ppc.runtime.host import once
from ppc.runtime.ops import Kind, Num, Varying, log, where
from ppc.runtime.rare import Rare, Search

FAR = 1e-280  # in a smaller tail, the least level that a draw may ask for would underflow
_FAR_FOR_QUANTILES = 1e-80  # SciPy's quantiles of t and beta fail sooner
_LEAST_SHARE = 2.0**-53  # that can be taken from 1
_NARROW, _LEVEL = 1e-8, 1e-5  # the interval's share of its tail, and how far the log density may change across it


class _Slice(NamedTuple):
    """An interval, without its lower end, as a part of the nearer tail."""

    is_upper: Num
    inner: Num  # the end that is nearer to the median
    outer: Num
    tail: Num  # the mass of the interval, and of all beyond it
    beyond: Num


def one_tail(family: Family, tails: Tails | FarTails, is_upper: bool, x: Num, params: Sequence[Num]) -> Num:
    """The tail on one side of any number. A family knows it only inside its support."""
    support = family.support
    assert support
    nothing, everything = (0.0, 1.0) if isinstance(tails, Tails) else (-math.inf, 0.0)
    at_start, at_end = (everything, nothing) if is_upper else (nothing, everything)
    before = x < support.low if support.is_integer else x <= support.low
    if before is True or (after := x >= support.high) is True:
        return where(before, at_start, at_end)
    inside = (tails.above if is_upper else tails.below)(ops.clamp(x, support.low, support.high), *params)
    return where(before, at_start, where(after, at_end, inside))


def _both_tails(family: Family, tails: Tails | FarTails, x: Num, params: Sequence[Num]) -> tuple[Num, Num]:
    return one_tail(family, tails, False, x, params), one_tail(family, tails, True, x, params)


def _slice(dist: Dist, low: Num, high: Num) -> _Slice:
    family = dist.family
    assert family.tails
    start, end = (ops.ceil(low) - 1, ops.floor(high)) if family.kind is Kind.INT else (low, high)
    below_start, above_start = _both_tails(family, family.tails, start, dist.params)
    below_end, above_end = _both_tails(family, family.tails, end, dist.params)
    is_upper = below_start > 0.5
    ends = where(is_upper, start, end), where(is_upper, end, start)
    return _Slice(is_upper, *ends, where(is_upper, above_start, below_end), where(is_upper, above_end, below_start))


class _FarOperations(NamedTuple):
    """Each applies where its first argument, the plain tail, is too small. A side is 1 above, and -1 below."""

    log_mass: Rare
    log_level: Rare  # the log of the tail beyond a draw
    quantile: Search


@once
def _far_operations(family: Family) -> _FarOperations:
    far_tails, support = family.far_tails, family.support
    assert far_tails and support

    def is_far(tail: Num, *_: Num) -> Num:
        return tail < FAR

    def is_far_to_draw(tail: Num, *_: Num) -> Num:
        return tail < (FAR if support.is_integer else _FAR_FOR_QUANTILES)

    def log_tail(side: Num, x: Num, params: Sequence[Num]) -> Num:
        below, above = _both_tails(family, far_tails, x, params)
        return where(side > 0, above, below)

    def log_tail_and_share(side: Num, inner: Num, outer: Num, params: Sequence[Num]) -> tuple[Num, Num]:
        whole = log_tail(side, inner, params)
        return whole, -ops.expm1(log_tail(side, outer, params) - whole)

    def log_mass(_: Num, side: Num, inner: Num, outer: Num, *params: Num) -> Num:
        whole, share = log_tail_and_share(side, inner, outer, params)
        return where((side * inner < side * outer) & (share > 0), whole + log(share), -math.inf)

    def log_level(_: Num, side: Num, inner: Num, outer: Num, uniform: Num, *params: Num) -> Num:
        whole, share = log_tail_and_share(side, inner, outer, params)
        return whole + ops.log1p(-share * uniform)

    def is_reached(x: Num, _: Num, side: Num, inner: Num, level: Num, *params: Num) -> Num:
        is_beyond = (side * x > side * inner) & (log_tail(side, x, params) < level)
        return where(side > 0, is_beyond, ops.invert(is_beyond))

    return _FarOperations(
        Rare(f"far-mass-{family.name}", is_far, log_mass),
        Rare(f"far-level-{family.name}", is_far_to_draw, log_level),
        Search(f"far-quantile-{family.name}", is_far_to_draw, is_reached, support),
    )


@once
def _narrow_operations(family: Family) -> tuple[Rare, Rare]:
    """The log mass, by the midpoint rule, and a uniform draw. Each stays `usual` unless the density is level."""

    def is_narrow(usual: Num, tail: Num, beyond: Num, *_: Num) -> Num:
        return tail - beyond < _NARROW * tail

    def points(low: Num, high: Num) -> tuple[Num, Num, Num, Num]:
        """The first, the middle and the last, and the width, or for counts how many there are."""
        if family.kind is Kind.FLOAT:
            return low, 0.5 * (low + high), high, high - low
        first, last = ops.ceil(low), ops.floor(high)
        return first, ops.floor(0.5 * (first + last)), last, last - first + 1

    def if_level(value: Num, usual: Num, low: Num, high: Num, params: Sequence[Num]) -> Num:
        *places, width = points(low, high)
        first, middle, last = (family.log_density(x, *params) for x in places)
        return where((width > 0) & (abs(first - middle) + abs(last - middle) < _LEVEL), value, usual)

    def log_mass(usual: Num, tail: Num, beyond: Num, low: Num, high: Num, *params: Num) -> Num:
        _, middle, _, width = points(low, high)
        return if_level(log(width) + family.log_density(middle, *params), usual, low, high, params)

    def draw(usual: Num, tail: Num, beyond: Num, low: Num, high: Num, uniform: Num, *params: Num) -> Num:
        first, _, _, width = points(low, high)
        step = width * uniform if family.kind is Kind.FLOAT else ops.floor(width * uniform)
        return if_level(first + step, usual, low, high, params)

    return Rare(f"narrow-mass-{family.name}", is_narrow, log_mass), Rare(f"narrow-draw-{family.name}", is_narrow, draw)


def log_mass(dist: Dist, low: Num, high: Num) -> Num:
    family, params = dist.family, dist.params
    is_upper, inner, outer, tail, beyond = _slice(dist, low, high)
    found = log(ops.maximum(tail - beyond, 0.0))
    if family.far_tails:
        side = where(is_upper, 1.0, -1.0)
        found = _far_operations(family).log_mass(found, tail, side, inner, outer, *params)
    found = _narrow_operations(family)[0](found, found, tail, beyond, *_limits(dist, low, high), *params)
    is_point, point = dist.point
    return where(is_point, where((low <= point) & (point <= high), 0.0, -math.inf), found)


def _require_mass(has_mass: Num, low: Num, high: Num) -> None:
    def complaint(low: Num, high: Num) -> Error:
        return Error(f"truncated needs bounds with some probability between them, but got {low} and {high}")

    ops.require(has_mass, complaint, low, high)


def _check(dist: Dist, low: Num, high: Num) -> None:
    # This draws any delayed parameter, as the mass would. A trace can then share that with the density.
    dist = dist.with_parts([ops.maximum(each, -math.inf) for each in dist.params])
    _require_mass(log_mass(dist, low, high) > -math.inf, low, high)


def weighted_values(dist: Dist) -> tuple[list[Value], list[Num]]:
    """Of a distribution of finitely many. The weights need not sum to 1."""
    if dist.family.options:
        return dist.family.options(*dist.params)
    assert dist.family.outcomes
    values = list(dist.family.outcomes(*dist.params))
    return values, dist.params[0] if dist.family is discrete else [ops.exp(dist.log_density(each)) for each in values]


def _simpler(dist: Dist, low: Num, high: Num) -> Dist | None:
    if dist.family is truncated:
        inner, inner_low, inner_high = dist.params
        return truncated(inner, ops.maximum(low, inner_low), ops.minimum(high, inner_high))
    if dist.family.tails:
        return None
    values, weights = weighted_values(dist)
    are_inside = [(x >= low) & (x <= high) for x in map(real, values)]
    if all(each is True for each in are_inside):
        return dist
    kept = [where(is_inside, weight, 0.0) for is_inside, weight in zip(are_inside, weights, strict=True)]
    _require_mass(sum(kept) > 0, low, high)
    if dist.family.options:
        return Dist(categorical, [vector(map(vector, zip(values, kept, strict=True)))])
    return Dist(discrete, [vector(kept)])


def _log_density(value: Value, dist: Dist, low: Num, high: Num) -> Num:
    if not is_number(value):
        return -math.inf
    x = real(value)
    return where((x >= low) & (x <= high), dist.log_density(value) - log_mass(dist, low, high), -math.inf)


def _draw(noise: Noise, dist: Dist, low: Num, high: Num) -> Num:
    return _inverted(noise.uniform(), _slice(dist, low, high), dist, low, high)


def quantile(share: Num, dist: Dist, low: Num, high: Num) -> Num:
    """The number that has this share of the interval's mass below it."""
    part = _slice(dist, low, high)
    return _inverted(where(part.is_upper, share, 1 - ops.maximum(share, _LEAST_SHARE)), part, dist, low, high)


def _inverted(uniform: Num, part: _Slice, dist: Dist, low: Num, high: Num) -> Num:
    """`uniform` is the share of the mass between the number and the inner end."""
    family, params = dist.family, dist.params
    assert family.tails
    is_upper, inner, outer, tail, beyond = part
    level = beyond + (tail - beyond) * (1 - uniform)
    x = where(is_upper, family.tails.from_above(level, *params), family.tails.from_below(level, *params))
    if family.far_tails:
        far, side = _far_operations(family), where(is_upper, 1.0, -1.0)
        log_level = far.log_level(0.0, tail, side, inner, outer, uniform, *params)
        x = far.quantile(x, tail, side, inner, log_level, *params)
    x = _narrow_operations(family)[1](x, x, tail, beyond, *_limits(dist, low, high), uniform, *params)
    is_point, point = dist.point
    if family.kind is Kind.INT:
        return drawn_count(ops.clamp(where(is_point, point, x), ops.ceil(low), ops.floor(high)))
    return ops.clamp(where(is_point, point, x), ops.to_float(low), ops.to_float(high))


def _outcomes(dist: Dist, low: float, high: float) -> Sequence[int]:
    if dist.family.kind is not Kind.INT:
        return ()
    if dist.family.outcomes and not any(isinstance(each, Varying) for each in dist.params):
        whole = dist.family.outcomes(*dist.params)
        low, high = max(low, whole[0]), min(high, whole[-1])
    return range(math.ceil(max(low, dist.limits[0])), math.floor(high) + 1)


def _limits(dist: Dist, low: Num, high: Num) -> tuple[Num, Num]:
    return ops.maximum(low, dist.limits[0]), ops.minimum(high, dist.limits[1])


def is_of_numbers(dist: Dist) -> bool:
    family = dist.family
    if family.options:
        return all(map(is_number, family.options(*dist.params)[0]))
    return family is truncated or (family.kind in (Kind.INT, Kind.FLOAT) and bool(family.tails or family.outcomes))


truncated = Family(
    "truncated",
    [
        Parameter("dist", "distribution", Structure("a built-in {} of numbers", distribution, is_of_numbers)),
        Parameter("min", "lower bound", REAL),
        Parameter("max", "upper bound", REAL),
    ],
    Kind.ANY,
    None,
    _log_density,
    _draw,
    check=_check,
    simpler=_simpler,
    outcomes=_outcomes,
    limits=_limits,
    bulk=lambda dist, low, high: dist.bulk,
)
