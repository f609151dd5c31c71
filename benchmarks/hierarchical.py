"""Models with groups or many coefficients under default settings, beside nutpie: the smallest ESS a second."""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, harmonic_mean, median

import ppc
from benchmarks.posteriors import output_of, smallest_ess
from benchmarks.timing import SHARED, THREADS, fastest, table

SEEDS = {"seeds": 5, "glmm-sites": 5, "glmm-poisson": 5, "diamonds": 5, "radon-mn": 5, "radon-all": 5, "irt-2pl": 5}
LONG_RUNS = {"horseshoe": 1}
FAILED_ESS = 100
RIVAL = [os.environ.get("PPC_NUTPIE_PYTHON", sys.executable), str(Path(__file__).with_name("nutpie_models.py"))]


def files_of(name):
    model = SHARED / f"cases/applied/{name}.clj"
    arguments = json.loads(model.with_suffix(".want.json").read_text())["args"]
    return str(model), str(model.parent / arguments[arguments.index("--data") + 1])


def ours(model, data, seeds):
    """The rate of a whole process, and that once compiled."""
    with tempfile.TemporaryDirectory() as cache:
        options = ["--data", data, "--seed", "1", "--format", "json", "--threads", str(THREADS)]
        command = [sys.executable, "-m", "ppc", "run", model, *options]
        seconds, text = fastest(lambda: output_of(*command, PPC_CACHE_DIR=cache), 1)
    whole = smallest_ess((each["sd"], each["mcse"]) for each in json.loads(text)["values"].values()) / seconds
    loaded = ppc.load(model, data=data)
    loaded.run(seed=0, ess=400, threads=THREADS)

    def warm(seed):
        seconds, result = fastest(lambda: loaded.run(seed=seed, threads=THREADS), 1)
        return smallest_ess((each.sd, each.mcse) for each in result.values.values()) / seconds

    return whole, harmonic_mean([warm(seed) for seed in range(1, seeds + 1)])


def theirs(name, data, seeds):
    with tempfile.TemporaryDirectory() as cache:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        found = json.loads(output_of(*RIVAL, name, data, str(seeds), **caches).splitlines()[-1])
    runs = found["runs"]
    if min(ess for ess, _ in runs) < FAILED_ESS:  # a stuck chain would sink the mean, and flatter ppc
        runs = [max(runs, key=lambda run: run[0] / run[1])]
    whole = median(ess / (seconds + found["setup"]) for ess, seconds in runs)
    return whole, harmonic_mean([ess / seconds for ess, seconds in runs])


def main():
    if not SHARED.exists():
        return print(f"hierarchical: skipped, as the published cases are not in {SHARED}; set PPC_SHARED")
    rows, ratios = [["Model", "whole process", "nutpie", "ratio", "warm", "nutpie", "ratio"]], {}
    for name, seeds in (SEEDS | LONG_RUNS).items():
        model, data = files_of(name)
        pairs = list(zip(ours(model, data, seeds), theirs(name, data, seeds), strict=True))
        ratios[name] = [a / b for a, b in pairs]
        rows.append([f"`{name}`", *(cell for a, b in pairs for cell in (f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.1f}x"))])
        print(*rows[-1], file=sys.stderr)
    whole, warm = (geometric_mean([ratios[name][at] for name in SEEDS]) for at in (0, 1))
    return table(*rows, ["geometric mean, without `horseshoe`", "", "", f"{whole:.1f}x", "", "", f"{warm:.1f}x"])
