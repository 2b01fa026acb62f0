"""Records the host's reads, writes, fills, copies and maps, and follows unset bytes through them."""

from math import prod
from typing import Literal

from conformance.commands.trace.entries import Transfer
from conformance.commands.trace.opencl import api
from conformance.commands.trace.opencl.memory import Region, Seen
from conformance.commands.trace.opencl.process import Blind, Command

MAX_PATCHES = 1 << 16
_MOST_ROWS = 16  # of a region, that are ordered one by one


def _region(command: Command, side: str = "") -> Region | None:
    """Reads the region of `mem`, or of `other` if the side is "other_". None if the call is invalid."""
    call, memories = command.call, command.thread.process.memories
    if not (handle := call[side.rstrip("_") or "mem"]):
        return None
    behind = (memory := memories[handle]).behind
    if behind and memory.image and (behind.image or len(memory.image.shape) > 2):
        raise Blind(f"{call.name} is given an image of several rows that shows another object's bytes")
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
    if is_inside and behind:
        return region._replace(memory=behind, start=behind.offset + region.start)
    return region if is_inside else None


def _looked_at(command: Command, region: Region) -> Seen:
    return command.contents.look(region, "host")


def _note(
    command: Command,
    region: Region,
    direction: Literal["write", "copy", "read"],
    seen: Seen,
    source: Region | None = None,
) -> None:
    memory, name = region.memory, command.call.name
    if len(memory.allocation.patches) > MAX_PATCHES:
        raise Blind(f"a buffer's unset bytes lie in more than the limit of {MAX_PATCHES:,} ranges")
    # Commands may well work side by side on rows that lie between each other's.
    for span in region.spans() if prod(region.counts) <= _MOST_ROWS else [(region.start, region.stop)]:
        command.touches(memory, *span, name, is_write=direction != "read")
    entry = Transfer(
        call=name,
        direction=direction,
        thread=command.thread.name,
        memory=memory.allocation.number,
        offset=region.start,
        size=region.stop - region.start,
        digest=seen.digest,
        has_unset=seen.has_unset,
        source=source and (source.memory.allocation.number, source.start),
    )
    command.thread.process.recording.writer.add(entry)


def _leak(command: Command, region: Region, address: int) -> None:
    if region.is_whole:
        patches = [
            patch.moved(-region.start) for patch in region.memory.allocation.patches.between(*region.bounds)
        ]
        command.thread.leaks.add(address, region.stop - region.start, patches)


def read(command: Command) -> None:
    if region := _region(command):
        seen = _looked_at(command, region)
    if command.run() and region:
        _note(command, region, "read", seen)
        _leak(command, region, command.call["host"])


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
    for span in region.spans() if patches else ():
        patches.replace(*span)
    # Only a plain write is sure to have its bytes side by side in the host's memory.
    if (call := command.call).name == "clEnqueueWriteBuffer":
        leaked = command.thread.leaks.within(call.remote, call["host"], region.width)
        patches.replace(region.start, region.stop, [patch.moved(region.start) for patch in leaked])
    _note(command, region, "write", _looked_at(command, region))


def copy(command: Command) -> None:
    source, target = _region(command), _region(command, "other_")
    if source and target:
        command.contents.poison(source.memory, *source.bounds, "host")
        _prepare(command, target)
    if not (command.run() and source and target):
        return
    old, new = source.memory.allocation.patches, target.memory.allocation.patches
    target.memory.allocation.is_of_bytes |= source.memory.allocation.is_of_bytes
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
        region.memory.maps.setdefault(command.call.result, []).append((flags, region))
        if flags & api.MAP_READ:  # a map that may be written need not be read at all
            _note(command, region, "read", seen._replace(has_unset=False) if flags & api.MAP_WRITES else seen)
        _leak(command, region, command.call.result)


def unmap_memory(command: Command) -> None:
    if not command.run():
        return
    maps, address = command.thread.process.memories[command.call["mem"]].maps, command.call["host"]
    if own := maps.pop(address, None):
        flags, region = own.pop()
        maps |= {address: own} if own else {}
        if flags & api.MAP_WRITES:
            _note(command, region, "write", _looked_at(command, region))
