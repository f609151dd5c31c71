"""A result's draws for other tools: as CSV, and as the groups that ArviZ reads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppc.outputs.families import Family, families, outcomes
from ppc.outputs.files import cell, distinct, save
from ppc.outputs.report import Result
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.chains import CHAINS
from ppc.runtime.results.checks import Checks, Observed
from ppc.runtime.results.draws import Draws, Masked, as_floats

_CELLS_AT_ONCE = 2**18


class _Variable(NamedTuple):
    """The table has an axis of draws before the `axes`, unless it is the observed data."""

    group: str
    name: str
    axes: Mapping[str, Sequence[Any]]
    table: Array
    attributes: Mapping[str, object]


def save_draws(result: Result, file: Path, count: int) -> None:
    checks = _contents(result, count)
    is_csv = file.suffix.lower() == ".csv"
    save(file, _csv(checks) if is_csv else bytes(_tree(result, checks).to_netcdf(engine="h5netcdf")))


def to_arviz(result: Result, count: int) -> Any:
    import arviz

    tree = _tree(result, _contents(result, count))
    if not arviz.__version__.startswith("0."):
        return tree
    return arviz.InferenceData(**{name: group.to_dataset() for name, group in tree.children.items()})


def _contents(result: Result, count: int) -> Checks:
    checks = result.checks(count) if result.checker else Checks(result.effective_draws(count), {}, ())
    draws = checks.draws  # --only may have left some out
    return replace(checks, draws=Draws({name: draws[name] for name in result.values}, draws.weights, order=draws.order))


def _csv(checks: Checks) -> bytes:
    draws, more = checks.draws, [pair for each in checks.observed.values() for pair in _columns_of(each)]
    lines = [",".join(map(cell, distinct(["weight", *draws, *(name for name, _ in more)]))).encode()]
    columns = [np.ma.MaskedArray(draws.weights), *draws.values(), *(np.ma.MaskedArray(each) for _, each in more)]
    step = max(64, _CELLS_AT_ONCE // len(columns))
    for start in range(0, len(draws.weights), step):
        texts = [_cells(column[start : start + step]) for column in columns]
        lines += [",".join(row).encode() for row in zip(*texts, strict=True)]
    return b"\n".join([*lines, b""])


def _columns_of(observed: Observed) -> Iterator[tuple[str, Array]]:
    replicates = observed.replicates
    if replicates is not None and observed.labels:
        replicates = np.array(observed.labels, object)[replicates]
    for field, table in (("replicate", replicates), ("log-lik", observed.log_densities)):
        if table is not None:
            for place in np.ndindex(table.shape[1:]):
                yield f"{observed.name}.{field}{''.join(f'[{at}]' for at in place)}", table[:, *place]


def _cells(column: Masked) -> list[str]:
    if column.dtype.kind in "if":
        return ["" if each is None else repr(each) for each in column.tolist()]
    return [cell(_label(each)) for each in column.tolist()]


def _label(value: object) -> object:
    return ("true" if value else "false") if isinstance(value, bool) else value


def _tree(result: Result, checks: Checks) -> Any:
    import xarray

    places = _chains(result, checks.draws)
    groups: dict[str, dict[str, Any]] = {}
    for group, name, axes, table, attributes in _variables(result, checks):
        if group != "observed_data":
            table, axes = table[places], {"chain": range(len(places)), "draw": range(places.shape[1]), **axes}
        groups.setdefault(group, {})[name] = xarray.DataArray(table, axes, list(axes), attrs=attributes)
    notes = {"inference_library": "ppc", "query": result.query, "method": result.method, "seed": str(result.seed)}
    about = {**notes, "log_evidence": result.log_evidence, "warnings": "; ".join(result.warnings)}
    return xarray.DataTree.from_dict({name: xarray.Dataset(group, attrs=about) for name, group in groups.items()})


def _variables(result: Result, checks: Checks) -> Iterator[_Variable]:
    found, observed = families(result.values), list(checks.observed.values())
    home = "prior" if result.is_prior else "posterior"
    has_only_logs = all(each.is_log_likelihood for each in found)
    ranks = [(each.name, len(each.axes)) for each in found] + [(each.name, each.values.ndim) for each in observed]
    names = iter(_names(ranks))
    for family, (name, *dimensions) in zip(found, names, strict=False):
        axes = {each: _coordinates(axis.labels) for each, axis in zip(dimensions, family.axes, strict=True)}
        table, attributes = _array(result, family, checks.draws)
        if family.is_log_likelihood:
            yield _Variable("log_likelihood", name, axes, table, attributes)
        if has_only_logs or not family.is_log_likelihood:
            yield _Variable(home, name, axes, table, attributes)
    logs = []
    for each, (name, *dimensions) in zip(observed, names, strict=True):
        axes = {dimension: list(range(size)) for dimension, size in zip(dimensions, each.values.shape, strict=True)}
        attributes = {"labels": _coordinates(each.labels)} if each.labels else {}
        yield _Variable("observed_data", name, axes, each.values, attributes)
        if each.replicates is not None:
            yield _Variable(f"{home}_predictive", name, axes, each.replicates, attributes)
        logs.append(_Variable("log_likelihood", name, {dimensions[0]: axes[dimensions[0]]}, each.log_densities, {}))
    if logs and not result.is_prior and not any(each.is_log_likelihood for each in found):
        yield _joined(logs)


def _joined(logs: Sequence[_Variable]) -> _Variable:
    """ArviZ's `loo` and `compare` want one array of log densities."""
    if len(logs) == 1:
        return logs[0]
    labels = [f"{each.name}[{at}]" for each in logs for at in range(each.table.shape[1])]
    return _Variable("log_likelihood", "all", {"observation": labels}, np.hstack([each.table for each in logs]), {})


def _names(ranks: Sequence[tuple[str, int]]) -> list[list[str]]:
    """For each variable, its own name, and those of its dimensions."""
    # NetCDF forbids slashes and control characters in names, and a variable must not share a dimension's.
    names = ["".join(c if c.isprintable() and c != "/" else "_" for c in name).strip() for name, _ in ranks]
    names = distinct(["chain", "draw", *(name if name.strip(".") else "_" for name in names)])
    wanted = [f"{name}_dim_{at}" for name, (_, rank) in zip(names[2:], ranks, strict=True) for at in range(rank)]
    unused = iter(distinct([*names, *wanted])[len(names) :])
    return [[name, *islice(unused, rank)] for name, (_, rank) in zip(names[2:], ranks, strict=True)]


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
