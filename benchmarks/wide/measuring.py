"""Runs each side of a case in processes with a time limit, and checks that their answers agree."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.posteriors import smallest_ess
from benchmarks.timing import THREADS
from benchmarks.wide.cases import HERE, Case

_MODULES = {"NumPy": "numpy_models", "JAX": "jax_models", "NumPyro": "numpyro_models"}
_SIGMAS = 5.5  # among tens of thousands of comparisons
_UNRELIABLE = 3


def measure(case: Case, scale: int, limit: int, only_ppc: bool) -> dict:
    """Each side has `whole` and `warm` seconds, but lacks those that went over the limit or met an `error`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, particles = Path(scratch), case.particles(scale)
        model = case.write(scale, folder)
        worker = [sys.executable, "-m", "benchmarks.wide.worker", limit, particles or 0]
        ours = _facts([*worker, "ppc", model, case.job], folder, 6 * limit)
        if "answer" in ours:
            ours |= _command_line(case, model, particles, folder, limit)
        if only_ppc:
            theirs = {}
        elif case.rival == "WebPPL":
            theirs = _facts(["webppl", _webppl_file(case, particles, folder), "--random-seed", 1], folder, 3 * limit)
        else:
            module = _MODULES.get(case.rival, "exact_models")
            theirs = _facts([*worker, module, case.name.replace("-", "_")], folder, 6 * limit)
    answers = [side.pop("answer", None) for side in (ours, theirs)]
    for side, answer in zip((ours, theirs), answers, strict=True):
        side |= {key: answer[key] for key in ("method", "engine", "plan", "warnings", "ess") if key in (answer or {})}
        if answer and case.job == "posterior":
            side["ess"] = smallest_ess((each["sd"], each["mcse"]) for each in answer["values"].values())
    about = {"name": case.name, "job": case.job, "scale": scale, "size": case.size * scale, "unit": case.unit}
    found = {"ppc": ours, "rival": {"name": case.rival, **theirs}, "limit": limit}
    return about | found | {"disagreement": _disagreement(*answers) if all(answers) else None}


def _process(command: list, folder: Path, limit: int) -> tuple[str, dict]:
    """What it printed, with an empty cache, and its error if it failed for a reason other than time."""
    paths = os.pathsep.join(filter(None, [str(HERE.parent.parent), os.environ.get("PYTHONPATH")]))
    variables = {"PPC_CACHE_DIR": tempfile.mkdtemp(dir=folder), "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            list(map(str, command)), cwd=folder, env=os.environ | variables, capture_output=True, timeout=limit
        )
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode().rpartition("\n")[0], {}
    if done.returncode in (0, _UNRELIABLE, -signal.SIGALRM):
        return done.stdout.decode(), {}
    return done.stdout.decode(), {"error": (done.stderr or done.stdout).decode().strip()[-400:] or "killed"}


def _facts(command: list, folder: Path, limit: int) -> dict:
    began = time.time()
    text, facts = _process(command, folder, limit)
    for line in text.splitlines():
        facts |= json.loads(line) if line.startswith("{") and line.endswith("}") else {}
    if "answered_at" in facts:
        facts["whole"] = facts.pop("answered_at") - began
    return facts


def _command_line(case: Case, model: Path, particles: int | None, folder: Path, limit: int) -> dict:
    options = ["--data", "data.json"] if (folder / "data.json").stat().st_size > len("{}") else []
    options += [] if case.job == "fit" else ["--seed", 1, "--threads", THREADS, "--format", "json"]
    options += ["--method", case.job, "--particles", particles] if particles else []
    began = time.perf_counter()
    verb = "fit" if case.job == "fit" else "run"
    text, facts = _process([sys.executable, "-m", "ppc", verb, model, *options], folder, limit)
    whole = time.perf_counter() - began
    if facts or whole >= limit:
        return facts
    return {"whole": whole} | ({} if case.job == "fit" else {"whole stages": json.loads(text)["seconds"]})


def _webppl_file(case: Case, particles: int | None, folder: Path) -> Path:
    parts = [f"var data = {(folder / 'data.json').read_text()}, particles = {particles};"]
    parts += [(HERE / f"rivals/{name}.wppl").read_text() for name in (case.name, "forward")]
    (folder / "rival.wppl").write_text("\n".join(parts))
    return folder / "rival.wppl"


def _disagreement(ours: dict, theirs: dict) -> str | None:
    """The first of the rival's numbers that ppc's does not match, within the larger of their errors."""
    pairs = [("a param", *pair, 2e-3) for pair in zip(ours.get("fitted", ()), theirs.get("fitted", ()), strict=True)]
    if "log_evidence" in theirs:
        error = max(each.get("log_evidence_se") or 1e-4 for each in (ours, theirs))
        pairs.append(("the log evidence", ours["log_evidence"], theirs["log_evidence"], error))
    for name, other in theirs.get("values", {}).items():
        if (own := ours["values"].get(name)) is None:
            return f"ppc has no {name}"
        for state, chance in other.get("probabilities", {}).items():
            pairs.append((f"{name}={state}", own["probabilities"].get(state, 0), chance, 1e-6))
        if "mean" in other:
            error = max(own["mcse"], other["mcse"], 1e-5 * other["sd"])
            pairs.append((f"the mean of {name}", own["mean"], other["mean"], error))
            pairs.append((f"the sd of {name}", own["sd"], other["sd"], 2 * error))  # as tails may be heavy
    wrong = (each for each in pairs if not abs(each[1] - each[2]) <= _SIGMAS * math.sqrt(2) * each[3])
    return next((f"{what} is {own:.8g}, but the rival's is {other:.8g}" for what, own, other, _ in wrong), None)
