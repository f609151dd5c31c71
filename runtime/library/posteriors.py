"""What textbook.clj needs to know of a distribution: its outcomes, or a value near its mass."""

import math
from functools import reduce

from ppc.grammar.errors import Error
from ppc.grammar.values import Value, identity, vector
from ppc.runtime import ops
from ppc.runtime.coercion import floating, listed, reject
from ppc.runtime.delayed.priors import PRIORS
from ppc.runtime.distributions import Dist, distribution
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.distributions.special import greatest_log, log_total
from ppc.runtime.library.declare import primitives
from ppc.runtime.library.sequences import allowed
from ppc.runtime.ops import Num, Unknown, Varying

_FEW_OUTCOMES = 1_000


def _outcomes(dist: Dist) -> list[Value]:
    if dist.family.options:
        return list(dist.family.options(*dist.params)[0])
    if not dist.family.outcomes:
        reject(dist, "a distribution with finitely many outcomes")
    if finite := as_finite(dist):
        return list(finite.outcomes)
    for param in dist.params:
        if isinstance(param, Varying):
            raise Unknown(param)
    outcomes = dist.family.outcomes(*dist.params)  # more than a factor graph would take
    allowed(len(outcomes))
    return list(outcomes)


def _all_outcomes(dists: Value) -> Value:
    """Without those that are known never to come."""
    found = {}
    for dist in map(distribution, listed(dists)):
        possible = (each for each in _outcomes(dist) if (dist.log_density(each) > -math.inf) is not False)
        found.update({identity(each): each for each in possible})
    return vector(found.values())


def _few_outcomes(dist: Value) -> Value:
    """Each with its log chance. Nil if they are many, or are not known yet."""
    finite = as_finite(distribution(dist))
    if not finite or len(finite.outcomes) > _FEW_OUTCOMES:
        return None
    return vector(vector([finite.value(each), finite.dist.log_density(each)]) for each in finite.outcomes)


def _log_total(values: Value) -> Num:
    return log_total(list(map(floating, listed(values))))


def _relative(values: Value) -> Value:
    """Weights in proportion to these logs. If all are zero, so is the run's weight, and any will do."""
    logs = list(map(floating, listed(values)))
    top, is_possible = greatest_log(logs), reduce(ops.maximum, logs, -math.inf) > -math.inf
    return vector(ops.where(is_possible, ops.exp(each - top), 1.0) for each in logs)


def _typical(value: Value) -> Value:
    dist: Dist = distribution(value)
    if dist.family.options:
        return dist.family.options(*dist.params)[0][0]
    point = PRIORS[dist.family].point if dist.family in PRIORS else None
    if point is None:
        raise Error(f"expected a beta, gamma or dirichlet distribution, but got {dist.description}")
    return point(*dist.params)


TABLE = primitives({
    "ppc/outcomes": _all_outcomes,
    "ppc/few-outcomes": _few_outcomes,
    "ppc/log-total": _log_total,
    "ppc/relative": _relative,
    "ppc/typical": _typical,
})  # fmt: skip
