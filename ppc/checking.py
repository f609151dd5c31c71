"""Adds the checks of its observations to a result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

from ppc.inference.diagnostics import with_closed_forms
from ppc.outputs.report import Result
from ppc.runtime.host import deep
from ppc.runtime.results.checks import Checks, checks_of
from ppc.runtime.results.draws import Draws, Masked
from ppc.runtime.results.outcomes import Name, is_for_checks

_MAX_CHECKED_NUMBERS = 2**25  # the size of the data, times the draws
_FEWEST_DRAWS = 100

# From draws of the latent variables, their number and a seed, to what `ppc/check` predicts.
Replay = Callable[[Mapping[Name, Masked], int, int], Mapping[str, Masked]]


def checked(result: Result, replay: Replay | None, data_size: int) -> Result:
    """The `result` has values that are only for the checks. With no `replay`, they are the checks themselves."""
    hidden = {name: result.values[name] for name in result.values if is_for_checks(name)}
    whole = with_closed_forms(result, hidden)  # their tails do not matter, as their means are not reported
    shown = {name: estimate for name, estimate in whole.values.items() if name not in hidden}

    @lru_cache(maxsize=2)
    @deep
    def checker(count: int) -> Checks:
        draws = result.effective_draws(min(count, max(_FEWEST_DRAWS, _MAX_CHECKED_NUMBERS // (1 + data_size))))
        found = {name: column for name, column in draws.items() if isinstance(name, Name) and name in hidden}
        own = Draws({name: draws[name] for name in shown}, draws.weights, draws.ess, draws.order)
        return checks_of(own, replay(found, len(draws.weights), result.seed) if replay else draws)

    return replace(result, values=shown, warnings=whole.warnings, symptoms=whole.symptoms, checker=checker)
