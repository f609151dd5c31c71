"""The exact answer to a query that is linear and Gaussian throughout, when arrays are the quicker way to it."""

import math
from collections.abc import Mapping
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ppc.compiler.gaussian.forms import Exponential, Form
from ppc.compiler.gaussian.network import Network
from ppc.compiler.gaussian.recorder import Recorder
from ppc.compiler.gaussian.sweeps import Sweeps
from ppc.compiler.gaussian.triangles import MAX_SHRINKAGE
from ppc.grammar import ir
from ppc.grammar.errors import Error
from ppc.grammar.values import Value, vector
from ppc.runtime.coercion import floating, is_number
from ppc.runtime.distributions.continuous import normal
from ppc.runtime.evaluator import Context
from ppc.runtime.ops import Unknown
from ppc.runtime.population import Array, Indices
from ppc.runtime.results.draws import Masked, column_of
from ppc.runtime.results.mixtures import Distributions, mixture
from ppc.runtime.results.outcomes import Path, fields, label_of, names
from ppc.runtime.results.posterior import LEVELS, Estimate, LazyEstimates, Posterior
from ppc.runtime.stages import Unsupported
from ppc.runtime.values import ABSENT, PREDICTIONS

_MIN_VARIABLES = 16  # fewer cost the specialiser little, and it subtracts nothing
_STEPS_TO_START, _STEPS_PER_VARIABLE = 1_000, 20
_LONG_DATA, _DATA_PER_VARIABLE, _COST_OF_A_ROW = 4_000, 10, 15
_TERMS_OF_A_DRAW = 15
_LONG_SUM, _MAX_RUNNING_SUMS = 200, 32  # many more are a regression's, whose terms are all needed at once anyway
_MIN_SD, _MAX_SD = 1e-100, 1e100
_SCORES = tuple(map(NormalDist().inv_cdf, LEVELS))


class Narrow(Exception):
    """The query is long, and so far has few variables at a time. The specialiser may run it natively."""


class Solved(NamedTuple):
    posterior: Posterior
    sites: set[ir.Node]
    size: int  # about how many terms it would take to write the results out as draws


def _give_way_if_narrow(recorder: Recorder, planned_steps: int) -> None:
    """The specialiser is cubic in the width, but may run a filter natively. Until then it is the slower."""
    network, data = recorder.network, recorder.context.data_size
    drawn = network.size - len(network.observed)
    if planned_steps > recorder.steps:
        allowed = _STEPS_PER_VARIABLE * (data + _STEPS_TO_START)
    elif not network.observed:
        allowed = _STEPS_TO_START + _STEPS_PER_VARIABLE * drawn
    else:
        allowed = _STEPS_PER_VARIABLE * drawn if data <= max(_LONG_DATA, _DATA_PER_VARIABLE * drawn) else 0
    specialiser_cost = recorder.width * recorder.width**3  # for each variable, an update that is cubic in the width
    array_cost = _COST_OF_A_ROW * max(data, _LONG_DATA)
    if planned_steps > allowed and specialiser_cost <= array_cost:
        raise Narrow


def solve(query: ir.Query, context: Context, *, is_hasty: bool) -> Solved | None:
    """None if the query is of another kind, or fails, or would lose digits. If `is_hasty`, it may raise `Narrow`."""
    machine = Recorder(context, _give_way_if_narrow if is_hasty else None)
    try:
        with np.errstate(all="ignore"):
            outcome = vector([machine.execute(query.body, {}), machine.state.get(PREDICTIONS, ABSENT)])
            if is_hasty and machine.network.size - len(machine.network.observed) < _MIN_VARIABLES:
                return None
            values = {path: value for path, _, value in fields(None, outcome, lambda *_: ())}
            posterior = _posterior(machine.network, values, query.log_evidence + machine.log_weight)
            most_parents = int(np.diff(machine.network.ends, prepend=0).max(initial=0))
            return Solved(posterior, machine.sites, len(posterior.values) * max(most_parents, _TERMS_OF_A_DRAW))
    except (Unsupported, Unknown, Error, OverflowError, np.linalg.LinAlgError):
        return None


def _posterior(network: Network, values: Mapping[Path, Value], log_weight: float) -> Posterior:
    inner = ((path, each.form if type(each) is Exponential else each) for path, each in values.items())
    forms = {path: each for path, each in inner if isinstance(each, Form)}
    is_raised = np.array([type(values[path]) is Exponential for path in forms], bool)
    if len(sums := [each for each in forms.values() if each.length > _LONG_SUM]) <= _MAX_RUNNING_SUMS:
        for each in sums:
            each.name_in(network, in_parts=True)
    wanted = np.array([form.name_in(network) for form in forms.values()], np.int64)
    offsets, noise = np.array([form.offset for form in forms.values()]), np.array(network.sds)
    sweeps = Sweeps(network, wanted)
    means, sds = sweeps.marginals()
    means += offsets
    if (np.abs(offsets) > MAX_SHRINKAGE * (np.abs(means) + sds))[sds > 0].any():
        raise Unsupported("a mean is the difference of huge terms")
    constants = {path: value for path, value in values.items() if path not in forms}
    numbers = [floating(value) for value in constants.values() if is_number(value)]
    spreads = np.append(noise, sds)
    is_sound = ((spreads == 0) | (spreads > _MIN_SD)) & (spreads < _MAX_SD)
    if not is_sound.all() or not np.isfinite([sweeps.log_evidence, means.sum(), *numbers]).all():
        raise Unsupported("its numbers are out of range")
    kept = [path for path, value in values.items() if value is not None]
    paths, rows = dict(zip(names(kept), kept, strict=True)), dict(zip(forms, range(len(forms)), strict=True))

    def estimate(path: Path) -> Estimate:
        if path in constants:
            return mixture([(constants[path], 1.0)])
        return _estimate(float(means[rows[path]]), float(sds[rows[path]]), bool(is_raised[rows[path]]))

    fixed = {name: constants[path] for name, path in paths.items() if path in constants}
    source = partial(_draws, network, wanted, offsets, is_raised, [name for name in paths if name not in fixed], fixed)
    # An exponential may overflow, and only a whole table is checked for that.
    estimates = dict(LazyEstimates(paths, estimate)) if is_raised.any() else LazyEstimates(paths, estimate)
    return Posterior("exact", "compiler", estimates, log_weight + sweeps.log_evidence, source=source)


def _estimate(centre: float, spread: float, is_raised: bool) -> Estimate:
    """Of a normal distribution, or of its exponential."""
    mean, sd, points = centre, spread, [centre + spread * score for score in _SCORES]
    if is_raised:
        mean, points = float(np.exp(centre + spread * spread / 2)), np.exp(points).tolist()
        sd = mean * float(np.sqrt(np.expm1(spread * spread)))
    quantiles = dict(zip(LEVELS, points, strict=True))
    return Estimate(mean, sd, 0.0, quantiles, sketch=partial(_sketch, centre, spread, is_raised))


def _sketch(mean: float, sd: float, is_raised: bool) -> Array:
    one = np.ones(1)
    sketch = mixture([], [Distributions(normal, [0 * one, one], mean * one, sd * one, 1, one)]).sketch
    assert sketch
    with np.errstate(over="ignore"):
        return np.exp(sketch()) if is_raised else sketch()


def _draws(
    network: Network,
    wanted: Indices,
    offsets: Array,
    is_raised: Array,
    drawn: list[str],
    constants: Mapping[str, Value],
    count: int,
    generator: np.random.Generator,
) -> dict[str, Masked]:
    try:
        draws = Sweeps(network, wanted, is_joint=True).draws(count, generator) + offsets[:, None]
    except Unsupported as reason:
        raise Error(f"this query has no joint draws, as {reason}; return fewer values") from None
    with np.errstate(over="ignore"):
        draws[is_raised] = np.exp(draws[is_raised])
    columns: dict[str, Masked] = dict(zip(drawn, map(np.ma.MaskedArray, draws), strict=True))
    for name, value in constants.items():
        number, label = (floating(value), None) if is_number(value) else (math.nan, label_of(value))
        columns[name] = column_of(np.full(count, number), np.full(count, label, object), type(value) is not int)
    return columns
