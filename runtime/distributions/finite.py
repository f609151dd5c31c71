"""Which distributions have finitely many outcomes, so that a draw from one can be summed over."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, product
from typing import NamedTuple

from ppc.grammar.values import Value, identity, vector
from ppc.runtime.coercion import equal
from ppc.runtime.distributions.discrete import COUNT_LIMIT, discrete
from ppc.runtime.distributions.family import Dist
from ppc.runtime.linear import is_zero
from ppc.runtime.ops import Num, Varying, where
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

    def merged(self) -> "Finite":
        """In each run, the first possible listing of a value takes the weight of the others.

        Then the likeliest outcome is the likeliest value. Sums need no such care, which may compare every pair.
        """
        if self.options is None:
            return self
        weights = list(self.dist.params[0])
        holders: defaultdict[object, list[int]] = defaultdict(list)  # by constant; all that vary are under `Varying`
        for at, option in enumerate(self.options):
            key = identity(option) if is_data(option) else Varying
            for other in chain(*holders.values()) if key is Varying else holders[key] + holders[Varying]:
                moved = where(equal(self.options[other], option) & (weights[other] > 0), weights[at], 0.0)
                weights[other], weights[at] = weights[other] + moved, weights[at] - moved
            if not is_zero(weights[at]):
                holders[key].append(at)
        return self._replace(dist=Dist(discrete, [vector(weights)]))


def as_finite(dist: Dist, extent: Extent = lambda _: None) -> Finite | None:
    """An outcome means the same whichever runs share a batch, though the range of outcomes covers only theirs."""
    family = dist.family
    if family.options:
        options, weights = family.options(*dist.params)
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
