"""A network and its evidence as an Anglican program."""

import math
import re
from collections.abc import Sequence
from itertools import product

from ppc.grammar.layout import Doc, Group, paired, render
from ppc.grammar.text import pr_str
from ppc.networks.evidence import Evidence
from ppc.networks.structure import ProbabilityTable, Structure
from ppc.runtime.population import Array

# What the program itself calls, and words that would mislead a reader, or that cannot be bound.
_RESERVED = """categorical discrete factor get get-in log symbol uniform-discrete sample observe predict param
    true false nil if do let fn fm def loop recur quote case cond when and or mem store retrieve query defquery"""
_PLAIN = re.compile(r"[^\W\d_][\w-]*")


def as_program(structure: Structure, evidence: Evidence, digits: int | None) -> str:
    return render(_Printer(structure, evidence, digits).query()) + "\n"


def _call(*parts: Doc) -> Group:
    return Group("(", parts, ")", "block", header=1) if len(parts) == 2 else Group("(", parts, ")", "call")


def _vector(items: Sequence[Doc]) -> Group:
    return Group("[", items, "]", "fill")


def _symbols(names: Sequence[str]) -> list[str]:
    taken, symbols = set(_RESERVED.split()), []
    for name in names:
        stem = re.sub(r"[^\w-]+", "-", name).strip("-")
        symbol = stem = stem if _PLAIN.fullmatch(stem) else f"v{stem}"
        copies = 1
        while symbol in taken:
            copies += 1
            symbol = f"{stem}-{copies}"
        taken.add(symbol)
        symbols.append(symbol)
    return symbols


class _Printer:
    """States are strings, unless they are 0, 1, 2 and so on. The query returns them as symbols, which print bare."""

    def __init__(self, structure: Structure, evidence: Evidence, digits: int | None) -> None:
        self.structure, self.evidence, self.digits = structure, evidence, digits
        self.symbols = _symbols(structure.names)
        self.is_numbered = [all(state == str(at) for at, state in enumerate(states)) for states in structure.states]
        self.states = [
            states if is_numbered else list(map(pr_str, states))
            for states, is_numbered in zip(structure.states, self.is_numbered, strict=True)
        ]

    def query(self) -> Doc:
        structure, weights = self.structure, list[Doc]()
        distributions: dict[int, Doc] = {}
        if structure.is_bayesian:
            distributions = {table.scope[-1]: self._distribution(table) for table in structure.parents_first()}
        else:
            distributions = {at: _call("uniform-discrete", "0", str(size)) for at, size in enumerate(structure.sizes)}
            weights += [self._factor(table) for table in structure.tables]
        bindings, log_constant = [], 0.0
        for variable, distribution in distributions.items():
            symbol, finding = self.symbols[variable], self.evidence.get(variable)
            if isinstance(finding, int):
                bindings.append(paired(symbol, self.states[variable][finding]))
                weights += [_call("observe", distribution, symbol)] if structure.is_bayesian else []
                continue
            bindings.append(paired(symbol, _call("sample", distribution)))
            log_constant += 0 if structure.is_bayesian else math.log(structure.sizes[variable])
            if finding is not None:
                weights.append(_call("factor", _call("log", _call("get", self._row(variable, finding), symbol))))
        values = [
            paired(f":{name}" if _PLAIN.fullmatch(name) else pr_str(name), each if plain else _call("symbol", each))
            for name, each, plain in zip(structure.names, self.symbols, self.is_numbered, strict=True)
        ]
        head: list[Doc] = ["let", Group("[", bindings, "]", "column", must_break=len(bindings) > 1)]
        body = Group("(", [*head, *weights, Group("{", values, "}", "column")], ")", "block", 2, True)
        # Uniform draws divide the weight by the number of assignments, and the constant restores it.
        mark = f"^{{:log-evidence {self._number(log_constant)}}} " if log_constant else ""
        return Group("(", ["defquery", mark + _symbols([structure.name or "network"])[0], body], ")", "block", 2, True)

    def _number(self, number: float) -> str:
        return pr_str(float(f"{number:.{self.digits}g}") if self.digits else float(number))

    def _row(self, variable: int, values: Array) -> Doc:
        numbers = list(map(self._number, values.tolist()))
        if self.is_numbered[variable]:
            return _vector(numbers)
        return Group("{", list(map(paired, self.states[variable], numbers)), "}", "fill")

    def _distribution(self, table: ProbabilityTable) -> Doc:
        *parents, child = table.scope
        rows = [self._row(child, row) for row in table.values.reshape(-1, table.values.shape[-1])]
        chosen = rows[0]
        if parents:
            labels = [*product(*(self.states[parent] for parent in parents)), [self.symbols[at] for at in parents]]
            *keys, key = (_vector(label) if len(label) > 1 else label[0] for label in labels)
            chosen = _call("get", Group("{", list(map(paired, keys, rows)), "}", "column", must_break=True), key)
        return _call("discrete" if self.is_numbered[child] else "categorical", chosen)

    def _factor(self, table: ProbabilityTable) -> Doc:
        def nested(values: Array) -> Doc:
            if values.ndim < 2:
                return _vector(list(map(self._number, values.tolist()))) if values.ndim else self._number(float(values))
            return Group("[", list(map(nested, values)), "]", "column")

        path = _vector([self.symbols[variable] for variable in table.scope])
        weight = _call("get-in", nested(table.values), path) if table.scope else nested(table.values)
        return _call("factor", _call("log", weight))
