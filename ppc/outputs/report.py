"""A run's result, as Python values, as a table and as JSON; and a fit's."""

import html
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ppc.grammar.errors import Error, counted, suggestion
from ppc.grammar.escaping import escaped
from ppc.outputs.files import File, check_outputs
from ppc.outputs.sketches import Sketches, bar, caption, histogram
from ppc.runtime.host import deep, require_extra
from ppc.runtime.results.draws import Draws
from ppc.runtime.results.posterior import DEFAULT_DRAWS, LEVELS, Estimate, Posterior, check_range
from ppc.runtime.results.tallies import MAX_DRAWN_NUMBERS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppc.runtime.results.checks import Checks, Observed

_MAX_LISTED_LABELS = 12
_MAX_SKETCHED = 100  # values that a notebook lists, and that a terminal gives histograms
_MAX_INDENTED = 1_000  # more values get a line each, which is several times faster to write


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Posterior):
    query: str
    seed: int
    plan: str
    seconds: Mapping[str, float]
    has_flat_priors: bool = False  # and so no evidence
    is_prior: bool = False
    checker: "Callable[[int], Checks] | None" = field(default=None, compare=False)  # for a number of draws

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "checker": None}

    def __getitem__(self, name: str) -> Estimate:
        if name not in self.values:
            raise KeyError(f"no value is named {name}{suggestion(name, self.values)}")
        return self.values[name]

    @deep
    def draws(self, count: int = DEFAULT_DRAWS, seed: int | None = None) -> Draws:
        """Joint draws of all values, with equal weights. They are made now, by default from the run's own seed."""
        return super().draws(count, self.seed if seed is None else seed)

    def effective_draws(self, count: int = DEFAULT_DRAWS) -> Draws:
        """Other tools take each draw as a new one, so they get no more than the run is worth."""
        check_range("the number of draws", count, 1, math.inf)
        room = MAX_DRAWN_NUMBERS // max(1, len(self.values))  # a run keeps no more
        count = max(1, round(min(count, room, math.inf if self.ess is None else self.ess)))
        draws = self.draws(count)
        return draws if draws.ess > count - 1 else self.draws(max(1, round(draws.ess)))

    def checks(self, count: int = DEFAULT_DRAWS) -> "Checks":
        """Replicates and log densities of the observed values, for as many draws as a file would have."""
        if self.checker is None:
            raise Error("this result has no checks; run with checks=True")
        return self.checker(count)

    @property
    def _observed(self) -> "Mapping[str, Observed]":
        return self.checks().observed if self.checker else {}

    def save_draws(self, path: File, count: int = DEFAULT_DRAWS) -> None:
        """Write a .csv or .nc file. It has fewer than `count` draws if the run has fewer effective samples."""
        check_outputs(draws=path)
        from ppc.outputs import exports

        exports.save_draws(self, Path(path), count)

    def to_arviz(self, count: int = DEFAULT_DRAWS) -> Any:
        """What `arviz.from_netcdf` gives for the file of `save_draws`."""
        require_extra("to_arviz", "arviz", "arviz", "xarray")
        from ppc.outputs import exports

        return exports.to_arviz(self, count)

    def plot(self, path: File | None = None) -> "Figure":
        """A picture of the values, which is also saved if a .png, .svg or .pdf file is named."""
        check_outputs(plot=path)
        require_extra("a plot", "plot", "matplotlib")
        from ppc.outputs import plots

        return plots.plot(self, None if path is None else Path(path))

    def save(self, draws: File | None, plot: File | None) -> None:
        """Write whichever of the two files is named."""
        if draws:
            self.save_draws(draws)
        if plot:
            self.plot(plot)

    def to_json(self) -> str:
        names = "query method engine plan exact reliable warnings particles seed ess log_evidence log_evidence_se"
        document = {name: _strict(getattr(self, name)) for name in names.split()}
        notes: dict[str, object] = {
            "rejected": self.rejected,
            "rejected_for": self.rejected_for,
            "short_of": self.short_of,
        }
        notes["prior"] = self.is_prior
        if self.checker:
            document["checks"] = _strict({name: _summary(each) for name, each in self._observed.items()})
            notes["unchecked"] = self.checks().notes
        document |= {**{key: value for key, value in notes.items() if value}, "seconds": self.seconds}
        values = {name: _described(estimate, bool(self.particles)) for name, estimate in self.values.items()}
        if len(values) <= _MAX_INDENTED:
            return json.dumps({**document, "values": _strict(values)}, indent=2, allow_nan=False)
        encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode
        try:
            lines = ",\n".join([f"    {encode(name)}: {encode(each)}" for name, each in values.items()])
        except ValueError:  # some number is not finite
            lines = ",\n".join([f"    {encode(name)}: {encode(_strict(each))}" for name, each in values.items()])
        return json.dumps(document, indent=2, allow_nan=False)[:-2] + f',\n  "values": {{\n{lines}\n  }}\n}}'

    def __repr__(self) -> str:
        doubt = "" if self.reliable else ", unreliable"
        return f"<Result of {escaped(self.query)}: {counted(len(self.values), 'value')}, method {self.method}{doubt}>"

    def __str__(self) -> str:
        return self.table()

    def table(self, stream: TextIO | None = None) -> str:
        """The text to print on `stream`. It has small histograms if that is a terminal which can show them."""
        is_fancy = stream is not None and stream.isatty() and "utf" in (stream.encoding or "").lower()
        tables = self._tables(list(self.values), is_fancy and len(self.values) <= _MAX_SKETCHED)
        return "\n\n".join([*(aligned(*table) for table in tables), self._footer()])

    def _repr_html_(self) -> str:
        names = list(islice(self.values, _MAX_SKETCHED))
        notes = [f"The answer is unreliable: {warning}" for warning in self.warnings]
        if hidden := len(self.values) - len(names):
            notes.append(f"{counted(hidden, 'more value')}; print(result) lists all")
        lines = "<br>".join(map(html.escape, [*notes, *self._footer().splitlines()]))
        return f"<div>{''.join(_html(*table) for table in self._tables(names, True))}<p>{lines}</p></div>"

    def _tables(self, names: Sequence[str], is_fancy: bool) -> list[tuple[list[list[str]], int]]:
        """Each table's rows, and its first column of numbers."""
        sketches = Sketches(self, may_rerun=False)
        has_chains = any(self.values[name].rhat is not None for name in names)
        diagnostics = ["ess", "rhat"] if has_chains else []
        numbers = [["value", "mean", "sd", "mcse", *(f"{level:.0%}" for level in LEVELS), *diagnostics, ""]]
        chances = [["value", "outcome", "probability", "se", ""]]
        for key in names:
            each = self.values[key]
            name = caption(key, each)
            if each.mean is not None:
                digits = _digits(each)
                shown = [_number(each.mean, digits), _number(each.sd, 6 if self.exact else 4), _number(each.mcse, 2)]
                shown += [_number(each.quantiles.get(level), digits) for level in LEVELS]
                shown += [_fixed(each.ess, 0), _fixed(each.rhat, 3)] if has_chains else []
                numbers.append([name, *shown, histogram(sketches.points(key)) if is_fancy else ""])
            likeliest = set(
                sorted(each.probabilities, key=each.probabilities.__getitem__, reverse=True)[:_MAX_LISTED_LABELS]
            )
            chances += [
                [name, label, _number(chance, 4), _number(each.probabilities_se[label], 2), bar(chance) * is_fancy]
                for label, chance in each.probabilities.items()
                if label in likeliest
            ]
            if others := [chance for label, chance in each.probabilities.items() if label not in likeliest]:
                chances.append([name, f"({len(others)} others)", _number(sum(others), 4), "", ""])
        checks = [["observed", "count", "in 90% interval", "log predictive", ""]]
        for name, found in self._observed.items():
            share = "-" if found.coverage is None else f"{found.coverage:.1%}"
            checks.append([name, f"{len(found.values):,}", share, _number(found.log_predictive, 6), ""])
        return [table for table in ((numbers, 1), (chances, 2), (checks, 1)) if len(table[0]) > 1]

    def _footer(self) -> str:
        evidence, method = self._evidence_and_method().split("\n", 1)
        evidence = "no evidence, as a prior is flat" if self.has_flat_priors else evidence
        return f"{'from the prior: every weight is ignored' if self.is_prior else evidence}\n{method}"

    def _evidence_and_method(self) -> str:
        if self.method == "max-product":
            return f"log weight {self.log_evidence:.10g}\nthe most probable explanation"
        if self.method == "quadrature":
            evidence = f"{self.log_evidence:.10g} +/- {self.log_evidence_se:.2g}"
            return f"log evidence {evidence}\nby quadrature{self._rejections()}"
        if self.is_approximate:
            return f"log evidence {self.log_evidence:.4f}\napproximate, by {self.method}: its error is not known"
        if self.exact:
            means = "from closed forms" if self.method == "exact" else f"by {self.method}"
            return f"log evidence {self.log_evidence:.10g}\nexact, {means}"
        evidence = f"{self.log_evidence:.4f} +/- {self.log_evidence_se:.2g}"
        evidence = (
            "not estimated, as the particles could not be kept apart" if math.isnan(self.log_evidence) else evidence
        )
        return (
            f"log evidence {evidence}\n"
            f"{self.method}, {self.engine}: {self.particles:,} particles, {self.ess:,.0f} effective; seed {self.seed}"
            f"{self._rejections()}{self._shortfall()}"
        )

    def _shortfall(self) -> str:
        if not self.short_of:
            return ""
        return f"\nit stopped well short of {self.short_of:,.0f} effective samples; a larger --effort allows more work"

    def _rejections(self) -> str:
        example = f"\nfor example, on {escaped(self.rejected_for)}" if self.rejected_for else ""
        return f"; {counted(self.rejected, 'point')} rejected for a fault{example}" if self.rejected else ""


@dataclass(frozen=True)
class Fit:
    """`source` is the model's text with only the fitted numbers changed. `values` has those numbers, by name."""

    source: str
    values: Mapping[str, object]
    log_evidence: float
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # on columns that were not used


class Unreliable(Error):
    """The `Result` or the `Fit` in `result` cannot be trusted."""

    def __init__(self, result: Any) -> None:
        super().__init__("the answer is unreliable: " + "; ".join(result.warnings))
        self.result = result


def result_of(posterior: Posterior, query: str, seed: int, plan: str, seconds: Mapping[str, float]) -> Result:
    inherited = {each.name: getattr(posterior, each.name) for each in fields(posterior)}
    return Result(**inherited, query=query, seed=seed, plan=plan, seconds=seconds)


def aligned(rows: Sequence[Sequence[str]], numeric_from: int) -> str:
    rows = [list(map(escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{'<' if at < numeric_from else '>'}{width or ''}}}" for at, width in enumerate(widths))
    return "\n".join(line.format(*row).rstrip() for row in rows)


def _html(rows: Sequence[Sequence[str]], numeric_from: int) -> str:
    styles = ["text-align:left"] * numeric_from + ["text-align:right"] * (len(rows[0]) - numeric_from - 1)
    styles.append("text-align:left;font-family:monospace;white-space:pre")

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for style, cell in zip(styles, row, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    # The classes keep notebooks from reading text between dollar signs as mathematics.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"


def _digits(estimate: Estimate) -> int:
    """Enough to show a narrow posterior's width."""
    ratio = abs(estimate.mean or 0) / estimate.sd if estimate.sd else 1e3
    return min(15, 4 + int(math.log10(ratio))) if 1 < ratio < math.inf else 4


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def _fixed(value: float | None, decimals: int) -> str:
    return f"{value:.{decimals}f}" if value is not None and math.isfinite(value) else "-"


def _described(estimate: Estimate, is_sampled: bool) -> dict[str, object]:
    described: dict[str, object] = {}
    if estimate.mean is not None:
        described.update(mean=estimate.mean, sd=estimate.sd, mcse=estimate.mcse, quantiles=estimate.quantiles)
    if estimate.probabilities:
        described.update(probabilities=estimate.probabilities, probabilities_se=estimate.probabilities_se)
    if is_sampled:
        described["ess"] = estimate.ess
    if estimate.rhat is not None:
        described["rhat"] = estimate.rhat
    return described if estimate.present == 1 else {**described, "present": estimate.present}


def _summary(observed: "Observed") -> dict[str, object]:
    return {"count": len(observed.values), "coverage": observed.coverage, "log_predictive": observed.log_predictive}


def _strict(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return {str(key): _strict(item) for key, item in value.items()} if isinstance(value, Mapping) else value
