"""For each observed value, replicates and log densities that go with the draws of a result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppc.runtime.population import Array
from ppc.runtime.results.draws import Draws, Masked, as_floats
from ppc.runtime.results.outcomes import CHECK_OF, Key, Name, Path

_Record = dict[str, dict[Path, Masked]]  # one observation's value, log density and replicate, each by its entries


@dataclass(frozen=True)
class Observed:
    """The observations of one name, in the order in which the program makes them.

    `replicates` and `log_densities` have a row for each draw. A value that is no number is an index into `labels`.
    """

    name: str
    values: Array
    replicates: Array | None  # unless the distribution cannot be drawn from
    log_densities: Array
    labels: Sequence[str] = ()

    @cached_property
    def log_predictive(self) -> float:
        """The sum of the log densities of the values, each averaged over the draws."""
        top = self.log_densities.max(axis=0)
        with np.errstate(all="ignore"):
            logs = top + np.log(np.exp(self.log_densities - top).mean(axis=0))
        return float(np.where(np.isfinite(top), logs, top).sum())

    @cached_property
    def coverage(self) -> float | None:
        """The share of the values that lie in the central 90% of their replicates. Ties are shared out evenly."""
        if self.replicates is None or self.labels:
            return None
        below, up_to = (self.replicates < self.values).mean(axis=0), (self.replicates <= self.values).mean(axis=0)
        overlap = np.clip(up_to, 0.05, 0.95) - np.clip(below, 0.05, 0.95)
        is_tied = up_to > below
        inside = np.where(is_tied, overlap / np.where(is_tied, up_to - below, 1), (below >= 0.05) & (below <= 0.95))
        return float(inside.mean())


@dataclass(frozen=True)
class Checks:
    """Each row of the `observed` goes with that entry of the `draws`. The `notes` say what could not be checked."""

    draws: Draws
    observed: Mapping[str, Observed]
    notes: Sequence[str]


def checks_of(draws: Draws, predicted: Mapping[str, Masked]) -> Checks:
    """From the draws of what `ppc/check` has predicted."""
    found: dict[str, dict[Path, _Record]] = {}
    for name, column in predicted.items():
        if isinstance(name, Name) and name.head.startswith(CHECK_OF):
            at, field = next((at, step) for at, step in enumerate(name.steps) if isinstance(step, Key))
            record = found.setdefault(name.head.removeprefix(CHECK_OF), {}).setdefault(name.steps[:at], {})
            record.setdefault(field.text, {})[name.steps[at + 1 :]] = column
    observed, notes = {}, []
    for name, records in found.items():
        each = _observed(name, [records[place] for place in sorted(records)])
        if isinstance(each, str):
            notes.append(f"{name} is not checked, as {each}")
            continue
        observed[name] = each
        if each.replicates is None:
            notes.append(f"{name} has no replicates, as its distribution has no sample*, or draws other shapes")
    return Checks(draws, observed, notes if found else ["nothing is checked, as the query observes no data"])


def _observed(name: str, records: Sequence[_Record]) -> Observed | str:
    """Or why they cannot be checked."""
    logs = [record.get("log-density", {}).get(()) for record in records]
    if any(column is None or column.mask.any() for column in logs):
        return "the number of its observations is random"
    shapes = [list(record.get("value", ())) for record in records]
    if not shapes[0] or any(shape != shapes[0] for shape in shapes):
        return "some of its values are nil, or differ in shape"
    values = [column for record in records for column in record["value"].values()]
    if any(column.mask.any() or (column.data != column.data[0]).any() for column in values):
        return "the value that is observed, or the order of the observations, is random"
    replicates = [record.get("replicate", {}).get(path) for record in records for path in shapes[0]]
    drawn = [column for column in replicates if column is not None]
    labels = _labels([*(column[:1] for column in values), *drawn])
    shape = _shape(len(records), shapes[0])
    return Observed(
        name,
        _table([column[:1] for column in values], labels).reshape(shape),
        _table(drawn, labels).reshape(-1, *shape) if len(drawn) == len(values) else None,
        np.array([column.data for column in logs if column is not None], float).T,
        labels,
    )


def _shape(count: int, paths: Sequence[Path]) -> tuple[int, ...]:
    """A vector or a matrix keeps its axes."""
    sizes = [len(set(column)) for column in zip(*paths, strict=False)]
    return (count, *sizes) if math.prod(sizes) == len(paths) else (count, len(paths))


def _texts(column: Masked) -> list[str]:
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in column.tolist()]


def _labels(columns: Sequence[Masked]) -> list[str]:
    if all(column.dtype.kind in "if" for column in columns):
        return []
    if all(column.dtype == bool for column in columns):
        return ["false", "true"]
    return sorted({text for column in columns for text in _texts(column)})


def _table(columns: Sequence[Masked], labels: Sequence[str]) -> Array:
    codes = {label: code for code, label in enumerate(labels)}

    def numbers(column: Masked) -> Array:
        if labels and not (column.dtype == bool and labels == ["false", "true"]):
            return np.array([codes[text] for text in _texts(column)])
        return as_floats(column) if column.mask.any() else np.asarray(column.data + 0)

    return np.array([numbers(column) for column in columns]).T
