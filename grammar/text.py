"""Values as text, the way Clojure's `pr-str` and `str` write them."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from ppc.grammar.values import TYPE_KEY, Char, Keyword, Map, Seq, Set, Symbol, Value

CHAR_NAMES = {"newline": "\n", "space": " ", "tab": "\t", "return": "\r", "backspace": "\b", "formfeed": "\f"}
STRING_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", '"': '"', "\\": "\\"}
_NAMES_OF_CHARS = {char: name for name, char in CHAR_NAMES.items()}
_ESCAPES_OF_CHARS = {char: "\\" + letter for letter, char in STRING_ESCAPES.items()}


def pr_str(value: Value, foreign: Callable[[Value], str] = str) -> str:
    """`foreign` writes what is not data, such as a function."""
    if isinstance(value, Seq):
        items = " ".join([pr_str(item, foreign) for item in value])
        return f"[{items}]" if value.is_vector else f"({items})"
    if isinstance(value, Map):
        items = ", ".join([f"{pr_str(k, foreign)} {pr_str(v, foreign)}" for k, v in value.fields()])
        kind = value.get(TYPE_KEY)
        name = "" if kind is None else "#" + pr_str(kind.at(0) if isinstance(kind, Seq) else kind, foreign)
        return f"{name}{{{items}}}"
    if isinstance(value, Set):
        return "#{" + " ".join([pr_str(member, foreign) for member, _ in value.entries()]) + "}"
    return _atom_text(value) or foreign(value)


def display(value: Value) -> str:
    """What `str` gives: strings and characters bare, and nothing for nil."""
    if value is None:
        return ""
    if isinstance(value, float) and not math.isfinite(value):
        return _float_text(value).removeprefix("##").replace("Inf", "Infinity")
    return value.name if isinstance(value, Char) else value if isinstance(value, str) else pr_str(value)


def _atom_text(value: Value) -> str | None:
    match value:
        case None:
            return "nil"
        case bool():
            return "true" if value else "false"
        case float():
            return _float_text(value)
        case int():
            return str(Decimal(value))  # unlike str(int), this has no limit on digits
        case Fraction():
            return f"{Decimal(value.numerator)}/{Decimal(value.denominator)}"
        case str():
            return '"' + "".join([_ESCAPES_OF_CHARS.get(char) or _visible(char, "\\") for char in value]) + '"'
        case Keyword(name):
            return ":" + name
        case Symbol(name):
            return name
        case Char(char):
            return "\\" + (_NAMES_OF_CHARS.get(char) or _visible(char, ""))
    return None


def _visible(char: str, escape: str) -> str:
    return char if char.isprintable() or ord(char) > 0xFFFF else f"{escape}u{ord(char):04x}"


def _float_text(number: float) -> str:
    if not math.isfinite(number):
        return "##NaN" if math.isnan(number) else "##Inf" if number > 0 else "##-Inf"
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return float.__repr__(number)
    mantissa, exponent = f"{Decimal(float.__repr__(number)).normalize():E}".split("E")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"
