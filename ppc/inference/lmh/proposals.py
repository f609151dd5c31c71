"""The ways to change a trace's noise. Each walker takes one at random, and all are judged in one run."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ppc.grammar import ir
from ppc.inference.lmh.choices import Addresses, Traces
from ppc.inference.lmh.replay import MAX_NOISE
from ppc.inference.lmh.structures import Structures
from ppc.runtime.population import Array, Indices

_MANY = 8  # finite choices at one site: they are labels of data, and not the structure of a model
_WANTED_ALONE, _WANTED_TOGETHER = 0.4, 0.25  # rates of acceptance


class Move(IntEnum):
    REDRAW = 0  # one choice, from its prior
    STEP = 1  # one choice, by a random walk
    WALK = 2  # all choices but labels, by a random walk shaped like their structure's fit
    INDEPENDENCE = 3  # all choices but labels, to a draw from the fit of any structure
    DRIFT = 4  # all choices but finite ones, each its own part of the way to a draw from its prior
    RELABEL = 5  # some labels, from their priors


_SHARES = np.array([0.8, 1.2, 1.0, 2.0, 1.0, 1.0])


@dataclass
class Proposal:
    traces: Traces
    moves: Indices
    keeps_values: Array
    log_ratios: Array  # what is known before the run of the ratio of acceptance, apart from the likelihood
    signatures: Array  # that the run must end with, or NaN
    rows: Indices  # of the single choice that moves


class Proposer:
    """It moves a population of `size` walkers, and any surveyors that follow them."""

    def __init__(
        self, size: int, addresses: Addresses, guided: Collection[ir.Node], generator: np.random.Generator
    ) -> None:
        self.addresses, self.guided, self.generator = addresses, guided, generator
        self.label_sites = set(guided)
        self.size, self.structures = size, Structures(size)
        self.tells_values_apart = True  # a structure includes the values of its finite choices
        self.row_scales, self.row_weights = np.ones(0), np.ones(0)
        self.scales = np.full(len(Move), 0.7)
        self.rates = np.full(len(Move), 0.3)
        self.shares = _SHARES / _SHARES.sum()

    # Tuning.

    def regrouped(self, traces: Traces, log_likelihoods: Array, rise: float) -> Indices:
        """The walker that each surveyor is to copy."""
        rows, presence = self.addresses.rows, traces.is_present[:, : self.size].mean(axis=1)
        site_shares: Counter[ir.Node] = Counter()
        for row, share in zip(rows, presence.tolist(), strict=False):
            site_shares[row.site] += share
        label_sites = self.label_sites | {row.site for row in rows if row.is_finite and site_shares[row.site] > _MANY}
        is_changed, self.label_sites = label_sites != self.label_sites, label_sites
        self.row_weights = np.array([max(site_shares[row.site], 1) ** -0.5 for row in rows])
        self.row_weights[self._is_guided(len(rows))] *= 0.01
        counts = np.unique(self._signatures(traces)[: self.size], return_counts=True)[1]
        if self.tells_values_apart and np.sort(counts)[-16:].sum() < 0.5 * counts.sum():
            self.tells_values_apart, is_changed = False, True
        self.structures = Structures(self.size) if is_changed else self.structures
        return self.structures.surveyors(self._signatures(traces), log_likelihoods, rise, self.generator.random())

    def learn(self, traces: Traces, log_likelihoods: Array) -> None:
        self.structures.learn(self._signatures(traces), traces.noise, log_likelihoods, ~self._is_label(traces))

    def tune(self, proposal: Proposal, chances: Array) -> None:
        moves = proposal.moves
        tried, gained = (np.bincount(moves[: self.size], each, len(Move)) for each in (None, chances[: self.size]))
        self.rates += (gained - tried * self.rates) / (1.5 * tried + 10)
        self.scales *= np.exp(2 * (gained - _WANTED_TOGETHER * tried) / (tried + 5))
        self.scales = np.clip(self.scales, 1e-4, 1.0)
        shares = _SHARES * np.clip(self.rates / 0.15, 0.15, 1.0)
        shares[Move.INDEPENDENCE] *= 1 + 3 * self.rates[Move.INDEPENDENCE]
        shares[Move.RELABEL] *= bool(self.label_sites) * (0.1 if self._are_labels_free else 1)
        self.shares = shares / shares.sum()
        rows, size = proposal.rows[moves == Move.STEP], len(self.addresses.rows) + 1
        excess = np.bincount(rows, chances[moves == Move.STEP] - _WANTED_ALONE, size)
        scales = _padded(self.row_scales, size) * np.exp(2 * excess / (np.bincount(rows, None, size) + 2))
        self.row_scales = np.clip(scales, 1e-12, 2.0)

    # Proposing.

    def propose(self, old: Traces) -> Proposal:
        generator, size = self.generator, old.noise.shape[1]
        moves: Array = np.asarray(generator.choice(len(Move), size, p=self.shares))
        keeps_values = np.asarray((generator.random(size) < 0.5) & (moves != Move.DRIFT))
        traces = old.with_rows(len(old.noise))
        new = Proposal(traces, moves, keeps_values, np.zeros(size), np.full(size, np.nan), np.zeros(size, np.intp))
        if len(old.noise):
            is_alone = moves <= Move.STEP
            self._move_one(new, is_alone.nonzero()[0])
            self._move_together(new, self._signatures(old))
            self._drift(traces, (moves == Move.DRIFT).nonzero()[0])
            relabels = (moves == Move.RELABEL) | self._are_labels_free & ~(self._is_label(old)[new.rows] & is_alone)
            self._relabel(traces, relabels.nonzero()[0])
            new.log_ratios[(np.abs(traces.noise) >= MAX_NOISE).any(axis=0)] = -np.inf
        return new

    def log_ratios(self, old: Traces, proposal: Proposal, new: Traces) -> Array:
        """Of acceptance, apart from the likelihood and the kept values."""
        before, after = (_padded(self.row_weights, len(each.noise)) @ each.is_present for each in (old, new))
        ratios = proposal.log_ratios + np.where((proposal.moves <= Move.STEP) & (before > 0), np.log(before / after), 0)
        is_astray = ~np.isnan(proposal.signatures) & (proposal.signatures != self._signatures(new))
        return np.where(is_astray, -np.inf, ratios)

    def _move_one(self, new: Proposal, walkers: Indices) -> None:
        generator, noise = self.generator, new.traces.noise[:, walkers]
        totals = (_padded(self.row_weights, len(noise))[:, None] * (noise == noise)).cumsum(axis=0)
        rows = new.rows[walkers] = (totals < totals[-1] * (1 - generator.random(len(walkers)))).sum(axis=0)
        before, fresh = new.traces.noise[rows, walkers], generator.standard_normal(len(walkers))
        is_finite = self._is_finite(len(noise))[rows]
        scales = np.where(is_finite, 1.0, _padded(self.row_scales, len(noise))[rows]) * self._spread(len(walkers))
        is_step = new.moves[walkers] == Move.STEP
        after = np.where(is_step, before + scales * fresh, fresh)
        new.log_ratios[walkers] = np.where(is_step, (before**2 - after**2) / 2, 0)
        new.traces.change((rows, walkers), after)

    def _move_together(self, new: Proposal, signatures: Array) -> None:
        generator, noise, fits = self.generator, new.traces.noise, self.structures.fits
        walking, independent = ((new.moves == move).nonzero()[0] for move in (Move.WALK, Move.INDEPENDENCE))
        new.log_ratios[walking] = new.log_ratios[independent] = -np.inf  # unless its structure has a fit
        new.signatures[self.size :] = signatures[self.size :]
        for signature, each in fits.items():
            walkers = walking[signatures[walking] == signature]
            before = noise[np.ix_(each.rows, walkers)]
            scales = 2.4 * self.scales[Move.WALK] / len(each.rows) ** 0.5 * self._spread(len(walkers)) ** 0.5
            after = before + scales * each.fit.steps(len(walkers), generator)
            new.traces.change(np.ix_(each.rows, walkers), after)
            new.log_ratios[walkers], new.signatures[walkers] = (before**2 - after**2).sum(axis=0) / 2, signature
            walkers = independent[signatures[independent] == signature]
            new.log_ratios[walkers] = each.log_excess(noise[np.ix_(each.rows, walkers)])
        if fits:
            free, weights = independent[independent < self.size], np.array([each.weight for each in fits.values()])
            new.signatures[free] = generator.choice(list(fits), len(free), p=weights / weights.sum())
        for signature, each in fits.items():
            walkers = independent[new.signatures[independent] == signature]
            after = each.fit.draws(len(walkers), generator)
            new.traces.change(np.ix_(each.rows, walkers), after)
            new.log_ratios[walkers] -= each.log_excess(after)

    def _drift(self, traces: Traces, walkers: Indices) -> None:
        rows = (~self._is_finite(len(traces.noise))).nonzero()[0]
        noise, scales = traces.noise[np.ix_(rows, walkers)], _padded(self.row_scales, len(traces.noise))[rows, None]
        pulls = np.minimum(scales * self.scales[Move.DRIFT] * self._spread(len(walkers)) ** 0.5, 1)
        moved = np.sqrt(1 - pulls**2) * noise + pulls * self.generator.standard_normal(noise.shape)
        traces.change(np.ix_(rows, walkers), moved)

    def _relabel(self, traces: Traces, walkers: Indices) -> None:
        labels = self._is_label(traces).nonzero()[0]
        shares = np.maximum(self.scales[Move.RELABEL] * self._spread(len(walkers)), 1 / max(len(labels), 1))
        rows, columns = (self.generator.random((len(labels), len(walkers))) < shares).nonzero()
        traces.change((labels[rows], walkers[columns]), np.nan)

    def _spread(self, count: int) -> Array:
        """Factors for a scale, since one that suits most of the population may not suit a walker."""
        return np.exp(self.generator.uniform(-1.5, 1.5, count))

    @property
    def _are_labels_free(self) -> bool:
        """Whether new labels are nearly always accepted, and so can go along with every other move."""
        return bool(self.rates[Move.RELABEL] > 0.97)

    def _is_finite(self, rows: int) -> Array:
        return np.array([row.is_finite for row in self.addresses.rows[:rows]], bool)

    def _is_guided(self, rows: int) -> Array:
        return np.array([row.site in self.guided for row in self.addresses.rows[:rows]], bool)

    def _is_label(self, traces: Traces) -> Array:
        rows = self.addresses.rows[: len(traces.noise)]
        return np.array([row.is_finite and row.site in self.label_sites for row in rows], bool)

    def _signatures(self, traces: Traces) -> Array:
        """A hash of each walker's structure: a sum of whole numbers, so its order does not matter."""
        rows = (~self._is_label(traces)).nonzero()[0]
        codes = np.random.default_rng(0).integers(1, 2**30, (len(traces.noise), 2)).astype(float)
        signatures = codes[rows, 0] @ ~np.isnan(traces.noise[rows])
        rows = rows[self._is_finite(len(traces.noise))[rows] & self.tells_values_apart]
        return np.asarray(signatures + codes[rows, 1] @ (np.nan_to_num(traces.values[rows]) % 1024))


def _padded(entries: Array, size: int) -> Array:
    return np.append(entries, np.ones(max(size - len(entries), 0)))[:size]
