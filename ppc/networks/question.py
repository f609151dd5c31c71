"""Asks a network for some variables' marginals, under its evidence alone or under each of many rows too."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs
from ppc.grammar.errors import Error
from ppc.inference import estimates
from ppc.inference.circuits.circuit import Circuit, TooWide
from ppc.inference.finite.methods import answer
from ppc.inference.request import Request
from ppc.inputs.records import Record
from ppc.networks.cases import UNSEEN, Cases, batch_size, indicators, threaded_map
from ppc.networks.conflicts import Flags, conflict, culprits
from ppc.networks.evidence import Evidence, sliced
from ppc.networks.structure import Structure
from ppc.outputs.report import Result, result_of
from ppc.outputs.rows import Block
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.draws import Masked
from ppc.runtime.results.posterior import Estimate

_EXACT = np.ones(1)  # the shares of an answer that has one group


class Question:
    """With no variables `wanted`, all are. Answers are flat: the states of the first, then those of the next."""

    def __init__(
        self, structure: Structure, evidence: Evidence, wanted: Sequence[int], request: Request, seconds_to_read: float
    ) -> None:
        self.structure, self.evidence, self.request = structure, evidence, request
        self.wanted = wanted or range(len(structure.names))
        self._can_prune = bool(wanted) and not request.wants_map
        self._is_prior = structure.is_bayesian and not evidence and not request.wants_map  # so its evidence is just 1
        self._seconds = {"read": seconds_to_read, "compile": 0.0, "run": 0.0}

    def _prepare(self, observed: Sequence[int] = ()) -> None:
        """Leaves in the graph the variables that rows will observe."""
        self._sliced = sliced(self.structure, self.evidence, [*self.wanted, *observed] if self._can_prune else None)
        wanted = np.array(self.wanted)
        sizes, is_free = self.structure.sizes[wanted], np.isin(wanted, self._sliced.free)
        starts = sizes.cumsum() - sizes
        groups = [(size, is_free & (sizes == size)) for size in sorted(set(sizes[is_free].tolist()))]
        self._queries = [self._sliced.free.searchsorted(wanted[chosen])[:, None] for _, chosen in groups]
        self._places = [(starts[chosen, None] + np.arange(size)).ravel() for size, chosen in groups]
        self._known = np.zeros(sizes.sum())
        self._known[
            [start + self.evidence[each] for start, each in zip(starts[~is_free], wanted[~is_free], strict=True)]
        ] = 1

    def _flat(self, blocks: Sequence[Array], rows: int, known: Array) -> Array:
        flat = np.tile(known, (rows, 1))
        for places, block in zip(self._places, blocks, strict=True):
            flat[:, places] = block.reshape(rows, -1)
        return flat.clip(0, 1, out=flat)

    def result(self) -> Result:
        began = time.perf_counter()
        self._prepare()
        if self._sliced.log_constant == -math.inf:
            raise self._impossibility()
        compiled = time.perf_counter()
        beliefs = answer(self._sliced.graph, self._queries, self.request)
        if beliefs.log_evidence == -math.inf:
            doubt = Error(f"the evidence may be impossible: {'; '.join(beliefs.warnings)}")
            raise self._impossibility(doubt if beliefs.warnings else None)
        found = [estimates.chances(beliefs, block) for block in range(len(self._queries))]
        chances = self._flat([chance for chance, _ in found], 1, self._known)[0]
        errors = self._flat([error for _, error in found], 1, 0 * self._known)[0]
        self._seconds |= {"compile": compiled - began, "run": time.perf_counter() - compiled}
        is_certain = self._is_prior and beliefs.is_exact
        log_evidence = 0.0 if is_certain else beliefs.log_evidence + self._sliced.log_constant
        result = self._described(beliefs, log_evidence, chances, errors)
        return result if self.request.wants_map else replace(result, source=self._draws)

    def _draws(self, count: int, generator: "np.random.Generator") -> dict[str, Masked]:
        """Exact, whichever method gave the marginals."""
        try:
            circuit = Circuit(self._sliced.graph, [])
        except TooWide as refusal:
            raise Error(f"a network's draws come from its circuit, but this one is {refusal.message}") from None
        states = dict(zip(self._sliced.free.tolist(), circuit.draws(count, generator).T, strict=True))
        return {
            self.structure.names[each]: np.ma.MaskedArray(
                np.array(self.structure.states[each], object)[
                    states[each] if each in states else np.full(count, self.evidence[each])
                ],
                False,
            )
            for each in self.wanted
        }

    def _described(self, beliefs: Beliefs, log_evidence: float, chances: Array, errors: Array) -> Result:
        values, start, listed, listed_errors = {}, 0, chances.tolist(), errors.tolist()
        for variable in self.wanted:
            states = self.structure.states[variable]
            own, start = slice(start, start + len(states)), start + len(states)
            by_state, its_errors = dict(zip(states, listed[own], strict=True)), listed_errors[own]
            if self.request.wants_map:
                by_state = {max(by_state, key=by_state.__getitem__): 1.0}
            ess = (
                estimates.effective_size(chances[own] * (1 - chances[own]), errors[own])
                if any(its_errors)
                else math.inf
            )
            values[self.structure.names[variable]] = Estimate(
                probabilities=by_state, probabilities_se=dict(zip(by_state, its_errors, strict=False)), ess=ess
            )
        posterior = replace(estimates.posterior(beliefs, values), log_evidence=log_evidence)
        return result_of(posterior, self.structure.name, self.request.seed, "network", self._seconds)

    def _impossibility(self, doubt: Error | None = None) -> Error:
        """If a method only suspects it, `doubt` stands unless a circuit finds an impossible part of the evidence."""

        def part(flags: Flags) -> Evidence:
            return dict(item for item, flag in zip(self.evidence.items(), flags, strict=True) if flag)

        def is_impossible(_: Indices, flags: Flags) -> Flags:
            left = sliced(self.structure, part(flags[0]), ())
            try:
                return np.array(
                    [left.log_constant == -math.inf or Circuit(left.graph, []).sum_product().log_evidence == -math.inf]
                )
            except TooWide:
                return np.array([False])

        flags = culprits(np.ones((1, len(self.evidence)), bool), is_impossible)
        if doubt and not is_impossible(np.zeros(1, np.intp), flags)[0]:
            return doubt
        return conflict(self.structure, part(flags[0]))

    def blocks(self, cases: Cases) -> Iterator[Block] | None:
        """Exact answers from one circuit, unless that is too wide."""
        self._prepare(cases.variables)
        try:
            circuit = Circuit(self._sliced.graph, self._queries)
        except TooWide:
            return None
        if self._sliced.log_constant + circuit.sum_product().log_evidence == -math.inf:
            raise self._impossibility()
        batches = cases.batches(batch_size(self.structure.sizes, circuit.size))
        return threaded_map(partial(self._block, circuit, cases), batches, self.request.threads)

    def _block(self, circuit: Circuit, cases: Cases, records: Sequence[Record]) -> Block:
        codes, faults = cases.codes(records)
        logs = partial(indicators, circuit.graph.sizes, self._sliced.free.searchsorted(cases.variables))
        rows = (circuit.max_product_rows if self.request.wants_map else circuit.sum_product_rows)(logs(codes))
        impossible = np.flatnonzero(rows.log_evidence == -math.inf)

        def is_impossible(chosen: Indices, flags: Flags) -> Flags:
            part = np.where(flags, codes[impossible[chosen]], UNSEEN)
            return np.isneginf(circuit.sum_product_rows(logs(part)).log_evidence)

        beside = ", given the evidence that all rows share" if self.evidence else ""
        for at, flags in zip(impossible.tolist(), culprits(codes[impossible] != UNSEEN, is_impossible), strict=True):
            faults[at] = conflict(self.structure, cases.evidence(np.where(flags, codes[at], UNSEEN)), beside)
        chances = self._flat(rows.marginals, len(records), self._known)
        log_evidence = rows.log_evidence + self._sliced.log_constant
        log_evidence[self._is_prior & (codes == UNSEEN).all(axis=1)] = 0
        beliefs = Beliefs("max-product" if self.request.wants_map else "sum-product", 0, [], _EXACT)

        def result(at: int) -> Result:
            return self._described(beliefs, float(log_evidence[at]), chances[at], 0 * self._known)

        return Block(records, faults, log_evidence, chances, result)
