"""Makes the right kind of model from a file or a text."""

from collections.abc import Sequence
from os import PathLike

from ppc.data import Data, read_source
from ppc.grammar.errors import Source
from ppc.model import Model
from ppc.program import Program


def load(
    path: str | PathLike[str],
    *,
    query: str | None = None,
    data: Data | Sequence[Data] = (),
    value: str | None = None,
    opt: str = "auto",
) -> Model:
    return Program(read_source(path), query=query, data=data, value=value, opt=opt)


def compile(  # noqa: A001
    text: str,
    *,
    query: str | None = None,
    data: Data | Sequence[Data] = (),
    value: str | None = None,
    opt: str = "auto",
) -> Model:
    return Program(Source("<text>", text), query=query, data=data, value=value, opt=opt)
