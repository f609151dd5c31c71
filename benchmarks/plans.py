"""Effective samples a second under each --opt."""

import math

import ppc
from benchmarks import data
from benchmarks.timing import MODELS, PROGRAMS, table, warm_run

_OPTS = ("none", "static", "dynamic", "both", "auto")
_CHAIN = data.walk(40, 0, 1, 0.2)
_SPIKES = data.walk(16, 0, 1, 0.1) + [9 * (at % 6 == 4) for at in range(16)]
_CASES = [
    (PROGRAMS / "static.clj", {}, 10**7),
    (PROGRAMS / "dynamic.clj", {}, 10**7),
    (PROGRAMS / "line.clj", {}, 10**7),
    (MODELS / "both-worlds.clj", {"readings": _CHAIN, "final": _CHAIN[-1] + 4}, 2 * 10**6),
    (MODELS / "nile-noise.clj", {"volume": data.walk(100, 1100, 38, 123)}, 10**6),
    (MODELS / "regression.clj", data.regression(100, 5), 2 * 10**6),
    (MODELS / "eight-schools.clj", {"y": data.walk(8, 8, 1, 11), "sigma": [10, 15] * 4}, 3 * 10**6),
    (MODELS / "outliers.clj", {"readings": _SPIKES}, 10**6),
    (MODELS / "clusters.clj", {"points": [-2.3, 0.1, 2.5, -1.9, 2.8, 0.4, -2.2]}, 10**5),
]


def main() -> None:
    rows = [["Model", "particles", *(f"`{opt}`" for opt in _OPTS), "`auto` / best", "gain"]]
    for file, values, particles in _CASES:
        runs = {opt: warm_run(ppc.load(file, data=values, opt=opt), particles=particles) for opt in _OPTS}
        rates = {opt: math.inf if result.exact else result.ess / seconds for opt, (seconds, result) in runs.items()}
        cells = [f"{rates[opt]:.2g}".replace("inf", "exact") + "*" * (not runs[opt][1].reliable) for opt in _OPTS]
        plain, delayed = (
            warm_run(ppc.load(file, data=values, opt=opt), 1, particles=particles, method="importance")[1]
            for opt in ("none", "dynamic")
        )
        gain, best = delayed.ess / plain.ess, max(rates.values())
        merit = 1 if rates["auto"] == best else rates["auto"] / best
        rows.append([f"`{file.stem}`", f"{particles:.0e}", *cells, f"{merit:.2f}", f"{gain:.2g}"])
    table(*rows)
