"""Loopy belief propagation with damping, and Bethe's estimate of the evidence."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs, FactorGraph, Factors, Scopes
from ppc.compiler.factor_graphs.ordering import is_forest
from ppc.compiler.factor_graphs.ragged import Ragged, joined, starts_of
from ppc.compiler.factor_graphs.tables import dense, dense_size, one_hot, shape_of
from ppc.grammar.errors import Error
from ppc.inference.circuits.circuit import MAX_STORED, Circuit, TooWide
from ppc.inference.request import Request
from ppc.runtime.population import Array, Indices

DAMPING, TOLERANCE, MAX_ROUNDS = 0.5, 1e-9, 2_000
_WORK_BUDGET, _FEWEST_ROUNDS = 1e9, 100  # in entries visited
_FLOOR = -1e100  # for logs of messages, which can run away around a loop, and must not reach a false zero


def propagate(graph: FactorGraph, queries: Sequence[Scopes], request: Request) -> Beliefs:
    if dense_size(graph) + sum(math.prod(shape_of(graph.sizes, block)) for block in queries) > MAX_STORED:
        raise Error(f"belief propagation would need over {MAX_STORED:,} table entries; try --method gibbs")
    factors = _merged(dense(graph))
    if _is_forest(len(graph.sizes), factors):
        with suppress(TooWide):  # there, passing messages inward and then outward is what a circuit does
            circuit = Circuit(graph, queries)
            return replace(circuit.max_product() if request.wants_map else circuit.sum_product(), method="bp")
    with np.errstate(divide="ignore", invalid="ignore"):
        return _Messages(graph.sizes, factors, request).beliefs(queries)


def _merged(factors: Sequence[Factors]) -> list[Factors]:
    """One table for each set of variables, as two would make a loop. Scopes increase, and blocks differ in shape."""
    by_shape: dict[tuple[int, ...], list[Factors]] = {}
    for block in factors:
        for part in _sorted(block):
            by_shape.setdefault(part.tables.shape[1:], []).append(part)
    merged = []
    for shape, parts in by_shape.items():
        scopes, places = np.unique(np.concatenate([part.scopes for part in parts]), axis=0, return_inverse=True)
        tables = np.zeros((len(scopes), *shape))
        np.add.at(tables, places.ravel(), np.concatenate([part.tables for part in parts]))
        merged.append(Factors(scopes, tables))
    return merged


def _sorted(block: Factors) -> Iterator[Factors]:
    scopes = block.scopes
    tables = np.broadcast_to(block.tables, (len(scopes), *block.tables.shape[1:]))
    ranks = (scopes[:, :, None] > scopes[:, None, :]).sum(axis=2)
    patterns, which = (ranks, np.zeros(1)) if len(ranks) == 1 else np.unique(ranks, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        rows, (axes, columns) = which.ravel() == number, np.unique(pattern + 1, return_index=True)
        yield Factors(
            scopes[rows][:, columns], np.einsum(tables[rows], [0, *(pattern + 1).tolist()], [0, *axes.tolist()])
        )


def _is_forest(count: int, factors: Sequence[Factors]) -> bool:
    edges = []
    for scopes, _ in factors:
        edges.append(np.column_stack([scopes.ravel(), np.repeat(count + np.arange(len(scopes)), scopes.shape[1])]))
        count += len(scopes)
    return is_forest(count, edges)


class _Messages:
    """Logs of the messages from factors to variables, end to end. In every table the last axis is the scope."""

    def __init__(self, sizes: Indices, factors: Sequence[Factors], request: Request) -> None:
        self.sizes, self.starts, self.request = sizes, starts_of(sizes), request
        self.scopes = [block.scopes for block in factors]
        self.tables = [np.ascontiguousarray(np.moveaxis(block.tables, 0, -1)) for block in factors]
        self.states = joined(
            self.starts[column] + np.arange(sizes[column[0]])[:, None] for scopes in self.scopes for column in scopes.T
        )
        self.logs = np.zeros(len(self.states))
        # Ties between best states must break the same way everywhere.
        self.nudges = np.random.default_rng(request.seed).random(sizes.sum()) * (1e-6 * request.wants_map)

    def _by_axis(self, flat: Array) -> Iterator[list[Array]]:
        """For each block, views of its messages that broadcast against its tables."""
        start = 0
        for table in self.tables:
            views = []
            for axis, size in enumerate(table.shape[:-1]):
                shape, end = [1] * (table.ndim - 1), start + size * table.shape[-1]
                shape[axis] = size
                views.append(flat[start:end].reshape(*shape, -1))
                start = end
            yield views

    def _at_variables(self) -> tuple[Array, Array]:
        """Each variable's log chances, and the messages that it sends. Zeros are counted, as they cannot divide."""
        is_zero = self.logs == -np.inf
        finite = np.where(is_zero, 0, self.logs)
        sums, zeros = (np.bincount(self.states, each, len(self.nudges)) for each in (finite, is_zero))
        sums = sums + self.nudges
        whole = np.where(zeros > 0, -np.inf, sums)
        tops = np.repeat(np.nan_to_num(np.maximum.reduceat(whole, self.starts), neginf=0), self.sizes)
        outgoing = np.where(zeros[self.states] > is_zero, -np.inf, (sums - tops)[self.states] - finite)
        totals = np.repeat(np.add.reduceat(np.exp(whole - tops), self.starts), self.sizes)
        return whole - tops - np.log(np.maximum(totals, 1)), outgoing

    def _pass(self, outgoing: Array) -> None:
        fresh = np.empty_like(self.logs)
        for table, incoming, results in zip(self.tables, self._by_axis(outgoing), self._by_axis(fresh), strict=True):
            for axis, result in enumerate(results):
                others = tuple(each for each in range(len(results)) if each != axis)
                product = sum((incoming[each] for each in others), table)
                total = product.max(others, keepdims=True) if self.request.wants_map else _log_sum(product, others)
                result[:] = total - np.nan_to_num(total.max(axis, keepdims=True), neginf=0)
        self.logs = np.where(fresh > -np.inf, DAMPING * self.logs + (1 - DAMPING) * np.maximum(fresh, _FLOOR), fresh)

    def _settle(self) -> list[str]:
        """Pass messages until they stop changing, or else give a warning."""
        work = sum((table.size + 2_000) * (table.ndim - 1) for table in self.tables)
        rounds, before = int(np.clip(_WORK_BUDGET // (work + 1), _FEWEST_ROUNDS, MAX_ROUNDS)), np.inf
        for done in range(rounds):
            chances, outgoing = self._at_variables()
            now = np.exp(np.concatenate([chances, self.logs]))
            change, before = np.abs(now - before).max(initial=0), now
            if change < TOLERANCE:
                return []
            self._pass(outgoing)
            if self.request.progress:
                self.request.progress("bp", done + 1, rounds)
        return [
            f"belief propagation did not converge: after {rounds:,} rounds its messages still change by {change:.1g}; "
            "try --method gibbs"
        ]

    def beliefs(self, queries: Sequence[Scopes]) -> Beliefs:
        warnings = self._settle()
        singles, outgoing = self._at_variables()
        joints = [sum(incoming, table) for table, incoming in zip(self.tables, self._by_axis(outgoing), strict=True)]
        totals = [_log_sum(joint, tuple(range(joint.ndim - 1))) for joint in joints]
        if any(total.min() == -np.inf for total in totals):  # zeros only ever spread to impossible states
            return Beliefs("bp", -math.inf, one_hot(self.sizes, queries, 0 * self.sizes), np.ones(1))
        if self.request.wants_map:
            return self._best(singles, queries, warnings)
        joints = [joint - total for joint, total in zip(joints, totals, strict=True)]
        degrees = np.bincount(self.states, minlength=len(singles))
        log_evidence = _expected(singles, (degrees - 1) * singles) + sum(
            _expected(joint, table - joint) for joint, table in zip(joints, self.tables, strict=True)
        )
        marginals = [each[None] for each in self._marginals(queries, np.exp(singles), joints)]
        return Beliefs("bp", log_evidence, marginals, np.ones(1), is_exact=False, warnings=warnings)

    def _best(self, singles: Array, queries: Sequence[Scopes], warnings: list[str]) -> Beliefs:
        state = np.lexsort((-singles, Ragged(singles, self.sizes).owners))[self.starts] - self.starts
        log_weight = sum(
            float(table[(*state[scopes].T, np.arange(len(scopes)))].sum())
            for scopes, table in zip(self.scopes, self.tables, strict=True)
        )
        if log_weight == -math.inf:
            warnings = [*warnings, "belief propagation found no state that the evidence allows; try --method gibbs"]
        marginals = one_hot(self.sizes, queries, state)
        return Beliefs("bp", log_weight, marginals, np.ones(1), is_exact=False, warnings=warnings)

    def _marginals(self, queries: Sequence[Scopes], singles: Array, joints: Sequence[Array]) -> Iterator[Array]:
        """Variables that share no factor are taken to be independent."""
        holders: dict[int, list[tuple[list[int], Array]]] = {}
        if any(block.shape[1] > 1 for block in queries):
            for scopes, joint in zip(self.scopes, joints, strict=True):
                for scope, table in zip(scopes.tolist(), np.exp(np.moveaxis(joint, -1, 0)), strict=True):
                    for variable in scope:
                        holders.setdefault(variable, []).append((scope, table))

        def joint_of(asked: list[int]) -> Array:
            chances, left = np.ones(()), set(asked)
            states = dict(zip(sorted(left), np.ix_(*(range(self.sizes[each]) for each in sorted(left))), strict=True))
            while left:
                first = min(left)
                known = [([first], singles[self.starts[first] :][: self.sizes[first]]), *holders.get(first, ())]
                scope, table = max(known, key=lambda each: len(left.intersection(each[0])))
                part = table.sum(axis=tuple(axis for axis, each in enumerate(scope) if each not in left))
                chances = chances * part[tuple(states[each] for each in scope if each in left)]
                left -= set(scope)
            found = np.zeros(self.sizes[asked])
            found[tuple(states[each] for each in asked)] = chances
            return found

        for block in queries:
            shape = shape_of(self.sizes, block)
            if block.shape[1] == 1:
                yield singles[self.starts[block] + np.arange(shape[1])]
            else:
                yield np.reshape([joint_of(asked) for asked in block.tolist()], shape)


def _log_sum(logs: Array, axes: tuple[int, ...]) -> Array:
    top = np.nan_to_num(logs.max(axes, keepdims=True), neginf=0)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axes, keepdims=True)))


def _expected(log_chances: Array, values: Array) -> float:
    return float(np.where(log_chances > -np.inf, np.exp(log_chances) * values, 0).sum())
