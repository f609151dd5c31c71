"""Published Bayesian networks, beside pyAgrum's junction tree: the first answer, and each further row."""

import csv
import tempfile
from pathlib import Path

import numpy as np

import ppc
from benchmarks.timing import SHARED, THREADS, fastest, table

FOLDER = SHARED / "public/networks"
ROWS = {"alarm": 50_000, "andes": 2_000, "pigs": 2_000}
RIVAL_ROWS = 20
MISSING = 0.2


def main() -> None:
    if not all((FOLDER / f"{name}.bif").exists() for name in ROWS):
        print(f"Networks are skipped: set PPC_SHARED to a folder with {', '.join(ROWS)} as .bif files.\n")
        return
    with tempfile.TemporaryDirectory() as scratch:
        measured = [_compared(name, Path(scratch)) for name in ROWS]
    heads = ["ppc", "pyAgrum", "ppc is faster by"]
    table(["Loading, and all marginals", *heads], *(first for first, _ in measured))
    table(["Each further row; only ppc reads and prints CSV", *heads], *(further for _, further in measured))


def _cases(file: Path, count: int, scratch: Path) -> list[dict[str, str]]:
    """Draws of the network's leaves, with some cells missing."""
    import pyagrum

    network, generator = pyagrum.loadBN(str(file)), np.random.default_rng(1)
    leaves = [name for name in sorted(network.names()) if not network.children(name)]
    pyagrum.initRandom(1)
    pyagrum.generateSample(network, count, str(scratch / "draws.csv"), with_labels=True)
    with (scratch / "draws.csv").open(newline="") as draws:
        return [{name: row[name] * (generator.random() > MISSING) for name in leaves} for row in csv.DictReader(draws)]


def _compared(name: str, scratch: Path) -> tuple[list[str], list[str]]:
    import pyagrum

    file = FOLDER / f"{name}.bif"
    cases = _cases(file, ROWS[name], scratch)
    with (scratch / "rows.csv").open("w", newline="") as rows:
        writer = csv.DictWriter(rows, cases[0])
        writer.writeheader()
        writer.writerows(cases)
    evidence = [{key: state for key, state in case.items() if state} for case in cases[:RIVAL_ROWS]]
    network = pyagrum.loadBN(str(file))
    names = sorted(network.names())

    def theirs(engine: pyagrum.LazyPropagation, observed: dict[str, str]) -> list[list[float]]:
        engine.setEvidence(observed)
        engine.makeInference()
        return [engine.posterior(each).tolist() for each in names if each not in observed]

    def their_first() -> list[list[float]]:
        loaded = pyagrum.loadBN(str(file))
        return theirs(pyagrum.LazyPropagation(loaded), evidence[0])

    first, result = fastest(lambda: ppc.load(file, observe=evidence[0]).run(threads=THREADS))
    rival_first, expected = fastest(their_first)
    found = [chance for each in names if each not in evidence[0] for chance in result[each].probabilities.values()]
    assert np.allclose(found, np.concatenate(expected), atol=1e-5), "the answers differ"
    model, engine = ppc.load(file), pyagrum.LazyPropagation(network)
    seconds, _ = fastest(lambda: sum(map(len, model.rows(scratch / "rows.csv", threads=THREADS).as_csv())), 3)
    rival, _ = fastest(lambda: [theirs(engine, observed) for observed in evidence], 3)
    return _row(name, first, rival_first), _row(name, seconds / len(cases), rival / len(evidence))


def _row(name: str, ours: float, theirs: float) -> list[str]:
    return [f"`{name}`", f"{ours * 1e3:.3g} ms", f"{theirs * 1e3:.3g} ms", f"{theirs / ours:.3g}x"]
