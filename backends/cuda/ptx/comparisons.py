"""Instructions that compare, test and select, in every type."""

from collections.abc import Callable
from functools import partial

import numpy as np

from conformance.backends.cuda.ptx.floats import flushed
from conformance.backends.cuda.ptx.forms import unknown
from conformance.backends.cuda.ptx.halves import half_values
from conformance.backends.cuda.ptx.integers import COMBINE, RELATIONS
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, opcodes, unsigned
from conformance.ops.ir.types import Array

_WHOLE = "[bsu](?:16|32|64)|f32|f64"
_HOW = r"\.([a-z]{2,3})(?:\.(and|or|xor))?(\.ftz)?"
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OF_FLOATS = (*RELATIONS, *(f"{name}u" for name in RELATIONS), "num", "nan")
_RELATIONS_BY_KIND = {"b": ("eq", "ne"), "s": (*RELATIONS,), "u": (*RELATIONS, *_UNSIGNED)}
_ONE = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}

_PROPERTIES: dict[str, Callable[[Array], Array]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_PROPERTIES["subnormal"](a),  # the ISA counts zero in
    "subnormal": lambda a: (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal),
}


def _compared(relation: str, a: Array, b: Array) -> Array:
    """Compares floats."""
    if relation in RELATIONS and relation != "ne":
        return RELATIONS[relation](a, b)
    unordered: Array = np.isnan(a) | np.isnan(b)
    if relation in ("num", "nan"):
        return unordered if relation == "nan" else ~unordered
    return (a != b) & ~unordered if relation == "ne" else RELATIONS[relation[:2]](a, b) | unordered


def _comparison(opcode: str, relation: str, ftz: str | None, t: str) -> tuple[Callable[..., Array], str]:
    """Gives the function that compares one value of the type with another, and the type that it reads."""
    is_float = "f" in t
    if relation not in (_OF_FLOATS if is_float else _RELATIONS_BY_KIND[t[0]]):
        raise unknown(opcode)
    if not is_float:
        return RELATIONS[_UNSIGNED.get(relation, relation)], t
    if "f16" in t:
        values = partial(half_values, t.removesuffix("x2"), ftz=ftz)
        return lambda a, b: _compared(relation, values(a), values(b)), "b32" if "x2" in t else "b16"
    return (lambda a, b: _compared(relation, flushed(a), flushed(b))) if ftz else partial(
        _compared, relation
    ), t


def _of_each_half(compare: Callable[..., Array], a: Array, b: Array) -> list[Array]:
    return [compare((a >> n).astype(np.uint16), (b >> n).astype(np.uint16)) for n in (0, 16)]


@opcodes(rf"(setp{_HOW}\.({_WHOLE}|b?f16(?:x2)?))(/\d)?")
def _set_predicates(
    opcode: str, relation: str, combine: str | None, ftz: str | None, t: str, gives_two: str | None
) -> Operation:
    if (ftz and t not in ("f32", "f16", "f16x2")) or (gives_two and "f16" in t):
        raise unknown(opcode)
    compare, source = _comparison(opcode, relation, ftz, t)
    count = 2 if gives_two or "x2" in t else 1

    def compute(a: Array, b: Array, *other: Array) -> Array | list[Array]:
        truths = _of_each_half(compare, a, b) if "x2" in t else [truth := compare(a, b), ~truth]
        truths = [COMBINE[combine](truth, *other) for truth in truths] if combine else truths
        return truths if count == 2 else truths[0]

    sources = (source, source, "pred") if combine else (source, source)
    return Operation(compute if combine or count == 2 else compare, ("pred",) * count, sources)


@opcodes(rf"(set{_HOW}\.([su]32|f32|b?f16)\.({_WHOLE}))")
@opcodes(rf"(set{_HOW}\.([su](?:16|32)|b?f16(?=\.f16)|bf16)\.(b?f16))")
@opcodes(rf"(set{_HOW}\.([su]32|f16x2(?=\.f)|bf16x2(?=\.b))\.(b?f16x2))")
def _set(opcode: str, relation: str, combine: str | None, ftz: str | None, result: str, t: str) -> Operation:
    if ftz and (t not in ("f32", "f16", "f16x2") or "bf16" in result):
        raise unknown(opcode)
    compare, source = _comparison(opcode, relation, ftz, t)
    word = "b32" if "x2" in t else unsigned(result)
    all_ones = 0xFFFF if "x2" in t or word == "u16" else 0xFFFFFFFF
    true = DTYPES[word].type(_ONE.get(result.removesuffix("x2"), all_ones))

    def compute(a: Array, b: Array, *other: Array) -> Array:
        truths = _of_each_half(compare, a, b) if "x2" in t else [compare(a, b)]
        parts = [(COMBINE[combine](truth, *other) if combine else truth) * true for truth in truths]
        bits: Array = parts[0] | parts[1] << 16 if "x2" in t else parts[0]
        return bits

    return Operation(compute, (word,), (source, source, "pred") if combine else (source, source))


@opcodes(rf"slct(\.ftz(?=.*f32$))?\.({_WHOLE})\.(s32|f32)")
def _select_by_sign(ftz: str | None, t: str, selector: str) -> Operation:
    def compute(a: Array, b: Array, c: Array) -> Array:
        return np.where((flushed(c) if ftz else c) >= 0, a, b)

    bits = f"b{t[1:]}"
    return Operation(compute, (bits,), (bits, bits, selector))


@opcodes(rf"testp\.({'|'.join(_PROPERTIES)})\.(f32|f64)")
def _test(name: str, t: str) -> Operation:
    return Operation(_PROPERTIES[name], ("pred",), (t,))
