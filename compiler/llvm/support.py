"""What every kernel calls: random numbers, resampling, and sums over weights."""

import math
from collections.abc import Callable
from functools import partial

from ppc.compiler.llvm.builder import POINTER, REAL, WORD, Builder, Register, Variable
from ppc.compiler.llvm.generator import Generator, define_fills
from ppc.compiler.llvm.mathematics import moderate_exp, normal_log, routine, small_exp
from ppc.runtime import ops
from ppc.runtime.islands import RESAMPLE_BELOW, RESAMPLE_WARILY_BELOW
from ppc.runtime.ops import Num, where

_POINTER, _WORD = (POINTER, False), (WORD, False)
BLOCK = 4  # vectors
_ROUGH_DEGREE = 3  # enough to decide whether to resample


def support_module(lanes: int) -> str:
    """Arrays are padded to whole vectors, and a log weight in the padding is minus infinity."""
    code = Builder(lanes, routine)
    define_fills(code)
    code.define("normalise", [_POINTER, _WORD], partial(_normalise, code))
    code.define("moments", [_POINTER] * 6 + [_WORD] * 3, partial(_moments, code))
    code.define("masses", [_POINTER] * 3 + [_WORD], partial(_masses, code))
    code.define("counts", [_POINTER] * 5 + [_WORD] * 3, partial(_counts, code))
    code.define("crossings", [_POINTER] * 2 + [_WORD] * 2 + [(REAL, False)] * 2, partial(_crossings, code))
    return code.text()


def resampling_module(lanes: int) -> str:
    """It is apart, so that a run that does not resample need not compile it. It calls the other's `normalise`."""
    code = Builder(lanes, routine)
    code.define("resample", [_POINTER, _WORD, *[_POINTER] * 4, _WORD, _WORD], partial(_resample, code))
    code.define("gather", [_POINTER, _WORD, _POINTER, _POINTER], partial(_gather, code))
    return code.text()


def _across(code: Builder, variable: Variable, op: ops.Op) -> Num:
    """By halves, so that few steps wait for each other."""
    whole, shift = variable.get(), code.lanes
    while shift := shift // 2:
        whole = op(whole, code.rotated(whole, shift))
    return code.lane(whole, 0)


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
        code.store(address, small_exp(code, relative))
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
        code.finish(code.word(0))
    with code.counting(size, code.lanes) as at:
        code.store(code.offset(shares, at), code.load(code.offset(log_weights, at), REAL, True))
    top = code.call("normalise", [shares, size], REAL)
    with code.when(is_wary):
        _share_evenly(code, log_weights, shares, size)
    running = code.variable(0.0, REAL, False)
    with code.counting(size) as at:
        running.set(running.get() + code.load(code.offset(shares, at), REAL, False))
        code.store(code.offset(shares, at), running.get())
    generator = Generator(code, state)
    jitter = code.lane(generator.uniform(), 0)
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
    return code.word(1)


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
    weights, block, centres, edges, firsts, seconds, stretches, rows, stride = args
    with code.counting(rows) as row:
        data, centre = code.offset(block, row * stride), code.load(code.offset(centres, row), REAL, False)

        def terms(at: Num, is_vector: bool) -> tuple[Num, Num]:
            weight, entry = (code.load(code.offset(each, at), REAL, is_vector) for each in (weights, data))
            return weight * (entry - centre), entry - centre

        second = _sum_stretches(code, terms, edges, code.offset(firsts, row * stretches), stretches)
        code.store(code.offset(seconds, row), second)
    return rows


def _masses(code: Builder, weights: Register, edges: Register, masses: Register, stretches: Register) -> Num:
    def terms(at: Num, is_vector: bool) -> tuple[Num, Num]:
        weight = code.load(code.offset(weights, at), REAL, is_vector)
        return weight, weight

    return _sum_stretches(code, terms, edges, masses, stretches)


def _sum_stretches(
    code: Builder, terms: Callable[[Num, bool], tuple[Num, Num]], edges: Register, sums: Register, stretches: Register
) -> Num:
    """Store each stretch's sum of the first terms, and give the sum of all the products of both."""
    products, rest = code.variable(0.0, REAL, True), code.variable(0.0, REAL, False)
    with code.counting(stretches) as stretch:
        start, end = (code.load(code.offset(edges, stretch + step), WORD, False) for step in (0, 1))
        whole = code.binary("and", end - start, -code.lanes)
        first, last = code.variable(0.0, REAL, True), code.variable(0.0, REAL, False)
        for begin, size, own, shared in (
            (start, whole, first, products),
            (start + whole, end - start - whole, last, rest),
        ):
            with code.when(size > 0), code.counting(size, code.lanes if own.is_vector else 1) as at:
                term, factor = terms(begin + at, own.is_vector)
                own.set(own.get() + term)
                shared.set(shared.get() + term * factor)
        code.store(code.offset(sums, stretch), _across(code, first, ops.add) + last.get())
    return _across(code, products, ops.add) + rest.get()


def _counts(code: Builder, *args: Register) -> Register:
    """`Sums.counts`, into a table of zeros. No stretch is empty."""
    weights, block, shifts, edges, table, stretches, rows, stride = args
    with code.counting(rows) as row, code.counting(stretches) as stretch:
        data, shift = code.offset(block, row * stride), code.load(code.offset(shifts, row), REAL, False)
        start, end = (code.load(code.offset(edges, stretch + step), WORD, False) for step in (0, 1))
        with code.counting(end - start) as at:
            weight, entry = (code.load(code.offset(each, start + at), REAL, False) for each in (weights, data))
            cell = code.offset(table, code.convert("fptosi", entry + shift, WORD) * stretches + stretch)
            code.store(cell, code.load(cell, REAL, False) + weight)
    return rows


def _crossings(code: Builder, *args: Register) -> Register:
    """`Sums.crossings`, into one more than `count` zeros. A block of weights that passes no level is skipped."""
    weights, found, size, count, scale, offset = args
    running, stride = code.variable(0.0, REAL, False), BLOCK * code.lanes

    def passed(total: Num) -> Num:
        return ops.minimum(code.convert("fptosi", total * scale + offset, WORD), count)

    with code.counting(size, stride) as start:
        before, left = running.get(), code.variable(ops.minimum(size - start, stride), WORD, False)
        with code.when(start + stride <= size):
            first, *others = (code.load(code.offset(weights, start + n * code.lanes), REAL, True) for n in range(BLOCK))
            after = before + _across(code, code.variable(sum(others, first), REAL, True), ops.add)
            with code.when(ops.eq(passed(after), passed(before))):
                code.store(code.offset(found, passed(after)), start + stride)
                running.set(after)
                left.set(0)
        with code.when(left.get() > 0), code.counting(left.get()) as at:
            running.set(running.get() + code.load(code.offset(weights, start + at), REAL, False))
            code.store(code.offset(found, passed(running.get())), start + at + 1)
    latest = code.variable(0, WORD, False)
    with code.counting(count) as at:
        latest.set(code.intrinsic("smax", latest.get(), code.load(code.offset(found, at), WORD, False)))
        code.store(code.offset(found, at), ops.minimum(latest.get(), size - 1))
    return count
