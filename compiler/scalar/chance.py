"""Draws and weights in a scalar kernel. A family of numbers emits its own code, and takes NumPy's standard draws."""

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import or_
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ppc.compiler.llvm.builder import POINTER, REAL, WORD, Register
from ppc.compiler.scalar.collections import equal, find, hashed, helper, mixed, stretch, tabulated
from ppc.compiler.scalar.emitter import Body, Emitter, Word
from ppc.compiler.scalar.numbers import Scalar, array, boxed, by_type, computed, real, register_of
from ppc.compiler.scalar.words import ENTRY, FAILURE, NIL, SEQUENCES, Slot, Tag
from ppc.grammar.values import Value
from ppc.runtime import ops
from ppc.runtime.batch import NUMPY_POISSON_LIMIT
from ppc.runtime.distributions import FAMILIES, Dist, Family
from ppc.runtime.distributions.continuous import log_gamma_draw
from ppc.runtime.distributions.discrete import categorical, dirac, discrete
from ppc.runtime.distributions.multivariate import dirichlet, share_of, wishart
from ppc.runtime.distributions.ordinal import CUTPOINTS, ordered_logistic
from ppc.runtime.distributions.processes import categorical_crp, categorical_dp, seat_log_density, urn_log_density
from ppc.runtime.distributions.special import greatest_log
from ppc.runtime.distributions.truncation import truncated
from ppc.runtime.domains import COVARIANCE, DEFINITE_COVARIANCE, REALS, SHAPE, Domain, Interval
from ppc.runtime.ops import Kind, Num

_BINOMIAL_WORDS = 32  # more than NumPy's sampler keeps between calls
_WRITTEN_SIZES = (2, 3)
_RANKS: MappingProxyType[Domain, int] = MappingProxyType(
    {REALS: 1, CUTPOINTS: 1, COVARIANCE: 2, DEFINITE_COVARIANCE: 2}
)


class _Noise:
    def __init__(self, out: Emitter) -> None:
        self.out = out

    def uniform(self) -> Num:
        return self._numpy("standard_uniform", REAL)

    def normal(self) -> Num:
        return self._numpy("standard_normal", REAL)

    def log_gamma(self, shape: Num) -> Num:
        larger = self._numpy("standard_gamma", REAL, self._real(shape + 1))
        return ops.log(larger) + ops.log(1 - self.uniform()) / shape

    def poisson(self, rate: Num) -> Num:
        self.out.need(self._real(rate) < NUMPY_POISSON_LIMIT)
        return self._numpy("poisson", WORD, self._real(rate))

    def binomial(self, trials: Num, chance: Num) -> Num:
        code = self.out.code
        code.store(memory := code.allocate(f"[{_BINOMIAL_WORDS} x i64]"), self.out.word(0))
        return self._numpy(
            "binomial", WORD, self._real(chance), code.convert("fptosi", self._real(trials), WORD), memory
        )

    def _real(self, number: Num) -> Register:
        return self.out.code.real(register_of(number))

    def _numpy(self, name: str, element: str, *args: Register) -> Scalar:
        code, symbol = self.out.code, f"random_{name}"
        function = getattr(ctypes.CDLL(np.random._generator.__file__), symbol)  # NumPy documents these for such use
        code.symbols[symbol] = ctypes.cast(function, ctypes.c_void_p).value or 0
        self.out.charge(len(args))  # only a draw with parameters is expensive
        drawn = code.call(symbol, [self.out.load(Slot.GENERATOR, POINTER), *args], element)
        is_real = element == REAL
        return Scalar(
            self.out, drawn if is_real else code.convert("sitofp", drawn, REAL), Kind.FLOAT if is_real else Kind.INT
        )


class _Native(NamedTuple):
    """Each takes an emitter and the arguments; `density` a value first. `check` gives up unless they are usual."""

    check: Callable[..., object]
    draw: Body
    density: Body


def _of_numbers(family: Family) -> _Native:
    def check(out: Emitter, *args: Word) -> None:
        dist = family(*[real(out, arg) for arg in args])
        if family.point:
            out.need(ops.invert(register_of(dist.point[0])))

    def member(out: Emitter, args: Iterable[Word]) -> Dist:
        return Dist(family, [real(out, arg) for arg in args])

    def density(out: Emitter, value: Word, *args: Word) -> Word:
        dist = member(out, args)
        if family.support:
            return computed(out, dist.log_density, real(out, value))
        return by_type(out, dist.log_density, value, takes_booleans=True)

    def of_items(out: Emitter, values: Word, *args: Word) -> Word:
        (first, size), total = stretch(out, values), out.code.variable(0.0, REAL, False)
        with out.each(size) as at:
            item = out.load(first + at)
            out.need(ops.invert(out.has(item, Tag.NIL, *SEQUENCES)))
            each = out.attempt(f"density of {family.name}", partial(density, out), item, *args)
            total.set(total.get() + real(out, out.checked(each)).register)
        return _as_word(out, total.get())

    def of_any(out: Emitter, value: Word, *args: Word) -> Word:
        out.give_if(out.has(value, *SEQUENCES), lambda: of_items(out, value, *args))
        return density(out, value, *args)

    return _Native(check, lambda out, *args: computed(out, member(out, args).draw, _Noise(out)), of_any)


def _of_arrays(family: Family, sizes: Iterable[int] = _WRITTEN_SIZES) -> _Native:
    """Its formulas are written out for each of a few sizes."""
    ranks = [_RANKS.get(each.domain, 0) for each in family.parameters]

    def by_size(use: Callable[[list[Value], int], Value], out: Emitter, *args: Word) -> Word:
        out.need(out.has(args[-1], *SEQUENCES))
        for size in sizes:
            with out.code.when(ops.eq(out.field(args[-1], 2), size)):
                out.give(computed(out, use, [array(out, *each, size) for each in zip(args, ranks, strict=True)], size))
        return FAILURE

    def check(out: Emitter, *args: Word) -> None:
        out.call(f"check {family.name}", partial(by_size, lambda params, _: family(*params) and None, out), *args)

    def density(out: Emitter, x: Word, *args: Word) -> Word:
        rank = 2 if family is wishart else 0 if family.support else 1
        return by_size(lambda params, size: Dist(family, params).log_density(array(out, x, rank, size)), out, *args)

    return _Native(
        check, lambda out, *args: by_size(lambda params, _: Dist(family, params).draw(_Noise(out)), out, *args), density
    )


# Families of any number of options.


@contextmanager
def _options(out: Emitter, table: Word, are_pairs: bool) -> Iterator[tuple[Word, Register]]:
    """A loop over each value and its weight: those of a map or of pairs, or else each position and its item."""
    is_map = are_pairs and out.has(table, Tag.MAP)
    out.need(is_map | out.has(table, *SEQUENCES))
    first, size = stretch(out, table)
    with out.each(size, out.choose(is_map, ENTRY, 1)) as at:
        if not are_pairs:
            yield out.from_integer(at), real(out, out.load(first + at)).register
            return
        place = out.code.variable(first + at + 1, WORD, False)
        with out.code.when(ops.invert(is_map)):
            out.need(out.has(pair := out.load(first + at), *SEQUENCES))
            out.need(ops.eq(out.field(pair, 2), 2))
            place.set(stretch(out, pair).first)
        yield out.load(place.get()), real(out, out.load(place.get() + 1)).register


def _total(out: Emitter, table: Word, are_pairs: bool) -> Register:
    def body(given: Register) -> Word:
        total = out.code.variable(0.0, REAL, False)
        with _options(out, given, are_pairs) as (_, weight):
            out.need(weight >= 0)
            total.set(total.get() + weight)
        return _as_word(out, total.get())

    return out.code.convert("bitcast", out.call(f"total{are_pairs}", body, table), REAL)


def _give_option(out: Emitter, table: Word, are_pairs: bool, more: Num = 0.0) -> None:
    """Unless the draw falls on the weight that is `more` than theirs."""
    left = out.code.variable(_Noise(out).uniform().register * (_total(out, table, are_pairs) + more), REAL, False)
    with _options(out, table, are_pairs) as (value, weight):
        left.set(left.get() - weight)
        out.give_if(left.get() < 0, lambda: value)


def _weight_of(out: Emitter, wanted: Word, table: Word, are_pairs: bool) -> Register:
    out.need(are_pairs or out.has(wanted, Tag.INTEGER))
    total = out.code.variable(0.0, REAL, False)
    with _options(out, table, are_pairs) as (value, weight):
        total.set(total.get() + ops.where(equal(out, value, wanted), weight, 0.0))
    return total.get()


def _as_word(out: Emitter, number: Register) -> Word:
    return out.code.convert("bitcast", number, WORD)


def _of_options(are_pairs: bool) -> _Native:
    def draw(out: Emitter, table: Word) -> Word:
        _give_option(out, table, are_pairs)
        return FAILURE

    def density(out: Emitter, value: Word, table: Word) -> Word:
        return _as_word(out, ops.log(_weight_of(out, value, table, are_pairs) / _total(out, table, are_pairs)))

    return _Native(lambda out, table: out.need(SHAPE.contains(_total(out, table, are_pairs))), draw, density)


def _check_restaurant(out: Emitter, counts: Word, alpha: Word) -> None:
    out.need(out.has(counts, Tag.MAP))
    out.need(SHAPE.contains(_total(out, counts, True) + (concentration := real(out, alpha).register)))
    out.need(concentration > 0)


def _seat(out: Emitter, counts: Word, alpha: Word) -> Word:
    _give_option(out, counts, True, real(out, alpha).register)
    with out.each(out.field(counts, 2) + 1) as label:
        out.give_if(ops.eq(find(out, counts, out.from_integer(label)), 0), lambda: out.from_integer(label))
    return FAILURE


def _seat_density(out: Emitter, value: Word, counts: Word, alpha: Word) -> Word:
    seen, total = _weight_of(out, value, counts, True), _total(out, counts, True)
    return _as_word(out, seat_log_density(seen, total, real(out, alpha).register))


def _check_urn(out: Emitter, counts: Word, base: Word, alpha: Word) -> None:
    out.need(out.has(base, Tag.DIST))
    _check_restaurant(out, counts, alpha)


def _from_urn(out: Emitter, counts: Word, base: Word, alpha: Word) -> Word:
    _give_option(out, counts, True, real(out, alpha).register)
    return _drawn(out, base)


def _urn_density(out: Emitter, value: Word, counts: Word, base: Word, alpha: Word) -> Word:
    numbers = _weight_of(out, value, counts, True), _total(out, counts, True), real(out, alpha).register
    fresh = real(out, out.checked(log_density(out, base, value))).register
    return _as_word(out, urn_log_density(fresh, *numbers))


def _shares(out: Emitter, shapes: Word) -> Word:
    code, (first, size) = out.code, stretch(out, shapes)
    top, total = code.variable(-math.inf, REAL, False), code.variable(0.0, REAL, False)

    def drawn(at: Register) -> Word:
        each = log_gamma_draw(_Noise(out), real(out, out.load(first + at)))
        top.set(ops.maximum(top.get(), each.register))
        return boxed(out, each)

    made = tabulated(out, size, drawn)
    start = stretch(out, made).first
    with out.each(size) as at:
        out.store(start + at, share := ops.exp(out.load(start + at, REAL) - top.get()))
        total.set(total.get() + share)
    with out.each(size) as at:
        shape = real(out, out.load(first + at)).register
        out.store(start + at, share_of(shape, out.load(start + at, REAL), total.get()))
    return out.tagged(Tag.VECTOR, out.payload(made))


_STRUCTURED = MappingProxyType({
    discrete: _of_options(False),
    categorical: _of_options(True),
    categorical_crp: _Native(_check_restaurant, _seat, _seat_density),
    categorical_dp: _Native(_check_urn, _from_urn, _urn_density),
    **{family: _of_arrays(family) for family in FAMILIES if _RANKS.get(family.parameters[-1].domain) == 2},
    ordered_logistic: _of_arrays(ordered_logistic, range(1, 7)),
    dirac: _Native(lambda *_: None, lambda out, at: at, lambda out, x, at: by_type(out, dirac.log_density, x, at)),
    dirichlet: _Native(_of_options(False).check, _shares, lambda *_: FAILURE),
})  # fmt: skip


def _native(family: Family) -> _Native | None:
    is_numeric = family.kind is not Kind.ANY and all(isinstance(each.domain, Interval) for each in family.parameters)
    return _of_numbers(family) if is_numeric else _STRUCTURED.get(family)


def constructor(family: Family, count: int) -> Body | None:
    native = _native(family)
    if not native or count != len(family.parameters):
        return None

    def construct(out: Emitter, *args: Word) -> Word:
        native.check(out, *args)
        return out.new(Tag.DIST, [FAMILIES.index(family), *args])

    return construct


def define_families(out: Emitter, drawn: Iterable[Family], weighed: Iterable[Family]) -> None:
    """What `sample` and `log_density` call, once it is known which families they can meet."""

    def dispatch(families: Iterable[Family], part: str, dist: Register, *value: Register) -> Word:
        out.need(out.has(dist, Tag.DIST))
        for family in families:
            if native := _native(family):
                with out.code.when(ops.eq(out.field(dist, 0), FAMILIES.index(family))):
                    args = [out.field(dist, 1 + at) for at in range(len(family.parameters))]
                    out.give(getattr(native, part)(out, *value, *args))
        return FAILURE

    out.define(".draw", 1, partial(dispatch, drawn, "draw"))
    out.define(".density", 2, partial(dispatch, weighed, "density"))


def is_continuous(out: Emitter, dist: Word) -> Word:
    """A truncated distribution is left to the primitive, as its kind is that of the one inside."""
    out.need(out.has(dist, Tag.DIST))
    number = out.field(dist, 0)
    out.need(ops.invert(ops.eq(number, FAMILIES.index(truncated))))
    matches = [ops.eq(number, at) for at, family in enumerate(FAMILIES) if family.kind is Kind.FLOAT]
    return out.boolean(reduce(or_, matches))


def log_total(out: Emitter, logs: Word) -> Word:
    top, total = out.code.variable(-math.inf, REAL, False), out.code.variable(0.0, REAL, False)
    with _options(out, logs, are_pairs=False) as (_, each):
        top.set(ops.maximum(top.get(), each))
    shift = greatest_log([top.get()])
    with _options(out, logs, are_pairs=False) as (_, each):
        total.set(total.get() + ops.exp(each - shift))
    return _as_word(out, shift + ops.log(total.get()))


def sample(out: Emitter, dist: Word) -> Word:
    out.store(Slot.HAS_DRAWN, 1)
    return _drawn(out, dist)


def _drawn(out: Emitter, dist: Word) -> Word:
    return out.code.invoke('@".draw"', [out.heap, dist])


def log_density(out: Emitter, dist: Word, value: Word) -> Word:
    return out.code.invoke('@".density"', [out.heap, dist, value])


def observe(out: Emitter, dist: Word, value: Word) -> Word:
    out.need(ops.invert(out.has(value, Tag.NIL)))
    return factor(out, out.checked(log_density(out, dist, value)))


def record(out: Emitter, site: Word, then: Word, value: Word) -> None:
    """Note what a run is weighed by. If that is nil or a boolean, which says little, note where instead."""

    def body(site: Register, then: Register, value: Register) -> Word:
        place = mixed(out, site, out.field(then, 0))
        datum = out.choose(out.has(value, Tag.NIL, Tag.BOOLEAN), place + value, hashed(out, value, 0))
        out.store(Slot.HISTORY, mixed(out, out.load(Slot.HISTORY) + 1, datum))
        return NIL

    out.attempt("record", body, site, then, value)


def factor(out: Emitter, log_weight: Word) -> Word:
    return _weigh(out, log_weight)


@helper
def _weigh(out: Emitter, log_weight: Register) -> Word:
    """A run that has lost all its weight stops, as at a fault."""
    change = real(out, log_weight).register
    out.need(change < math.inf)
    out.store(Slot.LOG_WEIGHT, total := out.load(Slot.LOG_WEIGHT, REAL) + change)
    out.store(Slot.LIMIT, out.load(Slot.LIMIT_ONCE_WEIGHED))
    return out.choose(total > -math.inf, NIL, FAILURE)
