"""What is known about a network's variables, and the factor graph that is left."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike

import numpy as np

from ppc.compiler.factor_graphs.factors import FactorGraph, Factors
from ppc.grammar.errors import Error, Span, listed
from ppc.grammar.text import pr_str
from ppc.grammar.values import Map, Seq, Value
from ppc.inputs.conversion import from_python
from ppc.inputs.data import Binder, Data, read_source
from ppc.networks.structure import Structure, unknown_state
from ppc.networks.uai import read_evidence
from ppc.runtime.population import Array, Indices

Observations = Mapping[str, object] | Sequence[str] | str  # by variable, or as VAR=STATE
Finding = int | Array  # a state, or a likelihood for each state
Evidence = Mapping[int, Finding]


def gathered(
    structure: Structure,
    data: Sequence[Data],
    observe: Observations,
    file: str | PathLike[str] | None,
    earlier: Evidence | None = None,
) -> tuple[Evidence, list[str]]:
    """The evidence, and notes on keys of the data that name no variable. The data replace any `earlier` findings."""
    evidence: dict[int, Finding] = {}

    def add(variable: int, value: Value, span: Span | None = None) -> None:
        if variable in evidence:
            raise Error(f"{structure.names[variable]} is observed twice", span)
        if value is not None:
            is_soft = isinstance(value, Map | Seq)
            evidence[variable] = (
                _likelihoods(structure, variable, value) if is_soft else state_of(structure, variable, value)
            )

    binder = Binder(structure.names, takes_states=True)
    for each in data:
        binder.add(each)
    for name, value in binder.values.items():
        add(structure.variable(name), value)
    for name, value in _pairs(observe):
        add(structure.variable(name), from_python(value))
    for variable, state, span in () if file is None else read_evidence(read_source(file), structure):
        add(variable, structure.states[variable][state], span)
    kept = {each: found for each, found in (earlier or {}).items() if structure.names[each] not in binder.values}
    return dict(sorted((kept | evidence).items())), binder.notes


def _pairs(observe: Observations) -> list[tuple[str, object]]:
    if isinstance(observe, Mapping):
        return list(observe.items())
    pairs: list[tuple[str, object]] = []
    for text in [observe] if isinstance(observe, str) else observe:
        name, _, state = text.partition("=")
        if not (name.strip() and state.strip()):
            raise Error(f"an observation is written VAR=STATE, but this is {text}")
        pairs.append((name.strip(), state.strip()))
    return pairs


def state_of(structure: Structure, variable: int, value: Value) -> int:
    """Text must be the state's very name. A number or a truth value is any state that spells it."""
    states = structure.states[variable]
    text = value if isinstance(value, str) else pr_str(value).removeprefix(":")
    spellings = [text]
    if isinstance(value, bool):
        spellings += [text.upper(), text.title()]
    elif isinstance(value, float) and value.is_integer():
        spellings += [str(int(value))]
    for spelling in spellings:
        if spelling in states:
            return states.index(spelling)
    raise unknown_state(structure.names[variable], text, states)


def _likelihoods(structure: Structure, variable: int, value: Map | Seq) -> Array:
    name, states = structure.names[variable], structure.states[variable]
    if isinstance(value, Map):
        given = [(state_of(structure, variable, key), item) for key, item in value.entries()]
    else:
        given = list(enumerate(value))
    if sorted(state for state, _ in given) != list(range(len(states))):
        raise Error(f"soft evidence for {name} needs one likelihood for each of its states: {listed(states)}")
    likelihoods = np.zeros(len(states))
    for state, item in given:
        if type(item) not in (int, float, Fraction) or not 0 <= item < 1e308:
            raise Error(f"the likelihood of {name}={states[state]} must be a number from 0 up, but is {pr_str(item)}")
        likelihoods[state] = item
    return likelihoods


@dataclass(frozen=True)
class Sliced:
    """A network under evidence. The graph's variables are `free`, and `log_constant` is what it leaves out."""

    graph: FactorGraph
    free: Indices
    log_constant: float


def sliced(structure: Structure, evidence: Evidence, wanted: Collection[int] | None = None) -> Sliced:
    """If only some variables are `wanted`, those that cannot bear on them or on the evidence are left out."""
    kept = ancestors(structure, {*wanted, *evidence}) if wanted is not None and structure.is_bayesian else None
    hard = {variable: state for variable, state in evidence.items() if isinstance(state, int)}
    free = [each for each in range(len(structure.names)) if each not in hard and (kept is None or each in kept)]
    numbers = {variable: number for number, variable in enumerate(free)}
    tables = [(table.scope, table.values) for table in structure.tables if kept is None or table.scope[-1] in kept]
    tables += [((variable,), each) for variable, each in evidence.items() if not isinstance(each, int)]
    blocks = by_shape(
        (
            [numbers[variable] for variable in scope if variable not in hard],
            values[tuple(hard.get(variable, slice(None)) for variable in scope)],
        )
        for scope, values in tables
    )
    with np.errstate(divide="ignore"):
        factors = [Factors(scopes, np.log(values)) for scopes, values in blocks if scopes.size]
        log_constant = float(sum(np.log(values).sum() for scopes, values in blocks if not scopes.size))
    return Sliced(FactorGraph(structure.sizes[free], factors), np.array(free, np.intp), log_constant)


def by_shape(tables: Iterable[tuple[Sequence[int], Array]]) -> list[tuple[Indices, Array]]:
    """Scopes and tables, stacked in a block for each shape."""
    blocks: dict[tuple[int, ...], list[tuple[Sequence[int], Array]]] = {}
    for scope, values in tables:
        blocks.setdefault(values.shape, []).append((scope, values))
    return [
        (np.array([scope for scope, _ in block], np.intp), np.array([values for _, values in block]))
        for block in blocks.values()
    ]


def ancestors(structure: Structure, variables: set[int]) -> set[int]:
    parents, waiting = {table.scope[-1]: table.scope[:-1] for table in structure.tables}, list(variables)
    while waiting:
        new = [parent for parent in parents[waiting.pop()] if parent not in variables]
        variables.update(new)
        waiting += new
    return variables


def described(structure: Structure, evidence: Evidence) -> list[str]:
    return [
        f"{structure.names[variable]}={structure.states[variable][finding]}"
        if isinstance(finding, int)
        else f"the soft evidence on {structure.names[variable]}"
        for variable, finding in evidence.items()
    ]
