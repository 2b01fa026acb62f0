"""The state of a launch: whole groups that run together, and those of their threads that are on one path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from conformance.backends.cuda.ptx.operations import CARRY, DTYPES, junk
from conformance.backends.cuda.ptx.spaces import RESERVED, Memory, start_of
from conformance.backends.source import Extent, Grid, in_three_dimensions
from conformance.ops.ir.types import Array

if TYPE_CHECKING:
    from conformance.backends.cuda.ptx.copies import Copies
    from conformance.backends.cuda.ptx.watching.watch import Watch

WARP_SIZE = 32
UNSET = "?"  # after a register's name: the register that holds a one for each of its bits that is not set
ALL_UNSET = np.array([2**64 - 1], np.uint64)

SPECIAL_REGISTERS: dict[str, Callable[["Batch"], Array | list[int]]] = {
    "%laneid": lambda batch: batch.seats,
    "%warpid": lambda batch: batch.local_ids // WARP_SIZE,
    "%lanemask_eq": lambda batch: 1 << batch.seats,
    "%lanemask_lt": lambda batch: (1 << batch.seats) - 1,
    "%lanemask_le": lambda batch: (2 << batch.seats) - 1,
    "%lanemask_gt": lambda batch: ~((2 << batch.seats) - 1),
    "%lanemask_ge": lambda batch: ~((1 << batch.seats) - 1),
    "%dynamic_smem_size": lambda batch: [batch.memory.launch.dynamic],
    "%reserved_smem_offset_1": lambda batch: [start_of("shared", RESERVED)],
    "WARP_SZ": lambda batch: [WARP_SIZE],
}


def _along(axis: int, numbers: Array, extent: Extent) -> Array | list[int]:
    """Gives one coordinate of each number, where x varies fastest."""
    if len(extent) == 1:
        return [0] if axis else numbers
    coordinates: Array = numbers // prod(extent[:axis]) % in_three_dimensions(extent)[axis]
    return coordinates


def _add_axis(axis: int, name: str) -> None:
    SPECIAL_REGISTERS[f"%tid.{name}"] = lambda b: _along(axis, b.local_ids, b.grid.group)
    SPECIAL_REGISTERS[f"%ctaid.{name}"] = lambda b: _along(axis, b.groups + b.first_group, b.grid.groups)
    SPECIAL_REGISTERS[f"%ntid.{name}"] = lambda b: [in_three_dimensions(b.grid.group)[axis]]
    SPECIAL_REGISTERS[f"%nctaid.{name}"] = lambda b: [in_three_dimensions(b.grid.groups)[axis]]


for _axis, _name in enumerate("xyz"):
    _add_axis(_axis, _name)


@lru_cache(maxsize=32)
def _numbering(size: int, group_size: int) -> list[Array]:
    """Gives each lane's number, its group's, and its number within that group. Launches share them."""
    numbers = [np.arange(size), *np.divmod(np.arange(size, dtype=np.uint32), np.uint32(group_size))]
    for each in numbers:
        each.flags.writeable = False
    return numbers


@dataclass
class Batch:
    """A lane is a thread's number within the batch."""

    memory: Memory
    first_group: int
    size: int
    group_size: int
    grid: Grid  # of the whole launch
    launch_number: int
    architecture: int  # as 90 for sm_90
    watch: "Watch | None" = None
    copies: "Copies | None" = None  # made by the first `cp.async`
    has_polled: bool = False  # a thread has lately done what it would do to wait for another
    turns: int = 0  # atomics that meet go by their threads' numbers, upwards if 1 and downwards if -1
    nanoseconds: int = 0

    @cached_property
    def chance(self) -> np.random.Generator:
        """Decides what the ISA leaves to timing: differently at each launch, but alike in each run."""
        return np.random.default_rng([self.launch_number, self.first_group])

    def queue(self, count: int) -> Array:
        """Gives the order in which so many lanes take their turns at an atomic."""
        return np.arange(count)[:: self.turns] if self.turns else self.chance.permutation(count)

    lanes: Array = field(init=False)
    groups: Array = field(init=False)
    local_ids: Array = field(init=False)

    def __post_init__(self) -> None:
        self.lanes, self.groups, self.local_ids = _numbering(self.size, self.group_size)

    @cached_property
    def seats(self) -> Array:
        """Each lane's place in its warp."""
        return self.local_ids % WARP_SIZE

    @cached_property
    def warps(self) -> Array:
        """The number of each lane's warp within the batch."""
        warps: Array = self.groups * -(-self.group_size // WARP_SIZE) + self.local_ids // WARP_SIZE
        return warps

    def ballot(self, lanes: Array) -> Array:
        """Gives each warp a bit for each of these lanes that it holds."""
        count = int(self.warps[-1]) + 1
        return np.bincount(self.warps[lanes], 1 << self.seats[lanes], count).astype(np.uint32)

    def spell_thread(self, number: int) -> str:
        """Names a thread by its number in the whole launch."""
        thread, block = (
            ",".join(str(n // prod(extent[:axis]) % size) for axis, size in enumerate(extent))
            for n, extent in ((number, self.grid.group), (number // self.group_size, self.grid.groups))
        )
        return f"thread {thread} of block {block}"

    @cached_property
    def alive(self) -> Array:
        return np.ones(self.size, np.bool_)


class Registers:
    """One function's registers, for every lane of the batch. One that is alike in all has length 1."""

    def __init__(self, batch: Batch, types: dict[str, str]) -> None:
        self.batch, self._types = batch, types
        self._values: dict[str, Array] = {}
        self._unshared: set[str] = set()  # arrays that nothing else refers to, and so can be changed in place
        self.origins: dict[str, str] = {}  # where a register's unset bits came from

    def read(self, name: str, lanes: Array) -> Array:
        if name not in self._values:
            special = SPECIAL_REGISTERS.get(name)
            self._values[name] = np.asarray(special(self.batch), np.uint32) if special else self._junk(name)
        value = self._values[name]
        if len(value) > 1 and len(lanes) < self.batch.size:
            return value.take(lanes)
        self._unshared.discard(name)
        return value

    def write(self, name: str, lanes: Array, value: Array, *, others_matter: bool) -> None:
        if len(lanes) == self.batch.size or (len(value) == 1 and not others_matter):
            self._values[name] = value
            self._unshared.discard(name)
            return
        if name not in self._unshared:
            whole = np.empty(self.batch.size, value.dtype)
            whole[:] = self._values[name] if name in self._values else self._junk(name)
            self._values[name] = whole
            self._unshared.add(name)
        self._values[name][lanes] = value

    def forget(self, lanes: Array) -> None:
        """Marks all that these lanes hold as unset, as it is when a function is called again."""
        for name in [name for name in self._values if name.endswith(UNSET)]:
            if len(lanes) == self.batch.size:
                del self._values[name]
                self._unshared.discard(name)
            else:
                self.write(name, lanes, ALL_UNSET, others_matter=True)

    def _junk(self, name: str) -> Array:
        if name.endswith(UNSET):
            return ALL_UNSET
        return junk("pred" if name == CARRY else self._types[name])


class Threads(dict[str, Array]):
    """The registers of just the lanes that are running, so that work is in proportion to their number."""

    def __init__(self, registers: Registers, lanes: Array, caller: str = "") -> None:
        self.registers, self.batch = registers, registers.batch
        self.caller = caller  # the user's line that led into this function
        self.place = caller  # of the instruction that is watched
        self.moves_masks = False  # an instruction is done again, on the marks of its operands' unset bits
        self.origin = ""  # of the unset bits that it moves
        self.lanes = self.batch.lanes if len(lanes) == self.batch.size else lanes
        self.changed: set[str] = set()

    def __missing__(self, name: str) -> Array:
        value = self[name] = self.registers.read(name, self.lanes)
        return value

    def save(self, *, others_matter: bool) -> None:
        for name in self.changed:
            self.registers.write(name, self.lanes, self[name], others_matter=others_matter)

    def spread(self, value: Array) -> Array:
        return value if len(value) == len(self.lanes) else np.broadcast_to(value, self.lanes.shape)

    @cached_property
    def owners(self) -> dict[str, Array]:
        """Which row of shared and of local memory is each lane's own."""
        u64 = DTYPES["u64"]
        return {"shared": self.batch.groups[self.lanes].astype(u64), "local": self.lanes.astype(u64)}
