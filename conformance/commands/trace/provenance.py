"""Finds the write by which the host made some bytes differ between two runs."""

from collections import deque
from itertools import zip_longest
from typing import NamedTuple

from conformance.commands.trace.entries import Launch, Transfer
from conformance.commands.trace.records import read_entries
from conformance.commands.trace.sides import Side, is_step

_MOST_WRITES = 4096  # that are looked back over
_MOST_COPIES = 8


class Bytes(NamedTuple):
    """A range of an allocation, as it was before a step or before a write."""

    memory: int
    offset: int
    size: int
    step: int
    write: int | None = None

    def covers(self, memory: int | None, offset: int, size: int) -> bool:
        return memory == self.memory and offset <= self.offset and self.offset + self.size <= offset + size

    def meets(self, memory: int, offset: int, size: int) -> bool:
        return memory == self.memory and offset < self.offset + self.size and self.offset < offset + size


class _Write(NamedTuple):
    transfer: Transfer
    number: int  # among the run's writes and copies, from 1
    launch: int  # that came next

    def __str__(self) -> str:
        write = self.transfer
        where = f"at offset {write.offset:,} of " if write.offset else "in "
        count = f"write {self.number:,} of the program, before launch {self.launch}"
        return f"{write.call} put {write.size:,} bytes {where}the buffer ({count})"


def _writes(side: Side, wanted: Bytes) -> list[_Write]:
    """Lists the writes that made these bytes, since a launch or a write last had them all."""
    found, steps, launches, writes = deque[_Write](maxlen=_MOST_WRITES), 0, 0, 0
    for entry in read_entries(side.path):
        if is_step(entry) and (steps := steps + 1) > wanted.step:
            break
        if isinstance(entry, Launch):
            launches += 1
            if any(wanted.covers(a.memory, a.offset, a.size) for a in entry.arguments):
                found.clear()
        elif isinstance(entry, Transfer) and entry.direction != "read":
            if (writes := writes + 1) == wanted.write:
                break
            # A map shows what was there before, so only its end can be told apart from the writes before it.
            if wanted.covers(entry.memory, entry.offset, entry.size) and "Unmap" not in entry.call:
                found.clear()
            if wanted.meets(entry.memory, entry.offset, entry.size):
                found.append(_Write(entry, writes, launches))
    return list(found)


def _key(write: _Write, wanted: Bytes) -> tuple[int, int, str]:
    return write.transfer.offset - wanted.offset, write.transfer.size, write.transfer.digest


def guilty_write(sides: tuple[Side, Side], ranges: tuple[Bytes, Bytes], depth: int = 0) -> str:
    """Names the first write that differs, through any copies. Gives nothing if no write does."""
    for left, right in zip_longest(*map(_writes, sides, ranges)):
        if not (left and right):
            return f"only in {sides[left is None].name}, {left or right}"
        if _key(left, ranges[0]) == _key(right, ranges[1]) and left.transfer.digest:
            continue
        if _key(left, ranges[0])[:2] != _key(right, ranges[1])[:2]:
            return f"in {sides[0].name}, {left}, and in {sides[1].name}, {right}"
        if not (left.transfer.source and right.transfer.source):
            return f"{left}, and they differ"
        starts = left.transfer.source[1], right.transfer.source[1]
        if starts[0] != starts[1]:
            return f"{left}, from offset {starts[0]:,} of its source and then from {starts[1]:,}"
        sources = tuple(
            Bytes(source[0], source[1], each.transfer.size, own.step, each.number)
            for each, own in ((left, ranges[0]), (right, ranges[1]))
            if (source := each.transfer.source)
        )
        earlier = depth < _MOST_COPIES and guilty_write(sides, (sources[0], sources[1]), depth + 1)
        return f"{earlier}; from there, {left}" if earlier else f"{left}, and they differ"
    return ""
