"""Threads that wait for each other: at barriers, and before the instructions that a warp does together."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.flow import Block
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Batch
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

Position = tuple[int, ...]

_WHOLE_WARP = 2**WARP_SIZE - 1
_SYNC_WARP = "bar.warp.sync"


class Waiters(NamedTuple):
    block: Block  # that ends in the wait
    onward: Position
    lanes: Array
    values: list[Array]  # of the block's selectors
    place: str

    @property
    def is_barrier(self) -> bool:
        """Says whether the group only waits. If it also counts, it must go on together."""
        return self.block.ending == "group" and ".red" not in self.block.last.opcode

    @property
    def meeting(self) -> Hashable:
        """Tells whom they can meet. Most instructions must be the very same one in all threads."""
        opcode = self.block.last.opcode
        is_anywhere = opcode == _SYNC_WARP or opcode in ("barrier.sync", "barrier.cta.sync")
        return self.block.ending, "" if is_anywhere else self.onward

    def value(self, number: int, otherwise: int = 0) -> Array:
        value = self.values[number] if self.values else np.array([otherwise], np.uint32)
        return np.broadcast_to(value, self.lanes.shape)

    def only(self, some: Array) -> "Waiters":
        values = [self.value(number)[some] for number in range(len(self.values))]
        return self._replace(lanes=self.lanes[some], values=values)


class Meetings:
    """Threads that have exited are not waited for."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._waiting: dict[Hashable, list[Waiters]] = {}
        # Whole warps at barriers that have a count, by group and barrier, with what each has seen.
        self._arrived: dict[tuple[int, int], list[tuple[Waiters, object]]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting or self._arrived)

    def passes(self, waiters: Waiters) -> bool:
        """Lets lanes through at once if they wait for none but each other."""
        if waiters.block.ending == "count" or not self._are_complete([waiters]).all():
            return False
        self._met([waiters])
        return True

    def wait(self, waiters: Waiters) -> None:
        self._waiting.setdefault(waiters.meeting, []).append(waiters)

    def release(self) -> Iterator[Waiters]:
        """Gives those whose wait is over."""
        waiting, self._waiting = self._waiting, {}
        for all_of in waiting.values():
            flags = np.split(self._are_complete(all_of), np.cumsum([len(w.lanes) for w in all_of])[:-1])
            done = [w.only(flag) for w, flag in zip(all_of, flags, strict=True) if flag.any()]
            for waiters, flag in zip(all_of, flags, strict=True):
                if not flag.all():
                    self.wait(waiters.only(~flag))
            if done and done[0].block.ending == "count":
                yield from self._arrive(done)
            elif done:
                self._met(done)
                yield from done

    def _are_complete(self, all_of: list[Waiters]) -> Array:
        batch, ending = self._batch, all_of[0].block.ending
        lanes = np.concatenate([waiters.lanes for waiters in all_of])
        if ending == "group":
            if len(lanes) == batch.size and len(all_of) == len(all_of[0].values[0]) == 1:
                return np.ones(len(lanes), np.bool_)
            numbers = np.concatenate([waiters.value(0) for waiters in all_of]) % 16
            teams = batch.groups[lanes].astype(np.int64) * 16 + numbers
            alive = batch.alive.reshape(-1, batch.group_size).sum(axis=1)
            complete: Array = np.bincount(teams)[teams] == alive[batch.groups[lanes]]
            return complete
        masks, warps = _masks(all_of), batch.warps[lanes]
        if (strangers := masks >> batch.seats[lanes] & 1 == 0).any():
            thread = batch.spell_thread(batch.first_group * batch.group_size + int(lanes[strangers.argmax()]))
            mask = f"{masks[strangers.argmax()]:#010x}"
            raise _divergent(all_of, f"{thread} is not in its own mask, {mask}")
        if (masks == masks[0]).all():
            here = batch.ballot(lanes)[warps]
        else:
            teams = np.unique(warps.astype(np.uint64) << 32 | masks, return_inverse=True)[1]
            here = np.bincount(teams, 1 << batch.seats[lanes]).astype(np.uint32)[teams]
        if ending != "warp":
            masks = masks & batch.ballot(np.flatnonzero(batch.alive))[warps]
        is_whole: Array = here == masks
        return is_whole

    def _met(self, all_of: list[Waiters]) -> None:
        """Tells the race detector. Shuffles and votes order no memory."""
        if watch := self._batch.watch:
            lanes = np.concatenate([waiters.lanes for waiters in all_of])
            if all_of[0].block.ending == "group":
                watch.clocks.pass_barrier(lanes)
            elif all_of[0].block.last.opcode == _SYNC_WARP:
                watch.clocks.synchronise_warps(lanes, _masks(all_of))

    def _arrive(self, all_of: list[Waiters]) -> Iterator[Waiters]:
        """Counts whole warps in at a barrier for part of a group."""
        batch, watch = self._batch, self._batch.watch
        merged = all_of[0]._replace(
            lanes=np.concatenate([waiters.lanes for waiters in all_of]),
            values=[np.concatenate([waiters.value(n) for waiters in all_of]) for n in range(2)],
        )
        order = np.argsort(merged.lanes)
        for some in np.split(order, np.flatnonzero(np.diff(batch.warps[merged.lanes[order]])) + 1):
            warp = merged.only(some)
            key, count = (int(batch.groups[warp.lanes[0]]), int(warp.values[0][0])), int(warp.values[1][0])
            if count % WARP_SIZE or not count:
                raise _divergent([warp], f"a barrier counts {count} threads, which are not whole warps")
            arrived = self._arrived.setdefault(key, [])
            arrived.append((warp, watch and watch.clocks.snapshot(warp.lanes)))
            if "arrive" in warp.block.last.opcode:
                yield warp
            if WARP_SIZE * len(arrived) >= count:
                stayed = [w for w, _ in self._arrived.pop(key) if "arrive" not in w.block.last.opcode]
                if watch and stayed:
                    watch.clocks.learn(np.concatenate([w.lanes for w in stayed]), [s for _, s in arrived])
                yield from stayed

    def require_empty(self) -> None:
        """Raises the fault of threads that still wait when nothing can run."""
        left = [waiters for all_of in self._waiting.values() for waiters in all_of]
        left += [
            w for warps in self._arrived.values() for w, _ in warps if "arrive" not in w.block.last.opcode
        ]
        if not left:
            return
        exchanging = [w for w in left if w.block.ending == "members" and w.block.last.opcode != _SYNC_WARP]
        for opcode in {waiters.block.last.opcode for waiters in exchanging}:
            if self._are_complete([w for w in exchanging if w.block.last.opcode == opcode]).any():
                raise cannot_emulate(f"how to join a {opcode} with another one on a different path")
        if all(waiters.block.ending in ("group", "count") for waiters in left):
            raise _divergent(left, "the threads of one group wait at different barriers")
        raise _divergent(left, "threads wait for lanes of their warp that never come")


def _masks(all_of: list[Waiters]) -> Array:
    return np.concatenate(
        [
            w.value(0) if w.block.ending == "members" else np.full(len(w.lanes), _WHOLE_WARP, np.uint32)
            for w in all_of
        ]
    )


def _divergent(all_of: list[Waiters], cause: str) -> DeviceError:
    places = " and ".join(sorted({waiters.place for waiters in all_of} - {""}))
    return DeviceError("divergent-barrier", f"{places}: {cause}" if places else cause)
