"""The priors that rules take, and how each takes in what an observation adds to its parameters."""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ppc.grammar.values import Value, vector
from ppc.runtime import linear
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import (
    beta,
    chi_squared,
    exponential,
    gamma,
    inverse_gamma,
    log_rising,
    uniform_continuous,
)
from ppc.runtime.distributions.multivariate import dirichlet, wishart
from ppc.runtime.domains import Covariance
from ppc.runtime.library.matrices import as_matrix
from ppc.runtime.linear import Vector, plus, times
from ppc.runtime.ops import Num, log, log1p


class Prior(NamedTuple):
    """Each function gets the parameters last.

    `updated(gains)` gives the posterior's arguments. `point()` is well inside the support, near the
    mass, and `log_ratio(point, gains)` is the log of prior over posterior there.
    """

    updated: Callable[..., Sequence[Value]]
    point: Callable[..., Value] | None = None
    log_ratio: Callable[..., Num] | None = None


def _dirichlet_ratio(point: Vector, gains: Vector, shapes: Vector) -> Num:
    parts = [log_rising(shape, gain) - times(gain, log(x)) for x, gain, shape in zip(point, gains, shapes, strict=True)]
    return sum(parts) - log_rising(sum(shapes), sum(gains))


def _gamma_ratio(x: Num, gains: Vector, shape: Num, rate: Num) -> Num:
    counts, exposure = gains
    normaliser = log_rising(shape, counts) - shape * log1p(exposure / rate) - times(counts, log(rate + exposure))
    return normaliser - times(counts, log(x)) + exposure * x


def _wishart_updated(gap: Vector, nu: Num, scale: Covariance) -> tuple[Num, Value]:
    """The rank-one update of the scale's inverse, by Sherman and Morrison."""
    pull = [linear.dot(row, gap) for row in scale.rows]
    damping = 1 + linear.dot(gap, pull)
    rows = zip(scale.rows, pull, strict=True)
    return nu + 1, as_matrix([[v - (a * b) / damping for v, b in zip(row, pull, strict=True)] for row, a in rows])


def _added(gains: Vector, *params: Num) -> list[Num]:
    return list(map(plus, params, gains))


PRIORS: MappingProxyType[Family, Prior] = MappingProxyType({
    beta: Prior(_added, lambda a, b: 0.5, lambda x, gains, a, b: _dirichlet_ratio([x, 1 - x], gains, [a, b])),
    gamma: Prior(_added, lambda shape, rate: (shape + 1) / rate, _gamma_ratio),
    dirichlet: Prior(
        lambda gains, shapes: [vector(_added(gains, *shapes))],
        lambda shapes: vector([1 / len(shapes)] * len(shapes)),
        _dirichlet_ratio,
    ),
    wishart: Prior(_wishart_updated),
})  # fmt: skip


def as_prior(dist: Dist) -> tuple[Dist, float] | None:
    """A prior that some rule takes, and the power of it that `dist` is the law of."""
    family, args = dist.family, dist.args
    if family in PRIORS:
        return dist, 1
    if family is exponential or family is inverse_gamma:
        return (Dist(gamma, (1, *args)), 1) if family is exponential else (Dist(gamma, args), -1)
    if family is chi_squared:
        return Dist(gamma, (0.5 * dist.params[0], 0.5)), 1
    return (Dist(beta, (1, 1)), 1) if family is uniform_continuous and dist.params == [0, 1] else None
