"""Turns terms into tables.

A table that would grow large is first given a variable of its own, if it has few distinct values.
So a count of sixty coins costs sixty small tables.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ppc.compiler.static.effects import Result
from ppc.compiler.summing.obstacles import Obstacle
from ppc.compiler.summing.summer import Summer, is_random
from ppc.compiler.summing.tables import (
    StateTable,
    Variable,
    Writer,
    computed,
    mapped,
    positions,
    sites_of,
    size_of,
    table_of,
    too_wide,
    union,
)
from ppc.compiler.summing.tallies import Tally, tally_of
from ppc.compiler.tracing.bounds import Bounds
from ppc.compiler.tracing.linear_forms import linear_form
from ppc.compiler.tracing.reverse_loop import step_of
from ppc.compiler.tracing.rewriting import is_inside, rebuilt, reopened
from ppc.compiler.tracing.terms import Lookup, LoopCarried, Pick, Read, Row, Scope, Store, Term, in_order
from ppc.grammar import ir
from ppc.grammar.errors import counted
from ppc.grammar.values import vector
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, kind_of
from ppc.runtime.population import Array

_MAX_UNNAMED, _MAX_SYMBOLS, _MAX_CARRIED_VALUES = 128, 8_192, 4_096
_MAX_WORK, _WORK_PER_SYMBOL, _WORK_PER_TABLE = 2**26, 512, 64  # in entries of constant tables
_FEW_PARENTS, _MAX_UNNAMED_OF_FEW = 6, 4_096  # a table that the program writes out gains nothing by names
_FEW_LEAVES, _MAX_UNSHARED, _MAX_SHARED_VALUES = 2, 32, 256
Stores = Mapping[int, Sequence[tuple[Scope, Store]]]  # by column


class _Carried(NamedTuple):
    """A variable that a loop carries, and the terms that give it its first and its next value."""

    key: object
    variable: Variable
    initial: Num
    following: Num


class Tabulator:
    """`domains` holds the values that carried variables are known to take. `declare` is told of each new variable."""

    def __init__(
        self, machine: Summer, stores: Stores, domains: dict[object, Array], declare: Callable[[Variable], None]
    ) -> None:
        self.machine, self.stores, self.domains, self.declare = machine, stores, domains, declare
        self.work = 0
        self.count_iterations: Callable[[Scope], int] | None = None  # if given, a loop may carry a tally
        self.has_tallies = False
        self.has_grown = False  # a carried variable takes a value that its domain lacked
        self._tables: dict[int, StateTable] = {}
        self._leaves: dict[int, frozenset[int] | None] = {}
        self._irreducible: set[int] = set()
        self._carried: dict[object, _Carried] = {}
        self._unfinished: list[_Carried] = []
        self._conformed: dict[object, Variable] = {}
        self._numbers = count()

    def table(self, number: Num) -> StateTable:
        if not isinstance(number, Term) or not number.is_random:
            return table_of((), [number], kind_of(number))
        for term in in_order([number], lambda each: each.number in self._tables or not each.is_random):
            with reopened(term.scope):
                self._tables[term.number] = self._tabulated(term)
        return self._tables[number.number]

    def known(self, term: Term) -> StateTable | None:
        return self._tables.get(term.number)

    def is_wide(self, number: Num) -> bool:
        """Whether more than a few finite variables enter it."""
        if not isinstance(number, Term) or not number.is_random:
            return False
        for term in in_order([number], lambda each: each.number in self._leaves or not each.is_random):
            found = [self._leaves[arg.number] for arg in term.args if isinstance(arg, Term) and arg.is_random]
            leaves = frozenset().union(*filter(None, found)) or frozenset([term.number])
            self._leaves[term.number] = None if None in found or len(leaves) > _FEW_LEAVES else leaves
        return self._leaves[number.number] is None

    def combined(self, function: Callable[..., Num], on_arrays: Callable[..., Array], *numbers: Num) -> StateTable:
        tables = self.operands(numbers)
        return mapped(function, tables) if any(each.is_symbolic for each in tables) else computed(on_arrays, tables)

    def _tabulated(self, term: Term) -> StateTable:
        if isinstance(term, Result):
            return self._drawn(term)
        if isinstance(term, LoopCarried):
            return self._carry(term.number, term, term.scope, term.initial, term.next)
        if isinstance(term, Read) and term.op.is_random:
            return self._read(term)
        if isinstance(term, Row):
            return table_of((), [0.0])  # its entries are read by each `Pick`
        if isinstance(term, Pick):
            return self._picked(term)
        if len(entering := [arg for arg in term.args if isinstance(arg, Term) and arg.is_random]) == 1:
            self._share(entering[0])
        tables = self.operands(term.args, term.scope)
        if any(table.is_symbolic for table in tables):
            return mapped(lambda *args: _entry(term, args, self.machine.presumptions.bounds), tables, term.kind)
        if isinstance(term, Lookup):
            return computed(lambda index: term.op[positions(index, len(term.op))], tables, term.kind)
        return computed(term.op.on_arrays, tables, term.kind)

    def operands(self, numbers: Sequence[Num], scope: Scope | None = None) -> list[StateTable]:
        tables = list(map(self.table, numbers))
        for at in sorted(range(len(tables)), key=lambda at: -tables[at].entries.size):
            variables = union(tables)
            most = _MAX_UNNAMED if len(variables) > _FEW_PARENTS else _MAX_UNNAMED_OF_FEW
            if size_of(variables) > most and 1 < len(tables[at].variables) < len(variables):
                tables[at] = self._named(numbers[at])
        self.spend(tables, scope)
        return tables

    def spend(self, tables: Sequence[StateTable], scope: Scope | None = None) -> None:
        variables, is_symbolic = union(tables), any(table.is_symbolic for table in tables)
        size = size_of(variables) * (_WORK_PER_SYMBOL if is_symbolic else 1)
        self.work += size + _WORK_PER_TABLE
        is_large = size > (_MAX_SYMBOLS * _WORK_PER_SYMBOL if is_symbolic else self.machine.strategy.max_entries)
        if is_large or self.work > _MAX_WORK:
            loops = [scope.site] if scope and scope.parent and is_large else []
            reason = f"one number depends on {counted(len(variables), 'finite variable')}"
            reason = reason if is_large and len(variables) > 1 else "its tables would have too many entries"
            raise too_wide(variables, reason, loops)

    def _named(self, term: Term) -> StateTable:
        table = self._tables[term.number]
        if term.number not in self._irreducible and not table.is_symbolic:
            values = np.unique(table.entries)
            if 2 * len(values) <= table.entries.size:
                self._tables[term.number] = self._conform(term, values, term.scope).table
            self._irreducible.add(term.number)
        return self._tables[term.number]

    def _share(self, term: Term) -> None:
        """A count gets its variable before it is tested or shifted, or each such use would get one of its own."""
        table = self._tables[term.number]
        is_large = len(table.variables) > 1 and table.entries.size > _MAX_UNSHARED
        if is_large and table.kind is Kind.INT and not table.is_symbolic:
            values = np.unique(table.entries)
            if len(values) < min(table.entries.size, _MAX_SHARED_VALUES):
                self._tables[term.number] = self._conform(term, values, term.scope).table

    def _variable(self, scope: Scope, values: Array, term: Num, sites: frozenset[ir.Node]) -> Variable:
        return Variable(next(self._numbers), scope, values, kind_of(term), sites, getattr(term, "name", None))

    def _drawn(self, result: Result) -> StateTable:
        summand = self.machine.summands.get(result.number)
        if summand is None:
            reason = f"the draw on line {result.op.site.span.line} depends on a finite variable, and has no closed form"
            lacks_bounds = self.machine.has_rolled and result.op.dist.family.outcomes is not None
            sites = sources(self.machine, self.stores, result.op.operands)
            raise Obstacle(reason, loops=[None] * lacks_bounds, sites=sites)
        values = np.array(summand.finite.outcomes, bool if result.kind is Kind.BOOL else float)
        variable = self._variable(result.scope, values, result, frozenset([result.op.site]))
        self.declare(variable)
        return variable.table

    def _picked(self, term: Pick) -> StateTable:
        row, index = term.args[0].args, term.args[1]
        options = list(map(self.table, row))
        if size_of(union(options)) > _MAX_CARRIED_VALUES and is_random(index):
            chosen = row[0]
            for at, option in enumerate(row[1:], 1):
                chosen = ops.where(ops.eq(index, at), option, chosen)
            return self.table(chosen)
        tables = [*self.operands([index]), *options]
        self.spend(tables, term.scope)
        if any(table.is_symbolic for table in tables):
            return mapped(self._pick_entry, tables, term.kind)

        def pick(at: Array, *arrays: Array) -> Array:
            stack = np.stack(np.broadcast_arrays(*arrays))
            return np.asarray(np.take_along_axis(stack, positions(at, len(arrays))[None], 0)[0])

        return computed(pick, tables, term.kind)

    def _pick_entry(self, index: Num, *row: Num) -> Num:
        return (
            self.machine.pick(index, vector(row)) if isinstance(index, Term) else row[min(max(index, 0), len(row) - 1)]
        )

    # What loops carry and collect.

    def _carry(self, key: object, term: Term, loop: Scope, initial: Num, following: Num) -> StateTable:
        if key not in self._carried:
            if key not in self.domains:
                self.domains[key] = self._values([initial], loop)
            variable = self._variable(loop, self.domains[key], term, sources(self.machine, self.stores, [term]))
            self._carried[key] = _Carried(key, variable, initial, following)
            self._unfinished.append(self._carried[key])
            self.declare(variable)
        return self._carried[key].variable.table

    def finish(self) -> None:
        """Tie each carried variable to its first and its next value."""
        while self._unfinished:
            key, variable, initial, following = carried = self._unfinished.pop()
            loop = variable.scope
            assert loop.parent
            values = np.union1d(variable.values, self._values([initial, following], loop))
            if len(values) > max(variable.size, 4) and (tally := tally_of(key, following, loop)):
                values = self._reach(carried, tally)  # what lies beyond it is only reached after the last iteration
            if len(values) > variable.size:
                self.domains[key], self.has_grown = values, True
            variable.initial = self._conform(initial, variable.values, loop.parent)
            variable.following = self._conform(following, variable.values, loop)

    def _reach(self, carried: _Carried, tally: Tally) -> Array:
        variable, loop, found = carried.variable, carried.variable.scope, None
        if self.count_iterations and variable.kind is Kind.INT and loop.depth == 1:
            found = tally.reach(
                carried.initial, self.count_iterations(loop) - 1, lambda each: self._values([each], loop)
            )
        if found is None:
            raise self._unrollable(carried.following, loop)
        self.has_tallies = True
        return np.union1d(variable.values, found)

    def _read(self, term: Read) -> StateTable:
        column, index = term.op, term.args[0]
        loop, stores = column.scope, self.stores.get(column.number, ())
        if is_inside(term, loop):
            return self._read_back(term, _lag(index, term.args[1], loop), stores)
        if is_random(index) or loop.depth > 1:
            raise self._unrollable(term, loop)
        values = self._values([store.value for _, store in stores], loop)
        variable = self._variable(term.scope, values, term, sources(self.machine, self.stores, [term]))
        variable.index = index
        for scope, store in stores:
            if is_random(store.guard) or is_random(store.index):
                raise self._unrollable(term, loop)
            variable.writers.append(Writer(scope, store.guard, store.index, self._conform(store.value, values, scope)))
        self.declare(variable)
        return variable.table

    def _read_back(self, term: Read, lag: int | None, stores: Sequence[tuple[Scope, Store]]) -> StateTable:
        """An item a fixed way from the end of a growing vector is one more thing that the loop carries."""
        loop, size = term.op.scope, term.args[1]
        before, inside = ([store for scope, store in stores if (scope is loop) == side] for side in (False, True))
        if not lag or lag < 0 or any(store.guard is not loop.again for store in inside):
            raise self._unrollable(term, loop)
        with reopened(loop):
            earlier = Read.of(term.kind, term.op, [size - (lag - len(inside)), size], term.bounds)
        earlier.is_random = True
        following = inside[-lag].value if lag <= len(inside) else earlier
        initial = before[-lag].value if lag <= len(before) else term.op.initial
        return self._carry((term.op.number, lag), term, loop, initial, following)

    def _values(self, numbers: Sequence[Num], loop: Scope) -> Array:
        """All that the numbers can be."""
        found: list[Array] = []
        for number in numbers:
            table = self.table(number)
            for entry in _options(table.entries) if table.is_symbolic else [table.entries]:
                if isinstance(entry, Term):
                    raise self._unrollable(number, loop)
                found.append(np.asarray(entry, bool if table.kind is Kind.BOOL else float).ravel())
        values = np.unique(np.concatenate(found))
        if len(values) > _MAX_CARRIED_VALUES:
            raise self._unrollable(numbers[-1], loop)
        return values

    def _unrollable(self, number: Num, loop: Scope) -> Obstacle:
        assert loop.site
        reason = f"the loop on line {loop.site.span.line} carries more than a few finite states"
        carried_values = [number, *loop.carried_values]
        return Obstacle(reason, loops=[loop.site], sites=sources(self.machine, self.stores, carried_values))

    def _conform(self, number: Num, values: Array, scope: Scope) -> Variable:
        """A variable that equals the number, and whose states are exactly `values`."""
        table, key = self.table(number), (id(number) if isinstance(number, Term) else number, values.tobytes(), scope)
        is_bare = len(table.variables) == 1 and table.entries is table.variables[0].values
        if is_bare and np.array_equal(table.entries, values, equal_nan=True):
            return table.variables[0]
        if key not in self._conformed:
            variable = self._conformed[key] = self._variable(scope, values, number, sites_of(table.variables))
            with reopened(scope):
                variable.definition = (
                    mapped(lambda entry: _position(entry, values), [table], Kind.INT)
                    if table.is_symbolic
                    else computed(
                        lambda entries: positions(np.asarray(values.searchsorted(entries)), len(values)),
                        [table],
                        Kind.INT,
                    )
                )
            self.declare(variable)
        return self._conformed[key]


def reached(stores: Stores, roots: Sequence[Num]) -> dict[int, Term]:
    """The terms that `roots` need, of those that finite variables enter."""
    found: dict[int, Term] = {}
    waiting = list(roots)
    while waiting:
        term = waiting.pop()
        if isinstance(term, Term) and term.is_random and term.number not in found:
            found[term.number] = term
            waiting += [number for _, number in term.inputs()]
            if isinstance(term, Result):
                waiting += [loop.guard for loop in term.scope.outward()]
            if isinstance(term, Read):
                waiting += [number for _, store in stores.get(term.op.number, ()) for number in store.operands]
    return found


def sources(machine: Summer, stores: Stores, roots: Sequence[Num]) -> frozenset[ir.Node]:
    terms = reached(stores, roots)
    return frozenset(term.op.site for number, term in terms.items() if number in machine.summands)


def _position(entry: Num, values: Array) -> Num:
    position: Num = 0
    for at, value in enumerate(values.tolist()[1:], 1):
        is_it = (entry if value else ops.invert(entry)) if values.dtype == bool else ops.eq(entry, value)
        position = ops.where(is_it, at, position)
    return position


def _options(entries: Array) -> Iterator[Num]:
    """The constants that the entries choose among. A term is one of which that is not known."""
    waiting = entries.ravel().tolist()
    while waiting:
        entry = waiting.pop()
        if not isinstance(entry, Term):
            yield entry
        elif entry.op is ops.select:
            waiting += entry.args[1:]
        elif entry.kind is Kind.BOOL:
            yield [False, True]
        elif entry.kind is Kind.INT and entry.bounds and entry.bounds[1] - entry.bounds[0] < _MAX_UNNAMED:
            yield np.arange(entry.bounds[0], entry.bounds[1] + 1)
        else:
            yield entry.op if isinstance(entry, Lookup) else entry


def _entry(term: Term, args: Sequence[Num], bounds_of: Callable[[Num], Bounds]) -> Num:
    op, a, b = term.op, args[0], args[-1]
    if op is ops.both or op is ops.either:
        return a & b if op is ops.both else a | b
    if op is ops.select:
        return ops.where(*args)
    if op is ops.mul and 0 in (a, b) and all(bounds and math.isfinite(sum(bounds)) for bounds in map(bounds_of, args)):
        return 0
    return rebuilt(term, args)


def _lag(index: Num, size: Num, loop: Scope) -> int | None:
    """How far `index` is below `size`, if that is the same in every iteration."""
    with reopened(loop):
        lag, terms = linear_form(size - index)
    gain = 0.0
    for carried, factor in terms.values():
        step = step_of(carried) if isinstance(carried, LoopCarried) and carried.scope is loop else None
        if not isinstance(carried, LoopCarried) or type(step) is not int or type(carried.initial) is not int:
            return None
        lag, gain = lag + factor * carried.initial, gain + factor * step
    return None if gain else int(lag)
