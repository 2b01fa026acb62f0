"""The sums of products that tensor cores compute. The ISA leaves their bits open, so these are models.

docs/tensor-cores.md says which parts rest on recorded results, and which on a description.
"""

from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.conversions import fp8_values
from conformance.backends.cuda.ptx.floats import as_f64, with_hostile_nans
from conformance.backends.cuda.ptx.operations import DTYPES
from conformance.backends.cuda.ptx.rounding import fused, narrowed
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported

FP8 = ("e4m3", "e5m2")
_LEAST_EXPONENTS = {"f16": -14, "bf16": -126, "tf32": -126, "f32": -126}  # of a normal number
_OF_ZERO = -1000  # an exponent that decides no alignment


class Model(NamedTuple):
    kept_bits: int  # of each term, below the greatest term's exponent
    halves_in_a_step: int  # products of f16 or bf16; a step takes half as many of tf32
    least_alignment: dict[str, int]  # the least exponent that terms are aligned to, by the result's type


_MODELS = {80: Model(24, 8, {"f32": -132, "f16": -20}), 90: Model(25, 16, {"f32": -133, "f16": -21})}


def no_model(what: str) -> Unsupported:
    return Unsupported("left-to-hardware", f"the emulator has no model of {what}, so it takes a GPU")


def model_of(architecture: int) -> Model:
    if architecture not in _MODELS:
        known = " and ".join(f"sm_{number}" for number in _MODELS)
        raise no_model(f"the tensor cores of sm_{architecture} (only of {known})")
    return _MODELS[architecture]


def values_of(t: str, bits: Array) -> Array:
    """Gives floats as f64. A tensor core ignores the last 13 bits of a tf32."""
    if t in FP8:
        values: Array = fp8_values(t)[bits]
        return values
    return as_f64((bits >> 13 << 13).view(np.float32) if t == "tf32" else bits.view(DTYPES[t]), t)


def bits_of(t: str, x: Array) -> Array:
    """Gives the bits of the nearest floats."""
    return with_hostile_nans(x.astype(DTYPES[t]), t).view(f"u{DTYPES[t].itemsize}")


def _exponents(x: Array, t: str) -> Array:
    return np.where(x == 0, _OF_ZERO, np.maximum(np.frexp(x)[1] - 1, _LEAST_EXPONENTS[t]))


def _step(model: Model, t: str, result: str, a: Array, b: Array, c: Array) -> Array:
    """Cuts each term at one place, adds exactly, and rounds once. Every value on the way fits f64."""
    a_exponents, b_exponents = _exponents(a, t), _exponents(b, t)
    greatest = np.maximum(_exponents(c, result), model.least_alignment[result])
    for k in range(a.shape[-1]):
        greatest = np.maximum(greatest, a_exponents[:, :, None, k] + b_exponents[:, None, :, k])
    scale = np.ldexp(1.0, model.kept_bits - greatest)
    total = np.trunc(c * scale)
    for k in range(a.shape[-1]):
        total += np.trunc(a[:, :, None, k] * b[:, None, :, k] * scale)
    total /= scale
    if result == "f32":
        total = np.where(np.abs(total) >= 2.0**128, total * np.inf, total)  # cutting would keep it finite
    rounded = values_of(result, narrowed(result, "rz" if result == "f32" else "rn", total))
    return np.where(rounded == 0, 0.0, rounded)


def float_sums(
    model: Model, t: str, result: str, a: Array, b: Array, c: Array, *, most_in_a_step: int = 16
) -> Array:
    """Computes a @ b.T + c for each warp. All are f64 values, and the first axis is the warps'."""
    length = min(most_in_a_step, model.halves_in_a_step // (2 if t == "tf32" else 1))
    for start in range(0, a.shape[-1], length):
        c = _step(model, t, result, a[..., start : start + length], b[..., start : start + length], c)
    return c


def fp8_sums(model: Model, result: str, a: Array, b: Array, c: Array) -> Array:
    """Follows sm_90's assembler: two f16 `mma`s from zero, on alternate pairs, and then a plain addition."""
    total = np.zeros_like(c)
    for half in (0, 1):
        taken = np.arange(a.shape[-1]) // 2 % 2 == half
        total = float_sums(model, "f16", result, a[..., taken], b[..., taken], total)
    return fused(result, "rn", total, np.ones(1), c).astype(np.float64)


def double_sums(mode: str, a: Array, b: Array, c: Array) -> Array:
    for k in range(a.shape[-1]):
        c = fused("f64", mode, *np.broadcast_arrays(a[:, :, None, k], b[:, None, :, k], c))
    return c
