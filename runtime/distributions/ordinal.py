"""Distributions that come from an order: categories between cutpoints, and the least of several draws."""

import math
from functools import reduce
from itertools import pairwise
from operator import and_

from ppc.grammar.values import vector
from ppc.runtime import ops
from ppc.runtime.distributions.continuous import logistic
from ppc.runtime.distributions.cumulative import log_tail
from ppc.runtime.distributions.discrete import discrete
from ppc.runtime.distributions.family import Dist, Family, Noise, Parameter, distribution
from ppc.runtime.distributions.links import log1m_exp
from ppc.runtime.distributions.special import log_inv_logit
from ppc.runtime.distributions.truncation import quantile, truncated
from ppc.runtime.domains import COUNT, FINITE, POSITIVE, REAL, REALS, Structure
from ppc.runtime.linear import Vector
from ppc.runtime.ops import Kind, Num, where


def _is_increasing(numbers: Vector) -> Num:
    ends = [FINITE.contains(each) for each in (*numbers[:1], *numbers[-1:])]
    return reduce(and_, [*ends, *(a <= b for a, b in pairwise(numbers))], bool(numbers))


CUTPOINTS = Structure("a vector of finite {} in increasing order", REALS.coerce, _is_increasing)


def _category_log_density(x: Num, location: Num, cutpoints: Vector) -> Num:
    """A difference of two sigmoids is a product of three factors, and an end category has only one of them."""
    last = len(cutpoints)
    lower, upper, log_gap = cutpoints[0], cutpoints[0], 0.0
    for category, (start, end) in enumerate(pairwise(cutpoints), 1):
        is_this = ops.eq(x, category)
        lower, upper = where(is_this, start, lower), where(is_this, end, upper)
        log_gap = where(is_this, log1m_exp(start - end), log_gap)
    above = where(x > 0, log_inv_logit(location - where(x < last, lower, cutpoints[-1])), 0.0)
    below = where(x < last, log_inv_logit(upper - location), 0.0)
    return where(x <= last, above + below + log_gap, -math.inf)


def _category_draw(noise: Noise, location: Num, cutpoints: Vector) -> Num:
    score = logistic.draw(noise, location, 1.0)
    return sum(where(cutpoint < score, 1, 0) for cutpoint in cutpoints)


def _as_discrete(location: Num, cutpoints: Vector) -> Dist:
    logs = [_category_log_density(each, location, cutpoints) for each in range(len(cutpoints) + 1)]
    return Dist(discrete, [vector(map(ops.exp, logs))])


def _least_log_density(x: Num, dist: Dist, count: Num) -> Num:
    if count == 1:
        return dist.log_density(x)
    of_others = where(count > 1, (count - 1) * log_tail(dist, x, is_upper=True), 0.0)
    return ops.log(count) + dist.log_density(x) + of_others


def _least_draw(noise: Noise, dist: Dist, count: Num) -> Num:
    return quantile(-ops.expm1(ops.log1p(-noise.uniform()) / count), *dist.params)


def _least_bulk(dist: Dist, count: Num) -> tuple[Num, Num]:
    """As if the draws were spread evenly over what the bounds leave of two spreads around the centre."""
    (low, high), (centre, spread) = dist.limits, dist.bulk
    start = ops.maximum(low, ops.minimum(centre - 2 * spread, high - 0.5 * spread))
    end = ops.minimum(high, ops.maximum(centre + 2 * spread, start + 0.5 * spread))
    gap = (end - start) / (count + 1)
    return start + gap, where(low > -math.inf, 1.5 * gap, spread)


def _is_cut_and_continuous(dist: Dist) -> bool:
    return dist.family is truncated and dist.kind is Kind.FLOAT


_CUT_AND_CONTINUOUS = Structure("a truncated, continuous {}", distribution, _is_cut_and_continuous)

ordered_logistic = Family(
    "ordered-logistic", [Parameter("loc", "location", REAL), Parameter("cutpoints", "cutpoints", CUTPOINTS)],
    Kind.INT, COUNT, _category_log_density, _category_draw,
    outcomes=lambda location, cutpoints: range(len(cutpoints) + 1),
    unlinked=_as_discrete,
)  # fmt: skip
least_of = Family(  # each draw of `ordered` is the least of those that are left, which all lie above the one before
    "ppc/least-of",
    [
        Parameter("dist", "distribution", _CUT_AND_CONTINUOUS),
        Parameter("n", "number of draws", POSITIVE),
    ],
    Kind.FLOAT, REAL, _least_log_density, _least_draw,
    limits=lambda dist, count: dist.limits,
    bulk=_least_bulk,
)  # fmt: skip
