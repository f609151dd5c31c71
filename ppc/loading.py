"""Makes the right kind of model from a file or a text."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

from ppc.grammar.errors import Error, Source
from ppc.inputs.data import Data, read_source
from ppc.model import Model, as_list

_BIF = re.compile(r"(?:\s|//.*+|/\*(?s:.*?)\*/)*+(?i:network|variable|probability)\b[^;{}]*\{")
_UAI = re.compile(r"(?:\s|#.*+)*+(?i:MARKOV|BAYES)\s")


class Options(TypedDict, total=False):
    """`query`, `value` and `opt` are for programs; `observe` and `evidence` are for networks."""

    query: str | None
    data: Data | Sequence[Data] | None
    value: str | None
    opt: str
    observe: Mapping[str, object] | Sequence[str]
    evidence: str | PathLike[str] | None


def load(path: str | PathLike[str], **options: Unpack[Options]) -> Model:
    return _for_python(read_source(path), options, path)


def compile(text: str, **options: Unpack[Options]) -> Model:  # noqa: A001
    return _for_python(Source("<text>", text), options)


def _for_python(source: Source, options: Options, path: str | PathLike[str] | None = None) -> Model:
    """The command line shows notes and spares inputs in its own way."""
    return model_of(source, **options)._announced([path, options.get("evidence"), *as_list(options.get("data"))])


def _kind(source: Source) -> str:
    suffix = Path(source.name).suffix.lower()[1:]
    if suffix in ("xmlbif", "bifxml", "xdsl", "net", "dsc") or source.text.startswith("<?xml"):
        raise Error(f"cannot read {source.name}: a network must be in BIF (the text format, not XML) or UAI")
    if suffix in ("clj", "bif", "uai"):
        return suffix
    return "bif" if _BIF.match(source.text) else "uai" if _UAI.match(source.text) else "clj"


def model_of(
    source: Source,
    *,
    query: str | None = None,
    data: Data | Sequence[Data] | None = None,
    value: str | None = None,
    opt: str = "auto",
    observe: Mapping[str, object] | Sequence[str] = (),
    evidence: str | PathLike[str] | None = None,
) -> Model:
    kind, given = _kind(source), as_list(data)
    if kind == "clj":
        if observe or evidence is not None:
            raise Error(f"--observe and --evidence are for networks, but {source.name} is a program; use --data")
        from ppc.program import Program

        return Program(source, query=query, data=given, value=value, opt=opt)
    if query is not None or value is not None:
        raise Error(f"--query and --value are for programs, but {source.name} is a network; use --observe or --data")
    from ppc.networks.network import Network

    network = Network(source, kind, data=given, observe=observe, evidence=evidence)
    network.notes += [] if opt == "auto" else [f"--opt is for programs, so it does nothing to {source.name}"]
    return network
