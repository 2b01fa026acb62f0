"""Finds commands that share memory and that nothing orders. The recorder runs them in turn, which hides that.

Commands that follow each other make a chain, and a clock says how far along each chain one has waited.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_MOST_EVENTS = 1 << 16
_MOST_ACCESSES = 128  # of one allocation; beyond that their ranges are joined
_MOST_CHAINS = 256  # beyond that the host is taken to have waited, and the record says so

Clock = dict[int, int]


class Stamp(NamedTuple):
    chain: int
    clock: Clock


class Access(NamedTuple):
    start: int
    stop: int
    is_write: bool
    chain: int
    time: int
    name: str


@dataclass
class Queue:
    is_in_order: bool
    floor: Clock = field(default_factory=dict)  # what each new command waits for
    whole: Clock = field(default_factory=dict)  # every command so far


def _join(into: Clock, other: Clock) -> None:
    for chain, time in other.items():
        if into.get(chain, 0) < time:
            into[chain] = time


class Ordering:
    """What one process has waited for. Its threads are taken to tell each other."""

    def __init__(self) -> None:
        self._host: Clock = {}
        self._ends: Clock = {}
        self._events: dict[int, Clock] = {}
        self.has_lost_track = False

    def enqueue(self, queue: Queue, waits: Iterable[int], *, after_all: bool, is_barrier: bool) -> Stamp:
        clock = dict(self._host)
        for other in (queue.whole if after_all else queue.floor, *(self._events.get(e, {}) for e in waits)):
            _join(clock, other)
        chain = next((c for c, end in self._ends.items() if clock.get(c) == end), len(self._ends))
        if chain >= _MOST_CHAINS:
            self.has_lost_track, self._host, clock, chain = True, dict(self._ends), dict(self._ends), 0
        clock[chain] = self._ends[chain] = self._ends.get(chain, 0) + 1
        _join(queue.whole, clock)
        if queue.is_in_order or is_barrier:
            queue.floor = clock
        return Stamp(chain, clock)

    def name(self, event: int, clock: Clock) -> None:
        self._events.pop(event, None)
        self._events[event] = clock
        if len(self._events) > _MOST_EVENTS:
            del self._events[next(iter(self._events))]

    def host_waits(self, clock: Clock) -> None:
        _join(self._host, clock)

    def host_waits_for(self, events: Iterable[int]) -> None:
        for event in events:
            self.host_waits(self._events.get(event, {}))


def rival_of(earlier: list[Access], stamp: Stamp, start: int, stop: int, is_write: bool, name: str) -> str:
    """Adds an access to an allocation's. Names an earlier command that it may race with, if there is one."""
    rival, kept = "", []
    for old in earlier:
        is_before = stamp.clock.get(old.chain, 0) >= old.time
        if not is_before and (is_write or old.is_write) and old.start < stop and start < old.stop:
            rival = old.name
        if not (is_before and start <= old.start and old.stop <= stop and is_write >= old.is_write):
            kept.append(old)
    kept.append(Access(start, stop, is_write, stamp.chain, stamp.clock[stamp.chain], name))
    if len(kept) > _MOST_ACCESSES + 2 * len(stamp.clock):
        joined: dict[tuple[int, bool], Access] = {}
        for each in kept:
            old = joined.get(key := (each.chain, each.is_write), each)
            joined[key] = each._replace(start=min(old.start, each.start), stop=max(old.stop, each.stop))
        kept = list(joined.values())
    earlier[:] = kept
    return rival
