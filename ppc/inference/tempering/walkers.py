"""What tempering needs of a method of moves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ppc.grammar.values import Value
from ppc.runtime.population import Array, Indices, Population


class Outcomes(NamedTuple):
    """The outcomes of some sweeps: all those of the first walker, then all those of the second, and so on."""

    place: Population
    outcome: Value
    sweeps: int


class Walkers(Protocol):
    """A population of runs. They start as draws from a distribution that, times the likelihood, is the program's."""

    engine: str

    @property
    def log_likelihoods(self) -> Array: ...

    @property
    def work(self) -> float:
        """So far, in nominal nanoseconds."""

    @property
    def rejected(self) -> int:
        """Proposals that met a fault."""

    def select(self, ancestors: Indices) -> None:
        """There may be fewer of them than there were walkers."""

    def move(self, power: float) -> None:
        """Sweeps that keep the distribution with this power of the likelihood. They may also tune themselves."""

    def draws(self, sweeps: int) -> Iterator[Outcomes]:
        """Sweeps at the posterior, with no more tuning."""

    def log_evidence(self) -> tuple[float, float]:
        """With its standard error, from the posterior alone. Both are NaN if that cannot be done."""

    def log_missed_mass(self) -> float:
        """Of what a search finds above every particle's density, on the scale of the evidence."""

    def is_near_a_fault(self) -> bool:
        """Whether the program fails at points that lie among those of the posterior."""

    def doubts(self) -> Sequence[str]:
        """Why the draws so far cannot be trusted, with the remedy."""


@runtime_checkable
class Points(Walkers, Protocol):
    """Walkers that lie in one space, with a column for each."""

    @property
    def positions(self) -> Array: ...

    @property
    def sweeps_in_a_move(self) -> int: ...

    def strays(self) -> Array:
        """Which of them may never catch up with the rest."""


class Target(Protocol):
    def walkers(self, size: int, generator: np.random.Generator, threads: int) -> Walkers: ...

    @property
    def work_per_walker(self) -> float:
        """A guess at what the whole way to the posterior costs."""

    @property
    def dimensions(self) -> int | None:
        """If its walkers are `Points`."""

    @property
    def usual_size(self) -> int:
        """Of a population."""


USUAL_SIZE = 1_024
