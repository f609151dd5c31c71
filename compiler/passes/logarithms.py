"""The log or the log odds of a formula in exponentials, worked out without the value, which may round to 0 or 1.

Each function gives None where it finds no exponential to take out. See Mächler (2012), "Accurately computing
log(1 - exp(-|a|))", and Blanchard, Higham and Higham (2021), "Accurately computing the log-sum-exp and softmax
functions".
"""

import math
from collections.abc import Iterator, Sequence
from types import MappingProxyType

from ppc.compiler.graph.intervals import is_at_least_zero, is_probability, share_of, summands, value_of
from ppc.compiler.graph.simplify import branch, call, each, replaced, unconverted
from ppc.compiler.graph.terms import ONE, ZERO, Constant, Each, If, Term, number_in, standard, walk
from ppc.compiler.passes.affine import added, expanded, minus, product

_ROOT_OF_TWO = call("sqrt", Constant(2))
_CURVE_ENDS = MappingProxyType({"erf": (-1, 1), "erfc": (2, 0), "tanh": (-1, 1)})  # far to the left, and to the right


def log_odds(chance: Term) -> Term | None:
    """It is NaN if the chance is not between 0 and 1."""
    if isinstance(chance, If):
        arms = (chance.then, chance.otherwise)
        found = [log_odds(arm) for arm in arms]
        if not any(found):
            return None
        return branch(chance.test, *(odds or _plain_log_odds(arm) for odds, arm in zip(found, arms, strict=True)))
    if odds := _sigmoid(chance, is_checked=True):
        return odds
    if (rest := _one_minus(chance)) and (odds := log_odds(rest)):
        return minus(odds)
    if (log := logarithm(chance)) is None:
        return None
    return _less(log, _log_complement(chance) or call("log1m-exp", log))


def logarithm(term: Term) -> Term | None:
    if isinstance(term, If):
        has_one = logarithm(term.then) or logarithm(term.otherwise)
        return branch(term.test, log_of(term.then), log_of(term.otherwise)) if has_one else None
    if term.op == "cdf" and len(term.operands) == 2:
        return call("log-cdf", *term.operands)
    if odds := _sigmoid(term):
        return call("log-inv-logit", odds)
    if rest := _one_minus(term):
        return _log_complement(rest)
    match term.op, term.operands:
        case "exp", [power]:
            return power
        case "erfc", [_]:
            return call("+", call("log", Constant(2)), log_of(call("*", Constant(0.5), term)))
        case "*" | "/", [_, *_]:
            return _of_product(term)
        case "+" | "inc", _:
            parts = summands(term)
            return _log_sum(parts) if all(map(is_at_least_zero, parts)) and any(map(logarithm, parts)) else None
        case "-", [first, second]:
            upper, lower = _sigmoid(first), _sigmoid(second)  # as for one of several ordered categories
            return call("log-inv-logit-diff", upper, lower) if upper and lower else None
        case "pow", [base, power] if _is_never_zero(base) and (log := logarithm(base)):
            return call("*", power, log)
        case "reduce", [function, start, Each() as items] if function == standard("+") and start == ZERO:
            if is_at_least_zero(items) and (log := logarithm(items.body)):
                return _log_total(each(items.index, items.size, log))
    return None


def log_of(term: Term) -> Term:
    """Whether or not it has an exponential."""
    if (number := number_in(term)) in (0, 1):
        return ZERO if number else Constant(-math.inf)
    return logarithm(term) or call("log", term)


def softmax_logs(chances: Term) -> Term | None:
    chances = unconverted(chances)
    return chances.operands[0] if chances.op == "softmax" and len(chances.operands) == 1 else None


def _log_total(logs: Term) -> Term:
    return call("reduce", standard("log-sum-exp"), Constant(-math.inf), logs)


def _plain_log_odds(chance: Term) -> Term:
    if (number := number_in(chance)) in (0, 1):
        return Constant(math.inf if number else -math.inf)
    return call("logit", chance)


def _less(first: Term, second: Term) -> Term:
    return minus(second) if first == ZERO else added([first, minus(second)]) if second != ZERO else first


def _log_sum(parts: Sequence[Term]) -> Term:
    return log_of(parts[0]) if len(parts) == 1 else call("log-sum-exp", *map(log_of, parts))


def _one_minus(term: Term) -> Term | None:
    is_complement = term.op == "-" and len(term.operands) == 2 and number_in(term.operands[0]) == 1
    return term.operands[1] if is_complement else None


def _is_never_zero(term: Term) -> bool:
    return term.op == "exp" or bool(_sigmoid(term))


# Sigmoids.


def _sigmoid(term: Term, *, is_checked: bool = False) -> Term | None:
    """Its log odds, if it is one. If it `is_checked` to be a probability, one side's sign settles the other's."""
    if term.op == "inv-logit" and len(term.operands) == 1:
        return term.operands[0]
    if term.op == "cdf" and len(term.operands) == 2:
        return call("-", call("log-cdf", *term.operands), call("log-ccdf", *term.operands))
    if odds := _of_softmax(term):
        return odds
    if (rest := _one_minus(term)) and (odds := _sigmoid(rest, is_checked=is_checked)):
        return minus(odds)
    if share := share_of(term):
        top, others = share
        signs = [is_at_least_zero(top), all(map(is_at_least_zero, others))]
        has_signs = all(signs) or (is_checked and len(others) == 1 and any(signs))
        return _less(log_of(top), _log_sum(others)) if has_signs and any(map(logarithm, [top, *others])) else None
    return _rescaled(term) if term.op in ("*", "/", "+", "-") else None


def _of_softmax(entry: Term) -> Term | None:
    """The log odds of one of its chances against all the others."""
    match entry.op, entry.operands:
        case "nth" | "ppc/item", [chances, index]:
            pass
        case "first" | "second", [chances]:
            index = ZERO if entry.op == "first" else ONE
        case _:
            return None
    if (logs := softmax_logs(chances)) is None:
        return None
    others = call("assoc", call("vec", logs), call("long", index), Constant(-math.inf))
    return call("-", call("nth", logs, index), _log_total(others))


def _rescaled(term: Term) -> Term | None:
    """An `erf`, an `erfc` or a `tanh`, moved to lie between 0 and 1."""
    curve = next((part for part in walk(term) if part.op in _CURVE_ENDS and len(part.operands) == 1), None)
    if curve is None:
        return None
    ends = [value_of(replaced(term, {curve: Constant(end)})) for end in _CURVE_ENDS[str(curve.op)]]
    monomials = expanded(term, lambda part: curve not in walk(part))
    if ends not in ([0, 1], [1, 0]) or any(each.factors not in ((), (curve,)) for each in monomials):
        return None
    inner = curve.operands[0]
    if curve.op == "tanh":
        odds = call("*", Constant(2), inner)
    elif inner.op == "/" and len(inner.operands) == 2 and _is_root_of_two(inner.operands[1]):
        odds = call("normal-log-odds", inner.operands[0], ONE)
    else:
        odds = call("normal-log-odds", call("*", _ROOT_OF_TWO, inner), ONE)
    return odds if ends[1] else minus(odds)


def _is_root_of_two(term: Term) -> bool:
    return term.op == "sqrt" and [number_in(part) for part in term.operands] == [2]


# Products, and their complements.


def _factors(term: Term, power: int = 1) -> Iterator[tuple[Term, int]]:
    """Each with 1 if it multiplies, or -1 if it divides."""
    if term.op not in ("*", "/") or _sigmoid(term):
        yield term, power
        return
    for at, operand in enumerate(term.operands):
        divides = term.op == "/" and (at > 0 or len(term.operands) == 1)
        yield from _factors(operand, -power if divides else power)


def _of_product(term: Term) -> Term | None:
    """The factors whose signs are not known stay together."""
    logs: list[Term] = []
    kept: dict[int, list[Term]] = {1: [], -1: []}
    for factor, power in _factors(term):
        if is_at_least_zero(factor) and (log := logarithm(factor)):
            logs.append(log if power > 0 else minus(log))
        else:
            kept[power].append(factor)
    rest = call("/", product(kept[1]), product(kept[-1]))
    if not logs:
        return None
    return added(logs if number_in(rest) == 1 else [call("log", rest), *logs])


def _log_complement(chance: Term) -> Term | None:
    """The log of one minus it."""
    if chance.op == "cdf" and len(chance.operands) == 2:
        return call("log-ccdf", *chance.operands)
    if odds := _sigmoid(chance):
        return call("log-inv-logit", minus(odds))
    if not is_at_least_zero(chance) or (log := logarithm(chance)) is None:
        return None
    parts = _complement(chance)
    return _log_sum(parts) if parts else call("log1m-exp", log)


def _complement(chance: Term) -> list[Term] | None:
    """Terms that are not negative, and add up to one minus a product or a mixture of probabilities."""
    if chance.op == "*" and len(chance.operands) > 1 and all(map(is_probability, chance.operands)):
        factors = chance.operands
        return [product([*factors[:at], _opposite(factor)]) for at, factor in enumerate(factors)]
    if chance.op != "+" or len(chance.operands) != 2:
        return None
    left, right = ([*part.operands] if part.op == "*" else [part] for part in chance.operands)
    pairs = ((a, b) for a in left for b in right if _are_opposite(a, b))
    if not all(map(is_probability, left + right)) or (weights := next(pairs, None)) is None:
        return None
    left.remove(weights[0])
    right.remove(weights[1])
    return [
        call("*", weight, _opposite(product(rest))) for weight, rest in zip(weights, (left, right), strict=True) if rest
    ]


def _opposite(chance: Term) -> Term:
    return _one_minus(chance) or call("-", ONE, chance)


def _are_opposite(first: Term, second: Term) -> bool:
    numbers = [number for number in map(number_in, (first, second)) if number is not None]
    return _one_minus(first) == second or _one_minus(second) == first or (len(numbers) == 2 and sum(numbers) == 1)
