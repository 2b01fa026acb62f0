"""Float instructions. Every NaN that one gives has all its payload set, as NVIDIA's f32 hardware does."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from conformance.backends.cuda.ptx.integers import in_lanes
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, opcodes, unsigned, width_of
from conformance.backends.cuda.ptx.rounding import divided, fused, infinity_bits, narrowed, rooted
from conformance.ops.ir.types import Array

_FLOAT = r"(\.ftz(?!\.f64))?\.(f32|f64)"
_SUM = r"(\.ftz(?!\.f64))?(\.sat(?=\.f32$))?\.(f32|f64|f32x2)"
_MODE = r"\.(r[nzmp])"
_NEAREST: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "neg": np.negative,
    "abs": np.abs,
}
APPROXIMATED: dict[str, Callable[..., Array]] = {
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


def flushed(x: Array) -> Array:
    """Flushes subnormals as .ftz does, which is in f32 alone."""
    if x.dtype != np.float32:
        return x
    bits = x.view(np.uint32)
    return np.where(bits & 0x7F800000, bits, bits & 0x80000000).view(np.float32)


def with_hostile_nans(x: Array, t: str) -> Array:
    bits, all_but_sign = x.view(DTYPES[unsigned(t)]), (1 << width_of(t) - 1) - 1
    nans = bits & all_but_sign > infinity_bits(t) if t == "bf16" else np.isnan(x)
    return np.where(nans, all_but_sign, bits).view(x.dtype) if nans.any() else x


def saturated(x: Array) -> Array:
    """Clamps as .sat does, to between 0 and 1. A NaN becomes 0."""
    return np.where(x > 0, np.minimum(x, 1), 0)


def on_floats(compute: Callable[..., Array], ftz: str | None, result: str, *sources: str) -> Operation:
    def finished(*operands: Array) -> Array:
        value = flushed(compute(*map(flushed, operands))) if ftz else compute(*operands)
        return with_hostile_nans(value, result) if "f" in result else value

    return Operation(finished, (result,), sources)


def _arithmetic(
    compute: Callable[..., Array], ftz: str | None, sat: str | None, t: str, count: int
) -> Operation:
    if t == "f32x2":
        each = _arithmetic(compute, ftz, sat, "f32", count).compute
        return Operation(in_lanes(each, "f32"), ("u64",), ("u64",) * count)
    return on_floats((lambda *x: saturated(compute(*x))) if sat else compute, ftz, t, *[t] * count)


def _wide(x: Array) -> Array:
    return x.astype(np.float64, copy=False)


def as_f64(x: Array, t: str) -> Array:
    return _wide((x.astype(np.uint32) << 16).view(np.float32) if t == "bf16" else x)


@opcodes(rf"(add|sub|mul)(?:\.rn)?{_SUM}")
def _nearest_sum(name: str, ftz: str | None, sat: str | None, t: str) -> Operation:
    return _arithmetic(_NEAREST[name], ftz, sat, t, 2)


@opcodes(rf"(div|sqrt|rcp)\.rn{_FLOAT}")
@opcodes(rf"(neg|abs){_FLOAT}")
def _nearest(name: str, ftz: str | None, t: str) -> Operation:
    return on_floats(_NEAREST[name], ftz, t, *[t] * (2 if name == "div" else 1))


def rounded_once(name: str, t: str, mode: str, a: Array, b: Array, *c: Array) -> Array:
    """Computes `add`, `sub`, `mul` or `fma` of f64 values, and rounds to the type."""
    if name == "mul":
        c = (np.array([0.0 if mode == "rm" else -0.0]),)  # the zero that changes no sign
    elif not c:
        b, c = np.ones(1), (b if name == "add" else -b,)
    return fused(t, mode, a, b, *c)


@opcodes(rf"(fma|mad(?!.*x2)){_MODE}{_SUM}")
@opcodes(rf"(add|sub|mul)\.(r[zmp]){_SUM}")
def _fused(name: str, mode: str, ftz: str | None, sat: str | None, t: str) -> Operation:
    def compute(*operands: Array) -> Array:
        return rounded_once(name, t.removesuffix("x2"), mode, *map(_wide, operands))

    return _arithmetic(compute, ftz, sat, t, 3 if name in ("fma", "mad") else 2)


@opcodes(rf"(add|sub|fma(?=\.r))(?:{_MODE})?(\.sat)?\.f32\.(b?f16)")
def _mixed(name: str, mode: str | None, sat: str | None, half: str) -> Operation:
    sources = (half, half, "f32") if name == "fma" else (half, "f32")

    def compute(*operands: Array) -> Array:
        value = rounded_once(name, "f32", mode or "rn", *map(as_f64, operands, sources))
        return saturated(value) if sat else value

    return on_floats(compute, None, "f32", *sources)


@opcodes(rf"(div|sqrt|rcp)\.(r[zmp]){_FLOAT}")
def _directed(name: str, mode: str, ftz: str | None, t: str) -> Operation:
    def compute(*operands: Array) -> Array:
        wide = [*[np.ones(1)] * (name == "rcp"), *map(_wide, operands)]
        return rooted(t, mode, *wide) if name == "sqrt" else divided(t, mode, *wide)

    return on_floats(compute, ftz, t, *[t] * (2 if name == "div" else 1))


@opcodes(r"(sqrt|rcp|rsqrt|ex2|lg2|sin|cos|tanh(?!.*ftz))\.approx(\.ftz)?\.(f32)")
@opcodes(r"(rsqrt|rcp(?=.*ftz))\.approx(\.ftz)?\.(f64)")
def _approximate(name: str, ftz: str | None, t: str) -> Operation:
    """Approximates within the ISA's bound, by cutting the result. These are not the hardware's bits."""

    def compute(a: Array) -> Array:
        close = APPROXIMATED[name](_wide(a))
        if t == "f64":
            return (close.view(np.uint64) >> 32 << 32).view(np.float64) if ftz else close
        overflowed = close.astype(np.float32)
        return np.where(np.isinf(overflowed), overflowed, narrowed(t, "rz", close).view(np.float32))

    return on_floats(compute, ftz, t, t)


@opcodes(r"div\.(?:approx|full)(\.ftz)?\.f32")
def _approximate_quotient(ftz: str | None) -> Operation:
    def compute(a: Array, b: Array) -> Array:
        fraction, exponent = np.frexp(b)
        quotient: Array = np.ldexp(_wide(a) * _wide(1 / fraction), -exponent).astype(np.float32)
        return quotient

    return on_floats(compute, ftz, "f32", "f32", "f32")


def extreme(name: str, keeps_nan: str | None, xorsign: str | None, a: Array, b: Array) -> Array:
    if xorsign:
        size = extreme(name, keeps_nan, None, np.abs(a), np.abs(b))
        return np.where(np.signbit(a) ^ np.signbit(b), -size, size)
    a_wins = (
        np.where(a == b, np.signbit(a), a < b) if name == "min" else np.where(a == b, np.signbit(b), a > b)
    )
    return np.where(a_wins | np.isnan(a if keeps_nan else b), a, b)


@opcodes(r"(min|max)(\.ftz)?(\.NaN)?(\.xorsign\.abs)?\.(f32)")
@opcodes(r"(min|max)()()()\.(f64)")
def _extreme(name: str, ftz: str | None, keeps_nan: str | None, xorsign: str | None, t: str) -> Operation:
    return on_floats(partial(extreme, name, keeps_nan, xorsign), ftz, t, t, t)


@opcodes(r"(min|max)(\.ftz)?(\.NaN)?(?:(\.abs)\.f32|\.f32/4)")
def _extreme_of_three(name: str, ftz: str | None, keeps_nan: str | None, of_sizes: str | None) -> Operation:
    def compute(*operands: Array) -> Array:
        return reduce(
            partial(extreme, name, keeps_nan, None), [np.abs(x) if of_sizes else x for x in operands]
        )

    return on_floats(compute, ftz, "f32", "f32", "f32", "f32")


@opcodes(r"copysign\.(f32|f64)")
def _copy_sign(t: str) -> Operation:
    return Operation(lambda sign, size: np.copysign(size, sign), (t,), (t, t))
