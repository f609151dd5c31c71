"""What a user asks of a run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ppc.runtime.jobs import Pool

DEFAULT_ESS = 4_000
WORK_BUDGET = 6e10  # for one run, in nominal nanoseconds
_LEAST_SHARE = 0.02  # of it, that a method has even when the rest is gone
Progress = Callable[[str, int, int], None]  # the method, the work done, and its total


@dataclass
class Account:
    """The work that all the methods of one run have done so far."""

    spent: float = 0.0


@dataclass(frozen=True)
class Request:
    method: str = "auto"
    engine: str = "auto"
    particles: int | None = None
    ess: float | None = None
    seed: int = 0
    threads: int = 1
    wants_map: bool = False  # the most probable explanation, in place of the posterior
    progress: Progress | None = None
    effort: float = 1.0  # it multiplies the budget of work
    pool: Pool | None = None  # other processes, for work that is long enough
    account: Account = field(default_factory=Account, compare=False)  # a request made from this one shares it

    @property
    def budget(self) -> float:
        return WORK_BUDGET * self.effort * max(1, (self.ess or 0) / DEFAULT_ESS)

    def allowance(self, share: float = 1.0) -> float:
        """The work for a method that may have this share of the budget, if so much is left."""
        left = max(self.budget - self.account.spent, _LEAST_SHARE * self.budget)
        return min(share * self.budget, left)
