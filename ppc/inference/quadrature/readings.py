"""What each value of a program's outcome is at each point of a run."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from ppc.grammar.values import Value
from ppc.inference.quadrature.machine import Machine, Undrawn, entries
from ppc.runtime import shapes
from ppc.runtime.base_batch import alternatives
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.delayed.reporting import Marginal
from ppc.runtime.distributions.finite import as_finite
from ppc.runtime.ops import Kind, Varying, kind_of
from ppc.runtime.population import Array, Population
from ppc.runtime.results.mixtures import Distributions, distributions_of
from ppc.runtime.results.outcomes import Path, fields, label_of
from ppc.runtime.stages import Unsupported

_MAX_NUMBERS = 2**24  # in the readings of one run


@dataclass
class Reading:
    """Each array has an entry for every point. Its chances are those given the point."""

    share: Array  # the chance that it is a number
    mean: Array
    variance: Array
    plain: Array  # the chance that it is a float, which is then the mean
    labels: dict[str, Array] = field(default_factory=dict)
    integers: list[tuple[Array, Array]] = field(default_factory=list)  # values, and their chances
    distributions: list[Distributions] = field(default_factory=list)


def readings_of(machine: Machine, outcome: Value) -> dict[Path, Reading]:
    size = machine.layout.size
    found: dict[Path, Reading] = defaultdict(lambda: Reading(*np.zeros((4, size))))
    for path, place, value in fields(machine.place, outcome, alternatives) if outcome is not None else ():
        machine.place = place
        _read(found[path], machine, place, value)
        if 4 * size * len(found) > _MAX_NUMBERS:
            raise Unsupported("it has too many results")
    return dict(found)


def _read(reading: Reading, machine: Machine, place: Population, value: Value) -> None:
    ids = slice(None) if place.is_whole else place.ids

    def spread(data: Array | float) -> Array:
        whole = np.zeros(len(reading.share))
        whole[ids] = data
        return whole

    def count(label: str, chances: Array | float) -> None:
        reading.labels[label] = reading.labels.get(label, 0) + spread(chances)

    if isinstance(value, Undrawn) and (finite := as_finite(value.dist)):
        chances = [np.exp(entries(value.dist.log_density(each), place)) for each in finite.outcomes]
        if value.kind is Kind.BOOL:
            for each, chance in zip(finite.outcomes, chances, strict=True):
                count(label_of(each), chance)
            return
        pairs = list(zip(finite.outcomes, chances, strict=True))
        reading.integers += [(spread(each), spread(chance)) for each, chance in pairs]
        mean = sum(each * chance for each, chance in pairs)
        reading.mean[ids], reading.variance[ids] = mean, sum((each - mean) ** 2 * chance for each, chance in pairs)
    elif isinstance(value, Undrawn | Marginal):
        if isinstance(value, Undrawn):
            value = Marginal(value.dist, *((0, 1) if value.kind is Kind.INT else ()))
        distributions = distributions_of(value, [entries(part, place) for part in value.parts()], np.ones(place.size))
        reading.mean[ids], reading.variance[ids] = distributions.moments(is_rough=True)
        params, offset, scale = (
            list(map(spread, distributions.params)),
            spread(distributions.offset),
            spread(distributions.scale),
        )
        reading.distributions.append(
            replace(distributions, params=params, offset=offset, scale=scale, chances=spread(1))
        )
    elif isinstance(value, Varying) and value.kind is Kind.BOOL:
        count("true", entries(value, place))
        return count("false", ~entries(value, place))
    elif is_number(value):
        reading.mean[ids] = entries(value if isinstance(value, Varying) else floating(value), place)
        if kind_of(value) is Kind.INT:
            reading.integers.append((reading.mean, spread(1)))
        else:
            reading.plain[ids] = 1
            machine.spoil(np.isnan(reading.mean) & (reading.plain > 0))
    else:
        return count(label_of(shapes.map_leaves(value, lambda _: 0)), 1)
    reading.share[ids] = 1
