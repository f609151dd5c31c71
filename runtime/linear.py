"""Dense linear algebra on lists of numbers of any kind. Constants go through NumPy."""

import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.errors import Error
from ppc.runtime import ops
from ppc.runtime.ops import Num, Varying, where

Vector = Sequence[Num]
Matrix = Sequence[Vector]

_ROWS_OF_A_BLOCK = 64
_CLEAR_OF_ROUNDING = 8  # a variance is real if it is so many times its rounding error
_ROUNDING_OF_A_FACTOR = 16 * sys.float_info.epsilon  # dependent columns leave singular values of up to 2 epsilon
# Terms that are this many times larger than their sum leave it with three digits.
MAX_CANCELLATION = 1e-3 / sys.float_info.epsilon


def is_zero(number: Num) -> bool:
    """Whether it is the constant zero, which makes a product or a sum needless."""
    return not isinstance(number, Varying) and bool(number == 0)


def is_surely_zero(number: Num) -> bool:
    """Also if it varies in name only, as a random multiple of zero does."""
    return number.is_surely_between(0, 0) if isinstance(number, Varying) else bool(number == 0)


def times(a: Num, b: Num) -> Num:
    if type(a) is float and type(b) is float:  # most of the Gaussian graph's time is spent here
        return a * b if a and b else 0.0
    return 0.0 if is_zero(a) or is_zero(b) else b if a == 1 else a if b == 1 else a * b


def plus(a: Num, b: Num) -> Num:
    if type(a) is float and type(b) is float:
        return a + b
    return b if is_zero(a) else a if is_zero(b) else a + b


def minus(a: Num, b: Num) -> Num:
    return a if is_zero(b) else -b if is_zero(a) else a - b


def dot(left: Iterable[Num], right: Iterable[Num]) -> Num:
    total: Num = 0.0
    for a, b in zip(left, right, strict=False):
        total = plus(total, times(a, b))
    return total


def transpose(matrix: Matrix) -> list[list[Num]]:
    return [list(column) for column in zip(*matrix, strict=True)]


def product(left: Matrix, right: Matrix) -> list[list[Num]]:
    if is_constant(left) and is_constant(right):
        return list((np.array(left, float) @ np.array(right, float)).tolist())
    columns = transpose(right)
    return [[dot(row, column) for column in columns] for row in left]


def is_constant(matrix: Matrix) -> bool:
    return not any(isinstance(entry, Varying) for row in matrix for entry in row)


def cholesky(matrix: Matrix) -> list[list[Num]]:
    """The rows of the lower factor, each up to the diagonal. It has a NaN or a zero there if there is none."""
    if is_constant(matrix):
        try:
            rows = np.linalg.cholesky(np.array(matrix, float)).tolist()
        except np.linalg.LinAlgError:
            rows = np.full((len(matrix),) * 2, np.nan).tolist()
        return [row[: at + 1] for at, row in enumerate(rows)]
    lower: list[list[Num]] = []
    divisors: list[list[Num]] = []
    for at, entries in enumerate(matrix):
        row = forward(divisors, entries[:at])
        pivot = ops.sqrt(minus(entries[at], dot(row, row)))
        lower.append([*row, pivot])
        divisors.append([*row, as_divisor(pivot)])
    return lower


def as_divisor(pivot: Num) -> Num:
    """Under a pivot of zero, a semi-definite matrix has only zeros left, and they must stay zeros."""
    return pivot if (pivot > 0) is True else ops.maximum(pivot, sys.float_info.min)


class LostDigits(Error):
    """No other way to the answer would keep them either."""


def lost_digits() -> LostDigits:
    return LostDigits(
        "rounding would decide the answer, since huge unknown terms all but cancel here; "
        "centre or rescale the predictors, drop one that the others determine, or narrow the priors"
    )


def rounding_error(size: int) -> float:
    """How far rounding can move the eigenvalues of a correlation matrix, in its entries and in factoring it."""
    return 2 * (size + 4) * sys.float_info.epsilon


def is_definite(matrix: Matrix, lower: Matrix) -> Num:
    """Whether each pivot of the matrix's factor is clearly more than rounding error."""
    least = _CLEAR_OF_ROUNDING * rounding_error(len(matrix))
    result: Num = True
    for at, row in enumerate(lower):
        result &= row[-1] * (row[-1] / as_divisor(matrix[at][at])) - least > 0
    return result


def semidefinite_cholesky(matrix: Matrix) -> list[list[Num]]:
    """As `cholesky`, for a matrix that may be singular, or that only rounding has made indefinite.

    Varying entries allow no pivoting, so their diagonal is raised by its rounding error. See Higham, "Analysis of the
    Cholesky decomposition of a semi-definite matrix" (1990), for why small pivots cannot just be taken as zero.
    """
    size = len(matrix)
    if not is_constant(matrix):
        raised = [list(row) for row in matrix]
        for at, row in enumerate(raised):
            row[at] = times(row[at], 1 + rounding_error(size))
        return cholesky(raised)
    lower = cholesky(matrix)
    if is_definite(matrix, lower):
        return lower
    triangle = np.asarray(np.linalg.qr(_eigen_root(np.array(matrix, float)).T, mode="r"))
    rows = (triangle.T * np.where(triangle.diagonal() < 0, -1, 1)).tolist()
    return [row[: at + 1] for at, row in enumerate(rows)]


def without_rounding(matrix: Matrix, lower: Matrix) -> list[list[Num]]:
    """A column that holds nothing but rounding error becomes zero, or precise readings would take it for noise."""
    least = _CLEAR_OF_ROUNDING * rounding_error(len(matrix))
    variances = [as_divisor(row[at]) for at, row in enumerate(matrix)]
    cleaned = [list(row) for row in lower]
    for column, pivot_row in enumerate(lower):
        if all(map(is_zero, pivot_row[:-1])):  # nothing has cancelled in this pivot
            continue
        entries = {row: lower[row][column] for row in range(column, len(lower)) if not is_zero(lower[row][column])}
        is_rounding: Num = True
        for row, entry in entries.items():
            is_rounding &= entry * (entry / variances[row]) <= least  # in a ratio, a common random scale cancels
        for row, entry in entries.items():
            cleaned[row][column] = where(is_rounding, 0.0, entry)
    return cleaned


def _eigen_root(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """A square root, with the largest components first. It is NaN if the matrix is not semi-definite."""
    with np.errstate(all="ignore"):
        sds = np.sqrt(matrix.diagonal())
        correlations = np.where(matrix == 0, 0.0, matrix / sds / sds[:, None])
    if np.isfinite(correlations).all():
        values, vectors = np.linalg.eigh(correlations)
        if values[0] >= -rounding_error(len(matrix)) * values[-1]:
            values[values < 4 * sys.float_info.epsilon * values[-1]] = 0
            return np.asarray(sds[:, None] * (vectors * np.sqrt(values))[:, ::-1])
    return np.full(matrix.shape, np.nan)


def triangular_factor(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """The square upper triangle R with R'R = table'table and no negative diagonal. Rows are [design | datum].

    Rows beyond the design's rank are zero, but for the residual in the last. Rounding would leave tiny slopes there,
    beside a share of the residual, and under a vague prior those would pass for evidence. Pivots do not show the rank:
    the first columns may be all but dependent with no small pivot, and then a large one may be rounding error.
    """
    size = table.shape[1]
    block = max(_ROWS_OF_A_BLOCK, 4 * size)
    while len(table) > block:  # rounding errors build up in a long sum of like terms
        blocks = np.pad(table, [(0, -len(table) % block), (0, 0)]).reshape(-1, block, size)
        table = np.reshape(np.linalg.qr(blocks, mode="r"), (-1, size))
    upper = np.zeros((size, size))
    upper[: len(table)] = np.linalg.qr(table, mode="r")
    design = upper[: min(len(table), size - 1), :-1]
    norms = np.hypot.reduce(design)  # each column's rounding is in proportion to it
    left, sizes, _ = np.linalg.svd(design / np.where(norms > 0, norms, 1.0))
    rank = np.count_nonzero(sizes > _ROUNDING_OF_A_FACTOR * sizes.max(initial=0.0))
    if rank < len(design):
        turned = left.T @ upper[: len(design)]
        upper[-1, -1] = math.hypot(upper[-1, -1], *turned[rank:, -1])
        upper[:rank], upper[rank:-1] = np.linalg.qr(turned[:rank], mode="r"), 0.0
    return np.where(upper.diagonal()[:, None] < 0, -upper, upper)


def forward(lower: Matrix, values: Vector) -> list[Num]:
    """Solves a lower triangular system."""
    solved: list[Num] = []
    for row, value in zip(lower, values, strict=True):
        rest = minus(value, dot(row, solved))
        solved.append(0.0 if is_zero(rest) else ops.div(rest, row[-1]))
    return solved


def half_log_determinant(lower: Matrix) -> Num:
    return sum([ops.log(row[-1]) for row in lower])


def solve(matrix: Matrix, right: Matrix) -> tuple[list[list[Num]], Num]:
    """The solution of `matrix` X = `right`, and the determinant. The solution means nothing if that is zero."""
    size = len(matrix)
    rows = [[*row, *extra] for row, extra in zip(matrix, right, strict=True)]
    if is_constant(rows) and np.isfinite(array := np.array(rows, float)).all():
        sign, log_size = np.linalg.slogdet(array[:, :size])
        return np.linalg.solve(array[:, :size], array[:, size:]).tolist() if sign else [], float(sign) * ops.exp(
            log_size
        )
    determinant: Num = 1.0
    for at in range(size):
        for below in range(at + 1, size):
            swaps = abs(rows[at][at]) < abs(rows[below][at])
            pairs = [(where(swaps, b, a), where(swaps, a, b)) for a, b in zip(rows[at], rows[below], strict=True)]
            (rows[at], rows[below]), determinant = transpose(pairs), where(swaps, -determinant, determinant)
        pivot = rows[at][at]
        determinant = determinant * pivot
        rows[at] = [times(entry, ops.div(1.0, where(ops.eq(pivot, 0), 1.0, pivot))) for entry in rows[at]]
        for other in (*range(at), *range(at + 1, size)):
            rows[other] = [minus(a, times(rows[other][at], b)) for a, b in zip(rows[other], rows[at], strict=True)]
    return [row[size:] for row in rows], determinant


def identity(size: int) -> list[list[Num]]:
    return [[float(row == column) for column in range(size)] for row in range(size)]


def log_multivariate_gamma(size: int, x: Num) -> Num:
    return size * (size - 1) / 4 * float(np.log(np.pi)) + sum([ops.lgamma(x - j / 2) for j in range(size)])
