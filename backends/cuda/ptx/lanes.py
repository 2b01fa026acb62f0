"""Video instructions, and others that treat a word as lanes of integers. Operands take no lane selectors."""

from collections.abc import Callable

import numpy as np

from conformance.backends.cuda.ptx.integers import COMBINE, RELATIONS, in_lanes
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, alike, opcodes
from conformance.ops.ir.types import Array

_VIDEO: dict[str, Callable[[Array, Array], Array]] = {
    **{name: COMBINE[name] for name in ("add", "sub", "min", "max")},
    "avrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    "absdiff": lambda a, b: np.abs(a - b),
}


@opcodes(r"(add|min|max)\.([su]16)x2()")
@opcodes(r"(min|max)\.(s16)x2(\.relu)")
@opcodes(r"(min|max)\.(s32)(\.relu)")
def _packed(name: str, t: str, relu: str) -> Operation:
    def compute(a: Array, b: Array) -> Array:
        value: Array = COMBINE[name](a, b)
        return np.maximum(value, 0) if relu else value

    return alike(in_lanes(compute, t), "b32", 2)


@opcodes(r"(min|max)\.relu\.(s16(?=x2)|s32$)(?:x2)?")
def _packed_with_relu_first(name: str, t: str) -> Operation:
    return _packed(name, t, ".relu")


def _video(
    function: Callable[[Array, Array], Array], count: int, signs: tuple[str, str], adds: bool
) -> Operation:
    """Computes each lane without overflow. The lanes are then packed, or added to the third operand."""
    width = 32 // count

    def compute(a: Array, b: Array, c: Array) -> Array:
        total = c.astype(np.int64) * adds
        for shift in range(0, 32, width):
            x, y = (
                (word >> shift).astype(DTYPES[f"{sign}{width}"]).astype(np.int64)
                for word, sign in zip((a, b), signs, strict=True)
            )
            total = total + (function(x, y) if adds else function(x, y) % (1 << width) << shift)
        return total.astype(np.uint32)

    return alike(compute, "b32", 3)


@opcodes(rf"v({'|'.join(_VIDEO)})([24])\.([su])32\.([su])32\.([su])32(\.sat|\.add)?")
def _arithmetic(name: str, count: str, sign: str, first: str, second: str, ending: str | None) -> Operation:
    limits = np.iinfo(DTYPES[f"{sign}{32 // int(count)}"])

    def function(a: Array, b: Array) -> Array:
        return _VIDEO[name](a, b).clip(limits.min, limits.max) if ending == ".sat" else _VIDEO[name](a, b)

    return _video(function, int(count), (first, second), ending == ".add")


@opcodes(r"vset([24])\.([su])32\.([su])32\.(eq|ne|lt|le|gt|ge)(\.add)?")
def _comparison(count: str, first: str, second: str, relation: str, adds: str | None) -> Operation:
    return _video(
        lambda a, b: RELATIONS[relation](a, b).astype(np.int64), int(count), (first, second), bool(adds)
    )


@opcodes(r"v(add|sub|absdiff|min|max)\.([su]32)\.([su]32)\.([su]32)(\.sat)?(\.add)?")
def _whole_word(name: str, t: str, first: str, second: str, sat: str | None, adds: str | None) -> Operation:
    limits = np.iinfo(DTYPES[t])

    def compute(a: Array, b: Array, *c: Array) -> Array:
        value = _VIDEO[name](a.astype(np.int64), b.astype(np.int64))
        total: Array = (value.clip(limits.min, limits.max) if sat else value) + sum(c)
        return total.astype(DTYPES[t])

    return Operation(compute, (t,), (first, second, t) if adds else (first, second))


@opcodes(r"vsh([lr])\.([su]32)\.([su]32)\.u32\.(clamp|wrap)(\.add)?")
def _shift(direction: str, t: str, first: str, mode: str, adds: str | None) -> Operation:
    def compute(a: Array, count: Array, *c: Array) -> Array:
        wide, count = a.astype(np.int64), count & 31 if mode == "wrap" else np.minimum(count, 32)
        return ((wide << count if direction == "l" else wide >> count) + sum(c)).astype(DTYPES[t])

    return Operation(compute, (t,), (first, "u32", t) if adds else (first, "u32"))
