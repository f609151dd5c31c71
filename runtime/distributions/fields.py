"""What `(:key dist)` reads. In Anglican a distribution is a record of its parameters, and of values made from them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from ppc.grammar.errors import Error
from ppc.grammar.values import Keyword, Map, Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import floating, listed
from ppc.runtime.distributions.continuous import (
    chi_squared,
    gamma,
    normal,
    student_t,
    student_t_loc_scale,
    uniform_continuous,
)
from ppc.runtime.distributions.discrete import bernoulli, categorical, dirac, discrete, flip
from ppc.runtime.distributions.family import Dist, Family
from ppc.runtime.distributions.multivariate import dirichlet, multivariate_t, mvn, padded, wishart
from ppc.runtime.distributions.processes import categorical_crp, categorical_dp

Field = Callable[[Dist], Value] | None  # None if ppc cannot give it


def _matrix(rows: linear.Matrix) -> Value:
    return vector(vector(map(floating, row)) for row in rows)


def _size(dist: Dist) -> int:
    return len(dist.params[-1].rows)


def _cholesky(dist: Dist) -> Value:
    return _matrix(padded(dist.params[-1].lower))


def _inverse(dist: Dist) -> Value:
    ops.require(dist.params[-1].is_definite, lambda: Error(f"the matrix of {dist.description} has no inverse"))
    return _matrix(linear.solve(dist.params[-1].rows, linear.identity(_size(dist)))[0])


def _total_weight(dist: Dist) -> Value:
    return floating(sum(dist.params[0]))


def _with_new_table(dist: Dist) -> Dist:
    new = vector([Keyword("anglican.runtime/new"), dist.args[-1]])
    return categorical(vector([*listed(dist.args[0]), new]))


_DERIVED: Mapping[Family, Mapping[str, Field]] = MappingProxyType({
    flip: {"dist": lambda _: uniform_continuous(0.0, 1.0)},
    bernoulli: {"dist": lambda _: uniform_continuous(0.0, 1.0)},
    discrete: {"total-weight": _total_weight, "dist": lambda dist: uniform_continuous(0.0, _total_weight(dist))},
    categorical: {
        "values": lambda dist: vector(dist.params[0][0]),
        "index": lambda dist: Map((value, at) for at, value in enumerate(dist.params[0][0])),
        "dist": lambda dist: discrete(vector(dist.params[0][1])),
    },
    categorical_crp: {"dist": _with_new_table},
    categorical_dp: {"dist": _with_new_table, "base": lambda dist: dist.args[1]},
    chi_squared: {"gamma-dist": lambda dist: gamma(0.5 * dist.params[0], 0.5)},
    student_t_loc_scale: {"dist": lambda dist: student_t(dist.args[0])},
    dirichlet: {"Z": None},
    mvn: {
        "k": _size,
        "Lcov": _cholesky,
        "unit-normal": lambda _: normal(0, 1),
        **dict.fromkeys(["Z", "iLcov", "transform-sample"]),
    },
    multivariate_t: {
        "dim": _size,
        "mean": lambda dist: dist.args[1],
        "mvn-dist": lambda dist: mvn(vector([0.0] * _size(dist)), dist.args[-1]),
        "chi-sq-dist": lambda dist: chi_squared(dist.args[0]),
        "inv-sigma": _inverse,
    },
    wishart: {
        "p": _size,
        "L": _cholesky,
        "unit-normal": lambda _: normal(0, 1),
        "chi-squared-dists": lambda dist: vector(chi_squared(dist.params[0] - at) for at in range(_size(dist))),
        "inv-V": _inverse,
        **dict.fromkeys(["Z", "transform-sample"]),
    },
    # It may stand for a distribution whose shape was zero.
    dirac: dict.fromkeys(["shape", "rate", "alpha", "beta", "nu", "gamma-dist"]),
})  # fmt: skip


def field(dist: Dist, key: str) -> Value:
    """None if there is no such field."""
    for parameter, arg in zip(dist.family.parameters, dist.args, strict=True):
        if parameter.key == key:
            return arg
    derived = _DERIVED.get(dist.family, {})
    if key not in derived:
        return None
    make = derived[key]
    if make is None:
        raise Error(f"ppc cannot give the field :{key} of {dist.description}")
    return make(dist)
