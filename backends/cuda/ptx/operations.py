"""The table of opcodes, which the other modules fill, and PTX's types."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported

DTYPES: dict[str, np.dtype[Any]] = {
    f"{kind}{width}": np.dtype(f"{code}{width // 8}")
    for kind, code in (("b", "u"), ("u", "u"), ("s", "i"), ("f", "f"))
    for width in (8, 16, 32, 64)
    if (kind, width) != ("f", 8)
} | {"pred": np.dtype(np.bool_), "bf16": np.dtype(np.uint16)}

JUNK_BYTE = 0xCD  # fills whatever the ISA leaves undefined
CARRY = "%carry"
ADDRESS = "address"  # as the type of an operand in brackets

# What only tunes the caches, or says the default aloud. With no clusters launched, each group is one.
_HINTS = re.compile(r"\.L[12]::\w+|(?<=\.shared)::(?:cta|cluster)|(?<=\.param)::(?:entry|func)")


class Operation(NamedTuple):
    """What an opcode does. An operand is an array with a value for each thread, or one value for all."""

    compute: Callable[..., Any]
    results: tuple[str, ...]
    sources: tuple[str, ...]
    sees_threads: bool = False  # `compute` takes the running Threads first
    reads_carry: bool = False
    writes_carry: bool = False
    if_unused: "Operation | None" = None  # a faster one, for when nothing reads the result
    # Who must come before it is done: "members", the lanes in the mask that is its last source; "warp", all
    # 32 lanes, which `compute` then gets in order; or "group".
    waits_for: str = ""
    if_polling: "Operation | None" = None  # for a load that ends a loop, or gives a swap its guess


Maker = Callable[..., Operation]
_MAKERS: list[tuple[str, Maker]] = []


def opcodes(pattern: str) -> Callable[[Maker], Maker]:
    """Declares the opcodes that a function makes Operations for. It gets the pattern's groups."""

    def register(maker: Maker) -> Maker:
        _MAKERS.append((pattern, maker))
        return maker

    return register


@cache
def operation_of(opcode: str) -> Operation:
    plain = _HINTS.sub("", opcode)
    for pattern, maker in _MAKERS:
        if found := re.fullmatch(pattern, plain):
            return maker(*found.groups())
    raise cannot_emulate(f"the instruction {opcode!r}")


def require_fixed_result(opcode: str) -> None:
    """Refuses an instruction whose bits the ISA does not fix."""
    if re.search(r"\.(approx|full)\b", opcode):
        cause = "NVIDIA leaves the bits of .approx and .full instructions to the hardware, so it takes a GPU"
        raise Unsupported("left-to-hardware", cause)


def alike(compute: Callable[..., Array], t: str, count: int) -> Operation:
    """Makes an operation whose result and `count` sources have one type."""
    return Operation(compute, (t,), (t,) * count)


def width_of(t: str) -> int:
    return DTYPES[t].itemsize * 8


@cache
def unsigned(t: str) -> str:
    return t if t == "pred" else f"u{width_of(t)}"


def junk(t: str) -> Array:
    return np.ones(1, np.bool_) if t == "pred" else np.full(8, JUNK_BYTE, np.uint8).view(DTYPES[t])[:1]
