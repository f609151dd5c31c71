"""Every standard name."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.forms import Form
from ppc.grammar.namespace import Library, Namespace
from ppc.grammar.reader import read
from ppc.grammar.usermacros import as_form
from ppc.grammar.values import Value
from ppc.runtime import shapes
from ppc.runtime.context import Context
from ppc.runtime.distributions import FAMILIES, RARE_DENSITIES
from ppc.runtime.host import once
from ppc.runtime.library import (
    arithmetic,
    associative,
    atoms,
    columns,
    densities,
    effects,
    gaussians,
    matrices,
    ode,
    posteriors,
    protocols,
    sequences,
    statistics,
    strings,
)
from ppc.runtime.library.declare import primitive
from ppc.runtime.ops import Undecided, Unknown
from ppc.runtime.values import Closure, Primitive, Window, describe, is_data

_MODULES = (
    arithmetic,
    associative,
    atoms,
    columns,
    densities,
    effects,
    gaussians,
    matrices,
    ode,
    posteriors,
    protocols,
    sequences,
    statistics,
    strings,
)
_LISP_FILES = ("prelude.clj", "distributions.clj", "textbook.clj", "ode.clj")
# The compiler looks for these.
_UNSEEN_BY_EVAL = ("observe", "factor", "store", "retrieve", "predict", "throw", "reduced")


@once
def standard_library() -> Library:
    names: dict[str, Value] = {**arithmetic.CONSTANTS, **effects.CONSTANTS, **protocols.CONSTANTS}
    names.update((each.name, each) for each in _primitives())
    files = [Path(__file__).with_name(name) for name in _LISP_FILES]
    return with_flat_width(extended(names, *files), None)


def with_flat_width(library: Library, width: float | None) -> Library:
    """The library in which proper priors of this width stand for flat ones."""
    return extended({**library, "ppc/flat-width": width}, Path(__file__).with_name("flat.clj"))


def extended(library: Mapping[str, Value], *files: Path) -> Library:
    """The library with the definitions of some Lisp files, each read only when first used."""
    names = Library(library, _run_macro)

    def expand(span: Span, name: str) -> ir.Node:
        return Namespace([], names).expand_definition(read(span.source, span.start, span.end)[0], name)

    for file in files:
        source = Source(file.name, file.read_text(encoding="utf-8"), is_library=True)
        for match in re.finditer(r"(?ms)^\(def(?:n|proc) (\S+).*?(?=^\(|\Z)", source.text):
            span = Span(source, *match.span())
            names[match[1]] = ir.Definition(match[1], span, partial(expand, span, match[1]))
    return names


def _run_macro(call: ir.Node, seed: int) -> Value:
    code = Context().evaluate_once(call, seed)
    if not is_data(code):
        raise Error(f"a macro must give code, but this gave {describe(code)}", call.span)
    return code


@primitive("ppc/compiled", effectful=True)
def _compiled(machine: effects.Machine, code: Value) -> Closure:
    """Data as a function of no arguments, for `eval`. It sees only standard names."""
    for part in shapes.contents(code):
        if isinstance(part, Undecided):
            raise Unknown(part)
        if isinstance(part, Window):
            part.refuse()
    span, names = machine.site.span, standard_library()
    library = Library({name: names[name] for name in names if name not in _UNSEEN_BY_EVAL}, names.run)
    body = Namespace([], library).expression([as_form(code, Form("atom", span), {})], span)
    return Closure(ir.Fn(span, [ir.Arity([], False, body)]), ())


def _primitives() -> Iterator[Primitive]:
    yield _compiled
    for family in FAMILIES:
        yield Primitive(family.name, True, family)
    for name, op in RARE_DENSITIES.items():
        yield Primitive(name, True, op.on_values)
    for module in _MODULES:
        yield from module.TABLE
        yield from (entry for entry in vars(module).values() if isinstance(entry, Primitive))
