"""Reads BIF, as bnlearn, pgmpy, pyAgrum and JavaBayes write it.

Patterns match a whole statement at a time, since a parser that makes an object for each token takes longer to
read a network than inference takes to answer it.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppc.grammar.errors import Error, Source, Span, counted
from ppc.networks.structure import (
    COMMENT,
    ProbabilityTable,
    Structure,
    bayesian,
    check_scope,
    row_name,
    unknown_state,
    unknown_variable,
    weights,
)
from ppc.runtime.population import Indices

_MAX_DEFAULT_CELLS = 1 << 22  # that `default` rows may fill, in a whole file
_GAP = rf"\s*+(?:(?:{COMMENT})\s*+)*+"
_QUOTED = r'"[^"\r\n]*+"'


def _until(stops: str) -> str:
    return rf'(?:[^{stops}"/]++|{_QUOTED}|{COMMENT}|/(?!\*))*+'


_NUMBERS = rf"(?P<numbers>{_until(';{}()')});"
_PROPERTY = rf"(?i:property)\b(?:{_QUOTED}|[^;\n])*+(?:;|(?:{_QUOTED}|[^;{{}}])*+;)"
_SKIPPED = re.compile(rf"{_GAP}(?:(?:{_PROPERTY}|;){_GAP})*+")
_BLOCK = re.compile(rf"(?i:(network|variable|probability))\b{_GAP}({_until(';{}')})\{{")
_TYPE = re.compile(
    rf"(?i:type\b{_GAP}discrete){_GAP}\[\s*(?P<size>[0-9]{{1,30}})\s*\]{_GAP}\{{(?P<states>{_until('{}')})\}}"
)
# A label such as (0_5) holds a bracket, which a comma or the closing bracket follows.
_ROW = re.compile(
    rf"(?:\((?P<label>(?:{_until(';{})')}\)(?=\s*[,)]))*+{_until(';{})')})\)|(?P<word>(?i:table|default))\b){_NUMBERS}\s*"
)
_HEADER = re.compile(rf"\(({_until(')')})\){_GAP}")
_WORD = re.compile(rf'{COMMENT}|"([^"]*)"|((?:[^\s,|"/]|/(?![/*]))+)')
_TOKEN = re.compile(r"[^\s;]{1,40}|;")


class _Block(NamedTuple):
    head: Span
    statements: Sequence[re.Match[str]]


def read_bif(source: Source) -> Structure:
    return _Reader(source).structure()


def _words(text: str) -> list[str]:
    return [quoted or bare for quoted, bare in _WORD.findall(text) if quoted or bare]


def _names(text: str, expected: int) -> list[str]:
    """Names that commas part may hold spaces; otherwise spaces part them too."""
    if '"' not in text and "//" not in text and "/*" not in text:
        names = [name.strip() for name in text.split(",")]
        if len(names) == expected and all(names):
            return names
    return _words(text)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.at = source, 0
        self.names: list[str] = []
        self.numbers: dict[str, int] = {}
        self.states: list[tuple[str, ...]] = []
        self.default_cells = 0
        self.rows_by_label: dict[tuple[tuple[str, ...], ...], dict[str, int]] = {}  # by the parents' states

    def structure(self) -> Structure:
        name, declarations, blocks = "", [], []
        for kind, block in self._blocks():
            if kind == "network":
                name = " ".join(_words(block.head.text))
            elif kind == "variable":
                self._declare(block)
                declarations.append(block.head)
            else:
                blocks.append(block)
        if not declarations:
            raise Error("this file declares no variables", Span(self.source, self.at, self.at))
        tables = [self._table(block) for block in blocks]
        name = Path(self.source.name).stem.strip("<>") if name in ("", "unknown") else name
        return bayesian(Structure(name, self.source, self.names, self.states, tables, True), declarations)

    def _blocks(self) -> Iterator[tuple[str, _Block]]:
        text = self.source.text
        while self._skip() < len(text):
            opening = _BLOCK.match(text, self.at)
            if not opening:
                raise self._expected("a block such as `variable NAME {` or `probability ( NAME ) {`")
            kind, statements, self.at = opening[1].lower(), [], opening.end()
            pattern = _TYPE if kind == "variable" else _ROW
            while True:
                found = pattern.match(text, self.at)
                if not found:
                    if text.startswith("}", self._skip()):
                        break
                    found = pattern.match(text, self.at)
                if not found or kind == "network":
                    raise self._expected(
                        {
                            "network": "a property, or }",
                            "variable": "`type discrete [ N ] { STATES };`, a property, or }",
                            "probability": "`( STATES ) NUMBERS;`, `table NUMBERS;`, `default NUMBERS;`, or }",
                        }[kind]
                    )
                statements.append(found)
                self.at = found.end()
            self.at += 1
            start = opening.start(2)
            yield kind, _Block(Span(self.source, start, start + len(opening[2].rstrip())), statements)

    def _skip(self) -> int:
        skipped = _SKIPPED.match(self.source.text, self.at)
        assert skipped
        self.at = skipped.end()
        return self.at

    def _expected(self, what: str) -> Error:
        text = self.source.text
        token = _TOKEN.match(text, self.at)
        if not token:
            end = len(text.rstrip())
            return Error(f"the file ends too soon: expected {what}", Span(self.source, end, end))
        cut = "" if "}" in text[self.at :] else "the file ends too soon: "
        return Error(f"{cut}expected {what}", Span(self.source, *token.span()))

    def _span(self, found: re.Match[str], group: str | int = 0) -> Span:
        return Span(self.source, found.start(group), found.start(group) + len(found[group].rstrip()))

    def _declare(self, block: _Block) -> None:
        names = _names(block.head.text, 1)
        if len(names) != 1:
            raise Error("a variable needs one name", block.head)
        if (name := names[0]) in self.numbers:
            raise Error(f"the variable {name} is declared twice", block.head)
        if len(block.statements) != 1:
            raise Error(f"{name} needs one `type discrete [ N ] {{ STATES }};`", block.head)
        found = block.statements[0]
        size = int(found["size"])
        states = _names(found["states"], size)
        if len(states) != size or not size:
            message = f"{name} declares {counted(size, 'state')}, but lists {len(states) or 'none'}"
            raise Error(message, self._span(found, "size"))
        if len(set(states)) < size:
            raise Error(f"{name} lists one state twice", self._span(found, "states"))
        self.numbers[name] = len(self.names)
        self.names.append(name)
        self.states.append(tuple(states))

    def _scope(self, head: Span) -> tuple[int, ...]:
        found = _HEADER.fullmatch(head.text)
        names = [name.strip() for name in found[1].replace("|", ",").split(",")] if found else []
        if found and not all(map(self.numbers.__contains__, names)):
            names = _words(found[1])
        if not found or not names:
            raise Error("expected ( CHILD ) or ( CHILD | PARENTS )", head)
        for name in names:
            if name not in self.numbers:
                start = head.start + max(0, head.text.find(name))
                raise unknown_variable(name, self.names, Span(self.source, start, start + len(name)))
        if "|" in found[1] and found[1].partition("|")[0].strip() != names[0]:
            children = _words(found[1].partition("|")[0])
            if len(children) != 1 and '"' not in found[1]:
                raise Error("a table needs one variable before the |", head)
        scope = tuple(self.numbers[name] for name in (*names[1:], names[0]))
        check_scope(scope, head)
        return scope

    def _table(self, block: _Block) -> ProbabilityTable:
        scope = self._scope(block.head)
        shape = [len(self.states[variable]) for variable in scope]
        written = [found.span("numbers") for found in block.statements]
        lists = [weights(self.source, start, end) for start, end in written]
        whole = [found for found in block.statements if (found["word"] or "").lower() == "table"]
        if not whole:
            places = self._labelled(block, scope, shape, lists)
        elif len(lists) > 1:
            raise Error(f"{self.names[scope[-1]]} has a whole table, and other rows too", self._span(whole[0]))
        elif len(lists[0]) != math.prod(shape):
            message = f"the table of {self.names[scope[-1]]} needs {counted(math.prod(shape), 'number')}"
            raise Error(f"{message}, but has {len(lists[0]):,}", self._span(whole[0]))
        else:  # the child varies slowest
            places = np.arange(len(lists[0])).reshape(shape[-1], -1).T.reshape(shape)
        numbers = np.array(lists).ravel()
        return ProbabilityTable(scope, numbers[places], written, places, block.head)

    def _labelled(self, block: _Block, scope: Sequence[int], shape: list[int], lists: list[list[float]]) -> Indices:
        name, size, total = self.names[scope[-1]], shape[-1], math.prod(shape[:-1])
        known = self.rows_by_label.setdefault(tuple(self.states[parent] for parent in scope[:-1]), {})
        starts: dict[int | None, int] = {}  # where each row's numbers begin; None is the default row
        for found, numbers in zip(block.statements, lists, strict=True):
            label = found["label"]
            row = known.get(label)
            if row is None and label is not None:
                row = known[label] = self._row(found, scope[:-1])
            if row in starts:
                raise Error(f"the table of {name} has this row twice", self._span(found))
            if len(numbers) != size:
                message = f"{name} has {counted(size, 'state')}, but this row has {counted(len(numbers), 'number')}"
                raise Error(message, self._span(found))
            starts[row] = len(starts) * size
        default = starts.pop(None, None)
        if default is None and len(starts) < total:
            missing, states = next(row for row in count() if row not in starts), list[int]()
            for each in reversed(shape[:-1]):
                missing, state = divmod(missing, each)
                states.insert(0, state)
            raise Error(f"{row_name(self.names, self.states, scope, states)} are missing", block.head)
        self.default_cells += (total - len(starts)) * size
        if self.default_cells > _MAX_DEFAULT_CELLS:
            raise Error(f"default rows may fill at most {_MAX_DEFAULT_CELLS:,} cells of a network's tables", block.head)
        firsts = np.array([starts.get(row, default) for row in range(total)], np.intp)
        return (firsts[:, None] + np.arange(size)).reshape(shape)

    def _row(self, found: re.Match[str], parents: Sequence[int]) -> int:
        labels, row = _names(found["label"], len(parents)), 0
        if len(labels) != len(parents):
            message = f"this row names {counted(len(labels), 'state')}, for {counted(len(parents), 'parent')}"
            raise Error(message, self._span(found, "label"))
        for label, parent in zip(labels, parents, strict=True):
            states = self.states[parent]
            if label not in states:
                raise unknown_state(self.names[parent], label, states, self._span(found, "label"))
            row = row * len(states) + states.index(label)
        return row
