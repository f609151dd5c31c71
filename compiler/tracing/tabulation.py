"""Puts expensive work on the data alone into tables, which a loop then looks up."""

from typing import NamedTuple

import numpy as np

from ppc.compiler.tracing.bounds import bounds_of_entries
from ppc.compiler.tracing.terms import Lookup, Term, in_order
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Op, Special
from ppc.runtime.population import Array

_ENTRIES_WORTH_SCIPY = 100_000
_EXPENSIVE = frozenset([ops.div, ops.sqrt, ops.exp, ops.log, ops.log1p, ops.power, *ops.C_FUNCTIONS])


class _Data(NamedTuple):
    """A term that is made from constants, and from the entries at one index of constant arrays."""

    index_term: Term
    values: Array
    is_expensive: bool


class Tabulator:
    def __init__(self) -> None:
        self._data: dict[int, _Data | None] = {}

    def looked_up(self, term: Term) -> Term | None:
        """The term as the entry of a table, if that is possible and saves work."""
        data = self._as_data(term)
        if not data or not data.is_expensive:
            return None
        bounds = None if term.kind is Kind.BOOL else bounds_of_entries(data.values)
        return Lookup.of(term.kind, data.values, [data.index_term], bounds)

    def _as_data(self, number: Term) -> _Data | None:
        for term in in_order([number], lambda each: each.number in self._data):
            if isinstance(term, Lookup):
                self._data[term.number] = _Data(term.args[0], term.op, False)
            else:
                self._data[term.number] = self._combined(term) if isinstance(term.op, Op) else None
        return self._data[number.number] if number.scope.is_open else None

    def _combined(self, term: Term) -> _Data | None:
        found = [
            self._data[arg.number] if arg.scope is term.scope else None for arg in term.args if isinstance(arg, Term)
        ]
        parts = [each for each in found if each]
        if len(parts) < len(found) or len({(each.index_term.number, len(each.values)) for each in parts}) != 1:
            return None
        is_special, arrays = isinstance(term.op, Special), (each.values for each in parts)
        is_short = is_special and len(parts[0].values) < _ENTRIES_WORTH_SCIPY
        compute = np.vectorize(term.op, [float]) if is_short else term.op.on_arrays
        with np.errstate(all="ignore"):
            values = compute(*[next(arrays) if isinstance(arg, Term) else arg for arg in term.args])
        is_expensive = is_special or term.op in _EXPENSIVE or any(each.is_expensive for each in parts)
        return _Data(parts[0].index_term, np.ascontiguousarray(values, float), is_expensive)
