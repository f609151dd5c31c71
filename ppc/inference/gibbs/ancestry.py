"""Finds the Bayesian network within a factor graph, so that a sampler can start from its prior."""

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph, Factors
from ppc.compiler.factor_graphs.ragged import joined, ragged
from ppc.compiler.factor_graphs.tables import family
from ppc.runtime.population import Array, Indices

_ROUNDING = 1e-10


def conditional_factors(graph: FactorGraph, may_be_child: Array) -> tuple[Indices, Indices]:
    """The factors that are distributions of one variable given others, and those children, parents first."""
    children = joined(map(_children, graph.factors))
    rows = np.flatnonzero(children >= 0)
    rows = rows[may_be_child[children[rows]] & (np.bincount(children[rows])[children[rows]] == 1)]
    if len(rows):
        scopes = ragged([block.scopes for block in graph.factors]).chosen(rows).rows()
        families = [
            (*scope[: scope.index(child)], *scope[scope.index(child) + 1 :], child)
            for scope, child in zip(scopes, children[rows].tolist(), strict=True)
        ]
        families += ragged([family(block) for block in graph.definitions]).rows()
        rows = rows[[number for number in _parents_first(families) if number < len(rows)]]
    return rows, children[rows]


def _children(block: Factors) -> Indices:
    """For each scope of two or more, the last variable over which its table sums to 1, or else -1."""
    (scopes, tables), found = block, np.full(len(block.scopes), -1)
    for axis in range(scopes.shape[1]) if scopes.shape[1] > 1 and len(scopes) else ():
        errors = np.abs(np.logaddexp.reduce(tables, axis=axis + 1)).reshape(len(tables), -1)
        found = np.where(errors.max(axis=1) < _ROUNDING, scopes[:, axis], found)
    return found


def _parents_first(families: list[tuple[int, ...]]) -> list[int]:
    """Each family ends with its child. Those on a cycle, or below one, are left out."""
    dependants: dict[int, list[int]] = {members[-1]: [] for members in families}
    waiting = [0] * len(families)
    for number, members in enumerate(families):
        for parent in members[:-1]:
            if parent in dependants:
                dependants[parent].append(number)
                waiting[number] += 1
    order = [number for number, count in enumerate(waiting) if not count]
    for number in order:
        for dependant in dependants[families[number][-1]]:
            waiting[dependant] -= 1
            if not waiting[dependant]:
                order.append(dependant)
    return order
