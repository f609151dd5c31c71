"""Which kind of tempered run answers: parallel chains in many dimensions, and else a population."""

import math
from itertools import count

import numpy as np

from ppc.grammar.errors import Error
from ppc.inference.diagnostics import besides_tails
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.inference.tempering.parallel_chains import ParallelChains
from ppc.inference.tempering.population import LEAST_WITH_LINEAGES, PopulationRun
from ppc.inference.tempering.walkers import Target, Walkers
from ppc.runtime.islands import GROUPS
from ppc.runtime.results.posterior import Posterior

_MAX_SIZE = 2**18
# A population's steps grow in number with the dimensions. In more than the second, it is too small to show their shape.
_FEW_DIMENSIONS, _MAX_DIMENSIONS = 16, 200


def tempered(target: Target, request: Request) -> Posterior:
    """Its log evidence is minus infinity if no first particle has weight, and NaN if it could not be estimated."""
    if request.particles and request.particles < GROUPS:
        raise Error(f"moves are tuned from the population, so they need --particles {GROUPS} or more")
    size = request.particles or _affordable_size(target, request)
    if target.dimensions is None:
        return _by_a_population(target, request, size)
    if size < LEAST_WITH_LINEAGES:
        return _by_chains(target, request, size, False)
    if request.particles or target.dimensions <= _FEW_DIMENSIONS:
        return _by_a_population(target, request, size)
    has_another_way = target.dimensions <= _MAX_DIMENSIONS
    found = _by_chains(target, request, GROUPS, has_another_way)
    is_dead = found.log_evidence == -math.inf
    if not is_dead and (not has_another_way or not (besides_tails(found) or _has_stalled(found, request))):
        return found
    if (size := _affordable_size(target, request)) < LEAST_WITH_LINEAGES:
        return found
    return _by_a_population(target, request, size)  # it weighs the modes that the chains may have settled in


def _has_stalled(found: Posterior, request: Request) -> bool:
    return (found.ess or 0) < (request.ess or DEFAULT_ESS) / 4


def _affordable_size(target: Target, request: Request) -> int:
    affordable = request.allowance() / 4 / target.work_per_walker
    return GROUPS if affordable < LEAST_WITH_LINEAGES else _rounded(min(affordable, target.usual_size))


def _rounded(size: float) -> int:
    return GROUPS * max(1, int(size / GROUPS))


def _budget(target: Target, request: Request, size: int) -> float:
    return max(request.allowance(), size * target.work_per_walker * 20 * bool(request.particles))


def _without_survivors(walkers: Walkers, size: int) -> Posterior:
    return Posterior("tempered", walkers.engine, {}, -math.inf, math.inf, size, 0.0, 0.0)


def _by_chains(target: Target, request: Request, size: int, may_give_up: bool) -> Posterior:
    generator = np.random.default_rng(request.seed)
    walkers = target.walkers(size, generator, request.threads)
    run = ParallelChains(walkers, generator, request, _budget(target, request, size))
    return run.posterior(request.ess or DEFAULT_ESS, may_give_up) or _without_survivors(walkers, size)


def _by_a_population(target: Target, request: Request, size: int) -> Posterior:
    wanted = request.ess or DEFAULT_ESS
    for attempt in count():
        generator = np.random.default_rng([request.seed, attempt])
        budget = _budget(target, request, size)
        walkers = target.walkers(size, generator, request.threads)
        run = PopulationRun(walkers, generator, request, budget)
        is_alive = run.anneal()
        cost, may_grow = walkers.work, not request.particles and not run.is_chains
        most = min((budget - cost) / max(3 * cost, 1), _MAX_SIZE / size) if may_grow else 0.0
        growth = run.growth_needed if is_alive else min(16.0, most)
        run.charge()
        if not 1.9 < growth <= most:
            if not is_alive:
                return _without_survivors(walkers, size)
            found = run.posterior(wanted)
            shortfall = wanted / max(found.ess or 0, 1)
            growth = min(max(2.0, 1.3 * shortfall), most, (budget - walkers.work) / max(2 * cost, 1))
            if shortfall <= 1 or found.symptoms.missed or not run.lineages_kept or growth < 1.9:
                return found
        size = _rounded(size * growth)
    raise AssertionError
