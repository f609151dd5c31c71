"""What the compiler can take for granted about a draw that it leaves as code."""

import math
import sys

from ppc.compiler.tracing.bounds import bounds_of
from ppc.grammar.values import Value
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import TINY, beta, gamma, uniform_continuous
from ppc.runtime.ops import Kind

SMALLEST, LARGEST = math.ulp(0.0), sys.float_info.max  # positive floats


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
    """Bounds that a draw keeps to, with probability 1."""
    family, support = dist.family, dist.family.support
    if support is None:
        return (0, 1) if family.kind is Kind.INT else None
    low, high = max(support.low, -LARGEST), min(support.high, LARGEST)
    if family is uniform_continuous:
        low, high = (bounds_of(dist.params[0]) or (low, high))[0], (bounds_of(dist.params[1]) or (low, high))[1]
    may_be_point = dist.point[0] is not False
    if low == 0 and not support.is_integer and not may_be_point:
        low = TINY if family in (gamma, beta) else SMALLEST  # their samplers stop at TINY, and often get there
    return low, high
