"""What summing did, for explanations."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph, Factors
from ppc.compiler.summing.factoring import Factoring
from ppc.compiler.summing.tables import Variable, sites_of
from ppc.grammar import ir
from ppc.runtime.delayed.ledger import Ledger


@dataclass(frozen=True)
class Record:
    """The draws that were summed out, the rules that applied, and a name for each variable."""

    sites: frozenset[ir.Node]
    ledger: Ledger
    labels: Callable[[], list[str]]


def record_of(factoring: Factoring, labels: Callable[[], list[str]]) -> Record:
    return Record(sites_of(factoring.drawn.values()), factoring.machine.ledger, lambda: _distinct(labels()))


def _distinct(labels: list[str]) -> list[str]:
    """Those that are alike are numbered."""
    totals = Counter(labels)
    numbers = {label: count(1) for label, total in totals.items() if total > 1}
    return [f"{label} #{next(numbers[label])}" if label in numbers else label for label in labels]


def label_of(variable: Variable) -> str:
    line = min([site.span.line for site in variable.sites], default=0)
    name = variable.name or (f"from line {line}" if variable.definition else f"line {line}")
    return f"previous {name}" if variable.initial else name


def outline(factoring: Factoring) -> tuple[FactorGraph, Record]:
    """The scopes of the factors, with one iteration for each loop, and with no entries."""
    plates = factoring.plates.values()
    variables = [each for plate in plates for each in plate.variables]
    numbers = {each: at for at, each in enumerate(variables)}
    scopes = [factor.table.variables for plate in plates for factor in plate.factors]
    scopes += [(*each.definition.variables, each) for each in variables if each.definition]
    factors = [
        Factors(np.array([[numbers[each] for each in scope]]), np.zeros((1, *(each.size for each in scope))))
        for scope in dict.fromkeys(scopes)
        if scope
    ]
    graph = FactorGraph(np.array([each.size for each in variables], np.intp), factors)
    return graph, record_of(factoring, lambda: list(map(label_of, variables)))
