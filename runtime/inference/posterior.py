"""The answer: estimates with their standard errors, and whether they can be trusted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppc.grammar.errors import Error
from ppc.runtime.inference.outcomes import Path, names
from ppc.runtime.inference.summary import Label, Summary, Tally
from ppc.runtime.population import Array

LEVELS = (0.05, 0.5, 0.95)
MIN_ESS = 100
MIN_GROUPS = 10  # that share the evidence; with fewer, the standard errors are themselves noise


@dataclass(frozen=True)
class Estimate:
    """One value. The mean, sd and quantiles are over the runs in which it is a number."""

    mean: float | None = None
    sd: float | None = None
    mcse: float | None = None
    quantiles: Mapping[float, float] = field(default_factory=dict)
    probabilities: Mapping[str, float] = field(default_factory=dict)
    probabilities_se: Mapping[str, float] = field(default_factory=dict)
    present: float = 1.0
    ess: float = math.inf  # the variance over the squared standard error


@dataclass(frozen=True)
class Posterior:
    method: str
    engine: str
    values: Mapping[str, Estimate]
    log_evidence: float
    log_evidence_se: float = 0.0
    particles: int = 0
    ess: float | None = None
    effective_groups: float = math.inf
    work: float = 0.0
    has_resampled: bool = False
    warnings: Sequence[str] = ()
    rejected: int = 0  # proposed or probed points at which the program failed
    is_approximate: bool = False  # for a reason other than sampling

    @property
    def exact(self) -> bool:
        return not self.particles and not self.is_approximate

    @property
    def reliable(self) -> bool:
        return not self.warnings

    @property
    def worst_error(self) -> float:
        """The largest standard error: of the log evidence, or of a mean in units of its sd."""
        return max([self.log_evidence_se, *(value.ess**-0.5 for value in self.values.values())])


def named(estimates: Mapping[Path, Estimate]) -> dict[str, Estimate]:
    """The estimates by name, without those that are only ever nil."""
    kept = {
        path: each for path, each in estimates.items() if each.mean is not None or set(each.probabilities) - {"nil"}
    }
    return dict(zip(names(list(kept)), kept.values(), strict=True))


def not_a_number(name: str) -> Error:
    return Error(f"the value {name} is NaN; look for the root or log of a negative number, or for 0/0")


def from_summary(summary: Summary, method: str, engine: str) -> Posterior:
    particles, total = int(summary.particles.sum()), float(summary.mass.sum())
    if not total:
        return Posterior(method, engine, {}, -math.inf, math.inf, particles, 0.0, 0.0, summary.work)
    tallies = {
        path: tally
        for path, tally in summary.tallies.items()
        if tally.mass.any() or any(map(np.any, tally.labels.values()))
    }
    for name, tally in zip(names(list(tallies)), tallies.values(), strict=True):
        if tally.is_nan:
            raise not_a_number(name)
    with np.errstate(all="ignore"):
        values = named({path: _estimate(tally, summary) for path, tally in tallies.items()})
    shares, groups = summary.mass / total, np.count_nonzero(summary.particles)
    error = math.sqrt(np.sum((shares - summary.particles / particles) ** 2) * groups / max(1, int(groups) - 1))
    ess, spread = total * total / summary.squares, 1 / float(shares @ shares)
    if summary.has_resampled:  # the final weights then say nothing about accuracy
        ess = min((value.ess for value in values.values()), default=math.inf)
        ess = min(particles if spread >= MIN_GROUPS else spread, ess if ess < math.inf or not error else error**-2)
    log_evidence = summary.log_scale + math.log(total / particles)
    return Posterior(
        method, engine, values, log_evidence, error, particles, ess, spread, summary.work, summary.has_resampled
    )


def _ratio(sums: Array, masses: Array) -> tuple[float, float]:
    """A weighted mean, and its standard error from the spread between groups."""
    shares = masses / masses.sum()
    mean = sums.sum() / masses.sum()
    residuals = sums / masses.sum() - mean * shares
    return float(mean), float(np.sqrt(residuals @ residuals / max(1 - shares @ shares, 1e-3)))


def _estimate(tally: Tally, summary: Summary) -> Estimate:
    labels = {label: mass for label, mass in tally.labels.items() if mass.any()}
    mass = tally.mass + sum(mass for label, mass in labels.items() if isinstance(label, str))
    present = float(mass.sum() / summary.mass.sum())
    chances = {str(label): _ratio(labels[label], mass) for label in sorted(labels, key=_label_order)}
    sizes = [p * (1 - p) / (se * se) for p, se in chances.values() if se > 1e-12 and not tally.mass.any()]
    mean = sd = mcse = None
    if tally.mass.any():
        shift, mcse = _ratio(tally.first, tally.mass)
        mean, sd = tally.centre + shift, float(np.sqrt(np.maximum(tally.second / tally.mass.sum() - shift * shift, 0)))
        sizes += [(sd / mcse) ** 2] if 0 < mcse < math.inf and sd > 1e-14 * abs(mean) else []
    return Estimate(
        mean, sd, mcse, _quantiles(tally, summary),
        {label: p for label, (p, _) in chances.items()}, {label: se for label, (_, se) in chances.items()},
        1.0 if present > 1 - 1e-12 else present, min(sizes, default=math.inf),
    )  # fmt: skip


def _label_order(label: Label) -> tuple[bool, Label]:
    return isinstance(label, str), label


def _quantiles(tally: Tally, summary: Summary) -> dict[float, float]:
    if not tally.draws:
        return {}
    draws = np.concatenate([chunk for _, chunk in tally.draws])
    log_weights = [summary.draw_log_weights[batch] for batch, _ in tally.draws]
    weights = np.repeat(np.exp(np.array(log_weights) - max(log_weights)), [len(chunk) for _, chunk in tally.draws])
    order = draws.argsort()[: np.count_nonzero(draws == draws)]
    if not len(order):
        return dict.fromkeys(LEVELS, math.nan)
    running = weights[order].cumsum()
    return {level: float(draws[order[running.searchsorted(level * running[-1])]]) for level in LEVELS}
