"""Integer, bitwise and predicate instructions, and comparisons.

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
    """Applies a function to each part of type `t` in words of 32 bits."""

    def of_words(*words: Array) -> Array:
        lanes = (np.ascontiguousarray(word).view(DTYPES[t]) for word in np.broadcast_arrays(*words))
        return compute(*lanes).view(np.uint32)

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


@opcodes(r"lop3\.b32")
def _by_truth_table() -> Operation:
    def compute(a: Array, b: Array, c: Array, table: Array) -> Array:
        result: Array = np.zeros(1, np.uint32)
        for row in range(8):
            minterm = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            result = result | minterm * (table >> row & 1)
        return result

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


@opcodes(r"mul24\.lo\.([su]32)")
def _multiply_24_bits(t: str) -> Operation:
    return alike(lambda a, b: (a << 8 >> 8) * (b << 8 >> 8), t, 2)


@opcodes(r"(add|sub|mad)(c)?(\.lo|\.hi)?(\.cc)?\.([su](?:32|64))")
def _with_carry(name: str, reads: str | None, part: str | None, writes: str | None, t: str) -> Operation:
    bits = DTYPES[unsigned(t)]

    def compute(*sources: Array) -> Array | tuple[Array, Array]:
        *terms, carry = sources if reads else (*sources, np.zeros(1, np.bool_))
        if name == "mad":
            terms = [(high_product if part == ".hi" else np.multiply)(*terms[:2]), terms[2]]
        a, b = (term.view(bits) for term in terms)
        total = a - b - carry if name == "sub" else a + b + carry
        carry_out = (
            np.where(carry, a <= b, a < b) if name == "sub" else np.where(carry, total <= a, total < a)
        )
        return (total, carry_out) if writes else total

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


@opcodes(r"(shl|shr)\.([bsu](?:16|32|64))")
def _shift(name: str, t: str) -> Operation:
    shift = np.left_shift if name == "shl" else np.right_shift

    def compute(a: Array, n: Array) -> Array:
        shifted: Array = shift(a, min(int(n[0]), 64) if len(n) == 1 else np.minimum(n, 64).astype(a.dtype))
        return shifted

    return Operation(compute, (t,), (t, "u32"))


def _joined(low: Array, high: Array) -> Array:
    joined: Array = high.astype(np.uint64) << 32 | low
    return joined


@opcodes(r"shf\.([lr])\.(wrap|clamp)\.b32")
def _funnel_shift(direction: str, mode: str) -> Operation:
    def compute(low: Array, high: Array, count: Array) -> Array:
        count = count & 31 if mode == "wrap" else np.minimum(count, 32)
        return (_joined(low, high) >> (32 - count if direction == "l" else count)).astype(np.uint32)

    return alike(compute, "b32", 3)


@opcodes(r"(popc|clz)\.(b32|b64)")
def _count_bits(name: str, t: str) -> Operation:
    def compute(a: Array) -> Array:
        count = np.bitwise_count(a) if name == "popc" else width_of(t) - bit_length(a.astype(np.uint64))
        return count.astype(np.uint32)

    return Operation(compute, ("u32",), (t,))


@opcodes(r"bfind(\.shiftamt)?\.(u32|u64)")
def _find_bit(as_shift: str | None, t: str) -> Operation:
    def compute(a: Array) -> Array:
        length = bit_length(a.astype(np.uint64))
        return np.where(a == 0, -1, width_of(t) - length if as_shift else length - 1).astype(np.uint32)

    return Operation(compute, ("u32",), (t,))


@opcodes(r"brev\.(b32|b64)")
def _reverse(t: str) -> Operation:
    mirrored = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
    return alike(lambda a: mirrored[a.byteswap().view(np.uint8)].view(a.dtype), t, 1)


def _ones(count: Array, t: str) -> Array:
    bits = DTYPES[unsigned(t)]
    ones: Array = ~(~np.zeros(1, bits) << (count & 0xFF).astype(bits))
    return ones.view(DTYPES[t])


@opcodes(r"bfe\.([su](?:32|64))")
def _extract_field(t: str) -> Operation:
    def compute(a: Array, position: Array, length: Array) -> Array:
        mask = _ones(length, t)
        field: Array = a >> (position & 0xFF).astype(a.dtype) & mask
        negative = field & ~_ones(np.maximum(length & 0xFF, 1) - 1, t) != 0
        return np.where(negative, field | ~mask, field) if t[0] == "s" else field

    return Operation(compute, (t,), (t, "u32", "u32"))


@opcodes(r"bfi\.(b32|b64)")
def _insert_field(t: str) -> Operation:
    def compute(field: Array, base: Array, position: Array, length: Array) -> Array:
        mask = _ones(length, t) << (position & 0xFF)
        inserted: Array = base & ~mask | field << (position & 0xFF) & mask
        return inserted

    return Operation(compute, (t,), (t, t, "u32", "u32"))


@opcodes(r"prmt\.b32")
def _permute() -> Operation:
    def compute(low: Array, high: Array, selectors: Array) -> Array:
        result: Array = np.zeros(1, np.uint32)
        for place in range(4):
            selector = selectors >> 4 * place
            byte = (_joined(low, high) >> 8 * (selector & 7)).astype(np.uint32) & 0xFF
            result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * place
        return result

    return alike(compute, "b32", 3)


@opcodes(r"prmt\.b32\.f4e")
def _four_bytes_from() -> Operation:
    return alike(lambda low, high, at: (_joined(low, high) >> 8 * (at & 3)).astype(np.uint32), "b32", 3)


RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


@opcodes(r"setp\.(eq|ne)\.(b16|b32|b64)")
@opcodes(rf"setp\.(eq|ne|lt|le|gt|ge)\.{_INTEGER}")
@opcodes(r"setp\.(lo|ls|hi|hs)\.(u16|u32|u64)")
def _compare(relation: str, t: str) -> Operation:
    return Operation(RELATIONS[_UNSIGNED_RELATIONS.get(relation, relation)], ("pred",), (t, t))


@opcodes(r"cvt(\.sat)?\.([su](?:8|16|32|64))\.([su](?:8|16|32|64))")
def _convert(saturate: str | None, target: str, source: str) -> Operation:
    ranges = np.iinfo(DTYPES[target]), np.iinfo(DTYPES[source])
    low, high = max(r.min for r in ranges), min(r.max for r in ranges)
    return Operation(
        lambda a: (a.clip(low, high) if saturate else a).astype(DTYPES[target]), (target,), (source,)
    )
