"""Gives each failure its true cause, the source lines that could be behind it, and only advice that fits."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from conformance.commands.check.advice import KIND
from conformance.commands.check.races import SUB_GROUP
from conformance.commands.check.rebuilds import CONVERSION
from conformance.report.diagnosis import Diagnosis
from conformance.report.results import Caution, Result, is_finding

_POINTERS_IN_A_MESSAGE = 4
_PORTABILITY = ("vendor-math", "fast-math", "mad", KIND, "float-atomic", "fma", CONVERSION, SUB_GROUP)
# The kinds of warning that could be behind each diagnosis.
_SUSPECTS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("backend", "baseline", "rounding", "precision"), (*_PORTABILITY, "tensor-core")
)
_SUSPECTS |= {
    "group-size": ("float-atomic", SUB_GROUP),
    "fast-math": ("vendor-math", "fast-math", "float-atomic"),
    "repeat": ("float-atomic",),
    "order": ("float-atomic", "order"),
    "float-atomic": ("float-atomic",),
}
# What each fault that a detector finds may make other checks see.
_CONSEQUENCES = {
    "data-race": ("repeat", "uninitialised", "order", "group-size", "backend", "batch", "miscompile"),
    "overrun": ("uninitialised", "miscompile"),
}
_ADVICE_ON_SUMS = [Diagnosis(name, "").next_step for name in ("precision", "uninitialised-accumulator")]


def with_causes(results: Sequence[Result], cautions: Sequence[Caution]) -> list[Result]:
    """Puts down to a detector's finding whatever else that may have caused."""
    found = {r.diagnosis for r in results if r.check == "races" and is_finding(r)}
    takes_turns = any(caution.kind == "order" and caution.place for caution in cautions)
    miscompiled = {(r.backend, r.op) for r in results if r.diagnosis == "miscompile"}
    kept = []
    for result in results:
        cause = next((c for c in _CONSEQUENCES if c in found and result.diagnosis in _CONSEQUENCES[c]), None)
        if "data-race" in found and (result.reason == "unwritten" or (cause and result.check == "races")):
            continue
        if result.reason == "unwritten" and (result.backend, result.op) in miscompiled:
            continue
        if cause and result.check != "races":
            symptom = (result.message or "").partition("\n")[0].partition("; it looks like")[0]
            message = f"{symptom}; mend the {cause.replace('-', ' ')} first, since it may be the cause"
            result = replace(result, diagnosis=cause, message=message, next_step=None)
        elif result.diagnosis == "repeat" and takes_turns:
            result = replace(result, diagnosis="order", next_step=None)
        kept.append(result)
    return kept


def explained(result: Result, cautions: Sequence[Caution], *, has_sum: bool) -> Result:
    kinds = _SUSPECTS.get(result.diagnosis or "", ())
    if result.diagnosis == "group-size" and result.backend.startswith("opencl"):
        kinds = _PORTABILITY  # a driver may pick a built-in's code by the group's size
    suspects = [c for c in cautions if c.kind in kinds and (c.place or c.kind == "tensor-core")]
    suspects.sort(key=lambda caution: caution.kind == KIND)  # most of those differ on few inputs
    lines = dict.fromkeys(": ".join(filter(None, [c.place, c.message])) for c in suspects)
    own = result.message or ""
    if result.diagnosis == "order":  # values that have changed places are no slip in an index
        own = re.sub(r"; it looks like addressing: .*", "", own)
    message = "\n".join([own, *list(lines)[:_POINTERS_IN_A_MESSAGE]])
    is_apt = has_sum or result.next_step not in _ADVICE_ON_SUMS
    return replace(result, message=message, next_step=result.next_step if is_apt else None)
