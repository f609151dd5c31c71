"""Keeps loops rolled whose rows name groups: by a memoised function, by looking in a map, or by adding to one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from ppc.compiler.tracing.carrying import Buffer, Carrier
from ppc.compiler.tracing.constant_evaluation import ConstantLoop, Possible, possible
from ppc.compiler.tracing.joins import ColumnTable, KeyedTable
from ppc.compiler.tracing.labels import GrowingMap, Label
from ppc.compiler.tracing.terms import Check, LoopCarried, Scope, Statement, Store, Term
from ppc.compiler.tracing.tracer import Exhausted, Mark, Tracer
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Keyed, Map, Seq, Value, seq, vector
from ppc.runtime import shapes
from ppc.runtime.coercion import listed, too_large
from ppc.runtime.delayed.machine import Delays, never
from ppc.runtime.evaluator import Context, Env, NoLiveParticles, Steps
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.library.effects import Remembered
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.ops import Kind, Num, Unknown, Varying
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import ABSENT, PREDICTIONS, STORE, Cell, Choice, Closure, Memo, Primitive, Window, item

_MAX_VARYING_KEYS = 32  # keys, after which they are taken to be random, since each look is expensive
_FEW_KEYS = 4  # are told apart by branches
_MAX_UNDRAWN_KEYS = 48  # can stay undrawn in a rolled loop
_MAX_FILTERED_ROWS = 1_000  # can be unrolled, so that each draw waits for its first row
_LOOKUPS = ("get", "contains?", "ppc/invoke")


@dataclass
class _Unfilled(Exception):
    """A rolled loop may ask a memoised function about these lists of arguments, which it has not seen."""

    memoised: Closure
    keys: Sequence[Value]


class Grouping(Tracer):
    """It does so only if it `looks_ahead`, since the trace is then further from the source.

    Drawing early does no harm to a distribution, but it does to a particle filter, so one that `is_filter` is wary.
    """

    def __init__(self, context: Context, delays: Delays, max_unrolled: int, max_terms: int) -> None:
        super().__init__(context, delays, max_unrolled, max_terms)
        self.looks_ahead = self.is_filter = False
        self._filling: list[Cell] = []
        self._unfillable: set[Cell] = set()
        self._weighings = self._weighings_before_loop = self._varying_keys = 0

    def new_table(self, items: Seq) -> ColumnTable:
        return KeyedTable(self.root, items) if self.looks_ahead else super().new_table(items)

    @cached_property
    def _nils(self) -> Buffer:
        return Buffer(seq(()), Carrier(self.root), None, LoopCarried(self.root, Kind.INT), is_shared=True)

    def _possible(self, value: Value) -> Possible | None:
        found = possible(value, (*self.facts, *self.place)) if self._varying_keys < _MAX_VARYING_KEYS else None
        self._varying_keys += not (found and found.is_data)
        return found

    # Primitives are applied to each key now, and the kernel picks from the results.

    def truth(self, value: Value) -> Num:
        return super().truth(shapes.map_leaves(value, lambda _: True, Label) if _has_labels(value) else value)

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if not self.looks_ahead:
            return super().primitive(primitive, args)
        name = primitive.name
        self._weighings += name in ("observe", "factor")
        if self._filling and (
            name in ("observe", "factor", "throw") or (name == "ppc/read" and args[0] in (STORE, PREDICTIONS))
        ):
            raise Unsupported("it matters when a memoised function is first called")
        if name in _LOOKUPS and len(args) > 1 and isinstance(args[0], Keyed) and isinstance(args[1], Term):
            for result in self._for_each_key(primitive, args, args[1]) if args[0].size > _FEW_KEYS else ():
                return result
        if name in ("take", "zipmap") and len(args) == 2 and not self._rolling:
            args = [args[0], self._taken(args[0] if name == "take" else getattr(args[0], "size", None), args[1])]
        if self._rolling and name == "ppc/sized" and _has_only_nils(args[0]) and args[1] != 0:
            return Window(self._nils, 0, args[1], False)  # an inner loop only observed, and the outer may collect this
        if self._rolling and name in ("assoc", "conj") and (grown := self._grown(name, args)) is not None:
            return grown
        result = super().primitive(primitive, args)
        if self._rolling and name == "ppc/new-cell":
            self._unfillable.add(result)
        return result

    def _taken(self, size: Value, items: Value) -> Value:
        """Many items of an endless sequence come from a loop, which can be rolled."""
        is_endless = isinstance(items, Window) and items.is_endless and isinstance(items.source, Remembered)
        if not is_endless or type(size) is not int or not _MAX_UNDRAWN_KEYS < size <= MAX_ITEMS:
            return items
        return self.run(self.call(self.context.value(standard_library()["ppc/first-items"]), [size, items]))

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        if isinstance(blocker, GrowingMap):
            raise Unsupported("a loop reads a map that it adds to")
        if self.looks_ahead and not primitive.is_effectful:
            for result in self._for_each_key(primitive, args, blocker):
                return result
        if isinstance(blocker, Label):
            given = seq(args)
            opened = shapes.map_leaves(given, Label.as_choice, Label)
            if opened is given:
                raise Unknown(blocker)
            return self.run(self.call(primitive, list(opened)))
        return super().decide(primitive, args, blocker)

    def _for_each_key(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> list[Value]:
        """The result, if the arguments that have to be known can only be some constants."""
        is_few = isinstance(blocker, Choice) and len(blocker.options) <= _FEW_KEYS
        if is_few or not isinstance(blocker, Choice | Label | Term) or primitive.name == "ppc/enter":
            return []
        is_lookup = primitive.name in _LOOKUPS and isinstance(args[0], Keyed)
        places = [1] if is_lookup else [at for at, arg in enumerate(args) if _is_key(arg)]
        keys = seq(args[at] for at in places)
        if not any(part is blocker for part in shapes.contents(keys)) or not (found := self._possible(keys)):
            return []
        is_wide = len(found.values) > _MAX_UNDRAWN_KEYS
        if not is_wide and not isinstance(blocker, Label) and (self.has_delayed or not found.is_data):
            return []
        start, count, given, results = self.mark(), self.count, list(args), []
        with suppress(Error, Unknown, TypeError):
            for values in found.values:
                for at, value in zip(places, values, strict=True):
                    given[at] = value
                results.append(primitive.run(*given))
                if self.count > count or (not is_lookup and getattr(results[-1], "size", 0) > _MAX_UNDRAWN_KEYS):
                    break
            else:
                return [item(vector(results), found.code)]
        self.go_back(start)
        return []

    # Memoised functions are called for all keys before the loop.

    def call(self, function: Value, args: Sequence[Value]) -> Steps:
        if self.looks_ahead and (self._rolling or self._filling) and _is_memoised(function):
            for result in self._remembered(function, args):
                return result
        return (yield from super().call(function, args))

    def _remembered(self, memoised: Closure, args: Sequence[Value]) -> list[Value]:
        cell = _captured(memoised, ir.Role.MEMO_CELL)
        if cell in self._filling:
            raise Unsupported("a memoised function calls itself")
        memo = self.state.get(cell, Memo()) if isinstance(cell, Cell) else None
        if not isinstance(memo, Memo) or not (found := self._possible(seq(args) if args else None)):
            return []
        entries = [memo.get(key, ABSENT) for key in found.values]
        if any(isinstance(each, Choice) and any(option is ABSENT for option in each.options) for each in entries):
            return []
        missing = [key for key, entry in zip(found.values, entries, strict=True) if entry is ABSENT]
        if not missing:
            return [item(vector(entries), found.code)] if not self.has_delayed or len(entries) > _FEW_KEYS else []
        if self._rolling and cell not in self._unfillable and self._is_worth_filling(found):
            raise _Unfilled(memoised, missing)
        return []

    def _is_worth_filling(self, found: Possible) -> bool:
        count = len(found.values)
        # The first trace has only the first row's key. Filling draws it, which a filter may want to delay.
        if self._filling or (found.rows == 1 and (self.delays is never or not self.is_filter)):
            return True
        if self.delays is not never and count <= _MAX_UNDRAWN_KEYS:
            return False
        if not self.is_filter:
            return found.is_data or count <= _MAX_FILTERED_ROWS
        has_weighed = self._weighings > self._weighings_before_loop
        return found.is_data and (found.rows > max(_MAX_FILTERED_ROWS, 2 * count) or not has_weighed)

    def loop(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        if not self.loops:
            self._weighings_before_loop = self._weighings
        return super().loop(node, env, values)

    def roll(self, node: ir.Loop, env: Env, values: Sequence[Value]) -> Steps:
        outside, site, wanted = self.mark(), self.site, dict[Cell, _Unfilled]()
        while not self._rolling:
            try:
                return (yield from super().roll(node, env, values))
            except _Unfilled as more:
                cell = _captured(more.memoised, ir.Role.MEMO_CELL)
                more.keys = [*(wanted[cell].keys if cell in wanted else ()), *more.keys]
                wanted[cell] = more
            self.go_back(outside)  # so that each function's values are all in one place
            for each in wanted.values():
                yield self._fill(each.memoised, each.keys)
            self.site = site
        return (yield from super().roll(node, env, values))

    def _fill(self, memoised: Closure, keys: Sequence[Value]) -> Steps:
        """A run may never ask for some of these keys, so only the interpreter can say if a fault here is real."""
        cell, function = _captured(memoised, ir.Role.MEMO_CELL), _captured(memoised, ir.Role.MEMO_FUNCTION)
        start = self.mark()
        memo = self.state.get(cell, Memo())
        keys = [key for key in keys if not memo.entry(key)]
        if cell in self._unfillable:
            return
        self._filling.append(cell)
        try:
            each_applied = self.context.value(standard_library()["ppc/each-applied"])
            values = listed((yield self.call(each_applied, [function, memoised, vector(keys)])))
        except Exhausted:
            raise
        except (Unsupported, Error, Unknown, NoLiveParticles):
            self.go_back(start)
            self._unfillable.add(cell)
            return
        finally:
            self._filling.pop()
        self.state = self.state.assoc(cell, Memo([*memo.entries(), *zip(keys, values, strict=True)]))

    def emit(self, statement: Statement) -> None:
        if self._filling and isinstance(statement, Check):
            statement.complaint, statement.values = too_large, ()
        super().emit(statement)

    # A map that gains a key in each iteration is a vector of pairs until its loop ends.

    def _grown(self, name: str, args: Sequence[Value]) -> GrowingMap | None:
        pair = vector(args[1:]) if name == "assoc" else args[-1]
        if len(args) != 2 + (name == "assoc") or not isinstance(pair, Seq) or pair.size != 2:
            return None
        table, pair = args[0], vector(pair)
        if type(table) is Map:
            found = self._possible(pair.at(0)) if _is_key(pair.at(0)) else None
            is_new = found and found.is_data and 1 < found.rows == len(found.values)
            table = GrowingMap(table, vector(())) if found and is_new and not table.entry(found.values[-1]) else None
        if not isinstance(table, GrowingMap):
            return None
        return GrowingMap(table.base, self.primitive(standard_library()["conj"], [table.pairs, pair]))

    def close(self, loop: Scope, carrier: Carrier, before: Sequence[Store], start: Mark) -> None:
        super().close(loop, carrier, before, start)
        if not self.looks_ahead:
            return
        constant_loop = None
        with suppress(Unsupported):
            constant_loop = ConstantLoop(loop)
        if constant_loop:
            for buffer in carrier.buffers:
                constant_loop.fill(buffer, before)

        def ended(value: Value) -> Value:
            value = shapes.map_leaves(value, constant_loop.last) if constant_loop else value
            return value if self._rolling else shapes.map_leaves(value, _whole_map, GrowingMap)

        for destination, earlier in zip(self._exits(), start.waiting, strict=True):
            destination.pieces[earlier:] = [
                piece._replace(value=ended(piece.value), state=ended(piece.state))
                for piece in destination.pieces[earlier:]
            ]


def _whole_map(table: GrowingMap) -> Map:
    return Map([*table.base.entries(), *(tuple(pair) for pair in listed(table.pairs))])


def _has_only_nils(items: Value) -> bool:
    if isinstance(items, Choice):
        return all(map(_has_only_nils, items.options))
    if isinstance(items, Window):
        return isinstance(items.source, Buffer) and items.source.template is None
    return isinstance(items, Seq) and all(each is None for each in items)


def _has_labels(value: Value) -> bool:
    return isinstance(value, Label) or (isinstance(value, Choice) and any(map(_has_labels, value.options)))


def _is_key(value: Value) -> bool:
    """Whether it is small, and differs between iterations or particles only in integers."""
    if isinstance(value, Keyed | Window | Closure | GrowingMap) or getattr(value, "size", 0) > _FEW_KEYS:
        return False
    leaves = list(shapes.leaves(value))
    return bool(leaves) and all(isinstance(leaf, Varying) and leaf.kind is not Kind.FLOAT for leaf in leaves)


def _is_memoised(function: Value) -> bool:
    return type(function) is Closure and function.code.is_memoised


def _captured(function: Closure, role: ir.Role) -> Value:
    return next(value for var, value in zip(function.code.free, function.captured, strict=True) if var.role is role)
