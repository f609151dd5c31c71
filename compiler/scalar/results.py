"""The outcomes in a heap as the interpreter's kind of value, so that one summary serves every engine."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ppc.compiler.scalar.heap import Reader, tags_of
from ppc.compiler.scalar.words import ENTRY, PAYLOAD, PAYLOAD_BITS, STORE_HEAD, Tag
from ppc.grammar.values import Map, Value, identity, vector
from ppc.runtime.base_batch import BaseBatch
from ppc.runtime.ops import Kind
from ppc.runtime.population import Array, Column, Indices, Population
from ppc.runtime.results.outcomes import label_of
from ppc.runtime.values import ABSENT, Choice, Quotient

_MERGED_TAGS = np.array([{Tag.VECTOR: Tag.LIST, Tag.RECORD: Tag.MAP, Tag.MEMO: Tag.MAP}.get(tag, tag) for tag in Tag])


class Results:
    def __init__(self, reader: Reader, batch: BaseBatch) -> None:
        self.reader, self.heap, self.batch = reader, reader.heap, batch

    def outcome(self, place: Population, runs: Array) -> Value:
        """The results, paired with the predictions."""
        first = (runs & PAYLOAD) + 1
        predictions = self.heap[first + 1]
        made = np.flatnonzero(tags_of(predictions) != Tag.NIL)
        return vector([self.read(place, None, self.heap[first]), self.read(place, made, predictions[made])])

    def read(self, place: Population, positions: Indices | None, words: Array) -> Value:
        """The words of the particles at these positions. The others have no value."""
        if not len(words):
            return ABSENT
        tags = tags_of(words)
        if len(words) == place.size and tags[0] < Tag.RATIO and (tags == tags[0]).all():
            if (words == words[0]).all():
                return self.reader.value(words.item(0))
            if tags[0] <= Tag.BOOLEAN:
                return self._alike(Tag(tags[0]), place, words)
        return _Unread(self, place, np.arange(place.size) if positions is None else positions, words)

    def choice(self, place: Population, positions: Indices, words: Array) -> tuple[Column, list[Value]]:
        tags, numbers, options = _MERGED_TAGS[tags_of(words)], np.zeros(place.size), [ABSENT]
        for tag in map(Tag, np.flatnonzero(np.bincount(tags)).tolist()):
            members = np.flatnonzero(tags == tag)
            if tag in (Tag.FLOAT, Tag.INTEGER, Tag.BOOLEAN, Tag.RATIO, Tag.LIST, Tag.MAP):
                part = place if len(members) == place.size else place.subset(positions[members])
                codes, more = np.zeros(1, np.intp), [self._alike(tag, part, words[members])]
            else:
                codes, more = self._distinct(words[members], label_of)
            numbers[positions[members]] = len(options) + codes
            options += more
        return Column(self.batch, place, numbers, Kind.INT), options

    def _alike(self, tag: Tag, place: Population, words: Array) -> Value:
        if tag is Tag.FLOAT:
            return Column(self.batch, place, words.view(float), Kind.FLOAT)
        if tag is Tag.INTEGER:
            return Column(self.batch, place, (words << 64 - PAYLOAD_BITS >> 64 - PAYLOAD_BITS).astype(float), Kind.INT)
        if tag is Tag.BOOLEAN:
            return Column(self.batch, place, words & 1 > 0, Kind.BOOL)
        if tag is Tag.RATIO:
            return Quotient(*(self._alike(Tag.INTEGER, place, self.heap[(words & PAYLOAD) + at]) for at in (1, 2)))
        return (self._sequence if tag is Tag.LIST else self._table)(place, *self._stretches(words))

    def _stretches(self, words: Array) -> tuple[Indices, Indices]:
        store, start, size = (self.heap[(words & PAYLOAD) + at] for at in (1, 2, 3))
        return (store & PAYLOAD) + STORE_HEAD + start, size

    def _sequence(self, place: Population, first: Indices, sizes: Indices) -> Value:
        members, shared = np.arange(place.size), np.arange(sizes.min())
        block = self.heap[first + shared[:, None]]  # what all have, most often floats, is read at once
        are_floats = tags_of(block).max(axis=1) == Tag.FLOAT
        items = [
            self._alike(Tag.FLOAT, place, row) if is_float else self.read(place, None, row)
            for row, is_float in zip(block, are_floats.tolist(), strict=True)
        ]
        for index in range(len(shared), sizes.max()):
            members = members[sizes[members] > index]
            items.append(self.read(place, members, self.heap[first[members] + index]))
        return vector(items)

    def _table(self, place: Population, first: Indices, sizes: Indices) -> Value:
        counts = sizes // ENTRY
        owners = np.arange(place.size).repeat(counts)
        places = (first - ENTRY * (counts.cumsum() - counts)).repeat(counts) + ENTRY * np.arange(len(owners)) + 1
        codes, keys = self._distinct(self.heap[places], identity)
        groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        return Map(
            (key, self.read(place, owners[at], self.heap[places[at] + 1]))
            for key, at in zip(keys, groups, strict=False)
        )

    def _distinct(self, words: Array, key: Callable[[Value], object]) -> tuple[Indices, list[Value]]:
        """Each word's place among the distinct values, which are in the order met."""
        unique, firsts, inverse = np.unique(words, return_index=True, return_inverse=True)
        codes, found = np.empty(len(unique), np.intp), dict[object, tuple[int, Value]]()
        for at in firsts.argsort():
            value = self.reader.value(unique.item(at))
            codes[at] = found.setdefault(key(value), (len(found), value))[0]
        return codes[inverse], [value for _, value in found.values()]


class _Unread(Choice):
    """It is read one level at a time, when asked, so a deep value takes no recursion."""

    def __init__(self, results: Results, place: Population, positions: Indices, words: Array) -> None:
        self._request = (results, place, positions, words)

    @cached_property
    def _choice(self) -> tuple[Column, list[Value]]:
        return Results.choice(*self._request)

    @property
    def tag(self) -> Column:  # type: ignore[override]
        return self._choice[0]

    @property
    def options(self) -> Sequence[Value]:  # type: ignore[override]
        return self._choice[1]
