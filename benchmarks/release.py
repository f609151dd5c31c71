"""Whole processes on tables of data, beside the first release, which is taken from git."""

import compileall
import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import PROGRAMS, THREADS, fastest, table
from benchmarks.wide.cases import CASES

RELEASE = "17f6da2"
ROOT = PROGRAMS.parent
_LIMIT, _REPEATS, _WIDE_SCALE = 10, 3, 10
_UNRELIABLE = 3

_ROW = "(observe (normal (+ a (* b {})) sd) {})"
IDIOMS = {
    "map": f"(doall (map (fn [u v] {_ROW.format('u', 'v')}) x y))",
    "doseq": f"(doseq [[u v] (map vector x y)] {_ROW.format('u', 'v')})",
    "dotimes": f"(dotimes [i (count y)] {_ROW.format('(nth x i)', '(nth y i)')})",
    "loop": f"(loop [x x y y] (when (seq y) {_ROW.format('(first x)', '(first y)')} (recur (rest x) (rest y))))",
}
REGRESSION = """(defquery line [x y]
  (let [a (sample (normal 0 10)) b (sample (normal 0 10)) sd (sample (exponential 1))]
    {}
    {{:a a :b b :sd sd}}))"""
CONJUGATE = """(defquery rate [trials hits]
  (let [p (sample (beta 2 2))]
    (observe (binomial trials p) hits)
    p))"""


def seconds(tree: Path, folder: Path, arguments: Sequence[object]) -> float | None:
    """With kernels cached by an earlier run. None if it takes too long."""
    variables = {"PYTHONPATH": str(tree), "PPC_CACHE_DIR": str(folder / "cache")}

    def run() -> None:
        command = [sys.executable, "-m", "ppc", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, timeout=_LIMIT)
        assert done.returncode in (0, _UNRELIABLE), done.stderr.decode()

    try:
        run()
        return fastest(run, _REPEATS)[0]
    except subprocess.TimeoutExpired:
        return None


def _cell(time: float | None) -> str:
    return f"{time:.2f} s" if time else f"over {_LIMIT} s"


def _write_table(path: Path, **columns: np.ndarray) -> None:
    np.savetxt(path, np.column_stack(list(columns.values())), "%.6g", ",", header=",".join(columns), comments="")


def _regressions(trees: Sequence[Path], folder: Path) -> Iterator[list[str]]:
    generator, files = np.random.default_rng(0), {rows: folder / f"{rows}.csv" for rows in (200, 200_000)}
    for rows, file in files.items():
        x = generator.normal(size=rows)
        _write_table(file, x=x, y=1 + 2 * x + generator.normal(size=rows))
    for name, loop in IDIOMS.items():
        (folder / "line.clj").write_text(REGRESSION.format(loop))
        commands = [["run", "line.clj", "--seed", 1, "--data", file] for file in files.values()]
        yield [f"`{name}`", *(_cell(seconds(tree, folder, each)) for tree in trees for each in commands)]


def _rows(trees: Sequence[Path], folder: Path) -> list[str]:
    generator, commands = np.random.default_rng(0), []
    (folder / "rate.clj").write_text(CONJUGATE)
    for rows in (1, 10_000):
        trials = generator.integers(10, 1000, rows)
        _write_table(folder / f"{rows}.csv", trials=trials, hits=generator.binomial(trials, 0.3))
        commands.append(["run", "rate.clj", "--rows", f"{rows}.csv"])
    return ["beta and binomial", *(_cell(seconds(tree, folder, each)) for tree in trees for each in commands)]


def _wide_ratios(trees: Sequence[Path], folder: Path) -> Iterator[tuple[float, str]]:
    for case in (each for each in CASES if each.source.exists()):
        arguments: list[object] = ["fit" if case.job == "fit" else "run", case.write(_WIDE_SCALE, folder)]
        arguments += ["--data", "data.json"] if (folder / "data.json").read_text() != "{}" else []
        arguments += [] if case.job == "fit" else ["--seed", 1, "--threads", THREADS]
        if particles := case.particles(_WIDE_SCALE):
            arguments += ["--method", case.job, "--particles", particles]
        now, then = (seconds(tree, folder, arguments) or _LIMIT for tree in trees)
        print(f"{case.name}: {now:.2f} s, and {then:.2f} s in the release", file=sys.stderr)
        yield now / then, case.name


def main() -> None:
    with TemporaryDirectory() as scratch:
        folder, release = Path(scratch), Path(scratch) / "release"
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release, filter="data")
        compileall.compile_dir(release, quiet=1)
        trees = [ROOT, release]
        heads = ["A regression", "200 rows", "200,000 rows", "0.1.0, 200 rows", "0.1.0, 200,000 rows"]
        table(heads, *_regressions(trees, folder))
        table(["`--rows`", "1 row", "10,000 rows", "0.1.0, 1 row", "0.1.0, 10,000 rows"], _rows(trees, folder))
        ratios = sorted(_wide_ratios(trees, folder))
        mean = geometric_mean(ratio for ratio, _ in ratios)
        ends = [f"{ratio:.2f}x, `{name}`" for ratio, name in (ratios[0], ratios[-1])]
        table(["Time over 0.1.0's", "geometric mean", "best", "worst"], ["the wide models", f"{mean:.2f}x", *ends])
