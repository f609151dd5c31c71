"""Fits a program's `(param :name value)` forms, by maximising its evidence."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, count

import numpy as np

from ppc.compiler.fitting.cases import in_sequence
from ppc.compiler.fitting.evidence import END_CASE, NoClosedForm, trace_evidence
from ppc.compiler.llvm import jit
from ppc.compiler.native.density import Density
from ppc.compiler.tracing.gradient import gradient
from ppc.compiler.tracing.loop_optimisation import optimise_loops
from ppc.compiler.tracing.terms import Coordinate, Scope
from ppc.compiler.tracing.tracer import is_param
from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span
from ppc.grammar.forms import Form
from ppc.grammar.reader import read
from ppc.grammar.text import pr_str
from ppc.grammar.toplevel import code_in, top_level
from ppc.grammar.values import Keyword, Value, vector
from ppc.inference.optimisers.maximising import Maximum, maximise
from ppc.inference.planner import summation_of
from ppc.inputs.conversion import from_python
from ppc.outputs.report import Fit
from ppc.runtime.coercion import is_number
from ppc.runtime.context import Context
from ppc.runtime.delayed.machine import always
from ppc.runtime.engine import Interpreter
from ppc.runtime.ops import Unknown
from ppc.runtime.population import Array
from ppc.runtime.stages import Unsupported
from ppc.runtime.stores import size_of

_DIGITS = 8  # by default; more would only show the optimiser's last steps
_NO_LOSS = 1e-11  # of the log evidence


def fit(queries: Sequence[ir.Query], context: Context, source: Source, digits: int | None = None) -> Fit:
    """The queries are independent cases of one program in `source`, with their data bound, summed out or not."""
    span = queries[0].span
    if not any(is_param(node) for query in queries for node in ir.walk_program(query.body)):
        raise Error("there is nothing to fit; write (param :name value) in place of a number", span)
    parameters = _Parameters(source, span)
    evidence = _Evidence(queries, context, parameters)
    start = np.array(parameters.start)
    if evidence(start, rejects=False) == -math.inf:
        raise _impossibility(queries, context, parameters)
    if not len(start):
        raise Error("there is nothing to fit: with this data, the program never comes to a param's number", span)
    found = _maximise_with_ties(evidence, start, parameters.symmetric_pairs())
    best = found.point
    for row in parameters.rows():  # weights that matter only in proportion keep the sum that they began with
        if min(start[row].min(), best[row].min()) >= 0 < best[row].sum():
            scaled = best.copy()
            scaled[row] = best[row] / best[row].sum() * start[row].sum()
            best = scaled if abs(evidence(scaled) - found.value) < _NO_LOSS * (1 + abs(found.value)) else best
    point = _rounded(best, start, digits or _DIGITS)
    if not digits and not evidence(point) > found.value - _NO_LOSS * (1 + abs(found.value)):
        point = best
    log_evidence = evidence(point)
    warnings = [] if log_evidence > -math.inf else ["the rounded values are not allowed; give more --digits"]
    if found.doubt:
        warnings.append(found.doubt + ("" if found.culprit is None else f" (see :{parameters.owners[found.culprit]})"))
    numbers = point.tolist()
    return Fit(source.rewritten(parameters.texts(numbers)), parameters.values(numbers), log_evidence, warnings)


def given(query: ir.Query, row: Mapping[str, object]) -> ir.Query:
    """The query with its parameters bound to the cells of a row."""
    if missing := [var.name for var in query.params if var.name not in row]:
        raise Error(f"no column gives {', '.join(missing)}; add one, or pass --data", query.span)
    bindings = [(var, ir.Const(query.span, from_python(row[var.name]))) for var in query.params]
    return replace(query, params=[], body=ir.let(query.body.span, bindings, query.body))


def _impossibility(queries: Sequence[ir.Query], context: Context, parameters: "_Parameters") -> Error:
    """Names the first case, and the place in it, that the starting values cannot give."""

    def is_impossible(last: int) -> bool:
        return _Evidence(queries[: last + 1], context, parameters)(np.array(parameters.start)) == -math.inf

    first = bisect_left(range(len(queries) - 1), True, key=is_impossible)
    error = Interpreter(queries[first].body, context, always).impossibility()
    case = f"row {first + 1} is" if len(queries) > 1 else "the data are"
    return Error(f"{case} impossible at the params' starting values: {error.message}", error.span or queries[0].span)


def _maximise_with_ties(evidence: "_Evidence", start: Array, pairs: Iterable[tuple[int, int, float]]) -> Maximum:
    """Two numbers move as one if the program allows only that, as it does across a covariance's diagonal."""
    leaders = np.arange(len(start))
    for above, below, scale in pairs:
        alone, together = start.copy(), start.copy()
        together[[above, below]] = alone[above] = start[above] + 1e-4 * scale
        if evidence(alone) == -math.inf < evidence(together):
            leaders[below] = above
    free, places = np.unique(leaders, return_inverse=True)

    def objective(points: Array) -> tuple[Array, Array]:
        values, slopes = evidence.values_and_gradients(points[places])
        gradients = np.zeros(points.shape)
        np.add.at(gradients, places, slopes)
        return values, gradients

    point, value, doubt, culprit = maximise(objective, start[free])
    return Maximum(point[places], value, doubt, None if culprit is None else int(free[culprit]))


def _rounded(point: Array, start: Array, digits: int) -> Array:
    return np.where(point == start, start, [float(f"{number:.{digits}g}") for number in point])


class _Evidence:
    """The log evidence and its gradient. All the queries share one kernel, if they fit in one."""

    def __init__(self, queries: Sequence[ir.Query], context: Context, parameters: "_Parameters") -> None:
        self._span, self._parameters, self._constant = queries[0].span, parameters, 0.0
        data = (value for query in queries for value in ir.constants(query.body))
        self._context = context if len(queries) == 1 else Context(size_of(data))
        self._kernels: list[Density] = []
        try:
            self._add(queries)
        except Unsupported as reason:
            raise Error(f"this program cannot be fitted: {reason}", self._span) from None

    def _add(self, queries: Sequence[ir.Query]) -> None:
        body = in_sequence([query.body for query in queries], END_CASE)
        whole = replace(queries[0], body=body, log_evidence=sum(query.log_evidence for query in queries))
        summation = summation_of(whole, self._context, keeps_params=True)
        summed = summation and summation.summed(is_closed=True)
        whole = summed.query if summed else whole
        try:
            root = trace_evidence(whole.body, self._context, partial(self._parameters.traced, {}))
        except (Unsupported, NoClosedForm) as obstacle:
            if len(queries) > 1:  # the first alone shows a fault of the program at once
                middle = (len(queries) + 1) // 2
                for part in filter(None, (queries[:1], queries[1:middle], queries[middle:])):
                    self._add(part)
                return
            if isinstance(obstacle, NoClosedForm) and obstacle.is_finite and summation and not summed:
                obstacle.message += f" (it cannot be summed out, as {summation.reason})"
            raise
        optimise_loops(root, (), self._context.max_iterations)
        gradient(root)
        self._kernels.append(Density(root, self._context.max_iterations, lanes=jit.host().lanes // 2))
        self._constant += whole.log_evidence

    def __call__(self, point: Array, rejects: bool = True) -> float:
        return float(self.values_and_gradients(point[:, None], rejects)[0][0])

    def values_and_gradients(self, points: Array, rejects: bool = True) -> tuple[Array, Array]:
        """A kernel's vectors fill one register, so a few points take no longer than one."""
        try:
            parts = [kernel(points, rejects=rejects) for kernel in self._kernels]
        except Unknown:
            raise Error("this program cannot be fitted: its loops remember too many numbers", self._span) from None
        values, gradients = zip(*[(part.log_weights, part.gradients) for part in parts], strict=True)
        return self._constant + np.sum(values, axis=0), np.sum(gradients, axis=0)


class _Parameters:
    """The params that the program comes to, with their numbers laid end to end."""

    def __init__(self, source: Source, query: Span) -> None:
        self._literals: dict[str, list[Form]] = {}
        for form in _param_forms(top_level(read(source)), query):
            self._literals.setdefault(form.items[1].keyword or "", []).append(form.items[2])
        self._offsets: dict[str, int] = {}
        self.start: list[float] = []
        self.owners: list[str] = []  # the name that each number belongs to

    def traced(self, known: dict[tuple[Scope, str], Value], root: Scope, key: Keyword) -> Value:
        if key.name not in self._offsets:
            self._admit(key.name)
        if (root, key.name) not in known:
            inputs = (Coordinate.at(root, index) for index in count(self._offsets[key.name]))
            known[root, key.name] = _filled(self._literals[key.name][0], inputs, vector)
        return known[root, key.name]

    def values(self, numbers: Sequence[float]) -> dict[str, object]:
        return {name: _filled(self._literals[name][0], iter(numbers[at:]), list) for name, at in self._offsets.items()}

    def texts(self, numbers: Sequence[float]) -> dict[Span, str]:
        return {
            leaf.span: pr_str(numbers[at])
            for name, offset in self._offsets.items()
            for literal in self._literals[name]
            for at, leaf in enumerate(_leaves(literal), offset)
            if numbers[at] != self.start[at]
        }

    def rows(self) -> Iterator[slice]:
        """Where the innermost vectors are."""
        for at, form in self._vectors():
            if all(item.kind == "atom" for item in form.items):
                yield slice(at, at + len(form.items))

    def symmetric_pairs(self) -> Iterator[tuple[int, int, float]]:
        """The places of equal numbers that face each other in a square matrix, and the scale of its diagonal there."""
        for at, form in self._vectors():
            size = len(form.items)
            is_square = all(len(row.items) == len(_leaves(row)) == size for row in form.items)
            for row, column in combinations(range(size), 2) if is_square else ():
                above, below = at + row * size + column, at + column * size + row
                variances = self.start[at + row * (size + 1)] * self.start[at + column * (size + 1)]
                if self.start[above] == self.start[below] and variances > 0:
                    yield above, below, math.sqrt(variances)

    def _vectors(self) -> Iterator[tuple[int, Form]]:
        """Each vector of the literals, with the place of its first number."""
        for name, at in self._offsets.items():
            for form in self._literals[name][0].walk():
                yield from [(at, form)] if form.items else ()
                at += form.kind == "atom"

    def _admit(self, name: str) -> None:
        if name not in self._literals:
            raise Error(f"to be fitted, this must be written out in the program, as (param :{name} value)")
        first, *others = self._literals[name]
        starts = [_filled(literal, map(_number, _leaves(literal)), list) for literal in (first, *others)]
        for other, start in zip(others, starts[1:], strict=True):
            if start != starts[0]:
                raise Error(f"the param :{name} starts from another value on line {first.span.line}", other.span)
        self._offsets[name] = len(self.start)
        self.start += map(_number, _leaves(first))
        self.owners += [name] * (len(self.start) - len(self.owners))


def _param_forms(forms: Iterable[Form], query: Span) -> Iterator[Form]:
    """Those in the query, and outside all queries."""
    own = (form for form in forms if form.head != "defquery" or form.span.start <= query.start < form.span.end)
    parts = (part for form in own for part in code_in(form))
    return (part for part in parts if part.head == "param" and len(part.items) == 3 and part.items[1].keyword)


def _leaves(literal: Form) -> list[Form]:
    return [leaf for item in literal.items for leaf in _leaves(item)] if literal.kind == "vector" else [literal]


def _number(leaf: Form) -> float:
    if leaf.kind != "atom" or not is_number(leaf.value) or not abs(leaf.value) < 1e308:
        raise Error("to be fitted, a param's value must be written as a finite number, or vectors of them", leaf.span)
    return float(leaf.value)


def _filled(literal: Form, numbers: Iterator[Value], collect: Value) -> Value:
    """The literal's shape, with the next of `numbers` in place of each of its own."""
    if literal.kind != "vector":
        return next(numbers)
    return collect([_filled(item, numbers, collect) for item in literal.items])
