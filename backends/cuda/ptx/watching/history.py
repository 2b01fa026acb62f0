"""The accesses of one kind to one region, by cell, that a later access could still race with."""

from collections.abc import Callable, Iterator

import numpy as np

from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported

MAX_ACCESSES = 1 << 26

_PAIRS_AT_ONCE = 1 << 18
_TOP = 2**31 - 1


class HistoryFull(Unsupported):
    """The launch has more accesses than the detector keeps."""


class History:
    """A summary of each cell answers most questions. The log answers the rest exactly."""

    def __init__(self, cells: int, matters: Callable[[Array, Array], Array] | None) -> None:
        """`matters` tells from their threads and times which accesses are worth keeping."""
        # The time of the last access, or 0; when the cell was last cleared; the greatest and least thread.
        self.last, self.cleared, self._most, self._least = (np.zeros(cells, np.int32) for _ in range(4))
        self._log: list[tuple[Array, Array, Array]] = []  # cells, threads and times
        self._matters, self._length, self._room = matters, 0, 1 << 22

    def threads(self, cells: Array) -> tuple[Array, Array]:
        """Gives the least and the greatest thread that has accessed each cell."""
        return _TOP - self._least[cells], self._most[cells]

    def record(self, cells: Array, threads: Array, time: int) -> None:
        self.last[cells] = time
        np.maximum.at(self._most, cells, threads)
        np.maximum.at(self._least, cells, _TOP - threads)
        self._log.append((cells.astype(np.int32), threads, np.broadcast_to(np.int32(time), cells.shape)))
        self._length += len(cells) + 64  # an entry of the list costs as much as so many accesses
        if self._length > self._room:
            self._compact()
            self._room = max(self._room, 2 * self._length)

    def clear(self, cells: Array, time: int) -> None:
        """Forgets the accesses before this time. A write that follows them all stands in for them."""
        cells = cells[self.last[cells] > 0]
        self.cleared[cells] = time
        self.last[cells] = self._most[cells] = self._least[cells] = 0

    def split(self, factor: int) -> None:
        """Divides each cell into smaller ones."""
        cells, threads, times = self._compact()
        summary = self.last, self.cleared, self._most, self._least
        self.last, self.cleared, self._most, self._least = (np.repeat(each, factor) for each in summary)
        parts = (cells[:, None] * factor + np.arange(factor, dtype=np.int32)).ravel()
        self._log, self._length = [(parts, np.repeat(threads, factor), np.repeat(times, factor))], len(parts)

    def _compact(self) -> tuple[Array, Array, Array]:
        cells, threads, times = map(np.concatenate, zip(*self._log, strict=True))
        kept = times >= self.cleared[cells]
        if self._matters:
            kept &= self._matters(threads, times)
        self._log, self._length = [(cells[kept], threads[kept], times[kept])], int(kept.sum())
        if self._length > MAX_ACCESSES:
            cause = f"the race detector keeps up to {MAX_ACCESSES:,} accesses to one buffer"
            raise HistoryFull("unsupported-size", f"{cause}; launch fewer threads, or give it as `in`")
        return self._log[0]

    def pairs(self, cells: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Pairs these cells with each thread's last access to them: a place in `cells`, a thread and a time.

        The pairs come in portions, and those of one place are in one portion.
        """
        least, most = self.threads(cells)
        if (alone := np.flatnonzero(least == most)).size:
            yield alone, most[alone], self.last[cells[alone]]
        if not (places := np.flatnonzero(least != most)).size:
            return
        logged, threads, times = self._compact()
        wanted = np.flatnonzero(np.isin(logged, cells[places]))[::-1]
        keys, firsts = np.unique(logged[wanted].astype(np.int64) << 32 | threads[wanted], return_index=True)
        entries = wanted[firsts]
        starts, ends = (np.searchsorted(keys >> 32, cells[places], side) for side in ("left", "right"))
        portions = np.cumsum(ends - starts) // _PAIRS_AT_ONCE
        for some in np.split(np.arange(len(places)), np.flatnonzero(np.diff(portions)) + 1):
            counts = (ends - starts)[some]
            chosen = entries[np.arange(counts.sum()) + np.repeat(ends[some] - np.cumsum(counts), counts)]
            yield np.repeat(places[some], counts), threads[chosen], times[chosen]
