"""One thread's heap, with the runs of a batch in it, and the host's part in running them."""

import ctypes
import math

import numpy as np

from ppc.compiler.llvm import jit
from ppc.compiler.scalar.heap import Function, Reader, Writer
from ppc.compiler.scalar.scheduling import FAULT, PAUSE_CODE, PAUSE_SITE, PAUSE_THEN
from ppc.compiler.scalar.translation import Translation
from ppc.compiler.scalar.words import FAILURE, FIRST_CONSTANT, NIL, PAYLOAD, Slot
from ppc.grammar import ir
from ppc.grammar.values import Value
from ppc.runtime.batch import Batch, Stopped
from ppc.runtime.evaluator import MAX_DEPTH, Context, NoLiveParticles, PastLimit, nested_too_deeply, too_many_iterations
from ppc.runtime.islands import Layout
from ppc.runtime.population import Array
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Primitive, locate

# In words. A heap has spare room for what one call makes; the part that no run touches takes no memory.
_LEAST_ROOM, _FIRST_SPARE, _MAX_LIVE = 2**18, 2**22, 2**27
_FUEL = 2**20
WORK_PER_CALL, WORK_PER_HOST_CALL = 40, 50_000  # in the nominal nanoseconds of `Sample.work`
_CALLS_PER_ITERATION = 200  # a run is given up as endless after so many for each iteration that a loop may take
_HOST_EFFECTS = ("sample", "sample*", "observe", "observe*", "factor", "throw", "apply")
_FOUR_WORDS = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)


class Outgrown(Exception):
    """One call made more than the heap had room for. It has more now, so the batch can start again."""


class Image:
    """What all threads share: the code, and the constants."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        self._libraries: list[jit.Library] = []  # a thread may still be in an earlier one
        self._load(jit.Effort.NONE)
        self.words = np.array(translation.constants.fresh, np.int64)
        self.values = {word: value for value, word in translation.constants.known.values()}
        self.numbers = {function: number for number, function in translation.functions.items()}
        self.first_free = FIRST_CONSTANT + len(self.words)

    def tune(self) -> None:
        """Go on with code that is slower to make, but gives the same answers twice as fast."""
        if len(self._libraries) == 1:
            self._load(jit.Effort.FULL)

    def _load(self, effort: jit.Effort) -> None:
        self._libraries.append(
            library := jit.Library(self.translation.text, self.translation.symbols, jit.host(), effort)
        )
        self.advance, self.collect = (_FOUR_WORDS(library.address(name)) for name in ("advance", "collect"))

    def number(self, function: Function) -> int:
        if function not in self.numbers:
            raise Unsupported("it makes code while it runs")
        return self.numbers[function]


class Machine:
    """`runs` holds a word for each particle: a paused run, an outcome, or nil if it has no weight."""

    def __init__(self, image: Image, context: Context) -> None:
        self.image, self.context = image, context
        self.atoms = image.translation.constants.atoms.copy()
        self.spare = _FIRST_SPARE
        self.heap = self._other = np.zeros(0, np.int64)
        self._host = _FOUR_WORDS(self._serve)

    def begin(
        self,
        size: int,
        generator: np.random.Generator,
        stop: ctypes.c_int64,
        pauses_once_weighed: bool,
        max_work: float,
    ) -> None:
        self.runs, scores = np.full(size, self.image.translation.start), np.zeros((size, 2))
        self.log_weights, self.histories = scores[:, 0], scores.view(np.int64)[:, 1]
        self.atoms.keep_first(len(self.image.translation.constants.atoms.values))
        self.interpreter, self.stop = Batch(self.context, Layout(1), generator), stop
        self.calls = self.host_calls = 0
        self.max_work, self._charged = max_work, 0.0
        self.served: dict[tuple[str, ir.Node], None] = {}  # the primitives that the host has run, and where
        self._pauses_once_weighed = pauses_once_weighed
        self._fault: BaseException | None = None
        self.heap = self._with_room(self.heap, 0)
        self.heap[: Slot.ARGUMENTS] = 0
        self.heap[Slot.GENERATOR] = generator.bit_generator.ctypes.bit_generator.value or 0
        self.heap[Slot.HOST] = ctypes.cast(self._host, ctypes.c_void_p).value or 0
        self._make_room(self.image.first_free)

    @property
    def work(self) -> float:
        return WORK_PER_CALL * (1 + self._pauses_once_weighed) * self.calls + WORK_PER_HOST_CALL * self.host_calls

    def held(self) -> int:
        """The words that the runs can reach."""
        self._collect()
        return int(self.heap[Slot.TOP]) - self.image.first_free

    def reader(self) -> Reader:
        return Reader(self.heap, self.atoms, self.image.values, self.image.translation.functions)

    def advance(self, start: int, end: int) -> bool:
        """Take these runs on, until each ends or pauses for resampling. Gives whether any drew."""
        self.heap[Slot.HAS_DRAWN], since, looked = 0, (self.calls, self.host_calls), _FUEL
        while start < end:
            self.heap[Slot.FUEL] = _FUEL
            addresses = (each.ctypes.data for each in (self.heap, self.runs, self.log_weights))
            reached = self.image.advance(*addresses, start, end)
            self.calls += _FUEL - int(self.heap[Slot.FUEL])
            self._check(reached)
            if reached > start:
                start, since, looked = reached, (self.calls, self.host_calls), _FUEL
            elif self.host_calls - since[1] > self.context.max_iterations:  # the interpreter will find if it ends
                raise Unsupported("a long run leaves too much to the interpreter")
            elif self.calls - since[0] > looked:
                self._check_ends(int(self.runs[start]), self.calls - since[0])
                looked *= 2
            if self.heap[Slot.TOP] > self.heap[Slot.ROOM]:
                self._collect()
        return bool(self.heap[Slot.HAS_DRAWN])

    def paused_at(self, run: int) -> ir.Node:
        """The user's code."""
        translation, first = self.image.translation, (run & PAYLOAD) + 1
        owner = translation.owners[int(self.heap[first + PAUSE_CODE])]
        return translation.sites[int(self.heap[first + PAUSE_SITE])] if owner.span.source.is_library else owner

    def _check(self, reached: int) -> None:
        if self._fault:
            raise self._fault
        before, self._charged = self._charged, self.work
        self.context.limits.charge(self._charged - before)
        if self.stop.value or self.work > self.max_work:
            raise Stopped
        if reached == FAULT:
            self.spare *= 4
            raise Outgrown if self.spare <= _MAX_LIVE else Unsupported("one of its calls takes too much memory")

    def _check_ends(self, run: int, calls: int) -> None:
        then, depth = self.heap.item((run & PAYLOAD) + 1 + PAUSE_THEN), 0
        while then != NIL and depth <= MAX_DEPTH:
            then, depth = self.heap.item((then & PAYLOAD) + 2), depth + 1
        if depth > MAX_DEPTH:
            raise locate(nested_too_deeply(), self.paused_at(run))
        if calls > _CALLS_PER_ITERATION * self.context.max_iterations:
            raise locate(too_many_iterations(self.context.max_iterations), self.paused_at(run))

    # Memory.

    def _with_room(self, heap: Array, live: int) -> Array:
        """A heap with the constants in it, that can take this many words and grow from there."""
        first = self.image.first_free
        size = first + live + _room_beside(live) + self.spare
        if len(heap) < size:
            heap = np.empty(size + live, np.int64)
            heap[FIRST_CONSTANT:first] = self.image.words
        return heap

    def _make_room(self, top: int) -> None:
        live = top - self.image.first_free
        room = top + _room_beside(live)
        self.heap[[Slot.TOP, Slot.ROOM, Slot.END]] = top, room, room + self.spare
        self.heap[Slot.LIMIT_ONCE_WEIGHED] = 0 if self._pauses_once_weighed else room

    def _collect(self) -> None:
        old, first = self.heap, self.image.first_free
        new = self._with_room(self._other if self._other is not old else old[:0], int(old[Slot.TOP]) - first)
        new[: Slot.ARGUMENTS] = old[: Slot.ARGUMENTS]
        top = self.image.collect(new.ctypes.data, old.ctypes.data, self.runs.ctypes.data, len(self.runs), first)
        if top - first > _MAX_LIVE:
            message = f"the particles hold more than {_MAX_LIVE * 8 >> 30} GB at once, which is the limit; try fewer"
            raise PastLimit(message, self.image.translation.sites[0].span)
        self.heap, self._other = new, old
        self._make_room(top)

    # What the kernel leaves to the interpreter.

    def _serve(self, _: int, function: int, site: int, count: int, first: int) -> int:
        try:
            return self._answer(function, site, self.heap[first : first + count].tolist())
        except BaseException as fault:  # it cannot pass through native code
            self._fault = Unsupported("a value is nested too deeply") if isinstance(fault, RecursionError) else fault
            return FAILURE

    def _answer(self, function: int, site: int, args: list[int]) -> int:
        heap, reader = self.heap, self.reader()
        self.host_calls += 1
        if heap[Slot.TOP] > heap[Slot.END]:
            return FAILURE
        self._check(0)
        result = self._interpreted(reader.value(function), list(map(reader.value, args)), site)
        writer = Writer(top := int(heap[Slot.TOP]), self.atoms, self.image.number)
        writer.known = {id(value): (value, word) for value, word in reader.met}
        word = writer.word(result)
        self.host_calls += (len(writer.fresh) + reader.words_read) // 50
        heap[Slot.TOP] = end = top + len(writer.fresh)
        if end > heap[Slot.END] or heap.view(float)[Slot.LOG_WEIGHT] == -math.inf:
            return FAILURE
        heap[top:end] = writer.fresh
        return word

    def _interpreted(self, function: Value, args: list[Value], site: int) -> Value:
        machine, heap = self.interpreter, self.heap
        machine.site, machine.log_weights[0], machine.is_uneven = self.image.translation.sites[site], 0.0, False
        self.served[getattr(function, "name", "a lookup"), machine.site] = None
        if isinstance(function, Primitive) and function.is_effectful:
            if function.name not in _HOST_EFFECTS:
                what = "an endless sequence" if function.name == "ppc/endless" else "eval"
                raise Unsupported(f"{machine.site.span} uses {what}")
            heap[Slot.HAS_DRAWN] |= function.name.startswith("sample")
        try:
            with np.errstate(all="ignore"):
                return machine.run(machine.call(function, args))
        except NoLiveParticles:
            return None
        finally:
            if machine.is_uneven:
                heap.view(float)[Slot.LOG_WEIGHT] += machine.log_weights[0]
                heap[Slot.LIMIT] = heap[Slot.LIMIT_ONCE_WEIGHED]


def _room_beside(live: int) -> int:
    return max(_LEAST_ROOM, 3 * live)
