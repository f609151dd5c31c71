"""Puts a result's values back together as arrays, whose axes are places in sequences or keys of maps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppc.outputs.files import distinct
from ppc.runtime.population import Array
from ppc.runtime.results.outcomes import Key, Name, Path
from ppc.runtime.results.posterior import Estimate

_MAX_CELLS_A_VALUE = 8  # an array that would be emptier is split


class Axis(NamedTuple):
    labels: Sequence[int] | Sequence[str]
    is_sequence: bool


@dataclass(frozen=True)
class Family:
    """`names` has a value's name in each cell, or None. Either all the values are numbers, or none is."""

    name: str
    axes: Sequence[Axis]
    names: Array
    is_numeric: bool
    is_log_likelihood: bool

    @property
    def members(self) -> list[str]:
        return [name for name in self.names.flat if name is not None]


_Members = dict[Path, str]


def families(values: Mapping[str, Estimate]) -> list[Family]:
    heads: dict[tuple[str, int], _Members] = {}
    for name in values:
        head, steps = (name.head, name.steps) if isinstance(name, Name) else (name, ())
        copy = 0
        while steps in heads.setdefault((head, copy), {}):  # as for a key and a prediction of one name
            copy += 1
        heads[head, copy][steps] = name
    found = [(head, *each) for (head, _), members in heads.items() for each in _arrays(head, members, values)]
    return [
        _family(name, members, values, head in ("log-lik", "log_lik"))
        for name, (head, _, members) in zip(distinct(name for _, name, _ in found), found, strict=True)
    ]


def _arrays(head: str, members: _Members, values: Mapping[str, Estimate]) -> Iterator[tuple[str, _Members]]:
    """Values that do not make one array are split by their first key, or else by their first index."""
    waiting = [(head, members)]
    while waiting:
        name, members = waiting.pop()
        kinds = {(tuple(map(type, steps)), values[each].mean is None) for steps, each in members.items()}
        columns = [set(column) for column in zip(*members, strict=False)]
        if len(kinds) == 1 and math.prod(map(len, columns)) <= _MAX_CELLS_A_VALUE * len(members):
            yield name, members
        elif () in members:
            waiting += [(name, {steps: each for steps, each in members.items() if steps}), (name, {(): members[()]})]
        else:
            at = next((at for at, column in enumerate(columns) if all(isinstance(step, Key) for step in column)), 0)
            parts: dict[int | Key, _Members] = {}
            for steps, each in members.items():
                parts.setdefault(steps[at], {})[steps[:at] + steps[at + 1 :]] = each
            waiting += reversed([(f"{name}[{_text(step)}]", part) for step, part in parts.items()])


def _text(step: int | Key) -> str:
    return step.text if isinstance(step, Key) else str(step)


def _family(name: str, members: _Members, values: Mapping[str, Estimate], is_log_likelihood: bool) -> Family:
    axes, places = [], []
    for column in zip(*members, strict=True):
        numbers: dict[int | Key, Any] = {step: step.identity if isinstance(step, Key) else step for step in column}
        if all(type(number) is int and abs(number) < 2**63 for number in numbers.values()):
            steps = sorted(numbers, key=numbers.__getitem__)
            axes.append(Axis([numbers[step] for step in steps], not isinstance(column[0], Key)))
        else:
            steps = list(numbers)
            axes.append(Axis(distinct(map(_text, steps)), False))
        places.append({step: at for at, step in enumerate(steps)})
    names = np.full([len(axis.labels) for axis in axes], None, object)
    for path, each in members.items():
        names[tuple(place[step] for place, step in zip(places, path, strict=True))] = each
    is_numeric = values[next(iter(members.values()))].mean is not None
    return Family(name, axes, names, is_numeric, is_log_likelihood and is_numeric and bool(axes))


def outcomes(estimates: Sequence[Estimate]) -> list[str]:
    """The labels that any of them takes, with false before true."""
    labels = dict.fromkeys(label for each in estimates for label in each.probabilities)
    return sorted(labels) if labels.keys() == {"false", "true"} else list(labels)
