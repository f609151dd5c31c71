"""The mathematics that families share: densities whose plain terms would cancel, and tails that would underflow."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from ppc.runtime import ops
from ppc.runtime.domains import NON_NEGATIVE
from ppc.runtime.ops import Num, Special, Varying, div, lgamma, log, where, xlogy
from ppc.runtime.rare import Rare, Search

HALF_LOG_TAU = 0.5 * math.log(math.tau)
# A plain log density has terms near n log n, for a count or a shape n. Up to here they cancel to within 1e-9.
LARGE = 1e5
_STIRLING_FROM = 1e4
# So many terms of a continued fraction give 13 digits, from so many standard deviations out.
_FRACTION_TERMS, _FRACTION_FROM = 20, 4.0


def logit(chance: Num) -> Num:
    return log(chance) - ops.log1p(-chance)


def inv_logit(odds: Num) -> Num:
    small = ops.exp(-abs(odds))
    return where(odds < 0, small, 1.0) / (1 + small)


def log_inv_logit(odds: Num) -> Num:
    return where(odds < 0, odds, 0.0) - ops.log1p(ops.exp(-abs(odds)))


def greatest_log(logs: Sequence[Num]) -> Num:
    """What to take from each so that none overflows."""
    top = reduce(ops.maximum, logs, -math.inf)
    return where(abs(top) < math.inf, top, 0.0)


def log_total(logs: Sequence[Num]) -> Num:
    top = greatest_log(logs)
    return top + log(sum([ops.exp(each - top) for each in logs], 0.0))


def log_rising(start: Num, steps: Num) -> Num:
    """lgamma(start + steps) - lgamma(start), without losing the digits of a large start."""
    if not isinstance(steps, Varying) and steps in (0, 1):
        return log(start) if steps else 0.0
    end = start + steps
    is_small = start < _STIRLING_FROM
    if is_small is True:
        return lgamma(end) - lgamma(start)
    stirling = (start - 0.5) * ops.log1p(steps / start) + steps * (log(end) - 1) - steps / (12 * start * end)
    return where(is_small, lgamma(end) - lgamma(start), stirling)


# The saddle-point expansion of Loader (2000), "Fast and accurate computation of binomial probabilities".
# Counts need not be whole, so it also gives the gamma, beta and Dirichlet densities.


def log_poisson_peak(count: Num) -> Num:
    """The log probability of a count, under the Poisson distribution with that mean."""
    inverse = div(1.0, count)
    stirling = -0.5 * log(count) - HALF_LOG_TAU - inverse * (1 / 12 - inverse * inverse / 360)
    return where(count < 200, xlogy(count, count) - count - lgamma(count + 1), stirling)


def _deviance(count: Num, excess: Num, log_mean: Num) -> Num:
    """count log(count / mean) - excess, where the excess is count - mean."""
    ratio = div(0.5 * excess, count - 0.5 * excess)
    series: Num = 0.0
    for power in range(17, 1, -2):
        series = (series + 1 / power) * (ratio * ratio)
    direct = where(count > 0, count * (log(count) - log_mean), 0.0) - excess
    return where(abs(ratio) < 0.1, ratio * (excess + count * (2 * series)), direct)


def log_poisson(count: Num, rate: Num, exposure: Num = 1.0) -> Num:
    """The log probability of a count whose mean is `rate` times `exposure`. That product may underflow."""
    mean = rate * exposure
    deviance = _deviance(count, count - mean, log(rate) + log(exposure))
    return where(mean < math.inf, log_poisson_peak(count) - deviance, -math.inf)


def log_binomial(hits: Num, misses: Num, chance: Num, rest: Num) -> Num:
    """The log probability of so many hits and misses. `rest` is 1 - `chance`, with its own digits."""
    trials, excess = hits + misses, hits * rest - misses * chance
    peak = log_poisson_peak(hits) + log_poisson_peak(misses) - log_poisson_peak(trials)
    of_hits = _deviance(hits, excess, log(trials) + log(chance))
    return peak - of_hits - _deviance(misses, -excess, log(trials) + log(rest))


# The logs of tails, from a few standard deviations out.


def _continued_fraction(top: Callable[[int], Num], bottom: Callable[[int], Num]) -> Num:
    """bottom(0) + top(1) / (bottom(1) + top(2) / (bottom(2) + ...))"""
    value = bottom(_FRACTION_TERMS)
    for n in range(_FRACTION_TERMS, 0, -1):
        value = bottom(n - 1) + div(top(n), value)
    return value


def far_gamma_below(shape: Num, x: Num) -> Num:
    fraction = _continued_fraction(lambda n: n * x, lambda n: (shape - x) + n)
    return log_poisson(shape, x) + log(shape) - log(fraction)


def far_gamma_above(shape: Num, x: Num) -> Num:
    """Legendre's continued fraction."""
    fraction = _continued_fraction(lambda n: n * (shape - n), lambda n: (x - shape) + (2 * n + 1))
    return where(x < math.inf, log_poisson(shape, x) + log(shape) - log(fraction), -math.inf)


def far_normal_below(z: Num) -> Num:
    """Laplace's continued fraction."""
    return -0.5 * (z * z) - HALF_LOG_TAU - log(_continued_fraction(float, lambda n: -z))


def far_beta_below(a: Num, b: Num, x: Num, rest: Num) -> Num:
    """The continued fraction of DiDonato and Morris (1992). `rest` is 1 - x."""
    shortfall = a * rest - b * x

    def top(n: int) -> Num:
        span = a + (2 * n - 1)
        return ((a + (n - 1)) / span) * ((a + b + (n - 1)) * x / span) * (n * (b - n) * x)

    def bottom(n: int) -> Num:
        first = n + n * (b - n) * x / (a + (2 * n - 1)) if n else 0.0
        return first + (a + n) / (a + (2 * n + 1)) * (shortfall + 1 + n * (1 + rest))

    front = log_binomial(a, b, x, rest) + log(a) + log(b) - log(a + b)
    return front - log(_continued_fraction(top, bottom))


# The tails themselves, which are SciPy's wherever those are right.

normal_below, normal_quantile = Special("ppc/normal-below", "ndtr"), Special("ndtri", "ndtri")
t_below, t_quantile = Special("stdtr", "stdtr"), Special("stdtrit", "stdtrit")
gammainc, gammaincinv = Special("gammainc", "gammainc"), Special("gammaincinv", "gammaincinv")
gamma_above, gamma_from_above = Special("gammaincc", "gammaincc"), Special("gammainccinv", "gammainccinv")
beta_below, beta_from_below = Special("betainc", "betainc"), Special("betaincinv", "betaincinv")
_betaincc, _betainccinv = Special("betaincc", "betaincc"), Special("betainccinv", "betainccinv")

# SciPy cuts its series short in the lower tail of a large shape: at 1e8 it is a third too small.
_large_gamma_below = Rare(
    "large-gamma-below",
    lambda shape, x: (shape > LARGE) & (x < shape - _FRACTION_FROM * ops.sqrt(shape)),
    lambda shape, x: ops.exp(far_gamma_below(shape, x)),
)
_large_gamma_from_below = Search(
    "large-gamma-from-below",
    lambda shape, level: (shape > LARGE) & (level < 0.5 * math.erfc(_FRACTION_FROM / math.sqrt(2))),
    lambda x, shape, level: gamma_below(shape, x) >= level,
    NON_NEGATIVE,
)
# The mirrored lower tail is ten times as fast as SciPy's upper one, but 1 - x loses the digits of a small x.
_beta_above_small = Rare("beta-above-small", lambda a, b, x: x < 1 / LARGE, _betaincc)
_beta_from_above_small = Rare(
    "beta-from-above-small", lambda a, b, level, x: x < 1 / LARGE, lambda a, b, level, x: _betainccinv(a, b, level)
)


def gamma_below(shape: Num, x: Num) -> Num:
    return _large_gamma_below(gammainc(shape, x), shape, x)


def gamma_from_below(shape: Num, level: Num) -> Num:
    return _large_gamma_from_below(gammaincinv(shape, level), shape, level)


def beta_above(a: Num, b: Num, x: Num) -> Num:
    return _beta_above_small(beta_below(b, a, 1 - x), a, b, x)


def beta_from_above(a: Num, b: Num, level: Num) -> Num:
    x = 1 - beta_from_below(b, a, level)
    return _beta_from_above_small(x, a, b, level, x)
