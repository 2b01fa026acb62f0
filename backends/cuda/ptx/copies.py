"""`cp.async`. A copy lands as late as it may, and until then its place in shared memory holds nothing."""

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
    words: Array  # the values and, if they are watched, their masks: by kind, word and lane
    place: str
    origin: str


class Copies:
    """The copies of a batch that have not landed."""

    def __init__(self, size: int) -> None:
        self.commits = np.zeros(size, np.int64)
        self.pending: list[_Copy] = []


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
            _Copy(threads.lanes, commits, target, np.array(words), threads.place, marker.origin)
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
        pending, copies.pending = copies.pending, []
        for lanes, commits, target, words, place, origin in pending:
            if (lands := commits < done[lanes]).any():
                for of_masks, landed in enumerate(words[..., lands]):
                    part = _part(threads, lanes[lands], place, origin, of_masks=bool(of_masks))
                    _write(part, target[lands], landed)
            if (stays := ~lands).any():
                rest = lanes[stays], commits[stays], target[stays], words[..., stays]
                copies.pending.append(_Copy(*rest, place, origin))

    return Operation(compute, (), ("u32",) * (which == "group"), sees_threads=True)
