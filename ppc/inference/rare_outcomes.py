"""Whether outcomes that the prior seldom gives would change a sampled answer."""

import math
from contextlib import suppress
from typing import NamedTuple

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.inference.diagnostics import MAX_GAP, differ
from ppc.inference.importance import falls_short
from ppc.inference.runner import Runner
from ppc.runtime.batch import Stopped
from ppc.runtime.distributions import Family
from ppc.runtime.engine import Interpreter
from ppc.runtime.ops import Kind
from ppc.runtime.results.posterior import MIN_ESS, Estimate, Posterior

DOUBT = "outcomes that the prior seldom gives change the answer, and too few were drawn"
_WORK_TO_LOOK, _WORK_OF_A_PILOT = 2e7, 3e8  # in nominal nanoseconds
_LOOKERS, _PILOT = 512, 8_192
_MAX_WIDENING, _MAX_LUCKY_WIDENING = 1.5, 10  # as factors of an sd


class Widened(NamedTuple):
    """An engine that favours rare outcomes, and a short run on it."""

    engine: Interpreter
    pilot: Posterior


def widened(plain: Interpreter) -> Widened | None:
    """None if there are no rare outcomes, or if the run would take long, or fails."""
    nodes = list(ir.walk_program(plain.body))
    observed = set(map(ir.observed_family, nodes))
    if any(_may_be_rare(node) for node in nodes if node not in observed):
        with suppress(Error, Stopped):
            if engine := plain.widened(_LOOKERS, _WORK_TO_LOOK):
                return Widened(engine, Runner.of(engine.within(_WORK_OF_A_PILOT)).run(_PILOT, None))
    return None


def _may_be_rare(node: ir.Node) -> bool:
    """Whether it is a branch of the user's, or names a family of coins, counts or choices."""
    family = getattr(node.target, "run", None) if isinstance(node, ir.Global) else None
    if isinstance(family, Family):
        return family.kind in (Kind.BOOL, Kind.INT) or family.options is not None
    return isinstance(node, ir.If) and not node.span.source.is_library


def may_be_missed(sampled: Posterior, wide: Widened | None) -> bool:
    """Whether the sample lacks some, or the observations left the widened run too poor to tell."""
    if wide is None:
        return False
    return DOUBT in sampled.warnings or (wide.engine.favours_a_branch and (wide.pilot.ess or 0) < MIN_ESS)


def disagree(sampled: Posterior, widened: Posterior) -> bool:
    gain = widened.log_evidence - sampled.log_evidence
    if (widened.ess or 0) < MIN_ESS:
        return falls_short(sampled, widened) or _is_far_wider(sampled, widened)
    if gain > MAX_GAP * math.hypot(sampled.log_evidence_se, widened.log_evidence_se) + 1e-9:
        return True
    if (sampled.ess or 0) < MIN_ESS:  # so few draws may differ by luck, and are not trusted anyway
        return False
    return differ(sampled, widened) or any(
        _is_wider(widened.values.get(name), each) for name, each in sampled.values.items()
    )


def _is_far_wider(sampled: Posterior, widened: Posterior) -> bool:
    """However poor a run is, its weighted sums of squares are unbiased, so Markov's inequality bounds their luck."""
    if not sampled.reliable or not math.isfinite(gain := widened.log_evidence - sampled.log_evidence):
        return False
    for name, own in sampled.values.items():
        other = widened.values.get(name)
        if other and other.mean is not None and own.mean is not None:
            spread = math.exp(min(gain, 0) / 2) * math.hypot(other.sd or 0.0, other.mean - own.mean)
            if spread > _MAX_LUCKY_WIDENING * (own.sd or 0.0) + 1e-9 * abs(own.mean):
                return True
    return False


def _is_wider(widened: Estimate | None, sampled: Estimate) -> bool:
    least = _MAX_WIDENING * (sampled.sd or 0.0) + 1e-9 * abs(sampled.mean or 0.0)
    return bool(widened and sampled.mean is not None and (widened.sd or 0.0) > least)
