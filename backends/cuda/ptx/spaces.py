"""Where buffers and variables lie. Each is far from the others, so an address tells which one was meant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.literals import literal
from conformance.backends.cuda.ptx.parse import Variable, cannot_emulate
from conformance.backends.interface import Span
from conformance.ops.ir.types import Array
from conformance.support.errors import quoted

# A generic address is a window's number and an offset. All lie above 32 bits, so a truncated pointer faults.
WINDOW_BITS = 40
WINDOWS = {
    space: number << WINDOW_BITS for number, space in enumerate(("const", "param", "shared", "local"), 0x71)
}
# An address in these spaces is a region's number, and an offset of so many bits. Regions start halfway.
OFFSET_BITS = {"global": WINDOW_BITS, "shared": 20, "const": 20}
LOCAL_BITS = 24  # of an offset in local memory; above them may be the number of the array that is meant

_FIRST_NUMBERS = {"global": 0x100, "shared": 1, "const": 1}
_MAX_VARIABLE_BYTES = {
    "global": 1 << 30,
    "shared": 1 << 18,
    "const": 1 << 18,
    "local": 1 << 19,
    "param": 1 << 15,
}
RESERVED = 0xFFF  # the number of the shared memory that NVIDIA keeps for itself
_RESERVED_BYTES = 1024
_ALIGNMENT = 32  # of the widest access
_POINTER = re.compile(
    r"(?:(?P<mask>0[xX]\w+)\()?(?P<generic>generic\()?(?P<name>[\w$]+)\)?(?:\+(?P<by>\d+))?\)?"
)


class Symbol(NamedTuple):
    space: str
    address: int  # as `mov` gives it
    size: int


@dataclass(eq=False)
class Region:
    """A buffer, a variable, or all of local memory. Shared has a row for each group, local for each lane."""

    name: str  # as messages give it
    space: str
    size: int  # of a row
    data: Array
    stride: int = 0  # from row to row
    role: str = "set"  # at the start it is "set" or "unset"; an "input" is set, and stays as it is
    is_output: bool = False
    origin: str = ""  # of the unset bits that were last stored in it
    _views: dict[np.dtype[Any], Array] = field(default_factory=dict)

    def elements(self, dtype: np.dtype[Any], *, of_masks: bool = False) -> Array:
        if of_masks:
            return self.masks[: len(self.data) - len(self.data) % dtype.itemsize].view(dtype)
        if dtype not in self._views:
            self._views[dtype] = self.data[: len(self.data) - len(self.data) % dtype.itemsize].view(dtype)
        return self._views[dtype]

    @cached_property
    def masks(self) -> Array:
        """A one for each bit that is not set."""
        return np.full(len(self.data), 255, np.uint8) if self.role == "unset" else np.zeros_like(self.data)


class Layout:
    """A module's variables."""

    def __init__(self) -> None:
        self.variables: dict[tuple[str, int], tuple[str, Variable]] = {}  # by space and number
        self.sizes = {"local": 0, "param": 0, "shared": 0}
        self.symbols: dict[str, Symbol] = {}  # that any function may name
        self.local_arrays: dict[int, range] = {}  # the bytes of each, where they are told apart
        self.free = dict(_FIRST_NUMBERS)

    def add(self, name: str, variable: Variable, space: str) -> Symbol:
        """Makes room in a space. Every shared array with no size is the one that the launch gives."""
        if variable.size > _MAX_VARIABLE_BYTES.get(space, 0):
            raise cannot_emulate(f"a {space} variable of {variable.size:,} bytes: {quoted(name)}")
        start = 0
        if space in self.sizes:
            start = self.sizes[space] + -self.sizes[space] % variable.alignment
            self.sizes[space] = start + variable.size
        if space not in OFFSET_BITS:
            return Symbol(space, start, variable.size)
        if space == "shared" and not variable.size:
            number = 0
        else:
            number, self.free[space] = self.free[space], self.free[space] + 1
        self.variables[space, number] = name, variable
        return Symbol(space, start_of(space, number), variable.size)

    def contents(self, variable: Variable) -> Array:
        initial = b"".join(self._value(text, variable.type) for text in variable.values)
        return np.frombuffer(bytearray(initial.ljust(variable.size, b"\0")), np.uint8)

    def _value(self, text: str, t: str) -> bytes:
        """Gives the bytes of a number, of an address, or of the part of an address that a mask picks."""
        found = _POINTER.fullmatch(text)
        if found and (symbol := self.symbols.get(found["name"])):
            address = symbol.address + int(found["by"] or 0)
            address += WINDOWS.get(symbol.space, 0) if found["generic"] else 0
            mask = int(found["mask"] or "-1", 0)
            text = str((address & mask) // (mask & -mask))
        return literal(text, t).tobytes()


def start_of(space: str, number: int) -> int:
    return 2 * number + 1 << OFFSET_BITS[space] - 1


class LaunchMemory:
    """What all the groups of a launch have in common. Regions are made when they are first reached."""

    def __init__(self, layout: Layout, memory: Array, spans: Sequence[Span], dynamic: int, junk: int) -> None:
        self.layout, self.dynamic, self.junk = layout, dynamic, junk
        # A buffer that is passed twice is one region.
        self._memory, self._spans = memory, dict(enumerate(dict.fromkeys(spans), layout.free["global"]))
        self.addresses = {span: start_of("global", number) for number, span in self._spans.items()}
        self.regions: dict[tuple[str, int], Region] = {}

    def set_parameters(self, packed: Array) -> None:
        self.regions["param", 0] = Region("the parameters", "param", len(packed), packed, role="input")

    def make(self, space: str, number: int) -> Region | None:
        if space == "global" and (span := self._spans.get(number)) is not None:
            data, buffer = self._memory[span.offset : span.offset + span.size], getattr(span, "buffer", None)
            name = repr(buffer.name) if buffer else "a buffer"
            role = {"input": "input", "written": "unset"}.get(buffer.role if buffer else "", "set")
            is_output = role != "input" and not (buffer and buffer.is_scratch)
            region = Region(name, space, span.size, data, role=role, is_output=is_output)
        elif found := self.layout.variables.get((space, number)):
            data, role = self.layout.contents(found[1]), "input" if space == "const" else "set"
            region = Region(_as_in_source(found[0]), space, len(data), data, role=role)
        else:
            return None
        self.regions[space, number] = region
        return region


class Memory:
    """What one batch of groups can reach."""

    def __init__(self, launch: LaunchMemory, groups: int, lanes: int) -> None:
        self.launch, self._rows = launch, {"shared": groups, "local": lanes}
        self._regions = dict(launch.regions)

    def region(self, space: str, number: int = 0) -> Region | None:
        key = space, number
        if region := self._regions.get(key) or self.launch.regions.get(key):
            return region
        if key == ("local", 0):
            name, size = "local memory", self.launch.layout.sizes["local"]
        elif space != "shared":
            return self.launch.make(space, number)
        elif number == RESERVED:
            name, size = "the shared memory that cooperative groups keep", _RESERVED_BYTES
        elif found := self.launch.layout.variables.get(key):
            name, size = f"the shared {_as_in_source(found[0])}", found[1].size or self.launch.dynamic
        else:
            return None
        stride = size + -size % _ALIGNMENT
        data = np.full(self._rows[space] * stride, self.launch.junk, np.uint8)
        role = "set" if number == RESERVED else "unset"  # its barriers are set up a bit at a time
        self._regions[key] = Region(name, space, size, data, stride, role)
        return self._regions[key]


def _as_in_source(name: str) -> str:
    """Quotes a variable's own name. C++ mangles it to its length and letters, after those of its scopes."""
    own, rest = name, name if name.startswith("_Z") else ""
    for found in reversed(list(re.finditer(r"(?<!\d)(\d+)(?=[A-Za-z_])", rest))):
        end = found.end() + int(found[1])
        if end <= len(rest) and re.fullmatch(r"E?(_\d+)*", rest[end:]):
            own = rest[found.end() : end]
            break
    return repr(own)
