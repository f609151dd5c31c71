"""Sum-product for a small graph, with NumPy. It is done long before native code could be loaded."""

import math
from collections.abc import Sequence

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs
from ppc.compiler.factor_graphs.tables import dense, shape_of
from ppc.inference.circuits.circuit import Circuit
from ppc.runtime.population import Array

_MAX_SIZE, _MAX_INPUTS = 2**17, 400
_LOWEST = -1e300  # less than any log but that of 0


def is_small(circuit: Circuit) -> bool:
    elimination = circuit.elimination
    if circuit.size > _MAX_SIZE or len(elimination.given.lengths) > _MAX_INPUTS or len(elimination.order) > _MAX_INPUTS:
        return False
    return circuit.width < 30 and all(block.shape[1] == 1 for block in circuit.queries)


def sum_product(circuit: Circuit) -> Beliefs:
    """Messages go forward in logs, and each step's joint distribution comes back in plain numbers."""
    sizes, steps = circuit.elimination.sizes, circuit.elimination.steps
    logs: dict[int, tuple[Sequence[int], Array]] = {}  # by input
    for block in dense(circuit.graph):
        for row, scope in enumerate(block.scopes.tolist()):
            logs[len(logs)] = scope, block.tables[row % len(block.tables)]
    first_message, conditionals = len(circuit.elimination.given.lengths), []
    for number, (variable, scope, inputs) in enumerate(steps, first_message):
        axes = (variable, *scope)
        table = np.zeros([sizes[each] for each in axes])
        for each in inputs:
            if each in logs:  # the others are queries
                table += _along(axes, *logs.pop(each))
        message = np.logaddexp.reduce(table)
        logs[number] = scope, message
        conditionals.append(np.exp(table - np.maximum(message, _LOWEST)))
    joints: dict[int, Array] = {}
    marginals: dict[int, Array] = {}
    consumers = circuit.elimination.consumers[first_message:].tolist()
    for at in reversed(range(len(steps))):
        joint, (variable, scope, _) = conditionals[at], steps[at]
        if scope:
            axes = (steps[consumers[at]].variable, *steps[consumers[at]].scope)
            joint *= np.einsum(joints[consumers[at]], list(range(len(axes))), [axes.index(each) for each in scope])
        joints[at], marginals[variable] = joint, joint.reshape(len(joint), -1).sum(axis=1)
    log_evidence, found = math.fsum(float(table) for _, table in logs.values()), []
    for scopes in circuit.queries:
        rows = np.reshape([marginals[each] for each in scopes[:, 0].tolist()], (1, *shape_of(sizes, scopes)))
        found.append(rows / rows.sum(axis=-1, keepdims=True) if log_evidence > -math.inf else 0 * rows)
    return Beliefs("sum-product", log_evidence, found, np.ones(1))


def _along(axes: Sequence[int], scope: Sequence[int], table: Array) -> Array:
    """The table with an axis for each of these variables, among which are its own."""
    places = [axes.index(each) for each in scope]
    ordered = np.einsum(table, places, sorted(set(places)))
    return np.asarray(ordered[tuple(slice(None) if at in places else None for at in range(len(axes)))])
