"""How the registers of a warp's 32 lanes hold a matrix.

The ISA gives the layouts of `mma`. Those of `wmma` are the ones that ptxas loads for sm_80 and sm_90.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.forms import unknown
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Threads
from conformance.ops.ir.types import Array

WIDTHS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16}
WIDTHS |= {"tf32": 32, "f32": 32, "s32": 32, "f64": 64}

# The shapes, as (m, n, k), by the width of the factors.
MMA_SHAPES = {
    1: [(8, 8, 128), (16, 8, 128), (16, 8, 256)],
    4: [(8, 8, 32), (16, 8, 32), (16, 8, 64)],
    8: [(8, 8, 16), (16, 8, 16), (16, 8, 32)],
    16: [(16, 8, 8), (16, 8, 16)],
    32: [(16, 8, 4), (16, 8, 8)],
    64: [(8, 8, 4), (16, 8, 4), (16, 8, 8), (16, 8, 16)],
}
WMMA_SHAPES = {1: [(8, 8, 128)], 4: [(8, 8, 32)], 32: [(16, 16, 8)], 64: [(8, 8, 4)]}
WMMA_SHAPES |= {width: [(16, 16, 16), (8, 32, 16), (32, 8, 16)] for width in (8, 16)}

Shape = tuple[int, int, int]


class Fragment(NamedTuple):
    """One lane's share of a matrix. B is taken as its transpose, so that k is the column in both factors."""

    type: str
    size: tuple[int, int]
    rows: Array  # of each lane's elements, in the order of their bits
    columns: Array
    copies: int = 1  # wmma gives an f16 factor eight registers, and repeats a smaller one to fill them

    @property
    def word(self) -> int:
        """The bits of a register."""
        return max(32, WIDTHS[self.type])

    @property
    def per_word(self) -> int:
        return self.word // WIDTHS[self.type]

    @property
    def distinct_words(self) -> int:
        count: int = self.rows.shape[1] // self.per_word
        return count

    def operands(self, kind: str) -> tuple[str, ...]:
        return (f"{kind}{self.word}",) * (self.distinct_words * self.copies)

    def elements(self, words: Sequence[Array]) -> list[Array]:
        """Splits registers into the bits of their elements."""
        width = WIDTHS[self.type]
        return [
            (word >> shift & (1 << width) - 1).astype(f"u{max(width // 8, 1)}")
            for word in words[: self.distinct_words]
            for shift in range(0, self.word, width)
        ]

    def words(self, elements: Sequence[Array]) -> list[Array]:
        words = [np.zeros(len(elements[0]), f"u{self.word // 8}") for _ in range(self.distinct_words)]
        for number, element in enumerate(elements):
            at, place = divmod(number, self.per_word)
            words[at] |= element.astype(words[at].dtype) << place * WIDTHS[self.type]
        return words * self.copies

    def gathered(self, threads: Threads, words: Sequence[Array]) -> Array:
        """Gives the bits of each warp's matrix."""
        held = np.stack([by_warp(threads, element) for element in self.elements(words)], axis=-1)
        matrices = np.empty((len(held), *self.size), held.dtype)
        matrices[:, self.rows, self.columns] = held
        return matrices

    def scattered(self, matrices: Array) -> list[Array]:
        return self.words(list(matrices[:, self.rows, self.columns].reshape(-1, self.rows.shape[1]).T))


def by_warp(threads: Threads, value: Array) -> Array:
    if len(threads.lanes) % WARP_SIZE:
        raise cannot_emulate("a matrix instruction in a warp of fewer than 32 threads")
    return threads.spread(value).reshape(-1, WARP_SIZE)


def _tiled(height: int, length: int, run: int, band: int) -> tuple[Array, Array]:
    """Lays out tiles of eight rows, in which four lanes share a row and each holds `run` elements of it.

    The tiles go down a band of rows, then across it, and then on to the next band.
    """
    places = np.array(
        [
            (top, left + step)
            for start in range(0, height, band)
            for left in range(0, length, 4 * run)
            for top in range(start, min(start + band, height), 8)
            for step in range(run)
        ]
    )
    row, quarter = np.divmod(np.arange(WARP_SIZE)[:, None], 4)
    return row + places[:, 0], quarter * run + places[:, 1]


@cache
def fragment_of(matrix: str, shape: Shape, t: str, *, is_wmma: bool) -> Fragment:
    m, n, k = shape
    if matrix in "cd":
        # A wide product is computed as the transpose of a tall one.
        rows, columns = _tiled(n, m, 2, 16)[::-1] if n > m else _tiled(m, n, 2, 16)
        return Fragment(t, (m, n), rows, columns)
    height = m if matrix == "a" else n
    band = 8 if matrix == "b" and n <= m else 16
    fragment = Fragment(t, (height, k), *_tiled(height, k, max(32 // WIDTHS[t], 1), band))
    return fragment._replace(copies=8 // fragment.distinct_words) if is_wmma and t == "f16" else fragment


def qualifiers(opcode: str, **choices: str) -> tuple[dict[str, list[str]], Shape]:
    """Sorts a matrix instruction's qualifiers, which may come in any order, by the kinds that it has."""
    words = opcode.replace("shared::cta", "shared").split(".")[1:]
    found = {kind: [word for word in words if word in known.split()] for kind, known in choices.items()}
    shapes = [word for word in words if word[:1] == "m" and word[1:2].isdigit()]
    others = sorted(
        word for word in words if word not in shapes and not any(word in f for f in found.values())
    )
    sizes = shapes[0].replace("k", "n")[1:].split("n") if len(shapes) == 1 else []
    if others != ["aligned", "sync"] or len(sizes) not in (2, 3) or not all(map(str.isdigit, sizes)):
        raise unknown(opcode)
    m, n, k = [*map(int, sizes), 0][:3]
    return found, (m, n, k)
