"""`cvt`, between integers, floats, tf32, and pairs of halves and of fp8."""

from functools import cache

import numpy as np

from conformance.backends.cuda.ptx.floats import as_f64, on_floats, saturated
from conformance.backends.cuda.ptx.forms import unknown
from conformance.backends.cuda.ptx.halves import half_bits, half_values, rectified
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, opcodes, unsigned, width_of
from conformance.backends.cuda.ptx.rounding import infinity_bits, narrowed, rounded
from conformance.ops.ir.types import Array

_INTEGER = r"\.([su](?:8|16|32|64))"
_FLOAT = r"\.(b?f16|f32|f64)"
_FTZ = r"(\.ftz(?=.*f32))?"
_SAT = r"(\.sat(?!.*bf16))?"
_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_FP8_NAN = 0x7F


@opcodes(rf"(cvt(\.sat)?{_INTEGER}{_INTEGER})")
def _between_integers(opcode: str, sat: str | None, target: str, source: str) -> Operation:
    room, given = np.iinfo(DTYPES[target]), np.iinfo(DTYPES[source])
    low, high = max(room.min, given.min), min(room.max, given.max)
    if sat and (low, high) == (given.min, given.max):
        raise unknown(opcode)
    return Operation(lambda a: (a.clip(low, high) if sat else a).astype(DTYPES[target]), (target,), (source,))


@opcodes(r"cvt\.pack\.sat\.([su])(?:(16)\.s32|([248])\.s32\.b32)")
def _pack_integers(sign: str, half: str | None, less: str | None) -> Operation:
    width = int(half or less or 0)
    low, mask = -(1 << width - 1) if sign == "s" else 0, (1 << width) - 1

    def compute(a: Array, b: Array, *rest: Array) -> Array:
        upper, lower = (x.clip(low, low + mask).view(np.uint32) & mask for x in (a, b))
        packed: Array = upper << width | lower
        return packed | rest[0] << 2 * width if rest else packed

    return Operation(compute, ("u32",), ("s32", "s32") if half else ("s32", "s32", "u32"))


@opcodes(rf"(cvt(?:\.(r[nzmp]i?))?{_FTZ}{_SAT}{_FLOAT}{_FLOAT})")
def _between_floats(
    opcode: str, mode: str | None, ftz: str | None, sat: str | None, target: str, source: str
) -> Operation:
    if target == source:
        is_legal = not mode or mode in _TO_WHOLE
    elif width_of(target) < width_of(source):
        is_legal = bool(mode) and mode not in _TO_WHOLE
    else:
        is_legal = not mode or ("bf16" in (target, source) and mode not in _TO_WHOLE)
    if not is_legal:
        raise unknown(opcode)

    def compute(a: Array) -> Array:
        x = as_f64(a, source)
        if mode in _TO_WHOLE:
            x = _TO_WHOLE[mode](x)
        if sat:
            x = saturated(x)
        if width_of(target) == 16 or width_of(target) < width_of(source):
            return narrowed(target, (mode or "rn")[:2], x).view(DTYPES[target])
        return x.astype(DTYPES[target])

    return on_floats(compute, ftz, target, source)


@opcodes(rf"cvt\.(r[nzmp]){_FTZ}{_SAT}{_FLOAT}{_INTEGER}")
def _from_integer(mode: str, _: str | None, sat: str | None, target: str, source: str) -> Operation:
    def compute(a: Array) -> Array:
        a = a.clip(0, 1) if sat else a
        magnitude = np.abs(a.astype(np.int64)).view(np.uint64) if source[0] == "s" else a.astype(np.uint64)
        return rounded(target, mode, a < 0, magnitude, 0)

    return Operation(compute, (target,), (source,))


@opcodes(rf"cvt\.(r[nzmp]i){_FTZ}{_SAT}{_INTEGER}{_FLOAT}")
def _to_integer(mode: str, ftz: str | None, _: str | None, target: str, source: str) -> Operation:
    limits, dtype = np.iinfo(DTYPES[target]), DTYPES[target]
    top_bit = np.array([1 << limits.bits - 1], DTYPES[unsigned(target)]).view(dtype)
    for_nan = top_bit if source == "f64" or limits.bits == 64 else 0

    def compute(a: Array) -> Array:
        a = as_f64(a, source)
        whole = np.maximum(_TO_WHOLE[mode](a), float(limits.min))
        fits = whole < float(limits.max + 1)
        return np.where(
            np.isnan(a), for_nan, np.where(fits, np.where(fits, whole, 0).astype(dtype), limits.max)
        )

    return on_floats(compute, ftz, target, source)


@opcodes(r"cvt\.(r[nz])(?=.*relu|.*satfinite|.*x2)(\.satfinite)?(\.relu)?\.(b?f16)(x2)?\.f32")
def _to_halves(mode: str, finite: str | None, relu: str | None, t: str, paired: str | None) -> Operation:
    def single(a: Array) -> Array:
        x = as_f64(a, "f32")
        bits = half_bits(t, rectified(x) if relu else x, mode)
        return bits - (bits & 0x7FFF == infinity_bits(t)) if finite else bits

    def pair(high: Array, low: Array) -> Array:
        both: Array = single(high).astype(np.uint32) << 16 | single(low)
        return both

    return Operation(pair, ("b32",), ("f32", "f32")) if paired else Operation(single, ("b16",), ("f32",))


@opcodes(r"cvt\.(rna(?!.*relu)|rn|rz)(\.satfinite)?(\.relu)?\.tf32\.f32")
def _to_tf32(mode: str, finite: str | None, relu: str | None) -> Operation:
    """Rounds to the upper 19 bits of an f32."""

    def compute(a: Array) -> Array:
        whole = (rectified(a) if relu else a).view(np.uint32)
        nudge = 0xFFF + (whole >> 13 & 1) if mode == "rn" else 0x1000 * (mode == "rna")
        bits = whole + nudge >> 13
        if finite:
            bits = bits - np.isinf((bits << 13).view(np.float32))
        return np.where(np.isnan(a), 0x3FFFF, bits) << 13

    return Operation(compute, ("b32",), ("f32",))


@cache
def fp8_values(t: str) -> Array:
    """Gives the value of each fp8, by its bits."""
    bits = np.arange(128)
    if t == "e5m2":  # the upper byte of an f16
        sizes = half_values("f16", (bits << 8).astype(np.uint16))
    else:
        sizes = np.where(bits < 8, bits / 8, (8 + bits % 8) / 16 * 2.0 ** (bits // 8)) / 64
        sizes[_FP8_NAN] = np.nan
    return np.concatenate([sizes, -sizes])


def _to_fp8(t: str, x: Array) -> Array:
    """Gives the bits of the nearest finite fp8, or at a tie the even one, as u16."""
    sizes = fp8_values(t)[:128]
    sizes = sizes[np.isfinite(sizes)]
    midpoints = (sizes[:-1] + sizes[1:]) / 2
    below, above = (
        np.searchsorted(midpoints, np.abs(x), "left"),
        np.searchsorted(midpoints, np.abs(x), "right"),
    )
    bits = np.where(below % 2, above, below) | np.signbit(x) << 7
    return np.where(np.isnan(x), _FP8_NAN, bits).astype(np.uint16)


@opcodes(r"cvt\.rn\.satfinite(\.relu)?\.(e4m3|e5m2)x2\.(?:f32|(b?f16)x2)")
def _pair_of_fp8(relu: str | None, t: str, half: str | None) -> Operation:
    def of_floats(*high_and_low: Array) -> Array:
        high, low = (_to_fp8(t, as_f64(rectified(x) if relu else x, "f32")) for x in high_and_low)
        pair: Array = high << 8 | low
        return pair

    def of_halves(pair: Array) -> Array:
        return of_floats(*(half_values(str(half), (pair >> n).astype(np.uint16)) for n in (16, 0)))

    return (
        Operation(of_halves, ("b16",), ("b32",)) if half else Operation(of_floats, ("b16",), ("f32", "f32"))
    )


@opcodes(r"cvt\.rn(\.relu)?\.f16x2\.(e4m3|e5m2)x2")
def _from_fp8(relu: str | None, t: str) -> Operation:
    with np.errstate(invalid="ignore"):
        halves = half_bits("f16", rectified(fp8_values(t)) if relu else fp8_values(t)).astype(np.uint32)
    return Operation(lambda pair: halves[pair >> 8] << 16 | halves[pair & 0xFF], ("b32",), ("b16",))
