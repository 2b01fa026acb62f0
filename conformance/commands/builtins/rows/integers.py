"""OpenCL C's integer functions. Their oracles work in Python's integers, which never overflow."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.commands.builtins.function import VECTORS, Builtin, Operands, Rule
from conformance.commands.builtins.promises import fixed
from conformance.ops.ir.types import I8, I16, I32, I64, TYPES, U8, U16, U32, U64, Array, Type
from conformance.ops.oracles.allowed import Allowed

INTEGER_TYPES = (I8, U8, I16, U16, I32, U32, I64, U64)


def saturated(t: Type, x: int) -> int:
    return min(max(x, t.min), t.max)


def _rotated(t: Type, x: int, count: int) -> int:
    bits, count = x & t.all_ones, count % t.width
    return bits << count | bits >> (t.width - count)


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "abs": lambda t, x: abs(x),
    "abs_diff": lambda t, x, y: abs(x - y),
    "add_sat": lambda t, x, y: saturated(t, x + y),
    "clamp": lambda t, x, low, high: min(max(x, low), high),
    "clz": lambda t, x: t.width - (x & t.all_ones).bit_length(),
    "ctz": lambda t, x: (x & -x).bit_length() - 1 if x else t.width,
    "hadd": lambda t, x, y: (x + y) >> 1,
    "mad24": lambda t, x, y, z: x * y + z,
    "mad_hi": lambda t, x, y, z: (x * y >> t.width) + z,
    "mad_sat": lambda t, x, y, z: saturated(t, x * y + z),
    "max": lambda t, x, y: max(x, y),
    "min": lambda t, x, y: min(x, y),
    "mul24": lambda t, x, y: x * y,
    "mul_hi": lambda t, x, y: x * y >> t.width,
    "popcount": lambda t, x: (x & t.all_ones).bit_count(),
    "rhadd": lambda t, x, y: (x + y + 1) >> 1,
    "rotate": _rotated,
    "sub_sat": lambda t, x, y: saturated(t, x - y),
    "upsample": lambda t, high, low: high << t.width | low,
}
# What the type of a sum cannot hold is signed overflow, which C leaves undefined.
_MAY_OVERFLOW = ("mad24", "mad_hi", "mul24")


def _integers(function: Callable[..., int], *operands: Array) -> list[int]:
    return list(map(function, *(x.tolist() for x in operands)))


def of_integers(types: tuple[Type, ...], result: Type, function: Callable[..., int]) -> Rule:
    """Promises the low bits of what a function of Python's integers gives."""

    def compute(*operands: Array) -> Allowed:
        return Allowed(
            result, result.from_bits([x & result.all_ones for x in _integers(function, *operands)])
        )

    return fixed(types, compute)


def _fits(t: Type, function: Callable[..., int], *operands: Array) -> Array:
    return np.array([t.min <= x <= t.max for x in _integers(function, *operands)], np.bool_)


def _of_24_bits(x: Array, y: Array, *rest: Array) -> Operands:
    # Half of the second factors are shortened, so that many signed products fit.
    return x << 8 >> 8, np.where(y & 1 << 24, y << 8 >> 8, y << 24 >> 24), *rest


def in_order(x: Array, a: Array, b: Array) -> Operands:
    return x, np.where(b < a, b, a), np.where(b < a, a, b)


def _row(name: str, t: Type) -> Builtin:
    function = partial(_FUNCTIONS[name], t)
    types, result = (t,) * (_FUNCTIONS[name].__code__.co_argcount - 1), t
    if name == "upsample":
        types, result = (t, t.unsigned), TYPES[f"{t.name[0]}{2 * t.width}"]
    elif name in ("abs", "abs_diff"):
        result = t.unsigned
    return Builtin(
        name,
        "integer",
        types,
        (result,),
        of_integers(types, result, function),
        domain=partial(_fits, t, function) if name in _MAY_OVERFLOW and t.is_signed else None,
        shape=in_order if name == "clamp" else _of_24_bits if name.endswith("24") else None,
        since="CL2.0" if name == "ctz" else "",
    )


def with_scalars(row: Builtin, *positions: int) -> Builtin:
    """Gives the overload in which these operands are scalars beside a vector."""
    kinds = ", ".join("scalar" if n in positions else "vector" for n in range(len(row.operands)))
    return replace(row, widths=VECTORS, scalars=positions, overload=f"({kinds})")


def rows() -> Iterator[Builtin]:
    for t in INTEGER_TYPES:
        for name in _FUNCTIONS:
            if (name.endswith("24") and t.width != 32) or (name == "upsample" and t.width == 64):
                continue
            yield (row := _row(name, t))
            if name in ("clamp", "max", "min"):
                yield with_scalars(row, *range(1, len(row.operands)))
