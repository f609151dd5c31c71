"""The algebra of textbook.clj's regressions and Kalman smoother, on numbers of any kind.

Both work on square roots, by Givens rotations, so that no variance is subtracted from another. See Bierman,
"Factorization Methods for Discrete Sequential Estimation" (1977), and Kailath, Sayed and Hassibi, "Linear Estimation"
(2000), chapter 12.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppc.grammar.errors import Error, counted
from ppc.grammar.values import Keyword, Map, Seq, Value, vector
from ppc.runtime import linear, ops
from ppc.runtime.coercion import decided, floating, is_number, listed, real, reject
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.distributions.multivariate import mvn, no_density, padded
from ppc.runtime.distributions.special import HALF_LOG_TAU
from ppc.runtime.library.declare import primitives
from ppc.runtime.library.matrices import as_matrix
from ppc.runtime.library.sequences import flatten
from ppc.runtime.library.statistics import record
from ppc.runtime.linear import Matrix, Vector, dot, is_zero, minus, plus, times
from ppc.runtime.ops import Num
from ppc.runtime.values import Window

Rows = list[list[Num]]

_MAX_AXES, _MAX_CONDITION = 256, 1e8


class _Independent(NamedTuple):
    """Some numbers, as `offsets` plus `loadings` times independent normal variables with these `means` and `sds`."""

    offsets: Vector
    loadings: Matrix
    means: Vector
    sds: Vector

    @property
    def centres(self) -> list[Num]:
        return [plus(offset, dot(row, self.means)) for offset, row in zip(self.offsets, self.loadings, strict=True)]

    @property
    def root(self) -> Rows:
        return [list(map(times, row, self.sds)) for row in self.loadings]


def _block(part: Value) -> _Independent:
    if isinstance(decided(part), Dist) and part.family is normal:
        return _Independent([0.0], [[1.0]], part.params[:1], part.params[1:])
    if isinstance(part, Dist) and part.family is mvn:
        mean, covariance = part.params
        return _Independent(mean, padded(covariance.lower), [0.0] * len(mean), [1.0] * len(mean))
    return _Independent([real(part)], [[]], [], []) if is_number(part) else reject(part, "a number, a normal or an mvn")


def _independent(parts: Value) -> _Independent:
    """Of a number, a normal, an mvn, or a vector of any of these."""
    blocks = [_block(part) for part in flatten(vector([parts]))]
    width, loadings, before = sum(len(block.means) for block in blocks), Rows(), 0
    for block in blocks:
        loadings += [[*[0.0] * before, *row, *[0.0] * (width - before - len(row))] for row in block.loadings]
        before += len(block.means)
    offsets, _, means, sds = ([each for block in blocks for each in block[at]] for at in range(4))
    return _Independent(offsets, loadings, means, sds)


def _shaped(parts: Value, numbers: Iterator[Num]) -> Value:
    if isinstance(parts, Seq | Window):
        return vector(_shaped(part, numbers) for part in listed(parts))
    if isinstance(parts, Dist) and parts.family is mvn:
        return vector(floating(next(numbers)) for _ in parts.params[0])
    return floating(next(numbers))


def _numbers(value: Value) -> list[Num]:
    return [real(number) for number in flatten(vector([value]))]


def _matrix(value: Value) -> Rows:
    return [_numbers(row) for row in listed(value)]


def _field(table: Value, name: str) -> Value:
    return table.get(Keyword(name)) if isinstance(decided(table), Map) else reject(table, f"a map with :{name}")


def _rotated(kept: Vector, cleared: Vector, at: int) -> tuple[list[Num], list[Num]]:
    """Two vectors after the Givens rotation that leaves a zero in the second one, at this place."""
    a, b = kept[at], cleared[at]
    if is_zero(b):
        return list(kept), list(cleared)
    if is_zero(a):
        return list(cleared), list(kept)
    size = ops.sqrt(a * a + b * b)
    divisor = linear.as_divisor(size)
    cosine, sine = ops.where(size > 0, a / divisor, 1.0), b / divisor
    pairs = list(enumerate(zip(kept, cleared, strict=True)))
    first = [size if place == at else plus(times(cosine, x), times(sine, y)) for place, (x, y) in pairs]
    return first, [0.0 if place == at else minus(times(cosine, y), times(sine, x)) for place, (x, y) in pairs]


# Regression, in square-root information form. The variables are in reverse order, so that the first is drawn first.


def _absorbed(triangle: Matrix, rows: Matrix) -> tuple[Rows, Num]:
    """The triangle of both together, and the sum of the squared residuals. The last column holds the values."""
    size = len(triangle)
    if rows and linear.is_constant(triangle) and linear.is_constant(rows):
        stacked = np.array([*triangle, *rows], float)
        heavy_first = np.argsort(-np.abs(stacked[:, :-1]).max(axis=1, initial=0), kind="stable")  # as Householder needs
        factor = np.asarray(np.linalg.qr(stacked[heavy_first], mode="r")).tolist()
        return factor[:size], factor[size][size] ** 2
    result, misfit = [list(row) for row in triangle], 0.0
    for row in rows:
        for at in range(size):
            result[at], row = _rotated(result[at], row, at)
        misfit = plus(misfit, times(row[-1], row[-1]))
    return result, misfit


def _prior_triangle(prior: _Independent) -> Rows:
    size, pairs = len(prior.means), zip(prior.means[::-1], prior.sds[::-1], strict=True)
    return [[*[0.0] * at, 1 / sd, *[0.0] * (size - at - 1), times(mean, 1 / sd)] for at, (mean, sd) in enumerate(pairs)]


def _log_determinant(triangle: Matrix) -> Num:
    return sum([ops.log(abs(row[at])) for at, row in enumerate(triangle)], 0.0)


def _data_rows(prior: _Independent, statistics: Matrix, sd: Num) -> Rows:
    """Rows over the coefficients, as rows of unit noise over the prior's variables."""
    for row in statistics:
        if len(row) != len(prior.offsets) + 1:
            raise Error(f"there are {counted(len(prior.offsets), 'coefficient')}, but a row has {len(row) - 1} numbers")
    designs = [row[:-1] for row in statistics]
    loaded = linear.product(designs, prior.loadings) if designs and prior.means else [[] for _ in designs]
    values = [minus(row[-1], dot(row, prior.offsets)) for row in statistics]
    precision = 1 / sd
    return [[times(x, precision) for x in (*row[::-1], value)] for row, value in zip(loaded, values, strict=True)]


def _state(triangle: Matrix, log_weight: Num, misfit: Num, size: Num) -> Map:
    return record(triangle=as_matrix(triangle), log_weight=floating(log_weight), misfit=floating(misfit), size=size)


def _opened(state: Value) -> tuple[Rows, Num, Num, Num]:
    triangle, log_weight, misfit, size = (_field(state, name) for name in ("triangle", "log-weight", "misfit", "size"))
    return _matrix(triangle), log_weight, misfit, size


def _prior_information(priors: Value) -> Map:
    triangle = _prior_triangle(_independent(priors))
    return _state(triangle, _log_determinant(triangle), 0.0, 0)


def _noise(sd: Value) -> Num:
    return normal(0, sd).params[1]


def _require_digits(triangle: Matrix, prior: _Independent, rows: Matrix, noise: Num, count: Num) -> None:
    """A column's rounding error, times the sd that its coefficient is left with, must be well below the noise.

    What the rows leave unexplained stands in for a noise that is not known.
    """
    if len(triangle) < 2 or not all(
        map(linear.is_constant, (triangle, rows, prior.loadings, [[*prior.offsets, count]]))
    ):
        return
    if isinstance(noise, ops.Varying):
        noise = abs(rows[-1][-1]) / math.sqrt(count) if count and rows and not any(rows[-1][:-1]) else 0.0
    if noise > 0:
        design = np.array(_absorbed(triangle, _data_rows(prior, rows, noise))[0], float)[:, :-1]
        with np.errstate(all="ignore"):
            scaled = design / np.hypot.reduce(design)
            smallest = np.linalg.svd(scaled, compute_uv=False)[-1] if np.isfinite(scaled).all() else 1.0
        if smallest * linear.MAX_CANCELLATION < 1:
            raise linear.lost_digits()


def _informed(state: Value, priors: Value, statistics: Value, sd: Value) -> Value:
    if is_zero(count := _field(statistics, "size")):
        return state  # the source never meets its sd
    (triangle, log_weight, misfit, size), noise = _opened(state), _noise(sd)
    prior, rows = _independent(priors), _matrix(_field(statistics, "rows"))
    _require_digits(triangle, prior, rows, noise, count)
    triangle, more = _absorbed(triangle, _data_rows(prior, rows, noise))
    log_weight = plus(log_weight, minus(real(_field(statistics, "log-weight")), times(count, ops.log(noise))))
    return _state(triangle, log_weight, plus(misfit, more), size + count)


def _with_group(shared: Matrix, priors: Value, own_priors: Value, rows: Value, sd: Value) -> tuple[Rows, Rows, Num]:
    """The group's prior triangle, the triangle of its variables and then the shared ones, and the misfit."""
    own, width = _prior_triangle(_independent(own_priors)), len(shared)
    joint = [*([*row[:-1], *[0.0] * width, row[-1]] for row in own), *([*[0.0] * len(own), *row] for row in shared)]
    count = len(_independent(own_priors).offsets)
    statistics = [[*row[count:-1], *row[:count], row[-1]] for row in _matrix(rows)]
    noise = 1.0 if all(is_zero(number) for row in statistics for number in row) else _noise(sd)
    return own, *_absorbed(joint, _data_rows(_independent(vector([priors, own_priors])), statistics, noise))


def _group_eliminated(state: Value, priors: Value, own_priors: Value, rows: Value, sd: Value) -> Map:
    shared, log_weight, misfit, size = _opened(state)
    own, joint, more = _with_group(shared, priors, own_priors, rows, sd)
    log_weight = log_weight + (_log_determinant(own) - _log_determinant(joint[: len(own)]))
    return _state([row[len(own) :] for row in joint[len(own) :]], log_weight, plus(misfit, more), size)


def _conditionals(rows: Matrix) -> Seq:
    """For each variable in the order of drawing: its slopes on the earlier ones, its offset, and its sd."""
    found = []
    for at, row in enumerate(rows):
        inverse = 1 / row[at]
        found.append([*(times(x, -inverse) for x in row[at + 1 : -1][::-1]), times(row[-1], inverse), abs(inverse)])
    return as_matrix(found[::-1])


def _group_conditionals(priors: Value, own_priors: Value, rows: Value, sd: Value) -> Seq:
    size = len(_independent(priors).means)
    _, joint, _ = _with_group(_prior_triangle(_independent(priors)), priors, own_priors, rows, sd)
    return _conditionals(joint[: len(joint) - size])


def _regression(state: Value) -> Map:
    triangle, log_weight, misfit, size = _opened(state)
    log_weight = minus(log_weight, _log_determinant(triangle))
    return record(
        log_evidence=floating(log_weight - 0.5 * misfit - size * HALF_LOG_TAU),
        log_weight=floating(log_weight),
        size=size,
        residual=ops.sqrt(misfit / ops.maximum(size, 1)),
        conditionals=_conditionals(triangle),
    )


def _principal_axes(priors: Value, statistics: Value) -> Map | None:
    """The same regression over standard normal variables that each meet one row, by a singular value decomposition.

    Columns beyond those of the priors are for given coefficients, and are turned along with the values.
    It is nil if there are too many, or if the prior is so vague that rounding would swamp the weakest axes.
    """
    prior, whole = _independent(priors), _matrix(_field(statistics, "rows"))
    size, width = len(prior.means), len(prior.offsets)
    rows = _data_rows(prior, [[*row[:-1][:width], row[-1]] for row in whole], 1.0)
    if not rows or size > _MAX_AXES or size != width:
        return None
    table, means, sds = np.array(rows, float), np.array(prior.means, float), np.array(prior.sds, float)
    design = table[:, -2::-1]
    left, sizes, right = np.linalg.svd(design * sds)
    rank = int(design.any(axis=1).sum())
    sizes[rank:] = 0
    if sizes[0] > _MAX_CONDITION * sizes[:rank].min(initial=math.inf):
        return None
    signs = np.sign(right[np.arange(size), np.abs(right).argmax(axis=1)])  # which LAPACK leaves open
    left[:, : len(sizes)] *= signs[: len(sizes)]
    diagonal = np.zeros(design.shape)
    np.fill_diagonal(diagonal, sizes)
    given = np.array(whole, float)[:, width:-1]
    turned = np.column_stack([diagonal, left.T @ given, left.T @ (table[:, -1] - design @ means)])
    return record(
        statistics=statistics.assoc(Keyword("rows"), as_matrix(turned.tolist())),
        mean=vector(map(floating, prior.centres)),
        loadings=as_matrix((np.array(prior.root, float) @ right.T * signs).tolist()),
    )


def _conditional(earlier: Value, row: Value, scale: Value) -> Dist:
    *slopes, offset, sd = _numbers(row)
    return normal(plus(offset, dot(slopes, _numbers(earlier))), times(real(scale), sd))


def _coefficients(priors: Value, variables: Value) -> Value:
    prior, values = _independent(priors), _numbers(variables)
    numbers = [plus(offset, dot(row, values)) for offset, row in zip(prior.offsets, prior.loadings, strict=True)]
    return _shaped(priors, iter(numbers))


# The Kalman filter, in square-root covariance form. A state is `mean` plus `root` times standard normal variables.
# Each step also says how the last state's standard variables follow from the new one's, so going back never divides.


class _Step:
    """`columns` has the loadings of each standard variable: on the last state's, and then on the numbers in `means`."""

    def __init__(self, mean: Vector, root: Matrix) -> None:
        self.size, self.log_evidence = len(mean), 0.0
        self.means = [*[0.0] * self.size, *mean]
        self.columns = linear.transpose([*linear.identity(self.size), *root])

    def append(self, coefficients: Value, noise: _Independent) -> None:
        """Add numbers that are linear in the state, plus noise."""
        count, flat, size = len(noise.offsets), _numbers(coefficients), self.size
        if len(flat) != count * size:
            raise Error(f"expected {count} by {size} coefficients, but got {len(flat)}")
        rows = [flat[start : start + size] for start in range(0, len(flat), size)]
        self.columns = [[*column, *(dot(row, column[size:]) for row in rows)] for column in self.columns]
        self.columns += [[*[0.0] * len(self.means), *column] for column in linear.transpose(noise.root)]
        self.means += [plus(dot(row, self.means[size:]), mean) for row, mean in zip(rows, noise.centres, strict=True)]

    def gather(self, row: int, column: int) -> None:
        """Rotate the later columns into this one, so that the row depends on none of them."""
        for other in range(column + 1, len(self.columns)):
            self.columns[column], self.columns[other] = _rotated(self.columns[column], self.columns[other], row)

    def read(self, coefficients: Value, noise: Value, value: Value) -> None:
        if not isinstance(decided(noise), Dist):
            reject(noise, "a normal or an mvn")
        noise.log_density(value)  # to fail as an observation would
        self.append(coefficients, _independent(noise))
        for number in _numbers(value)[::-1]:
            self.gather(len(self.means) - 1, 0)
            gain = self.columns.pop(0)
            ops.require(abs(gain[-1]) > 0, no_density)
            surprise = (number - self.means.pop()) / gain[-1]
            self.log_evidence += -0.5 * (surprise * surprise) - ops.log(abs(gain[-1])) - HALF_LOG_TAU
            self.means = [plus(mean, times(each, surprise)) for mean, each in zip(self.means, gain, strict=False)]
            self.columns = [column[:-1] for column in self.columns]

    def move(self, transition: Value, noise: _Independent) -> None:
        size = self.size
        self.append(transition, noise)
        self.means = [*self.means[:size], *self.means[2 * size :]]
        self.columns = [[*column[:size], *column[2 * size :]] for column in self.columns]


def _kalman_start(priors: Value) -> Map:
    prior = _independent(priors)
    size = len(prior.offsets)
    root = [[*row, *[0.0] * (size - len(row))] for row in prior.root]
    return record(mean=vector(map(floating, prior.centres)), root=as_matrix(root), log_evidence=0.0)


def _readings(step: Value, name: str) -> Iterator[Sequence[Value]]:
    for reading in listed(_field(step, name)):
        if decided(reading) is not None:
            yield [_field(reading, key) for key in ("row", "noise", "value")]


def _loaded(noise: _Independent, loading: Value) -> _Independent:
    if loading is None:
        return noise
    rows = _matrix(loading)
    loadings = [[dot(row, column) for column in linear.transpose(noise.loadings)] for row in rows]
    return noise._replace(offsets=[dot(row, noise.offsets) for row in rows], loadings=loadings)


def _kalman_step(state: Value, step: Value) -> Map:
    work = _Step(_numbers(_field(state, "mean")), _matrix(_field(state, "root")))
    size, noise = work.size, _loaded(_independent(_field(step, "noise")), _field(step, "loading"))
    if len(noise.offsets) != size:
        raise Error(f"the state has {counted(size, 'number')}, but the noise has {len(noise.offsets)}")
    for reading in _readings(step, "earlier-readings"):
        work.read(*reading)
    work.move(_field(step, "transition"), noise)
    for reading in _readings(step, "readings"):
        work.read(*reading)
    for at in range(2 * size):
        work.gather((size + at) % (2 * size), at)
    rows = linear.transpose([*work.columns, *[[0.0] * 2 * size] * size][: 2 * size])
    return record(
        mean=vector(map(floating, work.means[size:])),
        root=as_matrix([row[:size] for row in rows[size:]]),
        log_evidence=floating(_field(state, "log-evidence") + work.log_evidence),
        back=as_matrix([[*row, mean] for row, mean in zip(rows[:size], work.means, strict=False)]),
    )


def _kalman_state(priors: Value, state: Value, standard: Value) -> Value:
    pairs = zip(_numbers(_field(state, "mean")), _matrix(_field(state, "root")), strict=True)
    return _shaped(priors, (plus(mean, dot(row, _numbers(standard))) for mean, row in pairs))


def _kalman_back(state: Value, standard: Value, fresh: Value) -> Seq:
    given = [*_numbers(standard), *_numbers(fresh), 1.0]
    return vector(floating(dot(row, given)) for row in _matrix(_field(state, "back")))


def _shifted(dist: Value, coefficients: Value, state: Value) -> Value:
    """Noise, as `_independent` takes it, with a linear function of the state added to its mean."""
    values, flat = _numbers(state), _numbers(coefficients)
    shifts = iter([dot(flat[start : start + len(values)], values) for start in range(0, len(flat), len(values))])
    if len(flat) != len(values) * len(_independent(dist).offsets):
        raise Error(f"these {len(flat)} coefficients do not fit a state of {counted(len(values), 'number')}")

    def moved(part: Value) -> Value:
        if isinstance(part, Seq | Window):
            return vector(map(moved, listed(part)))
        if not isinstance(part, Dist):
            return floating(plus(real(part), next(shifts)))
        if part.family is normal:
            return normal(plus(part.params[0], next(shifts)), part.args[1])
        return mvn(vector(plus(mean, next(shifts)) for mean in part.params[0]), part.args[1])

    return moved(dist)


TABLE = primitives({
    "principal-axes": _principal_axes,
    "ppc/prior-information": _prior_information,
    "ppc/informed": _informed,
    "ppc/group-eliminated": _group_eliminated,
    "ppc/group-conditionals": _group_conditionals,
    "ppc/regression": _regression,
    "ppc/conditional": _conditional,
    "ppc/coefficients": _coefficients,
    "ppc/kalman-start": _kalman_start,
    "ppc/kalman-step": _kalman_step,
    "ppc/kalman-state": _kalman_state,
    "ppc/kalman-back": _kalman_back,
    "ppc/shifted": _shifted,
    "ppc/shaped-like": lambda parts, numbers: _shaped(parts, iter(_numbers(numbers))),
})  # fmt: skip
