"""Finds and checks the top-level forms of a large file without building them, so that unused ones cost little."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.forms import Form
from ppc.grammar.reader import is_large, read
from ppc.grammar.values import Symbol

_MAX_DEPTH = 32
_NAME = r"""([^\s,";@^`~()\[\]{}\\#':\d][^\s,";@^`~()\[\]{}\\]*+)"""
_START = re.compile(rf"\([\s,]*+{_NAME}(?:[\s,]++{_NAME})?")
_CONFLICT = re.compile(r"(?ms)^(<{7}) .*?^>{7} ")

# In an outline, each form is an x. These are the ways in which forms make one form, or none.
_COMPOUND = re.compile(r"#?\(x*\)|\[x*\]|#\{x*\}|\{(?:xx)*\}|(?:#?'|[`~@]|\^x)x")
_DISCARDED = "#_x"


class Unread(Form):
    """A list of which only the one or two leading symbols are in `items`. It can be read without an error."""

    __slots__ = ()


def complete(form: Form) -> Form:
    return read(form.span.source, form.span.start, form.span.end)[0] if isinstance(form, Unread) else form


def skim(source: Source) -> list[Form]:
    """The top-level forms that may matter. Whatever is unusual or wrong is left to the reader."""
    if (at := source.text.find("<<<<<<< ")) >= 0 and (conflict := _CONFLICT.search(source.text, at)):
        raise Error("this file has an unresolved merge conflict; keep one side of it", Span(source, *conflict.span(1)))
    if is_large(source) and "#!" not in source.text:  # a rare comment, in which brackets do not count
        with suppress(Error):
            return list(_skimmed(source))
    return read(source)


def _skimmed(source: Source) -> Iterator[Form]:
    text, at, next_collection = source.text, 0, _next_collection().match
    heads: dict[str, Form] = {}
    while at < len(text):
        found = next_collection(text, at)
        if not found:
            yield from read(source, at)
            return
        start, at = found.span("collection")
        names = None if found["before"] else _START.match(text, start)
        if not names or not _is_surely_valid(text, start, at):
            yield from read(source, found.start("before"), at)
        else:
            items = [heads.get(names[1]) or heads.setdefault(names[1], _symbol(source, names, 1))]
            if names[2]:
                items.append(_symbol(source, names, 2))
            yield Unread("list", Span(source, start, at), None, items)


def _is_surely_valid(text: str, start: int, end: int) -> bool:
    """Whether the outline of a collection shrinks to one form."""
    marks = _token().findall(text, start, end)
    if len(marks[-1]) > 1:
        return False
    outline = "".join([mark or "x" for mark in marks])
    for _ in range(_MAX_DEPTH):
        outline = _COMPOUND.sub("x", outline.replace(_DISCARDED, ""))
        if outline == "x":
            return True
    return False


@cache
def _token() -> re.Pattern[str]:
    """Its group has nothing for an atom that is plainly valid, the text of a mark, and otherwise all that is left."""
    letter = r"""[^\s,";@^`~()\[\]{}\\]"""
    number = r"[-+]?(?:0|[1-9][0-9]{0,99})(?:/[1-9][0-9]{0,99}|(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)"
    name = rf"(?![#']|%\d\d|[-+]?(?:[0-9]|[^\x00-\x7f])){letter}++(?<!:)"
    character = r"\\(?:newline|space|tab|.)"
    string = r'"(?:[^"\\]++|\\[ntrbf"\\])*+"'
    regex = r'#"(?:[^"\\]++|\\.)*+"'
    atom = rf"(?:{number}|{name}|{character})(?!{letter})|{string}|{regex}"
    mark = r"[()\[\]{}'`~@^]|#[({_']"
    return re.compile(rf"(?s)(?:[\s,]++|;[^\r\n]*+)*+(?:{atom}|({mark}|.+))")


def _symbol(source: Source, names: re.Match[str], group: int) -> Form:
    return Form("atom", Span(source, *names.span(group)), Symbol(names[group]))


def _next_collection() -> re.Pattern[str]:
    flat = r'[^()\[\]{}";\\]++|"[^"\\]*+(?:\\.[^"\\]*+)*+"|;[^\r\n]*+|\\.'
    nested = "(?!)"
    for _ in range(_MAX_DEPTH):
        nested = rf"[(\[{{](?:{flat}|{nested})*+[)\]}}]"
    return re.compile(rf"(?s)(?:[\s,]++|;[^\r\n]*+)*+(?P<before>(?:{flat})*+)(?P<collection>{nested}|\Z)")
