"""How time and memory grow with the data and with the particles."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from statsmodels.tsa.api import UnobservedComponents

import ppc
from benchmarks import data
from benchmarks.timing import MODELS, PROGRAMS, THREADS, fastest, table, warm_run

# Linux starts a child's peak memory at its parent's, so a small process in between does the measuring.
_MEASURE = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(f"{time.perf_counter() - began:.2g} s, {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3:.0f} MB")"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _processes(Path(folder))
    _kalman()
    _regression()


def _measured(*args: object) -> str:
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "ppc", *map(str, args)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def _processes(folder: Path) -> None:
    def compiled(name: str, size: int) -> str:
        values, file = data.walk(size, 1000, 38, 123).round(1), folder / "input"
        if name == "literal":
            file.write_text(
                f"(defquery q (let [m (sample (normal 0 1))] (map #(observe (normal m 1) %) {values.tolist()}) m))"
            )
            return _measured("compile", file)
        file.write_text(
            json.dumps({"volume": values.tolist()} if name == "nile-last" else {"readings": data.with_gaps(values)})
        )
        return _measured("compile", MODELS / f"{name}.clj", "--data", file)

    def filtered(size: int, particles: float = 2e5) -> str:
        (folder / "returns").write_text(json.dumps({"returns": data.returns(size).tolist()}))
        return _measured(
            "run",
            PROGRAMS / "volatility.clj",
            "--data",
            folder / "returns",
            "--particles",
            particles,
            "--method",
            "smc",
        )

    def sampled(name: str, method: str, particles: float) -> str:
        home = PROGRAMS if name == "static" else MODELS.with_name("wide") / "models"
        return _measured("run", home / f"{name}.clj", "--particles", particles, "--method", method, "--seed", 1)

    table(
        ["Whole process", "small", "ten times that"],
        ["compile `nile-last`, 10,000 steps", *(compiled("nile-last", size) for size in (10**4, 10**5))],
        ["compile `tracking`, 10,000 steps", *(compiled("tracking", size) for size in (10**4, 10**5))],
        ["compile a literal of 10,000 numbers", *(compiled("literal", size) for size in (10**4, 10**5))],
        [
            "run `static`, 1e8 particles",
            *(_measured("run", PROGRAMS / "static.clj", "--particles", n, "--threads", THREADS) for n in (1e8, 1e9)),
        ],
        ["run `volatility` by `smc`, 500 steps", *map(filtered, (500, 5000))],
        ["run `volatility` by `smc`, 2e5 particles", *(filtered(500, n) for n in (2e5, 2e6))],
        ["run `outbreak`, a scalar kernel, 2e6 particles", *(sampled("outbreak", "importance", n) for n in (2e6, 2e7))],
        ["run `schedule` by `lmh`, 1e3 particles", *(sampled("schedule", "lmh", n) for n in (1e3, 1e4))],
        ["run `static` by `tempered`, 2e4 particles", *(sampled("static", "tempered", n) for n in (2e4, 2e5))],
    )


def _kalman() -> None:
    volume = data.walk(10**6, 1000, 38, 123)

    def theirs() -> float:
        model = UnobservedComponents(volume, "local level", loglikelihood_burn=0)
        model.ssm.initialize_known([0.0], [[1e7]])
        return float(model.loglike([15099, 1469.1]))

    def ours(cache: str) -> float:
        with patch.dict(os.environ, PPC_CACHE_DIR=cache):
            return ppc.load(MODELS / "nile-last.clj", data={"volume": volume}).run().log_evidence

    with tempfile.TemporaryDirectory() as cache:
        cold, _ = fastest(lambda: ours(tempfile.mkdtemp(dir=cache)))
        warm, evidence = fastest(lambda: ours(cache))
    rival, expected = fastest(theirs)
    assert abs(evidence / expected - 1) < 1e-5, "the models differ"
    rows = [
        [name, f"{seconds:.2g} s", f"{rival:.2g} s", f"{rival / seconds:.2g}x"]
        for name, seconds in (("empty cache", cold), ("cached kernel", warm))
    ]
    table(["Kalman filter, 1e6 observations, compilation counted", "ppc", "statsmodels", "ppc is faster by"], *rows)


def _regression() -> None:
    rows = [["`regression`, 20 columns", "to compile", "a particle"]]
    for size in (100, 100_000):
        values = data.regression(size, 20)
        seconds, _ = fastest(lambda values=values: ppc.load(MODELS / "regression.clj", data=values).source, 2)
        running, _ = warm_run(ppc.load(MODELS / "regression.clj", data=values), particles=2e6, method="importance")
        rows.append([f"{size:,} rows", f"{seconds:.2g} s", f"{running / 2e6 * 1e9:.3g} ns"])
    table(*rows)
