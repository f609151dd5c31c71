"""Undrawn variables and their distributions, with a history that a branch or a trace can go back through."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, Union

from ppc.grammar import ir
from ppc.grammar.values import Value
from ppc.runtime.distributions import Dist
from ppc.runtime.linear import is_zero
from ppc.runtime.ops import Num


@dataclass(slots=True, eq=False)
class Variable:
    """One with no `site` stands for a sum of others. `distribution` is None in a version from before its time."""

    site: ir.Node | None = None
    name: str | None = None
    distribution: Any = None
    written: tuple[Dist, Dist] | None = None  # its first distribution, and that as the program wrote it
    last_used: int = 0
    is_mixture: bool = False  # of independent variables, which are best drawn in its place
    is_parent: bool = False  # it has been in a mean
    defines_a_pivot: bool = False  # so it cannot be one: along a chain of definitions, errors would grow at each link


class Gaussian(NamedTuple):
    """A normal distribution around `offset` plus `slopes` times the parents. A drawn variable has no variance left."""

    offset: Num
    slopes: Mapping[Variable, Num]
    variance: Num
    is_proper: bool = False  # the variance is surely positive
    precision: Variable | None = None  # a gamma variable that divides the variance
    sd: Num = None  # as the program wrote it, while that holds
    may_lack_noise: bool = False  # its variance may be zero in a particle whose slopes are not
    is_doubtful: bool = False  # it comes from dividing by a slope that may be only rounding error

    @property
    def is_singular(self) -> bool:
        """Whether, in some particle, it may be just a function of its parents."""
        return bool(self.slopes) and (self.may_lack_noise or is_zero(self.variance))

    @property
    def is_known(self) -> bool:
        return not self.slopes and is_zero(self.variance)


class Conjugate(NamedTuple):
    """The distribution of a variable with no undrawn parents. It has a `value` in the particles where it `is_drawn`."""

    dist: Dist
    value: Value
    is_drawn: Num = False

    @property
    def is_known(self) -> bool:
        return self.is_drawn is True


Distribution = Union[Gaussian, Conjugate]  # noqa: UP007


@dataclass(slots=True, eq=False)
class Version:
    """One change to the graph, and through `previous` all the earlier ones."""

    previous: "Version | None" = None
    variable: Variable | None = None
    before: Distribution | None = None
    after: Distribution | None = None
    depth: int = 0


class Graph:
    """Variables point only at their parents, so those that nothing needs are freed."""

    def __init__(self) -> None:
        self.version = Version()
        self.tick = count(1).__next__

    def assign(self, variable: Variable, distribution: Distribution) -> Variable:
        self.version = Version(self.version, variable, variable.distribution, distribution, self.version.depth + 1)
        variable.distribution, variable.last_used = distribution, variable.last_used or self.tick()
        return variable

    def forget(self) -> None:
        """Drop the history, once nothing will go back."""
        self.version = Version()

    def check_out(self, target: Version) -> None:
        fork = common_past([self.version, target])
        for change in changes(fork, self.version):
            change.variable.distribution = change.before  # type: ignore[union-attr]
        for change in reversed(list(changes(fork, target))):
            change.variable.distribution = change.after  # type: ignore[union-attr]
        self.version = target

    def since(self, past: Version) -> tuple[list[Variable], list[Variable]]:
        """The older variables that have changed, and the variables that are new."""
        earliest = {change.variable: change.before for change in changes(past, self.version) if change.variable}
        order = list(earliest)[::-1]
        return [each for each in order if earliest[each]], [each for each in order if not earliest[each]]


def changes(past: Version, version: Version) -> Iterator[Version]:
    """Latest first."""
    while version is not past:
        yield version
        assert version.previous
        version = version.previous


def common_past(versions: Iterable[Version]) -> Version:
    past, *others = versions
    for other in others:
        while past is not other:
            deeper, other = (past, other) if past.depth >= other.depth else (other, past)
            assert deeper.previous
            past = deeper.previous
    return past
