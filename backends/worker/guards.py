"""Runs a kernel between guard bytes and over poisoned outputs, to see what it did besides its job."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.interface import Span
from conformance.backends.source import Argument, Driver, Grid
from conformance.ops.ir.types import Array, Type, bits_of
from conformance.support.errors import DeviceError

GUARD_BYTES = 4096  # also the alignment of every buffer
EMPTY = Span(0, 0)  # a buffer of no elements, which lies inside the first guard

# Neither a bool nor a common value, and another one at each launch, so that stale memory cannot pass.
_POISONS = cycle(range(0xA1, 0xDA))


class BufferArgument(NamedTuple):
    name: str
    role: str
    type: Type
    length: int
    values: Array | None = None
    shape: tuple[int, ...] = ()  # for an image: its sizes from the slowest, and then its channels
    is_scratch: bool = False  # nothing depends on what is left in it


class Placed(Span):
    """A span that tells a driver which buffer it holds."""

    buffer: BufferArgument


class Dispatch(NamedTuple):
    arguments: Sequence[BufferArgument | Argument]
    grid: Grid
    poison: int | None = None  # a caller that picks the poison also judges what is left of it


def is_poison(values: Array, poison: int) -> Array:
    alike: Array = bits_of(values) == int.from_bytes(bytes([poison]) * values.itemsize)
    return alike


def run_guarded(driver: Driver, kernel: Any, dispatch: Dispatch) -> dict[str, Array]:
    """Launches a kernel and gives its outputs. Raises DeviceError if it wrote elsewhere, or not at all."""
    if dispatch.poison is not None:
        return _between_guards(driver, kernel, dispatch, dispatch.poison)
    outputs = _between_guards(driver, kernel, dispatch, poison := next(_POISONS))
    written = [b.name for b in dispatch.arguments if isinstance(b, BufferArgument) and b.role == "written"]
    poisoned = {name: is_poison(outputs[name], poison) for name in written if len(outputs[name])}
    if any(suspects.any() for suspects in poisoned.values()):
        # A true result may equal the poison. Then it is the same over another poison.
        again = _between_guards(driver, kernel, dispatch, next(_POISONS))
        for name, suspects in poisoned.items():
            unwritten = suspects & (bits_of(again[name]) != bits_of(outputs[name]))
            if unwritten.any():
                count = f"{np.count_nonzero(unwritten)} of {len(unwritten)} elements"
                raise DeviceError(
                    "unwritten", f"{count} of {name!r} were left unwritten, from {unwritten.argmax()}"
                )
    return outputs


def _between_guards(driver: Driver, kernel: Any, dispatch: Dispatch, poison: int) -> dict[str, Array]:
    given = dispatch.arguments
    placed: list[tuple[BufferArgument, Span]] = []
    arguments: list[Argument] = []
    end, spans = GUARD_BYTES, dict[int, Span]()  # by id(), since two parameters may take one buffer
    for argument in given:
        if not isinstance(argument, BufferArgument):
            arguments.append(argument)
        elif id(argument) in spans:
            arguments.append(spans[id(argument)])
        elif size := argument.length * argument.type.dtype.itemsize:
            span = spans[id(argument)] = Placed(end, size)
            span.buffer = argument
            placed.append((argument, span))
            arguments.append(span)
            end += -(-size // GUARD_BYTES) * GUARD_BYTES + GUARD_BYTES
        else:
            arguments.append(EMPTY)

    memory = np.full(end, poison, np.uint8)
    contents = {
        b.name: memory[span.offset : span.offset + span.size].view(b.type.dtype) for b, span in placed
    }
    for buffer, _ in placed:
        if buffer.role != "written":
            bits_of(contents[buffer.name])[:] = 0 if buffer.values is None else bits_of(buffer.values)
    if dispatch.grid.counts[0]:
        driver.launch(kernel, memory, arguments, dispatch.grid)

    _check_guards(memory, placed, poison)
    buffers = [argument for argument in given if isinstance(argument, BufferArgument)]
    outputs = {b.name: np.empty(0, b.type.dtype) for b in buffers if b.role != "input"}
    for buffer, _ in placed:
        bits = bits_of(contents[buffer.name])
        if buffer.role != "input":
            outputs[buffer.name] = contents[buffer.name]
        elif buffer.values is not None and (changed := bits != bits_of(buffer.values)).any():
            raise DeviceError(
                "overrun", f"the input {buffer.name!r} was changed, from element {changed.argmax()}"
            )
    return outputs


def _check_guards(memory: Array, placed: list[tuple[BufferArgument, Span]], poison: int) -> None:
    ends = [0] + [span.offset + span.size for _, span in placed]
    starts = [span.offset for _, span in placed] + [len(memory)]
    for position, (low, high) in enumerate(zip(ends, starts, strict=True)):
        if (changed := memory[low:high] != poison).any():
            if not placed:
                raise DeviceError("overrun", "the device wrote to an empty buffer")
            first = low + int(changed.argmax())
            after = position == len(placed) or (position > 0 and first - low < high - first)
            side = "past the end" if after else "before the start"
            raise DeviceError("overrun", f"the device wrote {side} of {placed[position - after][0].name!r}")
