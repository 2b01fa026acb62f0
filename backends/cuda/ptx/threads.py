"""The state of a launch: whole groups that run together, and those of their threads that are on one path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from conformance.backends.cuda.ptx.operations import CARRY, DTYPES, junk
from conformance.backends.source import Extent, Grid, in_three_dimensions
from conformance.ops.ir.types import Array

WARP_SIZE = 32

SPECIAL_REGISTERS: dict[str, Callable[["Batch"], Array | list[int]]] = {
    "%laneid": lambda batch: batch.local_ids % WARP_SIZE,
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

    memory: dict[str, Array]  # the bytes of each state space; shared has a row a group, local a row a lane
    first_group: int
    size: int
    group_size: int
    grid: Grid  # of the whole launch
    launch_number: int
    architecture: int  # as 90 for sm_90
    leaders: int | None = None  # 0 or 1: the even or the odd warps reach each barrier before the others start

    @cached_property
    def chance(self) -> np.random.Generator:
        """Decides what the ISA leaves to timing: differently at each launch, but alike in each run."""
        return np.random.default_rng([self.launch_number, self.first_group])

    lanes: Array = field(init=False)
    groups: Array = field(init=False)
    local_ids: Array = field(init=False)

    def __post_init__(self) -> None:
        self.lanes, self.groups, self.local_ids = _numbering(self.size, self.group_size)

    @cached_property
    def is_leader(self) -> Array:
        warps = self.groups * -(-self.group_size // WARP_SIZE) + self.local_ids // WARP_SIZE
        leads: Array = warps % 2 == self.leaders
        return leads

    @cached_property
    def alive(self) -> Array:
        return np.ones(self.size, np.bool_)


class Registers:
    """One call's registers, for every lane of the batch. One that is alike in all of them has length 1."""

    def __init__(self, batch: Batch, types: dict[str, str]) -> None:
        self.batch, self._types = batch, types
        self._values: dict[str, Array] = {}
        self._unshared: set[str] = set()  # arrays that nothing else refers to, and so can be changed in place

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

    def _junk(self, name: str) -> Array:
        return junk("pred" if name == CARRY else self._types[name])


class Threads(dict[str, Array]):
    """The registers of just the lanes that are running, so that work is in proportion to their number."""

    def __init__(self, registers: Registers, lanes: Array) -> None:
        self.registers, self.batch = registers, registers.batch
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
    def rows(self) -> dict[str, Array]:
        """Where each lane's own shared and local memory begin."""
        memory, u64 = self.batch.memory, DTYPES["u64"]
        owners = {"shared": self.batch.groups[self.lanes], "local": self.lanes}
        return {space: owner.astype(u64) * memory[space].shape[1] for space, owner in owners.items()}
