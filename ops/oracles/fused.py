"""A fused multiply-add in NumPy, which has none. Going through a wider type would round twice.

The core is Boldo and Melquiond's emulation by rounding to odd. It runs on significands scaled to
near 1, where nothing overflows or underflows, and the scale is put back at the end.
"""

import numpy as np

from conformance.ops.ir.types import Array, Type, bits_of


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Gives the rounded sum and its exact error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def two_product(t: Type, a: Array, b: Array) -> tuple[Array, Array]:
    """Gives the rounded product and its exact error (Dekker), for operands far from the ends of the range."""
    (a_high, a_low), (b_high, b_low) = _halves(t, a), _halves(t, b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(t: Type, x: Array) -> tuple[Array, Array]:
    scaled = x * ((1 << (t.precision + 1) // 2) + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _step_toward(x: Array, direction: Array, wanted: Array) -> Array:
    """Steps a nonzero `x` to its neighbour on the side of `direction`'s sign, where `wanted`."""
    outward = (x < 0) == (direction < 0)
    stepped: Array = (bits_of(x) + (wanted & outward) - (wanted & ~outward)).view(x.dtype)
    return stepped


def fma(t: Type, a: Array, b: Array, c: Array) -> Array:
    (a_sig, a_exp), (b_sig, b_exp), (c_sig, c_exp) = np.frexp(a), np.frexp(b), np.frexp(c)
    # A term far below the other's last bit only breaks ties, so it may be moved nearer.
    gap = c_exp - (a_exp + b_exp)
    scale = np.maximum(a_exp + b_exp, c_exp - (t.precision + 4))
    addend = np.ldexp(c_sig, np.clip(gap, -2 * t.precision - 4, t.precision + 4))

    product, product_error = two_product(t, a_sig, b_sig)
    high, high_error = two_sum(addend, product)
    low, low_error = two_sum(high_error, product_error)
    odd_low = _step_toward(low, low_error, (low_error != 0) & (bits_of(low) & 1 == 0))
    total, error = two_sum(high, odd_low)

    # Scaling into the subnormals rounds again; if that meets a tie, the first error decides it.
    half_step = np.ldexp(t.dtype.type(1), -t.bias - t.fraction_bits - scale)
    tie = np.abs(total - np.ldexp(np.ldexp(total, scale), -scale)) == half_step
    result = np.ldexp(_step_toward(total, error, tie & (error != 0) & (half_step != 0)), scale)

    ordinary_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(c == 0, a * b, np.where(np.isfinite(c), result, c))
    return np.where(ordinary_product, result, a * b + c)
