"""--checks: the query that is run for them, and the result that has them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from ppc.compiler.weights import checked_as_it_runs
from ppc.grammar import ir
from ppc.inference.diagnostics import with_closed_forms
from ppc.inputs.binding import Bound
from ppc.outputs.report import Result
from ppc.runtime.host import deep
from ppc.runtime.results.checks import Checks, checks_of
from ppc.runtime.results.draws import Draws, Masked
from ppc.runtime.results.outcomes import Name, is_for_checks
from ppc.runtime.results.replaying import replayed
from ppc.runtime.stages import optional_stage

_MAX_REPLICATES = 2**24  # in all draws together
_FEWEST_DRAWS = 100


class Replay(NamedTuple):
    """It goes from draws of the latent variables, their number and a seed, to what `ppc/check` predicts."""

    run: Callable[[Mapping[Name, Masked], int, int], Mapping[str, Masked]]
    most_draws: int


def with_checks(query: ir.Query, bind: Callable[[ir.Query], Bound]) -> tuple[ir.Query, Replay | None]:
    """The query to run. If its checks cannot be split off into a replay, it makes them as it goes."""
    from ppc.compiler.passes.checks import split

    bound, parts = bind(query), None
    with optional_stage("splitting the checks off"):
        parts = None if bound.values is None else split(query, bound.values, bound.context)
    if parts is None:
        return checked_as_it_runs(query), None
    replay = bind(replace(query, body=parts.replay))
    most = max(_FEWEST_DRAWS, _MAX_REPLICATES // (1 + (parts.observations or bound.context.data_size)))
    return parts.model, Replay(partial(replayed, replay.query.body, parts.latent, replay.context), most)


def checked(result: Result, replay: Replay | None) -> Result:
    """The `result` has draws that are only for the checks. With no `replay`, they are the checks themselves."""
    hidden = {name: result.values[name] for name in result.values if is_for_checks(name)}
    whole = with_closed_forms(result, hidden)  # their tails do not matter, as their means are not reported
    shown = {name: estimate for name, estimate in whole.values.items() if name not in hidden}

    @lru_cache(maxsize=2)
    @deep
    def checker(count: int) -> Checks:
        draws = result.effective_draws(min(count, replay.most_draws) if replay else count)
        found = draws.for_checks
        own = Draws({name: draws[name] for name in shown}, draws.weights, draws.ess, draws.order)
        return checks_of(own, replay.run(found, len(draws.weights), result.seed) if replay else dict(found.items()))

    return replace(result, values=shown, warnings=whole.warnings, symptoms=whole.symptoms, checker=checker)
