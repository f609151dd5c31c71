"""A query with its data."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from ppc import improper
from ppc.answering import Answerer
from ppc.checking import checked, with_checks
from ppc.compilation import Compilation
from ppc.compiler.weights import without_weights
from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, listed, suggestion
from ppc.grammar.printer import print_query
from ppc.grammar.queries import select_query
from ppc.grammar.skimming import skim
from ppc.grammar.values import Seq, Value
from ppc.inference.planner import OPTIMISATIONS, UNCOMPILED, Planner
from ppc.inference.request import Request
from ppc.inputs.binding import Bound, bind
from ppc.inputs.data import Binder, Data, keywords_of
from ppc.inputs.records import Record
from ppc.inputs.tables import DataTable
from ppc.model import Model
from ppc.options import check_choice
from ppc.outputs.report import Fit, Result
from ppc.outputs.rows import Answers, one_by_one
from ppc.runtime.host import deep
from ppc.runtime.jobs import Lost
from ppc.runtime.library.catalogue import standard_library, with_flat_width
from ppc.runtime.values import locate

if TYPE_CHECKING:
    from ppc.compiler.passes.pipeline import TracedQuery


class Program(Model):
    @deep
    def __init__(
        self,
        source: Source,
        *,
        query: str | None = None,
        data: Sequence[Data] = (),
        value: str | None = None,
        opt: str = "auto",
        flat_width: float | None = None,
        is_prior: bool = False,
        has_checks: bool = False,
    ) -> None:
        check_choice("opt", opt, OPTIMISATIONS)
        began = time.perf_counter()
        super().__init__()
        self._unbound = partial(
            Program, source, query=query, opt=opt, flat_width=flat_width, is_prior=is_prior, has_checks=has_checks
        )
        self.opt, self._flat_width, self._is_prior, self._has_checks = opt, flat_width, is_prior, has_checks
        library = with_flat_width(standard_library(), flat_width) if flat_width else standard_library()
        self._program = select_query(source, skim(source), library, query)
        self._keywords = keywords_of(self._program.query)
        self._traced = cache(partial(_traced_query, self._program.query))
        self._bind({}, data, value, began)

    def _bind(self, earlier: Mapping[str, Value], data: Sequence[Data], value: str | None, began: float) -> None:
        binder = Binder([var.name for var in self._program.query.params], keywords=self._keywords)
        for each in data:
            binder.add(each)
        kept = [name for name, old in earlier.items() if name not in binder.values and isinstance(old, Seq)]
        if kept and binder.unused:  # a misspelt name would pair new rows with old ones
            raise Error(
                f"the new data has {listed(binder.unused)}, which nothing uses, while {listed(kept)} would keep the "
                "old data; rename it or leave it out"
            )
        self._data, self.notes, self._value = {**earlier, **binder.values}, binder.notes, value
        query, traced = self._program.query, self._traced
        bound = self._given(query)
        self._query = bound.query
        if (self._is_prior or self._has_checks) and not self._is_improper:  # or each of its widths will be varied
            query, self._replay = with_checks(query, self._given) if self._has_checks else (query, None)
            query = without_weights(query) if self._is_prior else query
            bound, traced = self._given(query), cache(partial(_traced_query, query))
        self._query, self._context = bound.query, bound.context
        recipe = partial(_planner_of, self._recipe())
        self._by_flat_width: dict[float, Program] = {}
        self._compilation = Compilation(bound, traced if self._is_static else None, recipe)
        self._seconds_to_read = time.perf_counter() - began

    def _given(self, query: ir.Query) -> Bound:
        """A query that has this one's parameters, with its data."""
        return bind(replace(self._program, query=query), self._data, self._value)

    def _rebind(self, data: Sequence[Data]) -> None:
        self._bind(self._data, data, self._value, time.perf_counter())

    def _recipe(self) -> Callable[[], "Program"]:
        return partial(_bound, self._unbound, self._data, self._value)

    @deep
    def _varied(self, is_prior: bool, has_checks: bool) -> "Program":
        return _bound(partial(self._unbound, is_prior=is_prior, has_checks=has_checks), self._data, self._value)

    def _text(self, digits: int | None) -> str:
        return print_query(self._compilation.compiled if self._is_compiled else self._query, digits)

    @property
    def _planner(self) -> Planner:
        return self._compilation.planner

    @property
    def _is_static(self) -> bool:
        return self.opt not in UNCOMPILED

    @property
    def _is_improper(self) -> bool:
        return not self._flat_width and bool(improper.flat_priors(self._query))

    @property
    def _is_compiled(self) -> bool:
        """A query with flat priors is compiled only as it is run, for each of their widths."""
        return self._is_static and not self._is_improper

    def _widened(self, flat_width: float) -> "Program":
        if flat_width not in self._by_flat_width:
            unbound = partial(self._unbound, flat_width=flat_width)
            self._by_flat_width[flat_width] = _bound(unbound, self._data, self._value)
        return self._by_flat_width[flat_width]

    def _run(self, request: Request, only: Collection[str]) -> Result:
        self._require_data()
        request = request.opened()  # one request may serve many rows
        if self._is_improper:
            first = self._widened(width := improper.widths(self._query)[0])
            improper.require_a_fixed_number(first._query, first._context, width)
            result = improper.limit(self._query, lambda width: self._widened(width)._answer(request))
        else:
            result = self._answer(request)
        return _narrowed(replace(result, seconds={"read": self._seconds_to_read, **result.seconds}), only)

    def _answer(self, request: Request) -> Result:
        try:
            with self._context.within(request.account.limits):
                result = Answerer(self._compilation, self.opt, self._lock).answer(request)
            return checked(result, self._replay) if self._has_checks else result
        except Lost:
            raise
        except Error as error:  # what has no place of its own is a fault of the query's result
            raise locate(error, ir.tails(self._query.body)[-1]) from None
        finally:
            if request.account.limits.are_passed:  # a stage that was cut short may have kept a verdict
                self._compilation = self._compilation.afresh()

    def _rows(self, table: DataTable, request: Request, only: Collection[str]) -> Answers:
        def answer(record: Record) -> Result:
            return self.with_data(table.bindings(record))._run_alone(request, only)

        if not self._is_compiled or request.method not in ("auto", "exact") or request.wants_map:
            return Answers(table, one_by_one(table, answer), request)
        from ppc.row_blocks import RowSolver

        solver = RowSolver(self._query, self._context, table, answer, partial(_selected, only))
        return Answers(table, solver.parts(), request)

    @property
    def _columns(self) -> Sequence[str]:
        return [var.name for var in self._query.params]

    def _fit(self, table: DataTable | None, digits: int | None) -> Fit:
        from ppc.fitting import fit, given

        queries = [self._query] if table is None else [given(self._query, row) for row in table.all_bindings()]
        if not queries:
            raise Error("there are no rows to fit to")
        if any(query.params for query in queries):
            self._require_data()
        return fit(queries, self._context, self._query.span.source, digits)

    def _require_data(self) -> None:
        names = [var.name for var in self._query.params]
        if names:
            pattern = self._query.pattern
            spans = [form.span for form in pattern.walk() if form.symbol == names[0]] if pattern else []
            raise Error(
                f"no data gives {', '.join(names)}; pass --data or --value", spans[0] if spans else self._query.span
            )

    def _stages(self) -> Iterable[tuple[str, str]]:
        if self._is_improper:
            return self._widened(improper.widths(self._query)[0])._stages()
        stages = self._compilation.stages() if self._is_static else [("source", self._query)]
        texts = [(name, print_query(query, None)) for name, query in stages]
        if self._is_static and (reason := self._compilation.why_not_printed):
            texts.insert(1, (f"the passes are not used, as {reason}", ""))
            texts = texts[:2] if texts[0][1] == texts[2][1] else texts
        return texts

    def _explain(self, particles: int | None, picture: str | None) -> tuple[str, str]:
        from ppc.outputs import drawing
        from ppc.outputs.explanation import explained

        if self._is_improper:
            return self._widened(improper.widths(self._query)[0])._explain(particles, picture)
        if picture:
            self._require_data()
        explanation = explained(self._query, self._planner, self.opt, self._is_static, particles)
        solution = self._compilation.to_print if self._query.params else self._compilation.to_run
        explanation.rewrites = solution.rewrites if solution else ()
        if picture in (None, "model"):
            return explanation.text(), drawing.before_and_after(explanation, self._context) if picture else ""
        if not explanation.summing or not picture:
            raise Error(f"there is no picture of {picture}, since no finite variable is summed out", self._query.span)
        return explanation.text(), explanation.summing.picture(picture)


def _selected(only: Collection[str], names: Collection[str]) -> list[str]:
    """A name also picks its entries."""
    found = (key for name in only for key in names if key == name or key.startswith(name + "["))
    return list(dict.fromkeys(found) if only else names)


def _narrowed(result: Result, only: Collection[str]) -> Result:
    for name in only:
        if not _selected([name], result.values):
            raise Error(f"no value is named {name}{suggestion(name, result.values)}")
    return replace(result, values={key: result[key] for key in _selected(only, result.values)}) if only else result


def _traced_query(query: ir.Query) -> "TracedQuery":
    from ppc.compiler.passes.pipeline import TracedQuery

    return TracedQuery(query)


def _bound(unbound: Callable[[], Program], data: Mapping[str, Value], value: str | None) -> Program:
    program = unbound()
    program._bind(data, (), value, time.perf_counter())
    return program


def _planner_of(recipe: Callable[[], Program]) -> Planner:
    return recipe()._planner
