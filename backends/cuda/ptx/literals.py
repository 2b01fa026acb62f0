"""PTX's numbers."""

import re
from functools import lru_cache

import numpy as np

from conformance.backends.cuda.ptx.operations import DTYPES, unsigned, width_of
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.ops.ir.types import Array
from conformance.support.errors import quoted

_INTEGER = re.compile(r"(-?)(?:(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|[1-9]\d{0,19})|(0[0-7]{0,22}))U?")


@lru_cache(maxsize=1024)
def literal(text: str, t: str) -> Array:
    """Parses a number into its bits, as an unsigned integer of the type's width."""
    bits = DTYPES[unsigned(t)]
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        own = np.array([int(text[2:], 16)], f"u{len(text[2:]) // 2}")
        if 8 * own.itemsize == width_of(t):
            return own
        if t in ("f32", "f64"):
            return own.view(f"f{own.itemsize}").astype(DTYPES[t]).view(bits)
    if (found := _INTEGER.fullmatch(text)) and t[0] != "f":
        size = int(found[2], 0) if found[2] else int(found[3], 8)
        return np.array([(-size if found[1] else size) % 2**64], np.uint64).astype(bits)
    if re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", text) and t in ("f32", "f64"):
        return np.array([float(text)]).astype(DTYPES[t]).view(bits)
    raise cannot_emulate(f"the {t} operand {quoted(text)}")
