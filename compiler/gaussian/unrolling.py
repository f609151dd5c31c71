"""Makes the variables of all the iterations that a traced one stands for, with arrays that run over the iterations."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppc.compiler.gaussian.forms import Form
from ppc.compiler.gaussian.network import Network
from ppc.compiler.gaussian.rolling import Iteration, Unit, Variate
from ppc.compiler.tracing.carrying import Buffer, windows_in
from ppc.compiler.tracing.constant_evaluation import constant_value
from ppc.compiler.tracing.terms import Check, Pick, Read, Row, Store, Term, Weigh, as_kind, in_order
from ppc.grammar.values import Value, vector
from ppc.runtime import ops, shapes
from ppc.runtime.ops import Num
from ppc.runtime.population import Array, Indices
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Window

_NONE = -1  # in place of a variable, for a constant


class _Named(NamedTuple):
    """Numbers that are each one variable plus an offset."""

    offsets: Array
    variables: Indices

    def at(self, places: Array | slice) -> "_Named":
        return _Named(self.offsets[places], self.variables[places])


class _Affine(NamedTuple):
    """`slopes` go by the numbers of terms that are `_Named`."""

    offset: Array
    slopes: dict[int, Array]

    def times(self, factor: Num) -> "_Affine":
        return _Affine(self.offset * factor, {term: slope * factor for term, slope in self.slopes.items()})

    def plus(self, other: "_Affine") -> "_Affine":
        sums = {term: self.slopes.get(term, 0.0) + slope for term, slope in other.slopes.items()}
        return _Affine(self.offset + other.offset, self.slopes | sums)

    def where(self, holds: Array) -> "_Affine":
        return _Affine(np.where(holds, self.offset, 0), {k: np.where(holds, v, 0) for k, v in self.slopes.items()})


def record_iterations(iteration: Iteration, network: Network) -> tuple[float, Value]:
    """Gives their constant log weight, and the template after them.

    It raises `Unsupported`, and adds no iteration, unless they are all linear and none fails.
    """
    iterations = _Iterations(iteration, network)
    after = shapes.map_leaves(shapes.map_leaves(iteration.template, iterations.last), iterations.collected, Window)
    iterations.record()
    return iterations.log_weight, after


class _Iterations:
    def __init__(self, iteration: Iteration, network: Network) -> None:
        self._iteration, self._network = iteration, network
        self._known = {number: course[:-1] for number, course in iteration.constant_loop.known.items()}
        self._named = {
            variate.number: _constant(variate.op.offset, variate.op.name_in(network)) for variate in iteration.earlier
        }
        self._affine: dict[int, _Affine] = {}
        self._kept: dict[
            int, _Named
        ] = {}  # what each column holds in the end, and each carried value at the start of each iteration
        statements = iteration.loop.statements
        if not {Check, Weigh, Unit, Store}.issuperset(map(type, statements)):
            raise Unsupported
        if any(self._each(each.guard).any() for each in statements if type(each) is Check):
            raise Unsupported
        weights = [each for each in statements if type(each) is Weigh]
        self.log_weight = sum(float(self._each(each.log_weight)[self._each(each.guard)].sum()) for each in weights)
        self._units = [each for each in statements if type(each) is Unit]
        self._name_all([each for each in statements if type(each) is Store])
        self._means = [self._form_of(unit.mean) for unit in self._units]

    def _each(self, number: Num) -> Array:
        return np.broadcast_to(constant_value(number, self._known), self._iteration.iterations)

    def _name_all(self, stores: list[Store]) -> None:
        """What outlives its iteration must be a variable, so any other sum is made one, with no noise."""
        loop, carried_values = (
            self._iteration.loop,
            [carried for carried in self._iteration.loop.carried_values if carried.is_random],
        )

        def as_variable(number: Num, guard: Num) -> Num:
            if not _is_random(number) or isinstance(number, Variate):
                return number
            self._units.append(Unit(guard, variate := Variate(loop), number, 0.0))
            return variate

        nexts = [as_variable(carried.next, True) for carried in carried_values]
        stored = [
            each.value if each.value in carried_values else as_variable(each.value, each.guard) for each in stores
        ]
        self._is_made = (
            np.array([self._each(unit.guard) for unit in self._units], bool).reshape(-1, self._iteration.iterations).T
        )
        made = self._network.size - 1 + self._is_made.cumsum().reshape(self._is_made.shape)
        for unit, own in zip(self._units, np.where(self._is_made, made, _NONE).T, strict=True):
            if unit.variate is not None:
                self._named[unit.variate.number] = _Named(np.zeros(len(own)), own)
        for carried, following in zip(carried_values, nexts, strict=True):
            self._kept[carried.number] = course = _joined([self._first(carried.initial), self._course(following)])
            self._named[carried.number] = course.at(slice(-1))
        for column in {each.column.number: each.column for each in stores}.values():
            own = [(each, value) for each, value in zip(stores, stored, strict=True) if each.column is column]
            is_stored = np.array([self._each(each.guard) for each, _ in own], bool).T
            courses = zip(*[self._course(value) for _, value in own], strict=True)
            later = _Named(*(np.stack(each, 1)[is_stored] for each in courses))
            first = [self._first(each.value) for each in self._iteration.first_stores if each.column is column]
            self._kept[column.number] = _joined([*first, later])

    def _first(self, number: Num) -> _Named:
        """Of a number from before the loop."""
        if isinstance(number, Variate) and number.op is not None:
            return self._named[number.number]
        return _constant(float(constant_value(number, {})), _NONE)

    def _course(self, number: Num) -> _Named:
        is_named = isinstance(number, Term) and number.number in self._named
        named = self._named[number.number] if is_named else _Named(self._each(number), np.array(_NONE))
        return _Named(*(np.broadcast_to(each, self._iteration.iterations) for each in named))

    def _form_of(self, number: Num) -> _Affine:
        def is_done(term: Term) -> bool:
            return not term.is_random or type(term) is Row or term.number in self._affine

        if not _is_random(number):
            return _Affine(self._each(number), {})
        for term in in_order([number], is_done):
            self._affine[term.number] = self._applied(term)
        return self._affine[number.number]

    def _applied(self, term: Term) -> _Affine:
        op, args = term.op, term.args
        if isinstance(term, Read | Pick):
            items = self._kept[op.number] if type(term) is Read else _joined(list(map(self._first, args[0].args)))
            places = np.nan_to_num(self._each(args[type(term) is Pick])).clip(0, len(items.offsets) - 1)
            self._named[term.number] = items.at(places.astype(np.intp))
        if term.number in self._named:
            return _Affine(self._named[term.number].offsets, {term.number: np.ones(1)})
        if op is ops.add or op is ops.sub:
            return self._form_of(args[0]).plus(self._form_of(args[1]).times(1.0 if op is ops.add else -1.0))
        if op is ops.neg or op is ops.to_float:
            return self._form_of(args[0]).times(-1.0 if op is ops.neg else 1.0)
        if op is ops.mul or op is ops.div:
            varying, factor = args if op is ops.div or _is_random(args[0]) else args[::-1]
            return self._form_of(varying).times(self._each(factor) if op is ops.mul else 1 / self._each(factor))
        if op is ops.select:
            holds = self._each(args[0])
            return self._form_of(args[1]).where(holds).plus(self._form_of(args[2]).where(~holds))
        raise Unsupported

    def last(self, term: Term) -> Value:
        if isinstance(term, Variate):
            return term.op
        if term.is_random and term.number in self._kept:
            return _values(term, self._kept[term.number].at(slice(-1, None)))[0]
        return as_kind(term.kind, constant_value(term, dict(self._iteration.constant_loop.known)).flat[-1])

    def collected(self, window: Window) -> Value:
        if not isinstance(buffer := window.source, Buffer) or window.start != 0 or windows_in(buffer.template):
            raise Unsupported
        columns = {each.number: _values(each, self._kept[each.number]) for each in buffer.items.carried_values}

        def item(at: int) -> Value:
            return shapes.map_leaves(
                buffer.template, lambda leaf: columns[leaf.number][at] if leaf.number in columns else self.last(leaf)
            )

        items = columns[buffer.template.number] if buffer.items.owns(buffer.template) else map(item, range(window.size))
        return vector(items).view(0, window.size, window.is_vector)

    def record(self) -> None:
        """The tables have a row for each iteration, and a column for each unit or for each of their parents."""
        is_made, owners = self._is_made, [at for at, mean in enumerate(self._means) for _ in mean.slopes]

        def table(columns: Iterable[Array]) -> Array:
            return np.array([np.broadcast_to(each, len(is_made)) for each in columns]).reshape(-1, len(is_made)).T

        offsets, sds = table(mean.offset for mean in self._means), table(self._each(unit.sd) for unit in self._units)
        slopes = table(slope for mean in self._means for slope in mean.slopes.values())
        parents = table(self._named[term].variables for mean in self._means for term in mean.slopes).astype(np.int64)
        is_parent = is_made[:, owners] & (slopes != 0) & (parents != _NONE)
        is_observed = table(np.array(unit.variate is None) for unit in self._units).astype(bool)
        counts = is_parent @ (np.array(owners)[:, None] == np.arange(len(self._units))).astype(float)
        numbers = [offsets[is_made], sds[is_made], slopes[is_parent]]
        if not all(np.isfinite(each).all() for each in numbers) or not sds[is_made & is_observed].all():
            raise Unsupported
        self._network.add_parents(parents[is_parent], numbers[2])
        self._network.add_variables(numbers[0], numbers[1], counts[is_made].astype(np.int64), is_observed[is_made])


def _is_random(number: Num) -> bool:
    return isinstance(number, Term) and number.is_random


def _constant(offset: float, variable: int) -> _Named:
    return _Named(np.array([offset], float), np.array([variable]))


def _joined(parts: Iterable[_Named]) -> _Named:
    return _Named(*map(np.concatenate, zip(*parts, strict=True)))


def _values(term: Term, named: _Named) -> list[Value]:
    return [
        as_kind(term.kind, offset) if variable == _NONE else Form(offset, ((variable, 1.0),))
        for offset, variable in zip(named.offsets.tolist(), named.variables.tolist(), strict=True)
    ]
