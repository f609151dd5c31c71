"""Joint draws from finished cells: points come by inverting distribution functions, and the program runs at them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value
from ppc.inference.quadrature.cells import Boxes
from ppc.inference.quadrature.lookout import Lookout
from ppc.inference.quadrature.machine import Machine, Space
from ppc.inference.quadrature.rule import Rule, rule_of
from ppc.runtime.delayed.graph import Variable
from ppc.runtime.delayed.reporting import outcome
from ppc.runtime.distributions import Dist
from ppc.runtime.engine import Sample
from ppc.runtime.evaluator import Context, NoLiveParticles
from ppc.runtime.population import Array
from ppc.runtime.results.draws import Masked, kept_draws
from ppc.runtime.results.outcomes import Path
from ppc.runtime.results.summary import Summary, summarise

_BATCH, _PIECES = 2**12, 256  # a cell's density is taken to be level over each piece of an axis


@dataclass(frozen=True)
class Sampler:
    body: ir.Node
    context: Context
    space: Space
    boxes: Boxes
    densities: Array  # by cell and node, as shares of the whole mass
    names: Mapping[Path, str]

    def __call__(self, count: int, generator: np.random.Generator) -> Mapping[str, Masked]:
        summary, rule = Summary(), rule_of(self.space.dimensions)
        masses = self.densities @ rule.weights
        with np.errstate(all="ignore"):
            for start in range(0, count, _BATCH):
                cells = generator.choice(len(masses), min(_BATCH, count - start), p=masses / masses.sum())
                centres, radii, cases = self.boxes.where(cells)
                points = centres.T + radii.T * _inside(rule, self.densities[cells], generator)
                machine = _Drawing(self.context, self.space, points, cases, generator)
                summary.absorb(summarise(machine.sampled(self.body), machine.layout, None, 0, 0.5))
        if not summary.tallies.kept:
            raise Error("no drawn point has any weight; ask for more draws")
        return kept_draws(summary.tallies, self.names, count, generator)


def _inside(rule: Rule, densities: Array, generator: np.random.Generator) -> Array:
    """A point of each cell, axis by axis, each given those before."""
    pieces, points = np.diff(rule.accumulation(np.linspace(-1, 1, _PIECES + 1))), []
    for _ in range(rule.dimensions):
        grid = densities.reshape(len(densities), rule.side, -1)
        marginal = grid
        while marginal.shape[2] > 1:
            marginal = marginal.reshape(len(grid), rule.side, -1, rule.side) @ rule.line_weights
        running = np.maximum(marginal[..., 0] @ pieces, 1e-300).cumsum(axis=1)
        piece = (running < generator.random((len(grid), 1)) * running[:, -1:]).sum(axis=1)
        points.append((piece + generator.random(len(grid))) * (2 / _PIECES) - 1)
        densities = np.einsum("cnr,nc->cr", grid, rule.interpolation(points[-1]))
    return np.array(points)


class _Drawing(Machine):
    """What the program leaves undrawn is then drawn at random, each variable given the others."""

    def __init__(self, context: Context, space: Space, points: Array, cases: Array, generator: np.random.Generator):
        space = replace(space, choices=list(space.choices), used=set(space.used))
        super().__init__(context, space, points, cases, Lookout(rule_of(space.dimensions), 0), math.inf)
        self.generator, self.is_watched, self._has_ended = generator, False, False

    def sampled(self, body: ir.Node) -> Sample:
        """A point that lands just past a jump of the density has no weight, and the others stand in for it."""
        value = None
        try:
            result = self.execute(body, {})
            self._has_ended = True
            value = self.run(outcome(self, result, self.value_of))
        except NoLiveParticles:
            pass
        weights = np.where(self.log_weights + self.log_priors > -math.inf, 1.0, 0.0)
        place = self.place if value is not None and weights.any() else None
        return Sample(place, value, weights, 0.0, self.group_starts, 0.0, False)

    def draw_variable(self, variable: Variable, dist: Dist) -> Value:
        return self._read(dist)

    def _read(self, dist: Dist) -> Value:
        return dist.draw(self) if self._has_ended else super()._read(dist)
