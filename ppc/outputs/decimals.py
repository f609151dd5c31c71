"""Prints blocks of probabilities at once, since formatting them one by one costs more than working them out."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ppc.runtime.population import Array

_SMALL = 1e-6  # below this, twelve decimal places would keep too few digits
_WORDS = 4  # of four bytes, for each number; unused bytes are zero


def _words(texts: Sequence[str], each: int) -> NDArray[np.uint32]:
    return np.array(texts, f"S{4 * each}").view(np.uint32)


@cache
def _groups() -> NDArray[np.uint32]:
    """Each group of four digits; and again, as it is written when only zeros follow it."""
    digits = [f"{number:04}" for number in range(10_000)]
    return _words([*digits, *(each.rstrip("0") for each in digits)], 1)


class Template:
    """A line of text, with a probability between each two `pieces`. They may not hold a NUL."""

    def __init__(self, pieces: Sequence[str]) -> None:
        encoded = [piece.encode() for piece in pieces]
        padded = [piece + bytes(-len(piece) % 4) for piece in encoded]
        self._line = np.frombuffer(bytes(4 * _WORDS).join(padded) + b"\n\0\0\0", np.uint32)
        self._starts = np.cumsum([len(piece) // 4 + _WORDS for piece in padded[:-1]], dtype=np.intp) - _WORDS

    def lines(self, chances: Array) -> list[str]:
        units = np.rint(chances * 1e12).astype(np.int64)
        upper, middle = units // 10**8, units // 10**4
        low, middle = units - middle * 10**4, middle - upper * 10**4
        is_one = upper >= 10**4
        high, ends_early = upper - is_one * 10**4, low == 0
        block, groups, starts = np.tile(self._line, (len(chances), 1)), _groups(), self._starts
        block[:, starts] = _words(["0.", "1", "0"], 1).take(is_one + 2 * (units == 0))
        block[:, starts + 1] = groups.take(high + 10_000 * (ends_early & (middle == 0)))
        block[:, starts + 2] = groups.take(middle + 10_000 * ends_early)
        block[:, starts + 3] = groups.take(low + 10_000)
        rows, columns = np.nonzero((chances < _SMALL) & (chances > 0))
        small = _words([f"{chance:.6e}" for chance in chances[rows, columns].tolist()], _WORDS)
        block[rows[:, None], starts[columns, None] + np.arange(_WORDS)] = small.reshape(-1, _WORDS)
        return block.tobytes().translate(None, b"\0").decode().split("\n")[:-1]
