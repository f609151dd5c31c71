"""The estimate of each value from the finished cells. Quantiles come from inverting its distribution function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ppc.inference.quadrature.readings import Reading
from ppc.inference.quadrature.rule import Rule
from ppc.inference.quadrature.totals import Totals
from ppc.runtime.ops import Kind, Unknown
from ppc.runtime.population import Array
from ppc.runtime.results.mixtures import Distributions, mixture
from ppc.runtime.results.outcomes import Path
from ppc.runtime.results.posterior import LEVELS, Estimate
from ppc.runtime.stages import Unsupported

_NEGLIGIBLE = 1e-13
_SEGMENTS, _MAX_DISTRIBUTIONS = 2**14, 2**12  # into which one value's distribution is cut
_NARROW = 0.15  # of a distribution's sd to the whole sd: nodes are then too far apart for the distributions to overlap
_PRECISION = 1e-9  # of a quantile's level


class Nodes:
    """The nodes of the cells that have mass."""

    def __init__(self, totals: Totals, rule: Rule) -> None:
        self.totals, self.rule = totals, rule
        self.kept, densities = [], []
        for batch in totals.batches:
            scales = np.exp(batch.log_scales - totals.log_evidence)
            self.kept.append(batch.is_current & (scales > _NEGLIGIBLE))
            densities.append((batch.densities * scales[:, None])[self.kept[-1]])
        self.densities = densities

    def estimates(self) -> dict[Path, Estimate]:
        paths = {path: None for batch in self.totals.batches for path in batch.readings}
        labels: dict[Path, dict[str, int]] = {path: {} for path in paths}
        for quantity, row in self.totals.quantities.items():
            if quantity and quantity[1] is not None and self.totals.masses[row] > 0:
                labels[quantity[0]][quantity[1]] = row
        found = {path: self._estimate(path, dict(sorted(labels[path].items()))) for path in paths}
        return {path: estimate for path, estimate in found.items() if estimate}

    def _estimate(self, path: Path, labels: dict[str, int]) -> Estimate | None:
        totals, row = self.totals, self.totals.quantities.get((path, None))
        share = 0.0 if row is None else float(totals.masses[row])
        present = share + float(totals.masses[list(labels.values())].sum())
        if present < _NEGLIGIBLE:
            return None
        chances = {label: float(totals.masses[at]) / present for label, at in labels.items()}
        errors = {label: float(totals.errors[0, at]) / present for label, at in labels.items()}
        estimate = Estimate(None, None, None, {}, chances, errors, 1.0 if present > 1 - 1e-12 else present)
        if row is None or share < _NEGLIGIBLE:
            return estimate
        mean, sd, error = float(totals.means[row]), math.sqrt(totals.variances[row]), float(totals.errors[1, row])
        quantiles, counts = self._distribution(path, sd)
        chances = {count: chance * share / present for count, chance in counts.items()} | chances
        errors = dict.fromkeys(counts, totals.error) | errors
        error = error if math.isfinite(mean) else math.nan
        return replace(
            estimate, mean=mean, sd=sd, mcse=error, quantiles=quantiles, probabilities=chances, probabilities_se=errors
        )

    def _distribution(self, path: Path, sd: float) -> tuple[dict[float, float], dict[str, float]]:
        """The quantiles, and the chance of each value if they are a few integers."""
        found = [
            (batch.readings[path], kept, densities)
            for batch, kept, densities in zip(self.totals.batches, self.kept, self.densities, strict=True)
            if path in batch.readings and kept.any()
        ]
        points: list[tuple[int, float]] = []
        distributions: list[Distributions] = []
        floats = []
        for reading, kept, densities in found:
            masses = densities * self.rule.weights
            for values, chances in reading.integers:
                weights = masses * self._of(chances, kept)
                distinct, codes = np.unique(self._of(values, kept)[weights > 1e-18], return_inverse=True)
                points += zip(map(int, distinct), np.bincount(codes, weights[weights > 1e-18]).tolist(), strict=True)
            distributions += [self._distributions(each, reading, kept, densities, sd) for each in reading.distributions]
            if reading.plain.any():
                floats.append((self._of(reading.mean, kept), densities * self._of(reading.plain, kept)))
        try:
            points += [pair for each in distributions if each.family.kind is Kind.INT for pair in _counts(each)]
        except Unknown:
            raise Unsupported("a result is a count with too many likely values") from None
        distributions = [each for each in distributions if each.family.kind is not Kind.INT and len(each.chances)]
        if not distributions and not floats:
            counts = mixture(points)
            return dict(counts.quantiles), dict(counts.probabilities)
        places, masses = np.array(points, float).reshape(-1, 2).T
        parts = [np.stack([places, places, masses]), *([self._segments(floats)] if floats else [])]
        return _quantiles(np.concatenate(parts, axis=1), distributions), {}

    def _of(self, values: Array, kept: Array) -> Array:
        return np.asarray(values.reshape(-1, self.rule.size)[kept])

    def _distributions(
        self, distributions: Distributions, reading: Reading, kept: Array, densities: Array, sd: float
    ) -> Distributions:
        densities = densities * self._of(distributions.chances, kept)
        parts = [self._of(part, kept) for part in (distributions.offset, distributions.scale, *distributions.params)]
        masses = densities * self.rule.weights
        widths = np.where(masses > 0, self._of(reading.variance, kept), 0)
        if (masses * widths).sum() < (_NARROW * sd) ** 2 * masses.sum() < math.inf:
            cuts = np.linspace(-1, 1, 4 * self.rule.side + 1)
            means, middles = self._of(reading.mean, kept), (cuts[1:] + cuts[:-1]) / 2
            masses, *parts = self._refined(means, densities, parts, cuts, middles)
        offset, scale, *params = (part.ravel() for part in parts)
        distributions = replace(distributions, params=params, offset=offset, scale=scale, chances=masses.ravel())
        return distributions.where(distributions.chances > _NEGLIGIBLE)

    def _refined(
        self, guide: Array, densities: Array, values: Sequence[Array], cuts: Array, points: Array
    ) -> list[Array]:
        """On lines along which `guide` changes most: the masses between `cuts`, and the values at `points`."""
        rule = self.rule
        axes = range(rule.dimensions)
        best = np.argmax([np.abs(np.diff(rule.lines(guide, axis))).sum(axis=(1, 2)) for axis in axes], axis=0)

        def along_best(data: Array) -> Array:
            lines = np.concatenate([rule.lines(data[best == axis], axis) for axis in axes])
            return np.asarray(lines[:, rule.face_weights > 0].reshape(-1, rule.side))

        weights = np.tile(rule.face_weights[rule.face_weights > 0], len(guide))[:, None]
        lines = along_best(densities) * weights
        masses = np.maximum(lines @ np.diff(rule.accumulation(cuts)), 0)
        masses *= (lines @ rule.line_weights / np.maximum(masses.sum(axis=1), 1e-300))[:, None]
        found, matrix = [masses], rule.interpolation(points)
        for data in map(along_best, values):
            data = np.where(lines > 0, data, np.take_along_axis(data, lines.argmax(axis=1)[:, None], axis=1))
            smooth = data[:, :1] + (data - data[:, :1]) @ matrix
            found.append(np.fmin(np.fmax(smooth, data.min(axis=1)[:, None]), data.max(axis=1)[:, None]))
        return found

    def _segments(self, floats: Sequence[tuple[Array, Array]]) -> Array:
        """Short stretches over which the value is taken to be uniform: rows of their ends and their masses."""
        values, densities = map(np.concatenate, zip(*floats, strict=True))
        kept = densities @ self.rule.weights > 1e-10 * (densities @ self.rule.weights).sum()
        lines = max(1, int(kept.sum())) * int(np.count_nonzero(self.rule.face_weights))
        cuts = np.linspace(-1, 1, max(self.rule.side, _SEGMENTS // lines) + 1)
        masses, ends = self._refined(values[kept], densities[kept], [values[kept]], cuts, cuts)
        lows, highs = np.minimum(ends[:, 1:], ends[:, :-1]), np.maximum(ends[:, 1:], ends[:, :-1])
        return np.asarray(np.stack([lows, highs, masses])[:, masses > 0])


def _counts(distributions: Distributions) -> list[tuple[int, float]]:
    return _thinned(distributions).as_points() if len(distributions.chances) else []


def _thinned(distributions: Distributions) -> Distributions:
    """Few enough distributions to be quick. The light ones are sampled evenly, in the order of their means."""
    if len(distributions.chances) <= _MAX_DISTRIBUTIONS:
        return distributions
    distributions = distributions.where(distributions.moments(is_rough=True)[0].argsort())
    step = distributions.chances.sum() / _MAX_DISTRIBUTIONS
    is_light = distributions.chances < step
    taken = np.diff(np.floor((distributions.chances * is_light).cumsum() / step + 0.5), prepend=0) * step
    distributions = replace(distributions, chances=np.where(is_light, taken, distributions.chances))
    return distributions.where(distributions.chances > 0)


def _quantiles(segments: Array, distributions: Sequence[Distributions]) -> dict[float, float]:
    distributions = [_thinned(each) for each in distributions]
    total = segments[2].sum() + sum(each.chances.sum() for each in distributions)
    order = segments[0].argsort()
    lows, highs, masses = segments[:, order]
    before, reach = np.concatenate([[0], masses.cumsum()]), np.maximum.accumulate(highs)

    def below(x: float) -> float:
        near = slice(reach.searchsorted(x, "right"), lows.searchsorted(x, "right"))
        shares = np.fmin((x - lows[near]) / (highs[near] - lows[near]), 1)
        mass = (
            before[near.start]
            + shares @ masses[near]
            + sum(each.mass_below(np.array([x]))[0] for each in distributions)
        )
        return float(mass / total)

    found = {}
    for level in LEVELS:
        ends = np.concatenate([lows, *(each.quantiles(level) for each in distributions)])
        ranks = ends.argsort(kind="stable")
        running = np.concatenate([masses, *(each.chances for each in distributions)])[ranks].cumsum()
        ladder = ends[ranks[running.searchsorted(total * np.array([0.02, level, 0.98]))]]
        outer = float(ends.min()), float(max(ends.max(), highs.max(initial=-math.inf)))
        found[level] = _inverse(below, level, [*map(float, ladder[[1, 0, 2]]), *outer])
    return found


def _inverse(below: Callable[[float], float], level: float, guesses: Sequence[float]) -> float:
    """The least x with `level` at or below it, by the Illinois method. The guesses end with bounds."""
    ends: dict[bool, tuple[float, float]] = {}
    for x in guesses:
        if len(ends) < 2 and not any(x >= at if is_high else x <= at for is_high, (at, _) in ends.items()):
            gap = below(x) - level
            ends[gap >= 0] = x, gap
    if len(ends) < 2:
        return next(iter(ends.values()))[0]
    last = None
    for _ in range(200):
        (low, lack), (high, excess) = ends[False], ends[True]
        x = low + (high - low) * lack / (lack - excess)
        if not low < x < high:
            break
        gap = below(x) - level
        if abs(gap) < _PRECISION:
            return x
        ends[gap >= 0] = x, gap
        if last == (gap >= 0):
            ends[not last] = ends[not last][0], ends[not last][1] / 2
        last = gap >= 0
    return ends[True][0] if x > low else low
