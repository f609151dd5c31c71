"""A factor graph, arranged for updating one variable at a time.

Factors of one variable make a base distribution, which is drawn exactly. The rest make the score, which
annealing turns on. A defined variable is never drawn: it is worked out again when what defines it changes.
"""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ppc.compiler.circuits.factors import FactorGraph, Scopes
from ppc.compiler.circuits.layout import axis_strides
from ppc.compiler.circuits.ordering import Ragged, joined, ragged, starts_of, stretches
from ppc.compiler.circuits.tables import packed, shape_of, split, table_starts
from ppc.grammar.errors import Error
from ppc.runtime.population import Array, Indices

Field = TypeVar("Field")
_MAX_DEPENDENCIES = 2**22


class Site(NamedTuple, Generic[Field]):
    """A variable to draw, for native code. Each pair of fields is a stretch of the array of that name."""

    variable: Field
    states: Field
    base: Field
    links: Field
    links_end: Field
    defined: Field
    defined_end: Field
    touched: Field
    touched_end: Field


class Sites:
    """Rows are scopes with tables: the factors of the score, the definitions in order, and the queries to count.

    A factor of two drawn variables of two states each is also held as a link, which needs no table.
    """

    def __init__(self, graph: FactorGraph, queries: Sequence[Scopes]) -> None:
        self.sizes = sizes = np.asarray(graph.sizes, np.intp)
        self.state_starts, self.tables = starts_of(sizes), packed(graph.factors)
        targets = joined(block.targets for block in graph.definitions)
        self.is_drawn = np.ones(len(sizes), bool)
        self.is_drawn[targets] = False

        factors, definitions = ragged([b.scopes for b in graph.factors]), ragged([b.scopes for b in graph.definitions])
        is_base = (factors.lengths == 1) & factors.reduce(np.logical_and, self.is_drawn[factors.members], False)
        self.base, self.log_scale = self._base(factors.chosen(is_base).members, self.tables.starts[is_base])
        self._factors, self._starts = factors.chosen(~is_base), self.tables.starts[~is_base]
        self._is_link = (self._factors.lengths == 2) & self._factors.reduce(
            np.logical_and, (self.is_drawn & (sizes == 2))[self._factors.members], False
        )
        self._pairs = self._factors.chosen(self._is_link).members.reshape(-1, 2)
        is_distinct = self._pairs[:, 0] != self._pairs[:, 1]
        self._is_link[self._is_link.copy()], self._pairs = is_distinct, self._pairs[is_distinct]
        self._link_order = np.argsort(self._pairs.T.ravel(), kind="stable")

        # A query of one drawn variable is answered from its conditionals, which vary less than its draws.
        self._queries, self._shapes = queries, [shape_of(sizes, block) for block in queries]
        self._is_counted = [block.shape[1] != 1 or not self.is_drawn[block].all() for block in queries]
        counted = ragged([block for block, is_counted in zip(queries, self._is_counted, strict=True) if is_counted])
        cells = counted.reduce(np.multiply, sizes[counted.members], 1)
        self.cells = int(cells.sum())

        in_order = np.argsort(targets)
        definitions, targets = definitions.chosen(in_order), targets[in_order]
        rows = Ragged(*map(np.concatenate, zip(self._factors, definitions, counted, strict=True)))
        defined, touched = self._dependencies(definitions, targets)
        self.arrays = {
            "counts": np.cumsum([len(self._starts), len(targets), len(cells)]),
            "bounds": np.append(0, np.cumsum(rows.lengths)),
            "members": rows.members,
            "strides": axis_strides(rows, sizes),
            "starts": joined([self._starts, table_starts(graph.definitions)[in_order], starts_of(cells)]),
            "targets": joined([np.zeros(len(self._starts)), targets]),
            "outcomes": joined(block.tables for block in graph.definitions),
            "base": self.base,
            "links": self._pairs[:, ::-1].T.ravel()[self._link_order],
            "defined": defined.members,
            "touched": touched.members,
            "sites": self._records(defined, touched),
        }
        lookups = sum(each.reduce(np.add, 2.0 + rows.lengths[each.members], 0) for each in (defined, touched))
        by_table = (lookups > 0) | (sizes != 2)
        each_site = np.where(by_table, sizes * (2 + 0.35 * lookups), 2)
        self.sweep_work = 5 + float(each_site[self.is_drawn].sum()) + 0.4 * len(self._pairs)  # nominal nanoseconds
        self.draw_work = 5 + len(rows.members) - len(self._factors.members) + len(cells) + len(targets)

    def _base(self, variables: Indices, starts: Indices) -> tuple[Array, float]:
        """The logs of each variable's chances under its own factors, and the log of all that was divided out."""
        logs, lengths = np.zeros(self.sizes.sum()), self.sizes[variables]
        np.add.at(logs, stretches(self.state_starts[variables], lengths), self.tables.logs[stretches(starts, lengths)])
        totals = Ragged(logs, self.sizes).reduce(np.logaddexp, logs, 0)
        logs -= np.repeat(np.where(totals > -np.inf, totals, 0), self.sizes)
        return logs, self.tables.log_scale + float(totals[self.is_drawn].sum())

    def _dependencies(self, definitions: Ragged, targets: Indices) -> tuple[Ragged, Ragged]:
        """For each variable, the rows that change with it: definitions that some factor needs, and factors."""
        is_read = ~self._is_link[self._factors.owners]
        rows, variables = self._factors.owners[is_read], self._factors.members[is_read]
        needed, scopes = set(variables.tolist()), list(zip(targets.tolist(), definitions.rows(), strict=True))
        for target, scope in reversed(scopes):
            if target in needed:
                needed.update(scope)
        roots: dict[int, Indices] = {}
        defined, total = [np.empty((2, 0), np.intp)], 0
        for row, (target, scope) in enumerate(scopes, len(self._starts)):
            if target in needed:
                roots[target] = found = np.unique(joined(roots.get(each, np.array(each)) for each in scope))
                defined.append(np.stack([found, np.full(len(found), row)]))
                total = _within_limit(total + len(found))
        is_direct = self.is_drawn[variables]
        touched = [np.stack([variables[is_direct], rows[is_direct]])]
        for row, variable in zip(rows[~is_direct].tolist(), variables[~is_direct].tolist(), strict=True):
            touched.append(np.stack([roots[variable], np.full(len(roots[variable]), row)]))
            total = _within_limit(total + len(roots[variable]))
        return self._by_variable(defined), self._by_variable(touched)

    def _by_variable(self, pairs: Sequence[Indices]) -> Ragged:
        variables, rows = np.concatenate(pairs, axis=1)
        count = rows.max(initial=0) + 1
        variables, rows = np.divmod(np.unique(variables * count + rows), count)
        return Ragged(rows, np.bincount(variables, minlength=len(self.sizes)))

    def _records(self, defined: Ragged, touched: Ragged) -> Indices:
        links = np.bincount(self._pairs.ravel(), minlength=len(self.sizes))
        ends = [np.cumsum(each) - back * each for each in (links, defined.lengths, touched.lengths) for back in (1, 0)]
        records = np.column_stack([np.arange(len(self.sizes)), self.sizes, self.state_starts, *ends])[self.is_drawn]
        # Next-numbered variables are often neighbours, and the processor overlaps updates that are not.
        return np.append(len(records), np.concatenate([records[::2], records[1::2]]))

    def spans(self) -> Array:
        """For each factor of the score, how far its least possible entry lies below its largest."""
        logs, edges = self.tables.logs, np.unique(self.tables.starts)
        lowest = np.minimum.reduceat(np.where(logs > -np.inf, logs, 0), edges) if len(edges) else logs
        return -lowest[np.searchsorted(edges, self._starts)]

    def score(self, penalty: float) -> dict[str, Array]:
        """The arrays of a score in which no entry is more than `penalty` below its table's largest."""
        logs = np.maximum(self.tables.logs, -penalty)
        neither, second, first, both = logs[self._starts[self._is_link] + np.arange(4)[:, None]]
        biases = np.bincount(self._pairs.T.ravel(), joined([first - neither, second - neither], float), len(self.sizes))
        couplings = np.tile(both - first - second + neither, 2)[self._link_order]
        return {"logs": logs, "biases": biases.astype(float), "couplings": couplings}

    def marginals(self, conditionals: Array, tallies: Array) -> list[Array]:
        """The answers to the queries, by group, from the means of what the sweeps gathered."""
        counted = iter(
            split(tallies, [shape for shape, is_so in zip(self._shapes, self._is_counted, strict=True) if is_so])
        )
        return [
            next(counted) if is_counted else conditionals[:, self.state_starts[block] + np.arange(shape[1])]
            for block, shape, is_counted in zip(self._queries, self._shapes, self._is_counted, strict=True)
        ]

    @property
    def is_impossible(self) -> bool:
        return self.log_scale == -math.inf


def _within_limit(dependencies: int) -> int:
    if dependencies > _MAX_DEPENDENCIES:
        raise Error(
            f"too tangled for Gibbs sampling: one sweep would work out over {_MAX_DEPENDENCIES:,} values that "
            "depend on the random choices; try --method smc"
        )
    return dependencies
