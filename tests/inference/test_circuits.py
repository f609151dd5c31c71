"""Elimination orders and circuits, against enumeration."""

import numpy as np
import pytest
from graphs import assignments, enumerated, hidden_chain, ising, log_weights, random_graph, singles, tallied
from support import Z

from ppc.compiler.factor_graphs.factors import FactorGraph, Factors
from ppc.compiler.factor_graphs.ordering import eliminate
from ppc.inference.circuits import pictures, small
from ppc.inference.circuits.circuit import MAX_SIZE, Circuit, TooWide
from ppc.inference.finite.methods import answer
from ppc.inference.request import Request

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


def test_new_tables_leave_the_old_circuit_as_it_was():
    graph, other = ising(3, 0.5, 0.1), ising(3, -0.2, 0.3)
    circuit = Circuit(graph, [])
    changed = circuit.with_tables([block.tables for block in other.factors])
    assert changed.sum_product().log_evidence == pytest.approx(enumerated(other, [])[0])
    assert circuit.sum_product().log_evidence == pytest.approx(enumerated(graph, [])[0])


@pytest.mark.parametrize("method", ["exact", "gibbs", "bp"])
def test_a_graph_may_have_no_variables(method):
    graph = FactorGraph(np.zeros(0, np.intp), [Factors(np.zeros((2, 0), np.intp), np.array([-1.5]))])
    beliefs = answer(graph, [np.zeros((1, 0), np.intp), np.zeros((0, 1), np.intp)], Request(method))
    assert beliefs.log_evidence == pytest.approx(-3)
    np.testing.assert_allclose(beliefs.marginals[0], 1)


def test_weights_far_too_small_for_a_float_still_count():
    leaves = 4_000
    pairs = np.column_stack([np.zeros(leaves, np.intp), np.arange(1, leaves + 1)])
    tables = np.log([[[0.45, 0.45], [0.05, 0.05]], [[0.05, 0.05], [0.45, 0.45]]]).repeat(leaves // 2, axis=0)
    beliefs = Circuit(FactorGraph(np.full(leaves + 1, 2), [Factors(pairs, tables)]), [pairs[:1, :1]]).sum_product()
    assert beliefs.log_evidence == pytest.approx(np.log(2) + leaves / 2 * np.log(0.09))
    np.testing.assert_allclose(beliefs.marginals[0], 0.5)


def test_steps_consume_each_input_once_and_leave_the_kept_variables():
    for seed in range(40):
        generator = np.random.default_rng(seed)
        sizes, kept = generator.integers(1, 5, 25), set(generator.integers(25, size=seed % 4).tolist())
        blocks = [generator.integers(25, size=(12, arity)) for arity in range(4)]
        elimination, scopes = eliminate(sizes, blocks, kept), [set(row) for block in blocks for row in block.tolist()]
        for variable, scope, inputs in elimination.steps:
            assert {variable}.union(*(scopes[each] for each in inputs)) == {variable, *scope}
            scopes.append(set(scope))
        used = [each for step in elimination.steps for each in step.inputs]
        assert sorted(used + elimination.left) == list(range(len(scopes)))
        assert all(scopes[each] <= kept for each in elimination.left)
        assert sorted([*kept, *(step.variable for step in elimination.steps)]) == list(range(25))
        assert elimination.size == sum(sizes[[variable, *scope]].prod() for variable, scope, _ in elimination.steps)


def test_orders_reach_the_known_width_of_a_chain_and_a_grid():
    for graph, width in ((hidden_chain(20_000, 3), 1), (ising(16, 1, 0), 16)):
        assert eliminate(graph.sizes, [block.scopes for block in graph.factors]).width == width


@pytest.mark.parametrize("side", [30, 100])
def test_a_wide_grid_is_refused_with_its_width(side):
    with pytest.raises(TooWide, match=r"width \d\d") as refusal:
        Circuit(ising(side, 1, 0), [])
    assert refusal.value.width >= 30
    assert refusal.value.size > MAX_SIZE


def test_pictures_keep_names_as_text_and_stay_small():
    names = ['a"b', "c\\", "<d>&amp;"]
    graph = hidden_chain(3, 2)
    for text in (pictures.factor_graph(graph, names), pictures.circuit(Circuit(graph, singles(graph)), names)):
        assert all(each in text for each in ('a\\"b', "c\\\\", "<d>&amp;amp;"))
    long, names = hidden_chain(2_000, 2), [f"x{each}" for each in range(2_000)]
    for text in (pictures.factor_graph(long, names), pictures.circuit(Circuit(long, []), names)):
        assert "not shown" in text
        assert text.count("\n") < 1_000
    assert pictures.description(Circuit(graph, []).elimination, names).splitlines()[:2] == [
        "width 1, size 10, in 3 steps",
        "sum over x0 for each x1: size 4",
    ]
