"""Text to forms."""

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedInput, UnexpectedToken
from lark.visitors import Transformer_NonRecursive

from ppc.grammar.errors import Error, Source, Span, is_arity_fault
from ppc.grammar.forms import MAX_NESTING, TOO_DEEP, Form, Kind, build
from ppc.grammar.text import CHAR_NAMES, STRING_ESCAPES
from ppc.grammar.values import Char, Keyword, Symbol, Value

_WORDS = {
    "nil": None, "true": True, "false": False,
    "##Inf": float("inf"), "##-Inf": float("-inf"), "##NaN": float("nan"),
}  # fmt: skip
_PREFIXES = {
    "'": "quote", "`": "syntax-quote", "~": "unquote", "~@": "unquote-splicing",
    "@": "deref", "#'": "var", "#=": "read-eval",
}  # fmt: skip
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?:(?P<decimal>0|[1-9]\d*)N?|0[xX](?P<hex>[\da-fA-F]+)N?|0(?P<octal>[0-7]+)N?"
    r"|(?P<radix>[1-9]\d?)[rR](?P<digits>[\da-zA-Z]+)|(?P<top>\d+)/(?P<bottom>\d+)"
    r"|(?P<real>\d+(?:\.\d*(?:[eE][-+]?\d+)?|[eE][-+]?\d+|(?=M)))M?)"
)
_MAX_PARAMETERS = 20


def read(source: Source, start: int = 0, end: int | None = None) -> list[Form]:
    """The forms of a source, or of a stretch of it."""
    text = source.text[start:end]
    try:
        tree: Tree[Token] = _parser().parse(text)
    except UnexpectedInput as fault:
        raise _syntax_error(Source(source.name, source.text[:start] + text), fault) from None
    builder = _Builder(source, start)
    forms: list[Form] = builder.transform(tree)
    return forms


@cache
def _parser() -> Lark:
    return Lark(Path(__file__).with_name("clojure.lark").read_text(encoding="utf-8"), parser="lalr", lexer="basic")


def _syntax_error(source: Source, fault: UnexpectedInput) -> Error:
    if isinstance(fault, UnexpectedCharacters):
        at = fault.pos_in_stream or 0
        unclosed = source.text.startswith(('"', '#"'), at)
        message = "this string is never closed" if unclosed else f"unexpected character {fault.char}"
        return Error(message, Span(source, at, at + 1))
    assert isinstance(fault, UnexpectedToken)
    token, at_end = fault.token, fault.token.type == "$END"
    opened: list[Token] = []
    suspect = None  # the first bracket that the indentation says should have been closed
    for earlier in _parser().lex(source.text[: None if at_end else token.start_pos]):
        is_outdented = opened and earlier.line != opened[-1].line and (earlier.column or 0) <= (opened[-1].column or 0)
        if is_outdented and not earlier.type.startswith("CLOSE"):
            suspect = suspect or opened[-1]
        if earlier.type.startswith("OPEN"):
            opened.append(earlier)
        elif earlier.type.startswith("CLOSE"):
            opened.pop()
    here = _place(source, token)
    if not opened:
        return Error("a form must follow this" if at_end else f"{token} closes nothing", here)
    opener = _place(source, suspect if at_end and suspect else opened[-1])
    closer = _CLOSERS[opener.text[-1]]
    if at_end:
        return Error(f"this {opener.text} is never closed: a {closer} is missing", opener)
    if token == closer:
        return Error(f"a form is missing before this {token}", here)
    return Error(f"found {token} where the {opener.text} at {opener.line}:{opener.column} needs its {closer}", here)


def _place(source: Source, token: Token, offset: int = 0) -> Span:
    start = offset + (token.start_pos or 0)
    return Span(source, start, start + len(token))


class _Builder(Transformer_NonRecursive[Token, list[Form]]):
    """One method for each rule of the grammar. A rule that reads as nothing, or as several forms, gives a list."""

    def __init__(self, source: Source, offset: int) -> None:
        super().__init__(visit_tokens=False)
        self.source = source
        self.offset = offset

    def _call_userfunc(self, tree: Tree[Token], new_children: Sequence[Value] | None = None) -> Value:
        # Lark would wrap our errors in its own.
        parts = [part for child in new_children or () for part in (child if type(child) is list else [child])]
        if tree.data == "start":
            return parts
        token, *rest = parts
        span = _place(self.source, token, self.offset)
        if rest:
            last = _place(self.source, rest[-1], self.offset) if isinstance(rest[-1], Token) else rest[-1].span
            span = span._replace(end=last.end)
        try:
            return getattr(self, tree.data)(str(token), span, *rest)
        except TypeError as fault:
            if not is_arity_fault(fault):
                raise
            raise Error("this needs exactly one form after it", span) from None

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
        items = list(parts[:-1])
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
