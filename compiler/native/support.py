"""What every kernel calls: random numbers in bulk, resampling, and sums over weights."""

import math
from functools import partial

from ppc.compiler.native.builder import POINTER, REAL, WORD, Builder, Register, Variable
from ppc.compiler.native.mathematics import ONE_BITS, from_bits, moderate_exp, normal_log, polynomial, routine
from ppc.runtime import ops
from ppc.runtime.islands import RESAMPLE_BELOW, RESAMPLE_WARILY_BELOW
from ppc.runtime.ops import Num, where

_POINTER, _WORD = (POINTER, False), (WORD, False)
BLOCK = 4  # vectors
_ROUGH_DEGREE = 3  # enough to decide whether to resample


def support_module(lanes: int) -> str:
    """Arrays are padded to whole vectors, and a log weight in the padding is minus infinity."""
    code = Builder(lanes, routine)
    code.define("fill_uniform", [_POINTER, _POINTER, _WORD], partial(_fill_uniform, code))
    code.define("fill_normal", [_POINTER, _POINTER, _WORD], partial(_fill_normal, code))
    code.define("normalise", [_POINTER, _WORD], partial(_normalise, code))
    code.define("resample", [_POINTER, _WORD, *[_POINTER] * 4, _WORD, _WORD], partial(_resample, code))
    code.define("gather", [_POINTER, _WORD, _POINTER, _POINTER], partial(_gather, code))
    code.define("moments", [_POINTER] * 6 + [_WORD] * 2, partial(_moments, code))
    code.define("squares", [_POINTER, _WORD], partial(_squares, code))
    code.define("crossings", [_POINTER] * 3 + [_WORD] * 2, partial(_crossings, code))
    return code.text()


class _Generator:
    """One xoshiro256+ generator (Blackman and Vigna) in each lane. Its lowest bits are weak, and are not used."""

    def __init__(self, code: Builder, state: Register) -> None:
        self.code = code
        self.addresses = [code.offset(state, word * code.lanes) for word in range(4)]
        self.words = [code.variable(code.load(address, WORD, True), WORD, True) for address in self.addresses]

    def word(self) -> Register:
        code, (a, b, c, d) = self.code, (word.get() for word in self.words)
        xor = partial(code.binary, "xor")
        result: Register = a + d
        c, d = xor(c, a), xor(d, b)
        following = (xor(a, d), xor(b, c), xor(c, code.binary("shl", b, 17)), code.intrinsic("fshl", d, d, 45))
        for word, value in zip(self.words, following, strict=True):
            word.set(value)
        return result

    def save(self) -> None:
        for address, word in zip(self.addresses, self.words, strict=True):
            self.code.store(address, word.get())


def _from_one_to_two(code: Builder, word: Register) -> Register:
    return from_bits(code, code.binary("or", code.binary("lshr", word, 12), ONE_BITS))


def _fill_uniform(code: Builder, state: Register, out: Register, size: Register) -> Register:
    generator = _Generator(code, state)
    with code.counting(size, code.lanes) as at:
        code.store(code.offset(out, at), _from_one_to_two(code, generator.word()) - (1 - 2.0**-53))
    generator.save()
    return size


def _fill_normal(code: Builder, state: Register, out: Register, size: Register) -> Register:
    """Box and Muller's method, in short passes so that many vectors are in flight. `size` is an even count of them."""
    _fill_uniform(code, state, out, size)
    with code.counting(size, 2 * code.lanes) as at:
        address = code.offset(out, at)
        code.store(address, ops.sqrt(-2 * normal_log(code, code.load(address, REAL, True))))
    with code.counting(size, 2 * code.lanes) as at:
        first, second = code.offset(out, at), code.offset(out, at + code.lanes)
        radius, turn = code.load(first, REAL, True), 2 * code.load(second, REAL, True) - 1
        half = (abs(turn) - 0.5) * (math.pi / 2)  # half the angle; the sign of `turn` picks the half circle
        square = half * half
        sine = half * polynomial(code, square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
        cosine = polynomial(code, square, [(-1) ** n / math.factorial(2 * n) for n in range(8)])
        radius = code.intrinsic("copysign", radius, turn)
        twice = (radius + radius) * sine
        code.store(first, radius - twice * sine)
        code.store(second, twice * cosine)
    return size


def _across(code: Builder, variable: Variable, op: ops.Op) -> Num:
    whole = variable.get()
    total = code.lane(whole, 0)
    for lane in range(1, code.lanes):
        total = op(total, code.lane(whole, lane))
    return total


def _highest(code: Builder, log_weights: Register, size: Register) -> Num:
    top = code.variable(-math.inf, REAL, True)
    with code.counting(size, code.lanes) as at:
        each, best = code.load(code.offset(log_weights, at), REAL, True), top.get()
        top.set(where(each > best, each, best))
    return _across(code, top, ops.maximum)


def _normalise(code: Builder, log_weights: Register, size: Register) -> Register:
    """Replace log weights by weights whose largest is 1, and return the log of the factor taken out."""
    top: Register = _highest(code, log_weights, size)
    with code.counting(size, code.lanes) as at:
        address = code.offset(log_weights, at)
        relative = code.load(address, REAL, True) - top
        code.store(address, where(relative > -700, moderate_exp(code, relative), 0.0))
    return top


def _is_uneven(code: Builder, log_weights: Register, size: Register, is_wary: Num) -> Num:
    top = _highest(code, log_weights, size)
    total, squares = (code.variable(0.0, REAL, True) for _ in range(2))
    with code.counting(size, code.lanes) as at:
        relative = code.load(code.offset(log_weights, at), REAL, True) - top
        weight = moderate_exp(code, where(relative > -100, relative, -100.0), _ROUGH_DEGREE)
        total.set(total.get() + weight)
        squares.set(code.intrinsic("fmuladd", weight, weight, squares.get()))
    mass = _across(code, total, ops.add)
    enough = (
        where(is_wary, RESAMPLE_WARILY_BELOW, RESAMPLE_BELOW)
        * code.convert("sitofp", size, REAL)
        * _across(code, squares, ops.add)
    )
    return (mass * mass < enough) & (top > -math.inf)


def _resample(code: Builder, *args: Register) -> Register:
    """`islands.resample` for one island. If it resamples, it moves the groups' starts too, and returns 1."""
    log_weights, size, state, ancestors, shares, starts, groups, wariness = args
    count, is_wary = code.convert("sitofp", size, REAL), wariness > 0
    with code.when(ops.invert(_is_uneven(code, log_weights, size, is_wary))):
        code.finish(code.register(0, WORD, False))
    with code.counting(size, code.lanes) as at:
        code.store(code.offset(shares, at), code.load(code.offset(log_weights, at), REAL, True))
    top = code.call("normalise", [shares, size], REAL)
    with code.when(is_wary):
        _share_evenly(code, log_weights, shares, size)
    running = code.variable(0.0, REAL, False)
    with code.counting(size) as at:
        running.set(running.get() + code.load(code.offset(shares, at), REAL, False))
        code.store(code.offset(shares, at), running.get())
    generator = _Generator(code, state)
    jitter = code.lane(_from_one_to_two(code, generator.word()), 0) - 1
    generator.save()
    total = running.get()
    spacing = count / total

    def end_of(parent: Register) -> Num:
        """How many offspring the particles up to `parent` have."""
        reach = code.load(code.offset(shares, parent), REAL, False)
        return where(reach < total, ops.minimum(code.convert("fptosi", reach * spacing + jitter, WORD), size), size)

    # Each parent marks where the next one's offspring begin, and a running maximum fills the gaps.
    with code.counting(size + 1, code.lanes) as at:
        code.store(code.offset(ancestors, at), code.register(0, WORD, True))
    with code.counting(size) as at:
        code.store(code.offset(ancestors, end_of(at)), at + 1)
    latest = code.variable(0, WORD, False)
    with code.counting(size) as at:
        latest.set(code.intrinsic("smax", latest.get(), code.load(code.offset(ancestors, at), WORD, False)))
        code.store(code.offset(ancestors, at), latest.get())
    with code.counting(groups) as group:
        start = code.load(code.offset(starts, group), WORD, False)
        with code.when(start > 0):
            code.store(code.offset(starts, group), end_of(start - 1))
    with code.when(is_wary):
        _gather(code, log_weights, size, ancestors, shares)
    mean = ops.log(total / count)
    with code.counting(size, code.lanes) as at:
        kept = where(is_wary, code.load(code.offset(log_weights, at), REAL, True), top)
        code.store(code.offset(log_weights, at), where(code.lane_numbers() + at < size, kept + mean, -math.inf))
    return code.register(1, WORD, False)


def _share_evenly(code: Builder, log_weights: Register, shares: Register, size: Register) -> None:
    """Add the mean share to that of each live particle, and divide its weight by the sum."""
    total = code.variable(0.0, REAL, True)
    with code.counting(size, code.lanes) as at:
        total.set(total.get() + code.load(code.offset(shares, at), REAL, True))
    mean = _across(code, total, ops.add) / code.convert("sitofp", size, REAL)
    with code.counting(size, code.lanes) as at:
        log_weight, share = (code.load(code.offset(each, at), REAL, True) for each in (log_weights, shares))
        code.store(code.offset(shares, at), where(log_weight > -math.inf, share + mean, 0.0))
        code.store(code.offset(log_weights, at), log_weight - normal_log(code, share + mean))


def _gather(code: Builder, row: Register, size: Register, ancestors: Register, scratch: Register) -> Register:
    with code.counting(size) as at:
        ancestor = code.load(code.offset(ancestors, at), WORD, False)
        code.store(code.offset(scratch, at), code.load(code.offset(row, ancestor), WORD, False))
    with code.counting(size, code.lanes) as at:
        code.store(code.offset(row, at), code.load(code.offset(scratch, at), WORD, True))
    return size


def _moments(code: Builder, *args: Register) -> Register:
    """`Sums.moments`, for arrays with no padding. `edges` ends with the size of a row."""
    weights, block, centres, edges, firsts, seconds, stretches, rows = args
    size = code.load(code.offset(edges, stretches), WORD, False)
    with code.counting(rows) as row:
        data, sums = code.offset(block, row * size), code.offset(firsts, row * stretches)
        centre = code.load(code.offset(centres, row), REAL, False)
        code.store(code.offset(seconds, row), _row_moments(code, weights, data, edges, sums, stretches, centre))
    return rows


def _row_moments(
    code: Builder,
    weights: Register,
    data: Register,
    edges: Register,
    firsts: Register,
    stretches: Register,
    centre: Register,
) -> Num:
    second, rest = code.variable(0.0, REAL, True), code.variable(0.0, REAL, False)
    with code.counting(stretches) as stretch:
        start, end = (code.load(code.offset(edges, stretch + step), WORD, False) for step in (0, 1))
        whole = code.binary("and", end - start, -code.lanes)
        first, last = code.variable(0.0, REAL, True), code.variable(0.0, REAL, False)
        for begin, size, sums, squares in (
            (start, whole, first, second),
            (start + whole, end - start - whole, last, rest),
        ):
            with code.when(size > 0), code.counting(size, code.lanes if sums.is_vector else 1) as at:
                weight, entry = (
                    code.load(code.offset(each, begin + at), REAL, sums.is_vector) for each in (weights, data)
                )
                distance = entry - centre
                sums.set(sums.get() + weight * distance)
                squares.set(squares.get() + weight * distance * distance)
        code.store(code.offset(firsts, stretch), _across(code, first, ops.add) + last.get())
    return _across(code, second, ops.add) + rest.get()


def _squares(code: Builder, weights: Register, size: Register) -> Num:
    """`size` is a whole number of blocks."""
    total = code.variable(0.0, REAL, True)
    with code.counting(size, BLOCK * code.lanes) as at:
        first, *others = (code.load(code.offset(weights, at + n * code.lanes), REAL, True) for n in range(BLOCK))
        total.set(total.get() + sum((each * each for each in others), first * first))
    return _across(code, total, ops.add)


def _crossings(
    code: Builder, weights: Register, levels: Register, found: Register, size: Register, count: Register
) -> Register:
    """`Sums.crossings`. It strides over whole blocks of weights while it can."""
    position, passed = code.variable(0, WORD, False), code.variable(0.0, REAL, False)
    with code.counting(count) as index:
        level = code.load(code.offset(levels, index), REAL, False)
        for stride in (BLOCK * code.lanes, 1):
            again, at = code.label(), position.get()
            with code.when(at + stride < size):
                block = code.variable(code.load(code.offset(weights, at), REAL, stride > 1), REAL, stride > 1)
                for skip in range(code.lanes, stride, code.lanes):
                    block.set(block.get() + code.load(code.offset(weights, at + skip), REAL, True))
                reach = passed.get() + (_across(code, block, ops.add) if stride > 1 else block.get())
                position.set(where(reach <= level, at + stride, at))
                passed.set(where(reach <= level, reach, passed.get()))
                code.repeat_while(reach <= level, again)
        code.store(code.offset(found, index), position.get())
    return count
