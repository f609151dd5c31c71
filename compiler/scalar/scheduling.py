"""How a scalar kernel's runs jump, pause and go on, and how the heap is rid of what none of them can reach."""

import math
from functools import partial
from typing import NamedTuple

from ppc.compiler.llvm.builder import POINTER, REAL, WORD, Register
from ppc.compiler.scalar.emitter import Emitter, Word
from ppc.compiler.scalar.words import FAILURE, FIRST_OBJECT, NIL, Slot, Tag
from ppc.runtime import ops

FAULT = -1
PAUSE_CODE, PAUSE_FUNCTION, PAUSE_THEN, PAUSE_SITE, PAUSE_STATE, PAUSE_ARGUMENTS = range(6)  # a paused run's fields


class Call(NamedTuple):
    """What every piece of code gets. For a continuation, the first two are itself and the value."""

    function: Word
    then: Word
    count: Word
    arguments: Word  # their place in the heap
    site: Word  # the user's call, at which errors in the library point


def _piece(out: Emitter, number: Word) -> str:
    if not isinstance(number, Register):
        return f'@".code{number}"'
    return out.code.load(out.code.offset(Register(out.code, "@.codes", POINTER, False), number), POINTER, False).text


def jump(out: Emitter, number: Word, call: Call) -> None:
    out.code.finish(out.code.invoke(_piece(out, number), [out.heap, *map(out.word, call)], "musttail"))


def pause_if_due(out: Emitter, number: int, call: Call) -> None:
    def paused(code: Register, *args: Register) -> Word:
        function, then, count, arguments, site = args
        place = out.allocate(count + PAUSE_ARGUMENTS)
        out.fill(place + 1, [code, function, then, site, out.load(Slot.STATE)])
        out.copy(place + 1 + PAUSE_ARGUMENTS, arguments, count)
        return out.tagged(Tag.BLOCK, place)

    with out.code.when((out.charge(1) < 0) | (out.load(Slot.TOP) > out.load(Slot.LIMIT)), rarely=True):
        out.give(out.attempt("paused", paused, number, *call, notes="noinline"))


def define(out: Emitter, pieces: int) -> None:
    out.code.table(".codes", [f".code{number}" for number in range(pieces)])
    out.define("advance", 4, partial(_advance, out))
    out.define("collect", 4, partial(_collect, out))


def _advance(out: Emitter, runs: Register, scores: Register, start: Register, end: Register) -> Word:
    """Take each paused run on, until it ends or is weighed. Gives where to go on from, if the host must act first."""
    code = out.code
    with out.each(end - start) as step:
        index = start + step
        home = code.offset(code.convert("inttoptr", runs, POINTER), index)
        weight, history = (code.offset(code.convert("inttoptr", scores, POINTER), 2 * index + at) for at in (0, 1))
        run = code.load(home, WORD, False)
        with code.when(out.has(run, Tag.BLOCK)):
            out.store(Slot.LOG_WEIGHT, code.load(weight, REAL, False))
            out.store(Slot.HISTORY, code.load(history, WORD, False))
            out.store(Slot.LIMIT, out.load(Slot.ROOM))
            out.store(Slot.STATE, out.field(run, PAUSE_STATE))
            function, then, site = (out.field(run, at) for at in (PAUSE_FUNCTION, PAUSE_THEN, PAUSE_SITE))
            call = Call(function, then, out.fields(run) - PAUSE_ARGUMENTS, out.payload(run) + 1 + PAUSE_ARGUMENTS, site)
            result = code.invoke(_piece(out, out.field(run, PAUSE_CODE)), [out.heap, *call])
            code.store(weight, log_weight := out.load(Slot.LOG_WEIGHT, REAL))
            code.store(history, out.load(Slot.HISTORY))
            is_alive = log_weight > -math.inf
            out.give_if(ops.eq(result, FAILURE) & is_alive, lambda: FAULT)
            code.store(home, out.choose(is_alive, result, NIL))
            with code.when((out.load(Slot.FUEL) < 0) | (out.load(Slot.TOP) > out.load(Slot.ROOM))):
                is_cut_short = out.has(result, Tag.BLOCK) & (out.load(Slot.LIMIT) > 0)
                out.give(index + out.choose(is_cut_short, 0, 1))
    return end


def _collect(out: Emitter, old_heap: Register, roots: Register, count: Register, first: Register) -> Word:
    """Cheney's copying collector. The places before `first` hold constants, which stay."""
    code = out.code
    old, top = code.convert("inttoptr", old_heap, POINTER), code.variable(first, WORD, False)

    def forward(address: Register) -> None:
        value = code.load(address, WORD, False)
        with code.when((out.tag(value) >= FIRST_OBJECT) & (out.payload(value) >= first)):
            source = code.offset(old, out.payload(value))
            size = code.load(source, WORD, False)
            with code.when(size >= 0):  # a moved object's count is minus its new place
                out.move(out.address(top.get()), source, size + 1)
                code.store(source, 0 - top.get())
                top.set(top.get() + size + 1)
            code.store(address, out.tagged(out.tag(value), 0 - code.load(source, WORD, False)))

    with out.each(count) as at:
        forward(code.offset(code.convert("inttoptr", roots, POINTER), at))
    scanned = code.variable(first, WORD, False)
    again, at = code.label(), scanned.get()
    with code.when(at < top.get()):
        forward(out.address(at))
        scanned.set(at + 1)
        code.repeat_while(True, again)
    return top.get()
