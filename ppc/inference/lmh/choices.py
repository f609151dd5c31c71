"""The choices of a population: a row for each address, and a column for each walker."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from ppc.grammar import ir
from ppc.runtime.evaluator import PastLimit
from ppc.runtime.population import Array, Indices

MAX_CELLS = 2**26


class Row(NamedTuple):
    site: ir.Node
    is_finite: bool  # it chooses among a few options
    is_discrete: bool


@dataclass
class Addresses:
    """A key says where in a run a choice is made. Each visit to a key has its own row."""

    rows: list[Row] = field(default_factory=list)
    _visits: dict[int, Indices] = field(default_factory=dict)

    def find(self, key: int, visits: Indices, row: Row) -> Indices:
        known = self._visits.get(key, visits[:0])
        if (lack := int(visits.max()) + 1 - len(known)) > 0:
            known = self._visits[key] = np.append(known, len(self.rows) + np.arange(lack))
            self.rows += [row] * lack
        return known[visits]


@dataclass
class Traces:
    """The noise decides a run, and is NaN where there is no choice. The rest is what the latest run made of it."""

    noise: Array
    values: Array
    log_densities: Array  # NaN where the value is not to be kept
    marks: Array  # of the parameters that gave the value; zero if it is out of date

    BLANKS = (np.nan, np.nan, 0)  # of all but the noise

    @classmethod
    def empty(cls, rows: int, size: int) -> Self:
        noise = np.full((rows, size), np.nan)
        return cls(noise, noise.copy(), noise.copy(), np.zeros((rows, size), np.uint64))

    @property
    def tables(self) -> tuple[Array, ...]:
        return self.noise, self.values, self.log_densities, self.marks

    @property
    def is_present(self) -> Array:
        return np.asarray(self.noise == self.noise)

    def of(self, walkers: Indices) -> "Traces":
        return Traces(*[table.take(walkers, axis=1) for table in self.tables])

    def with_rows(self, rows: int) -> "Traces":
        """A copy."""
        have, size = self.noise.shape
        if rows * size > MAX_CELLS:
            raise PastLimit(
                f"the traces of {size:,} particles would hold over {MAX_CELLS:,} choices, which is the limit"
            )
        blanks = Traces.empty(max(rows - have, 0), size).tables
        return Traces(*[np.concatenate([old[:rows], new]) for old, new in zip(self.tables, blanks, strict=True)])

    def change(self, cells: object, noise: Array | float) -> None:
        for table, entry in zip(self.tables, (noise, *self.BLANKS), strict=True):
            table[cells] = entry  # type: ignore[call-overload]
