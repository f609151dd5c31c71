"""The evaluator of data: it works out terms that depend on the data alone, a whole plate at a time."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppc.compiler.graph.emitter import code_of
from ppc.compiler.graph.simplify import ITEM, SIZED, call, substitute
from ppc.compiler.graph.terms import (
    Call,
    Constant,
    Each,
    Effect,
    Global,
    If,
    Input,
    Lambda,
    Source,
    Symbol,
    Term,
    walk,
)
from ppc.grammar import ir
from ppc.grammar.errors import Span
from ppc.grammar.values import Keyed, Keyword, Seq, Value, seq
from ppc.runtime.batch import Batch
from ppc.runtime.coercion import listed, truth
from ppc.runtime.context import Context
from ppc.runtime.distributions import Dist
from ppc.runtime.evaluator import Env
from ppc.runtime.islands import Layout
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.library.columns import elementwise, of_one_type, taken
from ppc.runtime.library.statistics import SUMMARIES
from ppc.runtime.stores import Numbers, RowMaps, Zipped, columns_of, numbers_in, size_of
from ppc.runtime.values import Closure, Primitive, is_data

_GENERATORS = ("range", "repeat", "identity-matrix", "zero-vector", "zero-matrix")


@dataclass(frozen=True)
class _Column:
    """One value for each iteration."""

    items: Seq


def _of_array(numbers: NDArray[Any]) -> _Column:
    return _Column(Seq(Numbers(numbers), False, 0, len(numbers), 1))


def _inner_products(first: Value, second: Value) -> NDArray[Any] | None:
    """Of one vector of floats with each row of a matrix."""
    rows, weights = (first, second) if isinstance(first, _Column) else (second, first)
    matrix = numbers_in(rows.items)
    numbers = of_one_type(weights) if isinstance(weights, Seq) else None
    if matrix is None or numbers is None or matrix.shape[1:] != numbers.shape:
        return None
    return matrix @ numbers if numbers.dtype == float and matrix.dtype != bool else None


class _Machine(Batch):
    """It adds up a sequence of numbers with one call of `+`, since a loop in Lisp takes many steps for each."""

    def enter(self, closure: Closure, args: Sequence[Value]) -> tuple[ir.Node, Env]:
        body, env = super().enter(closure, args)
        library = standard_library()
        if closure.code is library["ppc/fold"].node:
            function, initial, items, start = args
            is_sum = function is library["+"] and isinstance(items, Seq) and start < items.size
            if is_sum and {type(initial), *map(type, items)} <= {int, float}:
                return ir.Const(body.span, function.run(initial, *list(items)[start:])), env
        return body, env


class Data:
    """The inputs that are known. Its methods raise `Error` where the program would."""

    def __init__(self, inputs: Mapping[Input, Value], context: Context, span: Span) -> None:
        self.inputs: dict[Symbol, Value] = dict(inputs.items())
        self._span, self._machine = span, _Machine(context, Layout(1), np.random.default_rng(0))
        self._values: dict[Term, Value] = {}
        self._folded: dict[Term, Term | None] = {}

    def with_inputs(self, more: Mapping[Input, Value]) -> "Data":
        other = copy.copy(self)
        other.inputs, other._values, other._folded = {**self.inputs, **dict(more.items())}, dict(self._values), {}
        return other

    def knows(self, term: Term) -> bool:
        return term.is_data and term.free <= self.inputs.keys() and not term.latent & Effect.ENDLESS

    def size(self, term: Term) -> int | None:
        return int(self.value(term)) if self.knows(term) else None

    def value(self, term: Term) -> Value:
        """Of a term that it `knows`."""
        if isinstance(term, Constant | Symbol):
            return term.value if isinstance(term, Constant) else self.inputs[term]
        if term not in self._values:
            with np.errstate(all="ignore"):
                self._values[term] = self._evaluated(term)
        return self._values[term]

    def folded(self, term: Term) -> Term | None:
        """Its value as a term, if that is no longer than the data in it, or is a summary of them."""
        if isinstance(term, Constant | Global | Lambda | Source) or term.op in _GENERATORS or not self.knows(term):
            return None
        if term not in self._folded:
            self._folded[term] = self._shorter(term)
        return self._folded[term]

    def _shorter(self, term: Term) -> Term | None:
        leaves = [part for part in walk(term) if isinstance(part, Constant | Input)]
        given = [value for value in map(self.value, leaves) if isinstance(value, Seq | Keyed)]
        if not given and not term.free:
            return None  # a formula in constants is clearer as the user wrote it
        value = self.value(term)
        if isinstance(value, Dist) and is_data(seq(value.args)):
            return call(value.family.name, *map(Constant, value.args)) if term.op != value.family.name else None
        is_summary = any(part.op in SUMMARIES for part in walk(term))
        return Constant(value) if is_data(value) and (is_summary or size_of([value]) <= size_of(given)) else None

    def _evaluated(self, term: Term) -> Value:
        if isinstance(term, Each):
            size = self.value(term.size)
            return (
                self._spread(self._over(term.body, {term.index: _of_array(np.arange(size))}, size), size)
                if size
                else seq(())
            )
        if isinstance(term, If):
            return self.value(term.then if truth(self.value(term.test)) else term.otherwise)
        if isinstance(term, Call):
            return self._applied(self.value(term.function), [self.value(operand) for operand in term.operands])
        return self._interpreted(term)

    def _interpreted(self, term: Term) -> Value:
        return self._machine.execute(code_of(term, self._span, _Inputs(self.inputs)), {})

    def _applied(self, function: Value, args: Sequence[Value]) -> Value:
        self._machine.site = code_of(Constant(None), self._span, _Inputs({}))
        return self._machine.run(self._machine.call(function, args))

    # All the iterations of a plate at once.

    def _spread(self, value: Value, size: int) -> Seq:
        return value.items.view(0, size, False) if isinstance(value, _Column) else seq([value] * size)

    def _over(self, term: Term, columns: dict[Term, Value], size: int) -> Value:
        """A `_Column`, or one value if it is the same in all. `columns` has the indices, and what is known so far."""
        if term.free <= self.inputs.keys():
            return self.value(term)
        if term not in columns:
            columns[term] = self._computed(term, columns, size)
        return columns[term]

    def _computed(self, term: Term, columns: dict[Term, Value], size: int) -> Value:
        if isinstance(term, If):
            return self._chosen(term, columns, size)
        if isinstance(term, Call):
            function, *args = [self._over(part, columns, size) for part in term.args]
            if not any(isinstance(each, _Column) for each in (function, *args)):
                return self._applied(function, args)
            return self._in_bulk(term, function, args, size) or self._one_by_one([function, *args], size)
        indices = {symbol: value for symbol, value in columns.items() if isinstance(symbol, Symbol)}
        width = self._over(term.size, columns, size) if isinstance(term, Each) else None
        if isinstance(term, Each) and type(width) is int and 0 < width <= size:
            parts = [self._over(term.body, dict([*indices.items(), (term.index, at)]), size) for at in range(width)]
            return _Column(Seq(Zipped([self._spread(part, size) for part in parts], False), False, 0, size, 1))
        if isinstance(term, Each) and type(width) is int and width > size:
            rows = (self._row(term, width, indices, at) for at in range(size))
            return _Column(seq(rows))
        used = [symbol for symbol in indices if symbol in term.free]
        return self._one_by_one([self._interpreted(Lambda(used, term)), *(indices[symbol] for symbol in used)], size)

    def _row(self, term: Each, width: int, indices: Mapping[Symbol, Value], at: int) -> Seq:
        """All of an inner plate, in one iteration of the outer."""
        columns: dict[Term, Value] = {
            symbol: value.items.at(at) if isinstance(value, _Column) else value for symbol, value in indices.items()
        }
        return self._spread(self._over(term.body, {**columns, term.index: _of_array(np.arange(width))}, width), width)

    def _one_by_one(self, parts: Sequence[Value], size: int) -> _Column:
        function, (functions, *args) = parts[0], [self._spread(part, size) for part in parts]
        if isinstance(function, Primitive) and function.simple and not function.is_effectful:
            return _Column(seq(map(function.run, *args)))
        return _Column(seq(self._applied(each, row) for each, *row in zip(functions, *args, strict=True)))

    def _chosen(self, term: If, columns: dict[Term, Value], size: int) -> Value:
        test = self._over(term.test, columns, size)
        if not isinstance(test, _Column):
            return self._over(term.then if truth(test) else term.otherwise, columns, size)
        numbers = numbers_in(test.items)
        holds = numbers if numbers is not None and numbers.dtype == bool else np.fromiter(map(truth, test.items), bool)
        results = np.empty(size, object)
        for arm, rows in ((term.then, np.flatnonzero(holds)), (term.otherwise, np.flatnonzero(~holds))):
            indices = {
                symbol: _Column(taken(value.items, rows)) if isinstance(value, _Column) else value
                for symbol, value in columns.items()
                if isinstance(symbol, Symbol)
            }
            if len(rows):
                results[rows] = np.fromiter(
                    self._spread(self._over(arm, dict(indices.items()), len(rows)), len(rows)), object
                )
        return _Column(seq(results.tolist()))

    def _in_bulk(self, term: Call, function: Value, args: Sequence[Value], size: int) -> Value:
        """None, unless the arguments are stored in a way that allows it."""
        first, second = (*args, None, None)[:2]
        rows = first.items if isinstance(first, _Column) else None
        parts = columns_of(rows) if rows else None
        if term.op in ("vector", "list"):
            return _Column(
                Seq(Zipped([self._spread(arg, size) for arg in args], term.op == "vector"), False, 0, size, 1)
            )
        if term.op == SIZED:
            return first
        if term.op in (ITEM, "nth") and rows is None and isinstance(second, _Column):
            items = listed(first) if term.op == ITEM else first
            indices = numbers_in(second.items)
            is_inside = isinstance(items, Seq) and indices is not None and indices.dtype.kind == "i"
            if is_inside and items and indices is not None and indices.min() >= 0 and indices.max() < items.size:
                return _Column(taken(items, indices))
        if (
            term.op == "get-in"
            and len(args) == 2
            and isinstance(second, _Column)
            and (path := columns_of(second.items))
        ):
            get = standard_library()["get"]
            return reduce(lambda table, keys: self._one_by_one([get, table, _Column(keys)], size), path, first)
        if term.op == "dot" and len(args) == 2 and (products := _inner_products(first, second)) is not None:
            return _of_array(products)
        if rows and parts and isinstance(rows.store, RowMaps):
            names = list(rows.store.names)
            key = second.name if term.op == "get" and isinstance(second, Keyword) else None
            return _Column(parts[names.index(key)]) if key is not None and key in names else None
        if parts and term.op == "count":
            return len(parts)
        if parts and term.op in (ITEM, "nth", "first", "second"):
            at = {"first": 0, "second": 1}.get(term.op, second)
            return _Column(parts[at]) if type(at) is int and 0 <= at < len(parts) else None
        if not isinstance(function, Primitive) or not function.simple or function.is_effectful:
            return None
        found = elementwise(
            function,
            [arg.items if isinstance(arg, _Column) else arg for arg in args],
            [isinstance(arg, _Column) for arg in args],
            size,
        )
        return found and _Column(found)


@dataclass
class _Inputs:
    """Folds nothing but the inputs themselves."""

    values: Mapping[Symbol, Value]

    def folded(self, term: Term) -> Term | None:
        return Constant(self.values[term]) if isinstance(term, Input) and term in self.values else None


def with_scalars(term: Term, data: Data) -> Term:
    """With the inputs that are single values filled in, since they may decide branches and sizes."""
    scalars = {symbol: Constant(value) for symbol, value in data.inputs.items() if not isinstance(value, Seq | Keyed)}
    return substitute(term, scalars)
