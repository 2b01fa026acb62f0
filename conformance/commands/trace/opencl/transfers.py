"""Records the host's reads, writes, fills, copies and maps, and follows unset bytes through them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from conformance.commands.trace.entries import Transfer
from conformance.commands.trace.opencl import api
from conformance.commands.trace.opencl.memory import Memory, Seen
from conformance.commands.trace.opencl.poison import Patch
from conformance.commands.trace.opencl.process import Blind, Command, Thread

MAX_PATCHES = 1 << 16


class Region(NamedTuple):
    """Rows of bytes in an allocation."""

    memory: Memory
    start: int
    width: int
    counts: tuple[int, int] = (1, 1)  # of rows, and of slices
    pitches: tuple[int, int] = (0, 0)

    @property
    def stop(self) -> int:
        return (
            self.start + self.width + sum((n - 1) * p for n, p in zip(self.counts, self.pitches, strict=True))
        )

    @property
    def has_gaps(self) -> bool:
        return self.stop - self.start != self.width * self.counts[0] * self.counts[1]

    @property
    def bounds(self) -> tuple[int, int]:
        """The range that is digested. An image is fetched whole."""
        return (0, self.memory.size) if self.memory.image else (self.start, self.stop)

    @property
    def is_whole(self) -> bool:
        return not self.has_gaps and self.bounds == (self.start, self.stop)

    def rows(self) -> Iterator[int]:
        for z in range(self.counts[1]):
            for y in range(self.counts[0]):
                yield self.start + y * self.pitches[0] + z * self.pitches[1]


def _region(command: Command, side: str = "") -> Region | None:
    """Reads the region of `mem`, or of `other` if the side is "other_". None if the call is invalid."""
    call, memories = command.call, command.thread.process.memories
    if not (handle := call[side.rstrip("_") or "mem"]):
        return None
    if (memory := memories[handle]).behind:
        raise Blind(f"{call.name} is given an image that shows another object's bytes")
    if "region" not in call:
        region = Region(memory, memory.offset + call[f"{side}offset"], call["size"])
    elif not (call["region"] and (f"{side}offset" in call or call[f"{side}origin"])):
        return None
    else:
        width, rows, slices = call.remote.words(call["region"], 3)
        is_flat = f"{side}offset" in call  # the buffer of a copy to or from an image
        image = memories[call["mem" if side else "other"]].image if is_flat else memory.image
        texel = image.texel if image else 1
        x, y, z = (0, 0, 0) if is_flat else call.remote.words(call[f"{side}origin"], 3)
        row = (memory.image and memory.image.row) or call.get(f"{side}row_pitch") or width * texel
        whole = row * (memory.image.extent[1] if memory.image else rows)
        pitches = row, call.get(f"{side}slice_pitch") or whole
        start = memory.offset + call.get(f"{side}offset") + x * texel + y * pitches[0] + z * pitches[1]
        region = Region(memory, start, width * texel, (rows, slices), pitches)
    is_inside = region.width and all(region.counts) and region.stop <= memory.offset + memory.size
    return region if is_inside else None


def _looked_at(command: Command, region: Region) -> Seen:
    return command.contents.look(region.memory, *region.bounds, "host")


def _note(
    command: Command,
    region: Region,
    direction: Literal["write", "copy", "read"],
    seen: Seen,
    source: Region | None = None,
) -> None:
    memory, (start, stop), name = region.memory, region.bounds, command.call.name
    if len(memory.allocation.patches) > MAX_PATCHES:
        raise Blind(f"a buffer's unset bytes lie in more than the limit of {MAX_PATCHES:,} ranges")
    # Commands may well work side by side on rows that lie between each other's.
    for row in region.rows() if region.has_gaps and region.counts[0] * region.counts[1] <= 16 else [None]:
        span = (region.start, region.stop) if row is None else (row, row + region.width)
        command.touches(memory, *span, name, is_write=direction != "read")
    entry = Transfer(
        call=name,
        direction=direction,
        thread=command.thread.name,
        memory=memory.allocation.number,
        offset=start,
        size=stop - start,
        digest=seen.digest,
        has_unset=seen.has_unset,
        source=source and (source.memory.allocation.number, source.start),
    )
    command.thread.process.recording.writer.add(entry)


def _leak(command: Command, region: Region) -> None:
    if region.is_whole and (patches := region.memory.allocation.patches.between(*region.bounds)):
        command.thread.leaks.appendleft(
            (region.stop - region.start, [p.moved(-region.start) for p in patches])
        )


def leaked_into(thread: Thread, start: int, stop: int) -> list[Patch]:
    """Gives the patches that a write may bring back, as when a buffer is read and uploaded again."""
    patches = next((patches for size, patches in thread.leaks if size == stop - start), [])
    return [patch.moved(start) for patch in patches]


def read(command: Command) -> None:
    if region := _region(command):
        seen = _looked_at(command, region)
    if command.run() and region:
        _note(command, region, "read", seen)
        _leak(command, region)


def _prepare(command: Command, region: Region) -> None:
    """Poisons what a write will leave between its rows."""
    if not region.is_whole:
        command.contents.poison(region.memory, *region.bounds, "host")


def write(command: Command) -> None:
    if region := _region(command):
        _prepare(command, region)
    if not (command.run() and region):
        return
    patches = region.memory.allocation.patches
    if not region.has_gaps:
        leaked = leaked_into(command.thread, region.start, region.stop) if "host" in command.call else []
        patches.replace(region.start, region.stop, leaked)
    elif patches:
        for row in region.rows():
            patches.replace(row, row + region.width)
    _note(command, region, "write", _looked_at(command, region))


def copy(command: Command) -> None:
    source, target = _region(command), _region(command, "other_")
    if source and target:
        command.contents.poison(source.memory, *source.bounds, "host")
        _prepare(command, target)
    if not (command.run() and source and target):
        return
    old, new = source.memory.allocation.patches, target.memory.allocation.patches
    if old or new:
        is_flat = not (source.has_gaps or target.has_gaps)
        width = source.stop - source.start if is_flat else source.width
        for at, to in (
            [(source.start, target.start)] if is_flat else zip(source.rows(), target.rows(), strict=True)
        ):
            new.replace(to, to + width, [patch.moved(to - at) for patch in old.between(at, at + width)])
    command.touches(source.memory, source.start, source.stop, command.call.name, is_write=False)
    _note(command, target, "copy", _looked_at(command, target), source)


def map_memory(command: Command) -> None:
    """The host may write any of the mapped bytes or none, so their patches stay, as with a kernel."""
    if region := _region(command):
        seen = _looked_at(command, region)
    if command.run() and region:
        flags = command.call["map_flags"] or api.MAP_READ | api.MAP_WRITES
        region.memory.maps.setdefault(command.call.result, []).append((flags, *region.bounds))
        if flags & api.MAP_READ:
            _note(command, region, "read", seen)
        _leak(command, region)


def unmap_memory(command: Command) -> None:
    call = command.call
    if command.run() and (
        maps := (memory := command.thread.process.memories[call["mem"]]).maps.get(call["host"])
    ):
        flags, start, stop = maps.pop()
        if not maps:
            del memory.maps[call["host"]]
        if flags & api.MAP_WRITES:
            region = Region(memory, start, stop - start)
            _note(command, region, "write", _looked_at(command, region))
