"""Float instructions. Every NaN that one gives has all its payload set, as NVIDIA's f32 hardware does."""

from collections.abc import Callable
from functools import partial

import numpy as np

from conformance.backends.cuda.ptx.integers import RELATIONS
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, alike, opcodes, unsigned, width_of
from conformance.backends.cuda.ptx.rounding import divided, fused, infinity_bits, narrowed, rooted, rounded
from conformance.ops.ir.types import Array

_FLOAT = r"(\.ftz)?\.(f32|f64)"
_MODE = r"\.(r[nzmp])"
_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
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
_APPROXIMATED: dict[str, Callable[..., Array]] = {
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


def _operation(compute: Callable[..., Array], ftz: str | None, result: str, *sources: str) -> Operation:
    def finished(*operands: Array) -> Array:
        value = flushed(compute(*map(flushed, operands))) if ftz else compute(*operands)
        return with_hostile_nans(value, result) if "f" in result else value

    return Operation(finished, (result,), sources)


def _wide(x: Array) -> Array:
    return x.astype(np.float64, copy=False)


def as_f64(x: Array, t: str) -> Array:
    return _wide((x.astype(np.uint32) << 16).view(np.float32) if t == "bf16" else x)


@opcodes(rf"(add|sub|mul)(?:\.rn)?{_FLOAT}")
@opcodes(rf"(div|sqrt|rcp)\.rn{_FLOAT}")
@opcodes(rf"(neg|abs){_FLOAT}")
def _nearest(name: str, ftz: str | None, t: str) -> Operation:
    return _operation(_NEAREST[name], ftz, t, *[t] * (2 if name in ("add", "sub", "mul", "div") else 1))


@opcodes(rf"(fma|mad){_MODE}{_FLOAT}")
@opcodes(rf"(add|sub|mul)\.(r[zmp]){_FLOAT}")
def _fused(name: str, mode: str, ftz: str | None, t: str) -> Operation:
    def compute(a: Array, b: Array, *c: Array) -> Array:
        if name == "mul":
            c = (np.array([0.0 if mode == "rm" else -0.0]),)  # the zero that changes no sign
        elif not c:
            b, c = np.ones(1), (b if name == "add" else -b,)
        return fused(t, mode, _wide(a), _wide(b), _wide(*c))

    return _operation(compute, ftz, t, *[t] * (3 if name in ("fma", "mad") else 2))


@opcodes(rf"(div|sqrt|rcp)\.(r[zmp]){_FLOAT}")
def _directed(name: str, mode: str, ftz: str | None, t: str) -> Operation:
    def compute(*operands: Array) -> Array:
        wide = [*[np.ones(1)] * (name == "rcp"), *map(_wide, operands)]
        return rooted(t, mode, *wide) if name == "sqrt" else divided(t, mode, *wide)

    return _operation(compute, ftz, t, *[t] * (2 if name == "div" else 1))


@opcodes(rf"({'|'.join(_APPROXIMATED)})\.approx{_FLOAT}")
def _approximate(name: str, ftz: str | None, t: str) -> Operation:
    """Approximates within the ISA's bound, by cutting the result. These are not the hardware's bits."""

    def compute(a: Array) -> Array:
        close = _APPROXIMATED[name](_wide(a))
        if t == "f64":
            return (close.view(np.uint64) >> 32 << 32).view(np.float64) if ftz else close
        overflowed = close.astype(np.float32)
        return np.where(np.isinf(overflowed), overflowed, narrowed(t, "rz", close).view(np.float32))

    return _operation(compute, ftz, t, t)


@opcodes(r"div\.(?:approx|full)(\.ftz)?\.f32")
def _approximate_quotient(ftz: str | None) -> Operation:
    def compute(a: Array, b: Array) -> Array:
        fraction, exponent = np.frexp(b)
        quotient: Array = np.ldexp(_wide(a) * _wide(1 / fraction), -exponent).astype(np.float32)
        return quotient

    return _operation(compute, ftz, "f32", "f32", "f32")


def extreme(name: str, keeps_nan: bool, a: Array, b: Array) -> Array:
    a_wins = (
        np.where(a == b, np.signbit(a), a < b) if name == "min" else np.where(a == b, np.signbit(b), a > b)
    )
    return np.where(a_wins | np.isnan(a if keeps_nan else b), a, b)


@opcodes(r"(min|max)(\.ftz)?(\.NaN)?\.(f32|f64)")
def _extreme(name: str, ftz: str | None, keeps_nan: str | None, t: str) -> Operation:
    return _operation(partial(extreme, name, bool(keeps_nan)), ftz, t, t, t)


@opcodes(r"copysign\.(f32|f64)")
def _copy_sign(t: str) -> Operation:
    return Operation(lambda sign, size: np.copysign(size, sign), (t,), (t, t))


def compared(relation: str | None, or_unordered: str | None, test: str | None, a: Array, b: Array) -> Array:
    if relation and relation != "ne" and not or_unordered:
        return RELATIONS[relation](a, b)
    unordered: Array = np.isnan(a) | np.isnan(b)
    if not relation:
        return unordered if test == "nan" else ~unordered
    return RELATIONS[relation](a, b) | unordered if or_unordered else (a != b) & ~unordered


@opcodes(rf"setp\.(?:(eq|ne|lt|le|gt|ge)(u)?|(num|nan)){_FLOAT}")
def _compare(
    relation: str | None, or_unordered: str | None, test: str | None, ftz: str | None, t: str
) -> Operation:
    return _operation(partial(compared, relation, or_unordered, test), ftz, "pred", t, t)


@opcodes(r"set\.(?:(eq|ne|lt|le|gt|ge)(u)?|(num|nan))\.f32\.f32")
def _set(relation: str | None, or_unordered: str | None, test: str | None) -> Operation:
    return alike(lambda a, b: compared(relation, or_unordered, test, a, b).astype(np.float32), "f32", 2)


@opcodes(r"cvt(?:\.(r[nzmp]i?))?(\.ftz)?(\.sat)?\.(b?f16|f32|f64)\.(b?f16|f32|f64)")
def _between_floats(
    mode: str | None, ftz: str | None, saturate: str | None, target: str, source: str
) -> Operation:
    def compute(a: Array) -> Array:
        x = as_f64(a, source)
        if mode in _TO_WHOLE:
            x = _TO_WHOLE[mode](x)
        if saturate:
            x = np.where(x > 0, np.minimum(x, 1), 0)
        if target == "bf16" or width_of(target) < width_of(source):
            return narrowed(target, (mode or "rn")[:2], x).view(DTYPES[target])
        return x.astype(DTYPES[target])

    return _operation(compute, ftz, target, source)


@opcodes(rf"cvt{_MODE}(?:\.ftz)?\.(b?f16|f32|f64)\.([su](?:8|16|32|64))")
def _from_integer(mode: str, target: str, source: str) -> Operation:
    def compute(a: Array) -> Array:
        magnitude = np.abs(a.astype(np.int64)).view(np.uint64) if source[0] == "s" else a.astype(np.uint64)
        return rounded(target, mode, a < 0, magnitude, 0)

    return Operation(compute, (target,), (source,))


@opcodes(r"cvt\.(r[nzmp]i)(\.ftz)?(?:\.sat)?\.([su](?:8|16|32|64))\.(b?f16|f32|f64)")
def _to_integer(mode: str, ftz: str | None, target: str, source: str) -> Operation:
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

    return _operation(compute, ftz, target, source)
