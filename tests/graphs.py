"""Small factor graphs made at random, and their answers by enumeration."""

import numpy as np
from scipy.special import logsumexp

from ppc.compiler.factor_graphs.factors import Definitions, FactorGraph, Factors


def random_graph(seed, zeros=0.15, scale=1.0):
    """A graph and queries, with shared tables, repeated variables, empty scopes, single states and definitions."""
    generator = np.random.default_rng(seed)
    sizes = generator.choice([1, 2, 2, 3, 4], generator.integers(1, 8))

    def scopes():
        first = generator.integers(len(sizes), size=generator.integers(4))
        alike = [generator.choice(np.flatnonzero(sizes == sizes[each]), generator.integers(3, 4)) for each in first]
        return np.array(alike, np.intp).reshape(len(first), 3).T[: generator.integers(1, 4)]

    factors, definitions = [], []
    for _ in range(generator.integers(6)):
        block = scopes()
        shape = (generator.choice([1, len(block)]), *sizes[block[0]])
        logs = np.where(generator.random(shape) < zeros, -np.inf, scale * generator.normal(size=shape))
        factors.append(Factors(block, logs))
    for target in range(1, len(sizes)):
        if generator.random() < 0.25:
            scope = generator.integers(target, size=(1, generator.integers(3)))
            table = generator.integers(sizes[target], size=(1, *sizes[scope[0]]))
            definitions.append(Definitions(np.array([target]), scope, table))
    queries = [scopes(), scopes(), *np.arange(len(sizes)).reshape(-1, 1, 1)]
    return FactorGraph(sizes, factors, definitions), queries


def random_network(seed):
    """Conditional tables with zeros, whose child may be on any axis, a definition among the parents, and evidence."""
    generator = np.random.default_rng(seed)
    sizes = generator.integers(2, 4, 7)
    factors = [Factors(np.array([[0]]), generator.normal(size=(1, sizes[0])))]
    for child in (1, 2, 4, 5, 6):
        scope = generator.permutation([*generator.permutation(child)[:2], child])
        table = generator.random(sizes[scope]) * (generator.random(sizes[scope]) < 0.7)
        table += table.sum(scope.argmax(), keepdims=True) == 0
        with np.errstate(divide="ignore"):
            factors.append(Factors(scope[None], np.log(table / table.sum(scope.argmax(), keepdims=True))[None]))
    factors.append(Factors(np.array([[6]]), np.where(np.arange(sizes[6]), -np.inf, 0)[None]))
    factors.append(Factors(np.array([[4]]), generator.normal(size=(1, sizes[4]))))
    defined = Definitions(np.array([3]), np.array([[1, 2]]), generator.integers(sizes[3], size=(1, *sizes[1:3])))
    return FactorGraph(sizes, factors, [defined]), [np.array([[1, 5]]), *np.arange(7).reshape(-1, 1, 1)]


def assignments(graph):
    return np.indices(graph.sizes).reshape(len(graph.sizes), -1).T


def log_weights(graph, states):
    total = np.zeros(len(states))
    for scopes, tables in graph.factors:
        for row, scope in enumerate(scopes):
            total += tables[row % len(tables)][tuple(states[:, scope].T)]
    for targets, scopes, tables in graph.definitions:
        for row, scope in enumerate(scopes):
            total[tables[row % len(tables)][tuple(states[:, scope].T)] != states[:, targets[row]]] = -np.inf
    return total


def tallied(graph, queries, states, weights):
    found = [np.zeros((len(block), *graph.sizes[block[0]])) for block in queries]
    for block, tables in zip(queries, found, strict=True):
        for row, scope in enumerate(block):
            np.add.at(tables, (np.full(len(states), row), *states[:, scope].T), weights)
    return found


def enumerated(graph, queries):
    """The log evidence, and the marginals, which are 0 if it is impossible."""
    states = assignments(graph)
    logs = log_weights(graph, states)
    total = logsumexp(logs)
    return total, tallied(graph, queries, states, np.exp(logs - total) if total > -np.inf else 0 * states[:, 0])


def singles(graph):
    """One block of queries, for a graph whose variables have one size."""
    return [np.arange(len(graph.sizes))[:, None]]


def ising(side, coupling, field):
    cells = np.arange(side * side).reshape(side, side)
    pairs = np.concatenate([np.stack([each[:-1].ravel(), each[1:].ravel()], 1) for each in (cells, cells.T)])
    spins = np.array([-1.0, 1.0])
    factors = [
        Factors(pairs, np.reshape(coupling, (-1, 1, 1)) * np.outer(spins, spins)),
        Factors(cells.reshape(-1, 1), np.reshape(field, (-1, 1)) * spins),
    ]
    return FactorGraph(np.full(side * side, 2), factors)


def hidden_chain(steps, states, seed=0):
    generator = np.random.default_rng(seed)
    moves = np.log(generator.dirichlet(np.ones(states), states))
    factors = [
        Factors(np.column_stack([np.arange(steps - 1), np.arange(1, steps)]), moves[None]),
        Factors(np.arange(steps)[:, None], generator.normal(size=(steps, states))),
    ]
    return FactorGraph(np.full(steps, states), factors)
