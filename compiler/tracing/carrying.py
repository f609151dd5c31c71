"""Finds the shape that a loop's state keeps from iteration to iteration.

The body is traced on a template of the state. Whatever comes back different is widened: a number
becomes a carried value, a shrinking sequence a window, a growing vector a buffer, and another shape one more
option. When nothing needs widening, the template holds for every iteration.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ppc.compiler.tracing.bounds import bounds_of_entries
from ppc.compiler.tracing.joins import ByCondition
from ppc.compiler.tracing.labels import GrowingMap
from ppc.compiler.tracing.terms import Lookup, LoopCarried, Read, Scope, Store, Term, as_kind
from ppc.grammar.values import Map, Seq, Value, seq, vector
from ppc.runtime import ops, shapes
from ppc.runtime.delayed.expressions import Delayed
from ppc.runtime.library.sequences import Appended
from ppc.runtime.ops import INT_LIMIT, Kind, Num
from ppc.runtime.population import Array
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Choice, Window

_ZEROS = {Kind.BOOL: False, Kind.INT: 0, Kind.FLOAT: 0.0}


class HandsOn(Unsupported):
    """A loop's state holds what a rolled loop inside it has made."""


@dataclass(eq=False)
class Buffer:
    """The items that a loop appends to a vector. Each carried value of `items` is a column in memory."""

    initial: Seq
    items: "Carrier"
    template: Value
    size: LoopCarried
    constants: dict[int, Array] = field(default_factory=dict)  # the columns that the data decide
    is_shared: bool = False  # by all loops whose items are its one constant, so that it outlives an iteration

    def at(self, index: Num) -> Value:
        def read(leaf: Term) -> Num:
            if not self.items.owns(leaf):
                return leaf
            if (known := self.constants.get(leaf.number)) is not None:
                if not isinstance(index, Term):
                    return as_kind(leaf.kind, known.item(min(max(index, 0), len(known) - 1)))
                return Lookup.of(leaf.kind, known, [index], bounds_of_entries(known))
            item = Read.of(leaf.kind, leaf, [index, self.size], leaf.bounds)
            item.is_random |= leaf.is_random
            return item

        stage = self.size.scope.stage
        count, value = stage.count, shapes.map_leaves(self.template, read)
        if not isinstance(index, Term):
            stage.excuse(count)
        return value

    def write(self, guard: Num, index: Num, value: Value) -> list[Store]:
        self.items.restart()
        for (
            carried
        ) in self.items.carried_values:  # a column has no earlier value for the lanes where its option does not hold
            carried.next = carried.initial
        self.template = self.items.widen(self.template, value, True)
        return [
            Store(guard, carried, index, carried.next)
            for carried in self.items.carried_values
            if carried.next is not carried
        ]


@dataclass(eq=False)
class Carrier:
    loop: Scope
    carried_values: list[LoopCarried] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    has_widened: bool = False

    def __post_init__(self) -> None:
        self._numbers: set[int] = set()
        self._traces = 0

    def restart(self) -> None:
        self.has_widened, self.stores, self._traces = False, [], self._traces + 1
        for carried in self.carried_values:
            carried.next = carried

    def owns(self, value: Value) -> bool:
        return isinstance(value, LoopCarried) and value.number in self._numbers

    def widen(self, old: Value, new: Value, guard: Num) -> Value:
        """A template that covers `old` and `new`. Its leaves get their next values from `new`, where `guard` holds."""
        if old is new:
            return old
        if self._traces == 1 and type(old) is type(new) is Map and new.size > old.size:
            self.has_widened = True  # the next trace has counters, and so shows whether the new key is always the same
            return old
        if isinstance(new, GrowingMap) and new.base is old:
            old, self.has_widened = GrowingMap(old, vector(())), True
        tag: Num = old.tag if isinstance(old, Choice) else 0
        options = list(old.options) if isinstance(old, Choice) else [old]
        given = list(options)
        for condition, value in ByCondition().flatten([guard], [new]):
            position = next((at for at, option in enumerate(given) if self._fits(option, value)), len(given))
            if position == len(given):
                given.append(self._detached(value))
                options.append(given[-1])
            elif options[position] is given[position] or not self.has_widened:  # else the next trace will see to it
                options[position] = self._widen_alike(given[position], value, condition)
            tag = self._widen_number(tag, position, condition)
        if len(options) == 1:
            return options[0]
        tag.bounds = (0, len(options) - 1)
        return Choice(tag, options)

    def initial_stores(self) -> list[Store]:
        stores = []
        for buffer in self.buffers:
            for index, value in enumerate(buffer.initial):
                stores += self._write(buffer, True, index, value)
        return stores

    def _fits(self, old: Value, new: Value) -> bool:
        if old is not new and isinstance(old, Seq | Window) and isinstance(new, Seq | Window):
            is_related = _appended(old, new) is not None or _offset(old, new) is not None
            if old.is_vector == new.is_vector and is_related:
                return True
        return shapes.shape(old) == shapes.shape(new)

    def _widen_alike(self, old: Value, new: Value, guard: Num) -> Value:
        if old is new:
            return old
        if isinstance(old, Seq | Window):
            if (added := _appended(old, new)) is not None:
                return self._grow(old, added, guard)
            if (start := _offset(old, new)) is not None:
                view = old if isinstance(old, Window) else Window(old, 0, old.size, old.is_vector)
                bounds = [self._widen_number(a, b, guard) for a, b in ((view.start, start), (view.size, new.size))]
                return shapes.with_parts(view, bounds) if bounds != [view.start, view.size] else old
        return self._widen_parts(old, new, guard)

    def _widen_parts(self, old: Value, new: Value, guard: Num) -> Value:
        if isinstance(shapes.shape(old), Kind):
            return self._widen_number(old, new, guard)
        columns, rebuild = shapes.transpose([old, new])
        return rebuild([self.widen(before, after, guard) for before, after in columns])

    def _widen_number(self, old: Num, new: Num, guard: Num) -> Num:
        if self.owns(old):
            old.next = new if old.next is old and guard is True else ops.where(guard, new, old.next)
            self._note_randomness(old, shapes.leaves(seq([new, guard])))
            return old
        return old if old == new else self._new_carried(old)

    def _note_randomness(self, carried: LoopCarried, sources: Iterable[Term]) -> None:
        if not carried.is_random and any(source.is_random for source in sources):
            carried.is_random = self.has_widened = True

    def _new_carried(self, initial: Num, kind: Kind | None = None) -> LoopCarried:
        carried = LoopCarried.starting(self.loop, initial, kind)
        self._note_randomness(carried, shapes.leaves(initial))
        self.carried_values.append(carried)
        self._numbers.add(carried.number)
        self.has_widened = True
        return carried

    def _detached(self, value: Value) -> Value:
        """A template for a shape that first appears inside the loop."""
        self.has_widened = True
        if not all(_is_lasting(each.source) for each in windows_in(value)):
            raise HandsOn("a loop hands a long sequence of its own making to its next iteration")

        def detach(leaf: Term) -> Term:
            if self.loop not in leaf.scope.outward():
                return leaf
            carried = self._new_carried(_ZEROS.get(leaf.kind), leaf.kind)
            carried.bounds = (0, leaf.bounds[1]) if leaf.number in tags and leaf.bounds else carried.bounds
            return carried

        tags = {
            part.tag.number
            for part in shapes.contents(value)
            if isinstance(part, Choice) and isinstance(part.tag, Term)
        }
        return shapes.map_leaves(value, detach)

    def _grow(self, old: Seq | Window, added: Sequence[Value], guard: Num) -> Value:
        if not added:
            return old
        if isinstance(old, Seq):
            items = Carrier(self.loop)
            template, size = items._detached(added[0]), self._new_carried(old.size)
            size.bounds = (old.size, INT_LIMIT - 1)
            self.buffers.append(Buffer(old, items, template, size))
            for value in (*old, *added):
                self._write(self.buffers[-1], True, 0, value)
            return Window(self.buffers[-1], 0, self.buffers[-1].size, True)
        if not isinstance(old.source, Buffer) or old.source not in self.buffers:
            raise Unsupported("a loop appends to a vector that another long loop made")
        for position, value in enumerate(added):
            self.stores += self._write(old.source, guard, old.size + position, value)
        self._widen_number(old.size, old.size + len(added), guard)
        return old

    def _write(self, buffer: Buffer, guard: Num, index: Num, value: Value) -> list[Store]:
        if any(isinstance(part, Delayed) for part in shapes.contents(value)):
            raise Unsupported("a loop collects values that are not drawn")
        stores = buffer.write(guard, index, value)
        if buffer.items.buffers:
            raise Unsupported("a loop collects vectors that grow")
        self.has_widened |= buffer.items.has_widened
        return stores


def windows_in(value: Value) -> list[Window]:
    return [part for part in shapes.contents(value) if isinstance(part, Window)]


def buffers_in(value: Value) -> list[Buffer]:
    return [each.source for each in windows_in(value) if isinstance(each.source, Buffer)]


def _is_lasting(source: object) -> bool:
    return isinstance(source, Seq) or (isinstance(source, Buffer) and source.is_shared)


def _appended(old: Seq | Window, new: Seq | Window) -> list[Value] | None:
    """What was appended to `old` to make `new`, if that is how it was made."""
    if isinstance(old, Seq) and isinstance(new, Seq):
        is_prefix = old.is_vector and old.size < new.size and all(a is b for a, b in zip(old, new, strict=False))
        return list(new)[old.size :] if is_prefix else None
    added: list[Value] = []
    while isinstance(old, Window) and isinstance(new, Window):
        if (new.source, new.start, new.size) == (old.source, old.start, old.size):
            return added[::-1]
        if not isinstance(new.source, Appended) or (new.start, new.size) != (0, new.source.base.size + 1):
            break
        added.append(new.source.last)
        new = new.source.base
    return None


def _offset(old: Seq | Window, new: Seq | Window) -> Num | None:
    """Where `new` starts in the source of `old`, if it is a stretch of that."""
    source = old.source if isinstance(old, Window) else old
    if isinstance(new, Window):
        is_growing = isinstance(source, Buffer) and source.size is old.size  # so it must not also shrink
        return new.start if new.source is source and not is_growing else None
    if not isinstance(source, Seq) or new.store is not source.store or new.step != source.step:
        return None
    start = (new.start - source.start) * source.step
    return start if start >= 0 and start + new.size <= source.size else None
