"""The command line: a thin layer over `ppc.model`. That is imported late, so that help and completion are quick."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import ppc
from ppc.grammar.errors import Error, Source, counted, log_internal_error
from ppc.grammar.escaping import escaped_lines
from ppc.shell import arguments, checking
from ppc.shell.arguments import INPUT, OUTPUT, Listed

if TYPE_CHECKING:
    from ppc.outputs.rows import Answers

FAILED, UNRELIABLE, INTERRUPTED, PIPE_CLOSED = 1, 3, 130, 141
Command = TypeVar("Command", bound=Callable[..., Any])


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _faults_as_statuses():  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _faults_as_statuses():
            return super().invoke(ctx)


@contextmanager
def _faults_as_statuses() -> Iterator[None]:
    try:
        yield
    except Error as error:
        _tell(str(error))
    except click.UsageError as fault:
        message = escaped_lines(fault.format_message())
        if message == fault.format_message():
            raise
        raise click.UsageError(message, fault.ctx) from None
    except MemoryError:
        _tell("error: out of memory")
    except BrokenPipeError:
        sys.exit(PIPE_CLOSED)
    except OSError as fault:
        _tell(f"error: {fault.filename or 'cannot write the output'}: {fault.strerror or fault}")
    except KeyboardInterrupt:
        _tell("interrupted")
        sys.exit(INTERRUPTED)
    except (click.ClickException, click.Abort, click.exceptions.Exit):
        raise
    except Exception as fault:
        log_internal_error(fault)
    else:
        return
    sys.exit(FAILED)


def _tell(message: str) -> None:
    with suppress(OSError):  # the exit status still says what happened
        click.echo(escaped_lines(message), err=True)


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def _model_options(command: Command) -> Command:
    options = [
        click.option("--query", metavar="NAME", help="Which defquery, if the file has several."),
        click.option(
            "--data",
            type=INPUT,
            multiple=True,
            help="CSV, JSON or EDN whose columns or keys bind the parameters; NAME=FILE; or '{:n 7}'. Repeatable.",
        ),
        click.option("--value", metavar="EXPR", help="The query's arguments, as doquery takes them."),
        click.option("--observe", metavar="VAR=STATE", multiple=True, help="Evidence for a network. Repeatable."),
        click.option("--evidence", type=INPUT, help="Evidence for a network, as a UAI .evid file."),
        click.option(
            "--opt",
            type=Listed("ppc.inference.planner", "OPTIMISATIONS"),
            help="Which closed forms to use.  [default: auto]",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _load(path: str, data: Sequence[str], value: str | None, **options: Any) -> "ppc.Model":
    from ppc.inputs.data import read_source
    from ppc.loading import model_of

    if data and value is not None:
        raise click.UsageError("give either --data or --value, not both")
    options = {**_given(options), "data": list(data), "value": value}
    typed = click.get_current_context().obj  # in the REPL, the definitions so far
    model = model_of(read_source(path) if typed is None else Source("<repl>", typed), **options)
    _warn(model.notes)
    return model


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _warn(notes: Sequence[str], topic: str = "") -> None:
    for note in notes:
        _tell(f"warning: {topic}{note}")


def _check_output(option: str, output: Path | None, options: dict[str, Any], *others: str | None) -> None:
    """Before the work, refuse an output that is also a file of data or one of `others`, or that cannot be written."""
    from ppc.outputs.files import check_writable, files_among, is_among

    if output is None:
        return
    if is_among(output, files_among([*others, options["evidence"], *options["data"]])):
        raise click.UsageError(f"{option} would overwrite {output}, which is an input")
    check_writable(output)


def _put(text: str, output: Path | None) -> None:
    from ppc.outputs.files import save

    return save(output, text.encode()) if output else _print_data(text)


def _print_data(text: str) -> None:
    """A file or a pipe gets the very text, so that it can be read back."""
    sys.stdout.write(escaped_lines(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog=_examples(
        "ppc run model.clj --data table.csv",
        "ppc explain model.clj --data table.csv",
        "ppc compile --check models/*.clj",
        "ppc run --help",
    ),
)
@click.version_option(package_name="ppc-lang", prog_name="ppc")
def cli() -> None:
    """An optimising compiler and runtime for Anglican, a probabilistic Lisp.

    A MODEL is a .clj program, a .bif or .uai network, or - for standard input.
    """


@cli.command(
    "compile",
    epilog=_examples(
        "ppc compile model.clj --data table.csv --digits 4",
        "ppc compile --write models/*.clj",
        "ppc compile --check models/*.clj",
    ),
)
@click.argument("models", metavar="MODEL...", type=INPUT, nargs=-1, required=True)
@_model_options
@click.option("-o", "--output", type=OUTPUT, help="Write to this file.")
@click.option("--digits", type=click.IntRange(1, 17), help="Round numbers to this many significant digits.")
@click.option("--write", is_flag=True, help="Store each model's output beside it, as NAME.opt.clj.")
@click.option("--check", is_flag=True, help="Compare each model's output with its NAME.opt.clj.")
@click.option(
    "--engine",
    type=Listed("ppc.inference.engines", "ENGINES"),
    expose_value=False,
    help="As for run, so that both can be given the same arguments. The output is the same for every engine.",
)
def compile_models(
    models: Sequence[str], output: Path | None, digits: int | None, write: bool, check: bool, **options: Any
) -> None:
    """Print the optimised program.

    What has a closed form is solved. The rest has the same posterior and evidence as MODEL.
    """
    if write + check + (output is not None) > 1 or ((write or check) and "-" in models):
        raise click.UsageError("give one of -o, --write and --check; the last two need named files")
    if not (write or check):
        if len(models) > 1:
            raise click.UsageError("several models need --write or --check")
        _check_output("-o", output, options, *models)
        return _put(_load(models[0], **options).text(digits), output)
    sources = [model for model in models if not model.endswith(".opt.clj")]  # so that *.clj can be given
    if check:  # a commit may change only the stored output
        sources = list(dict.fromkeys([*sources, *(source for each in models for source in checking.sources_of(each))]))
    if not sources:
        raise click.UsageError("name the models, not their .opt.clj files")
    if not all([_write_or_check(model, digits, write, options) for model in sources]):  # noqa: C419
        sys.exit(FAILED)


def _write_or_check(model: str, digits: int | None, write: bool, options: dict[str, Any]) -> bool:
    from ppc.inputs.data import read_source

    stored = checking.stored_path(Path(model))
    try:
        if write:
            _check_output("--write", stored, options, model)
            _put(_load(model, **options).text(digits), stored)
            return True
        text = _load(model, **options).text(digits)
        if not stored.exists():
            raise Error(f"{stored} is missing; make it with --write")
        difference = checking.difference(read_source(stored).text, text, stored)
    except Error as error:
        _tell(str(error))
        return False
    click.echo(escaped_lines(difference), nl=False)
    return not difference


@cli.command(
    epilog=_examples(
        "ppc run model.clj --data table.csv",
        "ppc run model.clj --data '{:ys [1.2 2.9]}' --particles 1e6 --seed 1 --format json",
        "ppc run model.clj --data table.csv --draws draws.csv --plot posterior.png",
        "ppc run model.clj --data table.csv --checks --draws fit.nc --plot checks.png",
        "ppc run network.bif --observe wilting=yes --only soil",
        "ppc run network.bif --rows cases.csv",
    )
)
@click.argument("model", type=INPUT)
@_model_options
@click.option("--particles", type=arguments.count, metavar="N", help="How many particles; 1e6 is accepted.")
@click.option(
    "--ess", type=arguments.count, metavar="N", help="Or how many effective samples to aim for.  [default: 4000]"
)
@click.option(
    "--effort",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Multiplies the budget of work.  [default: 1]",
)
@click.option("--seed", type=arguments.seed, metavar="S", help="Drawn and reported if not given.")
@click.option("--method", type=arguments.Method(), help="auto is exact where it can be.  [default: auto]")
@click.option(
    "--engine",
    type=Listed("ppc.inference.engines", "ENGINES"),
    help="Native kernels, or the interpreter.  [default: auto]",
)
@click.option("--threads", type=arguments.threads, metavar="N", help="How many.  [default: all usable cores]")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster, such as tcp://HOST:8786.")
@click.option("--only", metavar="NAME,...", default="", help="Report only these values.")
@click.option("--map", is_flag=True, help="Report the most probable explanation.")
@click.option("--prior", is_flag=True, help="Ignore every weight, to see what the prior implies.")
@click.option("--checks", is_flag=True, help="Add a replicate and a log density for each observed value.")
@click.option("--rows", type=INPUT, help="Answer each row of this CSV file, on a line of its own.")
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), help="[default: table; csv with --rows]"
)
@click.option("--draws", type=OUTPUT, help="Write draws, as .csv, or as .nc for ArviZ.")
@click.option("--plot", type=OUTPUT, help="Draw the posterior, as .png, .svg or .pdf.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def run(
    model: str,
    only: str,
    rows: str | None,
    output_format: str | None,
    draws: Path | None,
    plot: Path | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Print the posterior. The exit status is 3 if it cannot be trusted."""
    from ppc.loading import Options
    from ppc.shell.progress import progress_bar

    if options["particles"] and options["ess"]:
        raise click.UsageError("give either --particles or --ess, not both")
    if output_format == ("csv" if rows is None else "table"):
        raise click.UsageError("the formats are table and json, or with --rows, csv and json")
    if rows is not None and (options["prior"] or options["checks"]):
        raise click.UsageError("--prior and --checks are about one set of data, so they do not go with --rows")
    if options["checks"] and options["map"]:
        raise click.UsageError("--checks needs draws, so it does not go with --map")
    if rows == model == "-":
        raise click.UsageError("the model and the rows cannot both come from standard input")
    if draws or plot:
        from ppc.outputs.files import check_outputs

        if rows is not None or options["map"]:
            raise click.UsageError("--draws and --plot show one posterior, so they do not go with --rows or --map")
        _check_output("--draws", draws, options, model)
        _check_output("--plot", plot, options, model)
        check_outputs(draws=draws, plot=plot)
    if options["scheduler"]:
        _silence_dask()
    loaded = _load(model, **{name: options.pop(name) for name in Options.__annotations__ if name in options})
    options = _given(options)
    options["only"] = [name.strip() for name in only.split(",") if name.strip()]
    if rows is not None:
        sys.exit(_stream(loaded.rows(rows, **options), output_format == "json", "seed" not in options))
    with nullcontext() if quiet or not sys.stderr.isatty() else progress_bar() as progress:
        try:
            result = loaded.run(progress=progress, **options)
        except ppc.Unreliable as unreliable:
            result = unreliable.result
    try:
        click.echo(result.to_json() if output_format == "json" else result.table(sys.stdout))
    finally:  # the files are wanted even if nobody reads the table to its end
        _warn(result.warnings, "the answer is unreliable: ")
        result.save(draws, plot)
    sys.exit(0 if result.reliable else UNRELIABLE)


def _silence_dask() -> None:
    """It logs tracebacks of the faults that are then reported as errors."""
    import logging

    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("ppc"))
    logging.basicConfig(format="%(message)s", handlers=[handler])


def _stream(answers: "Answers", is_json: bool, was_seed_drawn: bool) -> int:
    _warn(answers.notes)
    if was_seed_drawn and not answers.is_exact:
        _tell(f"seed {answers.request.seed}")
    for text in answers.as_json() if is_json else answers.as_csv():
        _print_data(text)
    troubles = {status: count for status, count in answers.counts.items() if status != "ok"}
    total = counted(sum(answers.counts.values()), "row")
    _warn([f"{count:,} of {total} had the status {status}" for status, count in troubles.items()])
    return FAILED if troubles.keys() - {"unreliable"} else UNRELIABLE if troubles else 0


@cli.command(
    epilog=_examples(
        "ppc explain model.clj --data table.csv",
        "ppc explain model.clj --graph model.svg",
        "ppc explain network.bif --graph circuit.dot --picture circuit",
    )
)
@click.argument("model", type=INPUT)
@_model_options
@click.option("--graph", type=OUTPUT, help="Draw a picture, as .dot, .svg or .png.")
@click.option("--picture", type=Listed("ppc.options", "PICTURES"), help="What --graph draws.  [default: model]")
@click.option("--particles", type=arguments.count, metavar="N", help="Plan for a run of this size.")
@click.option("--passes", is_flag=True, help="Print the program after each pass that changes it.")
def explain(model: str, graph: Path | None, picture: str | None, **options: Any) -> None:
    """Say what happens to each random variable, and why."""
    if picture and not graph:
        raise click.UsageError("--picture needs --graph FILE")
    _check_output("--graph", graph, options, model)
    asked = {name: options.pop(name) for name in ("particles", "passes")}
    click.echo(_load(model, **options).explain(graph, picture=picture or "model", **asked), nl=False)


@cli.command(
    epilog=_examples(
        "ppc fit model.clj --data table.csv --digits 3", "ppc fit network.bif --rows cases.csv -o fitted.bif"
    )
)
@click.argument("model", type=INPUT)
@_model_options
@click.option("-o", "--output", type=OUTPUT, help="Write to this file.")
@click.option("--rows", type=INPUT, help="A CSV file with a row for each independent case.")
@click.option("--digits", type=click.IntRange(1, 17), help="Round the fitted numbers to this many significant digits.")
def fit(model: str, output: Path | None, rows: str | None, digits: int | None, **options: Any) -> None:
    """Maximise the evidence. Prints MODEL with the fitted numbers; the exit status is 3 if it did not converge."""
    _check_output("-o", output, options, rows)  # the model itself may be fitted in place
    try:
        fitted: Any = _load(model, **options).fit(rows, digits)
    except ppc.Unreliable as unreliable:
        fitted = unreliable.result
    _put(fitted.source, output)
    _warn(fitted.notes)
    _tell(f"log evidence {fitted.log_evidence:.10g}")
    _warn(fitted.warnings, "the fit is unreliable: ")
    sys.exit(UNRELIABLE if fitted.warnings else 0)


@cli.command("eval", epilog=_examples("ppc eval '(reduce + (range 10))'", "ppc eval '(sample (normal 0 1))' --seed 1"))
@click.argument("forms")
@click.option("--seed", type=arguments.seed, metavar="S", help="Makes the draws repeatable.")
def evaluate_forms(forms: str, seed: int | None) -> None:
    """Evaluate FORMS once, and print the last value."""
    click.echo(ppc.evaluate(forms, seed=seed))


@cli.command(epilog=_examples("ppc repl", "ppc repl model.clj", "echo '(def x 2) (* x x)' | ppc repl"))
@click.argument("file", type=INPUT, required=False)
@click.option("--seed", type=arguments.seed, metavar="S", help="Makes the draws of typed forms repeatable.")
def repl(file: str | None, seed: int | None) -> None:
    """Evaluate forms as they are typed. FILE's definitions come first. Type :help there for more."""
    from ppc.shell.repl import converse

    if file == "-":
        raise click.UsageError("the forms come from standard input, so FILE cannot")
    converse(file, seed, _on_typed_query)


def _on_typed_query(command: str, words: Sequence[str], text: str) -> None:
    """Run a command with `text` as its model."""
    try:
        with cli.commands[command].make_context(f":{command}", ["<repl>", *words], obj=text) as context:
            context.command.invoke(context)
    except click.ClickException as fault:
        raise Error(fault.format_message()) from None
    except (SystemExit, click.exceptions.Exit):
        pass  # a command's status does not end the REPL


@cli.command(
    epilog=_examples(
        """echo 'eval "$(ppc completion bash)"' >> ~/.bashrc""",
        """echo 'eval "$(ppc completion zsh)"' >> ~/.zshrc    # after compinit""",
        "ppc completion fish > ~/.config/fish/completions/ppc.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's script for Tab completion."""
    from click.shell_completion import shell_complete

    shell_complete(cli, {}, "ppc", "_PPC_COMPLETE", f"{shell}_source")
