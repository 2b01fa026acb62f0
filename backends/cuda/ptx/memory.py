"""Loads, stores and fences. An access outside its own buffer or variable, or misaligned, is a fault."""

from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.operations import ADDRESS, DTYPES, Operation, opcodes, unsigned, width_of
from conformance.backends.cuda.ptx.spaces import (
    LOCAL_BITS,
    OFFSET_BITS,
    WINDOW_BITS,
    WINDOWS,
    Region,
    start_of,
)
from conformance.backends.cuda.ptx.threads import Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

QUALIFIERS = (
    r"((?:\.(?:weak|volatile|mmio|relaxed|acquire|release|acq_rel|cta|cluster|gpu|sys"
    r"|global|shared|local|const|param|nc|ca|cg|cs|lu|cv|wb|wt))*)"
)
_ELEMENTS = r"(?:\.v([248]))?\.([bsu](?:8|16|32|64)|f32|f64)"
_SPACES = {start >> WINDOW_BITS: space for space, start in WINDOWS.items()}
_ALL = slice(None)


class Manner(NamedTuple):
    """How an instruction accesses memory."""

    space: str | None = None  # None: the address is generic
    scope: str = ""  # within which it is atomic: "cta" or "gpu"; or it is "volatile", or plain
    acquires: bool = False
    releases: bool = False
    is_cached: bool = True  # a load that its multiprocessor's own cache may answer
    is_read_only: bool = False  # a load through a cache that no write of this launch reaches


def manner_of(qualifiers: str, scope: str = "") -> Manner:
    words = set(qualifiers.split("."))
    if words & {"cta", "cluster"}:  # with no clusters launched, each group is one
        scope = "cta"
    elif words & {"gpu", "sys"}:
        scope = "gpu"
    elif "volatile" in words:
        scope = "volatile"
    space = next(iter(words & {"global", *WINDOWS}), None)
    acquires, releases = (not words.isdisjoint((word, "acq_rel")) for word in ("acquire", "release"))
    is_cached = not scope and words.isdisjoint(("cg", "cv"))
    return Manner(space, scope, acquires, releases, is_cached, "nc" in words)


class Reach(NamedTuple):
    """The part of an access that falls in one region."""

    region: Region
    offset: Array  # in bytes, counting the rows before a lane's own
    some: Array | slice  # which of the running lanes

    def indices(self, elements: Array) -> Array:
        return self.offset >> elements.itemsize.bit_length() - 1


def _split(address: Array, bits: int, some: Array | slice) -> list[tuple[int, Array, Array | slice]]:
    """Sorts addresses by their upper bits. Gives those, the addresses, and whose they are."""
    first = int(address[0]) >> bits
    if len(address) == 1 or not int(np.bitwise_or.reduce(address ^ np.uint64(first << bits))) >> bits:
        return [(first, address, some)]
    parts = [
        (number, np.flatnonzero(address >> bits == number)) for number in np.unique(address >> bits)[:99]
    ]
    return [(int(n), address[own], own if isinstance(some, slice) else some[own]) for n, own in parts]


def locate(
    threads: Threads, space: str | None, address: Array, size: int, some: Array | slice = _ALL
) -> list[Reach]:
    """Finds what the lanes access, or only `some` of them."""
    found, layout = [], threads.batch.memory.launch.layout
    for number, part, whose in _split(address, OFFSET_BITS.get(space or "global", LOCAL_BITS), some):
        if space == "local" and (array := layout.local_arrays.get(number)) is not None:
            number, part = 0, part - (number << LOCAL_BITS)
            _require_within(threads, "a local array", len(array), part - array.start, size, whose)
        if space is None and number in _SPACES:
            found += locate(threads, _SPACES[number], part - WINDOWS[_SPACES[number]], size, whose)
        elif region := threads.batch.memory.region(space or "global", number):
            offset = part - start_of(region.space, number) if region.space in OFFSET_BITS else part
            found.append(_reach(threads, region, offset, size, whose))
        else:
            where = f"outside the {space} space" if space in WINDOWS else "through a wild pointer"
            raise _fault(threads, whose, 0, f"accessed memory {where}")
    return found


def _require_within(
    threads: Threads, name: str, room: int, offset: Array, size: int, some: Array | slice
) -> None:
    if int(np.maximum.reduce(offset)) + size > room:
        first = int(np.argmax(offset > room - size)) if room >= size else 0
        start = int(offset.view(np.int64)[first])
        side = "before the start" if start < 0 else "past the end"
        where = f"{size} bytes at offset {start:,}, {side} of {name}, which has {room:,}"
        raise _fault(threads, some, first, f"accessed {where}")


def _reach(threads: Threads, region: Region, offset: Array, size: int, some: Array | slice) -> Reach:
    if (every_bit := int(np.bitwise_or.reduce(offset))) + size > region.size:
        _require_within(threads, region.name, region.size, offset, size, some)
    if every_bit % size:
        where = f"{size} bytes of {region.name} at a misaligned address"
        raise _fault(threads, some, int(np.argmax(offset % size)), f"accessed {where}")
    if region.stride:
        offset = offset + threads.owners[region.space][some] * region.stride
    return Reach(region, offset.view(np.int64), some)


def _fault(threads: Threads, some: Array | slice, position: int, did: str) -> DeviceError:
    batch = threads.batch
    number = batch.first_group * batch.group_size + int(threads.lanes[some][position])
    return DeviceError("overrun", f"{batch.spell_thread(number)} {did}")


def load(threads: Threads, space: str | None, address: Array, t: str, count: int = 1) -> list[Array]:
    """Gives the bits of `count` elements at each lane's address. With no space, the address is generic."""
    return load_as(threads, Manner(space), address, t, count)


def load_as(threads: Threads, manner: Manner, address: Array, t: str, count: int) -> list[Array]:
    dtype, watch = DTYPES[unsigned(t)], threads.batch.watch
    values: list[Array] = []
    for reach in locate(threads, manner.space, address, count * dtype.itemsize):
        elements = reach.region.elements(dtype, of_masks=threads.moves_masks)
        index = reach.indices(elements)
        loaded = [elements[n:].take(index) for n in range(count)]
        if watch:
            watch.load(threads, reach, manner, loaded)
        if isinstance(reach.some, slice):
            return loaded
        values = values or [np.empty(len(address), dtype) for _ in loaded]
        for value, part in zip(values, loaded, strict=True):
            value[reach.some] = part
    return values


def store(threads: Threads, space: str | None, address: Array, t: str, values: list[Array]) -> None:
    store_as(threads, Manner(space), address, t, values)


def store_as(threads: Threads, manner: Manner, address: Array, t: str, values: list[Array]) -> None:
    dtype, watch = DTYPES[unsigned(t)], threads.batch.watch
    for reach in locate(threads, manner.space, threads.spread(address), len(values) * dtype.itemsize):
        if reach.region.space in ("const", "param"):
            raise _fault(
                threads, reach.some, 0, f"wrote to {reach.region.name}, in the {reach.region.space} space"
            )
        elements = reach.region.elements(dtype, of_masks=threads.moves_masks)
        index = reach.indices(elements)
        new = [threads.spread(value.view(dtype))[reach.some] for value in values]
        old = [elements[n:].take(index) for n in range(len(new))] if watch else []
        for n, value in enumerate(new):
            elements[n:][index] = value
        if watch:
            watch.store(threads, reach, manner, old, new)


@opcodes(rf"ldu?{QUALIFIERS}{_ELEMENTS}")
def _load(qualifiers: str, vector: str | None, t: str) -> Operation:
    def made(manner: Manner) -> Operation:
        def compute(threads: Threads, address: Array) -> Array | list[Array]:
            threads.batch.has_polled |= not manner.is_cached
            values = load_as(threads, manner, address, t, int(vector or 1))
            return values if vector else values[0]

        return Operation(compute, (t,) * int(vector or 1), (ADDRESS,), sees_threads=True)

    # `volatile` makes nothing atomic, but a loop that waits or swaps on such a load means it to be.
    if (manner := manner_of(qualifiers)).scope in ("", "volatile"):
        atomic = manner._replace(scope="gpu", is_cached=False)
        return made(manner._replace(scope=""))._replace(if_polling=made(atomic))
    return made(manner)


@opcodes(rf"st{QUALIFIERS}{_ELEMENTS}")
def _store(qualifiers: str, vector: str | None, t: str) -> Operation:
    manner = manner_of(qualifiers)

    def compute(threads: Threads, address: Array, *values: Array) -> None:
        store_as(threads, manner, address, t, list(values))

    data = t if t[0] == "f" else f"b{width_of(t)}"
    return Operation(compute, (), (ADDRESS, *[data] * int(vector or 1)), sees_threads=True)


@opcodes(r"mov\.v([24])\.([bsu](?:16|32|64)|f32|f64)")
def _move_vector(count: str, t: str) -> Operation:
    return Operation(lambda *parts: parts, (t,) * int(count), (t,) * int(count))


@opcodes(r"cvta(\.to)?\.(global|shared|local|const|param)\.u64")
def _convert_address(from_generic: str | None, space: str) -> Operation:
    start = WINDOWS.get(space, 0)
    return Operation(lambda a: (a - start if from_generic else a + start) if start else a, ("u64",), ("u64",))


@opcodes(r"isspacep\.(global|shared|local|const|param)")
def _is_in_space(space: str) -> Operation:
    def compute(address: Array) -> Array:
        windows = address >> WINDOW_BITS
        return (
            windows == WINDOWS[space] >> WINDOW_BITS if space in WINDOWS else ~np.isin(windows, list(_SPACES))
        )

    return Operation(compute, ("pred",), ("u64",))


@opcodes(r"(?:membar|fence(?:\.sc|\.acq_rel|\.(acquire|release))?)\.(cta|cluster|gl|gpu|sys)")
def _fence(only: str | None, scope: str) -> Operation:
    manner = manner_of(f"{only or 'acq_rel'}.{scope}", "gpu")

    def compute(threads: Threads) -> None:
        threads.batch.has_polled = True
        if threads.batch.watch:
            threads.batch.watch.fence(threads, manner)

    return Operation(compute, (), (), sees_threads=True)  # every access here is seen at once


@opcodes(r"prefetchu?(?:\.global|\.local)?(?:\.L[12])?()")
@opcodes(r"(nanosleep)\.u32")
def _hint(sleeps: str) -> Operation:
    return Operation(lambda _: None, (), ("u32" if sleeps else ADDRESS,))


@opcodes(r"globaltimer")
def _time() -> Operation:
    """Gives a time that leaps by chance, so that an output which depends on it does not repeat."""

    def compute(threads: Threads) -> Array:
        batch = threads.batch
        batch.nanoseconds += int(2 ** batch.chance.uniform(5, 32))
        return np.array([batch.nanoseconds], np.uint64)

    return Operation(compute, ("u64",), (), sees_threads=True)


@opcodes(r"griddepcontrol\.(?:launch_dependents|wait)")
def _between_launches() -> Operation:
    return Operation(lambda: None, (), ())  # here no launch starts before the last one has ended


@opcodes(r"createpolicy\.fractional\.b64")
def _cache_policy() -> Operation:
    return Operation(lambda _: np.zeros(1, np.uint64), ("b64",), ("f32",))
