"""The laws of `softmax` and `rms_norm`. Neither is built from parts, so a law of each pins every bit."""

import numpy as np

from conformance.laws.arrays.law import Claim
from conformance.laws.arrays.stating import Laws, Subject, holds, is_nearest, midpoints, scalar, trusted
from conformance.ops.ir.types import F32, Array, bits_of
from conformance.ops.oracles.arrays import canonicalize_nans

_WIDEST_VECTOR = 64


def _below_greatest(x: Array) -> Array:
    return scalar("sub", x, trusted("reduce_max", x)[:, None])


def _shifts(f: Subject, x: Array) -> Claim | None:
    return Claim(f(x), f(_below_greatest(x))) if x.shape[1] else None


def _peak(f: Subject, x: Array) -> Claim | None:
    """Checks the total by the greatest element's share, since that element's power is 1."""
    if not x.shape[1]:
        return None
    total = trusted("sum", scalar("exp", _below_greatest(x)))
    return Claim(trusted("reduce_max", f(x)), scalar("div", np.ones_like(total), total))


def _logistic(f: Subject, x: Array) -> Claim | None:
    if x.shape[1] < 2:
        return None
    lesser = -np.abs(x[:, :2]).reshape(-1)
    power, one = scalar("exp", lesser), np.ones_like(lesser)
    shares = f(np.stack([lesser, np.zeros_like(lesser)], axis=1))[:, 0]
    return Claim(shares.reshape(-1, 2), scalar("div", power, one + power).reshape(-1, 2))


def _softmax_enclosure(f: Subject, x: Array) -> Claim | None:
    """Bounds each result: a rounding for each level of the sum, a few more, and that of x - max."""
    if not x.shape[1]:
        return None
    result, below = f(x), x.astype(np.float64) - x.max(axis=1, keepdims=True)
    estimate = np.exp(below) / np.exp(below).sum(axis=1, keepdims=True)
    roundings = np.minimum(-below, 200) + 2 * x.shape[1].bit_length() + 4
    near = np.abs(result - estimate) <= estimate * roundings * 2.0**-23 + 2.0**-148
    return holds(result, np.where(np.isnan(estimate), bits_of(result) == F32.nan_bits, near))


def _ignores_masked(f: Subject, x: Array) -> Claim | None:
    """Appends elements of -inf, which take no share, and move the others out of any loop's tail."""
    if not (count := x.shape[1]):
        return None
    padded = np.pad(x, ((0, 0), (0, -count % _WIDEST_VECTOR or 1)), constant_values=-np.inf)
    return Claim(f(x), f(padded)[:, :count])


def _shares_multiply_back(f: Subject, x: Array) -> Claim | None:
    """Pins each share: its midpoints, times the total, lie to either side of its power. f64 holds both."""
    if not x.shape[1]:
        return None
    result, powers = f(x), scalar("exp", _below_greatest(x))
    total = trusted("sum", powers)[:, None]
    low, high = midpoints(result)
    nearest = is_nearest(result, powers - low * total, high * total - powers) & ~np.signbit(result)
    return holds(result, nearest, np.isfinite(total[:, 0]))


def _with_a_one(x: Array) -> Array:
    """Puts a one in each row's last place, where the result then shows the row's factor."""
    return np.hstack([x[:, :-1], np.ones((len(x), 1), x.dtype)])


def _common_factor(f: Subject, x: Array, epsilon: Array) -> Claim:
    result = f(x := _with_a_one(x), epsilon)
    return Claim(result, scalar("mul", x, result[:, -1:]))


def _factor_from_dot(f: Subject, x: Array, epsilon: Array) -> Claim:
    x = _with_a_one(x)
    mean = trusted("dot", x, x) / np.float32(x.shape[1])
    return Claim(f(x, epsilon)[:, -1], scalar("rsqrt", mean + epsilon))


def _epsilon_cancels(f: Subject, x: Array, epsilon: Array) -> Claim:
    """Cancels the mean square. Only the right one, to the last bit, leaves zero under the root."""
    mean = trusted("dot", x, x) / np.float32(x.shape[1])
    return Claim(f(x, -mean), scalar("mul", x, np.full(1, np.inf, x.dtype)), np.isfinite(mean))


def _odd(f: Subject, x: Array, epsilon: Array) -> Claim:
    return Claim(f(-x, epsilon), canonicalize_nans(-f(x, epsilon)))


def _scales(f: Subject, x: Array, epsilon: Array) -> Claim:
    """Scales a row by 4 and its epsilon by 16, where nothing comes near overflow or underflow."""

    def is_moderate(values: Array) -> Array:
        return np.asarray((values == 0) | (np.abs(values) > 2.0**-30) & (np.abs(values) < 2.0**30))

    return Claim(f(4 * x, 16 * epsilon), f(x, epsilon), is_moderate(x).all(axis=1) & is_moderate(epsilon))


def _rounds_each_product(f: Subject, x: Array, epsilon: Array) -> Claim:
    """Pins each element of the row as it is: it is its exact product with the row's factor, rounded once."""
    factor = scalar("rsqrt", trusted("dot", x, x) / np.float32(x.shape[1]) + epsilon)
    return Claim(f(x, epsilon), scalar("to_f32", x.astype(np.float64) * factor[:, None]))


SOFTMAX: Laws = {
    "shifts": ("algebraic", _shifts),
    "ignores-masked": ("algebraic", _ignores_masked),
    "peak": ("characterisation", _peak),
    "logistic": ("characterisation", _logistic),
    "enclosure": ("specification", _softmax_enclosure),
    "shares-multiply-back": ("characterisation", _shares_multiply_back),
}
RMS_NORM: Laws = {
    "odd": ("algebraic", _odd),
    "scales": ("algebraic", _scales),
    "common-factor": ("algebraic", _common_factor),
    "factor-from-dot": ("characterisation", _factor_from_dot),
    "epsilon-cancels": ("characterisation", _epsilon_cancels),
    "rounds-each-product": ("characterisation", _rounds_each_product),
}
