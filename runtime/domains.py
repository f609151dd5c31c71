"""Sets of values, declared once: argument checks, supports, rule guards and tests all read them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import and_
from typing import Protocol

from ppc.grammar.values import Value
from ppc.runtime import linear, ops
from ppc.runtime.coercion import is_number, listed, real, reject
from ppc.runtime.open_maps import OpenMap
from ppc.runtime.ops import Num, Varying

_ASYMMETRY = 1e-8  # that rounding may leave in a covariance, relative to the sds


class Domain(Protocol):
    @property
    def wording(self) -> str:
        """What a parameter must be, with {} for its name."""

    def coerce(self, value: Value) -> Value:
        """The form in which densities and samplers get the value."""

    def contains(self, coerced: Value) -> Num: ...


@dataclass(frozen=True)
class Interval:
    wording: str
    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False
    excludes_high: bool = False
    is_integer: bool = False

    def coerce(self, value: Value) -> Num:
        return real(value)

    def contains(self, coerced: Num) -> Num:
        inside = coerced > self.low if self.excludes_low else coerced >= self.low
        if self.excludes_high or self.high < math.inf:
            inside &= coerced < self.high if self.excludes_high else coerced <= self.high
        return inside & ops.eq(ops.floor(coerced), coerced) if self.is_integer else inside


@dataclass(frozen=True)
class Structure:
    wording: str
    coerce: Callable[[Value], Value]
    contains: Callable[[Value], Num]


REAL = Interval("a number as its {}")
FINITE = Interval("a finite {}", excludes_low=True, excludes_high=True)
POSITIVE = Interval("a positive {}", 0, excludes_low=True)
SHAPE = Interval("a positive, finite {}", 0, excludes_low=True, excludes_high=True)
NON_NEGATIVE = Interval("a {} of zero or more", 0)
PROBABILITY = Interval("a {} between 0 and 1", 0, 1)
INTEGER = Interval("an integer as its {}", excludes_low=True, excludes_high=True, is_integer=True)
COUNT = Interval("a whole {} of zero or more", 0, excludes_high=True, is_integer=True)


@dataclass(eq=False)
class Covariance:
    rows: linear.Matrix

    @cached_property
    def lower(self) -> linear.Matrix:
        return linear.semidefinite_cholesky(self.rows)

    @cached_property
    def root(self) -> linear.Matrix:
        """For sums of independent normals. A chain of normals divides by its pivots, so it needs those of `lower`."""
        return self.lower if linear.is_constant(self.rows) else linear.without_rounding(self.rows, self.lower)

    @cached_property
    def is_definite(self) -> Num:
        return linear.is_definite(self.rows, self.lower)


def _is_undrawn(entries: list[Num]) -> bool:
    """Whether they are one variable whose prior keeps it in the domain. To check would be to draw it."""
    return bool(entries) and isinstance(entries[0], Varying) and entries[0].spans(entries)


def _is_covariance(matrix: Covariance, may_be_singular: bool) -> Num:
    rows = matrix.rows
    if not rows or any(len(row) != len(rows) for row in rows):
        return False
    if _is_undrawn([entry for row in rows for entry in row]):
        return True
    mirrored = [
        (row[j], rows[j][i], row[i] * rows[j][j])
        for i, row in enumerate(rows)
        for j in range(i)
        if row[j] != rows[j][i]
    ]
    is_symmetric = [(a - b) * (a - b) <= _ASYMMETRY**2 * scale for a, b, scale in mirrored]
    has_factor = [(row[-1] >= 0) & (row[-1] < math.inf) for row in matrix.lower]
    return reduce(and_, [*is_symmetric, *has_factor, may_be_singular or matrix.is_definite])


def _covariance(value: Value) -> Covariance:
    return Covariance([_reals(row) for row in listed(value)])


def _reals(value: Value) -> list[Num]:
    return [real(number) for number in listed(value)]


def _all_in(interval: Interval) -> Callable[[list[Num]], Num]:
    return lambda numbers: reduce(and_, map(interval.contains, numbers), bool(numbers))


def _are_weights(weights: list[Num]) -> Num:
    if _is_undrawn(weights):
        return True
    total = sum(weights)
    return reduce(and_, [weight >= 0 for weight in weights], SHAPE.contains(total))


def _weighted_values(value: Value) -> tuple[list[Value], list[Num]]:
    if isinstance(value, OpenMap) and all(map(is_number, value.writes[1::2])):
        return list(value.writes[::2]), [ops.where(hidden, 0.0, real(weight)) for _, weight, hidden in value.entries()]
    pairs = [listed(pair) for pair in listed(value)]
    for pair in pairs:
        if pair.size != 2 or not is_number(pair.at(1)):
            reject(pair, "a [value weight] pair")
    return [pair.at(0) for pair in pairs], [real(pair.at(1)) for pair in pairs]


_WEIGHTS_WORDING = "{} that are zero or more, with a positive, finite sum"
WEIGHTS = Structure(_WEIGHTS_WORDING, _reals, _are_weights)
WEIGHTED_VALUES = Structure(_WEIGHTS_WORDING, _weighted_values, lambda coerced: _are_weights(coerced[1]))
COUNTED_VALUES = Structure(
    "a map of {} that are zero or more", _weighted_values, lambda coerced: _all_in(NON_NEGATIVE)([0, *coerced[1]])
)
ANYTHING = Structure("a {}", lambda value: value, lambda _: True)
REALS = Structure("a vector of numbers as its {}", _reals, _all_in(REAL))
COVARIANCE = Structure(
    "a symmetric, positive semi-definite {} matrix", _covariance, partial(_is_covariance, may_be_singular=True)
)
DEFINITE_COVARIANCE = Structure(
    "a symmetric, positive definite {} matrix", _covariance, partial(_is_covariance, may_be_singular=False)
)
