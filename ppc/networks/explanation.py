"""Says how a network will be answered, and draws it."""

from itertools import combinations, islice

from ppc.grammar.errors import counted, listed
from ppc.inference.circuits import pictures
from ppc.inference.circuits.circuit import Circuit, TooWide
from ppc.networks.evidence import Evidence, described, sliced
from ppc.networks.structure import Structure

_MAX_DRAWN, _MAX_EDGES = 500, 1500


def explained(structure: Structure, evidence: Evidence, picture: str | None) -> tuple[str, str]:
    """The explanation, and the DOT text of the picture that is named."""
    left = sliced(structure, evidence)
    names = [structure.names[variable] for variable in left.free]
    kind = "a Bayesian network" if structure.is_bayesian else "a Markov network"
    numbers = counted(sum(table.values.size for table in structure.tables), "number")
    lines = [
        f"{structure.name}: {kind} of {counted(len(structure.names), 'variable')}, "
        f"with {numbers} in {counted(len(structure.tables), 'table')}",
        f"evidence: {listed(described(structure, evidence)) or 'none'}",
    ]
    drawn = _model(structure, evidence) if picture == "model" else ""
    drawn = pictures.factor_graph(left.graph, names) if picture == "factors" else drawn
    try:
        circuit = Circuit(left.graph, [])
    except TooWide as fault:
        if picture == "circuit":
            raise
        lines += [fault.message, "so `ppc run` uses Gibbs sampling; --method bp is quicker, and approximate"]
    else:
        lines.append("exact, by a circuit of " + pictures.description(circuit.elimination, names).replace("\n", "\n  "))
        drawn = pictures.circuit(circuit, names) if picture == "circuit" else drawn
    return "\n".join([*lines, ""]), drawn


def _model(structure: Structure, evidence: Evidence) -> str:
    """Arrows lead from parents; in a Markov network, lines join variables that share a table. Evidence is grey."""
    shown = min(len(structure.names), _MAX_DRAWN)
    pairs = (
        pair
        for scope in (table.scope for table in structure.tables)
        for pair in (
            [(each, scope[-1]) for each in scope[:-1]] if structure.is_bayesian else combinations(sorted(scope), 2)
        )
    )
    edges = dict.fromkeys(pairs)
    drawn = list(islice((pair for pair in edges if max(pair) < shown), _MAX_EDGES))
    hidden = len(structure.names) - shown, len(edges) - len(drawn)
    note = f"not shown: {counted(hidden[0], 'variable')} and {counted(hidden[1], 'link')}" if any(hidden) else ""
    lines = [
        "digraph model {",
        f"graph [fontname=Helvetica, label={pictures.label(note)}]",
        "node [fontname=Helvetica, fontsize=11, style=filled]",
        *([] if structure.is_bayesian else ["graph [layout=neato, overlap=false]", "edge [dir=none]"]),
    ]
    for variable in range(shown):
        caption, finding, fill = structure.names[variable], evidence.get(variable), "white"
        if isinstance(finding, int):
            caption, fill = f"{caption}\n{structure.states[variable][finding]}", "#c8c8c8"
        elif finding is not None:
            caption, fill = f"{caption}\nsoft evidence", "#e8e8e8"
        lines.append(f'v{variable} [label={pictures.label(caption)}, fillcolor="{fill}"]')
    return "\n".join([*lines, *(f"v{start} -> v{end}" for start, end in drawn), "}", ""])
