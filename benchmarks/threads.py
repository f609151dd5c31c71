"""What a second core gains: as a thread, as a process of the interpreter, and as a worker of a cluster."""

from functools import partial

from distributed import Client, LocalCluster

import ppc
from benchmarks import data
from benchmarks.timing import PROGRAMS, fastest, table

_CASES = [
    ("static", "native", "importance", 2e8),
    ("dynamic", "native", "importance", 1e8),
    ("volatility", "native", "smc", 5e5),
    ("dynamic", "interpreter", "importance", 1e7),
]


def main() -> None:
    rows = [["Model, `--opt none`", "Engine", "One thread", "Two are faster by", "Two Dask workers are faster by"]]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        for name, engine, method, size in _CASES:
            given = {"returns": data.returns()} if name == "volatility" else ()
            model = ppc.load(PROGRAMS / f"{name}.clj", data=given, opt="none")
            run = partial(model.run, particles=size, seed=1, engine=engine, method=method)
            places = [{"threads": 1}, {"threads": 2}, {"scheduler": client}]
            (one, *others), results = zip(*(fastest(partial(run, **place), 3) for place in places), strict=True)
            assert all(each.values == results[0].values for each in results), "the answers differ"
            rows.append([f"`{name}`", engine, f"{one:.3g} s", *(f"{one / each:.2f}x" for each in others)])
    table(*rows)
