"""Launches the kernels that one backend has built, in turn, and carries the buffers between them."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from conformance.backends.source import Extent, Grid, Local, Parameter, Signature
from conformance.backends.worker.backend import WorkerBackend
from conformance.backends.worker.guards import BufferArgument, Dispatch
from conformance.commands.check.arguments import BUFFER_ROLES, OUTPUT_ROLES, Argument
from conformance.commands.check.layout import Laid, Layout
from conformance.commands.check.signature import Bound, as_taken
from conformance.ops.ir.types import Array, bits_of
from conformance.support.errors import DeviceError

_ROLES = {"in": "input", "out": "written", "scratch": "written", "inout": "accumulated"}

Fill = int | Array  # one byte, or one for each byte of a buffer


class Launcher:
    def __init__(
        self, backend: WorkerBackend, layout: Layout, signatures: Sequence[Signature], bound: Sequence[Bound]
    ) -> None:
        self.layout, self._backend, self._bound = layout, backend, bound
        self._required = [signature.group for signature in signatures]
        self.is_group_required = any(self._required)
        self._last: tuple[Extent, Laid] | None = None
        self.parameters: dict[int, list[Parameter]] = {}  # that take each slot
        for slots, parameters in zip(layout.slots, bound, strict=True):
            for slot, parameter in zip(slots, parameters, strict=True):
                self.parameters.setdefault(slot, []).extend(filter(None, [parameter]))
        self.buffers = {  # the slot of each, by name
            layout.names[n] if layout.names else self.parameters[n][0].name or f"arg{n + 1}": n
            for n, argument in enumerate(layout.arguments)
            if argument.role in BUFFER_ROLES
        }
        self.outputs = {
            name: n for name, n in self.buffers.items() if layout.arguments[n].role in OUTPUT_ROLES
        }

    def laid(self, group: Extent) -> Laid:
        if not self._last or self._last[0] != group:
            self._last = group, self.layout.at(group, self._required)
        return self._last[1]

    def with_rows(self, group: Extent, rows: Array) -> Laid:
        return self.layout.at(group, self._required, rows)

    def threads(self, group: Extent) -> int:
        """Counts the threads of all the launches."""
        return sum(prod(grid.counts) for grid in self.laid(group).grids)

    def run(self, group: Extent, poison: int) -> dict[str, Array]:
        return self.launch(self.laid(group), poison)

    def launch(self, laid: Laid, poison: int, filled: Mapping[str, Fill] = {}) -> dict[str, Array]:
        """Gives the outputs, with padding as zeros. A buffer in `filled` has that in place of the poison."""
        outputs = self.launch_as_is(laid, poison, filled)
        return {name: self.without_padding(name, values) for name, values in outputs.items()}

    def launch_as_is(self, laid: Laid, poison: int, filled: Mapping[str, Fill] = {}) -> dict[str, Array]:
        names, contents = {n: name for name, n in self.buffers.items()}, dict[str, Array]()
        for name, byte in filled.items():
            argument = laid.arguments[self.buffers[name]]
            if (values := argument.over(byte)) is None:
                values = np.full(argument.size, byte, np.uint8).view(argument.type.dtype)
            contents[name] = values
        for number, grid in enumerate(laid.grids):
            slots, parameters = self.layout.slots[number], self._bound[number]
            is_last = number == len(laid.grids) - 1
            passed = {  # so a buffer that is given twice is one object, and lies in one place
                n: _passed(
                    names.get(n, ""), as_taken(parameter, laid.arguments[n]), contents, poison, is_last
                )
                for n, parameter in zip(slots, parameters, strict=True)
            }
            contents |= self._launch_one(number, [passed[n] for n in slots], grid, poison)
        return {name: contents[name] for name in self.outputs}

    def _launch_one(
        self, number: int, arguments: Sequence[BufferArgument | Local | bytes], grid: Grid, poison: int
    ) -> dict[str, Array]:
        kernels = [(step.path, step.kernel) for step in self.layout.steps]
        _, kernel = kernels[number]
        try:
            with self._backend._source_slot(kernels.index(kernels[number])):  # each is built once
                return self._backend._run_source(kernel, Dispatch(arguments, grid, poison))
        except DeviceError as error:
            if len(self.layout.steps) == 1:
                raise
            raise type(error)(error.reason, f"{error.message} (launch {number + 1}, {kernel})") from None

    def padded_type(self, name: str) -> str | None:
        """Gives the type of a buffer of OpenCL's vectors of three, whose fourth lanes have no meaning."""
        parameters = self.parameters[self.buffers[name]]
        is_padded = self._backend.language.name == "opencl" and all(map(_is_triple, parameters))
        return parameters[0].spelled.rstrip("* ") if is_padded else None

    def without_padding(self, name: str, values: Array) -> Array:
        if self.padded_type(name):
            lane = int(str(self.parameters[self.buffers[name]][0].element)[1:]) // 8
            values = values.copy()
            for offset in range(3 * lane, 4 * lane):
                bits_of(values).view(np.uint8)[offset :: 4 * lane] = 0
        return values


def _is_triple(parameter: Parameter) -> bool:
    pattern = r"(u?(char|short|int|long)|half|float|double)3\s*\*"
    return bool(parameter.element and re.fullmatch(pattern, parameter.spelled))


def _passed(
    name: str, argument: Argument, contents: Mapping[str, Array], poison: int, is_last: bool
) -> BufferArgument | Local | bytes:
    role, t, length, values, *_ = argument
    if role == "local":
        return Local(argument.size)
    if role not in BUFFER_ROLES:
        assert values is not None
        return values.tobytes()
    passed, values = (
        ("accumulated", contents[name]) if name in contents else (_ROLES[role], argument.over(poison))
    )
    return BufferArgument(name, passed, t, length, values, argument.shape, is_last and role == "scratch")
