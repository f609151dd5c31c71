"""Sequential Monte Carlo, on independent islands whose spread gives the standard errors."""

from ppc.inference.runner import Runner
from ppc.runtime.islands import GROUPS
from ppc.runtime.results.posterior import Posterior

_SMALL_ISLAND, _CACHED_ISLAND, _LARGEST_ISLAND = 512, 4_096, 2**21


def smc(runner: Runner, particles: int) -> Posterior:
    """Islands start small enough for the cache, and are enlarged while a few hold most of the evidence."""
    wanted = max(particles // _CACHED_ISLAND, min(GROUPS, particles // _SMALL_ISLAND), 1)
    islands = 1 << wanted.bit_length() - 1
    while True:
        posterior = runner.run(particles, islands)
        fewer = max(1, islands // (16 if posterior.effective_groups > 2 else 256))
        is_settled = posterior.effective_groups > GROUPS / 3 or not posterior.has_resampled
        if is_settled or islands == 1 or particles > fewer * _LARGEST_ISLAND:
            return posterior
        islands = fewer
