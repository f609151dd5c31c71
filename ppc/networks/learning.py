"""Fits a network's tables to cases, by maximising their evidence.

The unknowns are the numbers written in the file, so the rows that share a `default` stay alike. The derivative of
the log evidence by a number's log is how often the cases are expected to use it, which the backward pass gives.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph, Factors
from ppc.compiler.factor_graphs.ragged import joined
from ppc.grammar.errors import Error
from ppc.inference.circuits.circuit import Circuit
from ppc.networks.cases import UNSEEN, Cases, batch_size, indicators, threaded_map
from ppc.networks.conflicts import conflict
from ppc.networks.evidence import Evidence, ancestors, by_shape
from ppc.networks.structure import Structure, is_rounded, items
from ppc.options import usable_cores
from ppc.outputs.report import Fit
from ppc.runtime.population import Array, Indices

_ROUNDS, _STEPS = 12, 100  # each round scales the unknowns afresh
_TARGET, _GOOD_ENOUGH = 1e-4, 1e-2  # for the slope, in log evidence for each standard error of an unknown
_NEVER = 1e-9  # expected uses
_NUDGE = 0.05


class Likelihood:
    """The log evidence of distinct cases, each with its `repeats`, as a function of the file's numbers."""

    def __init__(self, structure: Structure, evidence: Evidence, codes: Indices, repeats: Array) -> None:
        """`codes` has a column for every variable, hard evidence included."""
        self.structure, sizes = structure, structure.sizes
        ends = np.cumsum([0, *(table.places.max() + 1 for table in structure.tables)])
        self.places = [table.places + start for table, start in zip(structure.tables, ends, strict=False)]
        self.start, self._rows = np.zeros(ends[-1]), np.zeros(ends[-1], np.intp)
        for table, places in zip(structure.tables, self.places, strict=True):
            self.start[places] = table.values
            self._rows[places] = places[..., :1] if structure.is_bayesian else 0
        self._soft = [(variable, each) for variable, each in evidence.items() if not isinstance(each, int)]
        seen = {*np.flatnonzero((codes != UNSEEN).any(axis=0)).tolist(), *evidence}
        kept = ancestors(structure, set(seen)) if structure.is_bayesian else set(range(len(sizes)))
        self._tables = [
            (table.scope, places)
            for table, places in zip(structure.tables, self.places, strict=True)
            if kept.issuperset(table.scope)
        ]
        self.near_hidden = joined(places for scope, places in self._tables if not seen.issuperset(scope))
        self._variables, self.total = np.array(sorted(kept), np.intp), repeats.sum()
        is_complete = (codes[:, self._variables] != UNSEEN).all(axis=1)
        self._counted = np.zeros(ends[-1])
        complete = codes[is_complete]
        for scope, places in self._tables:
            np.add.at(
                self._counted,
                places[tuple(complete[:, each] for each in scope)],
                repeats[is_complete] if scope else repeats[is_complete].sum(),
            )
        self._codes, self._repeats = codes[~is_complete][:, self._variables], repeats[~is_complete]
        self._blocks = [(self._variables.searchsorted(scopes), places) for scopes, places in by_shape(self._tables)]
        self._circuit = None
        if len(self._codes) or not structure.is_bayesian:
            factors = [Factors(scopes, np.zeros(places.shape)) for scopes, places in self._blocks]
            self._circuit = Circuit(FactorGraph(sizes[self._variables], factors), [])

    def row_sums(self, values: Array) -> Array:
        """For each number, the sum over its row."""
        return np.bincount(self._rows, values)[self._rows]

    def __call__(self, numbers: Array) -> tuple[float, Array]:
        """The log evidence, and its derivatives by the logs of `numbers`."""
        with np.errstate(divide="ignore"):
            logs = np.log(numbers)
        uses, is_used = self._counted.copy(), self._counted > 0
        total = float(uses[is_used] @ logs[is_used])
        if self._circuit is None:
            return total, uses
        circuit = self._circuit.with_tables([logs[places] for _, places in self._blocks])
        size = batch_size(circuit.graph.sizes, circuit.size)
        batches = [slice(start, start + size) for start in range(0, len(self._codes), size)]
        parts = list(threaded_map(partial(self._summed, circuit), batches, usable_cores() if len(batches) > 1 else 1))
        if not self.structure.is_bayesian:
            everything = circuit.sum_product_rows(wants_gradients=True)
            if everything.log_evidence[0] == -math.inf:
                return -math.inf, uses
            parts.append((-self.total * everything.log_evidence[0], -self.total * joined(everything.gradients, float)))
        np.add.at(uses, joined(places for _, places in self._blocks), sum(gradient for _, gradient in parts))
        return total + float(sum(value for value, _ in parts)), uses

    def _summed(self, circuit: Circuit, batch: slice) -> tuple[float, Array]:
        sizes = circuit.graph.sizes
        logs = indicators(sizes, np.arange(len(sizes)), self._codes[batch])
        for variable, likelihoods in self._soft:
            start = sizes[: self._variables.searchsorted(variable)].sum()
            with np.errstate(divide="ignore"):
                logs[:, start : start + len(likelihoods)] += np.log(likelihoods)
        rows = circuit.sum_product_rows(logs, wants_gradients=True, weights=self._repeats[batch])
        return float(rows.log_evidence @ self._repeats[batch]), joined(rows.gradients, float)


def learned(cases: Cases, evidence: Evidence, digits: int | None) -> Fit:
    structure = cases.structure
    likelihood = Likelihood(structure, evidence, *_merged(cases, evidence))
    numbers = _start(likelihood)
    if likelihood(numbers)[0] == -math.inf:
        raise conflict(structure, evidence)
    improve = _improve_chances if structure.is_bayesian else _improve_weights
    for _ in range(_ROUNDS):
        numbers, slope = improve(likelihood, numbers)
        if slope < _GOOD_ENOUGH / 10:
            break
    if structure.is_bayesian:
        uses = likelihood(numbers)[1]
        numbers = _ratios(likelihood, np.where(uses > _NEVER, uses, 0), likelihood.start)
    numbers = np.where(np.isclose(numbers, likelihood.start, 1e-12, 0), likelihood.start, numbers)
    source = _rewritten(likelihood, numbers, digits)
    names = [
        structure.names[each.scope[-1]] if structure.is_bayesian else f"table {at}"
        for at, each in enumerate(structure.tables)
    ]
    values = {name: numbers[places] for name, places in zip(names, likelihood.places, strict=True)}
    warning = f"it did not converge in {_ROUNDS * _STEPS:,} steps; fit the output again to go on from there"
    return Fit(source, values, likelihood(numbers)[0], [warning] if slope > _GOOD_ENOUGH else [])


def _merged(cases: Cases, evidence: Evidence) -> tuple[Indices, Array]:
    """The distinct rows, with a column for every variable, and how often each comes."""
    seen, kind = Counter[bytes](), np.min_scalar_type(-int(cases.structure.sizes.max()) - 1)
    for records in cases.batches(1024):
        codes, faults = cases.codes(records)
        if faults:
            raise cases.table.located(records[min(faults)], faults[min(faults)].message)
        seen.update(map(np.ndarray.tobytes, codes.astype(kind, order="C")))
    whole = np.full((len(seen), len(cases.structure.names)), UNSEEN, kind)
    whole[:, cases.variables] = np.frombuffer(b"".join(seen), kind).reshape(len(seen), len(cases.variables))
    if (whole == UNSEEN).all():
        raise Error(f"{cases.table.name} has no row with a value in it, so there is nothing to fit")
    for variable, finding in evidence.items():
        whole[:, variable] = finding if isinstance(finding, int) else UNSEEN
    return whole, np.array(list(seen.values()), float)


def _start(likelihood: Likelihood) -> Array:
    """Zeros are kept unless a case contradicts one. A hidden variable's states, if alike, must be nudged apart."""
    numbers = likelihood.start.copy()
    if likelihood(numbers)[0] == -math.inf:
        numbers[numbers == 0] = _NUDGE * numbers[numbers > 0].min(initial=1) ** 0.25
    numbers[likelihood.near_hidden] *= np.random.default_rng(0).lognormal(0, _NUDGE, len(likelihood.near_hidden))
    return numbers / likelihood.row_sums(numbers) if likelihood.structure.is_bayesian else numbers


def _ratios(likelihood: Likelihood, uses: Array, otherwise: Array) -> Array:
    """A step of expectation-maximisation, which never lowers the evidence, and settles complete cases at once."""
    totals = likelihood.row_sums(uses)
    return np.where(totals > _NEVER, uses / np.maximum(totals, _NEVER), otherwise)


def _improve_chances(likelihood: Likelihood, numbers: Array) -> tuple[Array, float]:
    """The unknowns are roots of expected counts: all have a like curvature, and one can reach 0 in a few steps."""
    uses = likelihood(numbers)[1]
    numbers = _ratios(likelihood, uses, numbers)

    def chances(roots: Array) -> Array:
        squares: Array = roots * roots
        return squares / likelihood.row_sums(squares)

    def objective(roots: Array) -> tuple[float, Array]:
        value, uses = likelihood(numbers := chances(roots))
        excess = uses - numbers * likelihood.row_sums(uses)
        return value, np.divide(2 * excess, roots, out=np.zeros_like(roots), where=roots != 0)

    roots, slope = _climb(objective, 2 * np.sqrt(numbers * (likelihood.row_sums(uses) + 1)))
    return chances(roots), slope


def _improve_weights(likelihood: Likelihood, numbers: Array) -> tuple[Array, float]:
    """The unknowns are logs of the factors by which the weights change."""
    scale = 1 / math.sqrt(likelihood.total)

    def weights(steps: Array) -> Array:
        return numbers * np.exp(np.clip(steps * scale, -50, 50))

    def objective(steps: Array) -> tuple[float, Array]:
        value, excess = likelihood(weights(steps))
        return value, excess * scale

    steps, slope = _climb(objective, np.zeros(len(numbers)))
    return weights(steps), slope


def _climb(objective: Callable[[Array], tuple[float, Array]], start: Array) -> tuple[Array, float]:
    """A higher point, and the steepest slope there."""
    from scipy.optimize import minimize

    def negated(point: Array) -> tuple[float, Array]:
        value, gradient = objective(point)
        return -value, -gradient

    options = {"maxiter": _STEPS, "gtol": _TARGET, "ftol": 0, "maxcor": 20}
    found = minimize(negated, start, jac=True, method="L-BFGS-B", options=options)
    return found.x, float(abs(found.jac).max())


def _rewritten(likelihood: Likelihood, numbers: Array, digits: int | None) -> str:
    structure, texts = likelihood.structure, {}
    for table, places in zip(structure.tables, likelihood.places, strict=True):
        spans = [span for each in table.written for span in items(structure.source, *each)]
        changes: dict[int, float] = {}
        width = places.shape[-1] if structure.is_bayesian else 1
        for row, own in zip(places.reshape(-1, width), table.places.reshape(-1, width), strict=True):
            if (numbers[row] != likelihood.start[row]).any():
                changes.update(
                    zip(own.tolist(), _rounded(numbers[row].tolist(), digits, structure.is_bayesian), strict=True)
                )
        texts.update({spans[at]: repr(new) for at, new in changes.items() if new != float(spans[at].text)})
    return structure.source.rewritten(texts)


def _rounded(row: Sequence[float], digits: int | None, must_sum_to_one: bool) -> list[float]:
    """With more digits than were asked for, if the row could not otherwise be read back."""
    for count in range(digits or 15, 18):
        rounded = [float(f"{number:.{count}g}") for number in row]
        if not must_sum_to_one or is_rounded(rounded):
            break
    return rounded
