"""Distributions over booleans, integers and given values."""

import math
from itertools import accumulate

from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.coercion import decided, equal, fitting, is_boolean, is_integer, is_number, real, whole
from ppc.runtime.distributions.continuous import SHAPE_OR_ZERO, beta_below, gamma_above, gamma_below, log_gamma_draw
from ppc.runtime.distributions.family import Family, Noise, Parameter, Tails, ordered, with_point
from ppc.runtime.domains import (
    COUNT,
    FINITE,
    INTEGER,
    NON_NEGATIVE,
    POSITIVE_PROBABILITY,
    PROBABILITY,
    WEIGHTED_VALUES,
    WEIGHTS,
)
from ppc.runtime.ops import Kind, Num, Special, Varying, lgamma, log, where, xlogy
from ppc.runtime.values import item

_SCANNED_WEIGHTS = 16  # more than this are searched by halving

_poisson_quantile, _binomial_quantile = Special("pdtrik", "pdtrik"), Special("bdtrik", "bdtrik")


def _coin_log_density(heads: Num, chance: Num) -> Num:
    return log(where(heads, chance, 1 - chance))


def _bernoulli_log_density(x: Value, chance: Num) -> Num:
    if not is_integer(decided(x)):
        return -math.inf
    return where((x >= 0) & (x <= 1), _coin_log_density(x > 0, chance), -math.inf)


def _binomial_log_density(x: Num, trials: Num, chance: Num) -> Num:
    ways = lgamma(trials + 1) - lgamma(x + 1) - lgamma(abs(trials - x) + 1)
    failures = where(x < trials, (trials - x) * ops.log1p(-chance), 0.0)
    return where(x <= trials, ways + xlogy(x, chance) + failures, -math.inf)


def _binomial_above(x: Num, trials: Num, chance: Num) -> Num:
    return where(x < trials, beta_below(x + 1, trials - x, chance), 0.0)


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


def _uniform_draw(noise: Noise, low: Num, high: Num) -> Num:
    offset = ops.to_int(noise.uniform() * (high - low))
    return fitting(whole(low) + ops.clamp(offset, 0, whole(high - low - 1)))


def _failures_log_density(x: Num, successes: Num, chance: Num) -> Num:
    ways = 0.0 if successes == 1 else lgamma(x + successes) - lgamma(successes) - lgamma(x + 1)
    return ways + successes * log(chance) + where(x > 0, x * ops.log1p(-chance), 0.0)


def _failures_moments(successes: Num, chance: Num) -> list[tuple[Num, Num]]:
    return [(successes * (1 - chance) / chance, successes * (1 - chance) / (chance * chance))]


_CHANCE, _SOME_CHANCE = Parameter("p", "probability", PROBABILITY), Parameter("p", "probability", POSITIVE_PROBABILITY)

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
    lambda noise, trials, chance: ops.clamp(noise.binomial(trials, chance), 0, whole(trials)),
    Tails(
        lambda x, trials, chance: where(x < trials, beta_below(trials - x, x + 1, 1 - chance), 1.0),
        _binomial_above,
        lambda u, trials, chance: ops.ceil(_binomial_quantile(u, trials, chance)),
        lambda u, trials, chance: trials - ops.ceil(_binomial_quantile(u, trials, 1 - chance)),
    ),
    outcomes=lambda trials, chance: range(int(trials) + 1),
)  # fmt: skip
poisson = Family(
    "poisson", [Parameter("lambda", "rate", NON_NEGATIVE)], Kind.INT, COUNT,
    lambda x, rate: where(rate < math.inf, xlogy(x, rate) - rate - lgamma(x + 1), -math.inf),
    lambda noise, rate: noise.poisson(rate),
    Tails(
        lambda x, rate: gamma_above(x + 1, rate),
        lambda x, rate: gamma_below(x + 1, rate),
        lambda u, rate: ops.ceil(_poisson_quantile(u, rate)),
        lambda u, rate: ops.ceil(_poisson_quantile(1 - u, rate)),
    ),
    moments=lambda rate: [(rate, rate)],
)  # fmt: skip
geometric = Family(  # failures before the first success
    "geometric", [_SOME_CHANCE], Kind.INT, COUNT,
    lambda x, chance: _failures_log_density(x, 1, chance),
    lambda noise, chance: whole(abs(ops.div(log(1 - noise.uniform()), ops.log1p(-chance)))),
    moments=lambda chance: _failures_moments(1, chance),
)  # fmt: skip
negative_binomial = with_point(Family(  # failures before so many successes
    "negative-binomial", [Parameter("r", "number of successes", SHAPE_OR_ZERO), _SOME_CHANCE], Kind.INT, COUNT,
    _failures_log_density,
    lambda noise, successes, chance: noise.poisson(ops.exp(log_gamma_draw(noise, successes)) * ((1 - chance) / chance)),
    moments=_failures_moments,
), lambda successes, _: (ops.eq(successes, 0), 0))  # fmt: skip
uniform_discrete = Family(
    "uniform-discrete", [Parameter("min", "lower bound", INTEGER), Parameter("max", "upper bound", INTEGER)],
    Kind.INT, INTEGER,
    lambda x, low, high: where((x >= low) & (x < high), -log(high - low), -math.inf),
    _uniform_draw,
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
point_mass = Family(  # what is left of a distribution over reals when a shape is zero
    "ppc/point-mass", [Parameter("at", "value", FINITE)], Kind.ANY, None,
    lambda x, at: where(ops.eq(real(x), at), 0.0, -math.inf) if is_number(x) else -math.inf,
    lambda noise, at: ops.to_float(at),
    options=lambda at: ([ops.to_float(at)], [1.0]),
)  # fmt: skip
