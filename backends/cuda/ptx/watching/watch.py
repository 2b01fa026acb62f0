"""What the emulator tells the detectors of each access to memory."""

from typing import Any

import numpy as np

from conformance.backends.cuda.ptx.memory import Manner, Reach
from conformance.backends.cuda.ptx.spaces import Region
from conformance.backends.cuda.ptx.threads import Batch, Threads
from conformance.backends.cuda.ptx.watching.clocks import Clocks, Timeline
from conformance.backends.cuda.ptx.watching.findings import Findings
from conformance.backends.cuda.ptx.watching.races import RETURNED, Access, Kind, RaceDetector, Shadow
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError


class LaunchWatch:
    """What the batches of a launch have in common."""

    def __init__(self, findings: Findings) -> None:
        self.findings, self.timeline = findings, Timeline()
        self.shadows: dict[Region, Shadow] = {}
        self._spoilers: dict[Region, Array] = {}  # for each byte of an output: which store left it unset
        self._stores: dict[tuple[str, str], int] = {}  # numbers from 1, by place and origin

    def spoil(self, region: Region, offsets: Array, size: int, place: str, origin: str) -> None:
        """Notes a store of unset bits in an output. A later store may yet replace them."""
        if region not in self._spoilers:
            self._spoilers[region] = np.zeros(len(region.data), np.int32)
        number = self._stores.setdefault((place, origin), len(self._stores) + 1)
        self._spoilers[region][offsets[:, None] + np.arange(size)] = number

    def finish(self) -> None:
        stores = list(self._stores)
        for region, spoilers in self._spoilers.items():
            left = np.flatnonzero((region.masks != 0) & (spoilers != 0))
            for number, first in zip(*np.unique(spoilers[left], return_index=True), strict=True):
                place, origin = stores[number - 1]
                stored = f"what is stored at byte {left[first]:,} of {region.name} depends on {origin}"
                self.findings.add("uninitialised", (place,), stored)


class Watch:
    """Each method is told of one instruction's accesses to one region, after they are done."""

    def __init__(self, launch: LaunchWatch, batch: Batch) -> None:
        self.launch, self.clocks = launch, Clocks(batch, launch.timeline)
        self._races = RaceDetector(batch, self.clocks, launch.timeline, launch.findings)
        self._shadows: dict[Region, Shadow] = {}  # of shared memory

    def load(self, threads: Threads, reach: Reach, manner: Manner, values: list[Array]) -> None:
        region = reach.region
        if threads.moves_masks:
            if any(mask.any() for mask in values):
                unset = f"{region.name}, which is read at {threads.place or 'a place'} before it is set"
                threads.origin = region.origin or unset
        elif shadow := self._shadow_of(region):
            lanes = threads.lanes[reach.some]
            offsets = np.broadcast_to(reach.offset, lanes.shape)
            if manner.scope:
                self.clocks.communicate(
                    shadow.released, offsets, lanes, manner, True, np.zeros(len(lanes), bool)
                )
            size = len(values) * values[0].itemsize
            cells = self._add(
                threads, shadow, Kind(False, manner.scope), offsets, lanes, size, manner.is_cached
            )
            for kind, history in shadow.histories.items() if manner.is_read_only else ():
                if kind.writes and (time := history.last[cells].max()):
                    cause = (
                        f"{region.name} is written, and then read through the read-only cache, which may be"
                    )
                    cause += " stale; load it without __ldg, and through no const __restrict__ pointer"
                    self.launch.findings.add(
                        "data-race", (self.launch.timeline.places[time], threads.place), cause
                    )

    def store(
        self, threads: Threads, reach: Reach, manner: Manner, old: list[Array], new: list[Array]
    ) -> None:
        region, size = reach.region, len(new) * new[0].itemsize
        if threads.moves_masks:
            if (is_unset := np.any(new, axis=0)).any():
                region.origin = threads.origin
                if region.is_output:
                    self.launch.spoil(region, reach.offset[is_unset], size, threads.place, threads.origin)
        elif shadow := self._shadow_to_write(region):
            lanes, elements = threads.lanes[reach.some], region.elements(new[0].dtype)
            left = [elements[n:].take(reach.indices(elements)) for n in range(len(new))]
            flags: list[Any] = [np.equal(old, new).all(axis=0), np.not_equal(left, new).any(axis=0)]
            self._add(threads, shadow, Kind(True, manner.scope), reach.offset, lanes, size, False, *flags)
            if manner.scope:
                self.clocks.communicate(
                    shadow.released, reach.offset, lanes, manner, False, np.ones(len(lanes), bool)
                )
            elif shadow.released:
                for offset in reach.offset.tolist():
                    shadow.released.pop(offset, None)

    def update(
        self,
        threads: Threads,
        reach: Reach,
        manner: Manner,
        size: int,
        order: Array,
        wrote: Array,
        *,
        returns: bool,
    ) -> None:
        """Takes atomics, which were done in this order."""
        if not (shadow := self._shadow_to_write(reach.region)):
            return
        lanes, offsets, wrote = threads.lanes[reach.some][order], reach.offset[order], wrote[order]
        kind, clocks = Kind(True, manner.scope), self.clocks
        # It is ordered after what it acquires, and what it releases includes itself.
        clocks.communicate(
            shadow.released, offsets, lanes, manner._replace(releases=False), True, wrote & False
        )
        cells = self._add(threads, shadow, kind, offsets, lanes, size, False)
        clocks.communicate(shadow.released, offsets, lanes, manner, True, wrote)
        if not returns:
            return
        lasts = np.append(np.diff(offsets) != 0, True)  # each has seen the effect of all the others
        self._add(threads, shadow, RETURNED, offsets[lasts], lanes[lasts], size, False)
        if np.not_equal(*shadow.histories[kind].threads(cells)).any():
            cause = f"what an atomic on {reach.region.name} returns depends on which thread comes first"
            self.launch.findings.add("order", (threads.place,), cause, is_fault=False)

    def arrive(self, threads: Threads, reach: Reach, manner: Manner) -> None:
        """Takes arrivals at an mbarrier, which pass on what their lanes have done, and learn nothing."""
        if shadow := self._shadow_to_write(reach.region):
            lanes = threads.lanes[reach.some]
            self._add(threads, shadow, Kind(True, manner.scope), reach.offset, lanes, 8, False)
            self.clocks.communicate(
                shadow.released, reach.offset, lanes, manner, True, np.ones(len(lanes), bool), learns=False
            )

    def fence(self, threads: Threads, manner: Manner) -> None:
        self.clocks.fence(threads.lanes, manner)

    def _shadow_of(self, region: Region) -> Shadow | None:
        if region.role == "input" or region.space == "local":
            return None
        shadows = self._shadows if region.stride else self.launch.shadows
        return shadows.get(region) or shadows.setdefault(region, Shadow(region))

    def _shadow_to_write(self, region: Region) -> Shadow | None:
        if region.role == "input":
            raise DeviceError(
                "overrun", f"the input {region.name} is written; give it as inout if that is meant"
            )
        return self._shadow_of(region)

    def _add(
        self,
        threads: Threads,
        shadow: Shadow,
        kind: Kind,
        offsets: Array,
        lanes: Array,
        size: int,
        is_cached: bool,
        *flags: Array,
    ) -> Array:
        cells = shadow.cells(offsets, size)
        if (count := len(cells) // len(lanes)) > 1:
            lanes, flags = np.repeat(lanes, count), tuple(np.repeat(flag, count) for flag in flags)
        is_silent, is_lost = flags or (None, None)
        time = self.launch.timeline.tick(threads.place)
        self._races.add(Access(shadow, kind, cells, lanes, time, is_cached, is_silent, is_lost))
        return cells
