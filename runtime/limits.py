"""The hard limits of one run: on the counted work of all its stages, and on the memory that it adds."""

import math

from ppc.runtime.evaluator import OverBudget, too_much_work

GB = 2**30
_FIRST_LOOK, _WORK_BETWEEN_LOOKS = 3e8, 2e7  # at memory; a run that ends before the first is spared loading psutil


class Limits:
    """Work is in nominal nanoseconds. Whatever does some reports it here, from any thread."""

    def __init__(self, max_work: float = math.inf, max_memory: float = math.inf) -> None:
        self.max_work, self.max_memory = max_work, max_memory
        self.work = 0.0
        self._first_size: int | None = None
        self._added_memory = 0
        self._next_look = _FIRST_LOOK if max_memory < math.inf else math.inf

    @property
    def work_left(self) -> float:
        return self.max_work - self.work

    @property
    def are_passed(self) -> bool:
        return self.work > self.max_work or self._added_memory > self.max_memory

    def count(self, work: float) -> None:
        self.work += work
        if self.work >= self._next_look and not self.are_passed:
            self._look()

    def charge(self, work: float) -> None:
        self.count(work)
        self.check()

    def check(self) -> None:
        """Once this has raised `OverBudget` it always does, so no stage can go on past a limit."""
        if self._added_memory > self.max_memory:
            limit = f"{self.max_memory / GB:g} GB"
            raise OverBudget(f"the run has taken more than {limit} of memory here; a larger --effort allows more")
        if self.work > self.max_work:
            raise too_much_work()

    def _look(self) -> None:
        import psutil

        size = psutil.Process().memory_info().rss
        self._first_size = self._first_size or size
        self._added_memory, self._next_look = size - self._first_size, self.work + _WORK_BETWEEN_LOOKS
