"""Numbers that a loop only adds to. Their values never settle, but a known number of iterations bounds them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppc.compiler.tracing.rewriting import is_inside
from ppc.compiler.tracing.terms import Scope, Term, in_order
from ppc.runtime import ops
from ppc.runtime.ops import Num
from ppc.runtime.population import Array

_MAX_ENTRIES = 2**28  # of a tally's tables, over all iterations


class Tally(NamedTuple):
    """Each iteration adds some `addends` times their signs, and may first start again from one of the `resets`."""

    addends: list[tuple[int, Num]]
    resets: list[Num]
    is_doubled: bool  # it is added to itself

    def reach(self, initial: Num, iterations: int, values_of: Callable[[Num], Array]) -> Array | None:
        """The whole numbers that it can come to, if they are few enough."""
        starts = np.concatenate([values_of(each) for each in (initial, *self.resets)])
        gains = [sign * values_of(each) for sign, each in self.addends]
        low = starts.min() + iterations * sum(each.min(initial=0) for each in gains)
        high = starts.max() + iterations * sum(each.max(initial=0) for each in gains)
        return (
            np.arange(low, high + 1) if (high - low) ** 2 * iterations <= _MAX_ENTRIES and not self.is_doubled else None
        )


def tally_of(carried: object, following: Num, loop: Scope) -> Tally | None:
    """None unless the loop only adds to the carried value of this number, so that nothing keeps it within bounds."""
    seen, entered, is_doubled = set[int](), {carried}, False
    addends: list[tuple[int, Num]] = []
    resets: list[Num] = []
    for term in in_order([following], lambda each: each.number in seen or not is_inside(each, loop)):
        seen.add(term.number)
        uses = [isinstance(arg, Term) and arg.number in entered for arg in term.args]
        if not any(uses):
            continue
        others = [arg for arg, is_used in zip(term.args, uses, strict=True) if not is_used]
        if term.op is ops.add or (term.op is ops.sub and not uses[1]):
            addends += [(1 if term.op is ops.add else -1, each) for each in others]
            is_doubled |= not others
        elif term.op is ops.select and not uses[0]:
            resets += others[1:]
        elif term.op is not ops.to_float:
            return None
        entered.add(term.number)
    return Tally(addends, resets, is_doubled) if len(entered) > 1 else None
