"""Sufficient statistics: many observations as a few numbers, whatever the value of their unknown parameter.

By the factorisation theorem, the rows' density is that of one pooled observation times a constant. Its log is the
`:log-weight`, and is found by comparing the two at one value of the parameter, close to the best.
"""

import math
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ppc.grammar.errors import Error, counted
from ppc.grammar.values import Keyword, Map, Seq, Value, identity, vector
from ppc.runtime import ops
from ppc.runtime.coercion import floating, listed, reject, whole
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import exponential, gamma, normal
from ppc.runtime.distributions.discrete import (
    bernoulli,
    binomial,
    discrete,
    flip,
    geometric,
    negative_binomial,
    poisson,
    uniform_discrete,
)
from ppc.runtime.distributions.multivariate import mvn, padded
from ppc.runtime.library.columns import ByRow, by_type, known, reals, table
from ppc.runtime.library.declare import primitives
from ppc.runtime.library.effects import OBSERVED_NIL
from ppc.runtime.library.sequences import allowed
from ppc.runtime.linear import triangular_factor
from ppc.runtime.population import Array, Indices
from ppc.runtime.stores import Numbers, RowMaps
from ppc.runtime.stores import whole as all_of
from ppc.runtime.values import Primitive

_ROUNDING = 16 * sys.float_info.epsilon  # of a column, what is left once the columns that it depends on are taken out


class Pooling(NamedTuple):
    """The unknown is the family's last parameter. A rate may be scaled, by a known number for each row.

    The rows are as one observation from `pooled`, whose other parameter is their total size. If `is_repeated`, they are
    as so many observations of their mean.
    """

    pooled: Family
    estimate: Callable[[Array, Array], Array]  # of the unknown, from the size and the total
    has_scale: bool = False
    is_repeated: bool = False


_CHANCE = Pooling(binomial, lambda size, total: (total + 0.5) / (size + 1))
_WAIT = Pooling(negative_binomial, lambda size, total: (size + 0.5) / (size + total + 1))
_TIME = Pooling(exponential, lambda size, total: np.where(size * total > 0, size / total, 1.0), True, True)

POOLINGS: Mapping[Family, Pooling] = MappingProxyType({
    flip: _CHANCE,
    bernoulli: _CHANCE,
    binomial: _CHANCE,
    geometric: _WAIT,
    negative_binomial: _WAIT,
    poisson: Pooling(poisson, lambda size, total: np.where(size > 0, (total + 0.5) / size, 1.0), True),
    exponential: _TIME,
    gamma: _TIME,
})  # fmt: skip


class _Bins(NamedTuple):
    """Each row goes into one of `size` bins. With `running`, each bin also takes in those before it, or after it."""

    size: int
    of_row: Indices
    running: Callable[[Array], Array] | None = None

    def sums(self, column: Array) -> Array:
        return self.finished(np.bincount(self.of_row, column, self.size))

    def finished(self, sums: Array) -> Array:
        return self.running(sums) if self.running else sums


def record(**fields: Value) -> Map:
    return Map((Keyword(name.replace("_", "-")), value) for name, value in fields.items())


def _records(size: Array, total: Seq, log_weight: Array) -> Seq:
    columns = [_column(size), total, all_of(Numbers(log_weight))]
    return all_of(RowMaps(["size", "total", "log-weight"], columns, len(size)))


def _column(numbers: Array) -> Seq:
    is_whole = bool((np.abs(numbers) < ops.INT_LIMIT).all() and (numbers == np.floor(numbers)).all())
    return all_of(Numbers(numbers.astype(np.int64) if is_whole else numbers))


def _rows(matrix: Array) -> Seq:
    return vector(map(vector, (matrix + 0).tolist()))  # adding zero turns -0.0 into 0.0


def _groups(count: Value, groups: Value, size: int) -> _Bins:
    number, indices = allowed(int(whole(count))), reals(groups, size)
    for bad in indices[~((indices > -1) & (indices < number))][:1].tolist():
        raise Error(f"index {bad:g} is outside a sequence of {number} items")
    return _Bins(number, indices.astype(np.intp))


def _densities(dist: Callable[..., Dist], values: Seq, args: Sequence[Array]) -> tuple[Array, Array]:
    """The log density of each row, and its value as a number. One that is impossible counts as 0."""
    densities, numbers = np.full(values.size, -math.inf), np.zeros(values.size)
    for rows, some in by_type(values):
        if values.at(rows[0]) is None:
            raise Error(OBSERVED_NIL)
        if some is not None:
            by_row = ByRow(len(rows))
            density = dist(*[by_row.number(arg[rows]) for arg in args]).log_density(by_row.number(some))
            densities[rows], numbers[rows] = by_row.array(density), some
    return densities, np.where(densities > -math.inf, numbers, 0.0)


def _pooled_densities(pooling: Pooling, size: Array, total: Array, unknown: Array) -> Array:
    if pooling.is_repeated or not len(size):
        return np.asarray(size * np.log(unknown) - total * unknown)
    by_row = ByRow(len(size))
    args = [size * unknown] if pooling.has_scale else [size, unknown]
    return by_row.array(Dist(pooling.pooled, list(map(by_row.number, args))).log_density(by_row.number(total)))


def _counted(values: Seq, categories: int, bins: _Bins) -> Seq:
    allowed(bins.size * categories)
    densities, numbers = _densities(lambda: uniform_discrete(0, categories), values, [])
    cells = np.bincount(bins.of_row * categories + numbers.astype(np.intp), minlength=bins.size * categories)
    counts = bins.finished(cells.reshape(bins.size, categories))
    log_factorial = np.vectorize(lambda count: math.lgamma(count + 1), otypes=[float])
    log_orders = log_factorial(counts.sum(axis=1)) - log_factorial(counts).sum(axis=1)
    return _records(
        counts.sum(axis=1), _rows(counts), bins.sums(np.where(densities > -math.inf, 0, -math.inf)) - log_orders
    )


def _with_spread(family: Family, values: Seq, bins: _Bins) -> Seq:
    """Of a normal or a gamma whose parameters are both unknown."""
    if any(value is None for value in (() if values.is_packed else values)):
        raise Error(OBSERVED_NIL)
    numbers = reals(values)
    for bad in numbers[~np.isfinite(numbers) | ((numbers <= 0) & (family is gamma))][:1].tolist():
        raise Error(f"a {family.name} distribution cannot have given {bad:g}")
    size = bins.sums(np.ones(len(numbers)))
    count = np.maximum(size, 1)
    mean = bins.sums(numbers) / count
    mean += bins.sums(numbers - mean[bins.of_row]) / count  # which takes out the first sum's rounding
    if family is gamma:
        spread, log_weight = bins.sums(np.log(numbers / mean[bins.of_row])), np.zeros(bins.size)
    else:
        spread = np.sqrt(bins.sums((numbers - mean[bins.of_row]) ** 2) / np.maximum(size - 1, 1))
        log_weight = 0.0 - 0.5 * np.log(count)
    columns = [_column(size), *(all_of(Numbers(each)) for each in (mean, spread, log_weight))]
    return all_of(RowMaps(["size", "mean", "spread", "log-weight"], columns, bins.size))


def _summarised(bins: _Bins, constructor: Value, values: Seq, columns: Sequence[Value]) -> Seq:
    family = constructor.run if isinstance(constructor, Primitive) else None
    if family is discrete and len(columns) == 1:
        return _counted(values, int(whole(columns[0])), bins)
    if isinstance(family, Family) and family in (normal, gamma) and not columns and not bins.running:
        return _with_spread(family, values, bins)
    if not isinstance(family, Family) or family not in POOLINGS:
        reject(constructor, "the name of a distribution that has sufficient statistics")
    pooling, others = POOLINGS[family], len(family.parameters) - 1
    if not others <= len(columns) <= others + pooling.has_scale:
        raise Error(f"the statistics of {family.name} cannot take {counted(len(columns), 'further argument')}")
    *given, scales = [reals(column, values.size) for column in (*columns, 1)][: others + 1]
    with np.errstate(all="ignore"):
        _, numbers = _densities(family, values, [*given, 0.5 * scales])
        sizes = given[0] if given else scales if family is poisson else np.ones(values.size)
        amounts = numbers * scales if pooling.is_repeated else numbers
        size, total = bins.sums(sizes), bins.sums(amounts)
        near = (np.full(bins.size, sizes.sum()), np.full(bins.size, amounts.sum())) if bins.running else (size, total)
        unknown = pooling.estimate(*near)
        densities, _ = _densities(family, values, [*given, unknown[bins.of_row] * scales])
        return _records(size, _column(total), bins.sums(densities) - _pooled_densities(pooling, size, total, unknown))


def _sufficient_statistics(family: Value, values: Value, *columns: Value) -> Value:
    rows = known(values)
    return _summarised(_Bins(1, np.zeros(rows.size, np.intp)), family, rows, columns).at(0)


def _group_statistics(count: Value, groups: Value, family: Value, values: Value, *columns: Value) -> Value:
    rows = known(values)
    return _summarised(_groups(count, groups, rows.size), family, rows, columns)


def _value_counts(values: Value) -> Seq:
    items = known(values)
    first = {identity(value): value for value in items}
    return vector(vector([first[key], count]) for key, count in Counter(map(identity, items)).items())


def _prefix_statistics(family: Value, values: Value, *columns: Value) -> Value:
    rows = known(values)
    bins = _Bins(rows.size + 1, np.arange(rows.size) + 1, lambda sums: sums.cumsum(axis=0))
    return _summarised(bins, family, rows, columns)


def _suffix_statistics(family: Value, values: Value, *columns: Value) -> Value:
    rows = known(values)
    bins = _Bins(rows.size + 1, np.arange(rows.size), lambda sums: sums[::-1].cumsum(axis=0)[::-1])
    return _summarised(bins, family, rows, columns)


# Normal observations around a linear form. Their statistic is the triangular factor of the rows and the values.


def _scaled_rows(designs: Sequence[Value], values: Value, scales: Value) -> tuple[list[Array], Array]:
    """Each design, and then the values, divided by the scale of each row. Those scales come last."""
    data = reals(values)
    sds, parts = reals(scales, len(data)), [*map(table, designs), data[:, None]]
    if any(len(part) != len(data) for part in parts):
        raise Error(f"there are {counted(len(data), 'value')}, so there must be as many rows")
    for bad in sds[~(sds > 0)][:1].tolist():
        raise Error(f"normal needs a positive standard deviation, but got {bad:g}")
    if not all(np.isfinite(part).all() for part in (*parts, sds)):
        raise Error("the rows and values of a regression must be finite numbers")
    return [part / sds[:, None] for part in parts], sds


def _normal_record(rows: Array, sds: Array) -> Map:
    factor = triangular_factor(rows) if len(rows) else rows
    return record(size=len(sds), rows=_rows(factor[factor.any(axis=1)]), log_weight=0.0 - float(np.log(sds).sum()))


def _normal_statistics(rows: Value, values: Value, scales: Value = 1) -> Map:
    parts, sds = _scaled_rows([rows], values, scales)
    return _normal_record(np.hstack(parts), sds)


def _running_statistics(direction: int, rows: Value, values: Value, scales: Value = 1) -> Seq:
    """For each number of rows from one end. Each round doubles what a factor covers (Hillis and Steele, 1986)."""
    parts, sds = _scaled_rows([rows], values, scales)
    width = parts[0].shape[1] + 1
    allowed(len(sds) * width * width)
    factors, reach = np.zeros((len(sds) + 1, width, width)), 1
    factors[1:, 0] = np.hstack(parts)[::direction]
    while reach < len(sds):
        factors[reach:] = np.linalg.qr(np.concatenate([factors[reach:], factors[:-reach]], axis=1), mode="r")
        reach *= 2
    sizes, log_weights = np.arange(len(factors)), 0.0 - np.append(0.0, np.log(sds[::direction]).cumsum())
    columns = [
        _column(sizes[::direction]),
        vector(map(_rows, factors[::direction] if len(sds) else factors[:, :0])),
        all_of(Numbers(log_weights[::direction])),
    ]
    return all_of(RowMaps(["size", "rows", "log-weight"], columns, len(factors)))


def _decorrelation(covariance: Value) -> Map:
    """Each row takes an entry's regression on the earlier ones out of it, which leaves noise with that sd."""
    size = listed(covariance).size
    dist = mvn(vector([0.0] * size), covariance)
    dist.log_density(vector([0.0] * size))  # to fail as an observation would
    lower = np.array(padded(dist.params[1].lower), float)
    return record(rows=_rows(np.tril(np.linalg.inv(lower / lower.diagonal()))), sds=vector(lower.diagonal().tolist()))


def _multilevel_statistics(
    count: Value, groups: Value, own: Value, shared: Value, values: Value, scales: Value = 1
) -> Map:
    """Modified Gram-Schmidt, in all groups at once, takes out each group's own columns. What is left is pooled."""
    parts, sds = _scaled_rows([own, shared], values, scales)
    bins, width, columns = _groups(count, groups, len(sds)), parts[0].shape[1], np.hstack(parts).T.copy()
    noise = [_ROUNDING * np.sqrt(bins.sums(column * column)) for column in columns]
    factors = np.zeros((bins.size, width, len(columns)))
    for at in range(width):
        norms = np.sqrt(bins.sums(columns[at] ** 2))
        unit = columns[at] / np.where(norms > noise[at], norms, math.inf)[bins.of_row]
        for later in range(at, len(columns)):
            for _ in range(2):  # twice is enough to leave only rounding error (Kahan and Parlett)
                share = bins.sums(unit * columns[later])
                factors[:, at, later] += share
                columns[later] -= unit * share[bins.of_row]
    for at in range(width, len(columns) - 1):
        columns[at] *= (np.sqrt(bins.sums(columns[at] ** 2)) > noise[at])[bins.of_row]
    return _normal_record(columns[width:].T, sds).assoc(Keyword("groups"), vector(map(_rows, factors)))


def _one_hot(size: Value, index: Value, value: Value = 1) -> Seq:
    count, at = allowed(int(whole(size))), int(whole(index))
    if not 0 <= at < count:
        raise Error(f"index {at} is outside a sequence of {count} items")
    numbers = array("d", bytes(8 * count))
    numbers[at] = float(floating(value))
    return all_of(numbers)


SUMMARIES: Mapping[str, Callable[..., Value]] = MappingProxyType({
    "sufficient-statistics": _sufficient_statistics,
    "group-statistics": _group_statistics,
    "value-counts": _value_counts,
    "prefix-statistics": _prefix_statistics,
    "suffix-statistics": _suffix_statistics,
    "normal-statistics": _normal_statistics,
    "prefix-normal-statistics": lambda rows, values, scales=1: _running_statistics(1, rows, values, scales),
    "suffix-normal-statistics": lambda rows, values, scales=1: _running_statistics(-1, rows, values, scales),
    "multilevel-statistics": _multilevel_statistics,
})  # fmt: skip

TABLE = primitives({**SUMMARIES, "one-hot": _one_hot, "decorrelation": _decorrelation})
