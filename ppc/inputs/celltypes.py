"""What the text in a table's cells means: in one cell, and in a whole column."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppc.grammar.errors import Error, Source
from ppc.grammar.values import Seq, Value, vector
from ppc.inputs.conversion import deferred, from_array
from ppc.inputs.notations import read_edn

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "?", "*"])
# A cell that is not text has one of these starts, or starts and ends as a word does. It matches the pattern too.
TYPED_STARTS, WORD_STARTS, WORD_ENDS = "-+.,0123456789[{:", "tTfFiI", "eEfFyY"
MAY_BE_TYPED = (
    r"^(?:[\[{:]|[-+]?(?:0|[1-9][0-9]*)?(?:[.,][0-9]*)?(?:[eE][-+0-9]+)?$"
    r"|(?i:true|false|[-+]?inf|[-+]?infinity)$)"
)
# Numbers whose mark can only be a decimal one, and those whose point could part thousands.
SURE_POINT, SURE_COMMA = (
    rf"^[-+]?(?:(?:0?|[0-9]{{4,}}){mark}[0-9]+|[0-9]+{mark}(?:[0-9]{{1,2}}|[0-9]{{4,}}|[0-9]*[eE][-+]?[0-9]+))$"
    for mark in ("[.]", ",")
)
UNSURE_POINT = r"^[-+]?[1-9][0-9]{0,2}[.][0-9]{3}$"

Codes = NDArray[np.integer[Any]]

_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(\.[0-9]*)?|(\.[0-9]+)|((?ai:inf|infinity)$))([eE][-+]?[0-9]+)?")
_MAX_DIGITS = 400
_PADDED = re.compile(r"0[0-9]+")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_RARE = 0.01
_NUMBERS, _TRUTHS, _EDN, _TEXT = _KINDS = range(4)
_KIND_OF_TYPE = {int: _NUMBERS, float: _NUMBERS, bool: _TRUTHS, str: _TEXT}
_KIND_NAMES = ("a number", "TRUE or FALSE", "EDN")


class BadCell(Error):
    """A fault in a column, at a `row` that counts from 0."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True)
class Column:
    """`mark` parts its numbers' decimals, if they have any. `remark` is a row, and what a user should know about it."""

    values: Seq
    mark: str = ""
    remark: tuple[int, str] | None = None


def doubt_of_points(separator: str, has: Callable[[str], bool]) -> str:
    """Why 1.234 may be over a thousand, if it may, in a table that `has` a cell for some patterns."""
    if separator != "," and has(SURE_COMMA):
        return "other cells have decimal commas"
    return "semicolons part the cells and no other number has a decimal point" * (
        separator == ";" and not has(SURE_POINT)
    )


def unsure_point(text: str, doubt: str) -> str:
    return f"the point in {text} may mark thousands, since {doubt}; write {text.replace('.', '')} or {text}0"


def cell_value(name: str, text: str, separator: str, doubt: str = "") -> Value:
    """Of a cell that has no column to compare with."""
    if doubt and re.match(UNSURE_POINT, text):
        raise Error(f"in {name}, {unsure_point(text, doubt)}")
    if text in MISSING:
        return None
    if separator not in ",;" and "," in text and may_be_thousands(text):
        raise Error(f"{name} is {text}, whose comma may mark decimals or thousands; write it without one")
    return _typed(name, text, separator)


def may_be_thousands(text: str) -> bool:
    return _THOUSANDS.fullmatch(text) is not None


def _typed(name: str, text: str, separator: str) -> Value:
    number = text if separator == "," else text.replace(",", ".")
    if len(text) < _MAX_DIGITS and (found := _NUMBER.fullmatch(number)):
        return float(number) if found.lastindex else int(number)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return read_edn(Source(name, text)) if text[0] in "[{:" else text


def _typed_or_text(text: str, separator: str) -> Value:
    try:
        return _typed("", text, separator)
    except Error:
        return text


def column_of(texts: Sequence[str], codes: Codes, separator: str, is_used: bool) -> Column:
    """The cells are `texts[codes]`. They get one type: numbers, truth values or EDN if all are so, or else text.

    A column that is not used is never refused.
    """
    values, kinds = np.array(texts, object), np.full(len(texts), _TEXT, np.int8)
    missing = np.fromiter(map(MISSING.__contains__, texts), bool, len(texts))
    values[missing] = None
    for at in compress(range(len(texts)), map(re.compile(MAY_BE_TYPED).match, texts)):
        values[at] = value = _typed_or_text(texts[at], separator) if texts[at] else None
        kinds[at] = _TEXT if value is None else _KIND_OF_TYPE.get(type(value), _EDN)
    counts = np.bincount(kinds, np.bincount(codes, minlength=len(texts)) * ~missing, len(_KINDS))
    kind = int(counts[:_TEXT].argmax())
    has_floats = kind == _NUMBERS and float in set(map(type, values[kinds == _NUMBERS]))

    def first(chosen: Sequence[bool] | np.ndarray) -> tuple[int, str]:
        row = int(np.asarray(chosen)[codes].argmax())
        return row, texts[codes[row]]

    strays, remark = counts.sum() - counts[kind], None
    if not strays:
        if kind == _EDN:
            return Column(vector(values[codes].tolist()))
        has_commas = has_floats and separator != "," and any("," in text for text in texts)
        if has_commas and is_used:
            _check_commas(texts, separator, first)
        if not has_floats:
            return Column(deferred(len(codes), lambda: values[codes].tolist()))
        numbers = np.array([np.nan if value is None else _float(value) for value in values])
        if "-0" in texts:  # as an integer, it lost its sign
            numbers[texts.index("-0")] = -0.0
        return Column(from_array(numbers[codes]), "," if has_commas else "." * any("." in text for text in texts))
    if is_used and counts[kind]:
        is_stray = (kinds != kind) & ~missing
        row, text = first(is_stray)
        cause = f"{text[:40]} is not {_KIND_NAMES[kind]}"
        are_codes = not has_floats and all(map(_PADDED.fullmatch, compress(texts, is_stray)))
        if counts[kind] >= strays and not are_codes and (has_floats or strays <= max(1, _RARE * counts[kind])):
            raise BadCell(row, f"{cause}, as other cells are; correct it, or write NA if it is missing")
        remark = row, padded(text) if are_codes else f"{cause}, so the whole column is text"
    elif is_used and (words := [at for at in np.flatnonzero(missing).tolist() if texts[at]]):
        row, text = first(np.isin(np.arange(len(texts)), words))
        remark = row, missing_in_text(text)
    for at in np.flatnonzero(kinds != _TEXT).tolist():
        values[at] = texts[at]
    return Column(deferred(len(codes), lambda: values[codes].tolist()), remark=remark)


def padded(code: str) -> str:
    return f"{code[:40]} starts with a zero, so the whole column is text"


def missing_in_text(word: str) -> str:
    return f"{word} is read as a missing value, not as text"


def _float(number: float) -> float:
    """An integer beyond the range of floats is infinite, as it would be with a decimal point."""
    return number if type(number) is float else float(str(number))


def _check_commas(texts: Sequence[str], separator: str, first: Callable[[Sequence[bool]], tuple[int, str]]) -> None:
    if any(points := ["." in text for text in texts]):
        row, text = first(points)
        raise BadCell(row, f"{text} has a point, but other cells have decimal commas; use one mark, and no thousands")
    commas = ["," in text for text in texts]
    if separator != ";" and all(map(may_be_thousands, compress(texts, commas))):
        row, text = first(commas)
        raise BadCell(row, f"the comma in {text} may mark decimals or thousands; write it without one")
