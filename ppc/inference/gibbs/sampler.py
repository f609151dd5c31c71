"""Gibbs sampling with annealing, for graphs too wide for a circuit.

Each group is a sequential Monte Carlo sampler over temperatures, which gives the evidence and weighs the
modes. Its chains then go on sweeping, for the marginals. Groups share only a schedule that a pilot chose.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs, FactorGraph, Scopes
from ppc.compiler.factor_graphs.tables import one_hot
from ppc.compiler.llvm import jit
from ppc.grammar.errors import Error
from ppc.inference.circuits.circuit import MAX_STORED
from ppc.inference.circuits.loops import in_threads
from ppc.inference.estimates import chances, effective_size
from ppc.inference.gibbs.sites import Sites
from ppc.inference.gibbs.sweeps import ARGUMENTS, LANES, sweeps
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.runtime.islands import GROUPS, Layout, resample
from ppc.runtime.population import Array, Indices, aligned
from ppc.runtime.results.posterior import MIN_ESS, MIN_GROUPS

Result = TypeVar("Result")
_SHARE_OF_BUDGET = 2 / 15  # for a run with no fixed size
_FEWEST_CHAINS = GROUPS * LANES
_OVERTIME = 2  # further runs, for an answer that is on the edge of being reliable
_DRAWS = 64  # from each chain
_STAGES = 24  # occasions to resample
_PILOT_VECTORS, _PILOT_SWEEPS, _PILOT_RATIO, _PILOT_LEVELS = 4, 32, 1.12, 100
_PENALTY = 12.0  # how far below the least possible entry an impossible one lies, while annealing
_MAX_SPAN = 1e6  # so that a running score keeps its digits
_NO_STATE = "no chain found a state that the evidence allows; it may be impossible, or only very hard to meet"


class _Plan(NamedTuple):
    vectors: int  # of chains, in each group
    sweeps: int  # while annealing
    draws: int = _DRAWS

    @property
    def gap(self) -> int:
        """The sweeps between draws."""
        return max(1, self.sweeps // (4 * self.draws))

    def work(self, sites: Sites) -> float:
        each_chain = (self.sweeps + self.gap * self.draws) * sites.sweep_work + self.draws * sites.draw_work
        return self.vectors * _FEWEST_CHAINS * each_chain


class _Path(NamedTuple):
    """Powers of the score, and how far along each is. Log weights have a variance near length squared over sweeps."""

    penalty: float
    powers: Array
    lengths: Array

    def schedule(self, sweeps: int) -> Array:
        """A part of the sweeps is spread evenly over the pilot's powers, in case it misjudged them."""
        marks = self.lengths + np.linspace(0, 0.2 * self.lengths[-1] + 1e-9, len(self.powers))
        return np.interp(np.linspace(0, marks[-1], sweeps + 1), marks, self.powers)


class _Chains:
    """Vectors of chains, which start as draws from the prior."""

    def __init__(self, sites: Sites, score: dict[str, Array], vectors: int, seed: Sequence[int], stop: Indices) -> None:
        self.sites, self.generator, count = sites, np.random.default_rng(seed), len(sites.sizes)
        self.states = aligned(vectors * count, LANES).view(np.intp).reshape(vectors, count, LANES)
        self.scores, self.log_weights = np.zeros((2, vectors, LANES))
        self.arrays = sites.arrays | score
        self.arrays |= {name: aligned(int(sites.sizes.max(initial=1)), LANES) for name in ("terms", "scores")}
        self.arrays |= {
            "stop": stop,
            "seeks_best": np.zeros(1, np.intp),
            "generator": self.generator.bit_generator.random_raw(4 * jit.host().lanes),
            "uniforms": aligned(count + 2, LANES),
        }
        self._call("evaluate")
        self._call("anneal", **sites.from_prior, powers=np.zeros(2), options=np.ones(1, np.intp))
        self._call("evaluate")

    def _call(self, name: str, **arrays: Array) -> None:
        own = {"states": self.states, "score": self.scores, "log_weights": self.log_weights}
        addresses, function = ARGUMENTS.addresses(self.arrays | arrays | own), sweeps().named[name]
        steps = [(list(ARGUMENTS.kinds).index(name), array.strides[0]) for name, array in own.items()]
        for _ in self.states:
            function(*addresses)
            for place, step in steps:
                addresses[place] += step

    def anneal(self, powers: Array) -> None:
        self._call("anneal", powers=powers, options=np.array([len(powers) - 1]))

    def mean_score(self, power: float, count: int) -> Array:
        """Over some sweeps at one power. Weights add the scores up if the power rises by a hair."""
        self.log_weights[:], rise = 0, 1e-9 * power + 1e-20
        self.anneal(power + rise * np.arange(count + 1))
        return self.log_weights.ravel() / (rise * count)

    def resample(self) -> None:
        log_weights = self.log_weights.ravel()
        ancestors = resample(log_weights, Layout(len(log_weights)), self.generator, is_wary=False)
        if ancestors is not None:
            vectors, lanes = np.divmod(ancestors.reshape(-1, LANES), LANES)
            self.states[:] = self.states[vectors, :, lanes].transpose(0, 2, 1)
            self.scores[:] = self.scores[vectors, lanes]

    def harden(self) -> None:
        """Correct the weights and scores from the softened tables to the true ones."""
        self.log_weights -= self.scores
        self._call("evaluate", logs=self.sites.tables.logs)
        self.log_weights += self.scores

    def gather(self, plan: _Plan, score: dict[str, Array]) -> tuple[float, Array, Array]:
        """The log of the mean weight, and the weighted means of the conditionals and of the counted queries."""
        conditionals, tallies = aligned(len(self.sites.base), LANES), np.zeros(self.sites.cells)
        total = float(np.logaddexp.reduce(self.log_weights, axis=None))
        if total > -math.inf:
            self.log_weights -= total
            sums = {"conditionals": conditionals, "tallies": tallies}
            self._call("gather", **score, **sums, options=np.array([plan.draws, plan.gap]))
        mean = total - math.log(self.log_weights.size)
        return mean, conditionals.sum(axis=1) / (plan.draws * plan.gap), tallies / plan.draws


class _Sampler:
    def __init__(self, graph: FactorGraph, queries: Sequence[Scopes], request: Request) -> None:
        self.queries, self.request = queries, request
        self.sites = Sites(graph, queries, uses_prior=not request.wants_map)
        if GROUPS * max(self.sites.cells, len(self.sites.base)) > 2 * MAX_STORED:
            raise Error(f"too many probabilities for Gibbs sampling: the limit is {2 * MAX_STORED // GROUPS:,}")
        self.spans = np.minimum(self.sites.spans(), _MAX_SPAN)
        self.budget = request.allowance(_SHARE_OF_BUDGET)
        self.most_sweeps = max(16, int(0.75 * self.budget / (_FEWEST_CHAINS * self.sites.sweep_work)))
        self.runs = 0
        sweeps()

    def _each_group(
        self, score: dict[str, Array], vectors: int, job: Callable[[_Chains], Result], count: int = GROUPS
    ) -> list[Result]:
        self.runs += 1

        def work(group: int, stop: Indices) -> Result:
            return job(_Chains(self.sites, score, vectors, (self.request.seed, self.runs, group), stop))

        found = []
        with closing(in_threads(work, count, self.request.threads)) as results:
            for result in results:
                found.append(result)
                if self.request.progress and count == GROUPS:
                    self.request.progress("gibbs", len(found), count)
        return found

    def path(self) -> _Path:
        """Impossible entries are first made merely unlikely, so that chains can cross them, but no more than needed."""
        penalty = float(self.spans.max(initial=0)) + _PENALTY
        for _ in range(3):
            path, allowed = self._pilot(penalty)
            if allowed > 0.7:
                break
            penalty *= 4
        return path

    def _pilot(self, penalty: float) -> tuple[_Path, float]:
        """The path, and the part of the chains that ended in a possible state."""
        has_zeros = self.sites.tables.logs.min(initial=0) <= -penalty
        first = 0.2 / max(penalty if has_zeros else self.spans.max(initial=0), 1)
        levels = min(math.ceil(-math.log(first) / math.log(_PILOT_RATIO)), _PILOT_LEVELS)
        powers = np.append(0, np.geomspace(first, 1, levels))
        count = max(1, min(_PILOT_SWEEPS, self.most_sweeps // levels))

        def job(chains: _Chains) -> tuple[Array, Array]:
            means = [[chains.mean_score(power, count) for _ in range(3)] for power in powers]
            chains.harden()
            return np.array(means), chains.scores > -np.inf

        means, allowed = zip(*self._each_group(self.sites.score(penalty), 1, job, _PILOT_VECTORS), strict=True)
        # Sweeps are best spent where a chain's score wanders. What lasts between frozen chains, they would not mend.
        _, earlier, later = np.concatenate(means, axis=2).swapaxes(0, 1)
        speeds = (later - earlier).std(axis=1) * math.sqrt(count / 2)
        lengths = np.append(0, np.cumsum(np.diff(powers) * (speeds[1:] + speeds[:-1]) / 2))
        return _Path(penalty, powers, lengths), float(np.mean(allowed))

    def run(self, path: _Path, plan: _Plan) -> Beliefs:
        powers, stage = path.schedule(plan.sweeps), max(8, -(-plan.sweeps // _STAGES))
        hard = self.sites.score(float(self.spans.sum()) + 1000)

        def job(chains: _Chains) -> tuple[float, Array, Array]:
            for start in range(0, plan.sweeps, stage):
                chains.resample()
                chains.anneal(powers[start : start + stage + 1])
            chains.harden()
            return chains.gather(plan, hard)

        found = self._each_group(self.sites.score(path.penalty), plan.vectors, job)
        logs, conditionals, tallies = map(np.array, zip(*found, strict=True))
        marginals = self.sites.marginals(conditionals, tallies)
        return _from_groups(logs + self.sites.log_scale, marginals, _FEWEST_CHAINS * plan.vectors * plan.draws)

    def sample(self) -> Beliefs:
        """Run the particles asked for, or else grow the run until it is good enough or the budget ends."""
        path, particles, target = self.path(), self.request.particles, self.request.ess or DEFAULT_ESS
        plan = _Plan(1, int(min(max(4 * path.lengths[-1] ** 2, 64), self.most_sweeps)))
        if particles:
            vectors = -(-particles // (_FEWEST_CHAINS * _DRAWS))
            return _judged(self.run(path, _Plan(vectors, plan.sweeps, -(-particles // (_FEWEST_CHAINS * vectors)))))
        left = self.budget
        if plan.work(self.sites) > left / 4:  # a second run could be little larger
            plan = _Plan(1, self.most_sweeps, min(_DRAWS, self.most_sweeps))
        while True:
            beliefs = self.run(path, plan)
            left -= plan.work(self.sites)
            ess, groups = _effective(beliefs)
            room = (left if ess else left - 0.9 * self.budget) / plan.work(self.sites)
            if (ess >= target and groups > GROUPS / 2) or room < 2:
                break
            growth = min(max(2, 1.5 * target / max(ess, 1)), room)
            longer = 1 if groups > 0.8 * GROUPS else math.sqrt(growth)
            more = max(1, int(growth / longer))
            plan = _Plan(plan.vectors * more, int(plan.sweeps * growth / more))
        for _ in range(_OVERTIME):
            if MIN_ESS / 2 < _effective(beliefs)[0] < min(1.5 * MIN_ESS, target):
                beliefs = _pooled(beliefs, self.run(path, plan))
        return _judged(beliefs, self.request.ess)

    def best(self) -> Beliefs:
        """Anneal until the chains freeze, and take the best state that any of them ends in."""
        sites, scales = self.sites, self.spans[self.spans > 0]
        penalty = self.path().penalty
        count = min(self.most_sweeps // 2, 200 + 20 * len(sites.sizes))
        coldest = 40 / min(float(np.median(scales)) if len(scales) else 1, penalty)
        powers = np.concatenate(
            [[0], np.geomspace(min(1 / penalty, coldest), coldest, count), np.full(8, 1e6 * coldest)]
        )

        def job(chains: _Chains) -> tuple[float, Indices]:
            chains.arrays["seeks_best"][0] = 1
            chains.anneal(powers)
            chains.harden()
            states = chains.states.transpose(0, 2, 1).reshape(chains.scores.size, -1)
            logs = chains.scores.ravel() + sites.base[states + sites.state_starts][:, sites.is_drawn].sum(axis=1)
            return float(logs.max()), states[logs.argmax()].copy()

        vectors = -(-(self.request.particles or 1) // (_FEWEST_CHAINS * _DRAWS))
        found = self._each_group(sites.score(penalty), vectors, job)
        top, state = max(found, key=lambda each: each[0])
        warnings = [_NO_STATE] if top == -math.inf else []
        if sum(math.isclose(log, top, rel_tol=1e-12, abs_tol=1e-9) for log, _ in found) < 2:
            warnings.append(
                f"only one of {GROUPS} groups of chains found this state, so there may well be a better one"
            )
        marginals = one_hot(sites.sizes, self.queries, state)
        return Beliefs("gibbs", sites.log_scale + top, marginals, np.ones(1), is_exact=False, warnings=warnings)


def gibbs(graph: FactorGraph, queries: Sequence[Scopes], request: Request) -> Beliefs:
    """A particle is a draw that is kept, and their number is rounded up to a multiple of the chains.

    A log evidence of minus infinity with a warning means only that no possible state was found.
    """
    sampler = _Sampler(graph, queries, request)
    if sampler.sites.is_impossible:
        marginals = one_hot(graph.sizes, queries, np.zeros_like(graph.sizes))
        return Beliefs("gibbs", -math.inf, marginals, np.ones(1))
    return sampler.best() if request.wants_map else sampler.sample()


def _from_groups(logs: Array, marginals: Sequence[Array], particles: int) -> Beliefs:
    """`logs` has each group's estimate of the log evidence."""
    total = float(np.logaddexp.reduce(logs))
    if total == -math.inf:
        return Beliefs("gibbs", total, marginals, np.full(GROUPS, 1 / GROUPS), math.inf, particles, is_exact=False)
    shares = np.exp(logs - logs.max())
    shares /= shares.sum()
    error = math.sqrt(np.sum((shares - 1 / GROUPS) ** 2) * GROUPS / (GROUPS - 1))
    return Beliefs("gibbs", total - math.log(GROUPS), marginals, shares, error, particles, is_exact=False)


def _pooled(*runs: Beliefs) -> Beliefs:
    """Runs of one plan, joined group by group."""
    particles, top = sum(run.particles for run in runs), max(run.log_evidence for run in runs)
    masses = np.array([run.shares * math.exp(run.log_evidence - top) * run.particles / particles for run in runs])
    totals = masses.sum(axis=0)
    parts = masses / np.where(totals > 0, totals, 1)
    marginals = [np.einsum("rg,rg...->g...", parts, each) for each in zip(*(r.marginals for r in runs), strict=True)]
    with np.errstate(divide="ignore"):
        return _from_groups(top + np.log(GROUPS * totals), marginals, particles)


def _effective(beliefs: Beliefs) -> tuple[float, float]:
    """The effective samples of the worst marginal, and the groups that share the evidence."""
    if beliefs.log_evidence == -math.inf:
        return 0.0, 0.0
    found = (chances(beliefs, index) for index in range(len(beliefs.marginals)))
    sizes = [effective_size(chance * (1 - chance), error) for chance, error in found]
    return min([beliefs.particles, *sizes]), 1 / float(beliefs.shares @ beliefs.shares)


def _judged(beliefs: Beliefs, wanted_ess: float | None = None) -> Beliefs:
    (ess, groups), remedy = _effective(beliefs), "try a larger --effort"
    if not groups:
        warning = _NO_STATE
    elif groups < MIN_GROUPS:
        spread = f"about {groups:.0f} of {GROUPS} groups of chains hold the evidence"
        warning = f"the annealing was too quick: {spread}, so the standard errors are not sound; {remedy}"
    elif ess < MIN_ESS:
        warning = (
            f"the groups of chains disagree: only {ess:.0f} effective samples, where {MIN_ESS} are needed; {remedy}"
        )
    elif wanted_ess and ess < wanted_ess:
        warning = f"the work budget ran out at {ess:.0f} of the {wanted_ess:.0f} effective samples"
    else:
        return beliefs
    return replace(beliefs, warnings=[warning])
