"""The lines of a record, in format 1. docs/formats.md describes them."""

from typing import Annotated, Literal

import msgspec

from conformance.backends.interface import Device

FORMAT = 1
UNSET = "unset"  # in place of the digest of memory in which nobody has written a byte
ENDED = "the process ended"  # the failure of a launch during which it did

_Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
_Extent = Annotated[tuple[_Count, ...], msgspec.Meta(max_length=3)]


class _Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    pass


class Header(_Entry, frozen=True, kw_only=True, tag="trace"):
    """The first line."""

    format: int
    version: str
    id: str  # of this one run
    command: tuple[str, ...]
    zero_fill: bool = False  # new buffers started as zeros, and not as poison


class DeviceUsed(_Entry, frozen=True, kw_only=True, tag="device"):
    """A device, before the first launch on it."""

    device: Device


class Unit(msgspec.Struct, frozen=True, omit_defaults=True):
    """A source text as the compiler was given it."""

    source: str
    options: str = ""
    headers: dict[str, str] = {}  # that were passed as programs, by name


class Build(_Entry, frozen=True, kw_only=True, tag="build"):
    """A program, before the first launch of a kernel of it. One from a binary has no units."""

    id: str  # a digest of the units and the link's options
    units: tuple[Unit, ...]
    link_options: str = ""
    folder: str = ""  # the working folder of the build


class Argument(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a launch was given for one parameter, or a result that an operator made."""

    role: Literal["buffer", "image", "value", "struct", "local", "null", "sampler", "result"]
    name: str = ""
    type: str = ""  # as the compiler or the framework spells it
    is_const: bool = False
    size: _Count = 0  # in bytes
    value: str = ""  # in OpenCL, a value's bytes in hexadecimal, a sampler's words or an image's format
    shape: tuple[_Count, ...] = ()  # of a tensor or an image, from the slowest size
    memory: _Count | None = None  # the allocation's number in this record
    offset: _Count = 0  # within that allocation, in bytes
    before: str = ""  # digests of its bytes; a result has none before
    after: str = ""
    has_unset: bool = False  # before the launch, it held bytes that nobody had written


class Launch(_Entry, frozen=True, kw_only=True, tag="launch"):
    """One launch of a kernel, or one call of an operator."""

    api: str  # "opencl" or "torch"
    name: str
    thread: str  # the numbers of its process and of its thread, as in "1.2"
    arguments: tuple[Argument, ...]
    build: str = ""
    threads: _Extent = ()
    group: _Extent = ()  # none if the driver chose
    offset: _Extent = ()
    place: str = ""  # the user's file and line, as in "train.py:12"
    capture: _Count | None = None  # the number that its Data bears
    failure: str = ""  # why it did not finish, in which case it has no digests after


class Transfer(_Entry, frozen=True, kw_only=True, tag="transfer"):
    """Bytes that the host wrote, copied or read."""

    call: str
    direction: Literal["write", "copy", "read"]
    thread: str
    memory: _Count
    offset: _Count
    size: _Count
    digest: str
    source: tuple[_Count, _Count] | None = None  # of a copy, the allocation and the offset
    has_unset: bool = False
    place: str = ""


class Data(_Entry, frozen=True, kw_only=True, tag="data"):
    """The next piece of an argument's contents before a launch. It comes before that launch's line."""

    capture: _Count
    argument: _Count
    contents: bytes
    unset: bytes = b""  # a bit for each byte that nobody had written, as numpy.packbits gives them


class Unseen(_Entry, frozen=True, kw_only=True, tag="unseen"):
    """Something that the program did, and that the record cannot speak for."""

    cause: str


class Remark(_Entry, frozen=True, kw_only=True, tag="remark"):
    """Something for a report to warn of."""

    topic: str
    message: str


class End(_Entry, frozen=True, kw_only=True, tag="end"):
    """The last line. A record that lacks it was cut short."""

    lines: _Count  # before this one
    status: int  # the command's; for a signal, minus its number
    interruption: str = ""


Entry = Header | DeviceUsed | Build | Launch | Transfer | Data | Unseen | Remark | End
