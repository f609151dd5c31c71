"""Interval arithmetic on terms, which proves most checks needless."""

import math
from collections.abc import Callable, Sequence
from itertools import product

from ppc.runtime import ops
from ppc.runtime.distributions.special import normal_below
from ppc.runtime.ops import Num, Op, Varying
from ppc.runtime.population import Array

Bounds = tuple[float, float] | None  # None if the number may be NaN, or may be no number

LARGEST_NORMAL = 9.0  # no standard normal draw is larger
_RISING = (ops.exp, ops.floor, ops.ceil, ops.rint, ops.to_float, ops.to_int, ops.minimum, ops.maximum, ops.atan)


def bounds_of(number: Num) -> Bounds:
    if isinstance(number, Varying):
        return getattr(number, "bounds", None)
    return (number, number) if number == number else None


def bounds_of_entries(entries: Array) -> Bounds:
    low, high = float(entries.min()), float(entries.max())
    return None if math.isnan(low) else (low, high)


def hull(ranges: Sequence[Bounds]) -> Bounds:
    known = [bounds for bounds in ranges if bounds]
    return (min(low for low, _ in known), max(high for _, high in known)) if len(known) == len(ranges) else None


def result_bounds(op: Op, args: Sequence[Num], bounds_of: Callable[[Num], Bounds] = bounds_of) -> Bounds:
    if op.kind is ops.Kind.BOOL:
        return None
    ranges = [bounds for arg in args[op is ops.select :] if (bounds := bounds_of(arg))]
    if len(ranges) < len(args) - (op is ops.select):
        return (-math.inf, math.inf) if op is ops.to_int else None
    low, high = ranges[-1]
    if op is ops.select:
        return min(ranges[0][0], low), max(ranges[0][1], high)
    if op is ops.absolute or (op is ops.mul and args[0] is args[1]):
        nearest, farthest = max(low, -high, 0), max(-low, high)
        return (nearest, farthest) if op is ops.absolute else (float(nearest) * nearest, float(farthest) * farthest)
    if op in (ops.sin, ops.cos):
        return (-1.0, 1.0) if max(-low, high) < math.inf else None
    if op is normal_below:
        return 0.0, 1.0
    if op is ops.lgamma:
        return (-1.0, max(op(float(low)), op(float(high))) + 1) if low > 0 else None
    is_monotone = (op is ops.log1p and low >= -1) or op in (ops.add, ops.sub, ops.neg, *_RISING)
    if op is ops.mul:
        is_monotone = not any(a[0] <= 0 <= a[1] and math.inf in (-b[0], b[1]) for a, b in (ranges, ranges[::-1]))
    if is_monotone or (op is ops.div and (low > 0 or high < 0)) or (op in (ops.sqrt, ops.log) and low >= 0):
        corners = [op(*map(float, corner)) for corner in product(*ranges)]
        if not any(map(math.isnan, corners)):
            return min(corners), min(max(corners), 1.0) if op is ops.div and _is_share(*args) else max(corners)
    return None


def _is_share(part: Num, whole: Num) -> bool:
    """Whether `whole` is the sum of `part` and another number, and neither is negative."""
    summands = whole.args if getattr(whole, "op", None) is ops.add else ()
    return any(each is part for each in summands) and all(verdict(ops.le, 0, each) for each in summands)


def verdict(op: Op, a: Num, b: Num, bounds_of: Callable[[Num], Bounds] = bounds_of) -> bool | None:
    """The outcome of a comparison, if the bounds settle it."""
    left, right = bounds_of(a), bounds_of(b)
    if left is None or right is None:
        return None
    if a is b:
        return op is not ops.lt
    if op is ops.eq:
        return False if left[1] < right[0] or right[1] < left[0] else left[0] == left[1] == right[0] == right[1] or None
    return True if op(left[1], right[0]) else False if not op(left[0], right[1]) else None
