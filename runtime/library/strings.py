"""Formatting, splitting and reading text."""

import re
from operator import index

from ppc.grammar.errors import Error, Source
from ppc.grammar.reader import read_data
from ppc.grammar.text import display
from ppc.grammar.values import Value, vector
from ppc.runtime.coercion import decided, floating, is_integer, reject
from ppc.runtime.library.atoms import as_text
from ppc.runtime.library.declare import Function, primitives

_FIELD = re.compile(r"%([-+ 0]?\d{0,3}(?:\.\d{1,3})?)(.?)")


def _format(template: Value, *args: Value) -> str:
    waiting = list(reversed(args))

    def filled(field: re.Match[str]) -> str:
        if field[2] in ("%", "n"):
            return "%" if field[2] == "%" else "\n"
        if field[2] not in ("s", "d", "f", "e") or not waiting:
            raise Error(f"format cannot fill {field[0]}: it knows %s, %d, %f and %e, and needs a value for each")
        value = decided(waiting.pop())
        if field[2] == "s":
            return field[0] % ("null" if value is None else display(value))
        if field[2] == "d":
            return field[0] % (index(value) if is_integer(value) else reject(value, "an integer"))
        return field[0] % float(floating(value))

    return _FIELD.sub(filled, as_text(template))


def _split(text: Value, pattern: Value) -> Value:
    """As Java does: groups are not kept, nor are empty parts at the end."""
    try:
        gaps = [gap.span() for gap in re.finditer(as_text(pattern), as_text(text)) if gap.end()]
    except re.error as fault:
        raise Error(f"this is not a regular expression: {fault}") from None
    ends = [0, *(end for gap in gaps for end in gap), len(text)]
    parts = [text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)]
    while gaps and parts and not parts[-1]:
        parts.pop()
    return vector(parts)


def _read_string(text: Value) -> Value:
    try:
        forms = read_data(Source("<string>", as_text(text)))
    except Error as error:
        raise Error(error.message) from None
    return forms[0].quoted() if forms else reject(text, "a string with a form in it")


def _parsed(kind: type[int | float]) -> Function:
    def parse(text: Value) -> Value:
        try:
            return kind(as_text(text))
        except ValueError:
            reject(text, "a string that spells a number")

    return parse


TABLE = primitives({
    "format": _format,
    "re-pattern": as_text,
    **dict.fromkeys(["read-string", "clojure.edn/read-string"], _read_string),
    **dict.fromkeys(["Double/parseDouble", "Float/parseFloat"], _parsed(float)),
    **dict.fromkeys(["Integer/parseInt", "Long/parseLong"], _parsed(int)),
    "clojure.string/split": _split,
    "clojure.string/split-lines": lambda text: _split(text, r"\r?\n"),
    "clojure.string/trim": lambda text: as_text(text).strip(),
    "clojure.string/lower-case": lambda text: as_text(text).lower(),
    "clojure.string/upper-case": lambda text: as_text(text).upper(),
})  # fmt: skip
