"""What the kernels of array ops share: how work is cut up, and how one pass is dispatched."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.launch import DEFAULT_GROUP_SIZE, MAX_ELEMENTS, Launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import U32, Array
from conformance.ops.ir.validate import MAX_GROUP_SIZE, is_count, plain_int
from conformance.ops.ir.values import Operand, Value
from conformance.support.errors import UsageError, quoted

MIN_TILE, DEFAULT_TILE, MAX_TILE = 4, 256, 1024
TILES = tuple(1 << power for power in range(MIN_TILE.bit_length() - 1, MAX_TILE.bit_length()))

Dispatch = Callable[[Program, Launch], dict[str, Array]]


@dataclass(frozen=True)
class Geometry:
    """Any group size goes with any tile, and neither may change a byte of the result."""

    group_size: int = DEFAULT_GROUP_SIZE
    tile: int = DEFAULT_TILE  # the elements of a row that one group takes

    def __post_init__(self) -> None:
        vars(self).update(group_size=plain_int(self.group_size), tile=plain_int(self.tile))
        if not is_count(self.group_size, 1, MAX_GROUP_SIZE):
            raise UsageError(f"a group has 1 to {MAX_GROUP_SIZE} threads, not {quoted(self.group_size)}")
        if type(self.tile) is not int or self.tile not in TILES:
            raise UsageError(
                f"a tile is a power of two from {MIN_TILE} to {MAX_TILE}, not {quoted(self.tile)}"
            )

    def __str__(self) -> str:
        return f"groups of {self.group_size} and tiles of {self.tile}"

    def cut(self, length: int) -> tuple[int, int]:
        """Picks the tile for rows of this length, and counts a row's tiles. An empty row has one."""
        tile = next(tile for tile in TILES if tile >= min(length, self.tile))
        return tile, max(1, -(-length // tile))


@dataclass(frozen=True)
class Passes:
    """Runs an op's kernels, one after another. The host only moves bytes between them."""

    dispatch: Dispatch
    geometry: Geometry

    def on_threads(
        self, program: Program, threads: int, lengths: Mapping[str, int], **arguments: Array | int
    ) -> dict[str, Array]:
        """Dispatches one pass. Buffers go as bits, so that one kernel serves every type of its width."""
        if (largest := max(threads, *lengths.values())) > MAX_ELEMENTS:
            need = f"{largest} threads or elements, and the limit is {MAX_ELEMENTS}"
            raise UsageError(
                f"in {self.geometry}, {program.name} needs {need}; use larger tiles or smaller groups"
            )
        inputs = {s.name: s.type.from_bits(arguments[s.name]) for s in program.scalars}
        for buffer in program.buffers:
            if buffer.role == "input":
                inputs[buffer.name] = np.ravel(arguments[buffer.name]).view(buffer.type.dtype)
        return self.dispatch(program, Launch(inputs, lengths, threads, self.geometry.group_size))

    def on_groups(
        self, program: Program, groups: int, lengths: Mapping[str, int], **arguments: Array | int
    ) -> dict[str, Array]:
        return self.on_threads(program, groups * self.geometry.group_size, lengths, **arguments)


@contextmanager
def shared_out(k: Kernel, count: Operand, bound: int) -> Iterator[Value]:
    """Loops so that each number below `count` goes to one thread of the group, whatever its size."""
    with k.loop((count + k.group_size - 1 - k.local_id) / k.group_size, bound=bound) as turn:
        yield k.let(turn * k.group_size + k.local_id)


class Tile:
    """A group's part of a row, in a kernel that is given `n`, `tile` and `tiles` as `Geometry.cut` says."""

    def __init__(self, k: Kernel) -> None:
        self.n, self.size, self.per_row = k.scalar("n", U32), k.scalar("tile", U32), k.scalar("tiles", U32)
        self.row = k.let(k.group_id / self.per_row)
        self.number = k.let(k.group_id - self.row * self.per_row)
        self.start = k.let(self.row * self.n + self.number * self.size)
        self.filled = k.let((self.n - self.number * self.size).min(self.size))
