"""Says how a network will be answered, and draws it."""

import math
from collections.abc import Iterator

from ppc.compiler.circuits.circuit import Circuit, TooWide
from ppc.compiler.circuits.ordering import Elimination
from ppc.data import listed
from ppc.grammar.errors import counted
from ppc.networks.evidence import Evidence, described, sliced
from ppc.networks.structure import Structure
from ppc.report import aligned

_MAX_STEPS = 40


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
        "",
    ]
    try:
        circuit = Circuit(left.graph, [])
    except TooWide as fault:
        if picture == "circuit":
            raise
        lines += [fault.message, "so `ppc run` uses Gibbs sampling; --method bp is quicker, and approximate"]
    else:
        lines += _steps(circuit.elimination, names)
        lines += [f"exact, by a circuit of width {circuit.width} and size {circuit.size:,}"]
    return "\n".join([*lines, ""]), ""


def _steps(elimination: Elimination, names: list[str]) -> Iterator[str]:
    """In order; if there are many, only the largest."""
    steps, sizes = elimination.steps, elimination.sizes.tolist()
    entries = [math.prod(sizes[each] for each in (step.variable, *step.scope)) for step in steps]
    shown = sorted(sorted(range(len(steps)), key=lambda at: -entries[at])[:_MAX_STEPS])
    rows = [
        [names[steps[at].variable], listed([names[each] for each in steps[at].scope]) or "-", f"{entries[at]:,}"]
        for at in shown
    ]
    if rows:
        yield aligned([["summed out", "leaves a table over", "entries"], *rows], 2)
        yield from [f"and {counted(len(steps) - len(rows), 'step')} no larger"] if len(steps) > len(rows) else []
        yield ""
