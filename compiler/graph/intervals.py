"""Interval analysis: the least and the most that a number may be, or that the entries of a vector may be."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

from ppc.compiler.graph.terms import ANY_NUMBER, Bounds, Constant, Draw, Each, If, Term, standard
from ppc.grammar.values import Seq, Value

_ENTRIES = ("nth", "ppc/item", "first", "second", "last", "peek", "vec", "sequence", "ppc/sized")
_RANGES = {
    **dict.fromkeys(["erf", "tanh", "sin", "cos"], (-1.0, 1.0)),
    **dict.fromkeys(["inv-logit", "softmax", "cdf"], (0.0, 1.0)),
    "erfc": (0.0, 2.0),
}
_NEVER_NEGATIVE = ("abs", "sqrt", "count")


def bounds_of(term: Term) -> Bounds:
    """In exact arithmetic, and where working the term out does not fail."""
    if isinstance(term, Constant):
        return _of_constant(term.value)
    if isinstance(term, Draw):
        return term.variable.bounds
    if isinstance(term, If):
        return _hull([bounds_of(term.then), bounds_of(term.otherwise)])
    if isinstance(term, Each):
        return bounds_of(term.body)
    if term.op in _RANGES:
        return _RANGES[term.op]
    if term.op in _NEVER_NEGATIVE:
        return 0.0, math.inf
    if term.op in _ENTRIES and 1 <= len(term.operands) <= 2:
        return bounds_of(term.operands[0])
    if (parts := share_of(term)) and all(map(is_at_least_zero, parts[1])) and is_at_least_zero(parts[0]):
        return 0.0, 1.0
    return _of_arithmetic(term)


def is_at_least_zero(term: Term) -> bool:
    return bounds_of(term)[0] >= 0


def is_probability(term: Term) -> bool:
    low, high = bounds_of(term)
    return low >= 0 and high <= 1


def value_of(term: Term) -> float | None:
    """If it is surely one number."""
    low, high = bounds_of(term)
    return low if low == high else None


def summands(term: Term) -> list[Term]:
    if term.op == "+":
        return [part for operand in term.operands for part in summands(operand)]
    if term.op == "inc" and len(term.operands) == 1:
        return [Constant(1), *summands(term.operands[0])]
    return [term]


def share_of(term: Term) -> tuple[Term, list[Term]] | None:
    """If it divides one term of a sum by the whole sum: that one, and the others."""
    if term.op != "/" or len(term.operands) not in (1, 2):
        return None
    top, parts = (term.operands[0] if len(term.operands) == 2 else Constant(1)), summands(term.operands[-1])
    number = value_of(top) if isinstance(top, Constant) else None
    for at, part in enumerate(parts if len(parts) > 1 else ()):
        if part == top or (number is not None and isinstance(part, Constant) and value_of(part) == number):
            return top, parts[:at] + parts[at + 1 :]
    return None


def _of_constant(value: Value) -> Bounds:
    entries = list(value) if isinstance(value, Seq) else [value]
    numbers = [float(each) for each in entries if type(each) in (int, float, Fraction) and abs(each) < 1e300]
    return (min(numbers), max(numbers)) if entries and len(numbers) == len(entries) else ANY_NUMBER


def _of_arithmetic(term: Term) -> Bounds:
    match term.op, term.operands:
        case "+" | "double", [_, *_] as parts:
            return reduce(_added, map(bounds_of, parts))
        case "inc" | "dec", [only]:
            step = 1.0 if term.op == "inc" else -1.0
            return _added(bounds_of(only), (step, step))
        case "-", [only]:
            return _negated(bounds_of(only))
        case "-", [first, *others]:
            return reduce(_added, (_negated(bounds_of(each)) for each in others), bounds_of(first))
        case "*", [_, *_] as parts:
            return reduce(_multiplied, map(bounds_of, parts))
        case "/", [only]:
            return _inverted(bounds_of(only))
        case "/", [first, *others]:
            return reduce(_multiplied, (_inverted(bounds_of(each)) for each in others), bounds_of(first))
        case "exp", [power]:
            return 0.0, 1.0 if bounds_of(power)[1] <= 0 else math.inf
        case "pow", [base, power] if is_at_least_zero(base):
            return 0.0, 1.0 if is_probability(base) and is_at_least_zero(power) else math.inf
        case "vector" | "list", [_, *_] as parts:
            return _hull([bounds_of(part) for part in parts])
        case "reduce", [function, *parts] if function == standard("+") and all(map(is_at_least_zero, parts)):
            return 0.0, math.inf
    return ANY_NUMBER


def _hull(parts: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _added(left: Bounds, right: Bounds) -> Bounds:
    return left[0] + right[0], left[1] + right[1]


def _negated(bounds: Bounds) -> Bounds:
    return -bounds[1], -bounds[0]


def _multiplied(left: Bounds, right: Bounds) -> Bounds:
    products = [a * b if a and b else 0.0 for a in left for b in right]
    return min(products), max(products)


def _inverted(bounds: Bounds) -> Bounds:
    low, high = bounds
    if low < 0 or high == 0:
        return ANY_NUMBER
    return 1 / high, 1 / low if low else math.inf
