"""Where a kernel's code goes, and how values get from one pass over the particles to a later one.

Resampling needs all particles at once, so it cuts the kernel into segments, each a loop over
vectors of particles. A value that crosses a cut is kept in a row of memory. With no resampling
there is one segment, and everything stays in registers.
"""

import math
from dataclasses import dataclass, field

from ppc.compiler.llvm.builder import REAL, WORD, Builder, Lines, Register
from ppc.compiler.native.module import Frame
from ppc.compiler.native.weights import Weights
from ppc.runtime.ops import Num, where

_VECTORS_PER_FILL = 32
_COINS_PER_WORD = 52


class Noise:
    """Standard draws of one kind for one stretch of code, made in bulk and handed out an iteration at a time."""

    def __init__(self, code: Builder, name: str) -> None:
        self.code = code
        self.name = name
        self.count = 0
        self.address = Register(code, "%" + code.fresh(), "ptr", False)

    def draw(self) -> Register:
        self.count += 1
        return self.code.load(self.code.offset(self.address, (self.count - 1) * self.code.lanes), REAL, True)

    def supply(self, frame: Frame, setup: Lines) -> None:
        code, words = self.code, self.count * self.code.lanes
        size = words * math.ceil(_VECTORS_PER_FILL / self.count)
        stock = code.allocate(f"[{size} x double]")
        with code.writing(setup):
            used = code.variable(size, WORD, False)
        with code.when(used.get() >= size, rarely=True):
            code.call(f"fill_{self.name}", [frame.generator, stock, code.word(size)], WORD)
            used.set(0)
        code.lines.append(f"{self.address.text} = getelementptr i64, {stock}, {used.get()}")
        used.set(used.get() + words)


@dataclass(eq=False)
class Stretch:
    """Straight code for one vector of particles: a segment's body, or the body of a loop inside one."""

    start: Lines
    lines: Lines
    mask: Num = True
    noise: dict[str, Noise] = field(default_factory=dict)
    coins: list[Register] = field(default_factory=list)  # a random word for each bit of it that is still unused

    def draw(self, code: Builder, name: str) -> Register:
        return self.noise.setdefault(name, Noise(code, name)).draw()

    def coin(self, code: Builder) -> Num:
        if not self.coins:
            self.coins += [code.convert("bitcast", self.draw(code, "words"), WORD)] * _COINS_PER_WORD
        return code.binary("shl", self.coins.pop(), len(self.coins)) < 0


@dataclass(eq=False)
class Segment:
    before: Lines  # code that all particles share
    body: Stretch
    index: Register  # of the vector's first particle
    weights: Weights
    end: Lines
    position: int
    loops: tuple["Extent", ...]
    loaded: dict[int, Register] = field(default_factory=dict)


@dataclass(eq=False)
class Extent:
    """The positions that an outer loop, or a row's value, spans."""

    first: int
    last: int


@dataclass(eq=False)
class Home:
    """Where a value is: in a register, which only `segment` can see if that is given, or in a row."""

    register: Register
    segment: Segment | None = None
    row: int | None = None


class Segments:
    def __init__(self, code: Builder, frame: Frame) -> None:
        self.code = code
        self.frame = frame
        self.setup = code.gap()
        self.position = 0
        self.segments: list[Segment] = []
        self.stretches: list[Stretch] = []
        self.loops: list[Extent] = []
        self._rows: list[list[Extent]] = [[], []]  # for each row, spans that together cover its life

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def advance(self) -> int:
        self.position += 1
        return self.position

    def stretch(self, mask: Num = True) -> Stretch:
        self.stretches.append(Stretch(self.code.gap(), self.code.gap(), mask))
        return self.stretches[-1]

    def begin(self) -> Segment:
        code, frame = self.code, self.frame
        before = code.gap()
        with code.counting(frame.size, code.lanes) as index:
            if self.segments:
                initial = code.load(code.offset(frame.weights, index), REAL, True)
            else:
                initial = where(code.lane_numbers() + index < frame.size, 0.0, -math.inf)
            weights = Weights(code, initial)
            segment = Segment(before, self.stretch(), index, weights, code.gap(), self.advance(), tuple(self.loops))
        self.segments.append(segment)
        return segment

    def finish(self) -> None:
        code = self.code
        for segment in self.segments:
            if segment is self.segments[0] or segment.body.lines:
                with code.writing(segment.end):
                    code.store(code.offset(self.frame.weights, segment.index), segment.weights.total())
        for stretch in self.stretches:
            with code.writing(stretch.start):
                for noise in stretch.noise.values():
                    noise.supply(self.frame, self.setup)

    def new_row(self, life: Extent) -> int:
        self._rows.append([life])
        return len(self._rows) - 1

    def row_address(self, row: int, index: Num = 0) -> Register:
        return self.code.offset(self.frame.rows, self.frame.row_stride * row + index)

    def rows_alive_at(self, position: int) -> list[int]:
        return [
            row for row, life in enumerate(self._rows) if life and life[0].first < position < max(s.last for s in life)
        ]

    def fetch(self, home: Home, segment: Segment) -> Register:
        code, source = self.code, home.segment
        if source is segment or (source is None and home.row is None):
            return home.register
        if home.row is None:
            assert source
            home.row = self.new_row(Extent(source.position, source.position))
            with code.writing(source.body.lines):
                code.store(self.row_address(home.row, source.index), home.register)
        if home.row not in segment.loaded:
            repeats = [loop for loop in segment.loops if source and loop not in source.loops]
            self._rows[home.row] += [Extent(segment.position, segment.position), *repeats]
            with code.writing(segment.body.start):
                segment.loaded[home.row] = code.load(
                    self.row_address(home.row, segment.index), home.register.type, True
                )
        return segment.loaded[home.row]
