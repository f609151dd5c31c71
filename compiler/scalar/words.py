"""How values lie in a heap of 64-bit words.

A word is a float, or else a NaN that holds a tag and a payload. An object's payload is its place in the heap, where
its fields follow their count. Sizes and other plain integers in fields look like tiny floats, so nothing follows them.
"""

from collections.abc import Iterable
from enum import IntEnum

PAYLOAD_BITS = 46
PAYLOAD = (1 << PAYLOAD_BITS) - 1
TAG_BASE = 0x3FFE0  # the high bits of the negative NaN that arithmetic makes; a tag is added to them
INTEGER_LIMIT = 1 << PAYLOAD_BITS - 1
HASH_FACTOR, HASH_BITS = 1_000_003, (1 << 40) - 1
MAX_ARGUMENTS = 4_096  # written out in one call; `apply` has no limit


class Tag(IntEnum):
    FLOAT = 0
    INTEGER = 1
    NIL = 2
    BOOLEAN = 3
    FAILURE = 4
    CELL = 5  # made by the kernel
    KEYWORD = 6  # these four are places in the host's table
    SYMBOL = 7
    ATOM = 8  # anything else that equals only itself
    FOREIGN = 9  # anything else; only the host can compare it
    RATIO = 10  # top, bottom
    LIST = 11  # these six are a stretch of a store: the store, the start, the size
    VECTOR = 12
    MAP = 13  # in these four, an entry is three items: the key's hash, the key, the value
    RECORD = 14
    SET = 15
    MEMO = 16
    CLOSURE = 17  # code, what its own name means or nil, captured values
    DIST = 18  # family, arguments
    REDUCED = 19
    OUTCOME = 20  # the result, the predictions or nil
    BLOCK = 21  # a store: where its used items begin and end, then items; a continuation; or a paused run


FIRST_OBJECT = Tag.RATIO
SEQUENCES, TABLES = (Tag.LIST, Tag.VECTOR), (Tag.MAP, Tag.RECORD, Tag.SET, Tag.MEMO)
STORE_HEAD, ENTRY = 3, 3  # the words before a store's items, and those of an entry


class Slot(IntEnum):
    """The heap's first words. The arguments of a call come next, then the constants, then what runs make."""

    TOP = 0  # of what is in use
    ROOM = 1  # past this, it is time to collect
    END = 2
    LIMIT = 3  # a run pauses at its next call if the top is past this
    LIMIT_ONCE_WEIGHED = 4
    FUEL = 5  # calls left before the host gets an iteration
    STATE = 6
    LOG_WEIGHT = 7
    HAS_DRAWN = 8
    CELLS = 9
    GENERATOR = 10
    HOST = 11
    HISTORY = 12  # a hash of what the run has observed
    ARGUMENTS = 13


FIRST_CONSTANT = Slot.ARGUMENTS + MAX_ARGUMENTS


def word(tag: Tag, payload: int = 0) -> int:
    """As a signed integer."""
    return (tag - 32 << PAYLOAD_BITS) | payload & PAYLOAD


def tag_of(value: int) -> Tag:
    return Tag(max(0, (value >> PAYLOAD_BITS & 0x3FFFF) - TAG_BASE))


def mixed(hashes: Iterable[int]) -> int:
    """The hash of a sequence."""
    total = 1
    for each in hashes:
        total = (total * HASH_FACTOR + each + (each >> 40)) & HASH_BITS
    return total


NIL, FALSE, TRUE, FAILURE = word(Tag.NIL), word(Tag.BOOLEAN), word(Tag.BOOLEAN, 1), word(Tag.FAILURE)
