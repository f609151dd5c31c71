"""From beliefs to estimates with standard errors, for programs and networks alike."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs
from ppc.inference.diagnostics import heavy_tails
from ppc.runtime.population import Array
from ppc.runtime.results.posterior import Estimate, Posterior, Symptoms
from ppc.runtime.results.tails import hides_variance

_USUAL_SD = 0.5  # of the range from the 5% quantile to the 95% one; that of a normal distribution is 0.3


def averaged(beliefs: Beliefs, by_group: Array) -> tuple[Array, Array]:
    """The mean over the first axis of what each group found, such as a value's mean, and its standard error."""
    shares = beliefs.shares
    if len(shares) == 1:
        return by_group[0], np.zeros(by_group.shape[1:])
    mean = np.einsum("g,g...->...", shares, by_group)
    squares = np.einsum("g,g...->...", shares * shares, (by_group - mean) ** 2)
    return mean, np.sqrt(squares / max(1 - shares @ shares, 1e-3))


def chances(beliefs: Beliefs, query_index: int) -> tuple[Array, Array]:
    """The probabilities of one block of queries, by scope and then by state, and their standard errors."""
    found, errors = averaged(beliefs, beliefs.marginals[query_index])
    return found, np.maximum(errors, least_error(beliefs, found)) if beliefs.particles else errors


def least_error(beliefs: Beliefs, chance: Array | float) -> Array:
    """That of independent draws, since all groups can miss the same rare event."""
    return np.sqrt(np.maximum(chance * (1 - chance) - 1e-12, 0) / beliefs.particles)


def effective_size(variances: Array | float, errors: Array | float) -> float:
    """For `Estimate.ess`: the least variance over squared standard error. A chance p has variance p (1 - p)."""
    variances, errors = np.broadcast_arrays(variances, errors)
    is_noisy = errors > 1e-12
    return float(np.min(variances[is_noisy] / errors[is_noisy] ** 2, initial=math.inf))


def posterior(beliefs: Beliefs, values: Mapping[str, Estimate]) -> Posterior:
    ess = min([beliefs.particles, *(value.ess for value in values.values())]) if beliefs.particles else None
    found = Posterior(
        beliefs.method,
        "native",
        values,
        beliefs.log_evidence,
        beliefs.log_evidence_se,
        beliefs.particles,
        ess,
        1 / float(beliefs.shares @ beliefs.shares) if beliefs.particles else math.inf,
        warnings=beliefs.warnings,
        is_approximate=not beliefs.is_exact and not beliefs.particles,
    )
    if not beliefs.particles:
        return found
    found = replace(found, symptoms=Symptoms(wild_sds=_wild_sds(values)))
    return replace(found, warnings=[*found.warnings, *heavy_tails(found)])


def _wild_sds(values: Mapping[str, Estimate]) -> list[str]:
    """Only a value whose sd is large beside the range of its quantiles can have such a tail."""
    distances = {
        name: np.sort(np.abs(each.sketch() - each.quantiles[0.5]))
        for name, each in values.items()
        if each.sketch
        and each.sd
        and each.sd > _USUAL_SD * (max(each.quantiles.values()) - min(each.quantiles.values()))
    }
    return [name for name, each in distances.items() if hides_variance(each, len(distances))]
