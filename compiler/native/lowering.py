"""A trace to LLVM assembly: one function that runs an island of particles, a vector at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ppc.compiler.llvm.builder import BIT, POINTER, REAL, WORD, Builder, Lines, Register
from ppc.compiler.llvm.mathematics import routine
from ppc.compiler.native.analysis import Analysis
from ppc.compiler.native.expressions import Expressions, Region, element_of
from ppc.compiler.native.module import FINISHED, NEEDS_CAPACITY, POINTER_ARGUMENTS, STOPPED, Frame, Module
from ppc.compiler.native.regions import Extent, Home
from ppc.compiler.native.weights import summands
from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.liveness import loops_in
from ppc.compiler.tracing.terms import Add, AddRow, Check, LoopCarried, Pause, Row, Scope, Store, Term, Weigh
from ppc.runtime import ops
from ppc.runtime.batch import bad_weight
from ppc.runtime.evaluator import too_many_iterations, too_much_work
from ppc.runtime.library.sequences import MAX_ITEMS
from ppc.runtime.ops import Kind, Num, Op, kind_of, where

_ITERATIONS_BETWEEN_POLLS = 1024
_MAX_INLINED = 8  # with more, inlining doubles the time to compile, and gains nothing


def lower(
    analysis: Analysis,
    outputs: Sequence[Num],
    reports_buffers: bool,
    lanes: int,
    max_iterations: int,
    can_reject: bool = False,
) -> Module:
    module = Module(lanes, columns=analysis.live.columns, resamples=bool(analysis.pauses), can_reject=can_reject)
    module.keeps_buffers = reports_buffers or module.resamples
    code = Builder(lanes, routine)
    code.fuses = can_reject
    code.inlines = can_reject or analysis.function_calls <= _MAX_INLINED
    params = [(POINTER if at < POINTER_ARGUMENTS else WORD, False) for at in range(len(Frame._fields))]
    code.define(
        "kernel", params, lambda *args: _Lowering(code, Frame(*args), analysis, module, max_iterations).run(outputs)
    )
    module.text, module.symbols = code.text(), code.symbols
    return module


class _Lowering(Expressions):
    def __init__(self, code: Builder, frame: Frame, analysis: Analysis, module: Module, max_iterations: int) -> None:
        self.max_iterations = max_iterations
        self.items_used = code.variable(1, WORD, False)
        self.work = code.variable(code.load(frame.report, REAL, False), REAL, False)
        super().__init__(code, frame, analysis, module)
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
        return code.word(FINISHED)

    def begin_segment(self, scope: Scope) -> None:
        segment = self.segments.begin()
        self.regions[scope] = Region(
            segment, segment.body, segment.before if self.module.resamples else segment.body.lines
        )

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
            elif isinstance(statement, AddRow):
                self.at(scope, statement.operands, partial(self.add_row, statement))
            elif isinstance(statement, Add):
                self.at(scope, statement.operands, partial(self.add, statement.target))

    def at(self, scope: Scope, numbers: Sequence[Num], write: Callable[..., None]) -> None:
        """Call `write` with the region, the lanes where the first number holds, and the other numbers."""
        guard, *others = self.values(scope, numbers)
        region = self.regions[scope]
        with self.code.writing(region.stretch.lines):
            write(region, region.stretch.mask & guard, *self.loaded(others))

    def check(self, fault: Check, leaves: Sequence[Term], region: Region, failing: Num, *values: Num) -> None:
        code = self.code
        self.module.faults.append((fault, leaves))
        with code.when(code.any(failing), rarely=True):
            failing = region.segment.weights.alive() & failing
            with code.when(code.any(failing) & self.reject(region, failing, len(self.module.faults))):
                bits = code.emit(
                    f"i{code.lanes}", False, f"bitcast {code.register(failing, BIT, True)} to i{code.lanes}"
                )
                lane = code.call("llvm.cttz.i64", [code.convert("zext", bits, WORD), code.bit(0)], WORD)
                for at, value in enumerate(values):
                    entry = code.lane(value, lane)
                    code.store(
                        code.offset(self.frame.report, 2 + at), where(entry, 1.0, 0.0) if entry.type == BIT else entry
                    )
                code.finish(code.word(len(self.module.faults)))

    def reject(self, region: Region, failing: Num, fault: int) -> Num:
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

        def write(region: Region, mask: Num, factor: Num, divisor: Num, *values: Num) -> None:
            signed = zip(values, [ops.add] * len(parts.added) + [ops.sub] * len(parts.subtracted), strict=True)
            change = reduce(_accumulate, sorted(signed, key=lambda part: getattr(part[0], "is_vector", -1)), None)
            refuse = partial(self.check, fault, [quoted], region)
            sizes = [
                _log_size(each) if scope in self.analysis.outer else math.inf for each in (parts.factor, parts.divisor)
            ]
            factors = list(zip((factor, divisor), sizes, strict=True))
            region.segment.weights.add(mask, 0.0 if change is None else change, factors, is_safe, refuse)

        self.at(scope, [statement.guard, parts.factor, parts.divisor, *parts.added, *parts.subtracted], write)

    def store(self, statement: Store, region: Region, mask: Num, index: Num, value: Num) -> None:
        code, capacity = self.code, self.frame.capacity
        is_past = mask & region.segment.weights.alive() & (index >= code.convert("sitofp", capacity, REAL))
        with code.when(code.any(is_past), rarely=True):
            code.finish(code.word(NEEDS_CAPACITY))
        reach = self.index(index, capacity) + 1
        self.items_used.set(capacity if reach.is_vector else ops.maximum(self.items_used.get(), reach))
        address, element = self.item_address(statement.column, index, region), element_of(statement.column)
        code.store(address, code.register(where(mask, value, code.load(address, element, True)), element, True))

    def add(
        self, target: LoopCarried | Row | None, region: Region, mask: Num, index: Num, value: Num, *row: Num
    ) -> None:
        if isinstance(target, Row):
            address = self.entry_address(target, row[0], index)
        elif target is None:
            address = self.point_address(self.frame.slopes, index, region)
        else:
            address = self.item_address(target, index, region)
        self.code.store(address, self.code.load(address, REAL, True) + where(mask, value, 0.0))

    def add_row(self, statement: AddRow, region: Region, mask: Num, row: Num, multiple: Num, *_: Num) -> None:
        assert statement.target is not None
        block = self.block(statement.matrix, statement.target, region)
        block.add(self.code.convert("fptosi", row, WORD), where(mask, multiple, 0.0))

    def pause(self, scope: Scope, pause: Pause) -> None:
        code, frame = self.code, self.frame
        with code.when(*self.values(scope, [pause.guard])):
            arguments = [frame.weights, frame.size, frame.generator, frame.rows, self.segments.row_address(1)]
            arguments += [frame.group_starts, frame.groups, code.word(self.analysis.weighs_apart)]
            with code.when(code.call("resample", arguments, WORD) > 0):
                code.store(code.offset(frame.report, 1), code.real(1.0))
                self.gathers.append((self.segments.advance(), code.gap()))
                if self.module.columns:
                    with code.counting(self.items_used.get() * len(self.module.columns)) as row:
                        self.gather(code.offset(frame.buffers, row * frame.buffer_stride))
        code.poll(self.frame.stop, STOPPED)
        self.begin_segment(scope)

    def gather(self, row: Register) -> None:
        self.code.call("gather", [row, self.frame.size, self.frame.rows, self.segments.row_address(1)], WORD)

    # Loops.

    def iteration_counter(self, loop: Scope) -> Callable[[], None]:
        """Start counting a loop's iterations. Call the result at the end of each."""
        code, limit = self.code, MAX_ITEMS if loop.is_bounded else self.max_iterations
        iterations = code.variable(0, WORD, False)
        assert loop.site
        self.module.faults.append((Check(True, partial(too_many_iterations, limit), (), loop.site), ()))
        fault = len(self.module.faults)
        self.module.faults.append((Check(True, too_much_work, (), loop.site), ()))
        is_deep = any(inner.depth > loop.depth + 1 for inner in loops_in(loop))  # its few iterations may each be long

        def count() -> None:
            iterations.set(iterations.get() + 1)
            vectors = code.convert("sitofp", self.frame.size, REAL) / code.lanes if loop in self.analysis.outer else 1
            self.work.set(self.work.get() + vectors * self.analysis.sizes[loop])
            between = 1 if is_deep else _ITERATIONS_BETWEEN_POLLS
            with code.when(ops.eq(code.binary("and", iterations.get(), between - 1), 0), rarely=True):
                code.poll(self.frame.stop, STOPPED)
                with code.when(self.work.get() > code.convert("sitofp", self.frame.max_terms, REAL)):
                    code.store(self.frame.report, self.work.get())
                    code.finish(code.word(fault + 1))
                with code.when(iterations.get() > (MAX_ITEMS if loop.is_bounded else self.frame.max_iterations)):
                    region, is_ragged = self.regions[loop], self.analysis.varies(loop.again, loop)
                    with code.when(not is_ragged or self.reject(region, region.stretch.mask, fault)):
                        code.finish(code.word(fault))

        return count

    def inner_loop(self, scope: Scope, loop: Scope) -> None:
        """The lanes of one vector go on until the last has left. Each keeps the results of its own last iteration."""
        code, analysis, carried_values = self.code, self.analysis, self.analysis.live.carried_values(loop)
        guard, *initial = self.values(scope, [loop.guard, *(carried.initial for carried in carried_values)])
        outer, exports = self.regions[scope], list(analysis.live.exports[loop].values())
        is_ragged = analysis.varies(loop.again, loop)
        lines: Lines = []
        with code.writing(lines):
            mask = outer.stretch.mask & guard & (not is_ragged or outer.segment.weights.alive())
            active = code.variable(mask, BIT, True)
            results = [code.variable(0, element_of(term), analysis.varies(term, scope)) for term in exports]
            variables = [
                code.variable(value, element_of(carried), analysis.varies(carried, loop))
                for carried, value in zip(carried_values, self.loaded(initial, (float, int)), strict=True)
            ]
            count_iteration = self.iteration_counter(loop)
            with code.when(code.any(mask)):
                start = code.label()
                for carried, variable in zip(carried_values, variables, strict=True):
                    self.homes[carried.number] = Home(variable.get(), outer.segment)
                stretch = self.segments.stretch(active.get() if is_ragged else mask)
                self.regions[loop] = Region(outer.segment, stretch, stretch.lines)
                self.statements(loop)
                again, *values = self.values(
                    loop, [loop.again, *exports, *(carried.next for carried in carried_values)]
                )
                for variable, value in zip([*results, *variables], values, strict=True):
                    variable.set(
                        where(stretch.mask, value, variable.get()) if is_ragged and variable in results else value
                    )
                if is_ragged:
                    active.set(again := stretch.mask & again & outer.segment.weights.alive())
                count_iteration()
                code.repeat_while(code.any(again), start)
            for term, variable in zip(exports, results, strict=True):
                self.homes[term.number] = Home(variable.get(), outer.segment)
        outer.stretch.lines.append(lines)  # only now, after all that was hoisted out of the loop

    def outer_loop(self, scope: Scope, loop: Scope) -> None:
        """All particles take each iteration together. What differs between them is carried in rows."""
        code, segments, carried_values = self.code, self.segments, self.analysis.live.carried_values(loop)
        guard, *initial = self.values(scope, [loop.guard, *(carried.initial for carried in carried_values)])
        before, extent = self.regions[scope].segment, Extent(segments.position, 0)
        exports = [term for term in self.analysis.live.exports[loop].values() if not self.analysis.varies(term, loop)]
        results = [code.variable(0, element_of(term), False) for term in exports]
        shared = {}
        for carried, value in zip(carried_values, initial, strict=True):
            if self.analysis.varies(carried, loop):
                row = segments.new_row(extent)
                self.homes[carried.number] = Home(code.register(0, element_of(carried), True), row=row)
                with code.writing(before.body.lines):
                    (value,) = self.loaded([value], (float, int))
                    code.store(segments.row_address(row, before.index), code.register(value, element_of(carried), True))
            else:
                shared[carried.number] = code.variable(
                    self.loaded([value], (float, int))[0], element_of(carried), False
                )
        count_iteration = self.iteration_counter(loop)
        with code.when(guard):
            start = code.label()
            self.homes.update((number, Home(variable.get())) for number, variable in shared.items())
            segments.loops.append(extent)
            self.begin_segment(loop)
            self.statements(loop)
            self.values(loop, list(self.analysis.live.exports[loop].values()))
            again, *values = self.values(loop, [loop.again, *(carried.next for carried in carried_values)])
            region = self.regions[loop]
            for carried, value in zip(carried_values, values, strict=True):
                if carried.number in shared:
                    shared[carried.number].set(value)
                    continue
                home, current = self.homes[carried.number], self.fetch(carried, region)
                assert home.row is not None
                with code.writing(region.stretch.lines):
                    code.store(
                        segments.row_address(home.row, region.segment.index),
                        code.register(where(again, value, current), element_of(carried), True),
                    )
            for variable, value in zip(results, self.values(loop, exports), strict=True):
                variable.set(value)
            count_iteration()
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
