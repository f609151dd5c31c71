"""What a network file declares, whatever its format, and the checks that the formats share."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from ppc.grammar.errors import Error, Source, Span, listed, suggestion
from ppc.runtime.population import Array, Indices

COMMENT = r"//[^\r\n]*+|/\*(?s:.*?)\*/"
MAX_SCOPE = 30
_ITEM = re.compile(rf"{COMMENT}|#[^\r\n]*|((?:[^\s,/#]|/(?![/*]))+)")
_ALWAYS_ROUNDING, _NEVER_ROUNDING = 1e-3, 0.05


class ProbabilityTable(NamedTuple):
    """`values` has an axis for each variable of `scope`. In a Bayesian network, the last is the child.

    The file's numbers lie in the stretches `written`. For each cell, `places` says which of those it is.
    """

    scope: tuple[int, ...]
    values: Array
    written: Sequence[tuple[int, int]]
    places: Indices
    span: Span


@dataclass(frozen=True)
class Structure:
    name: str
    source: Source
    names: Sequence[str]
    states: Sequence[Sequence[str]]
    tables: Sequence[ProbabilityTable]
    is_bayesian: bool

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @cached_property
    def sizes(self) -> Indices:
        return np.array([len(states) for states in self.states], np.intp)

    def variable(self, name: str) -> int:
        if name not in self.numbers:
            raise unknown_variable(name, self.names)
        return self.numbers[name]

    def parents_first(self) -> list[ProbabilityTable]:
        """A Bayesian network's tables, as near to the file's order as that allows."""
        tables = {table.scope[-1]: table for table in self.tables}
        if all(max(table.scope) == child for child, table in tables.items()):
            return [tables[child] for child in sorted(tables)]
        try:
            order = TopologicalSorter({child: table.scope[:-1] for child, table in tables.items()}).static_order()
            return [tables[child] for child in order]
        except CycleError as fault:
            cycle = fault.args[1]
            path = " -> ".join(self.names[variable] for variable in cycle)
            raise Error(f"the network has a cycle: {path}", tables[cycle[0]].span) from None


def unknown_variable(name: str, names: Sequence[str], span: Span | None = None) -> Error:
    hint = suggestion(name, names) or (f"; the variables are {listed(names)}" if names else "")
    return Error(f"no variable is named {name}{hint}", span)


def unknown_state(name: str, state: str, states: Sequence[str], span: Span | None = None) -> Error:
    return Error(
        f"{name} has no state {state}{suggestion(state, states) or f'; its states are {listed(states)}'}", span
    )


def items(source: Source, start: int, end: int) -> Iterator[Span]:
    """Where each number is, in a stretch of numbers and comments."""
    return (Span(source, *found.span()) for found in _ITEM.finditer(source.text, start, end) if found[1])


def weights(source: Source, start: int, end: int) -> list[float]:
    """The numbers in a stretch, all finite and none negative."""
    text = source.text[start:end]
    try:
        numbers = list(map(float, text.replace(",", " ").split()))
        if sum(numbers) < math.inf and min(numbers) >= 0 and "_" not in text:
            return numbers
    except ValueError:
        pass  # a comment, or a mistake to be located
    return [_weight(span) for span in items(source, start, end)]


def _weight(span: Span) -> float:
    try:
        number = math.nan if "_" in span.text else float(span.text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise Error(f"expected a finite number that is not negative, but found {span.text[:40]}", span)
    return number


def normalised(structure: Structure, table: ProbabilityTable) -> ProbabilityTable:
    """With rows that sum to 1. A row that rounding cannot explain is an error."""
    with np.errstate(over="ignore"):
        sums = table.values.sum(-1, keepdims=True)
    error = abs(sums - 1).max()
    if error > _ALWAYS_ROUNDING:
        for row in map(tuple, np.argwhere(abs(sums[..., 0] - 1) > _ALWAYS_ROUNDING)):
            if not is_rounded(table.values[row].tolist()):
                spans = [span for stretch in table.written for span in items(structure.source, *stretch)]
                name = row_name(structure.names, structure.states, table.scope, row)
                raise Error(f"{name} sum to {sums[row][0]:.6g}, not 1", spans[table.places[row][0]])
    return table._replace(values=table.values / sums if error > 1e-14 else table.values)


def is_rounded(row: Sequence[float]) -> bool:
    """Whether a row could have summed to 1 before each number was rounded, to two decimal places or more."""
    slack = sum(0.5 * 0.1 ** next((at for at in range(2, 8) if round(number, at) == number), 8) for number in row)
    return abs(sum(row) - 1) <= min(max(slack + 1e-9, _ALWAYS_ROUNDING), _NEVER_ROUNDING)


def row_name(names: Sequence[str], states: Sequence[Sequence[str]], scope: Sequence[int], row: Sequence[int]) -> str:
    given = ", ".join(f"{names[parent]}={states[parent][state]}" for parent, state in zip(scope, row, strict=False))
    return f"the probabilities of {names[scope[-1]]}" + (f" given {given}" if given else "")


def bayesian(structure: Structure, declarations: Sequence[Span]) -> Structure:
    """Checks that each variable has one table, that rows are distributions, and that there is no cycle."""
    tables: dict[int, ProbabilityTable] = {}
    for table in structure.tables:
        if (child := table.scope[-1]) in tables:
            name, line = structure.names[child], tables[child].span.line
            raise Error(f"{name} already has a table, at line {line}", table.span)
        tables[child] = normalised(structure, table)
    for variable, span in enumerate(declarations):
        if variable not in tables:
            raise Error(f"{structure.names[variable]} has no table of probabilities", span)
    checked = replace(structure, tables=[*tables.values()], is_bayesian=True)
    checked.parents_first()
    return checked


def check_scope(scope: Sequence[int], span: Span) -> None:
    if len(scope) > MAX_SCOPE:
        raise Error(f"a table may have at most {MAX_SCOPE} variables, but this has {len(scope):,}", span)
    if len(set(scope)) < len(scope):
        raise Error("this table names one variable twice", span)
