"""A run's result, as Python values, as a table and as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ppc.grammar.errors import Error, counted, suggestion
from ppc.grammar.text import pr_str
from ppc.runtime.inference.draws import Draws
from ppc.runtime.inference.posterior import DEFAULT_DRAWS, LEVELS, Estimate, Posterior

_MAX_LISTED_LABELS = 12
_MAX_INDENTED = 1_000  # more values get a line each, which is several times faster to write


@dataclass(frozen=True, kw_only=True)
class Result(Posterior):
    query: str
    seed: int
    plan: str
    seconds: Mapping[str, float]

    def __getitem__(self, name: str) -> Estimate:
        if name not in self.values:
            raise KeyError(f"no value is named {name}{suggestion(name, self.values)}")
        return self.values[name]

    def draws(self, count: int = DEFAULT_DRAWS, seed: int | None = None) -> Draws:
        """Joint draws of all values, with equal weights. They are made now, by default from the run's own seed."""
        return super().draws(count, self.seed if seed is None else seed)

    def to_json(self) -> str:
        names = "query method engine plan exact reliable warnings particles seed ess log_evidence log_evidence_se"
        document = {name: _strict(getattr(self, name)) for name in names.split()}
        document |= {**({"rejected": self.rejected} if self.rejected else {}), "seconds": self.seconds}
        values = {name: _strict(_described(estimate)) for name, estimate in self.values.items()}
        if len(values) <= _MAX_INDENTED:
            return json.dumps({**document, "values": values}, indent=2, allow_nan=False)
        lines = ",\n".join([f"    {json.dumps(name)}: {json.dumps(each)}" for name, each in values.items()])
        return json.dumps(document, indent=2, allow_nan=False)[:-2] + f',\n  "values": {{\n{lines}\n  }}\n}}'

    def __str__(self) -> str:
        numbers = [["value", "mean", "sd", "mcse", *(f"{level:.0%}" for level in LEVELS)]]
        chances = [["value", "outcome", "probability", "se"]]
        for name, each in self.values.items():
            name = name if name.isprintable() else pr_str(name)
            name += f" (present {each.present:.1%})" if each.present < 1 else ""
            if each.mean is not None:
                digits = _digits(each)
                shown = [_number(each.mean, digits), _number(each.sd, 6 if self.exact else 4), _number(each.mcse, 2)]
                numbers.append([name, *shown, *(_number(each.quantiles.get(level), digits) for level in LEVELS)])
            likeliest = set(
                sorted(each.probabilities, key=each.probabilities.__getitem__, reverse=True)[:_MAX_LISTED_LABELS]
            )
            chances += [
                [name, label, _number(chance, 4), _number(each.probabilities_se[label], 2)]
                for label, chance in each.probabilities.items()
                if label in likeliest
            ]
            if others := [chance for label, chance in each.probabilities.items() if label not in likeliest]:
                chances.append([name, f"({len(others)} others)", _number(sum(others), 4), ""])
        tables = [aligned(rows, numeric_from) for rows, numeric_from in ((numbers, 1), (chances, 2)) if len(rows) > 1]
        return "\n\n".join([*tables, self._footer()])

    def _footer(self) -> str:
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
            f"{self._rejections()}"
        )

    def _rejections(self) -> str:
        return f"; {counted(self.rejected, 'point')} rejected for a fault" if self.rejected else ""


class Unreliable(Error):
    """The `Result` or the `Fit` in `result` cannot be trusted."""

    def __init__(self, result: Any) -> None:
        super().__init__("the answer is unreliable: " + "; ".join(result.warnings))
        self.result = result


def result_of(posterior: Posterior, query: str, seed: int, plan: str, seconds: Mapping[str, float]) -> Result:
    inherited = {each.name: getattr(posterior, each.name) for each in fields(posterior)}
    return Result(**inherited, query=query, seed=seed, plan=plan, seconds=seconds)


def aligned(rows: Sequence[Sequence[str]], numeric_from: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if at < numeric_from else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in lines)


def _digits(estimate: Estimate) -> int:
    """Enough to show a narrow posterior's width."""
    ratio = abs(estimate.mean or 0) / estimate.sd if estimate.sd else 1e3
    return min(15, 4 + int(math.log10(ratio))) if 1 < ratio < math.inf else 4


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def _described(estimate: Estimate) -> dict[str, object]:
    described: dict[str, object] = {}
    if estimate.mean is not None:
        described.update(mean=estimate.mean, sd=estimate.sd, mcse=estimate.mcse, quantiles=estimate.quantiles)
    if estimate.probabilities:
        described.update(probabilities=estimate.probabilities, probabilities_se=estimate.probabilities_se)
    return described if estimate.present == 1 else {**described, "present": estimate.present}


def _strict(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return {str(key): _strict(item) for key, item in value.items()} if isinstance(value, Mapping) else value
