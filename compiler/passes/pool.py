"""Replaces the observations of a plate by one, of their sufficient statistics."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ppc.compiler.graph.intervals import bounds_of
from ppc.compiler.graph.model import (
    Factor,
    Graph,
    Guard,
    Nest,
    Observe,
    Plate,
    Statement,
    collected,
    indices_in,
    terms_in,
    unless_empty,
)
from ppc.compiler.graph.simplify import (
    ITEM,
    branch,
    call,
    each,
    field,
    item,
    rebuilt,
    replaced,
    size_of,
    total,
)
from ppc.compiler.graph.terms import ONE, ZERO, Draw, Index, Term, family_of, walk
from ppc.compiler.passes.affine import is_positive, separated
from ppc.compiler.passes.cases import arms, cut_of
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.compiler.passes.shapes import with_shapes
from ppc.runtime.distributions import Family
from ppc.runtime.distributions.continuous import gamma, normal
from ppc.runtime.distributions.discrete import discrete
from ppc.runtime.domains import Interval
from ppc.runtime.library.statistics import POOLINGS
from ppc.runtime.ops import Kind

RULE = "sufficient statistics"
_MAX_CASES = 8


class _Rows(NamedTuple):
    """An observation, with its unknown parameter apart from the data that each row brings.

    If two parameters are unknown, `unknown` is the whole distribution.
    """

    observe: Observe
    family: Family
    unknown: Term
    columns: Sequence[Term]

    @property
    def has_spread(self) -> bool:
        return self.unknown is self.observe.dist

    def arguments(self, context: Nest) -> list[Term]:
        """Those that every function of statistics takes."""
        indices, values = indices_in(context), collected(context, self.observe.value)
        is_kept = self.family is discrete  # its column is the number of categories, which shapes the statistics
        columns = [
            collected(context, each) if each.free & set(indices) else each if is_kept else unless_empty(values, each)
            for each in self.columns
        ]
        return [self.observe.dist.args[0], values, *columns]

    def pooled(self, context: Nest, statistics: Term, unknown: Term) -> list[Statement]:
        size, amount = field(statistics, "size"), field(statistics, "total")
        if self.has_spread or not _is_valid(unknown, self.family):
            context = (*context, Guard(call("pos?", size)))  # with no rows, the source never checks it
        observed = partial(Observe, self.observe.site, context, is_pooled=True)
        if self.has_spread:
            return self._with_spread(context, statistics, unknown)
        if self.family is discrete:
            return [observed(call("multinomial", size, unknown), amount)]
        pooling = POOLINGS[self.family]
        if pooling.is_repeated:
            mean = branch(call("zero?", size), ZERO, call("/", amount, size))
            return [observed(call(pooling.pooled.name, unknown), mean, size)]
        args = [call("*", size, unknown)] if pooling.has_scale else [size, unknown]
        return [observed(call(pooling.pooled.name, *args), amount)]

    def _with_spread(self, context: Nest, statistics: Term, dist: Term) -> list[Statement]:
        site, (first, second) = self.observe.site, dist.operands
        size, mean, spread = (field(statistics, key) for key in ("size", "mean", "spread"))
        observed = partial(Observe, site, context, is_pooled=True)
        if self.family is gamma:
            return [observed(dist, mean, size), Factor(site, context, call("*", call("dec", first), spread))]
        of_mean = call("normal", first, call("/", second, call("sqrt", size)))
        return [observed(of_mean, mean), observed(call("normal", ZERO, second), spread, call("dec", size))]

    def with_weight(self, context: Nest, statistics: Term) -> list[Statement]:
        weight = Factor(self.observe.site, context, field(statistics, "log-weight"))
        return [weight, *self.pooled(context, statistics, self.unknown)]


def _is_valid(unknown: Term, family: Family) -> bool:
    """Whether it is surely in the domain of the family's last parameter."""
    domain, (low, high) = family.parameters[-1].domain, bounds_of(unknown)
    if not isinstance(domain, Interval):
        return isinstance(unknown, Draw) and low >= 0
    if domain.high == math.inf and is_positive(unknown):
        return True
    return math.isfinite(high) and bool(domain.contains(low) and domain.contains(high))


def pool(graph: Graph, _: Setting) -> Graph:
    return exhaustively(graph, _step)


def _step(graph: Graph, statement: Statement) -> Graph | None:
    if not isinstance(statement, Observe) or not statement.plates or statement.times != ONE or statement.is_pooled:
        return None
    if not statement.value.is_data or all(term.is_data for term in statement.terms):
        return None
    pooled = _pooled(graph, statement, _MAX_CASES)
    pooled = pooled or _by_value(statement)
    return None if pooled is None else graph.rewritten(RULE, [statement], pooled)


def _pooled(graph: Graph, observe: Observe, cases: int) -> list[Statement] | None:
    rows = _rows_of(graph, observe)
    if rows is None:
        return None
    ways: Sequence[Callable[[Graph, _Rows], list[Statement] | None]] = (_by_group, _all_alike, _up_to_a_point)
    return next(filter(None, (way(graph, rows) for way in ways)), None) or _by_cases(graph, observe, cases)


def _rows_of(graph: Graph, observe: Observe) -> _Rows | None:
    family = family_of(observe.dist)
    if family and (family is normal or (family is gamma and not observe.dist.operands[0].is_data)):
        return _Rows(observe, family, observe.dist, [])
    if family is None or (family not in POOLINGS and family is not discrete):
        return None
    *columns, unknown = observe.dist.operands
    if family is discrete:
        columns = [with_shapes(size_of(unknown), graph)]
    elif POOLINGS[family].has_scale:
        scale, rest = separated(unknown, lambda term: term.is_data)
        if not scale.free.isdisjoint(observe.indices) and is_positive(rest):
            columns, unknown = [*columns, scale], rest
    return _Rows(observe, family, unknown, columns)


def _are_known(rows: _Rows, context: Nest) -> bool:
    """Whether the data alone give the statistics of these levels."""
    is_ragged = rows.family is discrete and not rows.columns[0].free.isdisjoint(indices_in(context))
    return not is_ragged and all(term.is_data for term in (*terms_in(context), *rows.columns))


def _all_alike(_: Graph, rows: _Rows) -> list[Statement] | None:
    """The innermost plates, over which the unknown does not change."""
    context = rows.observe.context
    for depth in range(len(context)):
        inner = context[depth:]
        if isinstance(inner[0], Plate) and rows.unknown.free.isdisjoint(indices_in(inner)) and _are_known(rows, inner):
            statistics = call("sufficient-statistics", *rows.arguments(inner)).named("statistics")
            return rows.with_weight(context[:depth], statistics)
    return None


def _up_to_a_point(_: Graph, rows: _Rows) -> list[Statement] | None:
    """The rows before a random point, or from it on."""
    cut = cut_of(rows.observe)
    if cut is None or rows.has_spread or cut.plate.iteration in rows.unknown.free or not _are_known(rows, (cut.plate,)):
        return None
    return rows.with_weight((), cut.statistics("statistics", *rows.arguments((cut.plate,))))


def _by_group(graph: Graph, rows: _Rows) -> list[Statement] | None:
    """The unknown depends on the row through one index alone."""
    context, indices = rows.observe.context, rows.observe.indices
    lookups = {term: found for term in walk(rows.unknown) if (found := _lookup(graph, term, indices))}
    if len(set(lookups.values())) != 1 or not _are_known(rows, context) or not graph.are_unguarded(rows.unknown):
        return None
    (group, count), own = next(iter(lookups.values())), Index("group")
    unknown = replaced(rows.unknown, {term: rebuilt(term, [*term.args[:-1], own]) for term in lookups})
    if group in indices or not unknown.free.isdisjoint(indices) or not isinstance(context[0], Plate):
        return None
    table = call("group-statistics", count, collected(context, group), *rows.arguments(context)).named("groups")
    statistics, site = item(table, own).named("group"), rows.observe.site
    weight = Factor(site, (), total(each(own, count, field(statistics, "log-weight"))))
    return [weight, *rows.pooled((Plate(own, count),), statistics, unknown)]


def _lookup(graph: Graph, term: Term, indices: Sequence[Index]) -> tuple[Term, Term] | None:
    """The index that a term looks up for each row, and how many values that can take."""
    sample = graph.samples.get(term.variable) if isinstance(term, Draw) else None
    if sample and graph.is_recurrent(sample):
        return None  # the states of a chain are read one by one, as it goes
    if sample and len(sample.context) == len(sample.plates) == 1:
        group, count = term.args[0], sample.plates[0].size
    elif term.op in ("nth", ITEM) and len(term.operands) == 2 and not term.operands[0].is_data:
        group, count = term.operands[1], with_shapes(size_of(term.operands[0]), graph)
    else:
        return None
    used = {symbol for symbol in group.free if isinstance(symbol, Index)}
    is_by_row = group.is_data and bool(used) and used <= set(indices)
    return (group, count) if is_by_row and count.is_data and count.free.isdisjoint(indices) else None


def _by_cases(graph: Graph, observe: Observe, cases: int) -> list[Statement] | None:
    """Each arm of a test by itself, if all of them can then be pooled."""
    found: list[Statement] = []
    for arm in arms(observe) if cases > 1 else ():
        if (pooled := _pooled(graph, arm, cases // 2)) is None:
            return None
        found += pooled
    return found or None


def _by_value(observe: Observe) -> list[Statement] | None:
    """Counts from one distribution, which has no statistics here: each distinct count, as often as it was seen."""
    family = family_of(observe.dist)
    if not family or family.kind is not Kind.INT or not observe.dist.free.isdisjoint(observe.indices):
        return None
    if not all(term.is_data for term in terms_in(observe.context)):
        return None
    index, counts = Index("i"), call("value-counts", collected(observe.context, observe.value))
    value, times = (item(item(counts.named("counts"), index), at) for at in (ZERO, ONE))
    return [
        Observe(
            observe.site, (Plate(index, size_of(counts)),), observe.dist, value.named("value"), times.named("times")
        )
    ]
