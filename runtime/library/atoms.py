"""Tests of a value's type, and text."""

from collections.abc import Callable
from fractions import Fraction

from ppc.grammar.errors import Error
from ppc.grammar.forms import unqualified
from ppc.grammar.text import display, pr_str
from ppc.grammar.values import Char, Keyed, Keyword, Map, Seq, Set, Symbol, Value, seq
from ppc.runtime import ops
from ppc.runtime.coercion import (
    decided,
    equal,
    is_boolean,
    is_float,
    is_integer,
    is_number,
    listed,
    reject,
    truth,
    whole,
)
from ppc.runtime.library.declare import Function, primitives
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.values import Closure, Primitive, Window, describe

# Nothing can catch one, so to make one is to fail with its message.
_EXCEPTIONS = [f"{kind}Exception." for kind in ("", "Runtime", "IllegalArgument", "UnsupportedOperation")]


def _test(holds: Callable[[Value], bool]) -> Function:
    return lambda value: holds(decided(value))


def _is(*types: type) -> Function:
    return _test(lambda value: isinstance(value, types))


def as_text(value: Value) -> str:
    return value if isinstance(value, str) else reject(value, "a string")


def _name(value: Value) -> str:
    return unqualified(value.name) if isinstance(value, Keyword | Symbol) else as_text(value)


def _named(kind: Callable[[str], Value]) -> Function:
    return lambda first, *more: kind(
        "/".join([getattr(decided(part), "name", None) or as_text(part) for part in (first, *more)])
    )


def _joined(gap: Value, parts: Value) -> str:
    text = display(gap).join([display(decided(part)) for part in listed(parts)])
    if len(text) > MAX_ITEMS:
        raise Error(f"a string of {len(text):,} characters is past the limit of {MAX_ITEMS:,}")
    return text


def _subs(text: Value, start: Value, end: Value = None) -> str:
    text = as_text(text)
    low, high = whole(start).__index__(), len(text) if end is None else whole(end).__index__()
    if not 0 <= low <= high <= len(text):
        raise Error(f"{low} to {high} is outside a string of {len(text)} characters")
    return as_text(text)[low:high]


def _char(value: Value) -> Char:
    if isinstance(value, Char):
        return value
    code = whole(value).__index__()
    return Char(chr(code)) if 0 <= code <= 0xFFFF else reject(value, "a character code")


def _fail(message: Value = "an exception was thrown", *_: Value) -> None:
    raise Error(display(decided(message)))


def _failure(wording: str) -> Function:
    def fail(value: Value, *_: Value) -> None:
        raise Error(wording.format(describe(decided(value))))

    return fail


TABLE = primitives({
    "identity": lambda value: value,
    "not": lambda value: ops.invert(truth(value)),
    "boolean": truth,
    "true?": lambda value: equal(value, True),
    "false?": lambda value: equal(value, False),
    "nil?": _is(type(None)),
    "some?": _test(lambda value: value is not None),
    "number?": is_number,
    **dict.fromkeys(["integer?", "int?"], _test(is_integer)),
    **dict.fromkeys(["float?", "double?"], _test(is_float)),
    "boolean?": _test(is_boolean),
    "ratio?": _is(Fraction),
    "keyword?": _is(Keyword),
    "symbol?": _is(Symbol),
    "string?": _is(str),
    "char?": _is(Char),
    "fn?": _is(Closure, Primitive),
    "map?": _is(Map),
    "set?": _is(Set),
    "coll?": _is(Seq, Window, Keyed),
    "sequential?": _is(Seq, Window),
    "vector?": _test(lambda value: isinstance(value, Seq | Window) and value.is_vector),
    **dict.fromkeys(["list?", "seq?"], _test(lambda value: isinstance(value, Seq | Window) and not value.is_vector)),
    "name": _name,
    "keyword": _named(Keyword),
    "symbol": _named(Symbol),
    "char": _char,
    "str": lambda *parts: _joined("", seq(parts)),
    "pr-str": lambda *parts: " ".join(map(pr_str, parts)),
    "subs": _subs,
    "clojure.string/join": lambda first, *more: _joined(first, more[0]) if more else _joined("", first),
    **dict.fromkeys(["println", "print", "prn", "pr", "printf", "newline", "flush"], lambda *_: None),
    "clojure.pprint/pprint": lambda *_: None,
}) + primitives({
    **dict.fromkeys(["ppc/fail", "ex-info", *_EXCEPTIONS], _fail),
    "no-matching-clause": _failure("no clause matches {}"),
    "assertion-failed": _failure("assertion failed: {}"),
}, always_fail=True)  # fmt: skip
