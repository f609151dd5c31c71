"""The host's side of a heap: values to words, and words to values."""

import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ppc.compiler.scalar import words
from ppc.compiler.scalar.words import ENTRY, INTEGER_LIMIT, PAYLOAD, SEQUENCES, STORE_HEAD, Tag, tag_of, word
from ppc.grammar import ir
from ppc.grammar.values import TYPE_KEY, Char, Keyed, Keyword, Map, Seq, Set, Symbol, Value
from ppc.runtime.coercion import listed
from ppc.runtime.distributions import FAMILIES, Dist
from ppc.runtime.library.sequences import Reduced
from ppc.runtime.population import Array
from ppc.runtime.values import Cell, Closure, Memo, Primitive, Window

Function = ir.Fn | Primitive
_ATOM_TAGS = {Keyword: Tag.KEYWORD, Symbol: Tag.SYMBOL, str: Tag.ATOM, Char: Tag.ATOM, Cell: Tag.ATOM}
_TABLE_TYPES: dict[Tag, type[Keyed]] = {Tag.MAP: Map, Tag.RECORD: Map, Tag.SET: Set, Tag.MEMO: Memo}
_TABLE_TAGS = {Map: Tag.MAP, Set: Tag.SET, Memo: Tag.MEMO}
_FLOAT, _INTEGER = struct.Struct("d"), struct.Struct("q")
_NAN = 0x7FF8 << 48


class _Made(NamedTuple):
    """A cell that the kernel made."""

    word: int


class Atoms:
    """The values that stay with the host."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._places: dict[object, int] = {}

    def word(self, value: Value) -> int:
        tag = _ATOM_TAGS.get(type(value), Tag.FOREIGN)
        place = self._places.setdefault(_key(value), len(self.values))
        if place == len(self.values):
            self.values.append(value)
        return word(tag, place)

    def copy(self) -> "Atoms":
        atoms = Atoms()
        atoms.values, atoms._places = self.values.copy(), self._places.copy()
        return atoms

    def keep_first(self, count: int) -> None:
        while len(self.values) > count:
            del self._places[_key(self.values.pop())]


def _key(value: Value) -> object:
    return value if type(value) in _ATOM_TAGS else id(value)


class Writer:
    """Makes `fresh` words, which belong in the heap from `start` on. `code` gives a function's number."""

    def __init__(self, start: int, atoms: Atoms, code: Callable[[Function], int]) -> None:
        self.start, self.atoms, self.code = start, atoms, code
        self.fresh: list[int] = []
        self.known: dict[int, tuple[Value, int]] = {}  # by identity; the value is held so that its id stays its own

    def word(self, value: Value) -> int:
        kind = type(value)
        if kind is float:
            return _INTEGER.unpack(_FLOAT.pack(value))[0] if value == value else _NAN
        if kind is int and abs(value) < INTEGER_LIMIT:
            return word(Tag.INTEGER, value)
        if kind is bool or value is None:
            return words.NIL if value is None else word(Tag.BOOLEAN, value)
        if kind in _ATOM_TAGS or kind is _Made:
            return value.word if kind is _Made else self.atoms.word(value)
        if id(value) not in self.known:
            self.known[id(value)] = (value, self._object(value))
        return self.known[id(value)][1]

    def place(self, tag: Tag, fields: Sequence[int]) -> int:
        self.fresh.append(len(fields))
        self.fresh += fields
        return word(tag, self.start + len(self.fresh) - len(fields) - 1)

    def stretch(self, tag: Tag, items: Sequence[int]) -> int:
        return self.place(tag, [self.place(Tag.BLOCK, [0, len(items), *items]), 0, len(items)])

    def hash(self, key: Value) -> int:
        """As the kernel's."""
        if isinstance(key, Seq):
            return words.mixed(map(self.hash, key))
        if type(key) in (Map, Set) and not key.entry(TYPE_KEY):
            return 1 + sum(words.mixed(map(self.hash, entry)) for entry in key.entries()) & words.HASH_BITS
        own = self.word(key + 0.0 if type(key) is float else key)
        return own if tag_of(own) < Tag.FOREIGN else 0

    def _object(self, value: Value) -> int:
        kind = type(value)
        if kind is Seq or (kind is Window and not value.is_endless):
            return self.stretch(SEQUENCES[value.is_vector], list(map(self.word, listed(value))))
        if kind in _TABLE_TAGS:
            entries = [(self.hash(key), self.word(key), self.word(item)) for key, item in value.entries()]
            tag = Tag.RECORD if kind is Map and value.entry(TYPE_KEY) else _TABLE_TAGS[kind]
            return self.stretch(tag, [each for entry in entries for each in entry])
        if kind is Fraction and max(abs(value.numerator), value.denominator) < INTEGER_LIMIT:
            return self.place(Tag.RATIO, list(map(self.word, value.as_integer_ratio())))
        if kind is Closure:
            return self.place(Tag.CLOSURE, [self.code(value.code), *map(self.word, (value.itself, *value.captured))])
        if kind is Primitive:
            return self.place(Tag.CLOSURE, [self.code(value), words.NIL])
        if kind is Dist and value.family in FAMILIES:
            return self.place(Tag.DIST, [FAMILIES.index(value.family), *map(self.word, value.args)])
        return self.place(Tag.REDUCED, [self.word(value.value)]) if kind is Reduced else self.atoms.word(value)


class Reader:
    """`constants` are the values of some words, and `functions` those of the numbers in closures."""

    def __init__(self, heap: Array, atoms: Atoms, constants: dict[int, Value], functions: dict[int, Function]) -> None:
        self.heap, self.atoms, self.constants, self.functions = heap, atoms, constants, functions
        self.known: dict[int, Value] = {}
        self.met: list[tuple[Value, int]] = []  # objects, with their words
        self.words_read = 0

    def value(self, given: int) -> Value:
        tag, payload = tag_of(given), given & PAYLOAD
        if tag is Tag.FLOAT:
            return _FLOAT.unpack(_INTEGER.pack(given))[0]
        if tag is Tag.INTEGER:
            return (payload ^ INTEGER_LIMIT) - INTEGER_LIMIT
        if tag < Tag.KEYWORD:
            return None if tag is Tag.NIL else bool(payload) if tag is Tag.BOOLEAN else _Made(given)
        if tag < words.FIRST_OBJECT:
            return self.atoms.values[payload]
        if given not in self.known:
            self.known[given] = self.constants[given] if given in self.constants else self._object(tag, payload)
            self.met.append((self.known[given], given))
        return self.known[given]

    def _object(self, tag: Tag, place: int) -> Value:
        first, *others = self.heap[place + 1 : place + 1 + self.heap[place]].tolist()
        if tag in SEQUENCES or tag in _TABLE_TYPES:
            start = (first & PAYLOAD) + STORE_HEAD + others[0]
            items = self.heap[start : start + others[1]].tolist()
            self.words_read += len(items)
            if tag in SEQUENCES:
                return Seq(list(map(self.value, items)), tag is Tag.VECTOR, 0, len(items), 1)
            return _TABLE_TYPES[tag](zip(*(map(self.value, items[at::ENTRY]) for at in (1, 2)), strict=True))
        parts = list(map(self.value, others))
        if tag is Tag.CLOSURE:
            function = self.functions[first]
            return function if isinstance(function, Primitive) else Closure(function, parts[1:], parts[0])
        if tag is Tag.DIST:
            return Dist(FAMILIES[first], parts)
        return Fraction(self.value(first), *parts) if tag is Tag.RATIO else Reduced(self.value(first))


def tags_of(many: Array) -> Array:
    return np.maximum((many >> words.PAYLOAD_BITS & 0x3FFFF) - words.TAG_BASE, 0)
