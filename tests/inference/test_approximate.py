"""Gibbs sampling and belief propagation, against enumeration and circuits."""

import math
from functools import partial

import numpy as np
import pytest
from graphs import assignments, enumerated, hidden_chain, ising, log_weights, random_graph, random_network, singles
from support import Z, assert_near

from ppc.compiler.factor_graphs.factors import Definitions, FactorGraph, Factors
from ppc.inference.circuits.circuit import Circuit, TooWide
from ppc.inference.estimates import chances, posterior
from ppc.inference.finite.methods import answer
from ppc.inference.request import WORK_BUDGET, Request

DIFFER = np.array([[[-np.inf, 0], [0, -np.inf]]])
ODD_RING = FactorGraph(np.full(3, 2), [Factors(np.array([[0, 1], [1, 2], [2, 0]]), DIFFER)])


def assert_within_errors(beliefs, log_evidence, marginals):
    assert not beliefs.warnings
    assert_near(beliefs.log_evidence, beliefs.log_evidence_se + 1e-4, log_evidence)
    for index, wanted in enumerate(marginals):
        found, errors = chances(beliefs, index)
        assert (abs(found - wanted) <= Z * (errors + 3 / beliefs.particles)).all()


def assert_like_circuit(graph, queries, **options):
    exact, beliefs = Circuit(graph, queries).sum_product(), answer(graph, queries, Request("gibbs", **options))
    assert_within_errors(beliefs, exact.log_evidence, [each[0] for each in exact.marginals])
    return beliefs


@pytest.mark.parametrize("make", [random_graph, partial(random_graph, scale=30), random_network])
def test_gibbs_matches_enumeration(make):
    for seed in range(7):
        graph, queries = make(seed)
        beliefs, truth = answer(graph, queries, Request("gibbs", particles=16_000)), enumerated(graph, queries)
        if truth[0] == -math.inf:
            assert beliefs.log_evidence == -math.inf
        else:
            assert_within_errors(beliefs, *truth)


@pytest.mark.parametrize("coupling", [0.2, 0.44, 1.0])
def test_gibbs_weighs_the_modes_of_a_grid(coupling):
    graph = ising(8, coupling, 0.01)
    assert_like_circuit(graph, [*singles(graph), np.array([[0, 63]])], particles=30_000)


def test_gibbs_starts_from_the_prior_of_a_parent_that_its_children_pin_down():
    with np.errstate(divide="ignore"):
        inherits = np.log([[[0.5, 0.5, 0], [0.25, 0.5, 0.25], [0, 0.5, 0.5]]])
    graph = FactorGraph(np.full(61, 3), [Factors(np.array([[0, child] for child in range(1, 61)]), inherits)])
    assert_like_circuit(graph, singles(graph), particles=30_000)


def test_gibbs_grows_to_the_effective_samples_asked_for():
    graph = ising(4, 1.0, 0.02)
    found, errors = chances(assert_like_circuit(graph, singles(graph), ess=1_000), 0)
    assert (found * (1 - found) / errors**2).min() >= 1_000


def test_one_seed_gives_one_answer_on_any_threads():
    graph, seen = ising(4, 0.5, 0.1), []
    one = answer(graph, singles(graph), Request("gibbs", particles=1024, progress=lambda *step: seen.append(step)))
    two, other = (answer(graph, singles(graph), Request("gibbs", particles=1024, threads=3, seed=s)) for s in (0, 1))
    assert one.log_evidence == two.log_evidence != other.log_evidence
    assert np.array_equal(one.marginals[0], two.marginals[0])
    assert one.particles == 1024
    assert seen[-1] == ("gibbs", 64, 64)


def test_gibbs_conditions_on_a_running_sum():
    count = 12
    sums = [
        Definitions(
            np.array([count + i - 1]),
            np.array([[count + i - 2 if i > 1 else 0, i]]),
            np.add.outer(range(i + 1), (0, 1))[None],
        )
        for i in range(1, count)
    ]
    factors = [
        Factors(np.arange(count)[:, None], np.random.default_rng(0).normal(size=(count, 2))),
        Factors(np.array([[2 * count - 2]]), np.where(np.arange(count + 1) == 3, 0, -np.inf)[None]),
    ]
    graph = FactorGraph(np.array([2] * count + list(range(3, count + 2))), factors, sums)
    assert_like_circuit(graph, [np.arange(count)[:, None], np.array([[count + 4]])], particles=30_000)


def test_a_definition_that_feeds_only_a_query_is_never_made_dense():
    graph = ising(4, 0.3, 0.1)
    codes = Definitions(np.array([16]), np.arange(16)[None], np.arange(2**16).reshape(1, *[2] * 16) % 5_000)
    graph = FactorGraph(np.append(graph.sizes, 5_000), graph.factors, [codes])
    with pytest.raises(TooWide):
        answer(graph, [np.array([[16]])], Request("exact"))
    beliefs = answer(graph, [np.array([[16]])], Request(particles=30_000))
    found, errors = chances(beliefs, 0)
    weights = np.exp(log_weights(plain := ising(4, 0.3, 0.1), assignments(plain)))
    wanted = np.bincount(codes.tables.ravel(), weights / weights.sum())
    assert beliefs.method == "gibbs"
    assert_near(found[0, 535], errors[0, 535], wanted[535])


@pytest.mark.parametrize("wants_map", [False, True])
def test_finding_no_state_is_a_warning_and_no_proof(wants_map):
    beliefs = answer(ODD_RING, singles(ODD_RING), Request("gibbs", particles=512, wants_map=wants_map))
    assert "no chain found" in beliefs.warnings[0]
    assert np.isfinite(beliefs.marginals[0]).all()


def test_a_run_on_the_edge_of_reliability_is_pooled_with_more(monkeypatch):
    monkeypatch.setattr("ppc.inference.gibbs.sampler._SHARE_OF_BUDGET", 2e7 / WORK_BUDGET)
    monkeypatch.setattr("ppc.inference.gibbs.sampler.MIN_ESS", 400)
    graph = ising(6, 1.0, 0.01)
    assert assert_like_circuit(graph, singles(graph)).particles > 512 * 64


def test_hurried_annealing_is_flagged(monkeypatch):
    monkeypatch.setattr("ppc.inference.gibbs.sampler._SHARE_OF_BUDGET", 1e6 / WORK_BUDGET)
    graph = ising(20, 1.0, 0.01)
    assert not posterior(answer(graph, singles(graph), Request("gibbs")), {}).reliable


def test_annealing_finds_the_best_state_without_claiming_it():
    generator = np.random.default_rng(0)
    for graph in [
        ising(7, generator.normal(size=84), generator.normal(size=49)),
        *(random_graph(s)[0] for s in range(12)),
    ]:
        queries = list(np.arange(len(graph.sizes)).reshape(-1, 1, 1))
        best, beliefs = (answer(graph, queries, Request(method, wants_map=True)) for method in ("exact", "gibbs"))
        assert beliefs.log_evidence == pytest.approx(best.log_evidence)
        if best.log_evidence > -math.inf:
            state = np.array([[each.argmax() for each in beliefs.marginals]])
            assert log_weights(graph, state)[0] == pytest.approx(best.log_evidence)
            assert not posterior(beliefs, {}).exact


def test_propagation_is_exact_on_a_long_chain():
    graph = hidden_chain(5_000, 3)
    beliefs, exact = (answer(graph, singles(graph), Request(method)) for method in ("bp", "exact"))
    assert (beliefs.method, beliefs.is_exact) == ("bp", True)
    np.testing.assert_allclose(beliefs.marginals[0], exact.marginals[0])


@pytest.mark.parametrize("wants_map", [False, True])
def test_messages_are_right_on_trees_beside_a_loop_that_says_nothing(wants_map):
    trees = 0
    for seed in range(30):
        graph, queries = random_graph(seed)
        queries = [*queries[2:], *(block.scopes for block in graph.factors)]
        request = Request("bp", wants_map=wants_map)
        exact, plain = answer(graph, queries, Request("exact", wants_map=wants_map)), answer(graph, queries, request)
        assert all(np.isfinite(each).all() for each in plain.marginals)
        assert plain.log_evidence > -math.inf or plain.warnings or exact.log_evidence == -math.inf
        if plain.is_exact and exact.log_evidence > -math.inf:
            loop = Factors(ODD_RING.factors[0].scopes + len(graph.sizes), np.zeros((1, 2, 2)))
            looped = FactorGraph(np.append(graph.sizes, [2] * 3), [*graph.factors, loop], graph.definitions)
            beliefs, trees = answer(looped, queries, request), trees + 1
            assert not beliefs.is_exact
            assert beliefs.log_evidence == pytest.approx(exact.log_evidence + math.log(8) * (not wants_map), abs=1e-6)
            for found, wanted in zip(beliefs.marginals, () if wants_map else exact.marginals, strict=False):
                np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert trees > 5


def test_propagation_gives_bethes_evidence_on_a_ring():
    table = np.random.default_rng(0).normal(size=(1, 3, 3))
    graph = FactorGraph(np.full(4, 3), [Factors(np.array([[0, 1], [1, 2], [2, 3], [3, 0]]), table)])
    beliefs = answer(graph, singles(graph), Request("bp"))
    assert beliefs.log_evidence == pytest.approx(4 * math.log(abs(np.linalg.eigvals(np.exp(table[0]))).max()))
    assert posterior(beliefs, {}).is_approximate
    assert not beliefs.warnings


def test_propagation_says_when_it_does_not_converge():
    generator = np.random.default_rng(1)
    graph = ising(8, 4 * generator.normal(size=112), 0.1 * generator.normal(size=64))
    assert "did not converge" in answer(graph, singles(graph), Request("bp")).warnings[0]
