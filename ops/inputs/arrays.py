"""Inputs for array ops: a batch for each awkward size, with a row for each pattern."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import isqrt, prod
from typing import Protocol

import numpy as np

from conformance.ops.inputs.batch import Batch
from conformance.ops.inputs.randomness import Stream
from conformance.ops.inputs.scalars import boundaries
from conformance.ops.ir.types import Array, Type

LONGEST_ROW = 1 << 24

Shape = tuple[int, ...]
Pattern = Callable[[Type, Stream, Shape], Array]  # gives the elements, flat
Sizes = tuple[int, ...]  # of the axes in an op's signature, each once and in order; then a histogram's bins


class Shaped(Protocol):
    """What inputs depend on, of an array op."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> Type: ...
    @property
    def axes(self) -> list[list[str]]: ...


def _numbers(t: Type, stream: Stream, shape: Shape, spread: int = 8) -> Array:
    """Draws floats near enough in size for the order of adding to matter, or integers of every length."""
    count = prod(shape)
    bits = stream.bits(count, t.width)
    if not t.is_float:
        return t.from_bits(
            bits >> stream.below(count, t.width) ^ stream.bits(count, 1) * np.uint64(t.all_ones)
        )
    field = stream.below(count, spread) + np.uint64(t.bias - spread // 2)
    return t.from_bits(bits & np.uint64(t.all_ones ^ t.infinity_bits) | field << np.uint64(t.fraction_bits))


def _by_place(formula: Callable[[Array, Array], Array]) -> Pattern:
    """Makes a pattern from each element's line and column. A vector is one line."""

    def pattern(t: Type, stream: Stream, shape: Shape) -> Array:
        return formula(*np.divmod(np.arange(prod(shape)), shape[-1] or 1)).astype(t.dtype)

    return pattern


def _with_some(*specials: Callable[[Type], int]) -> Pattern:
    """Plants one element with each of these bit patterns. Integers get their extremes instead."""

    def pattern(t: Type, stream: Stream, shape: Shape) -> Array:
        values = _numbers(t, stream, shape)
        for special in specials if len(values) else ():
            values[stream.below(1, len(values))] = t.from_bits(special(t))
        return values

    return pattern


def _infinity(t: Type) -> int:
    return t.infinity_bits if t.is_float else t.max


def _negative_infinity(t: Type) -> int:
    return t.infinity_bits | t.sign_bit if t.is_float else -t.min


def _fade(t: Type, stream: Stream, shape: Shape) -> Array:
    """Halves again and again, from just above the subnormals down to zero."""
    count, width = prod(shape), t.precision + 2 if t.is_float else t.width
    shifts = (np.arange(count) * width // max(count, 1)).astype(np.uint64)
    return t.from_bits(stream.bits(count, width) >> shifts | stream.bits(count, 1) << np.uint64(t.width - 1))


def _cancelling(t: Type, stream: Stream, shape: Shape) -> Array:
    """Draws large values and their negations, in any order, around one small survivor or two."""
    count = prod(shape)
    large = _numbers(t, stream, (max(count - 1, 0) // 2,), t.bias if t.is_float else 0)
    values = np.concatenate([large, -large, _numbers(t, stream, (count - 2 * len(large),))])
    return values[stream.bits(count).argsort(kind="stable")]


def _near_a_tie(t: Type, stream: Stream, shape: Shape) -> Array:
    """Draws a number, half of its last place, and perhaps something far smaller that decides the tie."""
    values = np.zeros(prod(shape), t.dtype)
    parts = _numbers(t, stream, (3,), 1)
    if t.is_float:
        parts[1:] = np.ldexp(np.sign(parts[1:]), [-t.precision, -4 * t.precision])
    values[stream.bits(len(values)).argsort(kind="stable")[:3]] = parts[: len(values)]
    return values


def _edges(t: Type, stream: Stream, shape: Shape) -> Array:
    values = t.from_bits(boundaries(t))
    finite = values[np.isfinite(values)]
    return finite[stream.below(prod(shape), len(finite))]


def _strided(t: Type, stream: Stream, shape: Shape) -> Array:
    """Draws zeros but for every few elements, so that a wrong stride finds the wrong ones."""
    values, stride = _numbers(t, stream, shape), (2, 3, 32, 33)[int(stream.below(1, 4)[0])]
    return np.where(np.arange(len(values)) % stride == 0, values, t.dtype.type(0))


PATTERNS: dict[str, Pattern] = {
    "random": _numbers,
    "gradient": _by_place(lambda i, j: 3 * i + j + 1),
    "falling gradient": _by_place(lambda i, j: 4096 - 3 * i - j),
    "zero": _by_place(lambda i, j: 0 * j),
    "identity": _by_place(lambda i, j: i == j),
    "checkerboard": _by_place(lambda i, j: 1 - (i + j) % 2 * 2),
    "negative zero": lambda t, stream, shape: t.from_bits(np.full(prod(shape), t.sign_bit, np.uint64)),
    "both zeros": lambda t, stream, shape: t.from_bits(stream.bits(prod(shape), 1) << np.uint64(t.width - 1)),
    "negative": lambda t, stream, shape: -np.abs(_numbers(t, stream, shape)),
    "wide range": lambda t, stream, shape: _numbers(t, stream, shape, 60),
    "subnormal fade": _fade,
    "subnormals": lambda t, stream, shape: t.from_bits(
        stream.bits(prod(shape), t.width) & np.uint64(t.sign_bit | 0xFFFFF)
    ),
    "one NaN": _with_some(lambda t: t.all_ones),
    "two NaNs": _with_some(lambda t: t.all_ones, lambda t: (_infinity(t) + 1) & t.all_ones),
    "one infinity": _with_some(_infinity),
    "one negative infinity": _with_some(_negative_infinity),
    "both infinities": _with_some(_infinity, _negative_infinity),
    "cancellation": _cancelling,
    "near a tie": _near_a_tie,
    "edges": _edges,
    "strided": _strided,
}
_PATTERNS_UP_TO = 1 << 12  # elements of a row; a longer one is only random


@lru_cache(maxsize=512)
def _every_pattern(t: Type, shape: Shape, seed: int, position: int) -> Array:
    stream = Stream("patterns", t, shape, seed, position)
    rows = np.stack([pattern(t, stream, shape).reshape(shape) for pattern in PATTERNS.values()])
    rows.flags.writeable = False
    return rows


def batch_of(op: Shaped, sizes: Sizes, seed: int) -> Batch:
    """Draws a row for each pattern. With two operands, each meets random values of the other."""
    named = dict(zip(dict.fromkeys(axis for axes in op.axes[:-1] for axis in axes), sizes, strict=False))
    t, shapes = op.type, [tuple(named[axis] for axis in axes) for axes in op.axes[:-1] if axes]
    stream = Stream("batch", t, sizes, seed)
    if max(map(prod, shapes)) > _PATTERNS_UP_TO:
        names, operands = ["random"], [_numbers(t, stream, shape).reshape(1, *shape) for shape in shapes]
    else:
        names, operands = list(PATTERNS), [_every_pattern(t, s, seed, n) for n, s in enumerate(shapes)]
        if len(operands) == 2:
            plain = [_numbers(t, stream, x.shape).reshape(x.shape) for x in operands]
            operands = [np.vstack([operands[0], plain[0]]), np.vstack([plain[1], operands[1]])]
            names = [f"{name} and random" for name in names] + [f"random and {name}" for name in names]
    if op.name == "rms_norm":
        operands.append(np.resize(np.array([1e-5, 0, 1, 1e-6, 2.0**-140], t.dtype), len(names)))
    elif op.name == "histogram":
        # Most values are brought down to where some just miss the last bin.
        x, bins = operands[0], sizes[-1]
        operands = [np.where(x % 7 == 6, x, x % np.uint32(bins + 2)), np.array(bins, t.dtype)]
    return Batch(tuple(operands), tuple(names))


@dataclass(frozen=True)
class _Plan:
    """The sizes of one op's batches."""

    parity: tuple[Sizes, ...]  # to either side of a leaf, a warp, a group and a tile
    largest: Callable[[int], Sizes] | None  # from a number of elements; None if the sizes are fixed
    ragged: Sizes  # for every tile and group
    laws: tuple[Sizes, ...]


def _of_rows(*lengths: int) -> _Plan:
    for_laws = tuple((n,) for n in (0, 1, 7, 259) if n >= lengths[0])
    return _Plan(tuple((n,) for n in lengths), lambda n: (n,), (301,), for_laws)


_ROUNDING = _of_rows(0, 1, 2, 3, 5, 31, 33, 63, 65, 255, 256, 257, 1027)
# The ops that never round share two kernels of each kind, and need fewer sizes each.
_WRAPPING = _of_rows(0, 1, 3, 33, 255, 257)
_CHOOSING = _of_rows(1, 3, 33, 255, 257)
_PLANS = dict.fromkeys(("reduce_min", "reduce_max", "argmax"), _CHOOSING) | {
    "gemm": _Plan(
        (
            (0, 2, 3),
            (2, 0, 3),
            (1, 1, 1),
            (2, 2, 2),
            (7, 9, 8),
            (8, 8, 9),
            (9, 7, 7),
            (3, 33, 17),
            (33, 3, 1),
        ),
        lambda n: ((side := 2 * isqrt(isqrt(n))) + 1, side + 3, side - 1),
        (9, 11, 10),
        ((2, 0, 3), (2, 1, 3), (3, 9, 5)),
    ),
    "conv2d": _Plan(
        ((2, 2, 3, 1), (1, 1, 1, 1), (3, 4, 3, 4), (9, 11, 3, 3), (9, 9, 2, 2), (5, 17, 1, 5), (33, 8, 2, 1)),
        lambda n: (isqrt(n), isqrt(n) + 2, 3, 2),
        (9, 11, 3, 3),
        ((5, 10, 2, 3),),
    ),
    "histogram": _Plan(
        ((0, 3), (1, 1), (5, 0), (31, 2), (65, 127), (255, 128), (256, 129), (257, 7), (1027, 300)),
        lambda n: (n, 1000),
        (301, 150),
        ((0, 3), (7, 5), (259, 150)),
    ),
    "philox4x32_10": _Plan(((4, 2),), None, (4, 2), ((4, 2),)),
}


def _plan(op: Shaped) -> _Plan:
    return _PLANS.get(op.name, _ROUNDING if op.type.is_float else _WRAPPING)


def varied_batch(op: Shaped, seed: int) -> Batch:
    return batch_of(op, _plan(op).ragged, seed)


def drawn_batch(op: Shaped, seed: int) -> Batch:
    """Draws a batch. The seed picks the sizes too, from half to three times the ragged ones."""
    plan, stream = _plan(op), Stream("sizes", op, seed)
    sizes = tuple(n // 2 + 1 + int(stream.below(1, 5 * n // 2)[0]) for n in plan.ragged)
    batch = batch_of(op, sizes if plan.largest else plan.ragged, seed)
    _every_pattern.cache_clear()  # this seed will not come again
    return batch


def law_batches(op: Shaped, seed: int) -> list[Batch]:
    return [batch_of(op, sizes, seed) for sizes in _plan(op).laws]


def parity_batches(op: Shaped, seed: int, cases: int) -> Iterator[Batch]:
    """Draws batches. The last has about `cases` / 2 elements: by default, a row of three passes."""
    yield from (batch_of(op, sizes, seed) for sizes in _plan(op).parity)
    elements = min(cases // 2 + 3, LONGEST_ROW)
    if largest := _plan(op).largest:
        yield batch_of(op, largest(elements), seed)
    else:
        stream, rows = Stream("many rows", op, seed), -(-elements // 4)
        operands = tuple(_numbers(op.type, stream, (rows, n)).reshape(rows, n) for n in _plan(op).ragged)
        yield Batch(operands, ("random",) * rows)
