"""Runs code once for each of a result's draws, and gives its outcomes in the same order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ppc.grammar import ir
from ppc.grammar.errors import Error, Source
from ppc.grammar.reader import read
from ppc.grammar.values import Value, vector
from ppc.runtime.base_batch import alternatives
from ppc.runtime.batch import Batch
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.delayed.reporting import with_predictions
from ppc.runtime.evaluator import Context
from ppc.runtime.islands import Layout
from ppc.runtime.ops import INT_LIMIT, Kind
from ppc.runtime.population import Array, Column, Indices, Population
from ppc.runtime.results.draws import Masked, pieced_together
from ppc.runtime.results.outcomes import Name, Path, fields, label_of, names
from ppc.runtime.values import chosen

_KINDS = {"f": Kind.FLOAT, "i": Kind.INT, "b": Kind.BOOL}


def replayed(
    body: ir.Node, var: ir.Var, context: Context, draws: Mapping[Name, Masked], size: int, seed: int
) -> dict[str, Masked]:
    """`var` has the value whose entries the `draws` are. The code must not weigh."""
    machine = Batch(context, Layout(size), np.random.default_rng([seed, size]))
    with np.errstate(all="ignore"):
        given = _tree(draws).value(machine)
        outcome = with_predictions(machine, machine.execute(body, {var: given}))
    pieces: dict[Path, list[tuple[Indices, Array]]] = {}
    for path, place, value in fields(machine.place, outcome, alternatives):
        if value is not None:
            pieces.setdefault(path, []).append((place.ids, _entries(value, place)))
    return {name: pieced_together(each, size) for name, each in zip(names(list(pieces)), pieces.values(), strict=True)}


def _entries(value: Value, place: Population) -> Array:
    if isinstance(value, Column):
        return value.over(place).astype(np.int64) if value.kind is Kind.INT else value.over(place)
    if is_number(value):
        value = value if type(value) is int and abs(value) < INT_LIMIT else floating(value)
        return _entries(value, place) if isinstance(value, Column) else np.broadcast_to(value, place.size)
    return np.broadcast_to(value if type(value) is bool else np.array(label_of(value), object), place.size)


@dataclass
class _Tree:
    """In each draw, it is a single value, or a sequence, or absent."""

    single: "Masked | None" = None
    items: dict[int, "_Tree"] = field(default_factory=dict)

    def lengths(self, size: int) -> Array:
        lengths = np.zeros(size, np.intp)
        for at, item in sorted(self.items.items()):
            lengths[item.is_single(size) | (item.lengths(size) > 0)] = at + 1
        return lengths

    def is_single(self, size: int) -> Array:
        return np.zeros(size, bool) if self.single is None else ~np.ma.getmaskarray(self.single)

    def value(self, machine: Batch) -> Value:
        """A value that is absent is never read, so it may be anything."""
        size = machine.place.size
        if not self.items:
            return None if self.single is None else _column(machine, self.single)
        items = [self.items.get(at, _Tree()).value(machine) for at in range(max(self.items) + 1)]
        single = _Tree(self.single).value(machine)
        lengths = np.where(self.is_single(size), -1, self.lengths(size))
        return _by_case(machine, lengths, lambda length: single if length < 0 else vector(items[:length]))


def _tree(draws: Mapping[Name, Masked]) -> _Tree:
    root = _Tree()
    for name, column in draws.items():
        tree = root
        for step in name.steps:
            if not isinstance(step, int):
                raise Error("an observation depends on a drawn map, so it cannot be checked; draw an index")
            tree = tree.items.setdefault(step, _Tree())
        tree.single = column
    return root


def _column(machine: Batch, draws: Masked) -> Value:
    present = draws.compressed()
    if not len(present):
        return None
    data = np.where(np.ma.getmaskarray(draws), present[:1], draws.data)
    if kind := _KINDS.get(data.dtype.kind):
        return machine.column(data if kind is Kind.BOOL else data.astype(float), kind)
    places: dict[Value, int] = {}
    cases = np.array([places.setdefault((type(each), each), len(places)) for each in data.tolist()])
    options = [_from_label(each) if kind is str else each for kind, each in places]
    return _by_case(machine, cases, options.__getitem__)


def _from_label(label: str) -> Value:
    try:
        (form,) = read(Source("a draw", label))
    except (Error, ValueError):
        raise Error(f"an observation depends on a draw that is {label}, so it cannot be checked") from None
    return form.quoted()


def _by_case(machine: Batch, cases: Array, value_of: Callable[[int], Value]) -> Value:
    found, tags = np.unique(cases, return_inverse=True)
    options = [value_of(case) for case in found.tolist()]
    return chosen(machine.column(tags.astype(float), Kind.INT), options) if len(options) > 1 else options[0]
