"""What a kernel and its host agree on: its arguments, its status, and the memory that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ppc.compiler.llvm.builder import Register
from ppc.compiler.tracing.terms import Check, Term
from ppc.runtime.population import Array

# What a kernel returns. A positive number is a fault: one more than its place in `Module.faults`.
FINISHED, STOPPED, NEEDS_CAPACITY = 0, -1, -2

# A batch's limit, for each particle and each iteration that one loop may take: about a minute for a usual one.
_TERMS_PER_ITERATION, _USUAL_BATCH = 10, 4_096


def max_terms(size: int, max_iterations: int) -> int:
    return min(max_iterations * (size + _USUAL_BATCH) * _TERMS_PER_ITERATION, 2**62)


class Frame(NamedTuple):
    """A kernel's arguments. It runs one island. Strides are in words."""

    weights: Register  # the log weights, which it writes
    outputs: Register  # a row for each number of the outcome
    buffers: Register  # a row for each column of each item that loops collect
    rows: Register  # two rows for resampling, then the values that cross it
    tables: Register  # the addresses of constant arrays
    generator: Register
    group_starts: Register
    report: Register  # the terms that loops computed, whether it resampled, then the values that a fault quotes
    stop: Register  # set from outside, to end the run early
    points: Register  # a row for each input
    slopes: Register  # a row for each input, to which the gradient is added
    rejections: Register  # each particle's fault, where faults reject
    size: Register
    groups: Register
    output_stride: Register
    buffer_stride: Register
    row_stride: Register
    capacity: Register  # of each buffer, in items
    max_iterations: Register
    max_terms: Register  # that loops may compute, a vector at a time
    dimensions: Register  # of a point
    rejects: Register  # whether a fault only takes its particle's weight away


POINTER_ARGUMENTS = Frame._fields.index("size")


@dataclass
class Module:
    """`faults` quote their values as the leaves listed beside them."""

    lanes: int
    text: str = ""
    symbols: dict[str, int] = field(default_factory=dict)
    tables: list[Array] = field(default_factory=list)
    constants: list[float] = field(default_factory=list)  # they lie before the tables' addresses, the first nearest
    faults: list[tuple[Check, Sequence[Term]]] = field(default_factory=list)
    rows: int = 0
    columns: dict[int, int] = field(default_factory=dict)
    keeps_buffers: bool = False  # for every particle, rather than for one vector at a time
    resamples: bool = False
    can_reject: bool = False
