"""Lays bracketed groups out on lines, the way Clojure is usually indented."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

WIDTH = 100
_MAX_WIDTH_BESIDE = 20


@dataclass(slots=True)
class Group:
    """Parts between brackets. When they do not fit on one line, `style` says how they break:

    - call: the first argument stays beside the head, and the others line up beneath it;
    - block: the first `header` parts stay on the opening line, and the others are indented by two;
    - column: one part a line;
    - fill: as many parts a line as fit;
    - pair: the second part stays beside the first, unless that is wide.
    """

    opener: str
    parts: Sequence["Doc"]
    closer: str
    style: Literal["call", "block", "column", "fill", "pair"]
    header: int = 0
    must_break: bool = False
    width: int = field(init=False)  # on one line

    def __post_init__(self) -> None:
        inside = sum(width(part) + 1 for part in self.parts) - 1
        self.width = WIDTH + 1 if self.must_break else len(self.opener) + inside + len(self.closer)


Doc: TypeAlias = str | Group


def paired(left: Doc, right: Doc) -> Group:
    return Group("", [left, right], "", "pair")


def render(doc: Doc) -> str:
    pieces: list[str] = []
    _write(doc, 0, pieces)
    return "".join(pieces)


def width(doc: Doc) -> int:
    return len(doc) if isinstance(doc, str) else doc.width


def _flat(doc: Doc) -> str:
    return doc if isinstance(doc, str) else doc.opener + " ".join([_flat(part) for part in doc.parts]) + doc.closer


def _write(doc: Doc, column: int, pieces: list[str]) -> int:
    """Write `doc` from `column` on, and return the column where it ends."""
    if isinstance(doc, str) or column + doc.width <= WIDTH:
        pieces.append(_flat(doc))
        return column + len(pieces[-1])
    indent, beside = column + len(doc.opener), 1
    if doc.style == "block":
        indent, beside = column + 2, doc.header
    elif doc.style == "pair":
        indent, beside = column, 1 if width(doc.parts[0]) > _MAX_WIDTH_BESIDE else 2
    elif doc.style == "call" and isinstance(doc.parts[0], str) and indent + len(doc.parts[0]) < WIDTH * 0.7:
        indent, beside = indent + len(doc.parts[0]) + 1, 2
    pieces.append(doc.opener)
    column += len(doc.opener)
    for position, part in enumerate(doc.parts):
        if position >= beside and not (doc.style == "fill" and column + 1 + width(part) <= WIDTH):
            pieces.append("\n" + " " * indent)
            column = indent
        elif position:
            pieces.append(" ")
            column += 1
        column = _write(part, column, pieces)
    pieces.append(doc.closer)
    return column + len(doc.closer)
