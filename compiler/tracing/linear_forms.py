"""Traced numbers as a constant plus multiples of other terms."""

from ppc.compiler.tracing.simplify import made_by
from ppc.compiler.tracing.terms import Term
from ppc.runtime import ops
from ppc.runtime.ops import Num

_MAX_STEPS = 1_024


def linear_form(number: Num) -> tuple[float, dict[int, tuple[Term, float]]]:
    """A constant, and the coefficient of each term that is not itself a sum or a multiple."""
    constant, found, waiting = 0.0, dict[int, tuple[Term, float]](), [(number, 1.0)]
    for _ in range(_MAX_STEPS):
        if not waiting:
            return constant, found
        term, factor = waiting.pop()
        a, b = (term.args[0], term.args[-1]) if isinstance(term, Term) and term.args else (0, 0)
        if not isinstance(term, Term):
            constant += factor * term
        elif term.op in (ops.add, ops.sub):
            waiting += [(b, factor if term.op is ops.add else -factor), (a, factor)]
        elif made_by(ops.neg, term):
            waiting.append((a, -factor))
        elif term.op is ops.mul and not (isinstance(a, Term) and isinstance(b, Term)):
            waiting.append((a, factor * b) if isinstance(a, Term) else (b, factor * a))
        elif term.op is ops.div and not isinstance(b, Term) and b != 0:
            waiting.append((a, factor / b))
        else:
            found[term.number] = (term, found.get(term.number, (term, 0.0))[1] + factor)
    return 0.0, {number.number: (number, 1.0)}


def expanded(number: Num) -> Num:
    """A multiple of a short sum with a constant in it, multiplied out, since that is shorter to read."""
    inner = [arg for arg in made_by(ops.mul, number) if made_by(ops.add, arg) and arg.name is None]
    constant, terms = linear_form(number) if inner else (0.0, {})
    if len(terms) != 1 or not constant:
        return number
    [(term, factor)] = terms.values()
    return constant + factor * term
