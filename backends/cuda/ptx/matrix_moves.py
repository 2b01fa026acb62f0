"""Instructions by which a warp loads, stores and transposes matrices."""

from collections.abc import Iterator

import numpy as np

from conformance.backends.cuda.ptx import memory
from conformance.backends.cuda.ptx.forms import unknown
from conformance.backends.cuda.ptx.fragments import (
    WIDTHS,
    WMMA_SHAPES,
    by_warp,
    fragment_of,
    qualifiers,
)
from conformance.backends.cuda.ptx.operations import ADDRESS, Operation, opcodes
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

_LANES = np.arange(WARP_SIZE)
_WIDTHS_OF_FACTORS = {"f16": (16,), "f32": (16, 32), "s32": (1, 4, 8), "f64": (64,)}  # by the type of a sum


def _transposed(words: Array) -> Array:
    """Transposes 8 x 8 matrices of 16 bits, each held in one register of a warp."""
    halves = np.ascontiguousarray(words).view(np.uint16).reshape(-1, 8, 8)
    return halves.transpose(0, 2, 1).reshape(-1).view(np.uint32)


@opcodes(r"(movmatrix\..*)")
def _transpose(opcode: str) -> Operation:
    found, shape = qualifiers(opcode, words="trans b16")
    if (sorted(found["words"]), shape) != (["b16", "trans"], (8, 8, 0)):
        raise unknown(opcode)
    return Operation(
        lambda threads, a: _transposed(by_warp(threads, a)),
        ("b32",),
        ("b32",),
        sees_threads=True,
        waits_for="warp",
    )


@opcodes(r"((ld|st)matrix\..*)")
def _by_rows(opcode: str, direction: str) -> Operation:
    """Moves 8 x 8 matrices. Each eight lanes give the addresses of one matrix's rows."""
    found, shape = qualifiers(opcode, count="x1 x2 x4", trans="trans", space="shared", type="b16")
    if shape != (8, 8, 0) or len(found["count"]) != 1 or found["type"] != ["b16"]:
        raise unknown(opcode)
    count, space = int(found["count"][0][1]), "shared" if found["space"] else None

    def addresses(threads: Threads, address: Array) -> list[Array]:
        rows = by_warp(threads, address)[:, : 8 * count]
        if (rows % 16).any():
            raise DeviceError("overrun", f"the kernel gave {direction}matrix a row at a misaligned address")
        within = (_LANES % 4 * 4).astype(np.uint64)
        return [(rows[:, 8 * n + _LANES // 4] + within).reshape(-1) for n in range(count)]

    def load(threads: Threads, address: Array) -> Array | list[Array]:
        words = [memory.load(threads, space, at, "b32")[0] for at in addresses(threads, address)]
        words = list(map(_transposed, words)) if found["trans"] else words
        return words if count > 1 else words[0]

    def store(threads: Threads, address: Array, *words: Array) -> None:
        for at, word in zip(addresses(threads, address), map(threads.spread, words), strict=True):
            memory.store(threads, space, at, "b32", [_transposed(word) if found["trans"] else word])

    if direction == "ld":
        return Operation(load, ("b32",) * count, (ADDRESS,), sees_threads=True, waits_for="warp")
    return Operation(store, (), (ADDRESS, *["b32"] * count), sees_threads=True, waits_for="warp")


@opcodes(r"(wmma\.(load|store)\.[^/]*)(/\d+)?")
def _by_fragments(opcode: str, direction: str, without_stride: str | None) -> Operation:
    found, shape = qualifiers(
        opcode,
        name=direction,
        matrix="a b c" if direction == "load" else "d",
        layout="row col",
        space="global shared",
        type=" ".join(t for t in WIDTHS if t[0] != "e"),
    )
    if any(len(found[kind]) != 1 for kind in ("matrix", "layout", "type")) or len(found["space"]) > 1:
        raise unknown(opcode)
    (matrix,), (layout,), (t,) = found["matrix"], found["layout"], found["type"]
    space = found["space"][0] if found["space"] else None
    widths = _WIDTHS_OF_FACTORS.get(t, ()) if matrix in "cd" else (WIDTHS[t],) * (t not in ("f32", "s32"))
    is_by_rows = (layout == "row") != (matrix == "b")
    if not any(shape in WMMA_SHAPES[width] for width in widths) or (WIDTHS[t] < 8 and not is_by_rows):
        raise unknown(opcode)
    fragment = fragment_of(matrix, shape, t, is_wmma=True)
    lines, places = (fragment.rows, fragment.columns) if is_by_rows else (fragment.columns, fragment.rows)
    # A register whose elements lie side by side in memory is moved whole.
    step = fragment.per_word if (lines[:, 0] == lines[:, fragment.per_word - 1]).all() else 1
    unit, is_whole = f"b{step * WIDTHS[t]}", step == fragment.per_word
    usual_stride = np.array([fragment.size[is_by_rows]])

    def addresses(threads: Threads, address: Array, stride: Array) -> Iterator[Array]:
        start, distance = by_warp(threads, address), by_warp(threads, stride).astype(np.int64)
        for n in range(0, lines.shape[1], step):
            offset = (lines[:, n] * distance + places[:, n]) * WIDTHS[t] // 8
            yield (start + offset.view(np.uint64)).reshape(-1)

    def load(threads: Threads, address: Array, stride: Array = usual_stride) -> Array | list[Array]:
        parts = [memory.load(threads, space, at, unit)[0] for at in addresses(threads, address, stride)]
        words = parts * fragment.copies if is_whole else fragment.words(parts)
        return words if len(words) > 1 else words[0]

    def store(threads: Threads, address: Array, *operands: Array) -> None:
        *words, stride = (*operands, usual_stride) if without_stride else operands
        parts = words if is_whole else fragment.elements(words)
        for at, part in zip(addresses(threads, address, stride), parts, strict=True):
            memory.store(threads, space, at, unit, [threads.spread(part)])

    data, stride = fragment.operands("b"), () if without_stride else ("s32",)
    if direction == "load":
        return Operation(load, data, (ADDRESS, *stride), sees_threads=True, waits_for="warp")
    return Operation(store, (), (ADDRESS, *data, *stride), sees_threads=True, waits_for="warp")
