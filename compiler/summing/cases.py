"""Takes a traced outcome apart into cases: where a condition holds, a named value is a constant or a draw."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppc.compiler.static.effects import Result
from ppc.compiler.summing.factoring import Factoring
from ppc.compiler.summing.obstacles import NotClosed, Obstacle
from ppc.compiler.summing.summer import is_random
from ppc.compiler.summing.tables import StateTable
from ppc.compiler.tracing.carrying import Buffer, buffers_in
from ppc.compiler.tracing.joins import ByCondition
from ppc.compiler.tracing.rewriting import reopened
from ppc.compiler.tracing.terms import Scope, Store, Term, in_order
from ppc.grammar.values import Value
from ppc.runtime import ops, shapes
from ppc.runtime.coercion import real
from ppc.runtime.delayed.expressions import raised
from ppc.runtime.delayed.reporting import Marginal
from ppc.runtime.distributions.continuous import beta, gamma
from ppc.runtime.ops import Kind, Num, Op
from ppc.runtime.results.mixtures import has_closed_form
from ppc.runtime.results.outcomes import Path, fields
from ppc.runtime.values import Quotient, Window


class Case(NamedTuple):
    """`value` is a constant, the `Kind` of a number that `parts` gives, or a `Marginal` with those parts."""

    path: Path
    condition: StateTable
    value: Value
    parts: Sequence[StateTable]


class Items(NamedTuple):
    """The cases of what one place adds to the vector at `path`: where `guard` holds, the item at `index`."""

    path: Path
    scope: Scope
    guard: Num
    index: Num
    size: Num  # of the vector, which may leave the last items out
    cases: Sequence[Case]


def wanted_terms(outcome: Value) -> list[Term]:
    items = [each.at(each.size) for each in buffers_in(outcome)]
    return [leaf for value in (outcome, *items) for leaf in shapes.leaves(value)]


class _Affine(NamedTuple):
    """`offset` plus `scale` times the `term` to the `exponent`. Past a power, the term must be positive."""

    term: Num
    offset: Num
    scale: Num
    exponent: float = 1
    is_raised: bool = False


_Item = tuple[Path, Scope, int]  # a vector, and the loop and the store that add to it


class Cases:
    def __init__(self, factoring: Factoring) -> None:
        self.factoring, self.tabulator = factoring, factoring.tabulator
        self._draws: dict[int, Result | None] = {}
        self.are_apart = True  # no draw that is not finite enters two values
        self._users: dict[int, object] = {}

    def of_outcome(self, outcome: Value) -> Iterator[Case | Items]:
        for path, condition, value in fields(True, outcome, ByCondition().alternatives):
            if isinstance(value, Window):
                yield from self._of_window(path, condition, value)
            else:
                yield from self._of_value(path, condition, value)

    def _of_window(self, path: Path, condition: Num, window: Window) -> Iterator[Items]:
        buffer = window.source
        assert isinstance(buffer, Buffer)
        loop, stores = buffer.items.loop, self.factoring.stores
        obstacle = Obstacle("what a loop collects differs in size", loops=[each.site for each in loop.outward()][:-1])
        if (
            loop.depth > 1
            or is_random(window.size)
            or (buffer.template is not None and not buffer.items.carried_values)
        ):
            raise obstacle
        for writes in zip(*[stores[column.number] for column in buffer.items.carried_values], strict=True):
            scope, store = writes[0]
            if is_random(store.guard) or is_random(store.index):
                raise obstacle
            with reopened(scope):
                item, cases = _stored(buffer.template, [each for _, each in writes]), list[Case]()
                for inner, holds, value in fields(condition, item, ByCondition().alternatives):
                    if isinstance(value, Window):
                        raise obstacle
                    cases += self._of_value(inner, holds, value, (path, scope, id(store)))
            yield Items(path, scope, store.guard, store.index, window.size, cases)

    def _of_value(self, path: Path, condition: Num, value: Value, item: _Item | None = None) -> Iterator[Case]:
        waiting = [(condition, real(value) if isinstance(value, Quotient) else value)]
        while waiting:
            condition, value = waiting.pop()
            if condition is False:
                continue
            if isinstance(value, Term) and self._draw_in(value) is not None:
                waiting += self._distributions(condition, value, path, item)
                continue
            parts = value.parts() if isinstance(value, Marginal) else [value] if isinstance(value, Term) else []
            tests = [_top_test(part) for part in parts if self.tabulator.is_wide(part)]
            if (test := next((each for each in tests if each is not None), None)) is not None:
                for holds in (False, True):
                    arms = [_arm(part, test, holds) for part in parts]
                    arm = value.with_parts(arms) if isinstance(value, Marginal) else arms[0]
                    waiting.append((condition & (test if holds else ops.invert(test)), arm))
            else:
                *tables, mask = self.tabulator.operands([*parts, condition])
                yield Case(path, mask, value.kind if isinstance(value, Term) else value, tables)

    def _draw_in(self, number: Num) -> Result | None:
        """A draw that is not finite, if one enters the number."""
        for term in in_order([number], lambda each: each.number in self._draws):
            found = [self._draws[arg.number] for arg in term.args if isinstance(arg, Term)]
            if isinstance(term, Result) and term.number not in self.factoring.machine.summands:
                found.append(term)
            self._draws[term.number] = next((each for each in found if each is not None), None)
        return self._draws[number.number] if isinstance(number, Term) else None

    def _distributions(
        self, condition: Num, number: Term, path: Path, item: _Item | None
    ) -> Iterator[tuple[Num, Value]]:
        """Follow a number back to the one draw that it comes from in each case."""
        waiting = [(condition, _Affine(number, *((0, 1) if number.kind is Kind.INT else (0.0, 1.0))))]
        while waiting:
            condition, form = waiting.pop()
            term, draw = form.term, self._draw_in(form.term)
            self.tabulator.spend([])
            if draw is None:
                yield (
                    condition,
                    term if form[1:] == (0, 1, 1, False) else form.offset + form.scale * raised(term, form.exponent),
                )
            elif term is draw:
                dist = draw.op.dist
                if not dist or not has_closed_form(dist) or (form.is_raised and dist.family not in (gamma, beta)):
                    raise NotClosed(draw.op.site)
                is_shared = self._users.setdefault(draw.number, (path, item)) != (path, item)
                self.are_apart &= not is_shared and (item is None or draw.scope is item[1])
                yield condition, Marginal(dist, form.offset, form.scale, form.exponent)
            elif term.op is ops.select and self._draw_in(test := term.args[0]) is None:
                waiting.append((condition & test, form._replace(term=term.args[1])))
                waiting.append((condition & ops.invert(test), form._replace(term=term.args[2])))
            elif inner := self._inner(form):
                waiting.append((condition, inner))
            else:
                raise NotClosed(draw.op.site)

    def _inner(self, form: _Affine) -> _Affine | None:
        term, offset, scale, exponent, is_raised = form
        if not isinstance(term.op, Op):
            return None
        op, a, b = term.op, term.args[0], term.args[-1]
        if op is ops.to_float:
            return form._replace(term=a)
        if op is ops.sqrt or (op is ops.mul and a is b) or (op is ops.power and not isinstance(b, Term) and b):
            return _Affine(a, offset, scale, exponent * (0.5 if op is ops.sqrt else 2 if op is ops.mul else b), True)
        if op is ops.neg and not is_raised:
            return _Affine(a, offset, -scale)
        is_first = self._draw_in(b) is None
        inner, other = (a, b) if is_first else (b, a)
        if op not in (ops.add, ops.sub, ops.mul, ops.div) or self._draw_in(other) is not None:
            return None
        if is_raised and (op in (ops.add, ops.sub) or isinstance(other, Term) or other <= 0):
            return None
        if op is ops.add or op is ops.sub:
            return (
                _Affine(inner, offset + scale * op(0, other), scale)
                if is_first
                else _Affine(inner, offset + scale * other, op(0, scale))
            )
        if op is ops.div and not is_first:
            return _Affine(inner, offset, scale * raised(other, exponent), -exponent, True)
        return form._replace(term=inner, scale=op(scale, raised(other, exponent)))


def _stored(template: Value, stores: Sequence[Store]) -> Value:
    values = {store.column.number: store.value for store in stores}
    return shapes.map_leaves(template, lambda leaf: values.get(leaf.number, leaf))


def _top_test(number: Num) -> Num | None:
    while isinstance(number, Term) and (number.op is ops.sqrt or number.op is ops.to_float):
        number = number.args[0]
    return number.args[0] if isinstance(number, Term) and number.op is ops.select else None


def _arm(number: Num, test: Term, holds: bool) -> Num:
    if _top_test(number) is not test:
        return number
    if number.op is not ops.select:
        return number.op(_arm(number.args[0], test, holds))
    arm = number.args[1 if holds else 2]
    return ops.to_float(arm) if number.kind is Kind.FLOAT else arm
