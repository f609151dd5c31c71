"""A graph's tables, end to end in one array."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppc.compiler.factor_graphs.factors import Definitions, FactorGraph, Factors, Scopes
from ppc.compiler.factor_graphs.ragged import Ragged, joined, starts_of, stretches
from ppc.runtime.population import Array, Indices


class Tables(NamedTuple):
    """Each has had its largest entry taken out."""

    logs: Array
    starts: Indices  # for each factor
    tops: Array  # what was taken out of each factor

    @property
    def log_scale(self) -> float:
        return float(self.tops.sum())


def packed(factors: Sequence[Factors]) -> Tables:
    logs, (lengths, used) = joined((block.tables for block in factors), float), _extents(factors)
    tops = Ragged(logs, lengths).reduce(np.maximum, logs, 0)
    shifts = np.where(tops > -np.inf, tops, 0)
    return Tables(logs - np.repeat(shifts, lengths), starts_of(lengths)[used], shifts[used])


def table_starts(blocks: Sequence[Factors | Definitions]) -> Indices:
    """For each scope, when the tables are laid end to end."""
    lengths, used = _extents(blocks)
    return starts_of(lengths)[used]


def _extents(blocks: Sequence[Factors | Definitions]) -> tuple[Indices, Indices]:
    """The entries of each table, and the table of each scope."""
    shapes = [(len(block.scopes), len(block.tables), math.prod(block.tables.shape[1:])) for block in blocks]
    scopes, tables, entries = np.array(shapes, np.intp).reshape(-1, 3).T
    within = stretches(0 * scopes, scopes) * np.repeat(tables > 1, scopes)
    return np.repeat(entries, tables), np.repeat(starts_of(tables), scopes) + within


def family(block: Definitions) -> Scopes:
    """Each scope, and then its target."""
    return np.column_stack([block.scopes, block.targets]).astype(np.intp)


def all_scopes(graph: FactorGraph) -> list[Scopes]:
    """Of the factors, and then of the definitions."""
    return [*(block.scopes for block in graph.factors), *map(family, graph.definitions)]


def dense_size(graph: FactorGraph) -> int:
    """The entries of all tables, once definitions are made factors."""
    defined = sum(block.tables.size * _target_size(graph, block) for block in graph.definitions)
    return defined + sum(block.tables.size for block in graph.factors)


def dense(graph: FactorGraph) -> list[Factors]:
    """The factors, and then for each definition one that allows only the state that it gives."""
    defined = [
        Factors(family(block), np.where(block.tables[..., None] == np.arange(_target_size(graph, block)), 0.0, -np.inf))
        for block in graph.definitions
    ]
    return [*graph.factors, *defined]


def _target_size(graph: FactorGraph, block: Definitions) -> int:
    return int(graph.sizes[block.targets[0]]) if len(block.targets) else 1


def shape_of(sizes: Indices, scopes: Scopes) -> tuple[int, ...]:
    """Of an array with a table for each of a block's scopes."""
    return (len(scopes), *(sizes[scopes[0]].tolist() if len(scopes) else [1] * scopes.shape[1]))


def split(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Cut the last axis into arrays of these shapes."""
    parts, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        parts.append(flat[..., start:end].reshape(flat.shape[:-1] + shape))
        start = end
    return parts


def one_hot(sizes: Indices, queries: Sequence[Scopes], state: Indices) -> list[Array]:
    """The marginals of one group that is sure of `state`."""
    marginals = [np.zeros((1, *shape_of(sizes, block))) for block in queries]
    for block, tables in zip(queries, marginals, strict=True):
        tables[0][tuple(np.vstack([np.arange(len(block)), state[block].T]))] = 1
    return marginals
