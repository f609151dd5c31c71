"""Reads forms from a terminal or a pipe, and prints their values."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from ppc.grammar.errors import Error, Source, log_internal_error
from ppc.grammar.reader import read
from ppc.inputs.data import read_source
from ppc.runtime.files import is_read_only
from ppc.runtime.host import deep
from ppc.shell.session import Session

_HELP = """\
FORM                          evaluate it; def, defn and defquery are kept, and may be made again
:run [QUERY] [OPTIONS]        the posterior, as from `ppc run`; by default of the latest query
:explain [QUERY] [OPTIONS]    as `ppc explain`
:compile [QUERY] [OPTIONS]    as `ppc compile`
:quit, or Ctrl-D              leave; Ctrl-C only stops what is running or being typed

For example, :run coin --data '{:flips [true false]}'"""
_COMMAND = re.compile(r"\s*:(run|explain|compile|help|quit)(?!\S)(.*)")
_TOKEN = re.compile(r'\\.?|;.*|"(?:[^"\\]|\\.?)*+(?P<quote>")?|[()\[\]{}]')
_HISTORY_LINES = 2_000

OnQuery = Callable[[str, Sequence[str], str], None]  # takes a command, its arguments, and the program's text


def converse(file: str | None, seed: int | None, on_query: OnQuery) -> None:
    if sys.stdin is None:
        raise Error("standard input is closed")
    session = Session(read_source(file) if file else None, seed)
    read_line = _terminal(session) if sys.stdin.isatty() else _piped_line
    with _survivable_interrupts():
        lines_read, has_ended = 0, False
        while not has_ended:
            try:
                lines, has_ended = _entry(read_line)
                source = Source("<repl>", "\n" * lines_read + "\n".join(lines))
                lines_read += len(lines)
                if not (command := _COMMAND.match(lines[0] if lines else "")):
                    for form in deep(read)(source):
                        click.echo(session.enter(form))
                elif command[1] == "quit":
                    return
                else:
                    _obey(command[1], command[2], session, on_query)
            except Error as error:
                click.echo(str(error), err=True)
            except MemoryError:
                click.echo("error: out of memory", err=True)
            except KeyboardInterrupt:
                click.echo("\ninterrupted", err=True)
            except OSError:
                raise  # the terminal or the pipe has gone
            except Exception as fault:
                log_internal_error(fault)


def _entry(read_line: Callable[[str], str]) -> tuple[list[str], bool]:
    """Lines until every bracket and string is closed, and whether the input has ended."""
    lines: list[str] = []
    depth, in_string = 0, False
    while not lines or ((depth > 0 or in_string) and not _COMMAND.match(lines[0])):
        try:
            lines.append(read_line("  ... " if lines else "ppc=> "))
        except EOFError:
            return lines, True
        for token in _TOKEN.finditer('"' * in_string + lines[-1]):
            depth += (token[0] in "([{") - (token[0] in ")]}")
            in_string = token[0][0] == '"' and not token["quote"]
    return lines, False


def _obey(command: str, rest: str, session: Session, on_query: OnQuery) -> None:
    if command == "help":
        return click.echo(_HELP)
    try:
        words = shlex.split(rest)
    except ValueError as fault:
        raise Error(f"cannot read the options: {str(fault).lower()}") from None
    name, text = session.program(words.pop(0) if words and not words[0].startswith("-") else None)
    return on_query(command, ["--query", name, *words], text)


@contextmanager
def _survivable_interrupts() -> Iterator[None]:
    """The program's own handler of Ctrl-C would end the process."""
    before = signal.getsignal(signal.SIGINT)
    if callable(before):
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _piped_line(_: str) -> str:
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    try:
        return line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise Error("a line of the input is not UTF-8 text") from None


def _terminal(session: Session) -> Callable[[str], str]:
    """Editing, completion and history, where Python has readline."""
    click.echo("Type a form, or :help. Ctrl-D leaves.", err=True)
    try:
        import readline
    except ImportError:
        return _ask
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    history = Path(os.environ.get("PPC_HISTORY") or state / "ppc" / "history")
    with suppress(OSError):  # the REPL works without a history
        history.parent.mkdir(parents=True, exist_ok=True)
        history.touch(0o600)
        readline.read_history_file(history)
    readline.set_history_length(_HISTORY_LINES)
    readline.set_completer_delims(" \t()[]{}'\",")
    readline.set_completer(lambda text, at: [*(name for name in session.names() if name.startswith(text)), None][at])
    readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")

    def read_line(prompt: str) -> str:
        known = readline.get_current_history_length()
        line = _ask(prompt)
        with suppress(OSError):  # a line at a time, so that neither a crash nor another session loses any
            if readline.get_current_history_length() > known and history.is_file() and not is_read_only(history):
                readline.append_history_file(1, history)
        return line

    return read_line


def _ask(prompt: str) -> str:
    if not sys.stdout.isatty():  # keep prompts out of the results
        click.echo(prompt, err=True, nl=False)
    try:
        return input(prompt if sys.stdout.isatty() else "")
    except UnicodeDecodeError:
        raise Error("this line is not in the terminal's encoding") from None
    except EOFError:
        click.echo(err=True)
        raise
