"""How each operation is computed on vectors. The common functions are written out; rare ones call a library."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from types import MappingProxyType

from ppc.compiler.native.builder import REAL, WORD, Builder, Register
from ppc.compiler.tracing.carrying import Unsupported
from ppc.runtime import ops
from ppc.runtime.ops import Num, Op, Special, where

Routine = Callable[..., Num]

ONE_BITS = 0x3FF << 52
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = 1.9082149292705877e-10
_PURE = "memory(none) nounwind willreturn"


def polynomial(code: Builder, x: Register, coefficients: Sequence[float]) -> Register:
    """Lowest power first. The odd and even halves run side by side, which halves the latency."""
    square = x * x
    halves = []
    for half in (coefficients[::2], coefficients[1::2]):
        total: Num = half[-1]
        for coefficient in half[-2::-1]:
            total = code.intrinsic("fmuladd", square, total, coefficient)
        halves.append(total)
    return code.intrinsic("fmuladd", x, halves[1], halves[0])


def bits(code: Builder, x: Register) -> Register:
    return code.convert("bitcast", x, WORD)


def from_bits(code: Builder, word: Register) -> Register:
    return code.convert("bitcast", word, REAL)


def _reduced_exp(code: Builder, x: Register, degree: int) -> tuple[Register, Register]:
    """A number near 1, and one whose low bits hold the power of two to scale it by."""
    shifted = code.intrinsic("fmuladd", x, 1 / math.log(2), _ROUNDER)
    power = shifted - _ROUNDER
    rest = code.intrinsic("fmuladd", power, -_LN2_LOW, code.intrinsic("fmuladd", power, -_LN2_HIGH, x))
    return polynomial(code, rest, [1 / math.factorial(n) for n in range(degree + 1)]), shifted


def moderate_exp(code: Builder, x: Register, degree: int = 12) -> Register:
    """exp for arguments between -700 and 700."""
    near_one, shifted = _reduced_exp(code, x, degree)
    return from_bits(code, bits(code, near_one) + code.binary("shl", bits(code, shifted), 52))


def _any_exp(code: Builder, x: Register) -> Num:
    half = moderate_exp(code, where(x < -1400, -700.0, where(x > 1400, 700.0, 0.5 * x)))
    return where(ops.eq(x, x), where(abs(x) < 700, moderate_exp(code, x), half * half), x)


def normal_log(code: Builder, x: Register) -> Register:
    """log for positive, finite arguments that are not subnormal."""
    exponent = _nearest_exponent(code, x)
    near_one = from_bits(code, bits(code, x) - code.binary("shl", exponent, 52) + ONE_BITS)
    return _scaled_log(code, exponent, (near_one - 1) / (near_one + 1))


def _moderate_log1p(code: Builder, x: Register) -> Num:
    """The sum is scaled term by term, so its rounding error is never made."""
    exponent = _nearest_exponent(code, 1 + x)
    scale = from_bits(code, 2 * ONE_BITS - code.binary("shl", exponent, 52))
    excess = code.intrinsic("fmuladd", x, scale, scale - 1)
    return where(abs(x) < 1e-17, x, _scaled_log(code, exponent, excess / (excess + 2)))


def _nearest_exponent(code: Builder, x: Register) -> Register:
    """That of the nearest power of two, with its bias."""
    return code.binary("lshr", bits(code, x) + (ONE_BITS - 0x3FE6A09E667F3BCD), 52)


def _scaled_log(code: Builder, exponent: Register, ratio: Register) -> Register:
    """The log of (1 + `ratio`) / (1 - `ratio`) times a power of two."""
    series = polynomial(code, ratio * ratio, [2 / n for n in range(1, 21, 2)])
    power = from_bits(code, code.binary("or", exponent, 0x433 << 52)) - (2.0**52 + 1023)
    return code.intrinsic("fmuladd", power, math.log(2), ratio * series)


def _any_log(code: Builder, x: Register) -> Num:
    is_tiny = x < 1e-300
    usual = normal_log(code, where(is_tiny, x * 2.0**100, x)) - where(is_tiny, 100 * math.log(2), 0.0)
    return where(x > 0, where(x < math.inf, usual, x), where(ops.eq(x, 0), -math.inf, math.nan))


def _positive_lgamma(code: Builder, x: Register) -> Num:
    """Stirling's series, after stepping small arguments up by eight."""
    is_small, steps = x < 8, x
    for step in range(1, 8):
        steps = steps * (x + step)
    z = where(is_small, x + 8, x)
    inverse = 1 / z
    terms = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
    series = inverse * polynomial(code, inverse * inverse, terms) + (0.5 * math.log(math.tau) - 0.5)
    return (z - 0.5) * (normal_log(code, z) - 1) + series - normal_log(code, where(is_small, steps, 1.0))


def _function(code: Builder, name: str, body: Routine, args: Sequence[Num], notes: str) -> Register:
    registers = code.alike(*args)
    code.define(f".{name}", [(REAL, True)] * len(args), partial(body, code), notes)
    return code.call(f".{name}", registers, REAL, True)


def _library(name: str, code: Builder, *args: Num, extra: Sequence[Register] = ()) -> Register:
    def scalar(*entries: Register) -> Register:
        return code.call(name, [*entries, *extra], REAL, notes=_PURE)

    if not code.alike(*args)[0].is_vector:
        return code.each_lane(scalar, *args)
    return _function(code, name, lambda code, *vectors: code.each_lane(scalar, *vectors), args, "noinline")


def _with_fast_path(name: str, usual: Routine, low: float, high: float, general: Routine) -> Routine:
    """`usual` serves between the bounds. A vector with any other lane is done again by `general`, out of line."""

    def body(code: Builder, x: Register) -> Register:
        result = code.variable(usual(code, x), REAL, True)
        is_usual = abs(x) < high if low == -high else (x > low) & (x < high)
        with code.when(code.any(ops.invert(is_usual)), rarely=True):
            result.set(where(is_usual, result.get(), _function(code, f"any_{name}", general, [x], "noinline")))
        return result.get()

    return lambda code, x: (
        _function(code, f"fast_{name}", body, [x], "inlinehint") if x.is_vector else _library(name, code, x)
    )


def _scipy(function: str, code: Builder, *args: Num) -> Register:
    """Call SciPy's C version of a special function."""
    from scipy.special import cython_special

    signature = f"double ({'double, ' * len(args)}int __pyx_skip_dispatch)".encode()
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", ctypes.pythonapi)
    )
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for name, capsule in vars(cython_special)["__pyx_capi__"].items():
        if name.removeprefix("__pyx_fuse_").lstrip("0123456789_") == function and is_valid(capsule, signature):
            code.symbols[f"scipy_{function}"] = address(capsule, signature)
            return _library(f"scipy_{function}", code, *args, extra=[Register(code, "0", "i32", False)])
    raise Unsupported(f"this version of SciPy has no C function {function}")


def _power(code: Builder, x: Num, exponent: Num) -> Num:
    if not isinstance(exponent, Register) and exponent in (1, 2, 3, 4):
        return math.prod([x] * (int(exponent) - 1), start=x)
    return _library("pow", code, x, exponent)


def _extreme(is_max: bool, code: Builder, a: Num, b: Num) -> Num:
    chosen = where(a > b if is_max else a < b, a, b)
    return where(ops.eq(a, a), chosen, a) if isinstance(a, Register) and a.type == REAL else chosen


def _intrinsic(name: str) -> Routine:
    return lambda code, x: code.intrinsic(name, x)


_ROUTINES: MappingProxyType[Op, Routine] = MappingProxyType({
    ops.neg: lambda code, x: code.emit(REAL, x.is_vector, f"fneg {x}"),
    ops.invert: lambda code, x: code.binary("xor", x, True),
    ops.to_float: lambda code, x: x + 0.0,
    ops.to_int: _intrinsic("trunc"),
    ops.absolute: _intrinsic("fabs"),
    ops.floor: _intrinsic("floor"),
    ops.ceil: _intrinsic("ceil"),
    ops.rint: _intrinsic("rint"),
    ops.sqrt: _intrinsic("sqrt"),
    ops.minimum: partial(_extreme, False),
    ops.maximum: partial(_extreme, True),
    ops.power: _power,
    ops.exp: _with_fast_path("exp", moderate_exp, -700, 700, _any_exp),
    ops.log: _with_fast_path("log", normal_log, 1e-300, math.inf, _any_log),
    ops.log1p: _with_fast_path("log1p", _moderate_log1p, -1, 1e300, partial(_library, "log1p")),
    ops.lgamma: _with_fast_path("lgamma", _positive_lgamma, 1e-300, 1e300, partial(_library, "lgamma")),
    **{op: partial(_library, op.name) for op in (ops.erf, *ops.C_FUNCTIONS)},
})  # fmt: skip


def routine(op: Op) -> Routine:
    return partial(_scipy, op.function) if isinstance(op, Special) and op not in _ROUTINES else _ROUTINES[op]


def outlined_log(code: Builder, x: Register) -> Register:
    """log as a call, for code that rarely runs."""
    return _function(code, "any_log", _any_log, [x], "noinline")
