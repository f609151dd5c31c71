"""The command line: a thin layer over `ppc.model`."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import click

from ppc import checking
from ppc.compiler.engines import ENGINES
from ppc.compiler.planner import OPTIMISATIONS
from ppc.data import read_source
from ppc.grammar.errors import Error, counted
from ppc.loading import Options, load
from ppc.model import ALL_METHODS, MAX_PARTICLES, MAX_THREADS, PICTURES, Model, method_named, save
from ppc.program import evaluate
from ppc.progress import progress_bar
from ppc.report import Unreliable
from ppc.rows import Answers

FAILED, UNRELIABLE, INTERRUPTED, PIPE_CLOSED = 1, 3, 130, 141
Command = TypeVar("Command", bound=Callable[..., Any])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Error as error:
            _tell(str(error))
        except MemoryError:
            _tell("error: out of memory")
        except KeyboardInterrupt:
            _tell("interrupted")
            ctx.exit(INTERRUPTED)
        ctx.exit(FAILED)


def _tell(message: str) -> None:
    click.echo(message, err=True)


def _count(text: str) -> int:
    number = float(text)
    if not (math.isfinite(number) and 1 <= number <= MAX_PARTICLES and number == int(number)):
        raise ValueError(f"{text} is not a whole number from 1 to {MAX_PARTICLES:.0e}")
    return int(number)


def _method(name: str) -> str:
    try:
        return method_named(name)
    except Error as error:
        raise ValueError(error.message) from None


def _model_options(command: Command) -> Command:
    options = [
        click.option("--query", metavar="NAME", help="Which defquery, if the file has several."),
        click.option(
            "--data",
            metavar="FILE",
            multiple=True,
            help="JSON or EDN whose keys bind the parameters; NAME=FILE; or '{:n 7}'. Repeatable.",
        ),
        click.option("--value", metavar="EXPR", help="The query's arguments, as doquery takes them."),
        click.option("--observe", metavar="VAR=STATE", multiple=True, help="Evidence for a network. Repeatable."),
        click.option("--evidence", metavar="FILE", help="Evidence for a network, as a UAI .evid file."),
        click.option("--opt", type=click.Choice(OPTIMISATIONS), default="auto", help="Which closed forms to use."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _load(path: str, data: Sequence[str], value: str | None, **options: Any) -> Model:
    if data and value is not None:
        raise click.UsageError("give either --data or --value, not both")
    model = load(path, data=list(data), value=value, **options)
    _warn(model.notes)
    return model


def _warn(notes: Sequence[str], topic: str = "") -> None:
    for note in notes:
        _tell(f"warning: {topic}{note}")


def _spare(output: Path | None, *inputs: str | None) -> None:
    if output and output.exists() and any(each and os.path.exists(each) and output.samefile(each) for each in inputs):
        raise click.UsageError(f"-o would overwrite {output}, which is an input")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ppc-lang", prog_name="ppc")
def cli() -> None:
    """An optimising compiler and runtime for Anglican, a probabilistic Lisp."""


@cli.command("compile")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@_model_options
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--digits", type=click.IntRange(1, 17), help="Round numbers to this many significant digits.")
@click.option("--write", is_flag=True, help="Store each model's output beside it, as NAME.opt.clj.")
@click.option("--check", is_flag=True, help="Compare each model's output with its NAME.opt.clj.")
def compile_models(
    models: Sequence[str], output: Path | None, digits: int | None, write: bool, check: bool, **options: Any
) -> None:
    """Solve what has a closed form, and print the program that is left."""
    if write + check + (output is not None) > 1 or ((write or check) and "-" in models):
        raise click.UsageError("give one of -o, --write and --check; the last two need named files")
    if not (write or check):
        if len(models) > 1:
            raise click.UsageError("several models need --write or --check")
        _spare(output, *models, *options["data"], options["evidence"])
        text = _load(models[0], **options).text(digits)
        return save(output, text.encode()) if output else click.echo(text, nl=False)
    sources = [model for model in models if not model.endswith(".opt.clj")]  # so that *.clj can be given
    if not sources:
        raise click.UsageError("name the models, not their .opt.clj files")
    if not all([_write_or_check(model, digits, write, options) for model in sources]):  # noqa: C419
        sys.exit(FAILED)


def _write_or_check(model: str, digits: int | None, write: bool, options: dict[str, Any]) -> bool:
    try:
        text, stored = _load(model, **options).text(digits), checking.stored_path(Path(model))
        if write:
            save(stored, text.encode())
            return True
        if not stored.exists():
            raise Error(f"{stored} is missing; make it with --write")
        difference = checking.difference(read_source(stored).text, text, stored)
    except Error as error:
        _tell(str(error))
        return False
    click.echo(difference, nl=False)
    return not difference


@cli.command()
@click.argument("model")
@_model_options
@click.option("--particles", type=_count, metavar="N", help="How many particles; 1e6 is accepted.")
@click.option("--ess", type=_count, metavar="N", help="Or how many effective samples to aim for.  [default: 4000]")
@click.option("--seed", type=click.IntRange(0, 2**128), metavar="S", help="Drawn and reported if not given.")
@click.option("--method", type=_method, metavar=f"[{'|'.join(ALL_METHODS)}]", default="auto")
@click.option("--engine", type=click.Choice(ENGINES), default="auto")
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), metavar="N", help="[default: all usable cores]")
@click.option("--only", metavar="NAME,...", default="", help="Report only these values.")
@click.option("--map", is_flag=True, help="Report the most probable explanation.")
@click.option("--rows", metavar="FILE", help="Answer each row of this CSV file, on a line of its own.")
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), help="[default: table; csv with --rows]"
)
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def run(model: str, only: str, rows: str | None, output_format: str | None, quiet: bool, **options: Any) -> None:
    """Print the posterior. The exit status is 3 if it cannot be trusted."""
    if options["particles"] and options["ess"]:
        raise click.UsageError("give either --particles or --ess, not both")
    if output_format == ("csv" if rows is None else "table"):
        raise click.UsageError("the formats are table and json, or with --rows, csv and json")
    if rows == model == "-":
        raise click.UsageError("the model and the rows cannot both come from standard input")
    loaded = _load(model, **{name: options.pop(name) for name in Options.__annotations__})
    options["only"] = [name.strip() for name in only.split(",") if name.strip()]
    if rows is not None:
        sys.exit(_stream(loaded.rows(rows, **options), output_format == "json", options["seed"] is None))
    with nullcontext() if quiet or not sys.stderr.isatty() else progress_bar() as progress:
        try:
            result = loaded.run(progress=progress, **options)
        except Unreliable as unreliable:
            result = unreliable.result
    click.echo(result.to_json() if output_format == "json" else str(result))
    _warn(result.warnings, "the answer is unreliable: ")
    sys.exit(0 if result.reliable else UNRELIABLE)


def _stream(answers: Answers, is_json: bool, was_seed_drawn: bool) -> int:
    _warn(answers.notes)
    if was_seed_drawn and not answers.is_exact:
        _tell(f"seed {answers.request.seed}")
    try:
        for text in answers.as_json() if is_json else answers.as_csv():
            sys.stdout.write(text)
            sys.stdout.flush()
    except OSError as fault:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail too
        if isinstance(fault, BrokenPipeError):
            return PIPE_CLOSED
        raise Error(f"cannot write the answers: {fault.strerror}") from None
    troubles = {status: count for status, count in answers.counts.items() if status != "ok"}
    total = counted(sum(answers.counts.values()), "row")
    _warn([f"{count:,} of {total} had the status {status}" for status, count in troubles.items()])
    return FAILED if troubles.keys() - {"unreliable"} else UNRELIABLE if troubles else 0


@cli.command()
@click.argument("model")
@_model_options
@click.option("--graph", type=click.Path(dir_okay=False), help="Draw a picture, as .dot, .svg or .png.")
@click.option("--picture", type=click.Choice(PICTURES), help="What --graph draws.  [default: model]")
@click.option("--particles", type=_count, metavar="N", help="Plan for a run of this size.")
def explain(model: str, graph: str | None, picture: str | None, particles: int | None, **options: Any) -> None:
    """Say what happens to each random variable, and why."""
    if picture and not graph:
        raise click.UsageError("--picture needs --graph FILE")
    click.echo(_load(model, **options).explain(graph, particles=particles, picture=picture or "model"), nl=False)


@cli.command()
@click.argument("model")
@_model_options
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--rows", metavar="FILE", help="A CSV file with a row for each independent case.")
@click.option("--digits", type=click.IntRange(1, 17), help="Round the fitted numbers to this many significant digits.")
def fit(model: str, output: Path | None, rows: str | None, digits: int | None, **options: Any) -> None:
    """Maximise the evidence, and print MODEL with the fitted numbers. The exit status is 3 if it did not converge."""
    _spare(output, rows, *options["data"], options["evidence"])  # the model itself may be fitted in place
    try:
        fitted: Any = _load(model, **options).fit(rows, digits)
    except Unreliable as unreliable:
        fitted = unreliable.result
    if output:
        save(output, fitted.source.encode())
    else:
        click.echo(fitted.source, nl=False)
    _warn(fitted.notes)
    _tell(f"log evidence {fitted.log_evidence:.10g}")
    _warn(fitted.warnings, "the fit is unreliable: ")
    sys.exit(UNRELIABLE if fitted.warnings else 0)


@cli.command("eval")
@click.argument("forms")
@click.option("--seed", type=click.IntRange(0, 2**128), metavar="S")
def evaluate_forms(forms: str, seed: int | None) -> None:
    """Evaluate FORMS once, and print the last value."""
    click.echo(evaluate(forms, seed=seed))
