"""One posterior from those of alternatives that exclude each other, weighed by their evidence."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ppc.runtime.population import Array
from ppc.runtime.results.draws import Masked, pieced_together
from ppc.runtime.results.posterior import LEVELS, Estimate, Posterior

_DRAWS_FOR_QUANTILES = 20_000


def combined(parts: Sequence[Posterior]) -> Posterior:
    """Each part must be able to give draws."""
    logs, errors = np.array([(each.log_evidence, each.log_evidence_se) for each in parts]).T
    total = float(np.logaddexp.reduce(logs))
    shares, main = np.exp(logs - total), parts[int(logs.argmax())]
    source = partial(_draws, parts, shares)
    names = dict.fromkeys(name for each in parts for name in each.values)
    draws = source(min(_DRAWS_FOR_QUANTILES, 2**24 // max(1, len(names))), np.random.default_rng(0))
    absent = Estimate(present=0.0)
    values = {
        name: _estimate([each.values.get(name, absent) for each in parts], shares, errors, draws.get(name))
        for name in names
    }
    particles = sum(each.particles for each in parts)
    ess = min([sum(each.ess or particles for each in parts), *(each.ess for each in values.values())])
    return Posterior(
        main.method, main.engine, values, total, float(np.linalg.norm(shares * errors)), particles, ess,
        work=sum(each.work for each in parts), rejected=sum(each.rejected for each in parts), source=source,
    )  # fmt: skip


def _average(means: Array, own_errors: Array, masses: Array, errors: Array) -> tuple[float, float]:
    """With its standard error, in which the errors of the log evidences have a part."""
    weights = masses / masses.sum()
    mean = float(weights @ means)
    return mean, float(np.linalg.norm(weights * np.hypot(own_errors, (means - mean) * errors)))


def _estimate(parts: Sequence[Estimate], shares: Array, errors: Array, draws: "Masked | None") -> Estimate:
    masses, chances, chance_errors, ess = shares * [each.present for each in parts], {}, {}, math.inf
    for label in dict.fromkeys(label for each in parts for label in each.probabilities):
        own = np.array([(each.probabilities.get(label, 0), each.probabilities_se.get(label, 0)) for each in parts])
        chances[label], chance_errors[label] = chance, error = _average(own[:, 0], own[:, 1], masses, errors)
        ess = min(ess, chance * (1 - chance) / error**2) if error > 1e-12 else ess
    present = 1.0 if all(each.present == 1 for each in parts) else float(masses.sum())
    masses = masses * [_share_of_numbers(each) for each in parts]
    if not masses.sum():
        return Estimate(probabilities=chances, probabilities_se=chance_errors, present=present, ess=ess)
    means, sds, own_errors = np.array([(each.mean or 0.0, each.sd or 0.0, each.mcse or 0.0) for each in parts]).T
    mean, mcse = _average(means, own_errors, masses, errors)
    sd = math.sqrt(masses @ (sds**2 + (means - mean) ** 2) / masses.sum())
    numbers = [] if draws is None else [x for x in draws.compressed().tolist() if type(x) in (int, float)]
    quantiles = (
        dict(zip(LEVELS, np.quantile(np.array(numbers, float), LEVELS, method="inverted_cdf").tolist(), strict=True))
        if numbers
        else parts[int(masses.argmax())].quantiles
    )
    return Estimate(mean, sd, mcse, quantiles, chances, chance_errors, present, (sd / mcse) ** 2 if mcse else math.inf)


def _share_of_numbers(estimate: Estimate) -> float:
    others = sum(chance for label, chance in estimate.probabilities.items() if not label.lstrip("-").isdigit())
    return 0.0 if estimate.mean is None else max(0.0, 1 - others)


def _draws(
    parts: Sequence[Posterior], shares: Array, count: int, generator: np.random.Generator
) -> Mapping[str, Masked]:
    owners = generator.choice(len(parts), count, p=shares / shares.sum())
    pieces: dict[str, list[tuple[Array, Masked]]] = {}
    for index, part in enumerate(parts):
        assert part.source
        places = np.flatnonzero(owners == index)
        for name, column in part.source(len(places), generator).items() if len(places) else ():
            pieces.setdefault(name, []).append((places, column))
    return {name: pieced_together(found, count) for name, found in pieces.items()}
