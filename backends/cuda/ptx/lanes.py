"""Integer instructions that treat a word as two or four lanes. Their operands take no lane selectors."""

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
