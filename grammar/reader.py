"""Text to forms. Lark parses programs; the library, data and very large files go first to a quicker reader."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import cast

from ppc.grammar.errors import Error, Source, Span, is_arity_fault
from ppc.grammar.forms import CLOSERS, MAX_NESTING, TOO_DEEP, Form, Kind, build
from ppc.grammar.text import CHAR_NAMES, STRING_ESCAPES
from ppc.grammar.values import Char, Keyword, Symbol, Value

# In characters. Lark takes about 3 microseconds for each of prelude.clj, so here it would double a short run.
LARGE_FILE = 50_000

_WORDS = {
    "nil": None, "true": True, "false": False,
    "##Inf": float("inf"), "##-Inf": float("-inf"), "##NaN": float("nan"),
}  # fmt: skip
_PREFIXES = {
    "'": "quote", "`": "syntax-quote", "~": "unquote", "~@": "unquote-splicing",
    "@": "deref", "#'": "var", "#=": "read-eval",
}  # fmt: skip
_COMMON_TOKEN = re.compile(
    r"""(?s)(?:[\s,]+|;[^\r\n]*)*+(?:(?P<atom>[^\s,";@^`~()\[\]{}\\#'][^\s,";@^`~()\[\]{}\\]*|##[-A-Za-z]+)"""
    r"""|(?P<collection>#?[({]|\[)|(?P<closer>[)\]}])|(?P<string>"[^"\\]*+(?:\\.[^"\\]*+)*+")"""
    r"""|(?P<prefixed>~@|['`~@])|(?P<annotated>\^)|(?P<end>\Z)|(?P<other>.))"""
)
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?:(?P<decimal>0|[1-9]\d*)N?|0[xX](?P<hex>[\da-fA-F]+)N?|0(?P<octal>[0-7]+)N?"
    r"|(?P<radix>[1-9]\d?)[rR](?P<digits>[\da-zA-Z]+)|(?P<top>\d+)/(?P<bottom>\d+)"
    r"|(?P<real>\d+(?:\.\d*(?:[eE][-+]?\d+)?|[eE][-+]?\d+|(?=M)))M?)"
)
_OPERANDS = {"prefixed": 1, "annotated": 2}  # how many forms end a rule that has no closing bracket
_MAX_PARAMETERS = 20


def read(source: Source, start: int = 0, end: int | None = None) -> list[Form]:
    """The forms of a program, or of a stretch of it."""
    end = len(source.text) if end is None else end
    if source.is_library or is_large(source):
        return _read_quickly(source, start, end)
    return _parse(source, start, end)


def read_data(source: Source) -> list[Form]:
    return _read_quickly(source, 0, len(source.text))


def is_large(source: Source) -> bool:
    return len(source.text) >= LARGE_FILE


def _parse(source: Source, start: int, end: int) -> list[Form]:
    from ppc.grammar.parsing import parse  # Lark is slow to load, and data seldom need it

    return parse(source, start, end, _built)


def _read_quickly(source: Source, start: int, end: int) -> list[Form]:
    with suppress(Error):
        if (forms := _read_common(source, start, end)) is not None:
            return forms
    return _parse(source, start, end)


def _read_common(source: Source, start: int, end: int) -> list[Form] | None:
    """The forms of a text that has only everyday syntax. Whatever is unusual or wrong is left to the grammar."""
    opened: list[tuple[str, str, int, list[Form]]] = []  # a rule, its first token, its start, and the forms around it
    forms: list[Form] = []
    parts: Sequence[Form]
    for found in _COMMON_TOKEN.finditer(source.text, start, end):
        rule = found.lastgroup or ""
        token, (begin, stop), parts = found[rule], found.span(rule), ()
        if rule in ("collection", "prefixed", "annotated"):
            opened.append((rule, token, begin, forms))
            forms = []
            continue
        if rule == "closer" and opened and CLOSERS.get(opened[-1][1][-1]) == token:
            parts, (rule, token, begin, forms) = forms, opened.pop()
        elif rule not in ("atom", "string"):
            return forms if rule == "end" and not opened else None
        form = _built(rule, token, Span(source, begin, stop), parts)
        forms.append(cast(Form, form))
        while opened and len(forms) == _OPERANDS.get(opened[-1][0]):
            parts, (rule, token, begin, forms) = forms, opened.pop()
            forms.append(cast(Form, _built(rule, token, Span(source, begin, stop), parts)))
    return None


def _built(rule: str, token: str, span: Span, parts: Sequence[Form]) -> Form | list[Form]:
    try:
        return cast("Form | list[Form]", getattr(_RULES, rule)(token, span, *parts))
    except TypeError as fault:
        if not is_arity_fault(fault):
            raise
        raise Error("this needs exactly one form after it", span) from None


class _Rules:
    """One method for each rule of the grammar. A rule that reads as nothing, or as several forms, gives a list."""

    def discard(self, token: str, span: Span, *dropped: Form) -> list[Form]:
        return []

    def atom(self, token: str, span: Span) -> Form:
        return Form("atom", span, _atom(token, span))

    def string(self, token: str, span: Span) -> Form:
        def unescape(match: re.Match[str]) -> str:
            char = STRING_ESCAPES.get(match[1]) or _coded(match[1] if match[1][0] == "u" else "o" + match[1])
            if char is None:
                raise Error(f"unknown escape {match[0]} in a string", span)
            return char

        text = re.sub(r"(?s)\\(u[\da-fA-F]{4}|[0-7]{1,3}|.)", unescape, token[1:-1])
        return Form("atom", span, text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))

    def char(self, token: str, span: Span) -> Form:
        name = token[1:]
        char = name if len(name) == 1 else CHAR_NAMES.get(name) or _coded(name)
        if char is None:
            raise Error(f"unknown character {token}", span)
        return Form("atom", span, Char(char))

    def regex(self, token: str, span: Span) -> Form:
        return build(("re-pattern", Form("atom", span, token[2:-1])), span)

    def prefixed(self, token: str, span: Span, form: Form) -> Form:
        if token in _PREFIXES:
            return _nest("list", span, [Form("atom", span, Symbol(_PREFIXES[token])), form])
        return _nest("list", span, [build("tagged-literal", span), Form("atom", span, token[1:]), form])

    def annotated(self, token: str, span: Span, meta: Form, form: Form) -> Form:
        if meta.kind == "map":
            form.meta = Form("map", meta.span, items=[*(form.meta.items if form.meta else ()), *meta.items])
        return form

    def collection(self, token: str, span: Span, *parts: Form) -> Form | list[Form]:
        items = list(parts)
        if token in ("(", "[", "#{"):
            return _nest("list" if token == "(" else "vector" if token == "[" else "set", span, items)
        if token == "#(":
            return _anonymous_function(_nest("list", span, items))
        form = _nest("map", span, items)
        entries = form.pairs("a map's keys and values" if token[-1] == "{" else "features and forms")
        if token[-1] == "(":
            chosen = [value for feature, value in entries if feature.keyword in ("clj", "default")][:1]
            return list(chosen[0].items) if chosen and token == "#?@(" else chosen
        if token != "{":
            space = token[1:-1].strip().lstrip(":") or "user"
            for key, _ in entries:
                if isinstance(key.value, Keyword | Symbol) and "/" not in key.value.name:
                    key.value = type(key.value)(f"{space}/{key.value.name}")
        return form


_RULES = _Rules()


def _nest(kind: Kind, span: Span, items: Sequence[Form]) -> Form:
    depth = 1 + max((item.depth for item in items), default=0)
    if depth > MAX_NESTING:
        raise Error(TOO_DEEP, span)
    return Form(kind, span, items=items, depth=depth)


def _anonymous_function(body: Form) -> Form:
    used = [form for form in body.walk() if re.fullmatch(r"%(&|[1-9]\d{0,8})?", form.symbol or "")]
    for form in used:
        form.value = Symbol("%1" if form.symbol == "%" else form.value.name)
    names = {form.value.name for form in used}
    count = max((int(name[1:]) for name in names - {"%&"}), default=0)
    if count > _MAX_PARAMETERS:
        raise Error(f"#() takes at most {_MAX_PARAMETERS} numbered parameters", body.span)
    parameters = [f"%{number + 1}" for number in range(count)] + (["&", "%&"] if "%&" in names else [])
    head = build(("fn", [Symbol(name) for name in parameters]), body.span)
    return _nest("list", body.span, [*head.items, body])


def _coded(name: str) -> str | None:
    if re.fullmatch(r"u[\da-fA-F]{4}|o[0-7]{1,3}", name):
        return chr(int(name[1:], 16 if name[0] == "u" else 8))
    return None


def _atom(text: str, span: Span) -> Value:
    if text[text[0] in "+-" :][:1].isdigit():
        try:
            return _number(text)
        except (ValueError, ZeroDivisionError):
            raise Error(f"{text[:40]} is not a number", span) from None
    if text in _WORDS:
        return _WORDS[text]
    if text.startswith("##") or text.endswith(":"):
        raise Error(f"{text} is not a valid name", span)
    if text.startswith("::"):
        return Keyword(text[2:] if "/" in text else "user/" + text[2:])
    return Keyword(text[1:]) if text[0] == ":" else Symbol(text)


def _number(text: str) -> Value:
    parts = _NUMBER.fullmatch(text)
    if parts is None:
        raise ValueError(text)
    sign = -1 if parts["sign"] == "-" else 1
    if parts["real"]:
        return sign * float(parts["real"])
    if parts["decimal"]:
        return sign * int(Decimal(parts["decimal"]))
    if parts["top"]:
        ratio = sign * Fraction(int(parts["top"]), int(parts["bottom"]))
        return ratio.numerator if ratio.denominator == 1 else ratio
    base = 16 if parts["hex"] else 8 if parts["octal"] else int(parts["radix"])
    return sign * int(parts["hex"] or parts["octal"] or parts["digits"], base)
