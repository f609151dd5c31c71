"""A linear-Gaussian network of plain numbers: each variable is an affine form in earlier ones, plus noise."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppc.runtime.population import Array, Indices

_TERMS_OF_A_PART = 16


class Term(NamedTuple):
    """`weights` times some variables. It is a matrix, or the diagonal of one."""

    variables: Indices
    weights: Array


class Block(NamedTuple):
    """A vector: `offset` plus the terms, plus `noise` times standard normal draws. That too may be a diagonal."""

    offset: Array
    terms: Sequence[Term]
    noise: Array | None

    @property
    def is_mixed(self) -> bool:
        """Whether its entries share noise."""
        return self.noise is not None and self.noise.ndim == 2


class Network:
    """A unit is one variable, or a block of them. An observed one has its value taken off its offset, and is zero.

    Single variables are many, so they are kept in flat arrays, with the parents of each unit ending at its `ends`.
    """

    def __init__(self) -> None:
        self.size = 0
        self.blocks: dict[int, Block] = {}
        self.observed, self.running_sums = array("q"), array("q")  # units
        self.offsets, self.sds, self.ends = array("d"), array("d"), array("q")
        self.parents, self.slopes = array("q"), array("d")

    def add_parents(self, variables: Indices, slopes: Array) -> None:
        self.parents.frombytes(variables.tobytes())
        self.slopes.frombytes(slopes.tobytes())

    def add_variable(self, offset: float, sd: float) -> int:
        """Its parents are those added since the last unit."""
        self.offsets.append(offset)
        self.sds.append(sd)
        self.ends.append(len(self.parents))
        self.size += 1
        return self.size - 1

    def add_running_sum(self) -> int:
        """The sum of the parents added since the last unit, a few at a time, so that all are not needed at once."""
        start, total = self.ends[-1], None
        parents, slopes = np.array(self.parents[start:]), np.array(self.slopes[start:])
        del self.parents[start:], self.slopes[start:]
        for some in np.array_split(parents.argsort(), -(-len(parents) // _TERMS_OF_A_PART)):
            self.add_parents(parents[some], slopes[some])
            if total is not None:
                self.add_parents(np.array([total]), np.ones(1))
            self.running_sums.append(len(self.ends))
            total = self.add_variable(0.0, 0.0)
        return self.size - 1

    def add_variables(self, offsets: Array, sds: Array, counts: Indices, are_observed: Array) -> None:
        """Many at once. They share out the parents added since the last unit, by their `counts`."""
        self.observed.frombytes((len(self.ends) + np.flatnonzero(are_observed)).tobytes())
        self.ends.frombytes((len(self.parents) - counts.sum() + counts.cumsum()).tobytes())
        self.offsets.frombytes(offsets.tobytes())
        self.sds.frombytes(sds.tobytes())
        self.size += len(offsets)

    def add_block(self, block: Block) -> Indices:
        for term in block.terms:
            self.add_parents(term.variables, np.zeros(len(term.variables)))
        self.blocks[len(self.ends)] = block
        first = self.add_variable(0.0, float(block.noise is not None))
        self.size = first + len(block.offset)
        return np.arange(first, self.size, dtype=np.int64)

    def observe_latest(self) -> None:
        self.observed.append(len(self.ends) - 1)
