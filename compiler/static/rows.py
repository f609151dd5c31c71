"""Evaluates a function that is mapped over much data once, with one "particle" for each row.

If all it does is observe in ways that have sufficient statistics, the rows go straight to the
pools. Anything else gives the attempt up, and the rows are taken one by one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppc.compiler.static.pooling import linear_form
from ppc.compiler.tracing.joins import ColumnTable
from ppc.compiler.tracing.terms import Term
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, seq
from ppc.runtime import ops, shapes
from ppc.runtime.base_batch import BaseBatch
from ppc.runtime.coercion import is_number, real
from ppc.runtime.delayed.expressions import Affine, Delayed
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.evaluator import NoLiveParticles
from ppc.runtime.linear import plus, times
from ppc.runtime.ops import Kind, Num, Op, Unknown, Varying
from ppc.runtime.population import Array, Column, Population
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import Choice, Primitive, is_data

if TYPE_CHECKING:
    from ppc.compiler.static.specialiser import Specialiser

_MIN_ROWS = 100
_STEPS_PER_ROW = 2  # beyond this the rows part so much that nothing is gained


class _Linear(Varying):
    """`offset` plus multiples of numbers that the compiler holds. The multiples differ by row."""

    __slots__ = ("multiples", "offset")
    rank = 5
    kind = Kind.FLOAT

    def __init__(self, offset: Num, multiples: Sequence[tuple[Varying, Num]]) -> None:
        self.offset = offset
        self.multiples = multiples
        self.name = None

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        return _combine(op, args)


def _is_held(value: Value) -> bool:
    return isinstance(value, Term | Delayed | _Linear)


def _linear(number: Num) -> _Linear:
    if isinstance(number, _Linear):
        return number
    return _Linear(0.0, [(number, 1.0)]) if _is_held(number) else _Linear(number, [])


def _combine(op: Op, args: Sequence[Num]) -> Num:
    a, b = _linear(args[0]), _linear(args[-1])
    if op is ops.sub or op is ops.neg:
        return (0.0 if op is ops.neg else a) + b * -1.0
    if op is ops.add:
        return _Linear(plus(a.offset, b.offset), [*a.multiples, *b.multiples])
    if (op is ops.mul and not a.multiples) or (op in (ops.mul, ops.div) and not b.multiples):
        form, factor = (b, a.offset) if not a.multiples else (a, b.offset if op is ops.mul else ops.div(1.0, b.offset))
        return _Linear(times(form.offset, factor), [(held, times(each, factor)) for held, each in form.multiples])
    if op is ops.le and args[0] == -math.inf:  # how a mean is checked
        return b.offset >= args[0]
    if op is ops.lt and args[0] == 0 and b.offset == 0 and len(b.multiples) == 1:
        [(held, multiple)] = b.multiples
        ops.require(held > 0, lambda: Unknown(None))
        return multiple > 0
    raise Unknown(None)


class _Cells(Column):
    __slots__ = ()
    rank = 4

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        return _combine(op, args) if any(map(_is_held, args)) else super().apply(op, args)


@dataclass
class _Observation:
    site: ir.Node
    place: Population
    dist: Dist
    value: Value


class _Rows(BaseBatch):
    column_type = _Cells

    def __init__(self, compiler: "Specialiser", size: int) -> None:
        super().__init__(compiler.context, size)
        self.compiler, self.site = compiler, compiler.site
        self.max_steps = _STEPS_PER_ROW * size + 1_000
        self.observations: list[_Observation] = []
        self._tables: dict[tuple[int, ...], ColumnTable] = {}

    def out_of_steps(self) -> None:
        raise Unsupported("the rows differ too much")

    def primitive(self, primitive: Primitive, args: Sequence[Value]) -> Value:
        if primitive.name == "param" or (primitive.is_effectful and primitive.name not in ("observe", "apply")):
            raise Unsupported("it does more than observe")
        return super().primitive(primitive, args)

    def observe(self, dist: Dist, value: Value) -> None:
        for part in (*dist.args, value):
            if isinstance(part, Choice) and (any(map(_is_held, part.options)) or part is value):
                raise Unknown(part)
        self.observations.append(_Observation(self.site, self.place, dist, value))

    def decide(self, primitive: Primitive, args: Sequence[Value], blocker: Value) -> Value:
        for part in shapes.contents(seq(args)):
            if isinstance(part, Choice):
                return super().decide(primitive, args, part)
        raise Unsupported("it needs a value that is not known")

    def cases(self, selector: Varying) -> Sequence[tuple[Value, Population]]:
        if not isinstance(selector, Column):
            raise Unsupported("it branches on a value that is not known")
        return list(super().cases(selector))

    def shape(self, value: Value, parts: int) -> object:
        return id(value) if _is_held(value) else super().shape(value, parts)

    def pick(self, index: Column, items: Seq) -> Value:
        if items.size < _MIN_ROWS or not is_data(items):
            return self.pick_by_parting(index, items)
        rows = index.over(self.place).astype(np.intp)

        def cells(leaf: Term) -> Num:
            return self.column(leaf.op[rows] != 0 if leaf.kind is Kind.BOOL else leaf.op[rows], leaf.kind)

        key = (id(items.store), items.start, items.size, items.step)
        if key not in self._tables:
            self._tables[key] = ColumnTable(self.compiler.root, items)
        return shapes.map_leaves(self._tables[key].template, cells)


def observe_all(compiler: "Specialiser", size: int, function: Value) -> bool:
    """Whether `function`, of each index below `size`, only observed and returned nil. If so, that has been done."""
    if size < _MIN_ROWS:
        return False
    start, count, machine = compiler.mark(), compiler.count, _Rows(compiler, size)
    try:
        with np.errstate(all="ignore"):
            result = machine.run(machine.call(function, [machine.column(np.arange(float(size)), Kind.INT)]))
            is_untouched = len(compiler.root.statements) == start.statements and compiler.state is start.state
            if result is None and is_untouched and all(_pool(compiler, each) for each in machine.observations):
                return True
    except (Unsupported, Unknown, NoLiveParticles, Error):
        pass
    compiler.go_back(start)
    compiler.refunded += compiler.count - count
    return False


def _pool(compiler: "Specialiser", observation: _Observation) -> bool:
    compiler.site, place, dist, value = observation.site, observation.place, observation.dist, observation.value

    def by_row(number: Num) -> Array:
        return number.over(place) if isinstance(number, Column) else np.full(place.size, float(number))

    if dist.family is not normal:
        values = list(map(value.scalar, by_row(value))) if isinstance(value, Column) else [value] * place.size
        return compiler.pools.takes_repeats(dist, values)
    mean, sd = map(_linear, dist.params)
    if (
        not is_number(value)
        or _is_held(value)
        or len(sd.multiples) > 1
        or any(isinstance(held, Delayed) for held, _ in sd.multiples)
    ):
        return False
    columns: dict[int, tuple[Value, Array]] = {}
    data = by_row(real(value)) - by_row(mean.offset)
    for held, multiple in mean.multiples:
        if isinstance(held, Delayed) and (
            not isinstance(held, Affine) or any(isinstance(x, Varying) for x in held.slopes.values())
        ):
            return False
        constant, terms = linear_form(held.offset if isinstance(held, Affine) else held)
        data -= constant * by_row(multiple)
        for feature, factor in (*getattr(held, "slopes", {}).items(), *terms.values()):
            columns[id(feature)] = (feature, columns.get(id(feature), (None, 0.0))[1] + factor * by_row(multiple))
    scale, multiple = sd.multiples[0] if sd.multiples else (1.0, sd.offset)
    return compiler.pools.takes_table(list(columns.values()), data, scale, by_row(multiple))
