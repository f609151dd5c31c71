"""Parses any text by the grammar in clojure.lark, and says what is wrong with one that does not fit it."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedInput, UnexpectedToken
from lark.visitors import Transformer_NonRecursive

from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.forms import CLOSERS, Form
from ppc.grammar.values import Value

Build = Callable[[str, str, Span, Sequence[Form]], Form | list[Form]]  # from a rule, its first token, and its forms


def parse(source: Source, start: int, end: int, build: Build) -> list[Form]:
    try:
        tree: Tree[Token] = _parser().parse(source.text[start:end])
    except UnexpectedInput as fault:
        raise _syntax_error(source, start, end, fault) from None
    forms: list[Form] = _Walker(source, start, build).transform(tree)
    return forms


@cache
def _parser() -> Lark:
    return Lark(Path(__file__).with_name("clojure.lark").read_text(encoding="utf-8"), parser="lalr", lexer="basic")


def _syntax_error(source: Source, start: int, end: int, fault: UnexpectedInput) -> Error:
    """The fault's positions count from `start`."""
    if isinstance(fault, UnexpectedCharacters):
        at = start + (fault.pos_in_stream or 0)
        unclosed = source.text.startswith(('"', '#"'), at)
        message = "this string is never closed" if unclosed else f"unexpected character {fault.char}"
        return Error(message, Span(source, at, at + 1))
    assert isinstance(fault, UnexpectedToken)
    token, at_end = fault.token, fault.token.type == "$END"
    here = _place(source, token, start)
    opened: list[Token] = []
    suspect = None  # the first bracket that the indentation says should have been closed
    for earlier in _parser().lex(source.text[start : end if at_end else here.start]):
        is_outdented = opened and earlier.line != opened[-1].line and (earlier.column or 0) <= (opened[-1].column or 0)
        if is_outdented and not earlier.type.startswith("CLOSE"):
            suspect = suspect or opened[-1]
        if earlier.type.startswith("OPEN"):
            opened.append(earlier)
        elif earlier.type.startswith("CLOSE"):
            opened.pop()
    if not opened:
        return Error("a form must follow this" if at_end else f"{token} closes nothing", here)
    opener = _place(source, suspect if at_end and suspect else opened[-1], start)
    closer = CLOSERS[opener.text[-1]]
    if at_end:
        return Error(f"this {opener.text} is never closed: a {closer} is missing", opener)
    if token == closer:
        return Error(f"a form is missing before this {token}", here)
    return Error(f"found {token} where the {opener.text} at {opener.line}:{opener.column} needs its {closer}", here)


def _place(source: Source, token: Token, offset: int) -> Span:
    start = offset + (token.start_pos or 0)
    return Span(source, start, start + len(token))


class _Walker(Transformer_NonRecursive[Token, list[Form]]):
    def __init__(self, source: Source, offset: int, build: Build) -> None:
        super().__init__(visit_tokens=False)
        self.source, self.offset, self.build = source, offset, build

    def _call_userfunc(self, tree: Tree[Token], new_children: Sequence[Value] | None = None) -> Value:
        # Lark would wrap our errors in its own.
        parts = [part for child in new_children or () for part in (child if type(child) is list else [child])]
        if tree.data == "start":
            return parts
        token, *rest = parts
        span = _place(self.source, token, self.offset)
        if rest:
            last = _place(self.source, rest.pop(), self.offset) if isinstance(rest[-1], Token) else rest[-1].span
            span = span._replace(end=last.end)
        return self.build(tree.data, str(token), span, rest)
