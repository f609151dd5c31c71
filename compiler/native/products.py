"""Products of a constant matrix and a vector, and their reverse, a block of rows at a time.

Each lane has its own vector, so this is a product of two matrices. It is tiled as BLAS does it: a few sums stay in
registers while the vector streams past. A loop meets one row in each iteration, in either order, so the first row that
it meets of a block computes them all, and the last one adds them all to the gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ppc.compiler.llvm.builder import POINTER, REAL, WORD, Builder, Lines, Register
from ppc.runtime import ops
from ppc.runtime.ops import Num, where
from ppc.runtime.population import Array

_TILE = 6  # sums of two registers each, which leaves four of sixteen for the operands
BLOCK = 16 * _TILE  # rows


class Strided(NamedTuple):
    """Vectors in memory, `stride` words apart."""

    address: Register
    stride: Num


class Matrix(NamedTuple):
    """As `padded` lays it out. The sizes are words."""

    address: Register
    rows: Register
    columns: Register
    stride: Register


def padded(matrix: Array) -> Array:
    """With room for whole tiles. Rows are an odd number of tiles apart, so that they fall in different cache sets."""
    rows, columns = matrix.shape
    found = np.zeros((rows + _TILE, (-(-columns // _TILE) | 1) * _TILE))
    found[:rows, :columns] = matrix
    return found


class Block:
    """The rows' numbers, for one place in a loop. `operands` writes the code that finds the matrix and the vector."""

    def __init__(self, code: Builder, setup: Lines, operands: Callable[[], tuple[Matrix, Strided]]) -> None:
        self.code, self.operands = code, operands
        self.numbers = Strided(code.allocate(f"[{BLOCK * code.lanes} x {REAL}]"), code.lanes)
        with code.writing(setup):
            self.left = code.variable(0, WORD, False)

    def product(self, row: Register) -> Register:
        """The product of the row and the vector."""
        code = self.code
        with code.when(ops.eq(self.left.get(), 0), rarely=True):
            matrix, vector = self._around(row)
            self.left.set(matrix.rows)
            multiply(code, matrix.address, (matrix.stride, 1), (matrix.rows, matrix.columns), vector, self.numbers, 0)
        self.left.set(self.left.get() - 1)
        return code.load(self._address(row), REAL, True)

    def add(self, row: Register, multiple: Num) -> None:
        """Add a multiple of the row to the vector, by the end of the loop."""
        code = self.code
        code.store(self._address(row), code.register(multiple, REAL, True))
        with code.when(ops.eq(self.left.get(), 0), rarely=True):
            self.left.set(self._around(row)[0].rows)
        self.left.set(self.left.get() - 1)
        with code.when(ops.eq(self.left.get(), 0), rarely=True):
            matrix, vector = self._around(row)
            multiply(code, matrix.address, (1, matrix.stride), (matrix.columns, matrix.rows), self.numbers, vector, 1)

    def _address(self, row: Register) -> Register:
        return self.code.offset(self.numbers.address, self.code.binary("urem", row, BLOCK) * self.code.lanes)

    def _around(self, row: Register) -> tuple[Matrix, Strided]:
        """The operands, with only the block that has this row."""
        code, (matrix, vector) = self.code, self.operands()
        first = row - code.binary("urem", row, BLOCK)
        address, rows = code.offset(matrix.address, first * matrix.stride), matrix.rows - first
        return matrix._replace(address=address, rows=code.intrinsic("smin", rows, BLOCK)), vector


def multiply(
    code: Builder,
    matrix: Register,
    strides: tuple[Num, Num],
    shape: tuple[Num, Num],
    source: Strided,
    target: Strided,
    adds: int,
) -> None:
    """Store or add the product of a `padded` matrix, read with these strides, and a vector of each lane's own."""
    pointers = [matrix, source.address, target.address]
    words = [code.word(each) for each in (*strides, *shape, source.stride, target.stride, adds)]
    params = [(POINTER, False)] * len(pointers) + [(WORD, False)] * len(words)
    code.define(".multiply", params, partial(_tiles, code), "noinline")
    code.invoke('@".multiply"', [*pointers, *words])


def _tiles(code: Builder, matrix: Register, source: Register, target: Register, *words: Register) -> Register:
    row_stride, column_stride, rows, columns, source_stride, target_stride, adds = words
    with code.counting(rows, _TILE) as first:
        sums = [code.variable(0.0, REAL, True) for _ in range(_TILE)]
        with code.counting(columns) as column:
            number = code.load(code.offset(source, column * source_stride), REAL, True)
            top = code.offset(matrix, first * row_stride + column * column_stride)
            for at, total in enumerate(sums):
                entry = code.load(code.offset(top, row_stride * at), REAL, False)
                total.set(code.intrinsic("fmuladd", entry, number, total.get()))
        for at, total in enumerate(sums):
            with code.when(first + at < rows):
                address = code.offset(target, (first + at) * target_stride)
                code.store(address, total.get() + where(adds > 0, code.load(address, REAL, True), 0.0))
    return code.word(0)
