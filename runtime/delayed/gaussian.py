"""Arc reversal in the linear-Gaussian part of the graph.

Whatever is about to be used is first exposed: its other ancestors are moved behind it, where they
keep their joint distribution but are not visited again. So a chain or a tree costs a constant a step.

Between variables that both have noise, a reversal is a Givens rotation of the square root of the precision, and is
stable (Shachter and Kenley, "Gaussian influence diagrams", 1989). Into a variable with no noise, it divides by a slope
that may be only rounding error. So such a variable is replaced by its definition wherever it is a parent,
and only joins and loops reverse arcs into one, with the care that `Machine.make_safe` takes.
"""

import heapq
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Protocol

from ppc.runtime import ops
from ppc.runtime.delayed.graph import Gaussian, Graph, Variable
from ppc.runtime.linear import MAX_CANCELLATION, is_zero, lost_digits, minus, plus, times
from ppc.runtime.ops import Hint, Num, Varying

Slopes = Mapping[Variable, Num]

LEAST_DIVISOR = 1e-6  # no rounding error in a slope is as large, unless the slopes span ten orders of magnitude
_ROUNDING = 4 * sys.float_info.epsilon  # what is left of a slope that cancels is dropped, which keeps the graph sparse
_DENSE = 8  # parents a variable; in so dense a graph, visiting all ancestors costs less than moving them
_COEFFICIENTS_PER_STEP, _LOOKS_PER_COEFFICIENT = 8, 64  # that take about as long
_PIVOT_RATIO = 1e3  # how much smaller than the largest part of a sum its pivot may be; each power of ten costs a digit
_HUB = 200  # the neighbours of a variable with more children than this are not worth counting again


class TooMuchAlgebra(Exception):
    """A graph has used up its allowance."""


def combined(a: Slopes, a_scale: Num, b: Slopes, b_scale: Num, rounding: float = _ROUNDING) -> dict[Variable, Num]:
    slopes = {variable: times(a_scale, slope) for variable, slope in a.items()}
    _accumulate(slopes, b, b_scale, rounding)
    return nonzero(slopes)


def _accumulate(slopes: dict[Variable, Num], more: Slopes, scale: Num, rounding: float = _ROUNDING) -> None:
    for variable, slope in more.items():
        part = times(scale, slope)
        total = slopes[variable] = plus(slopes.get(variable, 0.0), part)
        if not isinstance(total, Varying) and abs(total) < rounding * abs(part):
            slopes[variable] = 0.0


def nonzero(slopes: Slopes) -> dict[Variable, Num]:
    return {variable: slope for variable, slope in slopes.items() if not is_zero(slope)}


def _noiseless_parents(distribution: Gaussian) -> list[Variable]:
    """The last first, so that a walk back over them meets them in their own order."""
    return [parent for parent in reversed(list(distribution.slopes)) if is_zero(parent.distribution.variance)]


def _parents_first(variables: Iterable[Variable], parents: Callable[[Variable], Iterable[Variable]]) -> list[Variable]:
    """The variables, and all that can be reached from them."""
    order: dict[Variable, None] = {}
    opened: set[Variable] = set()
    waiting = list(variables)[::-1]
    while waiting:
        variable = waiting[-1]
        if variable in opened:
            order[waiting.pop()] = None
        else:
            opened.add(variable)
            waiting += reversed([parent for parent in parents(variable) if parent not in order])
    return list(order)


def _part(variable: Variable, slope: Num) -> float:
    """The sd that a variable's own noise adds to a sum. A factor that varies is taken to be about 1."""
    variance = variable.distribution.variance
    sd = 1.0 if isinstance(variance, Varying) else math.sqrt(variance)
    return sd if isinstance(slope, Varying) else sd * abs(float(slope))


def largest_part(form: Gaussian) -> float:
    return max((_part(each, slope) for each, slope in form.slopes.items()), default=0.0)


def reversal(prior: Num, slope: Num, noise: Num, is_positive: bool) -> tuple[Num, Num, Num]:
    """For y = slope x + e, from the variances of x and e: that of y, the gain, and the share of x's that is left.

    Nothing is subtracted, so a vague prior and a precise reading lose no digits.
    """
    covariance = times(slope, prior)
    total = plus(times(slope, covariance), noise)
    if is_zero(noise) and not isinstance(slope, Varying):
        return total, 1 / slope, 0.0
    if is_positive:
        return total, ops.div(covariance, total), ops.div(noise, total)
    is_random = total > 0
    return (
        total,
        ops.where(is_random, ops.div(covariance, total), 0.0),
        ops.where(is_random, ops.div(noise, total), 1.0),
    )


def _suggest(**names: Num) -> None:
    """Name numbers for the compiled program to show."""
    for name, number in names.items():
        if isinstance(number, Varying) and number.name is None:
            number.name = Hint(name)


def _least_connected_first(
    movers: Sequence[Variable],
    places: Mapping[Variable, int],
    children: Mapping[Variable, set[Variable]],
    spend: Callable[[int], None],
) -> Iterator[Variable]:
    """Moving a variable joins all its neighbours to each other, so take the one with the fewest each time.

    Among equals the longest unused goes first, and so ends up farthest from what is used next.
    """

    def neighbours(variable: Variable) -> set[Variable]:
        family = [variable, *(child for child in children[variable] if child in places)]
        parents = [member.distribution.slopes for member in family]
        spend(sum(map(len, parents)) // _LOOKS_PER_COEFFICIENT)
        return set(family).union(*parents)

    ticks = count(1)  # so that two entries for one variable never tie
    sizes = {mover: len(neighbours(mover)) for mover in movers}
    queue = sorted((size, mover.last_used, places[mover], 0, mover) for mover, size in sizes.items())
    while queue:
        size, *_, mover = heapq.heappop(queue)
        if sizes.get(mover) == size and mover in places:
            near = neighbours(mover)
            del sizes[mover]
            yield mover
            for other in (each for each in near if each in sizes and each in places):
                if len(children[other]) < _HUB and (now := len(neighbours(other))) != sizes[other]:
                    sizes[other] = now
                    heapq.heappush(queue, (now, other.last_used, places[other], next(ticks), other))


class Machine(Protocol):
    """What the graph needs of the evaluator that owns it."""

    def count_step(self) -> None:
        """Algebra counts as steps, so every budget of steps also bounds it."""

    def draw_conjugate(self, variable: Variable) -> Num:
        """A precision gets a value when distributions that do not share it must meet."""

    def is_divisor(self, slope: Varying) -> bool:
        """Whether it is nonzero, and more than what a cancellation may have left."""

    def make_safe(self, parent: Variable, slope: Num, noise: Num) -> bool:
        """Whether it can see to it that an arc with this slope, to a child with this variance, is safe to reverse."""

    def check_sound(self, distribution: Gaussian) -> None:
        """The distribution is about to be used, which it must not be if it `is_doubtful`."""


class Gaussians(Graph):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self._machine = machine
        self._uncounted = 0
        self._least_noise = math.inf  # the variance of the most precise observation so far
        self.allowance = math.inf  # of coefficients

    def _spend(self, coefficients: int) -> None:
        self.allowance -= coefficients
        if self.allowance < 0:
            raise TooMuchAlgebra
        steps, self._uncounted = divmod(self._uncounted + coefficients, _COEFFICIENTS_PER_STEP)
        for _ in range(steps):
            self._machine.count_step()

    def resolved(self, distribution: Gaussian) -> Gaussian:
        """The same, with each parent that has no noise replaced by its definition, or its value if it is drawn."""
        if noiseless := _noiseless_parents(distribution):
            offset, slopes, is_doubtful = distribution.offset, dict(distribution.slopes), distribution.is_doubtful
            for variable in reversed(_parents_first(noiseless, lambda each: _noiseless_parents(each.distribution))):
                slope = slopes.pop(variable, 0.0)
                offset = plus(offset, times(slope, variable.distribution.offset))
                _accumulate(slopes, variable.distribution.slopes, slope)
                self._spend(len(variable.distribution.slopes))
                is_doubtful |= variable.distribution.is_doubtful
            distribution = distribution._replace(offset=offset, slopes=nonzero(slopes), is_doubtful=is_doubtful)
        return (
            self.unscaled(distribution)
            if distribution.precision and distribution.precision.distribution.is_drawn is not False
            else distribution
        )

    def unscaled(self, distribution: Gaussian) -> Gaussian:
        if distribution.precision is None:
            return distribution
        return distribution._replace(
            variance=times(distribution.variance, 1 / self._machine.draw_conjugate(distribution.precision)),
            precision=None,
            sd=None,
        )

    def ancestry(self, variables: Iterable[Variable]) -> list[Variable]:
        """The variables and their ancestors that have noise, parents first."""

        def parents(variable: Variable) -> Iterable[Variable]:
            if (distribution := self.resolved(variable.distribution)) is not variable.distribution:
                self.assign(variable, distribution)
            return distribution.slopes

        order = _parents_first(variables, parents)
        self._spend(len(order))
        return order

    def substitute(self, form: Gaussian, new: Variable) -> bool:
        """Make `new` equal a sum, by a change of variables, if that is safe.

        It takes over the noise of one of the sum's variables, the pivot, which is then defined by the others.
        """
        form = self.resolved(form)
        self._machine.check_sound(form)
        ancestors = {parent for each in self.ancestry(form.slopes) for parent in each.distribution.slopes}
        least = largest_part(form) / _PIVOT_RATIO
        for pivot, slope in reversed(list(form.slopes.items())):
            is_large = _part(pivot, slope) >= least and self._is_sure(slope)
            if is_large and pivot.distribution.is_proper and pivot not in ancestors and not pivot.defines_a_pivot:
                break
        else:
            return False
        own, others = pivot.distribution, {each: factor for each, factor in form.slopes.items() if each is not pivot}
        self._machine.check_sound(own)
        offset, slopes = plus(form.offset, times(slope, own.offset)), combined(others, 1.0, own.slopes, slope)
        self.assign(new, Gaussian(offset, slopes, times(slope * slope, own.variance), True, own.precision))
        for each in (new, *others):
            each.defines_a_pivot = True
        inverse = ops.div(1.0, slope)
        self.assign(pivot, Gaussian(times(-inverse, form.offset), combined(others, -inverse, {new: 1.0}, inverse), 0.0))
        return True

    def _is_sure(self, slope: Num) -> bool:
        """Whether a variance that it multiplies stays positive."""
        return self._machine.is_divisor(slope) if isinstance(slope, Varying) else bool(slope * slope > 0)

    def expose(self, variables: Collection[Variable], ancestry: list[Variable] | None = None) -> list[Variable]:
        """Leave these with no ancestors but one another, and list them parents first."""
        order = self.ancestry(variables) if ancestry is None else ancestry
        for variable in variables:
            variable.last_used = self.tick()
        if len(order) > len(variables):
            self.move_behind(order, [each for each in order if each not in variables], is_any_order=True)
        return [each for each in order if each in variables]

    def arrange(self, variables: Sequence[Variable]) -> None:
        """Leave each with no parents but those before it."""
        self.move_behind(self.expose(dict.fromkeys(variables)), variables[::-1])

    def move_behind(self, order: Sequence[Variable], movers: Sequence[Variable], is_any_order: bool = False) -> None:
        """Reverse arcs until no variable of `order`, which lists parents first, has a mover as a parent."""
        places = {variable: place for place, variable in enumerate(order)}
        children: defaultdict[Variable, set[Variable]] = defaultdict(set)
        for variable in order:
            for parent in variable.distribution.slopes:
                children[parent].add(variable)
        ordered: Iterable[Variable] = movers
        if is_any_order and len(movers) > 1:
            ordered = _least_connected_first(movers, places, children, self._spend)
        for mover in ordered:
            del places[mover]
            for child in sorted([each for each in children[mover] if each in places], key=places.__getitem__):
                if mover in child.distribution.slopes:
                    self.assign(child, self._reverse(mover, child.distribution, child))
                    for parent in child.distribution.slopes:
                        children[parent].add(child)

    def condition(self, distribution: Gaussian, value: Num | None) -> Gaussian:
        """Take in that a variable of this distribution has `value`, if one is given, and return its marginal."""
        order = self.ancestry(distribution.slopes)
        if sum(len(each.distribution.slopes) for each in order) <= _DENSE * len(order):
            order = self.expose(distribution.slopes, order)
        if value is not None and type(noise := distribution.variance) is float and noise > 0:
            self._least_noise = min(self._least_noise, noise)
        largest = largest_part(distribution) if len(distribution.slopes) > 1 else 0.0
        for parent in reversed(order):
            if parent in distribution.slopes:
                distribution = self._reverse(parent, distribution, value)
        self._machine.check_sound(distribution)
        if (
            type(total := distribution.variance) is float
            and largest > MAX_CANCELLATION * max(total, self._least_noise) ** 0.5
        ):
            raise lost_digits()
        return distribution

    def marginal(self, distribution: Gaussian) -> Gaussian:
        return self.condition(distribution, None)

    def _reverse(self, parent: Variable, below: Gaussian, child: Variable | Num | None) -> Gaussian:
        """A child's distribution without this parent. The parent's becomes one given the child, or given its value."""
        others = dict(below.slopes)
        slope = others.pop(parent)
        is_division = below.is_singular and not is_zero(parent.distribution.variance)
        is_risky = is_division and child is not None and not self._machine.make_safe(parent, slope, below.variance)
        above: Gaussian = parent.distribution
        is_doubtful = above.is_doubtful or below.is_doubtful
        if above.precision is not below.precision and not is_zero(above.variance) and not is_zero(below.variance):
            above, below = self.unscaled(above), self.unscaled(below)
        self._spend(len(others) + len(above.slopes) + 1)
        offset, slopes = plus(below.offset, times(slope, above.offset)), combined(others, 1.0, above.slopes, slope)
        if is_zero(above.variance):
            return below._replace(offset=offset, slopes=slopes, is_doubtful=is_doubtful)
        is_proper = below.is_proper or (above.is_proper and not is_risky and self._is_sure(slope))
        if child is None:  # a marginal needs no gain
            total = plus(times(slope, times(slope, above.variance)), below.variance)
        else:
            total, gain, kept = reversal(above.variance, slope, below.variance, is_proper)
            _suggest(mean=offset, variance=total, gain=gain, kept=kept)
            pulls = combined(above.slopes, kept, others, -gain)
            if isinstance(child, Variable):
                pulls[child] = gain
            surprise = minus(0.0 if isinstance(child, Variable) else child, below.offset)
            centre = plus(times(kept, above.offset), times(gain, surprise))
            variance, name = times(above.variance, kept), parent.name or "posterior"
            _suggest(**{f"{name}-mean": centre, f"{name}-variance": variance})
            distribution = Gaussian(centre, pulls, variance, above.is_proper and below.is_proper, above.precision)
            if above.is_singular or below.is_singular or is_doubtful:
                distribution = distribution._replace(may_lack_noise=True, is_doubtful=is_doubtful or is_risky)
            self.assign(parent, distribution)
        sd = above.sd if total is above.variance else None
        may_lack_noise = below.is_singular and not is_proper
        return Gaussian(offset, slopes, total, is_proper, above.precision, sd, may_lack_noise, is_doubtful)
