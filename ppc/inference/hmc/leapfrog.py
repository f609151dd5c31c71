"""Hamiltonian Monte Carlo in LLVM, a vector of chains at a time. It calls any density's kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ppc.compiler.llvm.builder import BIT, POINTER, REAL, WORD, Builder, Register
from ppc.compiler.llvm.mathematics import routine
from ppc.compiler.native.module import FINISHED, POINTER_ARGUMENTS, STOPPED, Frame
from ppc.compiler.native.products import Strided, multiply
from ppc.inference.hmc.unconstrained import FIRST_COORDINATE, INVERSE_POWER, ROWS_OF_A_COORDINATE
from ppc.runtime import ops
from ppc.runtime.ops import Num, where

_GENERATOR_ROWS = 4


class Job(NamedTuple):
    """Addresses and sizes. An array has a row for each coordinate or iteration, and a column for each chain."""

    kernel: int
    frame: int  # its arguments, for one vector of points
    scratch: int
    power: int  # of the likelihood
    dimensions: int
    stride: int
    first: int  # chain
    end: int
    points: int
    values: int  # which it writes: the rows of `Value`, and then the gradient
    # The rest is only for transitions.
    start_values: int = 0
    draws: int = 0  # the points after each iteration
    iterations: int = 0
    leapfrog_steps: int = 0  # a word for each iteration
    records: int = 0  # the rows of `Record`, for each iteration
    seeds: int = 0  # four words for each chain
    root: int = 0  # a `Matrix` from a momentum to a velocity
    transposed: int = 0
    stiffness: int = 0
    jumps: int = 0  # if wanted: each coordinate's squared jump, and its rate of growth with the duration


class Matrix(NamedTuple):
    """A diagonal one plus `outer` times `inner`, which has `rank` rows. No `outer` means the identity."""

    diagonal: int
    inner: int
    inner_stride: int
    outer: int
    outer_stride: int
    rank: int


class Value:
    LOG_DENSITY, LOG_LIKELIHOOD, IS_REJECTED, GRADIENT = range(4)


class Record:
    """The first three are given. The log density is that of the draw, and the flags are of the proposal."""

    STEP, DURATION, LOG_UNIFORM, ERROR, KINETIC, IS_VOID, IS_REJECTED, LOG_DENSITY, COUNT = range(9)


class Scratch(NamedTuple):
    """Each has a vector for every coordinate, and room for a generator's state."""

    start: Register
    start_gradient: Register
    gradient: Register
    momentum: Register
    strides: Register
    drift: Register
    inner: Register
    outer: Register
    generator: Register


class _Measured(NamedTuple):
    log_density: Num
    log_likelihood: Num
    is_rejected: Num


def scratch_rows(dimensions: int) -> int:
    return len(Scratch._fields) * (dimensions + _GENERATOR_ROWS)


def module_text(lanes: int, fill_lanes: int) -> str:
    """`fill_normal` works on vectors of `fill_lanes`."""
    code = Builder(lanes, routine)
    code.fuses = True
    code.define("measure", [(POINTER, False)], lambda job: _Emitter(code, job, fill_lanes).measure())
    code.define("transitions", [(POINTER, False)], lambda job: _Emitter(code, job, fill_lanes).transitions())
    return code.text()


def _row_of(coordinate: Num) -> Num:
    return ROWS_OF_A_COORDINATE * coordinate + FIRST_COORDINATE


class _Emitter:
    def __init__(self, code: Builder, job: Register, fill_lanes: int) -> None:
        self.code, self.fill_lanes = code, fill_lanes
        self.job = {name: self._word(job, at) for at, name in enumerate(Job._fields)}
        words = [self._word(self._address("frame"), at) for at in range(len(Frame._fields))]
        self.frame = Frame(*[self._pointer(each) if at < POINTER_ARGUMENTS else each for at, each in enumerate(words)])
        self.dimensions = self.job["dimensions"]
        size = (self.dimensions + _GENERATOR_ROWS) * code.lanes
        self.scratch = Scratch(
            *[code.offset(self._address("scratch"), at * size) for at in range(len(Scratch._fields))]
        )
        self.power = code.load(self._address("power"), REAL, False)
        self.chain = code.word(0)  # the first of the vector

    # Memory.

    def _word(self, base: Register, at: Num) -> Register:
        return self.code.load(self.code.offset(base, at), WORD, False)

    def _pointer(self, word: Register) -> Register:
        return self.code.convert("inttoptr", word, POINTER)

    def _address(self, name: str) -> Register:
        return self._pointer(self.job[name])

    def _own(self, base: Register, row: Num) -> Register:
        """In memory that holds just this vector."""
        return self.code.offset(base, row * self.code.lanes)

    def _shared(self, name: str, row: Num) -> Register:
        """In one of the job's arrays."""
        return self.code.offset(self._address(name), self.job["stride"] * row + self.chain)

    def _point(self, coordinate: Num) -> Register:
        return self._own(self.frame.points, _row_of(coordinate))

    def _get(self, address: Register) -> Register:
        return self.code.load(address, REAL, True)

    def _put(self, address: Register, value: Num) -> None:
        self.code.store(address, self.code.register(value, REAL, True))

    def _each_vector(self, write: Callable[[], None]) -> Register:
        with self.code.counting(self.job["end"] - self.job["first"], self.code.lanes) as at:
            self.chain = self.job["first"] + at
            write()
        return self.code.word(FINISHED)

    # The tempered density.

    def _place(self, coordinate: Num, value: Num, is_finite: Num) -> Num:
        """A kernel might never end on a point that is not finite. Gives whether it has been finite so far."""
        is_ordinary = abs(value) < math.inf
        self._put(self._point(coordinate), where(is_ordinary, value, 1.0))
        return is_finite & is_ordinary

    def _evaluate(self, is_finite: Num) -> _Measured:
        """At the kernel's points. The gradient goes to the scratch, and is zero where there is no weight."""
        code, frame = self.code, self.frame
        for address in (frame.weights, frame.rejections, self._own(frame.slopes, INVERSE_POWER)):
            self._put(address, 0.0)
        code.store(frame.report, code.real(0.0))
        status = code.invoke(self._address("kernel").text, frame)
        with code.when(ops.invert(ops.eq(status, FINISHED)), rarely=True):
            code.finish(status)
        squares, total = code.variable(0.0, REAL, True), code.variable(0.0, REAL, True)
        with code.counting(self.dimensions) as at:
            slope, point = self._own(frame.slopes, _row_of(at)), self._get(self._point(at))
            gradient = self.power * self._get(slope) - point
            self._put(slope, 0.0)
            self._put(self._own(self.scratch.gradient, at), gradient)
            squares.set(squares.get() + point * point)
            total.set(total.get() + gradient)
        is_rejected = (self._get(frame.rejections) > 0) | ops.invert(is_finite)
        weight = self._get(frame.weights)
        likelihood = weight - self._get(self._own(frame.slopes, INVERSE_POWER)) / self.power
        log_density = self.power * weight - 0.5 * squares.get()
        is_void = is_rejected | ops.invert(abs(log_density + likelihood + total.get()) < math.inf)
        with code.when(code.any(is_void)), code.counting(self.dimensions) as at:
            address = self._own(self.scratch.gradient, at)
            self._put(address, where(is_void, 0.0, self._get(address)))
        return _Measured(where(is_void, -math.inf, log_density), where(is_void, -math.inf, likelihood), is_rejected)

    def _write_values(self, found: _Measured, gradient: Register) -> None:
        self._put(self._shared("values", Value.LOG_DENSITY), found.log_density)
        self._put(self._shared("values", Value.LOG_LIKELIHOOD), found.log_likelihood)
        self._put(self._shared("values", Value.IS_REJECTED), where(found.is_rejected, 1.0, 0.0))
        with self.code.counting(self.dimensions) as at:
            self._put(self._shared("values", at + Value.GRADIENT), self._get(self._own(gradient, at)))

    def measure(self) -> Register:
        def write() -> None:
            is_finite = self.code.variable(True, BIT, True)
            with self.code.counting(self.dimensions) as at:
                is_finite.set(self._place(at, self._get(self._shared("points", at)), is_finite.get()))
            self._write_values(self._evaluate(is_finite.get()), self.scratch.gradient)
            self.code.poll(self.frame.stop, STOPPED)

        return self._each_vector(write)

    # Transitions.

    def _multiply(self, name: str, source: Register, use: Callable[[Register, Num], None]) -> None:
        """Call `use` with each coordinate, and its entry of the job's matrix times the source."""
        code, scratch = self.code, self.scratch
        words = (self._word(self._address(name), at) for at in range(len(Matrix._fields)))
        diagonal, inner, inner_stride, outer, outer_stride, rank = words
        given, middle, last = (Strided(each, code.lanes) for each in (source, scratch.inner, scratch.outer))
        result = where(outer > 0, scratch.outer, scratch.inner)
        with code.when(rank > 0):
            multiply(code, self._pointer(inner), (inner_stride, 1), (rank, self.dimensions), given, middle, 0)
            with code.when(outer > 0):
                multiply(code, self._pointer(outer), (outer_stride, 1), (self.dimensions, rank), middle, last, 0)
        with code.counting(self.dimensions) as at:
            scaled = code.load(code.offset(self._pointer(diagonal), at), REAL, False) * self._get(self._own(source, at))
            rest = self._get(self._own(result, where(rank > 0, at, 0)))
            use(at, scaled + where(rank > 0, rest, 0.0))

    def _kick(self, gradient: Register, time: Num) -> None:
        """It also leaves the drift that would follow."""
        scratch = self.scratch

        def push(at: Register, force: Num) -> None:
            momentum = self._get(self._own(scratch.momentum, at)) + time * force
            self._put(self._own(scratch.momentum, at), momentum)
            self._put(self._own(scratch.drift, at), momentum * self._get(self._own(scratch.strides, at)))

        self._multiply("transposed", gradient, push)

    def _kinetic(self) -> Num:
        total = self.code.variable(0.0, REAL, True)
        with self.code.counting(self.dimensions) as at:
            momentum = self._get(self._own(self.scratch.momentum, at))
            total.set(total.get() + momentum * momentum)
        return 0.5 * total.get()

    def _trajectory(self, step: Num, count: Register) -> _Measured:
        """A chain may cross a place of no weight, where it feels no force."""
        code, scratch = self.code, self.scratch
        with code.counting(self.dimensions) as at:
            # A leapfrog that drifts for these times keeps a Gaussian's energy exactly, however long its steps.
            stiffness = code.load(code.offset(self._address("stiffness"), at), REAL, False)
            self._put(self._own(scratch.strides, at), step / (1 + stiffness * (0.25 * step * step)))
            self._put(self._point(at), self._get(self._own(scratch.start, at)))
        self._kick(scratch.start_gradient, 0.5 * step)
        is_finite = code.variable(True, BIT, True)

        def drift(at: Register, velocity: Num) -> None:
            is_finite.set(self._place(at, self._get(self._point(at)) + velocity, is_finite.get()))

        with code.counting(count) as done:
            self._multiply("root", scratch.drift, drift)
            found = self._evaluate(is_finite.get())
            self._kick(scratch.gradient, where(done + 1 < count, step, 0.5 * step))
            code.poll(self.frame.stop, STOPPED)
        return found

    def _note_jumps(self, error: Num, duration: Num) -> None:
        chance = where(error < math.inf, ops.exp(-ops.clamp(error, 0.0, 700.0)), 0.0)

        def note(at: Register, velocity: Num) -> None:
            gap = self._get(self._point(at)) - self._get(self._own(self.scratch.start, at))
            for row, term in ((at, gap * gap), (at + self.dimensions, gap * velocity * duration)):
                address = self._shared("jumps", row)
                self._put(address, self._get(address) + where(chance > 1e-100, chance * term, 0.0))

        self._multiply("root", self.scratch.momentum, note)

    def _begin(self) -> None:
        code, scratch = self.code, self.scratch
        with code.counting(self.dimensions) as at:
            self._put(self._own(scratch.start, at), self._get(self._shared("points", at)))
            self._put(
                self._own(scratch.start_gradient, at), self._get(self._shared("start_values", at + Value.GRADIENT))
            )
        with code.when(self.job["jumps"] > 0), code.counting(2 * self.dimensions) as row:
            self._put(self._shared("jumps", row), 0.0)
        with code.counting(4 * self.fill_lanes) as at:
            code.store(code.offset(scratch.generator, at), self._word(self._address("seeds"), 4 * self.chain + at))

    def transitions(self) -> Register:
        return self._each_vector(self._transitions_of_a_vector)

    def _transitions_of_a_vector(self) -> None:
        code, scratch = self.code, self.scratch
        self._begin()
        log_density, likelihood = (
            code.variable(self._get(self._shared("start_values", row)), REAL, True)
            for row in (Value.LOG_DENSITY, Value.LOG_LIKELIHOOD)
        )
        with code.counting(self.job["iterations"]) as iteration:

            def record(row: int) -> Register:
                return self._shared("records", iteration * Record.COUNT + row)

            code.call("fill_normal", [scratch.generator, scratch.momentum, self.dimensions * code.lanes], WORD)
            before = log_density.get() - self._kinetic()
            found = self._trajectory(
                self._get(record(Record.STEP)), self._word(self._address("leapfrog_steps"), iteration)
            )
            kinetic = self._kinetic()
            error = before - found.log_density + kinetic
            with code.when(self.job["jumps"] > 0):
                self._note_jumps(error, self._get(record(Record.DURATION)))
            is_taken = self._get(record(Record.LOG_UNIFORM)) < -error
            log_density.set(where(is_taken, found.log_density, log_density.get()))
            likelihood.set(where(is_taken, found.log_likelihood, likelihood.get()))
            self._take(is_taken, iteration)
            self._put(record(Record.ERROR), error)
            self._put(record(Record.KINETIC), kinetic)
            self._put(record(Record.IS_VOID), where(found.log_density > -math.inf, 0.0, 1.0))
            self._put(record(Record.IS_REJECTED), where(found.is_rejected, 1.0, 0.0))
            self._put(record(Record.LOG_DENSITY), log_density.get())
        self._write_values(_Measured(log_density.get(), likelihood.get(), False), scratch.start_gradient)

    def _take(self, is_taken: Num, iteration: Register) -> None:
        scratch = self.scratch
        with self.code.counting(self.dimensions) as at:
            place, gradient = self._own(scratch.start, at), self._own(scratch.start_gradient, at)
            point = where(is_taken, self._get(self._point(at)), self._get(place))
            self._put(place, point)
            self._put(gradient, where(is_taken, self._get(self._own(scratch.gradient, at)), self._get(gradient)))
            self._put(self._shared("draws", iteration * self.dimensions + at), point)
