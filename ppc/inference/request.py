"""What a user asks of a run."""

from collections.abc import Callable
from dataclasses import dataclass

from ppc.runtime.jobs import Pool

DEFAULT_ESS = 4_000
Progress = Callable[[str, int, int], None]  # the method, the work done, and its total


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
    effort: float = 1.0  # it multiplies each budget of work
    pool: Pool | None = None  # other processes, for work that is long enough
