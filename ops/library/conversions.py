"""Conversions and reinterpretations between types."""

from functools import partial
from itertools import permutations

import numpy as np

from conformance.ops.ir.types import BF16, F16, F32, F64, FLOATS, HALVES, INTEGERS, U32, Array, Type, bits_of
from conformance.ops.ir.values import Value, from_bits, to_bits
from conformance.ops.library.define import define, define_internal


def define_conversions() -> None:
    for source, target in permutations((*INTEGERS, *FLOATS), 2):
        if source.is_float == target.is_float:
            oracle = _cast
        else:
            oracle = _saturate if source.is_float else _round_integer
        define(f"to_{target}", (source,), target, partial(oracle, target))
    for t in FLOATS:
        define(f"as_{t.unsigned}", (t,), t.unsigned, bits_of, moves_bits=True)
        define(f"as_{t}", (t.unsigned,), t, t.from_bits, moves_bits=True)
    # Drivers' own half conversions disagree about NaN, and OpenCL has no bf16, so these are composed.
    for source, half in ((F32, F16), (F64, F16), (F32, BF16)):
        define(f"to_{half}", (source,), half, partial(_narrow, half), partial(_narrow_ir, half))
    for half in HALVES:
        define("to_f32", (half,), F32, partial(_widen, half), _widen_ir)
        define_internal("as_u32", (half,), U32, lambda a: _cast(U32, bits_of(a)), moves_bits=True)
        define_internal(f"as_{half}", (U32,), half, half.from_bits, moves_bits=True)


def _cast(target: Type, a: Array) -> Array:
    return a.astype(target.dtype)


def _saturate(target: Type, a: Array) -> Array:
    too_high, too_low = a >= float(target.max + 1), a <= float(target.min)
    inside = np.where(too_high | too_low | np.isnan(a), 0, a).astype(target.dtype)
    number = target.dtype.type
    return np.where(too_high, number(target.max), np.where(too_low, number(target.min), inside))


def _round_integer(target: Type, a: Array) -> Array:
    magnitude = bits_of(np.abs(a)).astype(np.uint64)
    if target is F32:
        # Fold the bits that f64 cannot hold into one, so that only the last step rounds.
        sticky = (magnitude | ((magnitude & 0x7FF) + 0x7FF)) >> 11 << 11
        magnitude = np.where(magnitude >> 53 != 0, sticky, magnitude)
    value = (magnitude >> 32).astype(np.float64) * 2.0**32 + (magnitude & 0xFFFFFFFF).astype(np.float64)
    return np.where(a < 0, -value, value).astype(target.dtype)


def _narrow(half: Type, a: Array) -> Array:
    wide = a.astype(np.float64)
    last_place = np.maximum(np.frexp(wide)[1] - 1, 1 - half.bias) - half.fraction_bits
    rounded: Array = np.ldexp(np.rint(np.ldexp(wide, -last_place)), last_place).astype(np.float32)
    return rounded.astype(np.float16) if half is F16 else half.from_bits(bits_of(rounded) >> 16)


def _widen(half: Type, a: Array) -> Array:
    return a.astype(np.float32) if half is F16 else F32.from_bits(a.astype(np.uint32) << 16)


def _narrow_ir(half: Type, a: Value) -> Value:
    t, bits = a.type, to_bits(a)
    magnitude = bits & (t.sign_bit - 1)
    field = (magnitude >> t.fraction_bits).max(1)
    lowest_normal_field = t.bias - half.bias + 1
    # Rebias the exponent. Below the normal range this leaves the bare significand, to be shifted further.
    rebased = magnitude - ((field.min(lowest_normal_field) - 1) << t.fraction_bits)
    denormalise = (lowest_normal_field - field.min(lowest_normal_field)).min(half.precision + 1)
    dropped = denormalise + (t.precision - half.precision)
    rounded = (rebased + ((1 << (dropped - 1)) - 1) + ((rebased >> dropped) & 1)) >> dropped
    number = rounded.min(half.infinity_bits) | ((bits >> (t.width - half.width)) & half.sign_bit)
    return from_bits(a.is_nan().select(half.nan_bits, number).to(U32), half)


def _widen_ir(a: Value) -> Value:
    half, bits = a.type, to_bits(a)
    magnitude = bits & (half.sign_bit - 1)
    wide = magnitude << (F32.precision - half.precision)
    if half.bias != F32.bias:
        normal = wide + ((F32.bias - half.bias) << F32.fraction_bits)
        subnormal = to_bits(magnitude.to(F32) * 2.0 ** (1 - half.bias - half.fraction_bits))
        finite = (magnitude >> half.fraction_bits == 0).select(subnormal, normal)
        wide = (magnitude == half.infinity_bits).select(F32.infinity_bits, finite)
    number = wide | ((bits & half.sign_bit) << (F32.width - half.width))
    return from_bits((magnitude > half.infinity_bits).select(F32.nan_bits, number), F32)
