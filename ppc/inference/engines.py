"""Chooses among the interpreter, a vector kernel and a scalar kernel, by counted work."""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from ppc.compiler.native.particles import trace
from ppc.compiler.tracing.simulation import Trace
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.rare_outcomes import Widened, widened
from ppc.inference.request import WORK_OF_A_TRIAL
from ppc.inference.runner import Runner
from ppc.inference.tempering.schedule import kept_share
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.engine import Engine, Interpreter, Probe
from ppc.runtime.evaluator import WORK_PER_STEP, Context
from ppc.runtime.results.posterior import Posterior
from ppc.runtime.stages import INTERNAL_ERROR, Unsupported, optional_stage

if TYPE_CHECKING:
    from ppc.compiler.scalar.kernel import ScalarKernel
    from ppc.inference.hmc.smooth import Smooth

ENGINES = ("auto", "native", "interpreter")
Made = TypeVar("Made")

# In the nominal nanoseconds of `Probe.work`. The cache is not counted on: it must not change which engine answers.
_WORK_TO_START_LLVM, _WORK_PER_TERM = 7e7, 1.5e5
_SHARE_TO_PROBE, _MAX_LONG_PROBE_STEPS = 0.01, 50_000
_MAX_PROBE_STEPS, _FIRST_FEW = 1_000, 1_024
_BASE_ALGEBRA, _ALGEBRA_PER_DATUM = 100_000, 50  # in coefficients, of about 10 microseconds each
_WORTH_OF_A_KERNEL = 2  # it has threads, and a large population takes more ways than a probe sees


class Engines:
    """The engines of one program. A kernel is compiled once, when first chosen. `plain` are those with no delays."""

    def __init__(
        self, query: ir.Query, context: Context, delays: Delays, plain: "Engines | None" = None, averages: bool = False
    ) -> None:
        self._plain, self._averages = plain, averages
        self.query = query
        self.context = context
        self.interpreter = Interpreter(query.body, context, delays)
        self.why_not_integrated: str | None = None  # once `auto` has tried, which no seed would change
        self._long_probe = cache(self.interpreter.try_probe)
        self._kernels: dict[bool, Engine | str] = {}

    @cached_property
    def traced(self) -> Trace | str:
        """The trace, or why the program cannot be a vector kernel."""
        if self._plain and self._plain._is_ragged and isinstance(self._plain.traced, str):
            return self._plain.traced  # delays would not mend that, and are far slower to trace
        body, delays = self.query.body, self.interpreter.delays
        return _or_reason("tracing", lambda: trace(body, self.context, delays, self._averages))

    @cached_property
    def scalar(self) -> "ScalarKernel | str":
        """The program as a scalar kernel, or why it can be none."""
        from ppc.compiler.scalar.kernel import ScalarKernel

        if not self.may_be_scalar:
            return "it delays draws"
        return _or_reason("the scalar kernel", lambda: ScalarKernel(self.query.body, self.context))

    @property
    def may_be_scalar(self) -> bool:
        return self.interpreter.delays is never

    @cached_property
    def smooth(self) -> "Smooth | str":
        """The program as a smooth density, or why it is none."""
        from ppc.inference.hmc.smooth import Smooth

        return _or_reason(
            "tracing for gradients", lambda: Smooth(self.query.body, self.context, self.interpreter.delays)
        )

    @cached_property
    def _probe(self) -> Probe | None:
        return self.interpreter.try_probe(_MAX_PROBE_STEPS)

    @property
    def is_short(self) -> bool:
        return self._probe is not None

    @cached_property
    def is_affordable(self) -> bool:
        """Delayed draws that are all tied together cost the cube of their number, in every batch."""
        if self.interpreter.delays is never or self.is_short or isinstance(self.traced, Trace):
            return True
        algebra = _BASE_ALGEBRA + _ALGEBRA_PER_DATUM * self.context.data_size
        return self.interpreter.try_probe(math.inf, algebra) is not None

    @cached_property
    def _is_ragged(self) -> bool:
        """Whether its particles go their own ways, as far as a probe shows."""
        return bool(self._probe.parted_steps) if self._probe else self.interpreter.has_parted

    @cached_property
    def first_share(self) -> float | None:
        """About the effective samples for each particle that importance sampling would give, if any has weight."""
        if not self.is_short and not isinstance(self.smooth, str):
            logs = self.smooth.target.first.log_likelihoods
            return kept_share(logs) if logs.max() > -math.inf else None
        found = self.forward_run("auto" if self._is_ragged else "interpreter")
        return (found.ess or 1) / found.particles if found.log_evidence > -math.inf else None

    @cached_property
    def widened(self) -> Widened | None:
        return widened(self.interpreter)

    def forward_run(self, choice: str = "auto") -> Posterior:
        """A fault that this meets is the user's, where one at a proposed point is only a rejection."""
        runner = Runner(partial(self.candidates, choice), 0, 1)
        return runner.run(runner.fitting(_FIRST_FEW, WORK_OF_A_TRIAL), None)

    @property
    def ledger(self) -> Ledger:
        """What delayed sampling does in this program."""
        return self.traced.ledger if not self.is_short and isinstance(self.traced, Trace) else self.interpreter.ledger

    def candidates(self, choice: str, particles: int, resamples: bool) -> Iterator[Engine]:
        work = self._probe.work(particles) * (1 + resamples) if self._probe else math.inf
        saved = {"auto": work - _WORK_TO_START_LLVM, "native": math.inf, "interpreter": 0}[choice]
        if saved > 0 and resamples and self._probe and self._probe.has_died:
            saved = math.inf  # a filter keeps its particles alive, through work that the probe never saw
        if saved > 0 and (isinstance(traced := self.traced, str) or saved > _WORK_PER_TERM * traced.size):
            if isinstance(traced, Trace) and not isinstance(kernel := self._kernel(traced, resamples), str):
                yield kernel
            if not isinstance(self.scalar, str) and (
                choice == "native" or self._suits(self.scalar, particles, resamples)
            ):
                yield self.scalar
        if choice == "native":
            reason = self.scalar if isinstance(self.scalar, str) else "some runs need the interpreter"
            reason = f"{self.traced}, and {reason}" if isinstance(self.traced, str) else reason
            raise Error(f"this program cannot be a native kernel: {reason}; use --engine auto", self.query.span)
        yield self.interpreter

    def _suits(self, kernel: "ScalarKernel", particles: int, resamples: bool) -> bool:
        """Better than the interpreter, which is probed only for a small part of the kernel's work."""
        if resamples and not kernel.keeps_step:
            return False
        work = kernel.work_per_particle * particles
        steps = min(_SHARE_TO_PROBE * work / WORK_PER_STEP, _MAX_LONG_PROBE_STEPS)
        probe = self._probe or (self._long_probe(1 << int(steps).bit_length()) if steps > _MAX_PROBE_STEPS else None)
        return not probe or work < _WORTH_OF_A_KERNEL * probe.work(particles)

    def _kernel(self, traced: Trace, resamples: bool) -> Engine | str:
        from ppc.compiler.native.kernel import Kernel  # LLVM is slow to load

        if resamples not in self._kernels:
            self.context.limits.charge(_WORK_TO_START_LLVM + _WORK_PER_TERM * traced.size)
            self._kernels[resamples] = _or_reason("the vector kernel", lambda: Kernel(traced, resamples, self.context))
        return self._kernels[resamples]


def _or_reason(stage: str, make: Callable[[], Made]) -> Made | str:
    """What the stage makes, or why it cannot."""
    with optional_stage(stage):
        try:
            return make()
        except Unsupported as reason:
            return str(reason)
    return INTERNAL_ERROR
