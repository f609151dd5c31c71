"""Factor graphs and circuits for people: as DOT text for Graphviz, and in words."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph
from ppc.compiler.factor_graphs.ordering import Elimination
from ppc.compiler.factor_graphs.tables import all_scopes
from ppc.grammar.errors import counted
from ppc.inference.circuits.circuit import Circuit, amount

_MAX_NODES, _MAX_ARITHMETIC, _MAX_NAMES, _MAX_NAME_LENGTH, _LARGEST = 300, 60, 8, 40, 3


def label(text: str) -> str:
    """Any text, quoted so that Graphviz shows it as it is."""
    shown = "".join(char if char.isprintable() or char == "\n" else " " for char in text)
    return '"' + shown.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n") + '"'


def factor_graph(graph: FactorGraph, names: Sequence[str]) -> str:
    """Variables are ellipses, and factors are squares. A white square defines the variable that it points to."""
    factors = sum(len(block.scopes) for block in graph.factors)
    blocks = all_scopes(graph)
    lasts = np.concatenate([np.empty(0, np.intp), *(block.max(axis=1, initial=0) for block in blocks)])
    nodes = np.cumsum(1 + np.bincount(lasts, minlength=len(graph.sizes)))  # if so many variables are shown
    shown = min(len(graph.sizes), max(1, int(np.searchsorted(nodes, _MAX_NODES, side="right"))))
    rows = np.flatnonzero(lasts < max(shown, 1))[:_MAX_NODES].tolist()
    starts = np.cumsum([0, *map(len, blocks)])
    lines = [
        f"v{variable} [label={label(_name(names, variable))}, style=filled, fillcolor=white]"
        for variable in range(shown)
    ]
    for row in rows:
        block = int(np.searchsorted(starts, row, side="right")) - 1
        scope, fill = blocks[block][row - starts[block]].tolist(), "black" if row < factors else "white"
        lines.append(f'f{row} [label="", shape=square, width=0.12, style=filled, fillcolor={fill}]')
        if row >= factors:
            lines.append(f"f{row} -- v{scope.pop()} [dir=forward]")
        lines += [f"v{variable} -- f{row}" for variable in dict.fromkeys(scope)]
    hidden = len(graph.sizes) - shown, len(lasts) - len(rows)
    note = f"not shown: {counted(hidden[0], 'variable')} and {counted(hidden[1], 'factor')}" if any(hidden) else ""
    return _document("graph", "layout=neato, overlap=prism, outputorder=edgesfirst", note, lines)


def circuit(compiled: Circuit, names: Sequence[str]) -> str:
    """Every sum and product if they are few, and otherwise a box for each step."""
    elimination = compiled.elimination
    if elimination.size <= _MAX_ARITHMETIC and len(elimination.given.lengths) <= _MAX_ARITHMETIC:
        tables = sum(map(len, all_scopes(compiled.graph)))
        return _document("digraph", "rankdir=BT, nodesep=0.15", "", _arithmetic(elimination, tables, names))
    hidden = max(0, len(elimination.order) - _MAX_NODES)
    note = f"not shown: the first {counted(hidden, 'step')}" if hidden else ""
    return _document("digraph", "rankdir=BT", note, _steps(elimination, hidden, names))


def description(elimination: Elimination, names: Sequence[str]) -> str:
    """The width and size, and then a line for each of the largest steps."""
    if not elimination.is_complete:
        return f"width {elimination.width} or more, size {amount(elimination.size)} or more"
    steps = elimination.steps
    lines = [f"width {elimination.width}, size {amount(elimination.size)}, in {counted(len(steps), 'step')}"]
    sizes = elimination.sizes.tolist()
    entries = [math.prod([sizes[each] for each in scope], start=sizes[variable]) for variable, scope, _ in steps]
    for index in heapq.nlargest(_LARGEST, range(len(steps)), key=entries.__getitem__):
        variable, scope, _ = steps[index]
        given = f" for each {_listed(names, scope)}" if scope else ""
        lines.append(f"sum over {_name(names, variable)}{given}: size {amount(entries[index])}")
    return "\n".join(lines)


def _document(kind: str, options: str, note: str, lines: Iterable[str]) -> str:
    head = [f"{kind} model {{", f"graph [{options}, fontname=Helvetica, label={label(note)}]"]
    return "\n".join([*head, "node [fontname=Helvetica, fontsize=11]", *lines, "}", ""])


def _name(names: Sequence[str], variable: int) -> str:
    name = " ".join(names[variable].splitlines())
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 3] + "..."


def _listed(names: Sequence[str], scope: Sequence[int]) -> str:
    more = f" and {len(scope) - _MAX_NAMES} more" if len(scope) > _MAX_NAMES else ""
    return ", ".join(_name(names, variable) for variable in scope[:_MAX_NAMES]) + more


def _steps(elimination: Elimination, hidden: int, names: Sequence[str]) -> Iterator[str]:
    given, sizes = len(elimination.given.lengths), elimination.sizes.tolist()
    for index, (variable, scope, inputs) in islice(enumerate(elimination.steps), hidden, None):
        size = amount(math.prod(sizes[each] for each in (variable, *scope)))
        parts = [f"sum over {_name(names, variable)}", scope and f"for each {_listed(names, scope)}", f"size {size}"]
        caption = "\n".join(part for part in parts if isinstance(part, str))
        yield f"s{index} [label={label(caption)}, shape=box, style=rounded]"
        yield from (f"s{each - given} -> s{index}" for each in inputs if each - given >= hidden)


def _arithmetic(elimination: Elimination, tables: int, names: Sequence[str]) -> Iterator[str]:
    """A leaf is an entry of a table. Inputs from `tables` up to the messages are queries, which weigh nothing."""
    scopes, given = list(elimination.scopes.rows()), len(elimination.given.lengths)
    leaves: dict[str, str] = {}

    def node(number: int, states: dict[int, int]) -> str:
        name = "_".join(map(str, ["n", number, *(states[each] for each in scopes[number])]))
        if number < tables:
            settings = (f"{_name(names, each)} = {states[each]}" for each in dict.fromkeys(scopes[number]))
            leaves[name] = "\n".join([f"f{number}", *settings])
        return name

    def multiplied(name: str, inputs: Sequence[int], states: dict[int, int]) -> Iterator[str]:
        yield f'{name} [label="&times;", shape=circle, width=0.3, fixedsize=true]'
        yield from (f"{node(each, states)} -> {name}" for each in inputs if not tables <= each < given)

    for index, (variable, scope, inputs) in enumerate(elimination.steps):
        for row in product(*(range(elimination.sizes[each]) for each in scope)):
            states = dict(zip(scope, row, strict=True))
            total = node(given + index, states)
            yield f'{total} [label={label("+ " + _name(names, variable))}, style=filled, fillcolor="#e0e0e0"]'
            for state in range(elimination.sizes[variable]):
                yield from multiplied(f"{total}_is_{state}", inputs, states | {variable: state})
                yield f"{total}_is_{state} -> {total} [label={state}, fontsize=9, fontname=Helvetica]"
    if len(elimination.left) > 1:
        yield from multiplied("root", elimination.left, {})
    yield from (f"{name} [label={label(text)}, shape=box, fontsize=9]" for name, text in leaves.items())
