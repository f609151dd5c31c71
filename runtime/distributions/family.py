"""What a distribution is: a `Family` declares it, and a `Dist` is one member."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

from ppc.grammar.errors import Error, counted
from ppc.grammar.text import pr_str
from ppc.grammar.values import Seq, Value
from ppc.runtime import ops
from ppc.runtime.coercion import is_number, real, reject
from ppc.runtime.domains import Domain, Interval
from ppc.runtime.ops import Kind, Num, Varying
from ppc.runtime.values import BadArgument, Composite, describe


class Noise(Protocol):
    """The standard draws from which every sampler is made. An engine provides them."""

    def uniform(self) -> Num:
        """From [0, 1)."""

    def normal(self) -> Num: ...

    def log_gamma(self, shape: Num) -> Num:
        """The log of a gamma draw of rate 1, which stays finite for tiny shapes."""

    def poisson(self, rate: Num) -> Num:
        """Families ask through `poisson_draw` and `binomial_draw`, which keep to the limit on counts."""

    def binomial(self, trials: Num, chance: Num) -> Num: ...


class Parameter(NamedTuple):
    key: str  # as in (:sd dist)
    noun: str
    domain: Domain


class Tails(NamedTuple):
    """P(X <= x) and P(X > x), and their inverses. Each is accurate where it is small."""

    below: Callable[..., Num]
    above: Callable[..., Num]
    from_below: Callable[..., Num]
    from_above: Callable[..., Num]


class FarTails(NamedTuple):
    """The logs of P(X <= x) and P(X > x). Each need be right only where the plain one is close to underflow."""

    below: Callable[..., Num]
    above: Callable[..., Num]


@dataclass(frozen=True, eq=False)
class Family:
    """`log_density(x, *params)` is asked only about the `support`, or about any value if there is none."""

    name: str
    parameters: Sequence[Parameter]
    kind: Kind
    support: Interval | None
    log_density: Callable[..., Num]
    draw: Callable[..., Value]
    tails: Tails | None = None
    check: Callable[..., None] | None = None  # of the parameters together
    moments: Callable[..., Sequence[tuple[Num, Num]]] | None = None  # the mean and variance of each entry
    outcomes: Callable[..., Sequence[int]] | None = None  # if they are finitely many booleans or integers
    options: Callable[..., tuple[list[Value], list[Num]]] | None = None  # or finitely many values, and their weights
    limits: Callable[..., tuple[Num, Num]] | None = None  # if the parameters narrow the support
    bulk: Callable[..., tuple[Num, Num]] | None = None  # a centre and a spread, if the moments would not do
    log_bulk: Callable[..., tuple[Num, Num]] | None = None  # those of the log of a draw, if they are known
    has_heavy_tails: bool = False
    far_tails: FarTails | None = None
    has_exact_far_tails: bool = False  # they are right everywhere
    simpler: Callable[..., "Dist | None"] | None = None  # the same distribution in other terms, to be used instead
    unlinked: Callable[..., "Dist"] | None = None  # the same with a chance or a rate for its log, to be drawn from
    point: Callable[..., tuple[Num, Num]] | None = None  # whether a shape of zero leaves only one value, and which

    def __call__(self, *args: Value) -> "Dist":
        if len(args) != len(self.parameters):
            nouns = ", ".join(parameter.noun for parameter in self.parameters)
            raise Error(f"{self.name} takes {counted(len(self.parameters), 'argument')} ({nouns}), but got {len(args)}")
        dist = Dist(self, args)
        dist.coerced = dist.params
        for position, (parameter, value) in enumerate(zip(self.parameters, dist.params, strict=True)):
            holds = parameter.domain.contains(value)
            if holds is not True:
                ops.require(holds, partial(self.complaint, position), args[position])
        if self.simpler and (simpler := self.simpler(*dist.params)):
            return simpler
        if self.check:
            self.check(*dist.params)
        constants = [1 if isinstance(each, Varying) else each for each in dist.params]
        is_point, point = self.point(*constants) if self.point else (False, 0.0)
        if is_point:
            from ppc.runtime.distributions.discrete import binomial, dirac

            # Each is sure to give the point, and so no rule has to allow for a zero.
            return binomial(int(point), 1) if self.kind is Kind.INT else dirac(float(point))
        return dist

    def complaint(self, position: int, value: Value) -> Error:
        _, noun, domain = self.parameters[position]
        message = f"{self.name} needs {domain.wording.format(noun)}, but got {describe(value)}"
        return BadArgument(self.name, position, message).numerical(_is_at_a_limit(value))


class Dist(Composite):
    def __init__(self, family: Family, args: Sequence[Value]) -> None:
        self.family = family
        self.args = args
        self.coerced: list[Value] | None = None

    @property
    def params(self) -> list[Value]:
        if self.coerced is not None:
            return self.coerced
        coerced = []
        for position, (parameter, arg) in enumerate(zip(self.family.parameters, self.args, strict=True)):
            try:
                coerced.append(parameter.domain.coerce(arg))
            except Error:
                raise self.family.complaint(position, arg) from None
        return coerced

    def log_density(self, value: Value) -> Num:
        support = self.family.support
        if support is None:
            return self.family.log_density(value, *self.params)
        if not is_number(value):
            return -math.inf
        x = real(value)
        ops.require(ops.eq(x, x), lambda: Error("the value is NaN, so it has no density").numerical())
        inside = (support.low == -math.inf and not support.is_integer) or support.contains(x)
        return -math.inf if inside is False else ops.where(inside, self.family.log_density(x, *self.params), -math.inf)

    def draw(self, noise: Noise) -> Value:
        return self.family.draw(noise, *self.params)

    @property
    def innermost(self) -> "Dist":
        """Itself, unless its family wraps another's distribution."""
        inner = self.args[0] if self.family.limits and self.args else None
        return inner.innermost if isinstance(inner, Dist) else self

    @property
    def kind(self) -> Kind:
        """Of its draws."""
        return self.innermost.family.kind

    @property
    def point(self) -> tuple[Num, Num]:
        """Whether a shape of zero leaves only one value, and which."""
        return self.family.point(*self.params) if self.family.point else (False, 0.0)

    @property
    def limits(self) -> tuple[Num, Num]:
        if self.family.limits:
            return self.family.limits(*self.params)
        assert self.family.support
        return self.family.support.low, self.family.support.high

    @property
    def bulk(self) -> tuple[Num, Num]:
        """Roughly where a draw of one number lies, and how far from there."""
        if self.family.bulk:
            return self.family.bulk(*self.params)
        assert self.family.moments
        mean, variance = self.family.moments(*self.params)[0]
        return mean, ops.sqrt(variance)

    def shape(self) -> object:
        return self.family

    def parts(self) -> Sequence[Value]:
        return self.args

    def parts_to_merge(self) -> Sequence[Value]:
        """A parameter means the same as a float, and floats need no `Choice` between kinds of number."""
        return [float(arg) if type(arg) is int and abs(arg) < ops.INT_LIMIT else arg for arg in self.args]

    def with_parts(self, parts: Sequence[Value]) -> "Dist":
        return Dist(self.family, parts)

    @property
    def description(self) -> str:
        return f"a {self.family.name} distribution"

    def __str__(self) -> str:
        return f"({' '.join([self.family.name, *map(pr_str, self.args)])})"


def _is_at_a_limit(value: Value) -> bool:
    """Whether it is, or holds, a float that overflow or underflow leaves."""
    if isinstance(value, Seq):
        return any(map(_is_at_a_limit, value))
    return type(value) is float and not 0 < abs(value) < math.inf


def distribution(value: Value) -> Dist:
    if not isinstance(value, Dist):
        reject(value, "a distribution")
    return value


def with_point(family: Family, point: Callable[..., tuple[Num, Num]]) -> Family:
    """The family with its limit at a shape of zero: one value, which has probability 1."""

    def or_limit(usual: Callable[..., Num], limit: Callable[[Num, Num], Num]) -> Callable[..., Num]:
        def function(x: Num, *params: Num) -> Num:
            is_point, at = point(*params)
            return usual(x, *params) if is_point is False else ops.where(is_point, limit(x, at), usual(x, *params))

        return function

    def draw(noise: Noise, *params: Num) -> Num:
        is_point, at = point(*params)
        return ops.where(is_point, at, family.draw(noise, *params))

    limits = (
        lambda x, at: ops.where(x >= at, 1.0, 0.0),
        lambda x, at: ops.where(x < at, 1.0, 0.0),
        *[lambda _, at: at] * 2,
    )
    return replace(
        family,
        point=point,
        draw=draw,
        log_density=or_limit(family.log_density, lambda x, at: ops.where(ops.eq(x, at), 0.0, -math.inf)),
        tails=family.tails and Tails(*map(or_limit, family.tails, limits)),
    )


def ordered(name: str) -> Callable[[Num, Num], None]:
    def complaint(low: Num, high: Num) -> Error:
        return Error(
            f"{name} needs its lower bound below its upper bound, but got {describe(low)} and {describe(high)}"
        )

    return lambda low, high: ops.require(low < high, complaint, low, high)
