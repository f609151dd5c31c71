"""Where a circuit keeps its numbers, and how each step walks through them."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ppc.compiler.factor_graphs.ordering import Elimination
from ppc.compiler.factor_graphs.ragged import Ragged, axis_strides, starts_of
from ppc.runtime.population import Array, Indices

Field = TypeVar("Field")


class Record(NamedTuple, Generic[Field]):
    """A step, for native code. Its inputs are tables, then messages, then queries."""

    variable: Field
    states: Field
    likelihoods: Field  # where the variable's start
    message: Field
    entries: Field  # of the message
    scope: Field
    width: Field
    first_input: Field
    tables: Field
    factors: Field  # the tables and messages
    inputs: Field
    strides: Field  # for each input, one for each variable of the scope and then one for the step's own


class Layout(NamedTuple):
    """One array holds the tables, the messages and the queries' marginals, in that order.

    A last step, over a variable of one state, multiplies whatever is left.
    """

    arrays: dict[str, Array]
    queries_start: int
    end: int
    most_inputs: int


def lay_out(elimination: Elimination, table_starts: Indices, tables_end: int) -> Layout:
    """The first rows of the elimination's scopes have tables, and the rest are queries."""
    sizes, count = np.append(elimination.sizes, 1), len(elimination.sizes)
    order, scopes, consumers = np.append(elimination.order, count), elimination.scopes, elimination.consumers
    messages = Ragged(elimination.messages.members, np.append(elimination.messages.lengths, 0))
    tables, given = len(table_starts), len(elimination.given.lengths)

    entries = scopes.reduce(np.multiply, sizes[scopes.members], 1)
    message_entries = np.append(entries[given:], 1)
    message_starts = starts_of(message_entries) + tables_end
    queries_start = int(message_starts[-1]) + 1
    starts = np.concatenate([table_starts, starts_of(entries[tables:given]) + queries_start, message_starts[:-1]])

    kinds = np.repeat([0, 2, 1], [tables, given - tables, len(consumers) - given])
    by_step = np.argsort(3 * consumers + kinds, kind="stable")
    counts = np.bincount(3 * consumers + kinds, minlength=3 * len(order)).reshape(-1, 3).cumsum(axis=1)
    row_lengths = messages.lengths[consumers[by_step]] + 1
    row_starts = np.empty(len(consumers), np.intp)
    row_starts[by_step] = starts_of(row_lengths)

    # Each axis of each input finds its place among the variables of the step that takes it.
    owners, steps = scopes.owners, consumers[scopes.owners]
    found = np.searchsorted(messages.owners * count + messages.members, steps * count + scopes.members)
    is_own = scopes.members == order[steps]
    places = np.where(is_own, messages.lengths[steps], found - messages.starts[steps])
    strides = np.zeros(row_lengths.sum(), np.intp)
    np.add.at(strides, row_starts[owners] + places, axis_strides(scopes, sizes))

    # When a digit of the odometer goes up, those after it go back to 0.
    spans = np.zeros_like(strides)
    np.add.at(spans, row_starts[owners] + places, axis_strides(scopes, sizes) * (sizes[scopes.members] - 1) * ~is_own)
    running, lasts = np.cumsum(spans), np.cumsum(row_lengths) - 1
    jumps = strides - (np.repeat(running[lasts], row_lengths) - running)

    records = Record(
        order, sizes[order], starts_of(sizes)[order], message_starts, message_entries,
        messages.starts, messages.lengths, starts_of(counts[:, 2]), counts[:, 0], counts[:, 1], counts[:, 2],
        starts_of(counts[:, 2] * (messages.lengths + 1)),
    )  # fmt: skip
    arrays = {
        "steps": np.append(len(order), np.column_stack(records)),
        "scopes": messages.members,
        "radices": sizes[messages.members],
        "starts": starts[by_step],
        "strides": strides,
        "jumps": jumps,
    }
    return Layout(arrays, queries_start, queries_start + int(entries[tables:given].sum()), int(counts.max()))
