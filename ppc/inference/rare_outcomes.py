"""Whether outcomes that the prior seldom gives would change a sampled answer."""

import math
from contextlib import suppress

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.importance import PILOT, falls_short
from ppc.inference.runner import Runner
from ppc.runtime.batch import Stopped
from ppc.runtime.distributions import Family
from ppc.runtime.engine import Interpreter
from ppc.runtime.ops import Kind
from ppc.runtime.results.posterior import MIN_ESS, Estimate, Posterior

_WORK_TO_LOOK, _WORK_OF_A_PILOT = 2e7, 3e8  # in nominal nanoseconds
_LOOKERS = 64
_MAX_GAP, _MAX_WIDENING = 5.0, 1.5  # in standard errors, and as a factor of an sd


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
    if gain > _MAX_GAP * math.hypot(sampled.log_evidence_se, widened.log_evidence_se) + 1e-9:
        return True
    return any(_differs(each, widened.values[name]) for name, each in sampled.values.items() if name in widened.values)


def _differs(sampled: Estimate, widened: Estimate) -> bool:
    """In its mean or its sd. A label's chance is right to within its error either way."""
    if sampled.mean is None or widened.mean is None:
        return False
    error = _MAX_GAP * np.hypot(sampled.mcse or 0.0, widened.mcse or 0.0) + 1e-9 * abs(sampled.mean)
    is_wider = (widened.sd or 0.0) > _MAX_WIDENING * (sampled.sd or 0.0) + 1e-9 * abs(sampled.mean)
    return bool(abs(widened.mean - sampled.mean) > error or is_wider)
