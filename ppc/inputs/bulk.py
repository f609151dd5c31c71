"""Reads large CSV files with Arrow. Whatever is irregular is left to the rules that small files go through."""

import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from ppc.inputs.celltypes import (
    MAY_BE_TYPED,
    MISSING,
    SURE_COMMA,
    TYPED_STARTS,
    WORD_ENDS,
    WORD_STARTS,
    Column,
    column_of,
    missing_in_text,
    padded,
)
from ppc.inputs.conversion import Mask, deferred, from_array
from ppc.inputs.records import Header
from ppc.runtime.jobs import in_threads

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|$)")
_QUOTE, _ZERO = ord('"'), ord("0")
_SAMPLE = 1000
_MAX_WIDTH = 40
_BLOCK = 1 << 20


def read_in_bulk(header: Header) -> "tuple[list[_Cells], Callable[[], bool]] | None":
    """The columns, and a test of whether each row is the line after the one before."""
    with open(header.name, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start, width = 0, len(header.columns)
    for _, line in zip(range(header.line), _LINE.finditer(content), strict=False):
        start = line.end()
    end = len(content)
    while end > start and content[end - 1] in b"\r\n ":
        end -= 1
    body = np.frombuffer(content, np.uint8)[start:end]
    has_quotes = content.find(b'"', start) >= 0
    if has_quotes and not _is_well_quoted(body, header.separator):
        return None
    if content[start : start + len(BOM_UTF8)] == BOM_UTF8:  # Arrow has its own way with it
        return None
    if not width or (width == 1 < header.width) or start == end:
        return None
    names = [str(at) for at in range(header.width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            csv.ReadOptions(column_names=names, block_size=_BLOCK),
            csv.ParseOptions(delimiter=header.separator, newlines_in_values=has_quotes, ignore_empty_lines=width > 1),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        columns = list(in_threads(lambda each, _: _Cells.trimmed(each.combine_chunks()), table.columns, pa.cpu_count()))
    except (pa.ArrowInvalid, pa.ArrowCapacityError):
        return None
    if not all(column.empty().all() for column in columns[width:]):
        return None
    if width == 1 and columns[0].empty()[-1] and body[-1] != _QUOTE:  # it ends in some other kind of space
        return None
    if width > 1 and all(map(_Cells.may_hold, columns, header.columns)) and _repeats(columns, header):
        return None
    size = table.num_rows
    return columns[:width], lambda: size == _count_lines(body)


def _count_lines(body: NDArray[np.uint8]) -> int:
    feeds, returns = body == ord("\n"), body == ord("\r")
    return int(1 + np.count_nonzero(feeds | returns) - np.count_nonzero(returns[:-1] & feeds[1:]))


def _is_well_quoted(body: NDArray[np.uint8], separator: str) -> bool:
    """Whether quotes open and close whole cells, so that any parser finds the same cells."""
    quotes = np.flatnonzero(body == _QUOTE)
    beside = [body.take(quotes[::2] - 1, mode="clip"), body.take(quotes[1::2] + 1, mode="clip")]
    return len(quotes) % 2 == 0 and all(_is_one_of(each, f'{separator}"\r\n').all() for each in beside)


def _repeats(columns: "list[_Cells]", header: Header) -> bool:
    pairs = zip(columns[1:], header.columns[1:], strict=False)  # the first may begin with a byte-order mark
    rows = np.logical_and.reduce([_mask(pc.starts_with(each.cells, name)) for each, name in pairs])
    return bool((rows & _mask(pc.match_substring(columns[0].cells, header.columns[0]))).any())


# Arrow's own conversions to and from NumPy import pandas, which takes longer than reading the file.
def _numbers(values: Any, kind: type[np.generic]) -> NDArray[Any]:
    return np.frombuffer(values.buffers()[1], kind, len(values), values.offset * np.dtype(kind).itemsize)


def _mask(truths: Any) -> Mask:
    return _numbers(truths.cast(pa.uint8()), np.bool_)


def _truths(mask: Mask) -> Any:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, pa.py_buffer(np.packbits(mask, bitorder="little"))])


def _strings(content: bytes | NDArray[np.uint8], offsets: NDArray[np.int32]) -> Any:
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(content)])


def _among(cells: Any, words: Iterable[str]) -> Mask:
    encoded = [word.encode() for word in words]
    return _mask(
        pc.is_in(cells, value_set=_strings(b"".join(encoded), np.cumsum([0, *map(len, encoded)], dtype=np.int32)))
    )


def _is_one_of(codes: NDArray[np.uint8], characters: str) -> Mask:
    return np.frombuffer(codes.tobytes().translate(bytes(chr(code) in characters for code in range(256))), bool)


@dataclass(frozen=True)
class _Cells:
    """Arrow's strings, which are the stretches of `content` between `offsets`."""

    cells: Any
    content: NDArray[np.uint8]
    offsets: NDArray[np.int32]

    @classmethod
    def of(cls, cells: Any) -> "_Cells":
        _, places, content = cells.buffers()
        offsets = np.frombuffer(places, np.int32, len(cells) + 1, cells.offset * 4)
        return cls(cells, np.frombuffer(content or b"", np.uint8, offsets[-1]), offsets)

    @classmethod
    def trimmed(cls, cells: Any) -> "_Cells":
        column = cls.of(cells)
        signed = column.content.view(np.int8)  # what is not ASCII is negative
        lowest = signed.min(initial=127)
        if lowest > ord(" "):
            return column
        if lowest < 0:
            cells.validate(full=True)
        edges = [signed.take(at, mode="clip").min() for at in (column.offsets[:-1], column.offsets[1:] - 1)]
        return cls.of(pc.utf8_trim_whitespace(cells)) if min(edges) <= ord(" ") else column

    def may_hold(self, text: str) -> bool:
        return max(text.encode(), default=0) <= self.content.max(initial=0) and text.encode() in self.content.tobytes()

    def empty(self) -> Mask:
        return np.equal(self.offsets[1:], self.offsets[:-1])

    def kept(self, rows: Mask) -> "_Cells":
        return self.of(self.cells.filter(_truths(rows)))

    def texts(self) -> list[str]:
        texts: list[str] = self.cells.to_pylist()
        return texts

    def last(self, count: int) -> list[str]:
        return self.of(self.cells[-count:]).texts()

    def has(self, pattern: str) -> bool:
        return any(_mask(pc.match_substring_regex(each, pattern)).any() for each in (self.cells[:_SAMPLE], self.cells))

    def column(self, separator: str, is_used: bool) -> Column:
        sample = self.of(self.cells[:_SAMPLE])
        if (sample._numeric(separator) or sample._missing.all()) and (column := self._numeric(separator)):
            return column
        is_varied = len(sample.cells.unique()) > _SAMPLE / 10  # a few labels are quicker to judge one by one
        if is_varied and sample._text(is_used) and (column := self._text(is_used)):
            return column
        coded = self.cells.dictionary_encode()
        return column_of(coded.dictionary.to_pylist(), _numbers(coded.indices, np.int32), separator, is_used)

    @cached_property
    def _firsts(self) -> NDArray[np.uint8]:
        """The first byte of each cell, or 0."""
        firsts = self.content.take(self.offsets[:-1], mode="clip") if self.content.size else np.uint8(0)
        return np.multiply(firsts, ~self.empty(), dtype=np.uint8)

    def _starting(self, characters: str) -> Mask:
        return _is_one_of(self._firsts, characters)

    @cached_property
    def _missing(self) -> Mask:
        missing, words = self.empty(), MISSING - {""}
        if (maybe := self._starting("".join(word[0] for word in words))).any():
            missing[maybe] = _among(self.cells.filter(_truths(maybe)), words)
        return missing

    def _text(self, is_used: bool) -> Column | None:
        """A column in which no cell could be anything but text, or of digits of which some are padded with zeros."""
        missing, remark = self._missing, None
        maybe = self._starting(TYPED_STARTS)
        maybe = maybe & ~self._dates() if maybe.any() else maybe
        if (words := self._starting(WORD_STARTS)).any():
            maybe = maybe | (words & _is_one_of(self.content.take(self.offsets[1:] - 1, mode="clip"), WORD_ENDS))
        if maybe.any() and (digits := self._present()).are_digits and (codes := digits._padded()).any():
            row = int(np.flatnonzero(~missing)[codes.argmax()])
            remark = None if codes.all() else (row, padded(self.cells[row].as_py()))
        elif maybe.any() and _mask(pc.match_substring_regex(self.cells.filter(_truths(maybe)), MAY_BE_TYPED)).any():
            return None
        if not remark and not missing.all() and (words := missing & ~self.empty()).any():
            remark = int(words.argmax()), missing_in_text(self.cells[int(words.argmax())].as_py())

        def make() -> list[str | None]:
            coded = self.cells.dictionary_encode()  # so that equal cells share one string
            texts = np.array(coded.dictionary.to_pylist(), object)[_numbers(coded.indices, np.int32)]
            texts[missing] = None
            return list(texts)

        return Column(deferred(len(missing), make), remark=remark if is_used else None)

    def _dates(self) -> Mask:
        """The cells that start as 2020- does, which are common enough to spare the pattern."""
        fourth, fifth = (self.content.take(self.offsets[:-1] + at, mode="clip") for at in (3, 4))
        dates: Mask = self._starting("12") & (fourth - _ZERO < 10) & (fifth == ord("-")) & (np.diff(self.offsets) > 4)
        return dates

    def _present(self) -> "_Cells":
        return self.kept(~self._missing) if self._missing.any() else self

    @property
    def are_digits(self) -> bool:
        are_digits = self.content.min(initial=_ZERO) >= _ZERO and self.content.max(initial=0) <= ord("9")
        return bool(are_digits and np.diff(self.offsets).max() <= _MAX_WIDTH)

    def _numeric(self, separator: str) -> Column | None:
        """A column of numbers that leave no doubt, and of missing values."""
        missing, present = self._missing, self._present()
        content = present.content
        if not content.size or present._padded().any() or np.diff(present.offsets).max() > _MAX_WIDTH:
            return None
        has_letters, has_points = content.max() > ord("9"), (content == ord(".")).any()
        if has_letters and content[content > ord("9")].tobytes().strip(b"eE"):
            return None
        cells, is_comma = present.cells, separator != "," and content == ord(",")
        if has_commas := bool(np.any(is_comma)):
            if has_points or (separator != ";" and not present.has(SURE_COMMA)):
                return None
            cells = _strings(content + np.uint8(ord(".") - ord(",")) * is_comma, present.offsets)
        kind = np.float64 if has_letters or has_points or has_commas else np.int64
        try:
            numbers = _numbers(cells.cast(pa.from_numpy_dtype(kind)), kind)
        except pa.ArrowInvalid:
            return None
        if present is not self:
            numbers, known = np.zeros(len(missing), kind), numbers
            numbers[~missing] = known
        return Column(from_array(numbers, missing), "," if has_commas else "." * bool(has_points))

    def _padded(self) -> Mask:
        """The cells that are padded with zeros, as 007 is."""
        starts, firsts = self.offsets[:-1], self._firsts
        if (is_signed := (firsts == ord("-")) | (firsts == ord("+"))).any():
            starts = starts + is_signed
            firsts = self.content.take(starts, mode="clip")
        found: Mask = firsts == _ZERO
        if found.any():
            found &= (self.content.take(starts + 1, mode="clip") - _ZERO < 10) & (starts + 1 < self.offsets[1:])
        return found
