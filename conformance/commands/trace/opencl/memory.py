"""A program's buffers and images, and how their bytes are fetched, poisoned and digested."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import xxhash

from conformance.commands.trace.entries import UNSET
from conformance.commands.trace.opencl import api, poison
from conformance.commands.trace.opencl.ordering import Access
from conformance.commands.trace.opencl.poison import Patch, Patches
from conformance.commands.trace.opencl.remote import BULK_BYTES, Remote
from conformance.ops.ir.types import Array

_CHANNELS = {0x10B0: 1, 0x10B2: 2, 0x10B5: 4}  # CL_R, CL_RG and CL_RGBA
_TEXELS = dict(
    zip(range(0x10D7, 0x10DF), ("i8", "i16", "i32", "u8", "u16", "u32", "f16", "f32"), strict=True)
)


@dataclass(eq=False)
class Allocation:
    number: int
    patches: Patches
    accesses: list[Access] = field(default_factory=list)
    is_of_bytes: bool = False  # a kernel may have written parts of its words


class Image(NamedTuple):
    texel: int  # its bytes
    extent: tuple[int, int, int]  # as a region spells it
    shape: tuple[int, ...]  # from the slowest size, and then the channels
    format: str

    @property
    def row(self) -> int:
        return self.texel * self.extent[0]


@dataclass(eq=False)
class Memory:
    """A buffer, a sub-buffer or an image. An image's bytes are counted as if its rows had no gaps."""

    handle: int
    allocation: Allocation
    offset: int
    size: int
    image: Image | None = None
    behind: "Memory | None" = None  # the buffer or image whose bytes an image shows
    maps: dict[int, list[tuple[int, "Region"]]] = field(default_factory=dict)  # with their flags, by address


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
        """The range that is fetched for it. That of an image is all of it."""
        return (0, self.memory.size) if self.memory.image else (self.start, self.stop)

    @property
    def is_whole(self) -> bool:
        return not self.has_gaps and self.bounds == (self.start, self.stop)

    def rows(self) -> Iterator[int]:
        for z in range(self.counts[1]):
            for y in range(self.counts[0]):
                yield self.start + y * self.pitches[0] + z * self.pitches[1]

    def spans(self) -> Iterator[tuple[int, int]]:
        rows = ((row, row + self.width) for row in self.rows())
        return rows if self.has_gaps else iter([(self.start, self.stop)])


class Seen(NamedTuple):
    digest: str
    has_unset: bool


def image_of(remote: Remote, handle: int) -> Image:
    queries = (
        api.IMAGE_ELEMENT_SIZE,
        api.IMAGE_WIDTH,
        api.IMAGE_HEIGHT,
        api.IMAGE_DEPTH,
        api.IMAGE_ARRAY_SIZE,
    )
    texel, *sizes = (remote.number("clGetImageInfo", handle, query) for query in queries)
    kind, order = divmod(remote.number("clGetImageInfo", handle, api.IMAGE_FORMAT), 1 << 32)
    sizes = [size for size in sizes if size]  # one that the image does not have is given as 0
    width, height, depth = (*sizes, 1, 1)[:3]
    spelled = _TEXELS[kind] if order in _CHANNELS and kind in _TEXELS else f"{order:#x}/{kind:#x}"
    return Image(texel, (width, height, depth), (*sizes[::-1], _CHANNELS.get(order, 1)), spelled)


class Contents(NamedTuple):
    """Reaches memory through a queue on which nothing is waiting. Offsets are within the allocation."""

    remote: Remote
    queue: int
    salt: str

    def _moves(
        self, memory: Memory, verb: str, start: int, stop: int
    ) -> Iterator[tuple[Patch, list[int], str]]:
        """Cuts a range into pieces that fit the window. An image is always moved whole."""
        remote, handle = self.remote, memory.handle
        if not (image := memory.image):
            for at in range(start, stop, BULK_BYTES):
                size = min(BULK_BYTES, stop - at)
                words = [self.queue, handle, 1, at - memory.offset, size, remote.bulk_address]
                yield Patch(at, at + size), words, f"clEnqueue{verb}Buffer"
            return
        width, height, depth = image.extent
        for z in range(depth):
            for y in range(0, height, most := BULK_BYTES // image.row):
                at, rows = (z * height + y) * image.row, min(most, height - y)
                where = remote.put_words(0, y, z, width, rows, 1)
                words = [self.queue, handle, 1, where, where + 24, 0, 0, remote.bulk_address]
                yield Patch(at, at + rows * image.row), words, f"clEnqueue{verb}Image"

    def _pieces(
        self, memory: Memory, start: int, stop: int
    ) -> Iterator[tuple[Array, list[tuple[Array, Patch]]]]:
        """Fetches a range. With each piece come its parts that may be unset."""
        for piece, words, name in self._moves(memory, "Read", start, stop):
            self.remote.call(name, *words)
            values = self.remote.bulk[: piece.stop - piece.start]
            patches = memory.allocation.patches.between(piece.start, piece.stop)
            parts = (part for patch in patches for words in patch.by_words() for part in words.split())
            yield values, [(values[p.start - piece.start : p.stop - piece.start], p) for p in parts]

    def poison(self, memory: Memory, start: int, stop: int, user: str) -> bool:
        """Fills the bytes of a range that nothing has touched. Says whether that was all of them."""
        patches, phase = memory.allocation.patches, poison.phase_for(user, memory.offset)
        fresh = [patch for patch in patches.between(start, stop) if patch.phase is None]
        for patch in fresh:
            for piece, words, name in self._moves(memory, "Write", patch.start, patch.stop):
                poison.fill(self.remote.bulk, piece._replace(phase=phase), self.salt)
                self.remote.call(name, *words)
                self.remote.call("clFinish", self.queue)  # on Intel's runtime, a blocking write may end later
            kept = [] if self.salt == poison.ZERO_FILL else [patch._replace(phase=phase)]
            patches.replace(patch.start, patch.stop, kept)
        return fresh == [Patch(start, stop)] and self.salt != poison.ZERO_FILL

    def look(self, region: Region, user: str, *, is_of_words: bool = False) -> Seen:
        """Digests a region. If it is given as words, patches that have been written over are forgotten."""
        memory, (at, stop), spans = region.memory, region.bounds, region.spans()
        if self.poison(memory, at, stop, user):
            return Seen(UNSET, True)
        digest, span, written, has_unset = xxhash.xxh3_128(), next(spans, None), stop - at, False
        for values, parts in self._pieces(memory, at, stop):
            for part, patch in parts:
                is_forgettable = is_of_words and not memory.allocation.is_of_bytes and part.size >= 4
                left = poison.hide_if_untouched(part, patch, self.salt) or poison.hide(
                    part, patch, is_of_words=is_forgettable
                )
                written, has_unset = written - left.size, has_unset or left.has_word
                if is_forgettable and not left.size:
                    memory.allocation.patches.replace(patch.start, patch.stop)
            while span and span[0] < at + values.size:
                digest.update(values[max(0, span[0] - at) : span[1] - at].data)
                if span[1] > at + values.size:
                    break
                span = next(spans, None)
            at += values.size
        # A few written bytes may all look like poison.
        return Seen(UNSET if has_unset and not written else digest.hexdigest(), has_unset)

    def captured(self, memory: Memory) -> Iterator[tuple[bytes, bytes]]:
        """Gives the pieces of a buffer or an image, each with the bits that mark its unset bytes."""
        at = memory.offset
        for values, parts in self._pieces(memory, at, at + memory.size):
            marks = np.zeros(values.size, np.bool_)
            for part, patch in parts:
                marks[patch.start - at : patch.stop - at] = poison.surely_unset(part, patch, self.salt)
            yield values.tobytes(), np.packbits(marks).tobytes() if marks.any() else b""
            at += values.size


def size_of(image: Image) -> int:
    return image.texel * prod(image.extent)
