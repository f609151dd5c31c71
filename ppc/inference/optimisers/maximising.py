"""Finds a local maximum of a log evidence, with no bounds or scales declared.

A concave function is left to Newton's method. Otherwise each round probes along every axis, which finds the scales and
escapes plateaus, and then runs L-BFGS in coordinates that keep it inside the bounds. It has converged when neither that
nor a start from nearby gains anything.
Probes rescue a badly scaled start but are greedy, so there are two searches: one begins with them, and one does not.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppc.inference.optimisers.newton import BatchObjective, newton_maximum
from ppc.runtime.population import Array

Objective = Callable[[Array], tuple[float, Array]]  # the value, which is -inf at a rejected point, and the gradient

UNBOUNDED = "the evidence grows without limit"
UNSETTLED = "it did not converge; fit the output again to go on from there"
SLANTED = "it stopped at an edge of what the program allows, along which the evidence may still rise"
STUCK = "the program allows no value near this one, so it cannot be fitted"
NOISY = "it stopped where rounding errors swamp the evidence"
STEPPED = "the evidence changes only in jumps, which give no gradient to follow"

_ROUNDS, _STEPS = 30, 1000
_SCATTERED_STARTS = 3
_MAX_PROBED = 100  # axes in one round
_DROP = 0.5  # in the log evidence, at one standard error from a maximum
_RUNG, _MAX_RUNGS, _MAX_FLAT_RUNGS = 4.0, 600, 15
_FEW_HALVINGS, _ALL_HALVINGS = 5, 60
_HAIR = 1e-9


class Maximum(NamedTuple):
    """`doubt` says why it may not be one, and `culprit` is the coordinate that shows this, if one does."""

    point: Array
    value: float
    doubt: str | None = None
    culprit: int | None = None


class _Point(NamedTuple):
    x: Array
    value: float
    gradient: Array
    has_overflowed: bool = False


def maximise(batch_objective: BatchObjective, start: Array) -> Maximum:
    """The objective must be finite at the start."""

    def objective(point: Array) -> tuple[float, Array]:
        values, gradients = batch_objective(point[:, None])
        return float(values[0]), gradients[:, 0]

    with np.errstate(all="ignore"):
        if found := newton_maximum(batch_objective, start):
            return Maximum(*found)
        search = _Search(objective, np.array(start, float))
        best = _better(search.run(True), _Search(objective, search.start.x).run(False))
        for _ in range(_SCATTERED_STARTS * search.is_symmetric):
            other = _Search(objective, search.scattered())
            best = _better(best, other.run(False)) if math.isfinite(other.start.value) else best
        found = newton_maximum(batch_objective, best.point)  # it can follow a ridge that is too narrow for the searches
    return Maximum(*found) if found and found[1] > best.value + _tolerance(best.value) else best


def _better(first: Maximum, second: Maximum) -> Maximum:
    if (first.doubt is None) != (second.doubt is None) and UNBOUNDED in (first.doubt, second.doubt):
        return second if first.doubt else first  # a mixture is unbounded, but has proper maxima too
    return second if second.value > first.value + 10 * _tolerance(first.value) else first


def _tolerance(value: float) -> float:
    return 1e-5 + 1e-11 * abs(value)


def _with(x: Array, where: int | NDArray[np.intp], value: float) -> Array:
    changed = x.copy()
    changed[where] = value
    return changed


class _Search:
    def __init__(self, objective: Objective, start: Array) -> None:
        self.objective = objective
        value, gradient = objective(start)
        self.start = self.best = _Point(start, value, np.nan_to_num(gradient, posinf=1.0, neginf=-1.0))
        self.reach = 0.1 * np.where(start == 0, 1.0, abs(start))  # how far along each axis the value has dropped
        self.low, self.high = np.full(len(start), -math.inf), np.full(len(start), math.inf)
        self.pinned: dict[int, _Point] = {}  # axes that press against some other bound, with a point just past it
        self.generator = np.random.default_rng(0)

    @property
    def tolerance(self) -> float:
        return _tolerance(self.best.value)

    @property
    def is_symmetric(self) -> bool:
        """Whether most coordinates that matter start with a twin, as when a mixture's parts all start alike."""
        pairs = zip(self.start.x.tolist(), self.start.gradient.tolist(), strict=True)
        twins = Counter((x, f"{slope:.9g}") for x, slope in pairs if slope)
        return 2 * sum(count for count in twins.values() if count > 1) > sum(twins.values())

    def scattered(self) -> Array:
        """The start, moved by about the spread of the data wherever there is no bound."""
        is_free = np.isinf(self.low) & np.isinf(self.high)
        spread = np.median(self.reach[is_free]) * math.sqrt(abs(self.best.value)) if is_free.any() else 0.0
        chart = _Chart(self.start.x, self.low, self.high, np.where(is_free, 0.3 * spread, math.inf), [])
        matters = (self.start.gradient != 0) | (self.best.gradient != 0)
        return chart.point(matters * np.where(is_free, 1.0, 0.3) * self.generator.normal(size=len(matters)))[0]

    def at(self, x: Array) -> _Point:
        if np.isfinite(x).all():
            value, gradient = self.objective(x)
            if not value > -math.inf:
                return _Point(x, -math.inf, gradient)
            if value < math.inf and np.isfinite(gradient).all():
                return _Point(x, value, gradient)
        return _Point(x, -math.inf, x, True)

    def offer(self, point: _Point) -> bool:
        is_better = point.value > self.best.value + self.tolerance
        self.best = point if is_better else self.best
        return is_better

    def run(self, probes_first: bool) -> Maximum:
        self.find_bounds()
        if not probes_first:
            self.offer(self.climb(self.best, 0.5))
        doubt, culprit = self.diagnose() if self.converge() else (UNSETTLED, None)
        if doubt == UNSETTLED and (culprit := self.runaway()) is not None:
            doubt = UNBOUNDED
        if doubt is None:
            self.settle()
        return Maximum(self.best.x, self.best.value, doubt, culprit)

    def converge(self) -> bool:
        for _ in range(_ROUNDS):
            before, self.pinned = self.best.value, {}
            for axis in np.argsort(-abs(self.best.gradient), kind="stable")[:_MAX_PROBED].tolist():
                self.probe(axis)
            self.best = self.climb(self.best, 0.0)
            if self.best.value <= before + self.tolerance and not self.offer(self.climb(self.best, 0.5)):
                return True
        return False

    # Bounds: the ends of a scale, a probability or a correlation.

    def find_bounds(self) -> None:
        for bounds, outward, places in ((self.low, -1, (0.0, -1.0)), (self.high, 1, (0.0, 1.0))):
            for bound in places:
                groups = [np.nonzero(np.isinf(bounds) & ((bound - self.start.x) * outward >= 0))[0]]
                while groups:
                    group = groups.pop()
                    if len(group) and self.at(_with(self.start.x, group, bound + outward * _HAIR)).value == -math.inf:
                        groups += np.array_split(group, 2) if len(group) > 1 else []
                        bounds[group] = bound if len(group) == 1 else bounds[group]
        x = self.start.x
        inside = self.at(x + 1e-3 * (x == self.low) - 1e-3 * (x == self.high))  # on a bound, a gradient can mislead
        self.best = inside if inside.value > -math.inf else self.best

    def settle(self) -> None:
        """Where it costs nothing, a number goes back to its start, or onto the bound that it has all but reached."""
        for axis, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            x, is_idle = self.best.x[axis], self.best.gradient[axis] == 0 == self.start.gradient[axis]
            bound = high if self.best.gradient[axis] > 0 else low
            if is_idle or math.isfinite(bound):
                moved = _with(self.best.x, axis, self.start.x[axis] if is_idle else bound)
                value, gradient = self.objective(moved)
                is_near = is_idle or abs(bound - x) < 1e-3 * self.reach[axis] or value > self.best.value
                if is_near and self.best.value - 1e-4 * self.tolerance <= value < math.inf:
                    self.best = _Point(moved, value, gradient)

    # Moves.

    def probe(self, axis: int) -> None:
        slope = self.best.gradient[axis]
        reaches = [self.probe_toward(axis, sign) for sign in ([math.copysign(1, slope)] if slope else [1, -1])]
        self.reach[axis] = min(reaches) if min(reaches) < math.inf else 0.1 * abs(self.best.x[axis]) or self.reach[axis]

    def probe_toward(self, axis: int, sign: float) -> float:
        """Take the best of some steps along an axis. Gives the length of one that loses a little, if there is any."""
        origin = top = last = self.best
        x = origin.x[axis]
        room = 0.999 * abs((self.high if sign > 0 else self.low)[axis] - x)
        near, far, step, flat, halvings = 0.0, math.inf, min(max(self.reach[axis], 1e-15 * abs(x)), room), 0, 0
        for _ in range(_MAX_RUNGS):
            point = self.at(_with(origin.x, axis, x + sign * step))
            if point.value < top.value - _DROP - self.tolerance:
                far, beyond = step, point
            else:
                is_flat = abs(point.value - last.value) <= self.tolerance
                if is_flat and abs(point.gradient[axis]) * step < abs(last.gradient[axis]) * near:
                    flat = _MAX_FLAT_RUNGS  # it is levelling off, not leaving a plateau
                flat += is_flat and point.gradient[axis] == 0
                near, last, top = step, point, point if point.value > top.value + self.tolerance else top
            if far == math.inf:
                if flat >= _MAX_FLAT_RUNGS or step == room:
                    break
                step = min(step * _RUNG, room)
            elif near == 0 and x + sign * step / _RUNG != x:
                step /= _RUNG
            elif last.value < top.value - self.tolerance:
                break
            elif halvings < (_FEW_HALVINGS if beyond.value > -math.inf else _ALL_HALVINGS):
                step, halvings = 0.5 * (near + far), halvings + 1
            else:
                if beyond.value == -math.inf and last.value >= top.value and last.gradient[axis] * sign > 0:
                    self.best, self.pinned[axis] = last, beyond
                    return math.inf
                break
        self.offer(top)
        return math.inf if far == math.inf or beyond.value == -math.inf else near or far

    def climb(self, origin: _Point, jitter: float) -> _Point:
        """The best point that L-BFGS meets, from a random start about `jitter` standard errors away."""
        from scipy.optimize import minimize

        chart = _Chart(origin.x, self.low, self.high, self.reach, list(self.pinned))
        start = jitter * self.generator.normal(size=len(origin.x))
        top, top_at = self.at(chart.point(start)[0]) if jitter else origin, start

        def descent(z: Array) -> tuple[float, Array]:
            nonlocal top, top_at
            x, stretch = chart.point(z)
            point = self.at(x)
            if point.value == -math.inf:  # pretend that the line is a parabola, so that the search steps back
                slopes = top.gradient * chart.point(top_at)[1]
                return -top.value + abs(float(slopes @ (z - top_at))), 3 * slopes
            if point.value > top.value:
                top, top_at = point, z.copy()
            return -point.value, -point.gradient * stretch

        if top.value > -math.inf:
            options = {"maxfun": _STEPS, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-7}
            minimize(descent, start, jac=True, method="L-BFGS-B", options=options)
        return top

    # Reasons for doubt.

    def diagnose(self) -> tuple[str | None, int | None]:
        if (culprit := self.runaway()) is not None:
            return UNBOUNDED, culprit
        axes = range(len(self.reach))
        for doubt, shows, suspects in (
            (STUCK, self.is_stuck, self.pinned),
            (SLANTED, self.is_on_slant, self.pinned),
            (STEPPED, self.is_on_step, axes),
        ):
            if (culprit := next(filter(shows, suspects), None)) is not None:
                return doubt, culprit
        nearby = [self.at(self.best.x * (1 + change)).value for change in (-2e-13, -1e-13, 1e-13, 2e-13)]
        is_noisy = any(0.01 + self.tolerance < abs(value - self.best.value) < math.inf for value in nearby)
        return NOISY if is_noisy else None, None

    def runaway(self) -> int | None:
        """An axis along which only the limits of floating point have stopped the rise."""
        best = self.best
        for axis, (x, slope) in enumerate(zip(best.x, best.gradient, strict=True)):
            gap = abs((self.high if slope > 0 else self.low)[axis] - x)
            if axis in self.pinned:
                is_running = self.pinned[axis].has_overflowed or best.value > 1e100
            elif self.low[axis] == 0 and x < 1e-100:
                is_running = -math.inf < self.at(_with(best.x, axis, 1e-50)).value < best.value - 1
            else:
                is_running = gap < 1e-14 and abs(slope) * gap > 0.01
            if is_running:
                return axis
        return next(iter(np.nonzero(self.reach < 1e-14 * abs(best.x))[0].tolist()), None)

    def nudged(self, x: Array, axis: int, size: float) -> Array:
        return _with(x, axis, x[axis] + size * self.reach[axis])

    def is_stuck(self, axis: int) -> bool:
        return all(self.at(self.nudged(self.best.x, axis, size)).value == -math.inf for size in (1e-5, -1e-5))

    def is_on_slant(self, axis: int) -> bool:
        """Whether moving another coordinate makes room along this one."""
        past = self.nudged(self.best.x, axis, math.copysign(_HAIR, self.best.gradient[axis]))
        moves = (
            self.nudged(past, other, size) for other in range(len(past)) if other != axis for size in (1e-4, -1e-4)
        )
        return self.at(past).value == -math.inf and any(self.at(moved).value > -math.inf for moved in moves)

    def is_on_step(self, axis: int) -> bool:
        if self.start.gradient[axis] != 0 or self.best.gradient[axis] != 0:
            return False
        changes = [
            [self.at(self.nudged(self.best.x, axis, sign * size)).value - self.best.value for sign in (1, -1)]
            for size in (1e-4, _RUNG)
        ]
        return 0 in changes[0] and any(self.tolerance < abs(change) < math.inf for change in changes[1])


class _Chart:
    """Coordinates that are 0 at `x`, in units of about a standard error, and in which the bounds are infinitely far."""

    def __init__(self, x: Array, low: Array, high: Array, reach: Array, fixed: list[int]) -> None:
        self.x, self.low, self.high = x, low, high
        self.has_low, self.has_high = np.isfinite(low), np.isfinite(high)
        self.has_bounds = self.has_low | self.has_high
        self.units = np.where(self.has_bounds, np.minimum(1.0, reach / self._stretch(x)), reach)
        self.units[fixed] = 0.0

    def point(self, z: Array) -> tuple[Array, Array]:
        """The point, and its derivative by each coordinate."""
        if not self.has_bounds.any():
            return self.x + self.units * z, self.units
        u, below, above = self.units * z, self.x - self.low, self.high - self.x
        between = self.low + (self.high - self.low) / (1 + above / below * np.exp(-u))
        x = self._by_bounds(between, self.low + below * np.exp(u), self.high - above * np.exp(-u), self.x + u)
        x = np.where(u == 0, self.x, x)
        return x, self.units * self._stretch(x)

    def _stretch(self, x: Array) -> Array:
        below, above = x - self.low, self.high - x
        return self._by_bounds(below * above / (self.high - self.low), below, above, 1.0)

    def _by_bounds(self, both: Array, low: Array, high: Array, neither: Array | float) -> Array:
        return np.where(self.has_low, np.where(self.has_high, both, low), np.where(self.has_high, high, neither))
