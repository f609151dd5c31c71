"""The memory in which one thread runs a kernel, and its contents as the interpreter's kind of value."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppc.compiler.native.module import Module
from ppc.compiler.tracing.carrying import Buffer
from ppc.compiler.tracing.terms import PLAIN_TYPES, Term
from ppc.grammar.values import Seq, Value
from ppc.runtime import shapes
from ppc.runtime.base_batch import BaseBatch
from ppc.runtime.evaluator import Context
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind, Unknown
from ppc.runtime.population import Array, Column, Generation, Indices, Population, Stack, aligned
from ppc.runtime.values import Choice, Window

FIRST_CAPACITY = 64
_MAX_BUFFER_NUMBERS = 2**27


def padded(size: int, lanes: int) -> int:
    """Room for a last vector. An odd count of vectors keeps rows from meeting in the cache."""
    return (size // lanes + 3 | 1) * lanes


def new_buffers(module: Module, capacity: int, particles: int) -> Array:
    shape = (capacity, len(module.columns), particles)
    if math.prod(shape) > _MAX_BUFFER_NUMBERS:
        raise Unknown(None)
    return aligned(*shape)


class _Reading(NamedTuple):
    """A value of fixed shape. Its columns look into the workspace, so only its booleans go out of date."""

    traced: Value  # held so that its id stays its own
    value: Value
    booleans: list[tuple[Array, Array]]  # each with the numbers that it comes from


class Workspace:
    """`output_rows` gives the row of each term of the outcome. Each buffer holds `capacity` items."""

    def __init__(
        self, module: Module, output_rows: Mapping[int, int], layout: Layout, capacity: int, context: Context
    ) -> None:
        self.module, self.output_rows, self.capacity = module, output_rows, capacity
        size = padded(layout.size, module.lanes)
        self.buffers = new_buffers(module, capacity, size if module.keeps_buffers else module.lanes)
        self.weights, self.outputs = aligned(size), aligned(len(output_rows), size)
        self.rows = aligned(module.rows, padded(self._island(layout), module.lanes))
        self.batch = BaseBatch(context, layout.size)
        self._ids = np.arange(size)
        self._readings: dict[tuple[int, int], _Reading] = {}

    def adapt(self, layout: Layout, capacity: int) -> bool:
        """Get ready for another batch, if it is of about the same size."""
        spare, lanes = len(self.weights) - layout.size, self.module.lanes
        if (
            capacity > self.capacity
            or not lanes < spare < 6 * lanes
            or self.rows.shape[1] <= self._island(layout) + lanes
        ):
            return False
        if self.batch.place.size != layout.size:
            self.batch.place = Population(Generation(layout.size), self._ids[: layout.size])
            self._readings.clear()
        return True

    def _island(self, layout: Layout) -> int:
        return int(layout.island_sizes.max()) if self.module.resamples else 0

    def read(self, value: Value, item: int = 0) -> Value:
        """A traced value with columns for its terms. A buffer's own terms are those of its `item`."""
        if known := self._readings.get((id(value), item)):
            for booleans, numbers in known.booleans:
                np.not_equal(numbers, 0, out=booleans)
            return known.value
        found: list[tuple[Array, Array]] = []
        result = self._read(value, item, found)
        if not any(isinstance(part, Window | Choice) for part in shapes.contents(value)):
            self._readings[id(value), item] = _Reading(value, result, found)
        return result

    def _read(self, value: Value, item: int, booleans: list[tuple[Array, Array]]) -> Value:
        if isinstance(value, Term):
            row, size = self.output_rows.get(value.number), self.batch.place.size
            data = (
                self.buffers[item, self.module.columns[value.number], :size]
                if row is None
                else self.outputs[row, :size]
            )
            column = self._column(data, value.kind)
            if value.kind is Kind.BOOL:
                booleans.append((column.data, data))
            return column
        if isinstance(value, Window):
            return self._read_window(value, item)
        if not any(isinstance(part, Term | Window) for part in shapes.contents(value)):
            return value
        parts = [self._read(part, item, booleans) for part in shapes.parts(value)]
        if isinstance(value, Choice) and isinstance(parts[0], Column):  # a particle of no weight may hold anything
            parts[0].data = np.fmin(np.fmax(parts[0].data, 0), len(value.options) - 1)
        return shapes.with_parts(value, parts)

    def _column(self, data: Array, kind: Kind) -> Column:
        return Column(self.batch, self.batch.place, data != 0 if kind is Kind.BOOL else data, kind)

    def _read_window(self, window: Window, item: int) -> Value:
        buffer, size = window.source, self.read(window.size, item)
        if not isinstance(buffer, Buffer):
            raise Unknown(None)
        counts = (
            np.where(self.weights[: len(size.data)] > 0, size.data, 0) if isinstance(size, Column) else np.array([size])
        )
        counts = np.nan_to_num(counts).clip(0, self.capacity - window.start if buffer.items.carried_values else None)
        is_one_size = counts.min() == counts.max()
        sizes, tags = (counts[:1], counts) if is_one_size else np.unique(counts, return_inverse=True)
        sizes, template, place = sizes.astype(np.intp), buffer.template, self.batch.place
        if isinstance(template, Term) and template.number not in self.output_rows:
            data = self.buffers[
                window.start : window.start + sizes[-1], self.module.columns[template.number], : place.size
            ]
            items: Sequence[Value] = Stack(
                self.batch, place, data != 0 if template.kind is Kind.BOOL else data, template.kind
            )
        elif buffer.items.carried_values:
            items = [self.read(template, window.start + index) for index in range(sizes[-1])]
        else:
            items = [self.read(buffer.template)] * sizes[-1]
        options = [Seq(items, window.is_vector, 0, each, 1) for each in sizes.tolist()]
        return options[0] if len(options) == 1 else Choice(self._column(tags.astype(float), Kind.INT), options)

    def read_first(self, value: Value, items: Indices) -> list[Value]:
        """A traced value as plain data, in the first particle: once for each of these `items` of its buffer."""
        if not len(items) or not any(isinstance(part, Term | Window) for part in shapes.contents(value)):
            return [value] * len(items)
        if isinstance(value, Term):
            row = self.output_rows.get(value.number)
            data = self.buffers[items, self.module.columns[value.number], 0] if row is None else self.outputs[row, 0]
            return list(map(PLAIN_TYPES[value.kind], np.broadcast_to(data, len(items)).tolist()))
        if isinstance(value, Choice):
            tags = self.read_first(value.tag, items)
            found = {tag: iter(self.read_first(value.options[tag], items[np.equal(tags, tag)])) for tag in set(tags)}
            return [next(found[tag]) for tag in tags]
        if not isinstance(value, Window):
            parts = [self.read_first(part, items) for part in shapes.parts(value)]
            return [shapes.with_parts(value, new) for new in zip(*parts, strict=True)]
        if not isinstance(value.source, Buffer):
            raise Unknown(None)
        sizes = [max(0, size) for size in self.read_first(value.size, items)]
        store = self.read_first(value.source.template, value.start + np.arange(max(sizes)))
        return [Seq(store, value.is_vector, 0, size, 1) for size in sizes]
