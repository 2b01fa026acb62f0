"""OpenCL C's math functions that have an error bound, or no promise of accuracy at all."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import gmpy2
import numpy as np

from conformance.commands.builtins import reals
from conformance.commands.builtins.function import Builtin, Operands, Outputs, Profile, Promise
from conformance.commands.builtins.promises import (
    Real,
    bounded,
    correctly_rounded,
    exactly,
    open_where,
    unpromised,
)
from conformance.commands.builtins.rows.relational import FLOAT_TYPES
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import F16, F32, F64, I32, Array, Type
from conformance.ops.oracles.formats import rounded, widened


class Row(NamedTuple):
    real: Real
    # Bounds in ulp: for f32 and f64, for f32 on the embedded profile, and for f16 on either profile.
    ulps: tuple[float, float, float, float] | tuple[None, None, None, None]
    operands: str = "x"  # n is an int
    unlisted: Callable[..., Array] | None = None  # edge cases whose results the specification does not fix


def _always(x: Array) -> Array:
    return np.ones(len(x), np.bool_)


def _at_zero(x: Array) -> Array:
    found: Array = x == 0
    return found


_TRIGONOMETRIC, _EXPONENTIAL = (4, 4, 2, 2), (3, 4, 2, 3)
_FOUR, _FIVE, _SIX, _POWER = (4, 4, 2, 3), (5, 5, 2, 3), (6, 6, 2, 3), (16, 16, 4, 5)
FUNCTIONS = {
    "acos": Row(gmpy2.acos, _FOUR),
    "acosh": Row(gmpy2.acosh, _FOUR),
    "acospi": Row(reals.acospi, _FIVE, unlisted=_at_zero),
    "asin": Row(gmpy2.asin, _FOUR),
    "asinh": Row(gmpy2.asinh, _FOUR),
    "asinpi": Row(reals.asinpi, _FIVE),
    "atan": Row(gmpy2.atan, _FIVE),
    "atan2": Row(gmpy2.atan2, _SIX, "xx"),
    "atan2pi": Row(reals.atan2pi, _SIX, "xx"),
    "atanh": Row(gmpy2.atanh, _FIVE),
    "atanpi": Row(reals.atanpi, _FIVE),
    "cbrt": Row(gmpy2.cbrt, (2, 4, 2, 2)),
    "cos": Row(gmpy2.cos, _TRIGONOMETRIC),
    "cosh": Row(gmpy2.cosh, _FOUR),
    "cospi": Row(reals.cospi, _TRIGONOMETRIC),
    "degrees": Row(reals.degrees, (2, 2, 2, 2), unlisted=_always),
    "erf": Row(gmpy2.erf, (16, 16, 4, 4)),
    "erfc": Row(gmpy2.erfc, (16, 16, 4, 4), unlisted=_at_zero),
    "exp": Row(gmpy2.exp, _EXPONENTIAL),
    "exp2": Row(gmpy2.exp2, _EXPONENTIAL),
    "exp10": Row(gmpy2.exp10, _EXPONENTIAL, unlisted=_at_zero),
    "expm1": Row(gmpy2.expm1, _EXPONENTIAL),
    "hypot": Row(gmpy2.hypot, _FOUR, "xx"),
    "lgamma": Row(reals.lgamma, (None, None, None, None)),
    "log": Row(gmpy2.log, _EXPONENTIAL),
    "log2": Row(gmpy2.log2, _EXPONENTIAL),
    "log10": Row(gmpy2.log10, _EXPONENTIAL),
    "log1p": Row(gmpy2.log1p, (2, 4, 2, 3)),
    "pow": Row(reals.power, _POWER, "xx"),
    "pown": Row(reals.power, _POWER, "xn", lambda x, n: (x != 0) & (n != 0)),
    "powr": Row(reals.powr, _POWER, "xx", lambda x, y: np.isinf(x) | (np.isinf(y) & (x != 0))),
    "radians": Row(reals.radians, (2, 2, 2, 2), unlisted=_always),
    "rootn": Row(reals.rootn, _POWER, "xn", lambda x, n: x != 0),
    "rsqrt": Row(reals.rsqrt, (2, 4, 1, 1), unlisted=_always),
    "sin": Row(gmpy2.sin, _TRIGONOMETRIC),
    "sinh": Row(gmpy2.sinh, _FOUR),
    "sinpi": Row(reals.sinpi, _TRIGONOMETRIC),
    "sqrt": Row(gmpy2.sqrt, (3, 4, 1.5, 1.5)),
    "tan": Row(gmpy2.tan, (5, 5, 2.5, 3)),
    "tanh": Row(gmpy2.tanh, _FIVE),
    "tanpi": Row(reals.tanpi, _SIX),
    "tgamma": Row(gmpy2.gamma, (16, 16, 4, 4)),
}
_DIVISIONS = {"divide": Row(reals.divide, _FOUR, "xx"), "recip": Row(reals.reciprocal, _FOUR)}
_FAST = "cos divide exp exp2 exp10 log log2 log10 powr recip rsqrt sin sqrt tan"  # half_ and native_
_HALF_ULPS = 8192


def _types(row: Row, t: Type) -> tuple[Type, ...]:
    return tuple(t if letter == "x" else I32 for letter in row.operands)


def _promise(name: str, t: Type, profile: Profile) -> Promise:
    row = FUNCTIONS[name]
    if name == "sqrt" and (t is F64 or (t is F32 and profile.has_exact_sqrt)):
        return correctly_rounded((t,), t, row.real)(profile)
    ulps = row.ulps[2 * (t is F16) + (profile.is_embedded and t is not F64)]
    return bounded(_types(row, t), t, row.real, ulps, row.unlisted)


def in_range_powers(t: Type, exponent: Type, stream: Stream, count: int) -> Operands:
    """Draws bases near 1 and far from it, with exponents that spread the powers over the type's range."""
    steps = np.ldexp(stream.bits(count, 53) + 1.0, -53 - stream.below(count, t.precision).astype(np.int64))
    near = 1 + steps * np.where(stream.bits(count, 1) == 1, 1, -0.5)
    far = np.ldexp(near, stream.below(count, 25).astype(np.int64) - 12)
    base = rounded(t, np.where(stream.bits(count, 1) == 1, near, far))
    fraction, scale = np.frexp(widened(t, base))
    logarithm = scale + 2 * fraction - 2  # a rough one, which every host computes alike
    wanted = (stream.bits(count, 32) / 2.0**31 - 1) * t.bias
    y = wanted / np.where(logarithm == 0, 1, logarithm)
    return base, rounded(t, y) if exponent.is_float else y.clip(I32.min, I32.max).astype(np.int32)


def _sincos(t: Type, profile: Profile) -> Promise:
    sine, cosine = _promise("sin", t, profile), _promise("cos", t, profile)
    return sine._replace(allowed=lambda x: sine.allowed(x) + cosine.allowed(x))


def _lgamma_r(t: Type, profile: Profile) -> Promise:
    size = _promise("lgamma", t, profile)

    def allowed(operand: Array) -> Outputs:
        x = np.nan_to_num(widened(t, operand))
        sign = np.where(x > 0, 1, np.where(x == np.floor(x), 0, np.where(np.floor(x) % 2, -1, 1)))
        return *size.allowed(operand), open_where(~np.isfinite(operand), exactly(I32, sign))

    return size._replace(allowed=allowed)


def _everyday(*operands: Array) -> Array:
    """Finds the cases that every implementation's range is likely to hold."""
    inside: Array = np.logical_and.reduce([(x >= 2.0**-8) & (x <= 8) for x in operands])
    return inside


def _fast_rows(name: str) -> Iterator[Builtin]:
    row = (FUNCTIONS | _DIVISIONS)[name]
    types, half, native = _types(row, F32), f"half_{name}", f"native_{name}"
    coarse, free = bounded(types, F32, row.real, _HALF_ULPS, row.unlisted), unpromised(types, F32, row.real)
    domain = (lambda x: np.abs(x) <= 1 << 16) if name in ("cos", "sin", "tan") else None
    yield Builtin(half, "math", types, (F32,), lambda _: coarse, domain=domain, always_flushed=(F32,))
    yield Builtin(native, "math", types, (F32,), lambda _: free, domain=_everyday)


def rows() -> Iterator[Builtin]:
    for t in FLOAT_TYPES:
        for name, row in FUNCTIONS.items():
            family, types = "common" if name in ("degrees", "radians") else "math", _types(row, t)
            aim = partial(in_range_powers, t, types[-1]) if name.startswith("pow") else None
            yield Builtin(name, family, types, (t,), partial(_promise, name, t), aim=aim)
        for name, second, rule in (("sincos", t, _sincos), ("lgamma_r", I32, _lgamma_r)):
            call = f"{{R1}} second; {{R0}} first = {name}({{0}}, &second);"
            yield Builtin(name, "math", (t,), (t, second), partial(rule, t), ("first", "second"), call)
    for name in _FAST.split():
        yield from _fast_rows(name)
