"""The table of cases."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.timing import SHARED
from benchmarks.wide import data
from ppc.runtime.distributions import FAMILIES

HERE = Path(__file__).parent
_PROCESSES = {"categorical-crp": "CRP", "categorical-dp": "DP"}  # that produce these families


class Case(NamedTuple):
    """`job` is a method that both sides use, or "exact", or "fit", or "posterior", for which each picks its own."""

    name: str
    job: str
    size: int
    unit: str
    rival: str
    simulate: Callable[[np.random.Generator, int], dict] = data.nothing

    @property
    def source(self) -> Path:
        return SHARED / "cases/core/family-tree.clj" if self.name == "family-tree" else HERE / f"models/{self.name}.clj"

    def particles(self, scale: int) -> int | None:
        if self.job not in ("importance", "smc"):
            return None
        return self.size * scale if self.unit == "particles" else 4_000

    def write(self, scale: int, folder: Path) -> Path:
        """Put data.json in the folder, and give the model's file."""
        generator, size = np.random.default_rng(1), self.size * scale
        (folder / "data.json").write_text(json.dumps(self.simulate(generator, size), default=np.ndarray.tolist))
        if self.unit != "nodes":
            return self.source
        (folder / "network.bif").write_text(data.network_text(generator, size))
        return folder / "network.bif"


CASES = [
    Case("draw-reals", "importance", 100_000, "particles", "NumPy"),
    Case("draw-positives", "importance", 60_000, "particles", "NumPy"),
    Case("draw-lifetimes", "importance", 60_000, "particles", "NumPy"),
    Case("draw-counts", "importance", 30_000, "particles", "NumPy"),
    Case("draw-vectors", "importance", 20_000, "particles", "NumPy"),
    Case("weigh-reals", "importance", 50_000, "particles", "JAX", data.reals),
    Case("weigh-positives", "importance", 30_000, "particles", "JAX", data.positives),
    Case("weigh-lifetimes", "importance", 30_000, "particles", "JAX", data.lifetimes),
    Case("weigh-counts", "importance", 50_000, "particles", "JAX", data.counts),
    Case("weigh-vectors", "importance", 50_000, "particles", "JAX", data.vectors),
    Case("springs", "importance", 100_000, "particles", "JAX", data.springs),
    Case("family-tree", "importance", 2_000, "particles", "WebPPL"),
    Case("grammar", "importance", 1_000, "particles", "WebPPL"),
    Case("outbreak", "importance", 2_000, "particles", "WebPPL"),
    Case("restaurant", "importance", 2_000, "particles", "WebPPL", data.restaurant),
    Case("sticks", "importance", 1_000, "particles", "WebPPL", data.sticks),
    Case("schedule", "importance", 1_000, "particles", "WebPPL"),
    Case("heat-ring", "exact", 100, "steps", "statsmodels", data.heat_ring),
    Case("weather", "smc", 1_000, "particles", "JAX", data.weather),
    Case("ridge", "exact", 20, "columns", "LAPACK", data.ridge),
    Case("visits", "posterior", 50, "rows", "NumPyro", data.visits),
    Case("clinics", "posterior", 3, "groups", "NumPyro", data.clinics),
    Case("network", "exact", 10, "nodes", "pyAgrum", data.network_evidence),
    Case("fit-signal", "fit", 200, "steps", "statsmodels", data.signal),
    Case("fit-churn", "fit", 2_000, "rows", "statsmodels", data.churn),
    Case("trend", "exact", 1_000, "steps", "statsmodels", data.trend),
    Case("reservoir", "importance", 100, "days", "NumPy", data.reservoir),
]


def uncovered() -> list[str]:
    """The samplers and densities that no model calls."""
    timed = [each for each in FAMILIES if not (each.name.startswith("ppc/") or each.unlinked or each.name == "dirac")]
    names = [_PROCESSES.get(each.name, each.name) for each in timed]
    missing = []
    for part, files in {"sampler": ["draw-*.clj", "restaurant.clj"], "density": ["weigh-*.clj"]}.items():
        text = "".join(file.read_text() for each in files for file in (HERE / "models").glob(each))
        before = r"\(observe \(" if part == "density" else r"\(sample \("
        called = {*re.findall(before + r"([\w-]+)", text), *re.findall(r"\((CRP|DP) ", text)}
        missing += [f"the {part} of {name}" for name in names if name not in called]
    return missing
