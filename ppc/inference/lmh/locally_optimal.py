"""Locally optimal proposals: loops that choose among a few options and then observe try each option first.

The choice is drawn in proportion to what each option would earn, and the weight makes up for that. So the walkers start
from a distribution that is nearer the posterior, and when a parameter moves, all the choices below it follow.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppc.grammar import ir
from ppc.grammar.values import Value
from ppc.inference.lmh.choices import Traces
from ppc.inference.lmh.reparameterisation import Distribution, Finite
from ppc.inference.lmh.replay import FEW_OPTIONS, Replay
from ppc.runtime.distributions import Dist
from ppc.runtime.evaluator import CALLER, Env, Exit, Steps
from ppc.runtime.ops import Num
from ppc.runtime.population import Array, Generation, Indices, Population

Loop = tuple[ir.Loop, ir.Node | None]  # with the user's call, if it is the library's
_MIN_ITERATIONS = 6


class Guide(NamedTuple):
    site: ir.Node  # of the choice
    observes: int  # the most in one iteration; a trial ends after so many


@dataclass
class _Iteration:
    """In a trial, each walker has a copy for each option that is tried."""

    guide: Guide
    gains: Array  # the log weight that each option tried so far earns each walker
    is_open: Array  # for each particle: it has yet to make the choice
    observes: Array | None = None  # by each particle, in a trial
    options: int = 0  # the most that any walker has
    visits: dict[int, Indices] = field(default_factory=dict)


class LocallyOptimal(Replay):
    guides: Mapping[Loop, Guide] = {}
    _iteration: _Iteration | None = None
    _options = 2  # in the latest iteration
    _is_observing = False

    @property
    def walkers(self) -> Indices:
        return self.place.ids % self.size if self._iteration else self.place.ids

    def same_iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        guide = None if self._iteration else self.guides.get((node, env[CALLER]))
        return self._guided(guide, node, env, values) if guide else super().same_iteration(node, env, values)

    def _guided(self, guide: Guide, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        iteration = self._iteration = _Iteration(guide, np.zeros((0, self.size)), np.ones(0, bool))
        try:
            while (untried := self._options - len(iteration.gains)) > 0:
                yield self._trial(iteration, untried, super().same_iteration, (node, env, values))
                self._options = iteration.options or self._options
            iteration.is_open, iteration.observes = np.ones(self.size, bool), None
            return (yield super().same_iteration(node, env, values))
        finally:
            self._iteration = None

    def _trial(self, iteration: _Iteration, copies: int, take: Callable[..., Steps], args: Sequence[Value]) -> Steps:
        saved = self.place, self.state, self.log_weights, self.loops, self.catches, self.away, self.splits
        home, size = self.place, copies * self.size
        generation = Generation(size + 1)  # never whole, or columns from outside would move into it
        home.generation.later = (generation, np.arange(size + 1) % self.size)
        self.place = Population(generation, (self.size * np.arange(copies)[:, None] + home.ids).ravel())
        self.log_weights, self.loops, self.splits = np.zeros(size), [Exit()], self.splits + 1
        self.catches = [Exit(each.tag) for each in self.catches]
        iteration.is_open, iteration.observes, iteration.visits = np.ones(size, bool), np.zeros(size, np.intp), {}
        yield from self.attempt(_begun(take, args))
        iteration.gains, home.generation.later = (
            np.vstack([iteration.gains, self.log_weights.reshape(copies, -1)]),
            None,
        )
        self.place, self.state, self.log_weights, self.loops, self.catches, self.away, self.splits = saved

    def visits_to(self, key: int) -> Indices:
        visits, iteration = super().visits_to(key), self._iteration
        if not iteration or iteration.observes is None:
            return visits
        if key not in iteration.visits:
            iteration.visits[key] = np.resize(visits, len(iteration.observes))
        return iteration.visits[key]

    def observe(self, dist: Dist, value: Value) -> None:
        if self._is_observing:  # a rule has rewritten it
            return super().observe(dist, value)
        self._is_observing = True
        try:
            super().observe(dist, value)
        finally:
            self._is_observing = False
        self.observed()

    def observed(self) -> None:
        if (iteration := self._iteration) and iteration.observes is not None:
            iteration.observes[self.place.ids] += 1
            self.narrow(iteration.observes[self.place.ids] < iteration.guide.observes)

    def choose(self, distribution: Distribution, cells: Indices, may_keep: bool = True) -> Array:
        iteration, ids = self._iteration, self.place.ids
        if not iteration or self.site is not iteration.guide.site or not isinstance(distribution, Finite):
            return super().choose(distribution, cells, not iteration or iteration.observes is None)
        is_guided = iteration.is_open[ids] & (distribution.options <= FEW_OPTIONS)
        iteration.is_open[ids] = False
        self.is_used.put(cells, True)
        noise, values = self.traces.noise.take(cells), np.empty(len(ids))
        if not is_guided.all():
            values = distribution.value(noise)
        if is_guided.any():
            few = distribution.among(is_guided)
            values[is_guided] = few.first + self._option(iteration, few.chances(), ids[is_guided], noise[is_guided])
        for table, blank in zip(self.traces.tables[1:], Traces.BLANKS, strict=True):
            table.put(cells, blank)
        return values

    def _option(self, iteration: _Iteration, chances: Array, ids: Indices, noise: Array) -> Array:
        """NaN for a walker that has none."""
        if iteration.observes is not None:
            iteration.options, tried = max(iteration.options, len(chances)), len(iteration.gains) + ids // self.size
            is_option = (tried < len(chances)) & (chances[tried % len(chances), np.arange(len(ids))] > 0)
            return np.where(is_option, tried, np.nan)
        gains = np.zeros(chances.shape)
        gains[: len(iteration.gains)] = iteration.gains[: len(chances), ids]
        logs = np.log(chances) + gains
        top = logs.max(axis=0)
        weights = np.exp(logs - top)
        options = Finite(weights).value(noise)
        self.log_weights[ids] += np.where(
            top > -math.inf, top + np.log(weights.sum(axis=0)) - gains[options.astype(np.intp), np.arange(len(ids))], 0
        )
        self.operations, self.entries = self.operations + 10, self.entries + 10 * chances.size
        return np.where(top > -math.inf, options, np.nan)


def _begun(take: Callable[..., Steps], args: Sequence[Value]) -> Steps:
    """Even the start of an iteration can fail."""
    return (yield take(*args))


@dataclass
class _Watch:
    observes: Array
    site: ir.Node | None = None
    is_weighed: bool = False


class GuideSearch(LocallyOptimal):
    """A plain run, which finds the loops that are worth guiding."""

    def found_guides(self, body: ir.Node) -> dict[Loop, Guide]:
        self._watches: list[_Watch] = []
        self._iterations: Counter[tuple[Loop, ir.Node]] = Counter()
        self._observes: Counter[Loop] = Counter()
        self.perform(body)
        often = [
            found for found, iterations in reversed(self._iterations.most_common()) if iterations >= _MIN_ITERATIONS
        ]
        return {loop: Guide(site, self._observes[loop]) for loop, site in often}

    def same_iteration(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        self._watches.append(watch := _Watch(np.zeros(self.size, np.intp)))
        try:
            return (yield super().same_iteration(node, env, values))
        finally:
            self._watches.pop()
            if watch.site and watch.is_weighed:
                loop = (node, env[CALLER])
                self._iterations[loop, watch.site] += 1
                self._observes[loop] = max(self._observes[loop], int(watch.observes.max()))

    def choose(self, distribution: Distribution, cells: Indices, may_keep: bool = True) -> Array:
        if self._watches and isinstance(distribution, Finite) and distribution.options.min() <= FEW_OPTIONS:
            self._watches[-1].site = self._watches[-1].site or self.site
        return super().choose(distribution, cells)

    def observed(self) -> None:
        for watch in self._watches:
            watch.observes[self.place.ids] += 1

    def weigh(self, log_weight: Num) -> None:
        for watch in self._watches:
            watch.is_weighed |= watch.site is not None
        super().weigh(log_weight)
