"""What a result may carry: the picture of its failure, or its whole output."""

import base64
import zlib
from math import prod
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from conformance.ops.ir.types import Array

# A cell is one byte: a level from 0 to TOP along a palette, or one of these marks.
TOP = 251
EMPTY, SAME, INFINITE, NAN = 252, 253, 254, 255

PaletteName = Literal["viridis", "grey", "heat"]

MAX_SIDE = 2048
MAX_KEPT_BYTES = 32 << 20  # of the outputs in one report, which must stay within what can be read back
STORED_SIDE = 96  # cells, in a report

_Side = Annotated[int, msgspec.Meta(ge=1, le=STORED_SIDE)]
_Place = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_KEPT_BYTES)]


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
    ulps: str  # at the top of `difference`, which is logarithmic from 1; empty if only NaNs differ
    regions: tuple[str, ...]

    @property
    def weight(self) -> int:
        return len(self.expected) + len(self.actual) + len(self.difference) + 2500  # with its text

    def grids(self) -> list[Array]:
        """Gives expected, actual and difference. Raises ValueError if one is damaged."""
        texts = self.expected, self.actual, self.difference
        return [_unpack(text, (self.rows, self.columns), np.dtype(np.uint8)) for text in texts]


class KeptOutput(msgspec.Struct, frozen=True):
    type: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(min_length=1, max_length=8)]
    data: str  # little-endian, through zlib and base64

    def values(self, dtype: np.dtype[Any]) -> Array:
        """Raises ValueError if it is damaged."""
        return _unpack(self.data, self.shape, dtype.newbyteorder("<")).astype(dtype)


def pack(values: Array) -> str:
    little = values.astype(values.dtype.newbyteorder("<"))
    return base64.b64encode(zlib.compress(little.tobytes())).decode()


def _unpack(text: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if (size := prod(shape) * dtype.itemsize) > MAX_KEPT_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_KEPT_BYTES >> 20} MiB")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text, validate=True), size + dtype.itemsize)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    return np.frombuffer(data, dtype).reshape(shape)
