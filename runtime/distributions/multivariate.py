"""Distributions over vectors and matrices."""

import math
from collections.abc import Callable
from functools import reduce
from operator import and_

from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import decided, floating, is_number, listed, real
from ppc.runtime.distributions.continuous import TINY, chi_squared, log_gamma_draw, normal, t_stretch
from ppc.runtime.distributions.discrete import binomial_draw, drawn_count
from ppc.runtime.distributions.family import Dist, Family, Noise, Parameter
from ppc.runtime.distributions.special import HALF_LOG_TAU, LARGE, log_poisson, log_poisson_peak, log_rising
from ppc.runtime.domains import COUNT, COVARIANCE, DEFINITE_COVARIANCE, REALS, SHAPE, WEIGHTS, Covariance
from ppc.runtime.linear import Matrix, Vector
from ppc.runtime.ops import Kind, Num, lgamma, log, where, xlogy
from ppc.runtime.rare import Rare
from ppc.runtime.values import Window

# Shares may have been rounded to two decimals each, as long as their sum is still close to 1.
_ROUNDING_OF_SHARE, _MOST_ROUNDING = 0.005, 0.05
_ROUNDING_OF_DIAGONAL = 1e-8  # of a correlation matrix


def entries(value: Value, size: int) -> list[Num]:
    """An observed vector's numbers. The wrong size is an error, rather than a silent weight of zero."""
    items = listed(value) if isinstance(decided(value), Seq | Window) else None
    if items is None or items.size != size or not all(map(is_number, items)):
        raise Error(f"this distribution is over vectors of {size} numbers, but the value is not one")
    return [real(item) for item in items]


def _square(value: Value, size: int) -> Covariance:
    if listed(value).size != size:
        raise Error(f"this distribution is over {size} by {size} matrices, but the value is not one")
    return Covariance([entries(row, size) for row in listed(value)])


def _same_size(name: str) -> Callable[..., None]:
    def check(*params: Value) -> None:
        mean, size = params[-2], len(params[-1].rows)
        if len(mean) != size:
            raise Error(f"{name} has a mean of {len(mean)} numbers, but a {size} by {size} matrix")

    return check


def normal_chain(step: Callable[[int, Dist], Num], mean: Vector, covariance: Covariance) -> list[Num]:
    """A multivariate normal is a chain of normals, each given the earlier ones. `step` gives each one's value."""
    values: list[Num] = []
    surprises: list[Num] = []
    pivots = [linear.as_divisor(row[-1]) for row in covariance.lower]
    for at, row in enumerate(covariance.lower):
        slopes = [0.0 if linear.is_zero(entry) else entry / pivots[j] for j, entry in enumerate(row[:-1])]
        centre = linear.plus(mean[at], linear.dot(slopes, surprises))
        values.append(step(at, Dist(normal, (centre, row[-1]))))
        is_needed = any(not linear.is_zero(later[at]) for later in covariance.lower[at + 1 :])
        surprises.append(values[-1] - centre if is_needed else 0.0)
    return values


def from_standard(steps: Vector, mean: Vector, covariance: Covariance) -> Seq:
    """A multivariate normal is also a sum of standard normal `steps`. That needs no division, so any rank will do."""
    return vector(floating(m + linear.dot(row, steps)) for m, row in zip(mean, covariance.root, strict=True))


def no_density() -> Error:
    return Error("this covariance is singular, so it gives no density; add the variance of some noise to its diagonal")


def _squared_distance(value: Value, mean: Vector, covariance: Covariance) -> Num:
    ops.require(covariance.is_definite, no_density)
    steps = linear.forward(covariance.lower, [x - m for x, m in zip(entries(value, len(mean)), mean, strict=True)])
    return linear.dot(steps, steps)


def _mvn_log_density(value: Value, mean: Vector, covariance: Covariance) -> Num:
    constant = 0.5 * len(mean) * math.log(math.tau)
    return -0.5 * _squared_distance(value, mean, covariance) - linear.half_log_determinant(covariance.lower) - constant


def _mvn_draw(noise: Noise, mean: Vector, covariance: Covariance, scale: Num = 1.0) -> Seq:
    return from_standard([linear.times(scale, noise.normal()) for _ in mean], mean, covariance)


def _t_log_density(value: Value, nu: Num, mean: Vector, scale: Covariance) -> Num:
    half = 0.5 * len(mean)
    constant = log_rising(0.5 * nu, half) - half * log(math.pi * nu) - linear.half_log_determinant(scale.lower)
    return constant - (0.5 * nu + half) * ops.log1p(_squared_distance(value, mean, scale) / nu)


def _t_draw(noise: Noise, nu: Num, mean: Vector, scale: Covariance) -> Seq:
    return _mvn_draw(noise, mean, scale, t_stretch(noise, nu))


def _dirichlet_saddle_point(x: Num, shape: Num, total: Num) -> Num:
    at_zero = where(ops.eq(shape, 1), log(total), where(shape < 1, math.inf, -math.inf))
    return where(x > 0, log_poisson(shape, total, x) + log(shape) - log(x), at_zero)


# With a large total, each entry is a Poisson count, given the sum of all. The terms that would cancel are left out.
large_share = Rare("ppc/large-share", lambda x, shape, total: total > LARGE, _dirichlet_saddle_point)
large_count = Rare(
    "ppc/large-count",
    lambda count, share, total: total > LARGE,
    lambda count, share, total: log_poisson(count, total, share),
)
large_total = Rare("ppc/large-total", lambda total: total > LARGE, lambda total: -log_poisson_peak(total))


def _dirichlet_log_density(value: Value, shapes: Vector) -> Num:
    """Rounded shares count as the point of the simplex that has their proportions."""
    shares = entries(value, len(shapes))
    size, total = sum(shares), sum(shapes)
    slack = min(_ROUNDING_OF_SHARE * len(shapes), _MOST_ROUNDING) + 1e-12
    inside = reduce(and_, [share >= 0 for share in shares], abs(size - 1) <= slack)
    density = large_total(lgamma(total + 1), total) - log(total)
    for share, shape in zip(shares, shapes, strict=True):
        x = ops.div(share, size)
        part = large_share(xlogy(shape - 1, x) - lgamma(shape), x, shape, total)
        density += where(ops.eq(shape, 0), where(ops.eq(share, 0), 0.0, -math.inf), part)
    return where(inside, density, -math.inf)


def share_of(shape: Num, size: Num, total: Num) -> Num:
    """An entry of a Dirichlet draw. It is 0 only if its shape is."""
    return where(ops.eq(shape, 0), 0.0, ops.maximum(size / total, TINY))


def _dirichlet_draw(noise: Noise, shapes: Vector) -> Seq:
    logs = [log_gamma_draw(noise, shape) for shape in shapes]
    top = reduce(ops.maximum, logs)
    sizes = [ops.exp(each - top) for each in logs]
    total = sum(sizes)
    return vector(share_of(shape, size, total) for shape, size in zip(shapes, sizes, strict=True))


def _dirichlet_moments(shapes: Vector) -> list[tuple[Num, Num]]:
    total = sum(shapes)
    return [(shape / total, (shape / total) * ((total - shape) / total) / (total + 1)) for shape in shapes]


def _multinomial_log_density(value: Value, trials: Num, weights: Vector) -> Num:
    counts, total = entries(value, len(weights)), sum(weights)
    inside = reduce(and_, map(COUNT.contains, counts), ops.eq(sum(counts), trials))
    density = large_total(lgamma(trials + 1), trials)
    for count, weight in zip(counts, weights, strict=True):
        share = weight / total
        density += large_count(xlogy(count, share) - lgamma(abs(count) + 1), count, share, trials)
    return where(inside, density, -math.inf)


def _multinomial_draw(noise: Noise, trials: Num, weights: Vector) -> Seq:
    counts, left = [], drawn_count(trials)
    for at, weight in enumerate(weights[:-1]):
        rest = sum(weights[at + 1 :])
        lesser = ops.minimum(weight, rest)  # a chance near 1 would lose its digits
        drawn = binomial_draw(noise, real(left), where(lesser > 0, ops.div(lesser, weight + rest), 0.0))
        counts.append(where(weight > rest, left - drawn, drawn))
        left = left - counts[-1]
    return vector([*counts, left])


def _wishart_check(nu: Num, scale: Covariance) -> None:
    size = len(scale.rows)
    ops.require(
        nu > size - 1, lambda nu: Error(f"wishart needs more than {size - 1} degrees of freedom, but got {nu}"), nu
    )


def _wishart_log_density(value: Value, nu: Num, scale: Covariance) -> Num:
    size = len(scale.rows)
    x = _square(value, size)
    columns = [linear.forward(scale.lower, column) for column in linear.transpose(padded(x.lower))]
    density = -(size + 1) * linear.half_log_determinant(scale.lower)
    for at, column in enumerate(columns):  # of Bartlett's decomposition, whose entries are independent
        diagonal, below = column[at], column[at + 1 :]
        density += chi_squared.log_density(diagonal * diagonal, nu - at)
        density -= 0.5 * linear.dot(below, below) + linear.times(len(below), HALF_LOG_TAU + log(diagonal))
    return where(COVARIANCE.contains(x), density, -math.inf)


def _wishart_draw(noise: Noise, nu: Num, scale: Covariance) -> Seq:
    """Bartlett's decomposition."""
    steps = [
        [*(noise.normal() for _ in range(at)), math.sqrt(2) * ops.exp(0.5 * noise.log_gamma(0.5 * (nu - at)))]
        for at in range(len(scale.rows))
    ]
    root = linear.product(padded(scale.lower), padded(steps))
    return vector(vector(floating(linear.dot(row, other)) for other in root) for row in root)


def _wishart_moments(nu: Num, scale: Covariance) -> list[tuple[Num, Num]]:
    rows = scale.rows
    return [(nu * v, nu * (v * v + row[i] * rows[j][j])) for i, row in enumerate(rows) for j, v in enumerate(row)]


def lkj_log_density(value: Value, size: int, eta: Num) -> Num:
    """Its constant is that of the partial correlations' beta distributions, of which `count` share a shape."""
    x = _square(value, size)
    has_unit_diagonal = [abs(row[at] - 1) <= _ROUNDING_OF_DIAGONAL for at, row in enumerate(x.rows)]
    density = 2 * (eta - 1) * linear.half_log_determinant(x.lower)
    for count in range(1, size):
        density += count * (log_rising(eta + 0.5 * (count - 1), 0.5) - 0.5 * math.log(math.pi))
    return where(reduce(and_, has_unit_diagonal, DEFINITE_COVARIANCE.contains(x)), density, -math.inf)


def padded(lower: Matrix) -> Matrix:
    return [[*row, *[0.0] * (len(lower) - len(row))] for row in lower]


_MEAN, _NU = Parameter("mean", "mean", REALS), Parameter("nu", "number of degrees of freedom", SHAPE)

mvn = Family(
    "mvn", [_MEAN, Parameter("cov", "covariance", COVARIANCE)], Kind.ANY, None,
    _mvn_log_density, _mvn_draw, check=_same_size("mvn"),
)  # fmt: skip
multivariate_t = Family(
    "multivariate-t", [_NU, _MEAN._replace(key="mu"), Parameter("sigma", "scale", COVARIANCE)], Kind.ANY, None,
    _t_log_density, _t_draw, check=_same_size("multivariate-t"),
)  # fmt: skip
dirichlet = Family(
    "dirichlet", [Parameter("alpha", "concentrations", WEIGHTS)], Kind.ANY, None,
    _dirichlet_log_density, _dirichlet_draw, moments=_dirichlet_moments,
)  # fmt: skip
multinomial = Family(
    "multinomial", [Parameter("n", "number of trials", COUNT), Parameter("weights", "weights", WEIGHTS)],
    Kind.ANY, None, _multinomial_log_density, _multinomial_draw,
)  # fmt: skip
wishart = Family(
    "wishart", [_NU._replace(key="n"), Parameter("V", "scale", DEFINITE_COVARIANCE)], Kind.ANY, None,
    _wishart_log_density, _wishart_draw, check=_wishart_check, moments=_wishart_moments,
)  # fmt: skip
