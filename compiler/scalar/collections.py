"""Sequences and tables in a scalar kernel. As on the host, one that grows at the end of its store shares that store."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import NamedTuple

from ppc.compiler.llvm.builder import REAL, WORD, Register
from ppc.compiler.scalar.emitter import Body, Emitter, Word
from ppc.compiler.scalar.words import (
    ENTRY,
    FALSE,
    HASH_BITS,
    HASH_FACTOR,
    NIL,
    SEQUENCES,
    STORE_HEAD,
    TABLES,
    TRUE,
    Tag,
)
from ppc.grammar.values import TYPE_KEY
from ppc.runtime import ops
from ppc.runtime.library.sequences import MAX_ITEMS

_MAX_NESTING = 200  # of what is hashed or compared, which takes room on the thread's stack


def helper(body: Body) -> Body:
    """Makes a function of an emitter and words into one of the kernel, which is written once."""
    return wraps(body)(lambda out, *args: out.call(body.__name__.strip("_"), partial(body, out), *args))


class Stretch(NamedTuple):
    first: Register  # a place in the heap
    size: Register


def stretch(out: Emitter, coll: Word) -> Stretch:
    return Stretch(out.payload(out.field(coll, 0)) + STORE_HEAD + out.field(coll, 1), out.field(coll, 2))


def view(out: Emitter, tag: Word, coll: Word, skip: Word, size: Word) -> Register:
    return out.new(tag, [out.field(coll, 0), out.field(coll, 1) + skip, size])


@helper
def blank(out: Emitter, tag: Register, before: Register, size: Register, after: Register) -> Word:
    """A collection whose items are yet to be written, with room to grow."""
    out.need(size <= MAX_ITEMS)
    place = out.allocate(STORE_HEAD - 1 + before + size + after)
    out.fill(place + 1, [before, before + size])
    with out.code.when(before + after > 0):
        out.clear(place + STORE_HEAD, before + size + after)
    return out.new(tag, [out.tagged(Tag.BLOCK, place), before, size])


def literal(out: Emitter, tag: Word, items: Sequence[Word]) -> Register:
    return out.new(tag, [out.new(Tag.BLOCK, [0, len(items), *items]), 0, len(items)])


@helper
def copied(out: Emitter, tag: Register, first: Register, size: Register) -> Word:
    made = blank(out, tag, 0, size, 0)
    out.copy(stretch(out, made).first, first, size)
    return made


def tabulated(out: Emitter, size: Register, item: Callable[[Register], Word]) -> Word:
    made = blank(out, Tag.LIST, 0, size, 0)
    first = stretch(out, made).first
    with out.each(size) as index:
        out.store(first + index, item(index))
    return made


@helper
def lengthened(out: Emitter, tag: Register, coll: Register, more: Register) -> Word:
    """With `more` items at its end, which are yet to be written."""
    store, (first, size) = out.field(coll, 0), stretch(out, coll)
    end = out.field(coll, 1) + size
    with out.code.when(ops.eq(end, out.field(store, 1)) & (end + more + (STORE_HEAD - 1) <= out.fields(store))):
        out.store(out.payload(store) + 2, end + more)
        out.give(view(out, tag, coll, 0, size + more))
    made = blank(out, tag, 0, size + more, size / 2 + ENTRY)
    out.copy(stretch(out, made).first, first, size)
    return made


def appended(out: Emitter, tag: Word, coll: Word, items: Sequence[Word]) -> Word:
    made = lengthened(out, tag, coll, len(items))
    first, size = stretch(out, made)
    out.fill(first + size - len(items), items)
    return made


@helper
def joined(out: Emitter, tag: Register, left: Register, right: Register) -> Word:
    more = stretch(out, right)
    made = lengthened(out, tag, left, more.size)
    out.copy(stretch(out, made).first + out.field(left, 2), *more)
    return made


@helper
def prepended(out: Emitter, coll: Register, item: Register) -> Word:
    store, start, (first, size) = out.field(coll, 0), out.field(coll, 1), stretch(out, coll)
    with out.code.when(ops.eq(start, out.field(store, 0)) & (start > 0)):
        out.store(out.payload(store) + 1, start - 1)
        out.store(first - 1, item)
        out.give(view(out, Tag.LIST, coll, -1, size + 1))
    made = blank(out, Tag.LIST, size / 2 + 2, size + 1, 0)
    out.store(place := stretch(out, made).first, item)
    out.copy(place + 1, first, size)
    return made


@helper
def replaced(out: Emitter, coll: Register, position: Register, item: Register) -> Word:
    made = copied(out, out.tag(coll), *stretch(out, coll))
    out.store(stretch(out, made).first + position, item)
    return made


def column(out: Emitter, table: Word, item: Callable[[Register], Word]) -> Word:
    """A list of what `item` gives for the place of each key."""
    first, size = stretch(out, table)
    return tabulated(out, size / ENTRY, lambda index: item(first + index * ENTRY + 1))


def sequence(out: Emitter, coll: Word) -> Word:
    def convert(given: Register) -> Word:
        out.give_if(ops.eq(given, NIL), lambda: empty(out, Tag.LIST))
        out.give_if(out.has(given, Tag.SET), lambda: column(out, given, out.load))
        out.need(out.has(given, Tag.MAP))
        return column(out, given, lambda key: literal(out, Tag.VECTOR, [out.load(key), out.load(key + 1)]))

    def body(given: Register) -> Word:
        out.give_if(out.has(given, *SEQUENCES), lambda: given)
        return out.attempt("as_sequence", convert, given, notes="noinline")

    return out.call("sequence", body, coll)


def empty(out: Emitter, tag: Tag) -> Word:
    return out.constants.stretch(tag, [])


# Keys.


@helper
def hashed(out: Emitter, key: Register, depth: Register) -> Word:
    with out.code.when(out.has(key, Tag.FLOAT)):  # adding zero gives both zeros one hash
        out.give(out.code.convert("bitcast", out.code.convert("bitcast", key, REAL) + 0.0, WORD))
    out.give_if(out.tag(key) < Tag.FOREIGN, lambda: key)
    out.give_if(ops.invert(out.has(key, *SEQUENCES, Tag.MAP, Tag.SET)), lambda: 0)
    out.need(depth < _MAX_NESTING)
    total, (first, size) = out.code.variable(1, WORD, False), stretch(out, key)
    with out.code.when(out.has(key, Tag.MAP, Tag.SET)):  # by a sum, as the order of entries must not matter
        with out.each(size, ENTRY) as at:
            value = hashed(out, out.load(first + at + 2), depth + 1)
            total.set(total.get() + mixed(out, mixed(out, 1, out.load(first + at)), value))
        out.give(out.bits("and", total.get(), HASH_BITS))
    with out.each(size) as index:
        total.set(mixed(out, total.get(), hashed(out, out.load(first + index), depth + 1)))
    return total.get()


def mixed(out: Emitter, total: Word, more: Word) -> Word:
    return out.bits("and", out.word(total) * HASH_FACTOR + more + out.bits("ashr", more, 40), HASH_BITS)


def equal(out: Emitter, a: Word, b: Word, depth: Word = 0) -> Register:
    return out.word(ops.eq(_equal(out, a, b, depth), TRUE))


@helper
def _equal(out: Emitter, a: Register, b: Register, depth: Register) -> Word:
    code, tags = out.code, [out.tag(each) for each in (a, b)]
    with code.when(ops.eq(tags[0] + tags[1], Tag.FLOAT)):
        out.give(out.boolean(ops.eq(*(code.convert("bitcast", each, REAL) for each in (a, b)))))
    out.give_if(ops.maximum(*tags) < Tag.FOREIGN, lambda: out.boolean(ops.eq(a, b)))
    return out.attempt("equal_objects", partial(_equal_objects, out), a, b, depth + 1, notes="noinline")


def _equal_objects(out: Emitter, a: Register, b: Register, depth: Register) -> Word:
    code = out.code
    out.need(ops.invert(out.has(a, Tag.FOREIGN) | out.has(b, Tag.FOREIGN)) & (depth < _MAX_NESTING))
    are_sequences = out.has(a, *SEQUENCES) & out.has(b, *SEQUENCES)
    out.give_if(ops.invert(are_sequences | ops.eq(out.tag(a), out.tag(b))), lambda: FALSE)
    with code.when(out.has(a, Tag.RATIO)):
        out.give(out.boolean(ops.eq(out.field(a, 0), out.field(b, 0)) & ops.eq(out.field(a, 1), out.field(b, 1))))
    out.give_if(ops.invert(out.has(a, *SEQUENCES, *TABLES)), lambda: out.boolean(ops.eq(a, b)))
    left, right = stretch(out, a), stretch(out, b)
    out.need(ops.invert(out.has(a, Tag.RECORD)))
    out.give_if(ops.invert(ops.eq(left.size, right.size)), lambda: FALSE)
    with code.when(are_sequences):
        with out.each(left.size) as at:
            is_same = equal(out, out.load(left.first + at), out.load(right.first + at), depth)
            out.give_if(ops.invert(is_same), lambda: FALSE)
        out.give(TRUE)
    with out.each(left.size, ENTRY) as at:
        place = _search(out, b, out.load(left.first + at), out.load(left.first + at + 1), depth)
        out.give_if(ops.eq(place, 0), lambda: FALSE)
        out.give_if(ops.invert(equal(out, out.load(left.first + at + 2), out.load(place), depth)), lambda: FALSE)
    return TRUE


@helper
def _search(out: Emitter, table: Register, code: Register, key: Register, depth: Register) -> Word:
    first, size = stretch(out, table)
    with out.each(size, ENTRY) as at, out.code.when(ops.eq(out.load(first + at), code)):
        out.give_if(equal(out, out.load(first + at + 1), key, depth), lambda: first + at + 2)
    return 0


@helper
def find(out: Emitter, table: Register, key: Register) -> Word:
    """The place of the key's value, or 0."""
    return _search(out, table, hashed(out, key, 0), key, 0)


def value_or(out: Emitter, table: Word, key: Word, default: Word) -> Word:
    place = find(out, table, key)
    return out.choose(place > 0, out.load(place), default)


@helper
def entered(out: Emitter, table: Register, key: Register, value: Register) -> Word:
    code = hashed(out, key, 0)
    place = _search(out, table, code, key, 0)
    out.give_if(place > 0, lambda: replaced(out, table, place - stretch(out, table).first, value))
    is_typed = out.has(table, Tag.MAP) & ops.eq(key, out.constant(TYPE_KEY))
    return appended(out, out.choose(is_typed, Tag.RECORD, out.tag(table)), table, [code, key, value])


@helper
def without(out: Emitter, table: Register, key: Register) -> Word:
    out.need(out.has(table, Tag.MAP, Tag.SET))
    place, (first, size) = find(out, table, key), stretch(out, table)
    out.give_if(ops.eq(place, 0), lambda: table)
    after = place + 1 - first
    parts = [view(out, Tag.LIST, table, *bounds) for bounds in ((0, after - ENTRY), (after, size - after))]
    return joined(out, out.tag(table), *parts)
