"""Joint draws of a posterior's values, from the particles that a summary kept."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ppc.grammar.errors import suggestion
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.outcomes import Name, Path
from ppc.runtime.results.tallies import Kept, Tallies

Masked: TypeAlias = "np.ma.MaskedArray[Any, Any]"  # quoted, as that module is slow to load
# So many equally weighted joint draws of each value that turns up in them, by name.
Source = Callable[[int, "np.random.Generator"], Mapping[str, Masked]]


class Draws(dict[str, Masked]):
    """An array for each value. Entries at one index are a joint draw, and are masked where absent or nil.

    An array holds floats, integers or booleans if it can, and otherwise objects: numbers, and labels as they print.
    """

    def __init__(
        self, columns: Mapping[str, Masked], weights: Array, ess: float = math.inf, order: Indices | None = None
    ) -> None:
        super().__init__(columns)
        self.weights = weights  # they sum to 1
        self.ess = ess  # of the sample that they were taken from: more draws than this add little
        self.order = order  # a sampler's: by independent group, then by walker, then in time
        self.for_checks: dict[Name, Masked] = {}  # of values that are not reported

    def __missing__(self, name: str) -> Masked:
        raise KeyError(f"no value is named {name}{suggestion(name, self)}")


def _batches(tallies: Tallies) -> tuple[Indices, Array]:
    """How many particles each batch kept, and the weight of one."""
    logs = np.array([each.log_weight for each in tallies.kept])
    return np.array([each.entries.shape[1] for each in tallies.kept]), np.exp(logs - logs.max())


def evenly_chosen(tallies: Tallies, most: int, jitter: float) -> Iterator[tuple[Kept, Indices, slice]]:
    """Takes `most` kept particles by their weights. For each batch: which of its own, and their places among all."""
    sizes, weights = _batches(tallies)
    running = np.concatenate([[0], (weights * sizes).cumsum()])
    running *= most / running[-1]
    edges = np.minimum(np.ceil(running - jitter), most).astype(np.intp).clip(0).tolist()
    edges[-1] = most
    for each, size, start, end, low, high in zip(
        tallies.kept, sizes, running, running[1:], edges, edges[1:], strict=False
    ):
        if high > low:
            own = ((np.arange(low, high) + (jitter - start)) * (size / (end - start or 1))).astype(np.intp)
            yield each, np.arange(size) if high - low == size else own.clip(0, size - 1), slice(low, high)


def kept_draws(
    tallies: Tallies, names: Mapping[Path, str], count: int, generator: "np.random.Generator", ess: float = math.inf
) -> Draws:
    """In random order. If more are asked for than were kept, they repeat. `ess` is the run's."""
    chosen = list(evenly_chosen(tallies, count, generator.random()))
    groups, walkers = np.zeros((2, count), np.intp)
    for each, own, places in chosen:
        groups[places] = each.groups[own]
        walkers[places] = 0 if each.walkers is None else each.walkers[own]
    order, found = generator.permutation(count), _columns(tallies, chosen, count)
    columns = {names[path]: column[order] for path, column in zip(tallies.paths, found, strict=True) if path in names}
    sizes, weights = _batches(tallies)
    ess = min(ess, float((sizes @ weights) ** 2 / (sizes @ weights**2)))
    return Draws(columns, np.full(count, 1 / count), ess, order.argsort()[np.lexsort((walkers, groups))])


def pieced_together(pieces: Sequence[tuple[Indices, Array]], count: int) -> Masked:
    """Each piece has the places of some draws, in order, and their entries. Any other draw is absent."""
    if len(pieces[0][0]) == count:
        return np.ma.asarray(pieces[0][1])
    kinds = {entries.dtype.kind for _, entries in pieces}
    kind = np.result_type(*[entries for _, entries in pieces]) if len(kinds) == 1 or kinds == {"i", "f"} else object
    column: Masked = np.ma.MaskedArray(np.zeros(count, kind), True)
    for places, entries in pieces:
        column[places] = entries
    return column


def _columns(tallies: Tallies, chosen: Iterable[tuple[Kept, Indices, slice]], count: int) -> Iterator[Masked]:
    shape = (len(tallies.paths), count)
    numbers = np.full(shape, math.nan)
    labels = np.full(shape if any(each.labels for each in tallies.kept) else (shape[0], 0), None, object)
    for each, own, places in chosen:
        numbers[each.rows, places] = each.entries.take(own, axis=1)
        if each.labels:
            table = np.full(each.entries.shape, None, object)
            for cells, found in each.labels:
                table[cells] = found
            labels[each.rows, places] = table.take(own, axis=1)
    return (column_of(numbers[row], labels[row], bool(tallies.has_floats[row])) for row in tallies.paths.values())


def column_of(numbers: Array, labels: Array, has_floats: bool) -> Masked:
    """Each entry is a number, or NaN with a label, or NaN with None if it is absent. `labels` may be empty."""
    is_number = numbers == numbers
    if not has_floats and not (np.abs(numbers) >= 2**63).any():
        numbers = np.where(is_number, numbers, 0).astype(np.int64)
    if is_number.all():
        return np.ma.MaskedArray(numbers, ~is_number)
    meanings = {"true": True, "false": False, "nil": None}
    others = [meanings.get(label, label) for label in labels.tolist()]
    kinds = set(map(type, others)) - {type(None)}
    if not kinds:
        return np.ma.MaskedArray(numbers, ~is_number)
    is_absent = ~is_number & np.array([each is None for each in others])
    if kinds == {bool} and not is_number.any():
        return np.ma.MaskedArray(np.array(others, bool), is_absent)
    return np.ma.MaskedArray(np.where(is_number, numbers.astype(object), np.array(others, object)), is_absent)


def as_floats(draws: Masked) -> Array:
    """NaN where the value is absent or is no number. Booleans are 0 and 1."""
    data = draws.data
    if data.dtype == object:
        data = np.array([math.nan if each is None or isinstance(each, str) else each for each in data.tolist()], float)
    return np.where(np.ma.getmaskarray(draws), math.nan, data.astype(float))
