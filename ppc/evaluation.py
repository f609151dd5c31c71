"""Runs forms once, outside any query, for `ppc eval` and the REPL."""

from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.namespace import Namespace
from ppc.grammar.printer import print_value
from ppc.grammar.reader import read
from ppc.grammar.toplevel import is_declaration, top_level
from ppc.grammar.values import Value
from ppc.runtime.context import Context
from ppc.runtime.host import deep
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.values import locate


@deep
def evaluate(text: str, *, seed: int | None = None) -> str:
    """Run forms once, and give the last one's value as `pr-str` prints it."""
    source = Source("<eval>", text)
    forms = list(top_level(read(source)))
    expressions = [form for form in forms if not is_declaration(form)]
    node = Namespace(forms, standard_library()).expression(expressions, Span(source, 0, len(text)))
    ir.needed_definitions(node)  # this expands them, so their mistakes show before anything runs
    return printed(Context(len(text)).evaluate_once(node, seed), node)


def printed(value: Value, node: ir.Node) -> str:
    """If it cannot be printed, the error points at the `node` that made it."""
    try:
        return print_value(value, node.span)
    except Error as error:
        raise locate(error, node) from None
