"""Chooses the order in which to sum variables out, and counts its cost before any table is made."""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from ppc.compiler.factor_graphs.factors import Scopes
from ppc.compiler.factor_graphs.ragged import Ragged, joined, ragged
from ppc.runtime.population import Indices

_HOPELESS_SIZE, _HOPELESS_DEGREE = 2**44, 64
_PATIENCE = 300_000  # the work spent on a hopeless order, only to learn its width
_SAMPLE = 3_000  # variables of a large graph that are tried first
_ENTRIES_PER_WORK, _MAX_WORK, _MAX_TRIES = 40, 2_000_000, 24

Neighbours = dict[int, set[int]]


class Step(NamedTuple):
    """Multiplies `inputs` and sums `variable` out, which leaves a message over `scope`, in increasing order."""

    variable: int
    scope: tuple[int, ...]
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Elimination:
    """Inputs are numbered through the rows of the scopes that were given, and then through the steps' messages.

    The search gives up on a graph that is far too wide. Then `is_complete` is false, there are no steps,
    and `width` and `size` are what it had reached, which is past any limit.
    """

    sizes: Indices
    given: Ragged
    order: Indices
    messages: Ragged  # the scope of each step
    width: int  # the variables in the largest step, less one
    size: int  # the entries of all steps
    is_complete: bool = True

    @cached_property
    def scopes(self) -> Ragged:
        """Of every input."""
        return Ragged(*map(np.concatenate, zip(self.given, self.messages, strict=True)))

    @cached_property
    def consumers(self) -> Indices:
        """The step that takes each input, or the number of steps if none does."""
        count = len(self.order)
        ranks = np.full(len(self.sizes), count)
        ranks[self.order] = np.arange(count)
        return self.scopes.reduce(np.minimum, ranks[self.scopes.members], count)

    @cached_property
    def steps(self) -> list[Step]:
        counts = np.bincount(self.consumers, minlength=len(self.order) + 1)
        inputs = Ragged(np.argsort(self.consumers, kind="stable"), counts[:-1])
        return list(map(Step, self.order.tolist(), self.messages.rows(), inputs.rows()))

    @property
    def left(self) -> list[int]:
        """The inputs that no step consumed: those over kept variables only, or over none."""
        return list(np.flatnonzero(self.consumers == len(self.order)).tolist())


@dataclass
class _Order:
    variables: list[int] = field(default_factory=list)
    scopes: list[Sequence[int]] = field(default_factory=list)
    size: int = 0
    work: int = 0
    stuck_at: int = 0  # the width at which it was given up

    def add(self, variable: int, scope: Sequence[int], sizes: list[int]) -> None:
        self.variables.append(variable)
        self.scopes.append(scope)
        self.size += math.prod([sizes[each] for each in scope], start=sizes[variable])

    @property
    def width(self) -> int:
        return max(self.stuck_at, max(map(len, self.scopes), default=0))


def eliminate(sizes: Indices | Sequence[int], scopes: Sequence[Scopes], kept: Collection[int] = ()) -> Elimination:
    """An order for summing out every variable but the `kept` ones, when each row of `scopes` has a table."""
    sizes, kept = np.asarray(sizes, np.intp), frozenset(kept)
    counts, edges = sizes.tolist(), _edges(len(sizes), scopes)
    leaves = _peel(counts, edges, kept)
    is_left = np.ones(len(sizes), bool)
    is_left[leaves.variables] = False
    core = _search(counts, edges[:, is_left[edges].all(axis=0)], kept)
    parts = () if core.stuck_at else (leaves, core)
    rows = [scope for part in parts for scope in part.scopes]
    return Elimination(
        sizes,
        ragged(scopes),
        np.array([variable for part in parts for variable in part.variables], np.intp),
        Ragged(np.fromiter(chain.from_iterable(rows), np.intp), np.fromiter(map(len, rows), np.intp)),
        max(leaves.width, core.width),
        max(leaves.size + core.size, _HOPELESS_SIZE if core.stuck_at else 0),
        not core.stuck_at,
    )


def is_forest(count: int, edges: Sequence[Scopes]) -> bool:
    return len(_peel([1] * count, _edges(count, edges), frozenset()).variables) == count


def _edges(count: int, scopes: Sequence[Scopes]) -> Indices:
    """Two rows: each pair of variables that share a scope, both ways round, sorted."""
    by_arity: dict[int, list[Scopes]] = {}
    for block in scopes:
        by_arity.setdefault(block.shape[1], []).append(block)
    rows = [np.concatenate(blocks).astype(np.intp) for arity, blocks in by_arity.items() if arity > 1]
    keys = np.sort(joined(block[:, :, None] * count + block[:, None, :] for block in rows))
    pairs = np.array(np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(count, 1)))
    return pairs[:, pairs[0] != pairs[1]]


def _peel(sizes: list[int], edges: Indices, kept: frozenset[int]) -> _Order:
    """Take away variables with at most one neighbour, while there are any. That is all of a forest."""
    totals = np.zeros(len(sizes), np.intp)
    np.add.at(totals, edges[0], edges[1])
    degrees, sums = np.bincount(edges[0], minlength=len(sizes)).tolist(), totals.tolist()
    ready = [variable for variable in reversed(range(len(sizes))) if degrees[variable] < 2 and variable not in kept]
    order = _Order()
    while ready:
        variable = ready.pop()
        if not degrees[variable]:
            order.add(variable, (), sizes)
            continue
        neighbour = sums[variable]
        order.add(variable, (neighbour,), sizes)
        sums[neighbour] -= variable
        degrees[neighbour] -= 1
        if degrees[neighbour] == 1 and neighbour not in kept:
            ready.append(neighbour)
    return order


def _search(sizes: list[int], edges: Indices, kept: frozenset[int]) -> _Order:
    """The best of several orders. More are tried only while that costs less than the circuit would."""
    variables, starts = np.unique(edges[0], return_index=True)
    ends = Ragged(edges[1], np.diff(starts, append=edges.shape[1]))
    graph = dict(zip(variables.tolist(), ends.rows(), strict=True))
    if len(graph) > 2 * _SAMPLE:  # a graph is at least as wide as any part of it
        part = set(_outward(graph, max(graph, key=lambda each: min(len(graph[each]), _HOPELESS_DEGREE)), _SAMPLE))
        trial = _least_fill(sizes, {each: part.intersection(graph[each]) for each in part}, kept, range(len(sizes)))
        if trial.stuck_at:
            return trial

    def copy() -> Neighbours:
        return {variable: set(neighbours) for variable, neighbours in graph.items()}

    best = _least_fill(sizes, copy(), kept, range(len(sizes)))
    spent = each_try = best.work
    for attempt in range(_MAX_TRIES):
        if spent + each_try > min(best.size // _ENTRIES_PER_WORK, _MAX_WORK) or (attempt > 1 and best.size >= 2**36):
            break
        if attempt < 2:  # a sweep suits grids, and models that unfold in time
            other = _in_iteration(sizes, copy(), kept, _sweep(graph) if attempt else graph, best.size)
        else:
            ties = np.random.default_rng(attempt).permutation(len(sizes)).tolist()
            other = _least_fill(sizes, copy(), kept, ties, best.size)
        spent += other.work
        if not other.stuck_at and (best.stuck_at or other.size < best.size):
            best = other
    return best


def _outward(graph: dict[int, tuple[int, ...]], start: int, count: int) -> list[int]:
    """Up to `count` variables, nearest first."""
    found, seen = [start], {start}
    for variable in found:
        if len(found) >= count:
            break
        found += [each for each in graph[variable] if each not in seen]
        seen.update(graph[variable])
    return found[:count]


def _sweep(graph: dict[int, tuple[int, ...]]) -> list[int]:
    """Each connected part, from one far end to the other."""
    found: dict[int, None] = {}
    for variable in graph:
        if variable not in found:
            far_end = _outward(graph, variable, len(graph))[-1]
            found.update(dict.fromkeys(reversed(_outward(graph, far_end, len(graph)))))
    return list(found)


def _in_iteration(
    sizes: list[int], graph: Neighbours, kept: frozenset[int], iterations: Iterable[int], bound: int
) -> _Order:
    order = _Order()
    for variable in iterations:
        if variable in kept:
            continue
        around = graph.pop(variable)
        if len(around) > _HOPELESS_DEGREE or order.size > bound:
            order.stuck_at = max(1, len(around))
            break
        order.add(variable, sorted(around), sizes)
        order.work += 4 + 2 * len(around)
        for each in around:
            graph[each] |= around
            graph[each] -= {each, variable}
    return order


def _least_fill(
    sizes: list[int], graph: Neighbours, kept: frozenset[int], ties: Sequence[int], bound: float = math.inf
) -> _Order:
    """Always take the variable whose neighbours lack the fewest edges, each weighed by the sizes of its ends.

    These fills are kept up to date edge by edge, and are not worked out while a variable has very many neighbours.
    """

    def weight(variables: Iterable[int]) -> int:
        return sum(map(sizes.__getitem__, variables))

    def offer(variable: int) -> None:
        around = graph[variable]
        if len(around) <= _HOPELESS_DEGREE and variable not in kept:
            if variable not in fills:
                fills[variable] = sum([sizes[a] * (weight(around - graph[a]) - sizes[a]) for a in around]) // 2
                order.work += 2 * len(around)
            heapq.heappush(queue, (fills[variable], weights[variable], ties[variable], variable))

    order, patience = _Order(), _PATIENCE
    weights = {variable: weight(around) for variable, around in graph.items()}
    fills: dict[int, int] = {}
    queue: list[tuple[int, int, int, int]] = []
    for variable in graph:
        offer(variable)
    while queue and patience > 0 and order.size <= bound:
        fill, total, _, variable = heapq.heappop(queue)
        if fills.get(variable) != fill or weights[variable] != total:
            continue
        around, work = graph[variable], 4
        changed, scope = set(around), sorted(around)
        for a in scope if fill else ():
            for b in around - graph[a] - {a}:
                common = graph[a] & graph[b]
                shared, both = weight(common), sizes[a] * sizes[b]
                for each in common:
                    if each in fills:
                        fills[each] -= both
                for one, other in ((a, b), (b, a)):
                    if one in fills:
                        fills[one] += sizes[other] * (weights[one] - shared)
                    weights[one] += sizes[other]
                    graph[one].add(other)
                changed |= common
                work += 6 + len(common) // 2
        for each in scope:
            graph[each].remove(variable)
            weights[each] -= sizes[variable]
            if each in fills:
                fills[each] -= sizes[variable] * (weights[each] - total + sizes[each])
        del graph[variable], fills[variable]
        order.add(variable, scope, sizes)
        changed.discard(variable)
        for each in changed:
            offer(each)
        order.work += work + 2 * len(changed)
        patience -= work * (order.size > _HOPELESS_SIZE)
    order.stuck_at = min((max(1, len(around)) for each, around in graph.items() if each not in kept), default=0)
    return order
