"""Known ways to get an op wrong. Each is written once, and gives a wrong meaning for every op that it fits.

The gauntlet tries them against the laws, and the diagnosis matches them against a device's wrong bytes.
"""

from collections.abc import Callable

import numpy as np

from conformance.ops.ir import Op
from conformance.ops.registry import OPS
from conformance.ops.types import BOOL, Array, Type, bits_of, is_nan

Meaning = Callable[..., Array]
Fault = Callable[[Op], Meaning | None]  # None where the fault does not fit the op


def flush(values: Array, t: Type) -> Array:
    if not t.is_float:
        return values
    bits = bits_of(values)
    return t.from_bits(np.where(bits & t.infinity_bits == 0, bits & t.sign_bit, bits))


def flushed_inputs(op: Op) -> Meaning | None:
    return (lambda *xs: op(*map(flush, xs, op.operands))) if op.type.is_float else None


def flushed_output(op: Op) -> Meaning | None:
    return (lambda *xs: flush(op(*xs), op.result)) if op.result.is_float else None


def _sibling(names: dict[str, str]) -> Fault:
    return lambda op: OPS.get(f"{names.get(op.name)}.{op.type}")


fused = _sibling({"mul_add": "fma"})
unfused = _sibling({"fma": "mul_add"})
wraps = _sibling({"add_sat": "add", "sub_sat": "sub"})


def nan_payload_kept(op: Op) -> Meaning | None:
    t = op.result
    if not (t.is_float and op.type.is_float):
        return None

    def meaning(*operands: Array) -> Array:
        result = op(*operands)
        payload = (bits_of(operands[-1]) & 1).astype(t.bits_dtype) * is_nan(operands[-1], op.type)
        return t.from_bits(bits_of(result) | payload * is_nan(result, t))

    return meaning


def zero_sign_lost(op: Op) -> Meaning | None:
    t = op.result

    def meaning(*operands: Array) -> Array:
        bits = bits_of(op(*operands))
        return t.from_bits(bits * (bits != t.sign_bit))

    return meaning if t.is_float else None


def signedness_confused(op: Op) -> Meaning | None:
    t = op.type
    twin = OPS.get(f"{op.name}.{t.unsigned if t.is_signed else t.signed}")
    if not t.is_integer or twin is None:
        return None
    return lambda *xs: twin(*[x.view(u.dtype) for x, u in zip(xs, twin.operands, strict=True)]).view(
        op.result.dtype
    )


def shift_unmasked(op: Op) -> Meaning | None:
    top = op.type.width - 1

    def meaning(a: Array, b: Array) -> Array:
        one = np.ones_like(b)
        return np.where(bits_of(b) > top, op(op(a, one * top), one), op(a, b))

    return meaning if op.name in ("shl", "shr") else None


def operands_swapped(op: Op) -> Meaning | None:
    return (lambda *xs: op(*xs[:-2], xs[-1], xs[-2])) if len(op.operands) > 1 else None


def last_bit_flipped(op: Op) -> Meaning | None:
    return lambda *xs: op.result.from_bits(bits_of(op(*xs)) ^ 1)


def last_bit_dropped(op: Op) -> Meaning | None:
    return lambda *xs: op.result.from_bits(bits_of(op(*xs)) >> 1 << 1)


def top_bit_dropped(op: Op) -> Meaning | None:
    t = op.result
    return None if t is BOOL else lambda *xs: t.from_bits(bits_of(op(*xs)) & (t.sign_bit - 1))


FAULTS: dict[str, Fault] = {
    "flushed-inputs": flushed_inputs,
    "flushed-output": flushed_output,
    "fused": fused,
    "unfused": unfused,
    "wraps": wraps,
    "nan-payload-kept": nan_payload_kept,
    "zero-sign-lost": zero_sign_lost,
    "signedness-confused": signedness_confused,
    "shift-unmasked": shift_unmasked,
    "operands-swapped": operands_swapped,
    "last-bit-flipped": last_bit_flipped,
    "last-bit-dropped": last_bit_dropped,
    "top-bit-dropped": top_bit_dropped,
}


def defendants_of(op: Op) -> dict[str, Meaning]:
    return {name: meaning for name, fault in FAULTS.items() if (meaning := fault(op))}
