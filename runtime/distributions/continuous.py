"""Distributions over the reals."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ppc.grammar.errors import Error
from ppc.runtime import ops
from ppc.runtime.distributions.family import Dist, Family, Noise, Parameter, Tails, ordered, with_point
from ppc.runtime.domains import FINITE, NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, SHAPE, Interval
from ppc.runtime.ops import Kind, Num, Special, Varying, exp, lgamma, log, where, xlogy

_STIRLING_FROM, LEAST_SHAPE = 1e4, 1e-300
HALF_LOG_TAU = 0.5 * math.log(math.tau)
TINY = sys.float_info.min  # a draw that underflows stays inside its support
SHAPE_OR_ZERO = Interval("a finite {} of zero or more", 0, excludes_high=True)

normal_below, normal_quantile = Special("ndtr", "ndtr"), Special("ndtri", "ndtri")
t_below, t_quantile = Special("stdtr", "stdtr"), Special("stdtrit", "stdtrit")
gamma_below, gamma_from_below = Special("gammainc", "gammainc"), Special("gammaincinv", "gammaincinv")
gamma_above, gamma_from_above = Special("gammaincc", "gammaincc"), Special("gammainccinv", "gammainccinv")
beta_below, beta_from_below = Special("betainc", "betainc"), Special("betaincinv", "betaincinv")


def _symmetric(below: Callable[..., Num], quantile: Callable[..., Num]) -> Tails:
    """For a family whose last two parameters are a centre and a scale. `below` is asked only up to zero."""

    def tail(is_lower: bool, x: Num, *p: Num) -> Num:
        z = (x - p[-2]) / p[-1]
        smaller = below(*p[:-2], -abs(z))  # the same for both tails, so that a trace computes it once
        return where(z < 0, smaller, 1 - smaller) if is_lower else where(z < 0, 1 - smaller, smaller)

    return Tails(
        partial(tail, True),
        partial(tail, False),
        lambda u, *p: p[-2] + p[-1] * quantile(*p[:-2], u),
        lambda u, *p: p[-2] - p[-1] * quantile(*p[:-2], u),
    )


def _special_case(
    name: str, parameters: list[Parameter], general: Family, widen: Callable[..., tuple[Num, ...]]
) -> Family:
    def through(function: Callable[..., Num]) -> Callable[..., Num]:
        return lambda first, *params: function(first, *widen(*params))

    tails, moments = general.tails, general.moments
    assert tails and moments
    return Family(
        name, parameters, Kind.FLOAT, general.support, through(general.log_density), through(general.draw),
        Tails(*map(through, tails)), moments=lambda *params: moments(*widen(*params)),
        bulk=lambda *params: Dist(general, widen(*params)).bulk, has_heavy_tails=general.has_heavy_tails,
    )  # fmt: skip


def _folded(name: str, scale: Parameter, general: Family, mean: float, variance: float) -> Family:
    """The absolute value of a symmetric family centred on zero. The moments are those at a scale of 1."""
    whole = _special_case(name, [scale], general, lambda scale: (0.0, scale))
    assert whole.tails
    above, from_above = whole.tails.above, whole.tails.from_above
    return replace(
        whole,
        support=NON_NEGATIVE,
        moments=lambda scale: [(mean * scale, variance * scale * scale)],
        bulk=lambda scale: (scale, scale) if mean < math.inf else (1.8 * scale, 3 * scale),
        log_density=lambda x, scale: whole.log_density(x, scale) + math.log(2),
        draw=lambda noise, scale: abs(whole.draw(noise, scale)),
        tails=Tails(
            lambda x, scale: 1 - 2 * above(x, scale),
            lambda x, scale: 2 * above(x, scale),
            lambda u, scale: from_above(0.5 - 0.5 * u, scale),
            lambda u, scale: from_above(0.5 * u, scale),
        ),
    )


def _normal_log_density(x: Num, mean: Num, sd: Num) -> Num:
    z = (x - mean) / sd if isinstance(sd, Varying) or sd < TINY else (x - mean) * (1 / sd)
    return -0.5 * (z * z) - log(sd) - HALF_LOG_TAU


def _laplace_quantile(u: Num) -> Num:
    return where(u < 0.5, log(2 * u), -log(2 - 2 * u))


def log_rising(start: Num, steps: Num) -> Num:
    """lgamma(start + steps) - lgamma(start), without losing the digits of a large start."""
    if not isinstance(steps, Varying) and steps in (0, 1):
        return log(start) if steps else 0.0
    if isinstance(steps, Varying) and (isinstance(start, Varying) or not start):
        start = where(ops.eq(steps, 0), 1.0, start)  # a start of zero would give infinity less infinity
    end = start + steps
    is_small = start < _STIRLING_FROM
    if is_small is True:
        return lgamma(end) - lgamma(start)
    stirling = (start - 0.5) * ops.log1p(steps / start) + steps * (log(end) - 1) - steps / (12 * start * end)
    return ops.where(is_small, lgamma(end) - lgamma(start), stirling)


def _t_log_density(x: Num, nu: Num, loc: Num, scale: Num) -> Num:
    z = (x - loc) / scale
    constant = log_rising(0.5 * nu, 0.5) - 0.5 * log(math.pi * nu)
    return constant - 0.5 * (nu + 1) * ops.log1p(z * z / nu) - log(scale)


def t_stretch(noise: Noise, nu: Num) -> Num:
    """The factor that makes a normal draw a t draw."""
    return exp(0.5 * (log(0.5 * nu) - noise.log_gamma(0.5 * nu)))


def _t_draw(noise: Noise, nu: Num, loc: Num, scale: Num) -> Num:
    return loc + scale * noise.normal() * t_stretch(noise, nu)


def _gamma_log_density(x: Num, shape: Num, rate: Num) -> Num:
    density = shape * log(rate) - lgamma(shape) + xlogy(shape - 1, x) - rate * x
    return where((x < math.inf) & (rate < math.inf), density, -math.inf)


def log_gamma_draw(noise: Noise, shape: Num) -> Num:
    """Also of a shape of zero."""
    if isinstance(shape, Varying):
        return noise.log_gamma(ops.maximum(shape, LEAST_SHAPE))
    return noise.log_gamma(shape) if shape else -math.inf


def _beta_draw(noise: Noise, a: Num, b: Num) -> Num:
    lift = ops.maximum(1e-100 / (a + b), 1.0)  # smaller shapes give the same coin, but could be cut off
    return ops.maximum(1 / (1 + exp(log_gamma_draw(noise, lift * b) - log_gamma_draw(noise, lift * a))), TINY)


def _beta_check(a: Num, b: Num) -> None:
    ops.require(a + b > 0, lambda: Error("beta needs one of its shapes to be positive, but both are 0"))


def _at_zero(shape: Num, *_: Num) -> tuple[Num, Num]:
    return ops.eq(shape, 0), 0.0


def _standard_exponential(noise: Noise) -> Num:
    return ops.maximum(-log(1 - noise.uniform()), TINY)


def _if_positive(bottom: Num, top: Num) -> Num:
    """A moment that is this ratio, where it is finite."""
    return where(bottom > 0, ops.div(top, bottom), math.inf)


_SD = Parameter("sd", "standard deviation", POSITIVE)
_LOCATION, _SCALE = Parameter("loc", "location", REAL), Parameter("scale", "scale", POSITIVE)
_NU, _RATE = Parameter("nu", "number of degrees of freedom", SHAPE), Parameter("rate", "rate", POSITIVE)


def _far_factor(z: Num) -> Num:
    """What the log of a normal tail has beside -z^2 / 2, by its asymptotic series."""
    small = 1 / (z * z)
    return ops.log1p(small * (small * (3 + small * (105 * small - 15)) - 1)) - log(z) - HALF_LOG_TAU


def _far_normal_below(z: Num) -> Num:
    z = ops.clamp(-z, 20.0, 1e100)
    return _far_factor(z) - 0.5 * z * z


def _far_normal_quantile(level: Num) -> Num:
    level = ops.minimum(level, -200.0)
    z = ops.sqrt(-2 * level)
    for _ in range(4):
        z = ops.sqrt(2 * (_far_factor(z) - level))
    return -z


normal = Family(
    "normal", [Parameter("mean", "mean", REAL), _SD], Kind.FLOAT, REAL,
    _normal_log_density,
    lambda noise, mean, sd: mean + sd * noise.normal(),
    _symmetric(normal_below, normal_quantile),
    moments=lambda mean, sd: [(mean, sd * sd)],
    bulk=lambda mean, sd: (mean, sd),
    far_tails=_symmetric(_far_normal_below, _far_normal_quantile)._replace(
        below=lambda x, mean, sd: _far_normal_below((x - mean) / sd),
        above=lambda x, mean, sd: _far_normal_below((mean - x) / sd),
    ),
)  # fmt: skip
laplace = Family(
    "laplace", [_LOCATION, _SCALE], Kind.FLOAT, REAL,
    lambda x, loc, scale: -abs(x - loc) / scale - log(2 * scale),
    lambda noise, loc, scale: loc + scale * where(noise.uniform() < 0.5, -1.0, 1.0) * _standard_exponential(noise),
    _symmetric(lambda z: 0.5 * exp(z), _laplace_quantile),
    moments=lambda loc, scale: [(loc, 2 * scale * scale)],
)  # fmt: skip
cauchy = Family(
    "cauchy", [_LOCATION, _SCALE], Kind.FLOAT, REAL,
    lambda x, loc, scale: -log(1 + ((x - loc) / scale) * ((x - loc) / scale)) - log(scale) - math.log(math.pi),
    lambda noise, loc, scale: loc + scale * (noise.normal() / abs(noise.normal())),
    _symmetric(lambda z: t_below(1.0, z), lambda u: t_quantile(1.0, u)),
    moments=lambda loc, scale: [(math.nan, math.inf)],
    bulk=lambda loc, scale: (loc, 3 * scale),
    has_heavy_tails=True,
)  # fmt: skip
student_t_loc_scale = Family(
    "student-t-loc-scale", [_NU, _LOCATION, _SCALE], Kind.FLOAT, REAL,
    _t_log_density, _t_draw, _symmetric(t_below, t_quantile),
    moments=lambda nu, loc, scale: [(where(nu > 1, loc, math.nan), _if_positive(nu - 2, scale * scale * nu))],
    bulk=lambda nu, loc, scale: (loc, 1.5 * scale),
    has_heavy_tails=True,
)  # fmt: skip
gamma = with_point(Family(
    "gamma", [Parameter("shape", "shape", SHAPE_OR_ZERO), _RATE], Kind.FLOAT, NON_NEGATIVE,
    _gamma_log_density,
    lambda noise, shape, rate: ops.maximum(exp(log_gamma_draw(noise, shape)) / rate, TINY),
    Tails(
        lambda x, shape, rate: gamma_below(shape, rate * x),
        lambda x, shape, rate: gamma_above(shape, rate * x),
        lambda u, shape, rate: gamma_from_below(shape, u) / rate,
        lambda u, shape, rate: gamma_from_above(shape, u) / rate,
    ),
    moments=lambda shape, rate: [(shape / rate, shape / rate / rate)],
), _at_zero)  # fmt: skip
beta = with_point(Family(
    "beta", [Parameter("alpha", "first shape", SHAPE_OR_ZERO), Parameter("beta", "second shape", SHAPE_OR_ZERO)],
    Kind.FLOAT, PROBABILITY,
    lambda x, a, b: lgamma(a + b) - lgamma(a) - lgamma(b) + xlogy(a - 1, x) + xlogy(b - 1, 1 - x),
    _beta_draw,
    Tails(
        lambda x, a, b: beta_below(a, b, x),
        lambda x, a, b: beta_below(b, a, 1 - x),
        lambda u, a, b: beta_from_below(a, b, u),
        lambda u, a, b: 1 - beta_from_below(b, a, u),
    ),
    _beta_check,
    lambda a, b: [(a / (a + b), (a / (a + b)) * (b / (a + b)) / (a + b + 1))],
), lambda a, b: (ops.eq(a, 0) | ops.eq(b, 0), where(ops.eq(b, 0), 1.0, 0.0)))  # fmt: skip
uniform_continuous = Family(
    "uniform-continuous", [Parameter("min", "lower bound", FINITE), Parameter("max", "upper bound", FINITE)],
    Kind.FLOAT, REAL,
    lambda x, low, high: where((x >= low) & (x <= high), -log(high - low), -math.inf),
    lambda noise, low, high: low + (high - low) * noise.uniform(),
    Tails(
        lambda x, low, high: ops.clamp((x - low) / (high - low), 0.0, 1.0),
        lambda x, low, high: ops.clamp((high - x) / (high - low), 0.0, 1.0),
        lambda u, low, high: low + (high - low) * u,
        lambda u, low, high: high - (high - low) * u,
    ),
    ordered("uniform-continuous"),
    lambda low, high: [(0.5 * (low + high), (high - low) * (high - low) / 12)],
    limits=lambda low, high: (low, high),
)  # fmt: skip
inverse_gamma = Family(
    "inverse-gamma", [Parameter("shape", "shape", SHAPE), _SCALE], Kind.FLOAT, POSITIVE,
    lambda x, shape, scale: _gamma_log_density(1 / x, shape, scale) - 2 * log(x),
    lambda noise, shape, scale: ops.div(1.0, gamma.draw(noise, shape, scale)),
    Tails(
        lambda x, shape, scale: gamma_above(shape, ops.div(scale, x)),
        lambda x, shape, scale: gamma_below(shape, ops.div(scale, x)),
        lambda u, shape, scale: ops.div(scale, gamma_from_above(shape, u)),
        lambda u, shape, scale: ops.div(scale, gamma_from_below(shape, u)),
    ),
    moments=lambda shape, scale: [(mean := _if_positive(shape - 1, scale), _if_positive(shape - 2, mean * mean))],
    bulk=lambda shape, scale: (scale / shape, scale / (shape * ops.sqrt(shape))),
)  # fmt: skip

student_t = _special_case("student-t", [_NU], student_t_loc_scale, lambda nu: (nu, 0.0, 1.0))
chi_squared = replace(
    _special_case("chi-squared", [_NU._replace(domain=SHAPE_OR_ZERO)], gamma, lambda nu: (0.5 * nu, 0.5)),
    point=_at_zero,
)
exponential = replace(
    _special_case("exponential", [_RATE], gamma, lambda rate: (1, rate)),
    draw=lambda noise, rate: _standard_exponential(noise) / rate,
)
half_normal = _folded("half-normal", _SD, normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi)
half_cauchy = _folded("half-cauchy", _SCALE, cauchy, math.inf, math.inf)
