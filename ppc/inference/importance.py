"""Importance sampling, or SMC where that does better, in runs that grow until they have enough effective samples."""

import math
from collections.abc import Callable
from types import MappingProxyType

from ppc.inference.diagnostics import heavy_tails
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.inference.runner import Runner
from ppc.inference.smc import smc
from ppc.runtime.evaluator import OverBudget
from ppc.runtime.results.posterior import MIN_ESS, MIN_GROUPS, Posterior

PILOT = 4_096
_SHARE_OF_BUDGET = 1 / 6  # for a run with no fixed size
_SHARE_FOR_LONG_RUNS = 2 / 3  # if that would not pay for a pilot, no other method could do much with the rest
_MAX_GROWTH = 30
_MORE_FOR_A_TAIL = 50  # a tail that looks heavy in a small run may end in a larger one
_MAX_LUCK = 3  # an estimate of the evidence is e^3 times too large less than one time in twenty

Method = Callable[[Runner, int], Posterior]


def importance(runner: Runner, particles: int) -> Posterior:
    return runner.run(particles, None)


METHODS: MappingProxyType[str, Method] = MappingProxyType({"importance": importance, "smc": smc})


def infer(runner: Runner, request: Request, is_worth: Callable[[Posterior, float], bool]) -> Posterior:
    """Run the particles asked for, or else as many as give the effective samples, within the work budget.

    It stops early unless going on `is_worth` the work that the default target would take.
    """
    method, particles, ess = request.method, request.particles, request.ess
    size = min(particles, PILOT) if particles else runner.fitting(PILOT, request.allowance(_SHARE_OF_BUDGET))
    budget = request.allowance(_SHARE_OF_BUDGET if size == PILOT else _SHARE_FOR_LONG_RUNS)
    account, began = runner.account, runner.account.spent
    posterior = pilot(runner, method, size if method == "auto" else particles or size)
    if particles:
        return posterior if posterior.particles == particles else _larger(runner, method, posterior, particles)
    target, spent_before = ess or DEFAULT_ESS, began
    while (posterior.ess or 0) < (wanted := target * (_MORE_FOR_A_TAIL if heavy_tails(posterior) else 1)):
        most = budget if posterior.ess else budget / 20  # with no survivor, there may be none to find
        left = most - (account.spent - began)
        growth = min(
            max(2, 1.3 * wanted / max(posterior.ess or 0, 1)), _MAX_GROWTH, left / (account.spent - spent_before)
        )
        if growth < 1.5 or (posterior.ess and not is_worth(posterior, posterior.work * DEFAULT_ESS / posterior.ess)):
            break
        spent_before = account.spent
        try:
            posterior = _larger(runner, method, posterior, math.ceil(posterior.particles * growth))
        except OverBudget:
            break
    return posterior


def pilot(runner: Runner, method: str, size: int) -> Posterior:
    """One run of a method. For "auto", of importance sampling if that does well, and otherwise of the better one."""
    if method != "auto":
        return METHODS[method](runner, size)
    plain = importance(runner, size)
    return plain if (plain.ess or 0) >= size / 10 else _better(plain, smc(runner, size))


def _larger(runner: Runner, method: str, smaller: Posterior, particles: int) -> Posterior:
    """The method that did best on fewer particles. If that was a guess and still fails, the other is tried."""
    posterior = METHODS[smaller.method](runner, particles)
    if (
        method != "auto"
        or (posterior.ess or 0) >= MIN_ESS
        or (posterior.method == "smc" and (not posterior.has_resampled or posterior.effective_groups >= MIN_GROUPS))
    ):
        return posterior
    if posterior.method == "smc":
        return _better(importance(runner, particles), posterior)
    return _better(posterior, smc(runner, particles)) if runner.can_resample else posterior


def falls_short(one: Posterior, other: Posterior) -> bool:
    """A sampler that misses part of the posterior finds too little evidence, however small its errors look."""
    return other.log_evidence - one.log_evidence > _MAX_LUCK + 3 * one.log_evidence_se


def _better(plain: Posterior, filtered: Posterior) -> Posterior:
    if not filtered.has_resampled:
        return plain
    if plain.effective_groups < 2 and filtered.effective_groups < 2:
        return plain if plain.log_evidence > filtered.log_evidence else filtered
    return filtered if not falls_short(filtered, plain) and filtered.worst_error < plain.worst_error else plain
