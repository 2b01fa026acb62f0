"""Widens a promise for a device that says it lacks subnormals, infinities or rounding to nearest."""

from itertools import product

import numpy as np

from conformance.commands.builtins.function import Builtin, Operands, Outputs, Profile, Promise
from conformance.commands.builtins.promises import open_where, ranges_of
from conformance.ops.ir.types import F16, F32, Array, Type, bits_of
from conformance.ops.oracles.allowed import Allowed, ranks_of


def profile_for(builtin: Builtin, profile: Profile) -> Profile:
    """Gives what a device's profile waives for this function."""
    flushed = (profile.flushed | {*builtin.always_flushed}) - {*builtin.never_flushed}
    finite_only = profile.finite_only - {*builtin.never_flushed}
    # Both exceptions are in the chapter on the embedded profile, in the specification of the API.
    if profile.is_embedded and builtin.access:
        flushed |= {F16}
    if builtin.family in ("conversion", "storage"):
        finite_only -= {F32}
    return profile._replace(flushed=flushed, finite_only=finite_only)


def allowed_for(builtin: Builtin, profile: Profile, promise: Promise, operands: Operands) -> Outputs:
    """Gives all that the specification allows this device to answer."""
    outputs, profile = promise.allowed(*operands), profile_for(builtin, profile)
    flushed, lacking = profile.flushed, profile.finite_only
    if flushed.intersection(builtin.operands):
        outputs = _with_flushed_operands(builtin, promise, flushed, operands, outputs)
    outputs = tuple(_with_zeros(x, promise.rounds) if x.type in flushed else x for x in outputs)
    if promise.oracle == "bound":
        outputs = tuple(_with_greatest(x) if x.type in profile.toward_zero else x for x in outputs)
    values = [*zip(builtin.operands, operands, strict=True), *((x.type, x.best) for x in outputs)]
    if beyond := [_size(x, t) > t.greatest_bits for t, x in values if t in lacking]:
        outputs = tuple(open_where(np.logical_or.reduce(beyond), x) for x in outputs)
    return outputs


def _size(values: Array, t: Type) -> Array:
    size: Array = bits_of(values) & (t.sign_bit - 1)
    return size


def _is_subnormal(values: Array, t: Type) -> Array:
    found: Array = (_size(values, t) > 0) & (_size(values, t) < 1 << t.fraction_bits)
    return found


def _with_flushed_operands(
    builtin: Builtin, promise: Promise, flushed: frozenset[Type], operands: Operands, outputs: Outputs
) -> Outputs:
    """Adds the answers for every way of taking some subnormal operands for zeros, of either sign."""
    ranges = [list(ranges_of(x)) for x in outputs]
    choices = [(None, 0, t.sign_bit) if t in flushed else (None,) for t in builtin.operands]
    for zeros in list(product(*choices))[1:]:
        columns = list(zip(builtin.operands, operands, zeros, strict=True))
        tiny = [_is_subnormal(x, t) for t, x, zero in columns if zero is not None]
        if not len(rows := np.flatnonzero(np.logical_and.reduce(tiny))):
            continue
        changed = [x[rows] if zero is None else t.from_bits([zero] * len(rows)) for t, x, zero in columns]
        answers = promise.allowed(*changed)
        if builtin.domain and (undefined := ~builtin.domain(*changed)).any():
            answers = tuple(open_where(undefined, answer) for answer in answers)
        for known, answer in zip(ranges, answers, strict=True):
            for ends in ranges_of(answer):
                low, high = known[0][0].copy(), known[0][1].copy()
                low[rows], high[rows] = ends
                known.append((low, high))
    return tuple(Allowed(x.type, x.best, tuple(known)) for x, known in zip(outputs, ranges, strict=True))


def _with_zeros(allowed: Allowed, rounds: bool) -> Allowed:
    """Adds both zeros wherever a result may be subnormal before it is rounded."""
    last, own = (1 << allowed.type.fraction_bits) - 1 + rounds, ranks_of(allowed.best, allowed.type)
    tiny = np.logical_or.reduce(
        [
            ((low <= last) & (high >= 1)) | ((low <= -2) & (high >= -1 - last))
            for low, high in ranges_of(allowed)
        ]
    )
    zeros = np.where(tiny, -1, own), np.where(tiny, 0, own)
    return Allowed(allowed.type, allowed.best, (*ranges_of(allowed), zeros))


def _with_greatest(allowed: Allowed) -> Allowed:
    """Adds the greatest float wherever a result may be infinite, which is how such a device overflows."""
    top, own = allowed.type.greatest_bits, ranks_of(allowed.best, allowed.type)
    greatest = np.where(own == top + 1, top, np.where(own == -2 - top, -1 - top, own))
    return Allowed(allowed.type, allowed.best, (*ranges_of(allowed), (greatest, greatest)))
