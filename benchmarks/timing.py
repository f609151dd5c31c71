"""Clocks and tables."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import harmonic_mean
from typing import Any, TypeVar

import ppc

THREADS = 2
PROGRAMS, MODELS = Path(__file__).parent.parent / "programs", Path(__file__).with_name("models")
SHARED = Path(os.environ.get("PPC_SHARED", PROGRAMS.parent.parent / "shared"))  # published models and data
Answer = TypeVar("Answer")


def fastest(work: Callable[[], Answer], repeats: int = 5) -> tuple[float, Answer]:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        answer = work()
        seconds.append(time.perf_counter() - began)
    return min(seconds), answer


def warm_run(model: ppc.Model, repeats: int = 5, **options: Any) -> tuple[float, ppc.Result]:
    """The whole of `run`, summaries included, once its kernels are compiled. The ESS is averaged over seeds."""

    results: list[ppc.Result] = []

    def run() -> None:
        try:
            results.append(model.run(seed=len(results), threads=THREADS, **options))
        except ppc.Unreliable as unreliable:
            results.append(unreliable.result)

    run()
    seconds, _ = fastest(run, repeats)
    return seconds, replace(results[0], ess=results[0].ess and harmonic_mean([result.ess for result in results]))


def table(*rows: Sequence[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
