"""Writes code over words: tests of their tags, objects, and helpers that give up on anything unusual."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_

from ppc.compiler.llvm.builder import POINTER, WORD, Builder, Register
from ppc.compiler.llvm.mathematics import routine
from ppc.compiler.scalar.heap import Writer
from ppc.compiler.scalar.words import FAILURE, FALSE, NIL, PAYLOAD, PAYLOAD_BITS, TAG_BASE, Slot, Tag, word
from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.ops import Num

Word = Num  # a register, or a Python integer
Body = Callable[..., Word]
_LOG_WORDS_PER_CALL = 6  # a pass over 64 words takes about as long as a call


class Emitter:
    def __init__(self, constants: Writer) -> None:
        self.code = Builder(1, routine)
        self.constants = constants
        self.heap: Register  # of the function that is being written

    def word(self, value: Word) -> Register:
        return self.code.register(value, WORD, False)

    def constant(self, value: Value) -> Register:
        return self.word(self.constants.word(value))

    def bits(self, instruction: str, a: Word, b: Word) -> Register:
        return self.code.binary(instruction, self.word(a), b)

    def choose(self, test: Num, a: Word, b: Word) -> Register:
        return self.word(ops.where(test, self.word(a), b))

    # Functions.

    def define(self, name: str, count: int, body: Body, notes: str = "") -> None:
        """A function of the heap and `count` words."""

        def write(heap: Register, *args: Register) -> Register:
            outer, self.heap = getattr(self, "heap", heap), heap
            result = self.word(body(*args))
            self.heap = outer
            return result

        self.code.define(name, [(POINTER, False), *[(WORD, False)] * count], write, notes)

    def attempt(self, name: str, body: Body, *args: Word, notes: str = "") -> Register:
        """A call of a helper, which is written when first needed. It may give `FAILURE`."""
        self.define(f".{name}", len(args), body, notes)
        return self.code.call(f".{name}", [self.heap, *map(self.word, args)], WORD)

    def call(self, name: str, body: Body, *args: Word, notes: str = "") -> Register:
        return self.checked(self.attempt(name, body, *args, notes=notes))

    def checked(self, result: Register) -> Register:
        self.need(self.bits("icmp ne", result, FAILURE))
        return result

    def need(self, holds: Num) -> None:
        if holds is not True:
            with self.code.when(ops.invert(holds), rarely=True):
                self.give(FAILURE)

    def give(self, result: Word) -> None:
        self.code.finish(self.word(result))

    def give_if(self, test: Num, result: Callable[[], Word]) -> None:
        with self.code.when(test):
            self.give(result())

    @contextmanager
    def each(self, count: Word, step: Word = 1) -> Iterator[Register]:
        with self.code.when(self.word(count) > 0):
            self.charge(self.bits("lshr", count, _LOG_WORDS_PER_CALL))
            with self.code.counting(count, step) as index:
                yield index

    def charge(self, calls: Word) -> Register:
        """Count work as so many calls, and give the fuel that is left."""
        self.store(Slot.FUEL, fuel := self.load(Slot.FUEL) - calls)
        return self.word(fuel)

    # Tags.

    def tag(self, value: Word) -> Register:
        return self.word(ops.maximum(self.bits("lshr", value, PAYLOAD_BITS) - TAG_BASE, 0))

    def has(self, value: Word, *tags: Tag) -> Num:
        high = self.bits("lshr", value, PAYLOAD_BITS)
        return reduce(or_, [high <= TAG_BASE if tag is Tag.FLOAT else ops.eq(high, TAG_BASE + tag) for tag in tags])

    def tagged(self, tag: Word, payload: Word) -> Register:
        return self.bits("or", word(tag) if isinstance(tag, Tag) else self.bits("shl", tag - 32, PAYLOAD_BITS), payload)

    def payload(self, value: Word) -> Register:
        return self.bits("and", value, PAYLOAD)

    def integer(self, value: Word) -> Register:
        self.need(self.has(value, Tag.INTEGER))
        return self.bits("ashr", self.bits("shl", value, 64 - PAYLOAD_BITS), 64 - PAYLOAD_BITS)

    def from_integer(self, number: Word) -> Register:
        return self.tagged(Tag.INTEGER, self.payload(number))

    def boolean(self, test: Num) -> Register:
        return self.choose(test, FALSE + 1, FALSE)

    def is_true(self, value: Word) -> Num:
        return self.bits("icmp ne", value, NIL) & self.bits("icmp ne", value, FALSE)

    # Memory.

    def address(self, place: Word) -> Register:
        return self.code.offset(self.heap, place)

    def load(self, place: Word, element: str = WORD) -> Register:
        return self.code.load(self.address(place), element, False)

    def store(self, place: Word, value: Word) -> None:
        self.code.store(self.address(place), self.word(value))

    def field(self, value: Word, position: Word) -> Register:
        return self.load(self.payload(value) + (position + 1))

    def fields(self, value: Word) -> Register:
        return self.load(self.payload(value))

    def allocate(self, fields: Word) -> Register:
        """The place of a new object."""
        place = self.load(Slot.TOP)
        self.store(Slot.TOP, top := place + fields + 1)
        self.need(top <= self.load(Slot.END))
        self.store(place, fields)
        return place

    def new(self, tag: Word, fields: Sequence[Word]) -> Register:
        place = self.allocate(len(fields))
        self.fill(place + 1, fields)
        return self.tagged(tag, place)

    def fill(self, start: Word, items: Sequence[Word]) -> None:
        for at, item in enumerate(items):
            self.store(start + at, item)

    def copy(self, target: Word, source: Word, count: Word) -> None:
        self.charge(self.bits("lshr", count, _LOG_WORDS_PER_CALL))
        self.move(self.address(target), self.address(source), count)

    def move(self, target: Register, source: Register, count: Word) -> None:
        self.code.call("llvm.memcpy.p0.p0.i64", [target, source, self.word(count * 8), self.code.bit(False)], None)

    def clear(self, start: Word, count: Word) -> None:
        zero = self.code.register(0, "i8", False)
        self.code.call(
            "llvm.memset.p0.i64", [self.address(start), zero, self.word(count * 8), self.code.bit(False)], None
        )
