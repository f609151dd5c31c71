"""The usual cases of common primitives, as native code. All other cases, faults too, go to the primitive itself."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from inspect import signature
from types import MappingProxyType

from ppc.compiler.llvm.builder import REAL, WORD, Register
from ppc.compiler.scalar import chance, numbers
from ppc.compiler.scalar.collections import (
    appended,
    blank,
    column,
    empty,
    entered,
    equal,
    find,
    helper,
    joined,
    literal,
    prepended,
    replaced,
    sequence,
    stretch,
    tabulated,
    value_or,
    view,
    without,
)
from ppc.compiler.scalar.emitter import Body, Emitter, Word
from ppc.compiler.scalar.words import ENTRY, FAILURE, FALSE, NIL, SEQUENCES, TABLES, TRUE, Slot, Tag
from ppc.grammar.values import Keyword, Map, Set, Symbol, seq, vector
from ppc.runtime import ops
from ppc.runtime.distributions import RARE_DENSITIES, Dist, Family
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.library import arithmetic
from ppc.runtime.library.sequences import Reduced
from ppc.runtime.values import ABSENT, Primitive

_MAX_NUMBERS = 3  # each one doubles the code
_MAX_SORTED = 2_000  # the time grows as its square
_MAPS = (Tag.MAP, Tag.RECORD)
_TESTS_OF_TYPE = frozenset([
    "nil?", "some?", "number?", "integer?", "int?", "float?", "double?", "boolean?", "ratio?", "keyword?", "symbol?",
    "fn?", "map?", "set?", "coll?", "sequential?", "vector?", "list?", "seq?", "reduced?",
])  # fmt: skip
_EXAMPLES = MappingProxyType({
    Tag.FLOAT: 0.5, Tag.INTEGER: 1, Tag.NIL: None, Tag.BOOLEAN: True, Tag.KEYWORD: Keyword("k"),
    Tag.SYMBOL: Symbol("s"), Tag.ATOM: "", Tag.RATIO: Fraction(1, 2), Tag.LIST: seq(()), Tag.VECTOR: vector(()),
    Tag.MAP: Map(), Tag.RECORD: Map(), Tag.SET: Set(), Tag.CLOSURE: arithmetic.equals, Tag.DIST: Dist(normal, (0, 1)),
    Tag.REDUCED: Reduced(None),
})  # fmt: skip


def shortcut(primitive: Primitive, count: int) -> Body | None:
    """A function of an emitter and `count` words."""
    if isinstance(primitive.run, Family):
        return chance.constructor(primitive.run, count)
    if primitive.name in _SHORTCUTS:
        return _SHORTCUTS[primitive.name] if _takes(_SHORTCUTS[primitive.name], count + 1) else None
    if primitive.name in _TESTS_OF_TYPE and count == 1:
        return partial(_test_of_type, primitive)
    if (op := RARE_DENSITIES.get(primitive.name)) and _takes(op.applies, count - 1):
        return lambda out, *args: numbers.computed(out, op, *[numbers.real(out, arg) for arg in args])
    if primitive in arithmetic.TABLE and 0 < count <= _MAX_NUMBERS and _takes(primitive.run, count):
        return lambda out, *args: numbers.by_type(out, primitive.run, *args)
    return None


def _takes(function: Callable[..., object], count: int) -> bool:
    try:
        signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _test_of_type(primitive: Primitive, out: Emitter, value: Word) -> Word:
    passing = sum(1 << tag for tag, example in _EXAMPLES.items() if primitive.run(example))
    out.need(ops.invert(out.has(value, Tag.FOREIGN)))
    return out.boolean(out.bits("and", out.bits("lshr", passing, out.tag(value)), 1) > 0)


# Sequences.


def _size(out: Emitter, coll: Word) -> Register:
    def body(given: Register) -> Word:
        out.give_if(out.has(given, Tag.MAP, Tag.SET), lambda: out.field(given, 2) / ENTRY)
        return out.field(sequence(out, given), 2)

    return out.call("size", body, coll)


def _given(default: Word | None) -> Word:
    return NIL if default is None else default


def _item_or(out: Emitter, coll: Word, index: Word, default: Word | None = None) -> Word:
    first, size = stretch(out, sequence(out, coll))
    is_inside = out.bits("icmp ult", index, size)
    out.need(default is not None or is_inside)
    return out.choose(is_inside, out.load(out.choose(is_inside, first + index, 0)), _given(default))


def _nth(out: Emitter, coll: Word, index: Word, default: Word | None = None) -> Word:
    out.need(out.has(coll, *SEQUENCES, Tag.NIL))
    out.give_if(out.has(coll, Tag.NIL) & out.has(index, Tag.INTEGER), lambda: _given(default))
    return _item_or(out, coll, out.integer(index), default)


def _last(out: Emitter, coll: Word) -> Word:
    return _item_or(out, coll, _size(out, coll) - 1, NIL)


def _part(out: Emitter, tag: Tag, coll: Word, start: Word, end: Word | None = None) -> Word:
    items = sequence(out, coll)
    size = out.field(items, 2)
    start, end = (ops.clamp(out.word(bound), 0, size) for bound in (start, size if end is None else end))
    return view(out, tag, items, start, end - start)


def _or_nil(out: Emitter, items: Word) -> Word:
    return out.choose(out.field(items, 2) > 0, items, NIL)


def _as(tag: Tag, out: Emitter, coll: Word) -> Word:
    return out.tagged(tag, out.payload(sequence(out, coll)))


def _subvec(out: Emitter, coll: Word, start: Word, end: Word | None = None) -> Word:
    out.need(out.has(coll, *SEQUENCES))
    low, high = out.integer(start), out.field(coll, 2) if end is None else out.integer(end)
    out.need((low >= 0) & (low <= high) & (high <= out.field(coll, 2)))
    return view(out, Tag.VECTOR, coll, low, high - low)


def _peek(out: Emitter, coll: Word) -> Word:
    out.need(out.has(coll, *SEQUENCES))
    return _item_or(out, coll, out.choose(out.has(coll, Tag.VECTOR), out.field(coll, 2) - 1, 0), NIL)


def _pop(out: Emitter, coll: Word) -> Word:
    out.need(out.has(coll, *SEQUENCES))
    out.need((size := out.field(coll, 2)) > 0)
    return view(out, out.tag(coll), coll, out.choose(out.has(coll, Tag.VECTOR), 0, 1), size - 1)


@helper
def _conj(out: Emitter, coll: Register, item: Register) -> Word:
    out.give_if(out.has(coll, Tag.VECTOR), lambda: appended(out, Tag.VECTOR, coll, [item]))
    out.give_if(out.has(coll, Tag.LIST, Tag.NIL), lambda: prepended(out, sequence(out, coll), item))
    out.give_if(out.has(coll, Tag.SET), lambda: entered(out, coll, item, item))
    out.need(out.has(coll, *_MAPS) & out.has(item, *SEQUENCES))
    first, size = stretch(out, item)
    out.need(ops.eq(size, 2))
    return entered(out, coll, out.load(first), out.load(first + 1))


def _into(out: Emitter, coll: Word, more: Word) -> Word:
    items = sequence(out, more)
    out.give_if(out.has(coll, Tag.VECTOR), lambda: joined(out, Tag.VECTOR, coll, items))
    total, (first, size) = out.code.variable(coll, WORD, False), stretch(out, items)
    with out.each(size) as at:
        total.set(_conj(out, total.get(), out.load(first + at)))
    return total.get()


def _range(out: Emitter, first: Word, second: Word | None = None) -> Word:
    start, end = (0, out.integer(first)) if second is None else (out.integer(first), out.integer(second))
    return tabulated(out, ops.maximum(end - start, 0), lambda index: out.from_integer(index + start))


def _reverse(out: Emitter, coll: Word) -> Word:
    first, size = stretch(out, sequence(out, coll))
    return tabulated(out, size, lambda index: out.load(first + size - 1 - index))


def _shortest(out: Emitter, colls: Word) -> Word:
    (first, count), least = stretch(out, sequence(out, colls)), out.code.variable(2**62, WORD, False)
    out.need(count > 0)
    with out.each(count) as at:
        least.set(ops.minimum(least.get(), _size(out, out.load(first + at))))
    return out.from_integer(least.get())


def _sorted(out: Emitter, keys: Word, coll: Word) -> Word:
    """Each item goes to its key's rank. Ratios, which floats may confuse, and long sequences are left to the host."""
    (numbers_, size), items = stretch(out, sequence(out, keys)), stretch(out, sequence(out, coll))
    out.need(ops.eq(size, items.size) & (size <= _MAX_SORTED))

    def key(at: Register) -> Word:
        out.need(out.has(given := out.load(numbers_ + at), Tag.FLOAT, Tag.INTEGER))
        out.need(ops.eq(number := numbers.real(out, given).register, number))
        return number

    floats, made = stretch(out, tabulated(out, size, key)).first, blank(out, Tag.LIST, 0, size, 0)
    with out.each(size) as at:
        own, place = out.load(floats + at, REAL), out.code.variable(stretch(out, made).first, WORD, False)
        with out.each(size) as other:
            rival = out.load(floats + other, REAL)
            place.set(place.get() + out.choose(ops.where(other < at, rival <= own, rival < own), 1, 0))
        out.store(place.get(), out.load(items.first + at))
    return made


# Tables.


@helper
def _get_or(out: Emitter, coll: Register, key: Register, default: Register) -> Word:
    out.give_if(out.has(coll, *TABLES), lambda: value_or(out, coll, key, default))
    out.give_if(out.has(coll, Tag.NIL), lambda: default)
    out.need(out.has(coll, Tag.VECTOR))
    return _item_or(out, coll, out.integer(key), default)


def _invoke(out: Emitter, function: Word, argument: Word, default: Word | None = None) -> Word:
    out.give_if(out.has(function, Tag.KEYWORD), lambda: _get_or(out, argument, function, _given(default)))
    out.give_if(out.has(function, *TABLES), lambda: _get_or(out, function, argument, _given(default)))
    out.need(out.has(function, Tag.VECTOR))
    return _nth(out, function, argument, default)


def _contains(out: Emitter, coll: Word, key: Word) -> Word:
    out.give_if(out.has(coll, *TABLES), lambda: out.boolean(find(out, coll, key) > 0))
    out.give_if(out.has(coll, Tag.NIL), lambda: FALSE)
    out.need(out.has(coll, Tag.VECTOR))
    return out.boolean(out.bits("icmp ult", out.integer(key), out.field(coll, 2)))


@helper
def _assoc_one(out: Emitter, coll: Register, key: Register, value: Register) -> Word:
    table = out.choose(out.has(coll, Tag.NIL), empty(out, Tag.MAP), coll)
    out.give_if(out.has(table, *_MAPS), lambda: entered(out, table, key, value))
    out.need(out.has(coll, Tag.VECTOR))
    index, size = out.integer(key), out.field(coll, 2)
    out.give_if(ops.eq(index, size), lambda: appended(out, Tag.VECTOR, coll, [value]))
    out.need(out.bits("icmp ult", index, size))
    return replaced(out, coll, index, value)


def _assoc(out: Emitter, coll: Word, *flat: Word) -> Word:
    out.need(bool(flat) and len(flat) % 2 == 0)
    return reduce(lambda table, entry: _assoc_one(out, table, *entry), zip(flat[::2], flat[1::2], strict=False), coll)


def _hash_map(out: Emitter, *flat: Word) -> Word:
    return _assoc(out, blank(out, Tag.MAP, 0, 0, len(flat) // 2 * ENTRY), *flat) if flat else empty(out, Tag.MAP)


def _merge(out: Emitter, table: Word, more: Word) -> Word:
    out.need(out.has(table, *_MAPS) & out.has(more, Tag.MAP))
    return _into(out, table, more)


def _side(offset: int, out: Emitter, table: Word) -> Word:
    out.need(out.has(table, Tag.MAP))
    return _or_nil(out, column(out, table, lambda key: out.load(key + offset)))


def _memo(out: Emitter, table: Word) -> Word:
    return out.choose(out.has(table, Tag.MEMO), table, empty(out, Tag.MEMO))


def _method(out: Emitter, this: Word, key: Word) -> Word:
    out.need(out.has(this, *_MAPS))
    out.need(out.is_true(found := value_or(out, this, key, NIL)))
    return found


# A run's state, and functions.


def _write(out: Emitter, cell: Word, value: Word) -> Word:
    out.store(Slot.STATE, entered(out, out.load(Slot.STATE), cell, value))
    return NIL


def _new_cell(out: Emitter) -> Word:
    out.store(Slot.CELLS, count := out.load(Slot.CELLS) + 1)
    return out.tagged(Tag.CELL, count)


def _recurring_through(out: Emitter, function: Word, itself: Word) -> Word:
    out.give_if(ops.invert(out.has(function, Tag.CLOSURE)), lambda: function)
    place = out.allocate(count := out.fields(function))
    out.copy(place + 1, out.payload(function) + 1, count)
    out.store(place + 2, itself)
    return out.tagged(Tag.CLOSURE, place)


def _unreduced(out: Emitter, value: Word) -> Word:
    out.give_if(out.has(value, Tag.REDUCED), lambda: out.field(value, 0))
    return value


_SHORTCUTS: MappingProxyType[str, Body] = MappingProxyType({
    **dict.fromkeys(["identity", "ppc/present"], lambda out, value: value),
    "not": lambda out, value: out.boolean(ops.invert(out.is_true(value))),
    "boolean": lambda out, value: out.boolean(out.is_true(value)),
    "true?": lambda out, value: out.boolean(ops.eq(value, TRUE)),
    "false?": lambda out, value: out.boolean(ops.eq(value, FALSE)),
    "=": lambda out, a, b: out.boolean(equal(out, a, b)),
    "not=": lambda out, a, b: out.boolean(ops.invert(equal(out, a, b))),
    "vector": lambda out, *items: literal(out, Tag.VECTOR, items),
    "list": lambda out, *items: literal(out, Tag.LIST, items),
    "vec": partial(_as, Tag.VECTOR),
    "sequence": partial(_as, Tag.LIST),
    "seq": lambda out, coll: _or_nil(out, _as(Tag.LIST, out, coll)),
    "count": lambda out, coll: out.from_integer(_size(out, coll)),
    "empty?": lambda out, coll: out.boolean(ops.eq(_size(out, coll), 0)),
    "not-empty": lambda out, coll: out.choose(_size(out, coll) > 0, coll, NIL),
    "nth": _nth,
    "first": lambda out, coll: _item_or(out, coll, 0, NIL),
    "second": lambda out, coll: _item_or(out, coll, 1, NIL),
    "last": _last,
    "rest": lambda out, coll: _part(out, Tag.LIST, coll, 1),
    "next": lambda out, coll: _or_nil(out, _part(out, Tag.LIST, coll, 1)),
    "butlast": lambda out, coll: _or_nil(out, _part(out, Tag.LIST, coll, 0, _size(out, coll) - 1)),
    "nthnext": lambda out, coll, count: _or_nil(out, _part(out, Tag.LIST, coll, out.integer(count))),
    "drop": lambda out, count, coll: _part(out, Tag.LIST, coll, out.integer(count)),
    "take": lambda out, count, coll: _part(out, Tag.LIST, coll, 0, out.integer(count)),
    "subvec": _subvec,
    "peek": _peek,
    "pop": _pop,
    "conj": lambda out, coll, item: _conj(out, coll, item),
    "into": _into,
    "cons": lambda out, item, coll: prepended(out, sequence(out, coll), item),
    "concat": lambda out, a, b=NIL: joined(out, Tag.LIST, sequence(out, a), sequence(out, b)),
    "range": _range,
    "repeat": lambda out, count, item: tabulated(out, ops.maximum(out.integer(count), 0), lambda _: item),
    "reverse": _reverse,
    "set": lambda out, coll: _into(out, empty(out, Tag.SET), coll),
    "distinct": lambda out, coll: sequence(out, _into(out, empty(out, Tag.SET), coll)),
    "reduced": lambda out, value: out.new(Tag.REDUCED, [value]),
    "unreduced": _unreduced,
    "ppc/indexed": sequence,
    "ppc/item": lambda out, coll, index: _item_or(out, coll, out.integer(index)),
    "ppc/push": lambda out, coll, item: appended(out, Tag.VECTOR, coll, [item]),
    "ppc/sized": lambda out, coll, size: _as(Tag.LIST, out, coll),
    "ppc/sort-with-keys": _sorted,
    "ppc/shortest": _shortest,
    **dict.fromkeys(["ppc/column", "ppc/grouped"], lambda out, a, b: NIL),
    "get": lambda out, coll, key, default=NIL: _get_or(out, coll, key, default),
    "ppc/invoke": _invoke,
    "contains?": _contains,
    "assoc": _assoc,
    **dict.fromkeys(["dissoc", "disj"], lambda out, table, key: without(out, table, key)),
    "hash-map": _hash_map,
    "hash-set": lambda out, *members: reduce(partial(_conj, out), members, empty(out, Tag.SET)),
    "merge": _merge,
    "keys": partial(_side, 0),
    "vals": partial(_side, 1),
    "ppc/method": _method,
    "ppc/lookup": lambda out, table, key: value_or(out, _memo(out, table), key, out.constant(ABSENT)),
    "ppc/enter": lambda out, table, key, value: entered(out, _memo(out, table), key, value),
    "ppc/absent?": lambda out, value: out.boolean(ops.eq(value, out.constant(ABSENT))),
    "ppc/read": lambda out, cell: value_or(out, out.load(Slot.STATE), cell, NIL),
    "ppc/write": _write,
    "ppc/new-cell": _new_cell,
    "ppc/recurring-through": _recurring_through,
    "param": lambda out, name, value: out.choose(out.has(name, Tag.KEYWORD), value, FAILURE),
    "ppc/continuous?": chance.is_continuous,
    "ppc/log-total": chance.log_total,
    **dict.fromkeys(["sample", "sample*"], chance.sample),
    "observe": chance.observe,
    "observe*": chance.log_density,
    "factor": chance.factor,
})  # fmt: skip
