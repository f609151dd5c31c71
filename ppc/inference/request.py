"""What a user asks of a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ppc.runtime.jobs import Pool
from ppc.runtime.limits import GB, Limits

DEFAULT_ESS = 4_000
WORK_BUDGET = 6e10  # for one run, in nominal nanoseconds
_LEAST_SHARE = 0.02  # of it, that a method has even when the rest is gone
WORK_OF_A_TRIAL = WORK_BUDGET / 20  # a run that only guides a choice; it is cached, so --effort does not change it
_HARD_LIMIT = 1.25 * WORK_BUDGET  # on all of a run's work; a method that spends the whole budget must be able to end
_MAX_MEMORY = 4 * GB
Progress = Callable[[str, int, int], None]  # the method, the work done, and its total


@dataclass
class Account:
    """What the methods of one run have `spent` of its `budget`, by which they size their samples.

    Compiling and planning count only toward the `limits`: they are cached, and an answer must not depend on that.
    """

    budget: float = math.inf
    limits: Limits = field(default_factory=Limits)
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
    def _scale(self) -> float:
        return self.effort * max(1, (self.ess or 0) / DEFAULT_ESS)

    @property
    def budget(self) -> float:
        return WORK_BUDGET * self._scale

    def opened(self) -> "Request":
        """With an account of its own, for one run. A small effort makes samples smaller, but refuses nothing more."""
        max_work = math.inf if self.particles else _HARD_LIMIT * max(1, self._scale)
        return replace(self, account=Account(self.budget, Limits(max_work, _MAX_MEMORY * max(1, self.effort))))

    def allowance(self, share: float = 1.0) -> float:
        """The work for a method that may have this share of the budget, if so much is left."""
        left = max(min(self.budget, self.account.budget) - self.account.spent, _LEAST_SHARE * self.budget)
        return min(share * self.budget, left)
