"""Compares a compiled program with the one stored beside its source."""

import difflib
import math
import re
from pathlib import Path

_TOLERANCE = 1e-9  # machines differ in the last digits
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\\.|[()\[\]{}]|[^\s,()\[\]{}"]+')
_FLOAT = re.compile(r"-?\d+\.\d+(E-?\d+)?")


def stored_path(model: Path) -> Path:
    return model.parent / f"{model.stem}.opt.clj"


def sources_of(stored: str) -> list[str]:
    """The models whose output this file is, if it is one."""
    names = [stored.removesuffix(".opt.clj") + suffix for suffix in (".clj", ".bif", ".uai")]
    return [name for name in names if stored.endswith(".opt.clj") and Path(name).exists()]


def difference(stored: str, fresh: str, file: Path) -> str:
    """A unified diff, or nothing if the two differ only in layout and in the last digits of floats."""
    old, new = _TOKEN.findall(stored), _TOKEN.findall(fresh)
    if len(old) == len(new) and all(map(_is_same, old, new)):
        return ""
    lines = difflib.unified_diff(
        stored.splitlines(), fresh.splitlines(), str(file), f"{file} (compiled now)", lineterm=""
    )
    return "\n".join(lines) + "\n"


def _is_same(old: str, new: str) -> bool:
    are_floats = _FLOAT.fullmatch(old) and _FLOAT.fullmatch(new)
    return old == new or (bool(are_floats) and math.isclose(float(old), float(new), rel_tol=_TOLERANCE))
