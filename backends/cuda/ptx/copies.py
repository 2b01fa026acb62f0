"""`cp.async`. A copy lands as late as it may, and until then its place in shared memory holds nothing."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.memory import load, store
from conformance.backends.cuda.ptx.operations import ADDRESS, Operation, opcodes
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.backends.cuda.ptx.threads import Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError


class _Copy(NamedTuple):
    lanes: Array
    commits: Array  # how many groups each lane had committed before
    target: Array
    source: Array
    counts: Array  # of the bytes that are read
    words: Array  # the values and, if they are watched, their masks: by kind, word and lane
    place: str
    origin: str

    def only(self, some: Array) -> "_Copy":
        lanes, commits, target, source, counts = (each[some] for each in self[:5])
        return _Copy(lanes, commits, target, source, counts, self.words[..., some], self.place, self.origin)


class Copies:
    """The copies of a batch that have not landed."""

    def __init__(self, size: int) -> None:
        self.commits = np.zeros(size, np.int64)
        self.pending: list[_Copy] = []
        self.unseen: list[tuple[_Copy, Array]] = []  # landed, but unset until each lane's phase is waited for


def _copies(threads: Threads) -> Copies:
    threads.batch.copies = threads.batch.copies or Copies(threads.batch.size)
    return threads.batch.copies


def _part(threads: Threads, lanes: Array, place: str, origin: str = "", *, of_masks: bool = False) -> Threads:
    part = Threads(threads.registers, lanes)
    part.lanes, part.place, part.origin, part.moves_masks = lanes, place, origin, of_masks
    return part


def _read(threads: Threads, source: Array, size: int, counts: Array) -> Array:
    """Gives each lane's words: so many bytes of the source, and then zeros."""
    read = np.zeros((len(threads.lanes), size), np.uint8)
    for count in np.unique(counts[counts > 0]).tolist():
        some = np.flatnonzero(counts == count)
        part = _part(threads, threads.lanes[some], threads.place, of_masks=threads.moves_masks)
        if count == size:
            read.view(np.uint32)[some] = np.transpose(load(part, "global", source[some], "u32", size // 4))
        for byte in range(count % size):
            read[some, byte] = load(part, "global", source[some] + byte, "u8")[0]
        threads.origin = part.origin or threads.origin
    return read.view(np.uint32).T


def _write(threads: Threads, target: Array, words: Array) -> None:
    store(threads, "shared", target, "u32", list(words))


@opcodes(r"cp\.async\.c[ag]\.shared\.global(?:\.(count|ignore))?")
def _copy(form: str | None) -> Operation:
    """Starts a copy. The form tells what its last operand is: bytes to read, or whether to read none."""

    def compute(threads: Threads, target: Array, source: Array, sizes: Array, *last: Array) -> None:
        size, target, source = int(sizes[0]), threads.spread(target), threads.spread(source)
        if size not in (4, 8, 16):
            raise cannot_emulate(f"a cp.async of {size} bytes")
        counts = threads.spread(~last[0] * size if form == "ignore" else last[0] if form else sizes)
        if (counts > size).any():
            raise DeviceError("overrun", f"a cp.async of {size} bytes was told to read {counts.max()}")
        words, nothing = [_read(threads, source, size, counts)], np.full((size // 4, 1), 2**32 - 1, np.uint32)
        _write(threads, target, nothing & 0x01010101 * threads.batch.memory.launch.junk)
        marker = _part(threads, threads.lanes, threads.place, of_masks=True)
        if threads.batch.watch:
            words.append(_read(marker, source, size, counts))
            origin = f"the copy that {threads.place or 'cp.async'} starts, which was not waited for"
            _write(_part(threads, threads.lanes, threads.place, origin, of_masks=True), target, nothing)
        copies = _copies(threads)
        commits = copies.commits[threads.lanes]
        copies.pending.append(
            _Copy(
                threads.lanes, commits, target, source, counts, np.array(words), threads.place, marker.origin
            )
        )

    sources = (ADDRESS, ADDRESS, "u32", *{"count": ["u32"], "ignore": ["pred"], None: []}[form])
    return Operation(compute, (), sources, sees_threads=True)


@opcodes(r"cp\.async\.commit_group")
def _commit() -> Operation:
    def compute(threads: Threads) -> None:
        _copies(threads).commits[threads.lanes] += 1

    return Operation(compute, (), (), sees_threads=True)


@opcodes(r"cp\.async\.wait_(all|group)")
def _wait(which: str) -> Operation:
    def compute(threads: Threads, *left: Array) -> None:
        copies, done = _copies(threads), np.zeros(threads.batch.size, np.int64)
        copies.commits[threads.lanes] += not left
        done[threads.lanes] = copies.commits[threads.lanes] - (left[0] if left else 0)
        for copy in _landed(threads, done):
            _show(threads, copy)

    return Operation(compute, (), ("u32",) * (which == "group"), sees_threads=True)


def _landed(threads: Threads, done: Array) -> Iterator[_Copy]:
    """Lands the copies that each lane of the batch made before so many commits. Their bits stay unset."""
    copies = _copies(threads)
    pending, copies.pending = copies.pending, []
    for copy in pending:
        if not (lands := copy.commits < done[copy.lanes]).all():
            copies.pending.append(copy.only(~lands))
        if lands.any():
            landing = copy.only(lands)
            _require_untouched(threads, landing)
            _write(_part(threads, landing.lanes, copy.place), landing.target, landing.words[0])
            yield landing


def _require_untouched(threads: Threads, copy: _Copy) -> None:
    """Finds a store to either end of a copy in flight, with which even the thread's own copy races."""
    if not (watch := threads.batch.watch):
        return
    words, part = copy.words[0], _part(threads, copy.lanes, copy.place)
    marker = _part(threads, copy.lanes, copy.place, of_masks=True)
    ends = {
        "source": (_read(part, copy.source, 4 * len(words), copy.counts) != words).any(),
        "target": np.any(~np.array(load(marker, "shared", copy.target, "u32", len(words)))),
    }
    for end in filter(ends.get, ends):
        cause = f"the {end} of this cp.async is written before the copy is waited for"
        watch.launch.findings.add("data-race", (copy.place,), cause)


def _show(threads: Threads, copy: _Copy) -> None:
    for masks in copy.words[1:]:
        _write(_part(threads, copy.lanes, copy.place, copy.origin, of_masks=True), copy.target, masks)


def tie_to(threads: Threads, phases: Array) -> None:
    """Lands all the copies of these lanes, to count as set once a phase of an mbarrier is waited for."""
    done, own = np.zeros((2, threads.batch.size), np.int64)
    done[threads.lanes], own[threads.lanes] = np.iinfo(np.int64).max, phases
    _copies(threads).unseen += [(copy, own[copy.lanes]) for copy in _landed(threads, done)]


def show_tied(threads: Threads, phases: Array) -> None:
    copies = _copies(threads)
    unseen, copies.unseen = copies.unseen, []
    for copy, own in unseen:
        if (seen := np.isin(own, phases)).any():
            _show(threads, copy.only(seen))
        if not seen.all():
            copies.unseen.append((copy.only(~seen), own[~seen]))
