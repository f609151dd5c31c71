"""Small identities, applied as each term is made. None of them changes a result."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_

from ppc.compiler.tracing.bounds import verdict
from ppc.runtime import ops
from ppc.runtime.ops import Kind, Num, Op, Varying, kind_of


def made_by(op: Op, number: Num) -> Sequence[Num]:
    """The operands, if `number` is a term of this operation."""
    return number.args if getattr(number, "op", None) is op else ()


def all_of(conditions: Iterable[Num]) -> Num:
    return reduce(and_, conditions, True)


def conjuncts(condition: Num) -> list[Num]:
    found, waiting = [], [condition]
    while waiting:
        each = waiting.pop()
        if parts := made_by(ops.both, each):
            waiting += parts[::-1]
        elif each is not True:
            found.append(each)
    return found


def simplify(op: Op, args: Sequence[Num], kind: Kind) -> Num | None:
    simpler = (
        _logic(op, args) if op.kind is Kind.BOOL else _select(*args) if op is ops.select else _arithmetic(op, args)
    )
    if simpler is None or kind_of(simpler) is kind:
        return simpler
    return ops.to_float(simpler) if kind is Kind.FLOAT else None


def _arithmetic(op: Op, args: Sequence[Num]) -> Num | None:
    a, b = args[0], args[-1]
    if (op in (ops.add, ops.sub) and b == 0) or (op in (ops.mul, ops.div) and b == 1):
        return a
    if (op is ops.add and a == 0) or (op is ops.mul and a == 1):
        return b
    if op in (ops.add, ops.sub) and type(b) is int and a.kind is Kind.INT:
        inner = made_by(ops.add, a)
        if inner and type(inner[1]) is int:
            return inner[0] + op(inner[1], b)
    if op is ops.mul and -1 in (a, b):
        return -(b if a == -1 else a)
    if op in (ops.add, ops.sub) and (inner := made_by(ops.neg, b)):
        return a - inner[0] if op is ops.add else a + inner[0]
    if op is ops.neg and (inner := made_by(ops.neg, a)):
        return inner[0]
    if op is ops.to_float and a.kind is Kind.FLOAT:
        return a
    if op in (ops.floor, ops.ceil, ops.to_int) and (inner := made_by(ops.to_float, a)) and inner[0].kind is Kind.INT:
        return inner[0]
    if op in (ops.minimum, ops.maximum):
        for low, high in ((a, b), (b, a)):
            if verdict(ops.le, low, high):
                return low if op is ops.minimum else high
    return None


def _select(test: Num, a: Num, b: Num) -> Num | None:
    if not isinstance(test, Varying):
        return a if test else b
    if a == b:
        return a
    if inner := made_by(ops.invert, test):
        return ops.select(inner[0], b, a)
    if type(a) is bool:
        return test | b if a else ops.invert(test) & b
    if type(b) is bool:
        return ops.invert(test) | a if b else test & a
    for position, arm in ((1, a), (2, b)):
        if (inner := made_by(ops.select, arm)) and inner[0] is test:
            return ops.select(test, inner[1], b) if position == 1 else ops.select(test, a, inner[2])
    return None


def _logic(op: Op, args: Sequence[Num]) -> Num | None:
    a, b = args[0], args[-1]
    if op is ops.invert:
        return inner[0] if (inner := made_by(ops.invert, a)) else None
    if op in (ops.both, ops.either):
        for known, other in ((a, b), (b, a)):
            if type(known) is bool:
                return other if known is (op is ops.both) else known
        are_opposite = any((inner := made_by(ops.invert, x)) and inner[0] is y for x, y in ((a, b), (b, a)))
        return op is ops.either if are_opposite else a if a is b else None
    if len(args) == 1:
        return None
    if (settled := verdict(op, a, b)) is not None:
        return settled
    for position, arg in enumerate(args):
        inner = made_by(ops.select, arg)
        if inner and not any(isinstance(part, Varying) for part in (*inner[1:], args[1 - position])):
            yes, no = (op(arm, b) if position == 0 else op(a, arm) for arm in inner[1:])
            return ops.select(inner[0], yes, no)
    return None
