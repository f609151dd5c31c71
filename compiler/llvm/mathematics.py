"""How each operation is computed on vectors. The common functions are written out; rare ones call a library."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

from ppc.compiler.llvm.builder import REAL, WORD, Builder, Register
from ppc.compiler.tracing.bounds import Bounds
from ppc.runtime import ops
from ppc.runtime.distributions.special import normal_below, normal_quantile
from ppc.runtime.ops import Num, Op, Special, where
from ppc.runtime.rare import Rare, Search
from ppc.runtime.stages import Unsupported

Routine = Callable[..., Num]

ONE_BITS = 0x3FF << 52
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = 1.9082149292705877e-10
# All but the last are short, so that their multiples are exact.
_PI_PARTS = (
    3.141592651605606, 1.9841871583270443e-09, 1.03403659577805e-18, 5.807711947958721e-28,
)  # fmt: skip
# Chebyshev fits, lowest power first, to the functions that use them.
_MILLS_SERIES = (
    0.769193049750063, -0.6653825028900567, 0.49530561596997386, -0.31353315667129955, 0.16502036617051113,
    -0.06911863870640436, 0.020795066797416595, -0.0029933767701593532, -0.0007978693739469138, 0.0005448990707733159,
    -5.937586780212169e-05, -4.976288868029808e-05, 1.6681694446690882e-05, 3.981274923141603e-06,
    -2.770264894685992e-06, -3.376318795644607e-07, 4.343124300104718e-07, 4.385236079192329e-08,
    -6.65400740125251e-08, -1.0623937439932971e-08, 7.573702456952603e-09, 2.2061860857956886e-09,
)  # fmt: skip
_QUANTILE_SERIES = (
    -0.005382180601, 0.2255276624, 4.650480458, -9.880473296, 14.88156594, -16.89686358, 12.98902522, -5.843513684,
    1.150001534,
)  # fmt: skip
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


def small_exp(code: Builder, x: Register, degree: int = 12) -> Num:
    """exp of a number that is not positive. It is 0 for NaN, which is what -inf less -inf gives."""
    return where(x > -700, moderate_exp(code, x, degree), 0.0)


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
    is_small, ends = x < 8, x * (x + 7)
    steps = (ends * (ends + 6)) * ((ends + 10) * (ends + 12))  # x (x + 1) ... (x + 7), in pairs from the outside in
    z = where(is_small, x + 8, x)
    inverse = 1 / z
    terms = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
    series = inverse * polynomial(code, inverse * inverse, terms) + (0.5 * math.log(math.tau) - 0.5)
    return (z - 0.5) * (normal_log(code, z) - 1) + series - normal_log(code, where(is_small, steps, 1.0))


def _mills_ratio(code: Builder, size: Num) -> Num:
    """The normal tail beyond `size`, from 0 to 40, over exp(-size^2 / 2)."""
    inverse = 1 / (size + 5)
    return inverse * polynomial(code, (size - 5) * inverse, _MILLS_SERIES)


def _normal_below(code: Builder, z: Register) -> Num:
    size = where(abs(z) > 40, 40.0, abs(z))
    root = moderate_exp(code, -0.25 * size * size)  # its square may underflow
    smaller = _mills_ratio(code, size) * root * root
    return where(z < 0, smaller, 1 - smaller)


def _normal_quantile(code: Builder, chance: Register) -> Num:
    """A first guess, good to six digits, and one step of Halley's method on the log of the tail."""
    level = ops.log(where(chance < 0.5, chance, 1 - chance))
    radius = ops.sqrt(-2 * level)
    size = radius - polynomial(code, 1 / ops.sqrt(radius), _QUANTILE_SERIES)
    ratio = _mills_ratio(code, size)
    excess, reach = normal_log(code, ratio) - 0.5 * size * size - level, ratio * math.sqrt(math.tau)
    size = where(ops.eq(level, -math.inf), math.inf, size + excess * reach / (1 + 0.5 * excess * (1 - size * reach)))
    return where(chance < 0.5, -size, where(ops.eq(chance, 0.5), 0.0, size))


def _erf(code: Builder, x: Register) -> Num:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]
    far = code.intrinsic("copysign", 1 - 2 * _normal_below(code, -math.sqrt(2) * abs(x)), x)
    return where(abs(x) < 0.5, x * polynomial(code, x * x, series), far)


def _wave(is_cosine: bool, code: Builder, x: Register) -> Num:
    """Takes off the nearest multiple of pi, or for a cosine the nearest odd multiple of half of it."""
    shifted = (x * (1 / math.pi) + 0.5 if is_cosine else x * (1 / math.pi)) + _ROUNDER
    turns, rest = shifted - _ROUNDER - 0.5 * is_cosine, x
    for part in _PI_PARTS:
        rest = code.intrinsic("fmuladd", turns, -part, rest)
    sine = rest * polynomial(code, rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])
    sine = where((abs(sine) > 1) | (abs(rest) > math.pi / 2 - 1e-8), code.intrinsic("copysign", 1.0, sine), sine)
    signed = from_bits(code, code.binary("xor", bits(code, sine), code.binary("shl", bits(code, shifted), 63)))
    return signed if is_cosine else where(ops.eq(x, 0), x, signed)


def _atan(code: Builder, x: Register) -> Num:
    """As the nearest multiple of a quarter of pi, and the angle that is left."""
    size = abs(x)
    is_steep, is_flat = size > math.sqrt(2) + 1, size < math.sqrt(2) - 1
    rest = where(is_steep, -1.0, where(is_flat, size, size - 1)) / where(is_steep, size, where(is_flat, 1.0, size + 1))
    angle = rest * polynomial(code, rest * rest, [(-1) ** n / (2 * n + 1) for n in range(20)])
    return code.intrinsic("copysign", angle + where(is_steep, math.pi / 2, where(is_flat, 0.0, math.pi / 4)), x)


def _moderate_expm1(code: Builder, x: Register) -> Num:
    series = x * polynomial(code, x, [1 / math.factorial(n + 1) for n in range(13)])
    return where(abs(x) < 0.35, series, moderate_exp(code, x) - 1)


def _tanh(code: Builder, x: Register) -> Num:
    less_one = _moderate_expm1(code, where(abs(x) > 20, -40.0, -2 * abs(x)))
    return code.intrinsic("copysign", less_one / (2 + less_one), x)


def _function(code: Builder, name: str, body: Routine, args: Sequence[Num], notes: str) -> Register:
    registers = code.alike(*args)
    is_vector = registers[0].is_vector
    code.define(f".{name}", [(REAL, is_vector)] * len(args), partial(body, code), notes)
    return code.call(f".{name}", registers, REAL, is_vector)


def _inlining(code: Builder) -> str:
    return "inlinehint" if code.inlines else "noinline"


def _library(name: str, code: Builder, *args: Num, extra: Sequence[Register] = ()) -> Register:
    def scalar(*entries: Register) -> Register:
        return code.call(name, [*entries, *extra], REAL, notes=_PURE)

    if not code.alike(*args)[0].is_vector:
        return code.each_lane(scalar, *args)
    return _function(code, name, lambda code, *vectors: code.each_lane(scalar, *vectors), args, "noinline")


@dataclass(frozen=True)
class _FastPath:
    """`usual` serves between the bounds. A vector with any other lane is done again by `general`, out of line."""

    name: str
    usual: Routine
    low: float
    high: float
    general: Routine | None = None  # if not the library's

    def __call__(self, code: Builder, x: Register) -> Register:
        if not x.is_vector:
            return _library(self.name, code, x)
        return _function(code, f"fast_{self.name}", self._checked, [x], _inlining(code))

    def unchecked(self, code: Builder, x: Register) -> Register:
        return _function(code, f"usual_{self.name}", self.usual, [x], _inlining(code))

    def _checked(self, code: Builder, x: Register) -> Register:
        result = code.variable(self.usual(code, x), REAL, True)
        is_usual = abs(x) < self.high if self.low == -self.high else (x > self.low) & (x < self.high)
        with code.when(code.any(ops.invert(is_usual)), rarely=True):
            general = self.general or partial(_library, self.name)
            result.set(where(is_usual, result.get(), _function(code, f"any_{self.name}", general, [x], "noinline")))
        return result.get()


def _written_out(name: str, body: Routine) -> Routine:
    """For a body that serves all arguments."""
    return lambda code, x: _function(code, f"own_{name}", body, [x], _inlining(code)) if x.is_vector else body(code, x)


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


def _rare(op: Rare, code: Builder, usual: Num, *args: Num) -> Register:
    usual, *operands = code.alike(usual, *args)
    is_rare, result = op.applies(*operands), code.variable(usual, REAL, usual.is_vector)
    body = partial(_search, op) if isinstance(op, Search) else partial(_formula, op)
    name = f"{op.name}_{code.suffix(usual)}"
    with code.when(code.any(is_rare), rarely=True):
        result.set(where(is_rare, _function(code, name, body, operands, "noinline"), usual))
    return result.get()


def _formula(op: Rare, code: Builder, *args: Register) -> Register:
    return code.register(op.formula(*args), REAL, args[0].is_vector)


def _search(op: Search, code: Builder, *args: Register) -> Register:
    low, high = (code.variable(end, REAL, args[0].is_vector) for end in (op.low, op.high))
    start = code.label()
    new_low, new_high, is_open = op.step(low.get(), high.get(), args)
    low.set(new_low)
    high.set(new_high)
    code.repeat_while(code.any(is_open & op.applies(*args)), start)
    return high.get()


def _power(code: Builder, x: Num, exponent: Num) -> Num:
    if not isinstance(exponent, Register) and exponent in (1, 2, 3, 4):
        return math.prod([x] * (int(exponent) - 1), start=x)
    if not code.alike(x, exponent)[0].is_vector:
        return _library("pow", code, x, exponent)
    return _function(code, "fast_pow", _checked_power, [x, exponent], "noinline")


def _checked_power(code: Builder, x: Register, exponent: Register) -> Register:
    """The log's rounding error grows with the result's exponent. A result such as 0.001 or 0.25 must be exact."""
    scaled = exponent * normal_log(code, x)
    result = code.variable(value := moderate_exp(code, scaled), REAL, True)
    is_ragged = code.binary("and", bits(code, value) + 64, 2**16 - 1) >= 128
    is_usual = (x > 1e-300) & (x < math.inf) & (abs(scaled) < 12) & is_ragged
    is_usual &= (ops.floor(x) < x) | (ops.floor(exponent) < exponent)
    with code.when(code.any(ops.invert(is_usual)), rarely=True):
        result.set(where(is_usual, value, _library("pow", code, x, exponent)))
    return result.get()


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
    **{op: partial(_library, op.name) for op in ops.C_FUNCTIONS},
    ops.exp: _FastPath("exp", moderate_exp, -700, 700, _any_exp),
    ops.log: _FastPath("log", normal_log, 1e-300, math.inf, _any_log),
    ops.log1p: _FastPath("log1p", _moderate_log1p, -1, 1e300),
    ops.lgamma: _FastPath("lgamma", _positive_lgamma, 1e-300, 1e300),
    ops.expm1: _FastPath("expm1", _moderate_expm1, -700, 700),
    ops.sin: _FastPath("sin", partial(_wave, False), -1e6, 1e6),
    ops.cos: _FastPath("cos", partial(_wave, True), -1e6, 1e6),
    ops.tanh: _FastPath("tanh", _tanh, -math.inf, math.inf),
    ops.atan: _FastPath("atan", _atan, -math.inf, math.inf),
    ops.erf: _FastPath("erf", _erf, -math.inf, math.inf),
    normal_below: _written_out("ndtr", _normal_below),
    normal_quantile: _written_out("ndtri", _normal_quantile),
})  # fmt: skip


def routine(op: Op) -> Routine:
    if isinstance(op, Rare):
        return partial(_rare, op)
    return partial(_scipy, op.function) if isinstance(op, Special) and op not in _ROUTINES else _ROUTINES[op]


def within(op: Op, bounds: Bounds) -> Routine | None:
    """Code for vectors with no checks, if there is any for an argument between these bounds."""
    path = _ROUTINES.get(op)
    if isinstance(path, _FastPath) and bounds and path.low < bounds[0] and bounds[1] < path.high:
        return path.unchecked
    return None


def outlined_log(code: Builder, x: Register) -> Register:
    """log as a call, for code that rarely runs."""
    return _function(code, "any_log", _any_log, [x], "noinline")
