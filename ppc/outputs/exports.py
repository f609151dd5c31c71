"""A result's draws for other tools: as CSV, and as the groups that ArviZ reads."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppc.outputs.families import Family, families, outcomes
from ppc.outputs.files import cell, distinct, save
from ppc.outputs.report import Result
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.chains import CHAINS
from ppc.runtime.results.draws import Draws, Masked, as_floats
from ppc.runtime.results.posterior import check_range
from ppc.runtime.results.tallies import MAX_DRAWN_NUMBERS

_CELLS_AT_ONCE = 2**18
_AXES = ("chain", "draw")


def save_draws(result: Result, file: Path, count: int) -> None:
    draws = _effective_draws(result, count)
    is_csv = file.suffix.lower() == ".csv"
    save(file, _csv(draws) if is_csv else bytes(_tree(result, draws).to_netcdf(engine="h5netcdf")))


def to_arviz(result: Result, count: int) -> Any:
    import arviz

    tree = _tree(result, _effective_draws(result, count))
    if not arviz.__version__.startswith("0."):
        return tree
    return arviz.InferenceData(**{name: group.to_dataset() for name, group in tree.children.items()})


def _effective_draws(result: Result, count: int) -> Draws:
    """Other tools take each draw as a new one, so they get no more than the run is worth."""
    check_range("the number of draws", count, 1, math.inf)
    room = MAX_DRAWN_NUMBERS // max(1, len(result.values))  # a run keeps no more
    count = max(1, round(min(count, room, math.inf if result.ess is None else result.ess)))
    draws = result.draws(count)
    return draws if draws.ess > count - 1 else result.draws(max(1, round(draws.ess)))


def _csv(draws: Draws) -> bytes:
    lines = [",".join(map(cell, distinct(["weight", *draws]))).encode()]
    columns = [np.ma.MaskedArray(draws.weights), *draws.values()]
    step = max(64, _CELLS_AT_ONCE // len(columns))
    for start in range(0, len(draws.weights), step):
        texts = [_cells(column[start : start + step]) for column in columns]
        lines += [",".join(row).encode() for row in zip(*texts, strict=True)]
    return b"\n".join([*lines, b""])


def _cells(column: Masked) -> list[str]:
    if column.dtype.kind in "if":
        return ["" if each is None else repr(each) for each in column.tolist()]
    return [cell(_label(each)) for each in column.tolist()]


def _label(value: object) -> object:
    return ("true" if value else "false") if isinstance(value, bool) else value


def _tree(result: Result, draws: Draws) -> Any:
    import xarray

    found, places = families(result.values), _chains(result, draws)
    # NetCDF forbids slashes and control characters in names, and a variable must not share a dimension's.
    names = ["".join(c if c.isprintable() and c != "/" else "_" for c in each.name).strip() for each in found]
    names = [name if name.strip(".") else "_" for name in names]
    wanted = [f"{name}_dim_{at}" for name, each in zip(names, found, strict=True) for at in range(len(each.axes))]
    unique = distinct(["chain", "draw", *names, *wanted])
    names, unused = unique[2 : 2 + len(names)], iter(unique[2 + len(names) :])
    groups: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
    for name, family in zip(names, found, strict=True):
        own = {next(unused): _coordinates(axis.labels) for axis in family.axes}
        homes = ["log_likelihood"] if family.is_log_likelihood else []
        homes += ["posterior"] if not homes or all(each.is_log_likelihood for each in found) else []
        for home in homes:
            variables, coordinates = groups.setdefault(
                home, ({}, dict(zip(_AXES, map(np.arange, places.shape), strict=True)))
            )
            table, attributes = _array(result, family, draws)
            variables[name] = ([*_AXES, *own], table[places], attributes)
            coordinates.update(own)
    notes: dict[str, object] = {
        "inference_library": "ppc",
        "query": result.query,
        "method": result.method,
        "seed": str(result.seed),
    }
    notes = {**notes, "log_evidence": result.log_evidence, "warnings": "; ".join(result.warnings)}
    return xarray.DataTree.from_dict({name: xarray.Dataset(*group, notes) for name, group in groups.items()})


def _chains(result: Result, draws: Draws) -> Indices:
    """Which draws each chain has, in order. Shuffled Markov chains would seem to agree, so they stay as one."""
    count, is_shuffled = len(draws.weights), draws.order is None and result.method in ("tempered", "lmh")
    order = np.arange(count) if draws.order is None else draws.order
    chains = 1 if is_shuffled or count < CHAINS else CHAINS
    return order[: count - count % chains].reshape(chains, -1)


def _coordinates(labels: Any) -> list[Any]:
    return distinct(each.replace("\0", "\\0") for each in labels) if isinstance(labels[0], str) else list(labels)


def _array(result: Result, family: Family, draws: Draws) -> tuple[Array, Mapping[str, object]]:
    """ArviZ summarises only numbers, so categories are numbered, and the attribute `labels` says how."""
    labels = [] if family.is_numeric else [x for x in outcomes([result[x] for x in family.members]) if x != "nil"]
    labels = ["false", "true"] if labels in (["false"], ["true"]) else labels
    codes = {label: code for code, label in enumerate(labels)}
    table = np.full((family.names.size, len(draws.weights)), math.nan)
    for row, name in zip(table, family.names.flat, strict=True):
        if name is not None and (family.is_numeric or (draws[name].dtype == bool and labels == ["false", "true"])):
            row[:] = as_floats(draws[name])
        elif name is not None:
            listed = map(_label, draws[name].tolist())
            row[:] = [math.nan if each is None else codes.setdefault(str(each), len(codes)) for each in listed]
    is_whole = not family.is_numeric or all(draws[name].dtype.kind == "i" for name in family.members)
    table = table.astype(np.int64) if is_whole and not np.isnan(table).any() else table
    attributes = {} if family.is_numeric else {"labels": _coordinates(list(codes))}
    return table.T.reshape(-1, *family.names.shape), attributes
