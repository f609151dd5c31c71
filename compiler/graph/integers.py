"""Sizes and indices as linear forms, and what can be proved about their signs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ppc.compiler.graph.terms import Call, Constant, Draw, If, Index, Term, standard

_KEEP_INTEGERS = frozenset(["+", "-", "*", "inc", "dec", "min", "max"])


@dataclass(frozen=True)
class Linear:
    """`constant`, plus a multiple of each atom."""

    constant: int = 0
    atoms: Mapping[Term, int] = field(default_factory=dict)

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.constant + other, self.atoms)
        sums = {atom: self.atoms.get(atom, 0) + other.atoms.get(atom, 0) for atom in (*self.atoms, *other.atoms)}
        return Linear(self.constant + other.constant, {atom: count for atom, count in sums.items() if count})

    def __mul__(self, factor: int) -> "Linear":
        return Linear(self.constant * factor, {atom: count * factor for atom, count in self.atoms.items() if factor})

    def __sub__(self, other: "Linear | int") -> "Linear":
        return self + other * -1

    def without(self, atom: Term) -> "Linear":
        return Linear(self.constant, {each: count for each, count in self.atoms.items() if each != atom})

    def term(self) -> Term:
        added = [_multiple(atom, count) for atom, count in self.atoms.items() if count > 0]
        taken = [_multiple(atom, -count) for atom, count in self.atoms.items() if count < 0]
        if len(added) == 1 and not taken and abs(self.constant) == 1:
            return Call(standard("inc" if self.constant > 0 else "dec"), added)
        if self.constant > 0 or not added:
            added.append(Constant(self.constant))
        elif self.constant < 0:
            taken.append(Constant(-self.constant))
        total = added[0] if len(added) == 1 else Call(standard("+"), added)
        return Call(standard("-"), [total, *taken]) if taken else total


Facts = Sequence[Linear]  # each is zero or more


def _multiple(atom: Term, count: int) -> Term:
    return atom if count == 1 else Call(standard("*"), [Constant(count), atom])


def _is_position(term: Term) -> bool:
    return term.op == "get" and len(term.operands) == 2 and term.operands[0].op == "positions"


def is_integer(term: Term) -> bool:
    if isinstance(term, Constant):
        return type(term.value) is int
    if isinstance(term, Draw):
        return term.variable.is_integer
    if isinstance(term, If):
        return is_integer(term.then) and is_integer(term.otherwise)
    if term.op in _KEEP_INTEGERS:
        return all(map(is_integer, term.operands))
    return isinstance(term, Index) or term.op in ("count", "long", "int") or _is_position(term)


def linear(term: Term) -> Linear:
    """Of any number. What is not a sum or a whole multiple is an atom."""
    if isinstance(term, Constant) and type(term.value) is int:
        return Linear(term.value)
    parts = [linear(operand) for operand in term.operands] if term.op in ("+", "-", "*", "inc", "dec") else []
    match term.op, parts:
        case "+", _:
            return sum(parts, Linear())
        case "-", [only]:
            return only * -1
        case "-", [first, *others]:
            return first - sum(others, Linear())
        case "inc" | "dec", [only]:
            return only + (1 if term.op == "inc" else -1)
        case "*", [left, right] if not left.atoms or not right.atoms:
            return left * right.constant if left.atoms else right * left.constant
    return Linear(0, {term: 1})


def _is_nonnegative_atom(atom: Term) -> bool:
    if isinstance(atom, Draw):
        return atom.variable.bounds[0] >= 0
    if atom.op in ("min", "max"):
        signs = [is_nonnegative(linear(operand)) for operand in atom.operands]
        return all(signs) if atom.op == "min" else any(signs)
    return isinstance(atom, Index) or atom.op == "count"


def _is_plainly_nonnegative(form: Linear) -> bool:
    return form.constant >= 0 and all(count > 0 and _is_nonnegative_atom(atom) for atom, count in form.atoms.items())


def is_nonnegative(form: Linear, facts: Facts = ()) -> bool:
    """Whether that follows from at most one of the facts."""
    if _is_plainly_nonnegative(form) or any(_is_plainly_nonnegative(form - fact) for fact in facts):
        return True
    for atom, count in form.atoms.items():
        if atom.op in ("min", "max"):
            cases = (is_nonnegative(form.without(atom) + linear(each) * count, facts) for each in atom.operands)
            return any(cases) if (atom.op == "max") == (count > 0) else all(cases)
    return False


def consequences(form: Linear) -> Iterator[Linear]:
    """The facts that hold if a form is zero or more: a bound by a minimum is a bound by each of its parts."""
    yield form
    for atom, count in form.atoms.items():
        if atom.op == "min" and count > 0:
            for each in atom.operands:
                yield from consequences(form.without(atom) + linear(each) * count)
        elif atom.op == "max" and count > 0 and len(atom.operands) == 2:
            first, second = (form.without(atom) + linear(each) * count for each in atom.operands)
            if is_nonnegative(first * -1 - 1):
                yield from consequences(second)
