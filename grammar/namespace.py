"""A file's top level: its definitions and queries, and what each global name means."""

import math
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ppc.grammar import extensions, ir, records, toplevel, usermacros
from ppc.grammar.errors import Error, Span, suggestion
from ppc.grammar.expander import Expander
from ppc.grammar.forms import MAX_NESTING, Form, build, unqualified
from ppc.grammar.imports import Imports
from ppc.grammar.macros import binding_pairs
from ppc.grammar.patterns import destructure
from ppc.grammar.skimming import complete
from ppc.grammar.toplevel import as_query, code_in, is_declaration, mentions, name_of, top_level
from ppc.grammar.values import Symbol, Value
from ppc.grammar.versions import History, Version, Write, latest

_HEADS_IN_LET = ("def", "defn", "defn-", "defm")
_ANGLICAN_PROTOCOLS = ("distribution", "random-process")
_MAKES_QUERY, _QUOTES = re.compile(r"\(query\s"), re.compile(r"['`]|\(quote\s")
_MAX_EXPANSIONS, _MAX_NESTED_MACROS = 20_000, 10

Locals = tuple[Sequence[Form], Form]  # a top-level let's names, and the definition that holds their values


class Library(dict[str, Value]):
    """Each standard name's `Builtin`, `Definition` or constant, and the means to run a macro."""

    def __init__(self, names: Mapping[str, Value], run: usermacros.Run) -> None:
        super().__init__(names)
        self.run = run


class Namespace:
    """The definitions among `forms`. The query sees them as they are at position `horizon`, counted in forms."""

    def __init__(self, forms: Sequence[Form], library: Library) -> None:
        self.forms = forms
        self.library = library
        self.horizon = math.inf
        self.space = ""  # the query's namespace
        self.imports = Imports()
        self.history = History()
        self.definitions: dict[str, list[Version]] = {}
        self.versions: dict[str, list[Version]] = {}  # those, and each defquery
        self.queries: dict[str, Form] = {}
        self.macros: set[ir.Definition] = set()
        self.first_mentions: dict[str, int] = {}  # where each name is defined or declared
        self.positions: dict[Form, int] = {}
        self.declaring_calls: set[Form] = set()
        self.refused: set[Form] = set()
        self.expansions = 0
        self._position = 0
        self._protocols: set[str] = set()
        self._changers: dict[str, list[str]] = {}  # what makes definitions when called, and the names known so far
        for form in forms:
            self._add(form, 0)
        if self.expansions:  # the macros saw only part of the file
            self.history.forget()
            for versions in self.versions.values():
                for version in versions:
                    version.forget()

    def _add(self, form: Form, depth: int, outer: Locals | None = None) -> None:
        self._position += 1
        self.positions[form] = self._position
        head = form.head
        if head in toplevel.IMPORT_HEADS:
            self.imports.add(complete(form))
        elif head == "declare":
            self._declare(complete(form))
        elif head and head in toplevel.DEFINITION_HEADS and (not outer or head in _HEADS_IN_LET):
            if depth or toplevel.may_define(form, self._changers):
                self._note_inner_definitions(form)
            self._define(form if len(form.items) > 1 and head != "defprotocol" else complete(form), head, outer)
        elif head != "comment" and depth < MAX_NESTING:
            is_changer = head in toplevel.CHANGING_HEADS or (head and self.macros and self._view().macro(form))
            if depth or is_changer or toplevel.may_define(form, self._changers):
                self._add_other(form, depth, outer)

    def _add_other(self, given: Form, depth: int, outer: Locals | None) -> None:
        """A form that is no definition may still make some. Those that ppc cannot follow fail when they are needed."""
        form = complete(given)
        try:
            if form.head and (meant := self._view().expand_macro(form)):
                parts = list(top_level([meant]))
            elif form.head == "let" and len(form.items) > 2 and self._changed_in(form):
                parts, outer = list(form.items[2:]), self._share(form, outer)
            elif protocols := self._extended_by(form):
                for name in protocols:
                    self._extend(name, form, outer)
                self.declaring_calls.add(given)
                return
            elif form.head in toplevel.WRAPPERS:
                parts = list(form.items[1:])
            else:
                self._refuse(form, self._changed_in(form))
                return
        except Error:  # the query may not need it
            self._refuse(form, self._changed_in(form))
            return
        for part in parts:
            if not toplevel.is_nameless(part):
                self._add(part, depth + 1, outer)
        deciding = parts[-1:] if form.head == "let" else parts  # a let that ends otherwise has a value to give
        if any(is_declaration(part) or part in self.declaring_calls for part in deciding):
            self.declaring_calls.add(given)

    def _extended_by(self, form: Form) -> dict[str, list[extensions.Extension]]:
        """By protocol. One from a library that ppc lacks cannot matter, and `extend` may be the file's own function."""
        found: dict[str, list[extensions.Extension]] = {}
        for each in extensions.extensions_in(form):
            name = self.imports.local(each.protocol.symbol or "")
            if name in self._protocols or unqualified(name) in _ANGLICAN_PROTOCOLS:
                found.setdefault(name, []).append(each)
        return found

    def _extend(self, name: str, form: Form, outer: Locals | None) -> None:
        view, added = self._view(), self._extended_by(form)[name]

        def write(_: Version) -> ir.Node:
            if name not in self._protocols:
                raise Error(f"ppc cannot extend {name}; use defdist or defproc", form.span)
            value = extensions.extended(form, added, self.definitions.__contains__)
            return _expanded(value, form.span, view, outer)

        earlier = self.versions.get(name, [])[-1:]
        version = self._register(name, form, write)
        if earlier:  # the protocol stays in its own namespace, where its methods look for it
            version.space = earlier[0].space

    def _view(self) -> "View":
        return View(self, self._position, self.imports.space)

    def _share(self, let: Form, outer: Locals | None) -> Locals:
        """Make one definition of a let's values, so that the definitions inside it see the same draws."""
        bound = [name for pair in binding_pairs(let.items[1]) for name, _ in destructure(*pair)]
        names = [*(outer[0] if outer else ()), *(name for name in bound if " " not in name.value.name)]
        holder = Form("atom", let.span, Symbol(f"shared {self._position}"))
        self._define(build(("def", holder, ("let", let.items[1], names)), let.span), "def", outer)
        return names, holder

    def _changed_in(self, form: Form, depth: int = 0) -> list[str]:
        """The names that running a form may define."""
        names = []
        local = {name.symbol for part in form.walk() if part.kind == "vector" for name in part.items}
        bound = toplevel.bound_in(form)
        for part in code_in(form):
            names += [*toplevel.changed_by(part), *self._extended_by(part), *self._changers.get(part.symbol or "", ())]
            mutated = toplevel.mutated_by(part)
            if mutated in self.definitions and mutated not in bound and part.head not in self.definitions:
                names.append(mutated)
            if part.head in self._changers and part.head not in local and depth < _MAX_NESTED_MACROS:
                try:
                    names += self._changed_in(self._view().expand_macro(part) or part, depth + 1)
                except Error:
                    given = [item.symbol for item in part.items[1:] if item.symbol]
                    names += [*given[:1], *(name for name in given if name in self.versions)]
        return list(dict.fromkeys(names))

    def _writes_definitions(self, macro: Version) -> bool:
        seen, waiting = {macro}, [macro]
        while waiting:
            for part in list(complete(waiting.pop().form).walk())[2:]:
                if unqualified(part.symbol or str(part.value)) in (*toplevel.DEFINITION_HEADS, *extensions.HEADS):
                    return True
                helpers = set(self.definitions.get(part.symbol or "", ())) - seen
                seen |= helpers
                waiting += helpers
        return False

    def _note_inner_definitions(self, given: Form) -> None:
        with suppress(Error):
            form = complete(given)
            names = [name for part in form.items[2:] for name in self._changed_in(part)]
            if names and toplevel.is_function(form):
                self._changers[name_of(form)] = names
            else:
                self._refuse(form, names)
                self._position += 1

    def _refuse(self, form: Form, names: Iterable[str]) -> None:
        def fail(name: str, _: Version) -> ir.Node:
            raise Error(
                f"ppc cannot follow how this defines {name}; use a plain definition at the top level", form.span
            )

        for name in map(self.imports.local, names):
            self._register(name, form, partial(fail, name))
            if name in self.queries:
                self.refused.add(form)
                self.queries[name], self.positions[form] = form, self._position

    def _declare(self, form: Form) -> None:
        if any(item.keyword for item in form.items):
            self.imports.add_primitives(form.items[1:])
        else:
            for item in form.items[1:]:
                self.first_mentions.setdefault(item.symbol or "", self._position)

    def _define(self, form: Form, head: str, outer: Locals | None) -> None:
        name = self.imports.local(name_of(form))
        if head == "defquery" or (head == "def" and mentions(form, _MAKES_QUERY) and as_query(complete(form))):
            self.queries[name], self.positions[form] = form, self._position
            if outer:
                self._refuse(form, [name])
                return
        if head == "defprotocol":
            self._protocols.add(name)
        if head == "defonce" and name in self.definitions:
            return
        for each in toplevel.names_of(form, name):
            version = self._register(each, form, partial(Namespace._write, self, each, outer), head == "defquery")
            if head == "defmacro":
                self.macros.add(version)
                if self._writes_definitions(version):
                    self._changers.setdefault(each, [])

    def _register(self, name: str, form: Form, write: Write, is_query: bool = False) -> Version:
        """Each version has a name of its own, which seeds its draws and is printed with it."""
        versions, label = self.versions.setdefault(name, []), name
        if versions:
            label, self.history.last_change = f"{name}-v{len(versions) + 1}", self._position
        elif " " in name:
            label = f"shared-v{self._position}"
        versions.append(version := Version(label, form, self._position, self.imports.space, write, self.history))
        if not is_query:
            self.definitions.setdefault(name, []).append(version)
            self.first_mentions.setdefault(name, self._position)
        return version

    def _write(self, name: str, outer: Locals | None, version: Version) -> ir.Node:
        return self.expand_definition(version.form, name, View(self, version.position, version.space), outer)

    def expression(self, forms: Sequence[Form], span: Span) -> ir.Node:
        forms = [form for form in forms if form not in self.declaring_calls]
        return Expander(View(self, self.horizon, self.space or self.imports.space)).top_level(forms, span, ChainMap())

    def expand_definition(
        self, form: Form, name: str, view: "View | None" = None, outer: Locals | None = None
    ) -> ir.Node:
        form = complete(form)
        parts = list(form.items[2:])
        if form.head in toplevel.RECORD_HEADS:
            value = dict(records.declared_by(form, name_of(form)))[name](form)
        elif form.head == "defmulti":
            raise Error("ppc has no multimethods; use case or cond in a function", form.span)
        elif form.head == "defquery":
            value = ("query", *parts)
        elif form.head in toplevel.FUNCTION_HEADS:
            while parts and (parts[0].kind == "map" or isinstance(parts[0].value, str)):
                del parts[0]
            value = ("fn", *parts)
        elif not parts or len(parts) > 1 + isinstance(parts[0].value, str):
            raise Error(f"{form.head} takes a name and one value", form.span)
        else:
            value = parts[-1]
        node = _expanded(value, form.span, view or self._view(), outer)
        if isinstance(node, ir.Fn):
            node.name = name
        return node


def _expanded(value: object, span: Span, view: "View", outer: Locals | None) -> ir.Node:
    if outer:
        value = ("let", [list(outer[0]), outer[1]], value)
    return Expander(view).top_level([build(value, span)], span, ChainMap())


@dataclass
class View:
    """The global names as one top-level form sees them."""

    namespace: Namespace
    position: float
    space: str
    runs_later: bool = False  # all of it, as a query does

    def resolve(self, name: str, span: Span, in_function: bool) -> ir.Node | None:
        """As in Clojure, a standard name keeps its meaning in the forms before the one that redefines it."""
        namespace = self.namespace
        versions, runs_later = self._versions(name), in_function or self.runs_later
        own, is_defined, name = self._version(name, runs_later), self.defines(name), namespace.imports.local(name)
        if not (own and is_defined) and (standard := namespace.imports.standard(name, namespace.library)):
            found = namespace.library[standard]
            if standard == "eval" and namespace.definitions:
                return self._eval(span)
            return ir.Global(span, found) if isinstance(found, ir.Builtin | ir.Definition) else ir.Const(span, found)
        own = own or next(iter(versions), None)
        if own in namespace.macros:
            raise Error(f"{name} is a macro: it is not a value, and must be defined before it is used", span)
        if own is None:
            return None
        node = ir.Global(span, own)
        if in_function and len(versions) > 1:
            namespace.history.late[node] = versions
        return node

    def _eval(self, span: Span) -> ir.Node:
        """`eval`, with those of the file's definitions whose names the file quotes."""
        namespace = self.namespace
        forms = [
            complete(form)
            for form in namespace.forms
            if form.head not in toplevel.IMPORT_HEADS and mentions(form, _QUOTES)
        ]
        quoted = [part for form in forms for part in form.walk() if part.head in ("quote", "syntax-quote")]
        names = sorted({part.symbol or "" for form in quoted for part in form.walk()} - {"eval"})
        names = [name for name in names if name in namespace.definitions]
        known = [name for name in names if (own := self._version(name, True)) and own not in namespace.macros]
        table = ("hash-map", *[part for name in known for part in (("quote", Symbol(name)), Symbol(name))])
        view = View(namespace, max(self.position, namespace.horizon), self.space)
        return Expander(view).top_level([build(("partial", "ppc/eval-with", table), span)], span, ChainMap())

    def _versions(self, name: str) -> list[Version]:
        """In a file with several `ns` forms, those of the namespace that is meant."""
        imports = self.namespace.imports
        versions = self.namespace.versions.get(imports.local(name), [])
        if len(imports.own) == 1 or len(versions) == 1:
            return versions
        space = imports.in_full(name).rpartition("/")[0] or self.space
        return [version for version in versions if version.space == space] or versions

    def _version(self, name: str, runs_later: bool) -> Version | None:
        horizon = max(self.position + 1, self.namespace.horizon) if runs_later else self.position
        return latest(self._versions(name), horizon)

    def query(self, name: str, span: Span) -> ir.Node | None:
        """Only one that a standard name would hide."""
        is_hidden = name in self.namespace.library and name in self.namespace.queries and not self.defines(name)
        return ir.Global(span, self._version(name, False) or self._versions(name)[0]) if is_hidden else None

    def defines(self, name: str) -> bool:
        name = self.namespace.imports.local(name)
        return name in self.namespace.definitions and self.namespace.first_mentions[name] <= self.position

    def macro(self, form: Form) -> Version | None:
        found = self._version(form.items[0].value.name, False)
        return found if found in self.namespace.macros else None

    def expand_macro(self, form: Form) -> Form | None:
        namespace = self.namespace
        if not namespace.macros or not (macro := self.macro(form)):
            return None
        namespace.expansions += 1
        if namespace.expansions > _MAX_EXPANSIONS:
            raise Error(f"macros have been expanded {_MAX_EXPANSIONS:,} times, which is the limit", form.span)
        meant = namespace.history.as_of(macro, self.position)
        return usermacros.expanded(meant, form, namespace.library.run, namespace.expansions)

    def why_unknown(self, name: str, others: Iterable[str]) -> str:
        imports, known = self.namespace.imports, [*others, *self.namespace.definitions, *self.namespace.library]
        return imports.why_unknown(name) or f"unknown name {name}{imports.doubt()}{suggestion(name, known)}"
