"""Finds data races: two threads access a byte, one writes it, and they are neither ordered nor atomic."""

from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.spaces import Region
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Batch
from conformance.backends.cuda.ptx.watching.clocks import Clocks, Released, Timeline
from conformance.backends.cuda.ptx.watching.findings import Findings
from conformance.backends.cuda.ptx.watching.history import History
from conformance.ops.ir.types import Array

_WIDEST_CELL = 16
_REMEDIES = {
    "warp": "lanes of a warp need not run in step, so put __syncwarp() between the two, or use atomics",
    "block": "put __syncthreads() between the two, or use atomics",
    "grid": "no barrier orders blocks, so use atomics, or a second kernel",
    "scope": "an atomic of a block's scope is not atomic for other blocks",
    "fence": "the reader may find an old value in its cache, so put __threadfence() after its wait",
}


class Kind(NamedTuple):
    writes: bool
    scope: str  # as a Manner's

    @property
    def is_store(self) -> bool:
        return self.writes and self.scope in ("", "volatile")

    def __str__(self) -> str:
        return ("writes" if self.writes else "reads") + " atomically" * (self.scope in ("cta", "gpu"))


_READ, _WRITE = Kind(False, ""), Kind(True, "")
RETURNED = Kind(False, "returned")  # what an atomic has seen; its write alone is held to other accesses


def _conflict(one: Kind, other: Kind) -> str:
    """Says between which threads two kinds of access race: "all", those of different "groups", or none."""
    if not (one.writes or other.writes) or RETURNED in (one, other):
        return ""
    if not (one.scope and other.scope) or (one.is_store and other.is_store):
        return "all"
    return "groups" if "cta" in (one.scope, other.scope) else ""


class Shadow:
    """A region's accesses. Its cells are as large as the smallest access so far."""

    def __init__(self, region: Region) -> None:
        self.region, self.cell = region, _WIDEST_CELL
        self.histories: dict[Kind, History] = {}
        self.released: dict[int, Released] = {}  # by offset

    def cells(self, offsets: Array, size: int) -> Array:
        """Gives the cells of each access, one after the other."""
        if size < self.cell:
            for history in self.histories.values():
                history.split(self.cell // size)
            self.cell = size
        firsts, count = offsets >> self.cell.bit_length() - 1, size // self.cell
        return firsts if count == 1 else (firsts[:, None] + np.arange(count)).ravel()


class Access(NamedTuple):
    """One instruction's accesses to a region. Each array has an element for each cell that a lane touches."""

    shadow: Shadow
    kind: Kind
    cells: Array
    lanes: Array
    time: int
    is_cached: bool
    is_silent: Array | None  # of a store: it wrote what was there
    is_lost: Array | None  # of a store: another lane's different value took its place


class RaceDetector:
    """Watches one batch."""

    def __init__(self, batch: Batch, clocks: Clocks, timeline: Timeline, findings: Findings) -> None:
        self._batch, self._clocks, self._timeline, self._findings = batch, clocks, timeline, findings

    def add(self, access: Access) -> None:
        shadow, kind, cells, lanes, time, *_ = access
        for other, history in shadow.histories.items():
            if rule := _conflict(kind, other):
                self._hold_to(access, other, history, rule)
        if kind.is_store:
            assert access.is_silent is not None
            changed = cells[~access.is_silent]
            for other, history in shadow.histories.items():
                if kind in (_WRITE, other):
                    history.clear(changed, time)
        if kind not in shadow.histories:
            count = -(-len(shadow.region.data) // _WIDEST_CELL) * (_WIDEST_CELL // shadow.cell)
            shadow.histories[kind] = History(
                count, self._is_since_a_barrier if shadow.region.stride else None
            )
        shadow.histories[kind].record(cells, (lanes + self._clocks.first_thread).astype(np.int32), time)
        if rule := _conflict(kind, kind):
            self._hold_to_each_other(access, rule)

    def _is_since_a_barrier(self, threads: Array, times: Array) -> Array:
        """Tells which accesses to shared memory matter. Only the group's own threads can reach that."""
        groups = threads // self._batch.group_size - self._batch.first_group
        matters: Array = times > self._clocks.group_times[groups]
        return matters

    def _hold_to(self, access: Access, other: Kind, history: History, rule: str) -> None:
        """Holds an access to the earlier ones of one kind."""
        clocks, size, last = self._clocks, self._batch.group_size, history.last[access.cells]
        if not last.any():
            return
        (least, most), groups = history.threads(access.cells), (access.lanes + clocks.first_thread) // size
        is_open = (last > 0) & ~clocks.follows_at_a_glance(access.lanes, least, most, last)
        if rule == "groups":
            is_open &= (least // size != groups) | (most // size != groups)
        if not is_open.any():
            return
        if other.writes and other.scope and rule == "all" and not access.kind.scope:
            is_open[self._observed(access, np.flatnonzero(is_open), last)] = False
        is_harmless = self._rewrites(access, other)
        if self._findings.warns_of("same-value", self._timeline.places[access.time]):
            is_open &= ~is_harmless
        if not (some := np.flatnonzero(is_open & ~is_harmless)).size or not self._search(
            access, some, other, history, rule
        ):
            self._search(access, np.flatnonzero(is_open & is_harmless), other, history, "same-value")

    def _observed(self, access: Access, some: Array, last: Array) -> Array:
        """Gives those of some cells that follow an atomic read of the last write, and so of all before it."""
        found = [some[:0]]
        for kind, history in access.shadow.histories.items():
            if kind.scope and not kind.writes:
                polled = some[history.last[access.cells[some]] > last[some]]
                for places, threads, times in history.pairs(access.cells[polled]):
                    at = polled[places]
                    found.append(
                        at[(times > last[at]) & self._clocks.follows(access.lanes[at], threads, times)]
                    )
        return np.concatenate(found)

    def _rewrites(self, access: Access, other: Kind) -> Array:
        """Tells which cells get the value that an earlier store gave them, which no order could show."""
        stores = access.shadow.histories.get(access.kind)
        if access.is_silent is None or not stores or not access.kind.is_store:
            return np.zeros(len(access.cells), np.bool_)
        if other.writes:
            return access.is_silent & (other == access.kind)
        times, inverse = np.unique(stores.last[access.cells], return_inverse=True)
        places = self._timeline.places
        is_this_line = np.array(
            [time and places[time] == places[access.time] for time in times.tolist()], bool
        )
        rewrites: Array = access.is_silent & is_this_line[inverse]
        return rewrites

    def _search(self, access: Access, some: Array, other: Kind, history: History, rule: str) -> bool:
        """Looks for an earlier access that some cells do not follow. Says whether it found a fault."""
        clocks, size = self._clocks, self._batch.group_size
        for places, threads, times in history.pairs(access.cells[some]):
            lanes = access.lanes[at := some[places]]
            is_remote = threads // size != (lanes + clocks.first_thread) // size
            races = ~clocks.follows(lanes, threads, times) & (is_remote if rule == "groups" else True)
            is_harmless = np.full(len(at), rule == "same-value")
            if other.is_store and not access.kind.writes and races.any():
                # The stores that are kept all gave one value, so it is enough to follow one of them.
                is_harmless = np.isin(at, at[~races])
            for chosen, kind in ((races & ~is_harmless, "data-race"), (races & is_harmless, "same-value")):
                if chosen.any():
                    n = chosen.argmax()
                    self._report(kind, access, at[n], other, threads[n], times[n])
                    if kind == "data-race" or rule == "same-value":
                        return kind == "data-race"
            needs_a_fence = access.is_cached or (access.kind.is_store and other.is_store)
            if needs_a_fence and (remote := np.flatnonzero(is_remote & ~races)).size:
                unfenced = remote[
                    ~clocks.follows(lanes[remote], threads[remote], times[remote], after_a_fence=True)
                ]
                if unfenced.size and self._report_unfenced(
                    access, at[unfenced], other, threads[unfenced], times[unfenced]
                ):
                    return True
        return False

    def _report_unfenced(self, access: Access, at: Array, other: Kind, threads: Array, times: Array) -> bool:
        """Reports what follows a wait for another group, and no fence. Says if a cache may be stale."""
        reads = access.shadow.histories.get(_READ) if access.is_cached else None
        is_stale = reads.cleared[access.cells[at]] > 0 if reads else np.zeros(len(at), np.bool_)
        n = is_stale.argmax()
        self._report(
            "data-race" if is_stale[n] else "fence", access, at[n], other, threads[n], times[n], "fence"
        )
        return bool(is_stale[n])

    def _hold_to_each_other(self, access: Access, rule: str) -> None:
        """Looks for lanes that write one cell in this very instruction."""
        least, most = access.shadow.histories[access.kind].threads(access.cells)
        if (least == most).all():
            return
        order = np.argsort(access.cells, kind="stable")
        owners = access.lanes[order] // (self._batch.group_size if rule == "groups" else 1)
        meets = (np.diff(access.cells[order]) == 0) & (np.diff(owners) != 0)
        kind = "data-race"
        if access.kind.is_store and access.is_lost is not None:
            differs = meets & (access.is_lost[order][1:] | access.is_lost[order][:-1])
            meets, kind = (differs, kind) if differs.any() else (meets, "same-value")
        if meets.any():
            first, second = order[meets.argmax() :][:2]
            thread = access.lanes[first] + self._clocks.first_thread
            self._report(kind, access, second, access.kind, thread, access.time)

    def _report(
        self, kind: str, access: Access, at: int, other: Kind, thread: int, time: int, cause: str = ""
    ) -> None:
        batch, region, places = self._batch, access.shadow.region, self._timeline.places
        thread, own = int(thread), int(access.lanes[at]) + self._clocks.first_thread
        offset = int(access.cells[at]) * access.shadow.cell % (region.stride or len(region.data))
        if not cause and thread // batch.group_size != own // batch.group_size:
            cause = "scope" if _conflict(access.kind, other) == "groups" else "grid"
        elif not cause:
            warps = {each % batch.group_size // WARP_SIZE for each in (thread, own)}
            cause = "warp" if len(warps) == 1 else "block"
        first = f"{batch.spell_thread(thread)} {other} byte {offset:,} of {region.name}"
        both = f"{first}, and {batch.spell_thread(own)} {access.kind} it"
        ending = {
            "data-race": f"with nothing to order them; {_REMEDIES[cause]}",
            "fence": "after a wait with no fence; PTX asks for a __threadfence() there, though no stale "
            "value can be read here",
            "same-value": "with nothing to order them; every store gives the same value, so these bytes do "
            "not depend on it",
        }[kind]
        lines = places[time], places[access.time]
        self._findings.add(kind, lines, f"{both}, {ending}", is_fault=kind == "data-race")
