"""A smooth density as a target for tempering: what it would cost, and how many chains suit it."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppc.inference.hmc import mode_search
from ppc.inference.hmc.chains import Chains
from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.native import DensityValues
from ppc.inference.hmc.potential import Potential
from ppc.inference.tempering.walkers import USUAL_SIZE
from ppc.runtime.host import serial_blas

_EXPENSIVE_GRADIENT, _SMALL_SPACE = 4_000, 30
_ERROR_OF_LAPLACE, _FEW_DRAWS = 1.0, 10
_PILOT_WORK, _DIMENSIONS_OF_SERIAL_BLAS = 1e7, 16


@dataclass(frozen=True)
class Hamiltonian:
    potential: Potential

    @property
    def work_per_walker(self) -> float:
        dimensions = self.potential.dimensions
        return float(self.potential.work * (10 + 4 * dimensions**0.5) * (8 + 3 * dimensions**0.25))

    @property
    def dimensions(self) -> int:
        return self.potential.dimensions

    @property
    def usual_size(self) -> int:
        """Fewer chains save time only if the gradient is expensive, and they need a small space to show its shape."""
        is_expensive = self.potential.work > _EXPENSIVE_GRADIENT and self.potential.dimensions <= _SMALL_SPACE
        return USUAL_SIZE // 2 if is_expensive else USUAL_SIZE

    @cached_property
    def first(self) -> DensityValues:
        """Some first points, which lie a little wider than the prior's draws."""
        dimensions = self.potential.dimensions
        size = int(np.clip(_PILOT_WORK / self.potential.work, 32, 512))
        return LogDensity(self.potential, 1).at(np.random.default_rng(0).standard_normal((dimensions, size)))

    @property
    def may_fail(self) -> bool:
        return bool(self.first.is_rejected.any())

    @cached_property
    def _modes(self) -> list[mode_search.Mode]:
        """From the first points, resampled by their likelihoods."""
        generator, logs = np.random.default_rng(0), self.first.log_likelihoods
        if logs.max() == -math.inf:
            return []
        weights = np.exp(logs - logs.max())
        population = self.first.at(generator.choice(len(logs), len(logs), p=weights / weights.sum()))
        with np.errstate(all="ignore"), self.own_threads():
            return mode_search.search(population, LogDensity(self.potential, 1), generator)[0]

    def log_missed(self, log_evidence: float, draws: int | None) -> float:
        """A sampler lacks a mode that has more than all its evidence, or that too few of its draws can have reached."""
        shares = [
            mode.log_mass - log_evidence
            for mode in self._modes
            if mode.log_mass > log_evidence + _ERROR_OF_LAPLACE or (draws and draws * mode.reach < _FEW_DRAWS)
        ]
        missed = float(np.logaddexp.reduce([0.0, *shares]))
        return missed if missed > mode_search.LEAST_SHARE else 0.0

    def own_threads(self) -> AbstractContextManager[object]:
        """BLAS starts threads for larger matrices, and they would fight the chains' for the cores."""
        return nullcontext() if self.potential.dimensions < _DIMENSIONS_OF_SERIAL_BLAS else serial_blas

    def walkers(self, size: int, generator: np.random.Generator, threads: int) -> Chains:
        return Chains(self.potential, size, generator, threads)
