"""A built-in's inputs. They depend on the seed and the count alone, and never on the device or the width."""

from collections.abc import Sequence
from functools import lru_cache
from math import pi

import numpy as np

from conformance.commands.builtins.function import WIDTHS, Builtin, Operands
from conformance.ops.inputs.randomness import Stream
from conformance.ops.inputs.scalars import boundaries, operands_for
from conformance.ops.ir.types import Array, Type, bits_of, is_nan
from conformance.ops.oracles.formats import rounded

BLOCK = 48  # cases that fill whole vectors of every width
GROUP_SIZE = 16
UNIT = BLOCK * GROUP_SIZE  # cases that fill whole groups too
# The first block is what calls with literals take. In each of the next ones only the first operand varies,
# and the others are one of these, which compilers like to simplify.
_FLOAT_CONSTANTS, _INTEGER_CONSTANTS = (2, 0.5, -1, 0, 1, np.nan), (2, 3, -1, 0, 1, -2)
CONSTANT_BLOCKS = len(_FLOAT_CONSTANTS)

_FLOAT_LITERALS = (np.nan, 2.5, np.inf, -0.0, -np.inf, -1.5, 0.0, 1e10, 1e-3, 1, -0.5, 300.75)


def _typed(t: Type, numbers: Array) -> Array:
    return rounded(t, numbers.astype(np.float64)) if t.is_float else numbers.astype(np.int64).astype(t.dtype)


def _edges(t: Type) -> Array:
    edges = t.from_bits(boundaries(t))
    return np.concatenate([rounded(t, np.array(_FLOAT_LITERALS)), edges]) if t.is_float else edges


def _easy(t: Type, stream: Stream, count: int) -> Array:
    """Draws values of everyday sizes, in runs of a block that share a range."""
    fraction = stream.bits(count, 53) / 2.0**53

    def each_block(options: Sequence[float]) -> Array:
        return np.array(options)[stream.below(-(-count // BLOCK), len(options))].repeat(BLOCK)[:count]

    signed = np.where(each_block((0, 1)) == 1, 2 * fraction - 1, fraction)
    if not t.is_float:
        return _typed(t, np.rint(signed * each_block((4, 20, 100))))
    return rounded(t, signed * each_block((2.0**-9, 1, 1, 2, 8, 64)))


def _landmarks(t: Type, stream: Stream, count: int) -> Array:
    """Draws quarters, multiples of pi/2, values up to where exponentials overflow, and their neighbours."""
    whole = (stream.bits(count, 24) >> stream.below(count, 24)).astype(np.float64)
    span = stream.bits(count, 53) / 2.0**53 * 1.2 * max(t.bias if t.is_float else 1100, 1)
    options = (
        [whole / 4, whole * (pi / 2), span, span / 3] if t.is_float else [whole, span, span / 8, span / 64]
    )
    values = np.choose(stream.below(count, 4).astype(np.intp), options)
    bits = bits_of(_typed(t, np.where(stream.bits(count, 1) == 1, -values, values)))
    steps = np.array([0, 0, 1, -1])[stream.below(count, 4)]
    return t.from_bits(bits + steps.astype(t.bits_dtype))


def _quiet(t: Type, values: Array) -> Array:
    """Makes NaNs quiet, since neither language has to support the signalling ones."""
    if not t.is_float:
        return values
    return t.from_bits(np.where(is_nan(values, t), bits_of(values) | t.nan_bits, bits_of(values)))


def _joined(parts: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(columns) for columns in zip(*parts, strict=True)]


def _shuffle(stream: Stream, count: int) -> Array:
    return np.argsort(stream.bits(count), kind="stable")


@lru_cache(maxsize=8)
def _drawn(types: tuple[Type, ...], seed: int, count: int) -> tuple[list[Array], list[Array], list[Array]]:
    """Gives the cases for literals, the hard cases, and the easy ones."""
    stream = Stream("builtins", types, seed, count)
    picks = [np.arange(4 * BLOCK) if len(types) == 1 else stream.below(4 * BLOCK, 12) for _ in types]
    literals = [_edges(t).take(at.astype(np.intp), mode="wrap") for t, at in zip(types, picks, strict=True)]
    hard = _joined(
        [operands_for(types, seed, count * 3 // 8), [_landmarks(t, stream, count // 8) for t in types]]
    )
    return literals, hard, [_easy(t, stream, count) for t in types]


def _defined(builtin: Builtin, columns: Sequence[Array]) -> list[Array]:
    """Keeps the cases for which the function is defined."""
    quiet = tuple(_quiet(t, x) for t, x in zip(builtin.operands, columns, strict=True))
    with np.errstate(all="ignore"):
        shaped = builtin.shape(*quiet) if builtin.shape else quiet
        return [x[builtin.domain(*shaped)] for x in shaped] if builtin.domain else list(shaped)


def _filled(builtin: Builtin, columns: Sequence[Array], easy: Sequence[Array], count: int) -> list[Array]:
    """Gives so many defined cases. Easy ones make up for those that are not."""
    return [np.resize(x, count) for x in _joined([_defined(builtin, columns), easy])]


def _with_constants(builtin: Builtin, first: Array, easy: Sequence[Array]) -> list[list[Array]]:
    """Gives the blocks in which only the first operand varies."""
    blocks = []
    for number in range(CONSTANT_BLOCKS):
        others = []
        for position, t in enumerate(builtin.operands[1:]):
            constants = _FLOAT_CONSTANTS if t.is_float else _INTEGER_CONSTANTS
            others.append(_typed(t, np.full(len(first), constants[(number + position) % CONSTANT_BLOCKS])))
        block = _defined(builtin, [first, *others])
        alike = [bits_of(x) == bits_of(x[:1]) for x in block[1:]] if len(block[0]) else []
        block = [x[np.logical_and.reduce(alike)] for x in block] if alike else [x[number:][:1] for x in easy]
        blocks.append([np.resize(x, BLOCK) for x in block])
    return blocks


def _first_edges(builtin: Builtin, easy: Sequence[Array], count: int) -> list[Array]:
    """Gives cases in which each operand in turn is each of its type's plainest edges."""
    columns = []
    for position, t in enumerate(builtin.operands):
        distinct = t.from_bits(list(dict.fromkeys(bits_of(_edges(t)).tolist())))
        columns.append(np.roll(np.resize(distinct, count), position))
    return _filled(builtin, columns, easy, count)


def cases_for(builtin: Builtin, seed: int, count: int) -> Operands:
    """Gives `count` cases, which is a multiple of UNIT.

    Hard cases come in runs of their own kind, and again shuffled among easy ones, since a vector's lanes can
    disturb each other. Easy ones come alone too, since a library may have a fast path for such a vector.
    The plainest edges come last in every lane, and also stand as the scalars beside a vector.
    """
    literals, hard, easy = _drawn(builtin.operands, seed, count)
    stream, easy = Stream("arranged", builtin.operands, seed, count), _defined(builtin, easy)
    if builtin.aim:
        hard = _joined([hard, builtin.aim(stream, count // 8)])
    hard = _filled(builtin, hard, easy, len(hard[0]))
    order, spare = _shuffle(stream, len(hard[0])), count // 8
    mixed = _joined([[x[order[:spare]] for x in hard], [np.resize(x[::-1], spare) for x in easy]])
    order = _shuffle(stream, 2 * spare)
    parts = [_filled(builtin, literals, easy, BLOCK)]
    if len(builtin.operands) > 1:
        parts += _with_constants(builtin, np.resize(_edges(builtin.operands[0]), BLOCK), easy)
    columns = [np.resize(x, count) for x in _joined([*parts, [x[order] for x in mixed], hard, easy])]
    for position, edges in enumerate(_first_edges(builtin, easy, count // UNIT)):
        lanes = edges.repeat(max(WIDTHS))
        columns[position][-len(lanes) :] = lanes
        if position in builtin.scalars:
            scalars = columns[position][::BLOCK].copy()
            scalars[1 + CONSTANT_BLOCKS :][: len(edges)] = edges
            columns[position] = scalars.repeat(BLOCK)
    with np.errstate(all="ignore"):
        return builtin.shape(*columns) if builtin.shape and len(columns) == 1 else tuple(columns)
