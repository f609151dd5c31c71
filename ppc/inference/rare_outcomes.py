"""Whether outcomes that the prior seldom gives would change a sampled answer."""

import math
from contextlib import suppress

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.diagnostics import MAX_GAP, differ
from ppc.inference.importance import PILOT, falls_short
from ppc.inference.runner import Runner
from ppc.runtime.batch import Stopped
from ppc.runtime.distributions import Family
from ppc.runtime.engine import Interpreter
from ppc.runtime.ops import Kind
from ppc.runtime.results.posterior import MIN_ESS, Estimate, Posterior

_WORK_TO_LOOK, _WORK_OF_A_PILOT = 2e7, 3e8  # in nominal nanoseconds
_LOOKERS = 64
_MAX_WIDENING = 1.5  # as a factor of an sd


def widened_pilot(plain: Interpreter) -> Posterior | None:
    """A short run that favours rare outcomes. None if there are none, or if it would take long, or fails."""
    if not any(map(_is_countable, ir.walk_program(plain.body))):
        return None
    with suppress(Error, Stopped):
        if plain.has_rare_outcomes(_LOOKERS, _WORK_TO_LOOK):
            return Runner.of(plain.widened().within(_WORK_OF_A_PILOT)).run(PILOT, None)
    return None


def _is_countable(node: ir.Node) -> bool:
    """Whether it names a family of coins, counts or choices."""
    family = getattr(node.target, "run", None) if isinstance(node, ir.Global) else None
    return isinstance(family, Family) and (family.kind in (Kind.BOOL, Kind.INT) or family.options is not None)


def disagree(sampled: Posterior, widened: Posterior) -> bool:
    gain = widened.log_evidence - sampled.log_evidence
    if (widened.ess or 0) < MIN_ESS:
        return falls_short(sampled, widened)
    if gain > MAX_GAP * math.hypot(sampled.log_evidence_se, widened.log_evidence_se) + 1e-9:
        return True
    return differ(sampled, widened) or any(
        _is_wider(widened.values.get(name), each) for name, each in sampled.values.items()
    )


def _is_wider(widened: Estimate | None, sampled: Estimate) -> bool:
    least = _MAX_WIDENING * (sampled.sd or 0.0) + 1e-9 * abs(sampled.mean or 0.0)
    return bool(widened and sampled.mean is not None and (widened.sd or 0.0) > least)
