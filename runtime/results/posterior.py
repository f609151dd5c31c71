"""The answer: estimates with their standard errors, and whether they can be trusted."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

import numpy as np

from ppc.grammar.errors import Error
from ppc.runtime.population import Array
from ppc.runtime.results.draws import Draws, Source
from ppc.runtime.results.outcomes import Name, Path, Place, is_for_checks, names

LEVELS = (0.05, 0.5, 0.95)
DEFAULT_DRAWS, _MAX_ENTRIES = 4_000, 2**27
MIN_ESS = 100
MIN_GROUPS = 10  # that share the evidence; with fewer, the standard errors are themselves noise
SKETCH_POINTS = 2_048


@dataclass(frozen=True)
class Estimate:
    """One value. The mean, sd and quantiles are over the runs in which it is a number."""

    mean: float | None = None
    sd: float | None = None
    mcse: float | None = None
    quantiles: Mapping[float, float] = field(default_factory=dict)
    probabilities: Mapping[str, float] = field(default_factory=dict)
    probabilities_se: Mapping[str, float] = field(default_factory=dict)
    present: float = 1.0
    ess: float = math.inf  # the variance over the squared standard error
    # Equally likely points of the value's own distribution, in order, if they can be had without running anything.
    sketch: Callable[[], Array] | None = field(default=None, repr=False, compare=False)
    rhat: float | None = None  # after Markov chain moves

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "sketch": None}


class LazyEstimates(Mapping[str, Estimate], Generic[Place]):
    """Each is worked out when first asked for, since a long chain has very many."""

    def __init__(self, places: Mapping[str, Place], estimate: Callable[[Place], Estimate]) -> None:
        self._places, self._estimate = places, estimate
        self._known: dict[str, Estimate] = {}

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._known:
            self._known[name] = self._estimate(self._places[name])
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Estimate]]]:
        return dict, (dict(self),)


@dataclass(frozen=True)
class Symptoms:
    """What the diagnostics need to know of a sample, beyond its estimates."""

    weight_tail: float = 0.0  # a Pareto shape, or 0 if many weights are about as large as the largest
    heavy_values: Mapping[str, float] = field(default_factory=dict)  # with the shapes of their tails
    weakest: str | None = None  # the value with the fewest effective samples
    distinct: int | None = None  # how many different floats it takes, if most draws of it are copies
    group_means: tuple[float, float] | None = None  # its lowest and highest, among the groups that count
    missed: float = 0.0  # what a peak that the sample lacks would add to the log evidence
    lacks_rare_outcomes: bool = False  # a run that favours them disagrees
    is_near_a_fault: bool = False  # the program fails at some points among those of the posterior
    wild_sds: Sequence[str] = ()  # values whose variance is infinite, or lies further out than the draws


@dataclass(frozen=True)
class Posterior:
    method: str
    engine: str
    values: Mapping[str, Estimate]
    log_evidence: float
    log_evidence_se: float = 0.0
    particles: int = 0
    ess: float | None = None
    effective_groups: float = math.inf
    work: float = 0.0
    has_resampled: bool = False
    warnings: Sequence[str] = ()
    rejected: int = 0  # proposed or probed points at which the program failed
    rejected_for: str | None = None  # one such fault and its line, if runs from the prior met it
    short_of: float | None = None  # the effective samples aimed for, if it has under half of them
    is_approximate: bool = False  # for a reason other than sampling
    symptoms: Symptoms = field(default_factory=Symptoms)
    source: Source | None = field(default=None, repr=False, compare=False)

    def draws(self, count: int = DEFAULT_DRAWS, seed: int = 0) -> Draws:
        """Joint draws of all values, with equal weights. They are made now, and one seed gives one set."""
        most = _MAX_ENTRIES // max(1, len(self.values))
        check_range("the number of draws", count, 1, most)
        check_range("seed", seed, 0, 2**128)
        if self.source is None:
            raise Error(f"an answer by {self.method} has no draws")
        count = int(count)
        found = self.source(count, np.random.default_rng(int(seed)))
        columns = {
            name: found[name] if name in found else np.ma.MaskedArray(np.zeros(count), True) for name in self.values
        }
        weights = np.full(count, 1 / count)
        draws = Draws(columns, weights, found.ess, found.order) if isinstance(found, Draws) else Draws(columns, weights)
        draws.for_checks = {name: found[name] for name in found if isinstance(name, Name) and is_for_checks(name)}
        return draws

    def __getstate__(self) -> dict[str, object]:
        """A source may hold a whole program, which cannot be pickled."""
        return {**vars(self), "source": None}

    @property
    def exact(self) -> bool:
        return not self.particles and not self.is_approximate

    @property
    def reliable(self) -> bool:
        return not self.warnings

    @property
    def worst_error(self) -> float:
        """The largest standard error: of the log evidence, or of a mean in units of its sd."""
        return max([self.log_evidence_se, *(value.ess**-0.5 for value in self.values.values())])


def named(estimates: Mapping[Path, Estimate]) -> dict[str, Estimate]:
    """The estimates by name, without those that are only ever nil."""
    return {name: estimates[path] for path, name in names_of(estimates).items()}


def names_of(estimates: Mapping[Path, Estimate]) -> dict[Path, str]:
    kept = [path for path, each in estimates.items() if each.mean is not None or set(each.probabilities) - {"nil"}]
    return dict(zip(kept, names(kept), strict=True))


def check_range(option: str, value: float | None, low: int, high: float) -> None:
    if value is not None and not (low <= value <= high and value == int(value)):
        raise Error(f"{option} must be a whole number from {low} to {high:g}, but is {value}")


def not_a_number(name: str) -> Error:
    return Error(f"the value {name} is NaN; look for the root or log of a negative number, or for 0/0").numerical()
