"""What the Chinese restaurant and Dirichlet processes produce. The processes themselves are in prelude.clj."""

from itertools import count

from ppc.grammar.values import Value, identity
from ppc.runtime import ops
from ppc.runtime.coercion import equal
from ppc.runtime.distributions.discrete import categorical
from ppc.runtime.distributions.family import Family, Parameter, distribution
from ppc.runtime.domains import COUNTED_VALUES, SHAPE, Structure
from ppc.runtime.ops import Kind, Num, log, where

Counts = tuple[list[Value], list[Num]]


def _count_of(x: Value, counts: Counts) -> Num:
    return sum([where(equal(value, x), number, 0.0) for value, number in zip(*counts, strict=True)])


def seat_log_density(seen: Num, total: Num, alpha: Num) -> Num:
    return log(where(seen > 0, seen, alpha) / (total + alpha))


def _crp_options(counts: Counts, alpha: Num) -> Counts:
    used = set(map(identity, counts[0]))
    return [*counts[0], next(label for label in count() if label not in used)], [*counts[1], alpha]


def urn_log_density(under_base: Num, seen: Num, total: Num, alpha: Num) -> Num:
    fresh = log(alpha) + under_base
    return where(seen > 0, log(seen + ops.exp(fresh)), fresh) - log(total + alpha)


_COUNTS, _ALPHA = Parameter("counts", "counts", COUNTED_VALUES), Parameter("alpha", "concentration", SHAPE)
_BASE = Parameter("H", "base", Structure("a distribution as its {}", distribution, lambda dist: True))

categorical_crp = Family(
    "categorical-crp", [_COUNTS, _ALPHA], Kind.ANY, None,
    lambda x, counts, alpha: seat_log_density(_count_of(x, counts), sum(counts[1]), alpha),
    lambda noise, counts, alpha: categorical.draw(noise, _crp_options(counts, alpha)),
    options=_crp_options,
)  # fmt: skip
categorical_dp = Family(
    "categorical-dp", [_COUNTS, _BASE, _ALPHA], Kind.ANY, None,
    lambda x, counts, base, alpha: urn_log_density(base.log_density(x), _count_of(x, counts), sum(counts[1]), alpha),
    lambda noise, counts, base, alpha: categorical.draw(noise, ([*counts[0], base.draw(noise)], [*counts[1], alpha])),
)  # fmt: skip
