"""Distributions over the reals."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ppc.grammar.errors import Error
from ppc.runtime import ops
from ppc.runtime.distributions import special
from ppc.runtime.distributions.family import Dist, Family, FarTails, Noise, Parameter, Tails, ordered, with_point
from ppc.runtime.distributions.special import HALF_LOG_TAU, LARGE, log_rising
from ppc.runtime.domains import FINITE, NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, SHAPE, Interval
from ppc.runtime.ops import Kind, Num, Varying, exp, lgamma, log, where, xlogy
from ppc.runtime.rare import Rare

LEAST_SHAPE = 1e-300
TINY = sys.float_info.min  # a draw that underflows stays inside its support
_LEAST_UNIFORM = 2.0**-54  # half the step between uniform draws, to stand for a draw of 0
_NEGLIGIBLE = 40.0  # the log of a ratio at which a sum loses its smaller term
_LEVEL_TO = 1e-5  # so many scales from its peak, a smooth density is level to ten digits
SHAPE_OR_ZERO = Interval("a finite {} of zero or more", 0, excludes_high=True)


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


def _far_symmetric(below: Callable[..., Num]) -> FarTails:
    return FarTails(
        lambda x, *p: below(*p[:-2], (x - p[-2]) / p[-1]), lambda x, *p: below(*p[:-2], (p[-2] - x) / p[-1])
    )


def _special_case(
    name: str, parameters: list[Parameter], general: Family, widen: Callable[..., tuple[Num, ...]]
) -> Family:
    def through(function: Callable[..., Num]) -> Callable[..., Num]:
        return lambda first, *params: function(first, *widen(*params))

    tails, far_tails, moments = general.tails, general.far_tails, general.moments
    assert tails and far_tails and moments
    return Family(
        name, parameters, Kind.FLOAT, general.support, through(general.log_density), through(general.draw),
        Tails(*map(through, tails)), moments=lambda *params: moments(*widen(*params)),
        bulk=lambda *params: Dist(general, widen(*params)).bulk, has_heavy_tails=general.has_heavy_tails,
        far_tails=FarTails(*map(through, far_tails)),
    )  # fmt: skip


def _folded(name: str, parameters: list[Parameter], general: Family, mean_size: Callable[..., Num]) -> Family:
    """The absolute value of a symmetric family centred on zero. `mean_size` is its mean at a scale of 1."""
    whole = _special_case(name, parameters, general, lambda *p: (*p[:-1], 0.0, p[-1]))
    assert whole.tails and whole.far_tails and whole.moments
    above, from_above, far_above = whole.tails.above, whole.tails.from_above, whole.far_tails.above
    whole_moments = whole.moments

    def moments(*p: Num) -> list[tuple[Num, Num]]:
        mean, mean_square = mean_size(*p[:-1]) * p[-1], whole_moments(*p)[0][1]
        return [(mean, where(mean_square < math.inf, mean_square - mean * mean, math.inf))]

    return replace(
        whole,
        support=NON_NEGATIVE,
        moments=moments,
        bulk=lambda *p: (1.8 * p[-1], 3 * p[-1]) if general.has_heavy_tails else (p[-1], p[-1]),
        log_density=lambda x, *p: whole.log_density(x, *p) + math.log(2),
        draw=lambda noise, *p: abs(whole.draw(noise, *p)),
        tails=Tails(
            lambda x, *p: where(x < _LEVEL_TO * p[-1], 2 * x * exp(whole.log_density(x, *p)), 1 - 2 * above(x, *p)),
            lambda x, *p: 2 * above(x, *p),
            lambda u, *p: from_above(0.5 - 0.5 * u, *p),
            lambda u, *p: from_above(0.5 * u, *p),
        ),
        far_tails=FarTails(
            lambda x, *p: log(2 * x) + whole.log_density(x, *p),
            lambda x, *p: far_above(x, *p) + math.log(2),
        ),
    )


def _exponentiated(name: str, parameters: list[Parameter], of_log: Family) -> Family:
    """The exponential of a draw from a family over all the reals."""
    tails, far_tails = of_log.tails, of_log.far_tails
    assert tails and far_tails

    def at_log(function: Callable[..., Num]) -> Callable[..., Num]:
        return lambda x, *p: function(log(x), *p)

    def raised(function: Callable[..., Num]) -> Callable[..., Num]:
        return lambda first, *p: ops.maximum(exp(function(first, *p)), TINY)

    def bulk(*p: Num) -> tuple[Num, Num]:
        centre, spread = Dist(of_log, p).bulk
        return exp(centre), exp(centre) * spread

    return Family(
        name, parameters, Kind.FLOAT, POSITIVE,
        lambda x, *p: of_log.log_density(log(x), *p) - log(x),
        raised(of_log.draw),
        Tails(at_log(tails.below), at_log(tails.above), raised(tails.from_below), raised(tails.from_above)),
        bulk=bulk,
        log_bulk=lambda *p: Dist(of_log, p).bulk,
        far_tails=FarTails(*map(at_log, far_tails)),
    )  # fmt: skip


def _normal_log_density(x: Num, mean: Num, sd: Num) -> Num:
    z = (x - mean) / sd if isinstance(sd, Varying) or sd < TINY else (x - mean) * (1 / sd)
    return -0.5 * (z * z) - log(sd) - HALF_LOG_TAU


def _laplace_quantile(u: Num) -> Num:
    return where(u < 0.5, log(2 * u), -log(2 - 2 * u))


far_student_t = Rare(  # log(1 + z^2 / nu), where the square overflows
    "ppc/far-student-t", lambda z, nu: z * z / nu > 1e300, lambda z, nu: 2 * log(abs(z)) - log(nu)
)


def _t_log_density(x: Num, nu: Num, loc: Num, scale: Num) -> Num:
    z = (x - loc) / scale
    constant = log_rising(0.5 * nu, 0.5) - 0.5 * log(math.pi * nu)
    return constant - 0.5 * (nu + 1) * far_student_t(ops.log1p(z * z / nu), z, nu) - log(scale)


def _cauchy_log_density(x: Num, loc: Num, scale: Num) -> Num:
    z = (x - loc) / scale
    return -far_student_t(log(1 + z * z), z, 1.0) - log(scale) - math.log(math.pi)


def _far_t_below(nu: Num, z: Num) -> Num:
    odds = ops.div(nu, z * z)
    return special.far_beta_below(0.5 * nu, 0.5, odds / (1 + odds), 1 / (1 + odds)) - math.log(2)


def t_stretch(noise: Noise, nu: Num) -> Num:
    """The factor that makes a normal draw a t draw."""
    return exp(0.5 * (log(0.5 * nu) - noise.log_gamma(0.5 * nu)))


def _t_draw(noise: Noise, nu: Num, loc: Num, scale: Num) -> Num:
    return loc + scale * noise.normal() * t_stretch(noise, nu)


def _gamma_saddle_point(x: Num, shape: Num, rate: Num) -> Num:
    return special.log_poisson(shape - 1, rate, x) + log(rate)


large_gamma = Rare("ppc/large-gamma", lambda x, shape, rate: shape > LARGE, _gamma_saddle_point)


def _gamma_log_density(x: Num, shape: Num, rate: Num) -> Num:
    density = shape * log(rate) - lgamma(shape) + xlogy(shape - 1, x) - rate * x
    return where((x < math.inf) & (rate < math.inf), large_gamma(density, x, shape, rate), -math.inf)


def _beta_saddle_point(x: Num, a: Num, b: Num) -> Num:
    inside = special.log_binomial(a, b, x, 1 - x) + log(a) + log(b) - log(a + b) - log(x) - log(1 - x)
    near, far = where(x > 0, b, a), where(x > 0, a, b)
    at_end = where(ops.eq(near, 1), log(far), where(near < 1, math.inf, -math.inf))
    return where((x > 0) & (x < 1), inside, at_end)


large_beta = Rare("ppc/large-beta", lambda x, a, b: a + b > LARGE, _beta_saddle_point)


def _beta_log_density(x: Num, a: Num, b: Num) -> Num:
    return large_beta(lgamma(a + b) - lgamma(a) - lgamma(b) + xlogy(a - 1, x) + xlogy(b - 1, 1 - x), x, a, b)


def log_gamma_draw(noise: Noise, shape: Num) -> Num:
    """Also of a shape of zero."""
    if isinstance(shape, Varying):
        return noise.log_gamma(ops.maximum(shape, LEAST_SHAPE))
    return noise.log_gamma(shape) if shape else -math.inf


def _gamma_draw(noise: Noise, shape: Num, rate: Num) -> Num:
    return ops.maximum(exp(log_gamma_draw(noise, shape)) / rate, TINY)


def _beta_draw(noise: Noise, a: Num, b: Num) -> Num:
    lift = ops.maximum(1e-100 / (a + b), 1.0)  # smaller shapes give the same coin, but could be cut off
    return ops.maximum(1 / (1 + exp(log_gamma_draw(noise, lift * b) - log_gamma_draw(noise, lift * a))), TINY)


def beta_check(name: str, a: Num, b: Num) -> None:
    ops.require(a + b > 0, lambda: Error(f"{name} needs one of its shapes to be positive, but both are 0"))


def _at_zero(shape: Num, *_: Num) -> tuple[Num, Num]:
    return ops.eq(shape, 0), 0.0


def _standard_exponential(noise: Noise) -> Num:
    return ops.maximum(-log(1 - noise.uniform()), TINY)


def _t_mean_size(nu: Num) -> Num:
    return _if_positive(nu - 1, 2 * ops.sqrt(nu / math.pi) * exp(log_rising(0.5 * nu, 0.5)))


def _log_normal_moments(mu: Num, sigma: Num) -> list[tuple[Num, Num]]:
    mean = exp(mu + 0.5 * sigma * sigma)
    return [(mean, mean * mean * ops.expm1(sigma * sigma))]


def _logistic_log_density(x: Num, loc: Num, scale: Num) -> Num:
    distance = abs(x - loc) / scale
    return -distance - 2 * ops.log1p(exp(-distance)) - log(scale)


def _logistic_draw(noise: Noise, loc: Num, scale: Num) -> Num:
    return loc + scale * special.logit(ops.maximum(noise.uniform(), _LEAST_UNIFORM))


def _of_hazard(log_hazard: Callable[..., Num]) -> FarTails:
    """The logs of both tails, everywhere, from the log of the cumulative hazard."""

    def below(*args: Num) -> Num:
        power = log_hazard(*args)
        hazard = exp(ops.clamp(power, -_NEGLIGIBLE, _NEGLIGIBLE))
        inside = where(hazard > 1, ops.log1p(-exp(-ops.maximum(hazard, 1.0))), log(-ops.expm1(-hazard)))
        return where(power < -_NEGLIGIBLE, power, inside)

    return FarTails(below, lambda *args: -exp(log_hazard(*args)))


def _weibull_hazard(x: Num, shape: Num, scale: Num) -> Num:
    """The cumulative hazard: minus the log of the upper tail."""
    return exp(shape * (log(x) - log(scale)))


def _weibull_at_hazard(hazard: Num, shape: Num, scale: Num) -> Num:
    return ops.maximum(scale * exp(log(hazard) / shape), TINY)


def _weibull_log_density(x: Num, shape: Num, scale: Num) -> Num:
    hazard = _weibull_hazard(x, shape, scale)
    rise = where(ops.eq(shape, 1) & ops.eq(x, 0), 0.0, (shape - 1) * (log(x) - log(scale)))
    return where(hazard < math.inf, log(shape) - log(scale) + rise - hazard, -math.inf)


def _weibull_moments(shape: Num, scale: Num) -> list[tuple[Num, Num]]:
    first, second = lgamma(1 + 1 / shape), lgamma(1 + 2 / shape)
    mean = scale * exp(first)
    return [(mean, mean * mean * ops.expm1(second - 2 * first))]


def _if_positive(bottom: Num, top: Num) -> Num:
    """A moment that is this ratio, where it is finite."""
    return where(bottom > 0, ops.div(top, bottom), math.inf)


_SD = Parameter("sd", "standard deviation", POSITIVE)
_LOCATION, _SCALE = Parameter("loc", "location", REAL), Parameter("scale", "scale", POSITIVE)
_NU, _RATE = Parameter("nu", "number of degrees of freedom", SHAPE), Parameter("rate", "rate", POSITIVE)


normal = Family(
    "normal", [Parameter("mean", "mean", REAL), _SD], Kind.FLOAT, REAL,
    _normal_log_density,
    lambda noise, mean, sd: mean + sd * noise.normal(),
    _symmetric(special.normal_below, special.normal_quantile),
    moments=lambda mean, sd: [(mean, sd * sd)],
    bulk=lambda mean, sd: (mean, sd),
    far_tails=_far_symmetric(special.far_normal_below),
)  # fmt: skip
laplace = Family(
    "laplace", [_LOCATION, _SCALE], Kind.FLOAT, REAL,
    lambda x, loc, scale: -abs(x - loc) / scale - log(2 * scale),
    lambda noise, loc, scale: loc + scale * where(noise.uniform() < 0.5, -1.0, 1.0) * _standard_exponential(noise),
    _symmetric(lambda z: 0.5 * exp(z), _laplace_quantile),
    moments=lambda loc, scale: [(loc, 2 * scale * scale)],
    far_tails=_far_symmetric(lambda z: z - math.log(2)),
)  # fmt: skip
logistic = Family(
    "logistic", [_LOCATION, _SCALE], Kind.FLOAT, REAL,
    _logistic_log_density, _logistic_draw, _symmetric(special.inv_logit, special.logit),
    moments=lambda loc, scale: [(loc, scale * scale * (math.pi**2 / 3))],
    far_tails=_far_symmetric(special.log_inv_logit),
    has_exact_far_tails=True,
)  # fmt: skip
cauchy = Family(
    "cauchy", [_LOCATION, _SCALE], Kind.FLOAT, REAL,
    _cauchy_log_density,
    lambda noise, loc, scale: loc + scale * (noise.normal() / abs(noise.normal())),
    _symmetric(lambda z: special.t_below(1.0, z), lambda u: special.t_quantile(1.0, u)),
    moments=lambda loc, scale: [(math.nan, math.inf)],
    bulk=lambda loc, scale: (loc, 3 * scale),
    has_heavy_tails=True,
    far_tails=_far_symmetric(lambda z: -log(-z) - math.log(math.pi)),
)  # fmt: skip
student_t_loc_scale = Family(
    "student-t-loc-scale", [_NU, _LOCATION, _SCALE], Kind.FLOAT, REAL,
    _t_log_density, _t_draw, _symmetric(special.t_below, special.t_quantile),
    moments=lambda nu, loc, scale: [(where(nu > 1, loc, math.nan), _if_positive(nu - 2, scale * scale * nu))],
    bulk=lambda nu, loc, scale: (loc, 1.5 * scale),
    has_heavy_tails=True,
    far_tails=_far_symmetric(_far_t_below),
)  # fmt: skip
gamma = with_point(Family(
    "gamma", [Parameter("shape", "shape", SHAPE_OR_ZERO), _RATE], Kind.FLOAT, NON_NEGATIVE,
    _gamma_log_density,
    _gamma_draw,
    Tails(
        lambda x, shape, rate: special.gamma_below(shape, rate * x),
        lambda x, shape, rate: special.gamma_above(shape, rate * x),
        lambda u, shape, rate: special.gamma_from_below(shape, u) / rate,
        lambda u, shape, rate: special.gamma_from_above(shape, u) / rate,
    ),
    moments=lambda shape, rate: [(shape / rate, shape / rate / rate)],
    far_tails=FarTails(
        lambda x, shape, rate: special.far_gamma_below(shape, rate * x),
        lambda x, shape, rate: special.far_gamma_above(shape, rate * x),
    ),
), _at_zero)  # fmt: skip
beta = with_point(Family(
    "beta", [Parameter("alpha", "first shape", SHAPE_OR_ZERO), Parameter("beta", "second shape", SHAPE_OR_ZERO)],
    Kind.FLOAT, PROBABILITY,
    _beta_log_density,
    _beta_draw,
    Tails(
        lambda x, a, b: special.beta_below(a, b, x),
        lambda x, a, b: special.beta_above(a, b, x),
        lambda u, a, b: special.beta_from_below(a, b, u),
        lambda u, a, b: special.beta_from_above(a, b, u),
    ),
    partial(beta_check, "beta"),
    lambda a, b: [(a / (a + b), (a / (a + b)) * (b / (a + b)) / (a + b + 1))],
    far_tails=FarTails(
        lambda x, a, b: special.far_beta_below(a, b, x, 1 - x),
        lambda x, a, b: special.far_beta_below(b, a, 1 - x, x),
    ),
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
    lambda noise, shape, scale: ops.div(1.0, _gamma_draw(noise, shape, scale)),
    Tails(
        lambda x, shape, scale: special.gamma_above(shape, ops.div(scale, x)),
        lambda x, shape, scale: special.gamma_below(shape, ops.div(scale, x)),
        lambda u, shape, scale: ops.div(scale, special.gamma_from_above(shape, u)),
        lambda u, shape, scale: ops.div(scale, special.gamma_from_below(shape, u)),
    ),
    moments=lambda shape, scale: [(mean := _if_positive(shape - 1, scale), _if_positive(shape - 2, mean * mean))],
    bulk=lambda shape, scale: (scale / shape, scale / (shape * ops.sqrt(shape))),
    far_tails=FarTails(
        lambda x, shape, scale: special.far_gamma_above(shape, ops.div(scale, x)),
        lambda x, shape, scale: special.far_gamma_below(shape, ops.div(scale, x)),
    ),
)  # fmt: skip
weibull = Family(
    "weibull", [Parameter("shape", "shape", SHAPE), _SCALE], Kind.FLOAT, NON_NEGATIVE,
    _weibull_log_density,
    lambda noise, *p: _weibull_at_hazard(_standard_exponential(noise), *p),
    Tails(
        lambda x, *p: -ops.expm1(-_weibull_hazard(x, *p)),
        lambda x, *p: exp(-_weibull_hazard(x, *p)),
        lambda u, *p: _weibull_at_hazard(-ops.log1p(-u), *p),
        lambda u, *p: _weibull_at_hazard(-log(u), *p),
    ),
    moments=_weibull_moments,
    bulk=lambda shape, scale: (scale, scale / shape),
    log_bulk=lambda shape, scale: (log(scale) - 0.58 / shape, 1.8 / shape),  # a Gumbel's mean, and 1.4 times its sd
    far_tails=_of_hazard(lambda x, shape, scale: shape * (log(x) - log(scale))),
    has_exact_far_tails=True,
)  # fmt: skip

student_t = _special_case("student-t", [_NU], student_t_loc_scale, lambda nu: (nu, 0.0, 1.0))
chi_squared = replace(
    _special_case("chi-squared", [_NU._replace(domain=SHAPE_OR_ZERO)], gamma, lambda nu: (0.5 * nu, 0.5)),
    point=_at_zero,
)
exponential = replace(
    _special_case("exponential", [_RATE], gamma, lambda rate: (1, rate)),
    draw=lambda noise, rate: _standard_exponential(noise) / rate,
    far_tails=_of_hazard(lambda x, rate: log(x) + log(rate)),
    has_exact_far_tails=True,
)
half_normal = _folded("half-normal", [_SD], normal, lambda: math.sqrt(2 / math.pi))
half_cauchy = _folded("half-cauchy", [_SCALE], cauchy, lambda: math.inf)
half_student_t = _folded("half-student-t", [_NU, _SCALE], student_t_loc_scale, _t_mean_size)
log_normal = replace(
    _exponentiated("log-normal", [Parameter("mu", "location", REAL), _SCALE._replace(key="sigma")], normal),
    moments=_log_normal_moments,
)
