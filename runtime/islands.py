"""How a run's particles are cut into independent islands, and resampling within each.

Standard errors come from the spread between groups. A group is an island, or, where islands are
few, the descendants of one stretch of an island's first particles.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppc.runtime.population import Array, Indices

GROUPS = 64
# Of an island's size, in effective samples: in the usual way, and warily.
RESAMPLE_BELOW, RESAMPLE_WARILY_BELOW = 0.5, 0.3


@dataclass(frozen=True)
class Layout:
    """One batch: islands that run together. Without resampling, it is one island."""

    size: int
    islands: int = 1
    groups: int = 1  # a multiple of `islands`
    first_group: int = 0
    resamples: bool = False

    @cached_property
    def group_starts(self) -> Indices:
        return np.arange(self.groups) * self.size // self.groups

    @cached_property
    def group_sizes(self) -> Indices:
        return np.arange(1, self.groups + 1) * self.size // self.groups - self.group_starts

    @cached_property
    def island_starts(self) -> Indices:
        return self.group_starts[:: self.groups // self.islands]

    @cached_property
    def island_sizes(self) -> Indices:
        return np.asarray(self.group_sizes.reshape(self.islands, -1).sum(axis=1))


@dataclass(frozen=True)
class Plan:
    """A whole run. It depends on the particle count and the program, never on the threads."""

    particles: int
    batch_size: int
    islands: int | None = None  # a power of two, for a run that resamples

    @property
    def batches(self) -> int:
        needed = -(-self.particles // self.batch_size)
        return needed if self.islands is None else min(self.islands, 1 << (needed - 1).bit_length())

    def layouts(self) -> Iterator[Layout]:
        count = self.batches
        for index in range(count):
            size = (index + 1) * self.particles // count - index * self.particles // count
            islands = 1 if self.islands is None else self.islands // count
            groups = max(islands, GROUPS // math.gcd(count, GROUPS))  # the fewest that leave all groups alike
            groups = groups if size >= groups else islands
            yield Layout(size, islands, groups, index * groups, self.islands is not None)


def offspring(shares: Array, offset: float) -> Indices:
    """How many each particle has under systematic resampling, given a uniform draw."""
    running = shares.cumsum()
    ends: Indices = np.minimum((running / running[-1] * len(shares) + offset).astype(np.intp), len(shares))
    return np.diff(ends, prepend=0)


def resample(log_weights: Array, layout: Layout, generator: "np.random.Generator", is_wary: bool) -> Indices | None:
    """Systematic resampling of the islands that need it: each particle's ancestor. It updates `log_weights`.

    Particles that were weighed while apart may have met different observations, and one that looks
    poor may only be ahead. So wary resampling gives half of the offspring out evenly, with weights to match.
    """
    starts, sizes = layout.island_starts, layout.island_sizes
    tops = np.maximum.reduceat(log_weights, starts)
    weights = np.exp(log_weights - np.repeat(np.nan_to_num(tops), sizes))
    totals, enough = np.add.reduceat(weights, starts), (RESAMPLE_WARILY_BELOW if is_wary else RESAMPLE_BELOW) * sizes
    uneven = (totals * totals < enough * np.add.reduceat(weights * weights, starts)).nonzero()[0]
    if not len(uneven):
        return None
    counts = np.ones(layout.size, np.intp)
    for island, offset in zip(uneven, generator.random(len(uneven)), strict=True):
        size, members = sizes[island], slice(starts[island], starts[island] + sizes[island])
        is_alive = log_weights[members] > -np.inf
        shares = weights[members] + is_alive * (totals[island] / size) if is_wary else weights[members]
        counts[members] = offspring(shares, offset)
        kept = np.repeat(log_weights[members] - np.log(shares), counts[members]) if is_wary else tops[island]
        log_weights[members] = kept + np.log(shares.mean())
    return np.repeat(np.arange(layout.size), counts)
