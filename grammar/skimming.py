"""Finds the top-level forms of a large file without reading them, so that unused ones cost almost nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.forms import Form
from ppc.grammar.reader import read
from ppc.grammar.values import Symbol

_MIN_SKIMMED, _MAX_DEPTH = 10_000, 32
_NAME = r"""([^\s,";@^`~()\[\]{}\\#':\d][^\s,";@^`~()\[\]{}\\]*+)"""
_START = re.compile(rf"\([\s,]*+{_NAME}(?:[\s,]++{_NAME})?")
_CONFLICT = re.compile(r"(?ms)^(<{7}) .*?^>{7} ")


class Unread(Form):
    """A list of which only the one or two leading symbols are in `items`."""

    __slots__ = ()


def complete(form: Form) -> Form:
    return read(form.span.source, form.span.start, form.span.end)[0] if isinstance(form, Unread) else form


def skim(source: Source) -> list[Form]:
    """The top-level forms that may matter. Whatever is unusual or wrong is left to the reader."""
    if (at := source.text.find("<<<<<<< ")) >= 0 and (conflict := _CONFLICT.search(source.text, at)):
        raise Error("this file has an unresolved merge conflict; keep one side of it", Span(source, *conflict.span(1)))
    if len(source.text) >= _MIN_SKIMMED:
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
        if found["before"]:
            yield from read(source, found.start("before"), at)
        elif names := _START.match(text, start):
            items = [heads.get(names[1]) or heads.setdefault(names[1], _symbol(source, names, 1))]
            if names[2]:
                items.append(_symbol(source, names, 2))
            yield Unread("list", Span(source, start, at), None, items)


def _symbol(source: Source, names: re.Match[str], group: int) -> Form:
    return Form("atom", Span(source, *names.span(group)), Symbol(names[group]))


def _next_collection() -> re.Pattern[str]:
    flat = r'[^()\[\]{}";\\]++|"[^"\\]*+(?:\\.[^"\\]*+)*+"|;[^\r\n]*+|\\.'
    nested = "(?!)"
    for _ in range(_MAX_DEPTH):
        nested = rf"[(\[{{](?:{flat}|{nested})*+[)\]}}]"
    return re.compile(rf"(?s)(?:[\s,]++|;[^\r\n]*+)*+(?P<before>(?:{flat})*+)(?P<collection>{nested}|\Z)")
