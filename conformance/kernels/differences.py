"""Says where two outputs differ, and by how much."""

from typing import Any

import numpy as np

from conformance.checks.tally import Tally
from conformance.kernels.arguments import as_numbers
from conformance.ops.types import Array, Type, bits_of

_RUNS_SHOWN = 4
_WORTH_TELLING = ("nan-payload", "sign-of-zero", "ftz")  # the rest need a formula, or say less than a distance


def differ(first: Array, other: Array) -> Array:
    different: Array = bits_of(first) != bits_of(other)
    return different


def spell_positions(where: Array) -> str:
    """As in "elements 0-3, 7, 9 and 12 more"."""
    edges = np.flatnonzero(np.diff(where, prepend=False, append=False))[: 2 * _RUNS_SHOWN]
    runs = [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
    count = np.count_nonzero(where)
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    rest = count - sum(map(len, runs))
    return f"element{'s' * int(count > 1)} {listed}" + (f" and {rest:,} more" if rest else "")


def _in_order(values: Array, t: Type) -> Array:
    """As unsigned integers, where neighbouring values are one apart."""
    bits = bits_of(values).astype(np.uint64)
    if t.is_float:
        return np.where(bits < t.sign_bit, bits + t.sign_bit, t.sign_bit - (bits & (t.sign_bit - 1)))
    return bits ^ t.sign_bit if t.is_signed else bits


def spell_distance(first: Array, other: Array, t: Type) -> str:
    where = differ(first, other)
    first, other = first[where], other[where]
    finite = np.isfinite(as_numbers(first, t)) & np.isfinite(as_numbers(other, t))
    words = []
    if finite.any():
        a, b = _in_order(first[finite], t), _in_order(other[finite], t)
        words.append(f"by up to {int((np.maximum(a, b) - np.minimum(a, b)).max()):,}")
        if t.is_float:
            with np.errstate(over="ignore"):
                gap = np.abs(as_numbers(first[finite], t) - as_numbers(other[finite], t)).max()
            words[0] += f" ulp and {gap:.3g} in value"
    if not finite.all():
        words.append(f"with a NaN or an infinity at {np.count_nonzero(~finite):,}")
    return f"at {spell_positions(where)}, {', '.join(words)}"


def compared(first: Array, other: Array, t: Type, cause: str, sentence: str) -> dict[str, Any]:
    """A Result's fields. If the outputs differ, the diagnosis is what changed between them."""
    tally = Tally(t)
    tally.add((), first, other, lambda position: f"element {position}")
    fields = tally.fields()
    if tally.mismatches:
        pattern = f"; {fields['message']}" if fields["diagnosis"] in _WORTH_TELLING else ""
        fields |= {"diagnosis": cause, "message": f"{sentence}, {spell_distance(first, other, t)}{pattern}"}
    return fields
