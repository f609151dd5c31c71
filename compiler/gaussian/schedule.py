"""An order for a network's units in which few variables are needed at once, cut into stages."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ppc.compiler.gaussian.network import Network
from ppc.runtime.population import Indices

_MIN_STAGE = 96  # variables; fewer leave NumPy's overhead as the main cost
_GROWTH = 1.5  # a stage makes this many variables for each one that it hands on


def spans(starts: Indices, sizes: Indices) -> Indices:
    """The ranges, one after another."""
    return np.asarray(np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes))


class Schedule:
    """Everything here is in the new order, and variables are numbered anew to match: `renumbered` says how."""

    def __init__(self, network: Network) -> None:
        ends, parents = np.array(network.ends), np.array(network.parents)
        counts, sizes = np.diff(ends, prepend=0), np.ones(len(ends), np.int64)
        sizes[list(network.blocks)] = [len(block.offset) for block in network.blocks.values()]
        order = _order(np.repeat(np.arange(len(ends)), sizes)[parents], counts, np.array(network.running_sums))
        self.renumbered = np.empty(network.size, np.int64)
        self.renumbered[spans((sizes.cumsum() - sizes)[order], sizes[order])] = np.arange(network.size)
        places, entries = np.argsort(order), spans((ends - counts)[order], counts[order])
        is_observed = np.zeros(len(ends), bool)
        is_observed[np.array(network.observed)] = True
        counts, sizes = counts[order], sizes[order]

        # By unit, and by entry of a unit's parents.
        self.blocks = dict(zip(places[list(network.blocks)].tolist(), network.blocks.values(), strict=True))
        self.firsts, self.starts = (np.concatenate([[0], each.cumsum()]) for each in (sizes, counts))
        self.parents, self.slopes = self.renumbered[parents[entries]], np.array(network.slopes)[entries]
        self.children = np.repeat(self.firsts[:-1], counts)

        # By variable.
        self.offsets, self.sds = (np.repeat(np.array(each)[order], sizes) for each in (network.offsets, network.sds))
        self.is_observed = np.repeat(is_observed[order], sizes)
        for unit, block in self.blocks.items():
            if block.noise is not None and not block.is_mixed:
                self.sds[self.firsts[unit] : self.firsts[unit + 1]] = block.noise
        self.last_uses = np.arange(network.size)
        np.maximum.at(self.last_uses, self.parents, self.children)

    def stages(self) -> Iterator[tuple[int, int]]:
        """The first unit of each, and the one after its last."""
        ended = np.bincount(self.last_uses, minlength=len(self.last_uses)).cumsum()
        made = self.firsts[1:]
        least = np.minimum(_MIN_STAGE, made / 3)  # short at first, so that a vague prior is soon narrowed
        latest_starts = (made - np.maximum(least, _GROWTH * (made - ended[made - 1]))).tolist()
        cuts, start = [0], 0
        for unit, latest in enumerate(latest_starts[:-1], 1):
            if start <= latest:
                cuts.append(unit)
                start = int(self.firsts[unit])
        return pairwise([*cuts, len(made)])


def _order(parents: Indices, counts: Indices, running_sums: Indices) -> Indices:
    """Running sums and childless units go in the order of their latest parents, and the rest as late as they can."""
    size = len(counts)
    children = np.repeat(np.arange(size), counts)
    latest, is_parent = np.where(counts, 0, np.arange(size)), np.zeros(size, bool)
    places, ends = np.arange(size), counts.cumsum()
    for unit in running_sums.tolist():  # each stands in for its latest parent, also to the units that use it
        places[unit] = places[parents[ends[unit] - counts[unit] : ends[unit]]].max()
    np.maximum.at(latest, children, places[parents])
    is_parent[parents] = True
    is_parent[running_sums] = False
    ranks = np.where(is_parent, size, np.argsort(np.argsort(latest, kind="stable")))
    is_inner = is_parent[children]
    np.minimum.at(ranks, parents[~is_inner], ranks[children[~is_inner]])
    is_inner[1:] &= (parents[1:] != parents[:-1]) | (children[1:] != children[:-1])  # a block counts once
    times = ranks.tolist()
    for parent, child in zip(parents[is_inner][::-1].tolist(), children[is_inner][::-1].tolist(), strict=True):
        if times[child] < times[parent]:
            times[parent] = times[child]
    return np.argsort(times, kind="stable")
