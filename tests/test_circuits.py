"""Elimination orders and circuits, against enumeration."""

import numpy as np
import pytest
from graphs import assignments, enumerated, log_weights, random_graph, tallied

from ppc.compiler.circuits import small
from ppc.compiler.circuits.circuit import Circuit
from ppc.compiler.circuits.factors import FactorGraph, Factors

SEEDS = range(80)


def with_evidence(graph, row):
    parts = np.split(row, np.cumsum(graph.sizes)[:-1])
    extra = [Factors(np.array([[variable]]), part[None]) for variable, part in enumerate(parts)]
    return FactorGraph(graph.sizes, [*graph.factors, *extra], graph.definitions)


def assert_same(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("scale", [1, 300, 1e5])
def test_evidence_and_marginals_match_enumeration(scale):
    for seed in SEEDS:
        graph, queries = random_graph(seed, scale=scale)
        beliefs, (log_evidence, marginals) = Circuit(graph, queries).sum_product(), enumerated(graph, queries)
        assert beliefs.log_evidence == pytest.approx(log_evidence)
        assert_same([each[0] for each in beliefs.marginals], marginals)
        alone = [np.array([[variable]]) for variable in range(len(graph.sizes))]
        circuit = Circuit(graph, alone)
        assert small.is_small(circuit)
        beliefs = small.sum_product(circuit)
        assert beliefs.log_evidence == pytest.approx(log_evidence)
        assert_same(beliefs.marginals, circuit.sum_product().marginals)


@pytest.mark.parametrize("scale", [0, 1])
def test_max_product_gives_one_best_assignment_even_among_ties(scale):
    for seed in SEEDS:
        graph, queries = random_graph(seed, scale=scale)
        beliefs, best = Circuit(graph, queries).max_product(), log_weights(graph, assignments(graph)).max()
        assert beliefs.log_evidence == pytest.approx(best)
        if best > -np.inf:
            states = np.array([[each.argmax() for each in beliefs.marginals[2:]]])
            assert log_weights(graph, states)[0] == pytest.approx(best)
            assert_same([each[0] for each in beliefs.marginals], tallied(graph, queries, states, 1))
