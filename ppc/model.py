"""What every model offers, whether it is a program or a network: the command line and Python both work through it."""

import copy
import gc
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, wraps
from inspect import signature
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ppc.grammar.errors import Error, suggestion
from ppc.inputs.data import Data
from ppc.inputs.tables import Record, Rows, Table, read_table
from ppc.outputs.report import File, Result, Unreliable, check_outputs
from ppc.outputs.rows import Answers, one_by_one
from ppc.runtime.files import is_among, write_atomically
from ppc.runtime.inference.posterior import check_range
from ppc.runtime.inference.request import Progress, Request
from ppc.spreading.messages import RECURSION_LIMIT
from ppc.spreading.pools import note_if_idle, pool_of

# Anglican's other algorithms: the nearest method, or what to do in their place.
_NEAREST = {
    **dict.fromkeys(["rmh", "almh", "plmh", "palmh"], "lmh"),
    **dict.fromkeys(["pfilter", "pcascade", "pimh"], "smc"),
    **dict.fromkeys(["pgibbs", "pgas", "ipmcmc", "bbvb", "ais"], "tempered"),
}
_POINTERS = dict.fromkeys(["bamc", "siman"], "--map for finite variables, or `ppc fit` for numbers")
PICTURES = ("model", "factors", "circuit")
MAX_PARTICLES = 10**13
MAX_THREADS = 1024
_NEW_OBJECTS = 50_000  # between two searches for cycles

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
AnyModel = TypeVar("AnyModel", bound="Model")


def deep(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        usual = gc.get_threshold()
        if is_eager := 0 < usual[0] < _NEW_OBJECTS:  # evaluation makes many small objects and few cycles
            gc.set_threshold(_NEW_OBJECTS)
        try:
            return function(*args, **options)
        except RecursionError:
            raise Error("the program or its data is nested too deeply") from None
        finally:
            if is_eager:
                gc.set_threshold(*usual)

    return call


def exclusive(
    method: Callable[Concatenate[AnyModel, Arguments], Returned],
) -> Callable[Concatenate[AnyModel, Arguments], Returned]:
    """A model compiles as it goes, so its threads take turns. Each turn can use all the cores."""
    guarded = deep(method)

    @wraps(method)
    def call(model: AnyModel, /, *args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with model._lock:
            return guarded(model, *args, **options)

    return call


def check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise Error(f"{option} must be one of {', '.join(choices)}, but is {value}")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Fit:
    """`source` is the model's text with only the fitted numbers changed. `values` has those numbers, by name."""

    source: str
    values: Mapping[str, object]
    log_evidence: float
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # on columns that were not used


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
            logging.getLogger("ppc").warning("warning: %s", note)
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
        seed: int | None = None,
        method: str = "auto",
        engine: str = "auto",
        threads: int | None = None,
        scheduler: object = None,
        only: Collection[str] = (),
        map: bool = False,  # noqa: A002
        draws: File | None = None,
        plot: File | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """The posterior. If it cannot be trusted, this raises `Unreliable`, which carries it.

        `scheduler` is the address of a Dask cluster, or a `Client` of one.
        """
        request = _request(particles, ess, seed, method, engine, threads, map, progress)
        check_outputs(draws, plot)
        model = self if data is None else self.with_data(data)
        for output in (each for each in (draws, plot) if each and is_among(each, model._files)):
            raise Error(f"this would overwrite {output}, which is an input")
        with closing(pool_of(scheduler, request.threads)) as pool:
            result = model._run_alone(replace(request, pool=pool), only)
        note_if_idle(pool, result.method)
        result.save(draws, plot)
        if not result.reliable:
            raise Unreliable(result)
        return result

    def rows(self, rows: Rows, *, only: Collection[str] = (), **options: Any) -> Answers:
        """An answer for each row of a CSV file, a data frame, or dictionaries. The options are those of `run`."""
        from ppc.spreading.rows import SharedRows

        given = signature(self.run).bind(**options)
        if options.get("draws") or options.get("plot"):
            raise Error("draws and plot show one posterior, so they do not go with rows")
        given.apply_defaults()
        request = _request(**{name: given.arguments[name] for name in signature(_request).parameters})
        model = self if options.get("data") is None else self.with_data(options["data"])
        table, pool = read_table(rows, model._columns), pool_of(options.get("scheduler"), request.threads)
        try:
            return SharedRows(model, table, request, [only] if isinstance(only, str) else only, pool).answers
        except BaseException:
            pool.close()
            raise

    @exclusive
    def explain(
        self, graph: str | PathLike[str] | None = None, *, particles: int | None = None, picture: str = "model"
    ) -> str:
        """What became of each random variable. With `graph`, it also draws `picture` to a .dot, .svg or .png file."""
        from ppc.outputs import drawing

        check_choice("picture", picture, PICTURES)
        if graph is not None:
            check_choice("the graph's file type", Path(graph).suffix.lower(), drawing.FORMATS)
        text, drawn = self._explain(particles, None if graph is None else picture)
        if graph is not None:
            save(Path(graph), drawing.rendered(drawn, Path(graph)))
        return text

    @exclusive
    def fit(self, rows: Rows | None = None, digits: int | None = None) -> Fit:
        """Maximise the evidence. If that does not converge, this raises `Unreliable`, which carries the `Fit`."""
        check_range("digits", digits, 1, 17)
        table = None if rows is None else read_table(rows, self._columns)
        fit = self._fit_to(table, digits)
        fit = replace(fit, notes=table.notes) if table else fit
        if fit.warnings:
            raise Unreliable(fit)
        return fit

    @exclusive
    def _run_alone(self, request: Request, only: Collection[str]) -> Result:
        return self._run_only(request, [only] if isinstance(only, str) else only)

    def _run_only(self, request: Request, only: Collection[str]) -> Result:
        return _narrowed(self._run(request), only)

    def _rows(self, table: Table, request: Request, only: Collection[str]) -> Answers:
        def answer(record: Record) -> Result:
            return self.with_data(table.bindings(record))._run_alone(request, only)

        return Answers(table, one_by_one(table, answer), request)

    def _recipe(self) -> Callable[[], "Model"]:
        """It can be pickled, and makes this model again."""
        return partial(_restored, type(self), {name: each for name, each in vars(self).items() if name != "_lock"})

    @property
    def _columns(self) -> Sequence[str]:
        """The names that a row may bind."""
        return ()

    def _fit_to(self, table: Table | None, digits: int | None) -> Fit:
        return self._fit(None if table is None else table.all_bindings(), digits)

    def _fit(self, rows: Sequence[Mapping[str, object]] | None, digits: int | None) -> Fit:
        """Each of `rows` is an independent case, as data by column name."""
        raise Error("this model has nothing to fit")

    @abstractmethod
    def _rebind(self, data: Sequence[Data]) -> None:
        """For a new copy, whose attributes must be replaced and not changed."""

    @abstractmethod
    def _text(self, digits: int | None) -> str: ...

    @abstractmethod
    def _run(self, request: Request) -> Result: ...

    @abstractmethod
    def _explain(self, particles: int | None, picture: str | None) -> tuple[str, str]:
        """The explanation, and the DOT text of the picture that is named, if one is."""


def _restored(kind: type[Model], attributes: Mapping[str, object]) -> Model:
    model = object.__new__(kind)
    Model.__init__(model)
    vars(model).update(attributes)
    return model


def as_list(data: Data | Sequence[Data] | None) -> list[Data]:
    return [] if data is None else list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [data]


def files_among(inputs: Iterable[object]) -> list[str]:
    """The texts that may name files, also in the form NAME=FILE."""
    texts = [str(each) for each in inputs if isinstance(each, str | PathLike)]
    return [*texts, *(each.partition("=")[2] for each in texts if "=" in each)]


def all_methods() -> Sequence[str]:
    from ppc.compiler.escalation import METHODS  # a network does not need the compiler

    return (*METHODS, "exact", "gibbs", "bp")


def all_engines() -> Sequence[str]:
    from ppc.compiler.engines import ENGINES

    return ENGINES


def method_named(name: str) -> str:
    name = str(name).lstrip(":")
    if name in _POINTERS:
        raise Error(f"ppc has no {name}; to find the likeliest values, use {_POINTERS[name]}")
    if name != "auto":
        check_choice("method", _NEAREST.get(name, name), all_methods())
    return _NEAREST.get(name, name)


def _request(
    particles: float | None,
    ess: float | None,
    seed: int | None,
    method: str,
    engine: str,
    threads: int | None,
    map: bool,  # noqa: A002
    progress: Progress | None,
) -> Request:
    method = method_named(method)
    if engine != "auto":
        check_choice("engine", engine, all_engines())
    for option, number, low, high in (
        ("particles", particles, 1, MAX_PARTICLES),
        ("ess", ess, 1, MAX_PARTICLES),
        ("threads", threads, 1, MAX_THREADS),
        ("seed", seed, 0, 2**128),
    ):
        check_range(option, number, low, high)
    if particles and ess:
        raise Error("give either particles or ess, not both")
    seed = int.from_bytes(os.urandom(4)) if seed is None else int(seed)
    size, threads = int(particles) if particles else None, int(threads or usable_cores())
    return Request(method, engine, size, ess, seed, threads, map, progress)


def _narrowed(posterior: Result, only: Collection[str]) -> Result:
    values = {}
    for name in only:
        found = {key: value for key, value in posterior.values.items() if key == name or key.startswith(name + "[")}
        if not found:
            raise Error(f"no value is named {name}{suggestion(name, posterior.values)}")
        values.update(found)
    return replace(posterior, values=values) if only else posterior


def save(file: Path, content: bytes) -> None:
    try:
        write_atomically(file, content)
    except OSError as fault:
        raise Error(f"cannot write {file}: {fault.strerror}") from None
