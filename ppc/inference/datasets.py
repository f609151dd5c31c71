"""Exact answers for many small data sets at once: one run of the program, with a "particle" for each data set."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.quadrature.lookout import Lookout
from ppc.inference.quadrature.machine import MAX_DIMENSIONS, Machine, Space
from ppc.inference.quadrature.readings import Reading, readings_of
from ppc.inference.quadrature.rule import rule_of
from ppc.runtime.context import Context
from ppc.runtime.ops import Kind
from ppc.runtime.population import Array
from ppc.runtime.results.mixtures import Distributions
from ppc.runtime.results.outcomes import names
from ppc.runtime.stages import Unsupported

_MAX_WORK = 2e9  # nominal nanoseconds; a longer program gains nothing over being solved for each data set
_KINDS = {"b": Kind.BOOL, "i": Kind.INT, "f": Kind.FLOAT}
_LEAST_SD, _MOST_SD = 1e-100, 1e100  # beyond these, a run of its own checks that the square is in range


class Marginals(NamedTuple):
    """Each array has an entry for each data set. They mean nothing where `is_solved` is false."""

    is_solved: Array
    log_evidence: Array
    distributions: Mapping[str, Distributions]
    means: Mapping[str, Array]
    sds: Mapping[str, Array]


def solve_each(query: ir.Query, context: Context, columns: Mapping[ir.Var, Array]) -> Marginals | None:
    """None unless each value has one continuous distribution in closed form."""
    size = len(next(iter(columns.values())))
    points, cases = np.zeros((MAX_DIMENSIONS, size)), np.zeros(size, np.intp)
    machine = Machine(context, Space(may_delay=True), points, cases, Lookout(rule_of(1), 0), _MAX_WORK)
    machine.is_watched = False
    inputs = {var: _column(machine, column) for var, column in columns.items()}
    with np.errstate(all="ignore"):
        try:
            readings = readings_of(machine, machine.finish(query.body, inputs))
        except (Unsupported, Error):
            return None
        if not readings or not all(map(_is_one_distribution, readings.values())):
            return None
        distributions = {
            name: reading.distributions[0]
            for name, reading in zip(names(list(readings)), readings.values(), strict=True)
        }
        is_solved = np.isfinite(machine.log_weights) & ~machine.has_drawn
        for distribution in distributions.values():
            is_solved &= distribution.chances == 1
        means, sds = ({name: np.zeros(size) for name in distributions} for _ in range(2))
        for name, distribution in distributions.items():
            means[name][is_solved], variances = distribution.where(is_solved).moments()
            sds[name][is_solved] = np.sqrt(variances)
    for name in distributions:
        is_solved &= np.isfinite(means[name]) & (sds[name] > _LEAST_SD) & (sds[name] < _MOST_SD)
    return Marginals(is_solved, machine.log_weights + query.log_evidence, distributions, means, sds)


def _column(machine: Machine, numbers: Array) -> object:
    kind = _KINDS[numbers.dtype.kind]
    return machine.column(numbers if kind is Kind.BOOL else numbers.astype(float), kind)


def _is_one_distribution(reading: Reading) -> bool:
    return len(reading.distributions) == 1 and reading.distributions[0].family.kind is Kind.FLOAT
