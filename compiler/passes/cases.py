"""Observations that a random test splits: into the arms of the test, and into the rows before and after a point."""

from dataclasses import replace
from typing import NamedTuple

from ppc.compiler.graph.integers import is_integer, linear
from ppc.compiler.graph.model import Guard, Observe, Plate, settled
from ppc.compiler.graph.simplify import ITEM, call, negated
from ppc.compiler.graph.terms import ZERO, If, Term, walk


def arms(observe: Observe) -> list[Observe]:
    """One for each outcome of the first test in its distribution, or none if there is no such test."""
    choice = next((term for term in walk(observe.dist) if isinstance(term, If) and not term.is_data), None)
    if choice is None or not choice.test.free <= observe.dist.free:
        return []
    guarded = [replace(observe, context=(*observe.context, Guard(x))) for x in (choice.test, negated(choice.test))]
    return [arm for arm in settled(guarded) if isinstance(arm, Observe)]


class Cut(NamedTuple):
    """The rows of a plate that come before a point, or from it on."""

    plate: Plate
    side: str  # "prefix" or "suffix"
    point: Term

    def statistics(self, kind: str, *arguments: Term) -> Term:
        """Its own, from a table of those for every point."""
        table = call(f"{self.side}-{kind}", *arguments).named(f"{self.side}es")
        return call("nth", table, call("min", call("max", ZERO, self.point), self.plate.size)).named(self.side)


def cut_of(observe: Observe) -> Cut | None:
    """If its one guard compares the row's index with a point, and each row can be read where the guard fails."""
    match observe.context:
        case (Plate(index, size) as plate, Guard(test)) if size.is_data:
            comparison = test.operands[0] if test.op == "not" else test
        case _:
            return None
    if comparison.op != "<" or len(comparison.operands) != 2 or not all(map(is_integer, comparison.operands)):
        return None
    gap = linear(comparison.operands[1]) - linear(comparison.operands[0])
    slope = gap.atoms.get(index)
    point = (gap.without(index) if slope == -1 else gap.without(index) * -1 + 1).term()
    places = [term.operands[1] for term in walk(*observe.operands) if term.op in ("nth", ITEM)]
    reads_other_rows = any(index in place.free and place != index for place in places)
    if slope not in (-1, 1) or index in point.free or reads_other_rows:
        return None
    return Cut(plate, "prefix" if (slope == -1) == (comparison is test) else "suffix", point)
