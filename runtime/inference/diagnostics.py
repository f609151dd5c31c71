"""Whether a sampled answer can be trusted, and what to do if not."""

from dataclasses import replace

from ppc.runtime.inference.posterior import MIN_ESS, MIN_GROUPS, Posterior
from ppc.runtime.islands import GROUPS


def judged(posterior: Posterior, wanted_ess: float | None = None) -> Posterior:
    ess, warnings = posterior.ess or 0, []
    remedy = "try more --particles, or see what `ppc explain` says is left unsolved"
    if posterior.has_resampled and posterior.effective_groups < MIN_GROUPS:
        spread = f"about {posterior.effective_groups:.0f} of {GROUPS} groups of particles hold the evidence"
        warnings.append(f"the islands disagree: {spread}, so the standard errors are not sound; {remedy}")
    elif ess < MIN_ESS:
        name = min(posterior.values, key=lambda name: posterior.values[name].ess, default=None)
        cause = f"for {name}" if posterior.has_resampled and name else "as a few particles hold most of the weight"
        warnings.append(f"only {ess:.0f} effective samples {cause}, where {MIN_ESS} are needed; {remedy}")
    elif wanted_ess and ess < wanted_ess:
        warnings.append(f"the work budget ran out at {ess:.0f} of the {wanted_ess:.0f} effective samples; {remedy}")
    return replace(posterior, warnings=warnings)
