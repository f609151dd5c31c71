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
    uniform_continuous,
)
from ppc.runtime.distributions.multivariate import dirichlet, wishart
from ppc.runtime.domains import Covariance
from ppc.runtime.library.matrices import as_matrix
from ppc.runtime.linear import Vector, plus
from ppc.runtime.ops import Num, eq, minimum, where

_BELOW_ONE = 1 - 2**-53


class Prior(NamedTuple):
    """Each function gets the parameters last.

    `updated(gains)` gives the posterior's arguments. `inside()` is a constant inside the support. `point()` is near
    the mass, so that the log densities there are small, and their sum keeps its digits.
    """

    updated: Callable[..., Sequence[Value]]
    inside: Callable[..., Value] | None = None
    point: Callable[..., Value] | None = None


def _shares(shapes: Vector) -> Vector:
    sizes = [where(eq(shape, 0), 0.0, shape + 1) for shape in shapes]
    total = sum(sizes)
    return [size / total for size in sizes]


def _beta_point(a: Num, b: Num) -> Num:
    return where(eq(b, 0), 1.0, minimum(_shares([a, b])[0], _BELOW_ONE))


def _wishart_updated(gap: Vector, nu: Num, scale: Covariance) -> tuple[Num, Value]:
    """The rank-one update of the scale's inverse, by Sherman and Morrison."""
    pull = [linear.dot(row, gap) for row in scale.rows]
    damping = 1 + linear.dot(gap, pull)
    rows = zip(scale.rows, pull, strict=True)
    return nu + 1, as_matrix([[v - (a * b) / damping for v, b in zip(row, pull, strict=True)] for row, a in rows])


def _added(gains: Vector, *params: Num) -> list[Num]:
    return list(map(plus, params, gains))


PRIORS: MappingProxyType[Family, Prior] = MappingProxyType({
    beta: Prior(_added, lambda a, b: 0.5, _beta_point),
    gamma: Prior(_added, lambda shape, rate: 1.0, lambda shape, rate: where(eq(shape, 0), 0.0, (shape + 1) / rate)),
    dirichlet: Prior(
        lambda gains, shapes: [vector(_added(gains, *shapes))],
        lambda shapes: vector([1 / len(shapes)] * len(shapes)),
        lambda shapes: vector(_shares(shapes)),
    ),
    wishart: Prior(_wishart_updated),
})  # fmt: skip


def as_prior(dist: Dist) -> tuple[Dist, float] | None:
    """A prior that some rule takes, and the power of it that `dist` is the distribution of."""
    family, args = dist.family, dist.args
    if family in PRIORS:
        return dist, 1
    if family is exponential or family is inverse_gamma:
        return (Dist(gamma, (1, *args)), 1) if family is exponential else (Dist(gamma, args), -1)
    if family is chi_squared:
        return Dist(gamma, (0.5 * dist.params[0], 0.5)), 1
    return (Dist(beta, (1, 1)), 1) if family is uniform_continuous and dist.params == [0, 1] else None
