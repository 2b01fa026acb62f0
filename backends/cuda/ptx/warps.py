"""Instructions by which the 32 threads of a warp, or those of a group, exchange values.

Each runs only when all that it waits for have come, so a lane's team is the running lanes of its mask.
"""

from collections.abc import Callable

import numpy as np

from conformance.backends.cuda.ptx.integers import COMBINE
from conformance.backends.cuda.ptx.operations import Operation, junk, opcodes
from conformance.backends.cuda.ptx.threads import WARP_SIZE, Threads
from conformance.ops.ir.types import Array


def _ballot(threads: Threads, voters: Array) -> Array:
    """Gives each running lane a bit for each of the voters that is in its warp."""
    seen: Array = threads.batch.ballot(voters)[threads.batch.warps[threads.lanes]]
    return seen


def _team(threads: Threads, members: Array) -> Array:
    return _ballot(threads, threads.lanes) & members


def _among_members(compute: Callable[..., object], results: tuple[str, ...], *sources: str) -> Operation:
    return Operation(compute, results, (*sources, "u32"), sees_threads=True, waits_for="members")


@opcodes(r"bar\.warp\.sync")
def _synchronise() -> Operation:
    return _among_members(lambda threads, members: None, ())


@opcodes(r"activemask\.b32")
def _active_mask() -> Operation:
    return Operation(lambda threads: _ballot(threads, threads.lanes), ("b32",), (), sees_threads=True)


@opcodes(r"elect\.sync")
def _elect() -> Operation:
    def elect(threads: Threads, members: Array) -> tuple[Array, Array]:
        team = _team(threads, members)
        leader = np.bitwise_count(team - 1 & ~team).astype(np.uint32)
        return leader, leader == threads.batch.seats[threads.lanes]

    return _among_members(elect, ("u32", "pred"))


@opcodes(r"vote\.sync\.(?:(all|any|uni)\.pred|ballot\.b32)")
def _vote(mode: str | None) -> Operation:
    def vote(threads: Threads, choice: Array, members: Array) -> Array:
        team = _team(threads, members)
        ayes: Array = _ballot(threads, threads.lanes[threads.spread(choice)]) & team
        outcomes: dict[str | None, Array] = {"all": ayes == team, "any": ayes != 0, None: ayes}
        return outcomes["all"] | ~outcomes["any"] if mode == "uni" else outcomes[mode]

    return _among_members(vote, ("pred" if mode else "b32",), "pred")


@opcodes(r"match\.(any|all)\.sync\.(b32|b64)")
def _match(mode: str, t: str) -> Operation:
    def match(threads: Threads, value: Array, members: Array) -> Array | tuple[Array, Array]:
        batch, team = threads.batch, _team(threads, members)
        kinds = np.unique(threads.spread(value), return_inverse=True)[1]
        kinds = np.unique(kinds * batch.size + batch.warps[threads.lanes], return_inverse=True)[1]
        alike = np.bincount(kinds, 1 << batch.seats[threads.lanes]).astype(np.uint32)[kinds] & team
        return alike if mode == "any" else (np.where(alike == team, team, 0), alike == team)

    return _among_members(match, ("b32",) if mode == "any" else ("b32", "pred"), t)


@opcodes(r"redux\.sync\.(add|min|max|and|or|xor)\.([bsu]32)")
def _reduce(kind: str, t: str) -> Operation:
    def reduce(threads: Threads, value: Array, members: Array) -> Array:
        warps = threads.batch.warps[threads.lanes].astype(np.uint64) << 32 | members
        order = np.argsort(warps, kind="stable")
        teams, starts = np.unique(warps[order], return_index=True)
        totals = COMBINE[kind].reduceat(threads.spread(value)[order], starts, dtype=value.dtype)
        seen: Array = totals[np.searchsorted(teams, warps)]
        return seen

    return _among_members(reduce, (t,), t)


@opcodes(r"bar(?:rier)?(?:\.cta)?\.red\.(popc|and|or)(?:\.aligned)?\.(u32|pred)")
def _count_at_barrier(kind: str, t: str) -> Operation:
    def count(threads: Threads, _: Array, choice: Array) -> Array:
        groups = threads.batch.groups[threads.lanes]
        here = np.bincount(groups)[groups]
        ayes = np.bincount(groups, threads.spread(choice))[groups].astype(np.uint32)
        outcomes: dict[str, Array] = {"popc": ayes, "and": ayes == here, "or": ayes != 0}
        return outcomes[kind]

    return Operation(count, (t,), ("u32", "pred"), sees_threads=True, waits_for="group")


@opcodes(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
def _shuffle(mode: str) -> Operation:
    def shuffle(threads: Threads, value: Array, b: Array, c: Array, members: Array) -> tuple[Array, Array]:
        own, b, segment = threads.batch.seats[threads.lanes].view(np.int32), b & 31, c >> 8 & 31
        limit = own & segment | c & 31 & ~segment
        source = {"up": own - b, "down": own + b, "bfly": own ^ b, "idx": own & segment | b & ~segment}[mode]
        in_range = source >= limit if mode == "up" else source <= limit
        source = np.where(in_range, source, own)
        offered = np.zeros(threads.batch.size + WARP_SIZE, np.uint32)
        offered[threads.lanes] = value
        takes_part, otherwise = _team(threads, members) >> source & 1, junk("b32")
        if threads.moves_masks and not takes_part.all():
            threads.origin = f"the shuffle at {threads.place}, which reads a lane that takes no part"
            otherwise = ~np.zeros(1, np.uint32)
        return np.where(takes_part, offered[threads.lanes - own + source], otherwise), in_range

    return _among_members(shuffle, ("b32", "pred"), "b32", "s32", "s32")
