"""Forms: program text as read, each with its place, and helpers for macros to build more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ppc.grammar.errors import Error, Span
from ppc.grammar.values import Keyword, Map, Symbol, Value, seq, set_of, vector

MAX_NESTING = 500
TOO_DEEP = f"forms are nested more than {MAX_NESTING} deep (each clause of a cond, case, and or or is a level)"
CORE, OWN = "clojure.core/", "user/"
CLOSERS = {"(": ")", "[": "]", "{": "}"}
CONSTRUCTORS = {"list": "list", "vector": "vector", "map": "hash-map", "set": "hash-set"}

Kind = Literal["atom", "list", "vector", "map", "set"]


@dataclass(slots=True, eq=False)
class Form:
    kind: Kind
    span: Span
    value: Value = None
    items: Sequence["Form"] = ()
    meta: "Form | None" = None
    depth: int = 0

    @property
    def symbol(self) -> str | None:
        return self.value.name if isinstance(self.value, Symbol) else None

    @property
    def keyword(self) -> str | None:
        return self.value.name if isinstance(self.value, Keyword) else None

    @property
    def head(self) -> str | None:
        """The name that a list starts with, without its namespace."""
        name = self.items[0].symbol if self.kind == "list" and self.items else None
        return name and unqualified(name)

    def pairs(self, what: str) -> list[tuple["Form", "Form"]]:
        return pairs(self.items, what)

    def quoted(self, note: Callable[[Value, "Form"], None] | None = None) -> Value:
        """The form as data. `note` is told of each part, and the form that it came from."""
        value, items = self.value, [item.quoted(note) for item in self.items]
        if self.kind == "map":
            value = Map(zip(items[::2], items[1::2], strict=True))
        elif self.kind != "atom":
            value = set_of(items) if self.kind == "set" else vector(items) if self.kind == "vector" else seq(items)
        if note:
            note(value, self)
        return value

    def walk(self) -> Iterator["Form"]:
        waiting = [self]
        while waiting:
            form = waiting.pop()
            yield form
            waiting.extend(reversed(form.items))


def unqualified(name: str) -> str:
    return name.partition("/")[2] or name


def pairs(forms: Sequence[Form], what: str) -> list[tuple[Form, Form]]:
    if len(forms) % 2:
        raise Error(f"{what} must come in pairs, but this form has no partner", forms[-1].span)
    return list(zip(forms[::2], forms[1::2], strict=True))


def build(template: object, span: Span) -> Form:
    """A form from a template: tuples are lists, lists are vectors, and strings are built-in names."""
    if isinstance(template, Form):
        return template
    if isinstance(template, tuple | list):
        items = [build(item, span) for item in template]
        return Form("list" if isinstance(template, tuple) else "vector", span, items=items)
    return Form("atom", span, Symbol(CORE + template) if isinstance(template, str) else template)


def hidden(name: str, span: Span) -> Form:
    """A symbol that no program text can spell. It prints as `name`."""
    return Form("atom", span, Symbol(f"{name} {span.start}"))
