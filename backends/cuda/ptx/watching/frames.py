"""Tells a function's local arrays apart, though they share one frame.

An unoptimised build takes each one's address by adding its start to the frame's. That sum is given the
array's number in its upper bits, which every pointer into the array then carries.
"""

import re
from dataclasses import replace
from itertools import pairwise

from conformance.backends.cuda.ptx.parse import Function
from conformance.backends.cuda.ptx.spaces import LOCAL_BITS, Layout, Symbol

_START = re.compile(r"(\S+,\s*%SPL?,\s*)(\d+)")


def with_arrays_apart(function: Function, symbols: dict[str, Symbol], layout: Layout) -> Function:
    frames = [symbols[name] for name in function.variables if name.startswith("__local_depot")]
    found = [i.opcode == "add.u64" and _START.fullmatch(i.operands) for i in function.instructions]
    if len(frames) != 1:
        return function
    (_, frame, size), numbers = frames[0], {}
    for start, end in pairwise([*sorted({int(each[2]) for each in found if each}), size]):
        numbers[start] = len(layout.local_arrays) + 1
        layout.local_arrays[numbers[start]] = range(frame + start, frame + end)
    instructions = [
        i._replace(operands=f"{each[1]}{int(each[2]) + (numbers[int(each[2])] << LOCAL_BITS)}") if each else i
        for i, each in zip(function.instructions, found, strict=True)
    ]
    return replace(function, instructions=instructions)
