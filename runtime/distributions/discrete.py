"""Distributions over booleans, integers and given values."""

import math
from collections.abc import Callable
from itertools import accumulate

from ppc.grammar.errors import Error, Extreme
from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.coercion import decided, equal, is_boolean, is_integer, is_number, real, whole
from ppc.runtime.distributions import special
from ppc.runtime.distributions.continuous import SHAPE_OR_ZERO, beta, beta_check, log_gamma_draw
from ppc.runtime.distributions.family import Family, FarTails, Noise, Parameter, Tails, ordered, with_point
from ppc.runtime.distributions.special import LARGE
from ppc.runtime.domains import (
    ANYTHING,
    COUNT,
    INTEGER,
    NON_NEGATIVE,
    PROBABILITY,
    WEIGHTED_VALUES,
    WEIGHTS,
)
from ppc.runtime.ops import INT_LIMIT, Kind, Num, Varying, lgamma, log, where, xlogy
from ppc.runtime.rare import Rare, Search
from ppc.runtime.values import describe, item

LOPSIDED = 1e-6  # odds against heads, below which 1 - p would lose too many of their digits
_SCANNED_WEIGHTS = 16  # more than this are searched by halving
COUNT_LIMIT = INT_LIMIT // 2  # on a mean, so that any draw around it is exact


def _require_drawable(size: Num) -> None:
    def complaint(size: Num) -> Error:
        return Extreme(f"cannot draw a count near {describe(size)}; the limit is {COUNT_LIMIT:.1e}").numerical()

    ops.require(abs(size) < COUNT_LIMIT, complaint, size)


def drawn_count(number: Num) -> Num:
    _require_drawable(number)
    return ops.to_int(number)


def poisson_draw(noise: Noise, rate: Num) -> Num:
    _require_drawable(rate)
    return noise.poisson(rate)


def binomial_draw(noise: Noise, trials: Num, chance: Num) -> Num:
    _require_drawable(trials)
    return ops.clamp(noise.binomial(trials, chance), 0, whole(trials))


def _count_tails(name: str, below: Callable[..., Num], above: Callable[..., Num]) -> Tails:
    """Their inverses are searches, which are exact."""

    def inverse(side: str, is_reached: Callable[..., Num]) -> Callable[..., Num]:
        search = Search(f"{name}-from-{side}", lambda level, *_: level > 0, is_reached, COUNT)
        return lambda level, *params: search(0.0, level, *params)

    return Tails(
        below,
        above,
        inverse("below", lambda x, level, *params: below(x, *params) >= level),
        inverse("above", lambda x, level, *params: above(x, *params) < level),
    )


def _coin_log_density(heads: Num, chance: Num) -> Num:
    return log(where(heads, chance, 1 - chance))


def _bernoulli_log_density(x: Value, chance: Num) -> Num:
    if not is_integer(decided(x)):
        return -math.inf
    return where((x >= 0) & (x <= 1), _coin_log_density(x > 0, chance), -math.inf)


large_poisson = Rare("ppc/large-poisson", lambda x, rate: x > LARGE, special.log_poisson)


def _poisson_log_density(x: Num, rate: Num) -> Num:
    return where(rate < math.inf, large_poisson(xlogy(x, rate) - rate - lgamma(x + 1), x, rate), -math.inf)


large_binomial = Rare(
    "ppc/large-binomial",
    lambda x, trials, chance: trials > LARGE,
    lambda x, trials, chance: special.log_binomial(x, trials - x, chance, 1 - chance),
)


def _binomial_log_density(x: Num, trials: Num, chance: Num) -> Num:
    ways = lgamma(trials + 1) - lgamma(x + 1) - lgamma(abs(trials - x) + 1)
    failures = where(x < trials, (trials - x) * ops.log1p(-chance), 0.0)
    return where(x <= trials, large_binomial(ways + xlogy(x, chance) + failures, x, trials, chance), -math.inf)


def index_draw(noise: Noise, weights: list[Num]) -> Num:
    totals = list(accumulate(weights))
    threshold, last = noise.uniform() * totals[-1], len(weights) - 1
    if len(weights) <= _SCANNED_WEIGHTS or any(isinstance(weight, Varying) for weight in weights):
        return sum([where(total <= threshold, 1, 0) for total in totals[:-1]])
    index, table = 0, vector(map(float, totals))
    for bit in reversed(range(last.bit_length())):
        index += where(item(table, ops.minimum(index + (2**bit - 1), last)) <= threshold, 2**bit, 0)
    return ops.minimum(index, last)


def _index_log_density(x: Num, weights: list[Num]) -> Num:
    index = ops.to_int(ops.clamp(x, 0, len(weights) - 1))
    weight = item(vector([ops.to_float(each) if type(each) is int else each for each in weights]), index)
    return where(x < len(weights), log(weight / sum(weights)), -math.inf)


def _categorical_log_density(x: Value, table: tuple[list[Value], list[Num]]) -> Num:
    values, weights = table
    matching = [where(equal(value, x), weight, 0.0) for value, weight in zip(values, weights, strict=True)]
    return log(sum(matching) / sum(weights))


def require_drawable_range(low: Num, high: Num) -> None:
    _require_drawable(low)
    _require_drawable(high - 1)


def _uniform_draw(noise: Noise, low: Num, high: Num) -> Num:
    require_drawable_range(low, high)
    offset = ops.to_int(noise.uniform() * (high - low))
    return whole(low) + ops.clamp(offset, 0, whole(high - low - 1))


def _failures_saddle_point(x: Num, successes: Num, chance: Num) -> Num:
    """The last trial is a success."""
    return special.log_binomial(successes, x, chance, 1 - chance) + log(successes) - log(successes + x)


large_negative_binomial = Rare(
    "ppc/large-negative-binomial",
    lambda x, successes, chance: (x > LARGE) | (successes > LARGE),
    _failures_saddle_point,
)


def _failures_log_density(x: Num, successes: Num, chance: Num) -> Num:
    of_failures = where(x > 0, x * ops.log1p(-chance), 0.0)
    if successes == 1:
        return log(chance) + of_failures
    ways = lgamma(x + successes) - lgamma(successes) - lgamma(x + 1)
    return large_negative_binomial(ways + successes * log(chance) + of_failures, x, successes, chance)


def _beta_binomial_saddle_point(hits: Num, misses: Num, a: Num, b: Num) -> Num:
    """Two negative binomial counts with one chance, given their total. Any chance gives the same."""
    size = a + b + hits + misses

    def failures(count: Num, shape: Num) -> Num:
        share = where(count > 0, log(shape) - log(shape + count), 0.0)
        return special.log_binomial(shape, count, (a + b) / size, (hits + misses) / size) + share

    return failures(hits, a) + failures(misses, b) - failures(hits + misses, a + b)


large_beta_binomial = Rare(
    "ppc/large-beta-binomial",
    lambda hits, misses, a, b: a + b + (hits + misses) > LARGE,
    _beta_binomial_saddle_point,
)


def _beta_binomial_log_density(hits: Num, trials: Num, a: Num, b: Num) -> Num:
    def ways(count: Num, shape: Num) -> Num:
        return where(count > 0, lgamma(shape + count) - lgamma(shape) - lgamma(count + 1), 0.0)

    misses = abs(trials - hits)
    usual = ways(hits, a) + ways(misses, b) - ways(trials, a + b)
    return where(hits <= trials, large_beta_binomial(usual, hits, misses, a, b), -math.inf)


def _dirac_log_density(x: Value, at: Value) -> Num:
    """A zero in a column of floats is the same as the integer."""
    is_same = ops.eq(real(x), real(at)) if is_number(x) and is_number(at) else equal(x, at)
    return where(is_same, 0.0, -math.inf)


def _failures_draw(noise: Noise, successes: Num, chance: Num) -> Num:
    return poisson_draw(noise, ops.exp(log_gamma_draw(noise, successes)) * ops.div(1 - chance, chance))


def _geometric_log_above(x: Num, chance: Num) -> Num:
    return (x + 1) * ops.log1p(-chance)


def _failures_moments(successes: Num, chance: Num) -> list[tuple[Num, Num]]:
    mean = ops.div(successes * (1 - chance), chance)
    return [(mean, ops.div(mean, chance))]


# It may be 0 for a count of failures too, as when a link overflows. No count then has any weight.
_CHANCE = Parameter("p", "probability", PROBABILITY)

flip = Family(
    "flip", [_CHANCE], Kind.BOOL, None,
    lambda x, chance: _coin_log_density(x, chance) if is_boolean(decided(x)) else -math.inf,
    lambda noise, chance: noise.uniform() < chance,
    outcomes=lambda chance: [False, True],
)  # fmt: skip
bernoulli = Family(
    "bernoulli", [_CHANCE], Kind.INT, None,
    _bernoulli_log_density,
    lambda noise, chance: where(noise.uniform() < chance, 1, 0),
    outcomes=lambda chance: [0, 1],
)  # fmt: skip
binomial = Family(
    "binomial", [Parameter("n", "number of trials", COUNT), _CHANCE], Kind.INT, COUNT,
    _binomial_log_density,
    binomial_draw,
    _count_tails(
        "binomial",
        lambda x, trials, chance: where(x < trials, special.beta_above(x + 1, trials - x, chance), 1.0),
        lambda x, trials, chance: where(x < trials, special.beta_below(x + 1, trials - x, chance), 0.0),
    ),
    far_tails=FarTails(
        lambda x, n, p: where(x < n, special.far_beta_below(n - x, x + 1, 1 - p, p), 0.0),
        lambda x, n, p: where(x < n, special.far_beta_below(x + 1, n - x, p, 1 - p), -math.inf),
    ),
    outcomes=lambda trials, chance: range(int(trials) + 1),
)  # fmt: skip
beta_binomial = Family(
    "beta-binomial", [binomial.parameters[0], *beta.parameters], Kind.INT, COUNT,
    _beta_binomial_log_density,
    lambda noise, trials, a, b: binomial_draw(noise, trials, beta.draw(noise, a, b)),
    check=lambda trials, a, b: beta_check("beta-binomial", a, b),
    outcomes=lambda trials, a, b: range(int(trials) + 1),
)  # fmt: skip
poisson = Family(
    "poisson", [Parameter("lambda", "rate", NON_NEGATIVE)], Kind.INT, COUNT,
    _poisson_log_density,
    poisson_draw,
    _count_tails(
        "poisson", lambda x, rate: special.gamma_above(x + 1, rate), lambda x, rate: special.gamma_below(x + 1, rate)
    ),
    far_tails=FarTails(
        lambda x, rate: special.far_gamma_above(x + 1, rate), lambda x, rate: special.far_gamma_below(x + 1, rate)
    ),
    moments=lambda rate: [(rate, rate)],
)  # fmt: skip
geometric = Family(  # failures before the first success
    "geometric", [_CHANCE], Kind.INT, COUNT,
    lambda x, chance: _failures_log_density(x, 1, chance),
    lambda noise, chance: drawn_count(abs(ops.div(log(1 - noise.uniform()), ops.log1p(-chance)))),
    _count_tails(
        "geometric",
        lambda x, chance: -ops.expm1(_geometric_log_above(x, chance)),
        lambda x, chance: ops.exp(_geometric_log_above(x, chance)),
    ),
    far_tails=FarTails(lambda x, chance: log(-ops.expm1(_geometric_log_above(x, chance))), _geometric_log_above),
    moments=lambda chance: _failures_moments(1, chance),
)  # fmt: skip
negative_binomial = with_point(Family(  # failures before so many successes
    "negative-binomial", [Parameter("r", "number of successes", SHAPE_OR_ZERO), _CHANCE], Kind.INT, COUNT,
    _failures_log_density,
    _failures_draw,
    _count_tails(
        "negative-binomial",
        lambda x, successes, chance: special.beta_below(successes, x + 1, chance),
        lambda x, successes, chance: special.beta_above(successes, x + 1, chance),
    ),
    far_tails=FarTails(
        lambda x, successes, chance: special.far_beta_below(successes, x + 1, chance, 1 - chance),
        lambda x, successes, chance: special.far_beta_below(x + 1, successes, 1 - chance, chance),
    ),
    moments=_failures_moments,
), lambda successes, _: (ops.eq(successes, 0), 0))  # fmt: skip
uniform_discrete = Family(
    "uniform-discrete", [Parameter("min", "lower bound", INTEGER), Parameter("max", "upper bound", INTEGER)],
    Kind.INT, INTEGER,
    lambda x, low, high: where((x >= low) & (x < high), -log(high - low), -math.inf),
    _uniform_draw,
    Tails(
        lambda x, low, high: ops.clamp((x + 1 - low) / (high - low), 0.0, 1.0),
        lambda x, low, high: ops.clamp((high - 1 - x) / (high - low), 0.0, 1.0),
        lambda u, low, high: low - 1 + ops.ceil(u * (high - low)),
        lambda u, low, high: high - ops.ceil(u * (high - low)),
    ),
    check=ordered("uniform-discrete"),
    outcomes=lambda low, high: range(int(low), int(high)),
)  # fmt: skip
discrete = Family(
    "discrete", [Parameter("weights", "weights", WEIGHTS)], Kind.INT, COUNT, _index_log_density, index_draw,
    outcomes=lambda weights: range(len(weights)),
)  # fmt: skip
categorical = Family(
    "categorical", [Parameter("categories", "weights", WEIGHTED_VALUES)], Kind.ANY, None,
    _categorical_log_density,
    lambda noise, table: item(vector(table[0]), index_draw(noise, table[1])),
    options=lambda table: table,
)  # fmt: skip
dirac = Family(
    "dirac", [Parameter("value", "value", ANYTHING)], Kind.ANY, None, _dirac_log_density, lambda noise, at: at,
    options=lambda at: ([at], [1.0]),
)  # fmt: skip
