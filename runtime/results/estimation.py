"""From a run's summary to its posterior: estimates, standard errors, and the symptoms of a poor sample."""

import math
from functools import partial

import numpy as np

from ppc.runtime.population import Array
from ppc.runtime.results.chains import moderated, split_rhat
from ppc.runtime.results.draws import kept_draws
from ppc.runtime.results.marginals import Marginals
from ppc.runtime.results.outcomes import is_for_checks, names
from ppc.runtime.results.posterior import (
    LEVELS,
    MIN_GROUPS,
    SKETCH_POINTS,
    Estimate,
    Posterior,
    Symptoms,
    not_a_number,
)
from ppc.runtime.results.summary import Summary
from ppc.runtime.results.tails import HEAVY, distinct, hides_variance, pareto_shape, tail_size
from ppc.runtime.results.tallies import Tallies

# A heavy tail leaves a few terms with most of a sum of squares. With more than these, no tail is fitted.
_FEW_WEIGHTS, _FEW_GROUPS = 12, 12
_FAR_OUT = 6  # in sds; a tail that hides variance has draws beyond


def from_summary(summary: Summary, method: str, engine: str, threads: int = 1) -> Posterior:
    particles, total = int(summary.particles.sum()), float(summary.mass.sum())
    if not total:
        return Posterior(method, engine, {}, -math.inf, math.inf, particles, 0.0, 0.0, summary.work)
    shares, groups = summary.mass / total, np.count_nonzero(summary.particles)
    error = math.sqrt(np.sum((shares - summary.particles / particles) ** 2) * groups / max(1, int(groups) - 1))
    ess, spread = total * total / summary.squares, 1 / float(shares @ shares)
    with np.errstate(all="ignore"):
        table = _Estimates(summary.tallies, total, threads)
        values, symptoms = table.estimates(), table.symptoms(_weight_tail(summary), summary.has_resampled)
    if summary.has_resampled:  # the final weights then say nothing about accuracy
        ess = min((value.ess for value in values.values()), default=math.inf)
        ess = min(particles if spread >= MIN_GROUPS else spread, ess if ess < math.inf or not error else error**-2)
    log_evidence = summary.log_scale + math.log(total / particles)
    shown = {path: table.drawn[row] for path, row in summary.tallies.paths.items() if row in table.drawn}
    is_joint = len(shown) == 1 or not summary.tallies.has_marginals
    return Posterior(
        method, engine, values, log_evidence, error, particles, ess, spread, summary.work, summary.has_resampled,
        symptoms=symptoms, source=partial(kept_draws, summary.tallies, shown, ess=ess) if is_joint else None,
    )  # fmt: skip


def _weight_tail(summary: Summary) -> float:
    """The sides of a narrow peak look like a heavy tail, but its top has many weights that are alike."""
    if summary.squares > _FEW_WEIGHTS:
        return 0.0
    return pareto_shape(np.sort(np.exp(summary.largest - summary.log_scale)), tail_size(summary.particles.sum()))


def _ratios(sums: Array, masses: Array) -> tuple[Array, Array, Array]:
    """Each row's weighted mean, its standard error, and each group's part in the error."""
    totals = masses.sum(axis=1, keepdims=True)
    shares, means = masses / totals, sums.sum(axis=1, keepdims=True) / totals
    residuals = sums / totals - means * shares
    return means[:, 0], np.sqrt(_squares(residuals) / np.maximum(1 - _squares(shares), 1e-3)), residuals


def _squares(table: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", table, table))


class _Estimates:
    """The estimates of all values at once, in arrays with a row for each."""

    def __init__(self, tallies: Tallies, total: float, threads: int) -> None:
        self.tallies = tallies
        centre, mass, first, second = tallies.moments
        self.is_number = np.asarray(mass.any(axis=1))
        shifts, self.mcse, self.residuals = _ratios(first, mass)
        self.mean, self.sd = centre + shifts, np.sqrt(np.maximum(second / mass.sum(axis=1) - shifts * shifts, 0))
        varies = (self.mcse > 0) & (self.mcse < math.inf) & (self.sd > 1e-14 * np.abs(self.mean))
        self.ess = np.where(varies, (self.sd / self.mcse) ** 2, math.inf)
        self.is_chains = any(each.walkers is not None for each in tallies.kept)
        self.rhat = np.full(len(self.ess), math.nan)
        if self.is_chains and varies.any():
            self._compare_chains(varies)
        self.chances: list[dict[str, float]] = [{} for _ in tallies.paths]
        self.errors: list[dict[str, float]] = [{} for _ in tallies.paths]
        present = self._count_labels().sum(axis=1) / total
        self.present = np.where(present > 1 - 1e-12, 1.0, present)
        self.marginals = Marginals(tallies)
        self.counts, self.least, self.greatest, *self.quantiles = self.marginals.ranked(LEVELS, threads).T
        shown = {
            row: path
            for (path, row), is_number, chances in zip(
                tallies.paths.items(), self.is_number.tolist(), self.chances, strict=True
            )
            if is_number or chances.keys() - {"nil"}
        }
        self.drawn = dict(zip(shown, names(list(shown.values())), strict=True))  # by row
        # What only the checks need must not steer the run, so it is drawn, but neither estimated nor judged.
        self.names = {row: name for row, name in self.drawn.items() if not is_for_checks(name)}
        for row in np.flatnonzero(tallies.is_nan & self.is_number).tolist():
            raise not_a_number(self.drawn[row])

    def _compare_chains(self, varies: Array) -> None:
        mass, residuals = self.tallies.moments.mass[varies], self.residuals[varies]
        self.rhat[varies] = split_rhat(residuals, mass, self.sd[varies] ** 2)
        shares = mass.sum(axis=0) / mass.sum()
        self.ess[varies] = moderated(self.ess[varies], 1 / float(shares @ shares) - 1)
        self.mcse[varies] = self.sd[varies] / np.sqrt(self.ess[varies])

    def _count_labels(self) -> Array:
        """Fill in the chances, and give each value's masses, as a number or as anything else."""
        owners, labels, label_mass = self.tallies.listed(self.tallies.is_unlisted)
        if not owners:
            return self.tallies.moments.mass
        rows, is_text = np.array(owners), np.array([type(label) is str for label in labels])
        mass = self.tallies.moments.mass.copy()
        np.add.at(mass, rows[is_text], label_mass[is_text])
        chances, errors, residuals = _ratios(label_mass, mass[rows])
        is_telling = (errors > 1e-12) & ~self.is_number[rows]
        np.minimum.at(self.ess, rows[is_telling], (chances * (1 - chances) / errors**2)[is_telling])
        if self.is_chains:
            rhats = split_rhat(residuals, mass[rows], chances * (1 - chances))
            np.fmax.at(self.rhat, rows[is_telling], rhats[is_telling])
        ranks = {label: rank for rank, label in enumerate(sorted(set(labels), key=lambda x: (type(x) is str, x)))}
        order, texts = np.array([ranks[label] for label in labels]), [str(label) for label in ranks]
        places = np.flatnonzero(label_mass.any(axis=1))
        places = places[np.lexsort((order[places], rows[places]))]
        for row, rank, chance, error in zip(*(x[places].tolist() for x in (rows, order, chances, errors)), strict=True):
            self.chances[row][texts[rank]], self.errors[row][texts[rank]] = chance, error
        return mass

    def estimates(self) -> dict[str, Estimate]:
        quantiles = np.transpose(self.quantiles).tolist()
        numbers = [
            (mean, sd, mcse, dict(zip(LEVELS, levels, strict=True))) if is_number else (None, None, None, {})
            for is_number, mean, sd, mcse, levels in zip(
                self.is_number.tolist(),
                self.mean.tolist(),
                self.sd.tolist(),
                self.mcse.tolist(),
                quantiles,
                strict=True,
            )
        ]
        present, ess = self.present.tolist(), self.ess.tolist()
        return {
            name: Estimate(
                *numbers[row],
                self.chances[row],
                self.errors[row],
                present[row],
                ess[row],
                partial(self.marginals.sketch, row, SKETCH_POINTS),
                float(self.rhat[row]) if self.is_chains else None,
            )
            for row, name in self.names.items()
        }

    def symptoms(self, weight_tail: float, has_resampled: bool) -> Symptoms:
        if not self.names:
            return Symptoms(weight_tail)
        row = list(self.names)[int(self.ess[list(self.names)].argmin())]
        centre, mass, first, _ = (each[row] for each in self.tallies.moments)
        means = (centre + first / mass)[mass > mass.max() / 20]
        count = len(distinct(self.marginals.rising(row))) if has_resampled else 0
        is_copied = self.tallies.is_unlisted[row] and 0 < count < self.counts[row] / 4
        reach = (float(means.min()), float(means.max())) if len(means) > 1 else None
        heavy, copies = self._heavy_values(), count if is_copied else None
        wild = [name for name in self._wild_sds() if name not in heavy]
        return Symptoms(weight_tail, heavy, self.names[row], copies, reach, wild_sds=wild)

    def _distances(self, row: int) -> Array:
        distances = np.abs(self.marginals.rows(row, row + 1)[0] - self.quantiles[1][row])
        distances.sort()
        return np.asarray(distances[: int(self.counts[row])])

    def _wild_sds(self) -> list[str]:
        rows = np.flatnonzero(np.maximum(self.greatest - self.mean, self.mean - self.least) > _FAR_OUT * self.sd)
        judged = [row for row in rows.tolist() if row in self.names]
        return [self.names[row] for row in judged if hides_variance(self._distances(row), len(judged))]

    def _heavy_values(self) -> dict[str, float]:
        parts = (self.residuals / self.mcse[:, None]) ** 2
        is_suspect = (parts.sum(axis=1) ** 2 < _FEW_GROUPS * _squares(parts)) & (self.counts > 0)
        found = {}
        for row in filter(self.names.__contains__, np.flatnonzero(is_suspect).tolist()):
            distances = distinct(self._distances(row))  # copies of a particle count once
            size = tail_size(len(distances))
            shape = pareto_shape(distances, size)
            doubt = 1.5 * math.sqrt(2 * math.log(1 + len(self.names)) / max(size, 1))  # the luckiest of many fits
            if shape > max(HEAVY, 0.5 + doubt):
                found[self.names[row]] = shape
        return found
