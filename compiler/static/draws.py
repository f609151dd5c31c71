"""What the compiler can take for granted about a draw that it leaves as code."""

import math

from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Term
from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import TINY, beta, gamma, uniform_continuous
from ppc.runtime.ops import Kind, Num

HUGE = 1e100  # no draw that is not of a tiny shape gets this far from 1, in either direction


def shape_of_draw(dist: Dist) -> Value:
    """For a vector or a matrix: one of the same shape, holding the kind of its entries."""
    match dist.family.name:
        case "dirichlet" | "mvn" | "multivariate-t":
            return [Kind.FLOAT] * len(dist.params[dist.family.name == "multivariate-t"])
        case "multinomial":
            return [Kind.INT] * len(dist.params[1])
        case "wishart":
            return [[Kind.FLOAT] * len(dist.params[1].rows)] * len(dist.params[1].rows)
    return None


def extent(dist: Dist) -> tuple[float, float] | None:
    """Bounds that a draw keeps to, all but surely."""
    support = dist.family.support
    if support is None:
        return (0, 1) if dist.family.kind is Kind.INT else None
    low, high = max(support.low, -HUGE), min(support.high, HUGE)
    if dist.family is uniform_continuous:
        low, high = (bounds_of(dist.params[0]) or (low, high))[0], (bounds_of(dist.params[1]) or (low, high))[1]
    if low == 0 and not support.is_integer:
        low = TINY if dist.family in (gamma, beta) else 1 / HUGE
    return low, high


def holds_but_for_rounding(condition: Num) -> bool:
    """Whether it says that a number is positive, or finite, and only underflow or overflow could make it false."""
    low, high = made_by(ops.lt, condition) or (None, None)
    return (low == 0 and _is_positive(high)) or (high == math.inf and _is_positive(low))


def _is_positive(number: Num, depth: int = 8) -> bool:
    if not (bounds := bounds_of(number)) or bounds[0] < 0 or not depth:
        return False
    is_kept = isinstance(number, Term) and number.op in (ops.mul, ops.div, ops.add, ops.sqrt)
    return (
        bounds[0] > 0
        or bool(made_by(ops.exp, number))
        or (is_kept and all(_is_positive(arg, depth - 1) for arg in number.args))
    )
