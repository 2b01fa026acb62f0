"""`mbarrier`, on which `cuda::barrier` and a block's `cuda::pipeline` are built.

Its word holds the arrivals that are pending, those that each phase expects, and the number of the phase.
"""

import numpy as np

from conformance.backends.cuda.ptx import copies
from conformance.backends.cuda.ptx.memory import Manner, Reach, locate, manner_of, store
from conformance.backends.cuda.ptx.operations import ADDRESS, DTYPES, Operation, opcodes
from conformance.backends.cuda.ptx.threads import Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

_EXPECTED, _PHASE = 20, 40  # where those fields start
_MOST = (1 << _EXPECTED) - 1
_U64 = DTYPES["u64"]
_QUALIFIERS = r"((?:\.(?:release|acquire|relaxed|cta|cluster|shared))*)"


def _located(threads: Threads, space: str | None, address: Array) -> list[tuple[Reach, Array, Array]]:
    """Gives each variable that holds some of the barriers, its words, and the lanes' places among them."""
    found = []
    for reach in locate(threads, space, threads.spread(address), _U64.itemsize):
        words = reach.region.elements(_U64)
        index = reach.indices(words)
        if reach.region.space != "shared":
            raise DeviceError("overrun", f"an mbarrier is in {reach.region.name}, and not in shared memory")
        if (watch := threads.batch.watch) and reach.region.elements(_U64, of_masks=True)[index].any():
            cause = f"an mbarrier in {reach.region.name} is used before it is set up"
            watch.launch.findings.add("uninitialised", (threads.place,), cause)
        found.append((reach, words, index))
    return found


def _phase_ids(threads: Threads, address: Array, phases: Array) -> Array:
    """Gives a number for each lane's barrier in an even or an odd phase."""
    groups = threads.batch.groups[threads.lanes].astype(np.int64)
    ids: Array = groups << 33 | (address & 0xFFFFFFFF).astype(np.int64) << 1 | (phases & 1).astype(np.int64)
    return ids


def _arrive(threads: Threads, manner: Manner, address: Array, counts: Array, *, drops: bool = False) -> Array:
    """Counts the lanes in, one after another. Gives the phase in which each came."""
    phases = np.empty(len(threads.lanes), _U64)
    for reach, words, index in _located(threads, manner.space, address):
        found = []
        for at, count in zip(index.tolist(), threads.spread(counts)[reach.some].tolist(), strict=True):
            word = int(words[at])
            pending, expected = (word & _MOST) - count, (word >> _EXPECTED & _MOST) - count * drops
            if pending < 0 or expected < 0:
                raise DeviceError("divergent-barrier", "more threads arrive at an mbarrier than it expects")
            found.append(phase := word >> _PHASE)
            phase += count > 0 and not pending
            words[at] = (phase << _PHASE | expected << _EXPECTED | (pending or expected)) % 2**64
        phases[reach.some] = found
        if watch := threads.batch.watch:
            watch.arrive(threads, reach, manner)
    return phases


@opcodes(rf"mbarrier\.init{_QUALIFIERS}\.b64")
def _set_up(qualifiers: str) -> Operation:
    space = manner_of(qualifiers).space

    def compute(threads: Threads, address: Array, count: Array) -> None:
        if ((count == 0) | (count > _MOST)).any():
            raise DeviceError("divergent-barrier", f"an mbarrier must expect from 1 to {_MOST:,} arrivals")
        store(threads, space, address, "u64", [count.astype(_U64) * np.uint64(1 << _EXPECTED | 1)])
        for reach in locate(threads, space, threads.spread(address), 8) if threads.batch.watch else ():
            masks = reach.region.elements(_U64, of_masks=True)
            masks[reach.indices(masks)] = 0

    return Operation(compute, (), (ADDRESS, "u32"), sees_threads=True)


@opcodes(rf"mbarrier\.inval{_QUALIFIERS}\.b64")
def _give_up(_: str) -> Operation:
    return Operation(lambda _: None, (), (ADDRESS,))


@opcodes(rf"mbarrier\.arrive(_drop)?(?:\.noComplete)?{_QUALIFIERS}\.b64(/3)?")
def _arrival(drops: str | None, qualifiers: str, has_count: str | None) -> Operation:
    manner = manner_of(qualifiers, "cta")._replace(releases="relaxed" not in qualifiers)

    def compute(threads: Threads, address: Array, *count: Array) -> Array:
        return _arrive(threads, manner, address, *count or [np.ones(1, np.uint32)], drops=bool(drops))

    return Operation(compute, ("b64",), (ADDRESS, *["u32"] * bool(has_count)), sees_threads=True)


@opcodes(rf"cp\.async\.mbarrier\.arrive(\.noinc)?{_QUALIFIERS}\.b64")
def _arrival_of_copies(counts: str | None, qualifiers: str) -> Operation:
    manner = manner_of(qualifiers, "cta")._replace(releases=True)

    def compute(threads: Threads, address: Array) -> None:
        phases = np.empty(len(threads.lanes), _U64)
        for reach, words, index in _located(threads, manner.space, address):
            phases[reach.some] = words[index] >> _PHASE
        copies.tie_to(threads, _phase_ids(threads, address, phases))
        _arrive(threads, manner, address, np.array([bool(counts)], np.uint32))

    return Operation(compute, (), (ADDRESS,), sees_threads=True)


@opcodes(rf"mbarrier\.(?:test|try)_wait(\.parity)?{_QUALIFIERS}\.b64(/4)?")
def _test(by_parity: str | None, qualifiers: str, has_time_limit: str | None) -> Operation:
    manner = manner_of(qualifiers, "cta")._replace(acquires="relaxed" not in qualifiers)

    def compute(threads: Threads, address: Array, phase: Array, *_: Array) -> Array:
        threads.batch.has_polled = True
        is_over = np.empty(len(threads.lanes), np.bool_)
        for reach, words, index in _located(threads, manner.space, address):
            is_over[reach.some] = over = (words[index] >> _PHASE ^ threads.spread(phase)[reach.some]) & 1 != 0
            if (watch := threads.batch.watch) and over.any():  # a wait that fails orders nothing
                some = np.arange(len(is_over))[reach.some][over]
                watch.load(threads, Reach(reach.region, reach.offset[over], some), manner, [words])
        copies.show_tied(threads, _phase_ids(threads, address, phase)[is_over])
        return is_over

    sources = (ADDRESS, "u32" if by_parity else "b64", *["u32"] * bool(has_time_limit))
    return Operation(compute, ("pred",), sources, sees_threads=True)
