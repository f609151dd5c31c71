"""The conjugate pairs, each serving compile time and run time. The Gaussian one is `gaussian.reversal`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from ppc.grammar.values import Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import equal, real
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import (
    beta,
    chi_squared,
    exponential,
    gamma,
    inverse_gamma,
    normal,
    student_t_loc_scale,
    uniform_continuous,
)  # fmt: skip
from ppc.runtime.distributions.discrete import (
    bernoulli,
    binomial,
    categorical,
    discrete,
    flip,
    geometric,
    negative_binomial,
    poisson,
)  # fmt: skip
from ppc.runtime.distributions.multivariate import dirichlet, entries, multinomial, multivariate_t, mvn, wishart
from ppc.runtime.domains import Covariance
from ppc.runtime.library.matrices import as_matrix
from ppc.runtime.linear import Vector
from ppc.runtime.ops import Num, where


@dataclass(frozen=True)
class Rule:
    """The likelihood's parameter at `position` is `scale` times the variable to the `exponent`.

    `posterior` and `marginal` get the prior's parameters, the scale, and the likelihood's other
    parameters; `posterior` gets the datum first, and gives the new arguments. Without a `marginal`,
    the weight comes from prior x likelihood / posterior at one point.
    """

    prior: Family
    likelihood: Family
    posterior: Callable[..., Sequence[Value]]
    marginal: Callable[..., Dist] | None = None
    position: int = 0
    exponent: float = 1

    @property
    def name(self) -> str:
        return f"{self.prior.name}-{self.likelihood.name}"

    @property
    def allows_scale(self) -> bool:
        return self.prior is gamma


def _counted(a: Num, b: Num, successes: Num, failures: Num) -> tuple[Num, Num]:
    return linear.plus(a, successes), linear.plus(b, failures)


def _one_more(shapes: Vector, hits: Sequence[Num]) -> list[Value]:
    return [vector(linear.plus(shape, where(hit, 1.0, 0.0)) for shape, hit in zip(shapes, hits, strict=True))]


def _normal_precision(x: Value, shape: Num, rate: Num, scale: Num, mean: Num) -> tuple[Num, Num]:
    z = (real(x) - mean) / scale
    return shape + 0.5, rate + 0.5 * z * z


def _wishart_posterior(x: Value, nu: Num, scale: Covariance, _: Num, mean: Vector) -> tuple[Num, Value]:
    """The rank-one update of the scale's inverse, by Sherman and Morrison."""
    gap = [entry - centre for entry, centre in zip(entries(x, len(mean)), mean, strict=True)]
    pull = [linear.dot(row, gap) for row in scale.rows]
    damping = 1 + linear.dot(gap, pull)
    return nu + 1, as_matrix(
        [
            [v - (a * b) / damping for v, b in zip(row, pull, strict=True)]
            for row, a in zip(scale.rows, pull, strict=True)
        ]
    )


def _wishart_marginal(nu: Num, scale: Covariance, _: Num, mean: Vector) -> Dist:
    freedom, inverse = nu + (1 - len(mean)), linear.solve(scale.rows, linear.identity(len(mean)))[0]
    return Dist(multivariate_t, (freedom, vector(mean), as_matrix([[v / freedom for v in row] for row in inverse])))


RULES = (
    Rule(beta, flip,
         lambda x, a, b, _: _counted(a, b, where(equal(x, True), 1.0, 0.0), where(equal(x, True), 0.0, 1.0)),
         lambda a, b, _: Dist(flip, [a / (a + b)])),
    Rule(beta, bernoulli,
         lambda x, a, b, _: _counted(a, b, real(x), 1 - real(x)),
         lambda a, b, _: Dist(bernoulli, [a / (a + b)])),
    Rule(beta, binomial, lambda x, a, b, _, trials: _counted(a, b, real(x), trials - real(x)), position=1),
    Rule(beta, geometric, lambda x, a, b, _: _counted(a, b, 1, real(x))),
    Rule(beta, negative_binomial, lambda x, a, b, _, successes: _counted(a, b, successes, real(x)), position=1),
    Rule(gamma, poisson,
         lambda x, shape, rate, scale: (shape + real(x), rate + scale)),
    Rule(gamma, exponential, lambda x, shape, rate, scale: (shape + 1, rate + scale * real(x))),
    Rule(gamma, gamma,
         lambda x, shape, rate, scale, its_shape: (shape + its_shape, rate + scale * real(x)), position=1),
    Rule(gamma, normal,
         _normal_precision,
         lambda shape, rate, scale, mean: Dist(student_t_loc_scale, (2 * shape, mean, scale * ops.sqrt(rate / shape))),
         position=1, exponent=-0.5),
    Rule(dirichlet, discrete,
         lambda x, shapes, _: _one_more(shapes, [ops.eq(real(x), at) for at in range(len(shapes))]),
         lambda shapes, _: Dist(discrete, [vector(shapes)])),
    Rule(dirichlet, categorical,
         lambda x, shapes, _, values: _one_more(shapes, [equal(value, x) for value in values]),
         lambda shapes, _, values: Dist(categorical, [vector(map(vector, zip(values, shapes, strict=True)))])),
    Rule(dirichlet, multinomial,
         lambda x, shapes, _, trials: [vector(map(linear.plus, shapes, entries(x, len(shapes))))],
         position=1),
    Rule(wishart, mvn, _wishart_posterior, _wishart_marginal, position=1, exponent=-1),
)  # fmt: skip

RULES_BY_LIKELIHOOD = MappingProxyType(
    {
        family: [rule for rule in RULES if rule.likelihood is family]
        for family in dict.fromkeys(r.likelihood for r in RULES)
    }
)

# A point well inside each prior's support, near its mass, from its parameters.
TYPICAL_POINT: MappingProxyType[Family, Callable[..., Value]] = MappingProxyType({
    beta: lambda a, b: (a + 1) / (a + b + 2),
    gamma: lambda shape, rate: (shape + 1) / rate,
    dirichlet: lambda shapes: vector((shape + 1) / (sum(shapes) + len(shapes)) for shape in shapes),
})  # fmt: skip


def as_prior(dist: Dist) -> tuple[Dist, float] | None:
    """A prior that some rule takes, and the power of it that `dist` is the law of."""
    family, args = dist.family, dist.args
    if any(rule.prior is family for rule in RULES):
        return dist, 1
    if family is exponential or family is inverse_gamma:
        return (Dist(gamma, (1, *args)), 1) if family is exponential else (Dist(gamma, args), -1)
    if family is chi_squared:
        return Dist(gamma, (0.5 * dist.params[0], 0.5)), 1
    return (Dist(beta, (1, 1)), 1) if family is uniform_continuous and dist.params == [0, 1] else None
