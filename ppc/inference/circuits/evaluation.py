"""Runs a circuit's native passes, for many rows of evidence side by side."""

from collections.abc import Sequence

import numpy as np

from ppc.compiler.factor_graphs.ragged import starts_of
from ppc.compiler.factor_graphs.tables import split
from ppc.inference.circuits.circuit import Circuit, Rows
from ppc.inference.circuits.loops import stoppable
from ppc.inference.circuits.passes import ARGUMENTS, passes
from ppc.inference.circuits.semirings import LOG_SUM, MAX, PLAIN_SUM, Semiring
from ppc.runtime.population import Array, Indices, aligned

_LANES = 8
_MAX_STORED_IN_LANES = 2**21


def after_forward(circuit: Circuit, name: str, work: int, **arrays: Array) -> None:
    def job(stop: Indices) -> None:
        evaluation = _Evaluation(circuit, (PLAIN_SUM, LOG_SUM), 1, stop)
        evaluation.forward(None)
        evaluation.call(name, **arrays)

    stoppable(job, circuit.size + work)


def rows(circuit: Circuit, seeks_best: bool, logs: Array | None, wants: bool, weights: Array | None) -> Rows:
    count, layout, tables = 1 if logs is None else len(logs), circuit._layout, len(circuit._tables.logs)
    lanes = _LANES if count > 2 and layout.end <= _MAX_STORED_IN_LANES else 1
    log_evidence, marginals = np.empty(count), np.empty((count, layout.end - layout.queries_start))

    def job(stop: Indices) -> Array:
        evaluation = _Evaluation(circuit, (MAX,) if seeks_best else (PLAIN_SUM, LOG_SUM), lanes, stop)
        adjoints = evaluation.arrays["adjoints"]
        evaluation.arrays["option"][0] = wants
        for start in range(0, count, lanes):
            own, used = slice(start, start + lanes), min(lanes, count - start)
            log_evidence[own] = evaluation.forward(None if logs is None else logs[own])[:used]
            if stop[0]:
                break
            if start:
                adjoints[tables:] = 0
            adjoints[layout.queries_start - 1, :used] = 1 if weights is None else weights[own]
            evaluation.call("backward")
            marginals[own] = adjoints[layout.queries_start :, :used].T
        return adjoints[:tables]

    by_lane = stoppable(job, circuit.size * count)
    if weights is not None:
        marginals /= weights[:, None]
    gradients = split(by_lane.sum(axis=1), [block.tables.shape for block in circuit.graph.factors]) if wants else []
    return Rows(log_evidence, split(marginals, circuit._shapes), gradients)


class _Evaluation:
    """The memory of one call. It moves on to the next of its semirings if one underflows."""

    def __init__(self, circuit: Circuit, semirings: Sequence[Semiring], lanes: int, stop: Indices) -> None:
        layout, sizes = circuit._layout, circuit.elimination.sizes
        self._tables, self._lanes, self._semirings = circuit._tables, lanes, iter(semirings)
        self._sizes, self._starts = sizes, starts_of(sizes)

        def reals(rows: int) -> Array:
            return aligned(rows, lanes)

        self.arrays = {
            **layout.arrays,
            "stop": stop,
            "likelihoods": reals(int(sizes.sum()) + 1),
            "values": reals(layout.queries_start),
            "adjoints": reals(layout.end),
            "log_evidence": reals(1),
            "terms": reals(int(sizes.max(initial=1))),
            "offsets": np.zeros(layout.most_inputs + 1, np.intp),
            "digits": np.zeros(circuit.width + 1, np.intp),
            "option": np.zeros(1, np.intp),
        }
        self._addresses = ARGUMENTS.addresses(self.arrays)
        self._use_next_semiring()

    def _use_next_semiring(self) -> None:
        self._semiring = semiring = next(self._semirings)
        self._passes = passes(semiring, self._lanes)  # the code lives only as long as this does
        self.arrays["values"][: len(self._tables.logs)] = semiring.encode(self._tables.logs)[:, None]
        self.arrays["likelihoods"][:] = semiring.one

    def call(self, name: str, **arrays: Array) -> int:
        return self._passes.named[name](*(ARGUMENTS.addresses(self.arrays | arrays) if arrays else self._addresses))

    def forward(self, logs: Array | None) -> Array:
        """The log evidence in each lane."""
        log_scale = np.full(self._lanes, self._tables.log_scale)
        if logs is not None and logs.size:
            tops = np.maximum.reduceat(logs, self._starts, axis=1)
            tops[tops == -np.inf] = 0
            log_scale[: len(logs)] += tops.sum(axis=1)
            logs = logs - np.repeat(tops, self._sizes, axis=1) if tops.any() else logs
        while True:
            if logs is not None:
                self.arrays["likelihoods"][:-1, : len(logs)] = self._semiring.encode(logs).T
            if self.call("forward") or self.arrays["stop"][0]:
                log_scale += self.arrays["log_evidence"][0]
                return log_scale
            self._use_next_semiring()
