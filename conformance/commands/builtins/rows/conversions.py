"""OpenCL C's explicit conversions, with every rounding mode, and its loads and stores of halves."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from operator import pos

import numpy as np

from conformance.commands.builtins.function import Builtin, Operands, Rule
from conformance.commands.builtins.kernels import SPELLINGS
from conformance.commands.builtins.promises import MODES, correctly_rounded, exactly, fixed, open_where
from conformance.commands.builtins.rows.integers import INTEGER_TYPES
from conformance.commands.builtins.rows.relational import FLOAT_TYPES
from conformance.ops.inputs.narrowing import aimed_at
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import F16, F32, F64, Array, Type, bits_of
from conformance.ops.oracles.allowed import Allowed
from conformance.ops.oracles.formats import rounded, widened

_TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rte": np.rint,
    "rtz": np.trunc,
    "rtp": np.ceil,
    "rtn": np.floor,
}


def _narrowed(target: Type, is_saturating: bool, x: Array) -> Allowed:
    ends = np.iinfo(x.dtype)
    clipped = x.clip(max(target.min, ends.min), min(target.max, ends.max))
    if is_saturating:
        return exactly(target, clipped)
    # C leaves it to the implementation what a signed type makes of a value that it cannot hold.
    return open_where(clipped != x, exactly(target, x)) if target.is_signed else exactly(target, x)


def fits(source: Type, target: Type, mode: str, x: Array) -> Array:
    """Finds the floats that an integer type holds, both as they are and once they are rounded."""
    with np.errstate(invalid="ignore"):
        ends = [widened(source, x), _TO_WHOLE[mode](widened(source, x))]
    greatest = min(float(target.max), np.nextafter(float(target.max + 1), 0))
    inside: Array = np.logical_and.reduce([(y >= target.min) & (y <= greatest) for y in ends])
    return inside


def to_integer(target: Type, mode: str, x: Array) -> Allowed:
    """Rounds and saturates. A NaN gives 0."""
    whole = _TO_WHOLE[mode](x)
    is_above = whole >= float(target.max + 1)
    inside = np.where(is_above | np.isnan(whole), 0, np.maximum(whole, target.min)).astype(target.dtype)
    return exactly(target, np.where(is_above, target.dtype.type(target.max), inside))


def hard_to_convert(source: Type, target: Type, stream: Stream, count: int) -> Operands:
    """Draws values at the target's ends and ties, and one step to either side."""
    if target is F16 and source.width >= 32:
        bits = aimed_at(target, source, stream, count)
    else:
        powers = np.array([0, 2, 4, *(2.0**n for n in (7, 8, 11, 15, 16, 24, 25, 31, 32, 53, 54, 63, 64))])
        points = powers[stream.below(count, len(powers))]
        steps, is_negative = stream.below(count, 13).astype(np.int64) - 6, stream.bits(count, 1) == 1
        if source.is_float:
            bits = bits_of(rounded(source, np.where(is_negative, -points, points) + steps / 4)).astype(
                np.uint64
            )
            bits += stream.below(count, 5) // np.uint64(2) - np.uint64(1) * (stream.bits(count, 1))
        else:
            whole = np.where(points < 2.0**64, points, 0).astype(np.uint64)
            bits = np.where(is_negative, -whole, whole) + steps.astype(np.uint64)
    return (source.from_bits((bits & source.all_ones).astype(source.bits_dtype)),)


def _rule(source: Type, target: Type, is_saturating: bool, mode: str) -> Rule:
    if target.is_float:
        return correctly_rounded((source,), target, pos, mode)
    if source.is_float:
        return fixed((source,), partial(to_integer, target, mode or "rtz"))
    return fixed((source,), partial(_narrowed, target, is_saturating))


def _conversions() -> Iterator[Builtin]:
    every = (*INTEGER_TYPES, *FLOAT_TYPES)
    for source, target, saturation, mode in product(every, every, ("", "_sat"), ("", *MODES)):
        if saturation and target.is_float:
            continue
        stem, ending = f"convert_{SPELLINGS['opencl'].types[target]}", saturation + f"_{mode}" * bool(mode)
        is_partial = source.is_float and target.is_integer and not saturation
        yield Builtin(
            stem + ending,
            "conversion",
            (source,),
            (target,),
            _rule(source, target, bool(saturation), mode),
            (f"{stem}{{n}}{ending}({{0}})",),
            domain=partial(fits, source, target, mode or "rtz") if is_partial else None,
            aim=partial(hard_to_convert, source, target),
        )


def _loads_and_stores() -> Iterator[Builtin]:
    for stem, widths in (("_half", Builtin.widths), ("a_half", Builtin.widths[1:])):
        row = partial(Builtin, widths=widths, is_aligned=stem == "a_half", never_flushed=(F16,))
        rule, call = fixed((F16,), partial(exactly, F32)), f"vload{stem}{{n}}({{at}}, a)"
        yield row(f"vload{stem}", "storage", (F16,), (F32,), rule, (call,), access="load")
        for source, mode in product((F32, F64), ("", *MODES)):
            ending = f"_{mode}" * bool(mode)
            yield row(
                f"vstore{stem}{ending}",
                "storage",
                (source,),
                (F16,),
                correctly_rounded((source,), F16, pos, mode),
                (f"vstore{stem}{{n}}{ending}({{0}}, {{at}}, o)",),
                aim=partial(hard_to_convert, source, F16),
                access="store",
            )


def rows() -> Iterator[Builtin]:
    yield from _conversions()
    yield from _loads_and_stores()
