"""The headline: particle work beside hand-written JAX and C."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import ppc
from benchmarks import data, jax_models
from benchmarks.timing import PROGRAMS, SHARED, THREADS, fastest, table, warm_run

_MANY, _SOME = 1200 * jax_models.BLOCK * THREADS, 12 * jax_models.BLOCK * THREADS
_REPEATS = 15  # a run is so short that a few can all fall in a slow spell


def main() -> None:
    rows, rates = [["Work", "ppc", "JAX", "ppc is faster by"]], {}

    def compare(work: str, ours: float, theirs: float, unit: str) -> None:
        rows.append([work, f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}", f"{theirs / ours:.2g}x"])

    returns = data.returns()
    for name, block, size, steps, method in [
        ("static", jax_models.static, _MANY, 1, "importance"),
        ("dynamic", jax_models.dynamic, _MANY, 1, "importance"),
        ("volatility", jax_models.volatility(returns), _SOME, len(returns), "smc"),
    ]:
        model = ppc.load(PROGRAMS / f"{name}.clj", data={"returns": returns} if steps > 1 else (), opt="none")
        theirs, answer = fastest(jax_models.sampler(block, size), _REPEATS)
        ours, result = warm_run(model, _REPEATS, particles=size, method=method)
        assert abs(answer["log_evidence"] - result.log_evidence) < 10 * result.log_evidence_se, "the models differ"
        per = "a particle-step" if steps > 1 else "a particle"
        compare(f"`{name}`, `--opt none`, {per}", ours / size / steps * 1e9, theirs / size / steps * 1e9, "ns")
        if name == "static":
            static = ours / size * 1e9
        if steps == 1:
            slow, _ = warm_run(model, 3, particles=size // 20, method=method, engine="interpreter")
            compare(f"`{name}`, the same on the interpreter", slow * 20 / size * 1e9, theirs / size * 1e9, "ns")
            rates[name] = theirs / answer["ess"]
    for name, theirs in rates.items():
        ours, result = warm_run(ppc.load(PROGRAMS / f"{name}.clj"), _REPEATS, particles=_MANY, method="importance")
        compare(f"`{name}`, optimised, an effective sample", ours / result.ess * 1e9, theirs * 1e9, "ns")
    command = [Path(sys.executable).with_name("ppc"), "run", PROGRAMS / "static.clj", "--particles", "1e6"]
    ours, theirs = (
        fastest(lambda each=each: _process(each))[0] for each in (command, [sys.executable, jax_models.__file__])
    )
    compare("`static`, the whole process, 1e6 particles, empty cache", ours, theirs, "s")
    table(*rows)
    if floor := _floor():
        row = ["`static`, `--opt none`, a particle", f"{static:.3g} ns", f"{floor:.3g} ns", f"{static / floor:.2g}x"]
        table(["Work", "ppc", "C", "ppc's time over C's"], row)


def _floor() -> float | None:
    """Nanoseconds a particle of hand-written vector C, with a process on each core, by its best compiler and width."""
    source, times = SHARED / "peers" / "floor.c", []
    compilers = list(filter(shutil.which, ("gcc", "clang")))
    if not source.exists() or not compilers:
        print(f"The comparison with C is skipped: it needs a C compiler and {source}.\n")
        return None
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-w"]
    flags += ["-mprefer-vector-width=512"] * (platform.machine() == "x86_64")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as pool:
        program = Path(folder, "floor")
        for compiler, lanes in product(compilers, (4, 8)):
            text = re.sub(r"#define LANES \d+", f"#define LANES {lanes}", source.read_text())
            _printed([compiler, *flags, "-x", "c", "-", "-lm", "-o", program], text)
            for _ in range(3):
                lines = pool.map(_printed, [[program]] * THREADS)
                times.append(1 / sum(1 / float(re.findall(r"([\d.]+) ns", line)[0]) for line in lines))
    return min(times)


def _printed(command: list[str | Path], given: str = "") -> str:
    return subprocess.run(command, input=given, check=True, capture_output=True, text=True).stdout


def _process(command: list[str | Path]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(command, check=True, capture_output=True, env={**os.environ, "PPC_CACHE_DIR": cache})
