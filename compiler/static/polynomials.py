"""Sums of products of powers and exponentials of independent variables, whose expectations have closed forms."""

from collections.abc import Sequence
from typing import Any

import mpmath

from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import beta, gamma, normal, uniform_continuous
from ppc.runtime.stages import Unsupported

Real = Any
# For each variable x that it has, by its number: (number, p, t), which stands for x to the p times exp(t x).
Monomial = tuple[tuple[int, Real, Real], ...]
Polynomial = dict[Monomial, Real]

_DIGITS = 80  # a variance is a small difference of large moments
_MAX_TERMS, _MAX_WORK, _MAX_POWER = 200, 20_000, 32


class _Diverges(Unsupported):
    """The expectation of a monomial is infinite."""


class Algebra:
    def __init__(self) -> None:
        self.exact = mpmath.mp.clone()
        self.exact.dps = _DIGITS
        self.variables: list[Dist] = []  # the normal ones are standard
        self._work = 0
        self._moments: dict[tuple[int, Real, Real], Real] = {}

    def constant(self, value: float) -> Polynomial:
        return {(): self.exact.mpf(value)} if value else {}

    def variable(self, dist: Dist) -> Polynomial:
        self.variables.append(dist)
        return {((len(self.variables) - 1, 1, 0),): self.exact.one}

    def add(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if len(a) + len(b) > _MAX_TERMS:
            raise Unsupported
        total = a | {key: a[key] + size if key in a else size for key, size in b.items()}
        return {key: size for key, size in total.items() if size}

    def multiply(self, a: Polynomial, b: Polynomial, limit: float = _MAX_TERMS) -> Polynomial:
        if len(a) * len(b) > min(limit, _MAX_WORK - self._work):
            raise Unsupported
        self._work += (len(a) - 1) * (len(b) - 1)
        total: Polynomial = {}
        for one, size in a.items():
            for other, factor in b.items():
                key = _product(one, other)
                total[key] = total.get(key, 0) + size * factor
        return total

    def power(self, a: Polynomial, exponent: float) -> Polynomial:
        if exponent in range(1, _MAX_POWER):
            total = a
            for _ in range(int(exponent) - 1):
                total = self.multiply(total, a)
            return total
        if len(a) != 1:
            raise Unsupported
        ((key, size),), real = a.items(), self.exact.mpf(exponent)
        if (size < 0 and exponent % 1) or not all(not p or _is_positive(self.variables[at]) for at, p, _ in key):
            raise Unsupported
        return {tuple((at, p * real, t * real) for at, p, t in key): size**real}

    def exp(self, a: Polynomial) -> Polynomial:
        if any(len(key) > 1 or key[0][1:] != (1, 0) for key in a if key):
            raise Unsupported
        return {tuple(sorted((key[0][0], 0, slope) for key, slope in a.items() if key)): self.exact.exp(a.get((), 0))}

    def moments(self, a: Polynomial) -> tuple[Real, Real]:
        """The mean and the variance."""
        mean = self._expectation(a)
        try:
            return mean, max(self._expectation(self.multiply(a, a, _MAX_WORK)) - mean * mean, self.exact.zero)
        except _Diverges:
            if len(a) > 1 and any(t for key in a for _, _, t in key):  # poles may cancel, as in (exp(x) - 1) / x
                raise
            return mean, self.exact.inf

    def _expectation(self, a: Polynomial) -> Real:
        for factor in {factor for key in a for factor in key} - self._moments.keys():
            self._moments[factor] = self._moment(self.variables[factor[0]], *factor[1:])
        return self.exact.fsum(size * self.exact.fprod(map(self._moments.get, key)) for key, size in a.items())

    def _moment(self, dist: Dist, p: Real, t: Real) -> Real:
        exact, family = self.exact, dist.family
        params: Sequence[Real] = [exact.mpf(each) for each in dist.params]
        a, b = params[0], params[-1]
        if family is normal:  # the exponential shifts the mean to t
            before, moment = 0, exact.exp(t * t / 2)
            for order in range(int(p)):
                before, moment = moment, t * moment + order * before
            return moment
        if family is gamma and a + p > 0 and t < b:
            return exact.rf(a, p) * (b / (b - t)) ** a / (b - t) ** p
        if family is beta and a + p > 0 and abs(t) < 1e3:
            return exact.rf(a, p) / exact.rf(a + b, p) * exact.hyp1f1(a + p, a + b + p, t)
        if (family is gamma and (a + p <= 0 or t >= b)) or (family is beta and a + p <= 0):
            raise _Diverges
        if family is uniform_continuous and not t and (a > 0 or p > -1):
            return (exact.log(b / a) if p == -1 else (b ** (p + 1) - a ** (p + 1)) / (p + 1)) / (b - a)
        if family is uniform_continuous and t and not p:
            return (exact.exp(t * b) - exact.exp(t * a)) / (t * (b - a))
        if family.moments and not t and p in (1, 2):
            mean, variance = map(exact.mpf, family.moments(*dist.params)[0])
            if exact.isfinite(variance):
                return mean if p == 1 else mean * mean + variance
        raise Unsupported


def _product(one: Monomial, other: Monomial) -> Monomial:
    factors = {at: (p, t) for at, p, t in one}
    for at, p, t in other:
        factors[at] = (p + factors[at][0], t + factors[at][1]) if at in factors else (p, t)
    return tuple(sorted((at, p, t) for at, (p, t) in factors.items() if p or t))


def _is_positive(dist: Dist) -> bool:
    return dist.family in (gamma, beta) or (dist.family is uniform_continuous and dist.params[0] >= 0)
