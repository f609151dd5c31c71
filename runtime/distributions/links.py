"""Distributions whose last parameter is a log or log odds, so that no chance or rate is rounded on the way."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.coercion import decided, is_boolean, is_integer
from ppc.runtime.distributions import discrete, special
from ppc.runtime.distributions.family import Dist, Family, FarTails, Parameter, Tails, with_point
from ppc.runtime.distributions.special import LARGE, inv_logit, log_inv_logit
from ppc.runtime.domains import REAL
from ppc.runtime.ops import Num, exp, lgamma, log, where
from ppc.runtime.rare import Rare

_LARGEST_POWER = 700.0  # of e, whose inverse is a full float too
_FAR_SCORE = 30.0  # from here a normal tail comes close to underflow
_ROUNDING = 1e-12  # by which the log of a sum of chances may pass zero
_LOG_ODDS = Parameter("logit", "log odds", REAL)


def log1m_exp(x: Num) -> Num:
    return log(-ops.expm1(where(x < _ROUNDING, ops.minimum(x, 0.0), x)))


def log_inv_logit_diff(upper: Num, lower: Num) -> Num:
    gap = where(ops.eq(upper, lower), 0.0, lower - upper)
    return log_inv_logit(upper) + log_inv_logit(-lower) + log1m_exp(gap)


far_normal_odds = Rare("ppc/far-normal-odds", lambda z: z > _FAR_SCORE, lambda z: -special.far_normal_below(-z))


def normal_log_odds(z: Num) -> Num:
    """That a standard normal draw is below `z`."""
    tail = special.normal_below(-ops.minimum(abs(z), _FAR_SCORE + 1))
    size = far_normal_odds(log((1 - tail) / tail), abs(z))
    return where(z < 0, -size, size)


def _log_chance_of(hits: Num, misses: Num, odds: Num) -> Num:
    """Of so many hits and misses, in a given order. A kernel multiplies what is under a log, but not under a log1p."""
    against = where(odds < 0, hits, misses)
    return where(against > 0, -(against * abs(odds)), 0.0) - (hits + misses) * log(1 + exp(-abs(odds)))


def _flip_log_density(x: Value, odds: Num) -> Num:
    if not is_boolean(decided(x)):
        return -math.inf
    against = where(odds < 0, where(x, odds, 0.0), where(x, 0.0, -odds))
    return against - log(1 + exp(-abs(odds)))


def _bernoulli_log_density(x: Value, odds: Num) -> Num:
    if not is_integer(decided(x)):
        return -math.inf
    return where((x >= 0) & (x <= 1), _flip_log_density(x > 0, odds), -math.inf)


def _saddle_point(hits: Num, misses: Num, odds: Num) -> Num:
    return special.log_binomial(hits, misses, inv_logit(odds), inv_logit(-odds))


large_binomial = Rare(
    "ppc/large-binomial-logit",
    lambda hits, misses, odds: (hits + misses > LARGE) & (abs(odds) < _LARGEST_POWER),
    _saddle_point,
)
large_negative_binomial = Rare(
    "ppc/large-negative-binomial-logit",
    large_binomial.applies,
    lambda hits, misses, odds: _saddle_point(hits, misses, odds) + log(hits) - log(hits + misses),
)
large_poisson = Rare(
    "ppc/large-poisson-log",
    lambda x, log_rate: (x > LARGE) & (abs(log_rate) < _LARGEST_POWER),
    lambda x, log_rate: special.log_poisson(x, exp(log_rate)),
)


def _binomial_log_density(x: Num, trials: Num, odds: Num) -> Num:
    misses = abs(trials - x)
    ways = lgamma(trials + 1) - lgamma(x + 1) - lgamma(misses + 1)
    return where(x <= trials, large_binomial(ways + _log_chance_of(x, misses, odds), x, misses, odds), -math.inf)


def _failures_log_density(x: Num, successes: Num, odds: Num) -> Num:
    ways = lgamma(x + successes) - lgamma(successes) - lgamma(x + 1)
    return large_negative_binomial(ways + _log_chance_of(successes, x, odds), successes, x, odds)


def _poisson_log_density(x: Num, log_rate: Num) -> Num:
    usual = where(x > 0, x * log_rate, 0.0) - exp(log_rate) - lgamma(x + 1)
    return where(log_rate < math.inf, large_poisson(usual, x, log_rate), -math.inf)


def _linked(
    plain: Family, link: str, last: Parameter, inverse: Callable[[Num], Num], log_density: Callable[..., Num]
) -> Family:
    """All but its density comes from the plain family."""

    def through(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function(*args[:-1], inverse(args[-1]))

    return replace(
        plain,
        name=f"{plain.name}-{link}",
        parameters=[*plain.parameters[:-1], last],
        log_density=log_density,
        draw=through(plain.draw),
        tails=plain.tails and Tails(*map(through, plain.tails)),
        far_tails=plain.far_tails and FarTails(*map(through, plain.far_tails)),
        moments=plain.moments and through(plain.moments),
        unlinked=through(lambda *params: Dist(plain, params)),
    )


flip_logit = _linked(discrete.flip, "logit", _LOG_ODDS, inv_logit, _flip_log_density)
bernoulli_logit = _linked(discrete.bernoulli, "logit", _LOG_ODDS, inv_logit, _bernoulli_log_density)
binomial_logit = _linked(discrete.binomial, "logit", _LOG_ODDS, inv_logit, _binomial_log_density)
negative_binomial_logit = with_point(
    _linked(discrete.negative_binomial, "logit", _LOG_ODDS, inv_logit, _failures_log_density),
    lambda successes, _: (ops.eq(successes, 0), 0),
)
poisson_log = _linked(discrete.poisson, "log", Parameter("log-rate", "log rate", REAL), exp, _poisson_log_density)
