"""A trace to LLVM assembly: one function that runs an island of particles, a vector at a time."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from ppc.compiler.llvm.builder import BIT, POINTER, REAL, WORD, Builder, Lines, Register
from ppc.compiler.llvm.mathematics import routine, within
from ppc.compiler.native.analysis import Analysis
from ppc.compiler.native.regions import POINTER_ARGUMENTS, Extent, Frame, Home, Segment, Segments, Stretch
from ppc.compiler.native.weights import summands
from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import (
    Add,
    Check,
    Draw,
    Input,
    Lookup,
    Pause,
    Pick,
    Read,
    Row,
    Scope,
    Slot,
    Store,
    Term,
    Weigh,
    in_order,
)
from ppc.runtime import ops
from ppc.runtime.batch import bad_weight
from ppc.runtime.evaluator import too_many_turns
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.ops import Kind, Num, Op, kind_of, where
from ppc.runtime.population import Array

# What a kernel returns. A positive number is a fault: one more than its place in `Module.faults`.
FINISHED, STOPPED, NEEDS_CAPACITY = 0, -1, -2
_TURNS_BETWEEN_POLLS = 1024
_MAX_INLINED = 8  # with more, inlining doubles the time to compile, and gains nothing
_PLAIN_NUMBERS = frozenset([0, 0.5, 1, 2, 3, 4, math.inf])  # these stay in the code, which they can simplify


@dataclass
class Module:
    """`faults` quote their values as the leaves listed beside them."""

    lanes: int
    text: str = ""
    symbols: dict[str, int] = field(default_factory=dict)
    tables: list[Array] = field(default_factory=list)
    constants: list[float] = field(default_factory=list)  # they lie before the tables' addresses, the first nearest
    faults: list[tuple[Check, Sequence[Term]]] = field(default_factory=list)
    rows: int = 0
    columns: dict[int, int] = field(default_factory=dict)
    keeps_buffers: bool = False  # for every particle, rather than for one vector at a time
    resamples: bool = False
    can_reject: bool = False


@dataclass
class _Region:
    """A scope that is being lowered, and where its code goes now."""

    segment: Segment
    stretch: Stretch
    shared: Lines  # for what is the same in every particle


def lower(
    analysis: Analysis,
    outputs: Sequence[Num],
    reports_buffers: bool,
    lanes: int,
    max_turns: int,
    can_reject: bool = False,
) -> Module:
    module = Module(lanes, columns=analysis.live.columns, resamples=bool(analysis.pauses), can_reject=can_reject)
    module.keeps_buffers = reports_buffers or module.resamples
    code = Builder(lanes, routine)
    code.fuses = can_reject
    code.inlines = can_reject or analysis.function_calls <= _MAX_INLINED
    params = [(POINTER if at < POINTER_ARGUMENTS else WORD, False) for at in range(len(Frame._fields))]
    code.define("kernel", params, lambda *args: _Lowering(code, Frame(*args), analysis, module, max_turns).run(outputs))
    module.text, module.symbols = code.text(), code.symbols
    return module


def _element(term: Term) -> str:
    return BIT if term.kind is Kind.BOOL else REAL


class _Lowering:
    def __init__(self, code: Builder, frame: Frame, analysis: Analysis, module: Module, max_turns: int) -> None:
        self.code = code
        self.frame = frame
        self.analysis = analysis
        self.module = module
        self.max_turns = max_turns
        self.items_used = code.variable(1, WORD, False)
        self.work = code.variable(code.load(frame.report, REAL, False), REAL, False)
        self.segments = Segments(code, frame)
        self.regions: dict[Scope, _Region] = {}
        self.homes: dict[int, Home] = {}
        self.in_arms = {term.number for arm in analysis.arms.values() for term in arm}
        self.postponed: set[int] = set()  # those of them that wait only for their choice
        self.table_places: dict[int, int] = {}
        self.first_of_length: dict[int, int] = {}  # tables of one length share the work on an index
        self.gathers: list[tuple[int, Lines]] = []

    def run(self, outputs: Sequence[Num]) -> Register:
        code, frame, root = self.code, self.frame, self.analysis.root
        self.begin_segment(root)
        self.statements(root)
        segment, values = self.regions[root].segment, self.values(root, outputs)
        with code.writing(segment.body.lines):
            for row, value in enumerate(values):
                number = where(value, 1.0, 0.0) if kind_of(value) is Kind.BOOL else value
                address = code.offset(frame.outputs, frame.output_stride * row + segment.index)
                code.store(address, code.register(number, REAL, True))
        for position, lines in self.gathers:
            with code.writing(lines):
                for row in self.segments.rows_alive_at(position):
                    self.gather(self.segments.row_address(row))
        code.store(frame.report, self.work.get())
        self.segments.finish()
        self.module.rows = self.segments.row_count
        return code.register(FINISHED, WORD, False)

    def begin_segment(self, scope: Scope) -> None:
        segment = self.segments.begin()
        self.regions[scope] = _Region(
            segment, segment.body, segment.before if self.module.resamples else segment.body.lines
        )

    # Terms.

    def values(self, scope: Scope, numbers: Sequence[Num]) -> list[Num]:
        for term in in_order(numbers, lambda term: term.number in self.homes or term.number in self.postponed):
            if term.number in self.in_arms:
                self.postponed.add(term.number)
                continue
            region, varies = self.regions[term.scope], self.analysis.varies(term, term.scope)
            with self.code.writing(region.stretch.lines if varies else region.shared):
                self.write(term, region, varies)
        return [self.fetch(number, self.regions[scope]) for number in numbers]

    def write(self, term: Term, region: _Region, varies: bool) -> None:
        if isinstance(term, Row):
            self.homes[term.number] = self.lay_out(term, region)
            return
        args = [self.operand(term, at, region) for at in range(1 if isinstance(term, Read) else len(term.args))]
        value = self.code.register(self.compute(term, args, region), _element(term), varies)
        self.homes[term.number] = Home(value, region.segment if varies else None)

    def operand(self, term: Term, position: int, region: _Region) -> Num:
        code, arg, arm = self.code, term.args[position], self.analysis.arms.get((term.number, position))
        if not arm:
            return self.fetch(arg, region)
        test, result = self.fetch(term.args[0], region), code.variable(0, _element(arg), True)
        with code.when(code.any(ops.invert(test) if position == 2 or term.op is ops.either else test)):
            for each in arm:
                self.write(each, region, True)
            result.set(self.fetch(arg, region))
        return result.get()

    def fetch(self, number: Num, region: _Region) -> Num:
        if not isinstance(number, Term):
            return number
        home = self.homes[number.number]
        if isinstance(number, Row) and home.segment is not region.segment:
            home = self.homes[number.number] = self.lay_out(number, _Region(region.segment, region.segment.body, []))
        return self.segments.fetch(home, region.segment)

    def loaded(self, numbers: Sequence[Num], kinds: Collection[type] = (float,)) -> list[Num]:
        """Constants come from memory, so that the same code serves other data."""
        code, constants, found = self.code, self.module.constants, list(numbers)
        for at, number in enumerate(numbers):
            if type(number) in kinds and abs(number) not in _PLAIN_NUMBERS:
                constants.append(float(number))
                found[at] = code.load(code.offset(self.frame.tables, -len(constants)), REAL, False)
        return found

    def lay_out(self, row: Row, region: _Region) -> Home:
        code, entries = self.code, [self.fetch(arg, region) for arg in row.args]
        memory = code.allocate(f"[{len(entries) * code.lanes} x i64]")
        with code.writing(region.stretch.lines):
            for at, entry in enumerate(self.loaded(entries)):
                code.store(code.offset(memory, at * code.lanes), code.register(entry, _element(row), True))
        return Home(memory, region.segment)

    def compute(self, term: Term, args: Sequence[Num], region: _Region) -> Num:
        code = self.code
        match term:
            case Draw() if term.number in self.analysis.coins:
                return where(region.stretch.coin(code), 0.25, 0.75)  # LLVM folds this into its comparison
            case Draw():
                return region.stretch.draw(code, term.op)
            case Lookup():
                place = self.table_places.setdefault(id(term.op), len(self.module.tables))
                self.module.tables[place : place + 1] = [term.op]
                alike = self.first_of_length.setdefault(len(term.op), place)
                table = code.load(code.offset(self.frame.tables, 2 * place), POINTER, False)
                size = code.load(code.offset(self.frame.tables, 2 * alike + 1), WORD, False)
                value = code.load(code.offset(table, self.index(args[0], size)), REAL, False)
                return value > 0 if term.kind is Kind.BOOL else value
            case Pick():
                return code.load(self.entry_address(term.args[0], *args), _element(term), True)
            case Read():
                address = self.item_address(term.op, args[0], region)
                return code.load(address, _element(term), self.analysis.varies(term, term.scope))
            case Input():
                return code.load(self.point_address(self.frame.points, args[0], region), REAL, True)
        op: Op = term.op
        first = term.args[0]
        if op is ops.exp and (inner := made_by(ops.log, first)) and first.scope is term.scope:
            return where((x := self.fetch(inner[0], region)) >= 0, abs(x), math.nan)
        if getattr(args[0], "is_vector", False) and (unchecked := within(op, bounds_of(first))):
            return unchecked(code, args[0])
        return op(*self.loaded(args, (float, int)))

    def index(self, number: Num, size: Num) -> Register:
        """An index that is safe in every lane, also in one that does not use it."""
        code = self.code
        if not isinstance(number, Register) and not isinstance(size, Register) and 0 <= number < size:
            return code.register(number, WORD, False)
        last = code.convert("sitofp", code.register(size - 1, WORD, False), REAL)
        number = code.register(number, REAL, False)
        safe = where(number > 0, where(number < last, number, last), 0.0)
        return code.convert("sext", code.convert("fptosi", safe, "i32"), WORD)

    def by_lane(self, base: Register, words: Register) -> Register:
        """The address of each lane's own word, in the vector that starts `words` from `base`."""
        return self.code.offset(base, words + self.code.lane_numbers() if words.is_vector else words)

    def entry_address(self, row: Term, memory: Register, index: Num) -> Register:
        return self.by_lane(memory, self.index(index, len(row.args)) * self.code.lanes)

    def point_address(self, base: Register, index: Num, region: _Region) -> Register:
        row = self.index(index, self.frame.dimensions) if isinstance(index, Register) else index
        return self.by_lane(base, self.frame.output_stride * row + region.segment.index)

    def item_address(self, column: Slot, index: Num, region: _Region) -> Register:
        frame, columns = self.frame, self.module.columns
        words = (self.index(index, frame.capacity) * len(columns) + columns[column.number]) * frame.buffer_stride
        return self.by_lane(frame.buffers, words + region.segment.index if self.module.keeps_buffers else words)

    # Statements.

    def statements(self, scope: Scope) -> None:
        checked: set[int | None] = set()
        for statement in scope.statements:
            if isinstance(statement, Pause):
                if statement in self.analysis.pauses:
                    self.pause(scope, statement)
            elif isinstance(statement, Scope):
                (self.outer_loop if statement in self.analysis.outer else self.inner_loop)(scope, statement)
            elif isinstance(statement, Weigh):
                self.weigh(scope, statement)
            elif isinstance(statement, Check):
                guard, *quoted = statement.operands
                if (number := getattr(guard, "number", None)) is None or number not in checked:
                    checked.add(number)
                    self.at(scope, [guard, *quoted], partial(self.check, statement, quoted))
            elif isinstance(statement, Store) and statement.column.number in self.module.columns:
                self.at(scope, statement.operands, partial(self.store, statement))
            elif isinstance(statement, Add):
                self.at(scope, statement.operands, partial(self.add, statement.target))

    def at(self, scope: Scope, numbers: Sequence[Num], write: Callable[..., None]) -> None:
        """Call `write` with the region, the lanes where the first number holds, and the other numbers."""
        guard, *others = self.values(scope, numbers)
        region = self.regions[scope]
        with self.code.writing(region.stretch.lines):
            write(region, region.stretch.mask & guard, *self.loaded(others))

    def check(self, fault: Check, leaves: Sequence[Term], region: _Region, failing: Num, *values: Num) -> None:
        code = self.code
        self.module.faults.append((fault, leaves))
        with code.when(code.any(failing), rarely=True):
            failing = region.segment.weights.alive() & failing
            with code.when(code.any(failing) & self.reject(region, failing, len(self.module.faults))):
                bits = code.emit(
                    f"i{code.lanes}", False, f"bitcast {code.register(failing, BIT, True)} to i{code.lanes}"
                )
                lane = code.call(
                    "llvm.cttz.i64", [code.convert("zext", bits, WORD), code.register(0, BIT, False)], WORD
                )
                for at, value in enumerate(values):
                    entry = code.lane(value, lane)
                    code.store(
                        code.offset(self.frame.report, 2 + at), where(entry, 1.0, 0.0) if entry.type == BIT else entry
                    )
                code.finish(code.register(len(self.module.faults), WORD, False))

    def reject(self, region: _Region, failing: Num, fault: int) -> Num:
        """If the host has asked for that, take the weight from lanes with a fault. Gives whether it has not."""
        if not self.module.can_reject:
            return True
        code, logs = self.code, region.segment.weights.logs
        address = code.offset(self.frame.rejections, region.segment.index)
        code.store(address, code.register(where(failing, float(fault), code.load(address, REAL, True)), REAL, True))
        logs.set(where(failing, -math.inf, logs.get()))
        return ops.eq(self.frame.rejects, 0)

    def weigh(self, scope: Scope, statement: Weigh) -> None:
        parts = summands(statement.log_weight, lambda term: self.analysis.varies(term, scope), scope)
        ranges = [bounds_of(part) for part in (*parts.added, *parts.subtracted)]
        is_safe = all(bounds and max(-bounds[0], bounds[1]) < 1e300 for bounds in ranges)
        quoted = Term(scope, Kind.FLOAT)
        fault = Check(True, bad_weight, [quoted], statement.site)

        def write(region: _Region, mask: Num, factor: Num, divisor: Num, *values: Num) -> None:
            signed = zip(values, [ops.add] * len(parts.added) + [ops.sub] * len(parts.subtracted), strict=True)
            change = reduce(_accumulate, sorted(signed, key=lambda part: getattr(part[0], "is_vector", -1)), None)
            refuse = partial(self.check, fault, [quoted], region)
            sizes = [
                _log_size(each) if scope in self.analysis.outer else math.inf for each in (parts.factor, parts.divisor)
            ]
            factors = list(zip((factor, divisor), sizes, strict=True))
            region.segment.weights.add(mask, 0.0 if change is None else change, factors, is_safe, refuse)

        self.at(scope, [statement.guard, parts.factor, parts.divisor, *parts.added, *parts.subtracted], write)

    def store(self, statement: Store, region: _Region, mask: Num, index: Num, value: Num) -> None:
        code, capacity = self.code, self.frame.capacity
        is_past = mask & region.segment.weights.alive() & (index >= code.convert("sitofp", capacity, REAL))
        with code.when(code.any(is_past), rarely=True):
            code.finish(code.register(NEEDS_CAPACITY, WORD, False))
        reach = self.index(index, capacity) + 1
        self.items_used.set(capacity if reach.is_vector else ops.maximum(self.items_used.get(), reach))
        address, element = self.item_address(statement.column, index, region), _element(statement.column)
        code.store(address, code.register(where(mask, value, code.load(address, element, True)), element, True))

    def add(self, target: Slot | Row | None, region: _Region, mask: Num, index: Num, value: Num, *row: Num) -> None:
        if isinstance(target, Row):
            address = self.entry_address(target, row[0], index)
        elif target is None:
            address = self.point_address(self.frame.slopes, index, region)
        else:
            address = self.item_address(target, index, region)
        self.code.store(address, self.code.load(address, REAL, True) + where(mask, value, 0.0))

    def pause(self, scope: Scope, pause: Pause) -> None:
        code, frame = self.code, self.frame
        with code.when(*self.values(scope, [pause.guard])):
            arguments = [frame.weights, frame.size, frame.generator, frame.rows, self.segments.row_address(1)]
            arguments += [frame.group_starts, frame.groups, code.register(self.analysis.weighs_apart, WORD, False)]
            with code.when(code.call("resample", arguments, WORD) > 0):
                code.store(code.offset(frame.report, 1), code.register(1.0, REAL, False))
                self.gathers.append((self.segments.advance(), code.gap()))
                if self.module.columns:
                    with code.counting(self.items_used.get() * len(self.module.columns)) as row:
                        self.gather(code.offset(frame.buffers, row * frame.buffer_stride))
        self.poll()
        self.begin_segment(scope)

    def gather(self, row: Register) -> None:
        self.code.call("gather", [row, self.frame.size, self.frame.rows, self.segments.row_address(1)], WORD)

    def poll(self) -> None:
        code = self.code
        with code.when(code.emit(WORD, False, f"load volatile i64, {self.frame.stop}") > 0, rarely=True):
            code.finish(code.register(STOPPED, WORD, False))

    # Loops.

    def turn_counter(self, loop: Scope) -> Callable[[], None]:
        """Start counting a loop's turns. Call the result at the end of each."""
        code, limit = self.code, MAX_ITEMS if loop.is_bounded else self.max_turns
        turns = code.variable(0, WORD, False)
        assert loop.site
        self.module.faults.append((Check(True, partial(too_many_turns, limit), (), loop.site), ()))
        fault = len(self.module.faults)

        def count() -> None:
            turns.set(turns.get() + 1)
            vectors = code.convert("sitofp", self.frame.size, REAL) / code.lanes if loop in self.analysis.outer else 1
            self.work.set(self.work.get() + vectors * self.analysis.sizes[loop])
            with code.when(ops.eq(code.binary("and", turns.get(), _TURNS_BETWEEN_POLLS - 1), 0), rarely=True):
                self.poll()
                with code.when(turns.get() > (MAX_ITEMS if loop.is_bounded else self.frame.max_turns)):
                    region, is_ragged = self.regions[loop], self.analysis.varies(loop.again, loop)
                    with code.when(not is_ragged or self.reject(region, region.stretch.mask, fault)):
                        code.finish(code.register(fault, WORD, False))

        return count

    def inner_loop(self, scope: Scope, loop: Scope) -> None:
        """The lanes of one vector turn until the last has left. Each keeps the results of its own last turn."""
        code, analysis, slots = self.code, self.analysis, self.analysis.live.slots(loop)
        guard, *initial = self.values(scope, [loop.guard, *(slot.initial for slot in slots)])
        outer, exports = self.regions[scope], list(analysis.live.exports[loop].values())
        is_ragged = analysis.varies(loop.again, loop)
        lines: Lines = []
        with code.writing(lines):
            mask = outer.stretch.mask & guard & (not is_ragged or outer.segment.weights.alive())
            active = code.variable(mask, BIT, True)
            results = [code.variable(0, _element(term), analysis.varies(term, scope)) for term in exports]
            carried = [
                code.variable(value, _element(slot), analysis.varies(slot, loop))
                for slot, value in zip(slots, self.loaded(initial, (float, int)), strict=True)
            ]
            count_turn = self.turn_counter(loop)
            with code.when(code.any(mask)):
                start = code.label()
                for slot, variable in zip(slots, carried, strict=True):
                    self.homes[slot.number] = Home(variable.get(), outer.segment)
                stretch = self.segments.stretch(active.get() if is_ragged else mask)
                self.regions[loop] = _Region(outer.segment, stretch, stretch.lines)
                self.statements(loop)
                again, *values = self.values(loop, [loop.again, *exports, *(slot.next for slot in slots)])
                for variable, value in zip([*results, *carried], values, strict=True):
                    variable.set(
                        where(stretch.mask, value, variable.get()) if is_ragged and variable in results else value
                    )
                if is_ragged:
                    active.set(again := stretch.mask & again & outer.segment.weights.alive())
                count_turn()
                code.repeat_while(code.any(again), start)
            for term, variable in zip(exports, results, strict=True):
                self.homes[term.number] = Home(variable.get(), outer.segment)
        outer.stretch.lines.append(lines)  # only now, after all that was hoisted out of the loop

    def outer_loop(self, scope: Scope, loop: Scope) -> None:
        """All particles take each turn together. What differs between them is carried in rows."""
        code, segments, slots = self.code, self.segments, self.analysis.live.slots(loop)
        guard, *initial = self.values(scope, [loop.guard, *(slot.initial for slot in slots)])
        before, extent = self.regions[scope].segment, Extent(segments.position, 0)
        exports = [term for term in self.analysis.live.exports[loop].values() if not self.analysis.varies(term, loop)]
        results = [code.variable(0, _element(term), False) for term in exports]
        shared = {}
        for slot, value in zip(slots, initial, strict=True):
            if self.analysis.varies(slot, loop):
                row = segments.new_row(extent)
                self.homes[slot.number] = Home(code.register(0, _element(slot), True), row=row)
                with code.writing(before.body.lines):
                    (value,) = self.loaded([value], (float, int))
                    code.store(segments.row_address(row, before.index), code.register(value, _element(slot), True))
            else:
                shared[slot.number] = code.variable(self.loaded([value], (float, int))[0], _element(slot), False)
        count_turn = self.turn_counter(loop)
        with code.when(guard):
            start = code.label()
            self.homes.update((number, Home(variable.get())) for number, variable in shared.items())
            segments.loops.append(extent)
            self.begin_segment(loop)
            self.statements(loop)
            self.values(loop, list(self.analysis.live.exports[loop].values()))
            again, *values = self.values(loop, [loop.again, *(slot.next for slot in slots)])
            region = self.regions[loop]
            for slot, value in zip(slots, values, strict=True):
                if slot.number in shared:
                    shared[slot.number].set(value)
                    continue
                home, current = self.homes[slot.number], self.fetch(slot, region)
                assert home.row is not None
                with code.writing(region.stretch.lines):
                    code.store(
                        segments.row_address(home.row, region.segment.index),
                        code.register(where(again, value, current), _element(slot), True),
                    )
            for variable, value in zip(results, self.values(loop, exports), strict=True):
                variable.set(value)
            count_turn()
            code.repeat_while(again, start)
        extent.last = segments.advance()
        segments.loops.pop()
        self.homes.update((term.number, Home(variable.get())) for term, variable in zip(exports, results, strict=True))
        self.begin_segment(scope)


def _log_size(factor: Num) -> float:
    """The most that its log can be away from zero."""
    bounds = None if factor is None else bounds_of(factor)
    return max(-math.log(bounds[0]), math.log(bounds[1])) if bounds and bounds[0] > 0 else math.inf


def _accumulate(total: Num, part: tuple[Num, Op]) -> Num:
    value, combine = part
    return combine(total, value) if total is not None else value if combine is ops.add else -value
