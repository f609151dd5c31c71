"""A query with its data: what the command line and Python both work through."""

import math
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial, wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from ppc.binding import bind
from ppc.compiler.engines import ENGINES
from ppc.compiler.planner import OPTIMISATIONS, Planner
from ppc.compiler.static.optimiser import Optimiser
from ppc.data import Data, read_source
from ppc.grammar import ir
from ppc.grammar.errors import Error, Source, Span, suggestion
from ppc.grammar.namespace import Namespace, is_declaration, select_query, top_level
from ppc.grammar.printer import print_query
from ppc.grammar.reader import read
from ppc.grammar.text import pr_str
from ppc.report import Result, Unreliable, result_of
from ppc.runtime.context import Context
from ppc.runtime.delayed.ledger import Ledger
from ppc.runtime.files import write_atomically
from ppc.runtime.inference.methods import METHODS, infer
from ppc.runtime.inference.runner import Progress, Runner
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.values import locate

if TYPE_CHECKING:
    from ppc.explanation import Explanation

ALL_METHODS = ("auto", "exact", *METHODS)
MAX_PARTICLES = 10**13
MAX_THREADS = 1024
_RECURSION_LIMIT = 10_000  # enough for the passes over the most deeply nested program that is allowed

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def _deep(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        try:
            return function(*args, **options)
        except RecursionError:
            raise Error("the program or its data is nested too deeply") from None

    return call


def _check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise Error(f"{option} must be one of {', '.join(choices)}, but is {value}")


def _check_range(option: str, value: float | None, low: int, high: float) -> None:
    if value is not None and not (low <= value <= high and value == int(value)):
        raise Error(f"{option} must be a whole number from {low} to {high:g}, but is {value}")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Model:
    """`notes` lists the keys of the data that nothing used."""

    @_deep
    def __init__(
        self,
        source: Source,
        *,
        query: str | None = None,
        data: Data | Sequence[Data] = (),
        value: str | None = None,
        opt: str = "auto",
    ) -> None:
        _check_choice("opt", opt, OPTIMISATIONS)
        began = time.perf_counter()
        self.opt = opt
        self._query, self._context, self.notes = bind(
            select_query(source, read(source), standard_library(), query), data, value
        )
        self._planner = Planner(Optimiser(self._query, self._context, keeps_params=False))
        self._seconds_to_read = time.perf_counter() - began

    @property
    def source(self) -> str:
        """The optimised program."""
        return self.text()

    @_deep
    def text(self, digits: int | None = None) -> str:
        _check_range("digits", digits, 1, 17)
        query = self._compiled if self._is_static else self._query
        return print_query(query, digits)

    @property
    def _is_static(self) -> bool:
        return self.opt not in ("none", "dynamic")

    @cached_property
    def _compiled(self) -> ir.Query:
        return Optimiser(self._query, self._context, keeps_params=True).optimised.query

    @_deep
    def run(
        self,
        *,
        particles: float | None = None,
        ess: float | None = None,
        seed: int | None = None,
        method: str = "auto",
        engine: str = "auto",
        threads: int | None = None,
        only: Collection[str] = (),
        progress: Progress | None = None,
    ) -> Result:
        """The posterior. If it cannot be trusted, this raises `Unreliable`, which carries it."""
        _check_choice("method", method, ALL_METHODS)
        _check_choice("engine", engine, ENGINES)
        for option, number, low, high in (
            ("particles", particles, 1, MAX_PARTICLES),
            ("ess", ess, 1, MAX_PARTICLES),
            ("threads", threads, 1, MAX_THREADS),
            ("seed", seed, 0, 2**128),
        ):
            _check_range(option, number, low, high)
        if particles and ess:
            raise Error("give either particles or ess, not both")
        self._require_data()
        seed = int.from_bytes(os.urandom(4)) if seed is None else int(seed)
        size, threads = int(particles) if particles else None, int(threads or _usable_cores())
        try:
            result = self._run(size, ess, seed, method, engine, threads, progress)
        except Error as error:  # what has no place of its own is a fault of the query's result
            raise locate(error, ir.tails(self._query.body)[-1]) from None
        result = _narrowed(result, only)
        if not result.reliable:
            raise Unreliable(result)
        return result

    def _run(
        self,
        size: int | None,
        ess: float | None,
        seed: int,
        method: str,
        engine: str,
        threads: int,
        progress: Progress | None,
    ) -> Result:
        began = time.perf_counter()
        posterior = self._planner.optimiser.exact if self._is_static and method in ("auto", "exact") else None
        if posterior is None and method == "exact":
            raise Error("this query has no exact answer; `ppc explain` shows what is left to sample", self._query.span)
        plan = None if posterior else self._planner.choose(self.opt, method, engine, size, threads)[0]
        compiled = time.perf_counter()
        if plan:
            runner = Runner(partial(plan.engines.candidates, engine), seed, threads, progress)
            posterior = infer(runner, method, size, ess)
            if posterior.log_evidence == -math.inf:
                raise plan.engines.interpreter.impossibility()
            posterior = replace(posterior, log_evidence=posterior.log_evidence + plan.engines.query.log_evidence)
        assert posterior
        seconds = {"read": self._seconds_to_read, "compile": compiled - began, "run": time.perf_counter() - compiled}
        return result_of(posterior, self._query.name, seed, plan.name if plan else "static", seconds)

    def _require_data(self) -> None:
        names = [var.name for var in self._query.params]
        if names:
            pattern = self._query.pattern
            spans = [form.span for form in pattern.walk() if form.symbol == names[0]] if pattern else []
            raise Error(
                f"no data gives {', '.join(names)}; pass --data or --value", spans[0] if spans else self._query.span
            )

    @_deep
    def explain(self, graph: str | PathLike[str] | None = None, *, particles: int | None = None) -> str:
        """What became of each random variable. With `graph`, it also draws the model to a .dot, .svg or .png file."""
        from ppc import drawing

        if graph is not None:
            _check_choice("the graph's file type", Path(graph).suffix.lower(), drawing.FORMATS)
            self._require_data()
        explanation = self._explanation(particles)
        if graph is not None:
            save(Path(graph), drawing.draw(explanation, self._context, Path(graph)))
        return explanation.text()

    def _explanation(self, particles: int | None) -> "Explanation":
        from ppc.explanation import Explanation

        optimiser = self._planner.optimiser
        is_exact = self._is_static and optimiser.exact is not None
        if is_exact or self._query.params:
            return Explanation(
                self._query, optimiser.optimised if self._is_static else None, Ledger(), None, (), is_exact
            )
        plan, trials = self._planner.choose(self.opt, "auto", "auto", particles, _usable_cores())
        return Explanation(
            self._query, optimiser.optimised if plan.is_static else None, plan.engines.ledger, plan, trials, False
        )


def _narrowed(posterior: Result, only: Collection[str]) -> Result:
    wanted = [only] if isinstance(only, str) else only
    values = {}
    for name in wanted:
        found = {key: value for key, value in posterior.values.items() if key == name or key.startswith(name + "[")}
        if not found:
            raise Error(f"no value is named {name}{suggestion(name, posterior.values)}")
        values.update(found)
    return replace(posterior, values=values) if wanted else posterior


def save(file: Path, content: bytes) -> None:
    try:
        write_atomically(file, content)
    except OSError as fault:
        raise Error(f"cannot write {file}: {fault.strerror}") from None


def load(
    path: str | PathLike[str],
    *,
    query: str | None = None,
    data: Data | Sequence[Data] = (),
    value: str | None = None,
    opt: str = "auto",
) -> Model:
    return Model(read_source(path), query=query, data=data, value=value, opt=opt)


def compile(  # noqa: A001
    text: str,
    *,
    query: str | None = None,
    data: Data | Sequence[Data] = (),
    value: str | None = None,
    opt: str = "auto",
) -> Model:
    return Model(Source("<text>", text), query=query, data=data, value=value, opt=opt)


@_deep
def evaluate(text: str, *, seed: int | None = None) -> str:
    """Run forms once, and give the last one's value as `pr-str` prints it."""
    source = Source("<eval>", text)
    forms = list(top_level(read(source)))
    expressions = [form for form in forms if not is_declaration(form)]
    node = Namespace(forms, standard_library()).expression(expressions, Span(source, 0, len(text)))
    ir.needed_definitions(node)
    value = Context(len(text)).evaluate_once(node, seed)
    try:
        return pr_str(value)
    except Error as error:
        raise locate(error, node) from None
