"""Places in source text, and errors that point at them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from ppc.grammar.escaping import escaped, escaped_lines

_EXCERPT_WIDTH = 160


class Source(NamedTuple):
    name: str
    text: str
    is_library: bool = False

    def rewritten(self, texts: "Mapping[Span, str]") -> str:
        """The text with some spans replaced. They must not overlap."""
        pieces, done = [], 0
        for span in sorted(texts, key=lambda span: span.start):
            pieces += [self.text[done : span.start], texts[span]]
            done = span.end
        return "".join([*pieces, self.text[done:]])


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        return f"{escaped(self.source.name)}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's first line with carets beneath it. A long line is cut around the span."""
        text = self.source.text
        begin = max(self.start - self.column + 1, self.start - _EXCERPT_WIDTH // 2)
        line = text[begin : begin + _EXCERPT_WIDTH].split("\n")[0].rstrip("\r")
        start, end = self.start - begin, self.end - begin
        before, marked, after = (escaped(part, keep="\t") for part in (line[:start], line[start:end], line[end:]))
        margin = "".join(char if char == "\t" else " " for char in before)
        return f"{before}{marked}{after}\n{margin}{'^' * max(1, len(marked))}"


class Error(Exception):
    """A mistake in the user's program or data. Whoever first knows the place sets `span`."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.is_numerical = False

    def numerical(self, is_so: bool = True) -> Self:
        """Marked as one that overflow or underflow could have caused, at an extreme draw."""
        self.is_numerical = is_so
        return self

    def __str__(self) -> str:
        message = f"error: {escaped_lines(self.message)}"
        return message if self.span is None else f"{self.span}: {message}\n{self.span.excerpt()}"


class Extreme(Error):
    """A fault that itself shows a number to be out of reach, though no float has overflowed."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A "did you mean" clause to end a message with, or nothing if no name is near."""
    from difflib import get_close_matches

    folded = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower(), folded, n=1, cutoff=0.7)
    return f"; did you mean {folded[near[0]]}?" if near else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def is_arity_fault(fault: TypeError) -> bool:
    """Whether a call failed before its body began. Ask in the frame that made the call."""
    return fault.__traceback__ is not None and fault.__traceback__.tb_next is None and "argument" in str(fault)


def log_internal_error(fault: Exception, stage: str | None = None) -> None:
    """One line about a fault of ppc's own, which is enough to report it. ppc goes on without a `stage`."""
    import logging  # slow to load, and seldom needed
    import traceback
    from pathlib import Path

    frame = traceback.extract_tb(fault.__traceback__)[-1]
    summary = traceback.format_exception_only(fault)[0].splitlines()[0]
    cause = escaped(f"{summary}, at {Path(frame.filename).name}:{frame.lineno}")
    if stage:
        logging.getLogger("ppc").warning("warning: internal error in %s (%s); going on without it", stage, cause)
    else:
        logging.getLogger("ppc").error("error: internal error (%s)", cause)
