"""Happens-before: which accesses of other threads each thread of a batch is ordered after.

Time counts a launch's accesses and synchronisations. A barrier, or a `__syncwarp` of a whole warp, is just a
time for that group or warp. All else is rare, and builds a graph that is searched when accesses conflict.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from conformance.backends.cuda.ptx.memory import Manner
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Batch
from conformance.ops.ir.types import Array

_THREAD, _WARP, _GROUP = range(3)  # a fact's key is three times its first thread, and one of these


class Timeline:
    """The source line of each moment of a launch. Time 0 is before them all."""

    def __init__(self) -> None:
        self.places = [""]

    def tick(self, place: str = "") -> int:
        self.places.append(place)
        return len(self.places) - 1


class Knowledge:
    """All that some threads did before some times, and all that its parents hold."""

    __slots__ = ("facts", "parents", "time")

    def __init__(self, time: int, facts: dict[int, int], parents: Sequence["Knowledge"]) -> None:
        self.time, self.facts, self.parents = time, facts, parents  # no fact is later than `time`

    def since(self, time: int) -> dict[int, int]:
        """Gathers the facts, or at least those that are later than `time`."""
        facts: dict[int, int] = {}
        seen, unvisited = {self}, [self]
        while unvisited:
            node = unvisited.pop()
            for key, before in node.facts.items():
                if before > facts.get(key, time):
                    facts[key] = before
            fresh = [parent for parent in node.parents if parent.time > time and parent not in seen]
            seen.update(fresh)
            unvisited += fresh
        return facts


def _joined(nodes: Iterable[Knowledge | None]) -> Knowledge | None:
    parents = [node for node in dict.fromkeys(nodes) if node]
    if len(parents) == 2 and parents[0] in parents[1].parents[:2]:
        return parents[1]
    if len(parents) > 1:
        return Knowledge(max(parent.time for parent in parents), {}, parents)
    return parents[0] if parents else None


Released = dict[int | None, Knowledge | None]  # what a location passes on: within each group, and to all


class Clocks:
    def __init__(self, batch: Batch, timeline: Timeline) -> None:
        self._batch, self._timeline = batch, timeline
        self.first_thread = batch.first_group * batch.group_size
        self.group_times = np.zeros(batch.size // batch.group_size, np.int32)
        self._warp_times = np.zeros(int(batch.warps[-1]) + 1, np.int32)
        # For each lane: what it has learnt; that, as of its last fence for the device; and what its next
        # atomic would pass on within its group, and to all.
        self._knowledge = np.full((4, batch.size), None, object)
        self._known, self._fenced, self._to_group, self._to_all = self._knowledge
        self._has_knowledge = False

    def pass_barrier(self, lanes: Array) -> None:
        groups = self._batch.groups[lanes]
        self.group_times[groups] = self._timeline.tick()
        for team in _teams(lanes, groups) if self._has_knowledge else ():
            self.learn(team, [self._pooled(team)])

    def synchronise_warps(self, lanes: Array, masks: Array) -> None:
        warps = self._batch.warps[lanes]
        everyone = self._batch.ballot(self._batch.lanes)[warps]
        is_whole = masks & everyone == everyone
        self._warp_times[warps[is_whole]] = self._timeline.tick()
        for team in _teams(lanes[is_whole], warps[is_whole]) if self._has_knowledge else ():
            self.learn(team, [self._pooled(team)])
        for team in _teams(lanes[~is_whole], (warps.astype(np.uint64) << 32 | masks)[~is_whole]):
            self.learn(team, [self.snapshot(team)])

    def _pooled(self, lanes: Array) -> list[Knowledge | None]:
        return [_joined(row) for row in self._knowledge[:, lanes].tolist()]

    def snapshot(self, lanes: Array) -> list[Knowledge | None]:
        """Gives what these lanes of one warp have done and know, for others to `learn`."""
        known, *rest = self._pooled(lanes)
        return [self._now(lanes.tolist(), known, self._timeline.tick()), *rest]

    def learn(self, lanes: Array, snapshots: Sequence[Any]) -> None:
        """Orders lanes after snapshots, among which are their own."""
        for row, nodes in zip(self._knowledge, zip(*snapshots, strict=True), strict=True):
            row[lanes] = _joined(nodes)
        self._has_knowledge = True

    def _now(self, lanes: list[int], known: Knowledge | None, time: int) -> Knowledge:
        batch, lane = self._batch, lanes[0]
        thread, local = self.first_thread + lane, lane % batch.group_size
        facts = {3 * (self.first_thread + each) + _THREAD: time for each in lanes}
        facts[3 * (thread - local % WARP_SIZE) + _WARP] = int(self._warp_times[batch.warps[lane]])
        facts[3 * (thread - local) + _GROUP] = int(self.group_times[lane // batch.group_size])
        return Knowledge(time, facts, [known] if known else [])

    def fence(self, lanes: Array, manner: Manner) -> None:
        if manner.acquires and manner.scope == "gpu":
            self._fenced[lanes] = self._known[lanes]
        if manner.releases:
            time = self._timeline.tick()
            self._to_group[lanes] = [self._now([n], self._known[n], time) for n in lanes.tolist()]
            if manner.scope == "gpu":
                self._to_all[lanes] = self._to_group[lanes]
            self._has_knowledge = True

    def communicate(
        self,
        released: dict[int, Released],
        offsets: Array,
        lanes: Array,
        manner: Manner,
        reads: bool,
        writes: Array,
        *,
        learns: bool = True,
    ) -> None:
        """Does atomic accesses in turn. A write passes on what its lane released, and a read learns that."""
        if not (released or self._has_knowledge or manner.releases):
            return
        time, is_wide = self._timeline.tick(), manner.scope != "cta"
        for offset, lane, does_write in zip(offsets.tolist(), lanes.tolist(), writes.tolist(), strict=True):
            group = (self.first_thread + lane) // self._batch.group_size
            held = released.get(offset) if reads else None  # a store begins afresh, and an update adds
            if held and learns:
                learnt = held.get(group), held.get(None) if is_wide else None
                self._known[lane], self._has_knowledge = _joined([self._known[lane], *learnt]), True
                if manner.acquires and is_wide:
                    self._fenced[lane] = self._known[lane]
            if not does_write:
                continue
            given: Released = {group: self._to_group[lane], None: self._to_all[lane] if is_wide else None}
            if manner.releases:
                given = dict.fromkeys(
                    (group, None)[: 1 + is_wide], self._now([lane], self._known[lane], time)
                )
            if held:
                held |= {key: _joined([held.get(key), node]) for key, node in given.items()}
            elif any(given.values()):
                released[offset] = given
            else:
                released.pop(offset, None)

    def follows_at_a_glance(self, lanes: Array, least: Array, most: Array, time: Array) -> Array:
        """Says for each lane if program order or a barrier puts it after a range of threads at that time."""
        batch, own = self._batch, lanes + self.first_thread
        local, start = batch.local_ids[lanes], own - batch.local_ids[lanes]
        in_group = (least >= start) & (most < start + batch.group_size)
        follows: Array = (least == own) & (most == own) | in_group & (
            time < self.group_times[batch.groups[lanes]]
        )
        if not follows.all():
            start = own - local % WARP_SIZE
            in_warp = in_group & (least >= start) & (most < start + WARP_SIZE)
            follows |= in_warp & (time < self._warp_times[batch.warps[lanes]])
        return follows

    def follows(self, lanes: Array, threads: Array, times: Array, *, after_a_fence: bool = False) -> Array:
        """Says for each lane if it is ordered after what a thread did at a time."""
        follows = self.follows_at_a_glance(lanes, threads, threads, times)
        if not self._has_knowledge:
            return follows
        asked: dict[Knowledge, list[int]] = {}
        left = np.flatnonzero(~follows)
        nodes = (self._fenced if after_a_fence else self._known)[lanes[left]].tolist()
        for position, node in zip(left.tolist(), nodes, strict=True):
            if node:
                asked.setdefault(node, []).append(position)
        for node, positions in asked.items():
            theirs, when = threads[positions].tolist(), times[positions].tolist()
            facts, size = node.since(min(when)), self._batch.group_size
            follows[positions] = [
                time < facts.get(3 * thread + _THREAD, 0)
                or time < facts.get(3 * (thread - thread % size) + _GROUP, 0)
                or time < facts.get(3 * (thread - thread % size % WARP_SIZE) + _WARP, 0)
                for thread, time in zip(theirs, when, strict=True)
            ]
        return follows


def _teams(lanes: Array, keys: Array) -> Iterator[Array]:
    order = np.argsort(keys, kind="stable")
    return filter(len, np.split(lanes[order], np.flatnonzero(np.diff(keys[order])) + 1))
