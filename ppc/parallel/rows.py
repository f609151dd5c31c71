"""Shares a table's rows among a pool's workers, once the first rows have shown that this will pay."""

import math
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from ppc.grammar.errors import Error
from ppc.inference.importance import METHODS as SAMPLERS
from ppc.inference.request import Request
from ppc.inputs.conversion import from_python
from ppc.inputs.records import Record
from ppc.inputs.tables import DataTable
from ppc.outputs.report import Result
from ppc.outputs.rows import Answers, Block, Single
from ppc.parallel.pools import note_if_idle
from ppc.runtime.batch import Stopped
from ppc.runtime.host import deep_steps
from ppc.runtime.jobs import AHEAD, Flag, Pool
from ppc.runtime.results.draws import Masked, Source

if TYPE_CHECKING:
    from ppc.model import Model

Part = Block | Single
Reply = Block | Result | Error  # a part, less its records

# In nominal nanoseconds: to compile for a row, and of a row that can keep all the workers busy by itself.
_WORK_OF_A_ROW, _WORK_OF_A_LONG_ROW = 3e6, 2e9


@dataclass(frozen=True)
class _Question:
    """What is asked of every row. The table has no records."""

    table: DataTable
    request: Request
    only: Collection[str]

    def answers(self, model: "Model", records: Iterator[Record]) -> Answers:
        return model._rows(replace(self.table, records=records), self.request, self.only)


class SharedRows:
    def __init__(self, model: "Model", table: DataTable, request: Request, only: Collection[str], pool: Pool) -> None:
        self._model, self._table, self._pool = model, table, pool
        alone = replace(request, threads=1, progress=None)
        self._question = _Question(replace(table, records=iter(())), alone, list(only))
        self._work, self._rows = 0.0, 0
        # A network's own threads would read ahead, and so take rows that are meant for the cluster.
        here = model._rows(table, replace(request, pool=pool, threads=1 if pool.is_remote else request.threads), only)
        self.answers = replace(here, parts=deep_steps(self._parts(here.parts)))

    def _parts(self, here: Iterator[Part]) -> Generator[Part]:
        with closing(self._pool):
            for part in here:
                yield self._counted(part)
                if self._is_time_to_share(part):
                    with closing(self._shared(len(part.records) if isinstance(part, Block) else None)) as parts:
                        yield from map(self._counted, parts)
                    break
        note_if_idle(self._pool)

    def _counted(self, part: Part) -> Part:
        self._rows += len(part.records) if isinstance(part, Block) else 1
        self._work += math.inf if isinstance(part, Block) else _WORK_OF_A_ROW + getattr(part[1], "work", 0)
        return part

    def _is_time_to_share(self, latest: Part) -> bool:
        if isinstance(latest, Block):  # blocks are quicker than starting a process
            return self._pool.is_remote
        is_long = self._work / self._rows > _WORK_OF_A_LONG_ROW
        spreads_itself = not self._pool.is_remote or getattr(latest[1], "method", "") in SAMPLERS
        return not (is_long and spreads_itself) and self._pool.width(self._work) > 0

    def _shared(self, block_size: int | None) -> Generator[Part]:
        """More workers join each time that the rows done have doubled."""
        recipe, sent = partial(_Answerer, self._model._recipe(), self._question), deque[list[Record]]()

        def jobs(records: Iterator[Record], width: int) -> Iterator[tuple[list[Record], bool]]:
            while group := list(islice(records, block_size or self._group_size(width))):
                sent.append(group)
                yield self._portable(group), self.answers.needs_results

        for first in self._table.records:
            width = self._pool.width(self._work)
            more = None if width == self._pool.width(math.inf) else self._rows
            records = chain([first], islice(self._table.records, more))
            with closing(self._pool.map(recipe, _Answerer.replies, jobs(records, width), width)) as lists:
                for replies in lists:
                    group = sent.popleft()
                    yield from self._joined(group, replies) if replies else self._here(group).parts

    def _group_size(self, width: int) -> int:
        """It grows with the rows done, so that even a short table is shared evenly."""
        return max(1, int(min(self._pool.job_work / self._work, 1 / (AHEAD * width)) * self._rows))

    def _portable(self, records: Sequence[Record]) -> list[Record]:
        """Python's cells go as plain data, and only if used. If one is no data, its group is answered here."""
        if self._table.separator:
            return list(records)
        used = set(self._table.bound.values())
        try:
            return [
                record._replace(
                    cells=[from_python(cell) if at in used else None for at, cell in enumerate(record.cells)]
                )
                for record in records
            ]
        except (Error, RecursionError):
            return []

    def _here(self, records: Sequence[Record]) -> Answers:
        return self._question.answers(self._model, iter(records))

    def _joined(self, records: Sequence[Record], replies: Sequence[Reply]) -> Iterator[Part]:
        left = iter(records)
        for reply in replies:
            if isinstance(reply, Block):
                yield replace(reply, records=list(islice(left, len(reply.log_evidence))))
                continue
            record = next(left)
            if isinstance(reply, Result) and not self._question.request.wants_map:
                reply = replace(reply, source=self._source(record))
            yield record, reply

    def _source(self, record: Record) -> Source:
        """Draws stay on the worker, but the row's seed gives them again."""

        def draws(count: int, generator: np.random.Generator) -> Mapping[str, Masked]:
            (row,) = self._here([record])
            assert row.result and row.result.source
            return row.result.source(count, generator)

        return draws


class _Feed(deque[Record]):
    """Records that can be topped up after they have run out, so that one circuit serves all of a worker's jobs."""

    stop: Flag

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> Record:
        self.check()
        if not self:
            raise StopIteration
        return self.popleft()

    def check(self, *progress: object) -> None:
        if self.stop.value:
            raise Stopped


class _Answerer:
    """A worker's own model. Each job in progress has a stream of answers to itself."""

    def __init__(self, recipe: Callable[[], "Model"], question: _Question) -> None:
        self._model, self._question = recipe(), question
        self._idle: list[tuple[_Feed, Iterator[Part]]] = []

    def replies(self, job: tuple[Sequence[Record], bool], stop: Flag) -> list[Reply]:
        (records, needs_results), replies = job, list[Reply]()
        try:
            feed, parts = self._idle.pop()
        except IndexError:
            request = replace(self._question.request, progress=(feed := _Feed()).check)
            parts = replace(self._question, request=request).answers(self._model, feed).parts
        feed.stop = stop
        feed.extend(records)
        while feed:
            part = next(parts)
            replies.append(_bare(part, needs_results) if isinstance(part, Block) else part[1])
        self._idle.append((feed, parts))
        return replies


def _bare(block: Block, needs_results: bool) -> Block:
    wanted = range(len(block.records)) if needs_results or block.names else ()
    results = {at: block.result(at) for at in wanted if at not in block.singles}
    return replace(block, records=(), result=results.__getitem__)
