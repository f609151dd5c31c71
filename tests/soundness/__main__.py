"""Checks many generated programs on all cores: `python -m soundness COUNT [FIRST_SEED]`, from the tests folder."""

import gc
import logging
import os
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from support import FailOnInternalError

from soundness.checking import check


def _prepare_worker():
    gc.set_threshold(50_000, 20, 100)  # compiling makes many objects and little garbage
    logging.getLogger("ppc").addHandler(FailOnInternalError())


def _counts(seed):
    try:
        outcome = check(seed, draws_lots=seed % 3 == 0)  # for a third of them, to save time
    except KeyboardInterrupt:
        raise
    except BaseException as fault:  # an internal error comes as pytest's failure, which is no Exception
        print("".join(traceback.format_exception_only(fault)), flush=True)
        return Counter({"programs": 1, "failed": 1})
    paths = outcome.natural_paths | outcome.forced_paths
    return Counter(f"path: {name}" for name in paths) + Counter({
        "programs": 1,
        "answers": outcome.answers,
        "refusals": outcome.refusals,
        "took a path by their own size": bool(outcome.natural_paths),
        "took a path, also when forced": bool(paths),
    })  # fmt: skip


def main(count, first=0):
    totals = Counter(failed=0)
    with (
        tempfile.TemporaryDirectory() as os.environ["PPC_CACHE_DIR"],
        ProcessPoolExecutor(initializer=_prepare_worker) as pool,
    ):
        for counts in pool.map(_counts, range(first, first + count), chunksize=10):
            totals.update(counts)
    for name, total in sorted(totals.items()):
        print(f"{total:9,}  {name}")
    sys.exit(totals["failed"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
