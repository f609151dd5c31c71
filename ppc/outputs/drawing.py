"""Draws the graphical model before and after optimisation, through Graphviz."""

import subprocess
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from pathlib import Path

from ppc.compiler.dependencies import Vertex, graphical_model
from ppc.grammar import ir
from ppc.grammar.errors import Error, Span
from ppc.inference.circuits.pictures import label
from ppc.outputs.explanation import Explanation, quoted, random_sites
from ppc.runtime.evaluator import Context

FORMATS = (".dot", ".gv", ".svg", ".png")
_GREY = "#a0a0a0"


def before_and_after(explanation: Explanation, context: Context) -> str:
    source = explanation.source
    after = explanation.after
    names = {span: name for span, name in random_sites(source.body).items() if not name.startswith("(")}
    lines = [
        "digraph model {",
        "graph [rankdir=LR, fontname=Helvetica]",
        "node [fontname=Helvetica, fontsize=11, style=filled]",
    ]
    for title, query in (("after", after), ("before", source)):
        lines += _panel(
            title,
            graphical_model(query.body, context),
            names,
            explanation.is_solved if title == "before" else explanation.is_delayed,
        )
    return "\n".join([*lines, "}", ""])


def rendered(picture: str, file: Path) -> bytes:
    """DOT text, in the format that the file's name ends with."""
    text = picture.encode()
    if file.suffix.lower() in (".dot", ".gv"):
        return text
    try:
        return subprocess.run(
            ["dot", f"-T{file.suffix[1:].lower()}"], input=text, capture_output=True, check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError):
        raise Error(f"drawing {file.name} needs Graphviz's dot program; install it, or ask for a .dot file") from None


def _panel(
    title: str, vertices: Mapping[ir.Node, Vertex], names: Mapping[Span, str], is_solved: Callable[[Span, Span], bool]
) -> Iterator[str]:
    ids = {site: f"{title}{number}" for number, site in enumerate(vertices)}
    yield f"subgraph cluster_{title} {{ label={title}; labeljust=l; color=white"
    if not vertices:
        yield f'{title} [label="nothing is left", shape=plain, fillcolor=white]'
    plates = groupby(vertices.items(), key=lambda entry: entry[1].repeats and (entry[1].plate or entry[0]))
    for number, (plate, members) in enumerate(plates):
        if plate:
            caption = f"repeated, line {plate.span.line}"
            yield f"subgraph cluster_{title}{number} {{ label={label(caption)}"
            yield "graph [labelloc=b, fontsize=9, color=black, style=rounded]"
        for site, vertex in members:
            caption = f"{names.get(site.span) or f'line {site.span.line}'}\n{vertex.family}"
            fill = "#c8c8c8" if vertex.is_observed else "white"
            yield f'{ids[site]} [label={label(caption)}, tooltip={label(quoted(site.span))}, fillcolor="{fill}"]'
        if plate:
            yield "}"
    for site, vertex in vertices.items():
        for parent, is_sure in vertex.parents.items():
            style = "solid" if is_solved(parent.span, site.span) else "dotted"
            if parent in ids:
                yield f'{ids[parent]} -> {ids[site]} [style={style}, color="{"black" if is_sure else _GREY}"]'
    yield "}"
