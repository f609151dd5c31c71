"""The expensive arms of choices, which a kernel computes only when one of its lanes takes them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ppc.compiler.tracing.liveness import Liveness
from ppc.compiler.tracing.terms import Term
from ppc.runtime import ops

_WORTH_A_BRANCH = 20  # in additions
_MAX_DEPTH = 8
_CHOICES = (ops.select, ops.both, ops.either)  # the first operand says whether a later one is needed


@dataclass(eq=False)
class _Arm:
    choice: Term
    position: int  # among its operands
    outer: "_Arm | None"
    depth: int
    terms: list[Term] = field(default_factory=list)
    cost: int = 0


def expensive_arms(live: Liveness, cost: Callable[[Term], int]) -> dict[tuple[int, int], list[Term]]:
    """By a choice's number and an operand's position: the terms, in order, that nothing else needs.

    Those of an expensive arm within the arm are listed under that one alone. A term of no `cost` is in no arm.
    """
    arms: list[_Arm] = []
    owners: dict[int, _Arm | None] = {}
    uses = Counter[int]()
    for number, term in sorted(live.terms.items(), reverse=True):
        if not isinstance(term.op, ops.Op) or not cost(term):
            continue
        owner = owners[number] if uses[number] == live.uses[number] else None
        if owner:
            owner.terms.append(term)
            owner.cost += cost(term)
        depth = owner.depth + 1 if owner else 1
        for position, arg in enumerate(term.args):
            if isinstance(arg, Term) and arg.scope is term.scope:
                user = owner
                if term.op in _CHOICES and position and depth <= _MAX_DEPTH:
                    arms.append(user := _Arm(term, position, owner, depth))
                owners[arg.number] = _around(owners.get(arg.number, user), user)
                uses[arg.number] += 1
    found = {}
    for arm in reversed(arms):
        if arm.cost >= _WORTH_A_BRANCH:
            found[arm.choice.number, arm.position] = sorted(arm.terms, key=lambda term: term.number)
        elif arm.outer:
            arm.outer.terms += arm.terms
            arm.outer.cost += arm.cost
    return found


def _around(a: _Arm | None, b: _Arm | None) -> _Arm | None:
    """The innermost arm that holds both."""
    while a and b and a is not b:
        a, b = (a.outer, b) if a.depth > b.depth else (a, b.outer)
    return a and b
