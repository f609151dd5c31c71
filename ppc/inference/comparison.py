"""The one rule between two answers to a query: one that found less evidence than the other is not reliable."""

import math
from dataclasses import replace
from typing import NamedTuple

from ppc.inference.diagnostics import differ
from ppc.inference.importance import falls_short
from ppc.inference.planner import Plan
from ppc.runtime.results.posterior import Posterior

_MORE_LUCK = 4  # in the log evidence, that an unreliable answer may have had


class Answer(NamedTuple):
    """Its evidence is that of the whole query, with what the compiler moved out of the plan."""

    posterior: Posterior
    plan: Plan

    @staticmethod
    def of(posterior: Posterior, plan: Plan) -> "Answer":
        return Answer(replace(posterior, log_evidence=posterior.log_evidence + plan.engines.query.log_evidence), plan)

    def doubted(self, warning: str, missed: float = 0.0) -> "Answer":
        """`missed` is what the mass that it lacks would add to its log evidence."""
        found = self.posterior
        symptoms = replace(found.symptoms, missed=max(missed, found.symptoms.missed))
        return self._replace(posterior=replace(found, warnings=[warning, *found.warnings], symptoms=symptoms))


def better(new: Answer, old: Answer | None) -> Answer:
    if old is None:
        return new
    if -math.inf in (old.posterior.log_evidence, new.posterior.log_evidence):  # a run with no survivor says nothing
        return old if new.posterior.log_evidence == -math.inf else new
    ranked = []
    for one, other in ((old, new), (new, old)):
        is_short = _lacks_evidence(one.posterior, other.posterior)
        warning = f"it found less evidence than a run by {other.posterior.method}, so it missed part of the posterior"
        answer = one.doubted(warning) if is_short else one
        ranked.append(((answer.posterior.reliable, not is_short, answer.posterior.ess or 0), answer))
    return max(ranked, key=lambda each: each[0])[1]


def _lacks_evidence(one: Posterior, other: Posterior) -> bool:
    if math.isnan(one.log_evidence):  # chains that agree with one another may still share a poor mode
        return other.reliable and math.isfinite(other.log_evidence) and differ(one, other)
    if other.symptoms.missed:
        return one.log_evidence < other.log_evidence + other.symptoms.missed / 2
    return falls_short(one, other if other.reliable else replace(other, log_evidence=other.log_evidence - _MORE_LUCK))
