"""Arithmetic on f16 and bf16, alone and in pairs."""

from collections.abc import Callable

import numpy as np

from conformance.backends.cuda.ptx.floats import (
    APPROXIMATED,
    as_f64,
    extreme,
    rounded_once,
    saturated,
    with_hostile_nans,
)
from conformance.backends.cuda.ptx.integers import in_lanes
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, opcodes
from conformance.backends.cuda.ptx.rounding import infinity_bits, narrowed
from conformance.ops.ir.types import Array

_HALF = r"\.(b?f16)(x2)?"
_FTZ = r"(\.ftz(?!.*bf16))?"
_SAT = r"\.sat(?=\.f16)"


def _flushed(t: str, bits: Array) -> Array:
    return np.where(bits & infinity_bits(t), bits, bits & 0x8000)


def half_values(t: str, bits: Array, ftz: str | None = None) -> Array:
    return as_f64((_flushed(t, bits) if ftz else bits).view(DTYPES[t]), t)


def half_bits(t: str, x: Array, mode: str = "rn") -> Array:
    return with_hostile_nans(narrowed(t, mode, x).view(DTYPES[t]), t).view(np.uint16)


def rectified(x: Array) -> Array:
    """Clamps as .relu does. A NaN stays."""
    return np.where(x <= 0, 0, x)


def _on_halves(
    compute: Callable[..., Array], ftz: str | None, t: str, paired: str | None, count: int
) -> Operation:
    """Makes an operation of a function that takes values as f64, and gives 16 bits."""

    def of_bits(*operands: Array) -> Array:
        bits = compute(*(half_values(t, x, ftz) for x in operands))
        return _flushed(t, bits) if ftz else bits

    word = "b32" if paired else "b16"
    return Operation(in_lanes(of_bits, "u16") if paired else of_bits, (word,), (word,) * count)


@opcodes(rf"(add|sub|mul)(?:\.rn)?{_FTZ}({_SAT})?{_HALF}")
@opcodes(rf"(fma)\.rn{_FTZ}({_SAT}|\.relu)?{_HALF}")
def _arithmetic(name: str, ftz: str | None, clamp: str | None, t: str, paired: str | None) -> Operation:
    def compute(*operands: Array) -> Array:
        x = as_f64(rounded_once(name, t, "rn", *operands), t)
        if clamp:
            x = saturated(x) if clamp == ".sat" else rectified(x)
        return half_bits(t, x)

    return _on_halves(compute, ftz, t, paired, 3 if name == "fma" else 2)


@opcodes(rf"(neg|abs){_FTZ}{_HALF}")
def _sign(name: str, ftz: str | None, t: str, paired: str | None) -> Operation:
    return _on_halves(lambda a: half_bits(t, -a if name == "neg" else np.abs(a)), ftz, t, paired, 1)


@opcodes(rf"(min|max){_FTZ}(\.NaN)?(\.xorsign\.abs)?{_HALF}")
def _extreme(
    name: str, ftz: str | None, keeps_nan: str | None, xorsign: str | None, t: str, paired: str | None
) -> Operation:
    return _on_halves(lambda a, b: half_bits(t, extreme(name, keeps_nan, xorsign, a, b)), ftz, t, paired, 2)


@opcodes(rf"(tanh|ex2(?=.*\.f16))\.approx(){_HALF}")
@opcodes(r"(ex2)\.approx(\.ftz)\.(bf16)(x2)?")
def _approximate(name: str, ftz: str, t: str, paired: str | None) -> Operation:
    """Approximates within the ISA's bound, by cutting the result. These are not the hardware's bits."""

    def compute(a: Array) -> Array:
        close = APPROXIMATED[name](a)
        nearest = half_bits(t, close)
        return np.where(nearest == infinity_bits(t), nearest, half_bits(t, close, "rz"))

    return _on_halves(compute, ftz, t, paired, 1)
