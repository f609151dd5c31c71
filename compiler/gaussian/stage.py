"""The variables of one stage, before its observations: each is its mean plus loads times standard normal noise."""

from collections.abc import Iterator

import numpy as np

from ppc.compiler.gaussian.network import Block
from ppc.compiler.gaussian.schedule import Schedule
from ppc.compiler.gaussian.triangles import forward, norms
from ppc.runtime.population import Array, Indices
from ppc.runtime.stages import Unsupported

_MAX_RUN, _MIN_ROOTS, _MAX_LOADS = 128, 100, 2**26


class Stage:
    """Variables have places: first the `live` ones that it is handed, and then its own, from unit `first` to `last`."""

    def __init__(self, plan: Schedule, first: int, last: int, live: Indices) -> None:
        self._plan, self._first, self._last, self._live = plan, first, last, live
        self.own = slice(int(plan.firsts[first]), int(plan.firsts[last]))
        self.variables = np.concatenate([live, np.arange(self.own.start, self.own.stop)])
        self._entries = int(plan.starts[first])
        self._parents = self.variables.searchsorted(plan.parents[self._entries : plan.starts[last]])
        self._pieces = list(self._split())

    def _split(self) -> Iterator[tuple[int, int, Block | None]]:
        """Each block alone, and runs of single variables."""
        start, blocks = self._first, self._plan.blocks
        for unit in range(start + 1, self._last) if blocks else range(start + _MAX_RUN, self._last, _MAX_RUN):
            if unit in blocks or start in blocks or unit - start == _MAX_RUN:
                yield start, unit, blocks.get(start)
                start = unit
        yield start, self._last, blocks.get(start)

    def pattern(self) -> object:
        """All that the loads depend on, apart from the live variables' own."""
        plan, first, last = self._plan, self._first, self._last
        slopes, starts = plan.slopes[self._entries : plan.starts[last]], plan.starts[first:last] - self._entries
        numbers = [each.tobytes() for each in (self._parents, slopes, starts, plan.sds[self.own])]
        blocks = [(start - first, block) for start, _, block in self._pieces if block]
        return numbers, [(at, id(block.noise), [id(term.weights) for term in block.terms]) for at, block in blocks]

    def means(self, inherited: Array, gains: dict[int, Array] | None) -> Array:
        """Stages of one pattern share their `gains`, which take a run's offsets and all earlier means to its own."""
        means = np.concatenate([inherited, self._plan.offsets[self.own]])
        for at, (start, end, block) in enumerate(self._pieces):
            places = self._places(start, end)
            own = means[places]
            if block:
                own += block.offset
                for parents, weights in self._terms(start, block):
                    own += weights * means[parents] if weights.ndim == 1 else weights @ means[parents]
            elif gains and at in gains:
                own[:] = gains[at] @ means[: places.stop]
            elif (slopes := self._slopes(start, end)) is not None:
                earlier = slopes[:, : places.start]
                own[:] = _through(slopes[:, places], own + earlier @ means[: places.start])
                if gains is not None:
                    gains[at] = _through(slopes[:, places], np.hstack([earlier, np.eye(len(own))]))
        return means

    def loads(self, inherited: Array) -> "Loads":
        plan, roots = self._plan, 0
        for start, end, block in self._pieces:
            has_parents = plan.starts[start] < plan.starts[end]
            if has_parents or not plan.sds[plan.firsts[start] : plan.firsts[end]].all() or (block and block.is_mixed):
                break
            roots += int(plan.firsts[end] - plan.firsts[start])
        noise = plan.sds[self.own]
        loads = Loads(inherited, noise[: roots * (roots >= _MIN_ROOTS)], len(self.variables), int((noise > 0).sum()))
        for start, end, block in self._pieces:
            places = self._places(start, end)
            if places.stop <= loads.roots.stop:
                continue
            own, sds = loads.own(places), plan.sds[plan.firsts[start] : plan.firsts[end]]
            slopes = None if block else self._slopes(start, end)
            terms = list(self._terms(start, block)) if block else []
            if slopes is not None and places.start:
                used = np.flatnonzero(slopes[:, : places.start].any(axis=0))
                terms = [(used, slopes[:, used])]
            for parents, weights in terms:
                loads.add(own, weights, parents)
            loads.add_noise(own, block.noise if block and block.noise is not None else sds)
            if slopes is not None:
                own[:] = _through(slopes[:, places], own)
                terms = [(np.arange(places.stop), slopes)]
            loads.measure(places, terms)
        return loads

    def _places(self, start: int, end: int) -> slice:
        shift = len(self._live) - self.own.start
        return slice(int(self._plan.firsts[start]) + shift, int(self._plan.firsts[end]) + shift)

    def _terms(self, unit: int, block: Block) -> Iterator[tuple[Indices, Array]]:
        at = int(self._plan.starts[unit]) - self._entries
        for variables, weights in block.terms:
            yield self._parents[at : at + len(variables)], weights
            at += len(variables)

    def _slopes(self, start: int, end: int) -> Array | None:
        """Of a run, on each place up to its own last, if it has any."""
        plan, width = self._plan, self._places(start, end).stop
        low, high = plan.starts[start], plan.starts[end]
        if low == high:
            return None
        parents = self._parents[low - self._entries : high - self._entries]
        cells = (plan.children[low:high] - plan.firsts[start]) * width + parents
        return np.bincount(cells, plan.slopes[low:high], (end - start) * width).reshape(-1, width)


def _through(slopes: Array, inputs: Array) -> Array:
    """The values of variables that are each other's parents."""
    return forward(np.eye(len(slopes)) - slopes, inputs) if slopes.any() else inputs


class Loads:
    """A row for each place. Those of the `roots`, which have one load each and may be very many, are not stored."""

    def __init__(self, inherited: Array, roots: Array, size: int, noises: int) -> None:
        rows, columns = inherited.shape
        if (size - len(roots)) * (columns + noises) > _MAX_LOADS:
            raise Unsupported("too many of its variables are needed at once")
        self.roots, self._shift = slice(rows, rows + len(roots)), columns - rows  # from a root's place to its column
        self._stored = np.zeros((size - len(roots), columns + noises))
        self._stored[:rows, :columns] = inherited
        self._columns = columns + len(roots)  # that are in use
        self.width = columns + noises
        self.sds = np.concatenate([norms(inherited), roots, np.zeros(size - self.roots.stop)])
        self.scales = self.sds.copy()  # the largest sd that went into each

    def _are_roots(self, places: Indices) -> Array:
        return np.asarray((self.roots.start <= places) & (places < self.roots.stop))

    def rows(self, places: Indices) -> Array:
        if self.roots.start == self.roots.stop:
            return self._stored[places]
        if len(places) * self.width > _MAX_LOADS:
            raise Unsupported("too many of its variables are needed at once")
        rows, is_root = np.zeros((len(places), self.width)), self._are_roots(places)
        others, roots = places[~is_root], places[is_root]
        rows[~is_root] = self._stored[others - (others >= self.roots.stop) * (self.roots.stop - self.roots.start)]
        rows[is_root.nonzero()[0], roots + self._shift] = self.sds[roots]
        return rows

    def along(self, places: Indices, basis: Array) -> Array:
        """Their rows, times each of the basis's."""
        found, is_root = np.zeros((len(places), len(basis))), self._are_roots(places)
        found[~is_root] = self.rows(places[~is_root]) @ basis.T
        found[is_root] = self.sds[places[is_root], None] * basis.T[places[is_root] + self._shift]
        return found

    def own(self, places: slice) -> Array:
        skipped = self.roots.stop - self.roots.start
        return self._stored[places.start - skipped : places.stop - skipped]

    def add(self, own: Array, weights: Array, parents: Indices) -> None:
        """A matrix, or the diagonal of one, times the parents."""
        has_roots, is_rising = self.roots.start < self.roots.stop, (parents[1:] > parents[:-1]).all()
        if weights.ndim == 2 and has_roots and is_rising:
            roots = slice(*parents.searchsorted([self.roots.start, self.roots.stop]))
            own[:, parents[roots] + self._shift] += weights[:, roots] * self.sds[parents[roots]]
            weights, parents = np.delete(weights, roots, 1), np.delete(parents, roots)
        is_range = not has_roots and is_rising and len(parents) and parents[-1] - parents[0] < len(parents)
        rows = (self._stored[parents[0] : parents[-1] + 1] if is_range else self.rows(parents))[:, : self._columns]
        own[:, : self._columns] += weights[:, None] * rows if weights.ndim == 1 else weights @ rows

    def add_noise(self, own: Array, noise: Array) -> None:
        if noise.ndim == 2:
            own[:, self._columns : self._columns + len(noise)] = noise
            self._columns += len(noise)
        else:
            [noisy] = noise.nonzero()
            own[noisy, np.arange(self._columns, self._columns + len(noisy))] = noise[noisy]
            self._columns += len(noisy)

    def measure(self, places: slice, terms: list[tuple[Indices, Array]]) -> None:
        sds = self.sds
        sds[places] = norms(self.own(places)[:, : self._columns])
        parts = [
            np.abs(each) * sds[parents] if each.ndim == 1 else np.abs(each) @ sds[parents] for parents, each in terms
        ]
        self.scales[places] = np.maximum(sds[places], sum(parts))
