"""A factor graph, arranged for updating one variable at a time.

The prior is what can be drawn exactly: conditional distributions, and for each other variable a base made of
its own factors. The rest make the score, which annealing turns on. A defined variable is never drawn: it is
worked out again when what defines it changes.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph, Scopes
from ppc.compiler.factor_graphs.ragged import Ragged, axis_strides, joined, ragged, starts_of, stretches
from ppc.compiler.factor_graphs.tables import packed, shape_of, split, table_starts
from ppc.grammar.errors import Error
from ppc.inference.gibbs.ancestry import conditional_factors
from ppc.runtime.population import Array, Indices

Field = TypeVar("Field")
_MAX_DEPENDENCIES = 2**22


class Site(NamedTuple, Generic[Field]):
    """A variable to draw, for native code. After `base` come stretches of the arrays with these names."""

    variable: Field
    states: Field
    base: Field
    links: Field
    links_end: Field
    defined: Field
    defined_end: Field
    touched: Field
    priors: Field  # where, in `touched`, the factors of the score end and those of the prior begin
    touched_end: Field


class Sites:
    """Rows are scopes with tables: the score's factors, the prior's, the definitions in order, and queries to count.

    A factor of the score on two drawn variables of two states each is also held as a link, which needs no table.
    """

    def __init__(self, graph: FactorGraph, queries: Sequence[Scopes], *, uses_prior: bool) -> None:
        self.sizes = sizes = np.asarray(graph.sizes, np.intp)
        self.state_starts, self.tables = starts_of(sizes), packed(graph.factors)
        targets = joined(block.targets for block in graph.definitions)
        self.is_drawn = np.ones(len(sizes), bool)
        self.is_drawn[targets] = False
        children = self._divide(graph, uses_prior)
        self._link()

        # A query of one drawn variable is answered from its conditionals, which vary less than its draws.
        self._queries, self._shapes = queries, [shape_of(sizes, block) for block in queries]
        self._is_counted = [block.shape[1] != 1 or not self.is_drawn[block].all() for block in queries]
        counted = ragged(list(compress(queries, self._is_counted)))
        cells = counted.reduce(np.multiply, sizes[counted.members], 1)
        self.cells = int(cells.sum())

        in_order = np.argsort(targets)
        definitions, targets = ragged([block.scopes for block in graph.definitions]).chosen(in_order), targets[in_order]
        rows = Ragged(*map(np.concatenate, zip(self._factors, definitions, counted, strict=True)))
        defined, touched = self._dependencies(definitions, targets)
        records = self._records(defined, touched)
        self.arrays = {
            "counts": np.cumsum([self._scored, len(children), len(targets), len(cells)]),
            "bounds": np.append(0, np.cumsum(rows.lengths)),
            "members": rows.members,
            "strides": axis_strides(rows, sizes),
            "starts": joined([self._starts, table_starts(graph.definitions)[in_order], starts_of(cells)]),
            "targets": joined([np.zeros(len(self._starts)), targets]),
            "outcomes": joined(block.tables for block in graph.definitions),
            "base": self.base,
            "priors": self.tables.logs,
            "links": self._pairs[:, ::-1].T.ravel()[self._link_order],
            "defined": defined.members,
            "touched": touched.members,
            # Next-numbered variables are often neighbours, and the processor overlaps updates that are not.
            "sites": _table(records, joined(np.flatnonzero(self.is_drawn)[first::2] for first in (0, 1))),
        }
        self.from_prior = self._ancestral(records, children)
        lookups = sum(each.reduce(np.add, 2.0 + rows.lengths[each.members], 0) for each in (defined, touched))
        each_site = np.where((lookups > 0) | (sizes != 2), sizes * (2 + 0.35 * lookups), 2)
        self.sweep_work = 5 + float(each_site[self.is_drawn].sum()) + 0.4 * len(self._pairs)  # nominal nanoseconds
        self.draw_work = 5 + len(rows.members) - len(self._factors.members) + len(cells) + len(targets)

    def _divide(self, graph: FactorGraph, uses_prior: bool) -> Indices:
        """Share the factors out, and return the variables that the prior draws given others, parents first."""
        factors, starts = ragged([block.scopes for block in graph.factors]), self.tables.starts
        is_single = factors.lengths == 1

        def own_logs(roots: Array) -> tuple[Array, Array]:
            """Which factors are of one of these variables alone, and their sum for each state."""
            is_own = is_single & factors.reduce(np.logical_and, roots[factors.members], False)
            variables, logs = factors.chosen(is_own).members, np.zeros(self.sizes.sum())
            entries = self.tables.logs[stretches(starts[is_own], self.sizes[variables])]
            np.add.at(logs, stretches(self.state_starts[variables], self.sizes[variables]), entries)
            return is_own, logs

        logs = own_logs(self.is_drawn)[1]
        is_open = Ragged(logs, self.sizes).reduce(np.add, 1 * (logs > -np.inf), 0) > 1
        priors, children = conditional_factors(graph, self.is_drawn & is_open & uses_prior)
        is_root = self.is_drawn.copy()
        is_root[children] = False
        is_base, self.base = own_logs(is_root)

        totals = Ragged(self.base, self.sizes).reduce(np.logaddexp, self.base, 0)
        self.base -= np.repeat(np.where(totals > -np.inf, totals, 0), self.sizes)
        totals[children] = -self.tables.tops[priors]
        self.log_scale = self.tables.log_scale + float(totals[self.is_drawn].sum())  # all that was divided out

        rows = joined([np.setdiff1d(np.flatnonzero(~is_base), priors), priors])
        self._factors, self._starts, self._scored = factors.chosen(rows), starts[rows], len(rows) - len(priors)
        return children

    def _link(self) -> None:
        factors, is_bit = self._factors, self.is_drawn & (self.sizes == 2)
        is_pair = (factors.lengths == 2) & factors.reduce(np.logical_and, is_bit[factors.members], False)
        is_pair[self._scored :] = False
        pairs = factors.chosen(is_pair).members.reshape(-1, 2)
        is_pair[is_pair.copy()] = is_distinct = pairs[:, 0] != pairs[:, 1]
        self._is_link, self._pairs = is_pair, pairs[is_distinct]
        self._link_order = np.argsort(self._pairs.T.ravel(), kind="stable")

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

    def _records(self, defined: Ragged, touched: Ragged) -> Site[Indices]:
        links = np.bincount(self._pairs.ravel(), minlength=len(self.sizes))
        scored = touched.reduce(np.add, 1 * (touched.members < self._scored), 0)
        return Site(
            np.arange(len(self.sizes)), self.sizes, self.state_starts, starts_of(links), np.cumsum(links),
            defined.starts, np.cumsum(defined.lengths),
            touched.starts, touched.starts + scored, np.cumsum(touched.lengths),
        )  # fmt: skip

    def _ancestral(self, records: Site[Indices], children: Indices) -> dict[str, Array]:
        """Arrays with which one sweep at a power of 0 draws from the prior: each child sees only its own factor."""
        starts, ends = np.zeros((2, len(self.sizes)), np.intp)
        starts[children], ends[children] = np.arange(len(children)), np.arange(len(children)) + 1
        order = joined([np.flatnonzero(self.is_drawn & (ends == 0)), children])
        records = records._replace(touched=starts, priors=starts, touched_end=ends)
        return {"sites": _table(records, order), "touched": self._scored + np.arange(len(children))}

    def spans(self) -> Array:
        """For each factor of the score, how far its least possible entry lies below its largest."""
        logs, edges = self.tables.logs, np.unique(self.tables.starts)
        lowest = np.minimum.reduceat(np.where(logs > -np.inf, logs, 0), edges) if len(edges) else logs
        return np.asarray(-lowest[np.searchsorted(edges, self._starts[: self._scored])])

    def score(self, penalty: float) -> dict[str, Array]:
        """The arrays of a score in which no entry is more than `penalty` below its table's largest."""
        logs = np.maximum(self.tables.logs, -penalty)
        neither, second, first, both = logs[self._starts[self._is_link] + np.arange(4)[:, None]]
        biases = np.bincount(self._pairs.T.ravel(), joined([first - neither, second - neither], float), len(self.sizes))
        couplings = np.tile(both - first - second + neither, 2)[self._link_order]
        return {"logs": logs, "biases": biases.astype(float), "couplings": couplings}

    def marginals(self, conditionals: Array, tallies: Array) -> list[Array]:
        """The answers to the queries, by group, from the means of what the sweeps gathered."""
        counted = iter(split(tallies, list(compress(self._shapes, self._is_counted))))
        return [
            next(counted) if is_counted else conditionals[:, self.state_starts[block] + np.arange(shape[1])]
            for block, shape, is_counted in zip(self._queries, self._shapes, self._is_counted, strict=True)
        ]

    @property
    def is_impossible(self) -> bool:
        return self.log_scale == -math.inf


def _table(records: Site[Indices], variables: Indices) -> Indices:
    return np.append(len(variables), np.column_stack(records)[variables])


def _within_limit(dependencies: int) -> int:
    if dependencies > _MAX_DEPENDENCIES:
        raise Error(
            f"too tangled for Gibbs sampling: one sweep would work out over {_MAX_DEPENDENCIES:,} values that "
            "depend on the random choices; try --method smc"
        )
    return dependencies
