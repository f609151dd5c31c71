"""Sufficient statistics: observations that differ only in their data are pooled, and leave a few in their place."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ppc.compiler.gaussian.triangles import MAX_SHRINKAGE, forward
from ppc.compiler.static.effects import Keep
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Term
from ppc.grammar import ir
from ppc.grammar.values import Map, Seq, Value, identity, vector
from ppc.runtime import linear, ops
from ppc.runtime.delayed.expressions import Affine
from ppc.runtime.delayed.graph import Gaussian, Variable
from ppc.runtime.delayed.machine import GAUSSIAN_RULE
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import exponential, gamma, normal
from ppc.runtime.ops import Num, Varying
from ppc.runtime.population import Array
from ppc.runtime.values import Cell

if TYPE_CHECKING:
    from ppc.compiler.static.specialiser import Specialiser

POOLED_RULE = "sufficient statistics"
MAX_GROUPS = 300
TOO_MANY_GROUPS = f"solving more than {MAX_GROUPS} groups would take more code than sampling them"
_POOLS = Cell()
_SIGHTINGS_BEFORE_POOLING = 2
_MAX_FEATURES, _MANY_VARIABLES = 256, 8


@dataclass(frozen=True, eq=False)
class _Regression:
    """Normal observations around a linear form. A row has a coefficient for each feature, the datum, and an sd."""

    site: ir.Node
    variables: Sequence[Variable]
    terms: Sequence[Term]
    spread: Gaussian  # each row's sd is a multiple of this one's
    may_be_impossible = False


@dataclass(frozen=True, eq=False)
class _Repeats:
    """Observations from one distribution. A row is some data."""

    site: ir.Node
    dist: Dist
    variables: Sequence[Variable] = ()
    may_be_impossible = True


def linear_form(number: Num) -> tuple[float, dict[int, tuple[Term, float]]]:
    """A constant, and the coefficient of each term that is not itself a sum or a multiple."""
    constant, found, waiting = 0.0, dict[int, tuple[Term, float]](), [(number, 1.0)]
    for _ in range(4 * _MAX_FEATURES):
        if not waiting:
            return constant, found
        term, factor = waiting.pop()
        a, b = (term.args[0], term.args[-1]) if isinstance(term, Term) and term.args else (0, 0)
        if not isinstance(term, Term):
            constant += factor * term
        elif term.op in (ops.add, ops.sub):
            waiting += [(b, factor if term.op is ops.add else -factor), (a, factor)]
        elif made_by(ops.neg, term):
            waiting.append((a, -factor))
        elif term.op is ops.mul and not (isinstance(a, Term) and isinstance(b, Term)):
            waiting.append((a, factor * b) if isinstance(a, Term) else (b, factor * a))
        elif term.op is ops.div and not isinstance(b, Term) and b != 0:
            waiting.append((a, factor / b))
        else:
            found[term.number] = (term, found.get(term.number, (term, 0.0))[1] + factor)
    return 0.0, {number.number: (number, 1.0)}


def expanded(number: Num) -> Num:
    """A multiple of a short sum with a constant in it, multiplied out, since that is shorter to read."""
    inner = [arg for arg in made_by(ops.mul, number) if made_by(ops.add, arg) and arg.name is None]
    constant, terms = linear_form(number) if inner else (0.0, {})
    if len(terms) != 1 or not constant:
        return number
    [(term, factor)] = terms.values()
    return constant + factor * term


def _as_multiple(sd: Num) -> tuple[Num, float]:
    """A term, or 1, and a positive constant, whose product is `sd`."""
    constant, terms = linear_form(sd)
    if not terms:
        return 1.0, constant
    (term, factor), *others = terms.values()
    return (sd, 1.0) if constant or others or factor <= 0 else (term, factor)


def _is_constant(law: Gaussian) -> bool:
    return not law.precision and linear.is_constant([[law.offset, law.variance, *law.slopes.values()]])


def _is_datum(value: Value) -> bool:
    return type(value) in (int, float, bool) and abs(value) < 1e300


def _merged(tables: Sequence[tuple[_Regression, Array]]) -> Iterator[tuple[_Regression, Array]]:
    """A zero in the data leaves a feature out of its row. Such pools go together, unless they share too little."""
    groups: dict[object, list[tuple[_Regression, Array]]] = {}
    for pool, table in tables:
        groups.setdefault((pool.site, isinstance(pool.spread.sd, Term) and pool.spread.sd.number), []).append(
            (pool, table)
        )
    for group in groups.values():
        variables = list(dict.fromkeys(each for pool, _ in group for each in pool.variables))
        terms = list({each.number: each for pool, _ in group for each in pool.terms}.values())
        columns = {id(feature): at for at, feature in enumerate([*variables, *terms])}
        widest = max(table.shape[1] - 2 for _, table in group)
        is_few = sum(len(table) for _, table in group) <= len(columns) + 2
        is_overlapping = len(columns) <= 2 * widest or len(columns) <= min(len(group) / 2, _MAX_FEATURES)
        if len(group) == 1 or not is_overlapping or (is_few and len(columns) <= _MANY_VARIABLES):
            yield from group
            continue
        wide = [np.zeros((len(table), len(columns) + 2)) for _, table in group]
        for padded, (pool, table) in zip(wide, group, strict=True):
            padded[:, [*(columns[id(each)] for each in (*pool.variables, *pool.terms)), -2, -1]] = table
        yield replace(group[0][0], variables=variables, terms=terms), np.vstack(wide)


class Pools:
    """The rows are in the machine's state, so that going back in a trace takes them back too."""

    def __init__(self, machine: "Specialiser") -> None:
        self.machine = machine
        self._pools: dict[object, _Regression | _Repeats] = {}
        self._sightings: Counter[int] = Counter()
        self._groups = 0  # pools whose solution is code, since their sd is not constant
        self.is_releasing = False

    def takes_gaussian(self, law: Gaussian, value: Num) -> bool:
        if (
            not self._is_open
            or law.precision
            or any(isinstance(each, Varying) for each in (value, *law.slopes.values()))
        ):
            return False
        (scale, multiple), (offset, terms) = _as_multiple(self.machine.sd_of(law)), linear_form(law.offset)
        features: list[tuple[Variable | Term, Num]] = [*law.slopes.items(), *terms.values()]
        key = self._key([feature for feature, _ in features], scale)
        # With a random sd even the first row waits, so that the laws are still constants when the pool meets them.
        # So does one over several variables, which may merge with its like.
        if len(law.slopes) < (1 if isinstance(scale, Term) else 2) and self._is_new(key):
            return False
        self._add_rows(key, features, scale, (*(factor for _, factor in features), value - offset, multiple))
        return True

    def takes_table(self, features: Sequence[tuple[Variable | Term, Array]], data: Array, sd: Num, sds: Array) -> bool:
        """Many rows at once. Each has an sd of `sd` times its entry of `sds`."""
        features, (scale, multiple) = sorted(features, key=lambda each: isinstance(each[0], Term)), _as_multiple(sd)
        table = np.column_stack([*(column for _, column in features), data, multiple * sds])
        is_sound = bool(np.isfinite(table).all()) and not any(
            isinstance(each, Variable) and each.law.precision for each, _ in features
        )
        if is_sound:
            self._add_rows(self._key([feature for feature, _ in features], scale), features, scale, table)
        return is_sound

    def takes_plain(self, dist: Dist, value: Value) -> bool:
        if not self._is_open or not _is_datum(value):
            return False
        if dist.family is normal and type(value) is not bool:
            mean, sd = dist.params
            return dist not in self.machine.constructions and self.takes_gaussian(
                Gaussian(mean, {}, None, sd=sd), value
            )
        return not self._is_new(self._key([dist.family], *dist.args)) and self.takes_repeats(dist, [value])

    def takes_repeats(self, dist: Dist, data: Sequence[Value]) -> bool:
        if not all(isinstance(arg, Term | int | float) for arg in dist.args) or not all(map(_is_datum, data)):
            return False
        key = self._key([dist.family], *dist.args)
        self._pools.setdefault(key, _Repeats(self.machine.site, dist))
        self._add(key, tuple(data))
        return True

    @property
    def _is_open(self) -> bool:
        return not self.is_releasing and self.machine.is_certain

    def _key(self, features: Sequence[object], *numbers: Num) -> object:
        return (
            self.machine.site,
            *map(id, features),
            *(each if type(each) in (int, float) else id(each) for each in numbers),
        )

    def _add_rows(self, key: object, features: Sequence[tuple[Variable | Term, Num]], scale: Num, rows: Value) -> None:
        machine = self.machine
        variables = [feature for feature, _ in features if isinstance(feature, Variable)]
        if key not in self._pools:
            self._groups += bool(variables) and isinstance(scale, Term)
            if self._groups > MAX_GROUPS and (machine.state.get(_POOLS) or Map()).size > MAX_GROUPS:
                raise Keep(None, TOO_MANY_GROUPS)
            terms = [feature for feature, _ in features if isinstance(feature, Term)]
            spread = Gaussian(0.0, {}, machine.variance_of(scale) if isinstance(scale, Term) else 1.0, True, sd=scale)
            self._pools[key] = _Regression(machine.site, variables, terms, spread)
        if variables:
            machine.admit(scale, *(feature for feature, _ in features))
            machine.note(GAUSSIAN_RULE, variables, True)
        self._add(key, rows)

    def _is_new(self, key: object) -> bool:
        self._sightings[hash(key)] += 1
        return self._sightings[hash(key)] <= _SIGHTINGS_BEFORE_POOLING

    def _add(self, key: object, row: Value) -> None:
        machine, pool = self.machine, self._pools[key]
        pools: Map = machine.state.get(_POOLS) or Map()
        rows: Seq = pools.get(pool, vector(())).append(row)
        machine.state = machine.state.assoc(_POOLS, pools.assoc(pool, rows))
        if rows.size > 1:
            machine.forget_recent_terms()
        machine.note_recent_terms()

    def release_lone_rows(self) -> None:
        """A new variable is coming, as in a filter, where each row is alone and should not wait."""
        pools = self.machine.state.get(_POOLS)
        if pools and pools.size <= _MAX_FEATURES:
            self.release(lambda pool, rows: bool(pool.variables) and rows.size == 1 and type(rows.at(0)) is tuple)

    def release(self, is_due: Callable[[_Regression | _Repeats, Seq], bool] = lambda pool, rows: True) -> None:
        machine, site, was_releasing = self.machine, self.machine.site, self.is_releasing
        pools = machine.state.get(_POOLS)
        if not pools:
            return
        due = [entry for entry in pools.entries() if is_due(*entry)]
        left = Map(entry for entry in pools.entries() if not is_due(*entry))
        machine.state, self.is_releasing = machine.state.assoc(_POOLS, left if left.size else None), True
        tables = [(pool, np.vstack(list(rows)).astype(float)) for pool, rows in due if isinstance(pool, _Regression)]
        for regression, table in _merged(tables):
            machine.site = regression.site
            self._observe_rows(regression, table)
        for pool, rows in due:
            if isinstance(pool, _Repeats):
                machine.site = pool.site
                self._observe_repeats(pool.dist, list(chain(*rows)))
        machine.site, self.is_releasing = site, was_releasing

    def _observe_rows(self, pool: _Regression, table: Array) -> None:
        machine, (rows, sds) = self.machine, (table[:, :-1], table[:, -1])
        variables, spare = list(pool.variables), len(rows) - rows.shape[1] + 1
        is_wide = len(variables) > _MANY_VARIABLES and len(rows) > _MANY_VARIABLES
        if spare > 2 or is_wide:
            machine.ledger.rules[pool.site].add(POOLED_RULE)
            machine.ledger.absorbed += 1
            machine.weigh(float(-np.log(sds).sum()))
            rows, scale = rows / sds[:, None], pool.spread.sd
            if spare > 0:
                triangle = linear.triangular_factor(rows)
                rows, misfit = triangle[:-1], float(triangle[-1, -1] ** 2)
                machine.weigh(-0.5 * spare * math.log(math.tau))
                machine.weigh(-0.5 * misfit / pool.spread.variance - spare * ops.log(scale))
            if (is_wide or isinstance(scale, Term)) and len(variables) > 1 and not pool.terms:
                variables, rows = self._decorrelated(variables, rows)
            sds = np.ones(len(rows))
        for (*factors, datum), sd in zip(rows.tolist(), sds.tolist(), strict=True):
            slopes = {variable: factor for variable, factor in zip(variables, factors, strict=False) if factor}
            offset = linear.dot(factors[len(variables) :], pool.terms)
            mean = Affine(machine, offset, slopes) if slopes else offset
            machine.observe(Dist(normal, (mean, linear.times(sd, pool.spread.sd))), datum)

    def _decorrelated(self, variables: list[Variable], rows: Array) -> tuple[list[Variable], Array]:
        """Rewrite the variables over independent ones that each meet one row, so a particle's work is not cubic."""
        graph = self.machine.graph
        forms = [graph.resolved(Gaussian(0.0, {variable: 1.0}, 0.0)) for variable in variables]
        order = graph.expose({parent: None for form in forms for parent in form.slopes})
        laws = [variable.law for variable in order]
        if not order or not all(map(_is_constant, [*forms, *laws])):
            return variables, rows

        def slopes_of(some: Sequence[Gaussian]) -> Array:
            return np.array([[law.slopes.get(parent, 0.0) for parent in order] for law in some], float)

        pulls = np.eye(len(order)) - slopes_of(laws)
        means = forward(pulls, np.array([law.offset for law in laws], float))
        root = forward(pulls, np.diag(np.sqrt([float(law.variance) for law in laws])))
        design = rows[:, :-1] @ slopes_of(forms)
        data = rows[:, -1] - rows[:, :-1] @ np.array([form.offset for form in forms], float) - design @ means
        left, sizes, right = np.linalg.svd(design @ root)
        if sizes[0] > MAX_SHRINKAGE:
            return variables, rows
        signs = np.sign(right[np.arange(len(right)), np.abs(right).argmax(axis=1)])  # which LAPACK leaves open
        right *= signs[:, None]
        left[:, : len(sizes)] *= signs[: len(sizes)]
        diagonal = np.zeros(design.shape)
        np.fill_diagonal(diagonal, sizes)
        factors = [Variable(order[0].site, "component", is_mixture=True) for _ in order]
        for factor in factors:
            graph.assign(factor, Gaussian(0.0, {}, 1.0, True))
        for variable, mean, loads in zip(order, means.tolist(), (root @ right.T).tolist(), strict=True):
            variable.is_mixture = True
            slopes = {each: load for each, load in zip(factors, loads, strict=True) if load}
            graph.assign(variable, Gaussian(mean, slopes, 0.0))
        return factors, np.column_stack([diagonal, left.T @ data])

    def _observe_repeats(self, dist: Dist, data: list[Value]) -> None:
        machine, counts = self.machine, Counter(map(identity, data))
        distinct = {identity(datum): datum for datum in data}
        if (
            dist.family in (exponential, gamma)
            and all(type(datum) is not bool and datum > 0 for datum in data)
            and len(data) > 2
        ):
            mean, shape = math.fsum(data) / len(data), dist.params[0] if dist.family is gamma else 1
            skew = math.fsum(map(math.log, data)) - len(data) * math.log(mean)
            machine.weigh(len(data) * machine.log_density(dist, mean) + linear.times(shape - 1, skew))
        else:
            for key, count in counts.items():
                if count > 1:
                    machine.weigh(count * machine.log_density(dist, distinct[key]))
                else:
                    machine.observe(dist, distinct[key])
            if len(counts) == len(data):
                return
        machine.ledger.rules[machine.site].add(POOLED_RULE)
        machine.ledger.absorbed += 1
