"""Rounding to any float format in any direction, and the operations that need it, in integer arithmetic."""

import numpy as np

from conformance.backends.cuda.ptx.integers import bit_length, high_product
from conformance.backends.cuda.ptx.operations import DTYPES, unsigned, width_of
from conformance.ops.ir.types import Array

PRECISIONS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}

_ONE = np.uint64(1)
_FAR_BELOW = -10_000  # the exponent of a zero, so that it never decides an alignment


def infinity_bits(t: str) -> int:
    return (1 << width_of(t) - 1) - (1 << PRECISIONS[t] - 1)


def rounded(t: str, mode: str, negative: Array, magnitude: Array, exponent: Array | int) -> Array:
    """Gives the bits of magnitude * 2**exponent, rounded as .rn, .rz, .rm or .rp does."""
    precision, width = PRECISIONS[t], width_of(t)
    smallest = 3 - precision - (1 << width - precision - 1)  # the exponent of the least subnormal
    last_place = np.maximum(bit_length(magnitude) + (exponent - precision), smallest)
    excess = last_place - exponent
    dropped = np.maximum(excess, 0).view(np.uint64)
    kept = magnitude >> dropped << np.maximum(-excess, 0).view(np.uint64)
    rest = magnitude & (_ONE << dropped) - _ONE
    if mode == "rn":
        half = _ONE << np.minimum(dropped - _ONE, 63)
        away, up = np.ones(1, np.bool_), (rest + (kept & _ONE) > half) & (dropped <= 64)
    else:
        away = {"rz": np.zeros(1, np.bool_), "rm": negative, "rp": ~negative}[mode]
        up = away & (rest != 0)
    # The leading one of `kept`, and a carry out of it, each add one to the exponent's field.
    field = np.minimum(last_place - smallest, 1 << width - precision).view(np.uint64) * (magnitude != 0)
    bits = np.minimum((field << precision - 1) + kept + up, np.uint64(infinity_bits(t) - 1) + away)
    signed: Array = bits | negative.astype(np.uint64) << width - 1
    return signed.astype(DTYPES[unsigned(t)])


def _split(x: Array) -> tuple[Array, Array]:
    """Splits a finite f64's size into m * 2**(e - 63), where m has 63 bits or is zero."""
    fraction, exponent = np.frexp(np.abs(x))
    magnitude = (fraction * 2.0**63).astype(np.int64).view(np.uint64)
    return magnitude, np.where(x == 0, _FAR_BELOW, exponent).astype(np.int64)


def narrowed(t: str, mode: str, x: Array) -> Array:
    """Gives the bits of f64 values in a narrower format."""
    magnitude, exponent = _split(x)
    bits = rounded(t, mode, np.signbit(x), magnitude, exponent - 63)
    if not np.isfinite(x).all():
        special = np.signbit(x).astype(np.uint64) << width_of(t) - 1 | infinity_bits(t) | np.isnan(x)
        bits = np.where(np.isfinite(x), bits, special.astype(bits.dtype))
    return bits


def _shifted_right(high: Array, low: Array, count: Array) -> tuple[Array, Array]:
    """Shifts 128 bits right. Whatever falls off sets the lowest bit, which is all that rounding needs."""
    n = np.minimum(count, 127).view(np.uint64)
    # Of n - 64 and 64 - n, the negative one wraps to a huge count, and that term vanishes.
    lost = low & (_ONE << n) - _ONE | high << 128 - n
    return high >> n, low >> n | high << 64 - n | high >> n - 64 | (lost != 0)


def _negated_where(wanted: Array, high: Array, low: Array) -> tuple[Array, Array]:
    flip = -wanted.astype(np.uint64)
    return (high ^ flip) + (wanted & (low == 0)), (low ^ flip) + wanted


def fused(t: str, mode: str, a: Array, b: Array, c: Array) -> Array:
    """Computes a * b + c of f64 values, summed in 128 bits and rounded once to the format."""
    (a_bits, a_exponent), (b_bits, b_exponent), (c_bits, c_exponent) = _split(a), _split(b), _split(c)
    product_negative, c_negative = np.signbit(a) ^ np.signbit(b), np.signbit(c)
    exponent = np.maximum(a_exponent + b_exponent, c_exponent)  # each term is 126 bits * 2**(its own - 126)
    high, low = _shifted_right(
        high_product(a_bits, b_bits), a_bits * b_bits, exponent - a_exponent - b_exponent
    )
    opposed = product_negative ^ c_negative
    addend = _shifted_right(c_bits >> 1, np.zeros(1, np.uint64), exponent - c_exponent)
    c_high, c_low = _negated_where(opposed, *addend)
    low = low + c_low
    high = high + c_high + (low < c_low)
    overtaken = high >> 63 != 0
    high, low = _negated_where(overtaken, high, low)

    excess = bit_length(high)
    _, magnitude = _shifted_right(high, low, excess)
    negative = np.where(opposed & (magnitude == 0), mode == "rm", product_negative ^ overtaken)
    result = rounded(t, mode, negative, magnitude, exponent + excess - 126).view(DTYPES[t])
    finite_factors = np.isfinite(a) & np.isfinite(b)
    if not (finite := finite_factors & np.isfinite(c)).all():
        special = np.where(finite_factors, c, a * b + c)
        special = narrowed(t, mode, special) if t == "bf16" else special.astype(result.dtype)
        result = np.where(finite, result, special)
    return result


def _beside(t: str, mode: str, near: Array, residual: Array, exponent: Array, special: Array) -> Array:
    """Rounds a value just beside near * 2**exponent, on the side that the residual's sign tells.

    `near` lies between 1/4 and 2. Where it does not, an operand was special, and `special` is the result.
    """
    magnitude = (near * 2.0**60).astype(np.int64) + np.sign(residual).astype(np.int64)
    bits = rounded(t, mode, np.signbit(special), magnitude.view(np.uint64), exponent.astype(np.int64) - 60)
    return np.where((near > 0) & (near < 2), bits.view(DTYPES[t]), special.astype(DTYPES[t]))


def divided(t: str, mode: str, a: Array, b: Array) -> Array:
    """Divides f64 values, and rounds in a direction."""
    (x, x_exponent), (y, y_exponent) = np.frexp(np.abs(a)), np.frexp(np.abs(b))
    return _beside(t, mode, x / y, fused("f64", "rn", -(x / y), y, x), x_exponent - y_exponent, a / b)


def rooted(t: str, mode: str, a: Array) -> Array:
    """Takes the square roots of f64 values, and rounds in a direction."""
    fraction, exponent = np.frexp(a)
    root = np.sqrt(x := np.ldexp(fraction, exponent % 2))
    return _beside(t, mode, root, fused("f64", "rn", -root, root, x), exponent // 2, np.sqrt(a))
