"""What every model offers, whether it is a program or a network: the command line and Python both work through it."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import wraps
from inspect import signature
from itertools import groupby
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ppc.grammar.errors import Error
from ppc.grammar.escaping import escaped, escaped_lines
from ppc.inference.request import Progress, Request
from ppc.inputs.data import Data
from ppc.inputs.tables import DataTable, Rows, read_table
from ppc.options import PICTURES, check_choice, request_of
from ppc.outputs.files import File, check_outputs, check_writable, files_among, is_among, save
from ppc.outputs.report import Fit, Result, Unreliable
from ppc.outputs.rows import Answers
from ppc.parallel.pools import note_if_idle, pool_of
from ppc.runtime.host import deep
from ppc.runtime.results.posterior import check_range

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
AnyModel = TypeVar("AnyModel", bound="Model")


def exclusive(
    method: Callable[Concatenate[AnyModel, Arguments], Returned],
) -> Callable[Concatenate[AnyModel, Arguments], Returned]:
    """A model compiles as it goes, so its threads take turns. Each iteration can use all the cores."""
    guarded = deep(method)

    @wraps(method)
    def call(model: AnyModel, /, *args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with model._lock:
            return guarded(model, *args, **options)

    return call


class Model(ABC):
    """`notes` lists the keys of the data that nothing used."""

    notes: list[str]
    _files: Sequence[File] = ()  # that it was read from

    def __init__(self) -> None:
        self._lock = RLock()

    @deep
    def with_data(self, data: Data | Sequence[Data]) -> Self:
        """A model like this one, in which the names that `data` gives have new values. It shares the compiled code."""
        other = copy.copy(self)
        Model.__init__(other)
        other._rebind(as_list(data))
        return other._announced(as_list(data))

    def _announced(self, inputs: Iterable[object]) -> Self:
        """Log the notes, which Python shows on stderr, and remember the files that must not be written over."""
        for note in self.notes:
            logging.getLogger("ppc").warning("warning: %s", escaped(note))
        self._files = [*self._files, *files_among(inputs)]
        return self

    @property
    def source(self) -> str:
        """The optimised program."""
        return self.text()

    @exclusive
    def text(self, digits: int | None = None) -> str:
        check_range("digits", digits, 1, 17)
        return self._text(digits)

    def run(
        self,
        *,
        data: Data | Sequence[Data] | None = None,
        particles: float | None = None,
        ess: float | None = None,
        effort: float = 1,
        seed: int | None = None,
        method: str = "auto",
        engine: str = "auto",
        threads: int | None = None,
        scheduler: object = None,
        only: Collection[str] = (),
        map: bool = False,  # noqa: A002
        prior: bool = False,
        checks: bool = False,
        draws: File | None = None,
        plot: File | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """The posterior. If it cannot be trusted, this raises `Unreliable`, which carries it.

        `scheduler` is the address of a Dask cluster, or a `Client` of one. `prior` ignores every weight, and `checks`
        adds replicates and log densities of the observed values.
        """
        request = request_of(particles, ess, effort, seed, method, engine, threads, map, progress)
        check_outputs(draws, plot)
        if checks and map:
            raise Error("checks need draws, so they do not go with map")
        model = self if data is None else self.with_data(data)
        for output in (each for each in (draws, plot) if each and is_among(each, model._files)):
            raise Error(f"this would overwrite {output}, which is an input")
        model = model._varied(prior, checks) if prior or checks else model
        with closing(pool_of(scheduler, request.threads)) as pool:
            result = replace(model._run_alone(replace(request, pool=pool), only), is_prior=prior)
        for note in result.checks().notes if checks else ():
            logging.getLogger("ppc").warning("warning: %s", escaped(note))
        note_if_idle(pool, result.method)
        result.save(draws, plot)
        if not result.reliable:
            raise Unreliable(result)
        return result

    @deep
    def rows(self, rows: Rows, *, only: Collection[str] = (), **options: Any) -> Answers:
        """An answer for each row of a CSV file, a data frame, or dictionaries. The options are those of `run`."""
        from ppc.parallel.rows import SharedRows

        given = signature(self.run).bind(**options)
        if options.get("draws") or options.get("plot"):
            raise Error("draws and plot show one posterior, so they do not go with rows")
        if options.get("prior") or options.get("checks"):
            raise Error("prior and checks are about one set of data, so they do not go with rows")
        given.apply_defaults()
        request = request_of(**{name: given.arguments[name] for name in signature(request_of).parameters})
        model = self if options.get("data") is None else self.with_data(options["data"])
        table, pool = read_table(rows, model._columns), pool_of(options.get("scheduler"), request.threads)
        try:
            return SharedRows(model, table, request, [only] if isinstance(only, str) else only, pool).answers
        except BaseException:
            pool.close()
            raise

    @exclusive
    def explain(
        self,
        graph: str | PathLike[str] | None = None,
        *,
        particles: int | None = None,
        picture: str = "model",
        passes: bool = False,
    ) -> str:
        """What became of each random variable. With `graph`, it also draws `picture` to a .dot, .svg or .png file.

        With `passes`, the text is instead the program after each pass that changed it.
        """
        from ppc.outputs import drawing

        check_choice("picture", picture, PICTURES)
        if graph is not None:
            check_choice("the graph's file type", Path(graph).suffix.lower(), drawing.FORMATS)
            check_writable(Path(graph))
        if passes and graph is None:
            return self._changes()
        text, drawn = self._explain(particles, None if graph is None else picture)
        if graph is not None:
            save(Path(graph), drawing.rendered(drawn, Path(graph)))
        return self._changes() if passes else escaped_lines(text)

    def _changes(self) -> str:
        runs = groupby(self._stages(), key=lambda stage: stage[1])
        return "\n".join(f";; {next(stages)[0]}\n{text}" for text, stages in runs)

    def _stages(self) -> Iterable[tuple[str, str]]:
        """The name of each step of the compiler, and the program's text after it."""
        return [("source", self._text(None))]

    @exclusive
    def fit(self, rows: Rows | None = None, digits: int | None = None) -> Fit:
        """Maximise the evidence. If that does not converge, this raises `Unreliable`, which carries the `Fit`."""
        check_range("digits", digits, 1, 17)
        table = None if rows is None else read_table(rows, self._columns)
        fit = self._fit(table, digits)
        fit = replace(fit, notes=table.notes) if table else fit
        if fit.warnings:
            raise Unreliable(fit)
        return fit

    @exclusive
    def _run_alone(self, request: Request, only: Collection[str]) -> Result:
        return self._run(request, [only] if isinstance(only, str) else only)

    @property
    @abstractmethod
    def _columns(self) -> Sequence[str]:
        """The names that a row may bind."""

    @abstractmethod
    def _recipe(self) -> Callable[[], "Model"]:
        """It can be pickled, and makes this model again."""

    @abstractmethod
    def _rebind(self, data: Sequence[Data]) -> None:
        """For a new copy, whose attributes must be replaced and not changed."""

    @abstractmethod
    def _varied(self, is_prior: bool, has_checks: bool) -> "Model":
        """This model with no weights, or with checks, or both."""

    @abstractmethod
    def _text(self, digits: int | None) -> str: ...

    @abstractmethod
    def _run(self, request: Request, only: Collection[str]) -> Result: ...

    @abstractmethod
    def _rows(self, table: DataTable, request: Request, only: Collection[str]) -> Answers: ...

    @abstractmethod
    def _fit(self, table: DataTable | None, digits: int | None) -> Fit:
        """Each row is an independent case."""

    @abstractmethod
    def _explain(self, particles: int | None, picture: str | None) -> tuple[str, str]:
        """The explanation, and the DOT text of the picture that is named, if one is."""


def as_list(data: Data | Sequence[Data] | None) -> list[Data]:
    return [] if data is None else list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [data]
