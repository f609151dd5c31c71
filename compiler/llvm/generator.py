"""Random words, and uniform and normal draws in bulk."""

import math
from collections.abc import Callable
from functools import partial

from ppc.compiler.llvm.builder import BIT, POINTER, REAL, WORD, Builder, Register
from ppc.compiler.llvm.mathematics import ONE_BITS, from_bits, moderate_exp, normal_log
from ppc.compiler.tracing.bounds import LARGEST_NORMAL
from ppc.runtime import ops
from ppc.runtime.ops import Num, where

_LAYER_BITS = 11
TAIL_START = 4.217018697060728  # from here, the layers just reach the top of the curve
LAYER_AREA = math.exp(-0.5 * TAIL_START**2) * (TAIL_START + 1 / TAIL_START)


class Generator:
    """One xoshiro256+ generator (Blackman and Vigna) in each lane. Its lowest bits are weak, and decide nothing."""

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

    def uniform(self) -> Num:
        """Never 0 or 1."""
        code = self.code
        return from_bits(code, code.binary("or", code.binary("lshr", self.word(), 12), ONE_BITS)) - (1 - 2.0**-53)

    def save(self) -> None:
        for address, word in zip(self.addresses, self.words, strict=True):
            self.code.store(address, word.get())


def define_fills(code: Builder) -> None:
    """Each takes the generator's state, an array, and its size in words, which is a whole number of vectors."""
    params = [(POINTER, False), (POINTER, False), (WORD, False)]
    code.define("fill_words", params, partial(_fill, code, Generator.word))
    code.define("fill_uniform", params, partial(_fill, code, Generator.uniform))
    code.define(".settle", params[:2], partial(_settle, code), "noinline")
    code.define("fill_normal", params, partial(_fill_normal, code))


def _fill(code: Builder, draw: Callable[[Generator], Num], state: Register, out: Register, size: Register) -> Register:
    generator = Generator(code, state)
    with code.counting(size, code.lanes) as at:
        code.store(code.offset(out, at), draw(generator))
    generator.save()
    return size


def layer_widths() -> list[float]:
    """Of a stack of rectangles of equal area that covers exp(-x^2 / 2), from the lowest up, and then a zero.

    The overhang of the lowest has the area of an exponential curve that covers the tail.
    """
    widths, height = [TAIL_START + 1 / TAIL_START], 0.0
    while len(widths) < 2**_LAYER_BITS:
        height += LAYER_AREA / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return [*widths, 0.0]


def _candidates(code: Builder, words: Register) -> tuple[Num, Register, Num]:
    """For each word in memory: a point in a layer, the layer's width, and whether the layer above covers the point."""
    table = code.constants("widths", layer_widths)
    loads = (code.load(code.offset(words, at), WORD, False) for at in range(code.lanes))
    layers = [code.binary("lshr", word, 64 - _LAYER_BITS) for word in loads]
    width, inner = code.neighbours([code.offset(table, layer) for layer in layers])
    fraction = code.binary("and", code.load(words, WORD, True), 2**52 - 1)
    x = (from_bits(code, code.binary("or", fraction, ONE_BITS + 2**52)) - 3) * width
    return x, width, abs(x) < inner


def _fill_normal(code: Builder, state: Register, out: Register, size: Register) -> Register:
    """The ziggurat method of Marsaglia and Tsang (2000). Of 500 points, all but one need no second look."""
    _fill(code, Generator.word, state, out, size)
    with code.counting(size, code.lanes) as at:
        address = code.offset(out, at)
        x, _, is_covered = _candidates(code, address)
        with code.either(code.any(ops.invert(is_covered))) as otherwise:
            code.call(".settle", [state, address], WORD)
            otherwise()
            code.store(address, x)
    return size


def _settle(code: Builder, state: Register, words: Register) -> Register:
    """Replace a vector of words by normal draws. A lane whose point is above the curve starts again."""
    generator, draws, waiting = Generator(code, state), code.variable(0.0, REAL, True), code.variable(True, BIT, True)
    again = code.label()
    x, width, is_covered = _candidates(code, words)
    draws.set(where(waiting.get(), x, draws.get()))
    waiting.set(waiting.get() & ops.invert(is_covered))
    with code.when(code.any(waiting.get())):
        level, in_tail = generator.uniform(), waiting.get() & (width > TAIL_START + 0.5 / TAIL_START)
        is_under = _curve(code, width) + level * LAYER_AREA / width < _curve(code, x)
        waiting.set(waiting.get() & (in_tail | ops.invert(is_under)))
        with code.when(code.any(in_tail), rarely=True):
            beyond = normal_log(code, generator.uniform()) / -TAIL_START
            is_kept = in_tail & (level < _curve(code, beyond)) & (beyond < LARGEST_NORMAL - TAIL_START)
            draws.set(where(is_kept, code.intrinsic("copysign", TAIL_START + beyond, x), draws.get()))
            waiting.set(waiting.get() & ops.invert(is_kept))
        code.store(words, generator.word())
    code.repeat_while(code.any(waiting.get()), again)
    code.store(words, draws.get())
    generator.save()
    return code.word(0)


def _curve(code: Builder, x: Num) -> Num:
    return moderate_exp(code, -0.5 * x * x)
