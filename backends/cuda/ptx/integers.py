"""Integer, bitwise and predicate instructions.

NumPy gives 0, or the sign, for a shift by the width or more. That is PTX's clamping, and unlike x86.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from conformance.backends.cuda.ptx.operations import (
    DTYPES,
    Operation,
    alike,
    junk,
    opcodes,
    unsigned,
    width_of,
)
from conformance.ops.ir.types import Array, chosen

_INTEGER = "([su](?:16|32|64))"
_ANY = "([bsuf](?:16|32|64))"
_LOW = 0xFFFFFFFF

COMBINE: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
COMBINE |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def bit_length(x: Array) -> Array:
    """Counts the bits of u64 values. Without neighbouring ones, a conversion cannot round up a power."""
    exponent: Array = np.frexp((x & ~(x >> 1)).astype(np.float64))[1]
    return exponent.astype(np.int64)


def high_product(a: Array, b: Array) -> Array:
    """Gives the upper half of the full product."""
    if a.itemsize < 8:
        wide = np.dtype(f"{a.dtype.kind}{2 * a.itemsize}")
        high: Array = (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)
    elif a.dtype.kind == "i":
        high = high_product(a.view(np.uint64), b.view(np.uint64)).view(np.int64)
        high = high - (a >> 63 & b) - (b >> 63 & a)
    else:
        a0, a1, b0, b1 = a & _LOW, a >> 32, b & _LOW, b >> 32
        middle = a1 * b0 + (a0 * b0 >> 32)
        high = a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & _LOW) >> 32)
    return high


def in_lanes(compute: Callable[..., Array], t: str) -> Callable[..., Array]:
    """Applies a function to each part of type `t` in unsigned words."""

    def of_words(*words: Array) -> Array:
        lanes = (np.ascontiguousarray(word).view(DTYPES[t]) for word in np.broadcast_arrays(*words))
        return compute(*lanes).view(words[0].dtype)

    return of_words


@opcodes(rf"(add|sub|min|max)\.{_INTEGER}")
@opcodes(r"(and|or|xor)\.(pred|b16|b32|b64)")
def _binary(name: str, t: str) -> Operation:
    # Sums wrap alike in either sign, and registers hold unsigned bits.
    return alike(COMBINE[name], t if name in ("min", "max") else unsigned(t), 2)


@opcodes(r"(abs|neg)\.(s16|s32|s64)")
@opcodes(r"(not)\.(pred|b16|b32|b64)")
def _unary(name: str, t: str) -> Operation:
    functions: dict[str, np.ufunc] = {"abs": np.abs, "neg": np.negative, "not": np.invert}
    return alike(functions[name], t, 1)


@opcodes(r"cnot\.(b16|b32|b64)")
def _is_zero(t: str) -> Operation:
    return alike(lambda a: (a == 0).astype(DTYPES[t]), unsigned(t), 1)


@opcodes(r"lop3(?:\.(and|or))?\.b32")
def _by_truth_table(combine: str | None) -> Operation:
    def compute(a: Array, b: Array, c: Array, table: Array) -> Array:
        result: Array = np.zeros(1, np.uint32)
        for row in range(8):
            minterm = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            result = result | minterm * (table >> row & 1)
        return result

    def with_predicate(a: Array, b: Array, c: Array, table: Array, other: Array) -> tuple[Array, Array]:
        result = compute(a, b, c, table)
        return result, COMBINE[str(combine)](result != 0, other)

    if combine:
        return Operation(with_predicate, ("b32", "pred"), (*["b32"] * 4, "pred"))
    return alike(compute, "b32", 4)


@opcodes(r"mov\.(pred|[bsuf](?:16|32|64))")
def _move(t: str) -> Operation:
    return alike(lambda a: a, t, 1)


# The decoder's names for a `mov` with a vector on its right, and on its left.
@opcodes(r"(pack|unpack)([24])\.b(32|64)")
@opcodes(r"(pack|unpack)(2)\.b(16)")
def _repack(name: str, count: str, width: str) -> Operation:
    step = int(width) // int(count)
    whole, part, shifts = f"b{width}", f"b{step}", range(0, int(width), step)

    def pack(*parts: Array) -> Array:
        placed: list[Array] = [x.astype(DTYPES[whole]) << n for x, n in zip(parts, shifts, strict=True)]
        return reduce(lambda low, high: low | high, placed)

    if name == "pack":
        return Operation(pack, (whole,), (part,) * len(shifts))
    return Operation(
        lambda a: [(a >> n).astype(DTYPES[part]) for n in shifts], (part,) * len(shifts), (whole,)
    )


@opcodes(rf"selp\.{_ANY}")
def _select(t: str) -> Operation:
    def select(a: Array, b: Array, which: Array) -> Array:
        return (a if which[0] else b) if len(which) == 1 else chosen(which, a, b)

    return Operation(select, (t,), (t, t, "pred"))


@opcodes(rf"(mul|mad)\.(lo|hi)\.{_INTEGER}")
@opcodes(r"(mul|mad)\.(wide)\.([su](?:16|32))")
def _multiply(name: str, part: str, t: str) -> Operation:
    result = f"{t[0]}{2 * width_of(t)}" if part == "wide" else t

    def product(a: Array, b: Array) -> Array:
        return high_product(a, b) if part == "hi" else np.multiply(a, b, dtype=DTYPES[result])

    if name == "mul":
        return Operation(product, (result,), (t, t))
    return Operation(lambda a, b, c: product(a, b) + c, (result,), (t, t, result))


def _clamped(x: Array) -> Array:
    return x.clip(-(2**31), 2**31 - 1).astype(np.int32)


@opcodes(r"(add|sub)\.sat\.s32")
def _saturating(name: str) -> Operation:
    return alike(lambda a, b: _clamped(COMBINE[name](a, b, dtype=np.int64)), "s32", 2)


@opcodes(r"mad\.hi\.sat\.s32")
def _saturating_high_product() -> Operation:
    return alike(lambda a, b, c: _clamped(high_product(a, b).astype(np.int64) + c), "s32", 3)


@opcodes(r"(mul|mad)24\.(lo|hi)()\.([su]32)")
@opcodes(r"(mad)24\.(hi)(\.sat)\.(s32)")
def _multiply_24_bits(name: str, part: str, sat: str, t: str) -> Operation:
    def compute(a: Array, b: Array, *c: Array) -> Array:
        product = np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64)
        total: Array = (product >> 16 * (part == "hi")) + sum(c)
        return _clamped(total) if sat else total.astype(DTYPES[t])

    return alike(compute, t, 2 if name == "mul" else 3)


@opcodes(r"(add|sub)(c)?()(\.cc)?\.([su](?:32|64))")
@opcodes(r"(mad)(c)?(\.lo|\.hi)(\.cc)?\.([su](?:32|64))")
def _with_carry(name: str, reads: str | None, part: str, writes: str | None, t: str) -> Operation:
    """Subtracts as the hardware does, by adding the complement, so the flag is set where nothing is borrowed.

    The ISA speaks of a borrow instead. That differs only where an addition and a subtraction share a chain.
    """
    bits = DTYPES[unsigned(t)]

    def compute(*sources: Array) -> Array | tuple[Array, Array]:
        *terms, carry = sources if reads else (*sources, np.array([name == "sub"]))
        if name == "mad":
            terms = [(high_product if part == ".hi" else np.multiply)(*terms[:2]), terms[2]]
        a, b = (term.view(bits) for term in terms)
        total = a + (~b if name == "sub" else b) + carry
        return (total, np.where(carry, total <= a, total < a)) if writes else total

    sources = (t,) * (3 if name == "mad" else 2) + ("pred",) * bool(reads)
    results = (t, "pred") if writes else (t,)
    return Operation(compute, results, sources, reads_carry=bool(reads), writes_carry=bool(writes))


@opcodes(rf"(div|rem)\.{_INTEGER}")
def _divide(name: str, t: str) -> Operation:
    def compute(a: Array, b: Array) -> Array:
        if t[0] == "u" and len(b) == 1 and b[0]:
            quotient: Array = a // b[0]  # NumPy divides by one number much faster
            return a - quotient * b[0] if name == "rem" else quotient
        # Hardware's all ones for x / 0 is what the op asks for too, but the ISA does not promise it.
        undefined = (b == 0) | ((a == np.iinfo(a.dtype).min) & (b == -1) if t[0] == "s" else False)
        divisor = np.where(undefined, 1, b)
        rest = np.fmod(a, divisor)
        return np.where(undefined, junk(t), rest if name == "rem" else (a - rest) // divisor)

    return alike(compute, t, 2)


@opcodes(rf"sad\.{_INTEGER}")
def _sum_of_distance(t: str) -> Operation:
    return alike(lambda a, b, c: c + (np.maximum(a, b) - np.minimum(a, b)), t, 3)


@opcodes(r"dp4a\.([su])32\.([su])32")
def _dot_of_bytes(*signs: str) -> Operation:
    def compute(a: Array, b: Array, total: Array) -> Array:
        for shift in range(0, 32, 8):
            x, y = ((v >> shift).astype(DTYPES[f"{s}8"]) for v, s in zip((a, b), signs, strict=True))
            total = total + np.multiply(x, y, dtype=np.int32).view(np.uint32)
        return total

    return alike(compute, "b32", 3)


@opcodes(r"dp2a\.(lo|hi)\.([su])32\.([su])32")
def _dot_of_halves_and_bytes(part: str, half_sign: str, byte_sign: str) -> Operation:
    def compute(a: Array, b: Array, total: Array) -> Array:
        for place in range(2):
            half = (a >> 16 * place).astype(DTYPES[f"{half_sign}16"])
            byte = (b >> 8 * place + 16 * (part == "hi")).astype(DTYPES[f"{byte_sign}8"])
            total = total + np.multiply(half, byte, dtype=np.int32).view(np.uint32)
        return total

    return alike(compute, "b32", 3)


@opcodes(r"(shl(?=\.b)|shr)\.([bsu](?:16|32|64))")
def _shift(name: str, t: str) -> Operation:
    shift = np.left_shift if name == "shl" else np.right_shift

    def compute(a: Array, n: Array) -> Array:
        shifted: Array = shift(a, min(int(n[0]), 64) if len(n) == 1 else np.minimum(n, 64).astype(a.dtype))
        return shifted

    return Operation(compute, (t,), (t, "u32"))


RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
