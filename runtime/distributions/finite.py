"""Which distributions have finitely many outcomes, so that a draw from one can be summed over."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from ppc.grammar.values import Value, identity, vector
from ppc.runtime.distributions.discrete import COUNT_LIMIT, discrete
from ppc.runtime.distributions.family import Dist
from ppc.runtime.ops import Num, Varying
from ppc.runtime.values import is_data, item

MAX_OUTCOMES = 100_000
Extent = Callable[[Varying], tuple[float, float] | None]  # the least and the most that a number may be


class Finite(NamedTuple):
    """`dist` gives one of the `outcomes`, which are booleans or integers. With `options`, that is an index."""

    dist: Dist
    outcomes: Sequence[int]
    options: Sequence[Value] | None = None

    def value(self, outcome: Num) -> Value:
        return outcome if self.options is None else item(vector(self.options), outcome)


def _merged(options: list[Value], weights: list[Num]) -> tuple[list[Value], list[Num]]:
    """A value that is listed twice is one outcome, or the likeliest outcome would not be the likeliest value."""
    if not all(map(is_data, options)):
        return options, weights
    totals: dict[object, tuple[Value, Num]] = {}
    for option, weight in zip(options, weights, strict=True):
        key = identity(option)
        totals[key] = option, (totals[key][1] + weight if key in totals else weight)
    return [option for option, _ in totals.values()], [weight for _, weight in totals.values()]


def as_finite(dist: Dist, extent: Extent = lambda _: None) -> Finite | None:
    family = dist.family
    if family.options:
        options, weights = _merged(*family.options(*dist.params))
        return Finite(Dist(discrete, [vector(weights)]), range(len(options)), options)
    if not family.outcomes:
        return None
    ends = [(extent(each) or (-math.inf, math.inf)) if isinstance(each, Varying) else (each,) for each in dist.params]
    try:
        found = [family.outcomes(*corner) for corner in product(*ends)]
    except OverflowError:  # a parameter has no bound
        return None
    if not (ranges := [each for each in found if isinstance(each, range)]):
        return Finite(dist, found[0]) if found[0] else None
    low, high = min(each.start for each in ranges), max(each.stop for each in ranges)
    is_drawable = max(-low, high - 1) < COUNT_LIMIT
    return Finite(dist, range(low, high)) if is_drawable and 0 < high - low <= MAX_OUTCOMES else None
