"""The delayed graph as part of a rolled loop's state: a fixed set of variables, with plain numbers as parameters."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from ppc.compiler.tracing.growth import may_explode
from ppc.compiler.tracing.terms import LoopCarried, Term
from ppc.grammar.values import Map, Seq, Value, vector
from ppc.runtime import shapes
from ppc.runtime.coercion import floating
from ppc.runtime.delayed.expressions import Affine, Delayed, Power
from ppc.runtime.delayed.graph import Conjugate, Gaussian, Variable
from ppc.runtime.delayed.joining import UNUSED, packed, stand_in, sums_in, unpacked, without_graph
from ppc.runtime.delayed.machine import Delaying
from ppc.runtime.ops import Kind
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import STORE, Choice

EXPLODES = "an undrawn value may grow exponentially, with no noise of its own"
_MAX_VARIABLES = 48


class CarriedGraph:
    """It has the older variables that the body touches, and the loop's undrawn values.

    Those stay sums over a basis of older variables, unless the body adds noise to one. Then each gets a stand-in.
    All this is found by tracing the body. When something is found, `has_grown` asks for the loop to be entered again.
    """

    def __init__(self, machine: Delaying[Any]) -> None:
        self.machine = machine
        self.has_grown = True
        self.draws_values = False  # before the loop, as it collects them
        self._promoted: list[tuple[int, ...]] = []  # the places of numbers that later iterations leave undrawn
        self._basis: dict[Variable, None] | None = {}  # None once there are stand-ins
        self._slopes: list[LoopCarried] = []  # of the sums, where they change from iteration to iteration
        self._stand_ins: list[Variable] = []
        self._may_skip_noise = False  # in some branch, an iteration changes a value and adds no noise
        self._older: dict[Variable, None] = {}
        self._drawn_first: list[Variable] = []
        self._chain: list[Variable] = []  # the Gaussian ones among the older, parents first

    def enter(self, values: Sequence[Value]) -> Value:
        """The state, the values and the distributions, as one value."""
        machine, graph = self.machine, self.machine.graph
        state = machine.settled(vector(values)) if self.draws_values else vector(values)
        for path in self._promoted:
            state = _changed_at(state, path, lambda number: Affine(machine, floating(number), {}))
        self._start = state
        for variable in self._drawn_first:
            machine.value_of(
                Affine(machine, 0.0, {variable: 1.0})
                if isinstance(variable.distribution, Gaussian)
                else Power(machine, variable)
            )
        if machine.has_delayed or self._promoted:
            self._extend_basis(state, set())
            if self._basis is None:
                graph.expose({each: None for part in sums_in(state) for each in part.slopes})
            state = self._stood_in(state, self._stand_ins)
            found = graph.ancestry(
                self._stand_ins + [each for each in self._older if isinstance(each.distribution, Gaussian)]
            )
            self._chain = [each for each in found if each not in self._stand_ins]
            self._older.update(dict.fromkeys(self._chain))
            if len(found) > _MAX_VARIABLES:
                raise Unsupported(f"a loop carries more than {_MAX_VARIABLES} undrawn variables")
        self.has_grown = False
        result = self._packed(state, self._stand_ins)
        self._entered = graph.version
        return result

    def begin_iteration(self, template: Value) -> Sequence[Value]:
        self.machine.state, values, distributions = template
        self._stored = self.machine.state.get(STORE)
        self._slopes = [
            each for part in sums_in(values) for each in part.slopes.values() if isinstance(each, LoopCarried)
        ]
        for (variable, parents), numbers in zip(self._pattern(self._stand_ins), distributions, strict=True):
            distribution = unpacked(numbers, parents)
            if isinstance(distribution, Gaussian) and isinstance(distribution.precision, Choice):
                raise Unsupported("a loop changes which precision a variable shares")
            if (
                isinstance(distribution, Gaussian)
                and self._may_skip_noise
                and distribution.is_singular
                and variable in self._chain
            ):
                distribution = distribution._replace(
                    is_doubtful=True
                )  # it might come from running such iterations backwards
            if (
                isinstance(distribution, Gaussian) and self._slopes
            ):  # a variance may underflow, under a slope that grows
                distribution = distribution._replace(is_proper=False)
            _name_carried_values(variable, distribution)
            self.machine.graph.assign(variable, distribution)
        return list(values)

    def end_iteration(self, values: Sequence[Value]) -> Value | None:
        """Like `enter`, for the next iteration. None if the graph has grown."""
        machine, graph = self.machine, self.machine.graph
        following: list[Variable] = []
        state = vector(values)
        if machine.has_delayed:
            newly_undrawn = [] if self.draws_values else list(_newly_undrawn(self._start, state, ()))
            self._promoted += newly_undrawn
            self.has_grown |= bool(newly_undrawn)
            # A sampler's own loop stores nothing, and must not draw again the variable that it is drawing.
            if (stored := machine.state.get(STORE)) is not self._stored:
                stored = machine.settled(stored)
                machine.state = machine.state.assoc(STORE, stored)
            new = set(graph.since(self._entered)[1])
            if any(
                isinstance(part, Delayed) and not new.isdisjoint(part.variables)
                for part in shapes.contents(machine.state)
            ):
                raise Unsupported("a loop remembers values that it has not drawn")
            state = shapes.map_leaves(
                state, lambda part: machine.value_of(part) if part.variable in new else part, Power
            )
            if self._extend_basis(state, new):
                self.has_grown = True
                return None
            state = self._stood_in(state, following)
            self._require_noise(following, new)
            reached = graph.ancestry(following + self._chain)
            if not self._may_skip_noise and any(
                _may_only_rescale(each.distribution) for each in reached if each in new
            ):
                self._may_skip_noise = self.has_grown = True
            changed, made = graph.since(self._entered)
            self._discover([*changed, *(each for each in reached if each not in made)], following)
        if self.has_grown:
            return None
        if renamed := dict(zip(following, self._stand_ins, strict=True)):
            state = shapes.map_leaves(
                state, lambda part: Affine(machine, 0.0, {renamed[part.variables[0]]: 1.0}), Affine
            )
        return self._packed(state, following)

    def require_steady(self) -> None:
        """Under slopes that explode, a sum that is observed becomes the difference of huge terms."""
        if may_explode(self._slopes, self.machine.rate_of):
            raise Unsupported(EXPLODES)

    def _extend_basis(self, state: Value, new: set[Variable]) -> bool:
        """Whether the state needs more variables in the basis, or stand-ins."""
        if self._basis is None:
            return False
        distributions = [self.machine.graph.resolved(part.as_distribution()) for part in sums_in(state)]
        needed = {
            variable: None
            for distribution in distributions
            for variable in distribution.slopes
            if variable not in self._basis
        }
        is_enough = new.isdisjoint(needed) and len(self._basis) + len(needed) <= _MAX_VARIABLES
        self._basis = self._basis | needed if is_enough else None
        return bool(needed)

    def _over_basis(self, number: Affine) -> Value:
        distribution = self.machine.graph.resolved(number.as_distribution())
        self.machine.check_sound(distribution)
        if number.slopes and not self._basis:  # all its variables have been drawn
            return floating(distribution.offset)
        slopes = {variable: floating(distribution.slopes.get(variable, 0.0)) for variable in self._basis or ()}
        return Affine(self.machine, floating(distribution.offset), slopes)

    def _require_noise(self, following: Sequence[Variable], new: set[Variable]) -> None:
        """Values that move with no fresh noise may draw together, until their joint distribution has no digits left."""
        parents = {mine: theirs.distribution.slopes for mine, theirs in zip(self._stand_ins, following, strict=False)}
        noisy = set(new)
        for _ in parents:
            noisy.update([mine for mine, slopes in parents.items() if not noisy.isdisjoint(slopes)])
        if any(list(slopes.values()) not in ([], [1]) for mine, slopes in parents.items() if mine not in noisy):
            raise Unsupported("it changes an undrawn value without adding noise")

    def _discover(self, touched: Sequence[Variable], following: Sequence[Variable]) -> None:
        for each in following[len(self._stand_ins) :]:
            self._stand_ins.append(Variable(each.site, each.name))
            self.has_grown = True
        for mine, theirs in zip(self._stand_ins, following, strict=True):
            mine.name, mine.site = mine.name or theirs.name, mine.site or theirs.site
        for variable in touched:
            is_drawn = variable.distribution.is_known
            if variable in self._stand_ins or variable in self._drawn_first:
                continue
            if is_drawn:
                self._drawn_first.append(variable)
            self.has_grown |= is_drawn or variable not in self._older
            self._older[variable] = None

    def _stood_in(self, state: Value, stand_ins: list[Variable]) -> Value:
        if self._basis is not None:
            return shapes.map_leaves(state, self._over_basis, Affine)
        state = stand_in(self.machine, state, stand_ins, lambda _: True, {})
        stand_ins += [Variable() for _ in self._stand_ins[len(stand_ins) :]]
        for unused in stand_ins:
            if unused.distribution is None:
                self.machine.graph.assign(unused, UNUSED)
        return state

    def _pattern(self, stand_ins: Sequence[Variable]) -> list[tuple[Variable, Sequence[Variable]]]:
        order = [*stand_ins, *self._chain]
        others = [each for each in self._older if isinstance(each.distribution, Conjugate)]
        return [*((each, order[:at]) for at, each in enumerate(order)), *((each, ()) for each in others)]

    def _packed(self, values: Value, stand_ins: Sequence[Variable]) -> Value:
        self.machine.graph.arrange([*stand_ins, *self._chain])
        distributions = vector(packed(variable, parents) for variable, parents in self._pattern(stand_ins))
        return vector([without_graph(self.machine.state), values, distributions])


def _may_only_rescale(distribution: Gaussian) -> bool:
    return distribution.is_singular and list(distribution.slopes.values()) != [1]


def _newly_undrawn(start: Value, following: Value, path: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if isinstance(following, Affine):
        is_plain = type(start) in (int, float, Fraction) or (isinstance(start, Term) and start.kind is not Kind.BOOL)
        if is_plain:
            yield path
    elif isinstance(start, Seq | Map) and shapes.shape(start) == shapes.shape(following) and sums_in(following):
        for at, (before, after) in enumerate(zip(shapes.parts(start), shapes.parts(following), strict=True)):
            yield from _newly_undrawn(before, after, (*path, at))


def _changed_at(value: Value, path: Sequence[int], change: Callable[[Value], Value]) -> Value:
    if not path:
        return change(value)
    parts = list(shapes.parts(value))
    parts[path[0]] = _changed_at(parts[path[0]], path[1:], change)
    return shapes.with_parts(value, parts)


def _name_carried_values(variable: Variable, distribution: Gaussian | Conjugate) -> None:
    if isinstance(distribution, Gaussian):
        slopes = {f"on-{parent.name or 'x'}": slope for parent, slope in distribution.slopes.items()}
        numbers = {"offset" if slopes else "mean": distribution.offset, "variance": distribution.variance, **slopes}
    else:
        numbers = {
            parameter.key: arg
            for parameter, arg in zip(distribution.dist.family.parameters, distribution.dist.args, strict=True)
        }
    for role, number in numbers.items():
        for carried in shapes.leaves(number):
            if isinstance(carried, LoopCarried):
                carried.name = f"{variable.name or 'x'}-{role}"
