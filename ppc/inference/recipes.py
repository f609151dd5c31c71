"""How another process comes by a plan's engines: it plans again from the source, and compiles for its own processor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ppc.inference.planner import Plan, Planner
from ppc.inference.runner import Candidates
from ppc.runtime.jobs import Lost


@dataclass(frozen=True)
class Recipe:
    """The plan delays all that it can, or else the `groups` with these numbers."""

    planner: Callable[[], Planner]
    solves_first: bool
    stage: str
    groups: tuple[int, ...] | None
    choice: str
    log_evidence: float

    def __call__(self) -> Candidates:
        planner = self.planner()
        _ = planner.optimiser.exact if self.solves_first else None
        delayed = [site for at in self.groups or () for site in planner.groups(self.stage)[at]]
        sites = None if self.groups is None else frozenset(delayed)
        engines = planner._plan(self.stage, sites).engines
        if not math.isclose(engines.query.log_evidence, self.log_evidence, rel_tol=1e-9, abs_tol=1e-6):
            raise Lost("a worker compiled this query differently; install the same packages on all, or use --opt none")
        return partial(engines.candidates, self.choice)


def recipe_of(planner: Planner, plan: Plan, choice: str) -> Recipe | None:
    if planner.recipe is None:
        return None
    stage, sites = next(key for key, each in planner._plans.items() if each is plan)
    groups = enumerate(planner.groups(stage) if sites else [])
    numbers = None if sites is None else tuple(at for at, group in groups if group.issubset(sites))
    # Seeking an exact answer moves the specialiser on, which may change the order of what it leaves.
    solves_first = next((name for name in vars(planner.optimiser) if name in ("exact", "optimised")), "") == "exact"
    return Recipe(planner.recipe, solves_first, stage, numbers, choice, plan.engines.query.log_evidence)
