"""The definitions that a REPL has been given, kept as the text of a program that grows."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ppc.evaluation import printed
from ppc.grammar import extensions, ir
from ppc.grammar.errors import Error, Source, suggestion
from ppc.grammar.escaping import escaped
from ppc.grammar.forms import Form
from ppc.grammar.namespace import Namespace
from ppc.grammar.reader import read
from ppc.grammar.skimming import skim
from ppc.grammar.text import pr_str
from ppc.grammar.toplevel import is_declaration, is_nameless, name_of, top_level
from ppc.grammar.values import Value, identity
from ppc.runtime.context import Context
from ppc.runtime.host import deep
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.values import is_data

_MAX_LITERAL = 200_000  # characters; every query reads them again


class Session:
    @deep
    def __init__(self, file: Source | None, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)
        forms = [form for form in top_level(skim(file) if file else []) if not is_nameless(form)]
        self._adopt(file.text + "\n" if file else "", forms)

    def names(self) -> list[str]:
        return sorted({*(name for name in self._namespace.definitions if " " not in name), *standard_library()})

    @deep
    def enter(self, form: Form) -> str:
        """Evaluate a form, and give what to print. One that fails changes nothing."""
        parts = list(top_level([form]))
        if not any(map(is_declaration, parts)) and not self._is_declaring_call(form):
            node = self._namespace.expression([form], form.span)
            return printed(self._value(node), node)
        if form.head == "do":
            return [self.enter(part) for part in parts][-1]
        if form.head == "defonce" and name_of(form) in self._namespace.definitions:
            return "nil"
        text = self._pinned(form) if form.head in ("def", "defonce") else form.span.text
        self._adopt(*self._extended(text, form.span.line))
        is_definition = is_declaration(parts[-1]) and "def" in str(parts[-1].head)
        return f"#'user/{escaped(name_of(parts[-1]))}" if is_definition else "nil"

    def program(self, query: str | None) -> tuple[str, str]:
        """A query's name, by default the latest's, and a text in which it sees the latest definitions."""
        queries = self._namespace.queries
        if not queries:
            raise Error("there is no query yet; make one with defquery")
        name = query or max(queries, key=lambda each: queries[each].span.start)
        if name not in queries:
            raise Error(f"no query is named {name}{suggestion(name, queries)}")
        span = queries[name].span
        return name, self._text + ("" if span == self._forms[-1].span else span.text)

    def _is_declaring_call(self, form: Form) -> bool:
        """Whether it stands for definitions, as a macro's call, a `let` or an extension may."""
        if form.head not in ("let", *extensions.HEADS) and not self._namespace.macros:
            return False
        forms = self._extended(form.span.text, form.span.line)[1]
        return forms[-1] in Namespace(forms, standard_library()).declaring_calls

    def _pinned(self, form: Form) -> str:
        """A `def` with its value written out, so that no later definition or query can change it.

        A function, or a value with no short literal, stays as code, whose draws are seeded by its name as in a file.
        """
        _, forms = self._extended(form.span.text, form.span.line)
        named = Namespace(forms, standard_library()).expression(form.items[1:2], form.span)
        if isinstance(named, ir.Global) and isinstance(named.target, ir.Definition):
            node = named.target.node
            value = None if isinstance(node, ir.Fn) else self._value(node)
            if not isinstance(node, ir.Fn) and (literal := _literal(value)):
                return f"(def {name_of(form)} '{literal})"
        return form.span.text

    def _extended(self, text: str, line: int) -> tuple[str, list[Form]]:
        """The program with `text` added, if possible on the line where it was typed."""
        whole = self._text + "\n" * (line - 1 - self._text.count("\n")) + text + "\n"
        return whole, [*self._forms, *top_level(read(Source("<repl>", whole), len(self._text)))]

    def _adopt(self, text: str, forms: Sequence[Form]) -> None:
        namespace = Namespace(forms, standard_library())
        self._text, self._forms, self._namespace, self._context = text, forms, namespace, Context(len(text))

    def _value(self, node: ir.Node) -> Value:
        ir.needed_definitions(node)
        return self._context.evaluate_once(node, int(self._seeds.integers(2**63)))


def _literal(value: Value) -> str | None:
    """Only if it reads back the same, which a keyword with a space in it does not."""
    if is_data(value) and len(text := pr_str(value)) <= _MAX_LITERAL:
        with suppress(Error):
            if [identity(form.quoted()) for form in read(Source("<repl>", text))] == [identity(value)]:
                return text
    return None
