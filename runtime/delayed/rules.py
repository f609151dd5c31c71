"""The conjugate pairs, each serving compile time and run time. The Gaussian one is `gaussian.reversal`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from ppc.grammar.values import Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import equal, real
from ppc.runtime.distributions import Dist, Family
from ppc.runtime.distributions.continuous import beta, exponential, gamma, normal, student_t_loc_scale
from ppc.runtime.distributions.discrete import (
    LOPSIDED,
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
from ppc.runtime.ops import Num, Varying


@dataclass(frozen=True)
class Rule:
    """The likelihood's parameter at `position` is `scale` times the variable to the `exponent`.

    `gains` says what a datum adds to the prior. After the datum it gets the size of the variable, the
    scale, and the likelihood's other parameters. `marginal` gets the prior's parameters, the scale and
    those others. Without one, the weight is prior x likelihood / posterior, at one point, unless
    `log_evidence`, of the gains, the prior's parameters and the scale, gives it more cheaply.
    """

    prior: Family
    likelihood: Family
    gains: Callable[..., Sequence[Num]]
    marginal: Callable[..., Dist] | None = None
    position: int = 0
    exponent: float = 1
    log_evidence: Callable[..., Num] | None = None

    @property
    def name(self) -> str:
        return f"{self.prior.name}-{self.likelihood.name}"

    @property
    def allows_scale(self) -> bool:
        return self.prior is gamma


def _counts(hits: Iterable[Num]) -> list[Num]:
    return [ops.where(hit, 1.0, 0.0) for hit in hits]


def _coin(family: Family, heads: Value, tails: Value) -> Callable[..., Dist]:
    def marginal(a: Num, b: Num, _: Num) -> Dist:
        if not isinstance(share := b / a, Varying) and share < LOPSIDED:  # the chance of heads would round to 1
            return Dist(categorical, [vector([vector([heads, a]), vector([tails, b])])])
        return Dist(family, [a / (a + b)])

    return marginal


def _wait_evidence(gains: Vector, shape: Num, rate: Num, scale: Num) -> Num:
    return ops.log(shape) + ops.log(scale) - ops.log(rate) - (shape + 1) * ops.log1p(gains[1] / rate)


def _normal_gains(x: Value, _: int, scale: Num, mean: Num) -> tuple[Num, Num]:
    z = (real(x) - mean) / scale
    return 0.5, 0.5 * z * z


def _wishart_marginal(nu: Num, scale: Covariance, _: Num, mean: Vector) -> Dist:
    freedom, inverse = nu + (1 - len(mean)), linear.solve(scale.rows, linear.identity(len(mean)))[0]
    return Dist(multivariate_t, (freedom, vector(mean), as_matrix([[v / freedom for v in row] for row in inverse])))


RULES = (
    Rule(beta, flip, lambda x, *_: _counts([equal(x, True), ops.invert(equal(x, True))]), _coin(flip, True, False)),
    Rule(beta, bernoulli, lambda x, *_: (real(x), 1 - real(x)), _coin(bernoulli, 1, 0)),
    Rule(beta, binomial, lambda x, size, scale, trials: (real(x), trials - real(x)), position=1),
    Rule(beta, geometric, lambda x, *_: (1, real(x))),
    Rule(beta, negative_binomial, lambda x, size, scale, successes: (successes, real(x)), position=1),
    Rule(gamma, poisson, lambda x, size, scale: (real(x), scale)),
    Rule(gamma, exponential, lambda x, size, scale: (1, scale * real(x)), log_evidence=_wait_evidence),
    Rule(gamma, gamma, lambda x, size, scale, shape: (shape, scale * real(x)), position=1),
    Rule(gamma, normal, _normal_gains,
         lambda shape, rate, scale, mean: Dist(student_t_loc_scale, (2 * shape, mean, scale * ops.sqrt(rate / shape))),
         position=1, exponent=-0.5),
    Rule(dirichlet, discrete,
         lambda x, size, _: _counts(ops.eq(real(x), at) for at in range(size)),
         lambda shapes, _: Dist(discrete, [vector(shapes)])),
    Rule(dirichlet, categorical,
         lambda x, size, scale, values: _counts(equal(value, x) for value in values),
         lambda shapes, _, values: Dist(categorical, [vector(map(vector, zip(values, shapes, strict=True)))])),
    Rule(dirichlet, multinomial, lambda x, size, *_: entries(x, size), position=1),
    Rule(wishart, mvn,
         lambda x, size, scale, mean: list(map(linear.minus, entries(x, size), mean)),
         _wishart_marginal, position=1, exponent=-1),
)  # fmt: skip

RULES_BY_LIKELIHOOD = MappingProxyType(
    {each.likelihood: [rule for rule in RULES if rule.likelihood is each.likelihood] for each in RULES}
)
