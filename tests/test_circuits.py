"""Elimination orders and circuits, against enumeration."""

import numpy as np
import pytest
from graphs import assignments, enumerated, log_weights, random_graph, tallied
from support import Z

from ppc.compiler.circuits.circuit import Circuit
from ppc.compiler.circuits.factors import FactorGraph, Factors

SEEDS = range(120)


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


@pytest.mark.parametrize("scale", [1, 400])
def test_rows_and_their_gradients_match_enumeration(scale):
    for seed in range(25):
        graph, queries = random_graph(seed, zeros=0.05)
        generator, circuit = np.random.default_rng(seed), Circuit(graph, queries)
        shape, weights = (11, graph.sizes.sum()), generator.uniform(1, 3, 11)
        logs = np.where(generator.random(shape) < 0.1, -np.inf, scale * generator.normal(size=shape))
        rows, best = (
            circuit.sum_product_rows(logs, wants_gradients=True, weights=weights),
            circuit.max_product_rows(logs),
        )
        gradients = [np.zeros(block.tables.shape) for block in graph.factors]
        for index, row in enumerate(logs):
            whole = with_evidence(graph, row)
            log_evidence, marginals = enumerated(whole, [*queries, *(block.scopes for block in graph.factors)])
            assert rows.log_evidence[index] == pytest.approx(log_evidence)
            assert best.log_evidence[index] == pytest.approx(log_weights(whole, assignments(graph)).max())
            assert_same([each[index] for each in rows.marginals], marginals[: len(queries)])
            for total, each in zip(gradients, marginals[len(queries) :], strict=True):
                total += weights[index] * (each if len(total) > 1 else each.sum(axis=0))
        assert_same(rows.gradients, gradients)


@pytest.mark.parametrize("scale", [1, 400])
def test_conditionals_multiply_to_the_posterior_and_draws_follow_it(scale):
    for seed in range(40):
        graph, queries = random_graph(seed, scale=scale)
        circuit, states, (log_evidence, marginals) = Circuit(graph, []), assignments(graph), enumerated(graph, queries)
        if log_evidence == -np.inf:
            continue
        product = np.ones(len(states))
        for variable, scope, chances in circuit.conditionals():
            product *= chances[tuple(states[:, [*scope, variable]].T)]
        assert_same([product], [np.exp(log_weights(graph, states) - log_evidence)])
        draws = circuit.draws(10_000, np.random.default_rng(seed))
        assert np.isfinite(log_weights(graph, draws)).all()
        for found, wanted in zip(tallied(graph, queries, draws, 1e-4), marginals, strict=True):
            assert (abs(found - wanted) <= Z * (np.sqrt(abs(wanted * (1 - wanted)) / 10_000) + 1e-4)).all()
