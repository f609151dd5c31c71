"""What distributions.clj needs: the tails and the kind of a built-in distribution, and checks of arguments."""

from collections.abc import Callable

from ppc.grammar.errors import Error
from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.coercion import decided, floating, real, reject
from ppc.runtime.distributions import Dist, distribution
from ppc.runtime.distributions.cumulative import log_tail, tail
from ppc.runtime.distributions.multivariate import entries, lkj_log_density
from ppc.runtime.distributions.truncation import is_of_numbers
from ppc.runtime.library.declare import Function, primitives
from ppc.runtime.ops import Kind, Num
from ppc.runtime.values import Primitive


def _of_numbers(value: Value) -> Dist:
    if not isinstance(decided(value), Dist) or not is_of_numbers(value):
        reject(value, "a built-in distribution of numbers")
    return distribution(value)


def _on_values(function: Callable[..., Num], *, is_upper: bool) -> Function:
    def run(dist: Value, value: Value) -> Num:
        x = floating(value)
        ops.require(ops.eq(x, x), lambda: Error("the value is NaN, so it has no tails").numerical())
        return floating(function(_of_numbers(dist), x, is_upper=is_upper))

    return run


cdf = Primitive("ppc/cdf", True, _on_values(tail, is_upper=False), is_smooth=True)
log_cdf = Primitive("ppc/log-cdf", True, _on_values(log_tail, is_upper=False), is_smooth=True)
log_ccdf = Primitive("ppc/log-ccdf", True, _on_values(log_tail, is_upper=True), is_smooth=True)

TABLE = primitives({
    "ppc/continuous?": lambda dist: distribution(dist).kind is Kind.FLOAT,
    "ppc/check-numeric": _of_numbers,
    "ppc/entries-of": lambda value, size: vector(entries(value, int(size))),
    "ppc/lkj-density": lambda matrix, size, eta: lkj_log_density(matrix, int(size), real(eta)),
})  # fmt: skip
