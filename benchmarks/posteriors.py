"""Hard posteriors under default settings, beside NumPyro's NUTS: the smallest effective sample size a second."""

import json
import os
import subprocess
import sys
import tempfile
from statistics import median

import ppc
from benchmarks.timing import SHARED, THREADS, fastest, table

CASES = {
    "hard/logistic": "cases/hard/logistic.data.json",
    "hard/arma": "public/posteriordb/arma.json",
    "hard/mixture": "public/posteriordb/low_dim_gauss_mix.json",
    "hard/gaussian-process": "public/posteriordb/gp_pois_regr.json",
    "conjugate/eight-schools": "public/posteriordb/eight_schools.json",
}
SEEDS = 5


def smallest_ess(values):
    """An integral counts as no more than the default target, however small its error."""
    return min((sd / mcse) ** 2 if mcse > 1e-4 * sd else 4_000 for sd, mcse in values)


def output_of(*command, **variables):
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=True).stdout


def ours(model, data):
    def whole(seed):
        with tempfile.TemporaryDirectory() as cache:
            options = ["--data", data, "--seed", str(seed), "--format", "json"]
            command = [sys.executable, "-m", "ppc", "run", model, *options, "--threads", str(THREADS)]
            seconds, text = fastest(lambda: output_of(*command, PPC_CACHE_DIR=cache), 1)
        return smallest_ess((each["sd"], each["mcse"]) for each in json.loads(text)["values"].values()) / seconds

    def warm(seed):
        seconds, result = fastest(lambda: loaded.run(seed=seed, threads=THREADS), 1)
        return smallest_ess((each.sd, each.mcse) for each in result.values.values()) / seconds

    loaded = ppc.load(model, data=data)
    method = loaded.run().method
    return method, median(map(whole, range(SEEDS))), median(map(warm, range(SEEDS)))


def theirs(name, data):
    command = [sys.executable, "-m", "benchmarks.numpyro_models", name.replace("-", "_"), data]
    seconds, _ = fastest(lambda: output_of(*command, "1"), 1)
    runs = [tuple(map(float, line.split())) for line in output_of(*command, str(1 + SEEDS)).splitlines()]
    return median(ess for ess, _ in runs) / seconds, median(ess / seconds for ess, seconds in runs[1:])


def main():
    if not SHARED.exists():
        return print(f"posteriors: skipped, as the published cases are not in {SHARED}; set PPC_SHARED")
    rows = [["Model", "method", "whole process", "NUTS", "ratio", "warm", "NUTS", "ratio"]]
    for case, file in CASES.items():
        name = case.split("/")[1]
        method, *rates = ours(str(SHARED / f"cases/{case}.clj"), str(SHARED / file))
        rivals = theirs(name, str(SHARED / file))
        cells = [(f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.2g}x") for a, b in zip(rates, rivals, strict=True)]
        rows.append([f"`{name}`", method, *cells[0], *cells[1]])
    return table(*rows)
