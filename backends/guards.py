"""Runs a kernel between guard bytes and over poisoned outputs, to see what it did besides its job."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.interface import Driver, Span
from conformance.backends.source import Grid, Local, SourceDriver
from conformance.ops.errors import DeviceError
from conformance.ops.types import Array, Type, bits_of

GUARD_BYTES = 4096  # also the alignment of every buffer

# Neither a bool nor a common value, and another one at each launch, so that stale memory cannot pass.
_POISONS = cycle(range(0xA1, 0xDA))


class BufferArgument(NamedTuple):
    name: str
    role: str
    type: Type
    length: int
    values: Array | None = None


class Dispatch(NamedTuple):
    arguments: Sequence[BufferArgument | bytes]
    group_count: int
    group_size: int


class GridDispatch(NamedTuple):
    """Of a user's source. Its caller picks the poison, and judges what is left of it."""

    arguments: Sequence[BufferArgument | Local | bytes]
    grid: Grid
    poison: int

    @property
    def group_count(self) -> int:
        return self.grid.counts[0]


def run_on_grid(driver: SourceDriver, kernel: Any, dispatch: GridDispatch) -> dict[str, Array]:
    launch = partial(driver.launch_grid, kernel, grid=dispatch.grid)
    return _between_guards(launch, dispatch.arguments, dispatch.poison)[0]


def run_guarded(driver: Driver, kernel: Any, dispatch: Dispatch) -> dict[str, Array]:
    outputs, poisoned = _launch(driver, kernel, dispatch)
    if any(suspects.any() for suspects in poisoned.values()):
        # A true result may equal the poison. Then it is the same over another poison.
        again, _ = _launch(driver, kernel, dispatch)
        for name, suspects in poisoned.items():
            unwritten = suspects & (bits_of(again[name]) != bits_of(outputs[name]))
            if unwritten.any():
                count = f"{np.count_nonzero(unwritten)} of {len(unwritten)} elements"
                raise DeviceError(
                    "unwritten", f"{count} of {name!r} were left unwritten, from {unwritten.argmax()}"
                )
    return outputs


def _launch(driver: Driver, kernel: Any, dispatch: Dispatch) -> tuple[dict[str, Array], dict[str, Array]]:
    def launch(memory: Array, arguments: list[Span | bytes]) -> None:
        if dispatch.group_count:
            driver.launch(kernel, memory, arguments, dispatch.group_count, dispatch.group_size)

    return _between_guards(launch, dispatch.arguments, next(_POISONS))


def _between_guards(
    launch: Callable[[Array, list[Any]], None], given: Sequence[BufferArgument | Local | bytes], poison: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The outputs, and for each written one which elements still look like poison."""
    placed: list[tuple[BufferArgument, Span]] = []
    arguments: list[Span | Local | bytes] = []
    end = GUARD_BYTES
    for argument in given:
        if not isinstance(argument, BufferArgument):
            arguments.append(argument)
        elif size := argument.length * argument.type.dtype.itemsize:
            placed.append((argument, Span(end, size)))
            arguments.append(Span(end, size))
            end += -(-size // GUARD_BYTES) * GUARD_BYTES + GUARD_BYTES
        else:
            arguments.append(Span(0, 0))  # inside the first guard

    memory = np.full(end, poison, np.uint8)
    contents = {
        b.name: memory[span.offset : span.offset + span.size].view(b.type.dtype) for b, span in placed
    }
    for buffer, _ in placed:
        if buffer.role != "written":
            bits_of(contents[buffer.name])[:] = 0 if buffer.values is None else bits_of(buffer.values)
    launch(memory, arguments)

    _check_guards(memory, placed, poison)
    buffers = [argument for argument in given if isinstance(argument, BufferArgument)]
    outputs = {b.name: np.empty(0, b.type.dtype) for b in buffers if b.role != "input"}
    poisoned = {}
    for buffer, _ in placed:
        bits = bits_of(contents[buffer.name])
        if buffer.role != "input":
            outputs[buffer.name] = contents[buffer.name]
        elif buffer.values is not None and (changed := bits != bits_of(buffer.values)).any():
            raise DeviceError(
                "overrun", f"the input {buffer.name!r} was changed, from element {changed.argmax()}"
            )
        if buffer.role == "written":
            poisoned[buffer.name] = bits == int.from_bytes(bytes([poison]) * bits.itemsize)
    return outputs, poisoned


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
