"""Whether outcomes that the prior seldom gives would change a sampled answer."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ppc.grammar.errors import Error
from ppc.inference.diagnostics import MAX_GAP, differ
from ppc.inference.importance import falls_short
from ppc.inference.runner import Runner
from ppc.runtime.batch import Stopped
from ppc.runtime.engine import Interpreter
from ppc.runtime.results.posterior import MIN_ESS, Estimate, Posterior
from ppc.runtime.survey import Survey, may_have_rare_outcomes
from ppc.runtime.widening import Widening

_WORK_OF_A_PILOT = 4e9  # in nominal nanoseconds
_PILOT = 8_192
_MAX_WIDENING, _MAX_LUCKY_WIDENING = 1.5, 10  # as factors of an sd
_FARTHEST_CHANCE, _MAX_FARTHEST_WIDENING = 1e-11, 1.1


@dataclass(frozen=True)
class Widened:
    """Runs that favour rare outcomes. They are thorough if a branch is rare, and not just a far count."""

    plain: Interpreter
    widening: Widening
    is_affordable: bool

    @cached_property
    def engine(self) -> Interpreter:
        return self._engine(self.widening)

    @cached_property
    def pilot(self) -> Posterior | None:
        """None if it would take long."""
        return _pilot(self.engine) if self.is_affordable else None

    @cached_property
    def wild_sds(self) -> list[str]:
        """The values that owe much of their sd to the rarest runs, which suggests that rarer ones would add more."""
        nearer = _pilot(self._engine(replace(self.widening, least_chance=_FARTHEST_CHANCE)))
        if not self.pilot or not nearer or (self.pilot.ess or 0) < MIN_ESS:
            return []
        values = self.pilot.values
        return [name for name, own in nearer.values.items() if _is_wider(values.get(name), own, _MAX_FARTHEST_WIDENING)]

    @property
    def is_inconclusive(self) -> bool:
        """Whether the observations leave the pilot too poor, or too long, to tell what a rare branch adds."""
        return self.widening.is_thorough and (not self.pilot or (self.pilot.ess or 0) < MIN_ESS)

    def _engine(self, widening: Widening) -> Interpreter:
        return Interpreter(self.plain.body, self.plain.context, self.plain.delays, widening.batch)


def widened(plain: Interpreter) -> Widened | None:
    """None if there are no rare outcomes."""
    if not may_have_rare_outcomes(plain.body):
        return None
    survey = Survey(plain.body, plain.context, plain.delays)
    is_thorough = survey.has_a_rare_choice or bool(survey.rare_arms)
    visits = {site: count for site, count in survey.visits.items() if is_thorough or site in survey.rare_sites}
    return Widened(plain, Widening(visits, is_thorough), survey.has_ended) if visits else None


def _pilot(engine: Interpreter) -> Posterior | None:
    with suppress(Error, Stopped):
        return Runner.of(engine.within(_WORK_OF_A_PILOT)).run(_PILOT, None)
    return None


def disagree(sampled: Posterior, widened: Posterior) -> bool:
    if sampled.log_evidence == -math.inf:
        return widened.log_evidence > -math.inf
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


def _is_wider(widened: Estimate | None, sampled: Estimate, factor: float = _MAX_WIDENING) -> bool:
    least = factor * (sampled.sd or 0.0) + 1e-9 * abs(sampled.mean or 0.0)
    return bool(widened and sampled.mean is not None and (widened.sd or 0.0) > least)
