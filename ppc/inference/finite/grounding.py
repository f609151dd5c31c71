"""Lays a program's plates out as one factor graph, with constants for all entries."""

import math
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import groupby

import numpy as np

from ppc.compiler.factor_graphs.factors import Definitions, FactorGraph, Factors, Scopes
from ppc.compiler.summing.cases import Case, Items
from ppc.compiler.summing.factoring import Factor, Factoring, Role
from ppc.compiler.summing.iterations import Iterations
from ppc.compiler.summing.record import label_of, record_of
from ppc.compiler.summing.tables import Variable, Variables, positions, union
from ppc.compiler.tracing.terms import Scope
from ppc.inference.finite.answers import Block, Closed
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.outcomes import Path


class Grounding:
    def __init__(self, factoring: Factoring, reported: Sequence[Case | Items]) -> None:
        self.factoring, self.reported, self.root = factoring, reported, factoring.machine.root
        self.iterations = Iterations(self.root)
        used = _used(factoring, reported)
        self.variables = [each for plate in factoring.plates.values() for each in plate.variables if each in used]
        self.ids: dict[Variable, Indices] = {}
        self._number_variables()
        self.queries: list[Scopes] = []
        self.blocks: list[Block] = []
        self.places: dict[Path, list[tuple[int, int]]] = {}
        self._asked: dict[object, int] = {}

    def closed(self, log_constant: float) -> Closed:
        weights: list[Factors] = []
        priors: list[Factors] = []
        doubts: list[Factors] = []
        for scope, plate in self.factoring.plates.items():
            for factor in plate.factors:
                for block in self._blocks(scope, factor):
                    is_bad = ~(block.tables < math.inf)
                    if is_bad.any():
                        doubts.append(Factors(block.scopes, is_bad))
                        block = Factors(block.scopes, np.where(is_bad, 0.0, block.tables))
                    if factor.role is not Role.CHECK:
                        (priors if factor.role is Role.PRIOR else weights).append(block)
        for _, group in groupby(self.reported, key=lambda each: each.path if isinstance(each, Items) else object()):
            self._report(list(group))
        graph = FactorGraph(self.sizes, [*priors, *map(_pooled, weights)], list(self._definitions()))
        closed = Closed(
            graph, self.queries, self.blocks, self.places, log_constant, record_of(self.factoring, self._labels)
        )
        closed.rule_out(FactorGraph(graph.sizes, priors, graph.definitions), doubts)
        return closed

    # Variables.

    def _number_variables(self) -> None:
        """A carried variable, or one that is read back, is another's second name."""
        count = 0
        for variable in sorted(self.variables, key=lambda each: each.number):
            self.ids[variable] = np.arange(count, count := count + self.iterations.count(variable.scope))
        meaning, sizes = np.arange(count), np.empty(count, np.intp)
        for variable, ids in self.ids.items():
            sizes[ids] = variable.size
            meaning[ids] = self._read(variable) if variable.writers else self._carried(variable)
        while not np.array_equal(further := meaning[meaning], meaning):
            meaning = further
        self._renumber(meaning)
        order = self._defining_order(np.flatnonzero(meaning == np.arange(count)))
        meaning[order] = np.arange(len(order))
        self._renumber(meaning)
        self.sizes = sizes[order]

    def _renumber(self, numbers: Indices) -> None:
        self.ids = {variable: numbers[ids] for variable, ids in self.ids.items()}

    def _defining_order(self, ids: Indices) -> Indices:
        definitions = list(self._definitions())
        if all((each.scopes < each.targets[:, None]).all() for each in definitions):
            return ids
        parents = {
            target: scope
            for each in definitions
            for target, scope in zip(each.targets.tolist(), each.scopes.tolist(), strict=True)
        }
        defined = [each for each in TopologicalSorter(parents).static_order() if each in parents]
        return np.concatenate([np.setdiff1d(ids, defined), defined]).astype(np.intp)

    def _seen(self, variable: Variable, scope: Scope) -> Indices:
        return self.iterations.seen(self.ids[variable], variable.scope, scope)

    def _carried(self, variable: Variable) -> Indices:
        loop = variable.scope
        if not (variable.initial and variable.following and loop.parent):
            return self.ids[variable]
        return self.iterations.runs(loop).shifted(
            self._seen(variable.initial, loop.parent), self._seen(variable.following, loop)
        )

    def _read(self, variable: Variable) -> Indices:
        places, ids = [], []
        for scope, guard, position, writer in variable.writers:
            is_written = self.iterations.holds([guard], scope)
            places.append(self.iterations.value(position, scope)[is_written].astype(np.intp))
            ids.append(self._seen(writer, scope)[is_written])
        items = np.full(np.concatenate(places).max(initial=0) + 1, self.ids[variable.writers[0].variable][0])
        items[np.concatenate(places)] = np.concatenate(ids)
        return items[positions(self.iterations.value(variable.index, variable.scope), len(items))]

    def _scopes(self, variables: Variables, scope: Scope) -> Scopes:
        columns = [self._seen(each, scope) for each in variables]
        return np.stack(columns, 1) if columns else np.empty((self.iterations.count(scope), 0), np.intp)

    def _definitions(self) -> Iterator[Definitions]:
        for each in self.variables:
            if table := each.definition:
                tables = positions(self.iterations.entries(table, each.scope), each.size)
                yield Definitions(self.ids[each], self._scopes(table.variables, each.scope), tables)

    def _labels(self) -> list[str]:
        labels = [""] * len(self.sizes)
        for variable in self.variables:
            if not variable.writers and not variable.initial:
                name = label_of(variable)
                for iteration, number in enumerate(self.ids[variable].tolist()):
                    labels[number] = f"{name}[{iteration}]" if variable.scope.parent else name
        return labels

    # Factors and results.

    def _blocks(self, scope: Scope, factor: Factor) -> Iterable[Factors]:
        holds = self.iterations.holds(factor.path, scope)
        if holds.any():
            tables = self.iterations.entries(factor.table, scope)
            if factor.variable:  # a draw with bad parameters must not make its own failure look impossible
                is_void = ~(tables > -math.inf).any(1 + factor.table.variables.index(factor.variable), keepdims=True)
                tables = np.where(is_void, math.nan, tables) if is_void.any() else tables
            yield Factors(self._scopes(factor.table.variables, scope)[holds], _rows(tables, holds))
        if factor.variable and not holds.all():
            yield Factors(self.ids[factor.variable][~holds, None], factor.variable.idle.entries[None])

    def _report(self, group: Sequence[Case | Items]) -> None:
        found: list[tuple[int, Path, tuple[int, int]]] = []
        for each in group:
            if isinstance(each, Case):
                found.append((0, each.path, (self._block(each, self.root, np.ones(1, bool)), 0)))
            elif (holds := self._is_kept(each)).any():
                indices = self.iterations.value(each.index, each.scope)[holds].astype(int).tolist()
                for case in each.cases:
                    block = self._block(case, each.scope, holds)
                    found += [(at, (*each.path, at, *case.path), (block, row)) for row, at in enumerate(indices)]
        for _, path, place in sorted(found, key=lambda entry: entry[0]):
            self.places.setdefault(path, []).append(place)

    def _is_kept(self, items: Items) -> Array:
        is_inside = self.iterations.value(items.index, items.scope) < self.iterations.value(items.size, self.root)
        return self.iterations.holds([items.guard], items.scope) & is_inside

    def _block(self, case: Case, scope: Scope, holds: Array) -> int:
        variables = union([case.condition, *case.parts])
        scopes = self._scopes(variables, scope)[holds]
        query = self._asked.setdefault((scopes.shape, scopes.tobytes()), len(self.queries))
        if query == len(self.queries):
            self.queries.append(scopes)
        shape = [each.size for each in variables]
        mask, *parts = [
            np.broadcast_to(entries, (len(entries), *shape)).reshape(len(entries), -1)
            for table in (case.condition, *case.parts)
            for entries in [_rows(self.iterations.entries(table._replace(entries=table.over(variables)), scope), holds)]
        ]
        self.blocks.append(Block(query, mask, case.value, parts))
        return len(self.blocks) - 1


def _used(factoring: Factoring, reported: Sequence[Case | Items]) -> set[Variable]:
    """Others were made for a check that proved idle, and would only widen the graph."""
    cases = [case for each in reported for case in (each.cases if isinstance(each, Items) else [each])]
    tables = [factor.table for plate in factoring.plates.values() for factor in plate.factors]
    waiting = list(union([*tables, *(table for case in cases for table in (case.condition, *case.parts))]))
    used: set[Variable] = set()
    while waiting:
        if (variable := waiting.pop()) not in used:
            used.add(variable)
            waiting += variable.definition.variables if variable.definition else ()
            waiting += filter(None, [variable.initial, variable.following, *(w.variable for w in variable.writers)])
    return used


def _rows(tables: Array, kept: Array) -> Array:
    return tables if len(tables) == 1 else tables[kept]


def _pooled(block: Factors) -> Factors:
    """Observations that all have one scope, as one factor."""
    if len(block.scopes) == 1 or (block.scopes != block.scopes[0]).any():
        return block
    return Factors(block.scopes[:1], block.tables.sum(0, keepdims=True) * (len(block.scopes) // len(block.tables)))
