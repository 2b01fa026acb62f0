"""Runs a batch of groups. Threads part at branches, meet again as soon as they can, and never starve."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.meetings import Meetings, Position, Waiters
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.backends.cuda.ptx.routine import Routine, Steps
from conformance.backends.cuda.ptx.threads import Batch, Registers, Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

_IDLE_ROUNDS = 64  # after so many in which threads only poll, they may be waiting for another batch
_TURNS_AHEAD = 500  # threads that run ahead do not meet again, which is slow

Queue = dict[Position, list[Array]]  # the lanes that stand before each block


class Pace(NamedTuple):
    """One of the orders in which a GPU may run threads."""

    leaders: int | None = None  # 0 or 1: the even or the odd warps reach each barrier before the others start
    runs_ahead: bool = False  # at a branch, those that skip code go on before those that run it
    ascends: bool = False  # the first groups start first
    takes_turns: bool = False  # groups run one after another, and atomics go by the number of their thread


class _Frame(NamedTuple):
    routine: Routine
    registers: Registers
    caller: str  # the last of the user's lines on the way here


class Scheduler:
    """A position is the blocks of the calls on the way, and then the block itself. The least runs first."""

    def __init__(self, batch: Batch, routine: Routine, pace: Pace) -> None:
        self._batch, self._pace, self._meetings = batch, pace, Meetings(batch)
        self._registers = {routine: Registers(batch, routine.decoder.types)}
        self._frames: dict[Position, _Frame] = {(): _Frame(routine, self._registers[routine], "")}
        self._ready: Queue = {}
        self._later: Queue = {}  # those that trail, and those that poll in vain
        self._pollers: dict[Position, int] = {}  # how many last went round each loop
        self._turns_ahead = _TURNS_AHEAD * pace.runs_ahead
        self._start((0,), batch.lanes, is_staggered=True)

    def run(self) -> Iterator[None]:
        """Runs to the end, but pauses whenever all that are left have long been polling."""
        idle, before = 0, dict[Position, int]()
        while self._ready or self._later:
            if not self._ready:
                counts = {at: sum(map(len, parts)) for at, parts in self._later.items()}
                idle, before = idle + 1 if counts == before else 0, counts
                if idle % _IDLE_ROUNDS == _IDLE_ROUNDS - 1:
                    yield
                self._ready, self._later = self._later, {}
            while self._ready:
                self._turns_ahead -= 1
                at = max(self._ready) if self._turns_ahead > 0 else min(self._ready)
                self._follow(at, self._joined(self._ready.pop(at)))
            for waiters in self._meetings.release():
                self._start(waiters.onward, waiters.lanes, is_staggered=waiters.is_barrier)
        self._meetings.require_empty()
        self._batch.watch = None  # it refers to the batch, and the collector would be slow to free the two

    def _start(self, at: Position, lanes: Array, *, is_staggered: bool) -> None:
        """Queues lanes. Warps in step would hide a missing barrier from the bytes."""
        if is_staggered and self._pace.leaders is not None:
            leads = self._batch.warps[lanes] % 2 == self._pace.leaders
            if leads.any() and not leads.all():
                self._later.setdefault(at, []).append(lanes[~leads])
                lanes = lanes[leads]
        self._ready.setdefault(at, []).append(lanes)

    def _joined(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        if sum(map(len, parts)) == self._batch.size:
            return self._batch.lanes
        return np.sort(np.concatenate(parts), kind="stable")

    def _threads(self, calls: Position, lanes: Array) -> Threads:
        return Threads(self._frames[calls].registers, lanes, self._frames[calls].caller)

    def _save(self, threads: Threads) -> None:
        threads.save(others_matter=bool(self._ready or self._later or self._meetings))

    def _follow(self, at: Position, lanes: Array) -> None:
        """Runs these threads until they part, end, or should wait for others."""
        threads, ready = self._threads(at[:-1], lanes), self._ready
        while True:
            calls = at[:-1]
            steps = self._frames[calls].routine.steps_at(at[-1])
            block = steps.block
            _run(steps, threads)
            if steps.call:
                threads, at = self._call(at, steps, threads), (*at, 0)
            elif block.ending == "ret" and calls:
                threads, at = self._return(calls, threads)
            elif not block.targets:
                self._batch.alive[lanes] = False
                return
            elif block.ending in ("jump", "call"):
                choice = steps.selectors[0](threads) if steps.selectors else None
                parts = [((*calls, target), some) for target, some in _parted(lanes, block.targets, choice)]
                queues = [self._later if self._polls_in_vain(at, *part) else ready for part in parts]
                if len(parts) > 1 or queues[0] is not ready:
                    self._save(threads)
                    for queue, (target, some) in zip(queues, parts, strict=True):
                        queue.setdefault(target, []).append(some)
                    return
                at = parts[0][0]
            else:
                at, values = (*calls, block.targets[0]), [read(threads) for read in steps.selectors]
                waiters = Waiters(block, at, lanes, values, block.last.place or threads.caller)
                is_staggered = waiters.is_barrier and self._pace.leaders is not None
                if is_staggered or not self._meetings.passes(waiters):
                    self._save(threads)
                    self._meetings.wait(waiters)
                    return
            if ready and (min(ready) <= at if self._turns_ahead <= 0 else at in ready):
                self._save(threads)
                ready.setdefault(at, []).append(lanes)
                return

    def _polls_in_vain(self, at: Position, target: Position, lanes: Array) -> bool:
        """Says whether these lanes go round a loop that polls, and none has left it since the last time."""
        if target > at or not self._batch.has_polled:
            return False
        before, self._pollers[at], self._batch.has_polled = self._pollers.get(at), len(lanes), False
        return before is not None and before <= len(lanes)

    def _call(self, at: Position, steps: Steps, threads: Threads) -> Threads:
        assert steps.call
        if at not in self._frames:
            callee = steps.call.callee
            if any(self._frames[at[:depth]].routine is callee for depth in range(len(at))):
                raise cannot_emulate("recursion")
            registers = self._registers.setdefault(callee, Registers(self._batch, callee.decoder.types))
            self._frames[at] = _Frame(callee, registers, steps.block.last.place or threads.caller)
        inner = self._threads(at, threads.lanes)
        for give in steps.call.arguments:
            give(threads, inner)
        self._save(threads)
        return inner

    def _return(self, at: Position, threads: Threads) -> tuple[Threads, Position]:
        steps, outer = self._frames[at[:-1]].routine.steps_at(at[-1]), self._threads(at[:-1], threads.lanes)
        assert steps.call
        for give in steps.call.results:
            give(threads, outer)
        return outer, (*at[:-1], steps.block.targets[0])


def _run(steps: Steps, threads: Threads) -> None:
    """Runs a block's instructions. A fault of the kernel gets its place."""
    place = ""
    try:
        for step, dead, place in steps.steps:  # noqa: B007 - the handler reads it
            step(threads)
            for name in dead:
                threads.pop(name, None)
        if steps.block.ending == "trap":
            place = steps.block.last.place
            raise DeviceError("crash", "the kernel trapped")
    except DeviceError as error:
        if place := place or threads.caller:
            raise type(error)(error.reason, f"{place}: {error}") from None
        raise
    threads.changed |= steps.outputs


def _parted(lanes: Array, targets: tuple[int, ...], choice: Array | None) -> list[tuple[int, Array]]:
    if choice is None:
        return [(targets[0], lanes)]
    if choice.dtype != np.bool_:
        if choice.max() >= len(targets):
            raise DeviceError("crash", "an indexed branch went past the end of its table")
        choice = np.broadcast_to(choice, lanes.shape)
        return [(targets[number], lanes[choice == number]) for number in np.unique(choice).tolist()]
    if (taken := np.count_nonzero(choice)) in (0, len(choice)):
        return [(targets[1 if taken else 0], lanes)]
    # Several times as fast as indexing by a mask that follows no pattern.
    return [(targets[0], lanes.compress(~choice)), (targets[1], lanes.compress(choice))]
