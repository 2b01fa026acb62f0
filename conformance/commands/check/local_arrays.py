"""Rewrites an OpenCL kernel so that its own `local` variables start as a chosen byte.

Filling local memory from an earlier launch is not enough: a driver may clear it, or keep it on a stack that
its own calls overwrite.
"""

import re

from conformance.commands.check.scanning import DIRECTIVE, blank, without_comments

_DECLARATION = re.compile(
    r"(?<=[;{}])\s*(?:volatile\s+)?(?:__)?local\b((?:\[[^\]\[;]*\]|[\w\s,])*);",
)
_KERNEL = re.compile(r"\b(?:__)?kernel\b")
_FILL = (
    " if (!(get_local_id(0) | get_local_id(1) | get_local_id(2)))"
    " for (uint conformance_n = 0; conformance_n < sizeof({name}); conformance_n++)"
    " ((volatile local uchar *)&{name})[conformance_n] = {byte};"
)
_BARRIER = " barrier(CLK_LOCAL_MEM_FENCE);"


def with_local_variables_set(text: str, byte: int) -> str:
    """Adds a fill and a barrier behind each declaration that every thread reaches, on the same line."""
    code = DIRECTIVE.sub(blank, without_comments(text))
    for found in reversed(list(_DECLARATION.finditer(code))):
        before = _KERNEL.split(code[: found.start()])[-1]
        if not re.search(r"\b(return|goto)\b", before):
            names = re.findall(r"(\w+)\s*,", re.sub(r"\[[^\]]*\]", "", found[1]) + ",")
            fills = "".join(_FILL.format(name=name, byte=byte) for name in names)
            text = text[: found.end()] + fills + _BARRIER + text[found.end() :]
    return text
