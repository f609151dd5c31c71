"""Draws docs/speed.png from the tables in docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
_SHADES = ("#a6c8e6", "#4f93c9", "#123f69")


def _rows(heading: str) -> list[list[str]]:
    """The body of the first table in a section."""
    section = (DOCS / "performance.md").read_text().split(f"\n## {heading}\n")[1]
    lines = re.findall(r"(?m)(?:^\|.*\n)+", section)[0].splitlines()[2:]
    return [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]


def _ratio(cell: str) -> float:
    return float(re.findall(r"([\d.]+)x$", cell)[0]) if cell.endswith("x") else float("nan")


def main() -> None:
    headlines = [(f"{row[0]} (JAX)", [_ratio(row[-1])]) for row in _rows("Beside JAX")]
    headlines += [(f"{row[0]}, warm (NUTS)", [_ratio(row[-1])]) for row in _rows("Beside NUTS")]
    wide = [(f"{row[0]} ({row[2]})", list(map(_ratio, row[3:]))) for row in _rows("A wide benchmark") if row[2]]
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    panels = {"Headline models": headlines, "Other models, warm": sorted(wide, key=lambda row: -row[1][-1])}
    for axes, (title, rows) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        names, ratios = zip(*rows, strict=True)
        for size, column in enumerate(series := list(zip(*ratios, strict=True))):
            axes.plot(column, names, "o", color=_SHADES[size - len(series)], label=f"size x{10**size}")
        axes.axvline(1, color="#b03030", linewidth=1)
        axes.set(xscale="log", title=title, xlabel="ppc's speed over its rival's", ylim=(len(rows) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.grid(alpha=0.25)
    axes.legend(loc="upper left")
    figure.savefig(DOCS / "speed.png", dpi=90)
