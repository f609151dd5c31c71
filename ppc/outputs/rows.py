"""An answer for each row of a table, streamed in order: as Python values, as CSV, or as lines of JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Literal

import numpy as np

from ppc.grammar.errors import Error
from ppc.inference.request import Request
from ppc.inputs.records import Record
from ppc.inputs.tables import DataTable
from ppc.outputs.decimals import Template
from ppc.outputs.files import cell, distinct
from ppc.outputs.report import Result
from ppc.runtime.jobs import Lost
from ppc.runtime.population import Array

Status = Literal["ok", "unreliable", "impossible", "error"]
Outcomes = Mapping[str, Sequence[str]]  # the states of each value, where those are known before any row is read

ANSWERS_TO_FIND_COLUMNS, _ROWS_TO_FIND_COLUMNS = 10, 1000


class Impossible(Error):
    """The evidence has probability 0."""


@dataclass(frozen=True)
class Row:
    """`columns` are those that the model does not use. There is a `result` if `status` is ok or unreliable."""

    line: int
    columns: Mapping[str, object]
    status: Status
    message: str = ""
    result: Result | None = None


@dataclass(frozen=True)
class Block:
    """Exact answers to many rows, apart from the `singles`, which are by position.

    `numbers` has a column for each state of each value, or else the mean and the sd of each of the `names`.
    """

    records: Sequence[Record]
    singles: Mapping[int, Result | Error]
    log_evidence: Array
    numbers: Array
    result: Callable[[int], Result]
    names: Sequence[str] = ()

    def answers(self) -> Iterator["Single"]:
        return ((record, self.singles.get(at) or self.result(at)) for at, record in enumerate(self.records))


Single = tuple[Record, Result | Error]


def one_by_one(table: DataTable, answer: Callable[[Record], Result]) -> Iterator[Single]:
    for record in table.records:
        try:
            yield record, answer(record)
        except Lost:
            raise
        except Error as error:
            yield record, error


@dataclass
class Answers:
    """Iterate over it, once, for a `Row` for each row. `counts` has the number of rows so far with each status."""

    table: DataTable
    parts: Iterator[Block | Single]
    request: Request
    outcomes: Outcomes | None = None
    is_exact: bool = False
    counts: dict[Status, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.needs_results = False  # a block's text is made without them
        self._others = self.table.others
        self._other_names = distinct([self.table.columns[column] for column in self._others])

    @property
    def notes(self) -> Sequence[str]:
        return self.table.notes

    def __iter__(self) -> Iterator[Row]:
        self.needs_results = True
        for part in self._all_parts():
            for single in part.answers() if isinstance(part, Block) else [part]:
                yield self._row(*single)

    def _all_parts(self) -> Iterator[Block | Single]:
        """A reader who leaves early drops this, which closes `parts`, and so ends the workers."""
        yield from self.parts

    def _row(self, record: Record, answer: Result | Error) -> Row:
        if isinstance(answer, Error):
            status: Status = "impossible" if isinstance(answer, Impossible) else "error"
            message = f"{answer.span}: {answer.message}" if answer.span else answer.message
            row = Row(record.line, self._kept(record), status, message)
        else:
            status = "ok" if answer.reliable else "unreliable"
            row = Row(record.line, self._kept(record), status, "; ".join(answer.warnings), answer)
        self.counts[status] = self.counts.get(status, 0) + 1
        return row

    def _kept(self, record: Record) -> dict[str, object]:
        return {
            name: self.table.kept([record], at)[0] for name, at in zip(self._other_names, self._others, strict=True)
        }

    def _texts(self, parts: Iterable[Block | Single], form: "_Csv | _Json") -> Iterator[str]:
        for part in parts:
            if not isinstance(part, Block):
                yield form.line(self._row(*part))
                continue
            if not form.takes(part):
                yield "".join(form.line(self._row(*single)) for single in part.answers())
                continue
            lines = form.lines(part, [self.table.kept(part.records, column) for column in self._others])
            for at, answer in part.singles.items():
                lines[at] = form.line(self._row(part.records[at], answer))
            self.counts["ok"] = self.counts.get("ok", 0) + len(lines) - len(part.singles)
            yield "".join(lines)

    def as_json(self) -> Iterator[str]:
        """Whole lines, a few or many at a time."""
        return self._texts(self._all_parts(), _Json(self._other_names, self.outcomes or {}, self.request.wants_map))

    def as_csv(self) -> Iterator[str]:
        """Whole lines, a few or many at a time. Without `outcomes`, the first answers decide the columns."""
        first: list[Block | Single] = []
        results: list[Result] = []
        parts = self._all_parts()
        for part in islice(parts, _ROWS_TO_FIND_COLUMNS if self.outcomes is None else 0):
            first.append(part)
            results += [part[1]] if not isinstance(part, Block) and isinstance(part[1], Result) else []
            if len(results) == ANSWERS_TO_FIND_COLUMNS:
                break
        form = _Csv(self._other_names, self.outcomes, results, self.request.wants_map, self.is_exact)
        yield form.header
        yield from self._texts(chain(first, parts), form)


class _Bulk:
    """The text of each row's values: `between` its probabilities, or else the `choices` that have probability 1."""

    def __init__(self, between: Sequence[str], choices: Sequence[str], wants_map: bool) -> None:
        self._template = None if wants_map else Template(between)
        self._choices = np.array(choices, object)

    def texts(self, chances: Array) -> list[str]:
        if self._template:
            return self._template.lines(chances)
        return [",".join(self._choices[row].tolist()) for row in chances > 0.5]


def _flat(result: Result, wants_map: bool) -> dict[str, object]:
    cells: dict[str, object] = {}
    for name, each in result.values.items():
        if wants_map:
            chances = each.probabilities
            cells[name] = max(chances, key=chances.__getitem__) if chances else each.mean
            continue
        if each.mean is not None:
            cells.update({f"{name}.mean": each.mean, f"{name}.sd": each.sd})
        if each.probabilities and each.probabilities.keys() <= {"false", "true"}:
            cells.update({f"{name}=false": 0, f"{name}=true": 0})
        cells.update({f"{name}={label}": chance for label, chance in each.probabilities.items()})
        if each.present < 1:
            cells[f"{name}.present"] = each.present
    return cells


class _Csv:
    def __init__(
        self, others: Sequence[str], outcomes: Outcomes | None, first: Sequence[Result], wants_map: bool, is_exact: bool
    ) -> None:
        self._wants_map, self._is_open = wants_map, outcomes is None
        pairs = [(name, state) for name, states in (outcomes or {}).items() for state in states]
        names = [name if wants_map else f"{name}={state}" for name, state in pairs]
        self._values = dict.fromkeys([*names, *(name for result in first for name in _flat(result, wants_map))])
        own = ["status", "log_evidence", *([] if is_exact else ["method", "largest_se"])]
        last = [*(["more"] if self._is_open else []), "message"]
        width = len(own) + len(last)
        unique = distinct([*own, *last, *(names if is_exact and not wants_map else self._values), *others])
        values, kept = unique[width : len(unique) - len(others)], unique[len(unique) - len(others) :]
        self.header = ",".join(map(cell, [*kept, *own, *values, *last])) + "\n"
        self._blanks = [None] * (len(own) + len(values) + len(last) - 2)
        self._bulk = _Bulk(["", *[","] * (len(pairs) - 1), ""], [cell(state) for _, state in pairs], wants_map)

    def line(self, row: Row) -> str:
        cells = self._cells(row.result) if row.result else self._blanks
        return ",".join(map(cell, [*row.columns.values(), row.status, *cells, row.message])) + "\n"

    def _cells(self, result: Result) -> list[object]:
        flat = _flat(result, self._wants_map)
        errors = [
            error for each in result.values.values() for error in (each.mcse or 0, *each.probabilities_se.values())
        ]
        largest = "" if result.is_approximate else f"{max([result.log_evidence_se, *errors]):.2g}"
        cells: list[object] = [result.log_evidence, result.method, largest]
        cells += [flat.pop(name, 0 if name.rpartition("=")[0] in result.values else None) for name in self._values]
        return [*cells, json.dumps(flat, ensure_ascii=False) if flat else None] if self._is_open else cells

    def takes(self, block: Block) -> bool:
        """Whether its numbers are this file's columns."""
        return not block.names or list(self._values) == [
            f"{name}.{key}" for name in block.names for key in ("mean", "sd")
        ]

    def lines(self, block: Block, others: Sequence[Sequence[object]]) -> list[str]:
        kept = [[cell(each) + "," for each in column] for column in others]
        starts = map("".join, zip(*kept, strict=True)) if kept else [""] * len(block.records)
        evidences = block.log_evidence.tolist()
        if block.names:
            rows = zip(starts, evidences, block.numbers.tolist(), strict=True)
            return [f"{start}ok,{evidence},exact,0,{','.join(map(str, row))},,\n" for start, evidence, row in rows]
        return [
            f"{start}ok,{evidence:.12g},{text},\n"
            for start, evidence, text in zip(starts, evidences, self._bulk.texts(block.numbers), strict=True)
        ]


class _Json:
    def __init__(self, others: Sequence[str], outcomes: Outcomes, wants_map: bool) -> None:
        self._keys = [json.dumps(name) + ":" for name in others]
        between, choices = list[str](), list[str]()
        for name, states in outcomes.items():
            opening, keys = f'{json.dumps(name)}:{{"probabilities":{{', [json.dumps(state) + ":" for state in states]
            between += [("}}," if between else "") + opening + keys[0], *("," + key for key in keys[1:])]
            choices += [opening + key + "1}}" for key in keys]
        self._bulk = _Bulk([*between, "}}"], choices, wants_map)

    def line(self, row: Row) -> str:
        document: dict[str, object] = {"line": row.line, "columns": row.columns, "status": row.status}
        if row.result:
            document |= json.loads(row.result.to_json())
            del document["seconds"]
        else:
            document |= {"log_evidence": None, "message": row.message}
        return json.dumps(document, separators=(",", ":"), default=str) + "\n"

    def takes(self, block: Block) -> bool:
        return not block.names  # a continuous value also needs its quantiles

    def lines(self, block: Block, others: Sequence[Sequence[object]]) -> list[str]:
        values = self._bulk.texts(block.numbers)
        kept = [
            [key + json.dumps(each, default=str) for each in column]
            for key, column in zip(self._keys, others, strict=True)
        ]
        columns = map(",".join, zip(*kept, strict=True)) if kept else [""] * len(values)
        return [
            f'{{"line":{record.line},"columns":{{{each}}},"status":"ok","exact":true,'
            f'"log_evidence":{evidence:.12g},"values":{{{text}}}}}\n'
            for record, each, evidence, text in zip(
                block.records, columns, block.log_evidence.tolist(), values, strict=True
            )
        ]
