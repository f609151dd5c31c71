"""A program that is nothing but a factor graph, and its named values from that graph's marginals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs, FactorGraph, Factors, Scopes
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.record import Record
from ppc.grammar.values import Value
from ppc.inference import estimates
from ppc.inference.circuits.circuit import Circuit, TooWide
from ppc.inference.finite.methods import answer, circuit_of
from ppc.inference.request import Request
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.delayed.reporting import Marginal
from ppc.runtime.ops import Kind
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.draws import Masked, column_of
from ppc.runtime.results.mixtures import Distributions, distributions_of, mixture
from ppc.runtime.results.outcomes import Path, label_of, names
from ppc.runtime.results.posterior import Estimate, LazyEstimates, Posterior, not_a_number

Places = Sequence[tuple[int, int]]  # blocks, each with a row

_LARGEST_PLAIN = 1e100


class Block(NamedTuple):
    """One case of many values: where `mask` holds, they are as for `Case`.

    An array has a row for each scope of the `query`, or one for all, and a column for each joint state.
    """

    query: int
    mask: Array
    value: Value
    parts: Sequence[Array]

    def row(self, at: int) -> tuple[Array, list[Array]]:
        mask, *parts = (each[at if len(each) > 1 else 0] for each in (self.mask, *self.parts))
        return mask, parts


@dataclass
class Closed:
    graph: FactorGraph
    queries: Sequence[Scopes]
    blocks: Sequence[Block]
    places: Mapping[Path, Places]
    log_constant: float
    record: Record
    is_enumerated: bool = False

    def rule_out(self, prior: FactorGraph, doubts: Sequence[Factors]) -> None:
        """`doubts` mark the states in which the program fails. A run must show the fault, if one can be reached."""
        if doubts:
            marks = [Factors(each.scopes, np.where(each.tables, 1.0, 0.0)) for each in doubts]
            possible = [
                Factors(each.scopes, np.where(each.tables > -math.inf, 0.0, -math.inf)) for each in prior.factors
            ]
            try:
                most = Circuit(replace(prior, factors=[*possible, *marks]), []).max_product().log_evidence
            except TooWide:
                most = 1.0
            if most > 0.5:
                raise Obstacle("it may fail in some states of its finite variables")

    @cached_property
    def _named(self) -> dict[str, Places]:
        kept = {
            path: at for path, at in self.places.items() if any(self.blocks[each].value is not None for each, _ in at)
        }
        return dict(zip(names(list(kept)), kept.values(), strict=True))

    @cached_property
    def _is_plain(self) -> bool:
        """Whether every value is always there, is never NaN or nil, and is of a size whose square is a float."""

        def is_moderate(numbers: Array) -> bool:
            sizes = np.abs(numbers, dtype=float)
            return bool(((sizes < _LARGEST_PLAIN) & ((sizes == 0) | (sizes > 1 / _LARGEST_PLAIN))).all())

        constants = np.array([floating(block.value) for block in self.blocks if is_number(block.value)])
        return is_moderate(constants) and all(
            block.value is not None and block.mask.all() and all(map(is_moderate, block.parts)) for block in self.blocks
        )

    @cached_property
    def circuit(self) -> Circuit | TooWide:
        return circuit_of(self.graph, self.queries)

    def answer(self, request: Request) -> Posterior:
        """Its log evidence is minus infinity if no state was found possible."""
        beliefs = answer(self.graph, self.queries, request, lambda: self.circuit)
        if beliefs.log_evidence == -math.inf:
            return estimates.posterior(beliefs, {})
        is_joint = beliefs.method == "sum-product" and self._can_draw
        return replace(self._posterior(beliefs), source=self.draws if is_joint else None)

    @cached_property
    def _can_draw(self) -> bool:
        """One value may have a distribution of its own. The graph does not say how two depend on each other."""
        distributions = {at for at, each in enumerate(self.blocks) if isinstance(each.value, Marginal)}
        return (
            not distributions
            or sum(any(at in distributions for at, _ in places) for places in self.places.values()) == 1
        )

    def draws(self, count: int, generator: np.random.Generator) -> dict[str, Masked]:
        """Values with distributions of their own are drawn independently, given the finite variables."""
        assert isinstance(self.circuit, Circuit)
        states = self.circuit.draws(count, generator)
        return {name: self._looked_up(places, states, generator) for name, places in self._named.items()}

    def _looked_up(self, places: Places, states: Indices, generator: np.random.Generator) -> Masked:
        """A value in each row of `states`."""
        values: list[Value] = [None]
        chosen = np.zeros(len(states), np.intp)
        for at, row in places:
            block, joint = self.blocks[at], np.zeros(len(states), np.intp)
            mask, parts = block.row(row)
            for variable in self.queries[block.query][row]:
                joint = joint * self.graph.sizes[variable] + states[:, variable]
            met = joint[mask[joint]]
            if not isinstance(block.value, Marginal):
                met, among = np.unique(met, return_inverse=True)
                chosen[mask[joint]] = len(values) + among
                values += _values(block, [each[met] for each in parts], len(met))
            elif len(met):
                chosen[mask[joint]] = len(values) + np.arange(len(met))
                distributions = distributions_of(block.value, [each[met] for each in parts], np.ones(len(met)))
                values += distributions.draws(generator)
        numbers = np.array([floating(each) if is_number(each) else math.nan for each in values])
        labels = np.array([None if is_number(each) else label_of(each) for each in values], object)
        found: Masked = column_of(numbers, labels, any(type(each) is float for each in values))[chosen]
        return found

    def prepare(self) -> None:
        """Do now what no answer changes."""
        _ = self._named, self._is_plain

    def _posterior(self, beliefs: Beliefs) -> Posterior:
        values: Mapping[str, Estimate] = LazyEstimates(self._named, _Reader(self.blocks, beliefs).estimate)
        if not self._is_plain:
            values = {
                name: each for name, each in values.items() if each.quantiles or set(each.probabilities) - {"nil"}
            }
            for name, each in values.items():
                if each.mean is not None and math.isnan(each.quantiles[0.5]):
                    raise not_a_number(name)
        beliefs = replace(beliefs, log_evidence=beliefs.log_evidence + self.log_constant)
        return estimates.posterior(beliefs, values)


class _Reader:
    def __init__(self, blocks: Sequence[Block], beliefs: Beliefs) -> None:
        self.blocks, self.beliefs = blocks, beliefs
        self.by_group = [each.reshape(*each.shape[:2], -1) for each in beliefs.marginals]
        self.pooled = [each[0] if len(each) == 1 else estimates.averaged(beliefs, each)[0] for each in self.by_group]

    def estimate(self, places: Places) -> Estimate:
        points: list[tuple[Value, float]] = []
        distributions: list[Distributions] = []
        for at, row in places:
            block = self.blocks[at]
            mask, parts = block.row(row)
            chances = self.pooled[block.query][row] * mask
            if isinstance(block.value, Marginal):
                distributions.append(distributions_of(block.value, parts, chances))
            else:
                points += zip(_values(block, parts, len(mask)), chances.tolist(), strict=True)
        if any(value != value and chance > 0 for value, chance in points):
            return Estimate(math.nan, quantiles={0.5: math.nan})
        estimate = mixture(points, distributions)
        return self._with_errors(estimate, places) if len(self.beliefs.shares) > 1 and estimate.present else estimate

    def _with_errors(self, estimate: Estimate, places: Places) -> Estimate:
        """From how far each group's own estimate lies from the whole's."""
        shape = len(self.beliefs.shares)
        shift, counted, present = np.zeros((3, shape))
        masses = {label: np.zeros(shape) for label in estimate.probabilities}
        for at, row in places:
            block = self.blocks[at]
            mask, parts = block.row(row)
            is_met = mask & (self.pooled[block.query][row] > 0)
            chances, parts = self.by_group[block.query][:, row, is_met], [each[is_met] for each in parts]
            present += chances.sum(1)
            if isinstance(block.value, Marginal):
                values = distributions_of(block.value, parts, chances[0]).moments()[0].tolist()
            else:
                values = _values(block, parts, chances.shape[1])
            for value, column in zip(values, chances.T, strict=True):
                if is_number(value):
                    shift, counted = shift + column * (floating(value) - estimate.mean), counted + column
                if masses and (label := label_of(value)) in masses:
                    masses[label] += column

        def error(residuals: Array, mass: Array) -> float:
            return float(estimates.averaged(self.beliefs, residuals)[1] / (self.beliefs.shares @ mass))

        errors = {label: error(masses[label] - p * present, present) for label, p in estimate.probabilities.items()}
        errors = {
            label: max(errors[label], float(estimates.least_error(self.beliefs, p)))
            for label, p in estimate.probabilities.items()
        }
        if estimate.sd is not None:
            mcse = error(shift, counted)
            return replace(
                estimate, mcse=mcse, probabilities_se=errors, ess=estimates.effective_size(estimate.sd**2, mcse)
            )
        chances = np.array(list(estimate.probabilities.values()))
        ess = estimates.effective_size(chances * (1 - chances), np.array(list(errors.values())))
        return replace(estimate, probabilities_se=errors, ess=ess)


def _values(block: Block, parts: Sequence[Array], count: int) -> list[Value]:
    if not isinstance(block.value, Kind):
        return [block.value] * count
    values: list[Value] = parts[0].tolist()
    return [int(each) if math.isfinite(each) else each for each in values] if block.value is Kind.INT else values
