"""clojure.core.matrix, on nested vectors."""

from array import array
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from operator import index

import numpy as np

from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import decided, floating, is_number, listed, real, reject, whole
from ppc.runtime.library import arithmetic
from ppc.runtime.library.declare import Function, primitives
from ppc.runtime.library.sequences import allowed, flatten, nth
from ppc.runtime.ops import Num, Varying
from ppc.runtime.population import Array
from ppc.runtime.stores import numbers_in
from ppc.runtime.values import Window

_MIN_PACKED = 16  # shorter vectors are quicker as lists


def as_array(value: Value, *, floats_only: bool = True) -> Array | None:
    """A vector or matrix of constants as an array, which must not be changed."""
    if type(value) is not Seq or not value.size:
        return None
    if (numbers := numbers_in(value)) is not None and numbers.size and numbers.dtype.kind != "b":
        return np.asarray(numbers, float) if numbers.dtype.kind == "f" or not floats_only else None
    if type(value.at(0)) is Seq:
        rows = [as_array(row, floats_only=floats_only) for row in value]
        shapes = {None if row is None else row.shape for row in rows}
        return np.array(rows) if len(shapes) == 1 and None not in shapes else None
    kinds = set(map(type, items := list(value)))
    if kinds == {float}:
        return np.array(items)
    is_constant = not floats_only and kinds <= {float, int, Fraction}
    return np.array(list(map(floating, items))) if is_constant else None


def _packed(numbers: Array) -> Value:
    if numbers.ndim != 1:
        return vector(map(_packed, numbers)) if numbers.ndim else float(numbers)
    return Seq(array("d", numbers.tobytes()), True, 0, len(numbers), 1)


def _as_floats(value: Value, *, may_convert: bool = False) -> Array | None:
    if type(value) is float or (may_convert and type(value) is int):
        return np.array(floating(value))
    return as_array(value, floats_only=not may_convert)


def _in_bulk(operation: Callable[..., Array], a: Value, b: Value, fits: Callable[[Array, Array], bool]) -> Value:
    """For long constant operands whose shapes fit, and otherwise None."""
    if not any(type(each) is Seq and each.size >= _MIN_PACKED for each in (a, b)):
        return None
    left, right = _as_floats(a), _as_floats(b)
    if left is None and right is None:
        return None  # the result may hold whole numbers, which must stay exact
    left = _as_floats(a, may_convert=True) if left is None else left
    right = _as_floats(b, may_convert=True) if right is None else right
    if left is None or right is None or not fits(left, right):
        return None
    with np.errstate(all="ignore"):
        return _packed(np.asarray(operation(left, right)))


def _shape(value: Value) -> list[int]:
    if is_number(value):
        return []
    if not isinstance(value, Seq | Window):
        reject(value, "a number, a vector or a matrix")
    if type(value) is Seq and value.is_packed:
        return [value.size]
    inner = [_shape(item) for item in listed(value)]
    if any(each != inner[0] for each in inner):
        raise Error("the rows of this matrix differ in length")
    return [len(inner), *(inner[0] if inner else ())]


def _mapped(function: Callable[[Value], Value], value: Value) -> Value:
    return function(value) if is_number(value) else vector(_mapped(function, item) for item in listed(value))


def _array(value: Value) -> Value:
    _shape(value)
    return _mapped(lambda number: number, value)


def _elementwise(combine: Function, op: ops.Op) -> Function:
    """The array of fewer dimensions repeats along the other's leading ones."""

    def fits(a: Array, b: Array) -> bool:
        return all(x == y for x, y in zip(a.shape[::-1], b.shape[::-1], strict=False))

    def pair(a: Value, b: Value) -> Value:
        if (result := _in_bulk(op.on_arrays, a, b, fits)) is not None:
            return result
        left, right = _shape(a), _shape(b)
        if len(left) != len(right):
            return (
                vector(pair(x, b) for x in listed(a))
                if len(left) > len(right)
                else vector(pair(a, y) for y in listed(b))
            )
        if left != right:
            raise Error(f"arrays of shapes {left} and {right} do not match")
        return vector(map(pair, listed(a), listed(b))) if left else combine(a, b)

    return lambda first, *others: reduce(pair, others, first) if others else _mapped(combine, first)


def rows_of(value: Value) -> list[list[Num]]:
    if len(_shape(value)) != 2:
        reject(value, "a matrix")
    return [[real(entry) for entry in listed(row)] for row in listed(value)]


def as_matrix(rows: linear.Matrix) -> Seq:
    return vector(vector(map(floating, row)) for row in rows)


_times = _elementwise(arithmetic.times, ops.mul)


def _mmul(a: Value, b: Value) -> Value:
    result = _in_bulk(np.matmul, a, b, lambda x, y: {x.ndim, y.ndim} <= {1, 2} and x.shape[-1] == y.shape[0])
    if result is not None:
        return result
    left, right = _shape(a), _shape(b)
    if not left or not right:
        return _times(a, b)
    if left[-1] != right[0] or not left[-1] > 0:
        raise Error(f"arrays of shapes {left} and {right} cannot be multiplied")
    columns = rows_of(b) if len(right) > 1 else linear.transpose(rows_of(vector([b])))
    result = as_matrix(linear.product(rows_of(a if len(left) > 1 else vector([a])), columns))
    result = result if len(right) > 1 else vector(row.at(0) for row in result)
    return result if len(left) > 1 else result.at(0)


def _square(value: Value) -> list[list[Num]]:
    rows = rows_of(value)
    return rows if len(rows) == len(rows[0]) else reject(value, "a square matrix")


def _solve(matrix: Value, right: Value) -> Value:
    is_vector, rows = len(_shape(right)) == 1, _square(matrix)
    if _shape(right)[:1] != [len(rows)]:
        reject(right, f"{len(rows)} rows")
    solution, determinant = linear.solve(
        rows, linear.transpose(rows_of(vector([right]))) if is_vector else rows_of(right)
    )
    ops.require(abs(determinant) > 0, lambda: Error("this matrix is singular"))
    return vector(row[0] for row in solution) if is_vector else as_matrix(solution)


def _inverse(matrix: Value) -> Value:
    entries = [entry for row in _square(matrix) for entry in row]
    if isinstance(entries[0], Varying) and entries[0].spans(entries):
        return _mapped(lambda entry: entry.inverted(), matrix)
    return _solve(matrix, as_matrix(linear.identity(listed(matrix).size)))


def _cholesky(matrix: Value) -> Value:
    lower = linear.cholesky(_square(matrix))
    for row in lower:
        ops.require(row[-1] > 0, lambda: Error("this matrix is not positive definite"))
    return as_matrix([[*row, *[0.0] * (len(lower) - len(row))] for row in lower])


def _filled(value: Value, *sizes: Value) -> Value:
    counts = [max(0, index(whole(size))) for size in sizes]
    allowed(reduce(int.__mul__, counts, 1))
    return reduce(lambda inner, count: vector([inner] * count), reversed(counts), value)


def _made(make: Function) -> Function:
    """A constructor may be given an implementation first, and there is only one."""
    return lambda first, second=None: make(first if second is None else second)


def _diagonal_matrix(entries: Value) -> Value:
    items = listed(entries)
    allowed(items.size**2)
    if items.size >= _MIN_PACKED and (numbers := as_array(items)) is not None and numbers.ndim == 1:
        return _packed(np.diag(numbers))
    return vector(vector(entry if at == row else 0.0 for at in range(items.size)) for row, entry in enumerate(items))


def _transpose(value: Value) -> Value:
    return value if len(_shape(value)) < 2 else vector(map(vector, zip(*map(listed, listed(value)), strict=True)))


def _reshape(value: Value, sizes: Value) -> Value:
    counts, items = [index(whole(size)) for size in listed(sizes)], list(flatten(value))
    if min(counts, default=0) < 1 or reduce(int.__mul__, counts) > len(items):
        raise Error(f"{len(items)} entries cannot fill the shape {counts}")
    for count in reversed(counts):
        items = [vector(items[start : start + count]) for start in range(0, len(items), count)]
    return items[0]


TABLE = primitives({
    **dict.fromkeys(["matrix", "array", "to-nested-vectors"], _made(_array)),
    "to-vector": lambda value: vector(flatten(vector([value]))),
    "shape": lambda value: vector(_shape(value)) if _shape(value) else None,
    "reshape": _reshape,
    "ecount": lambda value: flatten(vector([value])).size,
    "esum": lambda value: arithmetic.plus(*flatten(vector([value]))),
    "row-count": lambda value: listed(value).size,
    "column-count": lambda value: len(rows_of(value)[0]),
    "mget": lambda value, *indices: reduce(nth.run, indices, decided(value)),
    "get-row": lambda value, row: nth.run(value, row),
    "get-column": lambda value, column: vector(nth.run(row, column) for row in listed(value)),
    "identity-matrix": _made(lambda size: _diagonal_matrix(_filled(1.0, size))),
    "diagonal-matrix": _made(_diagonal_matrix),
    "diagonal": lambda value: vector(row[at] for at, row in enumerate(_square(value))),
    "zero-vector": _made(lambda size: _filled(0.0, size)),
    "zero-matrix": lambda rows, columns: _filled(0.0, rows, columns),
    "zero-array": _made(lambda sizes: _filled(0.0, *listed(sizes))),
    "add": _elementwise(arithmetic.plus, ops.add),
    "sub": _elementwise(arithmetic.subtract, ops.sub),
    "div": _elementwise(arithmetic.divide, ops.div),
    **dict.fromkeys(["mul", "emul", "scale"], _times),
    **dict.fromkeys(["mmul", "dot", "inner-product"], lambda first, *others: reduce(_mmul, others, first)),
    "outer-product": lambda a, b: _mapped(lambda entry: _times(entry, b), a),
    "transpose": _transpose,
    "trace": lambda value: sum([row[at] for at, row in enumerate(_square(value))]),
    "det": lambda value: linear.solve(rows := _square(value), [[0.0]] * len(rows))[1],
    "inverse": _inverse,
    "solve": _solve,
    "ppc/cholesky": _cholesky,
})  # fmt: skip
