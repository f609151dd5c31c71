"""Simplifies small formulas in a query's unbound parameters. SymPy is slow to load, so it is loaded only for those."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from ppc.compiler.tracing.terms import Scope, Term, in_order
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num

_RATIONAL_OPS = (ops.add, ops.sub, ops.mul, ops.div, ops.neg)
_MIN_DIVISIONS, _MAX_TERMS, _MAX_SYMBOLS = 3, 60, 8


def simplify_formulas(root: Scope, needed: Mapping[int, Term], used: Iterable[Num]) -> bool:
    """Rewrite the formulas in place, if that shortens them. Statements and the result use the `used` numbers."""
    formulas = {
        number: term
        for number, term in needed.items()
        if term.scope is root
        and not term.is_random
        and term.kind is Kind.FLOAT
        and any(term.op is op for op in _RATIONAL_OPS)
    }
    inputs = [*used, *(arg for term in needed.values() if term.number not in formulas for _, arg in term.inputs())]
    ends = list({each.number: each for each in inputs if isinstance(each, Term) and each.number in formulas}.values())
    atoms = {
        arg.number: arg
        for term in formulas.values()
        for arg in term.args
        if isinstance(arg, Term) and arg.number not in formulas
    }
    divisions = sum(term.op is ops.div for term in formulas.values())
    is_finite = all(isinstance(arg, Term) or math.isfinite(arg) for term in formulas.values() for arg in term.args)
    if not is_finite or divisions < _MIN_DIVISIONS or len(formulas) > _MAX_TERMS or len(atoms) > _MAX_SYMBOLS:
        return False
    root.known.clear()  # so that no new formula is one that is being replaced
    shorter = _simplified(ends, atoms)
    made: dict[int, Term] = {}
    for term in in_order(shorter, lambda each: each.number in made or each.number in atoms):
        made[term.number] = term
    if len(made) >= len(formulas) or _subtractions(made.values()) > _subtractions(
        formulas.values()
    ):  # which lose digits
        return False
    for old, new in zip(ends, shorter, strict=True):
        old.op, old.args = None, (ops.to_float(new),)
    return True


def _subtractions(terms: Iterable[Term]) -> int:
    return sum(term.op is ops.sub for term in terms)


def _simplified(ends: list[Term], atoms: Mapping[int, Term]) -> list[Num]:
    import sympy

    known = {number: sympy.Symbol(f"x{at}") for at, number in enumerate(sorted(atoms))}
    terms = {known[number]: atom for number, atom in atoms.items()}
    for term in in_order(ends, lambda each: each.number in known):
        args = [
            known[arg.number] if isinstance(arg, Term) else sympy.nsimplify(repr(arg), rational=True)
            for arg in term.args
        ]
        known[term.number] = sympy.factor(term.op.on_scalars(*args))

    def rebuilt(formula: Any) -> Num:
        top, bottom = sympy.fraction(formula)
        if formula.is_Atom:
            return terms[formula] if formula.is_Symbol else float(formula)
        if bottom != 1:
            return rebuilt(top) / rebuilt(bottom)
        if formula.is_Pow:
            return reduce(ops.mul, [rebuilt(formula.base)] * int(formula.exp))
        parts = formula.as_ordered_terms() if formula.is_Add else formula.as_ordered_factors()
        return reduce(ops.add if formula.is_Add else ops.mul, map(rebuilt, parts))

    return [rebuilt(known[end.number]) for end in ends]
