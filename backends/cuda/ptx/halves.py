"""Instructions on f16 and bf16, alone and in pairs, and conversions to and from pairs of fp8."""

from collections.abc import Callable
from functools import cache

import numpy as np

from conformance.backends.cuda.ptx.floats import as_f64, compared, extreme, with_hostile_nans
from conformance.backends.cuda.ptx.integers import in_lanes
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, opcodes
from conformance.backends.cuda.ptx.rounding import fused, narrowed
from conformance.ops.ir.types import Array

_HALF = r"\.(b?f16)(x2)?"
_RELATION = r"\.(?:(eq|ne|lt|le|gt|ge)(u)?|(num|nan))"
_ONE = {"f16": 0x3C00, "bf16": 0x3F80}
_FP8_NAN = 0x7F


def _values(t: str, bits: Array) -> Array:
    return as_f64(bits.view(DTYPES[t]), t)


def _bits(t: str, x: Array, mode: str = "rn") -> Array:
    return with_hostile_nans(narrowed(t, mode, x).view(DTYPES[t]), t).view(np.uint16)


def _on_halves(compute: Callable[..., Array], t: str, paired: str | None, count: int) -> Operation:
    """Makes an operation of a function that takes values as f64, and gives 16 bits."""

    def of_bits(*operands: Array) -> Array:
        return compute(*(_values(t, x) for x in operands))

    word = "b32" if paired else "b16"
    return Operation(in_lanes(of_bits, "u16") if paired else of_bits, (word,), (word,) * count)


@opcodes(rf"(add|sub|mul)(?:\.rn)?(\.sat)?{_HALF}")
@opcodes(rf"(fma)\.rn(\.sat|\.relu)?{_HALF}")
def _arithmetic(name: str, clamp: str | None, t: str, paired: str | None) -> Operation:
    def compute(a: Array, b: Array, *c: Array) -> Array:
        if name == "mul":
            c = (np.array([-0.0]),)
        elif not c:
            b, c = np.ones(1), (b if name == "add" else -b,)
        x = as_f64(fused(t, "rn", a, b, *c), t)
        if clamp:
            x = np.where(x > 0, np.minimum(x, 1), 0) if clamp == ".sat" else np.where(x <= 0, 0, x)
        return _bits(t, x)

    return _on_halves(compute, t, paired, 3 if name == "fma" else 2)


@opcodes(rf"(neg|abs){_HALF}")
def _sign(name: str, t: str, paired: str | None) -> Operation:
    return _on_halves(lambda a: _bits(t, -a if name == "neg" else np.abs(a)), t, paired, 1)


@opcodes(rf"(min|max)(\.NaN)?{_HALF}")
def _extreme(name: str, keeps_nan: str | None, t: str, paired: str | None) -> Operation:
    return _on_halves(lambda a, b: _bits(t, extreme(name, bool(keeps_nan), a, b)), t, paired, 2)


@opcodes(rf"setp{_RELATION}\.(b?f16)")
def _compare(relation: str | None, or_unordered: str | None, test: str | None, t: str) -> Operation:
    def compute(a: Array, b: Array) -> Array:
        return compared(relation, or_unordered, test, _values(t, a), _values(t, b))

    return Operation(compute, ("pred",), ("b16", "b16"))


@opcodes(rf"set{_RELATION}\.(?:(?:b?f16)|([su]16))\.(b?f16)()")
@opcodes(rf"set{_RELATION}\.(?:(?:b?f16x2)|([su]32))\.(b?f16)(x2)")
def _set(
    relation: str | None, or_unordered: str | None, test: str | None, mask: str | None, t: str, paired: str
) -> Operation:
    def compute(a: Array, b: Array) -> Array:
        truths: Array = compared(relation, or_unordered, test, a, b) * np.uint16(0xFFFF if mask else _ONE[t])
        return truths

    return _on_halves(compute, t, paired, 2)


@opcodes(r"cvt\.(r[nz])\.(b?f16)x2\.f32")
def _pair_of_halves(mode: str, t: str) -> Operation:
    def compute(high: Array, low: Array) -> Array:
        upper, lower = (_bits(t, as_f64(x, "f32"), mode).astype(np.uint32) for x in (high, low))
        pair: Array = upper << 16 | lower
        return pair

    return Operation(compute, ("b32",), ("f32", "f32"))


@cache
def _fp8_sizes(t: str) -> Array:
    """Gives the value of each positive fp8, by its bits."""
    bits = np.arange(128)
    if t == "e5m2":  # the upper byte of an f16
        return _values("f16", (bits << 8).astype(np.uint16))
    sizes = np.where(bits < 8, bits / 8, (8 + bits % 8) / 16 * 2.0 ** (bits // 8)) / 64
    return np.where(bits == _FP8_NAN, np.nan, sizes)


def _to_fp8(t: str, x: Array) -> Array:
    """Gives the bits of the nearest finite fp8, or at a tie the even one, as u16."""
    sizes = _fp8_sizes(t)[np.isfinite(_fp8_sizes(t))]
    midpoints = (sizes[:-1] + sizes[1:]) / 2
    below, above = (
        np.searchsorted(midpoints, np.abs(x), "left"),
        np.searchsorted(midpoints, np.abs(x), "right"),
    )
    bits = np.where(below % 2, above, below) | np.signbit(x) << 7
    return np.where(np.isnan(x), _FP8_NAN, bits).astype(np.uint16)


@opcodes(r"cvt\.rn\.satfinite\.(e4m3|e5m2)x2\.(?:f32|(b?f16)x2)")
def _pair_of_fp8(t: str, half: str | None) -> Operation:
    def of_floats(high: Array, low: Array) -> Array:
        pair: Array = _to_fp8(t, high.astype(np.float64)) << 8 | _to_fp8(t, low.astype(np.float64))
        return pair

    def of_halves(pair: Array) -> Array:
        return of_floats(*(_values(str(half), (pair >> n).astype(np.uint16)) for n in (16, 0)))

    return (
        Operation(of_halves, ("b16",), ("b32",)) if half else Operation(of_floats, ("b16",), ("f32", "f32"))
    )


@opcodes(r"cvt\.rn\.f16x2\.(e4m3|e5m2)x2")
def _from_fp8(t: str) -> Operation:
    halves = _bits("f16", np.concatenate([_fp8_sizes(t), -_fp8_sizes(t)])).astype(np.uint32)
    return Operation(lambda pair: halves[pair >> 8] << 16 | halves[pair & 0xFF], ("b32",), ("b16",))
