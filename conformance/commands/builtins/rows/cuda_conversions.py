"""CUDA's conversion intrinsics, with every rounding mode: among integers, floats, halves, bf16 and fp8."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from operator import pos

import numpy as np

from conformance.commands.builtins.function import Builtin, Operands
from conformance.commands.builtins.promises import correctly_rounded, exactly, fixed
from conformance.commands.builtins.rows.conversions import fits, hard_to_convert, to_integer
from conformance.commands.builtins.rows.cuda_halves import with_packed
from conformance.commands.builtins.rows.cuda_row import ROUNDINGS, row
from conformance.ops.inputs.narrowing import aimed_at
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir import types
from conformance.ops.ir.types import BF16, F16, F32, F64, FP8S, HALVES, INTEGERS, Array, Type, is_nan
from conformance.ops.oracles.allowed import Allowed
from conformance.ops.oracles.formats import rounded, widened

# As the intrinsics' names have them.
_WORDS = {types.I8: "char", types.U8: "uchar", types.I16: "short", types.U16: "ushort"}
_WORDS |= {types.I32: "int", types.U32: "uint", types.I64: "ll", types.U64: "ull"}
_WORDS |= {F16: "half", BF16: "bfloat16", F32: "float", F64: "double"}


def _hard(source: Type, target: Type, stream: Stream, count: int) -> Operands:
    if target.is_float and source.width > target.width:
        bits = aimed_at(target, source, stream, count) & source.all_ones
        return (source.from_bits(bits.astype(source.bits_dtype)),)
    return hard_to_convert(source, target, stream, count)


def _from_half(target: Type, mode: str, x: Array) -> Allowed:
    """Rounds and saturates. A NaN gives 0, or in 64 bits the top bit alone."""
    for_nan = target.from_bits(target.sign_bit * (target.width == 64))
    return Allowed(target, np.where(np.isnan(x), for_nan, to_integer(target, mode, x).best))


def _fits_or_is_nan(source: Type, target: Type, mode: str, x: Array) -> Array:
    found: Array = fits(source, target, mode, x) | is_nan(x, source)
    return found


def _conversion(source: Type, target: Type, ending: str) -> Builtin:
    mode, domain = ROUNDINGS[ending or "rn"], None
    if target.is_float:
        rule = correctly_rounded((source,), target, pos, mode)
    elif source in HALVES:
        rule = fixed((source,), partial(_from_half, target, mode))
        # For bf16, the Math API states saturation for these targets alone.
        if source is BF16 and target not in (types.I8, types.U8, types.I16, types.I32):
            domain = partial(_fits_or_is_nan, source, target, mode)
    else:
        rule, domain = (
            fixed((source,), partial(to_integer, target, mode)),
            partial(fits, source, target, mode),
        )
    name = f"__{_WORDS[source]}2{_WORDS[target]}{'_' * bool(ending)}{ending}"
    return row(
        name, "conversion", (source,), (target,), rule, domain=domain, aim=partial(_hard, source, target)
    )


def _wide_rows() -> Iterator[Builtin]:
    for t, whole, ending in product((F32, F64), INTEGERS, ROUNDINGS):
        yield _conversion(t, whole, ending)
        if t is F32 or whole.width == 64 or ending == "rn":  # a double holds every int
            yield _conversion(whole, t, ending)
    yield from (_conversion(F64, F32, ending) for ending in ROUNDINGS)


def _half_rows(t: Type) -> Iterator[Builtin]:
    for whole, ending in product((types.I16, types.U16, *INTEGERS), ROUNDINGS):
        yield from (_conversion(t, whole, ending), _conversion(whole, t, ending))
    yield from (_conversion(t, byte, "rz") for byte in (types.I8, types.U8))
    yield from (_conversion(F32, t, ending) for ending in ("", "rz", "ru", "rd"))
    yield _conversion(F64, t, "")
    yield from with_packed(_conversion(F32, t, "rn"), f"__float22{_WORDS[t]}2_rn")
    yield from with_packed(_conversion(t, F32, ""), f"__{_WORDS[t]}22float2")


def _to_fp8(t: Type, is_saturating: bool, x: Array) -> Allowed:
    return exactly(t, widened(t, rounded(t, x, saturating=is_saturating)))


def _fp8_rows(t: Type) -> Iterator[Builtin]:
    """A kernel holds fp8 values as chars, and the functions take and give their bits."""
    kind = f"__NV_{t.name.upper()}"
    for source, saturation in product((F32, F64, *HALVES), ("__NV_NOSAT", "__NV_SATFINITE")):
        word, options = _WORDS[source] + "raw" * (source in HALVES), f"{saturation}, {kind}"
        name, rule = f"__nv_cvt_{word}_to_fp8", fixed((source,), partial(_to_fp8, t, "FINITE" in saturation))
        own = partial(row, name, "conversion", (source,), (t,), rule, overload=f"({options})")
        aim, packed = (
            partial(_hard, source, t),
            f"unsigned pair = __nv_cvt_{word}2_to_fp8x2({{0}}, {options});",
        )
        yield own((f"{name}({{0}}, {options})",), aim=aim)
        yield own(("make_char2(pair, pair >> 8)",), packed, widths=(2,), aim=aim)
    name = "__nv_cvt_fp8_to_halfraw"
    own = partial(row, name, "conversion", (t,), (F16,), fixed((t,), partial(exactly, F16)))
    yield own((f"{name}({{0}}, {kind})",))
    call = f"__nv_cvt_fp8x2_to_halfraw2((pair.x & 255) | (pair.y & 255) << 8, {kind})"
    yield own((call,), "char2 pair = {0};", widths=(2,))


def rows() -> Iterator[Builtin]:
    yield from _wide_rows()
    for t in HALVES:
        yield from _half_rows(t)
    for t in FP8S:
        yield from _fp8_rows(t)
