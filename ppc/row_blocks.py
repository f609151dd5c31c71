"""Answers a table's rows for a program: in blocks if the first rows have closed forms, and otherwise one by one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.datasets import Marginals, solve_each
from ppc.inputs.records import Record
from ppc.inputs.tables import DataTable
from ppc.outputs.report import Result
from ppc.outputs.rows import ANSWERS_TO_FIND_COLUMNS, Block, Single, one_by_one
from ppc.runtime.context import Context
from ppc.runtime.ops import INT_LIMIT
from ppc.runtime.population import Array
from ppc.runtime.results.draws import Masked
from ppc.runtime.results.posterior import LEVELS, Estimate
from ppc.runtime.stages import optional_stage

_BLOCK_SIZE = 8192


@dataclass(frozen=True)
class RowSolver:
    """`answer` runs the program on one row, and `select` picks the wanted values from their names."""

    query: ir.Query
    context: Context
    table: DataTable
    answer: Callable[[Record], Result]
    select: Callable[[Collection[str]], Sequence[str]]

    def parts(self) -> Iterator[Block | Single]:
        singles, records, results = one_by_one(self.table, self.answer), list[Record](), list[Result]()
        for record, answer in islice(singles, ANSWERS_TO_FIND_COLUMNS):
            yield record, answer
            if isinstance(answer, Result):
                records.append(record)
                results.append(answer)
        if results and all(result.exact for result in results):
            is_solved = False
            with optional_stage("solving rows together"):
                is_solved = len(self._solved(records, results[0])[0]) == len(records)
            while is_solved and (records := list(islice(self.table.records, _BLOCK_SIZE))):
                yield self._block(records, results[0])
        yield from singles

    def _by_types(self, records: Sequence[Record]) -> Iterator[tuple[Array, dict[ir.Var, Array]]]:
        """The positions of rows whose cells have the same types, and their columns. Only numbers and booleans count."""
        groups = defaultdict(list)
        for at, record in enumerate(records):
            with suppress(Error):
                row = self.table.bindings(record)
                cells = [row.get(var.name) for var in self.query.params]
                if all(isinstance(cell, int | float) and abs(cell) < INT_LIMIT for cell in cells):
                    groups[tuple(map(type, cells))].append((at, *cells))
        for rows in groups.values():
            places, *columns = map(np.array, zip(*rows, strict=True))
            yield places, dict(zip(self.query.params, columns, strict=True))

    def _solved(
        self, records: Sequence[Record], like: Result
    ) -> tuple[dict[int, Callable[[], Mapping[str, Estimate]]], Array, Array]:
        """For the rows that are solved, how to make their values; then each row's evidence, and its means and sds."""
        makers, names = dict[int, Callable[[], Mapping[str, Estimate]]](), list(like.values)
        log_evidence, moments = np.zeros(len(records)), np.zeros((len(records), 2 * len(names)))
        for places, columns in self._by_types(records):
            found = solve_each(self.query, self.context, columns) if columns else None
            if found and list(self.select(found.distributions)) == names:
                log_evidence[places] = found.log_evidence
                moments[places] = np.column_stack([each[name] for name in names for each in (found.means, found.sds)])
                values = partial(_estimates, found, names, cache(partial(_quantiles, found)))
                makers.update((int(places[at]), partial(values, at)) for at in np.flatnonzero(found.is_solved).tolist())
        return makers, log_evidence, moments

    def _block(self, records: Sequence[Record], like: Result) -> Block:
        makers, log_evidence, moments = self._solved(records, like)
        left = [at for at in range(len(records)) if at not in makers]
        singles = one_by_one(replace(self.table, records=(records[at] for at in left)), self.answer)

        def result(at: int) -> Result:
            source = partial(self._draws, records[at])
            return replace(like, values=makers[at](), log_evidence=float(log_evidence[at]), source=source)

        answers = {at: answer for at, (_, answer) in zip(left, singles, strict=True)}
        return Block(records, answers, log_evidence, moments, result, list(like.values))

    def _draws(self, record: Record, count: int, generator: np.random.Generator) -> Mapping[str, Masked]:
        source = self.answer(record).source
        assert source
        return source(count, generator)


def _quantiles(found: Marginals, name: str) -> list[list[float]]:
    table = np.zeros((len(found.is_solved), len(LEVELS)))
    distribution = found.distributions[name].where(found.is_solved)
    table[found.is_solved] = np.column_stack([distribution.quantiles(level) for level in LEVELS])
    return list(table.tolist())


def _estimates(
    found: Marginals, names: Sequence[str], quantiles: Callable[[str], list[list[float]]], at: int
) -> dict[str, Estimate]:
    return {
        name: Estimate(
            float(found.means[name][at]),
            float(found.sds[name][at]),
            0.0,
            dict(zip(LEVELS, quantiles(name)[at], strict=True)),
        )
        for name in names
    }
