"""Every standard name."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import MappingProxyType

from ppc.grammar import ir
from ppc.grammar.errors import Source, Span
from ppc.grammar.namespace import Library, Namespace
from ppc.grammar.reader import read
from ppc.grammar.values import Value
from ppc.runtime.distributions import FAMILIES
from ppc.runtime.library import arithmetic, associative, atoms, effects, matrices, sequences
from ppc.runtime.once import once
from ppc.runtime.values import Primitive

_MODULES = (arithmetic, associative, atoms, effects, matrices, sequences)


@once
def standard_library() -> Library:
    names: dict[str, Value] = {**arithmetic.CONSTANTS, **effects.CONSTANTS}
    names.update((each.name, each) for each in _primitives())
    return extended(names, Path(__file__).with_name("prelude.clj"))


def extended(library: Library, file: Path) -> Library:
    """The library with the definitions of a Lisp file, each read only when first used."""
    source = Source(file.name, file.read_text(encoding="utf-8"), is_library=True)
    names = dict(library)

    def expand(span: Span) -> ir.Node:
        return Namespace([], names).expand_definition(read(source, span.start, span.end)[0])

    for match in re.finditer(r"(?ms)^\(defn (\S+).*?(?=^\(|\Z)", source.text):
        span = Span(source, *match.span())
        names[match[1]] = ir.Definition(match[1], span, partial(expand, span))
    return MappingProxyType(names)


def _primitives() -> Iterator[Primitive]:
    for family in FAMILIES:
        yield Primitive(family.name, True, family)
    for module in _MODULES:
        yield from module.TABLE
        yield from (entry for entry in vars(module).values() if isinstance(entry, Primitive))
