"""Reads one value from JSON or EDN."""

import json
import re
from collections.abc import Sequence

from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.forms import MAX_NESTING
from ppc.grammar.reader import read_data
from ppc.grammar.values import Value, identity
from ppc.inputs.conversion import from_python

_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?)(\s*+:)?|[\[\]{}]|[0-9]++', re.DOTALL)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read_edn(source: Source) -> Value:
    forms = read_data(source)
    if len(forms) != 1:
        raise Error("expected one value", forms[1].span if forms else Span(source, 0, 0))
    for table in (form for form in forms[0].walk() if form.kind == "map"):
        seen = set()
        for key in table.items[::2]:
            if (same := identity(key.quoted())) in seen:
                raise Error(f"the key {key.span.text} appears twice in one map", key.span)
            seen.add(same)
    return forms[0].quoted()


def read_json(source: Source) -> Value:
    try:
        if re.search(r"\\u[dD][89a-fA-F]", source.text):
            _check_json(source)
        return from_python(json.loads(source.text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as fault:
        raise Error(f"this is not JSON: {fault.msg.lower()}", Span(source, fault.pos, fault.pos + 1)) from None
    except (ValueError, RecursionError, Error) as fault:
        _check_json(source)
        reason = "it is nested too deeply" if isinstance(fault, RecursionError) else getattr(fault, "message", fault)
        raise Error(f"cannot read this JSON: {reason}", Span(source, 0, 1)) from None


def _without_repeats(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError("a key appears twice")
    return table


def _check_json(source: Source) -> None:
    """Finds the faults for which the parser gives no place."""
    keys: list[set[str]] = [set()]
    for token in _JSON_TOKEN.finditer(source.text):
        span = Span(source, *token.span())
        if token[1]:
            try:
                text = json.loads(token[1])
            except ValueError:
                return
            if _LONE_SURROGATE.search(text):
                raise Error("this string has half of a \\u surrogate pair", span)
            if token[2]:
                if text.removeprefix(":") in keys[-1]:
                    raise Error(f"the key {text} appears twice in one map", span)
                keys[-1].add(text.removeprefix(":"))
        elif token[0] in "[{":
            keys.append(set())
            if len(keys) > MAX_NESTING + 1:
                raise Error(f"this is nested more than {MAX_NESTING} deep", span)
        elif token[0] in "]}" and len(keys) > 1:
            keys.pop()
        elif len(token[0]) >= 4000:
            raise Error("this number has too many digits", span)
