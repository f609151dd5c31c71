"""A square-root filter and smoother for any network.

In a stage, each variable is its mean plus `loads` times standard normal noise. Rotating the noise splits it in three:
what the observations fix, what later stages need, and the rest. The second part is the next stage's first noise.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppc.compiler.gaussian.network import Block, Network
from ppc.compiler.gaussian.schedule import Schedule
from ppc.compiler.tracing.carrying import Unsupported
from ppc.runtime.distributions.continuous import HALF_LOG_TAU
from ppc.runtime.population import Array, Indices

_MAX_RUN = 128
_MAX_LOADS = 2**26
_MAX_SHRINKAGE = 1e7  # of an sd, from that of the numbers it was computed from; each power of ten costs a digit
_SAFE_TO_SQUARE = 1e-2  # the same, where variances are subtracted


class _Given(NamedTuple):
    """Some numbers, given the observations so far: `means`, plus `gains` times the noise handed on, plus the rest."""

    means: Array
    gains: Array
    rest: Array  # loads on noise that nothing later depends on, or only their norms


class _Stage(NamedTuple):
    wanted: Indices
    results: _Given
    inherited: _Given | None  # the noise that it was handed, if an earlier stage has results


class Sweeps:
    """With `is_joint` it can draw the `wanted` variables together. It raises `Unsupported` rather than lose digits."""

    def __init__(self, network: Network, wanted: Indices, *, is_joint: bool = False) -> None:
        self._plan = plan = Schedule(network)
        self._wanted, self._is_joint = plan.renumbered[wanted], is_joint
        self._is_wanted = np.zeros(network.size, bool)
        self._is_wanted[self._wanted] = True
        self._rows = np.zeros(network.size, np.int64)  # in the stage at hand
        self._scales = np.zeros(network.size)  # the largest sd that went into each variable
        self._stages: list[_Stage] = []
        self.log_evidence = 0.0
        live, state = np.zeros(0, np.int64), np.zeros((0, 1))
        for first, last in plan.stages():
            live, state = self._advance(first, last, live, state)

    def marginals(self) -> tuple[Array, Array]:
        """The means and sds."""
        means, sds = np.zeros((2, len(self._rows)))
        centre, root = np.zeros(0), np.zeros((0, 0))
        for wanted, results, inherited in reversed(self._stages):
            means[wanted] = results.means + results.gains @ centre
            sds[wanted] = np.hypot(_norms(results.gains @ root), _norms(results.rest))
            if inherited:
                centre = inherited.means + inherited.gains @ centre
                root = _factored(np.hstack([inherited.gains @ root, inherited.rest]), False)[0]
        means, sds = means[self._wanted], sds[self._wanted]
        _check(sds, self._scales[self._wanted])
        return means, sds

    def draws(self, count: int, generator: np.random.Generator) -> Array:
        wanted = np.unique(self._wanted)
        draws, noise = np.zeros((len(wanted), count)), np.zeros((0, count))
        for own, results, inherited in reversed(self._stages):
            fresh = generator.standard_normal((results.rest.shape[1], count))
            draws[wanted.searchsorted(own)] = results.means[:, None] + results.gains @ noise + results.rest @ fresh
            if inherited:
                noise = inherited.means[:, None] + inherited.gains @ noise + inherited.rest @ fresh
        return draws[wanted.searchsorted(self._wanted)]

    def _advance(self, first: int, last: int, live: Indices, state: Array) -> tuple[Indices, Array]:
        """`state` has a row for each live variable: its mean, and then its loads."""
        plan = self._plan
        low, high = int(plan.firsts[first]), int(plan.firsts[last])
        variables = np.concatenate([live, np.arange(low, high)])
        table = self._table(first, last, variables, state)
        is_observed, is_live = plan.is_observed[variables], plan.last_uses[variables] >= high
        observed, kept = is_observed.nonzero()[0], is_live.nonzero()[0]
        wanted = low + self._is_wanted[low:high].nonzero()[0]
        front, seen = table[np.concatenate([observed, kept])], len(observed)
        lower, basis = _factored(front[:, 1:], bool(self._stages or len(wanted)))
        pivots = np.abs(lower.diagonal()[:seen])
        _check(pivots, self._scales[variables[observed]])
        surprises = _forward(lower[:seen, :seen], -front[:seen, 0])
        self.log_evidence -= float(0.5 * surprises @ surprises + np.log(pivots).sum()) + seen * HALF_LOG_TAU
        if basis is not None:
            results = _given(table[self._rows[wanted]], basis, surprises, self._is_joint)
            inherited = np.eye(state.shape[1] - 1, table.shape[1], 1)
            earlier = _given(inherited, basis, surprises, True) if self._stages else None
            self._stages.append(_Stage(wanted, results, earlier))
        means = front[seen:, 0] + lower[seen:, :seen] @ surprises
        return variables[kept], np.column_stack([means, lower[seen:, seen:]])

    def _table(self, first: int, last: int, variables: Indices, state: Array) -> Array:
        """Rows like those of `state`, for it and for the stage's own variables, before its observations."""
        plan, (row, column) = self._plan, state.shape
        shape = (len(variables), column + np.count_nonzero(plan.sds[variables[row:]]))
        if math.prod(shape) > _MAX_LOADS:
            raise Unsupported("too many of its variables are needed at once")
        table, sds = np.zeros(shape), np.zeros(len(variables))
        table[:row, :column], sds[:row] = state, _norms(state[:, 1:])
        self._rows[variables] = np.arange(len(variables))
        for start, end in self._runs(first, last):
            own = slice(int(plan.firsts[start]), int(plan.firsts[end]))
            rows, noisy = slice(row, row + own.stop - own.start), np.count_nonzero(plan.sds[own])
            known = table[:, : column + noisy]
            if block := plan.blocks.get(start):
                self._scales[own] = self._fill_block(block, known, rows, column, sds)
            else:
                self._scales[own] = self._fill_run(start, end, known, rows, column, sds)
            row, column = rows.stop, column + noisy
        return table

    def _runs(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """Each block alone, and single variables together."""
        start, blocks = first, self._plan.blocks
        for unit in range(first + 1, last) if blocks else range(first + _MAX_RUN, last, _MAX_RUN):
            if unit in blocks or start in blocks or unit - start == _MAX_RUN:
                yield start, unit
                start = unit
        yield start, last

    def _fill_block(self, block: Block, table: Array, rows: slice, column: int, sds: Array) -> Array:
        """Write its rows and their sds, and give their scales. Its own noise starts at `column`."""
        own, scales = table[rows], np.zeros(len(block.offset))
        for variables, weights in block.terms:
            parents = self._rows[self._plan.renumbered[variables]]
            if weights.ndim == 1:
                own[:, :column] += weights[:, None] * table[parents, :column]
                scales += np.abs(weights) * sds[parents]
            else:
                own[:, :column] += weights @ table[parents, :column]
                scales += np.abs(weights) @ sds[parents]
        own[:, 0] += block.offset
        if block.noise is not None:
            own[:, column:] = np.diag(block.noise) if block.noise.ndim == 1 else block.noise
        sds[rows] = _norms(own[:, 1:])
        return np.maximum(scales, sds[rows])

    def _fill_run(self, start: int, end: int, table: Array, rows: slice, column: int, sds: Array) -> Array:
        """The same for single variables, which may be each other's parents."""
        plan, own, size = self._plan, table[rows], end - start
        entries, low = slice(plan.starts[start], plan.starts[end]), plan.firsts[start]
        parents, noise = self._rows[plan.parents[entries]], plan.sds[low : low + size]
        cells = (plan.children[entries] - low) * rows.stop + parents
        slopes = np.bincount(cells, plan.slopes[entries], size * rows.stop).reshape(size, rows.stop)
        if len(earlier := parents[parents < rows.start]):
            used = slice(earlier.min(), earlier.max() + 1)
            own[:, :column] = slopes[:, used] @ table[used, :column]
        own[:, 0] += plan.offsets[low : low + size]
        own[noise.nonzero()[0], np.arange(column, table.shape[1])] = noise[noise != 0]
        if len(earlier) < len(parents):
            own[:] = _forward(np.eye(size) - slopes[:, rows], own)
        sds[rows] = _norms(own[:, 1:])
        return np.asarray(np.maximum(np.abs(slopes) @ sds[: rows.stop], sds[rows]))


def _given(table: Array, basis: Array, surprises: Array, needs_loads: bool) -> _Given:
    loads = table[:, 1:]
    along = loads @ basis.T
    if needs_loads:
        rest = loads - along @ basis
    else:
        whole = _norms(loads)
        rest = np.sqrt(np.maximum(whole**2 - _norms(along) ** 2, 0))
        doubtful = rest < _SAFE_TO_SQUARE * whole
        rest[doubtful] = _norms(loads[doubtful] - along[doubtful] @ basis)
        rest = rest[:, None]
    return _Given(table[:, 0] + along[:, : len(surprises)] @ surprises, along[:, len(surprises) :].copy(), rest)


def _factored(loads: Array, needs_basis: bool) -> tuple[Array, Array | None]:
    """As a lower triangle times orthonormal rows. Cholesky's way is quicker, and Householder's keeps more digits."""
    if 0 < len(loads) <= loads.shape[1]:
        try:
            lower = np.linalg.cholesky(covariance := loads @ loads.T)
        except np.linalg.LinAlgError:
            pass
        else:
            sds = np.sqrt(covariance.diagonal())
            if (lower.diagonal() > _SAFE_TO_SQUARE * sds).all():
                if not needs_basis:
                    return lower, None
                inverse = _forward(lower, np.eye(len(lower)))
                if (_SAFE_TO_SQUARE * _norms(inverse.T) * sds < 1).all():
                    return lower, inverse @ loads
    if not needs_basis:
        return np.transpose(np.linalg.qr(loads.T, "r")), None
    basis, upper = np.linalg.qr(loads.T)
    return upper.T, basis.T


def _forward(lower: Array, right: Array) -> Array:
    """Solves a lower triangular system. Turned round it needs no pivoting, and SciPy is slow to load."""
    return np.asarray(np.linalg.solve(lower[::-1, ::-1], right[::-1])[::-1], float)


def _norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _check(sds: Array, scales: Array) -> None:
    if not ((scales <= _MAX_SHRINKAGE * sds) & (sds < math.inf)).all():
        raise Unsupported("it would lose too many digits")
