"""Whether a sampled answer can be trusted, and what to do if not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ppc.grammar.errors import listed
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.runtime.engine import Interpreter
from ppc.runtime.islands import GROUPS
from ppc.runtime.results.posterior import MIN_ESS, MIN_GROUPS, Estimate, Posterior, Symptoms
from ppc.runtime.results.tails import HEAVY

_REMEDY = "try --method tempered, or more --particles"
_MAX_NAMED, _MAX_QUOTED = 3, 50
MAX_GAP = 5.0  # between two estimates of one number, in standard errors
PART_OF_A_GAP = 0.3  # between two particles, by which a third is moved in the search for a fault
_LEAST_SD = 1e-150


def judged(posterior: Posterior, wanted_ess: float | None = None, interpreter: Interpreter | None = None) -> Posterior:
    """With the warnings of importance sampling or SMC. Given an interpreter, a short run finds the observe to name."""
    fault = sampling_fault(posterior, wanted_ess)
    if fault is None:
        return replace(posterior, warnings=heavy_tails(posterior))
    span = interpreter.costliest_observe() if interpreter and posterior.log_evidence > -math.inf else None
    if span:
        text = " ".join(span.text.split())
        text = text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."
        fault += f"; the most is lost at {text} on line {span.line}"
    return replace(posterior, warnings=[f"{fault}; {_REMEDY}"])


def sampling_fault(posterior: Posterior, wanted_ess: float | None = None) -> str | None:
    """What is wrong with the sample that a better sampler could mend."""
    ess, symptoms = posterior.ess or 0, posterior.symptoms
    few = f"only {ess:.0f} effective samples, where {MIN_ESS} are needed"
    if posterior.has_resampled and posterior.effective_groups < MIN_GROUPS:
        spread = f"about {posterior.effective_groups:.0f} of {GROUPS} groups of particles hold the evidence"
        return f"{_disagreement(posterior)}: {spread}, so the standard errors are not sound"
    if ess < MIN_ESS and posterior.has_resampled:
        return f"{_disagreement(posterior)}: there are {few}"
    if ess < MIN_ESS:
        return f"a few particles hold most of the weight: there are {few}"
    if symptoms.weight_tail > HEAVY:
        shape = f"Pareto shape {symptoms.weight_tail:.2f}, where {HEAVY} is the limit"
        return f"the weights have a heavy tail ({shape}), so part of the posterior is hardly reached"
    if wanted_ess and ess < wanted_ess:
        return f"the work budget ran out at {ess:.0f} of the {wanted_ess:.0f} effective samples"
    return None


def _disagreement(posterior: Posterior) -> str:
    symptoms = posterior.symptoms
    if symptoms.weakest is None:
        return "the islands disagree"
    if symptoms.distinct:
        count = f"{symptoms.distinct} distinct value{'s' * (symptoms.distinct > 1)}"
        return f"resampling has collapsed {symptoms.weakest} to {count}, and the islands disagree"
    reach = " (their means run from {:.4g} to {:.4g})".format(*symptoms.group_means) if symptoms.group_means else ""
    return f"the islands disagree about {symptoms.weakest}{reach}, so some may have lost a mode"


def differ(one: Posterior, other: Posterior) -> bool:
    """Whether some value's two means are further apart than their errors allow."""
    for name, first in one.values.items():
        second = other.values.get(name)
        if second and first.mean is not None and second.mean is not None:
            error = MAX_GAP * math.hypot(first.mcse or 0.0, second.mcse or 0.0) + 1e-9 * abs(first.mean)
            if abs(first.mean - second.mean) > error:
                return True
    return False


def heavy_tails(posterior: Posterior) -> list[str]:
    """Warnings for values whose means or sds no sampler can be trusted with."""
    shapes, wild = posterior.symptoms.heavy_values, posterior.symptoms.wild_sds
    faults = []
    if shapes:
        worst = sorted(shapes, key=shapes.__getitem__, reverse=True)
        faults.append(
            f"the mean, sd and mcse of {listed(worst, _MAX_NAMED)} cannot be trusted, as the tail is heavy (Pareto "
            f"shape {shapes[worst[0]]:.2f}, where {HEAVY} is the limit)"
        )
    if wild:
        faults.append(
            f"the sd and mcse of {listed(wild, _MAX_NAMED)} cannot be trusted, as the variance is infinite or lies far "
            "out in the tail, so they are probably too small"
        )
    return [f"{fault}; use the quantiles, or return a log or a comparison" for fault in faults]


def with_sds_checked(posterior: Posterior) -> Posterior:
    """An sd comes from squares, which leave the range of floats long before the value does."""

    def is_lost(value: Estimate) -> bool:
        if value.mean is None or not math.isfinite(value.mean):
            return False
        points = [value.mean, *value.quantiles.values()]
        spread, size = max(points) - min(points), max(map(abs, points))
        return 1e-9 * size < spread < _LEAST_SD if math.isfinite(value.sd or 0) else size > 1 / _LEAST_SD

    values = posterior.values.items() if type(posterior.values) is dict else ()  # only moderate ones are left for later
    if lost := [name for name, each in values if not _LEAST_SD < (each.sd or 0) < math.inf and is_lost(each)]:
        fault = f"the sd and mcse of {listed(lost, _MAX_NAMED)} cannot be trusted, as its square is out of range"
        return replace(posterior, warnings=[*posterior.warnings, f"{fault}; return its log, or change its unit"])
    return posterior


def with_shortfall(posterior: Posterior, request: Request) -> Posterior:
    """A sample of under half the size aimed for may still be reliable, but the user should know."""
    target = request.ess or DEFAULT_ESS
    is_sampled_freely = posterior.particles and not request.particles and posterior.ess is not None
    return replace(posterior, short_of=target) if is_sampled_freely and (posterior.ess or 0) < target / 2 else posterior


def besides_tails(posterior: Posterior) -> list[str]:
    """The warnings that are about the sample, and not just about some values' moments."""
    tails = heavy_tails(posterior)
    return [warning for warning in posterior.warnings if warning not in tails]


def with_wild_sds(posterior: Posterior, names: Sequence[str]) -> Posterior:
    """With a warning for these values too."""
    known = [*posterior.symptoms.heavy_values, *posterior.symptoms.wild_sds]
    wild = [*posterior.symptoms.wild_sds, *(name for name in names if name not in known)]
    return _with_symptoms(posterior, replace(posterior.symptoms, wild_sds=wild))


def _with_symptoms(posterior: Posterior, symptoms: Symptoms) -> Posterior:
    changed = replace(posterior, symptoms=symptoms)
    return replace(changed, warnings=[*besides_tails(posterior), *heavy_tails(changed)])


def with_closed_forms(posterior: Posterior, known: Mapping[str, Estimate]) -> Posterior:
    """The `known` estimates take the place of those found, and need no warning about their tails."""
    symptoms = replace(
        posterior.symptoms,
        heavy_values={name: shape for name, shape in posterior.symptoms.heavy_values.items() if name not in known},
        wild_sds=[name for name in posterior.symptoms.wild_sds if name not in known],
    )
    values = {name: known.get(name, found) for name, found in posterior.values.items()}
    return _with_symptoms(replace(posterior, values=values), symptoms)
