"""Says where two outputs differ, and by how much."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.commands.check.outputs import Typed, difference
from conformance.ops.ir.types import Array, Type, bits_of
from conformance.report.outcomes import Failed, Passed, with_cause
from conformance.report.pictures.scales import numbers_of, ulps_between

Outputs = Mapping[str, Array]

_RUNS_SHOWN = 4
_VAGUE = ("unknown", "rounding")  # these say less than a distance does
_ONE_ORDER = ("backend", "expected", "uninitialised")  # nothing in these says that a sum changed its order


def differ(first: Array, other: Array) -> Array:
    different: Array = bits_of(first) != bits_of(other)
    return different


def names_differing(first: Outputs, other: Outputs) -> list[str]:
    """Names those of the first outputs whose bytes are not the other's."""
    return [name for name in first if differ(first[name], other[name]).any()]


def spell_positions(where: Array) -> str:
    """Spells positions, as in "elements 0-3, 7, 9 and 12 more"."""
    edges = np.flatnonzero(np.diff(where, prepend=False, append=False))[: 2 * _RUNS_SHOWN]
    runs = [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
    count = np.count_nonzero(where)
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    rest = count - sum(map(len, runs))
    return f"element{'s' * int(count > 1)} {listed}" + (f" and {rest:,} more" if rest else "")


def spell_distance(first: Array, other: Array, t: Type) -> str:
    where = differ(first, other)
    first, other = first[where], other[where]
    finite = np.isfinite(numbers_of(first, t)) & np.isfinite(numbers_of(other, t))
    words = []
    if finite.any():
        words.append(f"by up to {int(ulps_between(first[finite], other[finite], t).max()):,}")
        if t.is_float:
            with np.errstate(over="ignore"):
                gap = np.abs(numbers_of(first[finite], t) - numbers_of(other[finite], t)).max()
            words[0] += f" ulp and {gap:.3g} in value"
    if not finite.all():
        words.append(f"with a NaN or an infinity at {np.count_nonzero(~finite):,}")
    return f"at {spell_positions(where)}, {', '.join(words)}"


def compared(first: Typed, other: Array, cause: str, sentence: str, **known: Any) -> Passed | Failed:
    """Compares two runs. If they differ, the diagnosis is what changed between them."""
    if (outcome := difference(first, Typed(first.type, other), **known)) is None:
        lengths = f"one has {first.values.size:,} elements, and the other {other.size:,}"
        return Failed(cases=1, mismatches=1, diagnosis=cause, message=f"{sentence}: {lengths}")
    if isinstance(outcome, Passed):
        return outcome
    sentence += f", {spell_distance(first.values.ravel(), other, first.type)}"
    failure = with_cause(outcome, cause, sentence, _VAGUE)
    is_apt = outcome.diagnosis not in _VAGUE and (outcome.diagnosis != "precision" or cause not in _ONE_ORDER)
    return failure if is_apt else replace(failure, next_step=None)
