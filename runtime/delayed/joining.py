"""Brings several versions of the graph to one form, so that their distributions merge as plain numbers.

Variables made along the way give place to stand-ins that all versions share. That keeps the graph
from growing at each branch, and lets a loop's graph keep its shape.
"""

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Generic

from ppc.grammar.values import Value, vector
from ppc.runtime import shapes
from ppc.runtime.coercion import floating
from ppc.runtime.delayed.expressions import Affine
from ppc.runtime.delayed.graph import Conjugate, Gaussian, Variable, common_past
from ppc.runtime.delayed.machine import GRAPH, Delaying
from ppc.runtime.evaluator import Piece, Place
from ppc.runtime.linear import is_zero
from ppc.runtime.values import State

UNUSED = Gaussian(0.0, {}, 1.0, True)  # the distribution of a stand-in where nothing reads it

Pattern = dict[Variable, list[Variable]]  # the parents that each variable may have


def sums_in(value: Value) -> list[Affine]:
    return [part for part in shapes.contents(value) if isinstance(part, Affine)]


def stand_in(
    machine: Delaying[Place],
    value: Value,
    stand_ins: list[Variable],
    is_wanted: Callable[[Affine], bool],
    chosen: dict[object, Affine],
) -> Value:
    """The value with a stand-in for each sum that is wanted. The list grows, and `chosen` says what each is for."""

    def replace(number: Affine) -> Value:
        if not is_wanted(number):
            return number
        if not (distribution := machine.graph.resolved(number.as_distribution())).slopes and number.slopes:
            machine.check_sound(distribution)
            return floating(distribution.offset)
        key = number.variables[0] if number.is_bare else id(number)
        if key not in chosen:
            if len(chosen) == len(stand_ins):
                stand_ins.append(Variable(next((each.site for each in reversed(number.variables)), None), number.name))
            machine.admit(number)
            chosen[key] = Affine(machine, 0.0, {machine.graph.assign(stand_ins[len(chosen)], distribution): 1.0})
            sites = [each.site for each in (*number.slopes, stand_ins[len(chosen) - 1]) if each.site]
            machine.ledger.links.update(dict.fromkeys(pair for pair in pairwise(sites) if pair[0] is not pair[1]))
        return chosen[key]

    return shapes.map_leaves(value, replace, Affine)


def packed(variable: Variable, parents: Sequence[Variable]) -> Value:
    distribution = variable.distribution or UNUSED
    if isinstance(distribution, Conjugate):
        return vector(distribution)
    slopes = [distribution.slopes.get(parent, 0.0) for parent in parents]
    flags = distribution.is_proper, distribution.is_singular, distribution.is_doubtful
    return vector(
        [*flags, distribution.precision, *map(floating, (distribution.offset, distribution.variance, *slopes))]
    )


def unpacked(numbers: Value, parents: Sequence[Variable]) -> Gaussian | Conjugate:
    if numbers.size == len(Conjugate._fields):
        return Conjugate(*numbers)
    is_proper, is_singular, is_doubtful, precision, offset, variance, *slopes = numbers
    kept = {parent: slope for parent, slope in zip(parents, slopes, strict=True) if not is_zero(slope)}
    distribution = Gaussian(offset, kept, variance, is_proper is True, precision)
    return distribution._replace(may_lack_noise=is_singular is not False, is_doubtful=is_doubtful is not False)


def without_graph(state: State) -> State:
    return state.assoc(GRAPH, None) if state.get(GRAPH) else state


class Joining(Delaying[Place], Generic[Place]):
    def join(self, home: Place, pieces: Sequence[Piece[Place]], is_whole: bool) -> Value:
        versions = [piece.state.get(GRAPH) for piece in pieces]
        if len(set(versions)) < 2:
            return super().join(home, pieces, is_whole)
        self.splits += 1  # the pieces are still apart
        join = _Join(self, list(pieces))
        self.splits -= 1
        value, distributions = super().join(home, join.packed, is_whole)
        self.graph.check_out(join.past)
        for variable, distribution in join.leftovers.items():
            self.graph.assign(variable, distribution)
        for (variable, parents), numbers in zip(join.pattern.items(), distributions, strict=True):
            self.graph.assign(variable, unpacked(numbers, parents))
        return value


class _Join(Generic[Place]):
    def __init__(self, machine: Delaying[Place], pieces: list[Piece[Place]]) -> None:
        self.machine, self.pieces = machine, pieces
        self.past = common_past(piece.state.get(GRAPH) for piece in pieces)
        self.stand_ins: list[Variable] = []
        self.shared: dict[Variable, None] = {}  # the variables whose distributions are merged
        self.leftovers: dict[Variable, Gaussian | Conjugate] = {}  # those that only one piece has
        self.pattern: Pattern = {}
        self._differing: set[int] = set()  # older sums that share a stand-in with a new one
        self._in_each(self._find_differing)
        self._in_each(self._hide_new_variables)
        self._agree()
        self.packed = self._in_each(self._pack)

    def _in_each(self, change: Callable[[Value], Value]) -> list[Piece[Place]]:
        machine = self.machine
        for at, (machine.place, value, machine.state) in enumerate(self.pieces):
            value = change(value)
            self.pieces[at] = Piece(machine.place, value, machine.state)
        return [piece._replace(state=without_graph(piece.state)) for piece in self.pieces]

    def _find_differing(self, value: Value) -> Value:
        """A value that is new in one piece and old in another would become a choice, and a wider one at each join.

        What the state remembers is different: it lasts, so choosing among its variables keeps them apart.
        """
        new = set(self.machine.graph.since(self.past)[1]) & {each for part in sums_in(value) for each in part.slopes}
        if new and not self._differing and new - {each for part in sums_in(self.machine.state) for each in part.slopes}:
            found = [set(map(id, sums_in(piece.value))) for piece in self.pieces]
            self._differing = set.union(*found) - set.intersection(*found)
        return value

    def _hide_new_variables(self, value: Value) -> Value:
        machine, graph = self.machine, self.machine.graph
        changed, new = graph.since(self.past)
        hidden = {each for each in new if isinstance(each.distribution, Gaussian)}

        def is_new(number: Affine) -> bool:
            return not hidden.isdisjoint(number.slopes)

        if hidden or self._differing:
            made: dict[object, Affine] = {}
            value = stand_in(
                machine, value, self.stand_ins, lambda each: is_new(each) or id(each) in self._differing, made
            )
            if hidden:
                machine.state = stand_in(machine, without_graph(machine.state), self.stand_ins, is_new, made)
            order = graph.ancestry(
                each for each in (*self.stand_ins, *changed) if isinstance(each.distribution, Gaussian)
            )
            graph.move_behind(order, [each for each in order if each in hidden], is_any_order=True)
        self.shared.update(dict.fromkeys([*graph.since(self.past)[0], *self.stand_ins]))
        return value

    def _agree(self) -> None:
        """Give the shared distributions one order of parents and one precision each, in every piece."""
        graph = self.machine.graph
        parents: dict[Variable, dict[Variable, None]] = {}
        precisions: dict[Variable, set[Variable | None]] = {}

        def survey(value: Value) -> Value:
            for variable in graph.ancestry(each for each in self.shared if isinstance(each.distribution, Gaussian)):
                parents.setdefault(variable, {}).update(dict.fromkeys(variable.distribution.slopes))
                precisions.setdefault(variable, set()).add(variable.distribution.precision)
            for unused in (each for each in self.stand_ins if each.distribution is None):
                precisions.setdefault(unused, set()).add(UNUSED.precision)
            self.shared.update(dict.fromkeys(graph.since(self.past)[0]))
            return value

        def unscale(value: Value) -> Value:
            for variable in mixed:
                graph.assign(variable, graph.unscaled(variable.distribution or UNUSED))
            return value

        def arrange(value: Value) -> Value:
            for variable in order:
                graph.assign(variable, variable.distribution or UNUSED)
            graph.arrange(order)
            return value

        while True:  # each step may change more distributions in one piece, which the others must then match
            count = len(self.shared)
            parents.clear()
            precisions.clear()
            self._in_each(survey)
            if mixed := [variable for variable, found in precisions.items() if len(found) > 1]:
                self._in_each(unscale)
            elif _has_cycle(parents):
                # With the latest used first, the others are no ancestors of theirs, and stay out of later joins.
                order = sorted(parents, key=lambda variable: -variable.last_used)
                self._in_each(arrange)
            elif len(self.shared) == count:
                break
        self.pattern = {variable: list(parents.get(variable, ())) for variable in self.shared}

    def _pack(self, value: Value) -> Value:
        self.leftovers.update(
            (each, each.distribution) for each in self.machine.graph.since(self.past)[1] if each not in self.shared
        )
        return vector([value, vector(packed(variable, parents) for variable, parents in self.pattern.items())])


def _has_cycle(parents: dict[Variable, dict[Variable, None]]) -> bool:
    try:
        TopologicalSorter(parents).prepare()
    except CycleError:
        return True
    return False
