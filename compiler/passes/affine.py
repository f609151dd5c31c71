"""Formulas as sums of products, and as powers. Passes find what is linear or conjugate through these alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ppc.compiler.graph.model import Plate
from ppc.compiler.graph.simplify import branch, call, item, negated, rewrite, size_of, substitute
from ppc.compiler.graph.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Constant,
    Draw,
    Each,
    If,
    Index,
    Term,
    draws_in,
    number_in,
    standard,
)

PRODUCTS = ("dot", "mmul", "inner-product")
_SCALINGS = ("*", "mul", "emul", "scale")
_MAX_MONOMIALS = 200

IsPlain = Callable[[Term], bool]


class Monomial(NamedTuple):
    """A plain coefficient times some factors, where `guard` holds, and summed `over` a plate if there is one.

    If it `is_whole`, the sum is an inner product, which fails unless it covers the whole of both vectors.
    """

    coefficient: Term
    factors: tuple[Term, ...] = ()
    guard: Term = TRUE
    over: Plate | None = None
    is_whole: bool = False

    @property
    def weight(self) -> Term:
        return branch(self.guard, self.coefficient, ZERO)

    @property
    def opposite(self) -> "Monomial":
        return self._replace(coefficient=minus(self.coefficient))

    def guarded(self, test: Term) -> "Monomial":
        return self._replace(guard=_both(test, self.guard))


def _both(first: Term, second: Term) -> Term:
    return first if second == TRUE else branch(first, second, FALSE)


def product(factors: Iterable[Term]) -> Term:
    return call("*", *factors)


def minus(term: Term) -> Term:
    if term.op == "-" and len(term.operands) == 1:
        return term.operands[0]
    if isinstance(term, If):
        return branch(term.test, minus(term.then), minus(term.otherwise))
    return call("-", term)


def added(terms: Sequence[Term]) -> Term:
    """Their sum, written with a minus sign where that serves."""
    taken = [term.operands[0] for term in terms if term.op == "-" and len(term.operands) == 1]
    kept = [term for term in terms if not (term.op == "-" and len(term.operands) == 1)]
    if taken and not kept:
        return minus(call("+", *taken))
    return call("-", call("+", *kept), *taken) if taken else call("+", *kept)


def _times(left: Term, right: Term) -> Term:
    if Constant(-1) in (left, right):
        return minus(right if left == Constant(-1) else left)
    return call("*", left, right)


def expanded(term: Term, is_plain: IsPlain) -> list[Monomial]:
    """What is neither plain nor arithmetic is a factor."""
    if is_plain(term):
        return [] if number_in(term) == 0 else [Monomial(term)]
    found = _arithmetic(term, is_plain)
    return [Monomial(ONE, (term,))] if found is None or len(found) > _MAX_MONOMIALS else found


def _arithmetic(term: Term, is_plain: IsPlain) -> list[Monomial] | None:
    def parts(*terms: Term) -> list[Monomial]:
        return [monomial for each in terms for monomial in expanded(each, is_plain)]

    def opposite(*terms: Term) -> list[Monomial]:
        return [monomial.opposite for monomial in parts(*terms)]

    if isinstance(term, If) and is_plain(term.test):
        arms = ((term.test, term.then), (negated(term.test), term.otherwise))
        return [monomial.guarded(test) for test, arm in arms for monomial in parts(arm)]
    match term.op, term.operands:
        case "+" | "double", operands:
            return parts(*operands)
        case "-", [only]:
            return opposite(only)
        case "-", [first, *others]:
            return parts(first) + opposite(*others)
        case "inc" | "dec", [only]:
            return parts(only, Constant(1 if term.op == "inc" else -1))
        case "*", operands:
            return _multiplied([parts(operand) for operand in operands])
        case "/", [top, bottom] if is_plain(bottom):
            return [each._replace(coefficient=call("/", each.coefficient, bottom)) for each in parts(top)]
        case "/", [top, bottom]:
            return _multiplied([parts(top), [Monomial(ONE, (call("/", ONE, bottom),))]])
        case "reduce", [function, start, Each() as items] if function == standard("+") and start == ZERO:
            index = Index(items.index.name)
            last = call("-", items.size, ONE, items.index)
            is_backwards = any(last in draw.args for draw in draws_in(items.body))
            body = substitute(items.body, {items.index: call("-", items.size, ONE, index) if is_backwards else index})
            return _summed(parts(body), Plate(index, items.size), False) if is_plain(items.size) else None
        case name, [left, right] if name in PRODUCTS and (is_plain(left) or is_plain(right)):
            return _inner_product(*((left, right) if is_plain(left) else (right, left)), is_plain)
    return None


def _multiplied(sums: Sequence[Sequence[Monomial]]) -> list[Monomial] | None:
    found = [Monomial(ONE)]
    for monomials in sums:
        if len(found) * len(monomials) > _MAX_MONOMIALS or all(any(x.over for x in xs) for xs in (found, monomials)):
            return None
        found = [
            Monomial(
                _times(a.coefficient, b.coefficient),
                a.factors + b.factors,
                _both(a.guard, b.guard),
                a.over or b.over,
                a.is_whole or b.is_whole,
            )
            for a in found
            for b in monomials
        ]
    return found


def _summed(monomials: Sequence[Monomial], plate: Plate, is_whole: bool) -> list[Monomial] | None:
    if any(monomial.over for monomial in monomials):
        return None
    return [monomial._replace(over=plate, is_whole=is_whole) for monomial in monomials]


def _inner_product(plain: Term, other: Term, is_plain: IsPlain) -> list[Monomial] | None:
    if other.op == "vector":  # each entry is picked by a product, which still fails if the sizes differ
        units = [[Constant(int(at == one)) for at in range(len(other.operands))] for one in range(len(other.operands))]
        entries = [call("dot", plain, call("vector", *unit)) for unit in units]
        return expanded(call("+", *map(_times, entries, other.operands)), is_plain)
    index = Index("j")
    body = call("*", item(plain, index), item(other, index))
    return _summed(expanded(body, is_plain), Plate(index, size_of(plain)), True)


def separated(term: Term, is_plain: IsPlain) -> tuple[Term, Term]:
    """As a plain factor times another."""
    monomials = expanded(term, is_plain)
    if len(monomials) == 1 and not monomials[0].over and monomials[0].guard == TRUE:
        return monomials[0].coefficient, product(monomials[0].factors)
    return (term, ONE) if is_plain(term) else (ONE, term)


def degree(term: Term, draw: Draw) -> float | None:
    """The power of a positive draw that the term is proportional to, if there is one."""
    if draw.variable not in term.free:
        return 0
    if term == draw:
        return 1
    found = [degree(operand, draw) for operand in term.operands]
    degrees = [each for each in found if each is not None]
    if not found or len(degrees) < len(found):
        return None
    if term.op in _SCALINGS or term.op == "double":
        return sum(degrees)
    if term.op in ("/", "div"):
        return -degrees[0] if len(degrees) == 1 else degrees[0] - sum(degrees[1:])
    exponent = 0.5 if term.op == "sqrt" else number_in(term.operands[-1]) if term.op == "pow" else None
    return None if exponent is None else degrees[0] * exponent


def at_one(root: Term, draw: Draw) -> Term:
    """What a term that has a `degree` multiplies the draw's power by."""

    def unit(term: Term) -> Term | None:
        return ONE if term == draw or (term.op in ("sqrt", "pow") and term.operands[0] == ONE) else None

    return rewrite(root, unit)


def power(base: Term, exponent: float) -> Term:
    if exponent < 0:
        return call("/", ONE, power(base, -exponent))
    return base if exponent == 1 else call("sqrt", base) if exponent == 0.5 else call("pow", base, Constant(exponent))


def is_positive(term: Term) -> bool:
    if isinstance(term, Draw):
        return term.variable.is_positive
    if isinstance(term, If):
        return is_positive(term.then) and is_positive(term.otherwise)
    if term.op in ("*", "/", "+", "sqrt", "vector"):
        return all(map(is_positive, term.operands))
    if term.op in ("pow", "nth"):
        return is_positive(term.operands[0])
    return term.op == "exp" or (number_in(term) or 0) > 0
