"""Writes LLVM assembly. A register is one more kind of number, so formulas emit their own code."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op, Varying

Lines: TypeAlias = list["str | Lines"]  # nested, so that code can be added to a place after it has been passed

REAL, BIT, WORD, POINTER = "double", "i1", "i64", "ptr"
_RARELY = ", !prof !0"
_INSTRUCTIONS = {
    ops.add: ("fadd", "add"), ops.sub: ("fsub", "sub"), ops.mul: ("fmul", "mul"), ops.div: ("fdiv", "sdiv"),
    ops.lt: ("fcmp olt", "icmp slt"), ops.le: ("fcmp ole", "icmp sle"), ops.eq: ("fcmp oeq", "icmp eq"),
    ops.both: ("and", "and"), ops.either: ("or", "or"),
}  # fmt: skip


class Register(Varying):
    __slots__ = ("builder", "is_vector", "text", "type")
    rank = 1

    def __init__(self, builder: "Builder", text: str, element: str, is_vector: bool) -> None:
        self.builder = builder
        self.text = text
        self.name = None
        self.type = element
        self.is_vector = is_vector
        self.kind = Kind.BOOL if element == BIT else Kind.FLOAT

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        return self.builder.apply(op, args)

    def __format__(self, spec: str) -> str:
        return f"{self.builder.type_text(self.type, self.is_vector)} {self.text}"


class Variable:
    """A mutable local. LLVM turns it into registers."""

    def __init__(self, builder: "Builder", element: str, is_vector: bool) -> None:
        self.builder = builder
        self.type = element
        self.is_vector = is_vector
        self.address = builder.allocate(builder.type_text(WORD if element == BIT else element, is_vector))

    def get(self) -> Register:
        return self.builder.load(self.address, self.type, self.is_vector)

    def set(self, value: Num) -> None:
        self.builder.store(self.address, self.builder.register(value, self.type, self.is_vector))


class Builder:
    """`routine` gives the code for an operation that is not a plain instruction."""

    def __init__(self, lanes: int, routine: Callable[[Op], Callable[..., Num]]) -> None:
        self.lanes = lanes
        self.routine = routine
        self.fuses = False  # a product into a sum, which rounds once less than the interpreter does
        self.inlines = True  # the common mathematical functions
        self.lines: Lines = []
        self.symbols: dict[str, int] = {}  # outside functions that the loader must be told of
        self._entry: Lines = []
        self._globals: dict[str, Lines] = {}
        self._count = 0

    def text(self) -> str:
        flat = []
        stack: Lines = [*reversed(self._globals.values())]
        while stack:
            line = stack.pop()
            if isinstance(line, str):
                flat.append(line)
            else:
                stack += reversed(line)
        return "\n".join([*flat, '!0 = !{!"branch_weights", i32 1, i32 100000}\n'])

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def type_text(self, element: str, is_vector: bool) -> str:
        return f"<{self.lanes} x {element}>" if is_vector else element

    def emit(self, element: str, is_vector: bool, instruction: str) -> Register:
        name = "%" + self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return Register(self, name, element, is_vector)

    def register(self, value: Num, element: str, is_vector: bool) -> Register:
        """A constant or a register, spread over the lanes if need be."""
        if not isinstance(value, Register):
            text = f"0x{struct.pack('>d', value).hex()}" if element == REAL else str(int(value))
            return Register(self, f"splat ({element} {text})" if is_vector else text, element, is_vector)
        if value.is_vector or not is_vector:
            return value
        whole = self.type_text(value.type, True)
        first = self.emit(value.type, True, f"insertelement {whole} poison, {value}, i32 0")
        return self.emit(
            value.type, True, f"shufflevector {first}, {whole} poison, <{self.lanes} x i32> zeroinitializer"
        )

    def real(self, value: Num) -> Register:
        return self.register(value, REAL, False)

    def word(self, value: Num) -> Register:
        return self.register(value, WORD, False)

    def bit(self, value: Num) -> Register:
        return self.register(value, BIT, False)

    def alike(self, *values: Num) -> list[Register]:
        registers = [value for value in values if isinstance(value, Register)]
        element = registers[0].type if registers else BIT if type(values[0]) is bool else REAL
        return [self.register(value, element, any(each.is_vector for each in registers)) for value in values]

    def binary(self, instruction: str, a: Num, b: Num) -> Register:
        left, right = self.alike(a, b)
        element = BIT if "cmp" in instruction else left.type
        instruction += " contract" * (self.fuses and instruction in ("fadd", "fsub", "fmul"))
        return self.emit(element, left.is_vector, f"{instruction} {left}, {right.text}")

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        if op in _INSTRUCTIONS:
            is_real = any(isinstance(arg, Register) and arg.type == REAL for arg in args)
            return self.binary(_INSTRUCTIONS[op][not is_real], *args)
        if op is not ops.select:
            return self.routine(op)(self, *args)
        test, (a, b) = args[0], self.alike(*args[1:])
        a, b = (self.register(arm, arm.type, arm.is_vector or test.is_vector) for arm in (a, b))
        return self.emit(a.type, a.is_vector, f"select {test}, {a}, {b}")

    def convert(self, instruction: str, value: Register, element: str) -> Register:
        return self.emit(
            element, value.is_vector, f"{instruction} {value} to {self.type_text(element, value.is_vector)}"
        )

    def call(
        self, name: str, args: Sequence[Register], element: str | None, is_vector: bool = False, notes: str = ""
    ) -> Register:
        result = self.type_text(element, is_vector) if element else "void"
        types = ", ".join(self.type_text(arg.type, arg.is_vector) for arg in args)
        self._globals.setdefault(name, [f'declare {result} @"{name}"({types}) {notes}'])
        instruction = f'call {result} @"{name}"({", ".join(map(format, args))})'
        if element:
            return self.emit(element, is_vector, instruction)
        self.lines.append(instruction)
        return args[0]

    def invoke(self, target: str, args: Sequence[Register], marker: str = "") -> Register:
        """A call that gives a word, of an address or of a function that is defined here, perhaps later."""
        return self.emit(WORD, False, f"{marker} call {WORD} {target}({', '.join(map(format, args))})")

    def table(self, name: str, functions: Sequence[str]) -> None:
        entries = ", ".join(f'ptr @"{function}"' for function in functions)
        self._globals[name] = [f"@{name} = internal constant [{len(functions)} x ptr] [{entries}]"]

    def constants(self, name: str, values: Callable[[], Sequence[float]]) -> Register:
        """The address of an array, which is made on first use."""
        if name not in self._globals:
            entries = [format(self.real(value)) for value in values()]
            self._globals[name] = [f"@{name} = internal constant [{len(entries)} x {REAL}] [{', '.join(entries)}]"]
        return Register(self, f"@{name}", POINTER, False)

    def intrinsic(self, name: str, *args: Num) -> Register:
        registers = self.alike(*args)
        return self.call(
            f"llvm.{name}.{self.suffix(registers[0])}", registers, registers[0].type, registers[0].is_vector
        )

    def suffix(self, value: Register) -> str:
        return (f"v{self.lanes}" if value.is_vector else "") + {REAL: "f64", POINTER: "p0"}.get(value.type, value.type)

    def lane(self, value: Register, index: Num) -> Register:
        if not value.is_vector:
            return value
        return self.emit(value.type, False, f"extractelement {value}, {self.word(index)}")

    def lane_numbers(self) -> Register:
        return Register(self, "<" + ", ".join(f"i64 {lane}" for lane in range(self.lanes)) + ">", WORD, True)

    def rotated(self, value: Register, shift: int) -> Register:
        places = ", ".join(f"i32 {(lane + shift) % self.lanes}" for lane in range(self.lanes))
        return self.emit(value.type, True, f"shufflevector {value}, {value}, <{self.lanes} x i32> <{places}>")

    def any(self, mask: Num) -> Num:
        if not isinstance(mask, Register) or not mask.is_vector:
            return mask
        return self.call(f"llvm.vector.reduce.or.{self.suffix(mask)}", [mask], BIT)

    # Memory, counted in words of eight bytes. A boolean is stored as a word of ones or zeros.

    def allocate(self, layout: str) -> Register:
        name = "%" + self.fresh()
        self._entry.append(f"{name} = alloca {layout}, align 64")
        return Register(self, name, POINTER, False)

    def variable(self, initial: Num, element: str, is_vector: bool) -> Variable:
        variable = Variable(self, element, is_vector)
        variable.set(initial)
        return variable

    def offset(self, base: Register, words: Num) -> Register:
        index = self.word(words)
        return self.emit(POINTER, index.is_vector, f"getelementptr i64, {base}, {index}")

    def load(self, address: Register, element: str, is_vector: bool) -> Register:
        stored = WORD if element == BIT else element
        if address.is_vector:
            value = self._by_lane(stored, lambda lane: self.load(self.lane(address, lane), stored, False))
        else:
            value = self.emit(stored, is_vector, f"load {self.type_text(stored, is_vector)}, {address}, align 8")
        return self.binary("icmp slt", value, 0) if element == BIT else value

    def store(self, address: Register, value: Register) -> None:
        value = self.convert("sext", value, WORD) if value.type == BIT else value
        for lane in range(self.lanes) if address.is_vector else ():
            self.store(self.lane(address, lane), self.lane(value, lane))
        if not address.is_vector:
            self.lines.append(f"store {value}, {address}, align 8")

    def neighbours(self, addresses: Sequence[Register]) -> tuple[Register, Register]:
        """Given an address for each lane: the numbers there, and the numbers after them. One load fetches both."""

        def shuffled(a: Register, b: Register, order: Sequence[int]) -> Register:
            places = f"<{len(order)} x i32> <{', '.join(f'i32 {at}' for at in order)}>"
            return self.emit(f"<{len(order)} x {REAL}>", False, f"shufflevector {a}, {b}, {places}")

        def joined(some: Sequence[Register]) -> Register:
            if half := len(some) // 2:
                return shuffled(joined(some[:half]), joined(some[half:]), range(4 * half))
            return self.load(some[0], f"<2 x {REAL}>", False)

        halves, lanes = (joined(addresses[::2]), joined(addresses[1::2])), self.lanes
        found = [
            shuffled(*halves, [at + step + odd for at in range(0, lanes, 2) for odd in (0, lanes)]) for step in (0, 1)
        ]
        return Register(self, found[0].text, REAL, True), Register(self, found[1].text, REAL, True)

    def _by_lane(self, element: str, compute: Callable[[int], Register]) -> Register:
        whole = Register(self, "poison", element, True)
        for lane in range(self.lanes):
            whole = self.emit(element, True, f"insertelement {whole}, {compute(lane)}, i32 {lane}")
        return whole

    def each_lane(self, compute: Callable[..., Register], *args: Num) -> Register:
        registers = self.alike(*args)
        if not registers[0].is_vector:
            return compute(*registers)
        return self._by_lane(REAL, lambda lane: compute(*[self.lane(each, lane) for each in registers]))

    # Control.

    @contextmanager
    def writing(self, lines: Lines) -> Iterator[None]:
        before, self.lines = self.lines, lines
        yield
        self.lines = before

    def gap(self) -> Lines:
        """A place in the code that can be filled later."""
        lines: Lines = []
        self.lines.append(lines)
        return lines

    @contextmanager
    def when(self, test: Num, *, rarely: bool = False) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self.lines += [f"br {self.bit(test)}, label %{inside}, label %{after}{_RARELY * rarely}", f"{inside}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def either(self, test: Num) -> Iterator[Callable[[], None]]:
        """Code for where the test holds and, after a call of the result, for where it does not."""
        then, otherwise, after = self.fresh(), self.fresh(), self.fresh()
        self.lines += [f"br {self.bit(test)}, label %{then}, label %{otherwise}", f"{then}:"]
        yield lambda: self.lines.extend([f"br label %{after}", f"{otherwise}:"])
        self.lines += [f"br label %{after}", f"{after}:"]

    def label(self) -> str:
        name = self.fresh()
        self.lines += [f"br label %{name}", f"{name}:"]
        return name

    def repeat_while(self, test: Num, start: str) -> None:
        after = self.fresh()
        self.lines += [f"br {self.bit(test)}, label %{start}, label %{after}", f"{after}:"]

    @contextmanager
    def counting(self, end: Num, step: Num = 1) -> Iterator[Register]:
        """A loop from 0 that runs at least once."""
        counter = self.variable(0, WORD, False)
        start = self.label()
        index = counter.get()
        yield index
        counter.set(index + step)
        self.repeat_while(counter.get() < end, start)

    def finish(self, value: Register) -> None:
        self.lines += [f"ret {value}", f"{self.fresh()}:"]

    def poll(self, stop: Register, status: int) -> None:
        """Finish with `status` if another thread has set the word at `stop`."""
        with self.when(self.emit(WORD, False, f"load volatile i64, {stop}") > 0, rarely=True):
            self.finish(self.word(status))

    def define(
        self, name: str, params: Sequence[tuple[str, bool]], body: Callable[..., Register], notes: str = ""
    ) -> None:
        """A function of (element type, is vector) parameters, unless it is there already. Pointers never overlap."""
        if name in self._globals:
            return
        registers = [Register(self, "%" + self.fresh(), *param) for param in params]
        lines: Lines = []
        self._globals[name] = lines
        outer_entry = self._entry
        with self.writing(lines):
            self._entry = self.gap()
            result = body(*registers)
        self._entry = outer_entry
        listed = ", ".join(f"ptr noalias {each.text}" if each.type == POINTER else format(each) for each in registers)
        linkage = "internal " if name.startswith(".") else ""
        head = (
            f'define {linkage}{self.type_text(result.type, result.is_vector)} @"{name}"({listed}) nounwind {notes} {{'
        )
        lines[:] = [head, *lines, f"ret {result}", "}"]
