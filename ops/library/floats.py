"""The float ops, once for both types: each one's oracle in NumPy, and its IR if it is composed."""

from functools import partial

import numpy as np

from conformance.ops.ir.types import BOOL, Array, Type
from conformance.ops.ir.values import Value, call, const_bits, from_bits, to_bits
from conformance.ops.library.define import define, define_internal
from conformance.ops.oracles.fused import fma


def define_float_ops(t: Type) -> None:
    unary, binary, ternary = (t,), (t, t), (t, t, t)
    define("add", binary, t, np.add)
    define("sub", binary, t, np.subtract)
    define("mul", binary, t, np.multiply)
    define("div", binary, t, np.divide)
    define("sqrt", unary, t, np.sqrt)
    define("mul_add", ternary, t, lambda a, b, c: a * b + c, lambda a, b, c: a * b + c)
    define("fma", ternary, t, partial(fma, t))
    # Drivers' fmin and fmax disagree about zeros, so these four are composed.
    define("min", binary, t, _min, lambda a, b: _nan_if_either(a, b, _lesser_ir(a, b)))
    define("max", binary, t, _max, lambda a, b: _nan_if_either(a, b, _greater_ir(a, b)))
    define(
        "min_num", binary, t, lambda a, b: _min(*_numbers(a, b)), lambda a, b: call("min", *_numbers_ir(a, b))
    )
    define(
        "max_num", binary, t, lambda a, b: _max(*_numbers(a, b)), lambda a, b: call("max", *_numbers_ir(a, b))
    )
    define("floor", unary, t, np.floor)
    define("ceil", unary, t, np.ceil)
    define("trunc", unary, t, np.trunc)
    define("rint", unary, t, np.rint)
    define("round", unary, t, _round, _round_ir)
    # On integer bits, because a device's own negate may do as it likes with a NaN.
    define("neg", unary, t, np.negative, lambda a: from_bits(to_bits(a) ^ t.sign_bit, t), moves_bits=True)
    define("abs", unary, t, np.abs, lambda a: from_bits(_magnitude_bits(a), t), moves_bits=True)
    define("copysign", binary, t, np.copysign, _copysign_ir, moves_bits=True)
    define("is_nan", unary, BOOL, np.isnan, lambda a: _magnitude_bits(a) > t.infinity_bits)
    define_internal("canonical", unary, t, np.positive, _canonical_ir)


def _min(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a) | (a < b) | ((a == b) & np.signbit(a)), a, b)


def _max(a: Array, b: Array) -> Array:
    return -_min(-a, -b)


def _numbers(a: Array, b: Array) -> tuple[Array, Array]:
    return np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)


def _numbers_ir(a: Value, b: Value) -> tuple[Value, Value]:
    return a.is_nan().select(b, a), b.is_nan().select(a, b)


def _lesser_ir(a: Value, b: Value) -> Value:
    return (a == b).select(from_bits(to_bits(a) | to_bits(b), a.type), (a < b).select(a, b))


def _greater_ir(a: Value, b: Value) -> Value:
    return (a == b).select(from_bits(to_bits(a) & to_bits(b), a.type), (a > b).select(a, b))


def _nan_if_either(a: Value, b: Value, otherwise: Value) -> Value:
    return (a.is_nan() | b.is_nan()).select(const_bits(a.type, a.type.nan_bits), otherwise)


def _round(a: Array) -> Array:
    nearest = np.rint(a)
    return np.where(np.abs(nearest - a) == 0.5, a + np.copysign(a.dtype.type(0.5), a), nearest)


def _round_ir(a: Value) -> Value:
    whole = a.trunc()
    return (abs(a - whole) >= 0.5).select(whole + call("copysign", 1, a), whole)


def _magnitude_bits(a: Value) -> Value:
    return to_bits(a) & (a.type.sign_bit - 1)


def _copysign_ir(a: Value, b: Value) -> Value:
    return from_bits(_magnitude_bits(a) | (to_bits(b) & a.type.sign_bit), a.type)


def _canonical_ir(a: Value) -> Value:
    # On integer bits: compilers delete `x != x ? NAN : x`, since to them any NaN is as good as another.
    bits = to_bits(a)
    is_nan = (bits & (a.type.sign_bit - 1)) > a.type.infinity_bits
    return from_bits(is_nan.select(a.type.nan_bits, bits), a.type)
