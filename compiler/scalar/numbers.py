"""Numbers in a scalar kernel. The library's arithmetic runs on them, once for each mix of types, and emits code."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from ppc.compiler.llvm.builder import BIT, REAL, WORD, Register
from ppc.compiler.scalar.collections import literal, stretch
from ppc.compiler.scalar.emitter import Emitter, Word
from ppc.compiler.scalar.words import FAILURE, INTEGER_LIMIT, SEQUENCES, TRUE, Tag
from ppc.grammar.errors import Error
from ppc.grammar.values import Seq, Value, vector
from ppc.runtime import ops
from ppc.runtime.ops import Complaint, Kind, Num, Op, Unknown, Varying, kind_of
from ppc.runtime.values import Quotient

_EXACT = (Tag.INTEGER, Tag.RATIO)


class Scalar(Varying):
    """An integer is held as a float. If its kind is `ANY`, the register is a word."""

    __slots__ = ("emitter", "register")
    rank = 1

    def __init__(self, emitter: Emitter, register: Register, kind: Kind) -> None:
        self.emitter, self.register, self.kind, self.name = emitter, register, kind, None

    def apply(self, op: Op, args: Sequence[Num]) -> Num:
        if Kind.ANY in map(kind_of, args):
            raise Unknown(self)
        result = op(*map(register_of, args))
        return Scalar(self.emitter, result, op.result_kind(args)) if isinstance(result, Register) else result

    def require(self, complaint: Complaint, values: Sequence[Num]) -> None:
        self.emitter.need(self.register)

    def pick(self, items: Seq) -> Value:
        if self.kind is not Kind.BOOL:
            raise Unknown(self)
        otherwise, then = (boxed(self.emitter, item) for item in items)
        return Scalar(self.emitter, self.emitter.choose(self.register, then, otherwise), Kind.ANY)


def register_of(number: Num) -> Num:
    return number.register if isinstance(number, Scalar) else number


def boxed(out: Emitter, value: Value) -> Register:
    code = out.code
    if isinstance(value, Quotient):
        top, bottom = (code.convert("fptosi", code.real(register_of(part)), WORD) for part in value.parts())
        return out.call("ratio", partial(_ratio, out), top, bottom)
    if isinstance(value, Seq):
        return literal(out, SEQUENCES[value.is_vector], [boxed(out, item) for item in value])
    if not isinstance(value, Scalar):
        return out.constant(value)
    if value.kind is Kind.INT:
        out.need(abs(value.register) < INTEGER_LIMIT)
        return out.from_integer(code.convert("fptosi", value.register, WORD))
    if value.kind is Kind.FLOAT:
        return code.convert("bitcast", value.register, WORD)
    return out.boolean(value.register) if value.register.type == BIT else value.register


def _ratio(out: Emitter, top: Register, bottom: Register) -> Word:
    """In lowest terms."""
    code = out.code
    larger, smaller = code.variable(top, WORD, False), code.variable(bottom, WORD, False)
    again, rest = code.label(), out.bits("srem", larger.get(), smaller.get())
    larger.set(smaller.get())
    smaller.set(rest)
    code.repeat_while(out.bits("icmp ne", rest, 0), again)
    common = out.choose(out.bits("xor", larger.get(), bottom) < 0, 0 - larger.get(), larger.get())
    top, bottom = top / common, bottom / common
    out.need((top < INTEGER_LIMIT) & (top > -INTEGER_LIMIT) & (bottom < INTEGER_LIMIT))
    out.give_if(ops.eq(bottom, 1), lambda: out.from_integer(top))
    return out.new(Tag.RATIO, [out.from_integer(top), out.from_integer(bottom)])


def _float(out: Emitter, value: Word) -> Scalar:
    return Scalar(out, out.code.convert("bitcast", out.word(value), REAL), Kind.FLOAT)


def _integer(out: Emitter, value: Word) -> Scalar:
    return Scalar(out, out.code.convert("sitofp", out.integer(value), REAL), Kind.INT)


def _exact(out: Emitter, value: Word) -> Quotient:
    def part(position: int, of_integer: Callable[[Word], Word]) -> Scalar:
        def body(given: Register) -> Word:
            out.give_if(out.has(given, Tag.RATIO), lambda: out.field(given, position))
            return of_integer(given)

        return _integer(out, out.attempt(f"part{position}", body, value))

    return Quotient(part(0, lambda given: given), part(1, lambda _: out.constant(1)))


def _boolean(out: Emitter, value: Word) -> Scalar:
    return Scalar(out, ops.eq(out.word(value), TRUE), Kind.BOOL)


def real(out: Emitter, value: Word) -> Scalar:
    """Any number as a float."""

    def body(given: Register) -> Word:
        out.give_if(out.has(given, Tag.FLOAT), lambda: given)
        out.give_if(out.has(given, Tag.INTEGER), lambda: boxed(out, _integer(out, given) + 0.0))
        out.need(out.has(given, Tag.RATIO))
        return boxed(out, _integer(out, out.field(given, 0)) / _integer(out, out.field(given, 1)))

    return _float(out, out.call("real", body, value))


def array(out: Emitter, value: Word, rank: int, size: int) -> Value:
    """A float, a vector of them, or a square matrix."""
    if not rank:
        return real(out, value)
    out.need(out.has(value, *SEQUENCES))
    first, count = stretch(out, value)
    out.need(ops.eq(count, size))
    return vector(array(out, out.load(first + at), rank - 1, size) for at in range(size))


_Reading = tuple[Sequence[Tag], Callable[[Emitter, Word], Value]]
_FLOAT: _Reading = ((Tag.FLOAT,), _float)
_INTEGER: _Reading = ((Tag.INTEGER,), _integer)


def by_type(out: Emitter, function: Callable[..., Value], *args: Word, takes_booleans: bool = False) -> Word:
    """Give what `function` does for these numbers. Where it would fail, or must know a value, so does this."""
    mixes = [[_INTEGER] * len(args), *product([_FLOAT, (_EXACT, _exact)], repeat=len(args))]
    for mix in [*mixes, *[[((Tag.BOOLEAN,), _boolean)] * len(args)] * takes_booleans]:
        fits: Num = True
        for arg, (tags, _) in zip(args, mix, strict=True):
            fits &= out.has(arg, *tags)
        with out.code.when(fits):
            out.give(computed(out, function, *[read(out, arg) for arg, (_, read) in zip(args, mix, strict=True)]))
    return FAILURE


def computed(out: Emitter, function: Callable[..., Value], *args: Value) -> Word:
    try:
        return boxed(out, function(*args))
    except (Error, Unknown):
        return FAILURE
