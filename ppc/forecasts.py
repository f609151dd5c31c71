"""Answers a query in two runs: inference on the model alone, and then its forecast from the posterior's draws."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppc.compiler.passes.forecasts import DRAWN, Split, Table
from ppc.compiler.passes.pipeline import Solution
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq
from ppc.inference.diagnostics import heavy_tails, with_closed_forms
from ppc.inference.request import DEFAULT_ESS, Request
from ppc.outputs.report import Result
from ppc.runtime.population import Indices
from ppc.runtime.results.draws import Draws
from ppc.runtime.results.posterior import Estimate
from ppc.runtime.stores import Matrix, Numbers, whole

# Multiples of the effective samples wanted. The three variances add up to that of the target.
_OF_THE_MODEL, _OF_DRAWS, _OF_THE_FORECAST = 2, 4, 4
_MAX_TABLE = 2**25


def answer(
    solution: Solution, parts: Split, request: Request, run: Callable[[ir.Query, Request], Result], method: str
) -> Result | None:
    """None if a table of draws cannot stand for the posterior. `method` is for the forecast."""
    wanted, width = request.ess or DEFAULT_ESS, sum(table.width or 1 for table in parts.tables)
    model = run(solution.query_of(parts.model), replace(request, ess=_OF_THE_MODEL * wanted))
    own = {name: estimate for name, estimate in model.values.items() if not name.startswith(DRAWN)}
    if heavy_tails(model) or not all(math.isfinite(each.sd or 0) for each in model.values.values()):
        return None
    count = min(math.ceil(_OF_DRAWS * wanted), _MAX_TABLE // width)
    try:
        draws = model.draws(count, request.seed)
    except Error:
        return None
    tables = {table.symbol: _column(draws, at, table) for at, table in enumerate(parts.tables)}
    rhat = max((each.rhat for each in model.values.values() if each.rhat and each.rhat > 0), default=None)
    graph = replace(parts.forecast, statements=[*parts.forecast.statements, parts.row]) if rhat else parts.forecast
    query = replace(solution.given(tables).query_of(graph), log_evidence=0.0)
    forecast = run(query, replace(request, method=method, ess=_OF_THE_FORECAST * wanted, seed=request.seed ^ 1))
    inherited = 1 / count + 1 / min(draws.ess, model.ess or math.inf)  # the table's squared error, in variances
    values = {name: _widened(each, inherited, rhat) for name, each in forecast.values.items() if name != DRAWN}
    mended = with_closed_forms(replace(forecast, values=values), own)
    return replace(
        model,
        values=mended.values,
        particles=model.particles or forecast.particles,
        ess=1 / (inherited + 1 / (forecast.ess or math.inf)),
        warnings=[*model.warnings, *mended.warnings],
        symptoms=mended.symptoms,
        source=partial(_in_chains, forecast, draws.order) if rhat else forecast.source,
        seconds={stage: seconds + forecast.seconds[stage] for stage, seconds in model.seconds.items()},
    )


def _in_chains(forecast: Result, order: Indices | None, count: int, generator: np.random.Generator) -> Draws:
    """A forecast has the place in the chains of the draw that it was made from."""
    assert forecast.source
    found = forecast.source(count, generator)
    own = None if order is None else order.argsort()[found[DRAWN].data].argsort()
    return Draws(found, np.full(count, 1 / count), found.ess if isinstance(found, Draws) else math.inf, own)


def _column(draws: Draws, at: int, table: Table) -> Seq:
    if table.width is None:
        return whole(Numbers(draws[f"{DRAWN}[{at}]"].data))
    rows = np.column_stack([draws[f"{DRAWN}[{at}][{entry}]"].data for entry in range(table.width)])
    return whole(Matrix(whole(Numbers(rows.ravel())), len(rows), table.width))


def _widened(estimate: Estimate, inherited: float, rhat: float | None) -> Estimate:
    """As if all of a value's spread came from the table, which is the most that can."""
    errors = {
        label: math.sqrt(estimate.probabilities_se.get(label, 0.0) ** 2 + inherited * chance * max(0.0, 1 - chance))
        for label, chance in estimate.probabilities.items()
    }
    mcse = estimate.mcse
    if mcse is not None and estimate.sd is not None:
        mcse = math.hypot(mcse, estimate.sd * math.sqrt(inherited / estimate.present))
    return replace(estimate, mcse=mcse, probabilities_se=errors, ess=1 / (inherited + 1 / estimate.ess), rhat=rhat)
