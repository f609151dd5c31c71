"""Binding a CSV file of a million rows, beside `pandas.read_csv`."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import ppc
from benchmarks.timing import fastest, table

ROWS = 1_000_000


def files():
    """For each, its columns and the options that write and read it."""
    generator = np.random.default_rng(0)
    x, count = generator.normal(size=ROWS), generator.integers(0, 1000, ROWS)
    y, site = generator.normal(size=ROWS).round(3), generator.choice(["north", "south", "St Mary", "east"], ROWS)
    gaps = np.where(generator.random(ROWS) < 0.1, np.nan, y)
    mixed = {"site": site, "y": gaps, "count": count, "treated": count > 500}
    yield "one short decimal", {"y": y}, {}, {}
    yield "two full floats", {"x": x, "y": x[::-1]}, {}, {}
    yield "two integers", {"count": count, "total": 7 * count}, {}, {}
    yield "two decimals, a tenth empty", {"x": gaps, "y": gaps[::-1]}, {}, {}
    yield "two labels", {"site": site, "origin": site[::-1]}, {}, {}
    yield "distinct names and a decimal", {"id": [f"id{row}" for row in range(ROWS)], "y": y}, {}, {}
    yield "times and a decimal", {"time": np.datetime64("2020-01-01T00:00") + np.arange(ROWS), "y": y}, {}, {}
    yield "mixed, with `NA`", mixed, {"na_rep": "NA"}, {}
    yield "mixed, quoted, CRLF", mixed, {"quoting": 2, "lineterminator": "\r\n"}, {}
    yield "mixed, decimal commas", mixed, {}, {"sep": ";", "decimal": ","}


def row(path, name, columns, writing, both):
    pd.DataFrame(columns).to_csv(path, index=False, **writing, **both)
    keys = " ".join(f"(:{column} (first rows))" for column in columns)
    rival, frame = fastest(partial(pd.read_csv, path, **both))
    by_name, _ = fastest(partial(ppc.compile, f"(defquery q [{' '.join(columns)}] 0)", data=path))
    as_rows, _ = fastest(partial(ppc.compile, f"(defquery q [rows] [{keys}])", data=f"rows={path}"))
    assert len(frame) == ROWS
    return [name, f"{rival:.2g} s", *(f"{each:.2g} s ({each / rival:.1f}x)" for each in (by_name, as_rows))]


def main():
    with TemporaryDirectory() as folder:
        rows = [row(Path(folder) / "table.csv", *each) for each in files()]
    table(["A million rows", "`pandas.read_csv`", "ppc, columns", "ppc, row maps"], *rows)
