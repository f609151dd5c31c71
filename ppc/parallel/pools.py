"""Which pool a run has."""

import logging

from ppc.parallel.processes import Processes
from ppc.runtime.host import require_extra
from ppc.runtime.jobs import Pool


def pool_of(scheduler: object, threads: int) -> Pool:
    if scheduler is None:
        return Processes(threads)
    require_extra("a cluster", "cluster", "dask", "distributed")
    from ppc.parallel.cluster import Cluster

    return Cluster(scheduler)


def note_if_idle(pool: Pool, method: str | None = None) -> None:
    """Nobody should think that a cluster gave an answer that it did not. Rows have no one `method`."""
    if not pool.is_remote:
        return
    from ppc.inference.importance import METHODS as SAMPLERS

    stays = method is not None and method not in SAMPLERS
    if stays or not pool.was_used:
        reason = f"the method {method} runs on one machine" if stays else "the work was too small to share"
        logging.getLogger("ppc").warning("warning: the answer is from this machine, not the cluster: %s", reason)
