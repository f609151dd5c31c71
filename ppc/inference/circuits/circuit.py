"""Exact answers from a sum-product circuit.

Summing a variable out gives a sum node for each entry of its message, over a product node for each of
its states. The circuit is smooth and decomposable, and a marginal is a derivative of its log.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppc.compiler.factor_graphs.factors import Beliefs, FactorGraph, Factors, Scopes
from ppc.compiler.factor_graphs.ordering import Elimination, eliminate
from ppc.compiler.factor_graphs.tables import Tables, all_scopes, dense, dense_size, packed, shape_of
from ppc.grammar.errors import Error
from ppc.inference.circuits.layout import Layout, lay_out
from ppc.runtime.population import Array, Indices

MAX_SIZE = 2**29  # entries that a pass visits
MAX_STORED = 2**26  # entries of messages, marginals and tables, at 16 bytes each


def amount(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"10^{math.floor(math.log10(count))}"


class TooWide(Error):
    def __init__(self, elimination: Elimination) -> None:
        self.width, self.size = elimination.width, elimination.size
        more = "" if elimination.is_complete else " or more"
        limit = f"the limit is {MAX_SIZE:,}" if self.size > MAX_SIZE else f"over {MAX_STORED:,} would have to be stored"
        super().__init__(
            f"too wide for exact inference: the best order found has width {self.width}{more} "
            f"and {amount(self.size)}{more} table entries, and {limit}"
        )


class Rows(NamedTuple):
    """An impossible row has a log evidence of minus infinity and marginals of 0, and adds nothing to `gradients`."""

    log_evidence: Array  # by row
    marginals: list[Array]  # for each block of queries: by row, by scope, then by each variable's state
    gradients: list[Array]  # if asked for: of the summed log evidence, by each block of factors' log tables


class Conditional(NamedTuple):
    """`chances` has an axis for each variable of `scope`, and a last for `variable`. An impossible row is uniform."""

    variable: int
    scope: tuple[int, ...]
    chances: Array


class Circuit:
    """A graph, compiled to give the joint marginal of each scope of `queries`. Threads may share one.

    It raises `TooWide` before it allocates any table. The scopes of one block have the same sizes.
    """

    def __init__(self, graph: FactorGraph, queries: Sequence[Scopes]) -> None:
        self.graph, self.queries = graph, queries
        self.elimination = elimination = eliminate(graph.sizes, [*all_scopes(graph), *queries])
        self.width, self.size = elimination.width, elimination.size
        self._shapes = [shape_of(elimination.sizes, block) for block in queries]
        if self.size > MAX_SIZE or self._stored() > MAX_STORED:
            raise TooWide(elimination)

    @cached_property
    def _tables(self) -> Tables:
        return packed(dense(self.graph))

    @cached_property
    def _layout(self) -> Layout:
        return lay_out(self.elimination, self._tables.starts, len(self._tables.logs))

    def _stored(self) -> int:
        messages, sizes = self.elimination.messages, self.elimination.sizes
        entries = int(messages.reduce(np.multiply, sizes[messages.members], 1).sum())
        return entries + dense_size(self.graph) + sum(map(math.prod, self._shapes))

    def with_tables(self, tables: Sequence[Array]) -> "Circuit":
        """The same circuit with new log tables: an array for each block of factors, of the shape that it had."""
        other = copy.copy(self)
        factors = [
            Factors(block.scopes, np.reshape(new, block.tables.shape))
            for block, new in zip(self.graph.factors, tables, strict=True)
        ]
        other.graph = FactorGraph(self.graph.sizes, factors, self.graph.definitions)
        other._tables, other._layout = packed(dense(other.graph)), self._layout
        return other

    def sum_product(self) -> Beliefs:
        return _beliefs("sum-product", self.sum_product_rows())

    def max_product(self) -> Beliefs:
        """The marginals are 1 at one best assignment, and the log evidence is its log weight."""
        return _beliefs("max-product", self.max_product_rows())

    def sum_product_rows(
        self, log_likelihoods: Array | None = None, *, wants_gradients: bool = False, weights: Array | None = None
    ) -> Rows:
        """Answer many rows of evidence, side by side. With none, there is one row that says nothing.

        `log_likelihoods` is [rows, sum of sizes]: the states of variable 0, then those of variable 1, and so on.
        `gradients` have the shapes of the factors' tables, and are their marginals summed over the rows (and
        over the scopes, where these share a table). Positive `weights` count each row that many times in them.
        """
        return self._rows(False, log_likelihoods, wants_gradients, weights)

    def max_product_rows(self, log_likelihoods: Array | None = None) -> Rows:
        """As `sum_product_rows`, for each row's best assignment."""
        return self._rows(True, log_likelihoods, False, None)

    def draws(self, count: int, generator: "np.random.Generator") -> Indices:
        """Independent joint samples, [count, variables]. The evidence must be possible."""
        uniforms = generator.random((count, len(self.graph.sizes) + 1))
        assignments = np.zeros(uniforms.shape, np.intp)
        if count:
            self._after_forward(
                "draw", uniforms.size, option=np.array([count]), reals=uniforms, assignments=assignments
            )
        return assignments[:, :-1]

    def conditionals(self) -> Iterator[Conditional]:
        """The posterior as a chain of draws, last step first, so that a scope is drawn before its variable."""
        shares, start = np.empty(self.size + 1), 1
        self._after_forward("shares", self.size, reals=shares)
        sizes = self.elimination.sizes.tolist()
        for variable, scope, _ in reversed(self.elimination.steps):
            shape = [sizes[each] for each in (*scope, variable)]
            end = start + math.prod(shape)
            yield Conditional(variable, scope, shares[start:end].reshape(shape))
            start = end

    def _after_forward(self, name: str, work: int, **arrays: Array) -> None:
        from ppc.inference.circuits.evaluation import after_forward  # a small graph needs no native code

        after_forward(self, name, work, **arrays)

    def _rows(self, seeks_best: bool, logs: Array | None, wants: bool, weights: Array | None) -> Rows:
        from ppc.inference.circuits.evaluation import rows

        return rows(self, seeks_best, logs, wants, weights)


def _beliefs(method: str, rows: Rows) -> Beliefs:
    return Beliefs(method, float(rows.log_evidence[0]), rows.marginals, np.ones(1))
