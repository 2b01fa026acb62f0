"""The picture that a failing result carries."""

import base64
import zlib
from typing import Annotated, Literal

import msgspec
import numpy as np

from conformance.ops.types import Array

# A cell is one byte: a level from 0 to TOP along a palette, or one of these marks.
TOP = 251
EMPTY, SAME, INFINITE, NAN = 252, 253, 254, 255

MAX_SIDE = 4096
STORED_SIDE = 96  # cells, in a report

_Side = Annotated[int, msgspec.Meta(ge=1, le=STORED_SIDE)]
_Place = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Axis(msgspec.Struct, frozen=True):
    title: str
    ticks: Annotated[tuple[tuple[_Place, str], ...], msgspec.Meta(max_length=9)]  # from the left or the top


class Picture(msgspec.Struct, frozen=True, kw_only=True):
    """Three grids over an output's elements or an op's inputs. A cell shows the worst element in it."""

    over: Literal["output", "inputs"]
    caption: str
    rows: _Side
    columns: _Side
    across: Axis
    down: Axis
    expected: str  # each grid is its cells, row by row, through zlib and base64
    actual: str
    difference: str
    scale: str
    values: tuple[str, str]  # at the two ends of the palette, for `expected` and `actual` alike
    ulps: Annotated[int, msgspec.Meta(ge=0)]  # at the top of `difference`, which is logarithmic from 1
    regions: tuple[str, ...]

    @property
    def weight(self) -> int:
        return len(self.expected) + len(self.actual) + len(self.difference) + 1000

    def grids(self) -> list[Array]:
        """Expected, actual and difference. Raises ValueError if one is damaged."""
        return [
            _unpack(text, self.rows, self.columns) for text in (self.expected, self.actual, self.difference)
        ]


def pack(grid: Array) -> str:
    return base64.b64encode(zlib.compress(grid.astype(np.uint8).tobytes())).decode()


def _unpack(text: str, rows: int, columns: int) -> Array:
    try:
        cells = zlib.decompressobj().decompress(base64.b64decode(text, validate=True), rows * columns + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    return np.frombuffer(cells, np.uint8).reshape(rows, columns)
