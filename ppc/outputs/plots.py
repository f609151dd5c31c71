"""A picture of a result: densities for numbers, bars for categories, and bands for sequences."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ppc.grammar.errors import counted
from ppc.grammar.escaping import escaped
from ppc.outputs import overlays
from ppc.outputs.families import Axis, Family, families, outcomes
from ppc.outputs.files import save
from ppc.outputs.report import Result
from ppc.outputs.sketches import Sketches, bulk, caption
from ppc.runtime.host import SharedSetting
from ppc.runtime.population import Array
from ppc.runtime.results.checks import Observed
from ppc.runtime.results.posterior import LEVELS, Estimate

_MAX_PANELS, _MAX_LABELS, _MAX_COLOURS = 40, 12, 10
_MAX_APART = 4  # so few values of one sequence or map get a panel each
_MAX_NAMED_ROWS = 40
_MAX_STATES = 6  # integers that take so few values are drawn as categories
_BINS, _ATOM = 512, 0.05  # a single point with this share of the mass is drawn apart from the density
_HUGE = 1e300  # axes overflow beyond
_INK = overlays.INK


@SharedSetting
@contextmanager
def _quiet_about_fonts() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(Figure):
    """A figure that needs no window, and that a notebook shows even if pyplot was never imported."""

    def rendered(self, kind: str) -> bytes:
        content = io.BytesIO()
        with _quiet_about_fonts:
            self.savefig(content, format=kind)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered("png")


class _Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    size: int = 1  # in values
    height: float = 2.6  # in inches


def plot(result: Result, file: Path | None) -> Picture:
    found, painter = families(result.values), _Painter(result)
    found = _gathered([each for each in found if not each.is_log_likelihood] or found)
    groups = [list(painter.panels(each)) for each in found]
    groups += [list(_checks(each)) for each in (result.checks().observed.values() if result.checker else ())]
    # One large family must not crowd the others out.
    places = sorted((at, group) for group, panels in enumerate(groups) for at in range(len(panels)))[:_MAX_PANELS]
    panels = [groups[group][at] for at, group in sorted(places, key=lambda place: place[::-1])]
    columns = max(1, min(5, math.ceil(math.sqrt(len(panels)))))
    heights = [max(each.height for each in panels[at : at + columns]) for at in range(0, len(panels), columns)] or [1]
    width = max(6.4, 4.0 * columns)
    figure = Picture((width, max(sum(heights), 3.2) + 0.5), dpi=110, layout="constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for at, panel in enumerate(panels):
        axes = figure.add_subplot(grid[divmod(at, columns)])
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.set_title(_text(panel.title, 44), fontsize=10)
        with np.errstate(all="ignore"):
            panel.draw(axes)
    hidden = sum(len(each.members) for each in found) - sum(each.size for each in panels)
    notes = [f"{counted(hidden, 'more value')} not shown; choose with --only"] if hidden else []
    notes += [] if panels else ["no values"]
    notes += [f"unreliable: {warning}" for warning in result.warnings[:1]]
    lines = [line for note in notes for line in textwrap.wrap(note, int(11 * width), max_lines=2)]
    title = "\n".join(
        _text(line, int(11 * width)) for line in [result.query + ", from the prior" * result.is_prior, *lines]
    )
    figure.suptitle(title, fontsize=11, color="black" if result.reliable else "firebrick")
    if file:
        save(file, figure.rendered(file.suffix[1:].lower()))
    return figure


def _gathered(found: list[Family]) -> list[Family]:
    """Too many single numbers for a panel each, as in a large map that is the whole result, share one."""
    singles = [each for each in found if each.is_numeric and not each.axes]
    if len(singles) <= _MAX_PANELS // 2:
        return found
    axis, names = Axis([each.name for each in singles], False), np.array([each.members[0] for each in singles], object)
    return [Family("values", [axis], names, True, False), *(each for each in found if each.axes or not each.is_numeric)]


def _text(text: object, most: int = 22) -> str:
    """Shortened in the middle, and never read as mathematics."""
    shown = escaped(str(text))
    shown = shown if len(shown) <= most else f"{shown[: most // 2]}…{shown[-(most // 2 - 1) :]}"
    return shown.replace("$", r"\$")


def _note(axes: Axes, text: str) -> None:
    axes.set_xlabel(text, fontsize=8, color="dimgray")


def _label(ruler: Any, axis: Axis, most: int) -> None:
    """Ticks at positions 0, 1, ..., which show the axis's labels."""
    size = len(axis.labels)
    if size <= most and not axis.is_sequence:
        ruler.set_ticks(range(size))
    else:
        ruler.set_major_locator(MaxNLocator("auto", integer=True))
    ruler.set_major_formatter(FuncFormatter(lambda at, _: _text(axis.labels[int(at)]) if 0 <= at < size else ""))


class _Painter:
    def __init__(self, result: Result) -> None:
        self.result, self.sketches = result, Sketches(result, may_rerun=True)

    def panels(self, family: Family) -> Iterator[_Panel]:
        members, axes = family.members, family.axes
        along = max(range(len(axes)), key=lambda at: len(axes[at].labels), default=0)
        if not axes or len(members) <= _MAX_APART:
            yield from (_Panel(caption(name, self.result[name]), partial(self._single, name)) for name in members)
            return
        if len(axes) == 2 and family.is_numeric and min(family.names.shape) > 2 * _MAX_APART:
            yield _Panel(f"{family.name}: means", partial(self._means, family), len(members), 3.2)
            return
        axis, lines = axes[along], np.moveaxis(family.names, along, -1)
        is_series = axis.is_sequence or (isinstance(axis.labels[0], int) and len(axis.labels) > _MAX_NAMED_ROWS)
        estimates = [self.result[name] for name in members]
        are_states = all(_is_listed(each) for each in estimates) and 1 < len(outcomes(estimates)) <= _MAX_STATES
        draw = self._shares if are_states or not family.is_numeric else self._band if is_series else self._intervals
        height = 2.6 if is_series else max(2.6, 0.9 + 0.15 * min(len(axis.labels), _MAX_NAMED_ROWS))
        for place in np.ndindex(lines.shape[:-1]):
            steps = [each.labels[at] for each, at in zip([*axes[:along], *axes[along + 1 :]], place, strict=True)]
            steps.insert(along, ":")
            title = family.name + "".join(f"[{step}]" for step in steps if place)
            if size := sum(name is not None for name in lines[place]):
                yield _Panel(title, partial(draw, axis, lines[place].tolist()), size, height)

    def _single(self, name: str, axes: Axes) -> None:
        each = self.result[name]
        chances = each.probabilities
        numbered = {int(label): chance for label, chance in chances.items() if label.removeprefix("-").isdecimal()}
        if each.mean is None or (numbered and len(numbered) < len(chances)):
            _bars(axes, dict(chances))
        elif len(numbered) > 1 and max(map(abs, numbered)) < 2**52 and _span(numbered) <= 200:
            _counts(axes, numbered)
        elif len(points := self.sketches.points(name)) and np.abs(points).max() < _HUGE:
            _density(axes, points, min(len(points), each.ess, self.result.ess or math.inf))
            if chances and not numbered:
                _note(axes, _text("otherwise " + ", ".join(f"{x} {p:.0%}" for x, p in chances.items()), 56))
        else:
            axes.text(0.5, 0.5, f"mean {each.mean:.4g}, sd {each.sd:.4g}", ha="center", transform=axes.transAxes)
            axes.set_axis_off()

    def _quantiles(self, names: Sequence[str | None]) -> Array:
        found = [{} if name is None else self.result[name].quantiles for name in names]
        table = np.array([[each.get(level, math.nan) for each in found] for level in LEVELS])
        return np.where(np.abs(table) < _HUGE, table, math.nan)

    def _legend(self, names: Sequence[str | None], axes: Axes) -> None:
        is_partial = any(name is not None and self.result[name].present < 1 for name in names)
        _note(axes, "median and 90% interval" + (", where present" if is_partial else ""))

    def _band(self, axis: Axis, names: Sequence[str | None], axes: Axes) -> None:
        low, middle, high = self._quantiles(names)
        axes.fill_between(axis.labels, low, high, color=_INK, alpha=0.25, linewidth=0)
        marker = "." if len(names) <= _MAX_NAMED_ROWS else ""
        axes.plot(axis.labels, middle, color=_INK, marker=marker, linewidth=1.3 if len(names) < 500 else 0.5)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        self._legend(names, axes)

    def _intervals(self, axis: Axis, names: Sequence[str | None], axes: Axes) -> None:
        (low, middle, high), rows, is_few = self._quantiles(names), np.arange(len(names)), len(names) <= _MAX_NAMED_ROWS
        axes.hlines(rows, low, high, color=_INK, alpha=0.5, linewidth=2 if is_few else 0.5)
        axes.plot(middle, rows, "o", color=_INK, markersize=4 if is_few else 1)
        axes.set_ylim(len(names) - 0.5, -0.5)
        _label(axes.yaxis, axis, _MAX_NAMED_ROWS)
        self._legend(names, axes)

    def _shares(self, axis: Axis, names: Sequence[str | None], axes: Axes) -> None:
        """Stacked bars: upright along a sequence, and lying beside the keys of a map."""
        found = [None if name is None else self.result[name] for name in names]
        totals = dict.fromkeys(outcomes([each for each in found if each]), 0.0)
        for each in filter(None, found):
            for label, chance in each.probabilities.items():
                totals[label] += chance
        shown = set(sorted(totals, key=totals.__getitem__)[-(_MAX_COLOURS - (len(totals) > _MAX_COLOURS)) :])
        present = np.array([each.present if each else 0 for each in found])
        layers = [
            (_text(label, 14), present * [each.probabilities.get(label, 0) if each else 0 for each in found])
            for label in totals
            if label in shown
        ]
        layers += [("(others)", present - sum(row for _, row in layers))] if len(shown) < len(totals) else []
        fill = axes.fill_between if axis.is_sequence else axes.fill_betweenx
        edges, base, areas = np.arange(len(names) + 1).repeat(2)[1:-1] - 0.5, np.zeros(2 * len(names)), []
        for at, (_, row) in enumerate(layers):
            areas.append(fill(edges, base, base := base + row.repeat(2), color=colormaps["tab10"](at), linewidth=0))
        axes.margins(0)
        axes.yaxis.set_inverted(not axis.is_sequence)
        _label(axes.xaxis if axis.is_sequence else axes.yaxis, axis, _MAX_NAMED_ROWS)
        labels = [label for label, _ in layers]
        axes.legend(areas, labels, fontsize=7, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        (axes.set_ylabel if axis.is_sequence else axes.set_xlabel)("probability", fontsize=8, color="dimgray")

    def _means(self, family: Family, axes: Axes) -> None:
        means = np.array([math.nan if name is None else self.result[name].mean for name in family.names.flat])
        means = np.where(np.abs(means) < _HUGE, means, math.nan).reshape(family.names.shape)
        axes.figure.colorbar(axes.imshow(means, aspect="auto", interpolation="nearest")).ax.tick_params(labelsize=8)
        _label(axes.yaxis, family.axes[0], 16)
        _label(axes.xaxis, family.axes[1], 16)
        axes.tick_params("x", labelrotation=0 if isinstance(family.axes[1].labels[0], int) else 90)


def _checks(observed: Observed) -> Iterator[_Panel]:
    """The entries of vectors are pooled."""
    if observed.replicates is None:
        return
    values, replicates = observed.values.ravel(), observed.replicates.reshape(len(observed.replicates), -1)
    if len(values) > 1 or observed.labels:
        draw = partial(overlays.spread, values, replicates, [_text(each) for each in observed.labels])
        yield _Panel(f"{observed.name}: data and replicates", draw, 0)
    if not observed.labels:
        yield _Panel(f"{observed.name}: each observation", partial(overlays.each, values, replicates), 0)


def _is_listed(estimate: Estimate) -> bool:
    return sum(estimate.probabilities.values()) > 1 - 1e-9


def _bars(axes: Axes, chances: dict[str, float]) -> None:
    likeliest = set(sorted(chances, key=chances.__getitem__, reverse=True)[:_MAX_LABELS])
    rows = [(_text(label), chance) for label, chance in chances.items() if label in likeliest]
    if others := [chance for label, chance in chances.items() if label not in likeliest]:
        rows.append((f"({len(others)} others)", sum(others)))
    bars = axes.barh(range(len(rows)), [chance for _, chance in rows], color=_INK, alpha=0.75)
    axes.bar_label(bars, fmt="%.3g", fontsize=8, padding=2)
    axes.set_yticks(range(len(rows)), [label for label, _ in rows])
    axes.margins(x=0.15)
    axes.invert_yaxis()
    _note(axes, "probability")


def _likely(chances: dict[int, float]) -> list[int]:
    least = max(chances.values()) / 1000
    return [count for count, chance in chances.items() if chance > least]


def _span(chances: dict[int, float]) -> int:
    return max(_likely(chances)) - min(_likely(chances))


def _counts(axes: Axes, chances: dict[int, float]) -> None:
    counts = _likely(chances)
    axes.bar(counts, [chances[count] for count in counts], 0.8 if len(counts) < 40 else 1, color=_INK, alpha=0.75)
    axes.set_xlim(min(counts) - 1.5, max(counts) + 1.5)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set_ylabel("probability", fontsize=8, color="dimgray")


def _density(axes: Axes, points: Array, ess: float) -> None:
    """`points` are in order. Numbers that span many powers of ten get a log scale."""
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    values, counts = np.unique(points, return_counts=True)
    is_atom = counts >= max(2, _ATOM * len(points)) if len(values) > _MAX_LABELS else counts > 0
    rest = np.repeat(values[~is_atom], counts[~is_atom])
    if len(rest):
        is_log = points[0] >= 0 and values[is_atom].all() and _is_wide(rest)
        scaled = np.log(rest[rest > 1 / _HUGE]) if is_log else rest
        grid, heights = _smoothed(scaled, ess)
        outside = (len(rest) - np.count_nonzero((grid[0] <= scaled) & (scaled <= grid[-1]))) / len(points)
        axes.set_xscale("log" if is_log else "linear")
        grid = np.exp(grid) if is_log else grid
        low, high = np.quantile(points, [LEVELS[0], LEVELS[-1]])
        axes.fill_between(grid, heights, color=_INK, alpha=0.12, linewidth=0)
        axes.fill_between(grid, heights, where=(low <= grid) & (grid <= high), color=_INK, alpha=0.25, linewidth=0)
        axes.plot(grid, heights, color=_INK, linewidth=1.3)
        _note(axes, "90% interval shaded" + (f"; {outside:.1%} lies beyond the picture" if outside > 0.005 else ""))
    for value, count in zip(values[is_atom], counts[is_atom], strict=True):
        height = count / counts.max()
        axes.plot([value, value], [0, height], color=_INK, marker="o", markevery=[1], markersize=4)
        text = f"always {value:.10g}" if len(values) == 1 else f"{count / len(points):.0%}"
        axes.annotate(text, (value, height), (0, 5), textcoords="offset points", ha="center", fontsize=8)
    axes.set_ylim(0, 1.15)
    if axes.get_xscale() == "linear":
        axes.locator_params("x", nbins=6)
    else:
        axes.locator_params("x", numticks=6)


def _is_wide(points: Array) -> bool:
    """Whether half of the mass would be squeezed against 0 on a plain scale."""
    middle, high = np.quantile(points, [0.5, 0.95])
    return bool(high > 20 * middle and middle > 1 / _HUGE)


def _smoothed(points: Array, ess: float) -> tuple[Array, Array]:
    """A kernel estimate with a top of 1. It is reflected at the ends, so that it keeps its height at a bound."""
    low, high = bulk(points)
    if low == high:
        return np.array([low, high]), np.ones(2)
    places = (points - low) / (high - low) * _BINS
    counts = np.histogram(places, _BINS, (0, _BINS))[0]
    # Unlike the sd, the typical gap between quantiles is not widened by far modes or heavy tails.
    spread = np.median(np.diff(np.quantile(places, np.linspace(0, 1, 21)))) / 0.157
    width = np.clip(0.9 * spread * max(ess, 1) ** -0.2, 1, _BINS / 8)
    reach = math.ceil(4 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    heights = np.convolve(np.pad(counts, reach, "symmetric"), kernel, "valid")
    return np.linspace(low, high, _BINS), heights / heights.max()
