"""The files that a user names as outputs: checks before the work, writing after it, and users' text in CSV cells."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppc.grammar.errors import Error
from ppc.runtime.files import is_read_only, is_stream, write_atomically
from ppc.runtime.host import require_extra

File = str | os.PathLike[str]

_DRAWS_FORMATS, _PLOT_FORMATS = (".csv", ".nc"), (".png", ".svg", ".pdf")

_NEEDS_CARE = re.compile(r'[",\r\n]|^[-+=@\t]')
_FORMULA = re.compile(r"[=@\t\r].|[-+](?![\d.,]*(?:[eE][-+]?\d+)?$)", re.DOTALL)


def check_outputs(draws: File | None = None, plot: File | None = None) -> None:
    """Refuse, before a long run, files that could not be written after it."""
    for what, path, formats in (("draws", draws, _DRAWS_FORMATS), ("a plot", plot, _PLOT_FORMATS)):
        if path is None:
            continue
        file = Path(path)
        if file.suffix.lower() not in formats:
            raise Error(f"cannot write {what} to {file}: its name must end in {' or '.join(formats)}")
        check_writable(file)
        if file.suffix.lower() == ".nc":
            require_extra("a NetCDF file", "arviz", "xarray", "h5netcdf", "h5py")
    if plot is not None:
        require_extra("a plot", "plot", "matplotlib")


def check_writable(file: Path) -> None:
    """A file is replaced by renaming another, which its own permissions would not stop."""
    with _faults_as_errors(file):
        if file.is_dir():
            raise Error(f"cannot write {file}: it is a folder")
        if not file.parent.is_dir():
            raise Error(f"cannot write {file}: there is no folder {file.parent}")
        if is_read_only(file):
            raise Error(f"cannot write {file}: it is read-only")
        if not is_stream(file) and not os.access(os.path.dirname(os.path.realpath(file)), os.W_OK):
            raise Error(f"cannot write {file}: no file can be made in its folder")


def files_among(inputs: Iterable[object]) -> list[str]:
    """The texts that may name files, also in the form NAME=FILE."""
    texts = [str(each) for each in inputs if isinstance(each, str | os.PathLike)]
    return [*texts, *(each.partition("=")[2] for each in texts if "=" in each)]


def is_among(file: File, others: Iterable[File]) -> bool:
    """Under any name. A dash is standard input."""
    for each in others:
        with suppress(OSError, ValueError):  # either may not be a file
            if os.path.samestat(os.stat(file), os.fstat(0) if each == "-" else os.stat(each)):
                return True
    return False


def save(file: Path, content: bytes) -> None:
    check_writable(file)
    with _faults_as_errors(file):
        write_atomically(file, content)


@contextmanager
def _faults_as_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise Error(f"cannot write {file}: {fault.strerror}") from None


def cell(value: object) -> str:
    """A cell of a CSV file, quoted if need be. What a spreadsheet would run as a formula gets an apostrophe."""
    text = "" if value is None else str(value)
    if not _NEEDS_CARE.search(text):
        return text
    text = "'" + text if _FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if any(char in text for char in '",\r\n') else text


def distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)
