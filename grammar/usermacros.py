"""A program's own macros: forms become data, the macro runs on that, and its result becomes a form again."""

from collections.abc import Callable

from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.forms import MAX_NESTING, TOO_DEEP, Form, Kind
from ppc.grammar.values import Keyed, Map, Seq, Symbol, Value

Run = Callable[[ir.Node, int], Value]  # gives the data that some code makes, from a seed


def expanded(macro: ir.Definition, call: Form, run: Run, seed: int) -> Form:
    """What comes from the arguments keeps its place in the source. The rest takes the call's."""
    originals: dict[int, tuple[Value, Form]] = {}

    def note(value: Value, form: Form) -> None:
        if isinstance(value, Seq | Keyed | Symbol):
            originals[id(value)] = (value, form)

    args = [ir.Const(arg.span, arg.quoted(note)) for arg in call.items[1:]]
    result = run(ir.Call(call.span, ir.Global(call.span, macro), args), seed)
    return as_form(result, call, originals)


def as_form(value: Value, place: Form, originals: dict[int, tuple[Value, Form]], depth: int = 0) -> Form:
    if id(value) in originals:
        return originals[id(value)][1]
    if depth > MAX_NESTING:
        raise Error(TOO_DEEP, place.span)
    kind: Kind
    if isinstance(value, Seq):
        kind, parts = "vector" if value.is_vector else "list", list(value)
    elif isinstance(value, Map):
        kind, parts = "map", [part for entry in value.entries() for part in entry]
    elif isinstance(value, Keyed):
        kind, parts = "set", value.keys()
    else:
        return Form("atom", place.span, value)
    return Form(kind, place.span, items=[as_form(part, place, originals, depth + 1) for part in parts])
