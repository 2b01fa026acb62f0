"""CUDA's integer functions and intrinsics, and those that treat a word as two or four lanes."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from conformance.commands.builtins.function import Builtin, Operands
from conformance.commands.builtins.promises import fixed
from conformance.commands.builtins.rows.cuda_row import row
from conformance.commands.builtins.rows.integers import of_integers
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import I8, I16, I32, I64, U8, U16, U32, U64, Array, Type
from conformance.ops.oracles.allowed import Allowed


def _low_24(t: Type, x: int) -> int:
    return (x & 0xFFFFFF) - (x << 1 & 1 << 24) * t.is_signed


def _byte_perm(_: Type, x: int, y: int, selectors: int) -> int:
    source = (y << 32 | x).to_bytes(8, "little")
    return int.from_bytes([source[selectors >> 4 * n & 7] for n in range(4)], "little")


def _parts(t: Type, x: int, size: int) -> list[int]:
    """Splits a word into parts of so many bytes, which have its signedness."""
    word = (x & t.all_ones).to_bytes(4, "little")
    return [int.from_bytes(word[n : n + size], "little", signed=t.is_signed) for n in range(0, 4, size)]


def _dot(first: list[int], second: list[int]) -> int:
    return sum(x * y for x, y in zip(first, second, strict=True))


# Each function of a type and its operands, by its names and their first operands' types.
_FUNCTIONS: tuple[tuple[dict[str, Type], Callable[..., int]], ...] = (
    ({"__brev": U32, "__brevll": U64}, lambda t, x: int(f"{x:0{t.width}b}"[::-1], 2)),
    ({"__byte_perm": U32}, _byte_perm),
    ({"__clz": I32, "__clzll": I64}, lambda t, x: t.width - (x & t.all_ones).bit_length()),
    ({"__ffs": I32, "__ffsll": I64}, lambda t, x: (x & -x).bit_length()),
    ({"__funnelshift_l": U32}, lambda t, low, high, n: (high << 32 | low) << (n & 31) >> 32),
    ({"__funnelshift_lc": U32}, lambda t, low, high, n: (high << 32 | low) << min(n, 32) >> 32),
    ({"__funnelshift_r": U32}, lambda t, low, high, n: (high << 32 | low) >> (n & 31)),
    ({"__funnelshift_rc": U32}, lambda t, low, high, n: (high << 32 | low) >> min(n, 32)),
    ({"__hadd": I32, "__uhadd": U32}, lambda t, x, y: (x + y) >> 1),
    ({"__mul24": I32, "__umul24": U32}, lambda t, x, y: _low_24(t, x) * _low_24(t, y)),
    (
        {"__mulhi": I32, "__umulhi": U32, "__mul64hi": I64, "__umul64hi": U64},
        lambda t, x, y: x * y >> t.width,
    ),
    ({"__popc": U32, "__popcll": U64}, lambda t, x: x.bit_count()),
    ({"__rhadd": I32, "__urhadd": U32}, lambda t, x, y: (x + y + 1) >> 1),
    ({"__sad": I32, "__usad": U32}, lambda t, x, y, z: abs(x - y) + z),
    ({"llabs": I64}, lambda t, x: abs(x)),
    ({"umax": U32, "llmax": I64, "ullmax": U64}, lambda t, x, y: max(x, y)),
    ({"umin": U32, "llmin": I64, "ullmin": U64}, lambda t, x, y: min(x, y)),
)
_OVERLOADED: tuple[tuple[str, tuple[Type, ...], Callable[..., int]], ...] = (
    ("abs", (I32, I64), lambda t, x: abs(x)),
    ("max", (I32, U32, I64, U64), lambda t, x, y: max(x, y)),
    ("min", (I32, U32, I64, U64), lambda t, x, y: min(x, y)),
    ("__dp4a", (I32, U32), lambda t, x, y, z: _dot(_parts(t, x, 1), _parts(t, y, 1)) + z),
    ("__dp2a_lo", (I32, U32), lambda t, x, y, z: _dot(_parts(t, x, 2), _parts(t, y, 1)[:2]) + z),
    ("__dp2a_hi", (I32, U32), lambda t, x, y, z: _dot(_parts(t, x, 2), _parts(t, y, 1)[2:]) + z),
)
_COUNTS = ("__clz", "__ffs", "__popc")  # these give an int for any operand


def _row(name: str, t: Type, function: Callable[..., int]) -> Builtin:
    types, result = (t,) * (function.__code__.co_argcount - 1), I32 if name.startswith(_COUNTS) else t
    if name == "__sad":
        types, result = (I32, I32, U32), U32
    return row(
        name,
        "integer",
        types,
        (result,),
        of_integers(types, result, partial(function, t)),
        domain=(lambda x: x != t.min) if name.endswith("abs") else None,
        aim=partial(_extreme_lanes, types) if name.startswith("__dp") else None,
    )


# Functions of lanes as i64, by the stem of their names and the letters for signed and unsigned that follow
# it. A lone "" is unsigned. Doubled, as in "ss" and "us", a letter means that the result saturates.
_RELATIONS = {"eq": ("",), "ne": ("",)} | dict.fromkeys(("ge", "gt", "le", "lt"), ("s", "u"))
_SIMD: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "abs": (lambda x: np.abs(x), ("", "ss")),
    "absdiff": (lambda x, y: np.abs(x - y), ("s", "u")),
    "add": (lambda x, y: x + y, ("", "ss", "us")),
    "avg": (lambda x, y: np.sign(x + y) * (np.abs(x + y) + 1 >> 1), ("s", "u")),
    "hadd": (lambda x, y: x + y >> 1, ("u",)),
    "max": (lambda x, y: np.maximum(x, y), ("s", "u")),
    "min": (lambda x, y: np.minimum(x, y), ("s", "u")),
    "neg": (lambda x: -x, ("", "ss")),
    "sad": (lambda x, y: np.abs(x - y), ("s", "u")),
    "sub": (lambda x, y: x - y, ("", "ss", "us")),
}
_LANES = {2: (U16, I16), 4: (U8, I8)}
_DPX_LANES = {"s32": I32, "u32": U32, "s16x2": I16, "u16x2": U16}


def _extreme_lanes(types: tuple[Type, ...], stream: Stream, count: int) -> Operands:
    """Draws words whose bytes lie at the ends of the signed and unsigned ranges, so that lanes often tie."""
    ends = np.array([0, 0, 1, 0x7F, 0x80, 0x81, 0xFE, 0xFF, 0xFF], np.uint8)
    return tuple(ends[stream.below(4 * count, len(ends))].view(t.dtype) for t in types)


def _by_lane(name: str, word: Type, lane: Type, count: int, function: Callable[..., Array]) -> Builtin:
    def compute(*words: Array) -> Allowed:
        values = function(*(np.ascontiguousarray(x).view(lane.dtype).astype(np.int64) for x in words))
        if name.startswith("__vsad"):
            return Allowed(word, values.reshape(len(words[0]), -1).sum(axis=1).astype(word.dtype))
        return Allowed(word, values.astype(lane.dtype).view(word.dtype))

    types = (word,) * count
    return row(name, "integer", types, (word,), fixed(types, compute), aim=partial(_extreme_lanes, types))


def _saturating(lane: Type, function: Callable[..., Array], *lanes: Array) -> Array:
    return function(*lanes).clip(lane.min, lane.max)


def _compared(relation: str, truth: int, x: Array, y: Array) -> Array:
    found: Array = getattr(operator, relation)(x, y) * truth
    return found


def _simd_rows() -> Iterator[Builtin]:
    for size, (unsigned, signed) in _LANES.items():
        for stem, (function, endings) in _SIMD.items():
            for ending in endings:
                lane = signed if ending.startswith("s") or stem == "abs" else unsigned
                own = partial(_saturating, lane, function) if len(ending) == 2 else function
                yield _by_lane(f"__v{stem}{ending}{size}", U32, lane, function.__code__.co_argcount, own)
        for (relation, endings), (stem, truth) in product(_RELATIONS.items(), (("cmp", -1), ("set", 1))):
            for ending in endings:
                lane, own = signed if ending == "s" else unsigned, partial(_compared, relation, truth)
                yield _by_lane(f"__v{stem}{relation}{ending}{size}", U32, lane, 2, own)


def _extreme(name: str, lane: Type, *lanes: Array) -> Array:
    """Computes a function such as __viaddmax_s32_relu from the parts of its name."""
    if "add" in name:
        lanes = (lanes[0] + lanes[1]).astype(lane.dtype).astype(np.int64), lanes[2]
    best: Array = (np.maximum if "max" in name else np.minimum).reduce(lanes)
    return np.maximum(best, 0) if name.endswith("relu") else best


def _dpx_rows() -> Iterator[Builtin]:
    forms = product(("max", "min"), ("{}", "{}3", "add{}"), _DPX_LANES.items(), ("", "_relu"))
    for extreme, form, (kind, lane), relu in forms:
        if (lane.is_signed or not relu) and (relu or form != "{}"):
            name, word = f"__vi{form.format(extreme)}_{kind}{relu}", I32 if lane is I32 else U32
            yield _by_lane(name, word, lane, 2 if form == "{}" else 3, partial(_extreme, name, lane))


def rows() -> Iterator[Builtin]:
    yield from (_row(name, t, function) for names, function in _FUNCTIONS for name, t in names.items())
    yield from (_row(name, t, function) for name, types, function in _OVERLOADED for t in types)
    yield from _simd_rows()
    yield from _dpx_rows()
