"""Terms to LLVM assembly. Each is computed once, in the region of its scope, when a statement first needs it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ppc.compiler.llvm.builder import BIT, POINTER, REAL, WORD, Builder, Lines, Register
from ppc.compiler.llvm.mathematics import within
from ppc.compiler.native.analysis import Analysis
from ppc.compiler.native.module import Frame, Module
from ppc.compiler.native.products import Block, Matrix, Strided, padded
from ppc.compiler.native.regions import Home, Segment, Segments, Stretch
from ppc.compiler.tracing.bounds import bounds_of
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import (
    Coordinate,
    Lookup,
    LoopCarried,
    Pick,
    Product,
    Read,
    Row,
    Scope,
    StandardDraw,
    Term,
    in_order,
)
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op, where
from ppc.runtime.population import Array

_PLAIN_NUMBERS = frozenset([0, 0.5, 1, 2, 3, 4, math.inf])  # these stay in the code, which they can simplify


@dataclass
class Region:
    """A scope that is being lowered, and where its code goes now."""

    segment: Segment
    stretch: Stretch
    shared: Lines  # for what is the same in every particle


def element_of(term: Term) -> str:
    return BIT if term.kind is Kind.BOOL else REAL


class Expressions:
    def __init__(self, code: Builder, frame: Frame, analysis: Analysis, module: Module) -> None:
        self.code, self.frame, self.analysis, self.module = code, frame, analysis, module
        self.segments = Segments(code, frame)
        self.regions: dict[Scope, Region] = {}
        self.homes: dict[int, Home] = {}
        self.in_arms = {term.number for arm in analysis.arms.values() for term in arm}
        self.postponed: set[int] = set()  # those of them that wait only for their choice
        self.table_places: dict[int, int] = {}
        self.padded: dict[int, Array] = {}  # by the identity of a matrix
        self.first_of_length: dict[int, int] = {}  # tables of one length share the work on an index

    def values(self, scope: Scope, numbers: Sequence[Num]) -> list[Num]:
        for term in in_order(numbers, lambda term: term.number in self.homes or term.number in self.postponed):
            if term.number in self.in_arms:
                self.postponed.add(term.number)
                continue
            region, varies = self.regions[term.scope], self.analysis.varies(term, term.scope)
            with self.code.writing(region.stretch.lines if varies else region.shared):
                self.write(term, region, varies)
        return [self.fetch(number, self.regions[scope]) for number in numbers]

    def write(self, term: Term, region: Region, varies: bool) -> None:
        if isinstance(term, Row):
            self.homes[term.number] = self.lay_out(term, region)
            return
        args = [self.operand(term, at, region) for at in range(1 if isinstance(term, Read) else len(term.args))]
        value = self.code.register(self.compute(term, args, region), element_of(term), varies)
        self.homes[term.number] = Home(value, region.segment if varies else None)

    def operand(self, term: Term, position: int, region: Region) -> Num:
        code, arg, arm = self.code, term.args[position], self.analysis.arms.get((term.number, position))
        if not arm:
            return self.fetch(arg, region)
        test, result = self.fetch(term.args[0], region), code.variable(0, element_of(arg), True)
        with code.when(code.any(ops.invert(test) if position == 2 or term.op is ops.either else test)):
            for each in arm:
                self.write(each, region, True)
            result.set(self.fetch(arg, region))
        return result.get()

    def fetch(self, number: Num, region: Region) -> Num:
        if not isinstance(number, Term):
            return number
        home = self.homes[number.number]
        if isinstance(number, Row) and home.segment is not region.segment:
            home = self.homes[number.number] = self.lay_out(number, Region(region.segment, region.segment.body, []))
        return self.segments.fetch(home, region.segment)

    def loaded(self, numbers: Sequence[Num], kinds: Collection[type] = (float,)) -> list[Num]:
        """Constants come from memory, so that the same code serves other data."""
        code, constants, found = self.code, self.module.constants, list(numbers)
        for at, number in enumerate(numbers):
            if type(number) in kinds and abs(number) not in _PLAIN_NUMBERS:
                constants.append(float(number))
                found[at] = code.load(code.offset(self.frame.tables, -len(constants)), REAL, False)
        return found

    def lay_out(self, row: Row, region: Region) -> Home:
        code, entries = self.code, [self.fetch(arg, region) for arg in row.args]
        memory = code.allocate(f"[{len(entries) * code.lanes} x i64]")
        with code.writing(region.stretch.lines):
            for at, entry in enumerate(self.loaded(entries)):
                code.store(code.offset(memory, at * code.lanes), code.register(entry, element_of(row), True))
        return Home(memory, region.segment)

    def compute(self, term: Term, args: Sequence[Num], region: Region) -> Num:
        code = self.code
        match term:
            case StandardDraw() if term.number in self.analysis.coins:
                return where(region.stretch.coin(code), 0.25, 0.75)  # LLVM folds this into its comparison
            case StandardDraw():
                return region.stretch.draw(code, term.op)
            case Lookup():
                table = self.table_address(term.op)
                alike = self.first_of_length.setdefault(len(term.op), self.table_places[id(term.op)])
                size = code.load(code.offset(self.frame.tables, 2 * alike + 1), WORD, False)
                value = code.load(code.offset(table, self.index(args[0], size)), REAL, False)
                return value > 0 if term.kind is Kind.BOOL else value
            case Pick():
                return code.load(self.entry_address(term.args[0], *args), element_of(term), True)
            case Product():
                vector = term.args[0]
                block = self.block(term.op, vector if isinstance(vector, Row) else vector.op, region)
                return block.product(code.convert("fptosi", args[1], WORD))
            case Read():
                address = self.item_address(term.op, args[0], region)
                return code.load(address, element_of(term), self.analysis.varies(term, term.scope))
            case Coordinate():
                return code.load(self.point_address(self.frame.points, args[0], region), REAL, True)
        op: Op = term.op
        first = term.args[0]
        if op is ops.exp and (inner := made_by(ops.log, first)) and first.scope is term.scope:
            return where((x := self.fetch(inner[0], region)) >= 0, abs(x), math.nan)
        if getattr(args[0], "is_vector", False) and (unchecked := within(op, bounds_of(first))):
            return unchecked(code, args[0])
        return op(*self.loaded(args, (float, int)))

    def table_address(self, table: Array) -> Register:
        place = self.table_places.setdefault(id(table), len(self.module.tables))
        self.module.tables[place : place + 1] = [table]
        return self.code.load(self.code.offset(self.frame.tables, 2 * place), POINTER, False)

    def block(self, matrix: Array, vector: Row | LoopCarried, region: Region) -> Block:
        code, frame = self.code, self.frame
        if id(matrix) not in self.padded:
            self.padded[id(matrix)] = padded(matrix)
        table = self.padded[id(matrix)]

        def operands() -> tuple[Matrix, Strided]:
            sizes = self.loaded([*matrix.shape, table.shape[1]], (int,))
            rows, columns, stride = (code.convert("fptosi", code.real(size), WORD) for size in sizes)
            if isinstance(vector, Row):
                entries = Strided(self.fetch(vector, region), code.lanes)
            else:
                columns = code.intrinsic("smin", columns, frame.capacity)  # dead lanes ask for no more
                entries = Strided(self.item_address(vector, 0, region), self.item_stride())
            return Matrix(self.table_address(table), rows, columns, stride), entries

        return Block(code, self.segments.setup, operands)

    def index(self, number: Num, size: Num) -> Register:
        """An index that is safe in every lane, also in one that does not use it."""
        code = self.code
        if not isinstance(number, Register) and not isinstance(size, Register) and 0 <= number < size:
            return code.word(number)
        number = code.real(number)
        if not number.is_vector:  # the integer units are otherwise idle
            whole = code.emit(WORD, False, f"freeze {code.convert('fptosi', number, WORD)}")
            return code.intrinsic("smax", code.intrinsic("smin", whole, size - 1), 0)
        last = code.convert("sitofp", code.word(size - 1), REAL)
        safe = where(number > 0, where(number < last, number, last), 0.0)
        return code.convert("sext", code.convert("fptosi", safe, "i32"), WORD)

    def by_lane(self, base: Register, words: Register) -> Register:
        """The address of each lane's own word, in the vector that starts `words` from `base`."""
        return self.code.offset(base, words + self.code.lane_numbers() if words.is_vector else words)

    def entry_address(self, row: Term, memory: Register, index: Num) -> Register:
        return self.by_lane(memory, self.index(index, len(row.args)) * self.code.lanes)

    def point_address(self, base: Register, index: Num, region: Region) -> Register:
        row = self.index(index, self.frame.dimensions) if isinstance(index, Register) else index
        return self.by_lane(base, self.frame.output_stride * row + region.segment.index)

    def item_stride(self) -> Num:
        return self.frame.buffer_stride * len(self.module.columns)

    def item_address(self, column: LoopCarried, index: Num, region: Region) -> Register:
        frame, columns = self.frame, self.module.columns
        words = self.index(index, frame.capacity) * self.item_stride() + frame.buffer_stride * columns[column.number]
        return self.by_lane(frame.buffers, words + region.segment.index if self.module.keeps_buffers else words)
