"""Users' text in the cells and headers of a CSV file."""

import re
from collections.abc import Iterable

_NEEDS_CARE = re.compile(r'[",\r\n]|^[-+=@\t]')
_FORMULA = re.compile(r"[=@\t\r].|[-+](?![\d.,]*(?:[eE][-+]?\d+)?$)", re.DOTALL)


def cell(value: object) -> str:
    """Quoted if need be. What a spreadsheet would run as a formula gets an apostrophe."""
    text = "" if value is None else str(value)
    if not _NEEDS_CARE.search(text):
        return text
    text = "'" + text if _FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if any(char in text for char in '",\r\n') else text


def distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)
