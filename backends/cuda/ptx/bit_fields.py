"""Instructions that count, find, extract and rearrange the bits and bytes of a word."""

import numpy as np

from conformance.backends.cuda.ptx.integers import bit_length
from conformance.backends.cuda.ptx.operations import (
    DTYPES,
    Operation,
    alike,
    junk,
    opcodes,
    unsigned,
    width_of,
)
from conformance.ops.ir.types import Array

# What each of prmt's modes selects, by the last two bits of its third operand.
_SELECTORS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _joined(low: Array, high: Array) -> Array:
    joined: Array = high.astype(np.uint64) << 32 | low
    return joined


@opcodes(r"shf\.([lr])\.(wrap|clamp)\.b32")
def _funnel_shift(direction: str, mode: str) -> Operation:
    def compute(low: Array, high: Array, count: Array) -> Array:
        count = _limited(count, mode)
        shifted: Array = _joined(low, high) >> (32 - count if direction == "l" else count)
        return shifted.astype(np.uint32)

    return Operation(compute, ("b32",), ("b32", "b32", "u32"))


@opcodes(r"(popc|clz)\.(b32|b64)")
def _count_bits(name: str, t: str) -> Operation:
    def compute(a: Array) -> Array:
        count = np.bitwise_count(a) if name == "popc" else width_of(t) - bit_length(a.astype(np.uint64))
        return count.astype(np.uint32)

    return Operation(compute, ("u32",), (t,))


@opcodes(r"bfind(\.shiftamt)?\.([su](?:32|64))")
def _find_bit(as_shift: str | None, t: str) -> Operation:
    def compute(a: Array) -> Array:
        length = bit_length(np.where(a < 0, ~a, a).astype(np.uint64))
        return np.where(length == 0, -1, width_of(t) - length if as_shift else length - 1).astype(np.uint32)

    return Operation(compute, ("u32",), (t,))


@opcodes(r"fns\.b32")
def _find_nth_bit() -> Operation:
    def compute(mask: Array, base: Array, offset: Array) -> Array:
        wanted, seen, found = np.abs(offset.astype(np.int64)), np.zeros(1, np.int64), np.full(1, -1)
        for distance in range(32):
            place = base + distance * np.sign(offset).astype(np.int64)
            is_set = mask >> place.view(np.uint64) & 1  # a place below 0 wraps to a huge count
            seen = seen + (is_set != 0)
            found = np.where((found < 0) & (seen == np.maximum(wanted, 1)), place, found)
        return np.where(base > 31, junk("u32"), found.astype(np.uint32))

    return Operation(compute, ("u32",), ("u32", "u32", "s32"))


@opcodes(r"brev\.(b32|b64)")
def _reverse(t: str) -> Operation:
    mirrored = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
    return alike(lambda a: mirrored[a.byteswap().view(np.uint8)].view(a.dtype), t, 1)


def _ones(count: Array, t: str) -> Array:
    bits = DTYPES[unsigned(t)]
    ones: Array = ~(~np.zeros(1, bits) << (count & 0xFF).astype(bits))
    return ones.view(DTYPES[t])


def _limited(count: Array, mode: str) -> Array:
    return count & 31 if mode == "wrap" else np.minimum(count, 32)


@opcodes(r"bmsk\.(wrap|clamp)\.b32")
def _mask(mode: str) -> Operation:
    return alike(lambda at, length: _ones(_limited(length, mode), "u32") << _limited(at, mode), "u32", 2)


@opcodes(r"szext\.(wrap|clamp)\.([su]32)")
def _extend(mode: str, t: str) -> Operation:
    def compute(a: Array, length: Array) -> Array:
        spare = (32 - _limited(length, mode)).view(a.dtype)
        extended: Array = a << spare >> spare
        return extended

    return Operation(compute, (t,), (t, "u32"))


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


@opcodes(rf"prmt\.b32(?:\.({'|'.join(_SELECTORS)}))?")
def _permute(mode: str | None) -> Operation:
    def compute(low: Array, high: Array, selectors: Array) -> Array:
        if mode:
            selectors = np.array(_SELECTORS[mode], np.uint32)[selectors & 3]
        result: Array = np.zeros(1, np.uint32)
        for place in range(4):
            selector = selectors >> 4 * place
            byte = (_joined(low, high) >> 8 * (selector & 7)).astype(np.uint32) & 0xFF
            result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * place
        return result

    return Operation(compute, ("b32",), ("b32", "b32", "u32"))
