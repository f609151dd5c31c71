"""Rao-Blackwellisation: averages a weight over both sides of a coin that nothing else sees."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import add, or_

from ppc.compiler.tracing.liveness import Liveness, loops_in, statements_in
from ppc.compiler.tracing.rewriting import reopened, substituted
from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Pause, Scope, StandardDraw, Store, Term, Weigh
from ppc.runtime import ops
from ppc.runtime.ops import Num

_WIDEST_GAP = 40.0  # in logs; beyond it the lesser side is lost in rounding, and within it exp needs no checks


def average_coins(root: Scope, outputs: Sequence[Num]) -> bool:
    """Whether there was any such coin."""
    coins, sources = _unseen_coins(root, outputs)
    users: defaultdict[int, list[tuple[Scope, Weigh]]] = defaultdict(list)
    for scope, weight in statements_in(root) if coins else ():
        if isinstance(weight, Weigh):
            for number in {each for part in weight.operands if isinstance(part, Term) for each in sources[part.number]}:
                users[number].append((scope, weight))
    averaged: set[Weigh] = set()
    for number, used in sorted(users.items(), reverse=True):  # a late one has the least to work out twice
        (scope, _), weights = used[0], [weight for _, weight in used]
        is_own = all(each is coins[number].args[0].scope for each, _ in used)  # so it is tossed once for them
        if is_own and averaged.isdisjoint(weights) and _can_merge(scope, weights):
            averaged.update(weights)
            with reopened(scope):
                _average(coins[number], weights, sources)
            if len(weights) == 2:
                scope.statements.remove(weights[0])
    return bool(averaged)


def _can_merge(scope: Scope, weights: Sequence[Weigh]) -> bool:
    """Each is worked out twice, so two is the most. The first must not pass a check or a loop that it may guard."""
    if len(weights) != 2:
        return len(weights) == 1
    first, last = map(scope.statements.index, weights)
    return all(isinstance(each, Pause) for each in scope.statements[first + 1 : last])


def _unseen_coins(root: Scope, outputs: Sequence[Num]) -> tuple[dict[int, Term], dict[int, frozenset[int]]]:
    """The tests of uniform draws that only weights need, by their numbers; and those that each term is made from."""
    stored = [part for _, each in statements_in(root) if isinstance(each, Store) for part in each.operands]
    lasting = [*outputs, *stored, *(carried for loop in loops_in(root) for carried in loop.carried_values)]
    live = Liveness(root, lasting, (), lambda each: not isinstance(each, Pause))

    def is_coin(term: Term) -> bool:
        draw = (made_by(ops.lt, term) or [None])[0]
        return isinstance(draw, StandardDraw) and draw.op == "uniform" and live.uses[draw.number] == 1

    coins = {number: term for number, term in live.terms.items() if is_coin(term)}
    seen = Liveness(root, lasting, (), lambda each: not isinstance(each, Weigh | Pause)).terms if coins else {}
    coins, sources = {number: coins[number] for number in coins.keys() - seen.keys()}, dict[int, frozenset[int]]()
    for number, term in sorted(live.terms.items()) if coins else ():
        inherited = (sources[arg.number] for arg in term.args if isinstance(arg, Term))
        sources[number] = frozenset([number] if number in coins else []).union(*inherited)
    return coins, sources


def _average(coin: Term, weights: Sequence[Weigh], sources: dict[int, frozenset[int]]) -> None:
    """The last of the weights takes the place of all."""

    def unchanged(term: Term) -> Num:
        return None if coin.number in sources[term.number] else term

    chance, guards, sides = coin.args[1], [], []
    for side, share in ((True, chance), (False, 1 - chance)):
        known: dict[int, Num] = {coin.number: side}
        parts = [[substituted(part, known, unchanged) for part in each.operands] for each in weights]
        guards += [guard for guard, _ in parts]
        sides.append((reduce(add, [ops.where(guard, log_weight, 0.0) for guard, log_weight in parts]), share))
    is_heads = chance > 0  # false too for the NaN of a particle that did not toss it
    heads, tails = (total + ops.log(ops.minimum(share, 1.0)) for total, share in sides)
    heads = ops.where(is_heads, heads, -math.inf)
    tails = ops.where(is_heads, ops.where(chance < 1, tails, -math.inf), sides[1][0])
    gap = abs(heads - tails)
    gap = ops.minimum(ops.where(ops.eq(gap, gap), gap, 0.0), _WIDEST_GAP)  # it is NaN if neither side has weight
    weights[-1].guard = reduce(or_, guards)
    weights[-1].log_weight = ops.maximum(heads, tails) + ops.log(1 + ops.exp(-gap))
