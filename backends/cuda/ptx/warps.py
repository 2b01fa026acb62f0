"""Instructions by which the 32 threads of a warp, or those of a group, exchange values."""

import numpy as np

from conformance.backends.cuda.ptx.integers import COMBINE
from conformance.backends.cuda.ptx.operations import Operation, junk, opcodes
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Threads
from conformance.ops.ir.types import Array


def _seats(threads: Threads, lanes: Array) -> tuple[Array, Array]:
    """Gives each lane's warp, by its first lane, and its place in that warp."""
    place = threads.batch.local_ids[lanes] % WARP_SIZE
    return lanes - place, place


def _ballot(threads: Threads, voters: Array) -> Array:
    """Gives each running lane a bit for each of the voters that is in its warp."""
    warps, places = _seats(threads, voters)
    votes = np.zeros(threads.batch.size, np.uint32)
    np.bitwise_or.at(votes, warps, 1 << places)
    seen: Array = votes[_seats(threads, threads.lanes)[0]]
    return seen


def _gathered(threads: Threads, members: Array) -> Array:
    """Gives the members that are here, and requires them to be all that have not exited."""
    here: Array = _ballot(threads, threads.lanes) & members
    if (here != _ballot(threads, np.flatnonzero(threads.batch.alive)) & members).any():
        raise cannot_emulate("how to join threads of a warp that are on different paths")
    return here


@opcodes(r"bar\.warp\.sync")
def _synchronise() -> Operation:
    return Operation(_gathered, (), ("b32",), sees_threads=True)


@opcodes(r"activemask\.b32")
def _active_mask() -> Operation:
    return Operation(lambda threads: _ballot(threads, threads.lanes), ("b32",), (), sees_threads=True)


@opcodes(r"vote\.sync\.(?:(all|any)\.pred|ballot\.b32)")
def _vote(mode: str | None) -> Operation:
    def vote(threads: Threads, choice: Array, members: Array) -> Array:
        here = _gathered(threads, members)
        ayes: Array = _ballot(threads, threads.lanes[threads.spread(choice)]) & here
        outcomes: dict[str | None, Array] = {"all": ayes == here, "any": ayes != 0, None: ayes}
        return outcomes[mode]

    return Operation(vote, ("pred" if mode else "b32",), ("pred", "b32"), sees_threads=True)


@opcodes(r"redux\.sync\.(add|min|max|and|or|xor)\.([bsu]32)")
def _reduce(kind: str, t: str) -> Operation:
    def reduce(threads: Threads, value: Array, members: Array) -> Array:
        warps = _seats(threads, threads.lanes)[0].astype(np.uint64) << 32 | _gathered(threads, members)
        order = np.argsort(warps, kind="stable")
        teams, starts = np.unique(warps[order], return_index=True)
        totals = COMBINE[kind].reduceat(threads.spread(value)[order], starts, dtype=value.dtype)
        seen: Array = totals[np.searchsorted(teams, warps)]
        return seen

    return Operation(reduce, (t,), (t, "b32"), sees_threads=True)


@opcodes(r"bar(?:rier)?(?:\.cta)?\.red\.(popc|and|or)(?:\.aligned)?\.(u32|pred)")
def _count_at_barrier(kind: str, t: str) -> Operation:
    """Counts at a barrier. It waits for nobody, so the whole group must come to it together."""

    def count(threads: Threads, _: Array, choice: Array) -> Array:
        batch, groups = threads.batch, threads.batch.groups[threads.lanes]
        here = np.bincount(groups)[groups]
        if (here != batch.alive.reshape(-1, batch.group_size).sum(axis=1)[groups]).any():
            raise cannot_emulate("how to count at a barrier that threads reach by different paths")
        ayes = np.bincount(groups, threads.spread(choice))[groups].astype(np.uint32)
        outcomes: dict[str, Array] = {"popc": ayes, "and": ayes == here, "or": ayes != 0}
        return outcomes[kind]

    return Operation(count, (t,), ("u32", "pred"), sees_threads=True)


@opcodes(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
def _shuffle(mode: str) -> Operation:
    def shuffle(threads: Threads, value: Array, b: Array, c: Array, members: Array) -> tuple[Array, Array]:
        here, (warp, own) = _gathered(threads, members), _seats(threads, threads.lanes)
        own, b, segment = own.view(np.int32), b & 31, c >> 8 & 31
        limit = own & segment | c & 31 & ~segment
        source = {"up": own - b, "down": own + b, "bfly": own ^ b, "idx": own & segment | b & ~segment}[mode]
        in_range = source >= limit if mode == "up" else source <= limit
        source = np.where(in_range, source, own)
        offered = np.zeros(threads.batch.size + WARP_SIZE, np.uint32)
        offered[threads.lanes] = value
        return np.where(here >> source & 1, offered[warp + source], junk("b32")), in_range

    return Operation(shuffle, ("b32", "pred"), ("b32", "s32", "s32", "b32"), sees_threads=True)
